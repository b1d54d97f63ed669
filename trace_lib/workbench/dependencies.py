"""What a run depends on: watching what it reads, and marks that change when those things do."""

import functools
import hashlib
import hmac
import inspect
import itertools
import json
import os
import re
import sys
import sysconfig
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import source_from_cache
from pathlib import Path
from traceback import walk_stack
from typing import Any

import trace_lib
from trace_lib.errors import TraceLibError
from trace_lib.files import cache_folder, write_text
from trace_lib.workbench.in_notebook import record
from trace_lib.workbench.notebook import PACKAGE

UNKNOWN = "unknown"  # a mark that equals no other, itself included
_MAX_ENTRIES = 50_000
_MAX_HASHED_BYTES = 64 << 20
_PAPER = re.compile(r".*\.(tex|bib|bst|sty|cls|md|ipynb|aux|bbl|blg|fls|fdb_latexmk|synctex\.gz)")
_HIDDEN = ("__pycache__", ".ipynb_", ".git", ".lock", ".running", ".check-", ".DS_Store", ".mypy_")
_MADE_BY_TEX = ("pdf", "log", "out", "toc")
_BOOKKEEPING = ("index.html", "notebook.html", "run.json", "STALE.txt", "trace-lib.toml")
# Packages that read a user's files through Python, where the audit hook sees it.
_TRANSPARENT = {
    *sys.stdlib_module_names - {"ctypes", "multiprocessing", "sqlite3"},
    *("trace_lib", "numpy", "pandas", "matplotlib", "seaborn", "scipy", "sklearn", "numba"),
    *("IPython", "ipykernel", "ipywidgets", "yaml", "tqdm"),
}
_OPAQUE_CALLS = re.compile(
    r"read_(parquet|feather|orc|hdf|sql)|pyarrow|map_reduce|ProcessPool|(?<!\.)\bread_\w+\("
    r"|(?i:\b(from|join) +')|subprocess|os\.system|%%(bash|sh|script)|(?m:^ *(\w+ *= *)?!)"
)
_INSTALLED = tuple({f"{sysconfig.get_path(name)}/" for name in ("purelib", "platlib")})
_STANDARD = (f"{Path(os.__file__).parent}/", "<frozen", f"{Path(__file__).parent}/")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/", "/usr/bin/")
_SETTINGS = (".cache/matplotlib", ".config/matplotlib", ".local/lib", ".ipython")
_NETWORK = "http.client.connect"
_COMMANDS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.forkpty")
# These start helpers of their own, such as workers or a search for fonts.
_HARMLESS = ("trace_lib", "matplotlib", "loky", "joblib", "numba", "numpy", "sklearn", "llvmlite")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


@functools.cache
def library_digest() -> str:
    sources = [mark_of("file", str(path)) for path in sorted(PACKAGE.rglob("*.py"))]
    return digest([sys.version_info[:3], sources])


def mark_of(what: str, name: str, *ignored: Path) -> str:
    """The mark of a file, folder (its names), tree, store, output, package or variable, or ""."""
    path = Path(name)
    try:
        if what == "package":
            return _package_mark(name)
        if what == "variable":
            return _secret_mark(os.environ[name]) if name in os.environ else ""
        if not path.exists():
            return ""
        if what == "store":
            with warnings.catch_warnings(action="ignore"):
                return str(trace_lib.Store([path]).content_digest())
        if what == "tree":
            return _tree_mark(path, {each.resolve() for each in ignored})
        if what == "folder" and path.is_dir():
            return digest(sorted(filter(_counts, (each.name for each in path.iterdir()))))[:20]
        if what == "output" or path.is_dir():
            return "present"
        return _file_mark(path, _MAX_HASHED_BYTES) if path.is_file() else UNKNOWN
    except (OSError, TraceLibError):
        return UNKNOWN


remembered_mark = functools.cache(mark_of)  # cleared whenever a run may have changed something


def may_read_unseen(code: str, own_modules: set[str]) -> bool:
    """Whether code uses a reader that is written in C, such as DuckDB's, or other processes."""
    lines = re.findall(r"(?m)(?:^|[;:]) *(?:from +(\w+)[\w.]* +import|import +([\w., ]+))", code)
    names = {re.split("[ .]", n.strip())[0] for line in lines for n in "".join(line).split(",")}
    return bool(names - _TRANSPARENT - own_modules or _OPAQUE_CALLS.search(code))


def outside_paths(code: str, cwd: Path) -> set[Path]:
    """The files and folders that code names by an absolute or upward path, up to any wildcard."""
    words = re.findall(r"""(?<=['" =])(?:~|\.\.|/[\w.-]+)(?:/[\w.+=@-]+(?=/|['" \n]))*""", code)
    paths = {(cwd / os.path.expanduser(word)).resolve() for word in words}  # noqa: PTH111
    return {path for path in paths if os.path.exists(path) and path.parts[1:2] != ("dev",)}  # noqa: PTH110


def _counts(name: str) -> bool:
    return not name.startswith(_HIDDEN) and name not in _BOOKKEEPING


def _tree_mark(top: Path, ignored: set[Path]) -> str:
    files = list(itertools.islice(_files_under(top, ignored), _MAX_ENTRIES))
    if len(files) == _MAX_ENTRIES:
        return UNKNOWN
    marks = {
        os.path.relpath(path, top): _file_mark(path, _MAX_HASHED_BYTES / 100) for path in files
    }
    return digest(marks)[:20]


def _file_mark(path: Path, most_hashed: float) -> str:
    if (status := path.stat()).st_size > most_hashed:
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:20]


def _files_under(top: Path, ignored: set[Path]) -> Iterator[Path]:
    """Without the paper and its by-products, environments, and a store's derived files."""
    yield from [top] if top.is_file() else []
    for parent, folders, names in os.walk(top, followlinks=True):
        here = Path(parent).resolve()
        if here in ignored or "pyvenv.cfg" in names:
            folders.clear()
            continue
        ignored.add(here)
        derived = {"derived"} if "manifest.json" in names else set()
        folders[:] = sorted(filter(_counts, set(folders) - derived))
        papers = {f"{n[:-4]}.{end}" for n in names if n.endswith(".tex") for end in _MADE_BY_TEX}
        data = [n for n in sorted(names) if _counts(n) and not (_PAPER.fullmatch(n) or n in papers)]
        yield from filter(Path.is_file, (Path(parent, n) for n in data if here / n not in ignored))


def _package_mark(name: str) -> str:
    """Installing another version writes the files at the top of a package anew."""
    if not (spec := PathFinder.find_spec(name, [path for path in sys.path if path])):
        return ""
    inside = [p for each in spec.submodule_search_locations or () for p in Path(each).iterdir()]
    files = filter(Path.is_file, inside or [Path(spec.origin or "")])
    return digest(sorted(_file_mark(file, -1) for file in files))[:20]


def _secret_mark(value: str) -> str:
    """Keyed by a file that stays on this machine, since a variable may hold a password."""
    if not (key := cache_folder() / "variables.key").exists():
        write_text(key, os.urandom(32).hex())
    return hmac.new(key.read_bytes(), os.fsencode(value), "sha256").hexdigest()[:20]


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
            if isinstance(name, str) and not (name.startswith("TRACE_LIB_") or calling_package()):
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
        elif event == _NETWORK or (event in _COMMANDS and calling_package() not in _HARMLESS):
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
