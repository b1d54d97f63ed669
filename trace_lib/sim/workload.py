"""Jobs to schedule, and what can be said of them without scheduling."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_choice, check_count
from trace_lib.history.caveats import ORIGINS_OPENED
from trace_lib.sim import tasks as task_table
from trace_lib.sim.cluster import RESOURCES, Cluster
from trace_lib.sim.tasks import Floats, Integers, check_factor, numbers


class TaskArrays(NamedTuple):
    """A workload as NumPy arrays, which cost less per run than the table's columns."""

    job: Integers  # numbered from 0 in order of submission
    demand: Floats  # [task, resource], of CPU, memory and disk
    edges: Integers  # rows of (parent, child)
    first_task: Integers  # of each job
    job_path: Floats  # each job's longest chain of durations
    submit: Floats
    duration: Floats
    estimate: Floats
    instances: Integers
    priority: Integers


class Workload:
    """Jobs to schedule, from a table with a row per task. Times are in seconds.

    Parameters
    ----------
    tasks
        It needs the columns `job`, `submit`, `duration` and a demand: `cpu`, `gpu` or another
        resource of `cluster`. It may have those below. Any other column is carried along to the
        scheduler and to `Run.jobs`.

        - `task`: a name within the job (default 0, 1, ...)
        - `memory`, `disk`, and any resource that a cluster names: an instance's demand (0)
        - `instances`: how many identical copies must run (1)
        - `estimate`: the duration that schedulers are told, which may be too low (the true one)
        - `requested`, `user`: the time limit that was asked for, and who asked
        - `priority`: a whole number; higher is served first (0)
        - `parents`: a list of the job's tasks that must finish first
        - `machine`: where the task is already running at the workload's first instant
        - `gang`: true if all instances of the job start, fail and are evicted together
        - `spread`: true if each instance of a gang needs a machine of its own
        - `constraint`: the cluster's `features` that a machine must have, such as "v100|a100&ssd"
        - `fail_after`: the running time after which every attempt fails, or a list of the running
          times to the first failure, from there to the second and so on, across evictions
        - `max_retries`: how often a failed instance is tried again (for as long as that can help)
        - `checkpoint_every`, `checkpoint_cost`: the work between checkpoints, and the pause for
          each. An interval of 0 keeps all work, and an empty one keeps none.
        - `restart_cost`: what each attempt but the first pays before it does any work
    cluster
        What `simulate` uses unless it is given another.
    origin
        "real", "synthetic" or "simulated".
    dropped
        Counts, by reason, of what a reader left out.

    Examples
    --------
    >>> import pandas as pd
    >>> Workload(pd.DataFrame({"job": ["a", "b"], "submit": [0, 5], "duration": 60, "cpu": 1}))
    <Workload: 2 jobs, 2 tasks, 2 instances, real>
    """

    def __init__(
        self,
        tasks: pd.DataFrame,
        *,
        cluster: Cluster | None = None,
        origin: str = "real",
        dropped: Mapping[str, int] | None = None,
    ) -> None:
        check_choice("origin", origin, ("real", "synthetic", "simulated"))
        self.cluster = Cluster() if cluster is None else cluster
        self.origin, self.dropped = origin, dict(dropped or {})
        ORIGINS_OPENED.update({origin} & {"synthetic"})
        self._has_estimates = "estimate" in tasks
        self._tasks = task_table.checked_tasks(tasks, self.cluster.resources)
        self._arrays = _as_arrays(self._tasks, task_table.dependencies(self._tasks))

    @property
    def tasks(self) -> pd.DataFrame:
        """A copy of the table of tasks, stably sorted by `submit`, with the defaults filled in."""
        return self._tasks.copy()

    @property
    def jobs(self) -> int:
        """The number of jobs."""
        return len(self._arrays.first_task)

    def assign(self, **columns: Any) -> Workload:
        """A workload with these columns added or replaced, and the same cluster and origin.

        As for `DataFrame.assign`, each is a value, one for each row of `tasks`, or a function of
        the table. The name of another column copies that column, and None removes one.
        """
        tasks = self._tasks
        for name, value in columns.items():
            if value is None:
                tasks = tasks.drop(columns=name, errors="ignore")
            else:
                copies = isinstance(value, str) and value in tasks
                tasks = tasks.assign(**{name: tasks[value] if copies else value})
        if not self._has_estimates and "estimate" not in columns:
            tasks = tasks.drop(columns="estimate")  # the default follows the new durations
        return Workload(tasks, cluster=self.cluster, origin=self.origin, dropped=self.dropped)

    def scale_load(self, factor: float) -> Workload:
        """The same jobs, arriving `factor` times as fast. The first keeps its time.

        This compresses the days and weeks of a real log too, and its users do not react.
        """
        check_factor("The factor on the load", factor)
        submit = self._arrays.submit
        return self.assign(submit=submit[0] + (submit - submit[0]) / factor)

    def with_load(self, load: float) -> Workload:
        """As `scale_load`, by the factor that offers the workload's own cluster this `load`."""
        check_factor("The load", load)
        if not (present := offered_load(self)) > 0:
            raise InputError("There is no load to scale: jobs arrive at once, or demand nothing.")
        return self.scale_load(load / present * (1 - 1e-12))  # so that 1 is not rounded above it

    def window(self, offset: int = 0, jobs: int | None = None) -> Workload:
        """`jobs` jobs (default: the rest) after the first `offset`, shifted to start at 0."""
        return self.windows(1, jobs, offset=offset)[0]

    def windows(self, count: int, jobs: int | None = None, *, offset: int = 0) -> list[Workload]:
        """`count` consecutive windows of `jobs` jobs each (default: as many as fill them all).

        Only the last may be short.
        """
        check_count("The number of windows", count, 1)
        check_count("The offset", offset, 0)
        jobs = max(1, (self.jobs - offset) // count) if jobs is None else jobs
        check_count("The number of jobs", jobs, 1)
        if (last := offset + (count - 1) * jobs) >= self.jobs:
            raise InputError(
                f"The last window would begin after {last:,} jobs, but there are only "
                f"{self.jobs:,}. Take fewer or smaller windows, or a lower offset."
            )
        return [self._window(offset + i * jobs, jobs) for i in range(count)]

    def _window(self, offset: int, jobs: int) -> Workload:
        job, edges = self._arrays.job, self._arrays.edges
        inside = (job >= offset) & (job < min(self.jobs, offset + jobs))
        rows, window = np.flatnonzero(inside), copy.copy(self)
        window._tasks = self._tasks.iloc[rows].reset_index(drop=True)
        window._tasks["submit"] -= self._arrays.submit[rows[0]]
        window._arrays = _as_arrays(window._tasks, rows.searchsorted(edges[inside[edges[:, 0]]]))
        return window

    def __repr__(self) -> str:
        return (
            f"<Workload: {self.jobs:,} jobs, {len(self._tasks):,} tasks, "
            f"{self._arrays.instances.sum():,} instances, {self.origin}>"
        )

    def _name(self, row: int | np.integer) -> str:
        return task_table.task_name(self._tasks, row)

    def _numbers(self, given: float | str, empty: float = 0.0) -> Floats:
        """For each task: a number, or its value in the column of that name."""
        if not isinstance(given, str):
            return np.full(len(self._tasks), float(given))
        check_choice("column", given, self._tasks.columns)
        values = numbers(self._tasks, given, may_be_empty=True, signed=True)
        return np.nan_to_num(values, nan=empty)

    def _optional(self, name: str) -> Floats:
        """A setting or a demand, with what its absence means filled in."""
        empty = task_table.WHEN_EMPTY.get(name, 0.0)
        if name not in self._tasks:
            return self._numbers(empty)
        return np.nan_to_num(numbers(self._tasks, name, may_be_empty=True), nan=empty)

    def _groups(self, columns: Sequence[str]) -> Integers:
        """For each task, the number of its combination of values in these columns."""
        for name in columns:
            check_choice("column", name, self._tasks.columns)
        if not columns:
            return np.zeros(len(self._tasks), np.int64)
        groups = self._tasks.groupby(list(columns), dropna=False, observed=True, sort=False)
        return np.asarray(groups.ngroup())

    def _totals(self, amounts: Floats) -> Floats:
        """The tasks' amounts as a request has them: an instance's, or a whole gang's."""
        if not self._uses("gang"):
            return amounts
        job = self._arrays.job
        totals = np.bincount(job, amounts * self._arrays.instances)[job]
        return np.where(self._tasks["gang"], totals, amounts)

    def _uses(self, name: str) -> bool:
        """Whether any task has a value in this column."""
        if name not in self._tasks:
            return False
        values = self._tasks[name]
        return bool((values if values.dtype == bool else values.notna()).to_numpy().any())

    def _demand(self, cluster: Cluster) -> Floats:
        """[task, resource], for the cluster's resources."""
        return np.column_stack([self._arrays.demand, *map(self._optional, cluster._named)])

    def _cluster_seconds(self, cluster: Cluster | None, overcommit: float) -> Floats:
        """For how long each task would fill the cluster's whole amount of each resource."""
        cluster = cluster or self.cluster
        total = cluster._limits(overcommit).sum(axis=0)
        shares: Floats = self._demand(cluster) / np.where(total > 0, total, np.inf)
        return shares * (self._arrays.duration * self._arrays.instances)[:, None]


def _as_arrays(tasks: pd.DataFrame, edges: Integers) -> TaskArrays:
    job = pd.factorize(tasks["job"])[0]
    plain = {name: tasks[name].to_numpy() for name in task_table.NEVER_EMPTY}
    demand = np.column_stack([plain.pop(resource) for resource in RESOURCES])
    path = task_table.remaining_paths(plain["duration"], edges)
    task_table.refuse(tasks, np.isnan(path), "leads into a cycle of parents. Break the cycle")
    first_task, job_path = np.unique(job, return_index=True)[1], np.zeros(job.max() + 1)
    np.maximum.at(job_path, job, path)
    return TaskArrays(job, demand, edges, first_task, job_path, **plain)


def offered_load(
    workload: Workload, *, cluster: Cluster | None = None, overcommit: float = 1.0
) -> float:
    """Demanded resource-seconds over those the cluster has from the first submission to the last.

    The largest over the resources. Above 1 the queue must grow. NaN if all arrives at once.

    Parameters
    ----------
    workload, cluster, overcommit
        As for `simulate`: the jobs, other machines than their own, and a factor on capacities.

    Examples
    --------
    >>> from trace_lib import sim
    >>> load = sim.offered_load(sim.generate_workload(5, seed=1))
    """
    seconds = workload._cluster_seconds(cluster, overcommit).sum(axis=0).max()
    return float(seconds / (np.ptp(workload._arrays.submit) or np.nan))


def makespan_bound(
    workload: Workload, *, cluster: Cluster | None = None, overcommit: float = 1.0
) -> float:
    """Seconds that no policy's makespan can go below.

    No task starts before its submission and its parents allow. From any such instant, the task
    itself must still run, and all work that cannot start earlier must fit the pooled machines.

    Parameters
    ----------
    workload, cluster, overcommit
        As for `simulate`: the jobs, other machines than their own, and a factor on capacities.

    Examples
    --------
    >>> from trace_lib import sim
    >>> seconds = sim.makespan_bound(sim.generate_workload(5, seed=1))
    """
    arrays = workload._arrays
    start = task_table.earliest_starts(arrays.submit, arrays.duration, arrays.edges)
    start, latest_first = start - arrays.submit[0], np.argsort(-start)
    work = workload._cluster_seconds(cluster, overcommit)
    by_work = start[latest_first] + work[latest_first].cumsum(axis=0).max(axis=1)
    return float(max(by_work.max(), (start + arrays.duration).max()))


def workload_list(given: Workload | Iterable[Workload]) -> list[Workload]:
    """An argument that takes one workload or several, as a list."""
    workloads = list(given) if isinstance(given, Iterable) else [given]
    if not workloads or not all(isinstance(workload, Workload) for workload in workloads):
        raise InputError("Give a Workload or several, such as read_workload(path).windows(20, 10).")
    return workloads
