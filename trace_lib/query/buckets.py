"""The unit of work of every table: a database over one bucket of one cell."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pyarrow as pa

from trace_lib.errors import InputError
from trace_lib.formats.schema import AFTER_WINDOW, HOUR, TIERS
from trace_lib.history.selection import Selection
from trace_lib.history.views import create_views
from trace_lib.query.shuffle import Pieces
from trace_lib.store.database import Connection, connect, first_line, literal

# Floating-point sums depend on the order of rows, so values are summed as whole multiples of this.
EXACT_ONE = 2**52

_MACROS = f"""
    CREATE MACRO after_window() AS {AFTER_WINDOW};
    CREATE MACRO tier_rank(tier) AS list_position({list(TIERS)}, tier);
    CREATE MACRO exact_sum(x) AS
        sum(floor(x)::BIGINT) * {EXACT_ONE} + sum(((x - floor(x)) * {EXACT_ONE})::BIGINT);
    CREATE MACRO amount(x) AS if(x > 1e6, error('an amount of CPU or memory is above 1,000,000, '
        || 'too much to sum exactly. Simulate in larger units, such as gigabytes'), x);
"""


class QueryError(InputError):
    """SQL that cannot run on the rows that it was given."""


@dataclass
class Bucket:
    """`label` is the cell that its rows join. `shuffled` are further tables, made by others."""

    cell: str
    label: str
    store: Path
    index: int
    views: dict[str, str]
    selection: Selection
    hour_zero: int
    window: tuple[int, int]
    shuffled: dict[str, Pieces] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"bucket {self.index} of cell {self.cell}"


@contextmanager
def open_bucket(bucket: Bucket, threads: int = 1) -> Iterator[Connection]:
    """A database of the bucket's views, with macros for its cell's name and clock.

    `clipped(time)` holds a time inside the window. `hour_of(time)` is the hour of such a time, and
    `hour_start(hour)` is when the observed part of an hour begins.
    """
    opens, closes = bucket.window
    with connect(threads=threads) as connection:
        try:
            connection.execute(f"""{_MACROS}
                CREATE MACRO cell_name() AS {literal(bucket.cell)};
                CREATE MACRO cell_label() AS {literal(bucket.label)};
                -- Pooled cells can use one id for different jobs.
                CREATE MACRO job_hash(job) AS
                    md5_number_lower(concat(nullif(cell_name(), cell_label()), '/', job));
                CREATE MACRO hour_zero() AS {bucket.hour_zero}::BIGINT;
                CREATE MACRO clipped(t) AS greatest({opens}, least({closes}, t));
                CREATE MACRO hour_of(t) AS
                    (least(t, {max(opens, closes - 1)}) - hour_zero()) // {HOUR};
                CREATE MACRO hour_start(h) AS clipped(hour_zero() + h * {HOUR});""")
            bucket.selection.bind(connection)
            create_views(connection, bucket.views)
            for name, pieces in bucket.shuffled.items():
                connection.register(name, pieces.whole())
            yield connection
        except duckdb.IOException as error:
            raise InputError(
                f"{bucket.store}: {first_line(error)}. If no ingest is running, the store is "
                "damaged: delete its derived/ folder or, failing that, ingest into a new store."
            ) from None
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            raise QueryError(f"Cell {bucket.cell}: {first_line(error).rstrip('.!')}.") from None


@contextmanager
def open_parts(parts: Mapping[str, pa.Table]) -> Iterator[Connection]:
    """A database on this machine, of what the buckets returned."""
    with connect(threads=None, whole_store=True) as connection:
        connection.execute(_MACROS)
        for name, part in parts.items():
            connection.register(name, part)
        yield connection


@dataclass
class BucketQueries:
    """Queries to run on each bucket, after `setup`. They can read the `inputs` by name."""

    queries: Mapping[str, str]
    setup: str = ""
    inputs: Mapping[str, pa.Table] = field(default_factory=dict)
    threads: int = 1


def run_queries(bucket: Bucket, work: BucketQueries) -> dict[str, pa.Table]:
    """The result of each query, with the bucket's label as `cell`."""
    with open_bucket(bucket, work.threads) as connection:
        for name, rows in work.inputs.items():
            connection.register(name, rows)
        if work.setup:
            connection.execute(work.setup)
        return {
            name: connection.sql(f"SELECT cell_label() AS cell, * FROM ({query})").to_arrow_table()
            for name, query in work.queries.items()
        }
