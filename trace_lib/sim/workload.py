"""Jobs to schedule, and what can be said of them without scheduling."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_choice, check_count, check_number
from trace_lib.history.caveats import ORIGINS_OPENED, Caveat
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.tasks import Floats, Tasks, checked_tasks, earliest_starts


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
    dropped, caveats
        Counts, by reason, of what a reader left out; and what captions of its results must say.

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
        caveats: Iterable[Caveat] = (),
    ) -> None:
        check_choice("origin", origin, ("real", "synthetic", "simulated"))
        self.cluster = Cluster() if cluster is None else cluster
        self.origin, self.dropped, self.caveats = origin, dict(dropped or {}), list(caveats)
        ORIGINS_OPENED.update({origin} & {"synthetic"})
        self._has_estimates = "estimate" in tasks
        self._tasks = Tasks(checked_tasks(tasks, self.cluster.resources))

    @property
    def tasks(self) -> pd.DataFrame:
        """A copy of the table of tasks, stably sorted by `submit`, with the defaults filled in."""
        return self._tasks.table.copy()

    @property
    def jobs(self) -> int:
        """The number of jobs."""
        return len(self._tasks.first)

    def assign(self, **columns: Any) -> Workload:
        """A workload with these columns added or replaced, and the same cluster and origin.

        As for `DataFrame.assign`, each is a value, one for each row of `tasks`, or a function of
        the table. The name of another column copies that column, and None removes one.
        """
        tasks = self._tasks.table
        for name, value in columns.items():
            if value is None:
                tasks = tasks.drop(columns=name, errors="ignore")
            else:
                copies = isinstance(value, str) and value in tasks
                tasks = tasks.assign(**{name: tasks[value] if copies else value})
        if not self._has_estimates and "estimate" not in columns:
            tasks = tasks.drop(columns="estimate")  # the default follows the new durations
        changed = self._with(checked_tasks(tasks, self.cluster.resources))
        changed._has_estimates = "estimate" in tasks
        return changed

    def scale_load(self, factor: float) -> Workload:
        """The same jobs, arriving `factor` times as fast. The first keeps its time.

        This compresses the days and weeks of a real log too, and its users do not react.
        """
        check_number("The factor on the load", factor)
        submit = self._tasks["submit"]
        return self.assign(submit=submit[0] + (submit - submit[0]) / factor)

    def with_load(self, load: float) -> Workload:
        """As `scale_load`, by the factor that offers the workload's own cluster this `load`."""
        check_number("The load", load)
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
        job = self._tasks.job
        table = self._tasks.table[(job >= offset) & (job < min(self.jobs, offset + jobs))]
        shifted = table.assign(submit=table["submit"] - table["submit"].iloc[0])
        return self._with(shifted.reset_index(drop=True))

    def _with(self, table: pd.DataFrame) -> Workload:
        other = copy.copy(self)
        other._tasks = Tasks(table)
        return other

    def __repr__(self) -> str:
        return (
            f"<Workload: {self.jobs:,} jobs, {len(self._tasks):,} tasks, "
            f"{self._tasks['instances'].sum():,} instances, {self.origin}>"
        )


def _cluster_seconds(tasks: Tasks, cluster: Cluster, overcommit: float) -> Floats:
    """[task, resource]: for how long the task would fill the cluster's whole amount of it."""
    total = cluster._limits(overcommit).sum(axis=0)
    shares = tasks.demand(cluster.resources) / np.where(total > 0, total, np.inf)
    return np.asarray(shares * (tasks["duration"] * tasks["instances"])[:, None])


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
    seconds = _cluster_seconds(workload._tasks, cluster or workload.cluster, overcommit)
    return float(seconds.sum(axis=0).max() / (np.ptp(workload._tasks["submit"]) or np.nan))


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
    tasks = workload._tasks
    start = earliest_starts(tasks["submit"], tasks["duration"], tasks.edges) - tasks["submit"][0]
    work = _cluster_seconds(tasks, cluster or workload.cluster, overcommit)
    latest_first = np.argsort(-start)
    by_work = start[latest_first] + work[latest_first].cumsum(axis=0).max(axis=1)
    return float(max(by_work.max(), (start + tasks["duration"]).max()))
