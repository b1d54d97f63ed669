"""The kernel of one run: IPython in a forked process, reporting to the run's journal."""

import atexit
import os
import re
import sys
import sysconfig
import threading
import warnings
from contextlib import suppress
from importlib import import_module
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from trace_lib.display import adapt_notebook
from trace_lib.errors import TraceWarning, warn
from trace_lib.plots.journal import OUT_VARIABLE, record
from trace_lib.workbench.finding import PACKAGE
from trace_lib.workbench.fingerprints import fingerprint
from trace_lib.workbench.runtime.launcher import Execution

_CODE = (".py", ".pyc", ".ipy", ".ipynb", ".so", ".sh", ".sql", ".R")


def run_kernel(run: Execution, connection_file: Path, ready: int) -> None:
    """Serve until asked to shut down. Writes `connection_file`, then closes `ready`."""
    from ipykernel.kernelapp import IPKernelApp

    os.environ[OUT_VARIABLE] = str(run.staging)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # or all forks would draw the same "random" numbers
    sys.argv[:] = ["ipykernel_launcher"]
    application: Any = IPKernelApp.instance(parent_handle=os.getppid())
    # Sockets in a private folder: no port to clash on, and none for the network to reach.
    sockets = ["--transport=ipc", f"--ip={connection_file.with_suffix('')}"]
    application.initialize(["-f", str(connection_file), *sockets, "--HistoryManager.enabled=False"])
    atexit.unregister(application.close)  # it can stall for ten seconds on a flush
    # The user's modules import as under JupyterLab, and as under papermill.
    sys.path += [str(run.notebook.parent), str(Path.cwd())]
    sys.dont_write_bytecode = True  # a cached module would hide an edit within the same second
    adapt_notebook()
    _report_warnings()
    _warn_of_swallowed_failures(application.shell)
    _report_code_files(run)
    os.close(ready)
    application.start()


def _report_warnings() -> None:
    show = warnings.showwarning

    def report(message: Warning | str, category: type[Warning], *more: Any, **named: Any) -> None:
        if issubclass(category, TraceWarning):
            record("warning", text=str(message))
        show(message, category, *more, **named)

    warnings.showwarning = report


def _warn_of_swallowed_failures(shell: Any) -> None:
    """A notebook goes on after a `!command` or a thread fails, perhaps with yesterday's files."""
    process = import_module("IPython.utils.process")
    print_traceback = threading.excepthook

    def system(command: str) -> None:
        status = shell.user_ns["_exit_code"] = process.system(shell.var_expand(command, depth=1))
        if status:
            message = f"`!{command}` failed with exit status {status}"
            if getattr(shell, "system_raise_on_error", False):
                raise ChildProcessError(message)
            warn(f"{message}, and the notebook went on.")

    def thread_failed(failure: Any) -> None:
        print_traceback(failure)
        if failure.exc_type is not SystemExit:
            cause = f"{failure.exc_type.__name__}: {failure.exc_value}"
            record("warning", text=f"A thread failed ({cause}), and the notebook went on.")

    shell.system, threading.excepthook = system, thread_failed


def _report_code_files(run: Execution) -> None:
    """Fingerprint the user's code as it is first read: by `import`, `%run`, `exec` or a command."""
    seen: set[Path] = set()
    others = [Path(p).resolve() for p in (sysconfig.get_path("stdlib"), PACKAGE, run.staging)]

    def report(name: str) -> None:
        if not name.endswith(_CODE) or "site-packages" in name or "dist-packages" in name:
            return
        with suppress(ValueError, OSError):
            path = Path(source_from_cache(name) if name.endswith(".pyc") else name).resolve()
            if path not in seen and not any(map(path.is_relative_to, others)) and path.is_file():
                seen.add(path)
                record("module", text=str(path), mark=fingerprint(path))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & os.O_WRONLY:
            report(str(arguments[0]))
        elif event == "import" and arguments[1]:  # a compiled extension
            report(arguments[1])
        elif event in ("os.exec", "os.system", "subprocess.Popen"):
            for word in re.findall(r"[\w./-]+", str(arguments[:2])):
                report(word)

    sys.addaudithook(audit)
