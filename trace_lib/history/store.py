"""The `Store` that users hold: its cells, its selection, and SQL across them."""

from __future__ import annotations

import hashlib
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import pandas as pd

from trace_lib.errors import InputError, MissingDataError, check_choice
from trace_lib.formats.schema import COLUMNS, HOUR
from trace_lib.history.caveats import ORIGINS_OPENED
from trace_lib.history.cells import StoredCell, open_cell
from trace_lib.history.coverage import coverage_of
from trace_lib.history.reading import check_selection, connect_to
from trace_lib.history.selection import ATTRIBUTES, Parameters, Selection
from trace_lib.history.sql_text import words_of
from trace_lib.history.timelines import of_job, of_machine
from trace_lib.history.views import MAIN_VIEWS, SOURCE_OF_VIEW, views_read_by
from trace_lib.store.database import first_line
from trace_lib.store.opening import read_manifest

Cells = str | Iterable[str] | None


class Store:
    """One or more stores, read as one. Get it from `open_store` or `ingest`.

    It holds only their paths and a selection, so it always shows what they hold now.
    """

    def __init__(self, paths: Sequence[Path], selection: Selection | None = None) -> None:
        self.paths = tuple(paths)
        self.selection = selection or Selection()
        for path in self.paths:
            sys.audit("trace_lib.open_store", str(path))
        ORIGINS_OPENED.update(cell.record.origin for cell in self._all())

    def __repr__(self) -> str:
        narrowed = f" where {self.selection}" if self.selection else ""
        return f"<Store of cells {', '.join(self.cell_names)}{narrowed}>"

    def _repr_html_(self) -> str | None:
        if not self.cell_names:
            return None
        summary = self.summary().style.hide().format(escape="html", precision=2, thousands=",")
        summary.format(str, subset=["year"], na_rep="")
        if self.selection:
            summary.set_caption(escape(f"The whole store. Tables select {self.selection}."))
        return str(summary.set_uuid("store").to_html())

    def __dir__(self) -> list[str]:
        return ["attributes", "cell_names", "job", "machine", "paths", "sql", "summary", "where"]

    @property
    def cell_names(self) -> list[str]:
        """Where two stores share a cell name, each has its folder's name in front: `run1/a`."""
        return [cell.name for cell in self._all() if any(map(cell.has, COLUMNS))]

    @property
    def attributes(self) -> list[str]:
        """The names that `where` and a table's `by` can use."""
        return list(self.select()[0].attributes)

    def summary(self) -> pd.DataFrame:
        """One row per cell: year, origin, hours spanned, rows per table, and rows dropped.

        It describes what is stored, whatever the selection.
        """

        def row(cell: StoredCell) -> dict[str, object]:
            record = cell.record
            return {
                "cell": cell.name,
                "year": record.profile.year,
                "origin": record.origin,
                "span_h": record.window and (record.window[1] - record.window[0]) / HOUR,
                **{name: record.tables[name].rows if record.has(name) else 0 for name in COLUMNS},
                "dropped": sum(sum(table.dropped.values()) for table in record.tables.values()),
                "sampling_fraction": record.sampling_fraction,
            }

        cells = self.select()
        table = pd.DataFrame(map(row, cells))
        records = table.pop("job_records")
        return (
            table.assign(job_records=records).astype({"year": "Int64"}) if records.any() else table
        )

    def content_digest(self) -> str:
        """Internal. It is equal for stores that were made from equal files, wherever they lie."""
        content: list[object] = []
        for cell in self._all():
            content += [cell.name, cell.record.profile, cell.record.sampling_fraction]
            for _, table in sorted(cell.record.tables.items()):
                written = [segment.checksum for segment in table.segments]
                content += sorted(
                    f"{s.sha256 or written} {s.settings}" for s in table.shards.values()
                )
        return hashlib.sha256(msgspec.json.encode(content)).hexdigest()

    def where(
        self,
        condition: str | list[str] | tuple[str, ...] | None = None,
        parameters: Parameters = None,
        /,
        **equal: Any,
    ) -> Store:
        """A narrower store, which copies no data and never cuts a history.

        A table of tasks selects tasks, and a table of jobs selects jobs with all their tasks. What
        a task found on its machine still counts every task. Conditions combine with AND.

        Parameters
        ----------
        condition
            DuckDB SQL on the `attributes`, or a list of such conditions. As in all SQL, an unknown
            value meets neither `user = 'x'` nor `user != 'x'`.
        parameters
            Values for each `?`, as a list, or for each `$name`, as a dict.
        **equal
            An attribute, and its value or a list of values. None stands for unknown.

        Examples
        --------
        >>> import trace_lib as tl
        >>> low = tl.open_store().where("job != ?", [7]).where(tier=["free", "batch"])
        """
        selection = self.selection
        for text in condition if isinstance(condition, list | tuple) else [condition]:
            if text is not None:
                selection = selection.and_condition(text, parameters)
        for name, value in equal.items():
            check_choice("attribute", name, self.attributes)
            selection = selection.and_equal(name, value)
        if selection is self.selection:
            return self
        narrower = Store(self.paths, selection)
        check_selection(narrower.select())
        return narrower

    def sql(
        self,
        query: str,
        parameters: Sequence[Any] | dict[str, Any] | None = None,
        *,
        cells: Cells = None,
        compat: bool = False,
        partial: bool = False,
        **frames: pd.DataFrame,
    ) -> pd.DataFrame:
        """Run DuckDB SQL on this machine, and return the result.

        Parameters
        ----------
        query
            It can read `jobs`, `tasks`, `attempts`, `requests` and `usage`, the rows as ingested
            in `task_events`, `job_events`, `machine_events` and `task_usage`, and the other views
            in docs/tables.md. Each has `cell` and `origin`. Times are microseconds.
        parameters
            Values for each `?` or `$name`.
        cells
            The cells to read. The default is all.
        compat
            Take the last termination as the outcome, whatever follows it, as the thesis does.
        partial
            Read histories even where they are broken, as in some of a 2019 cell's shards.
        **frames
            DataFrames of your own, which the query reads under these names.

        Examples
        --------
        >>> import pandas as pd, trace_lib as tl
        >>> prices = pd.DataFrame({"tier": ["free", "batch"], "price": [0, 1]})
        >>> query = "SELECT tier, sum(price) FROM tasks JOIN prices USING (tier) GROUP BY tier"
        >>> bill = tl.open_store().sql(query, prices=prices)
        """
        selected = self.select(cells, compat)
        words = words_of(query)
        if taken := {name.lower() for name in frames} & SOURCE_OF_VIEW.keys():
            raise InputError(f"{min(taken)} is a view of the store. Give your table another name.")
        for view in views_read_by(query):
            _check_view(selected, view, partial)
        # A word that names a view may be only a column's name, which costs no more than a view.
        with connect_to(selected, [view for view in SOURCE_OF_VIEW if view in words]) as connection:
            try:
                for name, frame in frames.items():
                    connection.register(name, frame)
                return connection.execute(query, parameters).df()
            except duckdb.CatalogException as error:
                raise InputError(
                    f"{first_line(error)} The views are: {', '.join(MAIN_VIEWS)}."
                ) from None
            except (duckdb.OutOfMemoryException, duckdb.InterruptException):
                raise
            except duckdb.Error as error:
                raise InputError(str(error)) from None

    def job(self, job: int | str, *, cell: str | None = None) -> pd.DataFrame:
        """The events of one job and of its tasks, in their true order, whatever the selection.

        `time_s` is seconds since the trace opened: -inf before the window, and inf after it. The
        job's own events have no `task`. Repeated events count once. A job log has only the events
        of the tasks, with their `date`, owner, `time_limit_s` and the source's own `state`.

        Parameters
        ----------
        job
            The job's id.
        cell
            Its cell, if several have that id.

        Examples
        --------
        >>> from trace_lib import borg, open_store
        >>> top = borg.top_jobs(n=1).iloc[0]
        >>> events = open_store().job(top["job"], cell=top["cell"])
        """
        return of_job(Store(self.paths).select(cell), job)

    def machine(self, machine: int | str, *, cell: str | None = None) -> pd.DataFrame:
        """One machine's events, and the start and the end of each attempt that ran on it.

        The columns are those of `job`. The machine's own events have no `job`, and their `cpu` and
        `memory` are its capacity. The selection is ignored.

        Parameters
        ----------
        machine
            The machine's id.
        cell
            Its cell, if several have that id.
        """
        return of_machine(Store(self.paths).select(cell), machine)

    def select(self, cells: Cells = None, compat: bool = False) -> list[StoredCell]:
        """Internal. The named cells, or all that hold data."""
        filled = {cell.name: cell for cell in self._all() if any(map(cell.has, COLUMNS))}
        wanted = [str(cells)] if isinstance(cells, str | int) else list(map(str, cells or []))
        if not filled:
            raise MissingDataError(f"{self.paths[0]} holds no shard yet. Run ingest into it.")
        for name in wanted:
            check_choice("cell", name, filled)
        further = [name for cell in filled.values() for name in cell.record.profile.attributes]
        attributes = tuple(dict.fromkeys([*ATTRIBUTES, *further]))
        return [
            replace(filled[name], selection=self.selection, compat=compat, attributes=attributes)
            for name in dict.fromkeys(wanted or filled)
        ]

    def _all(self) -> list[StoredCell]:
        cells = [
            open_cell(name, path, record)
            for path in self.paths
            for name, record in sorted(read_manifest(path).cells.items())
        ]
        own_names = [cell.name for cell in cells]
        for folders in range(1, max(len(path.parts) for path in self.paths) + 1):
            uses = Counter(cell.name for cell in cells)
            for cell, name in zip(cells, own_names, strict=True):
                if uses[cell.name] > 1:
                    cell.name = "/".join([*cell.store.parts[-folders:], name])
        return cells


def _check_view(cells: list[StoredCell], view: str, partial: bool) -> None:
    """The rows as ingested are what they are. What is derived from them must be whole."""
    table = SOURCE_OF_VIEW[view]
    holders = [cell for cell in cells if cell.has(table)]
    if not holders or not (partial or view in COLUMNS):
        for cell in holders or cells:
            for gap in coverage_of(cell).gaps(table):
                raise MissingDataError(gap.message(cell.name))
