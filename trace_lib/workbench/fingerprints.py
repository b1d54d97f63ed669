"""What a run depends on, and a mark of each such thing that changes when it does."""

import functools
import hashlib
import hmac
import itertools
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import trace_lib
from trace_lib.errors import TraceLibError
from trace_lib.files import cache_folder, write_text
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
        if not path.is_file():
            return UNKNOWN
        if path.stat().st_size > _MAX_HASHED_BYTES:
            return _stamp(path.stat())
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:20]
    except (OSError, TraceLibError):
        return UNKNOWN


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
    stamps = {os.path.relpath(path, top): _stamp(path.stat()) for path in files}
    small = [path for path in files if path.stat().st_size < _MAX_HASHED_BYTES / 100]
    return digest(stamps | {os.path.relpath(p, top): mark_of("file", str(p)) for p in small})[:20]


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
        yield from (
            Path(parent, n) for n in data if here / n not in ignored and (here / n).is_file()
        )


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} bytes at {status.st_mtime_ns}"


def _package_mark(name: str) -> str:
    """Installing another version writes the files at the top of a package anew."""
    if not (spec := PathFinder.find_spec(name, [path for path in sys.path if path])):
        return ""
    folders = spec.submodule_search_locations
    files = (
        [p for f in folders for p in Path(f).iterdir()] if folders else [Path(spec.origin or "")]
    )
    return digest(sorted(_stamp(file.stat()) for file in files if file.is_file()))[:20]


def _secret_mark(value: str) -> str:
    """Keyed by a file that stays on this machine, since a variable may hold a password."""
    if not (key := cache_folder() / "variables.key").exists():
        write_text(key, os.urandom(32).hex())
    return hmac.new(key.read_bytes(), os.fsencode(value), "sha256").hexdigest()[:20]
