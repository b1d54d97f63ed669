"""Figures of the `slowdown` table."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from trace_lib.plots.marks import (
    MARKERS,
    category_axis,
    cell_legend,
    dodged_cells,
    plain_log_labels,
    require_rows,
)
from trace_lib.plots.style import axes_for


def slowdown(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Mean slowdown (marker) and median to 95th percentile (bar), per tier or priority and cell.

    A group without a measured task is left blank.
    """
    by = _grouping(table)
    groups = require_rows(table, by)
    highest = require_rows(groups, "mean_slowdown")[["mean_slowdown", "p95_slowdown"]].max().max()
    ax = axes_for(table, ax)
    order = category_axis(ax, groups[by])
    for number, (rows, places, _, look) in enumerate(dodged_cells(groups, by, order)):
        spread = rows["median_slowdown"], rows["p95_slowdown"]
        ax.vlines(places, *spread, color=look["color"], linewidth=2.5, alpha=0.35)
        ax.plot(places, rows["mean_slowdown"], MARKERS[number % len(MARKERS)], **look)
    if highest > 10:
        ax.set_yscale("log")
        plain_log_labels(ax.yaxis)
    else:
        ax.set_ylim(1 - 0.05 * max(highest - 1, 0.1), 1 + 1.05 * max(highest - 1, 0.1))
    ax.set_ylabel("Slowdown (ratio)")
    ax.grid(axis="y")
    cell_legend(ax)
    return ax


def finished_share(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The share of tasks that ended in FINISH, per tier or priority and cell.

    A measured share of zero is marked, to tell it from a group that has no task.
    """
    by = _grouping(table)
    groups = require_rows(table, by, "finished_share")
    ax = axes_for(table, ax)
    order = category_axis(ax, groups[by])
    for rows, places, width, look in dodged_cells(groups, by, order):
        ax.bar(places, rows["finished_share"], width, **look)
        for place in places[rows["finished_share"] == 0]:
            ax.text(place, 0.01, "0", ha="center", size=6, color=look["color"])
    ax.set(ylim=(0, 1), ylabel="Tasks that finished")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y")
    cell_legend(ax)
    return ax


def _grouping(table: pd.DataFrame) -> str:
    return "priority" if "priority" in table else "tier"
