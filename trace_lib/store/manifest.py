"""The record of what a store holds."""

import codecs
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from trace_lib.formats.schema import Facts, Profile

FORMAT_VERSION = 3
MANIFEST_NAME = "manifest.json"
SEGMENTS_FOLDER = "segments"
DERIVED_FOLDER = "derived"
# The `settings` of a shard that is read again when it is next given.
OUTDATED = "outdated"
BUCKET_HASH = "((job % 2147483647) * 1327217885) % 2147483648"


class Shard(Struct, omit_defaults=True):
    """An ingested file, whose rows carry `id`.

    `stamp` spares hashing a file that is untouched. `sha256` is of its bytes, and `fingerprint` of
    its rows, which an unpacked copy shares. `timezone` is the one that it was read in, if that was
    known.
    """

    id: int
    number: int | None = None
    stamp: str = ""
    sha256: str = ""
    fingerprint: str = ""
    settings: str = ""
    timezone: str = ""
    rows: int = 0
    dropped_by_reason: dict[str, int] = {}
    first_time: int | None = None
    last_time: int | None = None
    facts: Facts = field(default_factory=Facts)


class Segment(Struct, omit_defaults=True):
    """A Parquet file of the jobs whose hash, in its top `depth` bits, is `index`.

    A bucket may have several. All segments of a table have its depth, and the same `further` text
    columns beyond its own. Until a commit moves it into the store, `file` is an absolute path.
    """

    file: Annotated[str, Meta(pattern=r"^\w+\.parquet$")]
    depth: int
    index: int
    rows: int
    checksum: int
    further: list[str] = []


class Table(Struct):
    """One table of one cell, in 2**depth buckets."""

    form: str
    depth: int = 0
    expected_shards: int | None = None
    shards: dict[str, Shard] = {}
    segments: list[Segment] = []

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards.values())

    @property
    def dropped(self) -> dict[str, int]:
        """The rows left out, by a reason that completes "rows that ..."."""
        counts: Counter[str] = Counter()
        for shard in self.shards.values():
            counts.update(shard.dropped_by_reason)
        return dict(counts)

    @property
    def facts(self) -> list[Facts]:
        return [shard.facts for shard in self.shards.values()]

    @property
    def shards_known(self) -> int:
        """How many shards the whole table has, at least. Numbers start at 0 and leave no gap."""
        numbers = [shard.number for shard in self.shards.values() if shard.number is not None]
        return max(self.expected_shards or 0, max(numbers, default=-1) + 1, len(self.shards))


class Cell(Struct):
    """`window` is the first and last time, in microseconds, of the events of its tasks and jobs."""

    profile: Profile
    origin: str
    sampling_fraction: float = 1.0
    window: tuple[int, int] | None = None
    tables: dict[str, Table] = {}

    def has(self, table: str) -> bool:
        return table in self.tables and bool(self.tables[table].shards)

    def window_of_shards(self) -> tuple[int, int] | None:
        times = [
            max(time, self.profile.opens or 0)
            for name in self.tables.keys() - {"machine_events", "task_usage"}
            for shard in self.tables[name].shards.values()
            for time in (shard.first_time, shard.last_time)
            if time is not None
        ]
        return (min(times), max(times)) if times else None


class Manifest(Struct):
    format: Literal["trace-lib store"] = "trace-lib store"
    format_version: int = FORMAT_VERSION
    bucket_hash: str = BUCKET_HASH
    next_shard_id: int = 0
    cells: dict[str, Cell] = {}

    def segments(self) -> Iterator[Segment]:
        for cell in self.cells.values():
            for table in cell.tables.values():
                yield from table.segments


def encode(record: object) -> bytes:
    """A record as JSON, with a checksum of its content."""
    document = msgspec.to_builtins(record)
    document["checksum"] = zlib.crc32(msgspec.json.encode(document))
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def decode(path: Path) -> dict[str, Any]:
    """What `encode` wrote. Someone who edits the file on purpose removes its checksum."""
    document: dict[str, Any] = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    checksum = document.pop("checksum", None)
    if checksum is not None and checksum != zlib.crc32(msgspec.json.encode(document)):
        raise ValueError(f"the checksum of {path} does not match")
    return document
