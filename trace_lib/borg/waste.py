"""Where time and resources went, by how each task or each attempt ended."""

from typing import Any

import pandas as pd

from trace_lib.formats.schema import SECOND
from trace_lib.history.views import IS_ATTEMPT, SEEN_WAITING
from trace_lib.query import Key, LargestJob, Question, Sum
from trace_lib.query.buckets import EXACT_ONE
from trace_lib.query.grouping import By, names_in
from trace_lib.query.measures import ShareOfTotal, Total
from trace_lib.query.question import WithinJobs
from trace_lib.query.scope import Scope
from trace_lib.query.steps import blanked
from trace_lib.query.tables import table

# The rows of `stretches` or of `usage` that hold something inside the window, or may do so.
HOLDS = "since IS NOT NULL AND held_s IS DISTINCT FROM 0"
_PHASES = WithinJobs(f"""
    SELECT *, CASE phase
        WHEN 'queued' THEN if(unseen OR ready_time IS NULL, 0, started - began)
        WHEN 'unknown' THEN if(unseen, started - began, 0)
        WHEN 'running' THEN ran
        WHEN 'suspended' THEN ended - started - ran
        ELSE if(attempt = 0, 0, began - greatest(previous_end_time, hour_zero())) END AS us
    FROM (
        SELECT *, greatest(begin_time, hour_zero()) AS began,
            greatest(end_time, hour_zero()) AS ended,
            greatest(coalesce(start_time, end_time), hour_zero()) AS started,
            least((running_s * {SECOND})::BIGINT, ended - started) AS ran,
            start_time IS NULL AND first_event = 'UPDATE_RUNNING' AS unseen,
            not_ended OR coalesce(end_time = after_window(), false) AS is_open
        FROM attempts WHERE {IS_ATTEMPT}
    ), unnest(['queued', 'resubmitting', 'running', 'suspended', 'unknown']) AS phases(phase)
    WHERE if(is_open, phase = 'queued', us > 0)""")
# A measurement belongs to the attempt that started last before its end.
_USAGE_OF_ATTEMPTS = """
    usage ASOF LEFT JOIN (
        SELECT job AS of_job, task AS of_task, start_time AS started,
            arg_max_null(outcome, attempt) AS outcome, arg_max(not_ended, attempt) AS not_ended
        FROM all_attempts WHERE start_time IS NOT NULL GROUP BY ALL
    ) ON job = of_job AND task = of_task AND end_time > started"""


@table
def time_waste(scope: Scope, by: By = None) -> pd.DataFrame:
    """The `seconds` that tasks spent in each `phase`, per `outcome` of the task.

    An attempt is "queued" until it starts and "running" until it ends, but for the time that a log
    shows it "suspended". "resubmitting" is the pause before it. One that never starts is all
    "queued", or "unknown" if it opens with UPDATE_RUNNING. `share_of_outcome` and `share_of_cell`
    are the row's part of those totals. Time before the window is left out. So are attempts that do
    not end inside it, which `not_ended` counts for the whole group.

    The earlier attempts of a task that has not ended have an empty outcome. With "termination" in
    `by`, that column has each attempt's own end, in place of `outcome`.
    """
    names, outcome = _grouping(by)
    seconds = Total("us", per=SECOND)
    rows = Question(
        _PHASES,
        needs=["waits"],
        left_out={"not_ended": "is_open"},
        split=[outcome, Key("phase")],
        seconds=seconds,
        share_of_outcome=ShareOfTotal(seconds, within=outcome.column),
        share_of_cell=ShareOfTotal(seconds),
        largest_job=LargestJob(seconds),
    ).answer(scope, names)
    count_unseen_starts(scope)
    return rows


@table
def resource_waste(scope: Scope, by: By = None) -> pd.DataFrame:
    """Resource-hours inside the window, per `outcome` of the task.

    `requested_cpu_h` and `requested_memory_h` are requests times the running time that each held
    for, and a store with GPUs has `requested_gpu_h`. `used_cpu_h` and `used_memory_h` come from the
    usage table, and are empty unless it covers the window. Each has a `_share` of the cell, and a
    largest job. Alloc sets are left out.

    The row without an outcome holds tasks that have not ended, and the usage of tasks without
    events. "termination" in `by` is as for `time_waste`.
    """
    names, outcome = _grouping(by)
    scope.require("task_events")
    unmeasured = scope.labels_without("whole_usage")
    scope.tables.add("task_usage")
    if scope.compat and outcome.column == "outcome":
        # The thesis gives an outcome to a task that runs again. Its last attempt has none even so.
        outcome = Key("outcome", "if(not_ended, NULL, task_outcome)")
    usage = "usage" if outcome.value == "task_outcome" else _USAGE_OF_ATTEMPTS
    hours = {
        f"{kind}_{name}": Sum(f"{name} * held_s", where=f"kind = '{kind}' AND {HOLDS}", per=3600)
        for kind, name in demands(scope)
    }
    measures: dict[str, Any] = {
        **{f"{name}_h": total for name, total in hours.items()},
        **{f"{name}_share": ShareOfTotal(total) for name, total in hours.items()},
        **largest_jobs(hours),
    }
    rows = WithinJobs(f"""
        SELECT *, 'requested' AS kind FROM requests UNION ALL BY NAME
        SELECT *, 'used' AS kind, start_time AS since FROM {usage} WHERE held_s > 0""")
    found = Question(rows, split=[outcome], **measures).answer(scope, names)
    count_unseen_starts(scope)
    return blanked(found, found["cell"].isin(unmeasured), "used_")


def _grouping(by: By) -> tuple[list[str], Key]:
    """The names to group by, and the key of the outcome."""
    names = names_in(by)
    if "termination" in names:
        return [name for name in names if name != "termination"], Key("termination", "outcome")
    return names, Key("outcome", "task_outcome")


def demands(scope: Scope) -> list[tuple[str, str]]:
    """What the cells can have "requested" or "used", and of which resource."""
    return [*(("requested", name) for name in scope.resources), ("used", "cpu"), ("used", "memory")]


def hours_sql(resource: str, tolerance: float) -> str:
    """An SQL aggregate for the exact hours that one job's rows held. It is NULL if unknown."""
    seconds = f"if({HOLDS}, {resource} * held_s, 0 * {resource})"
    is_known = f"count_if({HOLDS} AND {seconds} IS NULL) <= {tolerance} * count(*)"
    return f"if({is_known}, exact_sum({seconds}) / {EXACT_ONE} / 3600, NULL)"


def largest_jobs(sums: dict[str, Any]) -> dict[str, LargestJob]:
    """The largest job of each demand. That of the requested CPU is the table's own."""
    return {
        "largest_job" if name == "requested_cpu" else f"largest_job_{name}": LargestJob(total)
        for name, total in sums.items()
    }


def count_unseen_starts(scope: Scope) -> None:
    """Count the attempts that an excerpt shows no start of, and so no running time."""
    rows = f"attempts WHERE attempt = 0 AND start_time IS NULL AND NOT {SEEN_WAITING}"
    cells = [cell for cell in scope.stored if cell.has("task_events") and not cell.has_start]
    scope.count_rows("running times with no start seen", rows, cells)
