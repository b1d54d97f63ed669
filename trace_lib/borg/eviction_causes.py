"""What else happened on its machine when a task was evicted."""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Unpack

import pandas as pd
import pyarrow as pa

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.coverage import leave_out_logs, recorded_spans, spans_sql
from trace_lib.errors import InputError
from trace_lib.formats.schema import SECOND
from trace_lib.query.grouping import Key
from trace_lib.query.machine_groups import per_machine
from trace_lib.query.measures import Count, Jobs, LargestJob, ShareOfTotal
from trace_lib.query.options import By, Options, StoreLike
from trace_lib.query.scope import Scope
from trace_lib.query.shuffle import Pieces
from trace_lib.query.table import Table
from trace_lib.store.database import connect

_LONGEST_WITHIN_S = 3600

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
_MOMENTS = """
    SELECT machine, job, task, attempt, priority, is_control,
        if(is_control, (greatest(start_time, opens) + end_time) // 2, end_time) AS time
    FROM ({evictions})
    LEFT JOIN {spans} ON end_time BETWEEN opens AND closes
    CROSS JOIN (VALUES (false), (true)) AS moments(is_control)
    WHERE NOT ({left_out})"""
_STARTS = " UNION ALL ".join(
    f"""SELECT machine, start_time AS time, priority FROM {view}
        WHERE machine > 0 AND start_time > 0 AND start_time < after_window()"""
    for view in ("all_attempts", "all_alloc_attempts")
)
_ABSENCES = """
    SELECT machine, start_time AS since, coalesce(end_time, after_window()) AS until
    FROM machine_states WHERE NOT present AND machine > 0"""

_EVICTED = Count("NOT is_control")
_COINCIDENCES = Table(
    f"FROM ({_EVICTIONS}) LEFT JOIN coincidences USING (job, task, attempt)",
    left_out=_LEFT_OUT,
    noun="evictions",
    split=[Key("coincidence")],
    measures={
        "evictions": _EVICTED,
        "share": ShareOfTotal(_EVICTED, within="group"),
        "chance_share": ShareOfTotal(Count("is_control"), within="group"),
        "jobs": Jobs("NOT is_control"),
        "largest_job": LargestJob(_EVICTED),
    },
)


@catalogued(example='by="tier"')
def eviction_causes(
    store: StoreLike = None, *, by: By = None, within_s: float = 1, **options: Unpack[Options]
) -> pd.DataFrame:
    """The `evictions` by their `coincidence` with something else on the same machine.

    It is "removal" if the machine was absent at some time within `within_s` seconds of the
    eviction. Otherwise it is "higher_priority" if a task or an alloc instance of higher priority
    started there within that time, before or after. The rest are "neither". Every task counts as a
    neighbour, whatever the selection. A trace does not say why a task was evicted, so this shows
    coincidence and not cause.

    `share` is the row's part of the group's evictions. `chance_share` is what the same test finds
    halfway through the observed run of the same attempts, when they were not being evicted.
    `outside_window`, `without_machine` and `without_priority` count the group's evictions that
    could not be tested. Job logs record no removals, and are left out.

    Parameters
    ----------
    by
        Attributes of the evicted task to group by.
    within_s
        How far apart two events may be and still coincide, from 0 to 3,600 seconds.
    """
    if not (isinstance(within_s, Real) and 0 <= within_s <= _LONGEST_WITHIN_S):
        raise InputError(f"within_s is from 0 to {_LONGEST_WITHIN_S:,} seconds, not {within_s!r}.")
    scope = Scope(store, ["task_events"], **options)
    leave_out_logs(scope)
    scope.require("machine_events")
    keys = _COINCIDENCES.keys(scope, by)
    moments = _MOMENTS.format(
        evictions=_EVICTIONS,
        spans=spans_sql(recorded_spans(scope, "task_events")),
        left_out=" OR ".join(_LEFT_OUT.values()),
    )
    test = partial(_coincidences, round(within_s * SECOND))
    with per_machine(
        scope, "coincidences", test, moments=moments, starts=_STARTS, absences=_ABSENCES
    ):
        table = _COINCIDENCES.answer(scope, keys)
    scope.note(f"coincidence within {within_s:g} s, not proof of cause")
    return scope.finished(table, keys)


def _coincidences(within: int, _: str, rows: Mapping[str, Pieces]) -> pa.Table:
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
