"""Figures of the `locality` table."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from trace_lib.errors import MissingDataError
from trace_lib.plots.marks import one_cell, plain_log_labels, require_rows
from trace_lib.plots.style import MISSING_COLOR, OUTCOME_COLORS, axes_for, legend_above

_NO_OUTCOME = "not ended"
_COLORS = {**OUTCOME_COLORS, _NO_OUTCOME: MISSING_COLOR}


def locality(table: pd.DataFrame, ax: Axes | None = None, *, min_tasks: int = 2) -> Axes:
    """The cumulative distribution of locality per job outcome, for one cell.

    Jobs of fewer than `min_tasks` tasks, and jobs that were never placed, are left out. The axis
    ends at 2; a curve that is short of 100% there has the rest beyond.
    """
    jobs = _placed(table)
    jobs = jobs[jobs["tasks"] >= min_tasks]
    if jobs.empty:
        raise MissingDataError(f"No placed job has {min_tasks} or more tasks.")
    ax = axes_for(table, ax)
    for outcome, color in _COLORS.items():
        values = jobs.loc[jobs["outcome"] == outcome, "locality"]
        if len(values):
            shares = values.value_counts(normalize=True).sort_index().cumsum()
            steps = [0, *shares.index, shares.index[-1] + 3], [0, *shares, 1]
            ax.step(*steps, where="post", color=color, label=outcome)
    ax.set(xlim=(-0.02, 2.05), xlabel="Locality (machines per task)")
    ax.set(ylim=(-0.02, 1.02), ylabel="Jobs at or below")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid()
    legend_above(ax, ncols=4)
    return ax


def machines_per_job(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each placed job's machines against its tasks, for one cell. Equal jobs share a dot."""
    jobs = _placed(table).drop_duplicates(["outcome", "tasks", "machines"])
    ax = axes_for(table, ax)
    for outcome, color in _COLORS.items():
        dots = jobs[jobs["outcome"] == outcome]
        if len(dots):
            look = {"color": color, "markersize": 2.8, "markeredgewidth": 0, "label": outcome}
            marks = ax.plot(dots["tasks"], dots["machines"], "o", alpha=0.7)[0]
            marks.set(rasterized=len(jobs) > 20_000, **look)
    ax.set(xscale="log", xlabel="Tasks in the job", yscale="log", ylabel="Distinct machines")
    ax.set_xlim(0.8, 1.4 * max(jobs["tasks"].max(), 5))
    ax.set_ylim(0.8, 1.4 * max(jobs["machines"].max(), 5))
    ax.axline((1, 1), (2, 2), color="#777777", linewidth=0.6, linestyle="--", zorder=0)
    plain_log_labels(ax.xaxis)
    plain_log_labels(ax.yaxis)
    legend_above(ax, ncols=4, markerscale=1.5)
    return ax


def _placed(table: pd.DataFrame) -> pd.DataFrame:
    jobs = require_rows(one_cell(table), "locality")
    return jobs.assign(outcome=jobs["outcome"].fillna(_NO_OUTCOME))
