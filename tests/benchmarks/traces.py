"""From shards to the slowdown table at 4M synthetic events, beside other tools."""

import io
import os
import sys
import tempfile

import pandas as pd

import trace_lib as tl
from tests.benchmarks import inputs
from tests.benchmarks.harness import Row, measure_process, timed


def contend(name, source, repeats=3):
    """The fastest of some runs of a contender, each a whole process with a new scratch folder."""
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, "-m", "tests.benchmarks.contenders", name, source, scratch]
            runs.append(measure_process(*command, env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}))
    return min(runs, key=lambda run: run.seconds)


def check_same_table(one, other):
    tables = (pd.read_csv(io.StringIO(run.stdout)) for run in (one, other))
    pd.testing.assert_frame_equal(*tables, rtol=1e-9)


def cost(run):
    return f"{run.seconds:.1f} s, {run.peak_mb:,.0f} MB"


def run():
    shards = inputs.sample_shards(4_000_000)
    ours = contend("trace_lib", shards)
    bare = contend("duckdb_conversion", shards)
    ratio = ours.seconds / bare.seconds
    rows = [
        Row("Ingest and slowdown, 4M events", cost(ours), "under 1 GB", ours.peak_mb < 1000),
        Row("Decompression alone", cost(contend("decompression", shards))),
        Row(
            "Bare DuckDB conversion to Parquet",
            f"{cost(bare)}: we take {ratio:.2f}x",
            "at most 2.5x",
            ratio <= 2.5,
        ),
    ]
    for name, label, aim in (
        ("spark", "PySpark SQL", 5),
        ("polars", "Polars", 1.5),
        ("pandas", "pandas", 0),
    ):
        peer = contend(name, shards, repeats={"polars": 3, "pandas": 2, "spark": 1}[name])
        check_same_table(ours, peer)
        lead = peer.seconds / ours.seconds
        target = (f"{aim}x", lead >= aim) if aim else ()
        rows.append(
            Row(f"{label}, same table", f"{cost(peer)}: we are {lead:.2f}x as fast", *target)
        )
    return [*rows, *built_store(shards), *state_changes()]


def built_store(shards):
    with tempfile.TemporaryDirectory() as folder, tl.Engine(workers=2) as engine:
        ingest_s, store = timed(lambda: tl.ingest(shards.glob("*/*_events-*"), folder), repeats=1)
        busy = sum(report.busy_s for report in engine.reports)
        efficiency = busy / (2 * ingest_s)
        rows = [
            Row(
                "Efficiency of ingest, 2 workers",
                f"{efficiency:.0%}",
                "over 85%",
                efficiency > 0.85,
            )
        ]
        for table in (tl.borg.slowdown, tl.borg.locality):
            share = timed(lambda table=table: table(store))[0] / ingest_s
            measure = f"`{table.__name__}` from a built store"
            rows.append(Row(measure, f"{share:.2f} of the ingest", "under 0.2", share < 0.2))
    return rows


def state_changes():
    path = inputs.state_changes(2_000_000)
    ours, loop = (contend(f"state_changes_{name}", path, 2) for name in ("trace_lib", "loop"))
    check_same_table(ours, loop)
    lead, memory = loop.seconds / ours.seconds, ours.peak_mb / loop.peak_mb
    return [
        Row("State-changes file, 2M tasks", cost(ours)),
        Row("`json.load` and a loop", f"{cost(loop)}: we are {lead:.1f}x as fast", "3x", lead >= 3),
        Row("Our memory over the loop's", f"{memory:.2f}", "at most 0.5", memory <= 0.5),
    ]
