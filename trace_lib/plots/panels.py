"""Figures of several panels, on shared scales and under one legend."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator

from trace_lib.errors import InputError, MissingDataError
from trace_lib.plots import layout
from trace_lib.plots.chart import Chart
from trace_lib.plots.groups import grouping
from trace_lib.plots.scales import plain_log_labels
from trace_lib.plots.style import WIDTH_INCHES
from trace_lib.plots.words import heading, labels, plain

# A panel's title, its table, and the options of its plot.
Panel = tuple[str, pd.DataFrame, dict[str, Any]]

_PANELS_PER_ROW = 3
# What makes a group large: the first of these that a table has.
_SIZES = ("attempts", "tasks", "seconds", "submissions", "requested_cpu_h", "requested_cpu", "jobs")


def per_cell(
    plot: Callable[..., Axes], table: pd.DataFrame, *, height: float = 2.2, **options: Any
) -> Figure:
    """One panel of `plot` for each cell of `table`, on shared scales and under one legend.

    A cell with nothing to draw gets a note in its panel.

    Parameters
    ----------
    plot
        A function that takes a table and an Axes.
    table
        Its table, with any number of cells.
    height
        Inches for each row of panels.
    options
        Passed to `plot`.

    Examples
    --------
    >>> from trace_lib import borg, plots
    >>> figure = plots.per_cell(plots.load, borg.load(), resource="memory")
    """
    return per_group(plot, table, [], height=height, **options)


def per_group(
    plot: Callable[..., Axes],
    table: pd.DataFrame,
    by: str | Sequence[str],
    *,
    groups: int = 6,
    height: float = 2.2,
    **options: Any,
) -> Figure:
    """One panel of `plot` for each cell and each group of the columns `by`.

    Parameters
    ----------
    by
        Grouping columns of the table. With none, this is `per_cell`.
    groups
        The most groups to draw. The largest are chosen, and the figure counts the others.
    plot, table, height, options
        As in `per_cell`.

    Examples
    --------
    >>> from trace_lib import borg, plots
    >>> table = borg.task_outcomes(by=["running_time", "tier"], pool=True)
    >>> figure = plots.per_group(plots.outcomes, table, "tier")
    """
    keys = [by] if isinstance(by, str) else list(by)
    chart = Chart(table, None, "cell")
    if absent := [key for key in keys if key not in table]:
        raise InputError(f"The table is not grouped by {absent[0]}.")
    chart = chart.assign(submissions=chart.column("new_tasks") + chart.column("resubmissions"))
    size = next((name for name in _SIZES if chart.column(name).notna().any()), "")
    # Every panel gets the edges of all bins, so that a bin has the same place in each.
    edges = {name: set(table[name].dropna()) for name in table.filter(regex="_(from|to)$")}
    shown, cells = chart.largest(keys, size, min(groups, 11)).rows, list(chart["cell"].unique())
    panels = []
    for cell in cells:
        for _, rows in shown[shown["cell"] == cell].groupby("_group"):
            title = [_cell_title(cell)] if len(cells) > 1 or not keys else []
            title += [f"{heading([key])} {labels(rows[:1], [key])[0]}" for key in keys]
            own = table.dropna(subset="cell").iloc[rows.index]
            own.attrs = {**table.attrs, "by": grouping(table, *keys), "edges": edges}
            panels.append(("\n".join(title), own, options))
    return _figure(plot, chart, panels, height, unlisted={plain(cell) for cell in cells})


def per_option(
    plot: Callable[..., Axes],
    table: pd.DataFrame,
    option: str,
    values: Sequence[Any],
    *,
    height: float = 2.2,
    **options: Any,
) -> Figure:
    """One panel of `plot` for each of the `values` of its keyword `option`, under one legend.

    Parameters
    ----------
    option, values
        The name of one of the plot's keywords, and its value in each panel.
    plot, table, height, options
        As in `per_cell`.

    Examples
    --------
    >>> from trace_lib import borg, plots
    >>> figure = plots.per_option(plots.job_usage, borg.job_usage(), "resource", ["cpu", "memory"])
    """
    if not values:
        raise InputError(f"per_option needs at least one value of {option}.")
    panels = [("", table, {**options, option: value}) for value in values]
    return _figure(plot, Chart(table, None), panels, height, unlisted=set())


def _cell_title(cell: object) -> str:
    first_word, _, rest = plain(cell).partition(" ")
    if first_word == "all":
        return f"All {rest} cells" if rest else "All cells"
    return f"Thesis, {rest}" if first_word == "thesis" and rest else f"Cell {plain(cell)}"


def _figure(
    plot: Callable[..., Axes], whole: Chart, panels: list[Panel], height: float, unlisted: set[str]
) -> Figure:
    """The panels, in place of the one Axes of the `whole` table's chart."""
    figure = layout.figure_of(whole.ax)
    whole.ax.remove()
    nrows = math.ceil(len(panels) / _PANELS_PER_ROW)
    figure.set_size_inches(WIDTH_INCHES["column" if len(panels) == 1 else "page"], height * nrows)
    grid = figure.subplots(nrows, math.ceil(len(panels) / nrows), squeeze=False)
    for ax in grid.flat[len(panels) :]:
        ax.remove()
    drawn, gaps = [], []
    for ax, (title, rows, options) in zip(grid.flat, panels, strict=False):
        ax.set_title(title if len(panels) > 1 else "")  # Notes on marks name the panel.
        try:
            plot(rows, ax, **options)
            drawn.append(ax)
        except MissingDataError as gap:
            gaps.append(gap)
            ax.text(0.5, 0.5, "No data", ha="center", transform=ax.transAxes)
            ax.set_axis_off()
    if not drawn:
        plt.close(figure)
        raise gaps[0]
    _share_legend(figure, [legend for ax in drawn if (legend := ax.get_legend())], unlisted)
    room = max(map(layout.headroom, drawn))
    for ax, (title, _, _) in zip(grid.flat, panels, strict=False):
        ax.set_title(title or ax.get_title(), pad=room + 4)
    for label in {ax.get_ylabel() for ax in drawn}:  # Another label may mean another unit.
        _equalise_scales([ax for ax in drawn if ax.get_ylabel() == label])
    _hide_repeated_labels(grid, drawn)
    layout.make_room(drawn[0])
    layout.write_caveats(figure)
    return figure


def _share_legend(figure: Figure, legends: list[Legend], unlisted: set[str]) -> None:
    """One legend in place of the panels', unless a label or a look means two things among them.

    A legend of only `unlisted` labels, which the titles already give, is cut.
    """
    entries: dict[str, Any] = {}
    meanings = set()
    for legend in legends:
        texts = [text.get_text() for text in legend.get_texts()]
        own = dict(zip(texts, legend.legend_handles, strict=True))
        entries = _merged(entries, own)
        meanings |= {(label, _look_of(handle)) for label, handle in own.items()}
    listed = entries.keys() - unlisted
    if listed and not len(meanings) == len(entries) == len({look for _, look in meanings}):
        return
    for legend in legends:
        legend.remove()
    if listed:
        title = legends[-1].get_title().get_text() or None
        shape = layout.legend_shape(list(entries), figure.get_figwidth())
        figure.legend(entries.values(), entries, title=title, loc="outside upper center", **shape)


def _look_of(handle: Any) -> tuple[Any, ...]:
    """The colour and the marker that a reader tells a legend's entry by."""
    if isinstance(handle, Line2D):
        return to_rgb(handle.get_color()), handle.get_marker()
    return tuple(np.ravel(handle.get_facecolor())[:3]), type(handle)


def _hide_repeated_labels(grid: Any, drawn: list[Axes]) -> None:
    for row in grid:
        for left, right in pairwise(row):
            if left in drawn and right in drawn and _y_axis(left) == _y_axis(right):
                right.tick_params(labelleft=False)
                right.yaxis.label.set_visible(False)
    for column in grid.T:
        for upper, lower in pairwise(column):
            if lower in drawn and upper.get_xlabel() == lower.get_xlabel():
                upper.xaxis.label.set_visible(False)


def _y_axis(ax: Axes) -> tuple[Any, ...]:
    """What must be equal for one panel's y labels to serve the next."""
    categories = [label.get_text() for label in ax.get_yticklabels()] if ax.yaxis_inverted() else []
    return ax.get_ylabel(), ax.get_yscale(), ax.get_ylim(), categories


def _merged(entries: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    """Both legends' entries, each new one ahead of those that it precedes in `more`."""
    order = list(entries)
    place = len(order)
    for label in reversed(more):
        if label not in order:
            order.insert(place, label)
        place = order.index(label)
    return {label: (entries | more)[label] for label in order}


def _equalise_scales(axes: list[Axes]) -> None:
    # An inverted axis lists categories, which each panel has its own of.
    if len({ax.get_yscale() for ax in axes}) == 1 and not any(ax.yaxis_inverted() for ax in axes):
        lows, highs = zip(*(ax.get_ybound() for ax in axes), strict=True)
        for ax in axes:
            ax.set_ybound(min(lows), max(highs))
            if ax.get_yscale() == "log":
                plain_log_labels(ax.yaxis)
    if {ax.get_xscale() for ax in axes} == {"log"}:
        lows, highs = zip(*(ax.get_xbound() for ax in axes), strict=True)
        for ax in axes:
            ax.set_xbound(min(lows), max(highs))
            if not isinstance(ax.xaxis.get_major_locator(), FixedLocator):
                plain_log_labels(ax.xaxis)
