"""Replay: its error against a real Slurm and against Borg, and its speed on a large log."""

import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import trace_lib as tl
from tests.benchmarks.harness import Row
from tests.replay.test_real_slurm import agreement_with_squeue, overall
from trace_lib import sim

RUNS_OF_A = ("A", "A_repeat", "A_more_nodes", "A_no_limit")
# October 2019 to April 2020, in which the large log's peak use suggests 164 nodes of 40 CPUs.
SEVEN_MONTHS = {"start_h": 5023.7, "hours": 5112, "partial": True}


def run():
    if not os.environ.get("TRACE_LIB_REFERENCE"):
        return [Row("Replay", "skipped: TRACE_LIB_REFERENCE is not set")]
    data = Path(os.environ["TRACE_LIB_REFERENCE"], "data")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        return [row for rows in (real_slurm, large_log, borg) for row in rows(data, Path(folder))]


def described(errors):
    return (
        f"mean wait {errors.ratio:.2f} of the recorded; error per job {errors.job_error:.3f}, "
        f"against {errors.guess_error:.3f} for the median"
    )


def real_slurm(data, folder):
    truth = data / "job-logs/slurm-truth"
    stores = {name: tl.ingest(truth / name, folder / name) for name in (*RUNS_OF_A, "micro")}
    for name, store in stores.items():
        errors = overall(sim.replay(store))
        met = bool(errors.job_error <= 0.18 and abs(errors.ratio - 1) <= 0.25)
        aim = ("error at most 0.18, mean within 25%", met) if name in RUNS_OF_A else ()
        yield Row(f"Replay of {name}", described(errors), *aim)
    query = "SELECT program, (start_time - ready_time) / 1e6 + 10 AS wait FROM attempts"
    one, other = (stores[x].sql(query).set_index("program")["wait"] for x in RUNS_OF_A[:2])
    yield Row("Slurm against itself", f"error per job {np.log10(one / other).abs().mean():.3f}")
    changes = {
        "a quarter more batch nodes": {"machine_share": {"batch": 1.25}},
        "no limit per user": {"limits": {"normal": {"MaxTRESPU": None}}},
    }
    for name in RUNS_OF_A[:2]:
        runs = sim.what_if(sim.calibrate(stores[name]), changes)
        effects = sim.what_if_effects(runs).query("partition == 'all' and measure == 'mean_wait_s'")
        for row in effects.itertuples():
            aim = ("-20% to -50%", -0.5 <= row.change <= -0.2) if "nodes" in row.scenario else ()
            value = f"{row.change:+.0%} ({row.change_low:+.0%} to {row.change_high:+.0%})"
            yield Row(f"Mean wait of {name} with {row.scenario}", value, *aim)
    share = agreement_with_squeue(stores["A"], truth / "A/reasons.csv")
    yield Row("Causes that agree with squeue", f"{share:.1%}", "at least 95%", share >= 0.95)


def large_log(data, folder):
    """The log states no configuration, so its nodes and its weight of age are made up."""
    log, nodes = data / "job-logs/large/slurm_580k.csv.gz", folder / "nodes.txt"
    nodes.write_text("NODELIST|CPUS\n" + "".join(f"n{i}|40\n" for i in range(164)))
    aging = sim.Multifactor(base="nodes", age=164, max_age=7 * 86_400)
    for name, capacity in (("one pool", "cpu=6560"), ("164 nodes", nodes)):
        description = log.with_name("slurm_580k.yaml")
        store = tl.ingest(log, folder / name, format=description, capacity=capacity)
        seconds = {}
        for order in ("submit", aging):
            rules = sim.Scheduler(order=order, backfill="easy")
            replay = sim.replay(store, policy=rules, **SEVEN_MONTHS)
            label = f"{len(replay.simulated):,} jobs of the large Slurm log, {name}, by {order}"
            yield Row(label, described(overall(replay)))
            start = time.process_time()
            sim.simulate(replay.workload, rules)
            seconds[order] = time.process_time() - start
        plain, aged = seconds.values()
        value = f"{aged / plain:.1f}x ({aged:.1f} s against {plain:.1f} s)"
        yield Row(f"Aging over plain EASY, {name}", value, "at most 20x", aged <= 20 * plain)


def borg(data, folder):
    store = tl.ingest(data / "borg2011/first-part", folder / "2011")
    start = time.process_time()
    model = sim.calibrate(store)
    yield Row("Calibration on 2011", f"{model.options}, in {time.process_time() - start:.0f} s")
    held_out = model.errors.query("part == 'held out'")
    for tier, rows in held_out.groupby("tier", sort=False):
        pairs = (f"{x.measure} {x.simulated:.3g} / {x.observed:.3g}" for x in rows.itertuples())
        yield Row(f"Held out, {tier}: simulated / observed", "; ".join(pairs))
    table = sim.compaction(store, overcommit=[1, None, 1.5], seeds=2)
    shares = pd.pivot_table(table, "machine_share", "limit", aggfunc=["min", "max"], sort=False)
    for limit, (low, high) in shares.iterrows():
        yield Row(f"Compaction of 2011, {limit}", f"{low:.1%} to {high:.1%} of the machines")
