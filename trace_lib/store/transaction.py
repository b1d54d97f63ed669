"""Changing a store. New files are written beside the old, and one rename makes them count."""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trace_lib.errors import InputError, TraceLibError
from trace_lib.store import upgrade
from trace_lib.store.lease import Lease, holding_lease
from trace_lib.store.manifest import (
    INCOMING_FOLDER,
    MANIFEST_NAME,
    SEGMENTS_FOLDER,
    Manifest,
    encode,
)
from trace_lib.store.opening import is_store, read_manifest

# Less than this is soon read again, and so a refused ingest keeps nothing of it.
_WORTH_KEEPING_BYTES = 2**26


class Transaction:
    """`manifest` is the store's, and may be changed freely until `commit`."""

    def __init__(self, store: Path, lease: Lease) -> None:
        self.store, self.segments = store, store / SEGMENTS_FOLDER
        self._lease, self._path = lease, store / MANIFEST_NAME
        self._incoming: set[Path] = set()
        self.manifest = read_manifest(store) if self._path.exists() else Manifest()
        (store / INCOMING_FOLDER).mkdir(exist_ok=True)
        self.segments.mkdir(exist_ok=True)
        self._found = set(self.segments.iterdir())

    def incoming(self, cell: str) -> Path:
        """The folder for a cell's staged shards. It outlasts a kill, so that an ingest resumes."""
        folder = incoming_folder(self.store, cell)
        folder.mkdir(exist_ok=True)
        self._incoming.add(folder)
        return folder

    def commit(self) -> None:
        """Make the manifest the store's, and delete the files that it does not name."""
        upgrade.take_in(self.store, self.manifest)
        for cell in self.manifest.cells.values():
            cell.window = cell.window_of_shards()
        content = encode(self.manifest)
        named = {self.segments / segment.file for segment in self.manifest.segments()}
        if not self._path.exists() or self._path.read_bytes() != content:
            # From here on the manifest may name them, whatever interrupts.
            self._found |= named
            self._lease.publish(content, self._path)
        self._lease.delete(set(self.segments.glob(f"{'[0-9a-f]' * 32}.parquet")) - named)
        self._lease.delete(self._incoming)
        upgrade.remove_remains(self.store)

    def abandon(self, is_refused: bool) -> None:
        self._lease.delete(set(self.segments.iterdir()) - self._found)
        staged = (file for folder in self._incoming for file in folder.glob("*"))
        if is_refused and sum(file.stat().st_size for file in staged) < _WORTH_KEEPING_BYTES:
            self._lease.delete(self._incoming)

    def tidy(self) -> None:
        """Remove the folders that were made for nothing."""
        with suppress(OSError):
            if not self._path.exists():
                self.segments.rmdir()
            (self.store / INCOMING_FOLDER).rmdir()


def incoming_folder(store: Path, cell: str) -> Path:
    return store / INCOMING_FOLDER / hashlib.sha256(cell.encode()).hexdigest()[:16]


@contextmanager
def writing(store: Path) -> Iterator[Transaction]:
    """Open a store for change, making it if need be, and waiting for any other writer."""
    if store.is_file():
        raise InputError(f"{store} is a file. A store needs a folder.")
    is_new = not store.exists()
    visible = [] if is_new else [path for path in store.iterdir() if path.name[0] != "."]
    if visible and not is_store(store) and not (store / MANIFEST_NAME).exists():
        raise InputError(f"{store} is not a store, and not empty. Choose a new folder.")
    try:
        with holding_lease(store) as lease:
            transaction = Transaction(store, lease)
            try:
                yield transaction
            except BaseException as error:
                transaction.abandon(isinstance(error, InputError))
                transaction.tidy()
                raise
            transaction.tidy()
    except (OSError, TraceLibError) as error:
        if is_new:
            with suppress(OSError):
                store.rmdir()
        if not any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            raise
        raise TraceLibError(
            f"No space left on the disk of {store}, or of the temporary folder (TMPDIR). The "
            "shards that were read are kept: free some space and run the same ingest again."
        ) from error
