"""The core of every plot: a table's rows on their way to an Axes.

A plot places its rows along x, splits them into series, and flags those that cannot be trusted.
Each step returns a new `Chart` on the same Axes. Then `marks` draws it, and `finish` explains it:

    chart = Chart(table, ax, "mean_wait_s").categories(["user"], size="jobs", top=12)
    chart = chart.flagged("attempts").colored(["cell"]).dodged()
    marks.points(chart, "mean_wait_s")
    marks.sizes(chart, "jobs")
    return chart.finish()
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.plots import layout, words
from trace_lib.plots.groups import ranked, require_rows, telling
from trace_lib.plots.notes import Caveats, caveats_of
from trace_lib.plots.style import COLORS_OF, MISSING_COLOR, Look, nth_look, subplots

FEW_JOBS = 10
# What the steps decide of each row, beside its place `_x`. The underscores keep these columns
# apart from those of a user's table.
_UNDECIDED = {"_series": 0, "_width": 0.8, "_base": 0.0, "_star": False, "_few": False}
_SHORT_TIERS = {"production": "prod.", "monitoring": "monit."}


class Chart:
    """The rows of `table` that have all of `columns`, to be drawn on `ax` or on a new figure.

    `shows` names something that the table counts as left out, but that this plot draws.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        ax: Axes | None,
        *columns: str,
        width: str = "column",
        shows: str = "",
    ) -> None:
        @cache  # The figure is made at the first need, so a plot that refuses a table leaves none.
        def axes() -> Axes:
            own: Axes = ax or subplots(width=width)[1]
            caveats_of(layout.figure_of(own)).add(table).drawn |= {shows} - {""}
            return own

        rows = require_rows(table, *columns) if columns else table
        self.table, self._axes = table, axes
        self.rows = rows.reset_index(drop=True).assign(**_UNDECIDED)
        self.rows.attrs = {}
        self.keys: list[str] = []  # The columns that name a row in a caption.
        self.looks: dict[int, Look] = {0: nth_look(0, "")}
        self.legend_title = ""
        self.few_means = f"{FEW_JOBS} jobs"

    @property
    def ax(self) -> Axes:
        return self._axes()

    @property
    def x(self) -> pd.Series:
        return self.rows["_x"]

    @property
    def color(self) -> str:
        return str(self.look()["color"])

    def look(self, **changes: Any) -> Look:
        """The look of a chart of one series, with any changes."""
        return next(iter(self.looks.values())) | changes

    def __getitem__(self, column: str) -> pd.Series:
        return self.rows[column]

    def __contains__(self, column: str) -> bool:
        return column in self.rows

    def __iter__(self) -> Iterator["Chart"]:
        """A chart for each series, in the order of the legend."""
        for number, rows in self.rows.groupby("_series"):
            yield self._with(rows=rows, looks={number: self.looks[number]})

    # Reading rows

    def column(self, *names: str) -> pd.Series:
        """The first of these columns that the rows have, as floats, or else NaN for each row."""
        name = next((name for name in names if name in self), None)
        return self[name].astype(float) if name else pd.Series(float("nan"), self.rows.index)

    def has_interval(self, value: str) -> bool:
        return bool(self.column(f"{value}_low").notna().any())

    def place_total(self, column: str) -> pd.Series:
        """For each row, the column's sum over the rows at its place."""
        return self.column(column).groupby(self.x).transform("sum", min_count=1)

    def groups_within_cells(self) -> pd.Series:
        """A number for each cell's each `_group`, with the cells in the table's order."""
        rows = self.rows.sort_index()
        cells = pd.factorize(rows["cell"])[0] if "cell" in rows else rows["_group"] * 0
        return rows.groupby([cells, "_group"]).ngroup()

    def series_total(self, column: str) -> pd.Series:
        """For each row, the column's sum over the row's series, or NaN without the column."""
        return self.column(column).groupby(self["_series"]).transform("sum", min_count=1)

    # Choosing and reshaping rows

    def where(self, chosen: Any) -> "Chart":
        return self._with(rows=self.rows.loc[chosen])

    def assign(self, **columns: Any) -> "Chart":
        return self._with(rows=self.rows.assign(**columns))

    def with_rows(self, rows: pd.DataFrame) -> "Chart":
        """Other rows in place of these, as one series with the chart's first look."""
        return self._with(rows=rows.assign(**_UNDECIDED), looks={0: self.look()})

    def totals(self, *columns: str) -> "Chart":
        """A row for each place, with the sums of the columns."""
        return self.with_rows(self.rows.groupby("_x")[list(columns)].sum(min_count=1).reset_index())

    def with_interval(self, value: str, source: str, times: Any = 1) -> "Chart":
        """The interval of the column `source`, `times` a factor, as that of `value`."""
        ends = {value + end: self.column(source + end) * times for end in ("_low", "_high")}
        return self.assign(**ends)

    def melted(self, part: str, columns: Mapping[str, str]) -> "Chart":
        """A row for each of the `columns`, with its name in `part` and its number in `value`.

        Columns that are absent or all zero get none. A star is of a whole row, and is dropped.
        """
        pieces = [
            self.rows.rename(
                columns={column + end: f"value{end}" for end in ("", "_low", "_high")}
            ).assign(**{part: name}, _star=False)
            for name, column in columns.items()
            if column in self and self[column].any()
        ]
        none = self.rows[:0].assign(**{part: ""}, value=0.0)
        return self._with(rows=pd.concat(pieces or [none], ignore_index=True))

    def largest(
        self, keys: Sequence[str], size: str, top: int, *, rest: str = "not drawn"
    ) -> "Chart":
        """The groups that `ranked` shows, numbered in `_group`. A note tells of the `rest`."""
        if not keys:
            return self.assign(_group=0)
        places, sizes = ranked(self.rows, keys, size, top)
        if hidden := len(sizes) - places.nunique():
            by, which = words.words_of(keys), "smaller" if size in self else "more"
            caption = f"Of {len(sizes):,} groups by {by}, {hidden:,} are {rest}"
            if sizes.sum():
                share, of = sizes.iloc[-hidden:].sum() / sizes.sum(), size.replace("_", " ")
                caption += f". They are the smallest, and hold {share:.1%} of the {of}"
            face = f"{hidden:,} {which} groups by {by} {rest}"
            self.note(face + self.in_panel(), f"{caption}{self.in_panel()}.")
        rows = self.rows.assign(_group=places).dropna(subset="_group").astype({"_group": int})
        return self._with(rows=rows.sort_values("_group", kind="stable"))

    # Placing rows

    def at(self, x: Any, *keys: str) -> "Chart":
        """The rows at these places. The columns `keys` name a place in a caption."""
        return self._with(rows=self.rows.assign(_x=x), keys=[*self.keys, *keys])

    def categories(self, keys: Sequence[str], size: str, top: int) -> "Chart":
        """The largest groups of `keys` along the x axis, under their names."""
        chart = self.largest(keys, size, top if len(keys) == 1 else 2 * top)
        ax, labels = self.ax, words.labels(chart.rows.drop_duplicates("_group"), keys)
        if not layout.fit_across(ax, labels):
            labels = [_SHORT_TIERS.get(label, label) for label in labels]
        rotation = 0 if layout.fit_across(ax, labels) else 90
        ax.set_xticks(range(len(labels)), labels, rotation=rotation)
        ax.set(xlim=(-0.6, len(labels) - 0.4), xlabel=words.heading(keys))
        return chart.at(chart["_group"].astype(float), *keys)

    def dodged(self, width: float = 0.8) -> "Chart":
        """The series side by side, within this width of their rows' places."""
        numbers, series = pd.factorize(self["_series"], sort=True)
        step = min(width / max(len(series), 1), 0.5)
        return self.assign(_x=self.x + (numbers - (len(series) - 1) / 2) * step, _width=step)

    def stacked(self, value: str) -> "Chart":
        """Each series on top of those before it."""
        rows = self.rows.sort_values("_series", kind="stable")
        heights = rows[value].astype(float).fillna(0)
        return self.assign(_base=heights.groupby(rows["_x"]).cumsum() - heights)

    # Splitting rows into series

    def colored(
        self, keys: Sequence[str], size: str = "", top: int = 12, *, rest: str = "not drawn"
    ) -> "Chart":
        """A series for each of the largest groups of `keys`, in every cell if `cell` is a key."""
        keys = telling(self.rows, keys)
        groups = [key for key in keys if key != "cell"]
        chart = self.largest(groups, size, top, rest=rest)
        numbers = chart.groups_within_cells() if "cell" in keys else chart["_group"]
        rows = chart.rows.assign(_series=numbers).sort_index()
        firsts = rows.drop_duplicates("_series")
        labels = zip(firsts["_series"], words.labels(firsts, keys), strict=True)
        looks = {number: _look_of_group(keys, number, label) for number, label in labels}
        title = "" if len(groups) == 1 and groups[0] in COLORS_OF else words.heading(groups)
        return self._with(rows=rows, looks=looks, keys=[*self.keys, *keys], legend_title=title)

    def split(self, key: str, own: Mapping[Any, Look] | None = None) -> "Chart":
        """A series for every value of `key`: first those with their `own` look, then the others."""
        own, present = own or {}, self[key].sort_index().unique().tolist()
        others = [name for name in present if name not in own]
        names = pd.Index([*(name for name in own if name in present), *others], dtype=object)
        looks = [nth_look(0, words.plain(name)) | own[name] for name in own if name in present]
        looks += [nth_look(number, words.plain(name)) for number, name in enumerate(others)]
        rows = self.rows.assign(_series=names.get_indexer(self[key].astype(object)))
        return self._with(rows=rows, looks=dict(enumerate(looks)))

    def styled(self, **look: Any) -> "Chart":
        return self._with(looks={number: own | look for number, own in self.looks.items()})

    # Saying how far rows can be trusted

    def starred(self, of: str, job: str = "largest_job", *, where: Any = True) -> "Chart":
        """A star for the rows `of` which the job in the column `job` holds over half.

        The caption names each such job. `where` keeps stars off marks too small to matter.
        """
        shares = self.column(f"{job}_share", f"{job}_fraction")
        shares = (shares * pd.Series(where, shares.index)).astype(float)
        most = self.rows[shares > 0.5].sort_values("_series", kind="stable")
        keys = [key for key in dict.fromkeys(self.keys) if key != "cell"]
        if "cell" in self and len(self._caveats.cells) > 1 and not self.in_panel():
            keys.append("cell")
        jobs = [words.name_of(job, id) for id in most[job]] if job in self else [""] * len(most)
        places = words.places(most, keys)
        for name, share, place in zip(jobs, shares[most.index], places, strict=True):
            percent = "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"
            named = self._caveats.jobs.setdefault(name, {}).setdefault(of, [])
            named.append(f"{place}{self.in_panel()} ({percent})")
        return self.assign(_star=self["_star"] | (shares > 0.5))

    def few(self, count: pd.Series, least: int = FEW_JOBS, of: str = "jobs") -> "Chart":
        """A flag for the rows whose `count` of jobs, or `of` something else, is too small."""
        rows = self.rows.assign(_few=self["_few"] | (count.astype(float) < least))
        return self._with(rows=rows, few_means=f"{least} {of}")

    def flagged(self, of: str, job: str = "largest_job", *, where: Any = True) -> "Chart":
        """Both `starred` and `few`, by the rows' `jobs` or else by their count `of` something."""
        return self.starred(of, job, where=where).few(self.column("jobs", of))

    def counted(self, counts: pd.Series, of: str, caption: str = "") -> "Chart":
        """Each series with its first row's count, and any star, in the legend."""
        looks = {}
        for one in self:
            count, star = counts[one.rows.index[0]], "*" * int(one["_star"].any())
            brackets = f" ({words.short_count(count)})" if pd.notna(count) else ""
            looks[one["_series"].iloc[0]] = one.look(label=one.look()["label"] + brackets + star)
        self.note(f"In brackets: {of}", caption or f"The legend counts each curve's {of}.")
        return self._with(looks=looks)

    def note(self, face: str, caption: str = "") -> None:
        """Explain a mark, in a few words on the figure's `face` and in a sentence of its `caption`.

        Without a sentence, the caption repeats the words.
        """
        self._caveats.marks.setdefault(face, {})[caption] = None

    def note_unit(self) -> None:
        """Say so if amounts are fractions of the largest machine, or are in several units."""
        if (unit := words.unit_of(self.table, "cpu")) == words.RELATIVE_UNIT:
            self.note("Largest machine = 1", "Amounts are in units of the trace's largest machine.")
        elif unit == words.MIXED_UNITS:
            caption = "Amounts are in each cell's own unit, and do not compare."
            self.note("Units differ by cell", caption)

    def in_panel(self) -> str:
        """Words such as " in cell a" for a note that holds for one panel, or "" for a lone one."""
        title = self.ax.get_title().replace("\n", ", ").replace(r"\$", "$")
        return f" in {title[:1].lower()}{title[1:]}" if title else ""

    def finish(self, *, legend: bool = True) -> Axes:
        """Add the legend and the caveats, and make the figure tall enough for them."""
        if legend:
            layout.legend_above(self.ax, self.legend_title)
        layout.make_room(self.ax)
        layout.write_caveats(layout.figure_of(self.ax))
        return self.ax

    @property
    def _caveats(self) -> Caveats:
        return caveats_of(layout.figure_of(self.ax))

    def _with(self, **changes: Any) -> "Chart":
        chart = copy.copy(self)
        vars(chart).update(changes)
        return chart


def _look_of_group(keys: list[str], number: int, label: str) -> Look:
    """A tier or an outcome looks the same in every figure, and what is unknown is grey."""
    if len(keys) == 1 and label in (colors := COLORS_OF.get(keys[0], {})):
        return nth_look(list(colors).index(label), label) | {"color": colors[label]}
    if len(keys) == 1 and label in ("unknown", words.name_of(keys[0], None)):
        return {"color": MISSING_COLOR, "marker": "X", "label": label}
    return nth_look(number, label)
