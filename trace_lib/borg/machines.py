"""The configurations of a cell's machines, and how often and how long they were away."""

from typing import Any

import pandas as pd

from trace_lib.formats.schema import SECOND
from trace_lib.history.clock import DAY
from trace_lib.query import Count, Jobs, Key, Mean, Quantile, Question, Share, Sum
from trace_lib.query.grouping import Bins, By, names_in
from trace_lib.query.measures import Rate, ShareOfTotal, distribution
from trace_lib.query.scope import Scope
from trace_lib.query.tables import table

_MACHINES, _EVENTS = Count("is_machine"), Count("NOT is_machine")
_CONFIGURATIONS = Question(
    """
    SELECT machine, platform, cpu, memory, is_machine
    FROM (
        SELECT machine, cpu, memory, true AS is_machine FROM machine_states WHERE end_time IS NULL
        UNION ALL
        SELECT machine, if(memory IS NULL, NULL, cpu), if(cpu IS NULL, NULL, memory), false
        FROM machine_events WHERE event != 'REMOVE'
    )
    JOIN (SELECT machine, max(platform) AS platform FROM machine_events GROUP BY machine)
        USING (machine)""",
    unit="machine",
    traits={"platform": Key("platform")},
    split=[Key("cpu"), Key("memory")],
    machines=_MACHINES,
    events=_EVENTS,
    machine_share=ShareOfTotal(_MACHINES),
    event_share=ShareOfTotal(_EVENTS),
)
# A spell is a stretch in which a machine stays present or stays absent. Machine events often cover
# more time than an excerpt's task events do, so the last of them can close the window.
_SPELLS = f"""
    WITH states AS (FROM machine_states WHERE start_time < after_window()),
    changes AS (
        FROM states QUALIFY present IS DISTINCT FROM lag(present) OVER (
            PARTITION BY machine ORDER BY start_time, end_time, present)
    ),
    spells AS (
        SELECT machine, present, start_time, lead(start_time) OVER (
            PARTITION BY machine ORDER BY start_time, end_time, present) AS next_time
        FROM changes
    )
    SELECT machine, platform, cpu, memory, present, NOT present AND start_time > 0 AS is_removal,
        if(is_removal, (next_time - start_time) / {SECOND}, NULL) AS downtime_s,
        greatest(start_time, hour_zero()) AS since,
        greatest(since, coalesce(next_time, closes)) AS until, closes
    FROM spells
    CROSS JOIN (SELECT greatest(max(start_time), clipped(after_window())) AS closes FROM states)
    JOIN (SELECT machine, cpu, memory FROM machine_states WHERE end_time IS NULL) USING (machine)
    JOIN (SELECT machine, max(platform) AS platform FROM machine_events GROUP BY machine)
        USING (machine)"""
# A spell's time is shared among its days. Its removal belongs to the first.
_DAILY_SPELLS = f"""
    SELECT * REPLACE (
        is_removal AND day = first_day AS is_removal,
        if(day = first_day, downtime_s, NULL) AS downtime_s,
        greatest(since, hour_zero() + day * {DAY}) AS since,
        least(until, hour_zero() + (day + 1) * {DAY}) AS until)
    FROM (
        SELECT *, unnest(generate_series(first_day, greatest(first_day, last_day))) AS day
        FROM (
            SELECT *, (least(since, closes - 1) - hour_zero()) // {DAY} AS first_day,
                (until - 1 - hour_zero()) // {DAY} AS last_day
            FROM ({_SPELLS})))"""

_MINUTES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90, 120, 180, 240, 360, 720)
_EDGES = [1, 10, 30, *(60 * n for n in _MINUTES), *(86400 * n for n in (1, 2, 4, 7, 14, 28))]
_TRAITS = {
    **{name: Key(name) for name in ("platform", "cpu", "memory", "machine", "day")},
    "downtime": Key("downtime_s", edges=_EDGES),
}
_SECONDS = f"(until - since) / {SECOND}"
_REMOVALS, _RETURNED = Count("is_removal"), "downtime_s IS NOT NULL"
_OF_REMOVALS: dict[str, Any] = {
    "machines": Jobs(),
    "removals": _REMOVALS,
    "returned": Count(_RETURNED),
}
_OF_MACHINES: dict[str, Any] = {
    **_OF_REMOVALS,
    "median_downtime_s": Quantile("downtime_s", 0.5, where=_RETURNED),
    "p95_downtime_s": Quantile("downtime_s", 0.95, where=_RETURNED),
    "mean_downtime_s": Mean("downtime_s", where=_RETURNED),
    "up_share": Share("present", weight=_SECONDS),
    "removed_machines": Jobs("is_removal"),
    "removals_per_machine_day": Rate(_REMOVALS, Sum(_SECONDS, per=86400)),
    "machine_h": Sum(_SECONDS, per=3600),
}


@table
def machines(scope: Scope, by: By = None) -> pd.DataFrame:
    """Machine configurations, per `cpu` and `memory` capacity. The thesis's table.

    `machines` counts each machine once, under its last known capacity, whether or not it was
    removed. `events` counts ADD and UPDATE rows, each under its own capacity. Those without one
    form a row with empty `cpu` and `memory`. `machine_share` and `event_share` are of the cell.
    In the Borg traces, the largest machine has capacity 1.

    Machines belong to no job, so a selection leaves this table whole, intervals resample machines,
    and `by` takes only "platform".
    """
    rows = _CONFIGURATIONS.answer(scope, by)
    return rows.sort_values(["machines", "events"], ascending=False, kind="stable")


@table
def machine_availability(scope: Scope, by: By = None, bins: Bins = None) -> pd.DataFrame:
    """The `removals` of `machines`, how many `returned`, and the share of time that they were up.

    A downtime runs from a REMOVE to the machine's next ADD. Its median, 95th percentile (both by
    nearest rank) and mean are over the removals that returned. `machine_h` is the time from each
    machine's first event to the cell's last, and `up_share` is the part of it in which the machine
    was present. One that never returns is down to the end, though it may have been retired.
    `removed_machines` were removed at least once.

    `by` takes "platform", "cpu" and "memory" (the last known capacity), "machine" and "day". With
    "downtime", the rows are `bins` of seconds, each with its `share` of the group's removals and
    the `cumulative_share`. Those that never returned form a last row with an empty bin.
    """
    names = names_in(by)
    rows = _DAILY_SPELLS if "day" in names else _SPELLS
    scope.require("removals")
    if "downtime" not in names:
        return Question(rows, unit="machine", traits=_TRAITS, **_OF_MACHINES).answer(
            scope, names, bins
        )
    binned = Question(
        f"FROM ({rows}) WHERE is_removal",
        unit="machine",
        traits=_TRAITS,
        split=[_TRAITS["downtime"].with_bins(bins)],
        **_OF_REMOVALS,
        **distribution(_REMOVALS),
    )
    return binned.answer(scope, [name for name in names if name != "downtime"])
