"""The formats that `ingest` knows, and searching files and folders for them."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from trace_lib.errors import InputError, check_choice, warn
from trace_lib.files import PathLike
from trace_lib.formats.anonymity import anonymised, secret
from trace_lib.formats.borg_shards import LISTING_NAME, find_borg, has_googles_name
from trace_lib.formats.delimited import first_lines
from trace_lib.formats.format import Format, Options, Source
from trace_lib.formats.logs.cluster import RECORD_NAME, find_cluster, with_clusters_placed
from trace_lib.formats.logs.description import JobLog, read_description
from trace_lib.formats.logs.gpu_clusters import find_acme, find_helios, find_philly
from trace_lib.formats.logs.pbs import find_pbs
from trace_lib.formats.logs.sacct import find_sacct
from trace_lib.formats.logs.swf import find_swf

# A file belongs to the first format that recognises it.
FORMATS: dict[str, Format] = {
    "sinfo": find_cluster,
    "helios": find_helios,
    "acme": find_acme,
    "pbs": find_pbs,
    "sacct": find_sacct,
    "swf": find_swf,
    "philly": find_philly,
    "borg2019": partial(find_borg, only_year=2019),
    "borg2011": partial(find_borg, only_year=2011),
}
# These lie beside the shards or the log, and are passed over without a word.
_UNUSED = re.compile(
    r"machine_attributes|task_constraints|_state_changes|(^|\.)schema\.|\.(ya?ml|md|py|sh)$|"
    rf"^(\.|_(SUCCESS|started|committed|temporary)|{LISTING_NAME}$|{RECORD_NAME}$)"
)
_LOOKS_LIKE_DATA = re.compile(
    r"\.((nd)?jsonl?|parquet|[ct]sv|zip|tgz|tar)\b|_events|_usage|^part-\d", re.IGNORECASE
)
_ARCHIVE = re.compile(r"\.(zip|7z|rar|tgz|tar(\.\w+)?)$", re.IGNORECASE)
_WORKBOOK = re.compile(r"\.(xlsx?|ods)$", re.IGNORECASE)


def find_sources(
    paths: list[PathLike],
    format: PathLike | JobLog | Format | None = None,
    options: Options | None = None,
    passed_over: Callable[[Path], bool] = lambda folder: False,
) -> list[Source]:
    """Every source in or at these paths. A warning names the other data files in a folder."""
    options = replace(options or Options(), format_is_named=format is not None)
    formats = list(FORMATS.values()) if format is None else [find_cluster, _named(format)]

    def sources_in(path: Path) -> list[Source]:
        if _ARCHIVE.search(path.name) or _WORKBOOK.search(path.name):
            return []
        # Other formats would open each of thousands of shards, only to find it foreign.
        tried = [find_borg] if format is None and has_googles_name(path) else formats
        return next(filter(None, (find(path, options) for find in tried)), [])

    if not paths:
        raise InputError("Nothing to ingest: give at least one file or folder.")
    found: dict[Path, list[Source]] = {}
    for given in paths:
        root = Path(os.path.abspath(Path(given).expanduser()))  # noqa: PTH100  links keep their name
        if not root.exists():
            raise InputError(f"{given}: no such file or folder. Check the path.")
        files = list(_files_in(root, passed_over)) if root.is_dir() else [root]
        found |= {path: sources_in(path) for path in files}
        others = [path for path in files if not found[path] and _LOOKS_LIKE_DATA.search(path.name)]
        if not any(found[path] for path in files):
            raise InputError(_why_unknown(others[0] if others else root))
        if others:
            names = ", ".join(str(path.relative_to(root)) for path in others[:5])
            warn(f"{given}: skipped {len(others)} files that hold no known table: {names}")
    sources = with_clusters_placed([source for some in found.values() for source in some])
    key = secret() if options.anonymise else None
    return [anonymised(source, key) if key else source for source in sources]


def _named(format: PathLike | JobLog | Format) -> Format:
    if isinstance(format, JobLog):
        return format.find
    if not isinstance(format, str | os.PathLike):
        return format
    if Path(format).suffix in (".yaml", ".yml", ".json"):
        return read_description(format).find
    check_choice("format", format, FORMATS)
    return FORMATS[str(format)]


def _files_in(root: Path, passed_over: Callable[[Path], bool]) -> Iterator[Path]:
    visited = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in visited or passed_over(real):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not _UNUSED.match(name))
        for path in (Path(folder, name) for name in sorted(names) if not _UNUSED.search(name)):
            # Spark leaves an empty part where a worker had no rows.
            if "_SUCCESS" not in names or path.stat().st_size:
                yield path


def _why_unknown(path: Path) -> str:
    if _ARCHIVE.search(path.name):
        return f"{path} is an archive. Unpack it, and ingest what it holds."
    if _WORKBOOK.search(path.name):
        return f"{path} is a workbook. Save it as CSV."
    if path.is_file() and path.stat().st_size == 0:
        return f"{path}: the file is empty."
    first = next(filter(str.strip, first_lines(path)), "")
    if "\0" in first:
        return f"{path}: the file is not UTF-8 text. Save it as UTF-8."
    return (
        f"{path}: neither a Borg table nor a job log of a known format "
        f"({', '.join(FORMATS)}). {f'It begins {first[:120]!r}. ' * bool(first)}"
        "For another table of jobs, describe its columns with --format FILE.yaml."
    )
