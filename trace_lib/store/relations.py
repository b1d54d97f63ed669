"""The rows of a bucket, whatever files they lie in: as SQL, or as Arrow batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trace_lib.formats.schema import COLUMNS
from trace_lib.store.buckets import bucket_filter, bucket_of, overlapping
from trace_lib.store.database import file_list, identifier
from trace_lib.store.manifest import SEGMENTS_FOLDER, Segment

_SQL_TYPES = {
    pa.int64(): "BIGINT",
    pa.int32(): "INTEGER",
    pa.float64(): "DOUBLE",
    pa.bool_(): "BOOLEAN",
}
_ROWS_AT_ONCE = 2**17
_ENCODED_TEXT = pa.dictionary(pa.int32(), pa.string())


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
        own = COLUMNS[self.table]
        texts = [name for name in columns if not pa.types.is_primitive(own.field(name).type)]
        schema = pa.schema(
            (name, _ENCODED_TEXT if name in texts else own.field(name).type) for name in columns
        )
        yield pa.RecordBatch.from_pylist([], schema)
        for segment in self.segments:
            is_wider = segment.depth < self.depth
            wanted = list({*columns, "job"}) if is_wider else columns
            for rows in segment_rows(self.store / SEGMENTS_FOLDER / segment.file, wanted, texts):
                if is_wider:
                    rows = rows.filter(bucket_of(rows["job"].to_numpy(), self.depth) == self.index)
                yield from rows.combine_chunks().to_batches()


def segment_rows(
    path: Path, columns: list[str] | None = None, encoded: Iterable[str] = ()
) -> Iterator[pa.Table]:
    """A segment's rows, some at a time. `encoded` text is read as a dictionary."""
    with pq.ParquetFile(path, pre_buffer=False, read_dictionary=list(encoded)) as file:
        groups = range(file.num_row_groups)
        at_once = max(1, len(groups) * _ROWS_AT_ONCE // max(file.metadata.num_rows, 1))
        for first in groups[::at_once]:
            yield file.read_row_groups(groups[first : first + at_once], columns, use_threads=False)


def parquet_sql(paths: list[Path]) -> str:
    return f"read_parquet({file_list(paths)}, hive_partitioning = false)"


def stored_sql(store: Path, table: str, segments: list[Segment], depth: int, index: int) -> str:
    """A subquery for one bucket of a stored table. Depth 0 is all of it.

    It has the table's own columns, and its further ones.
    """
    types = {field.name: _SQL_TYPES.get(field.type, "TEXT") for field in COLUMNS[table]}
    if table == "job_records":
        types["shard"] = "INTEGER"  # equal rows are one record only if their exports differ
    types |= {name: "TEXT" for segment in segments[:1] for name in segment.further}
    if not (segments := overlapping(segments, depth, index)):
        nulls = (f"NULL::{type} AS {identifier(name)}" for name, type in types.items())
        return f"(SELECT {', '.join(nulls)} WHERE false)"
    files = parquet_sql([store / SEGMENTS_FOLDER / segment.file for segment in segments])
    condition = bucket_filter(depth, index) if segments[0].depth < depth else "true"
    return f"(SELECT {', '.join(map(identifier, types))} FROM {files} WHERE {condition})"
