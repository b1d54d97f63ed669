"""Plots of any table with a row per group, such as the answer to a user's own question."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import InputError, MissingDataError, check_choice
from trace_lib.plots import words
from trace_lib.plots.core import Plot, known, within
from trace_lib.plots.words import COMPARED, keys_of, varying


def measure(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    column: str,
    size: str = "jobs",
    log: bool = False,
    top: int = 12,
    sizes: bool = False,
) -> Axes:
    """One `column` of any table, as a point for each group with its interval.

    Of groups by name, the `top` largest by `size` are drawn.
    """
    rows, keys = known(table, column), [key for key in keys_of(table) if key != column]
    x, hue = (keys[-1:], [*COMPARED, *keys[:-1]]) if keys else (COMPARED, [])
    rows = rows.dropna(subset=[key for key in x if key.endswith("_from")])
    plot = Plot(table, ax, rows, x=x, hue=hue, size=size, top=top)
    scale = (
        "log" if log else "zero" * int(rows[column].min() >= 0)
    ) + " percent" * column.endswith("_share")
    return plot.points(column).sizes(sizes).finish(ylabel=words.heading(column), y=scale)


def composition(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    column: str,
    part: str,
    size: str = "",
    top: int = 12,
) -> Axes:
    """A count or sum as a bar for each cell and group, split by the grouping column `part`.

    Of groups by name, the `top` largest by `size` are drawn. By default that is `column`.
    """
    check_choice("column", part, table.columns)
    rows, stem = known(table, column), column.removesuffix("_h")
    fraction = rows.get(f"largest_job_{stem}_fraction", rows.get("largest_job_share", 0))
    rows = rows.assign(value=rows[column], _one_job=fraction, _size=rows[size or column])
    name = f"{words.RESOURCES[stem]}-hours" if stem in words.RESOURCES else column.replace("_", " ")
    return split_bars(table, ax, rows, part, f"Share of {name}", top, [])


def split_bars(
    table: pd.DataFrame,
    ax: Axes | None,
    rows: pd.DataFrame,
    part: str,
    label: str,
    top: int,
    more: list[str],
) -> Axes:
    keys = [*(key for key in keys_of(table) if key != part), *more]
    last = [key for key in ("cell", *keys) if key in rows][-1:]
    lanes = varying(rows, [*keys, *COMPARED]) or more or last
    totals = within(rows, "value", lanes).transform("sum")
    rows = rows.assign(share=rows["value"] / totals, _size=rows.get("_size", rows["value"]))
    rows = rows[totals > 0]
    rows["_one_job"] = rows["_one_job"] * (rows["share"] > 0.2)
    rows["_support"] = None  # a part's few jobs say nothing of its bar
    plot = Plot(table, ax, rows, x=lanes, hue=[part], size="_size", top=top, horizontal=True)
    return plot.bars("share").finish(label, x="whole")


def spread(
    table: pd.DataFrame, ax: Axes | None = None, *, label: str, seconds: bool = False
) -> Axes:
    """A box for each cell and group, from the columns `p5`, `p25`, `median`, `p75` and `p95`.

    `label` names the quantity, which is a time if `seconds`. Shorter ones are drawn at 1 s.
    """
    levels = ["p5", "p25", "median", "p75", "p95"]
    rows = known(table, *levels)
    least = 1 if seconds else rows["p5"][rows["p5"] > 0].min()
    rows = rows.assign(_support=rows.get("count"))
    rows[levels] = rows[levels].clip(lower=least)
    plot = Plot(table, ax, rows, x=[*COMPARED, *keys_of(table)], horizontal=True)
    if (table["p5"] < least).any():
        plot.note(f"Smaller values are drawn at {least:g}{' s' * seconds}.")
    for panel, own, look in plot.series():
        color = look.line()["color"]
        panel.hlines(own["_x"], own["p5"], own["p95"], color=color, linewidth=0.6, zorder=0.9)
        panel.barh(
            own["_x"], own["p75"] - own["p25"], 0.5, own["p25"], fc="white", ec=color, lw=0.6
        )
    plot.note("Boxes are quartiles, and lines the 5th to 95th percentile.").points("median")
    return plot.finish(label, x="duration" if seconds else "log")


def sweep_response(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    x: str = "",
    y: str = "",
    hue: str = "",
    title: str = "",
) -> Axes:
    """`read_sweep`: a result `y` with its interval against a parameter `x`, for each `hue`.

    By default `y` is what the notebook is about, and `x` a swept parameter. Points that differ
    only in their seed give their mean and range. Other groups and parameters get panels.
    """
    varied = table.attrs.get("varied", [])
    swept = sorted(varied, key=lambda name: ("seed" in name, table[name].dtype.kind not in "iuf"))
    results = [
        n
        for n in table.select_dtypes("number")
        if n not in (x, *varied, *table.attrs.get("fixed", ()))
    ]
    x, y = x or next(iter(swept), ""), y or table.attrs.get("value") or next(iter(results), "")
    if not x:
        raise InputError("Name the column for the horizontal axis with `x`.")
    if not y:
        raise MissingDataError("The sweep's table has no numbers to plot.")
    check_choice("column", x, table.columns)
    names = dict.fromkeys([*filter(None, [hue]), *keys_of(table), *COMPARED, *swept])
    keys = [
        n for n in varying(table, list(names)) if n not in (x, y) and (n == hue or "seed" not in n)
    ]
    rows = known(table, y, *filter(None, [hue]))
    if repeats := rows.duplicated([x, *keys]).any():
        ends = {y: "mean", f"{y}_low": "min", f"{y}_high": "max"}
        rows = rows.groupby([x, *keys], sort=False, dropna=False)[y].agg(**ends).reset_index()
    described = table.copy(deep=False)
    described.attrs["by"] = keys
    is_number = table[x].dtype.kind in "iuf" and bool(table[x].notna().all())
    plot = Plot(described, ax, rows.assign(_support=None), x=x if is_number else [x], hue=keys[:1])
    gaps = np.diff(np.unique(plot.rows["_x"])) if f"{y}_low" in rows else ()  # parts the whiskers
    plot.points(y, dodge=0.1 * min(gaps, default=0) if is_number else 0.6, joined=is_number)
    if repeats:
        plot.drawing.notes = {"Markers are means over runs, and whiskers their range.": None}
    if title:
        plot.axes[0].set_title(words.plain(title))
    scale = _scale(rows[y]) + " percent" * y.endswith("_share")
    x_scale = _scale(rows[x]) or "count" * (table[x].dtype.kind != "f") if is_number else ""
    return plot.finish(words.heading(x), words.heading(y), x_scale, scale)


def _scale(values: Sequence[float]) -> str:
    return "log" if 0 < 50 * min(values) <= max(values) else ""
