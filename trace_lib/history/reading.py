"""Opening whole cells for SQL on this machine."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import duckdb

from trace_lib.errors import InputError, warn
from trace_lib.formats.schema import TIERS
from trace_lib.history import derived
from trace_lib.history.cells import StoredCell
from trace_lib.history.selection import Selection
from trace_lib.history.sql_text import check_texts, words_of
from trace_lib.history.views import (
    NO_USER,
    SOURCE_OF_VIEW,
    tables_behind,
    views_of,
    views_read_by,
)
from trace_lib.parallel import Engine
from trace_lib.store.database import Connection, connect, first_line, identifier, literal

_NEGATIONS = {"!=", "<>", "not"}
_FEW = 12


def prepare(cells: list[StoredCell], views: Iterable[str], engine: Engine | str | None) -> None:
    """Check the files that these views read, and make those that are derived and missing."""
    tables = tables_behind(views)
    for cell in cells:
        cell.check_files(tables)
    derived.build([unit for cell in cells for unit in cell.derivations(tables)], engine)


@contextmanager
def connect_to(cells: list[StoredCell], views: list[str]) -> Iterator[Connection]:
    """A database in which each view spans those of the cells that have its table."""
    holders = {view: [cell for cell in cells if cell.has(SOURCE_OF_VIEW[view])] for view in views}
    queries = {
        view: " UNION ALL BY NAME ".join(
            f"SELECT {literal(cell.name)} AS cell, *, {literal(cell.record.origin)} AS origin "
            f"FROM ({views_of(cell).sql(view)})"
            for cell in holders[view]
        )
        for view in views
        if holders[view]
    }
    prepare(cells, queries, None)
    with connect(threads=None, whole_store=True) as connection:
        cells[0].selection.bind(connection)
        connection.execute(NO_USER)
        for view, query in queries.items():
            connection.execute(f"CREATE TEMP VIEW {view} AS {query}")
        yield connection


def fetch_row(cells: list[StoredCell], query: str) -> tuple[Any, ...]:
    """The first row of a query on whole cells, whatever is selected."""
    everything = [replace(cell, selection=Selection()) for cell in cells]
    with connect_to(everything, views_read_by(query)) as connection:
        return connection.execute(query).fetchall()[0]


def tiers_of(cells: list[StoredCell]) -> list[str]:
    return [*TIERS, *(tier for cell in cells for tier in cell.record.profile.tiers)]


def check_selection(cells: list[StoredCell]) -> None:
    """Refuse a selection that reads anything but attributes, or that nothing meets."""
    selection, attributes = cells[0].selection, cells[0].attributes
    check_texts(str(selection), "tier", tiers_of(cells))
    prepare(cells, ["tasks"], None)
    words = {*words_of(str(selection))}
    named = [name for name in attributes if name != "job" and name.lower() in words]
    choices = f"The attributes are: {', '.join(attributes)}."
    with connect(threads=None, whole_store=True) as connection:
        try:
            selection.bind(connection)
            if not any(_is_met(connection, cell) for cell in cells):
                hints = "".join(_hint_of_values(connection, cells, name) for name in named)
                raise InputError(f"No task or job meets {selection}. {hints}{choices}")
            if named and _NEGATIONS & words:
                for cell in cells:
                    _warn_of_undecided(connection, cell)
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            raise InputError(
                f"Cannot select {selection}. {first_line(error).rstrip('.!')}. {choices} "
                "Text goes in single quotes."
            ) from None


def _attributes_sql(cell: StoredCell, view: str) -> str:
    """SQL for the attributes of all the rows of a view, whatever is selected."""
    rows = views_of(replace(cell, selection=Selection())).sql(view)
    return f"(SELECT {', '.join(map(identifier, cell.attributes))} FROM ({rows}))"


def _is_met(connection: Connection, cell: StoredCell) -> bool:
    selected = (
        f"SELECT 1 FROM {_attributes_sql(cell, view)} WHERE {cell.selection.sql} LIMIT 1"
        for view in ("attempts", "jobs")
    )
    return any(connection.execute(query).fetchall() for query in selected)


def _hint_of_values(connection: Connection, cells: list[StoredCell], attribute: str) -> str:
    rows = " UNION ALL ".join(
        f"SELECT {identifier(attribute)}::TEXT FROM {_attributes_sql(cell, view)}"
        for cell in cells
        for view in ("tasks", "jobs")
    )
    known = f"SELECT DISTINCT value FROM ({rows}) AS known(value) WHERE value IS NOT NULL"
    values = [value for (value,) in connection.execute(f"{known} LIMIT {_FEW + 1}").fetchall()]
    if not values:
        return f"The files that were ingested state no {attribute}. "
    return (
        f"The values of {attribute} are: {', '.join(sorted(values))}. "
        if len(values) <= _FEW
        else ""
    )


def _warn_of_undecided(connection: Connection, cell: StoredCell) -> None:
    """Whoever leaves out one program does not expect to lose those without a name too."""
    view = "tasks" if cell.has("task_events") else "jobs"
    rows = f"{_attributes_sql(cell, view)} WHERE ({cell.selection.sql}) IS NULL"
    [(count,)] = connection.execute(f"SELECT count(*) FROM {rows}").fetchall()
    if count:
        warn(
            f"Cell {cell.name}: {cell.selection} also leaves out {count:,} {view} whose value is "
            "unknown. IS DISTINCT FROM keeps them."
        )
