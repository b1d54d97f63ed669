"""Watching what a kernel reads and writes, through Python's audit hook."""

import inspect
import os
import re
import sys
import sysconfig
import threading
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from traceback import walk_stack
from typing import Any

from trace_lib.files import cache_folder
from trace_lib.workbench.fingerprints import mark_of
from trace_lib.workbench.journal import record
from trace_lib.workbench.notebook import PACKAGE

_INSTALLED = tuple({f"{sysconfig.get_path(name)}/" for name in ("purelib", "platlib")})
_STANDARD = (f"{Path(os.__file__).parent}/", "<frozen", f"{Path(__file__).parent}/")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/", "/usr/bin/")
_SETTINGS = (".cache/matplotlib", ".config/matplotlib", ".local/lib", ".ipython")
_COMMANDS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.forkpty")
# These start helpers of their own, such as workers or a search for fonts.
_HARMLESS = ("trace_lib", "matplotlib", "loky", "joblib", "numba", "numpy", "sklearn", "llvmlite")


def is_users_code(file: str) -> bool:
    return not file.startswith((*_INSTALLED, *_STANDARD, f"{PACKAGE}/"))


def calling_package() -> str:
    """The package that made this call through the standard library, or "" for the user's code."""
    for frame, _ in walk_stack(inspect.currentframe()):
        if is_users_code(file := frame.f_code.co_filename):
            break
        if file.startswith(_INSTALLED) or not file.startswith(_STANDARD):
            return str(frame.f_globals.get("__name__", "")).partition(".")[0]
    return ""


class Observer:
    """Puts each file, folder and store into the journal as it was when the run first used it."""

    def __init__(self, cwd: Path, scratch: list[Path]) -> None:
        settings = [Path.home() / name for name in _SETTINGS]
        others = [*settings, cache_folder(), PACKAGE, Path(sys.prefix), Path(sys.base_prefix)]
        ignored = [*scratch, *(folder for folder in others if not cwd.is_relative_to(folder))]
        self.ignored = (*(f"{folder}/" for folder in ignored), *_INSTALLED, *_SYSTEM)
        self.above = {str(folder) for folder in (cwd, *cwd.parents, *scratch[0].parents)}
        self.seen: set[tuple[str, str]] = set()
        self.thread = threading.local()

    def start(self) -> None:
        sys.addaudithook(self._audit)
        for name in ("stat", "lstat"):  # asking whether a file exists raises no audit event
            self._watch(name)
        get_variable = type(os.environ).__getitem__

        def look_up(environment: Any, name: Any) -> Any:
            if (
                isinstance(name, str)
                and not name.startswith("TRACE_LIB_")
                and not calling_package()
            ):
                record("read", what="variable", path=name, mark="")
            return get_variable(environment, name)

        type(os.environ).__getitem__ = look_up  # type: ignore[method-assign]

    def _watch(self, name: str) -> None:
        original = getattr(os, name)

        def probe(path: Any, **options: Any) -> Any:
            if options.get("dir_fd") is None:
                self._note("file", path)
            return original(path, **options)

        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            able.update([probe] if original in able else [])
        setattr(os, name, probe)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if not arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                self._note("file", arguments[0])
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self._note("output", arguments[0])
        elif event in ("os.rename", "os.mkdir"):
            self._note("output", arguments[event == "os.rename"])
        elif event in ("os.listdir", "os.scandir"):
            # The search for modules and plugins lists the working folder, and reads no data there.
            if "importlib" not in sys._getframe(1).f_globals.get("__name__", ""):
                self._note("folder", arguments[0] or ".")
        elif event == "import" and arguments[1]:  # a compiled extension
            self._note("file", arguments[1])
        elif event == "sqlite3.connect":
            self._note("file", arguments[0])
        elif event == "trace_lib.open_store":
            self._note("store", arguments[0])
        elif event == "http.client.connect" or (
            event in _COMMANDS and calling_package() not in _HARMLESS
        ):
            record("read", what="command", path="", mark="")

    def _note(self, what: str, name: Any) -> None:
        if isinstance(name, int) or getattr(self.thread, "is_noting", False):
            return
        self.thread.is_noting = True
        try:
            with suppress(ValueError, TypeError, OSError):
                path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
                path = source_from_cache(path) if "/__pycache__/" in path else path
                is_ignored = f"{path}/".startswith(self.ignored) or re.search("/<.*>$", path)
                if (what, path) in self.seen or (is_ignored and what != "store"):
                    return
                if what != "file" or not (path in self.above or ("output", path) in self.seen):
                    self.seen.add((what, path))
                    record("read", what=what, path=path, mark=mark_of(what, path))
                if what == "store":  # its own mark stands for its files
                    self.ignored += (f"{path}/",)
        finally:
            self.thread.is_noting = False
