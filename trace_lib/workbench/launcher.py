"""The fork server, which pays for the imports of all runs once.

command or cluster worker -> fork server -> driver (papermill) -> kernel

Each process holds a pipe to the one before it, and ends when that closes.
"""

import gc
import os
import re
import signal
import sys
import threading
from contextlib import suppress
from importlib import import_module, metadata
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from subprocess import Popen, TimeoutExpired

from trace_lib.parallel import interruptible
from trace_lib.workbench.notebook import PACKAGE
from trace_lib.workbench.runs import STEP_LIMIT_S, Run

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
_servers: dict[Path, tuple[Connection, Popen[bytes]]] = {}  # by their runs' folder
_starting = threading.Lock()


def modules_to_preload(code: str) -> list[str]:
    return [name for words, name in _PRELOAD.items() if re.search(rf"\b({words})\b", code)]


def launch(run: Run, preload: list[str]) -> tuple[str, float]:
    """Make the run in processes of its own. Returns its error, or "", and its seconds."""
    ours, theirs = Pipe()
    with ours, suppress(OSError, EOFError):
        with theirs, _starting:
            send_handle(_server(run.staging.parent, preload), theirs.fileno(), 0)
        ours.send(run)
        with interruptible(lambda: ours.send("stop")):
            if ours.poll(run.timeout and run.timeout + 5 * STEP_LIMIT_S):
                return ours.recv()  # type: ignore[no-any-return]
    return "its process was killed, or did not answer", 0.0


def _server(folder: Path, preload: list[str]) -> Connection:
    """Each command has its own server, since a server keeps the environment that it began with."""
    for ended in [each for each in list(_servers) if not each.exists()]:  # on a cluster's worker
        stop_server(ended)
    if folder not in _servers:
        paths = [] if PACKAGE.parent.name == "site-packages" else [str(PACKAGE.parent)]
        environment = {
            "PYTHONHASHSEED": "0",  # so the order of sets repeats
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")])),
            "PYDEVD_DISABLE_FILE_VALIDATION": "1",
            "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        }
        # With -P, no module of the user's stands in for the server's.
        command = [sys.executable, "-P", "-c", f"import {__name__} as m; m.serve({preload})"]
        ours, theirs = Pipe()
        with theirs:
            server = Popen(command, stdin=theirs.fileno(), env=environment, start_new_session=True)
        _servers[folder] = ours, server
    return _servers[folder][0]


def stop_server(folder: Path) -> None:
    if folder in _servers:
        requests, server = _servers.pop(folder)
        requests.close()
        with suppress(TimeoutExpired):
            server.wait(STEP_LIMIT_S)
        server.kill()


def serve(preload: list[str]) -> None:
    """Fork a driver for each pipe that arrives. No notebook runs here, so all start alike."""
    signal.alarm(4 * STEP_LIMIT_S)
    gc.disable()  # imports make little garbage
    sys.modules.update(dict.fromkeys(_UNWANTED))  # type: ignore[arg-type]
    driver = import_module("trace_lib.workbench.driver")
    for name in _UNWANTED:
        del sys.modules[name]
    if sys.platform == "linux":  # on macOS, a process that has loaded these cannot safely fork
        driver.warm_up(preload)
    gc.freeze()  # or the collector would touch, and so copy, every imported object
    gc.enable()
    signal.alarm(0)
    with Connection(os.dup(0)) as requests, suppress(EOFError):
        while True:
            with Connection(recv_handle(requests)) as caller:
                if os.fork() == 0:
                    try:
                        requests.close()
                        driver.drive(caller)
                    finally:
                        os._exit(0)
            _reap(os.WNOHANG)
    _reap(0)
    os._exit(0)  # without unloading every module


def _reap(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass
