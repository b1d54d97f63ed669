"""The simulator's speed, scaling and agreement with published results.

Times are CPU seconds. Rows on real workloads need TRACE_LIB_REFERENCE, and the comparison with
210594e needs its commit in this clone.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks import simulator_side
from tests.benchmarks.harness import Row, measure_process
from tests.benchmarks.simulator_side import mixed_workload
from tests.sim import test_daly, test_lucid, test_pyss
from trace_lib import TraceWarning, sim

RELEASE = "210594e"
ROOT = Path(__file__).parents[2]
TINY_RUN = "from trace_lib import sim; sim.simulate(sim.generate_workload(2))"


def run():
    reference = os.environ.get("TRACE_LIB_REFERENCE")
    with warnings.catch_warnings(action="ignore", category=TraceWarning):
        rows = [compilation(), *deep_queue(), *mixed_cell(), daly()]
        if not reference:
            return [*rows, Row("Real workloads", "skipped: TRACE_LIB_REFERENCE is not set")]
        real = (against_release, whole_trace, lucid, pyss)
        return [*(row for rows_of in real for row in rows_of(Path(reference))), *rows]


def cpu_seconds(function, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def seconds(workload, policy="first_fit", repeats=3, **options):
    """From a Workload to its measures, with the engine already loaded."""
    sim.simulate(sim.generate_workload(2))
    return cpu_seconds(lambda: sim.simulate(workload, policy, **options).metrics, repeats)


def compilation():
    with tempfile.TemporaryDirectory() as cache:
        command, environment = (
            (sys.executable, "-c", TINY_RUN),
            os.environ | {"TRACE_LIB_CACHE": cache},
        )
        cold, warm = (measure_process(*command, env=environment).cpu_seconds for _ in range(2))
    value = f"{cold - warm:.0f} s; later processes start in {warm:.1f} s"
    return Row("Compiling once", value, "at most 30 s", cold - warm <= 30)


def against_release(reference):
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", RELEASE, "trace_lib"], capture_output=True
    )
    if archive.returncode:
        yield Row(f"Against {RELEASE}", "skipped: this clone lacks that commit")
        return
    command = (sys.executable, "-P", simulator_side.__file__, reference)
    with tempfile.TemporaryDirectory() as released:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(released, filter="data")
        sides = [{**os.environ, "PYTHONPATH": str(tree)} for tree in (released, ROOT)] * 3
        results = [json.loads(measure_process(*command, env=side).stdout) for side in sides]
    for case in results[0]:
        (aim, before, old), (_, taken, new) = (min(x[case] for x in results[i::2]) for i in (0, 1))
        same = "the same schedule" if old == new else "another schedule"
        yield Row(
            f"{case}, against {RELEASE}",
            f"{before / taken:.2f}x ({taken * 1e3:.0f} ms against {before * 1e3:.0f} ms), {same}",
            f"at least {aim}x",
            before >= aim * taken and (old == new or case.endswith("random")),
        )


def whole_trace(reference):
    path = reference / "data/workloads/alibaba2017-jobs.csv.gz"
    whole = measure_process(sys.executable, "-m", "trace_lib", "simulate", path)
    instances = pd.read_csv(io.StringIO(whole.stdout))["instances"][0]
    yield Row(
        f"`trace-lib simulate`, first-fit on all {instances:,} Alibaba instances",
        f"{whole.peak_mb:.0f} MB, {whole.cpu_seconds:.1f} s",
        "under 600 MB",
        whole.peak_mb < 600,
    )


def deep_queue():
    for kind in ("batch", "gpu"):
        for policy in ("easy", "easy_sjbf"):
            sizes = (sim.generate_workload(x, kind=kind, load=2, seed=1) for x in (5000, 50_000))
            short, long = (seconds(workload, policy, repeats=5) for workload in sizes)
            yield Row(
                f"{policy} at load 2, 50,000 synthetic {kind} jobs against 5,000",
                f"{long / short:.1f}x the time ({long:.2f} s)",
                "at most 20x",
                long <= 20 * short,
            )


def lucid(reference):
    expected = pd.read_csv(reference / "expected/lucid-venus.csv.gz", index_col="job_id")
    clusters = test_lucid.venus(reference).values()
    for name in test_lucid.POLICIES:
        start = time.process_time()
        jobs = pd.concat(test_lucid.lucid_run(part, name).jobs for part in clusters)
        taken, ours = time.process_time() - start, jobs.set_index("job").loc[expected.index]
        same = (ours["submit"] + ours["wait"] == expected[f"{name}_start"]) & (
            ours["submit"] + ours["completion"] == expected[f"{name}_end"]
        )
        yield Row(
            f"{name} on {len(jobs):,} Venus jobs, against Lucid",
            f"{same.sum():,} of {len(same):,} starts and ends; mean completion "
            f"{jobs['completion'].mean():,.3f} s; {taken:.1f} s",
            "all",
            bool(same.all()),
        )


def pyss(reference):
    jobs = test_pyss.kth(reference)
    for row in pd.read_csv(reference / "expected/pyss-kth.csv").fillna("none").itertuples():
        rules, published = (
            test_pyss.rules_of(row),
            [row.mean_completion_s, row.mean_bounded_slowdown],
        )
        ours, theirs = (
            sim.simulate(jobs, policy).metrics[["mean_completion", "mean_bounded_slowdown"]].iloc[0]
            for policy in (rules, test_pyss.InTheirOrder(rules))
        )
        error = (theirs - published).abs().max()
        yield Row(
            f"KTH against pyss: {row.backfill_order}, {row.prediction}, {row.correction}",
            "completion {:+.2%}, bounded slowdown {:+.2%}; ".format(*(ours / published - 1))
            + f"in their order within {error:.5f}",
            "four decimals in their order",
            bool(error <= 5e-5),
        )


def daly():
    intervals = np.array([0.25, 0.5, 1, 2, 4, 8]) * test_daly.HOUR
    simulated = [test_daly.simulated_wall_time(interval, 100) for interval in intervals]
    error = np.abs(simulated / test_daly.expected_wall_time(intervals) - 1).max()
    measure = "Wall time against Daly's formula, intervals of 15 minutes to 8 hours"
    return Row(measure, f"within {error:.2%}", "within 2%", error <= 0.02)


def mixed_cell(count=400_000):
    for stretch in (1, 3):
        workload = mixed_workload(count, stretch)
        plain, evicting = (seconds(workload, repeats=1, preempt=on) for on in (False, True))
        yield Row(
            f"{count:,} distinct synthetic tasks on {len(workload.cluster):,} mixed machines, "
            f"load {sim.offered_load(workload):.1f}",
            f"{plain:.1f} s; {evicting:.1f} s with preemption",
        )
