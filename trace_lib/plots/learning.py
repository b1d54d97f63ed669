"""How a learned policy improved."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from trace_lib.errors import check_count
from trace_lib.plots.schedules import _by_policy, _require
from trace_lib.plots.style import axes_for, legend_above, plain


def learning_curve(history: pd.DataFrame, ax: Axes | None = None, *, smooth: int = 5) -> Axes:
    """Training cost against first-fit's on the same windows, from `LearnedPolicy.history`.

    A dot is an iteration, and the line pools the last `smooth` of them. Concatenate histories to
    draw a line for each policy. These are training windows, so the curve flatters the policy.

    Parameters
    ----------
    history
        A row per iteration.
    ax
        Where to draw. The default is a new figure.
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
    _require(history, ["policy", "objective", "iteration", *costs], "LearnedPolicy.history")
    check_count("smooth", smooth, 1)
    ax = axes_for(history, ax)
    ax.axhline(0, color="#777777", linewidth=0.6)
    for label, color, rows in _by_policy(history):
        pooled = rows[costs].rolling(smooth, min_periods=1).sum()
        ax.plot(rows["iteration"], _change(rows), ".", color=color, alpha=0.35, markeredgewidth=0)
        ax.plot(rows["iteration"], _change(pooled), color=color, label=label)
    objectives = " or ".join(history["objective"].unique())
    ax.set(xlabel="Iteration", ylabel=plain(f"Change in {objectives}\nfrom first_fit"))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(True, axis="y")
    legend_above(ax)
    return ax


def _change(rows: pd.DataFrame) -> pd.Series:
    return rows["cost"] / rows["first_fit_cost"] - 1
