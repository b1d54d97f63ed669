"""A process that pays for imports once, then forks a supervisor for each run.

    command or cluster worker -> fork server -> supervisor (papermill) -> kernel

It never runs a notebook's code, so every run starts from the same state. It ends when its socket
closes, which also happens if the command is killed.
"""

import gc
import os
import signal
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_RUNNER = ("papermill", "ipykernel.kernelapp", "ipykernel.debugger", "IPython.core.completerlib")
# Optional to papermill and nbformat, of no use to us, and most of the time their import takes.
_UNWANTED = ("boto3", "gcsfs", "pyarrow", "rfc3987_syntax")


def serve(descriptor: int, lease: str, preload: list[str]) -> None:
    control = socket.socket(fileno=descriptor)
    # On macOS a process that has loaded the system's frameworks cannot safely be forked.
    if sys.platform == "linux":
        _preload(preload, Path(lease))
    from trace_lib.workbench.supervisor import supervise, versions

    versions()
    gc.freeze()  # or each child's collector would touch, and so copy, every imported object
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            control.close()
            supervise(Connection(descriptors[0]))
        os.close(descriptors[0])
        _reap(os.WNOHANG)
    _reap(0)
    os._exit(0)


def _reap(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _preload(modules: list[str], lease: Path) -> None:
    parent = os.getppid()

    def leave_if_unwanted(*_: object) -> None:
        if os.getppid() != parent or not lease.exists():
            os._exit(0)

    signal.signal(signal.SIGALRM, leave_if_unwanted)
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    hidden: dict[str, Any] = dict.fromkeys(set(_UNWANTED) - set(sys.modules))
    sys.modules.update(hidden)
    _import(_RUNNER)
    for name in hidden:
        del sys.modules[name]
    _import(modules)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _import(modules: Iterable[str]) -> None:
    for module in modules:
        with suppress(Exception):  # the run that needs it will report the fault
            import_module(module)
