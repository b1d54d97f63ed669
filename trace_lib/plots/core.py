"""A plot decides its panels, places and looks once, from the whole table, and then draws."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from trace_lib.errors import InputError, MissingDataError, check_choice
from trace_lib.plots import layout, scales, words
from trace_lib.plots.drawing import drawing_of, origin_of, root_of
from trace_lib.plots.style import Look, current
from trace_lib.plots.words import COMPARED, keys_of, plain, varying

FEW = 10
PALE, PALE_NOTE = 0.35, "Pale marks have little data."
_SIZES = ("attempts", "measured", "tasks", "evictions", "removals", "submissions", "jobs")


class Plot:
    """A table's rows, each with a place `_x`, a series `_hue` and a panel `_panel`.

    `rows` stand in for the table's own. `x` is a list of grouping columns, or the name of a numeric
    one. `hue` lists the columns that tell series apart. Any other selection, cell or grouping that
    varies, and is not in `merged`, gets panels. Of groups by name, the `top` largest by `size` are
    drawn. A row is pale if its `_support` (for groups, by default its `jobs`) is under ten, and
    starred if its `_one_job` (for groups, by default its `largest_job_share`) is over one half.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        ax: Axes | None,
        rows: pd.DataFrame | None = None,
        *,
        x: str | Sequence[str],
        hue: Sequence[str] = (),
        merged: Sequence[str] = (),
        size: str = "",
        top: int = 12,
        horizontal: bool = False,
        width: str = "column",
        share: str = "",
    ) -> None:
        rows = table if rows is None else rows
        for key in varying(rows, COMPARED[::-1]):  # in the table's order, however rows are sorted
            rows = rows.iloc[
                pd.Index(table[key].unique()).get_indexer(rows[key]).argsort(kind="stable")
            ]
        rows = rows.reset_index(drop=True)
        size = size or next((name for name in _SIZES if name in rows), "")
        self.table, self.horizontal, self.size = table, horizontal, size
        rows.attrs, places = {}, [] if isinstance(x, str) else [key for key in x if key in rows]
        if rows.empty:
            raise MissingDataError("The table has no rows to draw.")
        hue = [key for key in hue if key in rows and (key not in COMPARED or varying(rows, [key]))]
        taken = [*hue, *merged, *([x, *rows.filter(regex="_from$")] if isinstance(x, str) else x)]
        panels = varying(rows, [key for key in (*COMPARED, *keys_of(table)) if key not in taken])
        weights = rows[size].fillna(0) if size in rows else pd.Series(0, rows.index)
        rows["_panel"], titles = layout.grouped(rows, panels, weights, 6, spoken=True)
        rows["_hue"], self.labels = layout.grouped(rows, hue, weights, top, spoken=True)
        rows["_x"], names = (
            (rows[x].astype(float), [])
            if isinstance(x, str)
            else layout.grouped(rows, places, weights, top)
        )
        support = rows.get("_support", rows.get("jobs", FEW) if names else FEW)
        one_job = rows.get("_one_job", rows.get("largest_job_share", 0) if names else 0)
        marks = pd.DataFrame({"support": support, "one": one_job}, rows.index, dtype=float)
        rows["_few"] = (marks["support"] < FEW) & current().little_data
        rows["_star"] = (marks["one"] > 0.5) & ~rows["_few"] & current().stars
        self.rows = rows.dropna(subset=["_panel", "_hue", "_x"]).astype(
            {"_panel": int, "_hue": int}
        )
        self.has_legend = len(self.labels) > 1 or bool(hue and hue[0] in ("outcome", "termination"))
        self.axes = layout.panels(
            ax, titles, width, len(names), horizontal, share or ("y" if names else "xy")
        )
        self.drawing = drawing_of(root_of(self.axes[0]))
        key, *more = varying(rows, hue) or hue[-1:] or ["_hue"]
        firsts = rows.dropna(subset="_hue").drop_duplicates("_hue").sort_values("_hue")
        values = firsts[key] if self.has_legend else firsts[key].astype(object).fillna("")
        self.looks = [
            self.drawing.look("" if more else key, value, label)
            for value, label in zip(values, self.labels, strict=True)
        ]
        if len(self.rows) < len(rows):
            self.note("Only the largest groups are drawn.")
        if names and any(key.endswith("_from") for key in places):
            self.note("Bins include their lower edge.")
        if names:
            self.rows["_x"] = layout.place(
                self.axes, self.rows, places, names, horizontal, apart="cell" in panels
            )

    def series(self, dodge: float = 0) -> Iterator[tuple[Axes, pd.DataFrame, Look]]:
        """Each series of each panel, in the order of its places. `dodge` sets them side by side."""
        for (panel, number), rows in self.rows.groupby(["_panel", "_hue"]):
            shift = dodge * ((number + 0.5) / len(self.labels) - 0.5)
            rows = rows.assign(_x=rows["_x"] + shift).sort_values("_x", kind="stable")
            yield self.axes[panel], rows, self.looks[number]

    def points(self, y: str, *, dodge: float = 0.7, joined: bool = False) -> Self:
        """A marker for each row, with a whisker for its interval."""
        for ax, rows, look in self._each(y, dodge):
            style: dict[str, Any] = look.point() | ({} if joined else {"linestyle": ""})
            free: Any = style | {"clip_on": False, "in_layout": False}
            few = rows[rows["_few"]]
            ax.plot(*self._xy(rows["_x"], rows[y].mask(rows["_few"])), **free)
            ax.plot(*self._xy(few["_x"], few[y]), alpha=PALE, **free | {"linestyle": ""})
            self._whiskers(ax, rows, y, style["color"])
            self._explain(ax, rows, rows[y], Line2D([], [], **style))
        return self

    def bars(self, y: str, *, stacked: bool = True) -> Self:
        """Bars on one another, or else side by side with whiskers."""
        places = [self.rows["_panel"], self.rows["_x"], self.rows["_hue"] * (not stacked)]
        ends = self.rows.sort_values("_hue")[y].astype(float).fillna(0).groupby(places).cumsum()
        self.rows = self.rows.assign(_end=ends, _top=ends.groupby(places).transform("max"))
        width = 0.8 if stacked else 0.8 / len(self.labels)
        for ax, rows, look in self._each(y, 0 if stacked else 0.8):
            if rows[y].any() or not stacked:
                draw = ax.barh if self.horizontal else ax.bar
                bars = draw(rows["_x"], rows[y], width, rows["_end"] - rows[y], **look.fill())
                for bar in np.array(bars, object)[rows["_few"]]:
                    bar.set_alpha(PALE)
                if not stacked:
                    self._whiskers(ax, rows, y, "black")
                self._explain(ax, rows, rows["_top"], Patch(**look.fill()))
        return self

    def curves(self, y: str, **own: Any) -> Self:
        """A line for each series, in a band for its interval."""
        for ax, rows, look in self._each(y, unique=False):
            style, few = look.line() | own, rows["_few"]
            ax.plot(rows["_x"], rows[y].mask(few), **style)
            if few.any():
                touches = few | few.shift(-1, fill_value=False) | few.shift(1, fill_value=False)
                ax.plot(rows["_x"], rows[y].where(touches), alpha=PALE, **style)
            if self._has_interval(rows, y, "Bands"):
                ends = rows[f"{y}_low"].astype(float), rows[f"{y}_high"].astype(float)
                step: Any = own.get("drawstyle", "").removeprefix("steps-") or None
                ax.fill_between(
                    rows["_x"], *ends, color=style["color"], alpha=0.15, lw=0, step=step
                )
            middle = np.arange(len(rows)) == np.searchsorted(
                moves := rows[y].diff().ne(0).cumsum(), moves.max() // 2 + 1
            )
            self._explain(
                ax, rows.assign(_star=rows["_star"] & middle), rows[y], Line2D([], [], **style)
            )
        return self

    def note(self, text: str) -> Self:
        """Add a sentence to the figure's caption."""
        self.drawing.notes[text] = None
        return self

    def entry(self, label: str, handle: Any) -> None:
        """Add a mark to the legend."""
        self.drawing.entries[plain(label)], self.has_legend = handle, True

    def sizes(self, shown: bool) -> Self:
        """Write each row's `size` at the end of its place."""
        places = (
            self.rows.groupby(["_panel", "_x"])[self.size]
            if shown and self.size in self.rows
            else ()
        )
        for (panel, x), sizes in places:
            text = "/".join(map(words.short_count, sizes.dropna().unique()))
            where = (
                self._xy(x, 1),
                self._xy(0, 7 if self.horizontal else 2),
                self._xy("data", "axes fraction"),
            )
            align: dict[str, Any] = {"va": "center"} if self.horizontal else {"ha": "center"}
            self.axes[panel].annotate(text, *where, "offset points", size=6.5, **align)
            self.axes[panel].set_title(self.axes[panel].get_title(), pad=11)
            self.note(f"The numbers count {words.heading(self.size).lower()}.")
        return self

    def finish(
        self, xlabel: str = "", ylabel: str = "", x: str = "", y: str = "", **limits: Any
    ) -> Axes:
        """Label and scale the axes (see `scales.apply`), and return the first."""
        for ax in self.axes:
            for side, label, scale in (("x", xlabel, x), ("y", ylabel, y)):
                if (label := plain(label)).endswith(" (s)") and scale == "zero":
                    label, scale = label.removesuffix(" (s)"), "zero elapsed"
                if label:
                    ax.set(**{f"{side}label": label})
                if "log" in scale or "duration" in scale:
                    ax.set(**{f"{side}scale": "log"})
                if ends := limits.get(f"{side}lim"):  # an open end follows later panels too
                    getattr(ax, f"set_{side}lim")(*ends, auto=None in ends)
                scales.apply(ax, side, scale)
            ax.grid(
                True,
                axis="x" if self.horizontal else "both" if "log" in x or "duration" in x else "y",
            )
        layout.label_outer(self.axes)
        self.drawing.tables.append((self.axes[0], self.table))
        self.drawing.label_origin(root_of(self.axes[0]), origin_of(self.table))
        if self.has_legend and (entries := self.drawing.entries):
            own = [label for label in map(plain, self.labels) if label in entries]
            self.drawing.entries = {label: entries[label] for label in [*own, *entries]}
            self.drawing.show_legend(self.axes[0])
        return self.axes[0]

    def _each(
        self, y: str, dodge: float = 0, unique: bool = True
    ) -> Iterator[tuple[Axes, pd.DataFrame, Look]]:
        if unique and self.rows.duplicated(["_panel", "_hue", "_x"]).any():
            raise InputError(
                "Two rows would be drawn in one place. Select rows, or name the columns that tell "
                "them apart in table.attrs['by']."
            )
        self.rows[y] = self.rows[y].astype(float)
        self.drawing.value = self.drawing.value or y * (y in self.table)
        return self.series(dodge)

    def _xy(self, place: Any, value: Any) -> tuple[Any, Any]:
        return (value, place) if self.horizontal else (place, value)

    def _has_interval(self, rows: pd.DataFrame, y: str, marks: str) -> bool:
        if has := f"{y}_low" in rows and rows[f"{y}_low"].notna().any():
            level = self.table.attrs.get("ci")
            self.note(f"{marks} are {f'{100 * level:g}%' if level else 'confidence'} intervals.")
        return bool(has)

    def _whiskers(self, ax: Axes, rows: pd.DataFrame, y: str, color: str) -> None:
        if self._has_interval(rows, y, "Whiskers"):
            ends = rows[f"{y}_low"].astype(float), rows[f"{y}_high"].astype(float)
            (ax.hlines if self.horizontal else ax.vlines)(rows["_x"], *ends, color=color, lw=0.8)

    def _explain(self, ax: Axes, rows: pd.DataFrame, heights: pd.Series, handle: Any) -> None:
        """Star a series' rows, and tell the legend and the caption of its marks."""
        if label := self.labels[rows["_hue"].iloc[0]]:
            self.drawing.entries[plain(label)] = handle
        drawn = heights.notna()
        if (rows["_few"] & drawn).any():
            self.note(PALE_NOTE)
        for x, height in zip(
            rows["_x"][rows["_star"] & drawn], heights[rows["_star"] & drawn], strict=True
        ):
            if (place := self._xy(x, height)) not in [
                getattr(text, "xy", None) for text in ax.texts
            ]:
                shift = (
                    (4, -4.5)
                    if self.horizontal
                    else (0, -1)
                    if isinstance(handle, Patch)
                    else (4, -1)
                )
                ax.annotate(
                    "*",
                    place,
                    shift,
                    textcoords="offset points",
                    ha="center",
                    annotation_clip=False,
                )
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
    for name, column in ((name, column) for name, column in columns.items() if column in rows):
        values = {f"value{end}": rows.get(f"{column}{end}") for end in ("", "_low", "_high")}
        parts.append(
            rows.assign(**{key: name}, **{n: v for n, v in values.items() if v is not None})
        )
    return pd.concat(parts, ignore_index=True)


def within(rows: pd.DataFrame, column: str, keys: list[str]) -> "pd.api.typing.SeriesGroupBy":
    groups = [rows[key] for key in keys if key in rows] or [np.zeros(len(rows))]
    return rows[column].groupby(groups, dropna=False, sort=False)


def canvas(table: pd.DataFrame, ax: Axes | None, width: str = "page") -> Plot:
    """A plot of one panel, for marks that are not a row each."""
    return Plot(table, ax, pd.DataFrame({"_at": [0]}), x="_at", width=width)
