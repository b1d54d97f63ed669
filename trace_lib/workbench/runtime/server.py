"""The fork server: it imports what runs will need, then forks a supervisor for each."""

import atexit
import gc
import os
import select
import shutil
import signal
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

_RUNNER = ("papermill", "ipykernel.kernelapp", "ipykernel.debugger", "IPython.core.completerlib")
# Optional to papermill and nbformat, of no use to us, and most of the time their import takes.
_UNWANTED = ("boto3", "gcsfs", "pyarrow", "rfc3987_syntax")


def serve(descriptor: str, caller: str, staging: str, *preload: str) -> None:
    """Accept runs until the caller or the staging folder is gone. Only a kernel returns."""
    atexit.register(os._exit, 0)  # runs after all other handlers, and skips a slow teardown
    listener = socket.socket(fileno=int(descriptor))
    sockets = Path(listener.getsockname()).parent

    def stop(*_: object) -> NoReturn:
        listener.close()
        _reap(0)
        shutil.rmtree(sockets, ignore_errors=True)
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    # On macOS a process that has loaded the system's frameworks cannot safely be forked.
    if sys.platform == "linux":
        _preload(preload)
    from trace_lib.workbench.runtime.supervisor import supervise, versions

    versions()
    gc.freeze()  # or each child's collector would touch, and so copy, every imported object
    gc.enable()
    while os.getppid() == int(caller) and Path(staging).exists():
        if select.select([listener], [], [], 0.2)[0]:
            with Connection(listener.accept()[0].detach()) as channel:
                if os.fork() == 0:
                    signal.signal(signal.SIGTERM, signal.SIG_DFL)
                    listener.close()
                    return supervise(channel, sockets / f"{os.getpid()}.json")
        _reap(os.WNOHANG)
    stop()


def _reap(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _preload(modules: Iterable[str]) -> None:
    gc.disable()  # imports make little garbage
    hidden: dict[str, Any] = dict.fromkeys(set(_UNWANTED) - set(sys.modules))
    sys.modules.update(hidden)
    _import(_RUNNER)
    for name in hidden:
        del sys.modules[name]
    _import(modules)
    with suppress(Exception):
        import_module("trace_lib.workbench.notebook_page").compile_template()


def _import(modules: Iterable[str]) -> None:
    for module in modules:
        with suppress(Exception):  # the run that needs it will report the fault
            import_module(module)
