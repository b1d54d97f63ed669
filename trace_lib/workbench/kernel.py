"""The kernel of one run. Its journal gets what it reads, and the failures that Jupyter swallows."""

import asyncio
import atexit
import faulthandler
import functools
import gc
import os
import re
import shlex
import signal
import site
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from importlib.util import source_from_cache
from multiprocessing.process import BaseProcess
from pathlib import Path
from traceback import walk_stack, walk_tb
from typing import Any

import msgspec
from ipykernel.kernelapp import IPKernelApp
from IPython.utils.text import SList

from trace_lib.display import adapt_notebook
from trace_lib.errors import MissingDataError, TraceWarning
from trace_lib.files import cache_folder
from trace_lib.project import RUN_VARIABLE
from trace_lib.workbench.in_notebook import record
from trace_lib.workbench.marks import mark_of
from trace_lib.workbench.notebook import PACKAGE
from trace_lib.workbench.runs import CHECK, COMMAND, GIVEN_STORE, STEP_LIMIT_S, Run

_INSTALLED = tuple(f"{path}/" for path in (*site.getsitepackages(), site.getusersitepackages()))
_STANDARD = (f"{Path(os.__file__).parent}/", "<frozen", f"{Path(__file__).parent}/")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/", "/usr/bin/")
_SETTINGS = (".cache/matplotlib", ".config/matplotlib", ".ipython")
_NO_DATA = re.compile(r"/<.*>$|/\.running/")  # as in <string>, or a sweep that the notebook runs
_NETWORK = "http.client.connect"
_COMMANDS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.forkpty")
# These start helpers of their own, such as workers or a search for fonts.
_HARMLESS = ("trace_lib", "matplotlib", "loky", "joblib", "numba", "numpy", "sklearn", "llvmlite")
_ENDS_CELL = ("run_code", "run_ast_nodes", "run_cell_async")
_BROKEN_PIPE = 128 + signal.SIGPIPE  # how a command ends before `| head`


def run_kernel(run: Run, scratch: Path) -> None:
    """Serve the sockets that kernel.json in `scratch` names, until terminated."""
    os.setsid()
    os.chdir(run.cwd)
    os.environ[RUN_VARIABLE] = msgspec.json.encode(run.settings).decode()
    if run.reason == CHECK:
        os.environ["TRACE_LIB_ANSWERS_MB"] = "0"  # so that no kept table stands in for a rebuild
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # or all forks would draw the same "random" numbers
    sys.argv[:] = ["ipykernel_launcher"]
    application: Any = IPKernelApp.instance(parent_handle=os.getppid())
    application.initialize(["-f", f"{scratch}/kernel.json", "--HistoryManager.enabled=False"])
    atexit.unregister(application.close)  # it can stall for ten seconds on a flush
    shell, kernel = application.shell, os.getpid()
    # The user's modules import as under JupyterLab, and as under papermill.
    sys.path += [str(run.notebook.path.parent), str(run.cwd)]
    sys.dont_write_bytecode = True  # a cached module would hide an edit within the same second
    adapt_notebook()
    report_unheeded, observer = _report_failures(shell), _Observer(run, scratch)
    if Path("matplotlibrc").exists() and "matplotlib" in sys.modules:
        sys.modules["matplotlib"].rc_file("matplotlibrc", use_default_template=False)

    def bound_the_wait(_: object = None) -> None:
        faulthandler.dump_traceback_later(STEP_LIMIT_S, exit=True, file=2)

    def finish(*_: object) -> None:
        if os.getpid() == kernel:  # and not a process that the notebook forked
            report_unheeded()
            observer.note_packages()
            atexit._run_exitfuncs()  # IPython's clears the variables, which closes their files
            gc.collect()
        os._exit(0)

    shell.events.register("pre_run_cell", lambda _: faulthandler.cancel_dump_traceback_later())
    shell.events.register("post_run_cell", bound_the_wait)
    signal.signal(signal.SIGTERM, finish)
    bound_the_wait()
    application.start()


def _is_users_code(file: str) -> bool:
    return not file.startswith((*_INSTALLED, *_STANDARD, f"{PACKAGE}/"))


def _calling_package() -> str:
    """The package that made this call through the standard library, or "" for the user's code."""
    for frame, _ in walk_stack(sys._getframe()):
        if _is_users_code(file := frame.f_code.co_filename):
            break
        if file.startswith(_INSTALLED) or not file.startswith(_STANDARD):
            return str(frame.f_globals.get("__name__", "")).partition(".")[0]
    return ""


def _before(owner: Any, name: str, look: Callable[..., object]) -> None:
    """Call `look` with the arguments of each call of `owner.name`."""
    original = getattr(owner, name)

    def observed(*arguments: Any, **named: Any) -> Any:
        look(*arguments, **named)
        return original(*arguments, **named)

    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        able.update([observed] if original in able else [])
    setattr(owner, name, observed)


def _after(owner: Any, name: str, look: Callable[..., object]) -> None:
    """Call `look` with the result and the arguments of each call of `owner.name`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def observed(*arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        look(result, *arguments, **named)
        return result

    setattr(owner, name, observed)


class _Observer:
    """Puts each file, folder and store into the journal as it was when the run first used it."""

    def __init__(self, run: Run, scratch: Path) -> None:
        settings = [Path.home() / name for name in _SETTINGS]
        others = [*settings, cache_folder(), PACKAGE, Path(sys.prefix), Path(sys.base_prefix)]
        outside = [f"{folder}/" for folder in others if not run.cwd.is_relative_to(folder)]
        self.run, self.own = run, (f"{run.staging}/", f"{scratch}/")
        self.ignored = (*self.own, *outside, *_INSTALLED, *_SYSTEM)
        self.above = {str(folder) for folder in (run.cwd, *run.cwd.parents, *run.staging.parents)}
        self.seen: set[tuple[str, str]] = set()
        self.thread = threading.local()
        sys.addaudithook(self._audit)
        # Asking for a variable, or whether a file exists, raises no audit event.
        _before(type(os.environ), "__getitem__", self._look_up)
        _before(os, "stat", self._probe)
        _before(os, "lstat", self._probe)

    def note_packages(self) -> None:
        for name in sys.modules.keys() - sys.stdlib_module_names - {"trace_lib"}:
            file = "." not in name and getattr(sys.modules[name], "__file__", None)
            if file and ("file", file) not in self.seen:
                record("read", key=f"package:{name}", mark="")

    def _look_up(self, _: object, name: object) -> None:
        if isinstance(name, str) and not (name.startswith("TRACE_LIB_") or _calling_package()):
            record("read", key=f"variable:{name}", mark="")

    def _probe(self, path: Any, *, dir_fd: int | None = None, **_: Any) -> None:
        if dir_fd is None:
            self._note("file", path)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if not arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                self._note("file", arguments[0])
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self._note("output", arguments[0])
        elif event == "os.mkdir":
            self._note("output", arguments[0])
        elif event == "os.rename":
            self._note("output", arguments[1])
        elif event in ("os.listdir", "os.scandir"):
            # The search for modules and plugins lists the working folder, and reads no data there.
            if "importlib" not in sys._getframe(1).f_globals.get("__name__", ""):
                self._note("folder", arguments[0] or ".")
        elif event == "import" and arguments[1]:  # a compiled extension
            self._note("file", arguments[1])
        elif event == "sqlite3.connect":
            self._note("file", arguments[0])
        elif event == "trace_lib.open_store":
            self._note_store(os.path.abspath(arguments[0]))  # noqa: PTH100
        elif event == _NETWORK or (event in _COMMANDS and _calling_package() not in _HARMLESS):
            record("read", key=COMMAND, mark="")

    def _note_store(self, path: str) -> None:
        given = self.run.settings.store
        is_sample = path.startswith(str(cache_folder()))
        if path in given or (is_sample and not given):
            record("read", key=GIVEN_STORE, mark="")
        elif not path.startswith(self.own):
            self._note("store", path)
        self.ignored += (f"{path}/",)  # its own mark stands for its files

    def _note(self, what: str, name: Any) -> None:
        if isinstance(name, int) or getattr(self.thread, "is_noting", False):
            return
        self.thread.is_noting = True
        try:
            with suppress(ValueError, TypeError, OSError):
                path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
                path = source_from_cache(path) if "/__pycache__/" in path else path
                is_ignored = f"{path}/".startswith(self.ignored) or _NO_DATA.search(path)
                if (what, path) in self.seen or (is_ignored and what != "store"):
                    return
                if what != "file" or not (path in self.above or ("output", path) in self.seen):
                    self.seen.add((what, path))
                    key = f"{what}:{os.path.relpath(path, self.run.cwd)}"
                    record("read", key=key, mark=mark_of(what, path))
        finally:
            self.thread.is_noting = False


def _failed(command: object, status: int) -> str:
    remedy = "If it may fail, add `|| true`, or use `subprocess.run` with `check=False`."
    return f"the command `{command}` failed with exit status {status}. {remedy}"


def _output_of(command: str, **decoding: Any) -> str:
    """A shell reports only the last command of a pipeline, unless it is asked."""
    strict = f"bash -o pipefail -c {shlex.quote(command)} </dev/null"
    status, output = subprocess.getstatusoutput(strict, **{"errors": "replace"} | decoding)
    if status not in (0, _BROKEN_PIPE) and _calling_package() in ("", "IPython"):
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
        if status and "check" not in named and _calling_package() in ("", "IPython"):
            fail(_failed(command, status))

    def started(_: object, child: subprocess.Popen[Any], *__: object, **___: object) -> None:
        is_direct = sys._getframe(2).f_globals.get("__name__") != "subprocess"
        if is_direct and not _calling_package():  # `run` and `call` have checks of their own
            children[child] = cell

    def system(command: str) -> None:
        print(_output_of(shell.var_expand(command, depth=1)))
        shell.user_ns["_exit_code"] = 0

    def captured(command: str, split: bool = True, depth: int = 0) -> Any:
        output = _output_of(shell.var_expand(command, depth=depth + 1))
        return SList(output.splitlines()) if split else output

    def entered(path: Any) -> None:
        if _calling_package() == "IPython" and not Path(path).is_dir():
            fail(f"%cd found no folder {path}")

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
        is_own = any(_is_users_code(frame.f_code.co_filename) for frame, _ in frames)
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
    _before(os, "chdir", entered)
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
