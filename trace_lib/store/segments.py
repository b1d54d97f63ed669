"""The store's Parquet files: writing them, and splitting and merging them into hash buckets."""

import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trace_lib.formats.schema import COLUMNS
from trace_lib.store.buckets import MAX_DEPTH, by_bucket
from trace_lib.store.checksums import checksum_of
from trace_lib.store.manifest import SEGMENTS_FOLDER, Segment, Table
from trace_lib.store.relations import live_rows
from trace_lib.store.soundness import check_segments

ROWS_PER_BUCKET = 2**22
_MAX_SPLIT_BITS = 6  # 64 files open at once
_ROWS_PER_SPLIT = 2**23
_ROWS_PER_BATCH = 2**19
_MAX_FILES_PER_BUCKET = 8


def depth_for(rows: int) -> int:
    return min((max(rows - 1, 0) // ROWS_PER_BUCKET).bit_length(), MAX_DEPTH)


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


def conformed(rows: pa.Table, table: str, further: Iterable[str] = ()) -> pa.Table:
    """The rows with all of the table's columns and types, and then any further ones as text."""
    own = COLUMNS[table]
    others = dict.fromkeys(name for name in [*further, *rows.column_names] if name not in own.names)
    schema = pa.schema([*own, *(pa.field(name, pa.string()) for name in others)])
    if rows.schema.equals(schema):
        return rows

    def column(field: pa.Field) -> pa.Array:
        if field.name in rows.column_names:
            return rows[field.name].cast(field.type)
        if pa.types.is_boolean(field.type):
            return pa.repeat(False, len(rows))
        return pa.nulls(len(rows), field.type)

    return pa.table([column(field) for field in schema], schema=schema)


class SegmentWriter(ExitStack):
    """Writes batches as one new segment per bucket. Leaves nothing behind if its block fails.

    `shards` are the lowest and highest id that the rows may carry.
    """

    def __init__(self, store: Path, table: str, shards: tuple[int, int], depth: int = 0) -> None:
        super().__init__()
        self._folder = store / SEGMENTS_FOLDER
        self._own_columns = {*COLUMNS[table].names, "shard"}
        self._shards = shards
        self._depth = depth
        self._open: dict[int, tuple[Segment, pq.ParquetWriter]] = {}
        self.push(self._finish)

    @property
    def segments(self) -> list[Segment]:
        return [segment for segment, _ in self._open.values()]

    def write(self, rows: pa.Table) -> None:
        if self._depth:
            for index, piece in by_bucket(rows, rows["job"].to_numpy(), self._depth):
                self._append(index, piece)
        elif len(rows):
            self._append(0, rows)

    def _append(self, index: int, rows: pa.Table) -> None:
        if index not in self._open:
            segment = Segment(f"{uuid.uuid4().hex}.parquet", self._depth, index, 0, *self._shards)
            segment.further = [name for name in rows.column_names if name not in self._own_columns]
            writer = self.enter_context(parquet_writer(self._folder / segment.file, rows.schema))
            self._open[index] = segment, writer
        segment, writer = self._open[index]
        writer.write_table(rows, row_group_size=2**17)
        segment.rows += len(rows)

    def _finish(self, failure: type[BaseException] | None, *_: object) -> None:
        for segment in self.segments:
            path = self._folder / segment.file
            if failure:
                path.unlink(missing_ok=True)
            else:
                # The manifest must never name a file that a power cut could still lose.
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
                segment.checksum = checksum_of(path)


@dataclass
class Rewrite:
    """Segments of one table to be written again at `depth`."""

    store: Path
    cell: str
    table: str
    segments: list[Segment]
    depth: int

    @property
    def rows(self) -> int:
        return sum(segment.rows for segment in self.segments)

    def __str__(self) -> str:
        return f"{self.table} of cell {self.cell} in {self.store}"


def next_rewrites(table: Table) -> Iterator[tuple[list[Segment], int]]:
    """One round of work towards a few clean files per bucket. Nothing, once that is reached."""
    places = defaultdict(list)
    for segment in table.segments:
        places[segment.depth, segment.index].append(segment)
    splitting = any(depth < table.depth for depth, _ in places)
    for (depth, _), segments in places.items():
        if depth < table.depth:
            for group in _groups(segments):
                yield group, min(table.depth, depth + _MAX_SPLIT_BITS)
        elif not splitting and (
            len(segments) > _MAX_FILES_PER_BUCKET or any(s.without for s in segments)
        ):
            yield segments, depth


def _groups(segments: list[Segment]) -> Iterator[list[Segment]]:
    group: list[Segment] = []
    for segment in segments:
        if group and sum(member.rows for member in group) + segment.rows > _ROWS_PER_SPLIT:
            yield group
            group = []
        group.append(segment)
    yield group


def rewrite(work: Rewrite) -> list[Segment]:
    old = work.segments
    check_segments(work.store, work.table, old)
    shards = min(s.first_shard for s in old), max(s.last_shard for s in old)
    further = list(dict.fromkeys(column for segment in old for column in segment.further))
    with SegmentWriter(work.store, work.table, shards, work.depth) as writer:
        held: list[pa.Table] = []
        held_rows = 0
        for rows in (rows for segment in old for rows in live_rows(work.store, segment)):
            columns = conformed(rows.drop_columns("shard"), work.table, further)
            held.append(columns.add_column(len(COLUMNS[work.table]), "shard", rows["shard"]))
            held_rows += len(rows)
            if held_rows >= _ROWS_PER_BATCH:
                writer.write(pa.concat_tables(held))
                held, held_rows = [], 0
        if held:
            writer.write(pa.concat_tables(held))
    return writer.segments
