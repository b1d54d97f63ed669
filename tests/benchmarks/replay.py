"""Replays of the real 2011 excerpts, each as a whole process. They need TRACE_LIB_REFERENCE."""

import os
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.harness import Row, measure_process

REPLAY = """
import sys
from trace_lib import sim
replay = sim.replay(sys.argv[1], machine_share=float(sys.argv[2]))
print(f"{len(replay.simulated):,} attempts on {len(replay.cluster):,} machines", end="")
"""
COMPILE = "from trace_lib import sim; sim.simulate(sim.generate_workload(2))"


def run():
    if not (reference := os.environ.get("TRACE_LIB_REFERENCE")):
        return [Row("Replay", "skipped: TRACE_LIB_REFERENCE is not set")]
    traces = Path(reference, "data/borg2011")
    measure_process(sys.executable, "-c", COMPILE)
    with tempfile.TemporaryDirectory() as scratch:
        pairs = []
        for number in range(2):
            store = Path(scratch, str(number))
            pairs.append((ingest(traces / "seven-hours", store).seconds, replay(store)))
        baseline = min(seconds for seconds, _ in pairs)
        best = min((replayed for _, replayed in pairs), key=lambda replayed: replayed.seconds)
        ratio = best.seconds / baseline
        rows = [
            Row(
                f"First replay of seven hours of 2011 ({best.stdout}), against its ingest",
                f"{ratio:.1f}x ({best.seconds:.1f} s against {baseline:.1f} s)",
                "at most 10x",
                ratio <= 10,
            ),
            Row("Its peak memory", f"{best.peak_mb:,.0f} MB", "under 2 GB", best.peak_mb < 2000),
        ]
        ingest(traces / "first-part", store := Path(scratch, "start"))
        for share in (1, 0.8):
            done = replay(store, share)
            cost = f"{done.seconds:.1f} s, {done.peak_mb:,.0f} MB"
            rows.append(Row(f"Replay of the first 1.4 hours of 2011 ({done.stdout})", cost))
    return rows


def ingest(source, store):
    return measure_process(sys.executable, "-m", "trace_lib", "ingest", source, "--store", store)


def replay(store, machine_share=1):
    return measure_process(sys.executable, "-c", REPLAY, store, machine_share)
