"""How long attempts that were ready to run waited for a machine."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.history.views import IS_ATTEMPT
from trace_lib.query.grouping import Key, columns_of
from trace_lib.query.measures import Count, Jobs, LargestJob, Mean, Quantile, distribution
from trace_lib.query.options import Bins, By, Options, StoreLike
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table

_EDGES = [float(f"{digit}e{power}") for power in range(-2, 5) for digit in (1, 1.5, 2, 3, 5, 7)]
_DELAY = Key("delay_s", edges=[*_EDGES, 1e5])
_ROWS = f"""
    SELECT *, (start_time - ready_time) / 1e6 AS delay_s,
        first_event IN ('SUBMIT', 'QUEUE', 'ENABLE') OR ready_time > begin_time AS seen_waiting,
        coalesce(start_time < after_window(), false) AS has_started
    FROM attempts WHERE {IS_ATTEMPT}"""
_LEFT_OUT = {
    "never_started": "NOT has_started AND (seen_waiting OR first_event = 'UPDATE_PENDING')",
    "not_seen_ready": "NOT coalesce(has_started AND seen_waiting AND ready_time > 0, false)",
}
_OF_JOBS = ("jobs", "largest_job", "largest_job_share")
_OVERALL = Table(
    _ROWS,
    by="tier",
    left_out=_LEFT_OUT,
    measures={
        "overall_mean_s": Mean("delay_s"),
        "overall_median_s": Quantile("delay_s", 0.5),
        "overall_p95_s": Quantile("delay_s", 0.95),
    },
)


@catalogued(example="bins=[1, 10, 100]")
def scheduling_delay(
    store: StoreLike = None, *, by: By = None, bins: Bins = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """The distribution of the time from ready to start.

    An attempt is ready at its last ENABLE before the start, or else when it begins. Each row is a
    bin of seconds, from `delay_s_from` up to `delay_s_to`, with its `attempts`, its `share` of the
    group and the `cumulative_share`. The `overall_` columns are of the whole group, and its median
    and 95th percentile are exact.

    Two more columns count the attempts of the whole group that are left out. `never_started` were
    terminated while they waited, or were still waiting at the end, so the true delays are longer.
    `not_seen_ready` became ready before the window, or at a time that the trace does not give.

    Parameters
    ----------
    by
        Attributes to group by. The default is the tier, or a job log's partition or queue.
    bins
        The edges of the bins, in seconds.
    """
    delay = _DELAY.with_bins(bins)
    scope = Scope(store, ["waits", "task_events"], **options)
    keys = _OVERALL.keys(scope, by)
    binned = Table(
        _ROWS,
        left_out=_LEFT_OUT,
        split=[delay],
        measures={
            "attempts": Count(),
            "jobs": Jobs(),
            "largest_job": LargestJob(Count()),
            **distribution(Count()),
        },
    )
    overall = _OVERALL.answer(scope, keys).drop(columns=list(_LEFT_OUT))
    overall = overall.rename(columns={name: f"overall_{name}" for name in _OF_JOBS})
    return scope.finished(binned.answer(scope, keys).merge(overall, on=columns_of(keys)), keys)
