"""Figures of the `load` and `arrivals` tables."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots.marks import (
    RESOURCE_NAMES,
    cell_legend,
    one_cell,
    plain_log_labels,
    require_rows,
    tier_groups,
)
from trace_lib.plots.style import PALETTE, axes_for

_HOURS_BEFORE_DAYS = 96
_ARRIVALS = {"jobs": "jobs", "new_tasks": "new tasks", "resubmissions": "resubmissions"}


def load(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    resource: str = "cpu",
    measure: str = "requested",
) -> Axes:
    """The "requested" or "used" share of one cell's "cpu" or "memory", stacked by tier.

    An hour without data is left blank. A dashed line marks full capacity if the load nears it.
    """
    check_choice("resource", resource, RESOURCE_NAMES)
    check_choice("measure", measure, ("requested", "used"))
    column = f"{measure}_{resource}_share"
    hourly = require_rows(one_cell(table), "hour")
    if column in table and table[column].isna().all():
        lacks_usage = measure == "used" and table[f"used_{resource}"].isna().all()
        needed = "task_usage or instance_usage" if lacks_usage else "requests and machine_events"
        raise MissingDataError(f"The {measure} share of capacity needs the trace's {needed}.")
    require_rows(hourly, column)
    ax = axes_for(table, ax)
    hours, edges = _time_axis(ax, hourly["hour"])
    below = np.zeros(len(hours))
    for rows, look in tier_groups(hourly):
        above = below + rows.set_index("hour")[column].reindex(hours).to_numpy()
        steps = np.repeat(edges, 2)[1:-1], np.repeat(below, 2), np.repeat(above, 2)
        ax.fill_between(*steps, linewidth=0, **look)
        below = above
    highest = np.nanmax(below) or 1
    if highest > 0.8:
        ax.axhline(1, color="black", linewidth=0.6, linestyle="--")
    ax.set_ylim(0, 1.05 * (max(highest, 1) if highest > 0.8 else highest))
    ax.set_ylabel(f"{measure.capitalize()} {RESOURCE_NAMES[resource]}\n(share of capacity)")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y")
    cell_legend(ax)
    return ax


def arrivals(table: pd.DataFrame, ax: Axes | None = None, *, min_observed_s: float = 900) -> Axes:
    """Hourly rates of jobs, new tasks and resubmissions in one cell, on a log axis.

    Hours without arrivals are left blank. So are those seen for less than `min_observed_s`, whose
    rates are noisy, unless there are no others.
    """
    rows = require_rows(one_cell(table), "hour", "new_tasks_per_h")
    rows = rows[rows["observed_s"] >= min(min_observed_s, rows["observed_s"].max())]
    rates = rows.set_index("hour")[[f"{kind}_per_h" for kind in _ARRIVALS]]
    if not (rates > 0).any(axis=None):
        raise MissingDataError("Nothing was submitted inside the window.")
    ax = axes_for(table, ax)
    hours, edges = _time_axis(ax, rows["hour"])
    rates = rates.where(rates > 0).reindex(hours)
    width = 1.0 if len(hours) <= _HOURS_BEFORE_DAYS else 0.5
    for number, (kind, label) in enumerate(_ARRIVALS.items()):
        if (values := rates[f"{kind}_per_h"]).notna().any():
            steps = np.repeat(edges, 2)[1:-1], np.repeat(values.to_numpy(), 2)
            ax.plot(*steps, color=PALETTE[number], linewidth=width, label=label)
    ax.set(yscale="log", ylabel="Arrivals per hour")
    ax.set_ylim(rates.min(axis=None) / 2, rates.max(axis=None) * 2)
    plain_log_labels(ax.yaxis)
    ax.grid(axis="y")
    cell_legend(ax)
    return ax


def _time_axis(ax: Axes, hours: pd.Series) -> tuple[range, Any]:
    """Label the x axis. Returns every hour from first to last, and their edges on the axis."""
    every = range(int(hours.min()), int(hours.max()) + 1)
    unit, size = ("Days", 24) if len(every) > _HOURS_BEFORE_DAYS else ("Hours", 1)
    edges = np.arange(every.start, every.stop + 1) / size
    ax.set(xlim=(edges[0], edges[-1]), xlabel=f"{unit} since the trace began")
    steps = [1, 2, 5, 10] if size > 1 else [1, 1.2, 2, 2.4, 3, 6, 10]
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=steps))
    return every, edges
