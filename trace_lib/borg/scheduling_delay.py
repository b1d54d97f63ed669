"""How long attempts that were ready to run waited for a machine."""

import pandas as pd

from trace_lib.history.views import IS_ATTEMPT
from trace_lib.query import Count, Jobs, Key, LargestJob, Mean, Quantile, Question
from trace_lib.query.grouping import Bins, By
from trace_lib.query.measures import distribution
from trace_lib.query.scope import Scope
from trace_lib.query.steps import blanked
from trace_lib.query.tables import table

_EDGES = [float(f"{digit}e{power}") for power in range(-2, 5) for digit in (1, 1.5, 2, 3, 5, 7)]
_ROWS = f"""
    SELECT *, first_event IN ('SUBMIT', 'QUEUE', 'ENABLE') OR ready_time > begin_time AS seen_ready,
        coalesce(start_time < after_window(), false) AS has_started,
        NOT (has_started OR on_hold OR coalesce(end_time < after_window(), false)) AS still_waits,
        (if(has_started, start_time, clipped(after_window())) - ready_time) / 1e6 AS delay_s
    FROM attempts WHERE {IS_ATTEMPT}"""
_LEFT_OUT = {
    "never_started": """NOT (has_started OR still_waits)
        AND (seen_ready OR first_event = 'UPDATE_PENDING')""",
    "not_seen_ready": "NOT coalesce(seen_ready AND ready_time > 0 AND delay_s >= 0, false)",
}
_OVERALL = {
    "overall_attempts": Count(),
    "overall_still_waiting": Count("still_waits"),
    "overall_mean_s": Mean("delay_s"),
    "overall_median_s": Quantile("delay_s", 0.5, so_far="still_waits"),
    "overall_p95_s": Quantile("delay_s", 0.95, so_far="still_waits"),
    "overall_jobs": Jobs(),
    "overall_largest_job": LargestJob(Count()),
}


@table
def scheduling_delay(scope: Scope, by: By = None, bins: Bins = None) -> pd.DataFrame:
    """The distribution of the time from ready to start, by tier unless you choose.

    An attempt is ready at its last ENABLE before the start, or else when it begins. Each row is one
    of the `bins` of seconds, with its `attempts`, its `share` of the group and the
    `cumulative_share`. The `overall_` columns are of the whole group. Attempts that are
    `still_waiting` at the end count with their wait so far. The mean is empty if they are over 1%,
    and a quantile if they could move it.

    Two columns count the attempts of the whole group that are left out. `never_started` were
    terminated while they waited, or are held. `not_seen_ready` became ready before the window, or
    at a time that the trace does not give.
    """
    rows = Question(
        _ROWS,
        by="tier",
        needs=["waits"],
        left_out=_LEFT_OUT,
        split=[Key("delay_s", edges=[*_EDGES, 1e5]).with_bins(bins)],
        overall=_OVERALL,
        attempts=Count(),
        still_waiting=Count("still_waits"),
        **distribution(Count()),
    ).answer(scope, by)
    is_open = rows["overall_still_waiting"] > scope.tolerance * rows["overall_attempts"]
    return blanked(rows, is_open, "overall_mean_s")
