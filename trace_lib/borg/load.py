"""How much of the cell's capacity each tier requested and used, hour by hour."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.demands import demands, held, largest_jobs
from trace_lib.borg.export_edges import note_edges
from trace_lib.borg.usage import checked_usage
from trace_lib.history.periods import window_of
from trace_lib.query.gaps import blanked, every_hour, observed_hours, with_first
from trace_lib.query.grouping import Key
from trace_lib.query.measures import Sum, TimeMean
from trace_lib.query.options import By, Options, StoreLike, names_in
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table

_SHARED_MACHINE = "machine IS DISTINCT FROM -1"
# An alloc instance's request counts in place of those of the tasks inside it.
_DEMANDS = " UNION ALL BY NAME ".join(
    [
        held("requested", "requests", f"alloc_job IS NULL AND {_SHARED_MACHINE}"),
        held("requested", "alloc_requests", _SHARED_MACHINE),
        held("used", "usage", _SHARED_MACHINE),
    ]
)
_CAPACITY = """
    SELECT *, clipped(start_time) AS opens, clipped(coalesce(end_time, after_window())) AS closes
    FROM machine_states WHERE present"""


def _hour_by_hour(rows: str) -> str:
    """SQL that repeats each row for each hour that it reaches into, with its `part` of the hour."""
    return f"""
        SELECT *, (least(closes, hour_start(hour + 1)) - greatest(opens, hour_start(hour)))
            / (hour_start(hour + 1) - hour_start(hour)) AS part
        FROM (
            SELECT *, unnest(range(hour_of(opens), hour_of(closes - 1) + 1)) AS hour
            FROM ({rows}) WHERE opens < closes
        )"""


@catalogued(example='by="scheduling_class"')
def load(store: StoreLike = None, *, by: By = None, **options: Unpack[Options]) -> pd.DataFrame:
    """Requested and used share of capacity, per `hour` since the trace opened and `tier`.

    `requested_cpu`, `used_cpu` and `capacity_cpu` (and the same for memory and GPUs) are means over
    the `observed_s` seconds of the hour, and `requested_cpu_share` and so on divide them by the
    capacity of the machines that were present. An alloc instance's request counts in place of
    those of the tasks inside it. Dedicated machines are left out. Columns whose input is absent,
    for the cell or for that hour, are empty.

    Parameters
    ----------
    by
        Attributes to group by, beside the tier.
    """
    scope = Scope(store, ["task_events"], **options)
    scope.warn_of_missing_start()
    for cell in scope.cells:
        if cell.record.profile.is_log and not cell.record.profile.is_export:
            scope.notes[cell.name].append("jobs submitted before the log absent")
        if not cell.has("waits"):
            scope.notes[cell.name].append("jobs taken to start when submitted")
    # A job log can state its capacity without listing machines.
    sized = [c for c in scope.cells if c.has("machine_events") or c.record.profile.capacity]
    scope.also("machine_events", "capacity and shares are empty", spared=sized)
    scope.also("task_usage", "the used columns are empty")
    hours = observed_hours(
        scope,
        has_usage=checked_usage(scope, "the used columns of the other hours are empty"),
        has_capacity={cell.name: [window_of(cell.record)] for cell in sized},
    )
    means = {name: TimeMean(f"{name} * part") for name in demands(scope)}
    stated = {f"stated_{name}": Sum(mean.value) for name, mean in means.items()}
    question = Table(
        f"{_hour_by_hour(_DEMANDS)} WHERE coalesce({', '.join(means)}) IS NOT NULL",
        split=[Key("hour")],
        measures={**means, **stated, **largest_jobs(means)},
    )
    keys = question.keys(scope, ["tier", *names_in(by)])
    table = question.answer(scope, keys)
    table = every_hour(table, hours[hours["observed_s"] > 0], keys, [*means, "jobs"])
    table = table.merge(_capacity(scope), on=["cell", "hour"], how="left")
    for name in means:
        nothing_stated = table.groupby("cell")[f"stated_{name}"].transform("count") == 0
        table = blanked(table, nothing_stated, name)
    table = blanked(table, ~table["whole"], "requested_")
    table = blanked(table, ~table["has_usage"], "used_")
    table = blanked(table, ~table["has_capacity"], "capacity_")
    for name in means:
        capacity = table[f"capacity_{name.split('_')[1]}"].replace(0, float("nan"))
        for end in ("", "_low", "_high") if scope.ci else ("",):
            table[f"{name}_share{end}"] = table[name + end] / capacity
    table = table.drop(columns=[*stated, "whole", "has_usage", "has_capacity"])
    names = table.loc[:, :"observed_s"]
    shares, capacities = (f"{name}_share" for name in means), table.filter(like="capacity_")
    note_edges(scope)
    return scope.finished(with_first(table, *names, *shares, *means, *capacities), keys)


def _capacity(scope: Scope) -> pd.DataFrame:
    means = {f"capacity_{name}": Sum(f"{name} * part") for name in scope.resources}
    machines = Table(_hour_by_hour(_CAPACITY), unit="machine", split=[Key("hour")], measures=means)
    return machines.answer(scope, [])
