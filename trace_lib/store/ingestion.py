"""Sources in, store out: stage each file, shuffle each table, and commit."""

from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa

from trace_lib.display import say
from trace_lib.errors import InputError, warn
from trace_lib.formats.format import Source
from trace_lib.formats.profile import Profile
from trace_lib.parallel import Engine, map_reduce
from trace_lib.store import cells
from trace_lib.store.checksums import check_segments, is_sound
from trace_lib.store.manifest import Segment, Shard, Table
from trace_lib.store.overlaps import conflicts
from trace_lib.store.planning import Arrival, admit, choose_sources, plan
from trace_lib.store.segments import depth_for
from trace_lib.store.shuffle import SPREAD_DEPTH, Shuffle, write_buckets
from trace_lib.store.staging import Staged, stage, stage_rows
from trace_lib.store.transaction import Transaction

_FILES_NAMED = 5
# About the size of a compressed row. A wrong guess costs only time.
_BYTES_PER_ROW = 24


def add_sources(
    transaction: Transaction,
    sources: list[Source],
    engine: Engine,
    sample: float | None = None,
    min_depth: int = 0,
    may_replace: bool = False,
) -> None:
    """Add all of the sources to the store, or raise `InputError` and add none."""
    manifest = transaction.manifest
    by_table = defaultdict(list)
    for source in sorted(sources, key=lambda source: source.rows is None):
        cell = cells.open_cell(manifest, source.cell, source.profile, source.origin, sample)
        cells.take_profile(source.cell, cell, source.profile, may_replace)
        if source.rows:
            by_table[source.cell, source.table].append(source)
    arrivals = [_arrival(transaction, group, min_depth, may_replace) for group in by_table.values()]
    results = _stage_all(transaction, arrivals, engine)
    for arrival, staged in zip(arrivals, results, strict=True):
        cells.take_origin(arrival.cell_name, arrival.cell, {one.origin for one in staged} - {""})
        admit(arrival, staged, may_replace)
        read = {unit.source.name: one.shard for unit, one in zip(arrival.work, staged, strict=True)}
        shards = arrival.table.shards | read
        for source in by_table[arrival.cell_name, arrival.name]:
            if source.name in shards:
                cells.take_zone(source, arrival.cell, shards[source.name], may_replace)
    for arrival, staged in zip(arrivals, results, strict=True):
        _rebuild(transaction, arrival, engine, min_depth, may_replace)
        profiles = [one.profile for one in staged if one.profile]
        is_all = arrival.table.shards.keys() <= arrival.new.keys()
        cells.take_readings(arrival.cell_name, arrival.cell, profiles, is_all, may_replace)
    transaction.commit()
    faults = [staged.faults for one in arrivals for staged in one.new.values() if staged.faults]
    if faults:
        warn(_some(faults))


def add_cell(
    transaction: Transaction,
    name: str,
    tables: Mapping[str, pa.Table],
    profile: Profile,
    origin: str,
    may_replace: bool,
) -> None:
    """Write tables that are already in the store's vocabulary as one cell."""
    if old := transaction.manifest.cells.pop(name, None):
        place = f"Cell {name} in {transaction.store}"
        if any(table.form != "memory" for table in old.tables.values()):
            raise InputError(f"{place} holds ingested shards. Choose another name.")
        if not may_replace:
            raise InputError(
                f"{place} exists. Choose another name, or add --replace (replace=True)."
            )
    cell = cells.open_cell(transaction.manifest, name, profile, origin, None)
    for table, rows in tables.items():
        path = transaction.incoming(name) / table
        staged = stage_rows(path, table, Shard(0), [rows], depth_for(table, len(rows)))
        cell.tables[table] = Table("memory", shards={table: staged.shard})
        _rebuild(transaction, Arrival(name, cell, table, False, new={table: staged}), "local")
    transaction.commit()


def _arrival(
    transaction: Transaction, sources: list[Source], min_depth: int, may_replace: bool
) -> Arrival:
    cell_name, name = sources[0].cell, sources[0].table
    arrival = Arrival(cell_name, transaction.manifest.cells[cell_name], name, damaged=False)
    sources = choose_sources(arrival, sources, may_replace)
    arrival.damaged = not all(is_sound(transaction.store, s) for s in arrival.table.segments)
    size = sum(source.size() for source in sources)
    rows = size * arrival.cell.sampling_fraction / _BYTES_PER_ROW
    depth = min(_depth(arrival, int(rows), min_depth), SPREAD_DEPTH)
    plan(arrival, sources, transaction.incoming(cell_name), depth)
    return arrival


def _depth(arrival: Arrival, rows: int, min_depth: int) -> int:
    least = 0 if arrival.name == "machine_events" else min_depth
    return max(arrival.table.depth, depth_for(arrival.name, rows), least)


def _stage_all(
    transaction: Transaction, arrivals: list[Arrival], engine: Engine
) -> list[list[Staged]]:
    work = [unit for arrival in arrivals for unit in arrival.work]
    results = map_reduce(
        stage,
        work,
        engine=engine,
        size=lambda unit: unit.source.size(),
        progress="Reading shards",
        needs=[transaction.store, *{unit.source.path.parent for unit in work}],
        releases_gil=True,
    )
    refusals = {
        unit.source.path: str(result)
        for unit, result in zip(work, results, strict=True)
        if isinstance(result, InputError)
    }
    if refusals:
        raise InputError(f"{_some(list(refusals.values()))}\nThe store is as it was.")
    staged = iter(results)
    return [[next(staged) for _ in arrival.work] for arrival in arrivals]


def _rebuild(
    transaction: Transaction,
    arrival: Arrival,
    engine: Engine | str,
    min_depth: int = 0,
    may_replace: bool = False,
) -> None:
    """Write the table's buckets anew, unless neither its rows nor its depth have changed."""
    table, old = arrival.table, arrival.table.segments
    depth = _depth(arrival, table.rows, min_depth)
    if arrival.damaged:
        _check_mended(transaction, arrival)
    if not arrival.new and depth == table.depth:
        return
    for staged in arrival.new.values():
        staged.shard.id = transaction.manifest.next_shard_id
        transaction.manifest.next_shard_id += 1
    table.depth, table.segments = depth, _shuffled(transaction, arrival, old, depth, engine)
    if arrival.name != "job_records" or not arrival.new or len(table.shards) < 2:
        return
    if found := conflicts(transaction.store, table, list(arrival.new)):
        paths = {unit.source.name: unit.source.path for unit in arrival.work}
        for conflict in found:
            can_replace = conflict.is_correction and conflict.old not in arrival.new
            if not (can_replace and may_replace):
                remedy = " To put it in the place of that, add --replace." * can_replace
                raise InputError(
                    f"{paths.get(conflict.new, conflict.new)}: {conflict.cause}{remedy}"
                )
            if table.shards.pop(conflict.old, None):
                say(f"{conflict.new} replaces {conflict.old} in cell {arrival.cell_name}.")
        table.segments = _shuffled(transaction, arrival, old, depth, engine)


def _shuffled(
    transaction: Transaction, arrival: Arrival, old: list[Segment], depth: int, engine: Engine | str
) -> list[Segment]:
    staying = [s.id for name, s in arrival.table.shards.items() if name not in arrival.new]
    old = old if staying and not arrival.damaged else []
    new, folder = arrival.new.values(), transaction.incoming(arrival.cell_name)
    further = [*(old[0].further if old else []), *(name for one in new for name in one.further)]
    work = Shuffle(
        transaction.segments,
        folder,
        arrival.name,
        depth,
        list(dict.fromkeys(further)),
        pieces={folder / staged.file: staged.pieces or [] for staged in new},
        shards={folder / staged.file: staged.shard.id for staged in new},
        old=old,
        staying=staying,
    )
    return write_buckets(work, engine)


def _check_mended(transaction: Transaction, arrival: Arrival) -> None:
    shards = arrival.table.shards
    if lost := [name for name in shards if shards[name].rows and name not in arrival.new]:
        try:
            check_segments(transaction.store, arrival.name, arrival.table.segments)
        except InputError as error:
            raise InputError(
                f"Cell {arrival.cell_name}: {error} This ingest lacks {len(lost):,} of them, under "
                f"any file name: {', '.join(lost[:_FILES_NAMED])}."
            ) from None


def _some(lines: list[str]) -> str:
    more = len(lines) - _FILES_NAMED
    return "\n".join([*lines[:_FILES_NAMED], *[f"... and {more:,} more files."] * (more > 0)])
