"""From a job log's records to attempts and whole histories. The rules are in docs/job-logs.md.

Working columns in SQL begin with an underscore, which the name of a user's attribute cannot.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from trace_lib.formats.schema import COLUMNS, CONTINUED, MOVED, SECOND, TERMINATIONS
from trace_lib.store.database import Connection, identifier

COUNTS = {f"{name.lower()}_count": name for name in TERMINATIONS}
_RECORDS_AT_ONCE = 150_000
_OF_RECORD = ["cpu", "memory", "gpu", "nodes", "node_list", "time_limit_s", "used_memory"]
_TEXT = {pa.string(): pd.ArrowDtype(pa.string())}


def log_products(connection: Connection, rows: str) -> Iterator[tuple[str, pa.Table]]:
    """The "stretches", each a record with its attempt's values, and the tasks' "histories".

    Only the "derived_jobs" are in them. Most jobs have one owner and one record per task, and
    `plain_sql` reads those straight from the store.
    """
    name = f"hash(job_id, {_owner(connection.sql(f'FROM {rows}').columns)})"
    connection.execute(f"""
        CREATE TEMP TABLE derived_jobs AS SELECT job, count(*) AS records FROM {rows}
        WHERE job IN (SELECT job FROM {rows} GROUP BY job HAVING count(*) > 1)
        GROUP BY job HAVING count(DISTINCT task) < records OR min({name}) < max({name})""")
    jobs = connection.sql("FROM derived_jobs").to_arrow_table()
    yield "derived_jobs", jobs.select(["job"])
    pieces = 1 + jobs["records"].to_numpy().sum() // _RECORDS_AT_ONCE
    for piece in range(pieces):
        connection.execute(f"""
            CREATE OR REPLACE TEMP TABLE piece AS FROM {rows}
            WHERE job IN (SELECT job FROM derived_jobs WHERE hash(job) % {pieces} = {piece})""")
        yield from _products(_latest_records(connection, "piece"))


def plain_sql(product: str, records: str, attributes: list[str]) -> str:
    """A product's rows for records that are each a whole task. `attributes` are SQL names."""
    rows = f"""
        SELECT *, nullif(outcome, '{CONTINUED}') AS last_termination,
            last_termination IS NOT NULL AND state != 'REQUEUED' AS ended,
            if(last_termination IS NULL, NULL, end_time) AS last_end,
            least(submit_time, start_time) AS begin_time,
            wait_known AND begin_time = submit_time AS _timed,
            if(_timed AND (run_us IS NOT NULL OR start_time IS NULL), last_end - begin_time, NULL)
                AS _response
        FROM {records} WHERE outcome IS DISTINCT FROM '{MOVED}'"""
    counts = (f"(outcome IS NOT DISTINCT FROM '{x}')::BIGINT AS {n}" for n, x in COUNTS.items())
    own = {
        "stretches": f"""
            {", ".join(_OF_RECORD)}, state, outcome, NULL::BIGINT AS previous_end_time,
            if(_timed, least(greatest(ready_time, begin_time), start_time, end_time), NULL)
                AS ready_time,
            if(_timed, (start_time - begin_time) / {SECOND}, NULL) AS wait_s,
            if(last_end IS NULL, NULL, run_us / {SECOND}) AS running_s,
            0 AS attempt, 0 AS stretch, start_time AS since, start_time + run_us AS until,
            if(run_us > 0, cpu_time_s * {SECOND} / run_us, NULL) AS used_cpu,
            last_end IS NULL AS not_ended, begin_time AS first_time""",
        "histories": f"""
            _response AS last_response_us, begin_time AS run_begin_time,
            if(last_end IS NULL, 0, _response) AS total_response_us,
            if(last_end IS NULL, 0, _response) AS run_response_us, {", ".join(counts)}""",
    }
    return f"""
        SELECT job_id AS job, coalesce(task, 0) AS task, {", ".join(attributes)}, last_termination,
            ended, begin_time, start_time, last_end AS end_time, {own[product]}
        FROM ({rows})"""


def _owner(columns: list[str]) -> str:
    return '"user", cluster' if "cluster" in columns else '"user"'


def _latest_records(connection: Connection, rows: str) -> pa.Table:
    """The latest form of each record, in order of job, task and time.

    If a log does not number its tasks, equal rows of one export are different tasks of an array,
    and those that have not ended count only in the export that has seen the most of their job.
    """
    names = sorted(set(connection.sql(f"FROM {rows}").columns) - {"shard"})
    values = ", ".join(map(identifier, names))
    unknowns = " + ".join(f"({identifier(name)} IS NULL)::INTEGER" for name in names)
    owner = _owner(names)
    key = "job_id, task, submit_time, serial, if(task IS NULL, end_time, NULL)"
    # Each cluster has its own record, and one from an export without the field goes with the first.
    rank = f"dense_rank() OVER (PARTITION BY {key} ORDER BY cluster NULLS LAST)"
    of_cluster = f"if(cluster IS NULL, 1, {rank})" if "cluster" in names else "1"
    return connection.sql(f"""
        WITH numbered AS (
            SELECT *, if(task IS NULL, row_number() OVER (
                PARTITION BY shard, {key} ORDER BY {values}), {of_cluster}) AS _copy
            FROM {rows}
            QUALIFY task IS NOT NULL OR end_time IS NOT NULL
                OR shard = arg_max(shard, (last_time, shard)) OVER (PARTITION BY job_id)
        ),
        latest AS (
            SELECT * EXCLUDE (shard, _copy) FROM numbered QUALIFY 1 = row_number() OVER (
                PARTITION BY {key}, _copy
                ORDER BY end_time IS NULL, last_time DESC, {unknowns}, {values})
                AND outcome IS DISTINCT FROM '{MOVED}'
        ),
        -- Slurm gives an id out again after a reset, and each cluster has ids of its own.
        namesakes AS (
            SELECT job_id, ({owner}) AS _owner, min(submit_time) AS since,
                job_id || '#' || rank() OVER (PARTITION BY job_id ORDER BY since, _owner) AS _name
            FROM latest WHERE "user" IS NOT NULL AND job_id IN (
                SELECT job_id FROM latest WHERE "user" IS NOT NULL
                GROUP BY job_id HAVING min(hash({owner})) < max(hash({owner})))
            GROUP BY job_id, _owner
        )
        SELECT coalesce(_name, latest.job_id) AS job, latest.* EXCLUDE (job)
        FROM latest LEFT JOIN namesakes
            ON latest.job_id = namesakes.job_id AND ({owner}) IS NOT DISTINCT FROM _owner
        ORDER BY latest.job, 1, task, submit_time,
            coalesce(serial, if(task IS NULL, NULL, -1)) NULLS LAST, end_time, nodes, cpu
        """).to_arrow_table()


def _products(records: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """A task has the attributes of its first record."""
    further = [name for name in records.column_names if name not in COLUMNS["job_records"].names]
    rows = _in_tasks(records.to_pandas(types_mapper=_TEXT.get))
    stretches = _stretches(rows)
    attributes = rows.drop_duplicates("task_id").set_index("task_id")
    attributes = attributes[["job", "task", "user", "program", "priority", *further]]
    histories = attributes.join(_histories(stretches[stretches["stretch"] == 0]))
    of_task = histories[[*attributes, "last_termination", "ended"]]
    stretches = stretches.join(of_task.assign(first_time=histories["begin_time"]), on="task_id")
    yield "stretches", _typed(stretches.drop(columns=["task_id", "response_us"]))
    yield "histories", _typed(histories)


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


def _stretches(rows: pd.DataFrame) -> pd.DataFrame:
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
    opening = rows[["task_id", "start_time"]].assign(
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
        stretch=(place - first).astype(np.int32),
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
        **{count: ending == name for count, name in COUNTS.items()},
    ).groupby("task_id")
    histories = tasks.agg(
        last_termination=("ending", "last"),
        ended=("ended", "any"),
        begin_time=("begin_time", "first"),
        start_time=("start_time", "first"),
        end_time=("end_time", "last"),
        last_response_us=("response", "last"),
        total_response_us=("response", "sum"),
        run_begin_time=("run_begin", "first"),
        run_response_us=("run_response", "sum"),
        **{count: (count, "sum") for count in COUNTS},
    )
    return histories.assign(**histories.filter(like="response").replace(np.inf, np.nan))


def _typed(rows: pd.DataFrame) -> pa.Table:
    """Whole numbers with gaps have become floats in pandas."""
    times = rows.filter(regex="_time$|_us$|^since$|^until$").columns
    types = dict.fromkeys([*times, "priority"], pa.int64())
    types |= {"task": pa.int32(), "nodes": pa.int32(), "last_termination": pa.string()}
    table = pa.Table.from_pandas(rows, preserve_index=False)
    return table.cast(pa.schema((f.name, types.get(f.name, f.type)) for f in table.schema))
