"""Stores of versions 1 and 2. No other file knows them.

Opening one changes none of its files. A table that is not in today's form is written anew, once,
to the store's `upgraded` folder, or to the user's cache if the store is read-only. The next ingest
takes those files in, and makes the store version 3.
"""

import hashlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import structs

from trace_lib.display import say
from trace_lib.errors import InputError
from trace_lib.files import cache_folder
from trace_lib.formats.schema import COLUMNS, PROFILE_OF_YEAR, profile_of_2019
from trace_lib.store.checksums import check_segments, checksum_of, is_sound
from trace_lib.store.manifest import (
    FORMAT_VERSION,
    OUTDATED,
    SEGMENTS_FOLDER,
    Manifest,
    Segment,
    Table,
    decode,
    encode,
)
from trace_lib.store.segments import depth_for
from trace_lib.store.shuffle import Shuffle, write_pieces

Document = dict[str, Any]

# Only an old version needs these folders, and so a commit deletes them.
REMAINS = _UPGRADED_FOLDER, _JOURNAL_FOLDER = "upgraded", "journal"
_NO_CHECKSUM = -1
_LACKED = ("task_events", "user")  # in version 1
# The facts were sentences, in which these words are found again.
_MISSING = {
    "alloc_set": "alloc sets count as jobs",
    "priority": "nothing has a priority",
    "user": "name no user",
    "logical_name": "no job has a program",
    "machine": "no machine is known",
    "cpu": "no amount of CPU",
    "memory": "no amount of memory",
    "event": "all its events are SUBMIT",
}


class _DamagedError(Exception):
    """Its argument is the name of a segment."""


def upgraded(store: Path, document: Document) -> Manifest:
    """The manifest of today's version. The files that were written anew have absolute paths."""
    if is_first := document["format_version"] == 1:
        _add_what_version_1_lacks(document)
    else:
        _apply_journal(store, document)
    unsettled = []
    for cell_name, cell in document["cells"].items():
        _complete_profile(cell_name, cell)
        for name, table in cell["tables"].items():
            _count_pending(table)
            for shard in table["shards"].values():
                _complete_shard(cell["profile"]["name"], name, shard)
            for segment in table["segments"]:
                segment.setdefault("checksum", _NO_CHECKSUM)
            if not _is_settled(table):
                unsettled.append((cell_name, name))
    manifest = msgspec.convert({**document, "format_version": FORMAT_VERSION}, Manifest)
    for name, cell in manifest.cells.items():
        # Version 1 has no checksum of its manifest, and so only a contradiction shows damage.
        is_known = cell.origin in ("real", "synthetic", "simulated") and cell.sampling_fraction <= 1
        if is_first and not (is_known and cell.window == cell.window_of_shards()):
            raise ValueError(f"the figures of cell {name} disagree")
        cell.window = cell.window_of_shards()
    for cell_name, name in unsettled:
        table = manifest.cells[cell_name].tables[name]
        try:
            _write_anew(store, name, table)
        except _DamagedError as damage:
            # Whatever needs this table then names the file, and its shards mend it.
            table.segments = [Segment(str(damage), table.depth, 0, table.rows, _NO_CHECKSUM)]
    manifest.cells = {name: c for name, c in manifest.cells.items() if any(map(c.has, c.tables))}
    return manifest


def take_in(store: Path, manifest: Manifest, lease: Path) -> None:
    """Before a commit, copy the files that were written anew to the writer's own folder."""
    for segment in manifest.segments():
        # The commit deletes the old files, which may be the only sound ones.
        if segment.checksum == _NO_CHECKSUM:
            check_segments(store, "damaged table", [segment])
        if (path := Path(segment.file)).is_absolute() and path.parent != lease:
            segment.file = str(shutil.copyfile(path, lease / path.name))
            if not is_sound(store, segment):
                raise InputError(f"{path} is damaged. Delete its folder, which is then made again.")


def _add_what_version_1_lacks(document: Document) -> None:
    """It had a year for a profile, and no user with task events."""
    for cell in document["cells"].values():
        cell["profile"] = msgspec.to_builtins(PROFILE_OF_YEAR[cell["year"]])
        for name, table in cell["tables"].items():
            for shard in table["shards"].values():
                if (cell["year"], name) == (2011, "task_events") and table["form"] != "memory":
                    shard["lacks"] = ["user"]
                if shard["dropped"]:
                    shard["dropped_by_reason"] = {"lack a time or an id": shard["dropped"]}


def _apply_journal(store: Path, document: Document) -> None:
    """An ingest that was cut short left a file for each commit since the manifest."""
    for commit in itertools.count(document["commits"] + 1):
        if not (path := store / _JOURNAL_FOLDER / f"{commit}.json").exists():
            return
        change = decode(path)
        table = document["cells"][change["cell"]]["tables"][change["table"]]
        table["pending"].pop(change.get("name"), None)
        if shard := change.get("shard"):
            table["shards"][change["name"]] = shard
            document["next_shard_id"] = max(document["next_shard_id"], shard["id"] + 1)
        kept = [s for s in table["segments"] if s["file"] not in change.get("removed", [])]
        table["segments"] = kept + change.get("added", [])


def _complete_profile(name: str, cell: Document) -> None:
    profile = cell["profile"]
    shards = [shard for table in cell["tables"].values() for shard in table["shards"].values()]
    if profile["year"] == 2019:
        own = profile_of_2019(name if cell["origin"] == "real" else "")
        profile.update(timezone=own.timezone, timezone_known=own.timezone_known)
    elif profile["year"] is None:
        profile["timezone_known"] = profile["timezone"] != "UTC" or any(map(_zone_given, shards))
        profile["dated"] = not any("are made up" in str(s.get("cautions")) for s in shards)


def _zone_given(shard: Document) -> str:
    zone = re.search(r", '([^']+)', (True|False), ", shard.get("settings", ""))
    return zone[1] if zone else ""


def _count_pending(table: Document) -> None:
    """The files that an ingest did not reach, or refused, are missing shards."""
    missing = [
        name
        for name, file in table["pending"].items()
        if name not in table["shards"]
        and (file["number"] is not None or Path(file["path"]).exists())
    ]
    if missing:
        known = len(table["shards"]) + len(missing)
        table["expected_shards"] = max(table["expected_shards"] or 0, known)


def _complete_shard(format_name: str, table: str, shard: Document) -> None:
    said = "\n".join(shard.get("cautions", []))
    retried = re.search(r"the ([\d,]+) that were retried", said)
    missing = [column for column, words in _MISSING.items() if words in said]
    shard["facts"] = {
        "assumed_failures": int(retried[1].replace(",", "")) if retried else 0,
        "missing_columns": missing + shard.get("lacks", []),
        "sampled_rows": "not whole histories" in said,
        "last_attempts_only": "without -D" in said or format_name == "swf",
        "local_times": table == "job_records" and format_name != "swf",
    }
    if table == "job_records" or shard.get("lacks"):
        # Today's readers find more in the same file, so ingesting it again reads it again.
        shard.update(timezone=_zone_given(shard), settings=OUTDATED, fingerprint="")


def _is_settled(table: Document) -> bool:
    """Whether its segments are in today's form, and hold no row of a shard that was replaced."""
    segments, shards = table["segments"], table["shards"].values()
    return (
        sum(s["rows"] for s in segments) == sum(shard.get("rows", 0) for shard in shards)
        and all(s.get("further") == segments[0].get("further") for s in segments)
        and all(s["depth"] == table["depth"] for s in segments)
        and not any(s["checksum"] == _NO_CHECKSUM or s.get("lacks") for s in segments)
    )


def _write_anew(store: Path, name: str, table: Table) -> None:
    key = hashlib.sha256(msgspec.json.encode([name, table])).hexdigest()[:32]
    folder = store.absolute() / _UPGRADED_FOLDER / key
    if not folder.exists() and not os.access(store, os.W_OK):
        folder = cache_folder() / _UPGRADED_FOLDER / key
    table.depth = max(table.depth, depth_for(name, table.rows))
    if not folder.exists():
        if table.rows > 10**7:
            say(f"Bringing {name} of {store} into today's form, once.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (new := Path(scratch, "new")).mkdir()
            pieces = write_pieces(Path(scratch, "pieces"), _rows(store, name, table), table.depth)
            further = list(dict.fromkeys(c for segment in table.segments for c in segment.further))
            segments = Shuffle(store, new, name, table.depth, further, pieces).write("local")
            if sum(segment.rows for segment in segments) != table.rows:
                raise ValueError(f"its {name} do not add up")
            (new / "table.json").write_bytes(encode({"segments": segments}))
            with suppress(OSError):  # another reader was quicker
                new.rename(folder)
    written = [Segment(**segment) for segment in decode(folder / "table.json")["segments"]]
    table.segments = [structs.replace(s, file=str(folder / Path(s.file).name)) for s in written]


def _rows(store: Path, name: str, table: Table) -> Iterator[pa.Table]:
    """The rows that count. Version 1 has checksums of pages only, so its columns are checked."""
    ids = pa.array([shard.id for shard in table.shards.values()], pa.int32())
    first_columns = [field for field in COLUMNS[name] if (name, field.name) != _LACKED]
    first_schema = pa.schema([*first_columns, pa.field("shard", pa.int32())])
    for segment in table.segments:
        path = store / SEGMENTS_FOLDER / segment.file
        try:
            with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
                is_first = segment.checksum == _NO_CHECKSUM and file.schema_arrow == first_schema
                if not is_first and segment.checksum != checksum_of(path):
                    raise ValueError("its checksum does not match")
                for group in range(file.num_row_groups):
                    rows = file.read_row_group(group, use_threads=False)
                    rows.validate(full=True)
                    yield rows.filter(pc.is_in(rows["shard"], ids))
        except (pa.ArrowException, OSError, ValueError):
            raise _DamagedError(segment.file) from None
