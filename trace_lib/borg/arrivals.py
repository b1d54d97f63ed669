"""How much work arrived, hour by hour."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.export_edges import note_edges
from trace_lib.formats.schema import HOUR
from trace_lib.history.periods import spans_of
from trace_lib.history.views import OPENS
from trace_lib.query.gaps import blanked, every_hour, observed_hours
from trace_lib.query.grouping import Key
from trace_lib.query.measures import Count, LargestJob, TimeMean
from trace_lib.query.options import By, Options, StoreLike
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table

_KINDS = ("jobs", "new_tasks", "resubmissions")
_COUNTS = {kind: Count(f"kind = '{kind}'") for kind in _KINDS}
_RATES = {f"{kind}_per_h": TimeMean("per_h", where=f"kind = '{kind}'") for kind in _KINDS}
_ARRIVALS = Table(
    f"""
    SELECT *, hour_of(begin_time) AS hour,
        {HOUR} / nullif(hour_start(hour + 1) - hour_start(hour), 0) AS per_h
    FROM (
        SELECT *, if(attempt = 0, 'new_tasks', 'resubmissions') AS kind FROM attempts
        UNION ALL BY NAME SELECT *, 'jobs' AS kind FROM jobs
    )
    WHERE {OPENS} AND begin_time = clipped(begin_time)""",
    split=[Key("hour")],
    measures={
        **_COUNTS,
        **_RATES,
        "largest_job": LargestJob(_COUNTS["new_tasks"]),
        "largest_job_resubmissions": LargestJob(_COUNTS["resubmissions"]),
    },
)


@catalogued(example='by="tier"')
def arrivals(store: StoreLike = None, *, by: By = None, **options: Unpack[Options]) -> pd.DataFrame:
    """New `jobs`, `new_tasks` and `resubmissions` in each `hour` since the trace opened.

    A job or task is new at a SUBMIT or QUEUE that is its first event. A resubmission opens a later
    attempt. `jobs_per_h` and so on are rates over the `observed_s` seconds of the hour.
    `largest_job` has the most new tasks. Submissions outside the window and alloc sets are left
    out. Without job events or without task events, their columns are empty.
    """
    scope = Scope(store, [("task_events", "job_events")], **options)
    scope.also("job_events", "the job columns are empty")
    scope.also("task_events", "the task columns are empty")
    keys = _ARRIVALS.keys(scope, by)
    covered = {
        table: {cell.name: spans_of(cell.record, table) for cell in scope.cells}
        for table in ("job_events", "task_events")
    }
    hours = observed_hours(scope, **covered)
    table = every_hour(_ARRIVALS.answer(scope, keys), hours, keys, [*_COUNTS, *_RATES])
    table = blanked(table, ~table.pop("whole"), "_per_h")
    table = blanked(table, ~table.pop("job_events"), "jobs")
    table = blanked(table, ~table.pop("task_events"), "new_tasks", "resubmissions", "largest_job")
    note_edges(scope)
    return scope.finished(table, keys)
