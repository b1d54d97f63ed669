"""The marks that a `Chart` is drawn with. Each shows how far its row can be trusted.

A mark draws every series, and draws the columns `<value>_low` and `<value>_high` as an interval
wherever the table has them.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.patheffects import withStroke

from trace_lib.plots.chart import Chart
from trace_lib.plots.layout import fit_across
from trace_lib.plots.style import Look
from trace_lib.plots.words import short_count

# A part of a bar that is smaller than this has no room for a star.
VISIBLE = 0.04
_SIZE_POINTS = 5.5


def points(chart: Chart, value: str, *, joined: bool = False, horizontal: bool = False) -> None:
    """Markers, hollow where `few`. A line joins only sound neighbours."""
    axes = slice(None, None, -1 if horizontal else 1)
    for one in chart.where(chart[value].notna()):
        rows = one.rows.sort_values("_x")
        xy, few = rows[["_x", value]].to_numpy(float), rows["_few"].to_numpy()
        breaks = np.flatnonzero((np.diff(xy[:, 0]) > 1.001) | few[1:] | few[:-1]) + 1
        line = np.insert(xy, breaks, np.nan, axis=0)
        chart.ax.plot(*line.T[axes], linestyle="-" if joined else "", **one.look())
        if few.any():
            chart.ax.plot(*xy[few].T[axes], **one.look(label="", ls="", mfc="white"))
            note_few(chart, "Hollow")
        whiskers(one, value, one.color, horizontal=horizontal)
        stars(one, *("_x", value)[axes])


def stars(chart: Chart, x: str, y: str) -> None:
    """A star at these columns' values, for each row that is mostly one job."""
    for place in chart.rows.loc[chart["_star"], [x, y]].to_numpy(float):
        chart.ax.annotate("*", place, (2, -1), textcoords="offset points", size=8)


def bars(chart: Chart, value: str, *, horizontal: bool = False) -> None:
    """Bars, narrow and pale where `few`, with any star and `_text` inside."""
    draw: Any = chart.ax.barh if horizontal else chart.ax.bar
    for one in chart.where(chart.column(value) > 0):
        color, widths = one.color, one["_width"] * np.where(one["_few"], 0.5, 1)
        made = draw(one.x, one.column(value), widths, one["_base"], color=color)
        made.set_label(one.look()["label"])
        texts = one.rows.get("_text", [""] * len(made))
        for bar, pale, star, text in zip(made, one["_few"], one["_star"], texts, strict=True):
            bar.set_alpha(0.4 if pale else 1)
            if label := text + "*" * int(star):
                x, y = bar.get_center()
                ink = "white" if sum(to_rgb(color)) < 1.4 and not pale else "black"
                chart.ax.text(x, y, label, ha="center", va="center", size=6.5, color=ink)
        if one["_few"].any():
            note_few(chart, "Pale")
        whiskers(one, value, "black", horizontal=horizontal)


def stacks(chart: Chart, value: str, *, horizontal: bool = False, crowded: bool = False) -> None:
    """A bar at each place, split by series.

    Parts with intervals stand side by side instead, as points if they are too `crowded` for bars.
    """
    parts = chart.where(chart.series_total(value) > 0)
    if not chart.has_interval(value):
        bars(parts.stacked(value), value, horizontal=horizontal)
    elif crowded:
        points(parts.dodged(0.6).styled(markersize=2.5), value, horizontal=horizontal)
    else:
        bars(parts.dodged().assign(_text=""), value, horizontal=horizontal)


def curves(chart: Chart, value: str, *, marker: str = "") -> None:
    """Lines with their intervals as bands. A line is dotted from where its rows become `few`."""
    for one in chart:
        sound = int((~one["_few"]).sum())
        x, y = one.x.to_numpy(float), one.column(value).to_numpy()
        if sound:
            chart.ax.plot(x[:sound], y[:sound], **one.look(marker=marker))
        if sound < len(x):
            tail, label = slice(max(sound - 1, 0), None), "" if sound else one.look()["label"]
            chart.ax.plot(x[tail], y[tail], **one.look(marker=marker, linestyle=":", label=label))
            note_few(chart, "Dotted")
        _band(one, value, x, *_interval(one, value))


def steps(chart: Chart, value: str, *, filled: bool = False) -> None:
    """Each row's value, level from its `since` to its `until`: as lines, or as a stack of areas."""
    for one in chart.stacked(value) if filled else chart:
        x = _stepped(one, one["since"], one["until"])
        look = {name: option for name, option in one.look().items() if name != "marker"}
        if filled:
            edges = _stepped(one, one["_base"]), _stepped(one, one["_base"] + one.column(value))
            chart.ax.fill_between(x, *edges, **look)
        else:
            chart.ax.plot(x, _stepped(one, one.column(value)), **look)
            _band(one, value, x, *(_stepped(one, end) for end in _interval(one, value)))


def whiskers(chart: Chart, value: str, color: str, *, horizontal: bool = False) -> None:
    """The interval of `value` at each place, if the rows have one."""
    if chart.has_interval(value):
        draw: Any = chart.ax.hlines if horizontal else chart.ax.vlines
        halo = [withStroke(linewidth=1.5, foreground="white")] * (color == "black")
        ends = _interval(chart, value)
        draw(chart.x, *ends, color=color, linewidth=0.7, zorder=2.5, path_effects=halo)
        _note_interval(chart, "Whiskers")


def sizes(
    chart: Chart, size: str, *, stars: bool = False, alive: bool = False, unit: str = ""
) -> None:
    """Write each row's `size` above the Axes, in a line for each series, with `stars` if asked.

    With `alive`, a lone series has a second, grey line for its rows' `not_ended`.
    """
    each = list(chart.where(chart.column(size).notna()))
    if not each:
        return
    unit = unit or size.replace("_", " ")
    chart.note(f"Above: {unit}", f"The numbers above the plot count {unit}.")
    # Small text can be read only in a darker shade of its series' colour.
    inks: list[Any] = [0.75 * np.array(to_rgb(one.color)) if each[1:] else "black" for one in each]
    lines = [(one.x, _counts(one, size, stars), ink) for one, ink in zip(each, inks, strict=True)]
    going_on = each[0].where(each[0].column("not_ended") > 0)
    if alive and len(each) == 1 and len(going_on.rows):
        lines.insert(0, (going_on.x, _counts(going_on, "not_ended", False), "#8A8A8A"))
        caption = f"Grey numbers count {unit.removeprefix('measured ')} that have not ended."
        chart.note("Grey numbers: not ended", caption)
    ax, places = chart.ax, float(np.ptp(chart.ax.get_xlim()))
    level = all(fit_across(ax, line[1], points=_SIZE_POINTS - 0.5, places=places) for line in lines)
    look: Look = {"ha": "center", "va": "bottom", "rotation": 0 if level else 90, "gid": "size"}
    lift = 2.0
    for xs, texts, color in reversed(lines):
        for x, text in zip(xs, texts, strict=True):
            at = (x, 1), (0, lift), ("data", "axes fraction"), "offset points"
            ax.annotate(text, *at, color=color, size=_SIZE_POINTS, **look)
        lift += _SIZE_POINTS * (1.15 if level else 0.65 * max(map(len, texts)) + 0.6)


def label_above(chart: Chart, x: float, y: float, text: str, points: float = 2) -> None:
    chart.ax.annotate(text, (x, y), (0, points), textcoords="offset points", ha="center", size=6)


def label_lane(chart: Chart, lane: int, count: float, unknown: str) -> None:
    """Write a lane's count at its right, or across it the words for an `unknown` one."""
    look: Look = {"va": "center", "transform": chart.ax.get_yaxis_transform()}
    if pd.isna(count):
        chart.ax.text(0.5, lane, unknown, ha="center", **look)
    else:
        chart.ax.text(1.015, lane, short_count(count), size=6, **look)


def spread_out(count: int) -> Any:
    """Offsets that keep a category's dots apart. They go in table order, and so need no seed."""
    return np.linspace(-0.25, 0.25, count + 2)[1:-1]


def note_few(chart: Chart, mark: str) -> None:
    """Explain the `mark` of rows that are `few`."""
    few = chart.few_means
    chart.note(f"{mark}: under {few}", f"{mark} marks rest on fewer than {few}.")


def _counts(chart: Chart, size: str, stars: bool) -> list[str]:
    starred = zip(chart[size], chart["_star"] & stars, strict=True)
    return [short_count(count) + "*" * int(star) for count, star in starred]


def _stepped(chart: Chart, first: pd.Series, last: pd.Series | None = None) -> Any:
    """Two points for each row, and a gap wherever a row does not begin as the one before ends."""
    ends = np.column_stack([first, first if last is None else last]).astype(float)
    apart = np.abs(chart["since"].to_numpy()[1:] - chart["until"].to_numpy()[:-1]) > 1e-9
    return np.insert(ends.ravel(), 2 * (np.flatnonzero(apart) + 1), np.nan)


def _interval(chart: Chart, value: str) -> tuple[pd.Series, pd.Series]:
    return chart.column(f"{value}_low"), chart.column(f"{value}_high")


def _band(one: Chart, value: str, x: Any, low: Any, high: Any) -> None:
    if one.has_interval(value):
        step = one.look().get("drawstyle", "").removeprefix("steps-") or None
        one.ax.fill_between(x, low, high, color=one.color, alpha=0.2, linewidth=0, step=step)
        _note_interval(one, "Bands")


def _note_interval(chart: Chart, mark: str) -> None:
    if level := chart.table.attrs.get("ci"):
        what = f"{100 * level:g}% intervals"
        # Only the table of machines' availability counts removals.
        units = "machines" if "removals" in chart.table else "jobs"
        chart.note(f"{mark}: {what}", f"{mark} are {what}, from resampling {units}.")
    else:
        chart.note(f"{mark}: intervals", f"{mark} are the table's intervals.")
