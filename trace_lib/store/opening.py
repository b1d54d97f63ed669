"""Opening a store, to read its manifest or to change it.

One writer works at a time. Cluster file systems often keep `flock` per node, or lack it, so none is
used. A writer holds a folder inside the store, its lease, and makes its new files there. It changes
the store only by moving files out of that folder or into it, and one such move, of the manifest,
makes the others count. Another writer that takes it for dead removes the folder. So even a wrong
guess loses nothing: the first can no longer change anything.
"""

import errno
import hashlib
import os
import random
import re
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil

from trace_lib.display import say
from trace_lib.errors import InputError, TraceLibError
from trace_lib.store import upgrade
from trace_lib.store.manifest import (
    FORMAT_VERSION,
    MANIFEST_NAME,
    SEGMENTS_FOLDER,
    Manifest,
    decode,
    encode,
)

HEARTBEAT_S = 5
# NFS may show a folder's time up to a minute late.
SILENCE_S = 120
_HOST = re.sub(r"[^\w.-]", "_", socket.gethostname())
_INCOMING_FOLDER = ".incoming"
# Less than this is soon read again, and so a refused ingest keeps nothing of it.
_WORTH_KEEPING_BYTES = 2**26


def is_store(folder: Path) -> bool:
    """Whether the folder is a store, or one whose first ingest has begun."""
    has_rows = (folder / MANIFEST_NAME).is_file() and (folder / SEGMENTS_FOLDER).is_dir()
    return has_rows or (folder / _INCOMING_FOLDER).is_dir()


def incoming_folder(store: Path, cell: str) -> Path:
    """The folder for a cell's staged shards. It outlasts a kill, so that an ingest resumes."""
    return store / _INCOMING_FOLDER / hashlib.sha256(cell.encode()).hexdigest()[:16]


def read_manifest(store: Path) -> Manifest:
    """What the store holds now. A damaged record, or one of a newer format, raises `InputError`."""
    path = store / MANIFEST_NAME
    if not path.is_file():
        cause = f"not a store: it has no {MANIFEST_NAME}" if store.exists() else "no such folder"
        if is_store(store):
            cause = "its first ingest has not ended"
        raise InputError(
            f"{store}: {cause}. Make a store from shards with: trace-lib ingest SHARDS --store DIR"
        )
    try:
        document = decode(path)
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path}: the store has format version {version}, newer than this "
                f"trace-lib's {FORMAT_VERSION}. Upgrade trace-lib."
            )
        if version < FORMAT_VERSION:
            return upgrade.upgraded(store, document)
        return msgspec.convert(document, Manifest)
    except InputError:
        raise
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: the file is damaged, or not a store's ({error}). Restore it from a copy, or "
            "ingest the shards into a new store."
        ) from None


class Transaction:
    """`manifest` may be changed freely until `commit`, and name new segments in `lease`."""

    def __init__(self, store: Path, lease: Path, cells: Iterable[str]) -> None:
        self.store, self.lease = store, lease
        self.manifest = read_manifest(store) if (store / MANIFEST_NAME).exists() else Manifest()
        self._incoming = [incoming_folder(store, cell) for cell in cells]
        for folder in self._incoming:
            folder.mkdir(parents=True, exist_ok=True)

    def commit(self) -> None:
        """Make the manifest the store's, and delete the files that it does not name."""
        (folder := self.store / SEGMENTS_FOLDER).mkdir(exist_ok=True)
        upgrade.take_in(self.store, self.manifest, self.lease)
        for segment in self.manifest.segments():
            if (file := Path(segment.file)).is_absolute():
                segment.file = _move(file, folder / file.name).name
        for cell in self.manifest.cells.values():
            cell.window = cell.window_of_shards()
        path, content = self.store / MANIFEST_NAME, encode(self.manifest)
        if not path.exists() or path.read_bytes() != content:
            (self.lease / MANIFEST_NAME).write_bytes(content)
            _move(self.lease / MANIFEST_NAME, path)
        named = {folder / segment.file for segment in self.manifest.segments()}
        unnamed = set(folder.glob(f"{'[0-9a-f]' * 32}.parquet")) - named
        self._delete([*unnamed, *self._incoming, *(self.store / name for name in upgrade.REMAINS)])

    def refuse(self) -> None:
        staged = (file for folder in self._incoming for file in folder.glob("*"))
        if sum(file.stat().st_size for file in staged) < _WORTH_KEEPING_BYTES:
            self._delete(self._incoming)

    def _delete(self, paths: Iterable[Path]) -> None:
        (trash := self.lease / "trash").mkdir()
        for path in paths:
            with suppress(OSError):  # Windows keeps what a reader has open, until the next ingest
                path.rename(trash / path.name)
        shutil.rmtree(trash, ignore_errors=True)
        with suppress(OSError):  # another cell's ingest may be unfinished
            (self.store / _INCOMING_FOLDER).rmdir()


def _move(path: Path, target: Path) -> Path:
    """A file must be safe from a power cut before it counts."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    return path.replace(target)


@contextmanager
def writing(store: Path, cells: Iterable[str]) -> Iterator[Transaction]:
    """Open some cells for change, making the store if need be, and waiting for any other writer."""
    is_foreign = any(store.glob("[!.]*")) and not (store / MANIFEST_NAME).exists()
    if store.is_file() or (is_foreign and not is_store(store)):
        raise InputError(f"{store} is not a store, and not empty. Choose a new folder.")
    is_new = not store.exists()
    try:
        with holding_lease(store) as lease:
            transaction = Transaction(store, lease, cells)
            try:
                yield transaction
            except InputError:
                transaction.refuse()
                raise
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


@contextmanager
def holding_lease(store: Path) -> Iterator[Path]:
    lease = store / f".writer-{uuid.uuid4().hex[:12]}-{os.getpid()}@{_HOST}"
    done = threading.Event()

    def show_life() -> None:
        while not done.wait(HEARTBEAT_S):
            with suppress(OSError):
                os.utime(lease)

    _acquire(lease)
    try:
        threading.Thread(target=show_life, daemon=True).start()
        yield lease
    except Exception:
        if lease.exists():
            raise
        raise TraceLibError(
            f"Another ingest took over {store}, since this one seemed to have died. Run the same "
            "ingest again."
        ) from None
    finally:
        done.set()
        shutil.rmtree(lease, ignore_errors=True)


def _acquire(lease: Path) -> None:
    """Wait until no other living writer has a folder."""
    has_waited = False
    while True:
        lease.mkdir(parents=True)
        others = set(lease.parent.glob(".writer-*")) - {lease}
        if not (living := [other for other in others if _is_alive(other, lease)]):
            break
        lease.rmdir()
        if not has_waited:
            say(
                f"Waiting for another ingest to end. Its lock, {living[0]}, names its process "
                f"and host, and lapses {SILENCE_S} s after it dies."
            )
        has_waited = True
        time.sleep(random.SystemRandom().uniform(0.05, 0.5))  # two that collide part ways
    for other in others:
        shutil.rmtree(other, ignore_errors=True)
        if other.exists():
            lease.rmdir()
            raise TraceLibError(f"Cannot remove the lock {other}. Run the ingest again.")


def _is_alive(other: Path, own: Path) -> bool:
    local = re.fullmatch(rf"\.writer-[0-9a-f]+-(\d+)@{re.escape(_HOST)}", other.name)
    try:
        if local and psutil.Process(int(local[1])).status() == "zombie":
            return False
        # Both times are the file server's, so the hosts' clocks need not agree.
        return own.stat().st_mtime - other.stat().st_mtime < SILENCE_S
    except (psutil.NoSuchProcess, FileNotFoundError):
        return False
