"""What the trace tables cost beside the ingest, and how the per-machine ones grow. Synthetic."""

import sys
import tempfile
import time

import trace_lib as tl
from tests.benchmarks import inputs
from tests.benchmarks.harness import Row, measure_process
from trace_lib import borg

PER_MACHINE = ("concurrency", "reserved_cpu", "reserved_memory", "used_cpu", "used_memory")
PER_JOB_BUCKET = [
    *[(name, {}) for name in borg.TABLES],
    *[("task_outcomes", {"by": by}) for by in ("running_time", "cpu_request", "memory_request")],
    *[("job_outcomes", {"by": by}) for by in ("duration", "locality", "parent")],
]


def work(step, store, shards):
    if step == "ingest":
        tl.ingest(shards, store)
    elif step == "per-machine":
        for by in PER_MACHINE:
            borg.task_outcomes(store, by=by)
    else:
        for name, options in PER_JOB_BUCKET:
            borg.TABLES[name](store, **options)


def measure(events, repeats):
    """Each step's seconds without imports, which would flatter the growth, and its peak MB."""
    shards, costs = inputs.sample_shards(events), {}
    with tempfile.TemporaryDirectory() as store:
        for step in ("ingest", "per-machine", "others"):
            command = [sys.executable, "-m", "tests.benchmarks.tables", step, store, shards]
            runs = [measure_process(*command) for _ in range(1 if step == "ingest" else repeats)]
            costs[step] = min(float(run.stdout) for run in runs), max(run.peak_mb for run in runs)
    return costs


def run():
    sizes = {"4M": measure(4_000_000, repeats=2), "40M": measure(40_000_000, repeats=1)}
    (short, _), (long, peak) = (costs["per-machine"] for costs in sizes.values())
    rows = [
        Row(
            "The five per-machine tables, time at 40M events over time at 4M",
            f"{long / short:.1f}x ({long:.1f} s and {short:.1f} s)",
            "at most 13x",
            long <= 13 * short,
        ),
        Row("Their peak memory at 40M events", f"{peak:,.0f} MB", "under 2 GB", peak < 2000),
        Row("Peak memory of the other tables there", f"{sizes['40M']['others'][1]:,.0f} MB"),
    ]
    count = len(PER_MACHINE) + len(PER_JOB_BUCKET)
    for size, costs in sizes.items():
        tables, ingest = costs["per-machine"][0] + costs["others"][0], costs["ingest"][0]
        name = f"All tables ({count} with their groupings) over the ingest, {size} events"
        value = f"{tables / ingest:.2f}x ({tables:.1f} s and {ingest:.1f} s)"
        rows.append(Row(name, value, "at most 3x", tables <= 3 * ingest))
    return rows


if __name__ == "__main__":
    start = time.perf_counter()
    work(*sys.argv[1:])
    print(time.perf_counter() - start)
