"""The unit of work: hand one run to this process's fork server, and wait for its record."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from trace_lib.errors import TraceLibError
from trace_lib.parallel import interruptible
from trace_lib.workbench.finding import PACKAGE
from trace_lib.workbench.records import Record

_LONGEST_SOCKET_FOLDER = 60  # a socket's whole path may have about 100 bytes
# A fixed hash seed makes the order of sets, and so the output, repeat.
_DEFAULTS = {"PYTHONHASHSEED": "0", "PYDEVD_DISABLE_FILE_VALIDATION": "1"}
_INLINE = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
# Imported once for all runs, if a notebook's code has the word. All survive a fork.
_PRELOAD = {
    "numpy": ["numpy", "numpy.random"],
    "pandas": ["pandas"],
    "matplotlib": ["matplotlib.pyplot"],
    "seaborn|plots": ["seaborn"],
    "numba|sim|moldable": ["numba"],
    r"plots|save_(figure|table|number)|skip_if_missing": ["trace_lib.plots.saving"],
    "savefig|save_figure": [f"matplotlib.backends.backend_{name}" for name in ("pdf", "svg")],
}
_START = """import sys
if sys.argv[1] not in sys.path: sys.path.insert(0, sys.argv[1])
from trace_lib.workbench.runtime.server import serve
serve(*sys.argv[2:])"""


@dataclass(frozen=True)
class Batch:
    """What the runs of one command share. They and their servers stop when `staging` is removed."""

    staging: Path
    cwd: Path
    preload: tuple[str, ...]
    timeout: float | None


@dataclass(frozen=True)
class Execution:
    """One run as its processes need it. They write into `staging`, and complete `record`."""

    label: str
    notebook: Path
    document: dict[str, Any]
    values: dict[str, Any]
    record: Record
    staging: Path


class _Server:
    def __init__(self, batch: Batch) -> None:
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_SOCKET_FOLDER
        self.sockets = Path(tempfile.mkdtemp(prefix="tl-", dir=None if is_short else "/tmp"))
        self.address, self.log = str(self.sockets / "server"), self.sockets / "log"
        with socket.socket(socket.AF_UNIX) as listener, self.log.open("ab") as log:
            listener.bind(self.address)
            listener.listen(socket.SOMAXCONN)  # so runs can queue while the server imports
            arguments = [PACKAGE.parent, listener.fileno(), os.getpid(), batch.staging]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, arguments), *batch.preload],
                cwd=batch.cwd,
                env={**_DEFAULTS, **os.environ, **_INLINE},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )

    def last_words(self) -> str:
        with suppress(OSError):
            return self.log.read_text(errors="replace").strip().rpartition("\n")[2][:500]
        return ""


_servers: dict[Batch, _Server] = {}
_starting = threading.Lock()


@contextmanager
def open_batch(scratch: Path, cwd: Path, code: str, timeout: float | None) -> Iterator[Batch]:
    """A batch for notebooks with this code. Its processes and `scratch` go with the block."""
    if not hasattr(os, "fork"):
        raise TraceLibError("Running notebooks needs Linux or macOS. On Windows, use WSL.")
    wanted = [names for word, names in _PRELOAD.items() if re.search(rf"\b({word})\b", code)]
    preload = tuple(name for names in wanted for name in names)
    batch = Batch(scratch / uuid.uuid4().hex, cwd, preload, timeout)
    batch.staging.mkdir(parents=True)
    try:
        yield batch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        _release(batch)
        shutil.rmtree(scratch, ignore_errors=True)  # what they wrote meanwhile


def launch(run: Execution, batch: Batch) -> Record:
    """Run a notebook in processes of its own. They stop if this end of their socket closes."""
    with _starting:
        for ended in [each for each in _servers if _servers[each].process.poll() is not None]:
            _release(ended)
        server = _servers[batch] = _servers.get(batch) or _Server(batch)
    record = None
    with socket.socket(socket.AF_UNIX) as line, suppress(EOFError, OSError):
        line.connect(server.address)
        with (
            Connection(os.dup(line.fileno())) as channel,
            interruptible(lambda: line.shutdown(socket.SHUT_RDWR)),
        ):
            channel.send((run, batch))
            record = channel.recv()
            channel.recv()  # ends when the run's last process has gone
    return record or replace(
        run.record, error=f"the process that ran it was killed. {server.last_words()}".strip()
    )


def _release(batch: Batch) -> None:
    """Stop this process's server for the batch, and wait for its runs' processes to go."""
    if server := _servers.pop(batch, None):
        server.process.terminate()
        server.process.wait()
        shutil.rmtree(server.sockets, ignore_errors=True)
