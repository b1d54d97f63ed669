"""Figures of the `scheduling_delay` and `job_usage` tables."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots.marks import (
    RESOURCE_NAMES,
    cell_legend,
    cell_looks,
    one_cell,
    plain_log_labels,
    require_rows,
    tier_groups,
)
from trace_lib.plots.style import PALETTE, axes_for

_LINE_STYLES = ("-", "--", ":", "-.")


def scheduling_delay(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The cumulative distribution of scheduling delay per tier or priority, for one cell.

    Curves are exact at the bin edges, and straight between them.
    """
    bins = require_rows(one_cell(table), "delay_s_to", "cumulative_share")
    edges = np.unique(bins[["delay_s_from", "delay_s_to"]])
    edges = edges[(edges > 0) & np.isfinite(edges)]
    if not len(edges):
        raise MissingDataError("The delays need a bin edge above 0 to be drawn.")
    ax = axes_for(table, ax)
    if "tier" in bins:
        groups = list(tier_groups(bins))
    else:
        groups = [(rows, _priority_look(int(level))) for level, rows in bins.groupby("priority")]
    for rows, look in groups:
        bins_below = np.searchsorted(rows["delay_s_to"], edges, side="right")
        shares = np.array([0, *rows["cumulative_share"]])[bins_below]
        ax.plot(edges, shares, marker="o" if len(edges) < 3 else "", **look)
    ax.set(xscale="log", xlim=(edges[0] / 1.5, edges[-1] * 1.5), xlabel="Scheduling delay (s)")
    ax.set(ylim=(-0.02, 1.02), ylabel="Attempts below")
    plain_log_labels(ax.xaxis)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid()
    cell_legend(ax)
    return ax


def _priority_look(level: int) -> dict[str, Any]:
    """The look follows the priority itself, so that panels agree and neighbours differ."""
    turn, color = divmod(level, len(PALETTE) - 1)
    style = _LINE_STYLES[turn % len(_LINE_STYLES)]
    return {"color": PALETTE[color], "linestyle": style, "label": str(level)}


def job_usage(table: pd.DataFrame, ax: Axes | None = None, *, resource: str = "cpu") -> Axes:
    """The share of jobs that reach each number of resource-hours, log-log, one line per cell."""
    check_choice("resource", resource, RESOURCE_NAMES)
    rows = require_rows(table, "resource", "hours", "job_share")
    rows = rows[(rows["resource"] == resource) & (rows["hours"] > 0)]
    if rows.empty:
        raise MissingDataError(f"No job reaches the lowest threshold of {resource}-hours.")
    ax = axes_for(table, ax)
    looks = cell_looks(table)
    for cell, own in rows.groupby("cell", sort=False):
        # The thresholds that every job reaches say nothing, but for the last of them.
        own = own.iloc[max(0, (own["job_share"] == 1).sum() - 1) :]
        ax.plot(own["hours"], own["job_share"], markevery=6, **looks[cell])
    measure = rows["measure"].iloc[0].capitalize()
    ax.set(xscale="log", xlabel=f"{measure} {RESOURCE_NAMES[resource]}-hours per job")
    ax.set(yscale="log", ylabel="Share of jobs at or above")
    ax.set_ylim(rows["job_share"].min() / 2, 1.5)
    plain_log_labels(ax.xaxis)
    plain_log_labels(ax.yaxis)
    ax.grid()
    cell_legend(ax)
    return ax
