"""A cluster along time: its load, its waits, its arrivals, their cycles and its removals."""

import calendar
import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots import layout, scales, words
from trace_lib.plots.core import Plot, known, melted, within
from trace_lib.plots.style import current
from trace_lib.plots.words import COMPARED, keys_of

_ARRIVALS = {"jobs": "Jobs", "new_tasks": "New tasks", "resubmissions": "Resubmissions"}


def load(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    resource: str = "cpu",
    measure: str = "requested",
    top: int = 5,
) -> Axes:
    """`borg.load`: the "requested" or "used" `resource`, or the "waiting" tasks, stacked."""
    check_choice("resource", resource, words.RESOURCES)
    check_choice("measure", measure, ("requested", "used", "waiting"))
    column, name = f"{measure}_{resource}", f"{measure} {words.RESOURCES[resource]}"
    label, scale = words.with_unit(name, table, resource), "zero"
    if measure == "waiting":
        column, label = "waiting", "waiting tasks"
    elif f"{column}_share" in table and table[f"{column}_share"].count() == table[column].count():
        column, label, scale = f"{column}_share", f"{name} / capacity", "zero percent"
    rows = known(table, "hour", column, need=f"The store states no {name} over time.")
    totals = within(rows, column, ["hour"]).sum()
    if not totals.any() or (len(totals) > 24 and totals.nunique() == 1):
        raise MissingDataError(f"{words.capital(label)}: the same throughout.")
    hue, share = keys_of(table, "hour")[-1:], "y" if "percent" in scale else ""
    rows, step = layout.lumped(rows, hue, column, top), table.attrs.get("step_h", 1)
    plot = _along_time(table, ax, rows, hue=hue, size=column, top=top + 1, share=share)
    if _stack(plot, column, step) > 0.8 and share:
        plot.guide(1)
    return _by_clock(plot, step).finish(ylabel=words.capital(label), y=scale)


def waits(table: pd.DataFrame, ax: Axes | None = None, *, column: str = "mean_wait_s") -> Axes:
    """Any table by `hour` of submission: one `column` of waits, along the calendar."""
    plot = _along_time(table, ax, known(table, "hour", column), share="y")
    _stack(plot, column, step := min(np.diff(np.unique(plot.rows["hour"])), default=1))
    return _by_clock(plot, step).finish(ylabel=words.heading(column), y="zero")


def _stack(plot: Plot, column: str, step: float) -> float:
    """Areas on one another, with a gap for each step that has no row. Returns their peak."""
    floors, plot.drawing.value = dict[Axes, Any](), column
    for panel, own, look in plot.series():
        hours = np.unique(plot.rows["hour"][plot.rows["_panel"] == own["_panel"].iloc[0]])
        edges = np.union1d(hours, (hours + step)[np.diff(hours, append=math.inf) > 1.5 * step])
        heights = own.groupby("hour")[column].sum().reindex(hours, fill_value=0)
        floor = floors.get(panel, 0)
        floors[panel] = floor + heights.reindex(edges[:-1]).to_numpy(float)
        if heights.any():
            fill: Any = look.fill() | ({"linewidth": 0} if len(edges) > 200 else {})  # too dense
            panel.stairs(floors[panel], edges, baseline=floor, fill=True, **fill)
            plot.entry(own, Patch(**look.fill()))
    return float(max(map(np.nanmax, floors.values())))


def arrivals(
    table: pd.DataFrame, ax: Axes | None = None, *, kind: str = "new_tasks", top: int = 6
) -> Axes:
    """`borg.arrivals`: jobs, new tasks and resubmissions per hour. With groups, only one `kind`."""
    check_choice("kind", kind, _ARRIVALS)
    rows, keys, step = known(table, "hour"), keys_of(table, "hour"), table.attrs.get("step_h", 1)
    if "observed_s" in rows:  # the rate of a step that was hardly seen is a guess
        rows = rows[rows["observed_s"] >= rows["observed_s"].max() / 4]
    rates = {name: f"{own}_per_h" for own, name in _ARRIVALS.items() if not keys or own == kind}
    rates = {name: rate for name, rate in rates.items() if rate in rows and rows[rate].any()}
    if "Jobs" in rates and rows["jobs_per_h"].equals(rows.get("new_tasks_per_h")):
        rates.pop("New tasks", None)
    if not rates:
        raise MissingDataError("Nothing was submitted inside the window.")
    rows = melted(rows, "series", rates)
    gaps = rows[~(rows["hour"] + step).round(6).isin(rows["hour"].round(6))]  # these break the line
    rows = pd.concat([rows, gaps.assign(hour=gaps["hour"] + step / 2, value=0)])
    rows = rows.assign(hour=rows["hour"] + step / 2, value=rows["value"].where(rows["value"] > 0))
    plot = _along_time(table, ax, rows, hue=keys or ["series"], size="value", top=top, share="y")
    plot.curves("value", linewidth=0.8, **{} if current().monochrome else {"linestyle": "-"})
    label = f"{next(iter(rates)) if len(rates) == 1 else 'Arrivals'} per hour"
    return _by_clock(plot, step).finish(ylabel=label, y="log")


def _along_time(table: pd.DataFrame, ax: Axes | None, rows: pd.DataFrame, **roles: Any) -> Plot:
    width = "page" if table["hour"].nunique() > 400 else "column"  # or steps would be hairlines
    return Plot(table, ax, rows, x="hour", width=width, **roles)


def _by_clock(plot: Plot, step: float) -> Plot:
    for panel, rows in plot.rows.groupby("_panel"):
        cell = rows["cell"].iloc[0] if "cell" in rows else None
        scales.clock_axis(plot.axes[int(panel)], plot.table.attrs.get("clocks", {}).get(cell))
    return plot.note(f"A step is {words.name_of('_s_from', round(3600 * step))}.")


def job_cycle(
    table: pd.DataFrame, ax: Axes | None = None, *, column: str = "jobs_per_h", top: int = 6
) -> Axes:
    """`borg.job_cycle`: a rate or a share over the hours of the day, or over the week."""
    cycles = {name: size for name, size in (("weekday", 7), ("hour_of_day", 24)) if name in table}
    rows, is_week = known(table, column, *cycles or ["hour_of_day"]), "weekday" in cycles
    if len(rows.drop_duplicates(list(cycles))) < 0.9 * math.prod(cycles.values()):
        raise MissingDataError(f"A cycle needs a whole {'week' if is_week else 'day'} of jobs.")
    rows = rows.assign(_at=24 * rows.get("weekday", 0) + rows.get("hour_of_day", 11.5) + 0.5)
    hue, width = [*COMPARED, *keys_of(table, *cycles)], "page" if len(cycles) > 1 else "column"
    plot = Plot(table, ax, rows, x="_at", hue=hue, merged=list(cycles), top=top, width=width)
    for panel in plot.curves(column).axes:
        panel.set_xticks(range(0, 169, 24) if is_week else range(0, 25, 6))
        if is_week:
            panel.set_xticks(range(12, 168, 24), list(calendar.day_abbr), minor=True)
            panel.tick_params(axis="x", labelbottom=False)
            panel.tick_params(which="minor", length=0, pad=5)
    zones = {clock["zone"].replace("_", " ") for clock in table.attrs.get("clocks", {}).values()}
    zone = zones.pop() if len(zones) == 1 else "local time"
    xlabel = f"{'Day' if is_week else 'Hour'} of submission ({zone})"
    is_share, limits = column.endswith("_share"), (0, 168 if is_week else 24)
    ylabel = f"Jobs that end in {column[:-6].upper()}" if is_share else words.heading(column)
    return plot.finish(xlabel, ylabel, y="zero percent" if is_share else "zero", xlim=limits)


def removals(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 6) -> Axes:
    """`borg.machine_availability` by day: the rate at which machines were removed."""
    rate = "removals_per_machine_day"
    rows = known(table, "day", rate).query("machine_h >= machines")
    if rows["day"].nunique() < 3 or not rows["removals"].any():
        raise MissingDataError("Removals by day need three days, and a removal.")
    plot = Plot(table, ax, rows, x="day", hue=[*COMPARED, *keys_of(table, "day")], top=top)
    plot.points(rate, dodge=0, joined=True)
    return plot.finish("Days since the trace began", "Removals / machines", "count", "zero percent")
