"""A store's `manifest.json`: the only record of what the store holds. Replacing it commits."""

from pathlib import Path

import msgspec
from msgspec import Struct

from trace_lib.errors import InputError
from trace_lib.files import replacing
from trace_lib.traces.gzip_json import read_json

FORMAT = "trace-lib store"
FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
SEGMENTS_FOLDER = "segments"
DERIVED_FOLDER = "derived"
BUCKET_HASH = "((job % 2147483647) * 1327217885) % 2147483648"


class Shard(Struct):
    """An ingested file. Its rows carry `id`. `stamp` spares hashing a file that is untouched."""

    id: int
    number: int | None
    stamp: str
    sha256: str
    rows: int
    dropped: int
    first_time: int | None
    last_time: int | None
    cautions: list[str] = []


class Segment(Struct):
    """A Parquet file of the jobs whose hash, in its top `depth` bits, is `index`.

    Rows of the shards in `without` were replaced, and no longer count.
    """

    file: str
    depth: int
    index: int
    rows: int
    without: list[int] = []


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
    def shards_known(self) -> int:
        """How many shards the whole table has, at least. Numbers start at 0 and leave no gap."""
        numbers = [shard.number for shard in self.shards.values() if shard.number is not None]
        return max(self.expected_shards or 0, max(numbers, default=-1) + 1, len(self.shards))


class Cell(Struct):
    """`window` is the first and last time, in microseconds, of its task and job events."""

    year: int
    origin: str
    sampling_fraction: float = 1.0
    window: tuple[int, int] | None = None
    tables: dict[str, Table] = {}

    def has(self, table: str) -> bool:
        return table in self.tables and bool(self.tables[table].shards)


class Manifest(Struct):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    bucket_hash: str = BUCKET_HASH
    next_shard_id: int = 0
    cells: dict[str, Cell] = {}


class _Header(Struct):
    format: str = ""
    format_version: int = 0


def is_store(folder: Path) -> bool:
    return (folder / MANIFEST_NAME).is_file() and (folder / SEGMENTS_FOLDER).is_dir()


def read_manifest(store: Path) -> Manifest:
    path = store / MANIFEST_NAME
    if not path.is_file():
        cause = f"not a store: it has no {MANIFEST_NAME}" if store.exists() else "no such folder"
        raise InputError(
            f"{store}: {cause}. Make a store from shards with: trace-lib ingest SHARDS --store DIR"
        )
    header = read_json(path, type=_Header)
    if header.format != FORMAT:
        raise InputError(f"{path}: not the manifest of a trace-lib store.")
    if header.format_version > FORMAT_VERSION:
        raise InputError(
            f"{path}: the store has format version {header.format_version}, newer than this "
            f"trace-lib's {FORMAT_VERSION}. Upgrade trace-lib."
        )
    manifest: Manifest = read_json(path, type=Manifest)
    for cell in manifest.cells.values():
        for table in cell.tables.values():
            if any(Path(segment.file).name != segment.file for segment in table.segments):
                raise InputError(f"{path}: it names a file outside the store.")
    return manifest


def write_manifest(store: Path, manifest: Manifest) -> None:
    """Commit, unless nothing has changed."""
    path = store / MANIFEST_NAME
    text = msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"
    if not path.exists() or path.read_bytes() != text:
        with replacing(path) as temporary:
            temporary.write_bytes(text)
