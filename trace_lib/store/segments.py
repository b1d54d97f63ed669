"""The store's Parquet files. Each holds rows of one bucket, and a bucket holds whole jobs."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trace_lib.formats.schema import COLUMNS
from trace_lib.store.checksums import checksum_of
from trace_lib.store.database import file_list, identifier
from trace_lib.store.manifest import BUCKET_HASH, SEGMENTS_FOLDER, Segment

MAX_DEPTH = 14
ROWS_PER_BUCKET = 2**22
_HASH_BITS = 31
_ROWS_PER_GROUP = 2**17
_SQL_TYPES = {"int64": "BIGINT", "int32": "INTEGER", "double": "DOUBLE", "bool": "BOOLEAN"}
_ENCODED_TEXT = pa.dictionary(pa.int32(), pa.string())


def depth_for(table: str, rows: int) -> int:
    """A job log's record stands for several events, and machines have no job to go by."""
    events = rows * {"job_records": 4, "machine_events": 0}.get(table, 1)
    return min((max(events - 1, 0) // ROWS_PER_BUCKET).bit_length(), MAX_DEPTH)


def bucket_of(jobs: NDArray[np.int64], depth: int) -> NDArray[np.int64]:
    """The top `depth` bits of BUCKET_HASH, so one more bit splits each bucket in two."""
    return (jobs % 2147483647 * 1327217885 & 2147483647) >> (_HASH_BITS - depth)


def bucket_filter(depth: int, index: int) -> str:
    return f"({BUCKET_HASH}) >> {_HASH_BITS - depth} = {index}"


def by_bucket(
    rows: pa.Table, jobs: NDArray[np.int64], depth: int
) -> Iterator[tuple[int, pa.Table]]:
    """The index and the rows of each bucket that has any. A record batch gives record batches."""
    buckets = bucket_of(jobs, depth).astype(np.uint16)  # NumPy sorts 16 bits in linear time
    rows = rows.take(np.argsort(buckets, kind="stable"))
    counts = np.bincount(buckets)
    for index in np.flatnonzero(counts):
        yield int(index), rows.slice(counts[:index].sum(), counts[index])


def in_bucket(rows: pa.Table, within: int, depth: int, index: int, key: str = "job") -> pa.Table:
    """Those of the rows of an overlapping bucket of the depth `within` that lie in this one."""
    if within >= depth:
        return rows
    return rows.filter(bucket_of(rows[key].to_numpy(), depth) == index)


def overlapping(parts: Iterable[Any], depth: int, index: int) -> list[Any]:
    """The segments, or the like, that may hold rows of a bucket: one index begins the other."""
    return [
        part
        for part in parts
        if part.index >> max(part.depth - depth, 0) == index >> max(depth - part.depth, 0)
    ]


def conformed(rows: pa.Table, table: str, further: Iterable[str]) -> pa.Table:
    """The rows with the table's own columns and types, their shard, and further columns of text."""
    others = [pa.field("shard", pa.int32()), *(pa.field(name, pa.string()) for name in further)]
    schema = pa.schema([*COLUMNS[table], *others])
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    for field in (field for field in schema if field.name not in columns):
        absent = False if field.type == pa.bool_() else None
        columns[field.name] = pa.repeat(pa.scalar(absent, field.type), len(rows))
    return pa.table([columns[name] for name in schema.names], schema=schema)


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


def write_segment(
    folder: Path, depth: int, index: int, further: list[str], parts: Iterable[pa.Table]
) -> list[Segment]:
    """Rows of one bucket as a new file, or none if there are none."""
    runs = in_runs(parts, _ROWS_PER_GROUP)
    if (first := next(runs, None)) is None:
        return []
    path, count = folder / f"{uuid.uuid4().hex}.parquet", 0
    with parquet_writer(path, first.schema) as writer:
        for rows in chain([first], runs):
            writer.write_table(rows, row_group_size=2 * _ROWS_PER_GROUP)
            count += len(rows)
    return [Segment(str(path), depth, index, count, checksum_of(path), further)]


def segment_rows(
    path: Path, columns: list[str] | None = None, encoded: Iterable[str] = ()
) -> Iterator[pa.Table]:
    """A segment's rows, some at a time. `encoded` text is read as a dictionary."""
    with pq.ParquetFile(path, pre_buffer=False, read_dictionary=list(encoded)) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns, use_threads=False)


@dataclass
class BucketRows:
    """One bucket of a stored table, and the segments that may hold its rows."""

    store: Path
    table: str
    depth: int
    index: int
    segments: list[Segment]

    def __str__(self) -> str:
        return f"bucket {self.index} of {self.table} in {self.store}"

    @property
    def at_most(self) -> int:
        """A bound on the number of its rows."""
        return sum(segment.rows for segment in self.segments)

    def read(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """These columns, with text as dictionaries. The first batch is empty."""
        types = {name: COLUMNS[self.table].field(name).type for name in columns}
        texts = [name for name in columns if not pa.types.is_primitive(types[name])]
        yield pa.RecordBatch.from_pylist([], pa.schema(types | dict.fromkeys(texts, _ENCODED_TEXT)))
        for segment in self.segments:
            wanted = [*{*columns, "job"}] if segment.depth < self.depth else columns
            for rows in segment_rows(self.store / SEGMENTS_FOLDER / segment.file, wanted, texts):
                own = in_bucket(rows, segment.depth, self.depth, self.index)
                yield from own.combine_chunks().to_batches()


def parquet_sql(paths: list[Path]) -> str:
    return f"read_parquet({file_list(paths)}, hive_partitioning = false)"


def stored_sql(store: Path, table: str, segments: list[Segment], depth: int, index: int) -> str:
    """A subquery for one bucket of a stored table, with its further columns. Depth 0 is all."""
    types = {field.name: _SQL_TYPES.get(str(field.type), "TEXT") for field in COLUMNS[table]}
    if table == "job_records":
        types["shard"] = "INTEGER"  # equal rows are one record only if their exports differ
    types |= {name: "TEXT" for segment in segments[:1] for name in segment.further}
    if not (segments := overlapping(segments, depth, index)):
        nulls = (f"NULL::{type} AS {identifier(name)}" for name, type in types.items())
        return f"(SELECT {', '.join(nulls)} WHERE false)"
    files = parquet_sql([store / SEGMENTS_FOLDER / segment.file for segment in segments])
    condition = bucket_filter(depth, index) if segments[0].depth < depth else "true"
    return f"(SELECT {', '.join(map(identifier, types))} FROM {files} WHERE {condition})"
