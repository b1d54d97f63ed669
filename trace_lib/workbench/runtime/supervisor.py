"""One run's supervisor: forks its kernel, has papermill drive it, and leaves no process behind."""

import ctypes
import functools
import math
import os
import platform
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from trace_lib import __version__
from trace_lib.workbench.runtime.execution import execute
from trace_lib.workbench.runtime.kernel import run_kernel

_PACKAGES = ("duckdb", "matplotlib", "numba", "numpy", "pandas", "papermill", "scipy", "seaborn")
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SHUTDOWN_SECONDS = 10.0


@functools.cache
def versions() -> dict[str, str]:
    found = {"trace-lib": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def supervise(channel: Connection, connection_file: Path) -> None:
    """Make the run that arrives on `channel`, and send back its record."""
    run, batch = channel.recv()
    record = run.record
    shutil.rmtree(run.staging, ignore_errors=True)  # an engine repeats the run of a lost worker
    run.staging.mkdir()
    _linux_option(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come to us, so they can be found
    waiting, ready = os.pipe()
    if (pid := os.fork()) == 0:
        _linux_option(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setsid()
        os.close(waiting)
        channel.close()
        return run_kernel(run, connection_file, ready)
    os.close(ready)
    kernel = Kernel(pid, batch.timeout)

    def abandon(*_: object) -> None:
        kernel.kill_all()
        os._exit(1)

    def watch() -> None:
        # The caller sends nothing more, so a readable channel means that it has gone.
        while not channel.poll(0.1) and batch.staging.exists():
            kernel.enforce_timeout()
        abandon()

    signal.signal(signal.SIGTERM, abandon)
    threading.Thread(target=watch, daemon=True).start()
    try:
        os.read(waiting, 1)
        record.started, clock = datetime.now(UTC).isoformat("T", "seconds"), time.monotonic()
        kernel.deadline = clock + (batch.timeout or math.inf)
        record.error = execute(run, batch.cwd, connection_file, kernel)
        record.seconds = round(time.monotonic() - clock, 3)
        kernel.poll(_SHUTDOWN_SECONDS)
    finally:
        kernel.kill_all()
    record.status, record.versions = "failed" if record.error else "ok", versions()
    channel.send(record)
    os._exit(0)


class Kernel:
    """The kernel's process. `poll` is what Jupyter's provisioner asks of a `Popen`."""

    def __init__(self, pid: int, timeout: float | None) -> None:
        self.process, self.timeout = psutil.Process(pid), timeout
        self.deadline, self.timed_out = math.inf, False

    def poll(self, seconds: float = 0) -> int | None:
        with suppress(psutil.TimeoutExpired):
            return self.process.wait(seconds)
        return None

    def enforce_timeout(self) -> None:
        if time.monotonic() > self.deadline:
            with suppress(psutil.Error):
                self.timed_out = True
                self.process.kill()

    def cause_of_death(self) -> str:
        """Empty while the kernel lives."""
        if (code := self.poll()) is None:
            return ""
        if self.timed_out:
            return f"timed out after {self.timeout:g} s"
        if code == -signal.SIGKILL:
            return "the kernel was killed, perhaps for lack of memory: try fewer workers"
        if code < 0:
            return f"the kernel died: {signal.strsignal(-code)}"
        return f"the kernel exited early, with status {code}"

    def kill_all(self) -> None:
        """Kill the kernel and every process that it started."""
        give_up = time.monotonic() + _SHUTDOWN_SECONDS
        while (left := psutil.Process().children(recursive=True)) and time.monotonic() < give_up:
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(left, timeout=0.2)
        if sys.platform != "linux":  # elsewhere, orphans do not come to us
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)


def _linux_option(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
