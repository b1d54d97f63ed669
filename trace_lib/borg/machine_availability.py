"""How often machines were removed, and for how long."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.coverage import leave_out_logs
from trace_lib.formats.schema import SECOND
from trace_lib.history.clock import DAY
from trace_lib.query.grouping import Key
from trace_lib.query.measures import Count, Jobs, Mean, Measure, Quantile, Ratio, Sum, distribution
from trace_lib.query.options import Bins, By, Options, StoreLike, names_in
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table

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
_REMOVALS = Count("is_removal")
_OF_REMOVALS: dict[str, Measure] = {
    "machines": Jobs(),
    "removals": _REMOVALS,
    "returned": Count("downtime_s IS NOT NULL"),
}
_OF_MACHINES: dict[str, Measure] = {
    **_OF_REMOVALS,
    "median_downtime_s": Quantile("downtime_s", 0.5),
    "p95_downtime_s": Quantile("downtime_s", 0.95),
    "mean_downtime_s": Mean("downtime_s"),
    "up_share": Ratio(Sum(_SECONDS, where="present"), Sum(_SECONDS)),
    "removed_machines": Jobs("is_removal"),
    "removals_per_machine_day": Ratio(_REMOVALS, Sum(_SECONDS, per=86400)),
    "machine_h": Sum(_SECONDS, per=3600),
}


@catalogued(example='by="platform"')
def machine_availability(
    store: StoreLike = None, *, by: By = None, bins: Bins = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """The `removals` of `machines`, how many `returned`, and the share of time that they were up.

    A downtime runs from a REMOVE to the machine's next ADD. Its median, 95th percentile (both by
    nearest rank) and mean are over the removals that returned. `machine_h` is the time from each
    machine's first event to the cell's last, and `up_share` is the part of it in which the machine
    was present. One that never returns is down to the end, though it may have been retired.
    `removed_machines` were removed at least once.

    Machines belong to no job, so a selection leaves this table whole, and intervals resample
    machines. Job logs record no removals, and are left out.

    Parameters
    ----------
    by
        Any of "platform", "cpu" and "memory" (the last known capacity), "machine" and "day".
        "downtime" gives the distribution instead: each bin's `share` of the group's removals and
        the `cumulative_share`. Those that never returned form a last row with an empty bin.
    bins
        The edges of the downtimes, in seconds.
    """
    scope = Scope(store, [("machine_events", "job_records")], **options)
    leave_out_logs(scope)
    scope.tables = ["machine_events"]
    names = names_in(by)
    rows = _DAILY_SPELLS if "day" in names else _SPELLS
    if "downtime" not in names:
        table = Table(rows, unit="machine", traits=_TRAITS, measures=_OF_MACHINES)
        return table.over(scope, names, bins)
    binned = Table(
        f"FROM ({rows}) WHERE is_removal",
        unit="machine",
        traits=_TRAITS,
        split=[_TRAITS["downtime"].with_bins(bins)],
        measures=_OF_REMOVALS | distribution(_REMOVALS),
    )
    return binned.over(scope, [name for name in names if name != "downtime"])
