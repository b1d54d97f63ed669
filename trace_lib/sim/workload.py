"""A checked table of tasks."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_choice, check_count
from trace_lib.history.caveats import ORIGINS_OPENED
from trace_lib.sim.cluster import RESOURCES, Cluster
from trace_lib.sim.precedence import Floats, Integers, remaining_paths
from trace_lib.sim.task_table import WHEN_EMPTY, check_factor, checked_tasks, numbers, task_name


class TaskArrays(NamedTuple):
    """A workload as NumPy arrays, which cost less per run than the table's columns."""

    job: Integers  # numbered from 0 in order of submission
    submit: Floats
    duration: Floats
    estimate: Floats
    demand: Floats  # [task, resource]
    instances: Integers
    priority: Integers
    edges: Integers  # rows of (parent, child)
    job_submit: Floats
    job_path: Floats  # the longest chain of durations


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
        self.origin = origin
        ORIGINS_OPENED.update({origin} & {"synthetic"})
        self.dropped = dict(dropped or {})
        self._has_estimates = "estimate" in tasks
        checked = checked_tasks(tasks, self.cluster.resources)
        self._tasks = checked.sort_values("submit", kind="stable", ignore_index=True)
        self._arrays = self._to_arrays(self._edges())
        self._check_pinned()

    @property
    def tasks(self) -> pd.DataFrame:
        """A copy of the table of tasks, stably sorted by `submit`, with the defaults filled in."""
        return self._tasks.copy()

    @property
    def jobs(self) -> int:
        """The number of jobs."""
        return len(self._arrays.job_submit)

    @property
    def _instances(self) -> int:
        return int(self._arrays.instances.sum())

    def assign(self, **columns: Any) -> Workload:
        """A workload with these columns added or replaced, and the same cluster and origin.

        Parameters
        ----------
        **columns
            As for `DataFrame.assign`: a value, one for each row of `tasks`, or a function of the
            table. The name of another column copies that column, and None removes one.

        Examples
        --------
        >>> from trace_lib import sim
        >>> jobs = sim.generate_workload(5, kind="batch", seed=1)
        >>> hopeful = jobs.assign(estimate=lambda tasks: tasks["duration"] / 2)
        >>> hopeful.cluster is jobs.cluster
        True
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

        Parameters
        ----------
        factor
            What the offered load is multiplied by.

        Examples
        --------
        >>> from trace_lib import sim
        >>> round(sim.offered_load(sim.generate_workload(20, load=0.4).scale_load(2)), 6)
        0.8
        """
        check_factor("The factor on the load", factor)
        submit = self._arrays.submit
        return self.assign(submit=submit[0] + (submit - submit[0]) / factor)

    def with_load(self, load: float) -> Workload:
        """As `scale_load`, by the factor that offers the workload's own cluster this `load`.

        Parameters
        ----------
        load
            The `offered_load` of the result.

        Examples
        --------
        >>> from trace_lib import sim
        >>> round(sim.offered_load(sim.generate_workload(20).with_load(0.5)), 6)
        0.5
        """
        check_factor("The load", load)
        present = self._load(self.cluster)
        if not present > 0:
            raise InputError(
                "The load cannot be scaled: all jobs arrive at once, or they demand nothing."
            )
        return self.scale_load(load / present * (1 - 1e-12))  # so that 1 is not rounded above it

    def window(self, offset: int = 0, jobs: int | None = None) -> Workload:
        """`jobs` jobs (default: the rest) after the first `offset`, shifted to start at 0."""
        check_count("The offset", offset, 0)
        if jobs is not None:
            check_count("The number of jobs", jobs, 1)
        if offset >= self.jobs:
            raise InputError(f"The offset is {offset:,}, but there are only {self.jobs:,} jobs.")
        job, edges = self._arrays.job, self._arrays.edges
        inside = (job >= offset) & (job < min(self.jobs, offset + (jobs or self.jobs)))
        rows = np.flatnonzero(inside)
        window = copy.copy(self)
        window._tasks = self._tasks.iloc[rows].reset_index(drop=True)
        window._tasks["submit"] -= self._arrays.submit[rows[0]]
        window._arrays = window._to_arrays(np.searchsorted(rows, edges[inside[edges[:, 0]]]))
        return window

    def windows(self, count: int, jobs: int | None = None, *, offset: int = 0) -> list[Workload]:
        """`count` consecutive windows of `jobs` jobs each (default: as many as fill them all).

        Only the last may be short.
        """
        check_count("The number of windows", count, 1)
        check_count("The offset", offset, 0)
        if jobs is None:
            jobs = max(1, (self.jobs - offset) // count)
        check_count("The number of jobs", jobs, 1)
        if (last := offset + (count - 1) * jobs) >= self.jobs:
            raise InputError(
                f"The last window would begin after {last:,} jobs, but there are only "
                f"{self.jobs:,}. Take fewer or smaller windows, or a lower offset."
            )
        return [self.window(offset + i * jobs, jobs) for i in range(count)]

    def __repr__(self) -> str:
        return (
            f"<Workload: {self.jobs:,} jobs, {len(self._tasks):,} tasks, "
            f"{self._instances:,} instances, {self.origin}>"
        )

    def _name(self, row: int | np.integer) -> str:
        return task_name(self._tasks, row)

    def _column(self, name: str) -> Floats:
        """An optional column of numbers, with what an empty cell means filled in."""
        empty = WHEN_EMPTY.get(name, 0.0)
        if name not in self._tasks:
            return np.full(len(self._tasks), empty)
        return np.nan_to_num(numbers(self._tasks, name, may_be_empty=True), nan=empty)

    def _numbers(self, given: float | str, empty: float = 0.0) -> Floats:
        """For each task: a number, or its value in the column of that name."""
        if isinstance(given, str):
            check_choice("column", given, self._tasks.columns)
        values = pd.Series(
            self._tasks[given] if isinstance(given, str) else given, self._tasks.index
        )
        parsed = pd.to_numeric(values, errors="coerce")
        for row in np.flatnonzero(parsed.isna() & values.notna()):
            raise InputError(f"{self._name(row)}: {given} is {values[row]}, but must be a number.")
        return np.asarray(parsed.to_numpy(float, na_value=empty))

    def _groups(self, columns: Sequence[str]) -> Integers:
        """For each task, the number of its combination of values in these columns."""
        for name in columns:
            check_choice("column", name, self._tasks.columns)
        if not columns:
            return np.zeros(len(self._tasks), np.int64)
        groups = self._tasks.groupby(list(columns), dropna=False, observed=True, sort=False)
        return np.asarray(groups.ngroup())

    def _leaders(self) -> Integers:
        """For each task, the first row of its gang, or else its own."""
        rows, job = np.arange(len(self._tasks)), self._arrays.job
        if not self._uses("gang"):
            return rows
        return np.where(self._tasks["gang"], np.unique(job, return_index=True)[1][job], rows)

    def _totals(self, name: str, required: bool = True) -> Floats:
        """A column of amounts as a request has them: an instance's, or a whole gang's."""
        amounts, job = self._numbers(name) if required else self._column(name), self._arrays.job
        if not self._uses("gang"):
            return amounts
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
        if not cluster._named:
            return self._arrays.demand
        return np.column_stack([self._arrays.demand, *map(self._column, cluster._named)])

    def _cluster_seconds(self, cluster: Cluster, overcommit: float = 1.0) -> Floats:
        """For how long each task would fill the cluster's whole amount of each resource."""
        total = cluster._limits(overcommit).sum(axis=0)
        shares: Floats = self._demand(cluster) / np.where(total > 0, total, np.inf)
        return shares * (self._arrays.duration * self._arrays.instances)[:, None]

    def _load(self, cluster: Cluster, overcommit: float = 1.0) -> float:
        submit = self._arrays.submit
        seconds = self._cluster_seconds(cluster, overcommit).sum(axis=0).max()
        return float(seconds / ((submit[-1] - submit[0]) or np.nan))

    def _edges(self) -> Integers:
        tasks = self._tasks
        if "parents" not in tasks:
            return np.empty((0, 2), np.int64)
        parents = tasks["parents"].explode().dropna()
        child = parents.index.to_numpy(np.int64)
        wanted = pd.MultiIndex.from_arrays([tasks["job"].take(child), parents])
        parent = pd.MultiIndex.from_frame(tasks[["job", "task"]]).get_indexer(wanted)
        for edge in np.flatnonzero(parent < 0):
            raise InputError(
                f"{self._name(child[edge])} waits for {parents.iloc[edge]!r}, which is not a task "
                "of that job. Give `parents` as a list of names from the `task` column."
            )
        return np.column_stack([parent, child])

    def _to_arrays(self, edges: Integers) -> TaskArrays:
        tasks = self._tasks
        job = pd.factorize(tasks["job"])[0]
        submit, duration = tasks["submit"].to_numpy(), tasks["duration"].to_numpy()
        path = remaining_paths(duration, edges)
        for row in np.flatnonzero(np.isnan(path)):
            raise InputError(f"{self._name(row)} leads into a cycle of parents. Break the cycle.")
        job_path = np.zeros(job.max() + 1)
        np.maximum.at(job_path, job, path)
        return TaskArrays(
            job=job,
            submit=submit,
            duration=duration,
            estimate=tasks["estimate"].to_numpy(),
            demand=np.column_stack([tasks[resource].to_numpy() for resource in RESOURCES]),
            instances=tasks["instances"].to_numpy(),
            priority=tasks["priority"].to_numpy(),
            edges=edges,
            job_submit=submit[np.unique(job, return_index=True)[1]],
            job_path=job_path,
        )

    def _check_pinned(self) -> None:
        if "machine" in self._tasks:
            waits = self._arrays.submit > self._arrays.submit[0]
            waits[self._arrays.edges[:, 1]] = True
            for row in np.flatnonzero(waits & self._tasks["machine"].notna().to_numpy()):
                raise InputError(
                    f"{self._name(row)} has a `machine`, so it must be submitted at the "
                    "workload's first instant and have no parents."
                )


def workload_list(given: Workload | Iterable[Workload]) -> list[Workload]:
    """An argument that takes one workload or several, as a list."""
    workloads = list(given) if isinstance(given, Iterable) else [given]
    if not workloads or not all(isinstance(workload, Workload) for workload in workloads):
        raise InputError("Give a Workload or several, such as read_workload(path).windows(20, 10).")
    return workloads
