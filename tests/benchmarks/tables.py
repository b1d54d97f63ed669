"""Five tables of 20M synthetic events, beside plain DuckDB queries and beside their own repeat.

The plain queries read a Parquet file of tasks or of attempts. They find no largest job, follow no
resize, and add up in floating point. Times are CPU seconds without imports.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import duckdb

import trace_lib as tl
from tests.benchmarks import inputs
from tests.benchmarks.harness import Row, measure_process
from trace_lib import borg
from trace_lib.history.reading import connect_to

EVENTS = 20_000_000
_COUNTS = [f"{name}_count" for name in ("evict", "fail", "finish", "kill", "lost")]
_SHARES = (f"avg((outcome = '{n}')::INT)" for n in ("EVICT", "FAIL", "FINISH", "KILL", "LOST"))
BY_HAND = {
    "slowdown": """
        SELECT cell, priority, count(*), count_if(outcome = 'FINISH'), count(slowdown),
            avg(slowdown), quantile_disc(slowdown, [0.5, 0.95]), count(DISTINCT job)
        FROM (
            SELECT *, if(outcome = 'FINISH' AND run_begin_time > 0 AND last_response_us > 0,
                run_response_us / last_response_us, NULL) AS slowdown
            FROM 'tasks.parquet')
        GROUP BY ALL""",
    "task_terminations": f"""
        SELECT cell, outcome, count(*), quantile_disc({" + ".join(_COUNTS)}, 0.95),
            {", ".join(f"avg({name})" for name in _COUNTS)}, count(DISTINCT job)
        FROM 'tasks.parquet' WHERE outcome IS NOT NULL GROUP BY ALL""",
    "task_outcomes": f"""
        SELECT cell, priority, count(*), {", ".join(_SHARES)}, count(DISTINCT job)
        FROM 'attempts.parquet' WHERE outcome IS NOT NULL GROUP BY ALL""",
    "totals": """
        SELECT cell, count(DISTINCT job), count(DISTINCT "user"), count_if(attempt = 0), count(*),
            count(start_time), sum(cpu * running_s), sum(memory * running_s), sum(wait_s)
        FROM 'attempts.parquet' GROUP BY ALL""",
    "scheduling_delay": """
        SELECT cell, tier, count(*), avg(delay), quantile_disc(delay, [0.5, 0.95])
        FROM (SELECT *, (start_time - ready_time) / 1e6 AS delay FROM 'attempts.parquet')
        WHERE ready_time > 0 GROUP BY ALL""",
}


def cpu_seconds(who, folder):
    """Each table's time in this process."""
    os.chdir(folder)
    seconds = {}
    for name, query in BY_HAND.items():
        start = time.process_time()
        if who == "by hand":
            duckdb.sql(query).df()
        else:
            borg.TABLES[name]("store")
        seconds[name] = time.process_time() - start
    return seconds


def prepare(folder):
    store = tl.ingest(inputs.sample_shards(EVENTS).glob("*/*_events-*"), folder / "store")
    with connect_to(store.select(), ["tasks", "attempts"]) as connection:
        for view in ("tasks", "attempts"):
            connection.sql(f"FROM {view}").write_parquet(str(folder / f"{view}.parquet"))


def one_round(folder):
    """By hand, ours with an empty cache, and ours again in a new process."""
    with tempfile.TemporaryDirectory() as cache:
        kept = os.environ | {"TRACE_LIB_CACHE": cache, "TRACE_LIB_ANSWERS_MB": "1000"}
        command = sys.executable, "-m", "tests.benchmarks.tables"
        runs = (measure_process(*command, who, folder, env=kept) for who in ("by hand", "", ""))
        return [json.loads(run.stdout) for run in runs]


def rows_for(folder):
    rounds = [one_round(folder) for _ in range(3)]
    hand, ours, again = (
        {name: statistics.median(run[name] for run in runs) for name in BY_HAND}
        for runs in zip(*rounds, strict=True)
    )
    for name in BY_HAND:
        yield Row(f"`{name}`", f"{ours[name]:.2f} s, and {hand[name]:.2f} s by hand")
    hand_s, ours_s, again_s = (sum(seconds.values()) for seconds in (hand, ours, again))
    yield Row("All five over by hand", f"{ours_s / hand_s:.1f}x", "3x", ours_s <= 3 * hand_s)
    yield Row("A repeat over the first", f"{again_s / ours_s:.3f}", "0.1", again_s < ours_s / 10)


def run():
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        yield from rows_for(folder)


if __name__ == "__main__":
    print(json.dumps(cpu_seconds(*sys.argv[1:])))
