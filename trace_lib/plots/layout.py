"""Which groups are drawn and in what order, and the panels and places that they get."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trace_lib.errors import MissingDataError, listed
from trace_lib.plots import scales, words
from trace_lib.plots.drawing import drawing_of
from trace_lib.plots.style import COLORS_OF, subplots
from trace_lib.plots.words import COMPARED, plain, varying

Plotter = Callable[..., Any]
ONLY_LARGEST = "Only the largest groups are drawn."
_PER_ROW = 4
_MOST_NUMBERS = 40  # such as priorities, along one axis
_CHARACTER_IN = 0.05
_BREAK = re.compile(r"(?<=,) |(?<=\N{EN DASH})|(?<=\D) ")
_AS_GIVEN = {*COMPARED, "series", "policy", "scenario", "algorithm"}  # in the table's order
_AS_GIVEN |= {"resource", "predictor", "metric", "limit"}


def grouped(
    rows: pd.DataFrame, keys: Sequence[str], weights: pd.Series, top: int, *, spoken: bool = False
) -> tuple[pd.Series, list[str]]:
    """Each row's group as a number, or NaN beyond the `top` largest, and the groups' labels.

    `spoken` labels stand in a legend or title, where a number needs its column's name.
    """
    ranks = {key: _rank(rows[key], None if spoken else weights) for key in keys}
    order = pd.DataFrame(ranks, rows.index).assign(_=0)
    cut = [key for key in keys if key not in (*_AS_GIVEN, "outcome", "termination")]
    own = order.groupby([*cut, "_"]).ngroup()
    if not spoken and all(rows[key].dtype.kind in "iuf" and key != "job" for key in cut):
        top = max(top, _MOST_NUMBERS)
        if cut == ["priority"] and own.max() > top:
            raise MissingDataError("Priority is a score here, with too many values to draw each.")
    kept = order[own.isin(weights.groupby(own).sum().nlargest(top).index)]
    numbers = kept.groupby([*keys, "_"]).ngroup()
    firsts = rows.loc[numbers.sort_values().drop_duplicates().index]
    columns = []
    for key in varying(firsts, keys) or keys[-1:]:
        prefix = f"{words.heading(key)} " if spoken and not key.endswith("_from") else ""
        columns.append([prefix * name.isdigit() + name for name in words.names_of(firsts, key)])
    labels = [", ".join(parts) for parts in zip(*columns, strict=True)] or [""]
    return numbers.reindex(rows.index), list(map(words.shortened, labels))


def lumped(rows: pd.DataFrame, keys: list[str], size: str, top: int) -> pd.DataFrame:
    """The rows, with all but the `top` largest groups named "others"."""
    rows = rows.reset_index(drop=True)
    is_small = grouped(rows, keys, rows[size], top, spoken=True)[0].isna()
    others = {key: rows[key].astype(object).mask(is_small, "others") for key in keys}
    return rows.assign(**others) if is_small.any() else rows


def _rank(values: pd.Series, weights: pd.Series | None) -> pd.Series:
    """Names go by their `weights`, or else by the alphabet, so that their looks stay put."""
    if values.dtype.kind in "iufb" and values.name != "job":
        return values.astype(float).fillna(math.inf).rank(method="dense") + values.isna()
    names = values.astype(object)
    if values.name in _AS_GIVEN:
        own = names.dropna().unique()
    elif weights is None:
        own = sorted(names.dropna().unique(), key=lambda name: (isinstance(name, str), name))
    else:
        own = weights.groupby(names).sum().sort_values(ascending=False, kind="stable").index
    order = [*COLORS_OF.get(str(values.name), ()), *own]
    places = {name: place for place, name in enumerate(dict.fromkeys(order))}
    return names.map(places | {"others": len(order)}).astype(float).fillna(len(order) + 1)


def panels(ax: Axes | None, titles: list[str], width: str, height: float, share: str) -> list[Axes]:
    """An Axes for each title: in a new figure, or in the room of `ax`."""
    rows = -(-len(titles) // _PER_ROW) if width == "column" else len(titles)
    columns = -(-len(titles) // rows)
    first: Any = ax or subplots(width="page" if columns > 1 else width, height=height * rows)[1]
    if len(titles) == 1:
        return [first]
    grid = first.get_subplotspec().subgridspec(rows, columns)
    first.set_subplotspec(grid[0])
    figure, shared = first.figure.figure, {f"share{side}": first for side in share}
    axes = [first, *(figure.add_subplot(grid[n], **shared) for n in range(1, len(titles)))]
    for number, each in enumerate(axes):
        each.set_title(plain(titles[number]))
        if "y" in share and number % columns:
            each.tick_params(labelleft=False)
            each.yaxis.label.set_visible(False)
    return axes


def label_places(ax: Axes, names: list[str], label: str, horizontal: bool) -> None:
    """Name the places 0, 1, ... of an axis. Names that are too long wrap, or else slant."""
    if horizontal:
        ax.set_yticks(range(len(names)), list(map(plain, names)))
        ax.set(ylim=(len(names) - 0.5, -0.5), ylabel=plain(label))
        ax.tick_params(axis="y", length=0)
        return
    room = scales.inches_of(ax) / _CHARACTER_IN / len(names)
    wrapped = [_BREAK.sub("\n", name, count=1) if len(name) > room else name for name in names]
    look: dict[str, Any] = {"linespacing": 1, "size": 6.5} if wrapped != names else {}
    if max(map(len, "\n".join(wrapped).split("\n"))) > room + 1:
        wrapped, look = names, {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(names)), list(map(plain, wrapped)), **look)
    ax.set(xlim=(-0.6, len(names) - 0.4), xlabel=plain(label))


def per_cell(plot: Plotter, table: pd.DataFrame, **options: Any) -> Figure:
    """A panel of `plot` for each cell. It takes the options of `per_group`."""
    return per_group(plot, table, (), **options)


def per_group(
    plot: Plotter, table: pd.DataFrame, by: str | Sequence[str], *, groups: int = 6, **options: Any
) -> Figure:
    """A panel of `plot` for each cell and each of the largest `groups` of `by`.

    `height` is that of a row of panels, in inches. Other options go to the plot.
    """
    by = [f"{key}_from" if f"{key}_from" in table else key for key in listed(by)]
    rows = table.reset_index(drop=True)
    weights = rows.get("jobs", pd.Series(1, rows.index))
    numbers, titles = grouped(rows, varying(rows, ["cell", *by]), weights, groups, spoken=True)
    parts = [(rows[numbers == number], title, options) for number, title in enumerate(titles)]
    figure = _side_by_side(plot, table, parts, options.pop("height", 2))
    if numbers.isna().any():
        drawing_of(figure).notes[ONLY_LARGEST] = None
    return figure


def per_option(
    plot: Plotter, table: pd.DataFrame, option: str, values: Sequence[Any], **options: Any
) -> Figure:
    """A panel of `plot` for each value of one of its keywords, if it has anything to draw."""
    height = options.pop("height", 2)
    return _side_by_side(plot, table, [(table, "", options | {option: v}) for v in values], height)


def _side_by_side(plot: Plotter, table: Any, parts: Any, height: float, rows: int = 0) -> Figure:
    rows = rows or -(-len(parts) // _PER_ROW)
    width = "page" if len(parts) > 1 or varying(parts[0][0], COMPARED) else "column"
    figure, grid = subplots(rows, -(-len(parts) // rows), width=width, height=height, squeeze=False)
    for ax in grid.flat[len(parts) :]:
        ax.remove()
    for number, (ax, (part, title, options)) in enumerate(zip(grid.flat, parts, strict=False)):
        try:
            plot(part, ax, **options)
        except MissingDataError:
            plt.close(figure)
            if len(parts) == 1:
                raise
            return _side_by_side(plot, table, parts[:number] + parts[number + 1 :], height)
        ax.set_title(", ".join(filter(None, [plain(title), ax.get_title()])))
    if len(figure.axes) > len(parts) > rows:  # the panels have divided again, so each gets a row
        plt.close(figure)
        return _side_by_side(plot, table, parts, height, len(parts))
    ends = np.array([ax.get_ylim() for ax in figure.axes])
    if len({(ax.get_ylabel(), ax.get_yscale()) for ax in figure.axes}) == 1:
        plt.setp([] if ends[0, 0] > ends[0, 1] else figure.axes, ylim=(ends.min(), ends.max()))
    drawing_of(figure).tables[:] = [(figure.axes[0], table)]
    return figure
