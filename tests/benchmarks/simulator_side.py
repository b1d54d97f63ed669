"""One side of a comparison with 210594e. It prints, as JSON, CPU seconds and digests.

It uses only that release's public interface, so the same file runs on either version.
"""

import hashlib
import importlib.util
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from trace_lib import sim

TESTS = Path(__file__).parents[1]
COLUMNS = ["job", "task", "instance", "attempt", "machine", "start", "end", "outcome"]


def measure(workloads, policy, options):
    """The least CPU time from the workloads to their measures, and a digest of the schedules."""
    sim.simulate(workloads[0].window(jobs=2), policy, **options)
    times = []
    while len(times) < 7 and sum(times) < 1:
        start = time.process_time()
        runs = [sim.simulate(workload, policy, **options) for workload in workloads]
        assert all(len(run.metrics) for run in runs)
        times.append(time.process_time() - start)
    rows = pd.util.hash_pandas_object(pd.concat(run.schedule[COLUMNS] for run in runs))
    return min(times), hashlib.sha256(rows.to_numpy().tobytes()).hexdigest()


def mixed_workload(count, stretch=1, machines=12_500):
    random = np.random.default_rng(0)
    shapes = [(0.5, 0.5), (0.5, 0.25), (0.5, 0.75), (1, 1)]
    cpu, memory = random.choice(shapes, machines, p=[0.55, 0.3, 0.08, 0.07]).T
    tasks = pd.DataFrame(
        {
            "job": np.arange(count) // 20,
            "submit": np.sort(random.uniform(0, 25_000, count)),
            "duration": stretch * random.lognormal(8, 1, count),
            "cpu": random.lognormal(-3.3, 0.8, count).clip(0, 0.5),
            "memory": random.lognormal(-3.5, 0.9, count).clip(0, 0.5),
            "priority": random.integers(0, 12, count),
        }
    )
    return sim.Workload(tasks, cluster=sim.Cluster(cpu=cpu, memory=memory), origin="synthetic")


def most_memory(demand, free):
    return np.where((free >= demand).all(axis=1), free[:, 1], -1).argmax()


def venus(reference):
    """The tests' own reader, loaded by its path, since the other side's tests are not ours."""
    spec = importlib.util.spec_from_file_location("lucid", TESTS / "sim/test_lucid.py")
    spec.loader.exec_module(lucid := importlib.util.module_from_spec(spec))
    return list(lucid.venus(reference).values())


def cases(reference):
    """Each case's name, the least ratio that is aimed at, and the arguments of `measure`."""
    alibaba = sim.read_workload(reference / "data/workloads/alibaba2017-jobs.csv.gz").window(0, 200)
    kth = sim.read_workload(reference / "data/workloads/KTH-SP2-1996.swf.gz")
    gpu_jobs = [jobs.assign(checkpoint_every=0) for jobs in venus(reference)]
    for policy in ("fcfs", "las"):
        yield f"Venus, 15 virtual clusters, {policy}", 15, gpu_jobs, policy, {}
    yield "KTH, easy_predicted", 30, [kth], "easy_predicted", {}
    saving = mixed_workload(1000, 4, 31).assign(checkpoint_every=600, checkpoint_cost=5)
    name = "1,000 tasks on 31 overloaded machines, preemption and checkpoints"
    yield name, 100, [saving], "first_fit", {"preempt": True}
    for policy in ("first_fit", "tetris"):
        yield f"200 Alibaba jobs, compat {policy}", 0.5, [alibaba], policy, {"compat": True}
    for policy in ("first_fit", "best_fit", "tetris", "drf", "sjf", "critical_path", "random"):
        yield f"200 Alibaba jobs, {policy}", 0.7, [alibaba], policy, {}
    yield "20 windows of 10 Alibaba jobs", 0.7, alibaba.windows(20), "first_fit", {}
    for name in ("policy-v1.json", "policy-v1.deepjs.json"):
        yield (
            f"50 Alibaba jobs, {name}",
            0.7,
            [alibaba.window(0, 50)],
            TESTS / "fixtures" / name,
            {},
        )
    for policy in ("fcfs", "easy", "conservative"):
        yield f"KTH, {policy}", 0.7, [kth], policy, {}
    crowded = [mixed_workload(30_000, 4, 500)]
    yield "30,000 tasks on 500 machines, preemption", 0.7, crowded, "first_fit", {"preempt": True}
    for policy in ("first_fit", "best_fit", "tetris"):
        large = [mixed_workload(20_000, 8, 5000)]
        yield f"20,000 tasks on 5,000 machines, {policy}", 0.7, large, policy, {}
    own = sim.Scheduler(place=most_memory)
    yield "4,000 tasks, a function `place`", 0.7, [mixed_workload(4000, 8, 200)], own, {}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen = (case for case in cases(Path(sys.argv[1])) if all(x in case[0] for x in sys.argv[2:]))
    print(json.dumps({name: [aim, *measure(*case)] for name, aim, *case in chosen}))
