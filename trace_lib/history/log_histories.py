"""From a job log's records to attempts and whole histories. The rules are in docs/job-logs.md.

Working columns in SQL begin with an underscore, which the name of a user's attribute cannot.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.formats.fields import Numbers, first_known, holds
from trace_lib.formats.logs.records import WHOLE_JOB
from trace_lib.formats.schema import CONTINUED, HOUR, MOVED, SECOND, TERMINATIONS
from trace_lib.history.runs import Mask, Positions, Runs, changes
from trace_lib.store.database import Connection, identifier

# A job of several tasks has the first of these outcomes that any of them has.
WORST_FIRST = ["FAIL", "KILL", "EVICT", "LOST", "FINISH"]
# A job that is requeued is submitted again at once. After this time its id is another job's.
_ID_IS_FREE = f"""CASE WHEN serial = {WHOLE_JOB} THEN submit_time
    WHEN outcome IN ('FINISH', 'FAIL', 'KILL') THEN last_time + {24 * HOUR}
    ELSE last_time + {30 * 24 * HOUR} END"""
_RECORDS_AT_ONCE = 150_000
_OF_RECORD = ["cpu", "memory", "gpu", "nodes", "node_list", "time_limit_s", "used_memory"]
_SUBMIT = pa.scalar("SUBMIT", pa.dictionary(pa.int8(), pa.string()))
# A trace's tables have these columns too.
_OF_ALL = {
    "scheduling_class": pa.scalar(None, "int32"),
    "first_event": _SUBMIT,
    "opens_history": True,
}
_NO_ID = pa.scalar(None, "int64")
_OF_STRETCHES = _OF_ALL | {"alloc_set": False, "machine": _NO_ID, "alloc_job": _NO_ID}
_OF_TASKS = _OF_ALL | {"alloc_set": False, "run_first_event": _SUBMIT}
_OF_JOBS = _OF_ALL | {"parent": _NO_ID, "run_first_event": _SUBMIT}

# Columns by name. Times are floats until they are written, and NaN where they are unknown. An
# `ending` is a place in WORST_FIRST, or NaN.
Columns = dict[str, Any]


def log_products(
    connection: Connection, rows: str, further: Sequence[str]
) -> Iterator[tuple[str, pa.Table]]:
    """The "stretches", "tasks" and "jobs" of a bucket, with the columns that a trace's have."""
    unstated = "".join(f", NULL::TEXT AS {identifier(name)}" for name in further)
    rows = f"(FROM {rows} UNION ALL BY NAME SELECT 0 AS job {unstated} WHERE false)"
    for piece in _in_pieces(connection, rows):
        records, jobs, tasks = _in_tasks(piece)
        # An attempt has the attributes of its first record, and a task those of its first attempt.
        attributes = records.select(["job", "task", "user", "program", "priority", *further])
        stretches, attempts = _stretches(records, tasks)
        of_attempts = {name: column[attempts.first] for name, column in stretches.items()}
        histories = _task_histories(of_attempts, Runs(changes(tasks.of_row[attempts.first])))
        of_tasks = _take(attributes, tasks.first)
        yield "tasks", _table(of_tasks, histories, _OF_TASKS)

        for name in ("last_termination", "ended", "first_time"):
            stretches[name] = histories[name][tasks.of_row]
        del stretches["response_us"], stretches["is_requeued"]
        stretches["state"] = _take(records["state"], attempts.last[attempts.of_row])
        stretches |= {name: records[name] for name in _OF_RECORD}
        of_stretches = _take(attributes, attempts.first[attempts.of_row])
        yield "stretches", _table(of_stretches, stretches, _OF_STRETCHES)

        jobs = Runs(changes(jobs.of_row[tasks.first]))
        stated = {
            name: _take(of_tasks[name], jobs.first_where(holds(of_tasks[name].is_valid())))
            for name in of_tasks.drop_columns("task").column_names
        }
        yield "jobs", _table(pa.table(stated), _job_histories(histories, jobs), _OF_JOBS)

        started = _known(of_attempts["start_time"])
        counts = {
            "retries": (of_attempts["attempt"] > 0).sum(),
            "started": started.sum(),
            "unknown_waits": (started & ~_known(of_attempts["wait_s"])).sum(),
        }
        yield "counts", pa.Table.from_pylist([counts])


def _in_pieces(connection: Connection, rows: str) -> Iterator[pa.Table]:
    """The records of some whole jobs at a time. Most have one owner and one record per task."""
    name = f"hash(job_id, {_owner(connection.sql(f'FROM {rows}').columns)})"
    connection.execute(f"""
        CREATE TEMP TABLE tangled AS SELECT job, count(*) AS _records FROM {rows}
        WHERE job IN (SELECT job FROM {rows} GROUP BY job HAVING count(*) > 1)
        GROUP BY job HAVING count(DISTINCT task) < count(*) OR min({name}) < max({name})
            OR max(submit_time) > min({_ID_IS_FREE})""")
    [(count,)] = connection.sql("SELECT sum(_records) FROM tangled").fetchall()
    for piece in range(pieces := -(-(count or 0) // _RECORDS_AT_ONCE)):
        connection.execute(f"""
            CREATE OR REPLACE TEMP TABLE piece AS FROM {rows} SEMI JOIN tangled USING (job)
            WHERE hash(job) % {pieces} = {piece}""")
        yield _latest_records(connection, "piece")
    plain = connection.sql(f"""
        SELECT job AS _number, job_id AS job, * EXCLUDE (job, job_id, shard)
        FROM {rows} ANTI JOIN tangled USING (job)
        WHERE outcome IS DISTINCT FROM '{MOVED}'""").to_arrow_table(_RECORDS_AT_ONCE * 100)
    numbers = plain["_number"].to_numpy()
    order = np.lexsort([_numbers(plain, "task"), numbers])
    cuts = np.searchsorted(numbers[order], numbers[order[_RECORDS_AT_ONCE::_RECORDS_AT_ONCE]])
    for part in np.split(order, cuts):
        yield plain.take(part)


def _owner(columns: list[str]) -> str:
    return '"user", cluster' if "cluster" in columns else '"user"'


def _latest_records(connection: Connection, rows: str) -> pa.Table:
    """The latest form of each record, in order of job, task and time.

    If a log does not number its tasks, equal rows of one export are different tasks of an array.
    Those that have not ended count only in the export that has seen the most of their job, as do
    all waiting tasks: Slurm keeps no record of one that is cancelled out of its array.
    """
    names = sorted(set(connection.sql(f"FROM {rows}").columns) - {"shard"})
    values = ", ".join(map(identifier, names))
    unknowns = " + ".join(f"({identifier(name)} IS NULL)::INTEGER" for name in names)
    # A record that does not name its owner has the one of the others.
    owner = ", ".join(f"coalesce({n}, min({n}) OVER life)" for n in _owner(names).split(", "))
    key = "job_id, task, submit_time, serial, if(task IS NULL, end_time, NULL)"
    # Each cluster has its own record, and one from an export without the field goes with the first.
    rank = f"dense_rank() OVER (PARTITION BY {key} ORDER BY cluster NULLS LAST)"
    of_cluster = f"if(cluster IS NULL, 1, {rank})" if "cluster" in names else "1"
    return connection.sql(f"""
        WITH numbered AS (
            SELECT * EXCLUDE (_rows), if(task IS NULL, row_number() OVER (
                PARTITION BY shard, {key} ORDER BY {values}), {of_cluster}) AS _copy
            FROM (SELECT *, count(*) OVER (PARTITION BY shard, job_id) AS _rows FROM {rows})
            QUALIFY end_time IS NOT NULL OR task IS NOT NULL AND start_time IS NOT NULL
                OR shard = arg_max(shard, (last_time, -_rows, shard)) OVER (
                    PARTITION BY job_id, if(task IS NULL, NULL, submit_time))
        ),
        latest AS (
            SELECT * EXCLUDE (shard, _copy) FROM numbered QUALIFY 1 = row_number() OVER (
                PARTITION BY {key}, _copy
                ORDER BY end_time IS NULL, state = 'RUNNING', last_time DESC, {unknowns}, {values})
                AND outcome IS DISTINCT FROM '{MOVED}'
        ),
        -- Slurm gives an id out again after a reset, and each cluster has ids of its own. In other
        -- logs, a job's further tasks may come at any time.
        reused AS (
            SELECT *, submit_time > max({_ID_IS_FREE}) OVER (
                    PARTITION BY job_id ORDER BY submit_time
                    RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                AND (serial <= 0 OR count(*) OVER (PARTITION BY job_id, task) > 1) AS _is_new
            FROM latest
        ),
        lives AS (
            SELECT * EXCLUDE (_is_new), count(DISTINCT submit_time) FILTER (_is_new) OVER (
                PARTITION BY job_id ORDER BY submit_time) AS _life
            FROM reused
        ),
        owned AS (
            SELECT * EXCLUDE (_life), (_life, {owner}) AS _owner FROM lives
            WINDOW life AS (PARTITION BY job_id, _life)
        ),
        namesakes AS (
            SELECT job_id, _owner,
                job_id || '#' || rank() OVER (PARTITION BY job_id ORDER BY min(submit_time), _owner)
                    AS _name
            FROM owned GROUP BY job_id, _owner QUALIFY count(*) OVER (PARTITION BY job_id) > 1
        )
        SELECT coalesce(_name, owned.job_id) AS job, owned.* EXCLUDE (job, _owner)
        FROM owned LEFT JOIN namesakes
            ON owned.job_id = namesakes.job_id
            AND owned._owner IS NOT DISTINCT FROM namesakes._owner
        ORDER BY owned.job, 1, task, submit_time,
            coalesce(serial, if(task IS NULL, NULL, -1)) NULLS LAST, end_time, nodes, cpu
        """).to_arrow_table()


def _in_tasks(records: pa.Table) -> tuple[pa.Table, Runs, Runs]:
    """The records with the number of their `task`, and the runs of each job and of each task.

    Unnumbered rows of a job are one task if each broke off before the next began.
    """
    names = records["job"].combine_chunks()
    jobs = Runs(np.append(True, holds(pc.not_equal(names[1:], names[:-1])))[: len(names)])
    start, end, task = (_numbers(records, name) for name in ("start_time", "end_time", "task"))
    place, job = np.arange(len(task)), jobs.of_row
    goes_on = _is_in(records, "outcome", "EVICT", "FAIL", "LOST") & ~(end > np.roll(start, -1))
    is_array = jobs.sum(~goes_on & (place < jobs.last[job])) > 0
    task = first_known(task, (place - jobs.first[job]) * is_array[job]).astype(np.int32)
    # An earlier export's pending record is outdated by whatever follows it.
    kept = _known(start) | _known(end) | np.roll(changes(job) | changes(task), -1)
    records = records.drop_columns("task").append_column("task", [task])
    job, task = job[kept], task[kept]
    records = records if kept.all() else records.filter(kept)
    return records, Runs(changes(job)), Runs(changes(job) | changes(task))


def _stretches(records: pa.Table, tasks: Runs) -> tuple[Columns, Runs]:
    """A resized attempt has several records. Each later one restates the start and the time run."""
    names = ("submit_time", "ready_time", "start_time", "end_time", "run_us", "cpu_time_s")
    submit, ready, start, end, run, cpu_time = (_numbers(records, name) for name in names)
    place = np.arange(len(records))
    before = np.where(changes(tasks.of_row), -1, place - 1)
    start_before, end_before, run_before = (_at(times, before) for times in (start, end, run))
    restated = start < submit
    was_resized = _at(_is_in(records, "outcome", CONTINUED), before) == 1
    continues = was_resized | (restated & (start == start_before))
    attempts = Runs(~continues)
    # An attempt opens as its first record does, and closes as its last.
    first, last = attempts.first[attempts.of_row], attempts.last[attempts.of_row]

    since = np.where(continues & restated, submit, start)
    own_run = np.where(continues & restated, np.maximum(run - run_before, 0), run)
    # Some logs give every attempt its job's submit time.
    waits_until = first_known(start, end)
    begin = np.fmin(np.fmax(submit, end_before), waits_until)[first]
    ended_when_known = ~_known(start_before) | _known(run_before)
    wait_known = (holds(records["wait_known"]) & ~restated & ended_when_known)[first]
    ready_time = _where(wait_known, np.fmin(np.fmax(ready[first], begin), waits_until[first]))
    endings = pc.index_in(records["outcome"], pa.array(WORST_FIRST))
    ending = np.asarray(endings.to_numpy(), float)[last]
    ended = _known(ending)
    running = _where(attempts.sum(_known(own_run)) > 0, attempts.sum(np.nan_to_num(own_run)))
    running = _where(ended, running[attempts.of_row])
    is_timed = _known(ready_time) & (_known(running) | ~_known(start))
    return {
        "attempt": (attempts.of_row - attempts.of_row[tasks.first][tasks.of_row]).astype(np.int32),
        "is_resize": continues,
        "on_hold": (~_known(start) & ~_known(ready))[first],
        "previous_end_time": end_before[first],
        "begin_time": begin,
        "ready_time": ready_time,
        "start_time": start[first],
        "end_time": _where(ended, end[last]),
        "outcome": ending,
        "is_requeued": _is_in(records, "state", "REQUEUED")[last],
        "not_ended": ~ended & (last == tasks.last[tasks.of_row]),
        "wait_s": _where(wait_known, (start[first] - begin) / SECOND),
        "running_s": running / SECOND,
        "response_us": _where(ended & is_timed, end[last] - begin),
        "since": since,
        "until": since + own_run,
        "used_cpu": cpu_time * SECOND / _where(own_run > 0, own_run),
    }, attempts


def _task_histories(attempts: Columns, tasks: Runs) -> Columns:
    """A response is unknown if that of any attempt is. One that has not ended adds nothing."""
    ending, response, begin = (attempts[name] for name in ("outcome", "response_us", "begin_time"))
    place, has_ended = np.arange(len(ending)), _known(ending)
    finished_earlier = (ending == WORST_FIRST.index("FINISH")) & (place < tasks.last[tasks.of_row])
    in_last_run = place > tasks.last_where(finished_earlier)[tasks.of_row]
    last_ended = tasks.last_where(has_ended)

    def total(counted: Mask) -> Numbers:
        is_known = tasks.sum(counted & ~_known(response)) == 0
        return _where(is_known, tasks.sum(np.nan_to_num(response) * counted))

    start, end = attempts["start_time"], attempts["end_time"]
    return {
        "last_termination": _at(ending, last_ended),
        "ended": (has_ended & ~attempts["is_requeued"])[tasks.last],
        "first_time": begin[tasks.first],
        "start_time": _at(start, tasks.first_where(_known(start))),
        "end_time": _at(end, last_ended),
        "last_response_us": _at(response, last_ended),
        "total_response_us": total(has_ended),
        "run_begin_time": _at(begin, tasks.first_where(in_last_run)),
        "run_response_us": total(has_ended & in_last_run),
        **{f"{n.lower()}_count": tasks.sum(ending == WORST_FIRST.index(n)) for n in TERMINATIONS},
    }


def _job_histories(tasks: Columns, jobs: Runs) -> Columns:
    """A job has ended once all its tasks have."""
    earliest = ("last_termination", "first_time", "start_time")
    least = {name: np.fmin.reduceat(tasks[name], jobs.first) for name in earliest}
    begin, end = least["first_time"], np.fmax.reduceat(tasks["end_time"], jobs.first)
    span = _where(jobs.sum(~_known(tasks["total_response_us"])) == 0, end - begin)
    return {
        **least,
        "task_count": jobs.last - jobs.first + 1,
        "ended": jobs.sum(~tasks["ended"]) == 0,
        "end_time": end,
        "begin_time": begin,
        "run_begin_time": begin,
        **{f"{kind}_response_us": span for kind in ("last", "total", "run")},
        **{name: jobs.sum(tasks[name]) for name in tasks if name.endswith("_count")},
    }


def _table(attributes: pa.Table, columns: Columns, constants: Columns) -> pa.Table:
    for name, values in columns.items():
        if isinstance(values, np.ndarray):
            values = pa.array(values, from_pandas=True)
        if name in ("outcome", "last_termination"):
            values = pa.DictionaryArray.from_arrays(values.cast(pa.int8()), WORST_FIRST)
        elif name.endswith(("_time", "_us", "since", "until")):
            values = values.cast(pa.int64())
        attributes = attributes.append_column(name, values)
    for name, value in constants.items():
        attributes = attributes.append_column(name, pa.repeat(value, len(attributes)))
    return attributes


def _numbers(records: pa.Table, name: str) -> Numbers:
    return np.asarray(records[name].to_numpy(), float)


def _is_in(records: pa.Table, name: str, *words: str) -> Mask:
    return holds(pc.is_in(records[name], pa.array(words)))


def _known(values: Numbers) -> Mask:
    return np.asarray(~np.isnan(values))


def _where(condition: Mask, values: Any) -> Numbers:
    return np.where(condition, values, np.nan)


def _at(values: Any, rows: Positions) -> Numbers:
    """The values at these rows, of which -1 has none."""
    return _where(rows >= 0, values[rows])


def _take(values: Any, rows: Positions) -> Any:
    """As `_at`, for Arrow. In most logs each record is a job of its own, and nothing is copied."""
    is_all = np.array_equal(rows, np.arange(len(values)))
    return values if is_all else values.take(pa.array(rows, mask=rows < 0))
