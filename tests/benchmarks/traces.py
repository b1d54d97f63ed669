"""From shards to the slowdown table at 4M synthetic events, beside other tools.

Ratios are of CPU time, which other work on the machine disturbs less than wall time.
"""

import compileall
import io
import os
import sys
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path

import duckdb
import msgspec
import pandas as pd
from isal import igzip

import trace_lib as tl
from tests.benchmarks import inputs
from tests.benchmarks.contenders import INTEGERS
from tests.benchmarks.harness import Row, measure_process


def contend(name, source, module="contenders", repeats=3):
    """The fastest of some runs of a contender, each a whole process with a new scratch folder."""
    # The peers were compiled to bytecode when pip installed them, and a checkout may not be.
    compileall.compile_dir(Path(tl.__file__).parent, quiet=1)
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, "-m", f"tests.benchmarks.{module}", name, source, scratch]
            runs.append(measure_process(*command, env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}))
    return min(runs, key=lambda run: run.cpu_seconds)


def check_same_table(one, other):
    """The other may give a number where ours is empty, such as a median among waiting tasks."""
    ours, theirs = (pd.read_csv(io.StringIO(run.stdout)) for run in (one, other))
    pd.testing.assert_frame_equal(ours, theirs.where(ours.notna()), rtol=1e-9, check_dtype=False)


def cost(run):
    return f"{run.cpu_seconds:.1f} CPU s, {run.seconds:.1f} s, {run.peak_mb:,.0f} MB"


def in_turns(entries, rounds=3):
    """Each entry's median run. They take turns, because a machine's speed drifts."""
    turns = [[contend(*entry, repeats=1) for entry in entries] for _ in range(rounds)]
    return [
        sorted(runs, key=lambda run: run.cpu_seconds)[rounds // 2]
        for runs in zip(*turns, strict=True)
    ]


def run():
    shards = inputs.sample_shards(4_000_000)
    with tempfile.TemporaryDirectory() as folder:
        ours, parquet, bare = in_turns(
            [
                ("trace_lib", shards),
                ("trace_lib", as_parquet(shards, Path(folder))),
                ("duckdb_conversion", shards),
            ]
        )
    check_same_table(ours, parquet)
    ratio, gain = (ours.cpu_seconds / other.cpu_seconds for other in (bare, parquet))
    rows = [
        Row("Ingest and slowdown, 4M events", cost(ours), "under 1 GB", ours.peak_mb < 1000),
        Row("Decompression alone", cost(contend("decompression", shards))),
        Row(
            "Bare DuckDB conversion to Parquet",
            f"{cost(bare)}: we take {ratio:.2f}x",
            "at most 2x",
            ratio <= 2,
        ),
        Row("The same from Parquet", f"{cost(parquet)}: {gain:.2f}x as fast", "2x", gain >= 2),
    ]
    return [*rows, *five_tables(shards), *built_store(shards), json_lines(shards), *state_changes()]


def five_tables(shards):
    ours, *peers = in_turns(
        [(name, shards, "peers") for name in ("trace_lib", "polars", "spark")], 1
    )
    yield Row("Ingest and five tables", cost(ours))
    for label, peer in zip(("Polars", "PySpark SQL"), peers, strict=True):
        check_same_table(ours, peer)
        lead = peer.cpu_seconds / ours.cpu_seconds
        yield Row(f"{label}, the same tables", f"{cost(peer)}: we are {lead:.2f}x as fast")


def as_parquet(shards, folder):
    """The shards in Google's other form: 64-bit integers, a record of requests, and Snappy."""
    integers = [*INTEGERS, "scheduling_class", "alloc_collection_id", "machine_id"]
    request = {"resource_request": "STRUCT(cpus DOUBLE, memory DOUBLE)"}
    for shard in shards.glob("*/instance_events-*"):
        path = folder / shard.parent.name / shard.name.replace(".json", ".parquet")
        path.parent.mkdir(exist_ok=True)
        rows = duckdb.read_json(str(shard), columns=dict.fromkeys(integers, "BIGINT") | request)
        rows.write_parquet(str(path), compression="snappy")
    return folder


def cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def json_lines(shards):
    path = min(shards.glob("*/instance_events-*"))

    def bare():
        decoder = msgspec.json.Decoder()
        with igzip.open(path) as stream:
            while lines := stream.read(2**24) + stream.readline():
                decoder.decode_lines(lines)

    def ours():
        deque(tl.read_json_lines(path), maxlen=0)

    runs = [(cpu_seconds(ours), cpu_seconds(bare)) for _ in range(3)]
    ours_s, bare_s = map(min, zip(*runs, strict=True))
    value = f"{ours_s / bare_s:.2f}x ({ours_s:.2f} and {bare_s:.2f} CPU s)"
    return Row(
        "`read_json_lines` over isal and msgspec", value, "at most 1.6x", ours_s <= 1.6 * bare_s
    )


def built_store(shards):
    with tempfile.TemporaryDirectory() as folder:
        ingest_s = cpu_seconds(lambda: tl.ingest(shards.glob("*/*_events-*"), folder))
        rows = []
        for table in (tl.borg.slowdown, tl.borg.locality):
            share = min(cpu_seconds(partial(table, folder)) for _ in range(3)) / ingest_s
            measure = f"`{table.__name__}` from a built store"
            rows.append(Row(measure, f"{share:.2f} of the ingest", "under 0.2", share < 0.2))
        share = cpu_seconds(lambda: tl.verify(folder)) / ingest_s
    return [*rows, Row("`verify`", f"{share:.3f} of the ingest")]


def state_changes():
    path = inputs.state_changes(2_000_000)
    ours, loop = (
        contend(f"state_changes_{name}", path, repeats=2) for name in ("trace_lib", "loop")
    )
    check_same_table(ours, loop)
    lead, memory = loop.cpu_seconds / ours.cpu_seconds, ours.peak_mb / loop.peak_mb
    return [
        Row("State-changes file, 2M tasks", cost(ours)),
        Row("`json.load` and a loop", f"{cost(loop)}: we are {lead:.1f}x as fast", "3x", lead >= 3),
        Row("Our memory over the loop's", f"{memory:.2f}", "at most 0.5", memory <= 0.5),
    ]
