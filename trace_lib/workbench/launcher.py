"""The unit of work: hand one run to this process's fork server, and wait for its outcome."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from trace_lib.workbench.finding import PACKAGE

# A cluster's worker is not told when a batch ends, so its server goes after this long unused.
IDLE_SECONDS = 5.0
# A fixed hash seed makes the order of sets, and so the output, repeat.
_DEFAULTS = {"PYTHONHASHSEED": "0", "PYDEVD_DISABLE_FILE_VALIDATION": "1"}
_START = """import sys
if sys.argv[1] not in sys.path: sys.path.insert(0, sys.argv[1])
from trace_lib.workbench.forkserver import serve
serve(int(sys.argv[2]), sys.argv[3], sys.argv[4:])"""


@dataclass(frozen=True)
class Batch:
    """What the runs of one command share. They stop when the file `lease` is removed."""

    lease: Path
    cwd: Path
    preload: tuple[str, ...]
    timeout: float | None


@dataclass(frozen=True)
class Job:
    label: str
    notebook: Path
    document: dict[str, Any]
    assignments: dict[str, str]  # parameter: Python source
    staging: Path


@dataclass
class Outcome:
    error: str = ""
    started: str = ""
    seconds: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)


class _Server:
    def __init__(self, batch: Batch) -> None:
        self.control, theirs = socket.socketpair()
        self.log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.users = 0
        self.idle: threading.Timer | None = None
        arguments = [PACKAGE.parent, str(theirs.fileno()), batch.lease, *batch.preload]
        inline = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, arguments)],
                cwd=batch.cwd,
                env={**_DEFAULTS, **os.environ, **inline},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self.log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def last_words(self) -> str:
        self.log.seek(max(0, os.fstat(self.log.fileno()).st_size - 500))
        return self.log.read().decode(errors="replace").strip().rpartition("\n")[2]

    def close(self) -> None:
        if self.idle:
            self.idle.cancel()
        self.control.close()
        self.process.wait()
        self.log.close()


_servers: dict[Batch, _Server] = {}
_lock = threading.Lock()


def launch(job: Job, batch: Batch) -> Outcome | None:
    """Run a notebook in processes of its own. None if the batch was cancelled."""
    if not batch.lease.exists():
        return None
    ours, theirs = socket.socketpair()
    with _server_for(batch) as server, Connection(ours.detach()) as channel:
        try:
            with theirs:
                socket.send_fds(server.control, [b"r"], [theirs.fileno()])
            channel.send((job, batch))
            outcome: Outcome = channel.recv()
        except (EOFError, OSError):
            if not batch.lease.exists():
                return None
            return Outcome(f"the process that ran it was killed. {server.last_words()}".strip())
        with suppress(EOFError, OSError):
            channel.recv()  # ends when the run's last process has gone
        return outcome


def release(batch: Batch) -> None:
    """Stop this process's server for the batch, unless a run is using it."""
    with _lock:
        if batch in _servers and not _servers[batch].users:
            _servers.pop(batch).close()


@contextmanager
def _server_for(batch: Batch) -> Iterator[_Server]:
    with _lock:
        if batch not in _servers or _servers[batch].process.poll() is not None:
            _servers[batch] = _Server(batch)
        server = _servers[batch]
        server.users += 1
        if server.idle:
            server.idle.cancel()
    try:
        yield server
    finally:
        with _lock:
            server.users -= 1
            if not server.users:
                server.idle = threading.Timer(IDLE_SECONDS, release, [batch])
                server.idle.daemon = True
                server.idle.start()
