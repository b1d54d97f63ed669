"""Figures of waits and replays: what was observed, and what was simulated beside it."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import check_choice
from trace_lib.plots import scales, words
from trace_lib.plots.core import Plot, known, melted
from trace_lib.plots.questions import split_bars
from trace_lib.plots.style import GUIDE
from trace_lib.query.grouping import LIKE_TIERS


def waits(table: pd.DataFrame, ax: Axes | None = None, *, column: str = "mean_wait_s") -> Axes:
    """Any table by `hour` of submission: one `column` of waits, along the calendar."""
    plot = Plot(table, ax, known(table, "hour", column), x="hour", hue=_tier(table), top=6)
    for panel, rows, _ in plot.points(column, dodge=0).series():
        panel.margins(x=0)
        scales.clock_axis(panel, table.attrs.get("clocks", {}).get(rows["cell"].iloc[0]))
    return plot.finish(ylabel=words.heading(column), y="zero")


def wait_causes(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12) -> Axes:
    """`borg.wait_causes`: each group's waiting time as a bar, split by its cause."""
    rows = known(table, "share", need="No job waited.")
    rows = rows.assign(value=rows["seconds"], _one_job=0, cause=rows["cause"].str.replace("_", " "))
    return split_bars(table, ax, rows, "cause", "Share of the waiting time", top, [])


def replay_summary(
    table: pd.DataFrame, ax: Axes | None = None, *, measure: str = "mean_wait_s"
) -> Axes:
    """`sim.replay_summary`: one `measure`, as a bar for each tier and scenario."""
    plot = Plot(table, ax, known(table, measure), x=_tier(table), hue=["scenario"])
    return plot.bars(measure, stacked=False).finish(ylabel=words.heading(measure), y="zero")


def replay_timeline(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    scenario: str = "observed",
    measure: str = "running_cpu",
) -> Axes:
    """`sim.replay_timeline`: one `measure` of one `scenario`, by tier."""
    check_choice("scenario", scenario, table["scenario"].unique())
    rows = known(table, measure).query("scenario == @scenario")
    plot = Plot(table, ax, rows, x="start_s", hue=_tier(table), size="running_cpu", top=6)
    plot.curves(measure, drawstyle="steps-post").axes[0].set_title(words.plain(scenario))
    return plot.finish("Time", words.heading(measure), "elapsed", "zero")


def model_error(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    measure: str = "mean_wait_s",
    part: str = "held out",
) -> Axes:
    """`Calibration.errors`: one `measure`, observed and simulated, in one `part`."""
    check_choice("measure", measure, table["measure"].unique())
    rows = table.query("measure == @measure and part == @part")
    rows = melted(rows, "series", {"observed": "observed", "simulated": "simulated"})
    plot = Plot(table, ax, rows, x=_tier(table), hue=["series"], top=6)
    return plot.bars("value", stacked=False).finish(ylabel=words.heading(measure), y="zero")


def what_if(table: pd.DataFrame, ax: Axes | None = None, *, measure: str = "mean_wait_s") -> Axes:
    """`sim.what_if_effects`: how each scenario changes one `measure`, where it was reproduced."""
    check_choice("measure", measure, table["measure"].unique())
    need = f"No group has a {measure} above 0 that the replay reproduces within a factor of two."
    rows = known(table.query("measure == @measure"), "change", need=need)
    rows = rows.rename(columns={"change_low": "min", "change_high": "max"})
    plot = Plot(table, ax, rows, x=_tier(table), hue=["scenario"], merged=["verdict"], top=6)
    _ranges(plot, "change", 0, "runs")
    if len(rows) < (table["measure"] == measure).sum():
        plot.note("Groups without a reproduced value are not drawn.")
    return plot.finish(
        ylabel=f"Change in {words.heading(measure.removesuffix('_s')).lower()}", y="percent"
    )


def compaction(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`sim.compaction`: the share of the machines needed under each limit, over the seeds."""
    rows = known(table, "limit", "machine_share").groupby("limit", sort=False)["machine_share"]
    rows = rows.agg(["mean", "min", "max"]).reset_index()
    plot = Plot(table, ax, rows, x=["limit"], size="mean")
    _ranges(plot, "mean", 1, "seeds")
    return plot.finish("Requests allowed over capacity", "Machines needed", y="zero percent")


def _ranges(plot: Plot, y: str, unchanged: float, over: str) -> None:
    """Points with whiskers from `min` to `max`, which are no confidence intervals."""
    for ax, rows, look in plot.points(y).note(f"Whiskers span all {over}.").series(dodge=0.7):
        ax.vlines(rows["_x"], rows["min"], rows["max"], color=look.point()["color"], lw=0.8)
        ax.axhline(unchanged, **GUIDE)


def _tier(table: pd.DataFrame) -> list[str]:
    """A replay is split by tier, or by what a job log has in its place."""
    return [name for name in LIKE_TIERS if name in table][:1] or ["tier"]
