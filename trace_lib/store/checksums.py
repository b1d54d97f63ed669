"""Telling whether a file of the store is as it was written. DuckDB checks nothing as it reads."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from isal import isal_zlib

from trace_lib.errors import InputError
from trace_lib.store.manifest import SEGMENTS_FOLDER, Segment

# File times are coarse: a change this soon after the last might not show in them.
_SETTLED_S = 2
_FILES_SHOWN = 3
_SEAL_BYTES = 4
# The files that this process has found sound, with the size and times that they had then.
_passed: dict[Path, tuple[int | None, ...]] = {}


def check_segments(store: Path, table: str, segments: Iterable[Segment], note: str = "") -> None:
    """Raise `InputError` if any of these segments of a table is lost or damaged."""
    if damaged := [segment for segment in segments if not is_sound(store, segment)]:
        paths = [store / SEGMENTS_FOLDER / segment.file for segment in damaged[:_FILES_SHOWN]]
        faults = [f"{path} is {'damaged' if path.exists() else 'missing'}" for path in paths]
        more = f", as are {len(damaged) - len(paths)} more" if len(damaged) > len(paths) else ""
        raise InputError(
            f"{'; '.join(faults)}{more}. If an ingest has just ended, try again. Otherwise ingest "
            f"all shards of the cell's {table} again, which mends the store.{note}"
        )


def is_sound(store: Path, segment: Segment, *, again: bool = False) -> bool:
    path = store / SEGMENTS_FOLDER / segment.file
    return _passes(path, segment.checksum, lambda: checksum_of(path) == segment.checksum, again)


def checksum_of(path: Path, spans: Iterable[tuple[int, int]] = ((0, sys.maxsize),)) -> int:
    """The CRC-32 of a file, or of some spans of it."""
    checksum, buffer = 0, memoryview(bytearray(2**18))
    with path.open("rb") as file:
        for start, stop in spans:
            file.seek(start)
            while count := file.readinto(buffer[: max(stop - file.tell(), 0)]):
                checksum = isal_zlib.crc32(buffer[:count], checksum)
    return checksum


def seal(path: Path) -> None:
    """Put a Parquet file's checksum into it, just before its footer, where no reader looks."""
    checksum, place = checksum_of(path), _footer_offset(path)
    with path.open("r+b") as file:
        file.seek(place)
        footer = file.read()
        file.seek(place)
        file.write(checksum.to_bytes(_SEAL_BYTES, "little") + footer)


def is_sealed(path: Path, *, again: bool = False) -> bool:
    """Whether a sealed file exists, and is undamaged."""

    def matches() -> bool:
        place = _footer_offset(path) - _SEAL_BYTES
        with path.open("rb") as file:
            file.seek(place)
            stated = int.from_bytes(file.read(_SEAL_BYTES), "little")
        return stated == checksum_of(path, [(0, place), (place + _SEAL_BYTES, sys.maxsize)])

    return _passes(path, None, matches, again)


def _footer_offset(path: Path) -> int:
    with path.open("rb") as file:
        tail = file.seek(-8, os.SEEK_END)
        return tail - int.from_bytes(file.read(4), "little")


def _passes(path: Path, claim: int | None, check: Callable[[], bool], again: bool) -> bool:
    """Check a file once in each process, and `again` on demand or when it has changed."""
    try:
        status = path.stat()
        state = (claim, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
        if not again and _passed.get(path) == state:
            return True
        _passed.pop(path, None)
        is_settled = time.time() - status.st_ctime > _SETTLED_S
        passed = check()
    except OSError:
        return False
    if passed and is_settled:
        _passed[path] = state
    return passed
