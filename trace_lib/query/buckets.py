"""The unit of work of every table: a database over one bucket of one cell."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pyarrow as pa

from trace_lib.errors import InputError
from trace_lib.formats.schema import AFTER_WINDOW, TIERS
from trace_lib.history.selection import Selection
from trace_lib.history.views import create_views
from trace_lib.query.shuffle import Pieces
from trace_lib.store.database import Connection, connect, first_line

# Floating-point sums depend on the order of rows, so values are summed as whole multiples of this.
EXACT_ONE = 2**52

_MACROS = f"""
    CREATE TEMP MACRO after_window() AS {AFTER_WINDOW};
    CREATE TEMP MACRO tier_rank(tier) AS list_position({list(TIERS)}, tier);
    CREATE TEMP MACRO exact_sum_if(counts, x) AS
        sum(if(typeof(x) LIKE '%INT%', x::BIGINT, if(counts, floor(x::DOUBLE)::BIGINT, 0)))
            * if(counts, {EXACT_ONE}, 0)
        + sum(if(typeof(x) LIKE '%INT%', 0,
            if(counts, ((x::DOUBLE - floor(x::DOUBLE)) * {EXACT_ONE})::BIGINT, 0)));
    CREATE TEMP MACRO exact_sum(x) AS exact_sum_if(true, x);
"""


class QueryError(InputError):
    """SQL that cannot run on the rows that it was given."""


@dataclass
class Bucket:
    """`macros` define its cell's name and clock. `shuffled` are further tables, made by others."""

    cell: str
    store: Path
    index: int
    views: dict[str, str]
    selection: Selection
    macros: str
    shuffled: dict[str, Pieces] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"bucket {self.index} of cell {self.cell}"


@contextmanager
def open_bucket(bucket: Bucket, whole_cell: bool = False) -> Iterator[Connection]:
    """A database of the bucket's views and macros."""
    with connect(threads=None if whole_cell else 1, whole_store=whole_cell) as connection:
        try:
            connection.execute(_MACROS + bucket.macros)
            bucket.selection.bind(connection)
            create_views(connection, bucket.views)
            for name, pieces in bucket.shuffled.items():
                connection.register(name, pieces.whole())
            yield connection
        except duckdb.IOException as error:
            raise InputError(
                f"{bucket.store}: {first_line(error)}. If an ingest has just ended, ask again."
            ) from None
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            cause = first_line(error).rstrip(".!")
            if "DOUBLE with value" in cause:
                raise InputError(
                    f"Cell {bucket.cell}: a value to sum is not finite, or is too large. If a "
                    "measure divides, keep out the zeros, as in memory / nullif(cpu, 0)."
                ) from None
            raise QueryError(f"Cell {bucket.cell}: {cause}.") from None


@contextmanager
def open_parts(parts: Mapping[str, pa.Table]) -> Iterator[Connection]:
    """A database on this machine, of what the buckets returned."""
    with connect(threads=1, whole_store=True) as connection:
        connection.execute(_MACROS)
        for name, part in parts.items():
            connection.register(name, part)
        yield connection


@dataclass
class BucketQueries:
    """Queries to run after `setup` on each bucket or `whole_cell`, with further `inputs`."""

    queries: Mapping[str, str]
    setup: str = ""
    inputs: Mapping[str, pa.Table] = field(default_factory=dict)
    whole_cell: bool = False


def run_queries(bucket: Bucket, work: BucketQueries) -> dict[str, pa.Table]:
    """The result of each query, with the label of the bucket's cell as `cell`."""
    with open_bucket(bucket, work.whole_cell) as connection:
        for name, rows in work.inputs.items():
            connection.register(name, rows)
        if work.setup:
            connection.execute(work.setup)
        return {
            name: connection.sql(f"SELECT cell_label() AS cell, * FROM ({query})").to_arrow_table()
            for name, query in work.queries.items()
        }
