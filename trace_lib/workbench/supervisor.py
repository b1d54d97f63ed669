"""One run's supervisor: forks its kernel, has papermill drive it, and leaves no process behind."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil

from trace_lib import __version__
from trace_lib.workbench.execution import execute, write_connection
from trace_lib.workbench.kernel import run_kernel
from trace_lib.workbench.launcher import Batch, Job, Outcome

_PACKAGES = ("duckdb", "matplotlib", "numba", "numpy", "pandas", "papermill", "scipy", "seaborn")
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SHUTDOWN_SECONDS = 10.0
_LONGEST_SOCKET_FOLDER = 60  # a socket's whole path may have about 100 bytes


@functools.cache
def versions() -> dict[str, str]:
    found = {"trace-lib": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def supervise(channel: Connection) -> NoReturn:
    _run_and_exit(lambda: _Supervisor(channel).run())


def _run_and_exit(function: Callable[[], None]) -> NoReturn:
    """A forked process must never return into its parent's code."""
    try:
        function()
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
        os._exit(1)
    os._exit(0)


def _linux_option(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


class _Supervisor:
    job: Job
    batch: Batch

    def __init__(self, channel: Connection) -> None:
        self.channel = channel
        self.job, self.batch = channel.recv()
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_SOCKET_FOLDER
        self.sockets = Path(tempfile.mkdtemp(prefix="tl-", dir=None if short else "/tmp"))
        self.kernel = 0
        self.deadline = float("inf")
        self.timed_out = False
        self.exit_code: int | None = None
        self.ended = threading.Event()

    def run(self) -> None:
        try:
            self.job.staging.mkdir()
            connection_file = write_connection(self.sockets)
            self._start_kernel(connection_file)
            started, clock = datetime.now(UTC), time.monotonic()
            self.deadline = clock + (self.batch.timeout or float("inf"))
            error = execute(self.job, connection_file, self._cause_of_death)
            seconds = round(time.monotonic() - clock, 3)
            self.ended.wait(_SHUTDOWN_SECONDS)
        finally:
            self._clean_up()
        self.channel.send(Outcome(error, started.isoformat("T", "seconds"), seconds, versions()))

    def _start_kernel(self, connection_file: Path) -> None:
        _linux_option(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come to us, so they can be found
        waiting, ready = os.pipe()
        self.kernel = os.fork()
        if self.kernel == 0:
            _linux_option(_PR_SET_PDEATHSIG, signal.SIGKILL)
            os.setsid()
            os.close(waiting)
            self.channel.close()
            _run_and_exit(lambda: run_kernel(self.job, connection_file, ready))
        os.close(ready)
        signal.signal(signal.SIGTERM, lambda *_: self._abandon())
        for watcher in (self._await_kernel, self._watch):
            threading.Thread(target=watcher, daemon=True).start()
        os.read(waiting, 1)

    def _await_kernel(self) -> None:
        with suppress(ChildProcessError):
            self.exit_code = os.waitstatus_to_exitcode(os.waitpid(self.kernel, 0)[1])
        self.ended.set()

    def _watch(self) -> None:
        """The caller sends nothing more, so a readable channel means that it has gone."""
        while not select.select([self.channel], [], [], 0.1)[0] and self.batch.lease.exists():
            if time.monotonic() > self.deadline and not self.ended.is_set():
                self.timed_out = True
                with suppress(ProcessLookupError):
                    os.kill(self.kernel, signal.SIGKILL)
        self._abandon()

    def _abandon(self) -> None:
        self._clean_up()
        os._exit(1)

    def _cause_of_death(self) -> str:
        """Empty while the kernel lives."""
        if not self.ended.is_set():
            return ""
        if self.timed_out:
            return f"timed out after {self.batch.timeout:g} s"
        if self.exit_code == -signal.SIGKILL:
            return "the kernel was killed, perhaps for lack of memory: try fewer workers"
        if self.exit_code and self.exit_code < 0:
            return f"the kernel died: {signal.strsignal(-self.exit_code)}"
        return f"the kernel exited early, with status {self.exit_code}"

    def _clean_up(self) -> None:
        give_up = time.monotonic() + _SHUTDOWN_SECONDS
        while (left := psutil.Process().children(recursive=True)) and time.monotonic() < give_up:
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(left, timeout=0.2)
        if self.kernel and sys.platform != "linux":  # elsewhere, orphans do not come to us
            with suppress(OSError):
                os.killpg(self.kernel, signal.SIGKILL)
        shutil.rmtree(self.sockets, ignore_errors=True)
