"""How much a store holds: jobs, users, attempts and resource-hours."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.demands import count_unseen_starts, held, hours_held
from trace_lib.history.views import IS_ATTEMPT
from trace_lib.query.gaps import blanked
from trace_lib.query.grouping import Key
from trace_lib.query.measures import Amount, Count, Distinct, DistinctPerJob, Jobs, LargestJob
from trace_lib.query.options import By, Options, StoreLike
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table

_ATTEMPT = "kind = 'attempt'"
_STARTED = f"{_ATTEMPT} AND start_time < after_window()"
_HOURS = {f"{name}_h": hours_held(f"requested_{name}") for name in ("cpu", "memory", "gpu")}
_OF_TASKS = {
    "tasks": DistinctPerJob("task"),
    "attempts": Count(_ATTEMPT),
    "started": Count(_STARTED),
    **_HOURS,
    "wait_h": Amount("wait_s", where=_STARTED, per=3600),
    "not_ended": Count(f"{_ATTEMPT} AND not_ended"),
    "largest_job": LargestJob(Count(_ATTEMPT)),
    "largest_job_cpu": LargestJob(_HOURS["cpu_h"]),
    "largest_job_gpu": LargestJob(_HOURS["gpu_h"]),
}
_TOTALS = Table(
    f"""
    SELECT *, 'attempt' AS kind FROM attempts WHERE {IS_ATTEMPT}
    UNION ALL BY NAME {held("requested", "requests")}
    UNION ALL BY NAME SELECT *, outcome AS state FROM jobs ANTI JOIN all_tasks USING (job)""",
    traits={"state": Key("state"), "outcome": Key("outcome")},
    measures={"jobs": Jobs(), "users": Distinct('"user"'), **_OF_TASKS},
)


@catalogued(example='by="state"')
def totals(store: StoreLike = None, *, by: By = None, **options: Unpack[Options]) -> pd.DataFrame:
    """The `jobs`, `users`, `tasks` and `attempts` of a store, and the resources that they held.

    `started` and `not_ended` count attempts. `cpu_h`, `memory_h` and `gpu_h` are requests times
    running time inside the window. `wait_h` is the hours from begin to start, over the attempts
    that were seen to do both. `largest_job` has the most attempts, and `largest_job_cpu` and
    `largest_job_gpu` the most hours. What the store lacks is empty. Alloc sets are left out.

    A job or a user can be in several groups, so those two columns need not add up to the whole.

    Parameters
    ----------
    by
        Attributes, or how attempts ended: their "outcome", or the source's own word, the "state".
    """
    scope = Scope(store, [("task_events", "job_events")], **options)
    count_unseen_starts(scope)
    table = _TOTALS.over(scope, by)
    table["users"] = table["users"].astype("Int64").replace(0, pd.NA)
    return blanked(table, table["cell"].isin(scope.labels_without("task_events")), *_OF_TASKS)
