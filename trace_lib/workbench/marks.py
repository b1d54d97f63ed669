"""Marks: short texts that change whenever a file, folder, store, package or variable does."""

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
from trace_lib.files import PathLike, cache_folder, write_text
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
_IMPORTS = re.compile(r"(?m)(?:^|[;:]) *(?:from +(\w+)[\w.]* +import|import +([\w., ]+))")
# An absolute or upward path, up to any wildcard.
_OUTSIDE = re.compile(r"""(?<=['" =])(?:~|\.\.|/[\w.-]+)(?:/[\w.+=@-]+(?=/|['" \n]))*""")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def relative(path: Path, start: Path) -> str:
    """The way from the folder `start` to `path`, which stays true if both are moved together."""
    return os.path.relpath(path.resolve(), start.resolve())


@functools.cache
def library_digest() -> str:
    sources = [mark_of("file", path) for path in sorted(PACKAGE.rglob("*.py"))]
    return digest([sys.version_info[:3], sources])


def mark_of(what: str, name: PathLike, *ignored: Path) -> str:
    """The mark of a file, folder (its names), tree, store, output, package or variable, or ""."""
    path = Path(name)
    try:
        if what == "package":
            return _package_mark(str(name))
        if what == "variable":
            return _secret_mark(os.environ[str(name)]) if name in os.environ else ""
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


def unseen_trees(code: str, modules: list[Path], cwd: Path, out: Path) -> set[Path]:
    """What code and its modules may read by other processes or a reader in C, such as DuckDB's.

    That is the working folder, and whatever they name outside it. Most code needs neither.
    """
    code += "".join(f"\n{path.read_text(errors='replace')}" for path in modules if path.is_file())
    names = [name for line in _IMPORTS.findall(code) for name in "".join(line).split(",")]
    imported = {re.split("[ .]", name.strip())[0] for name in names}
    own = {name for path in modules for name in (path.stem, path.parent.name)}
    if imported <= _TRANSPARENT | own and not _OPAQUE_CALLS.search(code):
        return set()
    named = {(cwd / os.path.expanduser(word)).resolve() for word in _OUTSIDE.findall(code)}  # noqa: PTH111
    found = {path for path in named if os.path.exists(path) and not path.is_relative_to("/dev")}  # noqa: PTH110
    return found | ({cwd, out} if out.name in code else {cwd})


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
