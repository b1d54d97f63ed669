"""Files in, store out."""

import errno
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from trace_lib.errors import InputError, TraceLibError, warn
from trace_lib.files import PathLike
from trace_lib.formats.format import Source
from trace_lib.formats.profile import Profile
from trace_lib.parallel import Engine, map_reduce
from trace_lib.store.log_overlaps import disagreement, overlap_sql, zone_conflict
from trace_lib.store.manifest import Change, Shard, Table
from trace_lib.store.planning import Damage, open_cells, plan
from trace_lib.store.soundness import check_segments
from trace_lib.store.staging import Staged, Staging, stage, write_shard
from trace_lib.store.transaction import Transaction, writing

_REFUSALS_SHOWN = 5


def add_sources(
    sources: list[Source], store: PathLike, sample: float | None, engine: Engine, min_depth: int = 0
) -> list[str]:
    """Add the sources to a store, and return the names of their cells."""
    folder = Path(store).expanduser().absolute()
    try:
        with writing(folder) as transaction:
            damage = open_cells(transaction, sources, sample)
            refusals = _read_all(transaction, plan(transaction, sources, damage), damage, engine)
            unmended = _unmended(transaction, damage)
            transaction.settle([cell for cell in damage if cell not in unmended], engine, min_depth)
    except (OSError, TraceLibError) as error:
        if not any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            raise
        raise TraceLibError(
            f"No space left on the disk of {folder}, or of the temporary folder (TMPDIR). "
            "Finished shards are kept: free some space and run the same ingest again."
        ) from error
    if refusals or unmended:
        more = len(refusals) - _REFUSALS_SHOWN
        lines = [*refusals[:_REFUSALS_SHOWN], *([f"... and {more} more."] if more > 0 else [])]
        lines += ["Nothing of a refused file entered the store."] if refusals else []
        raise InputError("\n".join([*lines, *unmended.values()]))
    return sorted(damage)


def _read_all(
    transaction: Transaction, work: list[Staging], damage: Damage, engine: Engine
) -> list[str]:
    """Stage and commit each shard. Returns the reasons for those refused."""
    shards = _Shards(transaction)
    refusals, unverified = [], []
    look_alikes: list[tuple[Source, Staged]] = []

    def commit(unit: Staging, result: Staged | InputError) -> None:
        if isinstance(result, InputError):
            refusals.append(str(result))
        elif shards.original_of(unit.source, result.shard):
            look_alikes.append((unit.source, result))  # the original may be about to be replaced
        elif conflict := shards.check_overlap(unit.source, result, damage):
            refusals.append(conflict)
        else:
            shards.put(unit.source, result)
            if result.segments and not unit.source.has_checksum():
                unverified.append(unit.source.path)

    map_reduce(
        stage,
        work,
        engine=engine,
        size=lambda unit: unit.source.size(),
        progress="Reading shards",
        on_result=commit,
        needs=[transaction.store, *{unit.source.path.parent for unit in work}],
        releases_gil=True,
    )
    for source, staged in look_alikes:
        original = shards.original_of(source, staged.shard)
        if original is None:
            shards.put(source, staged)
            continue
        if original in _lost_shards(transaction, damage, source.cell, source.table):
            staged.shard.number = shards.stored(source)[original].number
            shards.put(replace(source, name=original), staged)
        else:
            warn(f"Skipped {source.path}: it is a copy of shard {original}.")
        transaction.commit(Change(source.cell, source.table, source.name))
    if unverified:
        count = len(set(unverified))
        files = f"{count:,} files, such as {min(unverified)}, have" if count > 1 else ""
        warn(
            f"{files or f'{unverified[0]} has'} no checksum, so damage from before this ingest "
            "would not show. Gzip files have one."
        )
    return sorted(set(refusals))


class _Shards:
    """Commits shards, and finds among the stored ones those with the same bytes or rows."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._names: dict[tuple[str, str, str], set[str]] = {}
        for cell_name, cell in transaction.manifest.cells.items():
            for table_name, table in cell.tables.items():
                for name, shard in table.shards.items():
                    self._index(cell_name, table_name, name, shard)

    def original_of(self, source: Source, shard: Shard) -> str | None:
        """The stored shard that a new one merely copies."""
        stored = self.stored(source)
        if source.name in stored or not shard.rows:
            return None
        names = (self._names.get((source.cell, source.table, key), ()) for key in _digests(shard))
        alike = (
            name for some in names for name in some if _digests(stored[name]) & _digests(shard)
        )
        return min(alike, default=None)

    def check_overlap(self, source: Source, staged: Staged, damage: Damage) -> str | None:
        """Warn of records that disagree, and return the refusal of an export in another zone.

        An export that is read again gets only a warning, since its zone is being mended.
        """
        if source.table != "job_records":
            return None
        table = self._transaction.manifest.cells[source.cell].tables[source.table]
        damaged = damage[source.cell].get(source.table, [])
        overlap = overlap_sql(self._transaction.store, table, source.name, staged, damaged)
        if overlap is None:
            return None
        conflict = zone_conflict(overlap)
        if not conflict and (caution := disagreement(overlap)):
            warn(f"{source.path}: {caution}")
        if conflict and source.name in table.shards:
            warn(f"{source.path}: {conflict}")
            return None
        return conflict and f"{source.path}: {conflict}"

    def put(self, source: Source, staged: Staged) -> None:
        old, new = self.stored(source).get(source.name), staged.shard
        if staged.profile and self._transaction.extend(source.cell, staged.profile, source.origin):
            self._transaction.save()
        self._transaction.commit(
            Change(source.cell, source.table, source.name, new, staged.segments)
        )
        self._index(source.cell, source.table, source.name, new)
        if old and not _digests(old) & _digests(new):
            warn(
                f"This DataFrame replaces the earlier one in cell {source.cell}. To keep both, "
                "concatenate them, or give each its own cell."
                if source.name == "DataFrame"
                else f"{source.path} replaces a different {source.name} in cell {source.cell}."
            )

    def stored(self, source: Source) -> dict[str, Shard]:
        return self._transaction.manifest.cells[source.cell].tables[source.table].shards

    def _index(self, cell: str, table: str, name: str, shard: Shard) -> None:
        for key in _digests(shard) if shard.rows else ():
            self._names.setdefault((cell, table, key), set()).add(name)


def _digests(shard: Shard) -> set[str]:
    return {shard.sha256, shard.fingerprint} - {""}


def _unmended(transaction: Transaction, damage: Damage) -> dict[str, str]:
    """What is still wrong with each cell whose damaged segments hold shards that were not given."""
    messages = {}
    for cell, tables in damage.items():
        for name, damaged in tables.items():
            live = transaction.manifest.cells[cell].tables[name].live_segments()
            try:
                check_segments(transaction.store, name, [s for s in damaged if s in live])
            except InputError as error:
                lost = _lost_shards(transaction, damage, cell, name)
                messages[cell] = (
                    f"Cell {cell}: {error} It still needs {len(lost):,} shards, under any file "
                    f"name: {', '.join(lost[:_REFUSALS_SHOWN])}."
                )
    return messages


def _lost_shards(transaction: Transaction, damage: Damage, cell: str, table: str) -> list[str]:
    """The names of the shards that may have rows in a damaged segment."""
    shards = transaction.manifest.cells[cell].tables[table].shards
    damaged = damage[cell].get(table, [])
    return [name for name in shards if any(segment.may_hold(shards[name]) for segment in damaged)]


def add_cell(
    store: PathLike, cell: str, tables: Mapping[str, pa.Table], *, profile: Profile, origin: str
) -> None:
    """Write tables that are already in the store's vocabulary as one cell, in one commit.

    They take the place of what an earlier call wrote under that name. Absent columns are null.
    """
    folder = Path(store).expanduser().absolute()
    with writing(folder) as transaction:
        manifest = transaction.manifest
        old = manifest.cells.pop(cell, None)
        if old and any(table.form != "memory" for table in old.tables.values()):
            raise InputError(f"Cell {cell} in {folder} holds ingested shards. Choose another name.")
        new = transaction.cell(cell, profile, origin, None)
        for name, rows in tables.items():
            shard = Shard(manifest.next_shard_id)
            manifest.next_shard_id += 1
            segments = write_shard(folder, name, shard, [rows])
            new.tables[name] = Table("memory", shards={name: shard}, segments=segments)
        transaction.settle([cell], "local")
