"""Digests of what a run depends on: the library's source, and files, folders and trace stores."""

import functools
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trace_lib.files import PathLike
from trace_lib.workbench.finding import PACKAGE

MAX_FOLDER_ENTRIES = 50_000
MAX_HASHED_BYTES = 64 << 20
UNCHECKED = "unchecked"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class Fingerprints:
    """Remembers each answer, since a sweep's points share their inputs. Ignores `out`."""

    def __init__(self, out: Path) -> None:
        self.of = functools.cache(functools.partial(fingerprint, ignored=out.resolve()))
        sources = [path for path in sorted(PACKAGE.rglob("*.py")) if path.is_file()]
        self.library = digest([(str(p.relative_to(PACKAGE)), _content(p)) for p in sources])

    def inputs(self, value: Any, cwd: Path) -> dict[str, str]:
        """The fingerprint of every file or folder that some text inside `value` names."""
        found = {}
        for text in filter(None, _texts(value)):
            with suppress(ValueError, RuntimeError):  # text that cannot be a path
                found[text] = self.of(cwd / Path(text).expanduser())
        return {text: mark for text, mark in found.items() if mark}


def fingerprint(name: PathLike, ignored: Path | None = None) -> str | None:
    """A digest of a file or folder: of its content if it is small. None if there is none."""
    path = Path(name)
    # os.path answers no, and raises nothing, for text that is too long or odd to be a path.
    if not (os.path.isfile(name) or os.path.isdir(name)) or path.resolve() == ignored:  # noqa: PTH112, PTH113
        return None
    try:
        files = [path] if path.is_file() else _files_under(path, ignored)
        if files is None:
            return UNCHECKED
        stats = [file.stat() for file in files]
        small = sum(stat.st_size for stat in stats) <= MAX_HASHED_BYTES
        marks = [
            _content(file) if small else (stat.st_size, stat.st_mtime_ns)
            for file, stat in zip(files, stats, strict=True)
        ]
    except OSError:
        return UNCHECKED
    return digest([[str(file.relative_to(path)) for file in files], marks])


def _files_under(top: Path, ignored: Path | None) -> list[Path] | None:
    files, entries, seen = [], 0, {ignored}
    for parent, folders, names in os.walk(top, followlinks=True):
        here = Path(parent)
        if here.resolve() in seen:
            folders.clear()
            continue
        seen.add(here.resolve())
        if _is_store(here):
            folders[:], names = {"journal"} & set(folders), ["manifest.json"]
        folders[:] = sorted(f for f in folders if not f.startswith((".", "__pycache__")))
        entries += len(folders) + len(names)
        if entries > MAX_FOLDER_ENTRIES:
            return None
        files += [here / name for name in sorted(names) if not name.startswith(".")]
    return [file for file in files if file.is_file()]


def _is_store(folder: Path) -> bool:
    """A store's manifest and journal change exactly when its data does, unlike its caches."""
    try:
        manifest = json.loads((folder / "manifest.json").read_bytes())
        return bool(manifest["format"] == "trace-lib store")
    except (OSError, ValueError, TypeError, KeyError):
        return False


def _content(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, dict) else sorted(value, key=repr):
            yield from _texts(item)
