"""How much longer finished tasks took than their last attempt."""

import pandas as pd

from trace_lib.query import Count, Jobs, Key, LargestJob, Mean, Quantile, Question, Share, Sum
from trace_lib.query.grouping import Bins, By, names_in
from trace_lib.query.measures import distribution
from trace_lib.query.scope import Scope
from trace_lib.query.tables import table

_TASKS = """
    SELECT *, coalesce(outcome = 'FINISH', false) AS has_finished,
        run_first_event IN ('SUBMIT', 'QUEUE') AND run_begin_time > 0
            AND end_time < after_window() AND run_response_us IS NOT NULL AS is_whole,
        has_finished AND is_whole AND last_response_us > 0 AS is_measured,
        run_response_us / last_response_us AS slowdown
    FROM tasks"""
_SLOWDOWN = Question(
    _TASKS,
    by="priority",
    needs=["retries"],
    tasks=Count(),
    finished=Count("has_finished"),
    finished_share=Share("has_finished"),
    not_ended=Count("outcome IS NULL"),
    censored=Count("has_finished AND NOT is_whole"),
    zero_length=Count("has_finished AND is_whole AND NOT is_measured"),
    measured=Count("is_measured"),
    mean_last_s=Mean("last_response_us / 1e6", where="is_measured"),
    mean_total_s=Mean("run_response_us / 1e6", where="is_measured"),
    mean_slowdown=Mean("slowdown", where="is_measured"),
    p25_slowdown=Quantile("slowdown", 0.25, where="is_measured"),
    median_slowdown=Quantile("slowdown", 0.5, where="is_measured"),
    p75_slowdown=Quantile("slowdown", 0.75, where="is_measured"),
    p95_slowdown=Quantile("slowdown", 0.95, where="is_measured"),
    p99_slowdown=Quantile("slowdown", 0.99, where="is_measured"),
    measured_jobs=Jobs("is_measured"),
    slowest_job=LargestJob(Sum("slowdown - 1", where="is_measured")),
)
_EDGES = [1.01, 1.1, 1.25, *(n * 10**power for power in range(6) for n in (1, 1.5, 2, 3, 5, 7))]


@table
def slowdown(scope: Scope, by: By = None, bins: Bins = None) -> pd.DataFrame:
    """Slowdown of finished tasks. The thesis's definition, over each task's last run.

    A task's slowdown is the summed response of the attempts of its last run, over the response of
    the last one. Of `tasks`, `finished` ended in FINISH and `not_ended` are still alive. Finished
    tasks whose run was not seen from its opening to its end are `censored`, and those whose last
    response is 0 are `zero_length`. The rest are `measured`, and only they enter `mean_last_s`,
    `mean_total_s` (seconds), `mean_slowdown` and its quantiles. `slowest_job` has the most of the
    slowdown above 1. Alloc sets are left out.

    The default `by` is the priority. With "slowdown" in it, the rows are `bins` of the measured
    tasks, each with its `share` of the group and the `cumulative_share`.
    """
    names = names_in(by)
    if "slowdown" not in names:
        return _SLOWDOWN.answer(scope, names, bins)
    binned = Question(
        f"{_TASKS} WHERE is_measured",
        needs=["retries"],
        split=[Key("slowdown", edges=sorted(_EDGES)).with_bins(bins)],
        measured=Count(),
        **distribution(Count()),
    )
    return binned.answer(scope, [name for name in names if name != "slowdown"])
