"""What a table is about: its cells, selection and options, and the buckets that they come to."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from trace_lib.errors import InputError, MissingDataError, check_choice, check_count
from trace_lib.formats.schema import TOLERANCE
from trace_lib.history.caveats import Caveat, Kind
from trace_lib.history.cells import StoredCell
from trace_lib.history.clock import clock_of, date_of, hour_zero
from trace_lib.history.coverage import Gap, coverage_of
from trace_lib.history.opening import StoreLike, open_store
from trace_lib.history.periods import EVENT_TABLES, Span
from trace_lib.history.pooling import Pool, labels_of
from trace_lib.history.reading import check_selection, prepare
from trace_lib.history.selection import Selection
from trace_lib.history.store import Cells, Store
from trace_lib.history.views import tables_behind, views_of
from trace_lib.parallel import Engine, map_reduce
from trace_lib.query.buckets import Bucket, BucketQueries, open_parts, run_queries
from trace_lib.query.grouping import LIKE_TIERS, Bins, By, Key, checked_edges, names_in
from trace_lib.query.intervals import checked_ci
from trace_lib.store.database import Connection, identifier, literal
from trace_lib.store.segments import parquet_sql

_ROWS_BEFORE_MERGING = 2**20


@dataclass
class Scope:
    """The cells that a table is about, and the options that all tables take: see `help(borg)`.

    A table tells it what it needs. `finish` then hands on the caveats, and what was left out.
    """

    store: StoreLike
    _: KW_ONLY
    where: str | list[str] | None = None
    ci: float | None = None
    resample: Literal["job", "user"] = "job"
    seed: int = 0
    cells: Cells = None
    pool: Pool = False
    compat: bool = False
    partial: bool = False
    engine: Engine | str | None = None

    def __post_init__(self) -> None:
        self.ci = checked_ci(self.ci)
        check_choice("resample", self.resample, ["job", "user"])
        check_count("seed", self.seed, 0)
        self.stored = self._select_cells()
        self.coverage = {cell.name: coverage_of(cell, self.engine) for cell in self.stored}
        self.labels: dict[str, str] = {}
        self.tables: set[str] = set()
        self.by: list[Key] = []
        self.counts_every_job = False
        self.tolerance = 1 if self.partial else TOLERANCE
        self.caveats: list[Caveat] = []
        self.notices: list[str] = []
        self.left_out: dict[str, dict[str, int]] = {}
        self.attrs: dict[str, Any] = {}

    def _select_cells(self) -> list[StoredCell]:
        """The selection is checked once, on the chosen cells alone, unless it already was."""
        store = open_store(self.store)
        conditions = self.where if isinstance(self.where, list | tuple) else [self.where]
        selection = reduce(Selection.and_condition, filter(None, conditions), store.selection)
        cells = Store(store.paths, selection).select(self.cells, bool(self.compat))
        if selection and (self.cells or selection is not store.selection):
            check_selection(cells)
        return cells

    def of_cells(self, cells: list[StoredCell]) -> "Scope":
        """The same scope with other cells. What it is told still reaches this one."""
        other = copy(self)
        other.stored = cells
        return other

    def require(self, *needs: str) -> None:
        """Go on without the cells that do not know all of this.

        `history.coverage` lists the needs. "events" are those of tasks, of jobs, or of both.
        """
        reasons = {}
        for cell in self.stored:
            events = [*filter(cell.has, EVENT_TABLES)] or ["task_events"]
            own = [one for need in needs for one in (events if need == "events" else [need])]
            if gap := next(filter(None, (self._gap(cell, need) for need in own)), None):
                reasons[cell.name] = gap.message(cell.name)
        self.tables.update(EVENT_TABLES if "events" in needs else (), needs)
        self.leave_out_cells(reasons)

    def leave_out_cells(self, reasons: Mapping[str, str]) -> None:
        """Go on without these cells, each for its reason. If none is left, that is an error."""
        self.stored = [cell for cell in self.stored if cell.name not in reasons]
        if not self.stored:
            raise MissingDataError(" ".join(list(reasons.values())[:4]))
        self.notices += [f"{reason} The cell is left out." for reason in reasons.values()]
        if reasons or not self.labels:
            self.labels = labels_of(self.stored, self.pool)

    def labels_without(self, need: str) -> list[str]:
        """The labels that hold a cell which does not know this. Some of their columns are empty."""
        self.tables.add(need)
        gaps = {cell.name: gap for cell in self.stored if (gap := self._gap(cell, need))}
        self.notices += [gap.message(name) for name, gap in gaps.items() if gap.caveat]
        return [self.labels[name] for name in gaps]

    def _gap(self, cell: StoredCell, need: str) -> Gap | None:
        for gap in self.coverage[cell.name].gaps(need):
            if not (self.partial and gap.caveat):
                return gap
            self.caveats.append(Caveat("partial", gap.caveat, cell.name))
        return None

    def leave_out_survivors(self) -> None:
        """Of the jobs from before its window an export holds only the long ones: a bias."""
        spans = {cell.name: self.coverage[cell.name].submitted_in for cell in self.stored}
        cut = [cell for cell in self.stored if spans[cell.name] and not cell.submitted_in]
        if self.partial:
            self.note_survivors()
        elif cut:
            rows = f"jobs ANTI JOIN {spans_sql(spans)} ON begin_time BETWEEN opens AND closes"
            self.count_rows("jobs submitted outside the log's window", rows, cut)
            self.stored = [replace(cell, submitted_in=spans[cell.name]) for cell in self.stored]
            for cell in cut:
                ends = spans[cell.name][0][0], spans[cell.name][-1][1]
                since, until = (f"{date_of(cell.record, time):%Y-%m-%d %H:%M}" for time in ends)
                text = f"jobs submitted from {since} to {until}"
                self.caveats.append(Caveat("period", text, cell.name))

    def note_survivors(self) -> None:
        text = "with the long jobs from before the log's window"
        cut = [cell.name for cell in self.stored if self.coverage[cell.name].submitted_in]
        self.caveats += [Caveat("period", text, name) for name in cut]

    def spans(self, table: str) -> dict[str, list[Span]]:
        """The time that one table covers in each cell."""
        return {cell.name: self.coverage[cell.name].spans(table) for cell in self.stored}

    @property
    def resources(self) -> tuple[str, ...]:
        has_gpus = any("gpu" in cell.record.profile.units for cell in self.stored)
        return ("cpu", "memory", "gpu") if has_gpus else ("cpu", "memory")

    def group(
        self, by: By, bins: Bins = None, traits: Mapping[str, Key] = {}, of_jobs: bool = True
    ) -> list[Key]:
        """Set the grouping that `by` names, from `traits` and attributes.

        `bins` are for the last that takes them. Where no cell has tiers, each one's partition or
        queue stands in for "tier".
        """
        names = [name for name in names_in(by) if name != "cell"]
        known = [*traits, *(self.stored[0].attributes if of_jobs else ())]
        for name in names:
            check_choice("grouping", name, dict.fromkeys(known))
        special = {"tier": self.like_tiers(), **traits}
        keys = {key.column: key for n in names if (key := special.get(n, Key(n)))}
        if edges := checked_edges(bins):
            with_values = {key.column for key in traits.values() if key.edges or key.value}
            binned = [column for column in keys if column in {*with_values, "begin_h"}]
            if not binned:
                raise InputError(
                    f"Rows by {', '.join(names) or 'cell'} are not binned. Leave out the bins."
                )
            keys[binned[-1]] = replace(keys[binned[-1]], edges=edges)
        whole_hours = Key("begin_h", "floor(begin_h)")
        self.by = [whole_hours if key == Key("begin_h") else key for key in keys.values()]
        return self.by

    def like_tiers(self) -> Key | None:
        profiles = [cell.record.profile for cell in self.stored]
        if any(profile.tiers for profile in profiles):
            return Key("tier")
        own = {next((name for name in LIKE_TIERS if name in p.attributes), "") for p in profiles}
        names = [name for name in LIKE_TIERS if name in own]
        if len(names) > 1:
            return Key("_or_".join(names), f"coalesce({', '.join(map(identifier, names))})")
        return Key(names[0]) if names else None

    def buckets(self, views: list[str], whole_cell: bool = False) -> list[Bucket]:
        """Every bucket of every cell. A view of a table that a cell lacks is empty."""
        prepare(self.stored, views, self.engine)
        buckets = []
        for cell in self.stored:
            depth = 0 if whole_cell else cell.depth(tables_behind(views))
            macros = self._macros(cell)
            for index in range(2**depth):
                queries = {view: views_of(cell, depth, index).sql(view) for view in views}
                for view, files in cell.further_views.items():
                    queries[view] = f"FROM {parquet_sql([files[index * len(files) >> depth]])}"
                buckets.append(
                    Bucket(cell.name, cell.store, index, queries, cell.selection, macros)
                )
        return buckets

    def _macros(self, cell: StoredCell) -> str:
        """`clipped(time)` holds a time inside the window. Pooled cells can share a job's id."""
        label, (opens, closes) = self.labels[cell.name], cell.window
        prefix = literal(f"{cell.name}/" if label != cell.name else "")
        return f"""
            CREATE TEMP MACRO cell_name() AS {literal(cell.name)};
            CREATE TEMP MACRO cell_label() AS {literal(label)};
            CREATE TEMP MACRO job_hash(job) AS md5_number_lower(concat({prefix}, job));
            CREATE TEMP MACRO hour_zero() AS {hour_zero(cell.record)}::BIGINT;
            CREATE TEMP MACRO clipped(t) AS greatest({opens}, least({closes}, t));"""

    def per_bucket(self, **queries: str) -> dict[str, pa.Table]:
        """Run each query on every bucket. Each result gains `cell`, the label of its bucket."""
        return self.run(BucketQueries(queries))

    def gathered(self, **queries: str) -> AbstractContextManager[Connection]:
        """A database on this machine, with a table for each result of `per_bucket`."""
        return open_parts(self.per_bucket(**queries))

    def run(self, work: BucketQueries, merges: Mapping[str, str] = {}) -> dict[str, pa.Table]:
        """As `per_bucket`. A result that grows large is shortened on the way by its merge.

        A merge is SQL that adds up the rows of `parts`, and keeps their columns.
        """

        def combine(*results: dict[str, pa.Table]) -> dict[str, pa.Table]:
            parts = {name: _stacked([result[name] for result in results]) for name in results[0]}
            for name, merge in merges.items():
                if merge and len(parts[name]) > _ROWS_BEFORE_MERGING:
                    with open_parts({"parts": parts[name]}) as connection:
                        parts[name] = connection.sql(merge).to_arrow_table()
            return parts

        return dict(self.map(run_queries, self.buckets(work.views, work.whole_cell), work, combine))

    def map(
        self, function: Any, units: Sequence[Any], shared: Any = None, combine: Any = None
    ) -> Any:
        """`map_reduce` on this scope's engine."""
        return map_reduce(
            function,
            units,
            combine,
            shared=shared,
            engine=self.engine,
            progress="Buckets" if len(units) > 8 else None,
            needs={cell.store for cell in self.stored},
            releases_gil=True,
        )

    def add_caveat(self, kind: Kind, text: str) -> None:
        self.caveats.append(Caveat(kind, text))

    def count_left_out(self, what: str, counts: Mapping[str, int]) -> None:
        """Record how many of `what` were left out of each label."""
        for label, count in counts.items():
            if count:
                self.left_out.setdefault(label, {})[what] = int(count)

    def count_rows(self, what: str, rows: str, cells: list[StoredCell]) -> None:
        """Record that these rows of some cells were left out."""
        if cells:
            parts = self.of_cells(cells).per_bucket(n=f"SELECT count(*) AS n FROM {rows}")["n"]
            self.count_left_out(what, parts.to_pandas().groupby("cell")["n"].sum())

    def count_jobs_without_events(self) -> None:
        """An excerpt has no event of a job that lives all through it, only those of its tasks."""
        cells = [cell for cell in self.stored if cell.record.has("task_events")]
        self.count_rows("jobs without job events", "known_jobs WHERE first_event IS NULL", cells)

    def finish(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table as users get it: in the order of the cells, with its origin and its scope."""
        records = {self.labels[cell.name]: cell.record for cell in self.stored}
        caveats = [c for cell in self.stored for c in self.coverage[cell.name].caveats(self.tables)]
        if self.stored[0].selection and self.tables & {*EVENT_TABLES, "task_usage"}:
            caveats.append(Caveat("where", " ".join(f"where {self.stored[0].selection}".split())))
        if self.compat:
            caveats.append(Caveat("compat", "the thesis's rules"))
        caveats = [
            caveat._replace(cell=caveat.cell and self.labels[caveat.cell])
            for caveat in [*caveats, *self.caveats]
            if caveat.cell is None or caveat.cell in self.labels
        ]
        if "cell" in table:
            table = with_origins(table, {label: cell.origin for label, cell in records.items()})
        table.attrs = {
            "by": [key.column for key in self.by],
            "ci": self.ci,
            "caveats": list(dict.fromkeys(caveats)),
            "left_out": self.left_out,
            "units": {label: dict(cell.profile.units) for label, cell in records.items()},
            "clocks": {label: clock_of(cell) for label, cell in records.items()},
            **self.attrs,
        }
        return table


def spans_sql(spans: Mapping[str, Sequence[Span]]) -> str:
    """A subquery for the spans of a bucket's cell, from `opens` to `closes`, with both ends."""
    rows = [f"({literal(name)}, {a}, {b})" for name, own in spans.items() for a, b in own]
    return f"""(
        SELECT opens::BIGINT AS opens, closes::BIGINT AS closes
        FROM (VALUES {", ".join(["(NULL, 0, 0)", *rows])}) AS spans(name, opens, closes)
        WHERE name = cell_name())"""


def with_origins(table: pd.DataFrame, origins: Mapping[str, str | None]) -> pd.DataFrame:
    """Add `origin`, and put the cells in the order given, each keeping the order of its rows."""
    codes, labels = pd.factorize(table["cell"])
    places = pd.Index(origins).get_indexer(labels)[codes]
    table = table.assign(origin=pd.Series([*origins.values()]).array.take(places))
    if (places[1:] < places[:-1]).any():
        table = table.iloc[places.argsort(kind="stable")]
    return table.reset_index(drop=True)


def _stacked(tables: list[pa.Table]) -> pa.Table:
    """An id that is a number in one cell and text in another becomes text."""
    texts = {field.name for table in tables for field in table.schema if field.type == pa.string()}
    schemas = (
        pa.schema(f.with_type(pa.string()) if f.name in texts else f for f in table.schema)
        for table in tables
    )
    return pa.concat_tables(map(pa.Table.cast, tables, schemas), promote_options="permissive")
