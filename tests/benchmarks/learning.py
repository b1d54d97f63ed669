"""DeepJS's experiment, through the command line, for three seeds. Needs TRACE_LIB_REFERENCE."""

import io
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

from tests.benchmarks.harness import Row, measure_process

SEEDS = (0, 1, 2)
TRAINING = ("--compat", "--offset", 0, "--jobs", 10, "--windows", 200)
TEST = ("--compat", "--offset", 2000, "--jobs", 10, "--windows", 320)


def trace_lib(*arguments):
    return measure_process(sys.executable, "-m", "trace_lib", *arguments)


def run():
    reference = os.environ.get("TRACE_LIB_REFERENCE")
    if not reference:
        return [Row("Learned policies", "skipped: TRACE_LIB_REFERENCE is not set")]
    workload = Path(reference, "data/workloads/alibaba2017-jobs.csv.gz")

    def makespans(policy):
        printed = trace_lib("simulate", workload, "--policy", policy, *TEST).stdout
        return pd.read_csv(io.StringIO(printed))["makespan"]

    def summary(found):
        counts = [(found < first_fit).sum(), (found == first_fit).sum(), (found > first_fit).sum()]
        return f"{found.mean():.1f} s; {' / '.join(map(str, counts))}"

    first_fit = makespans("first_fit")
    rows = [Row("Mean makespan on the 320 test windows: first_fit", f"{first_fit.mean():.1f} s")]
    for name in ("tetris", "longest_first"):
        rows.append(Row(f"{name}; better / equal / worse than first_fit", summary(makespans(name))))
    with tempfile.TemporaryDirectory() as folder:
        for seed in SEEDS:
            policy = Path(folder, f"{seed}.json")
            options = ("--objective", "makespan", *TRAINING, "--seed", seed, "--out", policy)
            seconds = trace_lib("train", workload, *options).seconds
            found = makespans(policy)
            met = bool(found.mean() <= 1150 and (found < first_fit).sum() >= 270)
            rows += [
                Row(f"Learned, seed {seed}", summary(found), "at most 1150 s; 270 better", met),
                Row(f"Training, seed {seed}", f"{seconds:.0f} s", "at most 300 s", seconds <= 300),
            ]
    return rows
