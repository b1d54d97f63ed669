"""Simulated runs, replays and moldable algorithms. Concatenate runs to compare them."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import check_choice, check_count
from trace_lib.plots import words
from trace_lib.plots.core import Plot, known, melted
from trace_lib.plots.questions import label_changes
from trace_lib.plots.words import heading
from trace_lib.query.grouping import LIKE_TIERS

_SIZES = {"tasks": "Tasks (n)", "cores": "Cores (m)", "gpus": "GPUs (k)"}
_WAIT = "mean_wait_s"


def utilisation(
    timeline: pd.DataFrame, ax: Axes | None = None, *, resource: str | None = None
) -> Axes:
    """`Run.timeline`: the share of a `resource` in use. By default, of the first that is used."""
    have = [name.removesuffix("_utilisation") for name in timeline.filter(like="_utilisation")]
    resource = resource or next((r for r in have if timeline[f"{r}_utilisation"].any()), "cpu")
    check_choice("resource", resource, have)
    return _steps(timeline, ax, f"{resource}_utilisation", f"{heading(resource)} in use", "whole")


def queue_length(timeline: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Run.timeline`: the instances that wait, by decades if one policy dwarfs another."""
    ax = _steps(timeline, ax, "queue_length", "Instances waiting", "zero")
    peaks = timeline.groupby("policy")["queue_length"].max()
    if peaks.max() > 10 * max(peaks.min(), 1):
        ax.set_yscale("symlog", linthresh=1, linscale=0.4)
        ax.yaxis.set_major_formatter(lambda value, _: words.short_count(value))
    return ax


def _steps(timeline: pd.DataFrame, ax: Axes | None, column: str, label: str, scale: str) -> Axes:
    rows = known(timeline, "policy", "start", "end", column)
    rows = pd.concat([rows, rows.groupby("policy").tail(1).eval("start = end")])
    plot = _by_policy(timeline, ax, rows, "start").curves(column, drawstyle="steps-post", lw=0.8)
    return plot.finish("Time", label, "elapsed", scale, xlim=(min(rows["start"]), max(rows["end"])))


def _by_policy(table: pd.DataFrame, ax: Axes | None, rows: pd.DataFrame, x: str) -> Plot:
    return Plot(table, ax, rows, x=x, hue=["policy"], share="y", merged=words.keys_of(table))


def slowdown_distribution(
    jobs: pd.DataFrame, ax: Axes | None = None, *, bounded: bool = True, tail: bool = False
) -> Axes:
    """`Run.jobs`: the share of jobs at or below each slowdown, or in the `tail` above it."""
    column = "bounded_slowdown" if bounded else "slowdown"
    plot = _by_policy(jobs, ax, known(jobs, "policy", column)[["policy", column]], column)
    label, scale = ("Jobs above", "log percent") if tail else ("Jobs at or below", "whole")
    return plot.ecdfs(tail=tail).finish(heading(column), label, "log", scale, xlim=(0.9, None))


def policy_differences(
    summary: pd.DataFrame, ax: Axes | None = None, *, order: Iterable[str] | None = None
) -> Axes:
    """`sim.paired_differences`: each policy's mean difference, best first or in this `order`."""
    rows = known(summary, "policy", "difference")
    best_first = rows.drop_duplicates("policy").sort_values("difference")["policy"]
    for policy in (order := list(best_first if order is None else order)):
        check_choice("policy", policy, rows["policy"])
    rows = rows.set_index("policy").loc[order].reset_index()
    plot = Plot(summary, ax, rows, x=["policy"], horizontal=True).points("difference")
    label_changes(plot, "xlabel")
    return plot.finish()


def learning_curve(history: pd.DataFrame, ax: Axes | None = None, *, smooth: int = 5) -> Axes:
    """`LearnedPolicy.history`: the cost against first-fit's, over the last `smooth` iterations."""
    check_count("smooth", smooth, 1)
    rows = known(history, "policy", "iteration", "cost", "first_fit_cost")
    costs = rows.groupby("policy")[["cost", "first_fit_cost"]]
    sums = costs.transform(lambda cost: cost.rolling(smooth, 1).sum())
    rows = rows.assign(change=sums["cost"] / sums["first_fit_cost"] - 1)
    plot = _by_policy(history, ax, rows, "iteration").curves("change").guide(0)
    return plot.finish("Iteration", "Cost against first-fit", "count", "percent")


def replay_summary(table: pd.DataFrame, ax: Axes | None = None, *, measure: str = _WAIT) -> Axes:
    """`sim.replay_summary`: one `measure`, as a bar for each tier and scenario."""
    plot = Plot(table, ax, known(table, measure), x=_tier(table), hue=["scenario"])
    return plot.bars(measure, stacked=False).finish(ylabel=heading(measure), y="zero")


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
    return plot.finish("Time", heading(measure), "elapsed", "zero")


def model_error(
    table: pd.DataFrame, ax: Axes | None = None, *, measure: str = _WAIT, part: str = "held out"
) -> Axes:
    """`Calibration.errors`: one `measure`, observed and simulated, in one `part`."""
    check_choice("measure", measure, table["measure"].unique())
    rows = table.query("measure == @measure and part == @part")
    rows = melted(rows, "series", {"observed": "observed", "simulated": "simulated"})
    plot = Plot(table, ax, rows, x=_tier(table), hue=["series"], top=6)
    return plot.bars("value", stacked=False).finish(ylabel=heading(measure), y="zero")


def what_if(table: pd.DataFrame, ax: Axes | None = None, *, measure: str = _WAIT) -> Axes:
    """`sim.what_if_effects`: how each scenario changes one `measure`, where it was reproduced."""
    check_choice("measure", measure, table["measure"].unique())
    need = f"No group has a {measure} above 0 that the replay reproduces within a factor of two."
    rows = known(table.query("measure == @measure"), "change", need=need)
    roles: Any = {"x": _tier(table), "hue": ["scenario"], "merged": ["verdict"], "top": 6}
    plot = Plot(table, ax, rows, interval="span all runs", **roles).points("change").guide(0)
    if len(rows) < (table["measure"] == measure).sum():
        plot.note("Groups without a reproduced value are not drawn.")
    return plot.finish(ylabel=heading(f"change_in_{measure.removesuffix('_s')}"), y="percent")


def compaction(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`sim.compaction`: the share of the machines needed under each limit, over the seeds."""
    shares = known(table, "limit", "machine_share").groupby("limit", sort=False)["machine_share"]
    rows = shares.agg(share="mean", share_low="min", share_high="max").reset_index()
    plot = Plot(table, ax, rows, x=["limit"], interval="span all seeds")
    plot.bars("share", stacked=False).guide(1)
    return plot.finish("Requests allowed over capacity", "Machines needed", y="zero percent")


def _tier(table: pd.DataFrame) -> list[str]:
    """A replay is split by tier, or by what a job log has in its place."""
    return [name for name in LIKE_TIERS if name in table][:1] or ["tier"]


def moldable_makespans(
    table: pd.DataFrame, ax: Axes | None = None, *, by: str | None = None
) -> Axes:
    """`moldable.compare`: makespan over the bound per instance, or its mean `by` a size."""
    return _by_algorithm(table, ax, "makespan_over_bound", "Makespan / lower bound", by)


def moldable_solve_times(
    table: pd.DataFrame, ax: Axes | None = None, *, by: str | None = None
) -> Axes:
    """`moldable.compare`: the solve time per instance, or its mean `by` a size."""
    return _by_algorithm(table, ax, "solve_seconds", "Solve time (s)", by)


def _by_algorithm(table: pd.DataFrame, ax: Axes | None, y: str, label: str, by: str | None) -> Axes:
    rows = known(table, "algorithm", y)
    scale = "log" if rows[y].max() > 4 * rows[y].min() else ""
    if by is not None:
        check_choice("size", by, _SIZES)
        means = rows.groupby(["algorithm", by], sort=False, as_index=False)[y].mean()
        plot = Plot(table, ax, means, x=[by], hue=["algorithm"]).points(y, dodge=0, joined=True)
        return plot.finish(_SIZES[by], label, y=scale)
    means = rows.groupby("algorithm", sort=False, as_index=False)[y].mean()
    plot = Plot(table, ax, means, x=["algorithm"], horizontal=True).points(y)
    lanes = rows["algorithm"].map(plot.rows.set_index("algorithm")["_x"])
    plot.axes[0].plot(rows[y], lanes, "|", color="0.5", markersize=6, mew=0.5, zorder=1)
    return plot.note("Dots are means, and ticks are instances.").finish(label, x=scale)
