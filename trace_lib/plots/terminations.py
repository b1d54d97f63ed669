"""Figures of the `task_terminations`, `job_terminations` and `success_probability` tables."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots.marks import (
    MARKERS,
    category_axis,
    cell_legend,
    cell_looks,
    dodged_cells,
    one_cell,
    plain_log_labels,
    require_rows,
    short_count,
)
from trace_lib.plots.style import OUTCOME_COLORS, axes_for

_EVENT_NAMES = {"EVICT": "Evictions", "FAIL": "Failures", "KILL": "Kills"}


def task_terminations(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Mean terminations per task, stacked by kind, per task outcome, for one cell."""
    rows = require_rows(one_cell(table), "outcome", "mean_terminations", "mean_evict", "tasks")
    ax, rows = _outcome_axis(table, rows, ax, "task")
    places, below = np.arange(len(rows)), np.zeros(len(rows))
    for kind, color in OUTCOME_COLORS.items():
        means = rows[f"mean_{kind.lower()}"].to_numpy()
        if means.any():
            ax.bar(places, means, 0.7, bottom=below, color=color, label=kind)
            below = below + means
    for place, total in zip(places, below, strict=True):
        look: dict[str, Any] = {"ha": "center", "size": 6, "textcoords": "offset points"}
        ax.annotate(f"{total:.2f}", (place, total), (0, 2), **look)
    ax.set(ylim=(0, 1.12 * below.max()), ylabel="Terminations per task")
    ax.grid(axis="y")
    cell_legend(ax)
    return ax


def job_terminations(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Mean task terminations of each kind per job, per job outcome, for one cell.

    The axis is logarithmic, so a kind that never occurred has no marker.
    """
    rows = require_rows(one_cell(table), "outcome", "mean_tasks")
    if not rows["mean_terminations"].any():
        raise MissingDataError("No task of a job that ended has a termination.")
    ax, rows = _outcome_axis(table, rows, ax, "job")
    for number, (kind, color) in enumerate(OUTCOME_COLORS.items()):
        means = rows[f"mean_{kind.lower()}"]
        if means.any():
            places = np.arange(len(rows)) + 0.12 * (number - 2)
            look: dict[str, Any] = {"color": color, "label": kind, "markersize": 4.5}
            ax.plot(places, means.where(means > 0), MARKERS[number], **look)
    ax.set(yscale="log", ylabel="Task terminations per job")
    plain_log_labels(ax.yaxis)
    ax.grid(axis="y")
    cell_legend(ax)
    return ax


def job_sizes(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Tasks per job, per job outcome and cell: the mean (marker) and the 95th percentile (dash)."""
    rows = require_rows(table, "outcome", "mean_tasks", "p95_tasks")
    ax = axes_for(table, ax)
    order = category_axis(ax, rows["outcome"])
    for number, (own, places, _, look) in enumerate(dodged_cells(rows, "outcome", order)):
        ax.vlines(places, own["mean_tasks"], own["p95_tasks"], color=look["color"], linewidth=0.6)
        ax.plot(places, own["p95_tasks"], "_", color=look["color"], markersize=5)
        ax.plot(places, own["mean_tasks"], MARKERS[number % len(MARKERS)], **look)
    highest = rows[["mean_tasks", "p95_tasks"]].max().max()
    ax.set(yscale="log", ylim=(0.8, 1.5 * max(highest, 4)), ylabel="Tasks per job")
    ax.set_xlabel("Outcome of the job")
    plain_log_labels(ax.yaxis)
    ax.grid(axis="y")
    cell_legend(ax)
    return ax


def success_probability(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    event: str = "EVICT",
    max_count: int = 10,
    few_tasks: int = 30,
) -> Axes:
    """The share of tasks that finish against their count of `event`, one line per cell.

    A hollow marker rests on fewer than `few_tasks` tasks. A count that no task has breaks the line.
    """
    check_choice("event", event, _EVENT_NAMES)
    rows = require_rows(table, "event", "count", "success_share")
    rows = require_rows(rows[(rows["event"] == event) & (rows["count"] <= max_count)], "count")
    ax = axes_for(table, ax)
    looks = cell_looks(table)
    for cell, own in rows.groupby("cell", sort=False):
        shares = own.set_index("count")["success_share"]
        ax.plot(shares.reindex(range(shares.index.max() + 1)), clip_on=False, **looks[cell])
        few = own[own["tasks"] < few_tasks] if "tasks" in own else own[:0]
        if len(few):
            hollow: dict[str, Any] = {**looks[cell], "label": "", "linestyle": "", "mfc": "white"}
            ax.plot(few["count"], few["success_share"], clip_on=False, **hollow)
    ax.set(xlim=(-0.4, max_count + 0.4), xlabel=f"{_EVENT_NAMES[event]} of the task")
    ax.set(ylim=(-0.03, 1.03), ylabel="Tasks that finish")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y")
    cell_legend(ax)
    return ax


def _outcome_axis(
    table: pd.DataFrame, rows: pd.DataFrame, ax: Axes | None, unit: str
) -> tuple[Axes, pd.DataFrame]:
    """Outcomes along x, each with its number of tasks or jobs, and the rows in that order."""
    ax = axes_for(table, ax)
    rows = rows.set_index("outcome").loc[category_axis(ax, rows["outcome"])]
    labels = [f"{outcome}\n{short_count(n)}" for outcome, n in rows[f"{unit}s"].items()]
    ax.set_xticks(range(len(rows)), labels, size=6.5)
    ax.set_xlabel(f"Outcome, and number of {unit}s")
    return ax, rows
