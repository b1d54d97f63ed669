"""Figures of simulated runs. Concatenate several runs' tables to draw a line for each policy."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import InputError, check_choice, check_count
from trace_lib.plots import scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.style import GUIDE, PALETTE

_MOST_POINTS = 2000
RESOURCE_LABELS = {"cpu": "CPUs", "gpu": "GPUs", "memory": "Memory", "disk": "Disk"}
_METRIC_LABELS = {
    "p95_wait": "95th percentile of wait (s)",
    "max_wait": "longest wait (s)",
    "max_wait_h": "longest wait (hours)",
    "lost_cpu_s": "lost work (CPU-s)",
    "makespan": "makespan (s)",
    "mean_wait": "mean wait (s)",
    "mean_completion": "mean completion (s)",
    "mean_task_span": "mean task span (s)",
}


@draws("sim.simulate(sim.generate_workload(5, seed=1)).timeline()")
def utilisation(
    timeline: pd.DataFrame, ax: Axes | None = None, *, resource: str | None = None
) -> Axes:
    """The share of the cluster's "cpu", "memory" or other resource in use, over time.

    Concatenate runs for a line per policy.

    Parameters
    ----------
    resource
        The default is the CPU or, if the run used none, the first resource that it did use.
    """
    known = [name.removesuffix("_utilisation") for name in timeline.filter(like="_utilisation")]
    resource = resource or next((r for r in known if timeline[f"{r}_utilisation"].any()), "cpu")
    check_choice("resource", resource, dict.fromkeys(["cpu", "memory", *known]))
    name = "CPU" if resource == "cpu" else RESOURCE_LABELS.get(resource, resource)
    ax = _over_time(timeline, ax, f"{resource}_utilisation", f"{name} in use", 1.02)
    scales.percent(ax.yaxis)
    return ax


@draws("sim.simulate(sim.generate_workload(5, seed=1)).timeline()")
def queue_length(timeline: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The number of instances that wait, over time. Concatenate runs for a line per policy."""
    return _over_time(timeline, ax, "queue_length", "Instances waiting", 1)


@draws("sim.simulate(sim.generate_workload(5, seed=1)).jobs")
def slowdown_distribution(
    jobs: pd.DataFrame, ax: Axes | None = None, *, bounded: bool = True
) -> Axes:
    """The share of jobs at or below each (bounded) slowdown. Concatenate runs to compare them.

    Parameters
    ----------
    bounded
        Draw the bounded slowdown, in which very short jobs weigh less.
    """
    column = "bounded_slowdown" if bounded else "slowdown"
    chart = _by_policy(jobs, ax, "Run.jobs", column)
    for one in chart.styled(marker=""):
        values = np.sort(one[column].to_numpy())
        ranks = np.unique(np.linspace(0, len(values) - 1, _MOST_POINTS).round().astype(int))
        shares = np.r_[0, (ranks + 1) / len(values)]
        chart.ax.step(np.r_[values[0], values[ranks]], shares, where="post", **one.look())
    chart.ax.set_xscale("log")
    # An earlier panel that shares the axis has fixed its end, which must not cut these curves.
    end = max(2.1, chart.ax.get_xlim()[1], chart[column][np.isfinite(chart[column])].max())
    scales.log_x(chart.ax, words.heading([column]), 0.9, end)
    scales.share_y(chart.ax, "Share of jobs")
    return chart.finish()


@draws("`sim.paired_differences`")
def policy_differences(
    summary: pd.DataFrame, ax: Axes | None = None, *, order: Iterable[str] | None = None
) -> Axes:
    """Each policy's mean difference and its interval, from `sim.paired_differences`.

    For the makespan, a dashed line marks the lower bound. The policies go from the top in this
    `order`, and by default by their difference.

    Parameters
    ----------
    order
        The policies, from the top.

    Examples
    --------
    >>> from trace_lib import plots, sim
    >>> windows = [sim.generate_workload(5, seed=seed) for seed in range(3)]
    >>> runs = sim.compare(windows, ["first_fit", "sjf"])
    >>> ax = plots.policy_differences(sim.paired_differences(runs, "makespan"))
    """
    ends = ["difference_low", "difference_high"]
    chart = _by_policy(summary, ax, "sim.paired_differences", "difference", *ends)
    rows, first = summary.sort_values("difference", kind="stable"), summary.iloc[0]
    if order is not None:
        for policy in (order := list(order)):
            check_choice("policy", policy, summary["policy"])
        rows = summary.set_index("policy").loc[order].reset_index()
    ax, lanes = chart.ax, np.arange(len(rows))
    ax.axvline(0, **GUIDE)
    ax.hlines(lanes, rows[ends[0]], rows[ends[1]], color=PALETTE[0])
    ax.plot(rows["difference"], lanes, "o", color=PALETTE[0])
    if pd.notna(first["lower_bound"]):
        bound = first["lower_bound"] - (first["mean"] - first["difference"])
        ax.axvline(bound, color=PALETTE[1], linestyle="--", linewidth=0.8, label="Lower bound")
    scales.lanes_y(ax, [words.plain(policy) for policy in rows["policy"]])
    metric = _METRIC_LABELS.get(first["metric"], first["metric"].replace("_", " "))
    ax.set_xlabel(words.plain(f"Change in {metric}\nfrom {first['baseline']}"))
    ax.grid(True, axis="x")
    return chart.finish()


@draws("`LearnedPolicy.history`")
def learning_curve(history: pd.DataFrame, ax: Axes | None = None, *, smooth: int = 5) -> Axes:
    """Training cost against first-fit's on the same windows, from `LearnedPolicy.history`.

    A dot is an iteration, and the line pools the last `smooth` of them. Concatenate histories to
    draw a line for each policy. These are training windows, so the curve flatters the policy.

    Parameters
    ----------
    smooth
        How many iterations the line pools.

    Examples
    --------
    >>> from trace_lib import plots, sim
    >>> from trace_lib.sim import learning
    >>> work = sim.generate_workload(3, seed=1)
    >>> policy = learning.train(work, iterations=1, seed=1)
    >>> ax = plots.learning_curve(policy.history)
    """
    costs = ["cost", "first_fit_cost"]
    chart = _by_policy(history, ax, "LearnedPolicy.history", "objective", "iteration", *costs)
    check_count("smooth", smooth, 1)
    ax = chart.ax
    ax.axhline(0, **GUIDE)
    for one in chart.at(chart["iteration"]).styled(marker=""):
        pooled = one.rows[costs].rolling(smooth, min_periods=1).sum()
        ax.plot(one.x, _change(one.rows), ".", color=one.color, alpha=0.35, mew=0)
        ax.plot(one.x, _change(pooled), **one.look())
    ax.set_xlabel("Iteration")
    scales.whole_numbers(ax.xaxis, 5)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    objectives = " or ".join(history["objective"].unique())
    scales.linear_y(ax, words.plain(f"Change in {objectives}\nfrom first_fit"), low=None)
    scales.percent(ax.yaxis)
    return chart.finish()


def _change(rows: pd.DataFrame) -> pd.Series:
    return rows["cost"] / rows["first_fit_cost"] - 1


def _over_time(
    timeline: pd.DataFrame, ax: Axes | None, column: str, label: str, least_top: float
) -> Axes:
    chart = _by_policy(timeline, ax, "Run.timeline()", "start", "end", column)
    ax = chart.ax
    for one in chart:
        edges, look = np.r_[one["start"], one["end"].iloc[-1]], one.look()
        ax.stairs(
            one[column], edges, baseline=None, color=look["color"], label=look["label"], lw=0.8
        )
    ax.set_xlim(timeline["start"].min(), timeline["end"].max())
    scales.seconds_x(ax)
    ax.set(ylim=(0, max(least_top, ax.get_ylim()[1])), ylabel=words.plain(label))
    return chart.finish()


def _by_policy(table: pd.DataFrame, ax: Axes | None, source: str, *columns: str) -> Chart:
    if table.empty or not {"policy", *columns} <= set(table):
        raise InputError(
            f"This plot needs rows with policy, {', '.join(columns)}, as from {source}."
        )
    return Chart(table, ax).split("policy")
