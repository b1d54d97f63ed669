"""Exports of one cluster may overlap. These checks find those that contradict each other."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trace_lib.formats.logs.records import EARLIEST_DATE, WHOLE_JOB
from trace_lib.formats.schema import CONTINUED, HOUR, SECOND
from trace_lib.store.database import Connection, connect, identifier
from trace_lib.store.manifest import Table
from trace_lib.store.relations import stored_sql

_LARGEST_SHIFT, _SLACK = 26 * HOUR, 60 * SECOND
_SAME_RECORD = """a.job_id = b.job_id AND a.task IS NOT DISTINCT FROM b.task
    AND a.submit_time = b.submit_time AND a.serial IS NOT DISTINCT FROM b.serial"""
# Slurm may still change a record that is requeued, or whose end it has lost.
_IS_FINAL = "end_time IS NOT NULL AND state NOT IN ('RUNNING', 'SUSPENDED', 'REQUEUED')"
# Amounts are compared loosely, since sacct rounds them to the unit that it prints.
_AMOUNT_DIFFERS = "abs(a.{0} - b.{0}) > 0.01 * a.{0}"
_DIFFERS = " OR ".join(
    [f"a.{name} != b.{name}" for name in ("outcome", "start_time", "end_time")]
    + [_AMOUNT_DIFFERS.format(name) for name in ("cpu", "gpu")]
)

# The name of each shard by its id, and two ids with what is wrong between them.
Names = dict[int, str]
Finding = tuple[int, int, str]


class Conflict(NamedTuple):
    """Two shards by name. One `is_correction` of the other if they are mostly of the same jobs."""

    old: str
    new: str
    cause: str
    is_correction: bool


def conflicts(store: Path, table: Table, new: list[str]) -> list[Conflict]:
    """Where the shards named `new` contradict each other or the table's earlier ones."""
    names = {shard.id: name for name, shard in table.shards.items()}
    first_new = min(table.shards[name].id for name in new)
    further = table.segments[0].further if table.segments else []
    same_cluster = "coalesce(a.cluster = b.cluster, true)" if "cluster" in further else "true"
    with connect(whole_store=True) as connection:
        connection.execute(f"""
            CREATE TEMP VIEW records AS SELECT *, {_IS_FINAL} AS _is_final
            FROM {stored_sql(store, "job_records", table.segments, 0, 0)};
            CREATE TEMP TABLE shared AS
            SELECT *, count(*) OVER (PARTITION BY shard, job_id) = 1 AS _is_alone FROM records
            WHERE job IN (SELECT job FROM records GROUP BY job HAVING min(shard) < max(shard))""")
        pairs = f"a.shard < b.shard AND b.shard >= {first_new} AND {same_cluster}"
        findings = [
            *_both_undated(connection, pairs, names),
            *_in_another_zone(connection, pairs, names),
            *_disagreeing(connection, pairs, names),
            *_second_versions(connection, pairs, names, further),
            *_under_other_ids(connection, pairs, names, table),
        ]
        return [
            Conflict(names[a], names[b], cause, _are_alike(connection, a, b))
            for a, b, cause in findings
        ]


def _both_undated(connection: Connection, pairs: str, names: Names) -> Iterator[Finding]:
    """Two SWF logs each number their jobs, and count their times, from their own start."""
    query = f"""
        SELECT DISTINCT a.shard, b.shard FROM shared AS a JOIN shared AS b USING (job_id)
        WHERE {pairs} AND a.serial = {WHOLE_JOB} AND a.submit_time < {EARLIEST_DATE * SECOND}"""
    for a, b in connection.execute(query).fetchall():
        yield a, b, f"it and {names[a]} reuse ids, and have no dates. Give each its own --cell."


def _in_another_zone(connection: Connection, pairs: str, names: Names) -> Iterator[Finding]:
    """More records lie whole quarters of an hour apart than alike."""
    # A job that is requeued every hour has records that look alike, but those end in EVICT.
    query = f"""
        SELECT a.shard, b.shard, b.submit_time - a.submit_time AS shift, count(*) AS records
        FROM shared AS a JOIN shared AS b USING (job_id)
        WHERE {pairs} AND a.task IS NOT DISTINCT FROM b.task
            AND shift % {HOUR // 4} = 0 AND abs(shift) <= {_LARGEST_SHIFT}
            AND (shift = 0 OR b.start_time - a.start_time = shift AND coalesce(
                b.end_time - a.end_time = shift AND a.outcome = b.outcome
                    AND a.outcome NOT IN ('EVICT', '{CONTINUED}'), true)
                AND a.serial != {WHOLE_JOB})
        GROUP BY 1, 2, 3
        QUALIFY 1 = row_number() OVER (
            PARTITION BY a.shard, b.shard ORDER BY records DESC, abs(shift))"""
    for a, b, shift, records in connection.execute(query).fetchall():
        if shift:
            cause = (
                f"{records:,} of its attempts are in {names[a]} too, but {abs(shift) / HOUR:g} h "
                f"{'earlier' if shift > 0 else 'later'}, and would count twice. Ingest each export "
                "with the --timezone that it was made in."
            )
            yield a, b, cause


def _disagreeing(connection: Connection, pairs: str, names: Names) -> Iterator[Finding]:
    """An attempt has ended in both, differently, or a task runs twice at one time.

    The rows of an array without numbers cannot be paired, and a resize restates its start.
    """
    query = f"""
        SELECT a.shard, b.shard, count(*), min(a.job_id) FROM shared AS a JOIN shared AS b
            ON a.job_id = b.job_id AND a.task IS NOT DISTINCT FROM b.task
        WHERE {pairs} AND a._is_final AND b._is_final
            AND (a.task IS NOT NULL OR a._is_alone AND b._is_alone)
            AND if({_SAME_RECORD}, {_DIFFERS},
                least(a.end_time, b.end_time) > greatest(a.start_time, b.start_time) + {_SLACK}
                AND a.start_time >= a.submit_time AND b.start_time >= b.submit_time
                AND a.user IS NOT DISTINCT FROM b.user AND a.serial != {WHOLE_JOB})
        GROUP BY 1, 2"""
    for a, b, attempts, job in connection.execute(query).fetchall():
        cause = f"{attempts:,} of its ended attempts, such as that of job {job}, have"
        yield a, b, f"{cause} another outcome, time or amount in {names[a]}."


def _second_versions(
    connection: Connection, pairs: str, names: Names, further: list[str]
) -> Iterator[Finding]:
    """A file of the same name, which is no next export: it has lost or changed an ended attempt."""
    labels = [f"a.{name} != b.{name}" for name in map(identifier, ["user", "program", *further])]
    differs = " OR ".join([_DIFFERS, _AMOUNT_DIFFERS.format("memory"), *labels])
    sharing = f"SELECT DISTINCT a.shard, b.shard FROM shared a JOIN shared b ON {_SAME_RECORD}"
    for a, b in connection.execute(f"{sharing} WHERE {pairs}").fetchall():
        if len({re.sub(r" [0-9a-f]{12}$", "", names[shard]) for shard in (a, b)}) > 1:
            continue
        ((attempts, job),) = connection.execute(f"""
            WITH old AS (FROM records WHERE shard = {a}), new AS (FROM records WHERE shard = {b}),
            period AS (
                SELECT min(submit_time) AS _first, max(submit_time) AS _last,
                    min(end_time) AS _first_end, max(last_time) AS _last_end,
                    NOT EXISTS (FROM new AS b ANTI JOIN old AS a ON {_SAME_RECORD}) AS _adds_none
                FROM new)
            SELECT count(*), min(job_id) FROM (
                FROM old AS a ANTI JOIN new AS b
                ON {_SAME_RECORD} AND NOT coalesce({differs}, false)
            ), period
            WHERE _is_final AND (_adds_none AND _last_end <= (SELECT max(last_time) FROM old)
                OR submit_time BETWEEN _first AND _last
                AND end_time BETWEEN _first_end AND _last_end)""").fetchall()
        if attempts:
            cause = (
                f"{attempts:,} ended attempts of {names[a]}, such as that of job {job}, are "
                "missing or changed in it. To keep both files, give it another name."
            )
            yield a, b, cause


def _under_other_ids(
    connection: Connection, pairs: str, names: Names, table: Table
) -> Iterator[Finding]:
    """JobIDRaw gives each task of an array a number of its own, which JobID does not show."""
    raw = [shard.id for shard in table.shards.values() if shard.facts.raw_ids]
    if not 0 < len(raw) < len(table.shards):
        return
    query = f"""
        SELECT DISTINCT a.shard, b.shard FROM records AS a JOIN records AS b USING (submit_time)
        WHERE {pairs} AND (a.shard IN {raw}) != (b.shard IN {raw})
            AND a.job_id != b.job_id AND a.task + b.task > 0"""
    for a, b in connection.execute(query).fetchall():
        yield (
            a,
            b,
            f"it and {names[a]} name the same tasks by JobID and JobIDRaw. Export JobID in both.",
        )


def _are_alike(connection: Connection, a: int, b: int) -> bool:
    ((is_alike,),) = connection.execute(f"""
        SELECT 2 * count_if(in_a AND in_b) >= least(count_if(in_a), count_if(in_b)) FROM (
            SELECT bool_or(shard = {a}) AS in_a, bool_or(shard = {b}) AS in_b FROM records
            GROUP BY job_id)""").fetchall()
    return bool(is_alike)
