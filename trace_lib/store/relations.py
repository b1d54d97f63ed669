"""The rows of a bucket, whatever files they lie in: as SQL, or as Arrow batches."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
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
            for rows in live_rows(self.store, segment, wanted, set(texts) - set(segment.lacks)):
                if is_wider:
                    rows = rows.filter(bucket_of(rows["job"].to_numpy(), self.depth) == self.index)
                for name in set(columns) & set(segment.lacks):
                    rows = rows.append_column(name, pa.nulls(len(rows), schema.field(name).type))
                yield from rows.combine_chunks().to_batches()


def live_rows(
    store: Path, segment: Segment, columns: list[str] | None = None, encoded: Iterable[str] = ()
) -> Iterator[pa.Table]:
    """A segment's rows that still count, some at a time. `encoded` text is read as a dictionary."""
    path = store / SEGMENTS_FOLDER / segment.file
    if columns is not None and segment.without:
        columns = [*columns, "shard"]
    with pq.ParquetFile(path, pre_buffer=False, read_dictionary=list(encoded)) as file:
        groups = range(file.num_row_groups)
        at_once = max(1, len(groups) * _ROWS_AT_ONCE // max(segment.rows, 1))
        for first in groups[::at_once]:
            rows = file.read_row_groups(groups[first : first + at_once], columns, use_threads=False)
            if segment.without:
                replaced = pc.is_in(rows["shard"], pa.array(segment.without, pa.int32()))
                rows = rows.filter(pc.invert(replaced))
            yield rows


def parquet_sql(paths: list[Path]) -> str:
    return f"read_parquet({file_list(paths)}, hive_partitioning = false)"


def stored_sql(store: Path, table: str, segments: list[Segment], depth: int, index: int) -> str:
    """A subquery for one bucket of a stored table. Depth 0 is all of it.

    It has the table's own columns, and the further ones of any of `segments`.
    """
    types = {field.name: _SQL_TYPES.get(field.type, "TEXT") for field in COLUMNS[table]}
    if table == "job_records":
        types["shard"] = "INTEGER"  # equal rows are one record only if their exports differ
    own = set(types)
    types |= {name: "TEXT" for segment in segments for name in segment.further}

    def columns(present: Collection[str]) -> str:
        return ", ".join(
            identifier(name) if name in present else f"NULL::{type} AS {identifier(name)}"
            for name, type in types.items()
        )

    segments = overlapping(segments, depth, index)
    if not segments:
        return f"(SELECT {columns(())} WHERE false)"
    conditions = ["true"]
    if any(segment.depth < depth for segment in segments):
        conditions.append(bucket_filter(depth, index))
    if replaced := sorted({shard for segment in segments for shard in segment.without}):
        conditions.append(f"shard NOT IN ({', '.join(map(str, replaced))})")
    files = defaultdict(list)
    for segment in segments:
        present = frozenset(own.difference(segment.lacks).union(segment.further))
        files[present].append(store / SEGMENTS_FOLDER / segment.file)
    parts = [
        f"SELECT {columns(present)} FROM {parquet_sql(paths)} WHERE {' AND '.join(conditions)}"
        for present, paths in files.items()
    ]
    return f"({' UNION ALL '.join(parts)})"
