"""Moldable scheduling: distance from the optimum and from the lower bound, and solve time."""

import os
import time
from pathlib import Path

import pandas as pd

from tests.benchmarks.harness import Row
from trace_lib.moldable import compare, generate_instance, read_instance, solve


def run():
    return [*_examples(), *_large(), *_heft_scaling()]


def _by_algorithm(table, column):
    """An instance a row and an algorithm a column, with the best HEFT variant of each as heft."""
    wide = table.pivot(index="instance", columns="algorithm", values=column)
    return wide.assign(heft=wide.filter(like="heft-").min(axis=1))


def _label(algorithm):
    return "Best of the six HEFT variants" if algorithm == "heft" else f"`{algorithm}`"


def _examples():
    if not os.environ.get("TRACE_LIB_REFERENCE"):
        return [Row("Published examples", "skipped: TRACE_LIB_REFERENCE is not set")]
    reference = Path(os.environ["TRACE_LIB_REFERENCE"])
    optima = pd.read_csv(reference / "expected/moldable-optima.csv", index_col=0)["optimal"]
    table = compare(read_instance(reference / "data/moldable" / name) for name in optima.index)
    ratios = _by_algorithm(table, "makespan").div(optima, axis=0)
    rows = []
    for algorithm in ("heft", "approx2", "approx32", "pack", "best"):
        mean, worst = ratios[algorithm].mean(), ratios[algorithm].max()
        measure = f"{_label(algorithm)} over the optimum, {len(optima)} published examples"
        rows.append(Row(f"{measure} (mean / worst)", f"{mean:.3f} / {worst:.3f}"))
    rows[-1].target, rows[-1].met = "at most 1.01 / 1.05", bool(mean <= 1.01 and worst <= 1.05)
    return rows


def _large():
    table = compare(generate_instance(1000, 512, 32, seed=seed) for seed in range(5))
    ratios = _by_algorithm(table, "makespan_over_bound")
    seconds = _by_algorithm(table, "solve_seconds")
    rows = []
    for algorithm in ("heft", "approx2", "approx32", "pack", "best"):
        low, high = ratios[algorithm].min(), ratios[algorithm].max()
        target = ("at most 1.07", bool(high <= 1.07)) if algorithm in ("pack", "best") else ()
        measure = f"{_label(algorithm)} over the lower bound, n=1000 m=512 k=32, 5 synthetic"
        rows.append(Row(f"{measure} instances", f"{low:.3f} to {high:.3f}", *target))
    share = (seconds["pack"] / seconds["approx32"]).max()
    means = f"means {seconds['pack'].mean():.1f} s and {seconds['approx32'].mean():.1f} s"
    measure = "Time of `pack` over time of `approx32` there, at worst"
    return [*rows, Row(measure, f"{share:.2f}x ({means})", "below 1x", bool(share < 1))]


def _heft_scaling():
    small, large = (generate_instance(tasks, 64, 4, seed=0) for tasks in (10_000, 100_000))
    rows = []
    for mode, sequential in (("parallel", False), ("sequential", True)):
        pairs = [[_cpu_seconds(each, sequential) for each in (small, large)] for _ in range(7)]
        short, long = map(min, zip(*pairs, strict=True))
        measure = f"HEFT ({mode}, m=64 k=4, synthetic), CPU time at 100,000 tasks over 10,000"
        value = f"{long / short:.1f}x ({long:.2f} s and {short:.3f} s)"
        rows.append(Row(measure, value, "at most 13x", long <= 13 * short))
    return rows


def _cpu_seconds(instance, sequential):
    # On a busy machine a short run escapes preemption and a long one cannot, which skews wall time.
    start = time.process_time()
    solve(instance, sequential=sequential)
    return time.process_time() - start
