"""The record of what a store holds."""

from bisect import bisect_left, bisect_right
from collections import Counter

from msgspec import Struct, field

from trace_lib.formats.profile import Facts, Profile
from trace_lib.formats.schema import TIME_COLUMNS

FORMAT = "trace-lib store"
FORMAT_VERSION = 2
SEGMENTS_FOLDER = "segments"
DERIVED_FOLDER = "derived"
BUCKET_HASH = "((job % 2147483647) * 1327217885) % 2147483648"


class Shard(Struct, omit_defaults=True):
    """An ingested file, whose rows carry `id`.

    `stamp` spares hashing a file that is untouched. `sha256` is of its bytes, and `fingerprint` of
    its rows, which an unpacked copy shares. `lacks` names the columns that the file has, but that
    the store did not keep at the time. `first_end` is the earliest end in a job log.
    """

    id: int
    number: int | None = None
    stamp: str = ""
    sha256: str = ""
    fingerprint: str = ""
    settings: str = ""
    rows: int = 0
    dropped_by_reason: dict[str, int] = {}
    first_time: int | None = None
    last_time: int | None = None
    first_end: int | None = None
    facts: Facts = field(default_factory=Facts)
    cautions: list[str] = []
    lacks: list[str] = []

    @property
    def dropped(self) -> int:
        return sum(self.dropped_by_reason.values())


class Segment(Struct, omit_defaults=True):
    """A Parquet file of the jobs whose hash, in its top `depth` bits, is `index`.

    Its rows come from shards with ids from `first_shard` to `last_shard`. Those in `without` were
    replaced, and no longer count. `lacks` names the columns that the table has gained since the
    file was written, and `further` the text columns that it has beyond the table's own. A file
    written by version 1 has no `checksum` until an ingest has verified it.
    """

    file: str
    depth: int
    index: int
    rows: int
    first_shard: int = 0
    last_shard: int = 2**31
    checksum: int | None = None
    without: list[int] = []
    lacks: list[str] = []
    further: list[str] = []

    def may_hold(self, shard: Shard) -> bool:
        return self.first_shard <= shard.id <= self.last_shard


class Pending(Struct):
    """A file that an ingest set out to read, and has not."""

    path: str
    number: int | None


class Table(Struct):
    """One table of one cell, in 2**depth buckets."""

    form: str
    depth: int = 0
    expected_shards: int | None = None
    shards: dict[str, Shard] = {}
    pending: dict[str, Pending] = {}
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
    def cautions(self) -> list[str]:
        return list(dict.fromkeys(text for s in self.shards.values() for text in s.cautions))

    @property
    def lacks(self) -> list[str]:
        """The columns that are empty for some shard until it is ingested again."""
        return sorted({column for shard in self.shards.values() for column in shard.lacks})

    @property
    def facts(self) -> list[Facts]:
        return [shard.facts for shard in self.shards.values()]

    def live_segments(self) -> list[Segment]:
        """The segments that may still hold rows that count."""
        ids = sorted(shard.id for shard in self.shards.values())
        return [
            segment
            for segment in self.segments
            if bisect_left(ids, segment.first_shard) < bisect_right(ids, segment.last_shard)
        ]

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
            for name in self.tables.keys() & TIME_COLUMNS.keys() - {"machine_events", "task_usage"}
            for shard in self.tables[name].shards.values()
            for time in (shard.first_time, shard.last_time)
            if time is not None
        ]
        return (min(times), max(times)) if times else None


class Change(Struct, omit_defaults=True):
    """One commit to one table. The file `name` is no longer pending, and `shard` is its record."""

    cell: str
    table: str
    name: str | None = None
    shard: Shard | None = None
    added: list[Segment] = []
    removed: list[str] = []


class Manifest(Struct):
    """`commits` counts the changes that it includes. The journal goes on from there."""

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    bucket_hash: str = BUCKET_HASH
    commits: int = 0
    next_shard_id: int = 0
    cells: dict[str, Cell] = {}

    def apply(self, change: Change) -> None:
        table = self.cells[change.cell].tables[change.table]
        table.pending.pop(change.name or "", None)
        if change.name and change.shard:
            old = table.shards.get(change.name)
            if old and old.id != change.shard.id:
                for segment in table.segments:
                    if segment.may_hold(old):
                        segment.without.append(old.id)
            table.shards[change.name] = change.shard
            self.next_shard_id = max(self.next_shard_id, change.shard.id + 1)
        if removed := set(change.removed):
            table.segments = [segment for segment in table.segments if segment.file not in removed]
        table.segments += change.added
        self.commits += 1

    def update_windows(self) -> None:
        for cell in self.cells.values():
            cell.window = cell.window_of_shards()
