"""A plot decides its panels, places and looks once, from the whole table, and then draws."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from trace_lib.errors import InputError, MissingDataError, check_choice
from trace_lib.plots import layout, scales, words
from trace_lib.plots.drawing import drawing_of, origin_of
from trace_lib.plots.style import GUIDE, Look, current
from trace_lib.plots.words import COMPARED, keys_of, plain, varying

FEW, _PALE = 10, 0.35
_SIZES = ("attempts", "measured", "tasks", "evictions", "removals", "submissions", "jobs")


@dataclass
class Plot:
    """A table's rows, each with a place `_x`, a series `_hue` and a panel `_panel`.

    A selection, cell or grouping that varies and has no other role gets panels. A row is pale if
    its `_support` (for groups, by default its `jobs`) is under ten, and starred if its `_one_job`
    (for groups, by default its `largest_job_share`) is over one half.
    """

    table: pd.DataFrame
    ax: Axes | None
    rows: Any = None  # in place of the table's own
    _: KW_ONLY
    x: str | Sequence[str]  # a numeric column, or a list of grouping columns
    hue: Sequence[str] = ()  # the columns that tell series apart
    merged: Sequence[str] = ()  # groupings that get no panels
    size: str = ""  # of groups by name, the `top` largest by this column are drawn
    top: int = 12
    horizontal: bool = False
    width: str = "column"
    share: str | None = None  # the axes that panels share, of "xy"
    interval: str = ""  # what `_low` and `_high` are, if not a confidence interval

    def __post_init__(self) -> None:
        rows, x = self.table if self.rows is None else self.rows, self.x
        if rows.empty:
            raise MissingDataError("The table has no rows to draw.")
        for key in varying(rows, COMPARED[::-1]):  # in the table's order, however rows are sorted
            order = pd.Index(self.table[key].unique()).get_indexer(rows[key])
            rows = rows.iloc[order.argsort(kind="stable")]
        rows = self.rows = rows.reset_index(drop=True)
        rows.attrs, self.size = {}, self.size or next((n for n in _SIZES if n in rows), "")
        places = [] if isinstance(x, str) else [key for key in x if key in rows]
        if places and rows[places].isna().all(axis=None) and places[0] not in self.hue:
            raise MissingDataError(f"{words.heading(places[0])} is unknown in every row.")
        hue = [k for k in self.hue if k in rows and (k not in COMPARED or varying(rows, [k]))]
        taken = [x, *rows.filter(regex="_from$")] if isinstance(x, str) else x
        panels = varying(rows, [*COMPARED, *keys_of(self.table)])
        panels = [key for key in panels if key not in (*taken, *hue, *self.merged)]
        weights = rows[self.size].fillna(0) if self.size in rows else pd.Series(0, rows.index)
        rows["_panel"], titles = layout.grouped(rows, panels, weights, 6, spoken=True)
        rows["_hue"], self.labels = layout.grouped(rows, hue, weights, self.top, spoken=True)
        if isinstance(x, str):
            rows["_x"], names = rows[x].astype(float), list[str]()
        else:
            rows["_x"], names = layout.grouped(rows, places, weights, self.top)
        self._make_panels(titles, len(names))
        self._choose_marks(hue, of_groups=bool(names))
        self.rows = rows.dropna(subset=["_panel", "_hue", "_x"]).astype({"_hue": int})
        if len(self.rows) < len(rows):
            self.note(layout.ONLY_LARGEST)
        if names:
            self._place(places, names, apart="cell" in panels and not self.horizontal)

    def _make_panels(self, titles: list[str], places: int) -> None:
        width = "page" if places > 11 and not self.horizontal and len(titles) == 1 else self.width
        height = 0.75 + 0.17 * places if self.horizontal else 2.0 if width == "column" else 1.7
        share = ("y" if places else "xy") if self.share is None else self.share
        self.axes = layout.panels(self.ax, titles, width, height, share)
        self.figure = self.axes[0].figure.figure  # through any subfigure
        self.drawing = drawing_of(self.figure)

    def _choose_marks(self, hue: list[str], *, of_groups: bool) -> None:
        rows = self.rows
        support = rows.get("_support", rows.get("jobs", FEW) if of_groups else FEW)
        one_job = rows.get("_one_job", rows.get("largest_job_share", 0) if of_groups else 0)
        marks = pd.DataFrame({"support": support, "one": one_job}, rows.index, dtype=float)
        rows["_few"] = (marks["support"] < FEW) & current().little_data
        rows["_star"] = (marks["one"] > 0.5) & ~rows["_few"] & current().stars
        self.has_legend = len(self.labels) > 1 or hue[:1] in (["outcome"], ["termination"])
        key, *more = varying(rows, hue) or hue[-1:] or ["_hue"]
        values = rows[key].astype(object).groupby(rows["_hue"]).first()
        pairs = zip(values if self.has_legend else values.fillna(""), self.labels, strict=True)
        self.looks = [self.drawing.look("" if more else key, *pair) for pair in pairs]

    def _place(self, keys: list[str], names: list[str], *, apart: bool) -> None:
        """With `apart`, a panel has places only for its own groups."""
        numbers, label = self.rows["_x"].copy(), ""
        if not self.horizontal or any(self.rows[key].dtype.kind in "iuf" for key in keys):
            label = ", ".join(words.heading(key) for key in keys if key not in COMPARED)
        if keys and (asked := re.match("(cpu|memory|gpu)(_request)?_from", keys[-1])):
            label = words.with_unit(label, self.table, asked[1])
        for panel, ax in enumerate(self.axes):
            own = self.rows["_panel"] == panel
            shown = np.unique(numbers[own] if apart else numbers).astype(int)
            self.rows.loc[own, "_x"] = np.searchsorted(shown, numbers[own])
            layout.label_places(ax, [names[n] for n in shown], label, self.horizontal)

    def series(self, dodge: float = 0) -> Iterator[tuple[Axes, pd.DataFrame, Look]]:
        """Each series of each panel, in the order of its places. `dodge` sets them side by side."""
        for (panel, number), rows in self.rows.groupby(["_panel", "_hue"]):
            shift = dodge * ((number + 0.5) / len(self.labels) - 0.5)
            rows = rows.assign(_x=rows["_x"] + shift).sort_values("_x", kind="stable")
            yield self.axes[int(panel)], rows, self.looks[number]

    def points(self, y: str, *, dodge: float = 0.7, joined: bool = False) -> Self:
        """A marker for each row, with a whisker for its interval."""
        for ax, rows, look in self._each(y, dodge):
            style = look.point() | ({} if joined else {"linestyle": ""})
            free: Any = style | {"clip_on": False, "in_layout": False}
            few = rows[rows["_few"]]
            ax.plot(*self._xy(rows["_x"], rows[y].mask(rows["_few"])), **free)
            ax.plot(*self._xy(few["_x"], few[y]), alpha=_PALE, **free | {"linestyle": ""})
            self._interval(ax, rows, y, style["color"])
            self._explain(ax, rows, y, Line2D([], [], **style))
        return self

    def bars(self, y: str, *, stacked: bool = True) -> Self:
        """Bars on one another, or else side by side with whiskers."""
        places = [self.rows["_panel"], self.rows["_x"], self.rows["_hue"] * (not stacked)]
        ends = self.rows.sort_values("_hue")[y].astype(float).fillna(0).groupby(places).cumsum()
        self.rows = self.rows.assign(_end=ends, _top=ends.groupby(places).transform("max"))
        room = 0.5 if stacked and not self.horizontal and self.rows["_x"].max() < 3 else 0.75
        width = room if stacked else room / len(self.labels)
        for ax, rows, look in self._each(y, 0 if stacked else room):
            if rows[y].any() or not stacked:
                draw = ax.barh if self.horizontal else ax.bar
                is_narrow = rows["_few"] & current().monochrome  # a pale grey is another grey
                widths = np.where(is_narrow, _PALE * width, width)
                bars = draw(rows["_x"], rows[y], widths, rows["_end"] - rows[y], **look.fill())
                for bar in np.array(bars, object)[rows["_few"] & ~is_narrow]:
                    bar.set_alpha(_PALE)
                if not stacked:
                    self._interval(ax, rows, y, "black")
                self._explain(ax, rows, "_top", Patch(**look.fill()))
        return self

    def curves(self, y: str, **own: Any) -> Self:
        """A line for each series, in a band for its interval."""
        for ax, rows, look in self._each(y, unique=False):
            style, few = look.line() | own, rows["_few"]
            ax.plot(rows["_x"], rows[y].mask(few), **style)
            if few.any():
                touches = few | few.shift(-1, fill_value=False) | few.shift(1, fill_value=False)
                ax.plot(rows["_x"], rows[y].where(touches), alpha=_PALE, **style)
            self._interval(ax, rows, y, style["color"], band=own.get("drawstyle", "default"))
            moves = rows[y].diff().abs().iloc[2:].rank(method="first", ascending=False)
            rows["_star"] &= rows.index.isin(moves.index[moves == 1])  # one, where it is steepest
            self._explain(ax, rows, y, Line2D([], [], **style))
        return self

    def ecdfs(self, *, tail: bool = False) -> Self:
        """The cumulative distribution of each series' places."""
        import seaborn as sns

        for ax, rows, look in self.series():
            rows["_few"] = is_few = len(rows) < FEW and current().little_data
            sns.ecdfplot(rows["_x"], complementary=tail, ax=ax, alpha=_PALE**is_few, **look.line())
            self._explain(ax, rows, "_x", Line2D([], [], **look.line()))
        return self

    def guide(self, level: float, *, diagonal: bool = False) -> Self:
        """A thin line at a level, or else the diagonal through it."""
        for ax in self.axes:
            if diagonal:
                ax.axline((level, level), (0.9 * level, 0.9 * level), **GUIDE)
            else:
                (ax.axvline if self.horizontal else ax.axhline)(level, **GUIDE)
        return self

    def sizes(self, shown: bool) -> Self:
        """Write each row's `size` at the end of its place."""
        if shown and self.size in self.rows:
            for (panel, x), sizes in self.rows.groupby(["_panel", "_x"])[self.size]:
                ax, text = self.axes[int(panel)], "/".join(map(words.short_count, sizes.unique()))
                ax.text(x, 1.08, text, transform=ax.get_xaxis_transform(), ha="center", size=6.5)
                ax.set_title(ax.get_title() or " ", pad=16)  # room for them, above the stars
            self.note(f"The numbers count {words.heading(self.size).lower()}.")
        return self

    def note(self, text: str) -> Self:
        """Add a sentence to the figure's caption."""
        self.drawing.notes[text] = None
        return self

    def entry(self, label: str | pd.DataFrame, handle: Any) -> None:
        """Add a mark to the legend, under a label of its own or that of a series' rows."""
        self.has_legend |= isinstance(label, str)
        if text := label if isinstance(label, str) else self.labels[label["_hue"].iloc[0]]:
            self.drawing.entries[plain(text)] = handle

    def finish(
        self, xlabel: str = "", ylabel: str = "", x: str = "", y: str = "", **limits: Any
    ) -> Axes:
        """Label and scale the axes (see `scales.apply`), and return the first."""
        for ax in self.axes:
            for side, label, scale in (("x", plain(xlabel), x), ("y", plain(ylabel), y)):
                if label.endswith(" (s)") and scale == "zero":
                    label, scale = label.removesuffix(" (s)"), "zero elapsed"
                if label:
                    ax.set(**{f"{side}label": label})
                if scale in scales.DECADES:
                    ax.set(**{f"{side}scale": "log"})
                if ends := limits.get(f"{side}lim"):  # an open end follows later panels too
                    getattr(ax, f"set_{side}lim")(*ends, auto=None in ends)
                scales.apply(ax, side, scale)
            ax.xaxis.grid(self.horizontal or x in scales.DECADES)
            ax.yaxis.grid(not self.horizontal and bool(ylabel))
        self.drawing.tables.append((self.axes[0], self.table))
        self.drawing.label_origin(self.figure, origin_of(self.table))
        if self.has_legend and (entries := self.drawing.entries):
            own = [label for label in map(plain, self.labels) if label in entries]
            self.drawing.entries = {label: entries[label] for label in [*own, *entries]}
            self.drawing.show_legend(self.axes[0])
        return self.axes[0]

    def _each(self, y: str, dodge: float = 0, unique: bool = True) -> Iterator[Any]:
        if unique and self.rows.duplicated(["_panel", "_hue", "_x"]).any():
            raise InputError("Two rows fall in one place. Name their groups in table.attrs['by'].")
        self.rows[y] = self.rows[y].astype(float)
        self.drawing.value = self.drawing.value or y * (y in self.table)
        return self.series(dodge)

    def _xy(self, place: Any, value: Any) -> tuple[Any, Any]:
        return (value, place) if self.horizontal else (place, value)

    def _interval(self, ax: Axes, rows: pd.DataFrame, y: str, color: str, band: str = "") -> None:
        """Whiskers, or a `band` around a line of that draw style."""
        if f"{y}_low" in rows and rows[f"{y}_low"].notna().any():
            level = f"{100 * ci:g}%" if (ci := self.table.attrs.get("ci")) else "confidence"
            meaning = self.interval or f"are {level} intervals"
            self.note(f"{'Bands' if band else 'Whiskers'} {meaning}.")
            x, low, high = rows[["_x", f"{y}_low", f"{y}_high"]].to_numpy(float).T
            if band:
                step: Any = band.partition("-")[2] or None
                ax.fill_between(x, low, high, fc=color, alpha=0.15, lw=0, step=step)
            else:
                (ax.hlines if self.horizontal else ax.vlines)(x, low, high, color=color, lw=0.8)

    def _explain(self, ax: Axes, rows: pd.DataFrame, y: str, handle: Line2D | Patch) -> None:
        """Star a series' rows, and tell the legend and the caption of its marks."""
        self.entry(rows, handle)
        rows = rows.dropna(subset=y)
        if rows["_few"].any():
            is_narrow = isinstance(handle, Patch) and current().monochrome
            self.note(f"{'Narrow bars' if is_narrow else 'Pale marks'} have little data.")
        look: Any = {"xytext": (4, -4.5) if self.horizontal else (0, -1), "ha": "center"}
        if isinstance(handle, Line2D):
            look |= {"xytext": (-3, 1), "color": handle.get_color()}
        for x, height in rows.loc[rows["_star"], ["_x", y]].to_numpy(float):
            if (place := self._xy(x, height)) not in [getattr(t, "xy", None) for t in ax.texts]:
                ax.annotate("*", place, textcoords="offset points", annotation_clip=False, **look)
            self.note("A star marks what is mostly one job.")


def known(table: pd.DataFrame, *columns: str, need: str = "") -> pd.DataFrame:
    """The rows in which these columns are known. A table without them is refused."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"A plot takes a table, not {type(table).__name__}.")
    for column in columns if not need else ():
        check_choice("column", column, map(str, table.columns))
    if not set(columns) <= set(table) or (rows := table.dropna(subset=list(columns))).empty:
        raise MissingDataError(need or f"No row of the table has {' and '.join(columns)}.")
    return rows


def melted(rows: pd.DataFrame, key: str, columns: dict[Any, str]) -> pd.DataFrame:
    """A row for each of these columns, with its name under `key` and its number under `value`."""
    parts = []
    for name, column in columns.items():
        own = {f"value{e}": rows[column + e] for e in ("", "_low", "_high") if column + e in rows}
        parts += [rows.assign(**own, **{key: name})] if own else []
    return pd.concat(parts, ignore_index=True)


def within(rows: pd.DataFrame, column: str, keys: Sequence[str]) -> Any:
    """A column, grouped by these keys within each selection and cell."""
    groups = [rows[key] for key in (*COMPARED, *keys) if key in rows] or [np.zeros(len(rows))]
    return rows[column].groupby(groups, dropna=False, sort=False)
