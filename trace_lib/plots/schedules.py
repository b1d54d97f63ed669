"""Simulated runs, moldable algorithms and engines. Concatenate runs to draw a line for each."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from trace_lib.errors import InputError, check_choice, check_count
from trace_lib.plots import words
from trace_lib.plots.core import Plot, known
from trace_lib.plots.distributions import raw_ecdf
from trace_lib.plots.style import GUIDE, Look

_SIZES = {"tasks": "Tasks (n)", "cores": "Cores (m)", "gpus": "GPUs (k)"}


def utilisation(
    timeline: pd.DataFrame, ax: Axes | None = None, *, resource: str | None = None
) -> Axes:
    """`Run.timeline`: the share of a `resource` in use. By default, of the first that is used."""
    have = [name.removesuffix("_utilisation") for name in timeline.filter(like="_utilisation")]
    resource = resource or next((r for r in have if timeline[f"{r}_utilisation"].any()), "cpu")
    check_choice("resource", resource, have)
    return _steps(
        timeline, ax, f"{resource}_utilisation", f"{words.heading(resource)} in use", "whole"
    )


def queue_length(timeline: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Run.timeline`: the instances that wait, by decades if one policy dwarfs another."""
    ax = _steps(timeline, ax, "queue_length", "Instances waiting", "zero")
    peaks = timeline.groupby("policy")["queue_length"].max()
    if peaks.max() > 10 * max(peaks.min(), 1):
        ax.set_yscale("symlog", linthresh=1, linscale=0.4)
        ax.yaxis.set_major_formatter(lambda value, _: words.short_count(value))
    return ax


def slowdown_distribution(
    jobs: pd.DataFrame, ax: Axes | None = None, *, bounded: bool = True
) -> Axes:
    """`Run.jobs`: the share of jobs at or below each slowdown, `bounded` or not."""
    column = "bounded_slowdown" if bounded else "slowdown"
    plot = _by_policy(jobs, ax, known(jobs, "policy", column)[["policy", column]], column)
    return raw_ecdf(plot).finish(
        words.heading(column), "Jobs at or below", "log", "whole", xlim=(0.9, None)
    )


def policy_differences(
    summary: pd.DataFrame, ax: Axes | None = None, *, order: Iterable[str] | None = None
) -> Axes:
    """`sim.paired_differences`: each policy's mean difference, best first or in this `order`."""
    rows = known(summary, "policy", "difference")
    order = list(
        rows.drop_duplicates("policy").sort_values("difference")["policy"]
        if order is None
        else order
    )
    for policy in order:
        check_choice("policy", policy, rows["policy"])
    rows = rows.set_index("policy").loc[order].reset_index()
    plot = Plot(summary, ax, rows, x=["policy"], horizontal=True).points("difference")
    for panel, own, _ in plot.series():
        metric, baseline = own.iloc[0][["metric", "baseline"]]
        label = words.heading(f"change_in_{metric}{'_s' * metric.endswith(words.IN_SECONDS)}")
        label = f"{label}\nagainst {words.name_of('policy', baseline)}"
        panel.set(title="", xlabel=words.plain(label))
        panel.axvline(0, **GUIDE)
    return plot.finish()


def learning_curve(history: pd.DataFrame, ax: Axes | None = None, *, smooth: int = 5) -> Axes:
    """`LearnedPolicy.history`: the cost against first-fit's, over the last `smooth` iterations."""
    check_count("smooth", smooth, 1)
    rows = known(history, "policy", "iteration", "cost", "first_fit_cost")
    sums = rows.groupby("policy")[["cost", "first_fit_cost"]].transform(
        lambda costs: costs.rolling(smooth, 1).sum()
    )
    plot = _by_policy(
        history, ax, rows.assign(change=sums["cost"] / sums["first_fit_cost"] - 1), "iteration"
    )
    plot.curves("change").axes[0].axhline(0, **GUIDE)
    return plot.finish("Iteration", "Cost against first-fit", "count", "percent")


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


def speedup(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Timed runs: the `wall_s` of one worker over that of more `workers`, for each `engine`."""
    runs = known(table, "engine", "workers", "wall_s")
    rows = runs.groupby(["engine", "workers"], sort=False, as_index=False)["wall_s"].median()
    alone = rows["engine"].map(rows.query("workers == 1").set_index("engine")["wall_s"])
    if alone.isna().any():
        raise InputError("Speed-up needs a run of each engine on one worker.")
    plot = Plot(table, ax, rows.assign(speedup=alone / rows["wall_s"]), x="workers", hue=["engine"])
    plot.points("speedup", dodge=0, joined=True).axes[0].plot(
        *[[1, rows["workers"].max()]] * 2, **GUIDE
    )
    plot.entry("ideal", Line2D([], [], **GUIDE))
    return plot.finish("Workers", "Speed-up", "count", "zero")


def worker_timeline(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Report.timeline`: a bar for each unit on its worker's row. Gaps are idle time."""
    rows = known(table, "worker", "start_s", "end_s")[["worker", "start_s", "end_s"]]
    plot = Plot(table, ax, rows, x=["worker"], horizontal=True, width="page")
    look: Any = Look(0).fill() | {"edgecolor": "white", "linewidth": 0.5}
    plot.axes[0].barh(
        plot.rows["_x"], rows["end_s"] - rows["start_s"], left=rows["start_s"], **look
    )
    return plot.finish("Time (s)")


def _by_policy(table: pd.DataFrame, ax: Axes | None, rows: pd.DataFrame, x: str) -> Plot:
    return Plot(table, ax, rows, x=x, hue=["policy"], share="y", merged=words.keys_of(table))


def _steps(timeline: pd.DataFrame, ax: Axes | None, column: str, label: str, scale: str) -> Axes:
    rows = known(timeline, "policy", "start", "end", column)
    ends = rows.groupby("policy").tail(1).assign(start=lambda last: last["end"])
    plot = _by_policy(timeline, ax, pd.concat([rows, ends]), "start")
    plot.curves(column, drawstyle="steps-post", linewidth=0.8)
    return plot.finish(
        "Time", label, "elapsed", scale, xlim=(rows["start"].min(), rows["end"].max())
    )


def _by_algorithm(
    table: pd.DataFrame, ax: Axes | None, value: str, label: str, by: str | None
) -> Axes:
    import seaborn as sns

    rows = known(table, "algorithm", value)
    scale = "log" if rows[value].max() > 4 * rows[value].min() else ""
    if by is not None:
        check_choice("size", by, _SIZES)
    means = rows.groupby(["algorithm", *filter(None, [by])], sort=False, as_index=False)[
        value
    ].mean()
    if by:
        plot = Plot(table, ax, means, x=[by], hue=["algorithm"]).points(value, dodge=0, joined=True)
        return plot.finish(_SIZES[by], label, y=scale)
    plot = Plot(table, ax, means, x=["algorithm"], horizontal=True).points(value)
    lanes = rows["algorithm"].map(plot.rows.set_index("algorithm")["_x"])
    sns.scatterplot(
        x=rows[value].to_numpy(),
        y=lanes.to_numpy(),
        ax=plot.axes[0],
        marker="|",
        color="0.5",
        linewidth=0.5,
        zorder=1,
    )
    return plot.note("Dots are means, and ticks are instances.").finish(label, x=scale)
