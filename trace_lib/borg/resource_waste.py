"""Where resources went, by how each task ended."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.demands import count_unseen_starts, demands, held, hours_held, largest_jobs
from trace_lib.borg.usage import checked_usage
from trace_lib.query.gaps import blanked
from trace_lib.query.grouping import Key
from trace_lib.query.measures import ShareOfTotal
from trace_lib.query.options import By, Options, StoreLike
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table

_ROWS = f"""{held("requested", "requests")}
    UNION ALL BY NAME {held("used", "usage", "opens < closes")}"""
# The thesis's rules give an outcome to a task that runs again. Its last attempt has none even so.
_ROWS_OF_THE_THESIS = f"""
    SELECT * REPLACE (if(coalesce(until, end_time) > restarted, NULL, task_outcome) AS task_outcome)
    FROM ({_ROWS}) LEFT JOIN (
        SELECT job, task, start_time AS restarted FROM all_attempts WHERE not_ended
    ) USING (job, task)"""


@catalogued(example='by="tier"')
def resource_waste(
    store: StoreLike = None, *, by: By = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """Resource-hours inside the window, per `outcome` of the task.

    `requested_cpu_h` and `requested_memory_h` are requests times the running time that each held
    for, and a store with GPUs has `requested_gpu_h`. `used_cpu_h` and `used_memory_h` come from the
    usage table, and are empty without it. Each has a `_share` of the cell, and a largest job. The
    row without an outcome holds tasks that have not ended, and the usage of tasks without events.
    Alloc sets are left out.
    """
    scope = Scope(store, ["task_events"], **options)
    scope.also("task_usage", "the used columns are empty")
    checked_usage(scope, "the used columns are too low beside the requested")
    count_unseen_starts(scope)
    hours = {name: hours_held(name) for name in demands(scope)}
    measures = {
        **{f"{name}_h": total for name, total in hours.items()},
        **{f"{name}_share": ShareOfTotal(total) for name, total in hours.items()},
        **largest_jobs(hours),
    }
    rows = _ROWS_OF_THE_THESIS if scope.compat else _ROWS
    table = Table(rows, split=[Key("outcome", "task_outcome")], measures=measures).over(scope, by)
    return blanked(table, table["cell"].isin(scope.labels_without("task_usage")), "used_")
