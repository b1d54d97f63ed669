"""What a table is about: its cells, selection and options, and the buckets that they come to."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
import pyarrow as pa

from trace_lib.errors import InputError, MissingDataError, check_choice, check_count, warn
from trace_lib.history.cells import StoredCell
from trace_lib.history.clock import hour_zero
from trace_lib.history.log_views import views_of
from trace_lib.history.opening import StoreLike, open_store
from trace_lib.history.periods import window_of
from trace_lib.history.reading import check_selection, prepare
from trace_lib.history.selection import Selection
from trace_lib.history.store import Store
from trace_lib.history.views import tables_behind, views_read_by
from trace_lib.parallel import map_reduce
from trace_lib.parallel.resources import cores
from trace_lib.query.buckets import Bucket, BucketQueries, open_parts, run_queries
from trace_lib.query.grouping import LIKE_TIERS, Key
from trace_lib.query.options import Bins, By, Options, Pool, checked_ci, checked_edges, names_in
from trace_lib.query.shuffle import Pieces
from trace_lib.store.database import Connection

_ROWS_BEFORE_MERGING = 2**20


class Scope:
    """The cells that a table is about, the label of each in the result, and what it must say.

    `needs` are as for `require`. While a table is made, it adds to the `notes` of each cell, to
    what was `left_out` of each label, and to any further `attrs`. `finished` hands them on.
    """

    def __init__(
        self, store: StoreLike, needs: Sequence[str | tuple[str, ...]], **options: Unpack[Options]
    ) -> None:
        if unknown := options.keys() - Options.__annotations__:
            choices = ", ".join(["by", *Options.__annotations__])
            raise TypeError(
                f"This table has no option {min(unknown)!r}. All tables take: {choices}."
            )
        self.engine, self._pool = options.get("engine"), options.get("pool", False)
        self.ci, self.seed = checked_ci(options.get("ci")), options.get("seed", 0)
        check_count("seed", self.seed, 0)
        self.compat = bool(options.get("compat"))
        self.cells = _selected(open_store(store), options)
        self.tables: list[str] = []
        self.notes: dict[str, list[str]] = {cell.name: [] for cell in self.cells}
        self.left_out: dict[str, dict[str, int]] = {}
        self.attrs: dict[str, Any] = {}
        # By the name of the table, then by cell: scratch files, and the depth of their groups.
        self.shuffled: dict[str, dict[str, tuple[list[Path], int]]] = {}
        self.require(*needs)

    # The cells.

    def require(self, *needs: str | tuple[str, ...]) -> None:
        """Leave out the cells that lack one of `needs`: a stored table, or any of a tuple."""
        choices = [(need,) if isinstance(need, str) else need for need in needs]
        self.tables += [table for tables in choices for table in tables]
        for cell in self.cells:
            cell.warn_of_limits([table for tables in choices for table in tables])
        self.leave_out(
            {
                cell.name: str(cell.missing(tables[0]))
                for cell in self.cells
                for tables in reversed(choices)
                if not any(map(cell.has, tables))
            }
        )

    def leave_out(self, reasons: Mapping[str, str]) -> None:
        """Go on without these cells, and say why. If none is left, that is an error."""
        self.cells = [cell for cell in self.cells if cell.name not in reasons]
        if not self.cells:
            raise MissingDataError(" ".join(list(reasons.values())[:4]))
        for reason in reasons.values():
            warn(f"{reason} It is left out.")
        self.labels = _labels(self.cells, self._pool)

    def also(self, table: str, otherwise: str, spared: Collection[StoredCell] = ()) -> None:
        """Read `table` where there is one. Other cells, unless `spared`, are warned `otherwise`."""
        for cell in self.cells:
            if cell.has(table) and table not in self.tables:
                cell.warn_of_limits([table])
            elif not cell.has(table) and cell not in spared:
                warn(f"{cell.missing(table)} Without it, {otherwise}.")
        self.tables = list(dict.fromkeys([*self.tables, table]))

    def labels_without(self, table: str) -> list[str]:
        """The labels that hold a cell which lacks this table."""
        return [self.labels[cell.name] for cell in self.cells if not cell.has(table)]

    @property
    def resources(self) -> tuple[str, ...]:
        has_gpus = any("gpu" in cell.record.profile.units for cell in self.cells)
        return ("cpu", "memory", "gpu") if has_gpus else ("cpu", "memory")

    def warn_of_missing_start(self) -> None:
        for cell in self.cells:
            if not cell.has_start:
                warn(
                    f"Cell {cell.name} lacks the start of its trace. Tasks that were already "
                    "running are invisible, so machines look emptier than they were."
                )

    # The grouping.

    def default(self, by: By) -> list[str]:
        """Where no cell has tiers, priorities say little, and a partition or a queue stands in."""
        profiles = [cell.record.profile for cell in self.cells]
        if by not in ("priority", "tier") or any(profile.tiers for profile in profiles):
            return names_in(by)
        stated = {name for profile in profiles for name in profile.attributes}
        return [name for name in LIKE_TIERS if name in stated][:1]

    def keys(
        self,
        by: By,
        bins: Bins = None,
        traits: Mapping[str, Key] = {},
        columns: Sequence[str] = (),
        of_jobs: bool = True,
    ) -> list[Key]:
        """The grouping that `by` names, from `traits`, attributes and further `columns`.

        `bins` are for the last that takes them: a trait with edges, `begin_h`, or such a column.
        """
        names = [name for name in names_in(by) if name != "cell"]
        known = [*traits, *(self.cells[0].attributes if of_jobs else ())]
        for name in names:
            check_choice("grouping", name, dict.fromkeys([*known, *columns]))
        for cell in self.cells:
            cell.warn_of_lost_attributes(names)
        keys = {name: traits.get(name, Key(name)) for name in names}
        if edges := checked_edges(bins):
            binned = [n for n, key in keys.items() if key.edges or n == "begin_h" or n not in known]
            if not binned:
                raise InputError(
                    f"Rows by {', '.join(names) or 'cell'} are not binned. Leave out the bins."
                )
            keys[binned[-1]] = replace(keys[binned[-1]], edges=edges)
        whole_hours = Key("begin_h", "floor(begin_h)")
        return [whole_hours if key == Key("begin_h") else key for key in keys.values()]

    # The work.

    def buckets(self, views: list[str]) -> list[Bucket]:
        """Every bucket of every cell. A view of a table that a cell lacks is empty."""
        prepare(self.cells, views, self.engine)
        buckets = []
        for cell in self.cells:
            depth = cell.depth(tables_behind(views))
            place = cell.name, self.labels[cell.name], cell.store
            clock = hour_zero(cell.record), window_of(cell.record)
            for index in range(2**depth):
                queries = {view: views_of(cell, depth, index).sql(view) for view in views}
                buckets.append(Bucket(*place, index, queries, cell.selection, *clock))
                for name, of_cell in self.shuffled.items():
                    paths, coarser = of_cell[cell.name]
                    group = index >> max(0, depth - coarser)
                    buckets[-1].shuffled[name] = Pieces(paths, coarser, group)
        return buckets

    def per_bucket(self, **queries: str) -> dict[str, pa.Table]:
        """Run each query on every bucket. Each result gains `cell`, the label of its bucket."""
        return self.run(BucketQueries(queries))

    def gathered(self, **queries: str) -> AbstractContextManager[Connection]:
        """A database on this machine, with a table for each result of `per_bucket`."""
        return open_parts(self.per_bucket(**queries))

    def run(
        self, work: BucketQueries, merges: Mapping[str, str] | None = None
    ) -> dict[str, pa.Table]:
        """As `per_bucket`. A result that grows large is shortened on the way by its merge.

        A merge is SQL that adds up the rows of `parts`, and keeps their columns.
        """
        buckets = self.buckets(views_read_by(" ".join([work.setup, *work.queries.values()])))
        work.threads = max(1, min(4, cores() // len(buckets)))

        def combine(*results: dict[str, pa.Table]) -> dict[str, pa.Table]:
            parts = {name: _stacked([result[name] for result in results]) for name in results[0]}
            for name, merge in (merges or {}).items():
                if len(parts[name]) > _ROWS_BEFORE_MERGING:
                    with open_parts({"parts": parts[name]}) as connection:
                        parts[name] = connection.sql(merge).to_arrow_table()
            return parts

        parts: dict[str, pa.Table] = self.map(run_queries, buckets, work, combine)
        return parts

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
            needs={cell.store for cell in self.cells},
            releases_gil=True,
        )

    # What the table must say.

    def note(self, text: str, label: str | None = None) -> None:
        """Add a note to every cell, or to those with a label."""
        for cell in self.cells:
            if label in (None, self.labels[cell.name]):
                self.notes[cell.name].append(text)

    def count_left_out(self, what: str, counts: Mapping[str, int]) -> None:
        """Record how many of `what` were left out of each label."""
        for label, count in counts.items():
            if count:
                self.left_out.setdefault(label, {})[what] = int(count)

    def finished(self, table: pd.DataFrame, keys: Iterable[Key] = ()) -> pd.DataFrame:
        """The table as users get it: in the order of the cells, with all that it must say."""
        of_label = {self.labels[cell.name]: cell.record for cell in self.cells}
        table = with_origins(table, {label: cell.origin for label, cell in of_label.items()})
        notes: dict[str, list[str]] = {label: [] for label in of_label}
        for cell in self.cells:
            known = notes[self.labels[cell.name]]
            known += [n for n in cell.notes(self.tables) + self.notes[cell.name] if n not in known]
        table.attrs = {
            "by": [key.column for key in keys],
            "where": str(self.cells[0].selection) * (self.tables != ["machine_events"]),
            "ci": self.ci,
            "compat": self.compat,
            "notes": notes,
            "left_out": self.left_out,
            "units": {label: dict(cell.profile.units) for label, cell in of_label.items()},
            **self.attrs,
        }
        return table


def with_origins(table: pd.DataFrame, origins: Mapping[str, str | None]) -> pd.DataFrame:
    """Add `origin`, and put the cells in the order given, each keeping the order of its rows."""
    order = {label: place for place, label in enumerate(origins)}
    table = table.sort_values("cell", key=lambda cell: cell.map(order), kind="stable")
    return table.assign(origin=table["cell"].map(origins)).reset_index(drop=True)


def _stacked(tables: list[pa.Table]) -> pa.Table:
    """An id that is a number in one cell and text in another becomes text."""
    texts = {field.name for table in tables for field in table.schema if field.type == pa.string()}
    schemas = (
        pa.schema(f.with_type(pa.string()) if f.name in texts else f for f in table.schema)
        for table in tables
    )
    return pa.concat_tables(map(pa.Table.cast, tables, schemas), promote_options="permissive")


def _selected(store: Store, options: Options) -> list[StoredCell]:
    """The chosen cells. The selection is checked once, on those alone, unless it already was."""
    where, cells = options.get("where"), options.get("cells")
    conditions = [
        c for c in (where if isinstance(where, list | tuple) else [where]) if c is not None
    ]
    selection = reduce(Selection.and_condition, conditions, store.selection)
    selected = Store(store.paths, selection).select(cells, bool(options.get("compat")))
    if selection and (cells or selection is not store.selection):
        check_selection(selected)
    return selected


def _labels(cells: list[StoredCell], pool: Pool) -> dict[str, str]:
    if pool not in (True, False, "year"):
        raise InputError(f"pool must be True, False or 'year', not {pool!r}.")
    if not pool:
        return {cell.name: cell.name for cell in cells}
    kinds = {cell.name: f"{cell.record.profile.name} {cell.record.origin}" for cell in cells}
    if len(set(kinds.values())) > 1 and pool != "year":
        raise InputError(
            f"Cannot pool {' with '.join(sorted(set(kinds.values())))} data: priorities and units "
            "differ. Compare the cells side by side, choose some with --cell, or pool each trace "
            "apart with --pool-by-year (pool='year')."
        )
    for kind in set(kinds.values()):
        records = [cell.record for cell in cells if kinds[cell.name] == kind]
        if len({record.sampling_fraction for record in records}) > 1:
            raise InputError(
                "Cannot pool cells sampled at different fractions: they weigh unequally."
            )
        units = {unit for record in records for unit in record.profile.units.items()}
        if len(units) > len(dict(units)):
            raise InputError("Cannot pool cells whose amounts are in different units.")
    if pool != "year":
        return dict.fromkeys(kinds, "all")
    return {name: f"all {kind.removesuffix(' real')}" for name, kind in kinds.items()}
