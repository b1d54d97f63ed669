"""Figures of the `slowdown` table."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    grouping,
    require_rows,
)
from trace_lib.plots.style import MISSING_COLOR

# One job is often all of a slowdown that is too slight to see, which needs no star.
_VISIBLE_SLOWDOWN = 1.01


@draws('borg.slowdown(by="tier", ci=0.95)')
def slowdown(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12) -> Axes:
    """Mean slowdown (marker) and median to 95th percentile (bar), per group and cell.

    A group without a measured task is left blank. A star means that one job has over half of the
    group's tasks, or of its slowdown above 1.
    """
    require_rows(table, "mean_slowdown")
    groups = Chart(table, ax).categories(grouping(table), "measured", top)
    chart = groups.where(groups["mean_slowdown"].notna()).colored(["cell"]).dodged()
    slow = chart["mean_slowdown"] > _VISIBLE_SLOWDOWN
    chart = chart.starred("slowdown above 1", "slowest_job", where=slow).starred("tasks")
    chart = chart.few(chart.rows.filter(["jobs", "measured", "measured_jobs"]).min(axis="columns"))
    ax = chart.ax
    for one in chart if {"median_slowdown", "p95_slowdown"} <= set(table) else ():
        median, p95, color = one["median_slowdown"], one.column("p95_slowdown"), one.color
        ax.vlines(one.x, median, p95, color=color, linewidth=3.5, alpha=0.3)
        ax.plot(one.x, p95, "_", color=color, markersize=6)
        chart.note("Marker: mean. Bar and dash: median to 95th percentile")
    marks.points(chart, "mean_slowdown")
    highest = chart.rows.filter(["mean_slowdown", "mean_slowdown_high", "p95_slowdown"]).max().max()
    if highest > 10:
        scales.log_y(ax, "Slowdown (ratio)")
    else:
        span = max(highest - 1, 0.1)
        scales.linear_y(ax, "Slowdown (ratio)", 1 - 0.05 * span, 1 + 1.1 * span)
    marks.sizes(chart, "measured", unit="measured tasks", alive=True)
    if groups.column("censored").any():
        caption = "A finished task is measured only if its whole last run lies inside the window."
        chart.note("Finished tasks seen only in part are not measured", caption)
    return chart.finish()


@draws('borg.slowdown(by="tier")')
def finished_share(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12) -> Axes:
    """The share of tasks that ended in FINISH, under the share that has not ended, per group.

    The truth for a longer trace lies between the two. A measured share of zero is marked, to tell
    it from a group that has no task.
    """
    chart = Chart(table, ax, "finished_share", shows=words.NOT_ENDED)
    chart = chart.categories(grouping(table), "tasks", top).flagged("tasks")
    chart = chart.colored(["cell"]).dodged()
    bars = chart.assign(_star=False)  # The stars go with the sizes.
    marks.bars(bars, "finished_share")
    for one in bars.where(bars["finished_share"] == 0):
        for x in one.x:
            chart.ax.text(x, 0.01, "0", ha="center", size=6, color=one.color)
    share = bars.column("not_ended") / bars.column("tasks")
    alive = bars.assign(share=share, _base=bars["finished_share"], _series=0)
    marks.bars(alive.styled(color=MISSING_COLOR, label=words.NOT_ENDED), "share")
    scales.share_y(chart.ax, "Tasks that finished", margin=0)
    marks.sizes(chart, "tasks", stars=True)
    return chart.finish()
