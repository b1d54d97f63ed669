"""Where tasks' time went, by how they ended."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.demands import count_unseen_starts
from trace_lib.formats.schema import SECOND
from trace_lib.history.views import IS_ATTEMPT
from trace_lib.query.grouping import Key
from trace_lib.query.measures import LargestJob, ShareOfTotal, Total
from trace_lib.query.options import By, Options, StoreLike
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table

_SECONDS = Total("us", per=SECOND)
_TIME = Table(
    f"""
    SELECT *, CASE phase
        WHEN 'queued' THEN if(unseen OR ready_time IS NULL, 0, started - began)
        WHEN 'unknown' THEN if(unseen, started - began, 0)
        WHEN 'running' THEN ended - started
        ELSE if(attempt = 0, 0, began - greatest(previous_end_time, hour_zero())) END AS us
    FROM (
        SELECT *, greatest(begin_time, hour_zero()) AS began,
            greatest(end_time, hour_zero()) AS ended,
            greatest(coalesce(start_time, end_time), hour_zero()) AS started,
            start_time IS NULL AND first_event = 'UPDATE_RUNNING' AS unseen,
            not_ended OR coalesce(end_time = after_window(), false) AS is_open
        FROM attempts WHERE {IS_ATTEMPT}
    ), (VALUES ('queued'), ('resubmitting'), ('running'), ('unknown')) AS phases(phase)
    WHERE if(is_open, phase = 'queued', us > 0)""",
    left_out={"not_ended": "is_open"},
    split=[Key("outcome", "task_outcome"), Key("phase")],
    measures={
        "seconds": _SECONDS,
        "share_of_outcome": ShareOfTotal(_SECONDS, within="outcome"),
        "share_of_cell": ShareOfTotal(_SECONDS),
        "largest_job": LargestJob(_SECONDS),
    },
)


@catalogued(example='by="tier"')
def time_waste(
    store: StoreLike = None, *, by: By = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """The `seconds` that tasks spent in each `phase`, per `outcome` of the task.

    An attempt is "queued" until it starts and "running" until it ends, and "resubmitting" is the
    pause before it. One that never starts is all "queued", or "unknown" if it opens with
    UPDATE_RUNNING. The earlier attempts of a task that has not ended have an empty outcome.
    `share_of_outcome` and `share_of_cell` are the row's part of those totals. `ci` gives
    `seconds` an interval too.

    Time before the window is left out. So are attempts that do not end inside it, which
    `not_ended` counts for the whole group.
    """
    scope = Scope(store, ["waits", "task_events"], **options)
    count_unseen_starts(scope)
    return _TIME.over(scope, by)
