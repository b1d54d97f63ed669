"""Opening a store, to read its manifest or to change it.

New files are written beside the old, and one rename of the manifest makes them count. One writer
works at a time. Cluster file systems often keep `flock` per node, or lack it, so none is used. A
writer holds a folder inside the store, its lease, and commits by moving a file out of that folder.
Another writer that takes it for dead removes the folder. So even a wrong guess loses nothing: the
first can no longer commit.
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
    FORMAT,
    FORMAT_VERSION,
    MANIFEST_NAME,
    SEGMENTS_FOLDER,
    Manifest,
    check_file_names,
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
        if document.get("format") != FORMAT:
            raise InputError(f"{path}: not the manifest of a trace-lib store.")
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path}: the store has format version {version}, newer than this "
                f"trace-lib's {FORMAT_VERSION}. Upgrade trace-lib."
            )
        check_file_names(document)
        if version < FORMAT_VERSION:
            return upgrade.upgraded(store, document)
        return msgspec.convert(document, Manifest)
    except InputError:
        raise
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: the file is damaged ({error}). Restore it from a copy, or ingest the "
            "shards into a new store."
        ) from None


class Transaction:
    """`manifest` is the store's, and may be changed freely until `commit`."""

    def __init__(self, store: Path, lease: Path) -> None:
        self.store, self.segments = store, store / SEGMENTS_FOLDER
        self._lease, self._path = lease, store / MANIFEST_NAME
        self._incoming: set[Path] = set()
        self.manifest = read_manifest(store) if self._path.exists() else Manifest()
        (store / _INCOMING_FOLDER).mkdir(exist_ok=True)
        self.segments.mkdir(exist_ok=True)
        self._found = set(self.segments.iterdir())

    def incoming(self, cell: str) -> Path:
        self._incoming.add(folder := incoming_folder(self.store, cell))
        folder.mkdir(exist_ok=True)
        return folder

    def commit(self) -> None:
        """Make the manifest the store's, and delete the files that it does not name."""
        upgrade.take_in(self.store, self.manifest)
        for cell in self.manifest.cells.values():
            cell.window = cell.window_of_shards()
        content = encode(self.manifest)
        named = {self.segments / segment.file for segment in self.manifest.segments()}
        if not self._path.exists() or self._path.read_bytes() != content:
            self._found |= named  # from here on the manifest may name them, whatever interrupts
            with (self._lease / "commit").open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            (self._lease / "commit").replace(self._path)
        unnamed = set(self.segments.glob(f"{'[0-9a-f]' * 32}.parquet")) - named
        self._delete([*unnamed, *self._incoming, *(self.store / name for name in upgrade.REMAINS)])

    def abandon(self, is_refused: bool) -> None:
        self._delete(set(self.segments.iterdir()) - self._found)
        staged = (file for folder in self._incoming for file in folder.glob("*"))
        if is_refused and sum(file.stat().st_size for file in staged) < _WORTH_KEEPING_BYTES:
            self._delete(self._incoming)

    def _delete(self, listed: Iterable[Path]) -> None:
        """What was listed before the lease is checked is no successor's."""
        try:
            os.utime(self._lease)
        except FileNotFoundError:
            raise TraceLibError(
                f"Another ingest took over {self.store}, since this one seemed to have died. Run "
                "the same ingest again."
            ) from None
        for path in listed:
            with suppress(OSError):  # Windows keeps what a reader has open, until the next ingest
                shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def writing(store: Path) -> Iterator[Transaction]:
    """Open a store for change, making it if need be, and waiting for any other writer."""
    if store.is_file():
        raise InputError(f"{store} is a file. A store needs a folder.")
    is_new = not store.exists()
    if any(store.glob("[!.]*")) and not is_store(store) and not (store / MANIFEST_NAME).exists():
        raise InputError(f"{store} is not a store, and not empty. Choose a new folder.")
    try:
        with holding_lease(store) as lease:
            transaction = Transaction(store, lease)
            try:
                yield transaction
            except BaseException as error:
                transaction.abandon(isinstance(error, InputError))
                raise
            finally:
                with suppress(OSError):  # while the lease holds, remove folders made for nothing
                    os.utime(lease)
                    if not (store / MANIFEST_NAME).exists():
                        transaction.segments.rmdir()
                    (store / _INCOMING_FOLDER).rmdir()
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

    try:
        _acquire(lease)
        threading.Thread(target=show_life, daemon=True).start()
        yield lease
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
