"""How much longer finished tasks took than their last attempt."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.query.measures import Count, Jobs, LargestJob, Mean, Quantile, Share, Sum
from trace_lib.query.options import By, Options, StoreLike
from trace_lib.query.table import Table

_MEASURED = "kind = 'measured'"
_SLOWDOWN = Table(
    """
    SELECT *, run_response_us / last_response_us AS slowdown, CASE
        WHEN outcome IS DISTINCT FROM 'FINISH' THEN 'unfinished'
        WHEN run_first_event NOT IN ('SUBMIT', 'QUEUE') OR run_begin_time = 0
            OR end_time = after_window() OR run_response_us IS NULL THEN 'censored'
        WHEN last_response_us = 0 THEN 'zero_length'
        ELSE 'measured' END AS kind
    FROM tasks""",
    by="priority",
    measures={
        "tasks": Count(),
        "finished": Count("outcome = 'FINISH'"),
        "finished_share": Share("outcome = 'FINISH'"),
        "censored": Count("kind = 'censored'"),
        "zero_length": Count("kind = 'zero_length'"),
        "measured": Count(_MEASURED),
        "mean_last_s": Mean("last_response_us / 1e6", where=_MEASURED),
        "mean_total_s": Mean("run_response_us / 1e6", where=_MEASURED),
        "mean_slowdown": Mean("slowdown", where=_MEASURED),
        "median_slowdown": Quantile("slowdown", 0.5, where=_MEASURED),
        "p95_slowdown": Quantile("slowdown", 0.95, where=_MEASURED),
        "not_ended": Count("outcome IS NULL"),
        "measured_jobs": Jobs(_MEASURED),
        "slowest_job": LargestJob(Sum("slowdown - 1", where=_MEASURED)),
    },
)


@catalogued(example='by="tier", ci=0.95')
def slowdown(store: StoreLike = None, *, by: By = None, **options: Unpack[Options]) -> pd.DataFrame:
    """Slowdown of finished tasks. The thesis's definition, over each task's last run.

    A task's slowdown is the summed response of the attempts of its last run, over the response of
    the last one. Of `tasks`, `finished` ended in FINISH and `not_ended` are still alive. Finished
    tasks whose run was not seen from its opening to its end are `censored`, and those whose last
    response is 0 are `zero_length`. The rest are `measured`, and only they enter `mean_last_s`,
    `mean_total_s` (seconds), `mean_slowdown`, `median_slowdown` and `p95_slowdown`.

    The measured tasks are of `measured_jobs` jobs. `largest_job` has the most tasks, and
    `slowest_job` the most of the slowdown above 1. Alloc sets are left out.

    Parameters
    ----------
    by
        Attributes to group by. The default is the priority, or a job log's partition or queue.
    """
    return _SLOWDOWN(store, by, **options)
