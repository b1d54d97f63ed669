"""Starting one run from a fork server, which pays for the imports of all runs once.

command or cluster worker -> fork server -> driver (papermill) -> kernel
"""

import gc
import os
import pickle
import re
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import wait
from multiprocessing.forkserver import ForkServer, read_signed
from pathlib import Path
from typing import Any

from trace_lib.parallel import interruptible
from trace_lib.workbench.notebook import PACKAGE, Notebook

STEP_LIMIT_S = 120  # for any step that is the runner's own, and not a notebook's cell
# Imported once for all runs, if a notebook's code has the word. All survive a fork.
_PRELOAD = {
    "numpy": ["numpy.random"],
    "pandas": ["pandas"],
    "matplotlib": ["matplotlib.pyplot"],
    "seaborn|machines_per_job|slowdown_distribution|moldable_makespans": ["seaborn"],
    "numba|sim|moldable": ["numba"],
    r"plots|save_\w+": ["trace_lib.paper.saving"],
    "savefig|save_figure": [
        *(f"matplotlib.backends.backend_{name}" for name in ("agg", "pdf", "svg")),
        *("fontTools.subset", "matplotlib_inline.backend_inline"),
    ],
}
_servers: dict[Path, Any] = {}  # by the folder that holds a command's jobs
_starting = threading.Lock()


@dataclass
class Job:
    """One run as its processes need it. They write their results and journal into `staging`."""

    label: str
    notebook: Notebook
    values: dict[str, Any]
    staging: Path
    cwd: Path
    environment: dict[str, str]
    timeout: float | None
    gallery: str  # the way back to it from the run's folder


@dataclass
class _Start:
    """What the server's child runs. A `Process` would import the caller's script again."""

    job_file: Path

    def _bootstrap(self, caller: int) -> int:
        gc.freeze()  # or the collector would touch, and so copy, every imported object
        gc.enable()
        job = pickle.loads(self.job_file.read_bytes())
        import_module("trace_lib.workbench.driver").drive(job, caller)
        return 0


def modules_to_preload(code: str) -> list[str]:
    wanted = [names for word, names in _PRELOAD.items() if re.search(rf"\b({word})\b", code)]
    modules = ["trace_lib.workbench.preload", *(name for names in wanted for name in names)]
    # On macOS a process that has loaded the system's frameworks cannot safely be forked.
    return modules if sys.platform == "linux" else []


def launch(job: Job, preload: list[str]) -> None:
    """Make the run in processes of its own. They stop when this one closes their pipe, or dies."""
    job_file = job.staging.with_suffix(".job")
    job_file.write_bytes(pickle.dumps(job))
    stop_servers()
    status, pipe = _fork(job.staging.parent, preload)
    woken, waker = socket.socketpair()
    with open(status, "rb"), woken, waker, interruptible(waker.close):  # noqa: PTH123
        with suppress(OSError, EOFError), open(pipe, "wb", buffering=0) as stream:  # noqa: PTH123
            stream.write(pickle.dumps({}) + pickle.dumps(_Start(job_file)))
            if status not in wait([status, woken], 5 * STEP_LIMIT_S):
                return
            read_signed(status)  # the driver's id; its exit status follows
            wait([status, woken], job.timeout and job.timeout + 2 * STEP_LIMIT_S)
        wait([status], STEP_LIMIT_S)


def stop_servers() -> None:
    """End the servers of commands that have removed their folder."""
    with _starting:
        for folder in [folder for folder in _servers if not folder.exists()]:
            server = _servers.pop(folder)
            with suppress(OSError):
                os.kill(server._forkserver_pid, 9)
                server._stop()


def _fork(folder: Path, preload: list[str]) -> tuple[int, int]:
    """Each command has its own server, since a server keeps the environment that it began with."""
    environment = {
        "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"),  # so the order of sets repeats
        "PYTHONSAFEPATH": "1",  # so that no module of the user's stands in for the server's
        "PYDEVD_DISABLE_FILE_VALIDATION": "1",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    }
    if PACKAGE.parent.name != "site-packages":
        paths = [str(PACKAGE.parent), os.environ.get("PYTHONPATH", "")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with _starting:
        server = _servers.setdefault(folder, ForkServer())
        server.set_forkserver_preload(preload)
        before = {name: os.environ[name] for name in environment if name in os.environ}
        os.environ.update(environment)
        try:
            return server.connect_to_new_process([])  # type: ignore[no-any-return]
        finally:
            for name in environment:
                del os.environ[name]
            os.environ.update(before)
