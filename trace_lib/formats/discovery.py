"""Searching files and folders for what the formats can read."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from trace_lib.errors import InputError, warn
from trace_lib.files import PathLike
from trace_lib.formats.borg import has_googles_name
from trace_lib.formats.catalogue import BORG_FORMATS, NOTHING_FOUND, formats_for
from trace_lib.formats.format import Options, Source
from trace_lib.formats.listing import LISTING_NAME

# These lie beside Google's shards, and are passed over without a word.
_UNUSED = re.compile(
    rf"machine_attributes|task_constraints|_state_changes|^{LISTING_NAME}$|(^|\.)schema\."
)
_LOOKS_LIKE_DATA = re.compile(r"\.((nd)?jsonl?|parquet|[ct]sv)\b|_events|_usage|^part-\d", re.I)


def find_sources(
    paths: Iterable[PathLike],
    options: Options | None = None,
    passed_over: Callable[[Path], bool] = lambda folder: False,
) -> list[Source]:
    """Every source in or at these paths. A warning names the other data files in a folder."""
    options = options or Options()
    formats = formats_for(options)

    def sources_in(path: Path) -> list[Source]:
        # Other formats would open each of thousands of shards, only to find it foreign.
        tried = BORG_FORMATS if options.format is None and has_googles_name(path) else formats
        return next(filter(None, (format.find(path, options) for format in tried)), [])

    sources: dict[Path, list[Source]] = {}
    for given in paths:
        root = Path(os.path.abspath(Path(given).expanduser()))  # noqa: PTH100  links keep their name
        if not root.exists():
            raise InputError(f"{given}: no such file or folder. Check the path.")
        files = _files_in(root, passed_over) if root.is_dir() else [root]
        found = {path: sources_in(path) for path in files}
        if not any(found.values()):
            is_empty = root.is_file() and root.stat().st_size == 0
            raise InputError(f"{given}: {'the file is empty.' if is_empty else NOTHING_FOUND}")
        others = [
            str(path.relative_to(root))
            for path in found
            if not found[path] and _LOOKS_LIKE_DATA.search(path.name)
        ]
        if others:
            message = f"{given}: skipped {len(others)} files that hold no known table"
            warn(f"{message}: {', '.join(others[:5])}")
        sources |= found
    return [source for found_in_file in sources.values() for source in found_in_file]


def _files_in(root: Path, passed_over: Callable[[Path], bool]) -> Iterator[Path]:
    visited = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in visited or passed_over(real) or _UNUSED.fullmatch(Path(folder).name):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and not _UNUSED.search(name):
                yield Path(folder, name)
