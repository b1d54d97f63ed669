"""Marks and layouts that the trace figures share."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from trace_lib.errors import InputError, MissingDataError
from trace_lib.plots.style import PALETTE, legend_above, plain, subplots
from trace_lib.traces.schema import TIERS

__all__ = ["per_cell"]

MARKERS = "osD^vP<X>*hp"
_PANELS_PER_ROW = 3
_SHORT_TIERS = {"production": "prod.", "monitoring": "monit."}


def per_cell(
    plot: Callable[..., Axes], table: pd.DataFrame, *, height: float = 2.2, **options: Any
) -> Figure:
    """One panel of `plot` for each cell of `table`, on shared scales and under one legend.

    A cell with nothing to draw gets a note in its panel.
    """
    cells = list(require_rows(table, "cell").groupby("cell", sort=False))
    nrows = math.ceil(len(cells) / _PANELS_PER_ROW)
    ncols = math.ceil(len(cells) / nrows)
    width = "column" if len(cells) == 1 else "page"
    figure, grid = subplots(nrows, ncols, width=width, height=height, squeeze=False)
    entries: dict[str, Any] = {}
    drawn, gaps, title = [], [], None
    for ax, (cell, rows) in zip(grid.flat, cells, strict=False):
        try:
            plot(rows, ax, **options)
            drawn.append(ax)
        except MissingDataError as gap:
            gaps.append(gap)
            ax.text(0.5, 0.5, "No data", ha="center", transform=ax.transAxes)
            ax.set_axis_off()
        if legend := ax.get_legend():
            labels = [text.get_text() for text in legend.get_texts()]
            entries |= dict(zip(labels, legend.legend_handles, strict=True))
            title = legend.get_title().get_text()
            legend.remove()
        ax.set_title(f"Cell {plain(cell)}")
    if not drawn:
        raise gaps[0]
    for ax in grid.flat[len(cells) :]:
        ax.remove()
    _equalise_scales(drawn)
    if entries.keys() - {plain(cell) for cell, _ in cells}:
        figure.legend(
            entries.values(),
            entries.keys(),
            title=title or None,
            loc="outside upper center",
            ncols=3 if len(cells) == 1 and len(entries) > 4 else min(len(entries), 7),
            columnspacing=1.0,
            handlelength=1.2,
            handletextpad=0.4,
        )
    return figure


def _equalise_scales(axes: list[Axes]) -> None:
    if len({(ax.get_yscale(), ax.yaxis_inverted()) for ax in axes}) == 1:
        lows, highs = zip(*(ax.get_ybound() for ax in axes), strict=True)
        for ax in axes:
            ax.set_ybound(min(lows), max(highs))


def require_rows(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """The rows that have all of `columns`. None at all is a `MissingDataError`, never a zero."""
    if absent := [column for column in columns if column not in table]:
        raise InputError(f"This plot needs a `{absent[0]}` column: is it given the right table?")
    rows = table.dropna(subset=list(columns))
    if rows.empty:
        raise MissingDataError(f"No row has a value for {' and '.join(columns)}.")
    return rows


def one_cell(table: pd.DataFrame) -> pd.DataFrame:
    """The table, for plots that would blend the rows of several cells."""
    if "cell" in table and table["cell"].nunique() > 1:
        raise InputError("This plot shows one cell. Select or pool cells, or use plots.per_cell.")
    return table


def category_axis(ax: Axes, values: pd.Series) -> list[Any]:
    """Label the x axis with the distinct tiers or priorities, in order, and return them."""
    present = set(values.dropna())
    order = [tier for tier in TIERS if tier in present] or sorted(present)
    labels = [f"{value:g}" if isinstance(value, float) else plain(value) for value in order]
    if len(order) == len(TIERS):
        labels = [_SHORT_TIERS.get(label, label) for label in labels]
    ax.set_xticks(range(len(order)), labels, rotation=90 if len(order) > 14 else 0)
    ax.set_xlim(-0.6, len(order) - 0.4)
    ax.set_xlabel(str(values.name).capitalize())
    return order


def dodged_cells(
    table: pd.DataFrame, x: str, order: list[Any]
) -> Iterator[tuple[pd.DataFrame, Any, float, dict[str, Any]]]:
    """Per cell: its rows, their places beside the other cells', the width of a place, its look."""
    cells = list(table.groupby("cell", sort=False))
    width = min(0.8 / len(cells), 0.5)
    for number, (cell, rows) in enumerate(cells):
        places = np.array([order.index(value) for value in rows[x]], float)
        look = {"color": PALETTE[number % len(PALETTE)], "label": plain(cell)}
        yield rows, places + (number - (len(cells) - 1) / 2) * width, width, look


def cell_legend(ax: Axes) -> None:
    longest = max(map(len, ax.get_legend_handles_labels()[1]))
    legend_above(ax, ncols=max(1, 44 // (longest + 5)))


def plain_log_labels(axis: Axis) -> None:
    """Write 1, 2, 5, 10 on a log axis, not powers of ten."""
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 200 else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_formatter(NullFormatter())
