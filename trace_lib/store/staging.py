"""The unit of work of an ingest: one source in, one file of pieces out."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib
from numpy.typing import NDArray

from trace_lib.errors import InputError, TraceLibError
from trace_lib.formats.delimited import LineTooLongError, verify_checksum
from trace_lib.formats.format import IN_MEMORY, Reading, Source
from trace_lib.formats.schema import AFTER_WINDOW, Profile
from trace_lib.store.manifest import FORMAT_VERSION, Shard, decode, encode
from trace_lib.store.shuffle import Piece, write_pieces

# With this many bad rows, and more than good ones, a file is refused without reading on.
_HOPELESS_ROWS = 10_000
# These give a shard's first and last time.
_TIME_COLUMNS = {"time", "submit_time", "start_time", "last_time"}


class Staged(msgspec.Struct):
    """A shard and its pieces. It has none if the store holds these very bytes."""

    shard: Shard
    pieces: list[Piece] | None = None
    profile: Profile = Profile(name="")
    origin: str = ""
    faults: str = ""


@dataclass
class Staging:
    """`stored` is the shard of this name in the store, unless it must be read again anyway."""

    source: Source
    folder: Path
    depth: int
    sampling_fraction: float
    stored: Shard | None

    def __str__(self) -> str:
        return str(self.source.path)


def stage(work: Staging) -> Staged | InputError:
    """The staged shard, or why it is refused. What an earlier run has staged is not read again."""
    source = work.source
    if source.form == IN_MEMORY:
        return _read(work, Shard(0))
    shard = Shard(0, source.number, source.stamp(), settings=source.settings)
    key = [FORMAT_VERSION, source.table, source.name, shard, source.timezone]
    key += [source.profile, source.origin, work.sampling_fraction]
    record = work.folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
    if staged := read_staged(record):
        with suppress(OSError, TraceLibError):
            for piece in staged.pieces or []:
                piece.read()
            return staged
    try:
        with source.on_disk():
            staged = _read_unless_stored(work, shard)
    except InputError as refusal:
        return refusal
    if staged.pieces is not None:
        record.write_bytes(encode(staged))
    return staged


def read_staged(record: Path) -> Staged | None:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        return msgspec.convert(decode(record), Staged)
    return None


def _read_unless_stored(work: Staging, shard: Shard) -> Staged:
    path = work.source.path
    try:
        with path.open("rb") as file:
            shard.sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if work.stored and work.stored.sha256 == shard.sha256:
        return Staged(msgspec.structs.replace(work.stored, stamp=shard.stamp))
    try:
        return _read(work, shard)
    except InputError as refusal:
        # Damage often shows first as a strange line. The checksum tells the true cause.
        if work.source.form != "parquet" and not isinstance(refusal, LineTooLongError):
            verify_checksum(path)
        raise


def _read(work: Staging, shard: Shard) -> Staged:
    source, staged = work.source, Staged(shard)
    reading = Reading(source.path, source.profile, source.origin, source.advice)
    if source.timezone:
        reading.learn(timezone=source.timezone, timezone_known=True)
    checksums: dict[str, int] = {}
    times: list[int] = []

    def sampled() -> Iterator[pa.Table]:
        for rows in source.rows(reading) if source.rows else ():
            reading.kept += len(rows)
            if reading.dropped.total() > max(reading.kept, _HOPELESS_ROWS):
                break
            _add_to_checksums(checksums, rows)
            if work.sampling_fraction < 1 and "job" in rows.column_names:
                rows = rows.filter(_in_sample(rows["job"].to_numpy(), work.sampling_fraction))
            shard.rows += len(rows)
            for name in _TIME_COLUMNS.intersection(rows.column_names):
                times.extend(_first_and_last(rows[name]))
            yield rows

    staged.pieces = write_pieces(work.folder / uuid.uuid4().hex, sampled(), work.depth)
    reading.check()
    shard.first_time, shard.last_time = min(times, default=None), max(times, default=None)
    shard.fingerprint = hashlib.sha256(repr(sorted(checksums.items())).encode()).hexdigest()[:32]
    shard.dropped_by_reason, shard.facts = dict(reading.dropped), reading.facts
    shard.timezone = reading.profile.timezone if reading.profile.timezone_known else ""
    staged.profile, staged.origin = reading.profile, reading.origin
    if reading.dropped:
        staged.faults = f"{source.path}: {reading.faults()}. They are left out."
    return staged


def _first_and_last(times: pa.ChunkedArray) -> list[int]:
    extremes = pc.min_max(times).as_py()
    if extremes["max"] == AFTER_WINDOW:
        extremes = pc.min_max(times.filter(pc.less(times, AFTER_WINDOW))).as_py()
    return [time for time in extremes.values() if time is not None]


def _add_to_checksums(checksums: dict[str, int], rows: pa.Table) -> None:
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        for chunk in column.chunks if column.null_count < len(column) else []:
            values = chunk.indices if pa.types.is_dictionary(chunk.type) else chunk
            if pa.types.is_primitive(values.type):
                content = values.to_numpy(zero_copy_only=False).data
            else:
                texts = values.cast(pa.string()).fill_null("")
                joined = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "\n")
                content = joined[0].as_buffer()
            checksums[name] = isal_zlib.crc32(content, checksums.get(name, 0))


def _in_sample(jobs: NDArray[np.int64], fraction: float) -> NDArray[np.bool_]:
    """Whether each job is among a fixed `fraction` of all ids, by the SplitMix64 mixer."""
    mixed = jobs.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray((mixed ^ mixed >> np.uint64(31)) / 2**64 < fraction)
