"""The unit of work of every table: a database over one bucket of one cell."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import duckdb
import pyarrow as pa

from trace_lib.errors import InputError
from trace_lib.formats.schema import AFTER_WINDOW
from trace_lib.history.selection import Selection
from trace_lib.history.sql_text import tables_read_by
from trace_lib.history.views import NO_USER, views_read_by
from trace_lib.store.database import Connection, connect, first_line

# Floating-point sums depend on the order of rows, so values are summed as whole multiples of this.
EXACT_ONE = 2**52

_MACROS = f"""
    CREATE TEMP MACRO after_window() AS {AFTER_WINDOW};
    CREATE TEMP MACRO user_hash(name) AS md5_number_lower(concat(name));
    CREATE TEMP MACRO exact_sum
        (x BIGINT) AS sum(x) * {EXACT_ONE},
        (x) AS sum((x::DOUBLE * {EXACT_ONE})::HUGEINT);
"""


class QueryError(InputError):
    """SQL that cannot run on the rows that it was given."""


@dataclass
class Bucket:
    """`macros` define its cell's name and clock."""

    cell: str
    store: Path
    index: int
    views: dict[str, str]
    selection: Selection
    macros: str

    def __str__(self) -> str:
        return f"bucket {self.index} of cell {self.cell}"

    def sql(self, query: str, steps: Mapping[str, str] = {}) -> str:
        """A query that can read the views. Inline they are bound once, and not for each level."""
        for name, sql in reversed([*self.views.items(), *steps.items()]):
            if name in query.lower():
                query = f"WITH {name} AS NOT MATERIALIZED ({sql}\n) FROM ({query}\n)"
        return query


@contextmanager
def open_bucket(bucket: Bucket, whole_cell: bool = False) -> Iterator[Connection]:
    """A database with the bucket's macros and selection."""
    with connect(threads=None if whole_cell else 1, whole_store=whole_cell) as connection:
        try:
            connection.execute(NO_USER + _MACROS + bucket.macros)
            bucket.selection.bind(connection)
            yield connection
        except duckdb.IOException as error:
            raise InputError(
                f"{bucket.store}: {first_line(error)}. If an ingest has just ended, ask again."
            ) from None
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            cause = first_line(error).rstrip(".!").removeprefix("Invalid Input Error: ")
            if re.search(r"DOUBLE with value|Overflow in HUGEINT|DECIMAL\(38", cause):
                raise InputError(
                    f"Cell {bucket.cell}: a value to sum is not finite, or is too large. Use "
                    "larger units, or keep out zeros, as in memory / nullif(cpu, 0)."
                ) from None
            raise QueryError(f"Cell {bucket.cell}: {cause}.") from None


@contextmanager
def open_parts(parts: Mapping[str, pa.Table]) -> Iterator[Connection]:
    """A database on this machine, of what the buckets returned."""
    with connect(threads=1, whole_store=True) as connection:
        for name, part in parts.items():
            connection.register(name, part)
        yield connection


@dataclass
class BucketQueries:
    """Queries to run on each bucket or `whole_cell`, with further `inputs`.

    They can read the named `steps`, each of which can read those before it.
    """

    queries: Mapping[str, str]
    steps: Mapping[str, str] = field(default_factory=dict)
    inputs: Mapping[str, pa.Table] = field(default_factory=dict)
    whole_cell: bool = False

    @property
    def views(self) -> list[str]:
        return views_read_by("\n;".join([*self.steps.values(), *self.queries.values()]))

    @cached_property
    def held(self) -> set[str]:
        """The steps that are read twice. Holding them costs less than deriving them again."""
        reads = Counter(name for query in self.queries.values() for name in tables_read_by(query))
        for name, step in reversed([*self.steps.items()]):
            reads.update(tables_read_by(step) if reads[name] else [])
        return {name for name in self.steps if reads[name] > 1}


def run_queries(bucket: Bucket, work: BucketQueries) -> dict[str, pa.Table]:
    """The result of each query, with the label of the bucket's cell as `cell`."""
    with open_bucket(bucket, work.whole_cell) as connection:
        for name, rows in work.inputs.items():
            connection.register(name, rows)
        inline: dict[str, str] = {}
        for name, step in work.steps.items():
            if name in work.held:
                connection.execute(f"CREATE TEMP TABLE {name} AS {bucket.sql(step, inline)}")
            else:
                inline[name] = step
        return {
            name: connection.sql(
                bucket.sql(f"SELECT cell_label() AS cell, * FROM ({query})", inline)
            ).to_arrow_table()
            for name, query in work.queries.items()
        }
