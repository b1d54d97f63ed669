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

from trace_lib.display import say
from trace_lib.errors import InputError
from trace_lib.files import cache_folder
from trace_lib.formats.schema import COLUMNS, PROFILE_OF_YEAR, profile_of_2019
from trace_lib.store.checksums import check_segments, checksum_of, is_sound
from trace_lib.store.manifest import (
    FORMAT_VERSION,
    SEGMENTS_FOLDER,
    Manifest,
    Segment,
    check_file_names,
    decode,
    encode,
)
from trace_lib.store.segments import conformed, depth_for
from trace_lib.store.shuffle import Shuffle, write_pieces

Document = dict[str, Any]

# Only an old version needs these folders, and so a commit deletes them.
REMAINS = _UPGRADED_FOLDER, _JOURNAL_FOLDER = "upgraded", "journal"
_NEVER_MATCHES = -1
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


def upgraded(store: Path, document: Document) -> Manifest:
    """The manifest of today's version. The files that were written anew have absolute paths."""
    if is_first := document["format_version"] == 1:
        _add_what_version_1_lacks(document)
    else:
        _apply_journal(store, document)
        check_file_names(document)
    for cell_name, cell in document["cells"].items():
        _complete_profile(cell_name, cell)
        for name, table in cell["tables"].items():
            _count_pending(table)
            for shard in table["shards"].values():
                _complete_shard(cell["profile"]["name"], name, shard)
            if not _is_settled(table):
                _write_anew(store, name, table)
    manifest = msgspec.convert({**document, "format_version": FORMAT_VERSION}, Manifest)
    manifest.cells = {name: c for name, c in manifest.cells.items() if any(map(c.has, c.tables))}
    for cell in manifest.cells.values():
        if is_first and cell.window != cell.window_of_shards():
            raise ValueError("its times disagree")
        cell.window = cell.window_of_shards()
    return manifest


def take_in(store: Path, manifest: Manifest) -> None:
    """Before a commit, copy into the store the files that were written anew."""
    for segment in manifest.segments():
        # The commit deletes the old files, which may be the only sound ones.
        if segment.checksum == _NEVER_MATCHES:
            check_segments(store, "damaged table", [segment])
        if (path := Path(segment.file)).is_absolute():
            if not is_sound(store, segment):
                raise InputError(f"{path} is damaged. Delete its folder, which is then made again.")
            shutil.copyfile(path, copy := store / SEGMENTS_FOLDER / path.name)
            with copy.open("r+b") as file:
                os.fsync(file.fileno())
            segment.file = path.name


def _add_what_version_1_lacks(document: Document) -> None:
    """It had a year for a profile, no user with task events, and no checksum of its manifest."""
    for cell_name, cell in document["cells"].items():
        cell["profile"] = msgspec.to_builtins(PROFILE_OF_YEAR[cell["year"]])
        origins = ("real", "synthetic", "simulated")
        adds_up = cell["origin"] in origins and 0 < cell["sampling_fraction"] <= 1
        for name, table in cell["tables"].items():
            lacks = ["user"] if name == "task_events" else []
            shards, segments = table["shards"].values(), table["segments"]
            for shard in shards:
                shard["lacks"] = lacks * (cell["year"] == 2011 and table["form"] != "memory")
                if shard["dropped"]:
                    shard["dropped_by_reason"] = {"lack a time or an id": shard["dropped"]}
            for segment in segments:
                segment["lacks"] = lacks
            adds_up &= name in COLUMNS and (
                any(segment["without"] for segment in segments)
                or sum(shard["rows"] for shard in shards) == sum(s["rows"] for s in segments)
            )
        if not adds_up:
            raise ValueError(f"the figures of cell {cell_name} disagree")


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
            table["has_changed"] = True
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
        shard.update(timezone=_zone_given(shard), settings="outdated", fingerprint="")


def _is_settled(table: Document) -> bool:
    segments = table["segments"]
    return (
        not table.get("has_changed")
        and sum(s["rows"] for s in segments)
        == sum(s.get("rows", 0) for s in table["shards"].values())
        and len({tuple(segment.get("further", [])) for segment in segments}) <= 1
        and all(
            segment["depth"] == table["depth"]
            and "checksum" in segment
            and not segment.get("lacks")
            for segment in segments
        )
    )


def _write_anew(store: Path, name: str, table: Document) -> None:
    key = hashlib.sha256(msgspec.json.encode([name, table])).hexdigest()[:32]
    folder = store / _UPGRADED_FOLDER / key
    if not folder.exists() and not os.access(store, os.W_OK):
        folder = cache_folder() / _UPGRADED_FOLDER / key
    rows = sum(shard.get("rows", 0) for shard in table["shards"].values())
    table["depth"] = depth = max(table["depth"], depth_for(name, rows))
    if not folder.exists():
        if rows > 10**7:
            say(f"Bringing {name} of {store} into today's form, once.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            try:
                _shuffle(store, name, table, Path(scratch))
            except _DamagedError as damage:
                # Whatever needs this table then names the file, and its shards mend it.
                damaged = Segment(str(damage), depth, 0, rows, _NEVER_MATCHES)
                table["segments"] = [msgspec.to_builtins(damaged)]
                return
            with suppress(OSError):  # another reader was quicker
                Path(scratch, "new").rename(folder)
    segments = decode(folder / "table.json")["segments"]
    table["segments"] = [{**s, "file": str(folder.absolute() / s["file"])} for s in segments]


def _shuffle(store: Path, name: str, table: Document, scratch: Path) -> None:
    ids = [shard["id"] for shard in table["shards"].values()]
    live = [
        segment
        for segment in table["segments"]
        if any(segment.get("first_shard", 0) <= id <= segment.get("last_shard", id) for id in ids)
    ]
    further = list(dict.fromkeys(c for segment in live for c in segment.get("further", [])))
    rows = (
        conformed(rows.filter(pc.is_in(rows["shard"], pa.array(ids, pa.int32()))), name, further)
        for segment in live
        for rows in _checked_rows(store, name, segment)
    )
    pieces = write_pieces(scratch / "pieces", rows, table["depth"])
    (folder := scratch / "new").mkdir()
    work = Shuffle(folder, scratch, name, table["depth"], further, pieces)
    (folder / "table.json").write_bytes(encode({"segments": work.write("local")}))


class _DamagedError(Exception):
    """Its argument is the name of a segment."""


def _checked_rows(store: Path, table: str, segment: Document) -> Iterator[pa.Table]:
    """Version 1 has checksums of pages only, so its columns and counts are checked too."""
    path = store / SEGMENTS_FOLDER / segment["file"]
    names = [name for name in COLUMNS[table].names if name not in segment.get("lacks", [])]
    schema = pa.schema([*map(COLUMNS[table].field, names), pa.field("shard", pa.int32())])
    try:
        is_whole, count = "checksum" not in segment or segment["checksum"] == checksum_of(path), 0
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            is_whole &= "checksum" in segment or file.schema_arrow.equals(schema)
            for group in range(file.num_row_groups * is_whole):
                rows = file.read_row_group(group, use_threads=False)
                rows.validate(full=True)
                count += len(rows)
                yield rows
    except (pa.ArrowException, OSError, ValueError):
        is_whole = False
    if not is_whole or count != segment["rows"]:
        raise _DamagedError(segment["file"])
