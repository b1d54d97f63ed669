"""Which attempts and jobs end badly: the share of each termination, by their traits."""

from dataclasses import replace
from typing import Any

import pandas as pd

from trace_lib.borg import crowding
from trace_lib.errors import InputError
from trace_lib.formats.schema import CODE_OF_EVENT, TERMINATIONS
from trace_lib.history.views import IS_ATTEMPT, OPENS
from trace_lib.query import Count, Key, LargestJob, Question, Share
from trace_lib.query.grouping import Bins, By, names_in
from trace_lib.query.question import WithinJobs
from trace_lib.query.scope import Scope, with_origins
from trace_lib.query.tables import table

_LOCALITY = "CASE WHEN machines > 0 THEN (10 * machines // tasks) / 10 END"
_SECONDS = (10, 60, 300, 1800, 3600, 4 * 3600, 24 * 3600)
_REQUESTS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16)
_REAL_AMOUNTS = tuple(2**power for power in range(1, 11))
_RESERVED = (0.1, 0.2, 0.4, 0.6, 0.8, 1, 1.2)
_USED = (0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
_SHARES: dict[str, Any] = {
    f"{name.lower()}_share": Share(f"outcome = '{name}'") for name in TERMINATIONS
}
_NOT_ENDED = {"not_ended": "outcome IS NULL"}

_ATTEMPT_TRAITS = {
    "running_time": Key("running_time_s", "running_s", _SECONDS),
    "cpu_request": Key("cpu_request", "cpu", _REQUESTS),
    "memory_request": Key("memory_request", "memory", _REQUESTS),
    "gpu_request": Key("gpu_request", "gpu", (1, 2, 4, 8, 16, 32, 64)),
    "state": Key("state"),
    "concurrency": Key("concurrency", "found_tasks", (1, 2, 4, 8, 16, 32, 64, 128)),
    **{
        f"{kind}_{name}": Key(f"{kind}_{name}", f"found_{name} / {crowding.STEPS}", edges)
        for kind, edges in (("reserved", _RESERVED), ("used", _USED))
        for name in ("cpu", "memory")
    },
}
_JOB_TRAITS = {
    "size": Key("tasks", "task_count", (1, 2, 5, 10, 50, 100, 500, 1000)),
    "duration": Key(
        "duration_s",
        f"""if({OPENS} AND begin_time > 0 AND end_time < after_window()
            AND total_response_us IS NOT NULL,
            (end_time - begin_time) / 1e6, NULL)""",
        _SECONDS,
    ),
    "locality": Key("locality", _LOCALITY, (0.2, 0.4, 0.6, 0.8, 1, 1.1, 2)),
    "parent": Key("has_parent", "parent IS NOT NULL"),
}


@table
def task_outcomes(scope: Scope, by: By = None, bins: Bins = None) -> pd.DataFrame:
    """The share of each termination among attempts: `evict_share`, `fail_share` and so on.

    Attempts whose trait is unknown, such as the running time of one that never started, form a last
    row with an empty group. `not_ended` counts the group's attempts that have no termination.
    `largest_job` has the most `attempts`, and `most_unsuccessful_job` the most that did not FINISH.

    `by` takes attributes (by default the priority), and the traits "running_time" (seconds),
    "cpu_request", "memory_request", "gpu_request" and "state". One more can be what an attempt
    found on its machine when it started, itself apart: "concurrency" (running tasks), or
    "reserved_cpu", "reserved_memory", "used_cpu" or "used_memory" (shares of the machine's
    capacity). `bins` are for the last trait. A row holds its `..._from` and not its `..._to`.
    """
    levels = [name for name in names_in(by) if name in crowding.NEEDS]
    if len(levels) > 1:
        raise InputError(f"Group by only one of: {', '.join(crowding.NEEDS)}.")
    scope.require("task_events")
    traits = dict(_ATTEMPT_TRAITS)
    if all(cell.record.profile.units for cell in scope.stored):
        for name in ("cpu_request", "memory_request"):
            traits[name] = replace(traits[name], edges=_REAL_AMOUNTS)
    rows = "attempts LEFT JOIN levels USING (job, task, attempt)" if levels else "attempts"
    outcomes = Question(
        WithinJobs(f"FROM {rows} WHERE {IS_ATTEMPT}"),
        by="priority",
        traits=traits,
        left_out=_NOT_ENDED,
        attempts=Count(),
        **_SHARES,
        most_unsuccessful_job=LargestJob(Count("outcome != 'FINISH'")),
    )
    if levels:
        scope.group(by, bins, traits)  # a wrong name is refused before the long work
        crowding.add_levels(scope, levels[0])
    return outcomes.answer(scope, by, bins)


@table
def job_outcomes(scope: Scope, by: By = "size", bins: Bins = None) -> pd.DataFrame:
    """The share of each outcome among `jobs` that ended: `kill_share` and so on.

    Jobs whose trait is unknown form a last row with an empty group. `not_ended` counts the group's
    jobs that are still alive. Alloc sets are left out.

    `by` takes attributes, and the traits "size" (tasks), "duration" (seconds from the opening to
    the last termination, so with the wait), "locality" and "parent" (whether it has one; 2019
    only). `bins` are for the last trait. A row holds its `..._from` and not its `..._to`.
    """
    names = names_in(by) or ["size"]
    needs = {
        "size": ["task_events", "same_time"],
        "locality": ["task_events", "same_time", "placements"],
        "parent": ["parents"],
    }
    outcomes = Question(
        WithinJobs("FROM jobs" + " LEFT JOIN job_sizes USING (job)" * ("locality" in names)),
        needs=[need for name in names for need in needs.get(name, [])],
        traits=_JOB_TRAITS,
        left_out=_NOT_ENDED,
        jobs=Count(),
        **_SHARES,
    )
    return outcomes.answer(scope, names, bins)


@table
def locality(scope: Scope, by: By = None, all_columns: bool = False) -> pd.DataFrame:
    """Machines per task, for each job that has both job and task events. The thesis's definition.

    `tasks` counts distinct indices, and `machines` the distinct machines that they were scheduled
    on. `locality` is machines over tasks, rounded down to a tenth: missing for a job that was
    never placed, and above 1 when retries moved. Alloc sets and dedicated machines are left out.
    A row is one job, so it has no interval, and `by` only adds columns.

    `compat` gives the thesis script's columns `job`, `code` (the outcome's 2019 code) and
    `locality`, with -1 for missing, unless you ask for `all_columns`.
    """
    scope.require("task_events", "job_events", "same_time", "placements")
    scope.leave_out_survivors()
    scope.count_jobs_without_events()
    scope.count_rows("jobs without task events", "jobs WHERE task_count IS NULL", scope.stored)
    attributes = "".join(f"{key.named_sql}, " for key in scope.group(by) if key.column != "job")
    query = f"""
        SELECT {attributes} job, outcome, tasks, machines, {_LOCALITY} AS locality
        FROM jobs JOIN job_sizes USING (job)"""
    rows = scope.per_bucket(jobs=query)["jobs"].sort_by("job").to_pandas()
    if all_columns or not scope.compat:
        return rows
    rows = with_origins(rows, dict.fromkeys(scope.labels.values()))
    return rows[["job"]].assign(
        code=rows["outcome"].map(CODE_OF_EVENT).fillna(-1).astype(int),
        locality=rows["locality"].fillna(-1),
    )
