"""How often tasks and jobs were terminated, and what that says of their chance to finish."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.formats.schema import TERMINATIONS
from trace_lib.query.grouping import Key
from trace_lib.query.measures import Count, Jobs, LargestJob, Mean, Quantile, Share, Sum
from trace_lib.query.options import By, Options, StoreLike
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table

_COUNTS = [f"{name.lower()}_count" for name in TERMINATIONS]
_ALL = " + ".join(_COUNTS)
_MEAN_OF_EACH = {f"mean_{count.removesuffix('_count')}": Mean(count) for count in _COUNTS}
_NOT_ENDED = {"not_ended": "outcome IS NULL"}

_OF_TASKS = Table(
    "FROM tasks",
    left_out=_NOT_ENDED,
    split=[Key("outcome")],
    measures={
        "tasks": Count(),
        "mean_terminations": Mean(_ALL),
        "p95_terminations": Quantile(_ALL, 0.95),
        **_MEAN_OF_EACH,
        "jobs": Jobs(),
        "largest_job": LargestJob(Sum(_ALL)),
    },
)
_OF_JOBS = Table(
    f"""
    FROM (SELECT * EXCLUDE ({", ".join(_COUNTS)}) FROM jobs) LEFT JOIN (
        SELECT job, count(*) AS tasks, {", ".join(f"sum({name}) AS {name}" for name in _COUNTS)}
        FROM all_tasks GROUP BY job
    ) USING (job)""",
    left_out={**_NOT_ENDED, "without_tasks": "tasks IS NULL"},
    split=[Key("outcome")],
    measures={
        "jobs": Count(),
        "mean_tasks": Mean("tasks"),
        "p95_tasks": Quantile("tasks", 0.95),
        "mean_terminations": Mean(_ALL),
        **_MEAN_OF_EACH,
        "largest_job": LargestJob(Sum(_ALL)),
        "largest_job_tasks": LargestJob(Sum("tasks")),
    },
)
_SUCCESS = Table(
    """
    SELECT *, CASE event WHEN 'EVICT' THEN evict_count WHEN 'FAIL' THEN fail_count
        ELSE kill_count END AS count
    FROM tasks, (VALUES ('EVICT'), ('FAIL'), ('KILL')) AS events(event)""",
    left_out=_NOT_ENDED,
    measures={"tasks": Count(), "success_share": Share("outcome = 'FINISH'")},
)


@catalogued(example='by="tier"')
def task_terminations(
    store: StoreLike = None, *, by: By = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """Terminations per task, per `outcome` of the task. The thesis's Table III.

    Gives `tasks`, `mean_terminations`, the nearest-rank `p95_terminations`, and the mean of each
    kind, as `mean_evict` and so on. `largest_job` holds the most of the row's terminations. Tasks
    that have not ended are left out, and `not_ended` counts them for the whole group.
    """
    return _OF_TASKS(store, by, **options)


@catalogued(example="ci=0.95")
def job_terminations(
    store: StoreLike = None, *, by: By = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """Size and task terminations per job, per `outcome` of the job.

    Gives `jobs`, `mean_tasks`, the nearest-rank `p95_tasks`, and the mean number of its tasks'
    terminations, in all (`mean_terminations`) and of each kind (`mean_evict` and so on).
    `largest_job` holds the most of the row's terminations. `not_ended` and `without_tasks` count
    the jobs of the whole group that are left out.
    """
    return _OF_JOBS(store, by, **options)


@catalogued(example="ci=0.95")
def success_probability(
    store: StoreLike = None, *, by: By = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """The share of tasks that end in FINISH, given their exact `count` of an `event`.

    The thesis's definition. `event` is EVICT, FAIL or KILL, and the count includes the task's last
    termination. `tasks` and `success_share` are of the tasks that have ended, and `not_ended`
    counts the others with that history. A count that no ended task has gets no row.
    """
    scope = Scope(store, ["task_events"], **options)
    keys = _SUCCESS.keys(scope, by)
    table = scope.finished(_SUCCESS.answer(scope, [*keys, Key("event"), Key("count")]), keys)
    for counts in table.attrs["left_out"].values():
        counts["tasks not ended"] //= 3  # each task was counted under three events
    return table
