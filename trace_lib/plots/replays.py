"""Figures of replays: what was observed beside what was simulated."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import check_choice
from trace_lib.plots import words
from trace_lib.plots.core import Plot, known, melted
from trace_lib.plots.style import GUIDE
from trace_lib.query.grouping import LIKE_TIERS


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
    measure: str = "median_wait_s",
    part: str = "held out",
) -> Axes:
    """`Calibration.errors`: one `measure`, observed and simulated, in one `part`."""
    check_choice("measure", measure, table["measure"].unique())
    rows = table.query("measure == @measure and part == @part")
    rows = melted(rows, "series", {"observed": "observed", "simulated": "simulated"})
    plot = Plot(table, ax, rows, x=_tier(table), hue=["series"], top=6)
    return plot.bars("value", stacked=False).finish(ylabel=words.heading(measure), y="zero")


def what_if(table: pd.DataFrame, ax: Axes | None = None, *, measure: str = "p90_wait_s") -> Axes:
    """`sim.what_if_effects`: one `measure` in each scenario, against the model's error."""
    check_choice("measure", measure, table["measure"].unique())
    rows = known(table.query("measure == @measure"), "unchanged", "value")
    plot = Plot(table, ax, rows, x=_tier(table), hue=["scenario"], merged=["verdict"], top=6)
    base = plot.points("value").rows.drop_duplicates("_x")
    floor = (base["unchanged"] - base["model_error"]).clip(lower=0)
    height = base["unchanged"] + base["model_error"] - floor
    plot.entry("model's error", plot.axes[0].bar(base["_x"], height, 0.8, floor, color="0.88"))
    return plot.finish(ylabel=words.heading(measure), y="zero")


def compaction(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`sim.compaction`: the share of the machines needed under each limit, over the seeds."""
    ends = {"value": "mean", "value_low": "min", "value_high": "max"}
    rows = known(table, "limit").groupby("limit", sort=False)["machine_share"].agg(**ends)
    plot = Plot(table, ax, rows.reset_index(), x=["limit"]).points("value")
    plot.axes[0].axhline(1, **GUIDE)
    return plot.finish("Requests allowed over capacity", "Machines needed", y="zero percent")


def _tier(table: pd.DataFrame) -> list[str]:
    """A replay is split by tier, or by what a job log has in its place."""
    return [name for name in LIKE_TIERS if name in table][:1] or ["tier"]
