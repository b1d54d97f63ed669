"""The kernel of one run. Its journal gets what it reads, and the failures that Jupyter swallows."""

import asyncio
import atexit
import faulthandler
import functools
import gc
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.process import BaseProcess
from pathlib import Path
from traceback import walk_tb
from typing import Any

import msgspec
from ipykernel.kernelapp import IPKernelApp
from IPython.utils.text import SList

from trace_lib.display import adapt_notebook
from trace_lib.errors import MissingDataError, TraceWarning
from trace_lib.project import RUN_VARIABLE
from trace_lib.workbench.dependencies import Observer, calling_package, is_users_code
from trace_lib.workbench.in_notebook import record
from trace_lib.workbench.launcher import STEP_LIMIT_S
from trace_lib.workbench.runs import CHECK, Run

_ENDS_CELL = ("run_code", "run_ast_nodes", "run_cell_async")
_BROKEN_PIPE = 128 + signal.SIGPIPE  # how a command ends before `| head`


def run_kernel(run: Run, scratch: Path, ready: int) -> None:
    """Serve until terminated. Writes kernel.json into `scratch`, and then closes `ready`."""
    os.chdir(run.cwd)
    os.environ.pop("PYTHONSAFEPATH", None)
    os.environ[RUN_VARIABLE] = msgspec.json.encode(run.settings).decode()
    if run.reason == CHECK:
        os.environ["TRACE_LIB_ANSWERS_MB"] = "0"  # so that no kept table stands in for a rebuild
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # or all forks would draw the same "random" numbers
    sys.argv[:] = ["ipykernel_launcher"]
    application: Any = IPKernelApp.instance(parent_handle=os.getppid())
    # Sockets in a private folder: no port to clash on, and none for the network to reach.
    options = ["--transport=ipc", f"--ip={scratch}/kernel", "--HistoryManager.enabled=False"]
    application.initialize(["-f", f"{scratch}/kernel.json", *options])
    atexit.unregister(application.close)  # it can stall for ten seconds on a flush
    shell, kernel = application.shell, os.getpid()
    # The user's modules import as under JupyterLab, and as under papermill.
    sys.path += [str(run.notebook.path.parent), str(run.cwd)]
    sys.dont_write_bytecode = True  # a cached module would hide an edit within the same second
    adapt_notebook()
    report_unheeded = _report_failures(shell)
    Observer(run.cwd, [run.staging, scratch]).start()
    if Path("matplotlibrc").exists() and "matplotlib" in sys.modules:
        sys.modules["matplotlib"].rc_file("matplotlibrc", use_default_template=False)

    def bound_the_wait(_: object = None) -> None:
        faulthandler.dump_traceback_later(STEP_LIMIT_S, exit=True, file=2)

    def finish(*_: object) -> None:
        if os.getpid() == kernel:  # and not a process that the notebook forked
            report_unheeded()
            record("packages", names=sorted({name.partition(".")[0] for name in [*sys.modules]}))
            atexit._run_exitfuncs()  # IPython's clears the variables, which closes their files
            gc.collect()
        os._exit(0)

    shell.events.register("pre_run_cell", lambda _: faulthandler.cancel_dump_traceback_later())
    shell.events.register("post_run_cell", bound_the_wait)
    signal.signal(signal.SIGTERM, finish)
    os.close(ready)
    bound_the_wait()
    application.start()


def _after(owner: Any, name: str, look: Callable[..., object]) -> None:
    """Call `look` with the result and the arguments of each call of `owner.name`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def observed(*arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        look(result, *arguments, **named)
        return result

    setattr(owner, name, observed)


def _failed(command: object, status: int) -> str:
    remedy = "If it may fail, add `|| true`, or use `subprocess.run` with `check=False`."
    return f"the command `{command}` failed with exit status {status}. {remedy}"


def _output_of(command: str, **decoding: Any) -> str:
    """A shell reports only the last command of a pipeline, unless it is asked."""
    strict = f"bash -o pipefail -c {shlex.quote(command)} </dev/null"
    status, output = subprocess.getstatusoutput(strict, **{"errors": "replace"} | decoding)
    if status not in (0, _BROKEN_PIPE) and calling_package() in ("", "IPython"):
        raise ChildProcessError(f"{_failed(command, status)}\n{output[-500:]}")
    return output


def _report_failures(shell: Any) -> Callable[[], None]:
    """Jupyter goes on after a command, a thread or a widget's block fails, with wrong numbers."""
    cell, futures = 0, dict[Future[Any], tuple[int, str, Any]]()
    children = dict[subprocess.Popen[Any], int]()

    def begin(_: object) -> None:
        nonlocal cell
        cell += 1

    def fail(text: str, number: int = 0) -> None:
        record("failure", text=text, cell=number or cell)

    def check(status: int, command: Any, *_: Any, **named: Any) -> None:
        if status and "check" not in named and calling_package() in ("", "IPython"):
            fail(_failed(command, status))

    def started(_: object, child: subprocess.Popen[Any], *__: object, **___: object) -> None:
        is_direct = sys._getframe(2).f_globals.get("__name__") != "subprocess"
        if is_direct and not calling_package():  # `run` and `call` have checks of their own
            children[child] = cell

    def system(command: str) -> None:
        print(_output_of(shell.var_expand(command, depth=1)))
        shell.user_ns["_exit_code"] = 0

    def captured(command: str, split: bool = True, depth: int = 0) -> Any:
        output = _output_of(shell.var_expand(command, depth=depth + 1))
        return SList(output.splitlines()) if split else output

    def shown(_: object, kind: type, error: BaseException, *__: object) -> None:
        # An error that ends its cell is caught in IPython's `run_code`, and papermill sees that.
        frames = walk_tb(error.__traceback__) if isinstance(error, BaseException) else ()
        if next((frame.f_code.co_name for frame, _ in frames), "") not in _ENDS_CELL:
            fail(f"{kind.__name__}: {error}")

    def thread_failed(_: object, failure: Any) -> None:
        if failure.exc_type is not SystemExit:
            fail(f"a thread failed with {failure.exc_type.__name__}: {failure.exc_value}")

    def future_failed(_: object, future: Future[Any], error: BaseException) -> None:
        frames = walk_tb(getattr(error, "__traceback__", None))
        is_own = any(is_users_code(frame.f_code.co_filename) for frame, _ in frames)
        is_own |= type(getattr(error, "__cause__", None)).__module__ == "concurrent.futures.process"
        if is_own and not isinstance(error, MissingDataError):
            futures[future] = cell, f"a thread failed with {type(error).__name__}: {error}", error

    def report_unheeded() -> None:
        for child, number in children.items():
            if (status := child.poll() or 0) > 0 and status != _BROKEN_PIPE:
                fail(_failed(child.args, status), number)
        for number, text, error in futures.values():
            # `result` raises the error, which puts its reader's frames before the worker's.
            if not error.__traceback__ or error.__traceback__.tb_frame.f_code.co_name == "run":
                fail(text, number)

    def task_failed(_: object, __: object, context: dict[str, Any]) -> None:
        if "Task exception was never retrieved" in context["message"]:
            fail(f"a task failed with {context['exception']!r}")

    def warned(_: object, message: Warning | str, category: type[Warning], *__: object) -> None:
        if issubclass(category, TraceWarning):
            record("warning", text=str(message))

    shell.events.register("pre_run_cell", begin)
    shell.system, shell.getoutput, vars(subprocess)["getoutput"] = system, captured, _output_of
    _after(os, "system", lambda status, command: check(status >> 8 or status, command))
    _after(subprocess.Popen, "__init__", started)
    _after(subprocess, "call", check)
    _after(subprocess, "run", lambda done, *_, **named: check(done.returncode, done.args, **named))
    _after(BaseProcess, "join", lambda _, p, *__, **___: check(max(p.exitcode or 0, 0), p.name))
    _after(shell, "_showtraceback", shown)
    _after(threading, "excepthook", thread_failed)
    _after(Future, "set_exception", future_failed)
    _after(Future, "exception", lambda _, future, *__, **___: futures.pop(future, None))
    _after(asyncio.BaseEventLoop, "call_exception_handler", task_failed)
    _after(warnings, "showwarning", warned)
    return report_unheeded
