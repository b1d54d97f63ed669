"""Seeded synthetic workloads."""

from numbers import Real

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_choice
from trace_lib.sim.bounds import offered_load
from trace_lib.sim.cluster import Cluster, check_whole
from trace_lib.sim.workload import Workload

MOST_JOBS = 10_000_000


def generate_workload(
    jobs: int = 200,
    *,
    kind: str = "independent",
    load: float = 0.8,
    cluster: Cluster | None = None,
    seed: int = 0,
) -> Workload:
    """Synthetic jobs whose Poisson arrivals offer `cluster` the given `load`.

    - "independent": a few tasks a job, with log-normal durations and instance counts. An instance
      takes about a hundredth of the smallest machine. Default cluster: `Cluster()`.
    - "dag": the same, and each task but a job's first waits for one or two earlier ones.
    - "batch": one task a job, mostly a power of two processors wide, with an estimate of up to
      five times its duration. Default cluster: a pool of 128 processors.

    The shapes resemble real traces but are fitted to none.
    """
    check_choice("kind", kind, ("independent", "dag", "batch"))
    check_whole("The number of jobs", jobs, 1, MOST_JOBS)
    check_whole("The seed", seed, 0)
    if not isinstance(load, Real) or not 0 < load < np.inf:
        raise InputError(f"The load is {load!r}. Give a number above 0, such as 0.8.")
    random = np.random.default_rng(seed)
    if kind == "batch":
        cluster = cluster or Cluster(1, cpu=128)
        tasks = _batch_jobs(random, jobs, cluster.machines["cpu"].max())
    else:
        cluster = cluster or Cluster()
        tasks = _parallel_tasks(random, jobs, cluster.machines[["cpu", "memory"]].min())
    arrivals = random.exponential(size=jobs).cumsum()
    tasks["submit"] = (arrivals - arrivals[0])[tasks["job"]]
    if (stretch := offered_load(Workload(tasks), cluster=cluster) / load) > 0:
        tasks["submit"] *= stretch * (1 + 1e-12)  # so that a load of 1 is not rounded above it
    if kind == "dag":
        earlier = (random.random((len(tasks), 2)) * tasks[["task"]].to_numpy()).astype(int)
        tasks["parents"] = [
            tuple(sorted(set(picks))) if task else ()
            for task, picks in zip(tasks["task"], earlier.tolist(), strict=True)
        ]
    return Workload(tasks, cluster=cluster, origin="synthetic")


def _parallel_tasks(random: np.random.Generator, jobs: int, machine: pd.Series) -> pd.DataFrame:
    job = np.repeat(np.arange(jobs), random.geometric(1 / 5, jobs))
    count = len(job)
    return pd.DataFrame(
        {
            "job": job,
            "task": np.arange(count) - np.searchsorted(job, job),
            "duration": random.lognormal(3, 1.1, count).clip(1, 1200).round(1),
            "cpu": random.choice([0.5, 1, 2], count, p=[0.55, 0.35, 0.1]) * machine["cpu"] / 64,
            "memory": random.lognormal(-4.7, 0.7, count).clip(0.001, 1).round(4)
            * machine["memory"],
            "instances": np.ceil(random.lognormal(2.5, 1.6, count).clip(1, 1500)),
        }
    )


def _batch_jobs(random: np.random.Generator, jobs: int, processors: float) -> pd.DataFrame:
    exponent = random.triangular(0, 0, np.log2(max(processors, 2)) + 0.5, jobs)
    width = 2 ** np.where(random.random(jobs) < 0.75, exponent.round(), exponent)
    duration = random.lognormal(6.5, 1.7, jobs).clip(1, 43_200).round()
    return pd.DataFrame(
        {
            "job": np.arange(jobs),
            "duration": duration,
            "cpu": np.minimum(width.round(), processors),
            "estimate": np.ceil(duration * random.uniform(1, 5, jobs)),
        }
    )
