"""How much a store holds, and the jobs that hold the most of it."""

from typing import Any

import pandas as pd

from trace_lib.borg.waste import HOLDS, count_unseen_starts, hours_sql
from trace_lib.errors import InputError, check_count
from trace_lib.formats.schema import TERMINATIONS
from trace_lib.history.views import IS_ATTEMPT
from trace_lib.query import Count, Distinct, Jobs, Key, LargestJob, Question, Sum
from trace_lib.query.buckets import EXACT_ONE
from trace_lib.query.grouping import By, names_in
from trace_lib.query.measures import DistinctPerJob
from trace_lib.query.question import WithinJobs
from trace_lib.query.scope import Scope
from trace_lib.query.steps import blanked
from trace_lib.query.tables import table
from trace_lib.store.database import identifier

_ROWS = WithinJobs(f"""
    FROM stretches WHERE {IS_ATTEMPT}
    UNION ALL BY NAME SELECT *, outcome AS state FROM jobs
    WHERE task_count IS NULL AND (begin_time <= clipped(begin_time) OR begin_time = after_window())
        AND (coalesce(end_time >= clipped(end_time), true) OR end_time = 0)""")
_STARTED = "NOT is_resize AND start_time < after_window()"
_HOURS = {f"{r}_h": Sum(f"{r} * held_s", where=HOLDS, per=3600) for r in ("cpu", "memory", "gpu")}
_OF_TASKS: dict[str, Any] = {
    "attempts": Count("NOT is_resize"),
    "started": Count(_STARTED),
    **_HOURS,
    # A wait that began before the window is no part of the sum. One that a log omits is unknown.
    "wait_h": Sum("wait_s", where=f"{_STARTED} AND (wait_s >= 0 OR ready_time IS NULL)", per=3600),
    "not_ended": Count("NOT is_resize AND not_ended"),
    "largest_job": LargestJob(Count("NOT is_resize")),
    "largest_job_cpu": LargestJob(_HOURS["cpu_h"]),
    "largest_job_gpu": LargestJob(_HOURS["gpu_h"]),
}
_OF_A_JOB = {
    "attempts": "count(*) FILTER (NOT is_resize)",
    **{n.lower(): f"count(*) FILTER (NOT is_resize AND outcome = '{n}')" for n in TERMINATIONS},
}


@table
def totals(scope: Scope, by: By = None) -> pd.DataFrame:
    """The `jobs`, `users`, `tasks` and `attempts` of a store, and the resources that they held.

    `started` and `not_ended` count attempts. `cpu_h`, `memory_h` and `gpu_h` are requests times
    running time inside the window. `wait_h` is the hours from begin to start, over the attempts
    that were seen to do both. `largest_job` has the most attempts, and `largest_job_cpu` and
    `largest_job_gpu` the most hours. What the store lacks is empty. Alloc sets are left out.

    `by` also takes how attempts ended: their "outcome", or the source's own word, the "state". A
    job, a user or a task can be in several groups, so those need not add up to the whole.
    """
    scope.require("events")
    scope.counts_every_job = True
    traits = {name: Key(name) for name in ("state", "outcome")}
    # Counting first attempts is much faster, but a task's later ones can be in other groups.
    tasks = DistinctPerJob("task") if names_in(by) else Count("attempt = 0 AND NOT is_resize")
    rows = Question(
        _ROWS, traits=traits, jobs=Jobs(), users=Distinct('"user"'), tasks=tasks, **_OF_TASKS
    ).answer(scope, by)
    count_unseen_starts(scope)
    scope.note_survivors()
    rows["users"] = rows["users"].astype("Int64").replace(0, pd.NA)
    unknown = rows["cell"].isin(scope.labels_without("task_events"))
    return blanked(rows, unknown, "tasks", *_OF_TASKS)


@table
def top_jobs(scope: Scope, by: By = "attempts", n: int = 10) -> pd.DataFrame:
    """The `n` largest jobs, each with its owner, its attempts and its resource-hours.

    `by` is what to rank by: "attempts", one of the terminations "evict" to "lost", or "cpu_h",
    "memory_h" or "gpu_h", which are requests times running time inside the window. Attributes
    beside it give a ranking for each of their groups. `share` is a job's part of its group's total.
    Jobs with none of that, and alloc sets, are left out. A row is one job, so it has no interval.
    """
    check_count("n", n, 1, 2**63 - 1)
    scope.require("task_events")
    scope.note_survivors()
    sums = _OF_A_JOB | {name: hours_sql(name[:-2], scope.tolerance) for name in _HOURS}
    names = [name.lower() if name in TERMINATIONS else name for name in names_in(by)]
    keys = scope.group(names, traits={name: Key(name) for name in sums})
    size, *others = [key.column for key in keys if key.column in sums] or ["attempts"]
    if others:
        raise InputError(f"Rank by one measure, not by both {size} and {others[0]}.")
    keys = scope.by = [key for key in keys if key.column not in sums]
    groups = [identifier(key.column) for key in keys]
    further = [name for name in ("job", "user", "program", "tier") if f'"{name}"' not in groups]
    named = ", ".join(key.named_sql for key in [*keys, *map(Key, further)])
    columns = ", ".join(f"{sql} AS {name}" for name, sql in sums.items())
    # A bucket returns only its own n largest. The first of them carries the bucket's total.
    within = f"PARTITION BY {', '.join(groups)}" if groups else ""
    largest = f"""
        SELECT * EXCLUDE (place) REPLACE (if(place = 1, total, 0)::DECIMAL(38, 0) AS total)
        FROM (
            SELECT *, sum(({size}::DOUBLE * {EXACT_ONE})::HUGEINT) OVER ({within}) AS total,
                row_number() OVER ({within} ORDER BY {size} DESC, job::TEXT) AS place
            FROM (SELECT {named}, {columns} FROM job_stretches WHERE {IS_ATTEMPT} GROUP BY ALL)
            WHERE {size} > 0
        )
        WHERE place <= {n}"""
    whole = f"PARTITION BY {', '.join(['cell', *groups])}"
    # Pooled cells can have equally large jobs of one id, which the other columns tell apart.
    ties = ", ".join(map(identifier, [*further, *sums]))
    order = [key.order_sql(name) for key, name in zip(keys, groups, strict=True)]
    with scope.gathered(jobs=largest) as database:
        return database.sql(f"""
            SELECT * EXCLUDE (total),
                {size} / (sum(total) OVER ({whole})::HUGEINT / {EXACT_ONE}) AS share,
                row_number() OVER ({whole} ORDER BY {size} DESC, job::TEXT, {ties}) AS rank
            FROM jobs QUALIFY rank <= {n} ORDER BY {", ".join([*order, "rank"])}""").df()
