"""One writer at a time, on any file system.

Cluster file systems often keep `flock` per node, or lack it, so none is used. A writer holds a
folder inside the store, and commits by moving a file out of that folder. Another writer that takes
it for dead removes the folder. So even a wrong guess loses nothing: the first can no longer commit.
"""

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

import psutil

from trace_lib.display import say
from trace_lib.errors import TraceLibError

HEARTBEAT_S = 5
# NFS may show a folder's time up to a minute late.
SILENCE_S = 120
_NAME = re.compile(r"\.writer-[0-9a-f]+-(?P<pid>\d+)@(?P<host>.*)")


class Lease:
    """The right to change a store."""

    def __init__(self, store: Path) -> None:
        self._folder = store / f".writer-{uuid.uuid4().hex[:12]}-{os.getpid()}@{_host()}"

    def publish(self, content: bytes, target: Path) -> None:
        """Write `target` whole, unless the lease has been lost."""
        temporary = self._folder / "commit"
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)

    def delete(self, paths: Iterable[Path]) -> None:
        """Delete what was listed before the lease is checked, and so is no successor's."""
        listed = list(paths)
        self.check()
        for path in listed:
            with suppress(OSError):  # Windows keeps what a reader has open, until the next ingest
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def check(self) -> None:
        try:
            os.utime(self._folder)
        except FileNotFoundError:
            raise TraceLibError(
                f"Another ingest took over {self._folder.parent}, since this one seemed to have "
                "died. Run the same ingest again."
            ) from None

    def acquire(self) -> None:
        """Wait until no other living writer has a folder."""
        told = False
        while True:
            self._folder.mkdir(parents=True)
            others = [
                path for path in self._folder.parent.glob(".writer-*") if path != self._folder
            ]
            living = [other for other in others if self._is_alive(other)]
            if not living:
                break
            self._folder.rmdir()
            if not told:
                say(
                    f"Waiting for another ingest to end. Its lock, {living[0]}, names its process "
                    f"and host, and lapses {SILENCE_S} s after it dies."
                )
                told = True
            time.sleep(random.SystemRandom().uniform(0.05, 0.5))  # two that collide part ways
        for other in others:
            with suppress(FileNotFoundError):
                shutil.rmtree(other)
            if other.exists():
                raise TraceLibError(f"Cannot remove the lock {other}. Run the ingest again.")

    def release(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _is_alive(self, other: Path) -> bool:
        owner = _NAME.fullmatch(other.name)
        try:
            is_local = owner and owner["host"] == _host()
            if owner and is_local and psutil.Process(int(owner["pid"])).status() == "zombie":
                return False
            # Both times are the file server's, so the hosts' clocks need not agree.
            return self._folder.stat().st_mtime - other.stat().st_mtime < SILENCE_S
        except (psutil.NoSuchProcess, FileNotFoundError):
            return False


@contextmanager
def holding_lease(store: Path) -> Iterator[Lease]:
    lease, done = Lease(store), threading.Event()

    def show_life() -> None:
        while not done.wait(HEARTBEAT_S):
            with suppress(TraceLibError, OSError):
                lease.check()

    try:
        lease.acquire()
        threading.Thread(target=show_life, daemon=True).start()
        try:
            yield lease
        except (OSError, TraceLibError):
            lease.check()  # if it was lost, that is the cause
            raise
    finally:
        done.set()
        lease.release()


def _host() -> str:
    return re.sub(r"[^\w.-]", "_", socket.gethostname())
