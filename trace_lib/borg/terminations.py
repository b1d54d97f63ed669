"""How often tasks and jobs were terminated, and what that says of their chance to finish."""

from typing import Any

import pandas as pd

from trace_lib.formats.schema import TERMINATIONS
from trace_lib.query import Count, Jobs, Key, LargestJob, Mean, Quantile, Question, Share, Sum
from trace_lib.query.grouping import By
from trace_lib.query.question import WithinJobs
from trace_lib.query.scope import Scope
from trace_lib.query.steps import blanked
from trace_lib.query.tables import table

_COUNTS = [f"{name.lower()}_count" for name in TERMINATIONS]
_ALL = " + ".join(_COUNTS)
_MEAN_OF_EACH: dict[str, Any] = {f"mean_{c.removesuffix('_count')}": Mean(c) for c in _COUNTS}
_NOT_ENDED = {"not_ended": "outcome IS NULL"}

_OF_TASKS = Question(
    "tasks",
    needs=["retries"],
    left_out=_NOT_ENDED,
    split=[Key("outcome")],
    tasks=Count(),
    mean_terminations=Mean(_ALL),
    p95_terminations=Quantile(_ALL, 0.95),
    **_MEAN_OF_EACH,
    largest_job=LargestJob(Sum(_ALL)),
)
_OF_JOBS = Question(
    WithinJobs(f"""
        FROM (SELECT * EXCLUDE ({", ".join(_COUNTS)}) FROM jobs) LEFT JOIN (
            SELECT job, {", ".join(f"sum({name}) AS {name}" for name in _COUNTS)}
            FROM all_tasks GROUP BY job
        ) USING (job)"""),
    needs=["same_time"],
    left_out={**_NOT_ENDED, "without_tasks": "task_count IS NULL"},
    split=[Key("outcome")],
    jobs=Count(),
    mean_tasks=Mean("task_count"),
    p95_tasks=Quantile("task_count", 0.95),
    mean_terminations=Mean(_ALL),
    **_MEAN_OF_EACH,
    largest_job=LargestJob(Sum(_ALL)),
    largest_job_tasks=LargestJob(Sum("task_count")),
)
_SUCCESS = Question(
    """SELECT *, unnest(['EVICT', 'FAIL', 'KILL']) AS event,
        unnest([evict_count, fail_count, kill_count]) AS count FROM tasks""",
    needs=["retries"],
    split=[Key("event"), Key("count")],
    tasks=Count("outcome IS NOT NULL"),
    success_share=Share("outcome = 'FINISH'", where="outcome IS NOT NULL"),
    not_ended=Count("outcome IS NULL"),
    jobs=Jobs("outcome IS NOT NULL"),
    largest_job=LargestJob(Count("outcome IS NOT NULL")),
)


@table
def task_terminations(scope: Scope, by: By = None) -> pd.DataFrame:
    """Terminations per task, per `outcome` of the task. The thesis's Table III.

    Gives `tasks`, `mean_terminations`, the nearest-rank `p95_terminations`, and the mean of each
    kind, as `mean_evict` and so on. `largest_job` holds the most of the row's terminations. Tasks
    that have not ended are left out, and `not_ended` counts them for the whole group.
    """
    return _OF_TASKS.answer(scope, by)


@table
def job_terminations(scope: Scope, by: By = None) -> pd.DataFrame:
    """Size and task terminations per job, per `outcome` of the job.

    Gives `jobs`, `mean_tasks`, the nearest-rank `p95_tasks`, and the mean number of its tasks'
    terminations, in all (`mean_terminations`) and of each kind (`mean_evict` and so on). Those are
    empty for a log that may hide retries. `largest_job` holds the most of the row's terminations.
    `not_ended` and `without_tasks` count the jobs of the whole group that are left out.
    """
    rows = _OF_JOBS.answer(scope, by)
    hidden = rows["cell"].isin(scope.labels_without("retries"))
    return blanked(rows, hidden, "mean_terminations", *_MEAN_OF_EACH)


@table
def success_probability(scope: Scope, by: By = None) -> pd.DataFrame:
    """The share of tasks that end in FINISH, given their exact `count` of an `event`.

    The thesis's definition. `event` is EVICT, FAIL or KILL, and the count includes the task's last
    termination. `tasks` and `success_share` are of the tasks that have ended, and `not_ended`
    counts the others with that history. A count that no ended task has gets no row.
    """
    rows = _SUCCESS.answer(scope, by)
    once = rows[rows["event"] == "EVICT"]
    scope.count_left_out("tasks not ended", once.groupby("cell")["not_ended"].sum())
    return rows[rows["tasks"] > 0]
