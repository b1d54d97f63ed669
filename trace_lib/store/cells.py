"""What a cell keeps from one ingest to the next, and the files that contradict it.

Nothing that results rest on changes unasked. Exports of one cluster may overlap, but must agree.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from trace_lib.errors import InputError
from trace_lib.formats.format import IN_MEMORY, Source
from trace_lib.formats.logs.records import EARLIEST_DATE, WHOLE_JOB
from trace_lib.formats.schema import CONTINUED, HOUR, SECOND, Profile
from trace_lib.store.database import Connection, connect, identifier
from trace_lib.store.manifest import Cell, Manifest, Shard, Table
from trace_lib.store.segments import stored_sql
from trace_lib.store.staging import Staged

_REMEDY = (
    "That would change its earlier results. Add --replace if it should, or use another --cell."
)
_TIMES = {True: "dates", False: "seconds from the start of a log"}
_LARGEST_SHIFT, _SLACK = 26 * HOUR, 60 * SECOND
_SAME_TASK = "a.job_id = b.job_id AND a.task IS NOT DISTINCT FROM b.task"
_SAME_RECORD = f"""{_SAME_TASK}
    AND a.submit_time = b.submit_time AND a.serial IS NOT DISTINCT FROM b.serial"""
# Slurm may still change a record that is requeued, or whose end it has lost.
_IS_FINAL = "end_time IS NOT NULL AND state NOT IN ('RUNNING', 'SUSPENDED', 'REQUEUED')"
# Amounts are compared loosely, since sacct rounds them to the unit that it prints.
_DIFFERS = """a.outcome != b.outcome OR a.start_time != b.start_time OR a.end_time != b.end_time
    OR abs(a.cpu - b.cpu) > 0.01 * a.cpu OR abs(a.gpu - b.gpu) > 0.01 * a.gpu"""
_SHIFT = "(b.submit_time - a.submit_time)"
# One attempt, in one zone or in two. A job that is requeued every hour looks so, but ends in EVICT.
_IS_SHIFTED = f"""{_SHIFT} % {HOUR // 4} = 0 AND abs({_SHIFT}) <= {_LARGEST_SHIFT}
    AND ({_SHIFT} = 0 OR b.start_time - a.start_time = {_SHIFT} AND a.serial != {WHOLE_JOB}
        AND coalesce(b.end_time - a.end_time = {_SHIFT} AND a.outcome = b.outcome
            AND a.outcome NOT IN ('EVICT', '{CONTINUED}'), true))"""
# An attempt has ended in both, differently, or a task runs twice at one time. The rows of an array
# without numbers cannot be paired, and a resize restates its start.
_CONTRADICTS = f"""a._is_final AND b._is_final
    AND (a.task IS NOT NULL OR a._is_alone AND b._is_alone)
    AND if({_SAME_RECORD}, {_DIFFERS},
        least(a.end_time, b.end_time) > greatest(a.start_time, b.start_time) + {_SLACK}
        AND a.start_time >= a.submit_time AND b.start_time >= b.submit_time
        AND a.user IS NOT DISTINCT FROM b.user AND a.serial != {WHOLE_JOB})"""


def vacate(manifest: Manifest, name: str, may_replace: bool) -> None:
    """A cell that is written from memory is new, or takes the place of another such."""
    if old := manifest.cells.pop(name, None):
        if any(table.form != IN_MEMORY for table in old.tables.values()):
            raise InputError(f"Cell {name} holds ingested shards. Choose another name.")
        if not may_replace:
            raise InputError(f"Cell {name} exists. Rename it, or add --replace (replace=True).")


def open_cell(manifest: Manifest, source: Source, fraction: float | None) -> Cell:
    """The source's cell, new if need be."""
    name, new = source.cell, source.profile
    if not name.strip() or not name.isprintable() or len(name) > 100 or name == "all":
        raise InputError(
            f"{name!r} cannot name a cell: use 1 to 100 printable characters, other than "
            "'all', which stands for pooled rows. Choose a name with --cell."
        )
    if name not in manifest.cells and not new.name:
        raise InputError(f"The store has no cell {name}. Ingest its jobs together with its nodes.")
    cell = manifest.cells.setdefault(name, Cell(new, source.origin, fraction or 1.0))
    known, key = cell.profile, new.key_check
    _refuse_mixing(name, "format", known.name, new.name or known.name)
    _refuse_mixing(name, "set of tables", list(known.source_names), list(new.source_names))
    _refuse_mixing(name, "--sample", cell.sampling_fraction, fraction or cell.sampling_fraction)
    _refuse_mixing(name, "choice of --anonymise", known.anonymised, new.anonymised)
    _refuse_mixing(name, "key of --anonymise (TRACE_LIB_SECRET)", known.key_check or key, key)
    if "simulated" in (cell.origin, source.origin):  # any other may show only in the rows
        _refuse_mixing(name, "origin", cell.origin, source.origin)
    return cell


def _refuse_mixing(name: str, what: str, known: object, new: object) -> None:
    if known != new:
        raise InputError(
            f"Cell {name} has one {what}, which is {known}, not {new}. Use the same for all its "
            "files, or another --cell or store."
        )


def take_profile(name: str, cell: Cell, new: Profile, may_replace: bool) -> None:
    """Add what a further file tells of the cell."""
    known = cell.profile
    resized = [r for r, total in new.capacity.items() if known.capacity.get(r, total) != total]
    if resized and not may_replace:
        old, given = known.capacity[resized[0]], new.capacity[resized[0]]
        raise InputError(f"Cell {name} has {resized[0]}={old:g}, not {given:g}. {_REMEDY}")
    if known.tiers and new.tiers and known.tiers != new.tiers and not may_replace:
        raise InputError(f"Cell {name} has the tiers {known.tiers}, not {new.tiers}. {_REMEDY}")
    # Totals that agree with a listing of nodes add nothing to it.
    tells_more = resized or new.nodes or new.capacity.keys() - known.capacity.keys()
    sized = new if tells_more else known
    cell.profile = structs.replace(
        known,
        key_check=new.key_check or known.key_check,
        shapes=sized.shapes,
        nodes=sized.nodes,
        configuration=known.configuration | new.configuration,
        stated=tuple(sorted({*known.stated, *new.stated})),
        tiers=new.tiers or known.tiers,
        units=known.units | new.units,
        attributes=tuple(dict.fromkeys(known.attributes + new.attributes)),
    )


def take_reading(name: str, cell: Cell, staged: Staged, is_first: bool, may_replace: bool) -> None:
    """Add what a file's rows showed. If they are the cell's first, nothing earlier holds."""
    profile = staged.profile
    if is_first:
        fresh = {"stated": (), "attributes": (), "units": {}, "dated": profile.dated}
        cell.profile, cell.origin = structs.replace(cell.profile, **fresh), staged.origin
    _refuse_mixing(name, "origin", cell.origin, staged.origin)
    _refuse_mixing(name, "kind of time", _TIMES[cell.profile.dated], _TIMES[profile.dated])
    take_profile(name, cell, profile, may_replace)


def take_zone(source: Source, cell: Cell, shard: Shard, may_replace: bool) -> None:
    """Let the zone that a shard was read in be the cell's, where that moves no earlier hour."""
    name, known = source.cell, cell.profile
    if not (zone := source.timezone or ("" if known.timezone_known else shard.timezone)):
        return
    if zone != known.timezone and not may_replace:
        shards = (one for table in cell.tables.values() for one in table.shards.values())
        if not known.timezone_known and any(s.facts.local_times and not s.timezone for s in shards):
            raise InputError(
                f"Cell {name} has local times that were read as UTC. If they are in {zone} too, "
                "give their files again, with this --timezone and --replace. If they are in UTC, "
                "add --replace alone."
            )
        if known.timezone_known and shard.facts.local_times:
            return  # an export in another zone is still of the same cluster
        if known.timezone_known:
            raise InputError(f"Cell {name} is in the zone {known.timezone}, not {zone}. {_REMEDY}")
    cell.profile = structs.replace(known, timezone=zone, timezone_known=True)


def conflicts(store: Path, table: Table, new: list[str]) -> list[tuple[str, str, str, bool]]:
    """Where the exports named `new` contradict each other or the table's earlier ones.

    Each has the names of the earlier and the later, the cause, and whether the later is a
    correction, which it is if they are mostly of the same jobs.
    """
    if len(table.shards) < 2:
        return []
    names = {shard.id: name for name, shard in table.shards.items()}
    further = table.segments[0].further if table.segments else []
    pairs = f"a.shard < b.shard AND b.shard >= {min(table.shards[name].id for name in new)}"
    pairs += " AND coalesce(a.cluster = b.cluster, true)" * ("cluster" in further)
    with connect(whole_store=True) as connection:
        connection.execute(f"""
            CREATE TEMP VIEW records AS SELECT *, {_IS_FINAL} AS _is_final
            FROM {stored_sql(store, "job_records", table.segments, 0, 0)};
            CREATE TEMP TABLE shared AS
            SELECT *, count(*) OVER (PARTITION BY shard, job_id) = 1 AS _is_alone FROM records
            WHERE job IN (SELECT job FROM records GROUP BY job HAVING min(shard) < max(shard))""")
        found = [*_at_odds(connection, pairs, names, further), *_renamed(connection, pairs, table)]
        return [(names[a], names[b], cause, _are_alike(connection, a, b)) for a, b, cause in found]


def _at_odds(
    connection: Connection, pairs: str, names: dict[int, str], further: list[str]
) -> Iterator[tuple[int, int, str]]:
    """Each two exports that disagree on the tasks that they share, with what the later does."""
    overlaps = connection.execute(f"""
        SELECT a.shard, b.shard, bool_or({_SAME_RECORD}),
            bool_or(a.serial = {WHOLE_JOB} AND a.submit_time < {EARLIEST_DATE * SECOND}),
            histogram({_SHIFT}) FILTER ({_IS_SHIFTED}), min(a.job_id) FILTER ({_CONTRADICTS})
        FROM shared AS a JOIN shared AS b ON {_SAME_TASK} WHERE {pairs} GROUP BY 1, 2""")
    for a, b, shares_a_record, is_undated, shifts, job in overlaps.fetchall():
        shift = max(sorted(shifts, key=abs), key=shifts.get) / HOUR if shifts else 0
        is_namesake = len({re.sub(r" [0-9a-f]{12}$", "", names[shard]) for shard in (a, b)}) == 1
        if is_undated:  # two SWF logs each number their jobs, and their times, from their start
            cause = f"it and {names[a]} reuse ids, and have no dates. Give each its own --cell."
        elif shift:
            cause = (
                f"its attempts are in {names[a]} too, but {abs(shift):g} h "
                f"{'earlier' if shift > 0 else 'later'}. Give each the --timezone it was made in."
            )
        elif job:
            cause = f"job {job} has ended with another outcome, time or amount in {names[a]}."
        elif is_namesake and shares_a_record and (job := _lost_job(connection, a, b, further)):
            cause = f"it lacks or changes job {job} of {names[a]}. To keep both, rename it."
        else:
            continue
        yield a, b, cause


def _lost_job(connection: Connection, a: int, b: int, further: list[str]) -> str | None:
    """A job that has ended in a file, and that a next export of its name would have had alike."""
    labels = [f"a.{name} != b.{name}" for name in map(identifier, ["user", "program", *further])]
    differs = " OR ".join([_DIFFERS, "abs(a.memory - b.memory) > 0.01 * a.memory", *labels])
    [(job,)] = connection.execute(f"""
        WITH old AS (FROM records WHERE shard = {a}), new AS (FROM records WHERE shard = {b}),
        period AS (
            SELECT min(submit_time) AS _first, max(submit_time) AS _last,
                min(end_time) AS _first_end, max(last_time) AS _last_end,
                NOT EXISTS (FROM new AS b ANTI JOIN old AS a ON {_SAME_RECORD}) AS _adds_none
            FROM new)
        SELECT min(job_id) FROM (
            FROM old AS a ANTI JOIN new AS b ON {_SAME_RECORD} AND NOT coalesce({differs}, false)
        ), period
        WHERE _is_final AND (_adds_none AND _last_end <= (SELECT max(last_time) FROM old)
            OR submit_time BETWEEN _first AND _last AND end_time BETWEEN _first_end AND _last_end)
        """).fetchall()
    return job and str(job)


def _renamed(connection: Connection, pairs: str, table: Table) -> list[tuple[int, int, str]]:
    """JobIDRaw gives each task of an array a number of its own, which JobID does not show."""
    raw = [shard.id for shard in table.shards.values() if shard.facts.raw_ids]
    cause = "it and another export name the same tasks by JobID and JobIDRaw. Export JobID in both."
    query = f"""
        SELECT DISTINCT a.shard, b.shard, '{cause}'
        FROM records a JOIN records b USING (submit_time)
        WHERE {pairs} AND (a.shard IN {raw}) != (b.shard IN {raw})
            AND a.job_id != b.job_id AND a.task + b.task > 0"""
    return connection.execute(query).fetchall() if 0 < len(raw) < len(table.shards) else []


def _are_alike(connection: Connection, a: int, b: int) -> bool:
    [(is_alike,)] = connection.execute(f"""
        SELECT 2 * count_if(in_a AND in_b) >= least(count_if(in_a), count_if(in_b)) FROM (
            SELECT bool_or(shard = {a}) AS in_a, bool_or(shard = {b}) AS in_b FROM records
            GROUP BY job_id)""").fetchall()
    return bool(is_alike)
