"""Regrouping rows by the hash of a column, through scratch files that all workers see."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from trace_lib.files import cache_folder
from trace_lib.store.segments import bucket_of

_ROWS_AT_ONCE = 2**19


@contextmanager
def scratch_folder(store: Path) -> Iterator[Path]:
    """A temporary folder that workers see if they see the store, with the store's permissions."""
    parent = store if os.access(store, os.W_OK) else cache_folder()
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".scratch-", dir=parent, ignore_cleanup_errors=True
    ) as folder:
        Path(folder).chmod(parent.stat().st_mode | 0o700)
        yield Path(folder)


def scatter(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, column: str, depth: int, path: Path
) -> None:
    """Write rows so that each of 2**depth groups can be read without the others.

    Every batch becomes one piece per group, so there is a file per writer and not per pair.
    """
    temporary = path.with_name(uuid.uuid4().hex)  # an engine may run a unit twice
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with (
        pa.OSFile(str(temporary), "wb") as file,
        pa.ipc.new_file(file, schema, options=options) as writer,
    ):
        for batch in batches:
            groups = bucket_of(batch[column].to_numpy(), depth).astype(np.uint16)
            ordered = batch.take(np.argsort(groups, kind="stable"))
            counts = np.bincount(groups, minlength=2**depth)
            for end, count in zip(np.cumsum(counts), counts, strict=True):
                writer.write_batch(ordered.slice(end - count, count))
    temporary.replace(path)


@dataclass
class Pieces:
    """One group's rows in the files that `scatter` wrote."""

    paths: list[Path]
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
