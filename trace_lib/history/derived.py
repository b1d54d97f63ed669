"""The cache of attempts and histories. A file is named for its inputs, so it is never stale."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from trace_lib.files import cache_folder, replacing
from trace_lib.formats.schema import AFTER_WINDOW, COLUMNS, SECOND
from trace_lib.history.histories import trace_products
from trace_lib.history.log_histories import log_products
from trace_lib.parallel import Engine, map_reduce
from trace_lib.store.checksums import check_segments, is_sealed, seal
from trace_lib.store.database import Connection, connect
from trace_lib.store.manifest import DERIVED_FOLDER, Cell, Table
from trace_lib.store.segments import BucketRows, overlapping, parquet_writer, stored_sql

# Raise this whenever a derived file gets other columns or values.
_VERSION = 8
_PRODUCTS = {
    ("task_events", "job_events"): ("tasks", "stretches", "jobs", "counts", "job_counts"),
    ("task_usage",): ("repeats", "counts"),
    ("job_records",): ("tasks", "stretches", "jobs", "counts"),
}
# Usage rows that agree in these columns are one measurement.
USAGE_KEY = ("job", "task", "machine", "start_time", "end_time", "alloc_set")
# Amounts are fractions of the largest machine, so none can be above 1.
SOUND_USAGE = f"""start_time < end_time AND end_time < {AFTER_WINDOW}
    AND NOT coalesce(greatest(cpu, memory) > 1, false)"""


@dataclass
class Derivation:
    """A bucket of some tables, a log's further `attributes`, and the file of each product."""

    rows: dict[str, BucketRows]
    attributes: tuple[str, ...]
    files: dict[str, Path]

    @property
    def bucket(self) -> BucketRows:
        return next(iter(self.rows.values()))

    def __str__(self) -> str:
        return str(self.bucket)


def plan(store: Path, cell: Cell) -> list[Derivation]:
    """Every derivation of a cell, made or not. A table that the cell lacks gives empty files."""
    units, attributes = [], cell.profile.attributes
    for names, products in _PRODUCTS.items():
        if ("job_records" in names) != ("job_records" in cell.tables):
            continue
        tables = {name: cell.tables.get(name, Table("")) for name in names}
        depth = max(table.depth for table in tables.values())
        for index in range(2**depth):
            rows = {
                name: BucketRows(store, name, depth, index, overlapping(t.segments, depth, index))
                for name, t in tables.items()
            }
            sources = {name: [segment.file for segment in rows[name].segments] for name in names}
            inputs = msgspec.json.encode([_VERSION, depth, index, sources, attributes])
            key = hashlib.sha256(inputs).hexdigest()[:32]
            files = {product: path_of(store, f"{key}-{product}") for product in products}
            units.append(Derivation(rows, attributes, files))
    return units


def path_of(store: Path, name: str) -> Path:
    """A derived file lies in its store or, if it cannot be made there, in the cache folder."""
    path = store / DERIVED_FOLDER / f"{name}.parquet"
    usable = os.access(store, os.W_OK) or is_sealed(path)
    return path if usable else cache_folder() / DERIVED_FOLDER / path.name


def build(units: Iterable[Derivation], engine: Engine | str | None) -> None:
    """Make those of the derivations that are missing or damaged."""
    # Empty buckets of different cells are one file.
    missing = {
        tuple(unit.files.values()): unit
        for unit in units
        if not all(map(is_sealed, unit.files.values()))
    }
    if missing:
        map_reduce(
            _derive,
            missing.values(),
            engine=engine,
            size=lambda unit: unit.bucket.at_most,
            progress="Deriving attempts",
            needs={unit.bucket.store for unit in missing.values()},
            releases_gil=True,
        )


def _derive(unit: Derivation) -> None:
    for bucket in unit.rows.values():
        check_segments(bucket.store, bucket.table, bucket.segments)
    write_sealed((unit.files[product], rows) for product, rows in _products(unit))


def write_sealed(parts: Iterable[tuple[Path, pa.Table]]) -> None:
    """Add each table to its file. A file appears only when it is whole, and has its checksum."""
    with ExitStack() as files:
        writers = {}
        for path, rows in parts:
            if path not in writers:
                writers[path] = files.enter_context(_sealed_writer(path, rows.schema))
            if len(rows):
                writers[path].write_table(rows)


@contextmanager
def _sealed_writer(path: Path, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    with replacing(path) as temporary:
        with parquet_writer(temporary, schema) as writer:
            yield writer
        seal(temporary)


def read_counts(units: Iterable[Derivation], table: str) -> dict[str, list[int]]:
    """What was counted in a table, by name: a number for each batch of each bucket."""
    counts: dict[str, list[int]] = defaultdict(list)
    for unit in units:
        path = unit.files["job_counts" if table == "job_events" else "counts"]
        with pq.ParquetFile(path) as file:
            for name, values in file.read(use_threads=False).to_pydict().items():
                counts[name] += [value or 0 for value in values]
    return counts


def _products(unit: Derivation) -> Iterator[tuple[str, pa.Table]]:
    own = unit.bucket
    with connect() as connection:
        if own.table == "task_events":
            yield from trace_products(connection, **unit.rows)
            return
        rows = stored_sql(own.store, own.table, own.segments, own.depth, own.index)
        if own.table == "task_usage":
            yield from _usage_products(connection, rows)
        else:
            yield from log_products(connection, rows, unit.attributes)


def _usage_products(connection: Connection, rows: str) -> Iterator[tuple[str, pa.Table]]:
    """Each measurement that is stored more than once, with its largest values, and the counts."""
    key = ", ".join(USAGE_KEY)
    values = [
        f"max({name}) AS {name}" for name in COLUMNS["task_usage"].names if name not in USAGE_KEY
    ]
    # Few rows repeat, and finding them by their hash first takes far less memory.
    repeats = connection.sql(f"""
        SELECT {key}, {", ".join(values)} FROM {rows}
        WHERE hash({key}) IN (SELECT hash({key}) FROM {rows} GROUP BY 1 HAVING count(*) > 1)
        GROUP BY {key} HAVING count(*) > 1""")
    yield "repeats", repeats.to_arrow_table()
    counts = connection.sql(f"""
        SELECT count_if(NOT is_sound)::BIGINT AS unsound,
            max(end_time) FILTER (is_sound) AS last_end,
            (sum(end_time - start_time) FILTER (is_sound) // {SECOND})::BIGINT AS measured_s
        FROM (SELECT *, {SOUND_USAGE} AS is_sound FROM {rows} WHERE NOT alloc_set)""")
    yield "counts", counts.to_arrow_table()
