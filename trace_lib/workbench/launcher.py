"""Starting one run from a fork server, which pays for the imports of all runs once.

command or cluster worker -> fork server -> driver (papermill) -> kernel
"""

import gc
import os
import pickle
import re
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from multiprocessing.connection import wait
from multiprocessing.forkserver import ForkServer, read_signed
from pathlib import Path
from typing import Any

from trace_lib.parallel import interruptible
from trace_lib.workbench.notebook import PACKAGE
from trace_lib.workbench.runs import Run

STEP_LIMIT_S = 120  # for any step that is the runner's own, and not a notebook's cell
# Imported once for all runs, if a notebook's code has the word. All survive a fork.
_PRELOAD = {
    "numpy": "numpy.random",
    "pandas": "pandas",
    "matplotlib": "matplotlib.pyplot",
    "seaborn|machines_per_job|slowdown_distribution": "seaborn",
    "numba|sim|moldable": "numba",
    # An older DuckDB starts a thread on import, which a fork would lose.
    "borg": "pandas" if metadata.version("duckdb").startswith("1.") else "trace_lib.borg",
    r"plots|save_\w+": "trace_lib.paper.saving",
    "matplotlib|seaborn|plots": "matplotlib_inline.backend_inline",
}
# Optional to papermill and nbformat, of no use to us, and most of the time their import takes.
_UNWANTED = ("boto3", "gcsfs", "pyarrow", "rfc3987_syntax")
_PRELOAD_VARIABLE = "TRACE_LIB_PRELOAD"
_servers: dict[Path, Any] = {}  # by the folder that holds a command's runs
_starting = threading.Lock()


@dataclass
class _Start:
    """What the server's child runs. A `Process` would import the caller's script again."""

    run_file: Path

    def _bootstrap(self, caller: int) -> None:
        gc.freeze()  # or the collector would touch, and so copy, every imported object
        gc.enable()
        run = pickle.loads(self.run_file.read_bytes())
        import_module("trace_lib.workbench.driver").drive(run, caller)
        os._exit(0)


def modules_to_preload(code: str) -> list[str]:
    return [name for words, name in _PRELOAD.items() if re.search(rf"\b({words})\b", code)]


def launch(run: Run, preload: list[str]) -> None:
    """Make the run in processes of its own. They stop when this one closes their pipe, or dies."""
    (run_file := run.staging.with_suffix(".run")).write_bytes(pickle.dumps(run))
    stop_servers()
    status, pipe = _fork(run.staging.parent, preload)
    woken, waker = socket.socketpair()
    with open(status, "rb"), woken, waker, interruptible(waker.close):  # noqa: PTH123
        with suppress(OSError, EOFError), open(pipe, "wb", buffering=0) as stream:  # noqa: PTH123
            stream.write(pickle.dumps({}) + pickle.dumps(_Start(run_file)))
            if status not in wait([status, woken], 5 * STEP_LIMIT_S):
                return
            read_signed(status)  # the driver's id; its exit status follows
            wait([status, woken], run.timeout and run.timeout + 2 * STEP_LIMIT_S)
        wait([status], STEP_LIMIT_S)


def stop_servers() -> None:
    """End the servers of commands that have removed their folder."""
    with _starting:
        for server in [_servers.pop(folder) for folder in list(_servers) if not folder.exists()]:
            with suppress(OSError):
                os.kill(server._forkserver_pid, signal.SIGKILL)
                server._stop()


def _fork(folder: Path, preload: list[str]) -> tuple[int, int]:
    """Each command has its own server, since a server keeps the environment that it began with."""
    paths = [] if PACKAGE.parent.name == "site-packages" else [str(PACKAGE.parent)]
    environment = {
        "PYTHONPATH": os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")])),
        "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"),  # so the order of sets repeats
        "PYTHONSAFEPATH": "1",  # so that no module of the user's stands in for the server's
        "PYDEVD_DISABLE_FILE_VALIDATION": "1",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        _PRELOAD_VARIABLE: " ".join(["ipykernel.debugger", "IPython.core.completerlib", *preload]),
    }
    with _starting:
        server = _servers.setdefault(folder, ForkServer())
        # On macOS a process that has loaded the system's frameworks cannot safely be forked.
        server.set_forkserver_preload([__name__] if sys.platform == "linux" else [])
        before = {name: os.environ[name] for name in environment if name in os.environ}
        os.environ.update(environment)
        try:
            return server.connect_to_new_process([])  # type: ignore[no-any-return]
        finally:
            for name in environment:
                del os.environ[name]
            os.environ.update(before)


def _warm_up(modules: list[str]) -> None:
    """What the server does first. It never runs a notebook, so every run starts alike."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()  # imports make little garbage
    sys.modules.update(dict.fromkeys(_UNWANTED))  # type: ignore[arg-type]
    driver = import_module("trace_lib.workbench.driver")
    for name in _UNWANTED:
        del sys.modules[name]
    for name in modules:
        import_module(name)
    driver.warm_up()


if (_modules := os.environ.pop(_PRELOAD_VARIABLE, "")) and sys.platform == "linux":
    _warm_up(_modules.split())
