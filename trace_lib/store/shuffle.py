"""Sorting rows into buckets, with one file open for reading and one for writing.

Rows are first written in pieces, each of one bucket, one after another in a file. A bucket's
segment is then made of its pieces, and of its earlier rows that stay.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib

from trace_lib.errors import TraceLibError
from trace_lib.parallel import Engine, map_reduce
from trace_lib.store.buckets import bucket_of, by_bucket, overlapping
from trace_lib.store.manifest import Segment
from trace_lib.store.relations import segment_rows
from trace_lib.store.segments import conformed, in_runs, write_segment

# Finer pieces would be too small to be read quickly. A deeper table is cut a second time.
SPREAD_DEPTH = 6
_ROWS_PER_RUN = 2**19
_FEWEST_ROWS_PER_PIECE = 2**11


class Piece(NamedTuple):
    """Rows of one bucket, as an Arrow stream within a file."""

    depth: int
    bucket: int
    offset: int
    size: int
    checksum: int


@dataclass
class Shuffle:
    """The rows of the bucket `index` at `part_depth`, to be written to `folder` at `depth`.

    They are the `pieces` of each file, which get the id in `shards` if they lack one, and the rows
    of the `old` segments that are of the shards in `staying`.
    """

    folder: Path
    scratch: Path
    table: str
    depth: int
    further: list[str]
    pieces: dict[Path, list[Piece]]
    shards: dict[Path, int] = field(default_factory=dict)
    old: list[Segment] = field(default_factory=list)
    staying: list[int] = field(default_factory=list)
    part_depth: int = 0
    index: int = 0

    def __str__(self) -> str:
        return f"{self.table} in {self.folder}"


def write_pieces(path: Path, parts: Iterable[pa.Table], depth: int, spread: int = 0) -> list[Piece]:
    """Write rows in pieces of up to this depth. They lie within one bucket of depth `spread`."""
    pieces = []
    # Compression pays where there is enough to fill a disk.
    options = pa.ipc.IpcWriteOptions(compression="zstd" if depth > 1 else None, use_threads=False)
    with path.open("wb") as file:
        for run in in_runs(parts, _ROWS_PER_RUN):
            bits = min(depth, spread + (len(run) // _FEWEST_ROWS_PER_PIECE).bit_length())
            cut = by_bucket(run, run["job"].to_numpy(), bits) if bits else [(0, run)]
            for index, rows in cut:
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, rows.schema, options=options) as stream:
                    stream.write_table(rows)
                data = sink.getvalue()
                pieces.append(Piece(bits, index, file.tell(), data.size, isal_zlib.crc32(data)))
                file.write(data)
    return pieces


def are_whole(path: Path, pieces: list[Piece]) -> bool:
    """Pieces are not forced to the disk, and so a power cut may have lost some."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        return all(isal_zlib.crc32(file.read(piece.size)) == piece.checksum for piece in pieces)
    return False


def write_buckets(work: Shuffle, engine: Engine | str | None) -> list[Segment]:
    """Write every bucket of a table that has any rows."""
    depth = min(work.depth, SPREAD_DEPTH)
    parts = [
        replace(work, pieces=pieces, old=overlapping(work.old, depth, i), part_depth=depth, index=i)
        for i, pieces in enumerate(_dealt(work.pieces, 0, depth, 0))
    ]
    written = map_reduce(
        _write_part,
        parts,
        engine=engine,
        progress="Bucketing",
        needs=[work.folder],
        releases_gil=True,
    )
    return list(chain.from_iterable(written))


def _dealt(
    pieces: dict[Path, list[Piece]], spread: int, depth: int, first: int
) -> list[dict[Path, list[Piece]]]:
    """The pieces that each bucket at `depth` needs, within one bucket of depth `spread`."""
    buckets: list[dict[Path, list[Piece]]] = [defaultdict(list) for _ in range(1 << depth - spread)]
    for path, of_file in pieces.items():
        for piece in of_file:
            lowest = piece.bucket << depth >> piece.depth
            for index in range(lowest, lowest + (1 << max(depth - piece.depth, 0))):
                buckets[index - first][path].append(piece)
    return buckets


def _write_part(work: Shuffle) -> list[Segment]:
    rows = chain(_old_rows(work), _piece_rows(work))
    if work.depth == work.part_depth:
        return write_segment(work.folder, work.depth, work.index, work.further, rows)
    first, segments = work.index << work.depth - work.part_depth, []
    with tempfile.TemporaryDirectory(dir=work.scratch) as scratch:
        path = Path(scratch, "pieces")
        pieces = {path: write_pieces(path, rows, work.depth, work.part_depth)}
        for index, own in enumerate(_dealt(pieces, work.part_depth, work.depth, first), first):
            bucket = replace(work, pieces=own, old=[], part_depth=work.depth, index=index)
            segments += _write_part(bucket)
    return segments


def _old_rows(work: Shuffle) -> Iterator[pa.Table]:
    staying = pa.array(work.staying, pa.int32())
    for segment in work.old:
        for rows in segment_rows(work.folder / segment.file):
            rows = _own(work, rows.filter(pc.is_in(rows["shard"], staying)), segment.depth)
            yield conformed(rows, work.table, work.further)


def _piece_rows(work: Shuffle) -> Iterator[pa.Table]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    for path, pieces in work.pieces.items():
        for piece in pieces:
            with pa.OSFile(str(path)) as file:
                file.seek(piece.offset)
                data = file.read_buffer(piece.size)
            if isal_zlib.crc32(data) != piece.checksum:
                raise TraceLibError(f"{path} is damaged. Run the same ingest again.")
            rows = _own(work, pa.ipc.open_stream(data, options=options).read_all(), piece.depth)
            if path in work.shards:
                rows = rows.append_column("shard", [np.full(len(rows), work.shards[path], "i4")])
            yield conformed(rows, work.table, work.further)


def _own(work: Shuffle, rows: pa.Table, depth: int) -> pa.Table:
    """Those of the rows of a bucket at `depth` that belong to this part."""
    if depth >= work.part_depth:
        return rows
    return rows.filter(bucket_of(rows["job"].to_numpy(), work.part_depth) == work.index)
