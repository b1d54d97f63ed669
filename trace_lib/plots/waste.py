"""Figures of the `time_waste` and `resource_waste` tables."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots.marks import (
    MARKERS,
    RESOURCE_NAMES,
    category_axis,
    cell_legend,
    one_cell,
    plain_log_labels,
    require_rows,
    short_count,
)
from trace_lib.plots.style import MISSING_COLOR, OUTCOME_COLORS, axes_for, plain

_PHASE_COLORS = {
    "running": "#332288",
    "queued": "#88CCEE",
    "resubmitting": "#CC6677",
    "unknown": MISSING_COLOR,
}
_NOT_ENDED = "not ended"


def time_waste(table: pd.DataFrame, ax: Axes | None = None, *, relative: bool = False) -> Axes:
    """Task-hours in each phase per task outcome, for one cell, on a log axis.

    With `relative`, each outcome's time is one bar, split by phase.
    """
    rows = require_rows(one_cell(table), "outcome", "phase", "seconds")
    ax = axes_for(table, ax)
    order = category_axis(ax, rows["outcome"])
    hours = rows.pivot(index="outcome", columns="phase", values="seconds").reindex(order) / 3600
    places, below = np.arange(len(order)), np.zeros(len(order))
    for number, (phase, color) in enumerate(_PHASE_COLORS.items()):
        if phase in hours and relative:
            shares = (hours[phase] / hours.sum(axis=1)).fillna(0).to_numpy()
            ax.bar(places, shares, 0.7, bottom=below, color=color, label=phase)
            below = below + shares
        elif phase in hours:
            dodged = places + 0.14 * (number - 1)
            ax.plot(dodged, hours[phase], MARKERS[number], color=color, label=phase, markersize=4.5)
    if relative:
        ax.set(ylim=(0, 1), ylabel="Share of the tasks' time")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        ax.set(yscale="log", ylabel="Time (task-hours)")
        plain_log_labels(ax.yaxis)
        ax.grid(axis="y")
    ax.set_xlabel("Outcome of the task")
    cell_legend(ax)
    return ax


def resource_waste(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    resource: str = "cpu",
    measure: str = "requested",
) -> Axes:
    """One bar per cell: its "requested" or "used" hours of "cpu" or "memory", by task outcome.

    The number beside a bar is its total in resource-hours.
    """
    check_choice("resource", resource, RESOURCE_NAMES)
    check_choice("measure", measure, ("requested", "used"))
    column = f"{measure}_{resource}_h"
    if measure == "used" and column in table and table[column].isna().all():
        raise MissingDataError("Used resources need the task_usage or instance_usage files.")
    cells = table["cell"].unique() if "cell" in table else []
    rows = require_rows(table, "cell", column).fillna({"outcome": _NOT_ENDED})
    hours = rows.pivot(index="cell", columns="outcome", values=column).reindex(cells)
    totals = hours.sum(axis=1, min_count=1)
    ax = axes_for(table, ax)
    places, before = np.arange(len(cells)), np.zeros(len(cells))
    for outcome, color in {**OUTCOME_COLORS, _NOT_ENDED: MISSING_COLOR}.items():
        if outcome in hours:
            shares = (hours[outcome] / totals).fillna(0).to_numpy()
            bars = ax.barh(places, shares, 0.7, left=before, color=color, label=outcome)
            texts = [f"{share:.0%}" if share >= 0.1 else "" for share in shares]
            ink = "white" if outcome in ("FAIL", "FINISH", "KILL") else "black"
            ax.bar_label(bars, texts, label_type="center", size=6, color=ink)
            before = before + shares
    for place, total in enumerate(totals):
        if pd.isna(total):
            ax.text(0.5, place, "No data", ha="center", va="center")
        else:
            text = f"{total:,.0f}" if 1e3 <= total < 1e6 else short_count(total)
            ax.text(1.015, place, f"{text} h", va="center", size=6)
    ax.set_yticks(places, [plain(cell) for cell in cells])
    ax.set(ylim=(len(cells) - 0.5, -0.5), ylabel="Cell", xlim=(0, 1))
    ax.set_xlabel(f"Share of {measure} {RESOURCE_NAMES[resource]}-hours")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    cell_legend(ax)
    return ax
