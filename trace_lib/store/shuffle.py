"""Sorting rows into buckets, with one file open for reading and one for writing.

Rows are first written in pieces, each of one bucket, one after another in a file. A bucket's
segment is then made of its pieces, and of its earlier rows that stay.
"""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib
from msgspec import Struct

from trace_lib.errors import TraceLibError
from trace_lib.parallel import Engine, map_reduce
from trace_lib.store import segments
from trace_lib.store.checksums import checksum_of
from trace_lib.store.manifest import SEGMENTS_FOLDER, Segment

# Finer pieces would be too small to be read quickly. A deeper table is cut a second time.
SPREAD_DEPTH = 6
_ROWS_PER_RUN = 2**19
_FEWEST_ROWS_PER_PIECE = 2**11


class Piece(Struct, array_like=True):
    """Rows of one bucket, as an Arrow stream within a file. They get a `shard` if it has one."""

    file: str
    depth: int
    index: int
    offset: int
    size: int
    checksum: int
    shard: int | None = None

    def read(self) -> pa.Table:
        with pa.OSFile(self.file) as file:
            data = file.read_at(self.size, self.offset)
        # Pieces are not forced to the disk, and so a power cut may have lost some.
        if isal_zlib.crc32(data) != self.checksum:
            raise TraceLibError(f"{self.file} is damaged. Run the same ingest again.")
        options = pa.ipc.IpcReadOptions(use_threads=False)
        rows = pa.ipc.open_stream(data, options=options).read_all()
        if self.shard is None:
            return rows
        return rows.append_column("shard", [np.full(len(rows), self.shard, np.int32)])


def write_pieces(
    path: Path, parts: Iterable[pa.Table], depth: int, within: int = 0, key: str = "job"
) -> list[Piece]:
    """Write rows in pieces of up to `depth`, by their `key`. All lie in one bucket of `within`."""
    pieces = []
    # Compression pays where there is enough to fill a disk.
    options = pa.ipc.IpcWriteOptions(compression="zstd" if depth > 1 else None, use_threads=False)
    with pa.OSFile(str(path), "wb") as file:
        for run in segments.in_runs(parts, _ROWS_PER_RUN):
            finer = min(SPREAD_DEPTH, (len(run) // _FEWEST_ROWS_PER_PIECE).bit_length())
            bits = min(depth, within + finer)
            cut = segments.by_bucket(run, run[key].to_numpy(), bits) if bits else [(0, run)]
            for index, rows in cut:
                offset = file.tell()
                with pa.ipc.new_stream(file, rows.schema, options=options) as stream:
                    stream.write_table(rows)
                checksum = checksum_of(path, [(offset, file.tell())])
                pieces.append(Piece(str(path), bits, index, offset, file.tell() - offset, checksum))
    return pieces


def read_pieces(
    pieces: Iterable[Piece], depth: int, index: int, key: str = "job"
) -> Iterator[pa.Table]:
    """The rows of one bucket, of any depth, in the order in which they were written."""
    for piece in segments.overlapping(pieces, depth, index):
        yield segments.in_bucket(piece.read(), piece.depth, depth, index, key)


@dataclass
class Shuffle:
    """Rows of a table that are to be written to `folder`, in the buckets of `depth`.

    They are the `pieces`, and the rows of the store's `old` segments that are of the shards in
    `staying`. A part of the work has only the rows of the bucket `index` at the depth `within`.
    """

    store: Path
    folder: Path
    table: str
    depth: int
    further: list[str]
    pieces: list[Piece]
    old: list[Segment] = field(default_factory=list)
    staying: list[int] = field(default_factory=list)
    within: int = 0
    index: int = 0

    def __str__(self) -> str:
        return f"{self.table} in {self.store}"

    def write(self, engine: Engine | str | None) -> list[Segment]:
        """Write a segment for every bucket that has any rows."""
        written = map_reduce(
            Shuffle._write_part,
            self._parts(),
            engine=engine,
            progress=None if self.within else "Bucketing",
            needs=[self.folder],
            releases_gil=True,
        )
        return list(chain.from_iterable(written))

    def _parts(self) -> Iterator["Shuffle"]:
        bits = min(self.depth - self.within, SPREAD_DEPTH)
        for index in range(self.index << bits, self.index + 1 << bits):
            bucket = self.within + bits, index
            pieces, old = (segments.overlapping(some, *bucket) for some in (self.pieces, self.old))
            yield replace(self, pieces=pieces, old=old, within=bucket[0], index=index)

    def _write_part(self) -> list[Segment]:
        rows = (segments.conformed(rows, self.table, self.further) for rows in self._rows())
        if self.within == self.depth:
            return segments.write_segment(self.folder, self.depth, self.index, self.further, rows)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            pieces = write_pieces(Path(scratch, "pieces"), rows, self.depth, self.within)
            return replace(self, pieces=pieces, old=[]).write(None)

    def _rows(self) -> Iterator[pa.Table]:
        staying = pa.array(self.staying, pa.int32())
        for segment in self.old:
            for rows in segments.segment_rows(self.store / SEGMENTS_FOLDER / segment.file):
                rows = rows.filter(pc.is_in(rows["shard"], staying))
                yield segments.in_bucket(rows, segment.depth, self.within, self.index)
        yield from read_pieces(self.pieces, self.within, self.index)
