"""Ingesting shards as they arrive, so that the disk never holds more than a few."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trace_lib.download.gcs import PublicBucket, Remote
from trace_lib.formats.discovery import FORMATS
from trace_lib.formats.format import Options, Source
from trace_lib.store.manifest import MANIFEST_NAME, Table
from trace_lib.store.opening import incoming_folder, read_manifest
from trace_lib.store.staging import read_staged


@dataclass(frozen=True, kw_only=True)
class RemoteSource(Source):
    """A shard in a bucket. It is at `path` only while it is read, unless it was there before."""

    bucket: PublicBucket
    remote: Remote

    def size(self) -> int:
        return self.remote.size

    def stamp(self) -> str:
        return stamp_of(self.remote)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        if self.remote.is_at(self.path):
            yield self.path
            return
        self.bucket.copy(self.remote, self.path, lambda count: None)
        try:
            yield self.path
        finally:
            self.path.unlink(missing_ok=True)


def stamp_of(remote: Remote) -> str:
    return f"{remote.size}:crc32c:{remote.crc32c}"


def remote_sources(
    bucket: PublicBucket, shards: list[Remote], folder: Path, cell: str
) -> list[Source]:
    """Google's file names tell the table and the shard's number, so nothing is downloaded yet."""
    format = FORMATS["borg2011" if cell == "2011" else "borg2019"]
    sources: list[Source] = []
    for remote in shards:
        path = folder / remote.name
        path.parent.mkdir(parents=True, exist_ok=True)
        for source in format(path, Options(cell)):
            sources.append(RemoteSource(**vars(source), bucket=bucket, remote=remote))
    return sources


def stamps_held(store: Path, cell: str) -> set[str]:
    """The stamps of the shards that the store has, or has read in an ingest that did not end."""
    staged = filter(None, map(read_staged, incoming_folder(store, cell).glob("*.json")))
    stored = (s for table in stored_tables(store, cell).values() for s in table.shards.values())
    return {shard.stamp for shard in (*stored, *(one.shard for one in staged))}


def stored_tables(store: Path, cell: str) -> dict[str, Table]:
    """The tables that a store already has of a cell, under Google's names."""
    cells = read_manifest(store).cells if (store / MANIFEST_NAME).exists() else {}
    if cell not in cells:
        return {}
    record = cells[cell]
    names = record.profile.source_names
    return {
        names.get(name, name): record.tables[name] for name in filter(record.has, record.tables)
    }
