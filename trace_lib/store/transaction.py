"""Changing a store. It is sound after every step, and a step costs the same however large it is."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from trace_lib.errors import InputError
from trace_lib.formats.profile import Profile
from trace_lib.parallel import Engine, map_reduce
from trace_lib.store.checksums import checksum_of
from trace_lib.store.journal import (
    JOURNAL_FOLDER,
    MANIFEST_NAME,
    encode,
    journal_entry,
    read_manifest,
)
from trace_lib.store.lease import Lease, holding_lease
from trace_lib.store.manifest import (
    DERIVED_FOLDER,
    SEGMENTS_FOLDER,
    Cell,
    Change,
    Manifest,
    Segment,
)
from trace_lib.store.segments import Rewrite, depth_for, next_rewrites, rewrite
from trace_lib.store.soundness import is_sound


@contextmanager
def writing(store: Path) -> Iterator["Transaction"]:
    """Open a store for change, making it if need be, and waiting for any other writer."""
    if store.is_file():
        raise InputError(f"{store} is a file. A store needs a folder.")
    store.mkdir(parents=True, exist_ok=True)
    # A store's manifest is its first visible file, and is never removed.
    visible = [path for path in store.iterdir() if not path.name.startswith(".")]
    if visible and not (store / MANIFEST_NAME).exists():
        raise InputError(f"{store} is not a store, and not empty. Choose a new folder.")
    with holding_lease(store) as lease:
        yield Transaction(store, lease)


class Transaction:
    def __init__(self, store: Path, lease: Lease) -> None:
        self.store = store
        self._lease = lease
        if not (store / MANIFEST_NAME).exists():
            lease.publish(encode(Manifest()), store / MANIFEST_NAME)
        self.manifest = read_manifest(store)
        for folder in (SEGMENTS_FOLDER, DERIVED_FOLDER, JOURNAL_FOLDER):
            (store / folder).mkdir(exist_ok=True)
        self._remove_leftovers()

    def commit(self, change: Change) -> None:
        """Add one change to the journal."""
        self._lease.publish(encode(change), journal_entry(self.store, self.manifest.commits + 1))
        self.manifest.apply(change)
        self._lease.delete(self.store / SEGMENTS_FOLDER / file for file in change.removed)

    def save(self) -> None:
        """Write the whole manifest, unless it is unchanged, and empty the journal."""
        self.manifest.update_windows()
        path = self.store / MANIFEST_NAME
        if path.read_bytes() != encode(self.manifest):
            # This counts as a commit, so that a reader of the old manifest applies no later entry.
            self.manifest.commits += 1
            self._lease.publish(encode(self.manifest), path)
        self._lease.delete((self.store / JOURNAL_FOLDER).glob("*.json"))

    def cell(self, name: str, profile: Profile, origin: str, fraction: float | None) -> Cell:
        """The cell of this name, new if need be. One cell never mixes traces or samples."""
        if not name.strip() or not name.isprintable() or len(name) > 100 or name == "all":
            raise InputError(
                f"{name!r} cannot name a cell: use 1 to 100 printable characters, other than "
                "'all', which stands for pooled rows. Choose a name with --cell."
            )
        cell = self.manifest.cells.get(name)
        if cell is None or not any(map(cell.has, cell.tables)):
            tables = cell.tables if cell and cell.profile.name == profile.name else {}
            cell = self.manifest.cells[name] = Cell(profile, origin, fraction or 1.0, tables=tables)
        if fraction not in (None, cell.sampling_fraction):
            raise InputError(
                f"Cell {name} in {self.store} holds a fraction {cell.sampling_fraction:g} of all "
                f"jobs, not {fraction:g}. Use another store or cell for another sample."
            )
        self.extend(name, profile, origin)
        return cell

    def extend(self, name: str, profile: Profile, origin: str) -> bool:
        """Let a cell take a further source. Returns whether that added to its profile."""
        cell = self.manifest.cells[name]
        known = cell.profile
        if (known.name, cell.origin) != (profile.name, origin):
            raise InputError(
                f"Cell {name} holds {cell.origin} {known.name} data and cannot take {origin} "
                f"{profile.name} data. Ingest each trace under its own --cell."
            )
        if known.anonymised != profile.anonymised:
            raise InputError(
                f"Cell {name} was ingested {'with' if known.anonymised else 'without'} "
                "--anonymise. Do the same for all its files, or use another store."
            )
        if len({known.key_check, profile.key_check} - {""}) > 1:
            raise InputError(
                f"Cell {name} was anonymised with another key, so each user would get two codes. "
                "Set TRACE_LIB_SECRET to the key that was used, or use another store."
            )
        cell.profile = msgspec.structs.replace(
            profile,
            key_check=profile.key_check or known.key_check,
            timezone=profile.timezone or known.timezone or "UTC",
            shapes=profile.shapes or known.shapes,
            stated=tuple(sorted({*known.stated, *profile.stated})),
            tiers=profile.tiers or known.tiers,
            units=known.units | profile.units,
            attributes=tuple(dict.fromkeys(known.attributes + profile.attributes)),
        )
        return cell.profile != known

    def damaged_segments(self, cell: str) -> dict[str, list[Segment]]:
        """Those of each table. Sound segments of version 1 are given their checksum on the way."""
        damaged: dict[str, list[Segment]] = {}
        for name, table in self.manifest.cells[cell].tables.items():
            for segment in table.segments:
                if not is_sound(self.store, name, segment, again=segment.checksum is None):
                    damaged.setdefault(name, []).append(segment)
                elif segment.checksum is None:
                    segment.checksum = checksum_of(self.store / SEGMENTS_FOLDER / segment.file)
        return damaged

    def settle(self, names: Iterable[str], engine: Engine | str | None, min_depth: int = 0) -> None:
        """Sort the new rows of these cells into buckets, and bring derived data up to date."""
        cells = {name: self.manifest.cells[name] for name in names}
        for cell in cells.values():
            for name, table in cell.tables.items():
                table.segments = table.live_segments()
                # A job log's record stands for several events.
                weight = 4 if name == "job_records" else 1
                if name != "machine_events":
                    table.depth = max(table.depth, depth_for(table.rows * weight), min_depth)
        self.save()
        self._remove_leftovers()
        while work := self._rewrites(cells):
            map_reduce(
                rewrite,
                work,
                engine=engine,
                size=lambda unit: unit.rows,
                progress="Bucketing",
                on_result=self._swap,
                needs=[self.store],
                releases_gil=True,
            )
        self.save()
        self._remove_leftovers()

    def _rewrites(self, cells: dict[str, Cell]) -> list[Rewrite]:
        return [
            Rewrite(self.store, cell_name, table_name, segments, depth)
            for cell_name, cell in cells.items()
            for table_name, table in cell.tables.items()
            for segments, depth in next_rewrites(table)
        ]

    def _swap(self, work: Rewrite, new: list[Segment]) -> None:
        old = [segment.file for segment in work.segments]
        self.commit(Change(work.cell, work.table, added=new, removed=old))

    def _remove_leftovers(self) -> None:
        """Delete files of ours that the manifest does not name: stale, or from a killed run."""
        keep = set()
        for cell in self.manifest.cells.values():
            keep |= {s.file for table in cell.tables.values() for s in table.segments}
        ours = "[0-9a-f]" * 32
        patterns = (f"{SEGMENTS_FOLDER}/{ours}.parquet", f".{ours}.tmp")
        self._lease.delete(
            path for one in patterns for path in self.store.glob(one) if path.name not in keep
        )
