"""Workloads for the tests."""

import numpy as np
import pandas as pd

from trace_lib import sim

POOL_POLICIES = ("easy", "conservative")  # the tests' own simulator has them for one pool


def workload(cluster=None, **columns):
    """A job for each row, submitted at 0, unless the columns say otherwise."""
    tasks = pd.DataFrame(columns)
    defaults = {"job": range(len(tasks)), "submit": 0, "duration": 10, "cpu": 1}
    missing = {name: value for name, value in defaults.items() if name not in tasks}
    return sim.Workload(tasks.assign(**missing), cluster=cluster)


def pool(cpu):
    return sim.Cluster(1, cpu=cpu)


def random_workload(seed, *, one_pool=False, rigid=False, most=None):
    """Small whole numbers, so that ties abound and plain floats are exact."""
    random = np.random.default_rng(seed)
    count = random.integers(1, most or (30 if one_pool else 90))
    sizes = random.integers(4, 17, (1 if one_pool else random.integers(1, 12), 3))
    sizes[random.integers(len(sizes))] = 16
    job = np.arange(count) if rigid else np.sort(random.integers(0, count, count) // 3)
    tasks = pd.DataFrame(
        {
            "job": job,
            "task": np.arange(count),
            "submit": random.integers(0, 25, count)[job],
            "duration": random.integers(1, 15, count),
            "estimate": random.integers(1, 25, count),
            "cpu": random.integers(0, 13, count),
            "memory": random.integers(0, 13, count),
            "disk": random.integers(0, 7, count),
        }
    )
    tasks["estimate"] = np.maximum(tasks["estimate"], tasks["duration"])
    if not rigid:
        tasks["instances"] = random.integers(1, 4, count)
        tasks["priority"] = random.integers(0, random.integers(1, 5), count)
        tasks["parents"] = [
            [p for p in range(task) if job[p] == job[task] and random.random() < 0.3]
            for task in range(count)
        ]
    cpu, memory, disk = sizes.T
    return sim.Workload(tasks, cluster=sim.Cluster(cpu=cpu, memory=memory, disk=disk))


def random_outages(seed, cluster):
    """Some overlap, and some have no length."""
    random = np.random.default_rng(seed)
    down = random.integers(0, 50, 6)
    machine = cluster.names[random.integers(len(cluster), size=6)]
    return pd.DataFrame({"machine": machine, "down": down, "up": down + random.integers(0, 9, 6)})


def starts(run):
    """Each job's first start, in order of submission."""
    return (run.jobs["submit"] + run.jobs["wait"]).tolist()


def troubled_workload(seed):
    random = np.random.default_rng(seed)
    tasks = random_workload(seed, most=16).tasks
    count, is_gang = len(tasks), random.random(100) < 0.4

    def some(*values):
        return pd.Series([values[i] for i in random.integers(len(values), size=count)])

    gang = is_gang[tasks["job"]] & (tasks.groupby("job")["instances"].transform("sum") <= 8)
    tasks = tasks.assign(
        gang=gang,
        parents=[[] if g else parents for g, parents in zip(gang, tasks["parents"], strict=True)],
        gpu=some(0, 1, 2, 4),
        user=some("a", "b"),
        estimate=some(0, 1, 5, 20),
        requested=some(None, 6, 12),
        fail_after=some(None, None, 5, [2, 7]),
        max_retries=some(None, 0, 2),
        checkpoint_every=some(None, 0, 2, 0.7),
        checkpoint_cost=some(0, 1, 0.3),
        restart_cost=some(0, 1),
    )
    cluster = sim.Cluster(8, cpu=16, memory=16, disk=16, gpu=4)
    return sim.Workload(tasks.assign(submit=tasks["submit"] // 4), cluster=cluster)
