"""The configurations of a cell's machines."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.query.grouping import Key
from trace_lib.query.measures import Count, ShareOfTotal
from trace_lib.query.options import By, Options, StoreLike
from trace_lib.query.table import Table

_MACHINES, _EVENTS = Count("is_machine"), Count("NOT is_machine")
_CONFIGURATIONS = Table(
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
    measures={
        "machines": _MACHINES,
        "events": _EVENTS,
        "machine_share": ShareOfTotal(_MACHINES),
        "event_share": ShareOfTotal(_EVENTS),
    },
)


@catalogued(example="")
def machines(store: StoreLike = None, *, by: By = None, **options: Unpack[Options]) -> pd.DataFrame:
    """Machine configurations, per `cpu` and `memory` capacity. The thesis's table.

    `machines` counts each machine once, under its last known capacity, whether or not it was
    removed. `events` counts ADD and UPDATE rows, each under its own capacity. Those without one
    form a row with empty `cpu` and `memory`. `machine_share` and `event_share` are of the cell.
    In the Borg traces, the largest machine has capacity 1.

    Machines belong to no job, so a selection leaves this table whole, and intervals resample
    machines.

    Parameters
    ----------
    by
        Nothing, or "platform".
    """
    table = _CONFIGURATIONS(store, by, **options)
    place = table.groupby("cell", sort=False).ngroup()
    order = table.assign(place=-place).sort_values(
        ["place", "machines", "events"], ascending=False, kind="stable"
    )
    return table.loc[order.index].reset_index(drop=True)
