"""Figures of the `task_terminations`, `job_terminations` and `success_probability` tables."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import FEW_JOBS, Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    grouping,
    one_cell,
    require_rows,
)
from trace_lib.plots.style import OUTCOME_COLORS

_EVENT_NAMES = {"EVICT": "Evictions", "FAIL": "Failures", "KILL": "Kills"}
_MEANS = {kind: f"mean_{kind.lower()}" for kind in OUTCOME_COLORS}


@draws("borg.task_terminations(pool=True)")
def task_terminations(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12) -> Axes:
    """Mean terminations per task, stacked by kind, per task outcome and group, for one cell."""
    chart = Chart(one_cell(table), ax, "outcome", "mean_terminations", "mean_evict", "tasks")
    chart = along_outcomes(chart, "task", "tasks", top).flagged("terminations")
    kinds = chart.melted("outcome", _MEANS).colored(["outcome"]).stacked("value")
    marks.bars(kinds.assign(_width=0.7, value_low=None), "value")  # The total has the interval.
    marks.whiskers(chart, "mean_terminations", "black")
    tops = chart.rows.filter(["mean_terminations", "mean_terminations_high"]).max(axis="columns")
    for x, height, mean in zip(chart.x, tops, chart["mean_terminations"], strict=True):
        marks.label_above(chart, x, height, f"{mean:.3g}")
    scales.linear_y(chart.ax, "Terminations per task", high=1.15 * tops.max())
    marks.sizes(chart, "tasks", stars=True)
    return chart.finish()


@draws("borg.job_terminations(pool=True)")
def job_terminations(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12) -> Axes:
    """Mean task terminations of each kind per job, per job outcome and group, for one cell.

    The axis is logarithmic, so a kind that never occurred has no marker.
    """
    chart = Chart(one_cell(table), ax, "outcome", "mean_tasks", "mean_terminations")
    if not chart["mean_terminations"].any():
        raise MissingDataError("No task of a job that ended has a termination.")
    chart = along_outcomes(chart, "job", "jobs", top).flagged("terminations")
    kinds = chart.melted("outcome", _MEANS)
    marks.points(kinds.where(kinds["value"] > 0).colored(["outcome"]).dodged(0.6), "value")
    scales.log_y(chart.ax, "Task terminations per job")
    marks.sizes(chart, "jobs", stars=True)
    return chart.finish()


@draws("borg.job_terminations()")
def job_sizes(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12) -> Axes:
    """Tasks per job, per job outcome and cell: the mean (marker) and the 95th percentile (dash)."""
    chart = Chart(table, ax, "outcome", "mean_tasks", "p95_tasks")
    chart = along_outcomes(chart, "job", "jobs", top).flagged("tasks", "largest_job_tasks")
    chart = chart.colored(["cell"]).dodged()
    for one in chart:
        chart.ax.plot(one.x, one["p95_tasks"], "_", color=one.color, markersize=6)
    marks.points(chart, "mean_tasks")
    chart.note("Marker: mean. Dash: 95th percentile")
    scales.log_y(chart.ax, "Tasks per job")
    chart.ax.set_ylim(bottom=0.8)
    marks.sizes(chart, "jobs")
    return chart.finish()


@draws("borg.success_probability()", event="FAIL")
def success_probability(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    event: str = "EVICT",
    max_count: int = 10,
    few_tasks: int = 30,
    top: int = 5,
) -> Axes:
    """The share of ended tasks that finish against their count of `event`, per cell and group.

    Parameters
    ----------
    event
        "EVICT", "FAIL" or "KILL".
    max_count
        The highest count that is drawn.
    few_tasks
        A point of fewer tasks, or of fewer than ten jobs, is hollow. No line joins it.
    """
    check_choice("event", event, _EVENT_NAMES)
    chart = Chart(table, ax, "event", "count", "success_share")
    chart, count = chart.where(chart["event"] == event), f"{event.lower()}_count"
    require_rows(chart.rows[chart["count"] <= max_count], "count")
    chart = chart.assign(**{count: chart["count"]}).at(chart["count"], count)
    chart = chart.colored(["cell", *grouping(table, "event", "count")], "tasks", top)
    chart = chart.where(chart.x <= max_count).flagged("tasks")
    chart = chart.few(chart.column("tasks"), few_tasks, f"tasks or {FEW_JOBS} jobs")
    marks.points(chart, "success_share", joined=True)
    chart.ax.set(xlim=(-0.5, max_count + 0.5), xlabel=f"{_EVENT_NAMES[event]} of the task")
    scales.whole_numbers(chart.ax.xaxis)
    scales.share_y(chart.ax, "Ended tasks that finished", margin=0.06)
    marks.sizes(chart, "tasks", alive=True)
    return chart.finish()


def along_outcomes(chart: Chart, unit: str, size: str, top: int) -> Chart:
    """The outcomes of a "task" or a "job", within any groups, along the x axis."""
    keys = [*grouping(chart.table, "outcome", "phase"), "outcome"]
    chart = chart.categories(keys, size, top)
    chart.ax.set_xlabel(f"{words.heading(keys)} of the {unit}")
    return chart
