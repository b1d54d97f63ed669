"""How much work arrived over time, and how much of the cell's capacity it held."""

from typing import Any

import pandas as pd

from trace_lib.borg.waste import demands, largest_jobs
from trace_lib.formats.schema import HOUR
from trace_lib.history.views import IS_ATTEMPT, OPENS, SEEN_WAITING
from trace_lib.query import Count, Jobs, Key, LargestJob, Question, Sum
from trace_lib.query.grouping import By, names_in, with_first
from trace_lib.query.measures import Total
from trace_lib.query.question import WithinJobs
from trace_lib.query.scope import Scope
from trace_lib.query.steps import (
    Step,
    at_every_step,
    blanked,
    choose_step,
    observed_steps,
    start_sql,
    step_sql,
)
from trace_lib.query.tables import table

_SHARED = "machine IS DISTINCT FROM -1"
# An alloc instance's request counts in place of those of the tasks inside it.
_DEMANDS = f"""
    SELECT *, 'requested' AS kind FROM requests WHERE alloc_job IS NULL AND {_SHARED}
    UNION ALL BY NAME SELECT *, 'requested' AS kind FROM alloc_requests WHERE {_SHARED}
    UNION ALL BY NAME
    SELECT *, 'used' AS kind, start_time AS since, end_time AS until FROM usage WHERE {_SHARED}
    UNION ALL BY NAME
    SELECT *, 'waiting' AS kind, begin_time AS since,
        coalesce(start_time, end_time, after_window()) AS until
    FROM attempts WHERE {IS_ATTEMPT} AND {SEEN_WAITING}"""
_CAPACITY = """
    SELECT *, start_time AS since, coalesce(end_time, after_window()) AS until
    FROM machine_states WHERE present"""
_ARRIVALS = ("jobs", "new_tasks", "resubmissions")


@table
def load(scope: Scope, by: By = None, step: Step = None) -> pd.DataFrame:
    """Requested and used share of capacity, and the length of the queue, over time and by `tier`.

    A row is one `step` from its `hour` since the trace opened. `step` is from "1min" to "7D", and
    suits the window by default. `requested_cpu`, `used_cpu` and `capacity_cpu` (and the same for
    memory and GPUs), and the `waiting` tasks, are means over the step's `observed_s` seconds.
    `requested_cpu_share` and so on are over the capacity of the machines that were present.

    An alloc instance's request counts in place of those of the tasks inside it. Dedicated machines
    are left out. Columns whose input is absent, for the cell or for that step, are empty.
    """
    scope.require("task_events", "all_that_ran", "allocs", "waits")
    scope.counts_every_job = True
    length = choose_step(scope, step)
    steps = observed_steps(scope, length, has_usage=scope.spans("task_usage"))
    unmeasured, unsized = scope.labels_without("task_usage"), scope.labels_without("capacity")
    capacity = _capacity(scope, length)
    means = {f"{k}_{r}": Total(f"{r} * part", where=f"kind = '{k}'") for k, r in demands(scope)}
    measures: dict[str, Any] = {
        **means,
        "waiting": Total("part * (kind = 'waiting')::INTEGER"),
        "jobs": Jobs("kind != 'waiting'"),
        **largest_jobs(means),
    }
    names = names_in(by)
    own = {} if "tier" in names else {"tier": Key("tier")}
    question = Question(
        _step_by_step(_DEMANDS, length), split=[Key("step")], traits=own, **measures
    )
    rows = question.answer(scope, ["tier", *names])
    steps = steps[steps["observed_s"] > 0].merge(capacity, on=["cell", "step"], how="left")
    rows = at_every_step(scope, rows, steps, [*means, "waiting", "jobs"])
    rows = blanked(rows, ~rows.pop("whole"), "requested_", "waiting")
    rows = blanked(rows, ~rows.pop("has_usage") | rows["cell"].isin(unmeasured), "used_")
    rows = blanked(rows, rows["cell"].isin(unsized), "capacity_")
    for name in means:
        whole = rows[f"capacity_{name.split('_')[1]}"].replace(0, float("nan"))
        for end in ("", "_low", "_high") if scope.ci else ("",):
            rows[f"{name}_share{end}"] = rows[name + end] / whole
    shares = (f"{name}_share" for name in means)
    return with_first(rows, *rows.loc[:, :"observed_s"], *shares, *means, "waiting")


def _capacity(scope: Scope, length: int) -> pd.DataFrame:
    scope.tables.add("machine_events")
    means: dict[str, Any] = {
        f"capacity_{name}": Sum(f"{name} * part", where=f"{name} IS NOT NULL")
        for name in scope.resources
    }
    rows = _step_by_step(_CAPACITY, length)
    return Question(rows, unit="machine", split=[Key("step")], **means).answer(scope)


def _step_by_step(rows: str, length: int) -> WithinJobs:
    """SQL that repeats each row for each step that it reaches into, with its `part` of the step."""
    begins, ends = start_sql("step", length), start_sql("step + 1", length)
    first, last = step_sql("opens", length), step_sql("closes - 1", length)
    return WithinJobs(f"""
        SELECT *, (least(closes, {ends}) - greatest(opens, {begins})) / ({ends} - {begins}) AS part
        FROM (
            SELECT *, unnest(generate_series({first}, {last})) AS step
            FROM (SELECT *, clipped(since) AS opens, clipped(until) AS closes FROM ({rows}))
            WHERE opens < closes
        )""")


@table
def arrivals(scope: Scope, by: By = None, step: Step = None) -> pd.DataFrame:
    """New `jobs`, `new_tasks` and `resubmissions` in each `step`, which is as for `load`.

    A job or task is new at a SUBMIT or QUEUE that is its first event. A resubmission opens a later
    attempt. `jobs_per_h` and so on are rates over the `observed_s` seconds of the step.
    `largest_job` has the most new tasks. Submissions outside the window and alloc sets are left
    out. Without job events or without task events, their columns are empty.
    """
    scope.require("events")
    scope.counts_every_job = True
    length = choose_step(scope, step)
    covered = {events: scope.spans(events) for events in ("job_events", "task_events")}
    steps = observed_steps(scope, length, **covered)
    observed = f"{start_sql('step + 1', length)} - {start_sql('step', length)}"
    rows = WithinJobs(f"""
        SELECT *, {step_sql("begin_time", length)} AS step,
            {HOUR} / greatest({observed}, 1) AS per_h
        FROM (
            SELECT *, if(attempt = 0, 'new_tasks', 'resubmissions') AS kind FROM attempts
            UNION ALL BY NAME SELECT *, 'jobs' AS kind FROM jobs
        )
        WHERE {OPENS} AND begin_time = clipped(begin_time)""")
    counts: dict[str, Any] = {kind: Count(f"kind = '{kind}'") for kind in _ARRIVALS}
    counts |= {f"{kind}_per_h": Total(f"if(kind = '{kind}', per_h, 0)") for kind in _ARRIVALS}
    found = Question(
        rows,
        split=[Key("step")],
        **counts,
        largest_job=LargestJob(counts["new_tasks"]),
        largest_job_resubmissions=LargestJob(counts["resubmissions"]),
    ).answer(scope, by)
    found = at_every_step(scope, found, steps, [*counts])
    found = blanked(found, ~found.pop("whole"), "_per_h")
    found = blanked(found, ~found.pop("job_events"), "jobs")
    found = blanked(found, ~found.pop("task_events"), "new_tasks", "resubmissions", "largest_job")
    return blanked(found, found["cell"].isin(scope.labels_without("retries")), "resubmissions")
