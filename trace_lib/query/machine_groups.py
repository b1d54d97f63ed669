"""Questions that need whole machines, although buckets hold whole jobs.

They take three rounds. Each bucket scatters its rows by machine. Each group of machines is worked
on, and scatters its results by job. Then each bucket gathers those into a derived file.
"""

import tempfile
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from trace_lib.history import derived
from trace_lib.history.cells import StoredCell
from trace_lib.history.selection import Selection
from trace_lib.history.views import views_read_by
from trace_lib.query.answers import name_for
from trace_lib.query.buckets import Bucket, open_bucket
from trace_lib.query.scope import Scope
from trace_lib.store.checksums import is_sealed
from trace_lib.store.segments import MAX_DEPTH, bucket_of

# An attempt takes three events or more, so a group holds under a million.
EVENTS_PER_GROUP = 2**21
_ROWS_AT_ONCE = 2**19


def add_view(
    scope: Scope, cell: StoredCell, view: str, work: partial[pa.Table], **queries: str
) -> None:
    """Give a cell a further view: the rows, each with a `job`, that `work` gives.

    It gets the `Pieces` of each query on a group of machines. The queries read the whole cell,
    whatever is selected, and must give a positive `machine`.
    """
    name = name_for(cell.record, work.func.__name__, work.args, queries)
    job_depth = cell.depth(["task_events"])
    files = [derived.path_of(cell.store, f"{name}-{index}") for index in range(2**job_depth)]
    cell.further_views[view] = files
    if all(map(is_sealed, files)):
        return
    whole = scope.of_cells([replace(cell, selection=Selection(), submitted_in=())])
    events = cell.record.tables["task_events"].rows
    depth = min((events // EVENTS_PER_GROUP).bit_length(), MAX_DEPTH)
    # Workers that can write derived files can write here too.
    parent = next(path for path in files if not is_sealed(path)).parent.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory("", ".scratch-", parent, ignore_cleanup_errors=True) as folder:
        Path(folder).chmod(parent.stat().st_mode | 0o700)
        scattered = {
            kind: scope.map(
                partial(_scatter_query, query, depth, Path(folder)),
                whole.buckets(views_read_by(query)),
            )
            for kind, query in queries.items()
        }
        groups = [
            {kind: Pieces(paths, depth, group) for kind, paths in scattered.items()}
            for group in range(2**depth)
        ]
        results = scope.map(partial(_work_on_group, work, job_depth, Path(folder)), groups)
        scope.map(partial(_gather, results, job_depth, files), range(len(files)))


@dataclass
class Pieces:
    """One group's rows in the files that `_scatter` wrote."""

    paths: list[Path] = field(repr=False)
    depth: int
    group: int

    def __iter__(self) -> Iterator[pa.Table]:
        """The rows, a bounded number at a time. There is always a table, if only an empty one."""
        options = pa.ipc.IpcReadOptions(use_threads=False)
        held, rows = [], 0
        for path in self.paths:
            with pa.OSFile(str(path)) as file:
                reader = pa.ipc.open_file(file, options=options)
                for piece in range(self.group, reader.num_record_batches, 2**self.depth):
                    held.append(reader.get_batch(piece))
                    rows += len(held[-1])
                    if rows >= _ROWS_AT_ONCE:
                        yield pa.Table.from_batches(held)
                        held, rows = [], 0
        yield pa.Table.from_batches(held, reader.schema)

    def whole(self) -> pa.Table:
        return pa.concat_tables(self)


def _scatter(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, column: str, depth: int, folder: Path
) -> Path:
    """Write rows so that each of 2**depth groups can be read without the others.

    Every batch becomes one piece per group, so there is a file per writer and not per pair.
    """
    path = folder / uuid.uuid4().hex
    # Compression pays where there is enough to fill a disk.
    options = pa.ipc.IpcWriteOptions(compression="lz4" if depth > 3 else None, use_threads=False)
    with (
        pa.OSFile(str(path), "wb") as file,
        pa.ipc.new_file(file, schema, options=options) as writer,
    ):
        for batch in batches:
            groups = bucket_of(batch[column].to_numpy(), depth).astype(np.uint16)
            ordered = batch.take(np.argsort(groups, kind="stable"))
            counts = np.bincount(groups, minlength=2**depth)
            for end, count in zip(np.cumsum(counts), counts, strict=True):
                writer.write_batch(ordered.slice(end - count, count))
    return path


def _scatter_query(query: str, depth: int, folder: Path, bucket: Bucket) -> Path:
    with open_bucket(bucket) as connection:
        rows = connection.sql(bucket.sql(query)).to_arrow_reader(_ROWS_AT_ONCE)
        return _scatter(rows, rows.schema, "machine", depth, folder)


def _work_on_group(
    work: partial[pa.Table], depth: int, folder: Path, rows: dict[str, Pieces]
) -> Path:
    result = work(**rows).combine_chunks()
    return _scatter(result.to_batches(), result.schema, "job", depth, folder)


def _gather(results: list[Path], depth: int, files: list[Path], index: int) -> None:
    derived.write_sealed((files[index], rows) for rows in Pieces(results, depth, index))
