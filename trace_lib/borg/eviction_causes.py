"""What else happened on its machine when a task was evicted."""

from functools import partial

import pandas as pd
import pyarrow as pa

from trace_lib.errors import check_number
from trace_lib.formats.schema import SECOND
from trace_lib.query import Count, Jobs, Key, LargestJob, Question
from trace_lib.query.grouping import By
from trace_lib.query.machine_groups import Pieces, add_view
from trace_lib.query.measures import ShareOfTotal
from trace_lib.query.question import WithinJobs
from trace_lib.query.scope import Scope, spans_sql
from trace_lib.query.tables import table
from trace_lib.store.database import connect

# An attempt whose start is not in the store has a machine only on its EVICT.
_EVICTIONS = """
    SELECT attempts.* REPLACE (
        if(start_time IS NULL AND first_event NOT IN ('SUBMIT', 'QUEUE', 'ENABLE'),
            stated.machine, attempts.machine) AS machine)
    FROM attempts LEFT JOIN (
        SELECT job, task, time AS end_time, max(machine) AS machine FROM task_events
        WHERE event = 'EVICT' AND NOT alloc_set GROUP BY ALL
    ) AS stated USING (job, task, end_time)
    WHERE outcome = 'EVICT'"""
_LEFT_OUT = {
    "outside_window": "end_time IN (0, after_window())",
    "without_machine": "coalesce(machine, 0) <= 0",
    "without_priority": "priority IS NULL",
}
# Each eviction is looked at twice: when it happened, and as a control halfway through its run.
_MOMENTS = f"""
    SELECT machine, job, task, attempt, priority, is_control,
        if(is_control, (greatest(start_time, opens) + end_time) // 2, end_time) AS time
    FROM ({_EVICTIONS})
    LEFT JOIN {{}} ON end_time BETWEEN opens AND closes
    CROSS JOIN (VALUES (false), (true)) AS moments(is_control)
    WHERE NOT ({" OR ".join(_LEFT_OUT.values())})"""
_STARTS = " UNION ALL ".join(
    f"""SELECT machine, start_time AS time, priority FROM {view}
        WHERE machine > 0 AND start_time > 0 AND start_time < after_window()"""
    for view in ("attempts", "alloc_attempts")
)
_ABSENCES = """
    SELECT machine, start_time AS since, coalesce(end_time, after_window()) AS until
    FROM machine_states WHERE NOT present AND machine > 0"""

_EVICTED = Count("NOT is_control")
_COINCIDENCES = Question(
    WithinJobs(f"FROM ({_EVICTIONS}) LEFT JOIN coincidences USING (job, task, attempt)"),
    left_out=_LEFT_OUT,
    split=[Key("coincidence")],
    evictions=_EVICTED,
    share=ShareOfTotal(_EVICTED, within="group"),
    chance_share=ShareOfTotal(Count("is_control"), within="group"),
    jobs=Jobs("NOT is_control"),
    largest_job=LargestJob(_EVICTED),
)


@table
def eviction_causes(scope: Scope, by: By = None, within_s: float = 1) -> pd.DataFrame:
    """The `evictions` by their `coincidence` with something else on the same machine.

    It is "removal" if the machine was absent at some time within `within_s` seconds of the
    eviction. Otherwise it is "higher_priority" if a task or an alloc instance of higher priority
    started there within that time, before or after. The rest are "neither". Every task counts as a
    neighbour, whatever the selection. A trace does not say why a task was evicted, so this shows
    coincidence and not cause.

    `share` is the row's part of the group's evictions. `chance_share` is what the same test finds
    halfway through the observed run of the same attempts, when they were not being evicted.
    `outside_window`, `without_machine` and `without_priority` count the group's evictions that
    could not be tested. `within_s` is from 0 to 3,600.
    """
    check_number("within_s", within_s, 0, 3600)
    scope.require("task_events", "removals", "all_jobs")
    scope.group(by)
    test = partial(_coincidences, round(within_s * SECOND))
    for cell in scope.stored:
        spans = spans_sql(scope.of_cells([cell]).spans("task_events"))
        queries = {"moments": _MOMENTS.format(spans), "starts": _STARTS, "absences": _ABSENCES}
        add_view(scope, cell, "coincidences", test, **queries)
    scope.add_caveat("model", f"coincidence within {within_s:g} s")
    return _COINCIDENCES.answer(scope, by)


def _coincidences(within: int, **rows: Pieces) -> pa.Table:
    """What coincided with each moment on a group of machines. `within` is in microseconds."""
    with connect(threads=1) as connection:
        for name, pieces in rows.items():
            connection.register(name, pieces.whole())
        # Time is cut into slots, so that a moment meets only the starts of three of them.
        slot = within + 1
        return connection.sql(f"""
            WITH tested AS MATERIALIZED (SELECT *, row_number() OVER () AS id FROM moments),
            removed AS (
                SELECT id FROM tested JOIN absences USING (machine)
                WHERE since <= time + {within} AND time - {within} <= until
            ),
            preempted AS (
                SELECT id
                FROM (SELECT *, time // {slot} + unnest([-1, 0, 1]) AS slot FROM tested) AS own
                JOIN starts ON own.machine = starts.machine AND slot = starts.time // {slot}
                WHERE starts.priority > own.priority AND abs(starts.time - own.time) <= {within}
            )
            SELECT job, task, attempt, is_control, CASE
                WHEN id IN (FROM removed) THEN 'removal'
                WHEN id IN (FROM preempted) THEN 'higher_priority'
                ELSE 'neither' END AS coincidence
            FROM tested""").to_arrow_table()
