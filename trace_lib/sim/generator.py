"""Seeded synthetic workloads, outages of machines and failures of attempts."""

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_choice, check_count, check_number
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.workload import Workload, offered_load

MOST_JOBS = MOST_DRAWS = 10_000_000


def generate_workload(
    jobs: int = 200,
    *,
    kind: str = "independent",
    load: float = 0.8,
    cluster: Cluster | None = None,
    seed: int = 0,
) -> Workload:
    """Synthetic jobs whose Poisson arrivals offer `cluster` the given `load`.

    The shapes resemble real traces but are fitted to none.

    Parameters
    ----------
    jobs, load, seed
        How many jobs, their `offered_load`, and the seed of the draws.
    kind
        - "independent": a few tasks a job, with log-normal durations and instance counts. An
          instance takes about a hundredth of the smallest machine. Default cluster: `Cluster()`.
        - "dag": the same, and each task but a job's first waits for one or two earlier ones.
        - "batch": one task a job, mostly a power of two processors wide, with an estimate of up to
          five times its duration. Default cluster: a pool of 128 processors.
        - "users": as "batch", from 30 of `user`. Each has a usual duration, and a `requested` time
          in whole hours, which is also the estimate.
        - "gpu": gangs of 1 to 32 GPUs, the larger ones on several machines, with exact estimates.
          Default cluster: 16 machines with 8 GPUs.
    cluster
        The machines, which the workload keeps as its own.

    Examples
    --------
    >>> generate_workload(10, kind="batch", seed=1)
    <Workload: 10 jobs, 10 tasks, 10 instances, synthetic>
    """
    check_choice("kind", kind, ("independent", "dag", "batch", "users", "gpu"))
    check_count("The number of jobs", jobs, 1, MOST_JOBS)
    check_count("The seed", seed, 0)
    check_number("The load", load)
    random = np.random.default_rng(seed)
    if kind in ("batch", "users"):
        cluster = cluster or Cluster(1, cpu=128)
        tasks = _batch_jobs(random, jobs, cluster.machines["cpu"].max())
        tasks = _with_users(random, tasks) if kind == "users" else tasks
    elif kind == "gpu":
        cluster = cluster or Cluster(16, gpu=8)
        tasks = _gpu_jobs(random, jobs, cluster)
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


def _with_users(random: np.random.Generator, jobs: pd.DataFrame) -> pd.DataFrame:
    activity = 1 / np.arange(1, 31)
    user = random.choice(len(activity), len(jobs), p=activity / activity.sum())
    usual = random.lognormal(6.5, 1.3, len(activity))[user]
    duration = (usual * random.lognormal(0, 0.8, len(jobs))).clip(1, 43_200).round()
    margin = random.uniform(3, 12, len(activity))[user]
    requested = 3600 * np.ceil(np.maximum(usual * margin, duration) / 3600)
    return jobs.assign(duration=duration, estimate=requested, requested=requested, user=user)


def _gpu_jobs(random: np.random.Generator, jobs: int, cluster: Cluster) -> pd.DataFrame:
    gpus = cluster.machines.get("gpu", pd.Series([0]))
    if gpus.min() < 1:
        raise InputError("GPU jobs need machines that all have GPUs, as in sim.Cluster(4, gpu=8).")
    wanted = random.choice([1, 2, 4, 8, 16, 32], jobs, p=[0.5, 0.12, 0.12, 0.18, 0.05, 0.03])
    each = np.minimum(wanted, gpus.min())
    return pd.DataFrame(
        {
            "job": np.arange(jobs),
            "duration": random.lognormal(7, 1.8, jobs).clip(10, 172_800).round(),
            "gpu": each,
            "instances": np.minimum(wanted // each, len(cluster)),
            "gang": True,
        }
    )


def generate_outages(
    cluster: Cluster, *, mtbf: float, until: float, repair: float = 0.0, seed: int = 0
) -> pd.DataFrame:
    """Synthetic outages for `simulate`: rows of `machine, down, up`, in order of time.

    Machines fail independently. Each stays up for an exponential time, and then down for `repair`.

    Parameters
    ----------
    cluster
        The machines.
    mtbf
        The mean seconds for which one machine stays up.
    until
        The table goes from time 0 to this one. A run that lasts longer draws more in the same way,
        unless you have changed the table.
    repair
        Seconds. With 0, a machine loses what it runs and is back at once.
    seed
        For the draws.

    Examples
    --------
    >>> list(generate_outages(Cluster(4), mtbf=86_400, until=7 * 86_400, repair=600, seed=1))
    ['machine', 'down', 'up']
    """
    check_number("mtbf", mtbf)
    check_number("until", until)
    check_number("repair", repair, 0)
    check_count("The seed", seed, 0)
    if len(cluster) * until / (mtbf + repair) > MOST_DRAWS:
        raise InputError(
            f"The outages until {until:g} s pass the limit of {MOST_DRAWS:,}. Raise mtbf, or let "
            "the run end sooner, by checkpoints or a horizon."
        )
    random = np.random.default_rng(seed)
    rounds, back, block = [], np.zeros((1, len(cluster))), 1 + 1000 // len(cluster)
    while back.min() < until:  # in whole rounds, so that a later `until` only adds outages
        cycles = random.exponential(mtbf, (block, len(cluster))) + repair
        rounds.append(back + cycles.cumsum(axis=0))
        back = rounds[-1][-1:]
    up = np.concatenate(rounds)
    turn, machine = np.nonzero(up - repair < until)
    ups = up[turn, machine]
    table = pd.DataFrame({"machine": cluster.names[machine], "down": ups - repair, "up": ups})
    table = table.sort_values("down", kind="stable", ignore_index=True)
    table.attrs["drawn"] = {"mtbf": mtbf, "until": until, "repair": repair, "seed": seed}
    return table


def drawn_further(
    outages: pd.DataFrame | None, cluster: Cluster, end: float
) -> pd.DataFrame | None:
    """A longer table, if these are generated outages that stop before a run's `end`."""
    drawn = None if outages is None else outages.attrs.get("drawn")
    if not drawn or drawn["until"] >= end or not generate_outages(cluster, **drawn).equals(outages):
        return None
    return generate_outages(cluster, **drawn | {"until": 2 * end})


def generate_failures(
    workload: Workload, *, mtbf: float, max_retries: int | None = None, seed: int = 0
) -> Workload:
    """The workload with synthetic `fail_after` times, and this `max_retries`.

    The running time from one failure to the next is exponential, so long tasks fail more often,
    and evictions change nothing. The instances of a task share their draws. There is a draw for
    each try that `max_retries` allows, so draw again after raising it.

    Parameters
    ----------
    workload
        The jobs. The result keeps their cluster and origin.
    mtbf
        The mean seconds of running between failures.
    max_retries
        How often a failed instance is tried again. The default is the workload's column, or 3.
    seed
        For the draws.

    Examples
    --------
    >>> from trace_lib import sim
    >>> jobs = generate_failures(sim.generate_workload(20, kind="batch"), mtbf=3600, seed=1)
    >>> bool(sim.simulate(jobs).metrics["failures"].item() > 0)
    True
    """
    check_number("mtbf", mtbf)
    check_count("The seed", seed, 0)
    retries = np.nan_to_num(workload._tasks["max_retries"], nan=3).astype(int)
    if max_retries is not None:
        check_count("max_retries", max_retries, 0)
        retries = np.full(len(retries), max_retries)
    shape = (int(retries.max()) + 1, len(retries))
    check_count("The number of tasks times their tries", shape[0] * shape[1], 1, MOST_DRAWS)
    times = np.random.default_rng(seed).exponential(mtbf, shape).clip(1e-9, 1e15).T
    return workload.assign(fail_after=pd.Series(times.tolist()), max_retries=retries)
