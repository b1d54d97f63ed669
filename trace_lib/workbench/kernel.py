"""The kernel of one run: IPython in a forked process, reporting to the run's journal."""

import atexit
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from trace_lib.errors import TraceLibError, TraceWarning
from trace_lib.plots.journal import OUT_VARIABLE, record
from trace_lib.workbench.finding import PACKAGE
from trace_lib.workbench.launcher import Job


def run_kernel(job: Job, connection_file: Path, ready: int) -> None:
    """Serve until asked to shut down. Closes the descriptor `ready` once it listens."""
    from ipykernel.kernelapp import IPKernelApp

    os.environ[OUT_VARIABLE] = str(job.staging)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # or all forks would draw the same "random" numbers
    sys.argv[:] = ["ipykernel_launcher"]
    application: Any = IPKernelApp.instance(parent_handle=os.getppid())
    application.initialize(["-f", str(connection_file), "--HistoryManager.enabled=False"])
    # The user's modules import as under JupyterLab, and as under papermill.
    sys.path += [str(job.notebook.parent), str(Path.cwd())]
    sys.dont_write_bytecode = True  # a cached module would hide an edit within the same second
    _report_warnings()
    application.shell.events.register("post_run_cell", _CellReporter())
    os.close(ready)
    application.start()
    atexit.unregister(application.close)  # it can stall for ten seconds on a flush
    atexit._run_exitfuncs()  # among them IPython's, which closes files that the notebook left open


def _report_warnings() -> None:
    show = warnings.showwarning

    def report(message: Warning | str, category: type[Warning], *more: Any, **named: Any) -> None:
        if issubclass(category, TraceWarning):
            record("warning", text=str(message))
        show(message, category, *more, **named)

    warnings.showwarning = report
    warnings.simplefilter("default", TraceWarning)


class _CellReporter:
    """After each cell, notes the library's own errors and the user's newly imported modules."""

    def __init__(self) -> None:
        self.seen = set(sys.modules)
        self.installed = (sys.prefix, sys.base_prefix, PACKAGE)

    def __call__(self, result: Any) -> None:
        if isinstance(result.error_in_exec, TraceLibError):
            record("error", text=str(result.error_in_exec))
        for name in sorted(set(sys.modules) - self.seen):
            self.seen.add(name)
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if isinstance(file, str) and self._is_users(Path(file).absolute()):
                record("module", text=str(Path(file).absolute()))

    def _is_users(self, file: Path) -> bool:
        return not (
            {"site-packages", "dist-packages"} & set(file.parts)
            or any(file.is_relative_to(folder) for folder in self.installed)
        )
