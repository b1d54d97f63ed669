"""The store's Parquet files."""

import os
import uuid
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trace_lib.formats.schema import COLUMNS
from trace_lib.store.buckets import MAX_DEPTH
from trace_lib.store.checksums import checksum_of
from trace_lib.store.manifest import Segment

ROWS_PER_BUCKET = 2**22
_ROWS_PER_GROUP = 2**17


def depth_for(table: str, rows: int) -> int:
    """A job log's record stands for several events, and machines have no job to go by."""
    events = rows * {"job_records": 4, "machine_events": 0}.get(table, 1)
    return min((max(events - 1, 0) // ROWS_PER_BUCKET).bit_length(), MAX_DEPTH)


def parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Whole numbers are written as differences, which is quicker and smaller than a dictionary.

    Only they get statistics, since those of text and amounts would not let a reader skip rows.
    """
    integers = [field.name for field in schema if pa.types.is_integer(field.type)]
    return pq.ParquetWriter(
        path,
        schema,
        column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        use_dictionary=[name for name in schema.names if name not in integers],
        write_statistics=[*integers, "alloc_set"],
        write_page_checksum=True,
        write_batch_size=2**14,
    )


def conformed(rows: pa.Table, table: str, further: Iterable[str]) -> pa.Table:
    """The rows with the table's own columns and types, their shard, and further columns of text."""
    others = [pa.field("shard", pa.int32()), *(pa.field(name, pa.string()) for name in further)]
    schema = pa.schema([*COLUMNS[table], *others])

    def column(field: pa.Field) -> pa.Array:
        if field.name in rows.column_names:
            return rows[field.name].cast(field.type)
        if pa.types.is_boolean(field.type):
            return pa.repeat(False, len(rows))
        return pa.nulls(len(rows), field.type)

    return (
        rows if rows.schema.equals(schema) else pa.table(list(map(column, schema)), schema=schema)
    )


def in_runs(parts: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """The rows in tables of at least `size`, but for the last. None is empty."""
    held: list[pa.Table] = []
    count = 0
    for rows in filter(len, parts):
        held.append(rows)
        if (count := count + len(rows)) >= size:
            yield pa.concat_tables(held, promote_options="default")
            held, count = [], 0
    if held:
        yield pa.concat_tables(held, promote_options="default")


def write_segment(
    folder: Path, depth: int, index: int, further: list[str], parts: Iterable[pa.Table]
) -> list[Segment]:
    """One bucket as a new file, or none if it has no rows."""
    runs = in_runs(parts, _ROWS_PER_GROUP)
    if (first := next(runs, None)) is None:
        return []
    path, count = folder / f"{uuid.uuid4().hex}.parquet", 0
    with parquet_writer(path, first.schema) as writer:
        for rows in chain([first], runs):
            writer.write_table(rows, row_group_size=2 * _ROWS_PER_GROUP)
            count += len(rows)
    # The manifest must never name a file that a power cut could still lose.
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    return [Segment(path.name, depth, index, count, checksum_of(path), further)]
