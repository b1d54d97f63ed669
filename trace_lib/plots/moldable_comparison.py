"""The moldable algorithms side by side, from the table of `moldable.compare`."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import check_choice
from trace_lib.plots import marks, scales
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.estimates import estimates
from trace_lib.plots.groups import (
    require_columns,
)
from trace_lib.plots.style import GUIDE, PALETTE, Look

_SIZES = {"tasks": "Tasks (n)", "cores": "Cores (m)", "gpus": "GPUs (k)"}
_COLORS = {
    "heft-lpt": PALETTE[4],
    "heft-spt": PALETTE[3],
    "heft-ratio": PALETTE[2],
    "approx2": PALETTE[8],
    "approx32": PALETTE[0],
    "pack": PALETTE[11],
    "best": PALETTE[10],
}


@draws('moldable.compare(moldable.generate_instance(8, 4, 1, seed=1), "heft")')
def moldable_makespans(
    table: pd.DataFrame, ax: Axes | None = None, *, by: str | None = None
) -> Axes:
    """Makespan over the lower bound: for each algorithm, a dot per instance and a bar at the mean.

    With `by` ("tasks", "cores" or "gpus"), a line per algorithm through its mean at each size.
    The scale is logarithmic if any ratio is above 4.

    Parameters
    ----------
    by
        The size to put on the x axis.
    """
    ax = _draw(table, ax, "makespan_over_bound", "Makespan / lower bound", by)
    (ax.axhline if by else ax.axvline)(1, **GUIDE)
    if table["makespan_over_bound"].max() > 4:
        (ax.set_yscale if by else ax.set_xscale)("log")
        scales.plain_log_labels(ax.yaxis if by else ax.xaxis)
    return ax


@draws('moldable.compare(moldable.generate_instance(8, 4, 1, seed=1), "heft")')
def moldable_solve_times(
    table: pd.DataFrame, ax: Axes | None = None, *, by: str | None = None
) -> Axes:
    """As `moldable_makespans`, for the solve time in seconds, on a log scale.

    Parameters
    ----------
    by
        The size to put on the x axis.
    """
    ax = _draw(table, ax, "solve_seconds", "Solve time (s)", by)
    (ax.set_yscale if by else ax.set_xscale)("log")
    return ax


def _draw(table: pd.DataFrame, ax: Axes | None, value: str, label: str, by: str | None) -> Axes:
    if by is not None:
        check_choice("size", by, _SIZES)
    require_columns(table, "algorithm", value, *filter(None, [by]), source="moldable.compare")
    chart = Chart(table, ax).split("algorithm", {name: _look(name) for name in table["algorithm"]})
    ax = chart.ax
    if by is None:
        for lane, one in enumerate(chart):
            lanes = lane + marks.spread_out(len(one.rows))
            ax.scatter(one[value], lanes, s=6, color=one.color, alpha=0.6, linewidths=0)
            ax.vlines(one[value].mean(), lane - 0.4, lane + 0.4, color="black", linewidth=0.8)
        scales.lanes_y(ax, [one.look()["label"] for one in chart])
        ax.set_xlabel(label)
    else:
        places, sizes = pd.factorize(table[by], sort=True)
        estimates(chart.at(places), value)
        ax.set_xticks(range(len(sizes)), [str(size) for size in sizes])
        ax.set(xlabel=_SIZES[by], ylabel=label)
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=2.6)
    return chart.finish(legend=False)


def _look(algorithm: object) -> Look:
    name = str(algorithm)
    look = {"color": _COLORS.get(name.removesuffix("-sequential"), PALETTE[9]), "marker": "o"}
    if name == "best":  # mostly on top of pack, which must show through
        return {**look, "marker": "+", "linestyle": ":"}
    if name.endswith("-sequential"):
        return {**look, "linestyle": "--", "markerfacecolor": "white"}
    return look
