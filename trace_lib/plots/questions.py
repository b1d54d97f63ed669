"""Plots of any table with a row per group, such as the answer to a user's own question."""

from textwrap import fill
from typing import Any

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
    rows, keys = known(table, column), keys_of(table, column)
    x, hue = (keys[-1:], [*COMPARED, *keys[:-1]]) if keys else (COMPARED, [])
    rows = rows.dropna(subset=[key for key in x if key.endswith("_from")])
    plot = Plot(table, ax, rows, x=x, hue=hue, size=size, top=top).points(column, dodge=0.5)
    scale = "log" if log else "zero" if rows[column].min() >= 0 else "linear"
    return plot.sizes(sizes).finish(ylabel=words.heading(column), y=_scale(rows[column], scale))


def ranking(
    table: pd.DataFrame, ax: Axes | None = None, *, column: str, size: str = "", top: int = 10
) -> Axes:
    """One `column` of any table, as a labelled bar for each of the `top` groups by `size`.

    By default `size` is the column itself.
    """
    rows = known(table, column, size or column).assign(_support=None, _one_job=0)
    lanes = [*varying(rows, COMPARED), *keys_of(table)] or COMPARED
    plot = Plot(table, ax, rows, x=lanes, size=size or column, top=top, horizontal=True)
    for panel, own, _ in plot.bars(column, stacked=False).series():
        ends = own.filter([column, f"{column}_high"]).max(axis="columns")
        for place, end, value in zip(own["_x"], ends, own[column], strict=True):
            text = f"{value:.1%}" if column.endswith("_share") else words.short_count(value)
            text = "<0.1%" if value and text == "0.0%" else text
            panel.text(end, place, f" {text}", size=7, va="center_baseline")
        panel.update_datalim([(1.1 * ends.max(), 0)])
    label, resource = words.heading(column), column.removesuffix("_h")
    if resource in words.RESOURCES and "cell" in table:
        label = words.with_unit(label, table, resource)
    return plot.finish(label, x=_scale(rows[column], "zero"))


def machines(
    table: pd.DataFrame, ax: Axes | None = None, *, count: str = "machines", top: int = 10
) -> Axes:
    """`borg.machines`: the share of the "machines" or "events" of the `top` configurations."""
    check_choice("count", count, ("machines", "events"))
    share = f"{count[:-1]}_share"
    rows = known(table, share).query(f"{share} > 0")
    names = [f"{cpu:.4g}, {memory:.4g}" for cpu, memory in rows[["cpu", "memory"]].to_numpy(float)]
    rows = rows.assign(shape=[name.replace("nan, nan", "unknown") for name in names])
    rows.attrs["by"] = ["shape"]
    units = ", ".join(dict.fromkeys(words.unit_of(table, name) for name in ("cpu", "memory")))
    ax = ranking(rows, ax, column=share, top=top)
    ax.set(xlabel=words.plain(f"Share of {count}"), ylabel=words.plain(f"CPU, memory ({units})"))
    return ax


def composition(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    column: str,
    part: str,
    size: str = "",
    top: int = 12,
    label: str = "",
) -> Axes:
    """A count or sum as a bar for each cell and group, split by the grouping column `part`.

    Of groups by name, the `top` largest by `size` are drawn. By default that is `column`.
    """
    check_choice("column", part, table.columns)
    rows, stem = known(table, column).reset_index(drop=True), column.removesuffix("_h")
    keys = keys_of(table, part)
    lanes = varying(rows, [*keys, *COMPARED]) or keys[-1:] or ["cell"]
    shares = rows[column] / within(rows, column, lanes).transform("sum")
    fraction = rows.get(f"largest_job_{stem}_fraction", rows.get("largest_job_share", 0))
    rows = rows.assign(_share=shares, _one_job=fraction * (shares > 0.2), _support=None)
    rows, size = rows[shares.notna()], size or column
    plot = Plot(table, ax, rows, x=lanes, hue=[part], size=size, top=top, horizontal=True)
    name = f"{words.RESOURCES[stem]}-hours" if stem in words.RESOURCES else column.replace("_", " ")
    return plot.bars("_share").finish(label or f"Share of {name}", x="whole")


def spread(
    table: pd.DataFrame, ax: Axes | None = None, *, label: str, seconds: bool = False
) -> Axes:
    """A box for each cell and group, from the columns `p5`, `p25`, `median`, `p75` and `p95`.

    `label` names the quantity, which is a time if `seconds`. Shorter ones are drawn at 1 s.
    """
    levels = ["p5", "p25", "median", "p75", "p95"]
    rows = known(table, *levels).assign(_support=table.filter(["count", "jobs"]).min(axis=1))
    least = 1 if seconds else rows["p5"][rows["p5"] > 0].min()
    rows[levels] = rows[levels].clip(lower=least)
    plot = Plot(table, ax, rows, x=[*COMPARED, *keys_of(table)], horizontal=True)
    if (table["p5"] < least).any():
        plot.note(f"Smaller values are drawn at {least:g}{' s' * seconds}.")
    for panel, own, look in plot.series():
        color, widths = look.line()["color"], own["p75"] - own["p25"]
        panel.hlines(own["_x"], own["p5"], own["p95"], color=color, linewidth=0.6, zorder=0.9)
        panel.barh(own["_x"], widths, 0.5, own["p25"], fc="white", ec=color, lw=0.6)
    plot.note("Dots are medians, boxes quartiles, and lines 5% to 95%.").points("median")
    return plot.finish(label, x="duration" if seconds else "log")


def sweep_response(
    table: pd.DataFrame, ax: Axes | None = None, *, x: str = "", y: str = "", hue: str = ""
) -> Axes:
    """`read_sweep`: a result `y` with its interval against a parameter `x`, for each `hue`.

    By default `y` is what the notebook is about, and `x` a swept parameter. Points that differ
    only in their seed give their mean and range. Other groups and parameters get panels.
    """
    varied, fixed = table.attrs.get("varied", []), table.attrs.get("fixed", [])
    swept = sorted(varied, key=lambda name: ("seed" in name, table[name].dtype.kind not in "iuf"))
    results = (n for n in table.select_dtypes("number") if n not in (x, *varied, *fixed))
    if not (x := x or next(iter(swept), "")):
        raise InputError("Name the column for the horizontal axis with `x`.")
    if not (y := y or table.attrs.get("value") or next(results, "")):
        raise MissingDataError("The sweep's table has no numbers to plot.")
    check_choice("column", x, table.columns)
    rows = known(table, y, *filter(None, [hue]))
    keys = [hue, *(key for key in (*keys_of(table), *COMPARED, *swept) if "seed" not in key)]
    keys = [key for key in varying(table, [*dict.fromkeys(keys)]) if key not in (x, y)]
    series = [key for key in keys if key == hue or key != "metric"][:1]  # a metric has its own unit
    is_paired = y == "difference" and "baseline" in rows
    rows = rows.query("policy != baseline") if is_paired else rows
    table = table.copy(deep=False)
    table.attrs["by"], interval = keys, ""
    if rows.duplicated([x, *keys]).any():
        ends, interval = {y: "mean", f"{y}_low": "min", f"{y}_high": "max"}, "span the runs' range"
        rows = rows.groupby([x, *keys], sort=False, dropna=False)[y].agg(**ends).reset_index()
    is_number = table[x].dtype.kind in "iuf" and bool(table[x].notna().all())
    roles: Any = {"x": x if is_number else [x], "share": "" if "metric" in keys else None}
    plot = Plot(table, ax, rows.assign(_support=None), hue=series, interval=interval, **roles)
    gaps = np.diff(np.unique(plot.rows["_x"])) if f"{y}_low" in rows else ()  # parts the whiskers
    plot.points(y, dodge=0.15 * min(gaps, default=0) if is_number else 0.6, joined=is_number)
    x_scale = _scale(rows[x]) or "count" * (rows[x].dtype.kind != "f") if is_number else ""
    ax = plot.finish(words.heading(x), words.heading(y), x_scale, _scale(rows[y]))
    return label_changes(plot, "ylabel") if is_paired else ax


def label_changes(plot: Plot, side: str) -> Axes:
    """Say of paired differences what changes, and against which policy."""
    for panel, own, _ in plot.guide(0).series():
        metric = own.get("metric", plot.table["metric"]).iloc[0]
        title = panel.get_title().replace(words.name_of("metric", metric), "").strip(", ")
        change = words.name_of("metric", f"change_in_{metric}")
        panel.set(title=title, **{side: fill(words.plain(change), 26 if side == "ylabel" else 50)})
    return plot.note(f"The baseline is {words.names_of(plot.table, 'baseline')[0]}.").axes[0]


def _scale(values: pd.Series, scale: str = "") -> str:
    """Shares are percentages. Without a `scale`, values that span decades get a logarithmic one."""
    scale = scale or "log" * bool(0 < 50 * values.min() <= values.max())
    return f"{scale}{' percent' * str(values.name).endswith('_share')}"
