"""How a sweep's results move with its parameters."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from trace_lib.errors import InputError, MissingDataError, check_choice
from trace_lib.plots.style import PALETTE, axes_for, legend_above, plain

__all__ = ["sweep_columns", "sweep_response"]

_MAX_RESULTS = 6
_MARKERS = "os^Dv<>P"
_LOG_RATIO = 50


def sweep_columns(
    table: pd.DataFrame, *, x: str = "", y: list[str] | None = None, hue: str = ""
) -> tuple[str, list[str], str]:
    """Fill in whichever of `x`, `y` and `hue` is empty, for a table from `read_sweep`.

    `x` is a swept parameter, a numeric one if any. `hue` is another, else a column of names. `y`
    is up to six numeric results. Seeds come last, since their spread is what the bars show.
    """
    for name in filter(None, (x, hue, *(y or ()))):
        check_choice("column", name, table.columns)
    varied = table.attrs.get("varied", [])
    free = [name for name in table if name not in (x, hue, "origin", *(y or ()))]
    numeric = [name for name in free if table[name].dtype.kind in "iuf"]
    differing = [name for name in free if table[name].nunique() > 1]
    swept = [name for name in varied if name in differing and "seed" not in name.lower()]
    x = x or next(iter(sorted(swept, key=lambda name: name not in numeric) or varied), "")
    if not x:
        raise InputError("Name the column for the horizontal axis with `x`.")
    groups = [*swept, *(name for name in differing if name not in (*numeric, *varied))]
    hue = hue or next((n for n in groups if n != x and table[n].nunique() <= len(PALETTE)), "")
    results = [name for name in numeric if name not in (*varied, *table.attrs.get("fixed", []))]
    y = y or ([name for name in results if name in differing] or results)[:_MAX_RESULTS]
    if not y:
        raise MissingDataError("the sweep's table has no numeric column to plot.")
    return x, y, hue


def sweep_response(
    table: pd.DataFrame, ax: Axes | None = None, *, x: str, y: str, hue: str = ""
) -> Axes:
    """The mean of `y` at each `x`, for each `hue`. Bars span the rows' least and greatest.

    An axis is logarithmic if its values are positive and span a factor of 50.
    """
    for name in filter(None, (x, y, hue)):
        check_choice("column", name, table.columns)
    if table[y].dtype.kind not in "iufb":
        raise InputError(f"Column {y!r} is not numeric, so it cannot be averaged.")
    ax = axes_for(table, ax)
    is_number = table[x].dtype.kind in "iuf" and table[x].notna().all()
    codes, labels = pd.factorize(table[x], use_na_sentinel=False)
    points = pd.DataFrame({"x": table[x] if is_number else codes, "y": table[y].astype(float)})
    series = list(points.groupby(table[hue], sort=False, dropna=False)) if hue else [("", points)]
    for number, (label, rows) in enumerate(series):
        spread = rows.groupby("x")["y"].agg(["mean", "min", "max"])
        shift = 0 if is_number else 0.6 * ((number + 0.5) / len(series) - 0.5)
        color = PALETTE[number % len(PALETTE)]
        positions = spread.index.to_numpy(float) + shift
        ax.vlines(positions, spread["min"], spread["max"], color=color, linewidth=0.8, alpha=0.7)
        ax.plot(
            positions,
            spread["mean"],
            marker=_MARKERS[number % len(_MARKERS)],
            linestyle="-" if is_number else "none",
            color=color,
            label=plain(label),
        )
    if not is_number:
        names = [plain(label) for label in labels]
        crowded = sum(map(len, names)) > 35
        ax.set_xticks(
            range(len(names)), names, rotation=35 * crowded, ha="right" if crowded else "center"
        )
        ax.set_xlim(-0.5, len(names) - 0.5)
    elif _is_wide(points["x"]):
        ax.set_xscale("log")
    elif table[x].dtype.kind != "f":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if _is_wide(points["y"]):
        ax.set_yscale("log")
    ax.set(xlabel=plain(x.replace("_", " ")), ylabel=plain(y.replace("_", " ")))
    ax.grid(axis="y")
    if hue:
        legend_above(ax, ncols=4, title=plain(hue.replace("_", " ")), alignment="left")
    return ax


def _is_wide(values: pd.Series) -> bool:
    finite = values[np.isfinite(values)]
    return bool(finite.min() > 0 and finite.max() >= _LOG_RATIO * finite.min())
