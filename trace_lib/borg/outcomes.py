"""Which attempts and jobs end badly: the share of each termination, by their traits."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Unpack

import pandas as pd

from trace_lib.borg import crowding
from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.locality import LOCALITY
from trace_lib.errors import InputError
from trace_lib.formats.schema import TERMINATIONS
from trace_lib.history.views import IS_ATTEMPT, OPENS
from trace_lib.query.grouping import Key
from trace_lib.query.measures import Count, Jobs, LargestJob, Share
from trace_lib.query.options import Bins, By, Options, StoreLike, names_in
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table

_SECONDS = (10, 60, 300, 1800, 3600, 4 * 3600, 24 * 3600)
_REQUESTS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16)
_REAL_AMOUNTS = tuple(2**power for power in range(1, 11))
_RESERVED = (0.1, 0.2, 0.4, 0.6, 0.8, 1, 1.2)
_USED = (0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
_SHARES = {f"{name.lower()}_share": Share(f"outcome = '{name}'") for name in TERMINATIONS}
_NOT_ENDED = {"not_ended": "outcome IS NULL"}

_ATTEMPT_TRAITS = {
    "running_time": Key("running_time_s", "running_s", _SECONDS),
    "cpu_request": Key("cpu_request", "cpu", _REQUESTS),
    "memory_request": Key("memory_request", "memory", _REQUESTS),
    "gpu_request": Key("gpu_request", "gpu", (1, 2, 4, 8, 16, 32, 64)),
    "state": Key("state"),
    "concurrency": Key("concurrency", "level", (1, 2, 4, 8, 16, 32, 64, 128)),
    "reserved_cpu": Key("reserved_cpu", "level", _RESERVED),
    "reserved_memory": Key("reserved_memory", "level", _RESERVED),
    "used_cpu": Key("used_cpu", "level", _USED),
    "used_memory": Key("used_memory", "level", _USED),
}
_JOB_TRAITS = {
    "size": Key("tasks", "tasks", (1, 2, 5, 10, 50, 100, 500, 1000)),
    "duration": Key(
        "duration_s",
        f"""if({OPENS} AND begin_time > 0 AND end_time < after_window()
            AND total_response_us IS NOT NULL,
            (end_time - begin_time) / 1e6, NULL)""",
        _SECONDS,
    ),
    "locality": Key("locality", LOCALITY, (0.2, 0.4, 0.6, 0.8, 1, 1.1, 2)),
    "parent": Key("has_parent", "parent IS NOT NULL"),
}


@catalogued(example='by=["tier", "running_time"], bins=[60, 3600]')
def task_outcomes(
    store: StoreLike = None, *, by: By = None, bins: Bins = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """The share of each termination among attempts: `evict_share`, `fail_share` and so on.

    Attempts whose trait is unknown, such as the running time of one that never started, form a last
    row with an empty group. `not_ended` counts the group's attempts that have no termination.
    `largest_job` has the most `attempts`, and `most_unsuccessful_job` the most that did not FINISH.

    Parameters
    ----------
    by
        Attributes, and the traits "running_time" (seconds), "cpu_request", "memory_request",
        "gpu_request" and "state". One more can be what an attempt found on its machine when it
        started, itself apart: "concurrency" (running tasks), or "reserved_cpu", "reserved_memory",
        "used_cpu" or "used_memory" (shares of the machine's capacity). The default is the
        priority, or a job log's partition or queue.
    bins
        Edges for the last trait in `by`. A row holds its `..._from` and not its `..._to`.
    """
    levels = [crowding.LEVELS[name] for name in names_in(by) if name in crowding.LEVELS]
    if len(levels) > 1:
        raise InputError(f"Group by only one of: {', '.join(crowding.LEVELS)}.")
    scope = Scope(store, levels[0].needs if levels else ["task_events"], **options)
    traits = dict(_ATTEMPT_TRAITS)
    if all(cell.record.profile.units for cell in scope.cells):
        for name in ("cpu_request", "memory_request"):
            traits[name] = replace(traits[name], edges=_REAL_AMOUNTS)
    rows = "attempts LEFT JOIN levels USING (job, task, attempt)" if levels else "attempts"
    outcomes = Table(
        f"FROM {rows} WHERE {IS_ATTEMPT}",
        by="priority",
        traits=traits,
        left_out=_NOT_ENDED,
        measures={
            "attempts": Count(),
            "jobs": Jobs(),
            "largest_job": LargestJob(Count()),
            **_SHARES,
            "most_unsuccessful_job": LargestJob(Count("outcome != 'FINISH'")),
        },
    )
    keys = outcomes.keys(scope, by, bins)
    with crowding.levels(scope, levels[0]) if levels else nullcontext():
        return scope.finished(outcomes.answer(scope, keys), keys)


@catalogued(example='by="duration"')
def job_outcomes(
    store: StoreLike = None, *, by: By = "size", bins: Bins = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """The share of each outcome among `jobs` that ended: `kill_share` and so on.

    Jobs whose trait is unknown form a last row with an empty group. `not_ended` counts the group's
    jobs that are still alive. Alloc sets are left out.

    Parameters
    ----------
    by
        Attributes, and the traits "size" (tasks), "duration" (seconds from the opening to the last
        termination), "locality" (as in `locality`) and "parent" (whether it has one; 2019 only).
    bins
        Edges for the last trait in `by`. A row holds its `..._from` and not its `..._to`.
    """
    names = names_in(by) or ["size"]
    needs_tasks = "size" in names or "locality" in names
    placements = ["placements"] * ("locality" in names)
    scope = Scope(store, ["job_events", *["task_events"] * needs_tasks, *placements], **options)
    if "parent" in names:
        scope.leave_out(
            {
                cell.name: f"Cell {cell.name} is of the {cell.record.profile.name} format, which "
                "records no parents. They are in the 2019 trace's collection_events-*.json.gz."
                for cell in scope.cells
                if not cell.record.profile.has_parents
            }
        )
    outcomes = Table(
        "FROM jobs LEFT JOIN job_sizes USING (job)" if needs_tasks else "FROM jobs",
        traits=_JOB_TRAITS,
        left_out=_NOT_ENDED,
        measures={"jobs": Count(), **_SHARES},
    )
    return outcomes.over(scope, names, bins)
