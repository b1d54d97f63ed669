"""From a job log's records to attempts and whole histories. The rules are in docs/job-logs.md.

Working columns in SQL begin with an underscore, which the name of a user's attribute cannot.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from trace_lib.formats.logs.records import WHOLE_JOB
from trace_lib.formats.schema import CONTINUED, HOUR, MOVED, SECOND, TERMINATIONS
from trace_lib.store.database import Connection, identifier

# A job of several tasks has the first of these outcomes that any of them has.
WORST_FIRST = ["FAIL", "KILL", "EVICT", "LOST", "FINISH"]
_COUNTS = {f"{name.lower()}_count": name for name in TERMINATIONS}
# A job that is requeued is submitted again at once. After this time its id is another job's.
_ID_IS_FREE = f"""CASE WHEN serial = {WHOLE_JOB} THEN submit_time
    WHEN outcome IN ('FINISH', 'FAIL', 'KILL') THEN last_time + {24 * HOUR}
    ELSE last_time + {30 * 24 * HOUR} END"""
_RECORDS_AT_ONCE = 150_000
_OF_RECORD = ["cpu", "memory", "gpu", "nodes", "node_list", "time_limit_s", "used_memory"]
_TEXT = {pa.string(): pd.ArrowDtype(pa.string())}
_AS_IN_A_TRACE = """
    NULL::INTEGER AS scheduling_class, 'SUBMIT' AS first_event, true AS opens_history"""


def log_products(
    connection: Connection, rows: str, further: Sequence[str]
) -> Iterator[tuple[str, pa.Table]]:
    """The "stretches", "tasks" and "jobs" of a bucket, with the columns that a trace's have."""
    unstated = "".join(f", NULL::TEXT AS {identifier(name)}" for name in further)
    rows = f"(FROM {rows} UNION ALL BY NAME SELECT 0 AS job {unstated} WHERE false)"
    attributes = ["user", "program", "priority", *further]
    for records in _in_pieces(connection, rows):
        stretches, tasks = _stretches_and_tasks(records, attributes)
        connection.register("stretches", stretches)
        connection.register("tasks", tasks)
        queries = {
            "stretches": f"""SELECT *, {_AS_IN_A_TRACE}, false AS alloc_set,
                NULL::BIGINT AS machine, NULL::BIGINT AS alloc_job FROM stretches""",
            "tasks": f"""SELECT *, {_AS_IN_A_TRACE}, false AS alloc_set,
                'SUBMIT' AS run_first_event FROM tasks""",
            "jobs": _jobs_sql(attributes),
            "counts": """
                SELECT count_if(attempt > 0)::BIGINT AS retries, count(start_time) AS started,
                    count_if(start_time IS NOT NULL AND wait_s IS NULL)::BIGINT AS unknown_waits
                FROM stretches WHERE NOT is_resize""",
        }
        for product, query in queries.items():
            yield product, connection.sql(query).to_arrow_table()


def _in_pieces(connection: Connection, rows: str) -> Iterator[pa.Table]:
    """The records of some whole jobs at a time. Most have one owner and one record per task."""
    name = f"hash(job_id, {_owner(connection.sql(f'FROM {rows}').columns)})"
    connection.execute(f"""
        CREATE TEMP TABLE tangled AS SELECT job FROM {rows}
        WHERE job IN (SELECT job FROM {rows} GROUP BY job HAVING count(*) > 1)
        GROUP BY job HAVING count(DISTINCT task) < count(*) OR min({name}) < max({name})
            OR max(submit_time) > min({_ID_IS_FREE})""")
    [(records,)] = connection.sql(f"SELECT count(*) FROM {rows}").fetchall()
    pieces = 1 + records // _RECORDS_AT_ONCE
    for piece in range(pieces):
        of_piece = f"(FROM {rows} WHERE hash(job) % {pieces} = {piece})"
        connection.execute(
            f"CREATE OR REPLACE TEMP TABLE piece AS FROM {of_piece} SEMI JOIN tangled USING (job)"
        )
        plain = connection.sql(f"""
            SELECT job_id AS job, * EXCLUDE (job, shard)
            FROM {of_piece} ANTI JOIN tangled USING (job)
            WHERE outcome IS DISTINCT FROM '{MOVED}' ORDER BY job_id, task""").to_arrow_table()
        latest = _latest_records(connection, "piece")
        yield pa.concat_tables([plain, latest.select(plain.column_names)])


def _jobs_sql(attributes: list[str]) -> str:
    """A job has ended once all its tasks have. It has the attributes of the first."""
    of_first = (f"arg_min({name}, task) AS {name}" for name in map(identifier, attributes))
    span = "if(count(total_response_us) = count(*), max(end_time) - min(first_time), NULL)"
    return f"""
        SELECT job, {", ".join(of_first)}, NULL::BIGINT AS parent, count(*) AS task_count,
            {WORST_FIRST}[min(list_position({WORST_FIRST}, last_termination))] AS last_termination,
            bool_and(ended) AS ended, min(first_time) AS first_time, min(start_time) AS start_time,
            max(end_time) AS end_time, min(first_time) AS begin_time, begin_time AS run_begin_time,
            {", ".join(f"{span} AS {kind}_response_us" for kind in ("last", "total", "run"))},
            {", ".join(f"sum({name})::BIGINT AS {name}" for name in _COUNTS)},
            {_AS_IN_A_TRACE}, 'SUBMIT' AS run_first_event
        FROM tasks GROUP BY job"""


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


def _stretches_and_tasks(records: pa.Table, attributes: list[str]) -> tuple[pa.Table, pa.Table]:
    """An attempt has the attributes of its first record, and a task those of its first attempt."""
    rows = _in_tasks(records.to_pandas(types_mapper=_TEXT.get))
    stretches = _stretches(rows, attributes)
    attempts = stretches[~stretches["is_resize"]]
    tasks = attempts.drop_duplicates("task_id").set_index("task_id")[["job", "task", *attributes]]
    tasks = tasks.join(_histories(attempts))
    stretches = stretches.join(tasks[["last_termination", "ended", "first_time"]], on="task_id")
    return _typed(stretches.drop(columns=["task_id", "response_us"])), _typed(tasks)


def _in_tasks(rows: pd.DataFrame) -> pd.DataFrame:
    """The records with the number of their `task` in its job, and a `task_id` among all.

    Unnumbered rows of a job are one task if each broke off before the next began.
    """
    job = pd.Series(pd.factorize(rows["job"])[0])
    broke_off = rows["outcome"].isin(["EVICT", "FAIL", "LOST"])
    overlaps = rows["end_time"] > rows["start_time"].shift(-1)
    is_array = (job.duplicated(keep="last") & (overlaps | ~broke_off)).groupby(job).transform("any")
    task = rows["task"].fillna(job.groupby(job).cumcount() * is_array)
    ids = ((job.diff() != 0) | (task.diff() != 0)).cumsum()
    # An earlier export's pending record is outdated by whatever follows it.
    pending = rows["start_time"].isna() & rows["end_time"].isna()
    return rows.assign(task=task, task_id=ids)[~(pending & (ids.shift(-1) == ids))]


def _stretches(rows: pd.DataFrame, attributes: list[str]) -> pd.DataFrame:
    """A resized attempt has several records. Each later one restates the start and the time run."""
    times = rows[["submit_time", "start_time", "end_time", "run_us"]].astype(float)
    submit, start, end, run = (times[name] for name in times)
    resized = rows["outcome"].isin([CONTINUED])
    before = times.assign(resized=resized).groupby(rows["task_id"]).shift()
    restated = start < submit
    continues = before["resized"].eq(True) | (restated & (start == before["start_time"]))
    place = np.arange(len(rows))
    number = (~continues).cumsum().to_numpy(int) - 1
    firsts = place[~continues]
    first, last = firsts[number], np.append(firsts[1:] - 1, len(rows) - 1)[number]

    since = start.mask(continues & restated, submit)
    own_run = run.mask(continues & restated, (run - before["run_us"]).clip(lower=0))
    # Some logs give every attempt its job's submit time.
    begin = np.fmin(np.fmax(submit, before["end_time"]), start.fillna(end))
    ended_when_known = before["start_time"].isna() | before["run_us"].notna()
    wait_known = rows["wait_known"] & ~restated & ended_when_known
    ready = np.fmin(np.fmax(rows["ready_time"], begin), start.fillna(end))
    opening = rows[["job", "task", "task_id", *attributes, "start_time"]].assign(
        on_hold=start.isna() & rows["ready_time"].isna(),
        previous_end_time=before["end_time"],
        begin_time=begin,
        ready_time=ready.where(wait_known),
        wait_s=((start - begin) / SECOND).where(wait_known),
    )
    # An attempt opens as its first record does, and closes as its last.
    closing = rows[["state", "outcome", "end_time"]].iloc[last].set_axis(rows.index)
    attempts = opening.iloc[first].set_axis(rows.index).join([closing, rows[_OF_RECORD]])
    ended = attempts["outcome"].isin(TERMINATIONS)
    end = attempts["end_time"].where(ended)
    running = own_run.groupby(number).transform("sum", min_count=1).where(ended)
    timed = attempts["ready_time"].notna() & (running.notna() | start.isna())
    return attempts.assign(
        attempt=(~continues).groupby(rows["task_id"]).cumsum().astype(np.int32) - 1,
        is_resize=place > first,
        outcome=attempts["outcome"].where(ended),
        end_time=end,
        running_s=running / SECOND,
        response_us=(end - attempts["begin_time"]).where(timed),
        since=since,
        until=since + own_run,
        used_cpu=(rows["cpu_time_s"] * SECOND / own_run).where(own_run > 0),
        not_ended=~ended & ~rows["task_id"].duplicated(keep="last").to_numpy()[last],
    )


def _histories(attempts: pd.DataFrame) -> pd.DataFrame:
    """One row per task. A response is unknown if that of any of its attempts is."""
    outcome, task = attempts["outcome"], attempts["task_id"]
    ending = outcome.where(outcome.isin(TERMINATIONS)).astype("category")
    is_last = ~task.duplicated(keep="last")
    finished_earlier = (ending == "FINISH") & ~is_last
    in_last_run = finished_earlier[::-1].groupby(task).cumsum()[::-1] == 0
    # An attempt that has not ended adds nothing, and an unknown response makes the sum infinite.
    response = attempts["response_us"].fillna(np.inf).where(ending.notna())
    tasks = attempts.assign(
        ending=ending,
        response=response,
        run_begin=attempts["begin_time"].where(in_last_run),
        run_response=response.where(in_last_run),
        ended=is_last & ending.notna() & ~attempts["state"].isin(["REQUEUED"]),
        **{count: ending == name for count, name in _COUNTS.items()},
    ).groupby("task_id")
    histories = tasks.agg(
        last_termination=("ending", "last"),
        ended=("ended", "any"),
        first_time=("begin_time", "first"),
        start_time=("start_time", "first"),
        end_time=("end_time", "last"),
        last_response_us=("response", "last"),
        total_response_us=("response", "sum"),
        run_begin_time=("run_begin", "first"),
        run_response_us=("run_response", "sum"),
        **{count: (count, "sum") for count in _COUNTS},
    )
    return histories.assign(**histories.filter(like="response").replace(np.inf, np.nan))


def _typed(rows: pd.DataFrame) -> pa.Table:
    """Whole numbers with gaps have become floats in pandas."""
    times = rows.filter(regex="_time$|_us$|^since$|^until$").columns
    types = dict.fromkeys([*times, "priority"], pa.int64())
    types |= {"task": pa.int32(), "nodes": pa.int32(), "last_termination": pa.string()}
    table = pa.Table.from_pandas(rows, preserve_index=False)
    return table.cast(pa.schema((f.name, types.get(f.name, f.type)) for f in table.schema))
