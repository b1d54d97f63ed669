"""From instance_events shards to the slowdown table, and the bare work beside it.

Usage: python -m tests.benchmarks.contenders NAME SHARDS SCRATCH. Each is a program of its own.
"""

import gzip
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

INTEGERS = ["time", "type", "collection_id", "instance_index", "priority", "collection_type"]
COLUMNS = ["cell", "priority", "tasks", "finished", "measured", "mean_slowdown", "p95_slowdown"]


def trace_lib(shards, scratch):
    import trace_lib as tl

    return tl.borg.slowdown(tl.ingest(shards, scratch / "store"), compat=True, partial=True)


def decompression(shards, _):
    from isal import igzip

    def read(path):
        with igzip.open(path) as stream:
            while stream.read(2**20):
                pass

    with ThreadPoolExecutor() as pool:
        list(pool.map(read, shards))


def duckdb_conversion(shards, scratch):
    import duckdb

    fields = [*INTEGERS, "scheduling_class", "alloc_collection_id", "machine_id"]
    types = dict.fromkeys(fields, "BIGINT") | {"resource_request": "STRUCT(cpus REAL, memory REAL)"}
    duckdb.sql("SET preserve_insertion_order = false; SET enable_progress_bar = false")
    duckdb.sql(f"""
        COPY (FROM read_json({list(map(str, shards))}, columns = {types}, format = 'nd'))
        TO '{scratch}/events.parquet'""")


def state_changes_loop(path):
    """`json.load` and a loop, as the thesis's users do."""
    import pandas as pd

    with gzip.open(path) as stream:
        document = json.load(stream)
    rows = []
    for priority, tasks in document["val"].items():
        ratios, finished = [], 0
        for task in tasks:
            ends = [i for i, (_, codes) in enumerate(task) if codes and codes[-1] == 6]
            finished += bool(ends)
            if ends and task[ends[-1]][0] > 0:
                ratios.append(sum(time for time, _ in task[: ends[-1] + 1]) / task[ends[-1]][0])
        ratios.sort()
        counts = [len(tasks) + document["non"].get(priority, 0), finished, len(ratios)]
        p95 = ratios[-(-95 * len(ratios) // 100) - 1]
        rows.append(["a", int(priority), *counts, sum(ratios) / len(ratios), p95])
    return pd.DataFrame(rows, columns=COLUMNS)


def state_changes_trace_lib(path):
    from trace_lib import borg

    return borg.slowdown_from_state_changes(path)


if __name__ == "__main__":
    contender, source = globals()[sys.argv[1]], Path(sys.argv[2])
    if source.is_dir():
        table = contender(sorted(source.glob("*/instance_events-*.gz")), Path(sys.argv[3]))
    else:
        table = contender(source)
    if table is not None:
        print(table[COLUMNS].astype({"cell": str}).sort_values(COLUMNS[:2]).to_csv(index=False))
