"""Figures of the `locality` table."""

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from trace_lib.errors import MissingDataError
from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import FEW_JOBS, Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    grouping,
    one_cell,
)
from trace_lib.plots.style import GUIDE


@draws('borg.locality(cells=["sample-a"])')
def locality(
    table: pd.DataFrame, ax: Axes | None = None, *, min_tasks: int = 2, top: int = 8
) -> Axes:
    """The cumulative distribution of locality per job outcome and group, for one cell.

    The axis ends at 2: a curve that is short of 100% there has the rest beyond. The legend counts
    jobs.

    Parameters
    ----------
    min_tasks
        Jobs of fewer tasks are left out, as are those that were never placed.
    """
    chart = Chart(one_cell(table), ax, "locality", "tasks", shows=words.NOT_ENDED)
    if not (large := chart["tasks"] >= min_tasks).any():
        raise MissingDataError(f"No placed job has {min_tasks} or more tasks.")
    chart = _by_outcome(chart.where(large), f"placed jobs of {min_tasks} or more tasks", top)
    for one in chart:
        if few := len(one.rows) < FEW_JOBS:
            marks.note_few(chart, "Dotted")
        look = one.look(marker="", linestyle=":" if few else "-")
        sns.ecdfplot(x=one.column("locality"), ax=chart.ax, **look)
    chart.ax.set(xlim=(-0.02, 2.05), xlabel="Locality (machines per task)")
    scales.share_y(chart.ax, "Jobs at or below")
    chart.ax.grid(True)
    return chart.finish()


@draws('borg.locality(cells=["sample-a"])')
def machines_per_job(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 8) -> Axes:
    """Each placed job's machines against its tasks, for one cell. Equal jobs share a dot."""
    jobs = Chart(one_cell(table), ax, "locality", "tasks", "machines", shows=words.NOT_ENDED)
    chart, ax = _by_outcome(jobs, "placed jobs", top), jobs.ax
    for one in chart:
        dots = one.rows[["tasks", "machines"]].drop_duplicates().astype(float)
        look = one.look(marker="o", s=8, linewidth=0, alpha=0.7)
        look["zorder"] = 2 - len(one.rows) / len(jobs.rows)  # Small groups lie on top.
        sns.scatterplot(dots, x="tasks", y="machines", ax=ax, rasterized=len(dots) > 5000, **look)
    scales.log_x(ax, "Tasks in the job", 0.8, 1.4 * max(jobs["tasks"].max(), 5))
    scales.log_y(ax, "Distinct machines")
    ax.set_ylim(0.8, 1.4 * max(jobs["machines"].max(), 5))
    ax.axline((1, 1), (2, 2), linestyle="--", **GUIDE)
    chart.note("Dashed: one machine per task")
    return chart.finish()


def _by_outcome(jobs: Chart, which: str, top: int) -> Chart:
    """A series for each outcome and group, whose legend counts its jobs."""
    keys = [*grouping(jobs.table, "job", "outcome"), "outcome"]
    chart = jobs.assign(jobs=1).colored(keys, "jobs", top)
    return chart.counted(chart.series_total("jobs"), which, f"The legend counts {which}.")
