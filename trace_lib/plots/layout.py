"""Which groups are drawn and in what order, and the panels and places that they get."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trace_lib.errors import MissingDataError, listed
from trace_lib.plots import words
from trace_lib.plots.drawing import drawing_of, root_of
from trace_lib.plots.style import COLORS_OF, subplots
from trace_lib.plots.words import COMPARED, plain

_PER_ROW = 4
_MOST_NUMBERS = 40  # such as priorities, along one axis
# These keep the table's order.
_AS_GIVEN = (
    *COMPARED,
    "series",
    "policy",
    "scenario",
    "algorithm",
    "resource",
    "predictor",
    "metric",
)


def grouped(
    rows: pd.DataFrame, keys: Sequence[str], weights: pd.Series, top: int, *, spoken: bool = False
) -> tuple[pd.Series, list[str]]:
    """Each row's group as a number, or NaN beyond the `top` largest, and the groups' labels."""
    ranks = pd.DataFrame(
        {key: _rank(rows[key], None if spoken else weights) for key in keys}, rows.index
    ).assign(_=0)
    cut = [key for key in keys if key not in _AS_GIVEN and key not in ("outcome", "termination")]
    if not spoken and all(rows[key].dtype.kind in "iuf" and key != "job" for key in cut):
        top = max(top, _MOST_NUMBERS)
    own = ranks.groupby([*cut, "_"]).ngroup()
    kept = ranks[own.isin(weights.groupby(own).sum().nlargest(top).index)]
    numbers = kept.groupby([*keys, "_"]).ngroup()
    firsts = rows.loc[numbers.sort_values().drop_duplicates().index]
    columns = []
    for key in words.varying(firsts, keys) or keys[-1:]:
        is_number = spoken and rows[key].dtype.kind in "iuf" and not key.endswith("_from")
        columns.append(
            [f"{words.heading(key)} " * is_number + n for n in words.names_of(firsts, key)]
        )
    labels = [", ".join(parts) for parts in zip(*columns, strict=True)] or [""]
    return numbers.reindex(rows.index), [
        t if len(t) <= 40 else f"{t[:30]}…{t[-8:]}" for t in labels
    ]


def _rank(values: pd.Series, weights: pd.Series | None) -> pd.Series:
    """Names go by their `weights`, or else by the alphabet, so that their looks stay put."""
    if values.dtype.kind in "iufb" and values.name != "job":
        return values.astype(float).fillna(math.inf).rank(method="dense") + values.isna()
    names = values.astype(object)
    if values.name in _AS_GIVEN:
        own = names.dropna().unique()
    elif weights is None:
        own = sorted(names.dropna().unique(), key=str)
    else:
        own = weights.groupby(names).sum().sort_values(ascending=False, kind="stable").index
    order = [*COLORS_OF.get(str(values.name), ()), *own]
    places = {name: place for place, name in enumerate(dict.fromkeys(order))}
    return names.map(places | {"others": len(order)}).astype(float).fillna(len(order) + 1)


def panels(
    ax: Axes | None, titles: list[str], width: str, places: int, horizontal: bool, share: str
) -> list[Axes]:
    """An Axes for each title: in a new figure, or in the room of `ax`."""
    rows = -(-len(titles) // _PER_ROW) if width == "column" else len(titles)
    columns = -(-len(titles) // rows)
    if ax is None:
        is_wide = len(titles) > 1 or (places > 11 and not horizontal)
        height = 0.75 + 0.2 * places if horizontal else 2.0 if width == "column" else 1.7
        figure, ax = subplots(width="page" if is_wide else width, height=height * rows)
    axes = [ax]
    if len(titles) > 1:
        figure, grid = root_of(ax), ax.get_subplotspec().subgridspec(rows, columns)  # type: ignore[union-attr]
        ax.set_subplotspec(grid[0])
        shared = {f"share{side}": ax for side in "xy" if side in share}
        axes += [figure.add_subplot(grid[n], **shared) for n in range(1, len(titles))]
        for each, title in zip(axes, titles, strict=True):
            each.set_title(plain(title))
    return axes


def place(
    axes: list[Axes],
    rows: pd.DataFrame,
    keys: list[str],
    names: list[str],
    horizontal: bool,
    *,
    apart: bool,
) -> pd.Series:
    """Label the places of groups, and return each row's. With `apart`, a panel has only its own."""
    places, is_bin = rows["_x"].copy(), len(keys) == 1 and keys[0].endswith("_from")
    for panel, ax in enumerate(axes):
        own = rows["_panel"] == panel
        shown = np.unique(rows["_x"][own] if apart and not horizontal else rows["_x"]).astype(int)
        places[own], texts = np.searchsorted(shown, rows["_x"][own]), [names[n] for n in shown]
        ticks = np.arange(len(texts), dtype=float)
        if is_bin and not horizontal:  # a bin stands between its edges
            edges = np.unique(rows[[keys[0], f"{keys[0][:-5]}_to"]].to_numpy(float))
            places[own], ticks = (
                np.searchsorted(edges, rows[keys[0]][own]),
                np.arange(len(edges)) - 0.5,
            )
            texts = [words.name_of(keys[0], float(edge)) for edge in edges]
        label = plain(", ".join(words.heading(key) for key in keys if key not in COMPARED))
        if horizontal:
            ax.set_yticks(ticks, list(map(plain, texts)))
            ax.set_ylim(len(ticks) - 0.5, -0.5)
            ax.tick_params(axis="y", length=0)
            ax.set_ylabel(label if any(rows[key].dtype.kind in "iuf" for key in keys) else "")
            continue
        room = 0.85 * ax.get_position().width / 0.775 * root_of(ax).get_figwidth() / len(texts)
        if 0.052 * max(map(len, texts)) > room and is_bin:
            texts = [text.replace(" ", "\n") for text in texts]
        is_tight = 0.052 * max(len(line) for text in texts for line in text.split("\n")) > room
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(ticks, list(map(plain, texts)), **slant if is_tight else {})
        ax.set(xlim=(-0.6, max(math.floor(ticks[-1]), 0) + 0.6), xlabel=label)
    return places


def label_outer(axes: Sequence[Axes]) -> None:
    """Leave out the label of a y axis that repeats the one on its left."""
    for left, ax in pairwise(axes):
        is_beside = ax.get_position().x0 > left.get_position().x0
        if is_beside and ax.get_shared_y_axes().joined(ax, left):
            ax.tick_params(labelleft=False)
            ax.yaxis.label.set_visible(ax.get_ylabel() != left.get_ylabel())


def per_cell(plot: Callable[..., Any], table: pd.DataFrame, **options: Any) -> Figure:
    """A panel of `plot` for each cell. It takes the options of `per_group`."""
    return per_group(plot, table, (), **options)


def per_group(
    plot: Callable[..., Any],
    table: pd.DataFrame,
    by: str | Sequence[str],
    *,
    groups: int = 6,
    **options: Any,
) -> Figure:
    """A panel of `plot` for each cell and each of the largest `groups` of `by`.

    `height` is that of a row of panels, in inches. Other options go to the plot.
    """
    by = [f"{key}_from" if f"{key}_from" in table else key for key in listed(by)]
    rows = table.reset_index(drop=True)
    weights = rows.get("jobs", pd.Series(1, rows.index))
    numbers, titles = grouped(
        rows, words.varying(rows, ["cell", *by]), weights, groups, spoken=True
    )
    figure = _side_by_side(
        plot, table, [(rows[numbers == n], t, {}) for n, t in enumerate(titles)], **options
    )
    if numbers.isna().any():
        drawing_of(figure).notes["Only the largest groups are drawn."] = None
    return figure


def per_option(
    plot: Callable[..., Any],
    table: pd.DataFrame,
    option: str,
    values: Sequence[Any],
    **options: Any,
) -> Figure:
    """A panel of `plot` for each value of one of its keywords, if it has anything to draw."""
    return _side_by_side(plot, table, [(table, "", {option: value}) for value in values], **options)


def _side_by_side(
    plot: Callable[..., Any],
    table: pd.DataFrame,
    parts: list[Any],
    height: float = 2.0,
    **options: Any,
) -> Figure:
    # Panels that divide again, by cell, get a row each.
    divides = parts[0][0] is table and bool(words.varying(table, COMPARED))
    rows = len(parts) if divides else -(-len(parts) // _PER_ROW)
    width = "page" if len(parts) > 1 or divides else "column"
    figure, grid = subplots(rows, -(-len(parts) // rows), width=width, height=height, squeeze=False)
    for ax in grid.flat[len(parts) :]:
        ax.remove()
    drawn, missing = [], []
    for ax, (part, title, own) in zip(grid.flat, parts, strict=False):
        try:
            plot(part, ax, **options | own)
        except MissingDataError as error:
            missing.append(error)
            continue
        ax.set_title(", ".join(filter(None, [plain(title), ax.get_title()])))
        drawn.append((part, title, own))
    if missing:
        plt.close(figure)
        if not drawn:
            raise missing[0]
        return _side_by_side(plot, table, drawn, height, **options)
    _same_limits(figure.axes)
    drawing_of(figure).tables[:] = [(figure.axes[0], table)]
    return figure


def _same_limits(axes: list[Axes]) -> None:
    if (
        len({(ax.get_ylabel(), ax.get_yscale()) for ax in axes}) == 1
        and not axes[0].yaxis_inverted()
    ):
        ends = [end for ax in axes for end in ax.get_ylim()]
        for ax in axes:
            ax.set_ylim(min(ends), max(ends))
