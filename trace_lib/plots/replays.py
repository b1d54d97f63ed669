"""Figures of replays: what was observed beside what was simulated."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import check_choice
from trace_lib.plots import layout, marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    one_cell,
)
from trace_lib.query.grouping import LIKE_TIERS

MODEL_MEASURES = {
    "median_wait_s": "Median wait (s)",
    "p90_wait_s": "90th percentile of wait (s)",
    "backlog": "Tasks waiting, on average",
    "evictions_per_h": "Evictions per hour",
}
OBSERVED_COLOR = "#444444"
_RUNNING = {"running_cpu": "CPU of running tasks", "running_memory": "Memory of running tasks"}
_SUMMARY = {
    "mean_wait_s": "Mean wait of a task (s)",
    "p95_wait_s": "95th percentile of wait (s)",
    "evictions": "Evictions",
    "finished": "Finished attempts",
    "waiting_at_end": "Tasks waiting at the end",
    **MODEL_MEASURES,
    **_RUNNING,
}
_TIMELINE = {**_RUNNING, "waiting": "Tasks waiting", "backlog": "Tasks waiting"}
_MOST_GROUPS = 6


@draws('sim.replay_summary(sim.replay(cell="sample-a", hours=1))')
def replay_summary(
    table: pd.DataFrame, ax: Axes | None = None, *, measure: str = "mean_wait_s"
) -> Axes:
    """One measure of `sim.replay_summary`: a bar per tier and scenario, labelled with its value.

    Parameters
    ----------
    measure
        A column of the table. Waits and counts have a logarithmic axis.
    """
    check_choice("measure", measure, _SUMMARY)
    chart = along_tiers(Chart(one_cell(table), ax, "scenario", measure), "tasks")
    chart = chart.split("scenario", {"observed": {"color": OBSERVED_COLOR}}).dodged(0.84)
    for one in chart:
        color, label = one.color, one.look()["label"]
        bars = chart.ax.bar(one.x, one[measure], one["_width"], color=color, label=label)
        texts = ["<0.01" if 0 < n < 0.01 else words.short_count(n) for n in one[measure]]
        chart.ax.bar_label(bars, texts, rotation=90, padding=1.5, size=5.5)
    _value_axis(chart, measure, _SUMMARY[measure], chart[measure].max())
    return chart.finish()


@draws('sim.replay_timeline(sim.replay(cell="sample-a", hours=1))')
def replay_timeline(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    scenario: str = "observed",
    measure: str = "running_cpu",
) -> Axes:
    """One scenario of `sim.replay_timeline`, by tier. `per_option` draws several.

    Parameters
    ----------
    scenario
        "observed", or the name of a replay.
    measure
        "running_cpu" and "running_memory" are stacked. "waiting" and "backlog" are lines on a
        logarithmic axis.
    """
    check_choice("measure", measure, _TIMELINE)
    chart = Chart(one_cell(table), ax, "scenario", "start_s", measure)
    check_choice("scenario", scenario, list(chart["scenario"].unique()))
    seconds = 3600 * scales.hours_x(chart.ax, 0, chart["end_s"].max() / 3600, "into the window")
    chart = chart.assign(since=chart["start_s"] / seconds, until=chart["end_s"] / seconds)
    # Groups are ranked over all scenarios, so that each keeps its colour in every panel.
    if table[group := _group_column(table)].notna().any():
        chart = chart.colored([group], "running_cpu", _MOST_GROUPS)
    chart, stacked = (
        chart.at(chart["since"]).where(chart["scenario"] == scenario),
        measure in _RUNNING,
    )
    marks.steps(chart.styled(linewidth=0 if stacked else 0.9), measure, filled=stacked)
    heights = chart.place_total(measure) if stacked else chart[measure]
    _value_axis(chart, measure, _TIMELINE[measure], heights.max())
    ax = chart.finish()
    ax.set_title(words.plain(scenario), pad=layout.headroom(ax) + 4)
    return ax


def along_tiers(chart: Chart, size: str) -> Chart:
    """The largest of a replay's groups along the x axis."""
    group = _group_column(chart.table)
    chart = chart.categories([group], size, _MOST_GROUPS)
    if chart.table[group].isna().all():
        chart.ax.set(xticklabels=["all jobs"], xlabel="")
    return chart


def wide_axis(chart: Chart, label: str, largest: float) -> None:
    """A y axis that is linear from 0 to 1 and logarithmic above, since values span many powers."""
    ax = chart.ax
    ax.set_yscale("symlog", linthresh=1, linscale=0.5)
    scales.linear_y(ax, label, high=max(10, 4 * largest))
    ax.yaxis.set_major_formatter(lambda value, _: words.short_count(value))
    ax.set_yticks([], minor=True)
    chart.note("Log scale above 1", "The vertical axis is linear up to 1 and logarithmic above.")


def note_held(chart: Chart) -> None:
    caption = "Tasks that the trace never shows to start are not counted, observed or simulated."
    chart.note("Without tasks that never start", caption)


def _group_column(table: pd.DataFrame) -> str:
    """A replay is split by tier, or by what a job log has in its place."""
    return next((name for name in LIKE_TIERS if name in table), "tier")


def _value_axis(chart: Chart, measure: str, label: str, largest: float) -> None:
    if measure in _RUNNING:
        unit = words.unit_of(chart.table, measure.removeprefix("running_")) or words.RELATIVE_UNIT
        scales.linear_y(chart.ax, f"{label}\n({words.plain(unit)})", high=1.2 * largest or 1)
        return
    wide_axis(chart, label, largest)
    if measure.endswith("wait_s") or measure == "backlog":
        note_held(chart)
