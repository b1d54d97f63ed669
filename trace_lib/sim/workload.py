"""A checked table of tasks."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_choice
from trace_lib.sim.cluster import RESOURCES, Cluster, check_whole
from trace_lib.sim.precedence import Floats, Integers, remaining_paths

MOST_INSTANCES = 100_000_000
LARGEST_VALUE = 1e15  # float64 still counts single seconds here

_REQUIRED = ("job", "submit", "duration", "cpu")
_DEFAULTS = {"memory": 0.0, "disk": 0.0, "instances": 1, "priority": 0}
_OPTIONAL = ("task", *_DEFAULTS, "estimate", "parents", "machine")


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

    Required columns: `job`, `submit`, `duration`, `cpu`. Optional ones:

    - `task`: a name within the job (default 0, 1, ...)
    - `memory`, `disk`: an instance's demands beside `cpu` (0)
    - `instances`: how many identical copies must run (1)
    - `estimate`: the duration that policies are told, raised to the true one if lower
    - `priority`: a whole number; higher is served first (0)
    - `parents`: a list of the job's tasks that must finish first
    - `machine`: where the task is already running at the workload's first instant

    Other columns are carried along. `tasks` is the checked table, stably sorted by `submit`; to
    change it, make a new Workload. `cluster` is what `simulate` uses unless given another.
    `origin` is "real" or "synthetic". `dropped` counts, by reason, what a reader left out.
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
        self.dropped = dict(dropped or {})
        self._tasks = _checked(tasks).sort_values("submit", kind="stable", ignore_index=True)
        self._arrays = self._to_arrays(self._edges())
        self._check_pinned()

    @property
    def tasks(self) -> pd.DataFrame:
        """The table of tasks, with the defaults filled in."""
        return self._tasks.copy()

    @property
    def jobs(self) -> int:
        """The number of jobs."""
        return len(self._arrays.job_submit)

    def window(self, offset: int = 0, jobs: int | None = None) -> Workload:
        """`jobs` jobs (default: the rest) after the first `offset`, shifted to start at 0."""
        check_whole("The offset", offset, 0)
        if jobs is not None:
            check_whole("The number of jobs", jobs, 1)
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
        check_whole("The number of windows", count, 1)
        check_whole("The offset", offset, 0)
        if jobs is None:
            jobs = max(1, (self.jobs - offset) // count)
        check_whole("The number of jobs", jobs, 1)
        if (last := offset + (count - 1) * jobs) >= self.jobs:
            raise InputError(
                f"The last window would begin after {last:,} jobs, but there are only "
                f"{self.jobs:,}. Take fewer or smaller windows, or a lower offset."
            )
        return [self.window(offset + i * jobs, jobs) for i in range(count)]

    def __repr__(self) -> str:
        return (
            f"<Workload: {self.jobs:,} jobs, {len(self._tasks):,} tasks, "
            f"{self._arrays.instances.sum():,} instances, {self.origin}>"
        )

    def _name(self, row: int | np.integer) -> str:
        return _name(self._tasks, row)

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


def _name(tasks: pd.DataFrame, row: int | np.integer) -> str:
    return f"Task {tasks['task'].iloc[row]} of job {tasks['job'].iloc[row]}"


def _checked(given: pd.DataFrame) -> pd.DataFrame:
    if missing := [column for column in _REQUIRED if column not in given]:
        raise InputError(
            f"The table of tasks has no column {', '.join(missing)}. It needs "
            f"{', '.join(_REQUIRED)}, and may have {', '.join(_OPTIONAL)}."
        )
    if given.empty:
        raise InputError("The workload has no tasks.")
    tasks = given.reset_index(drop=True)
    for column in tasks.columns.intersection(["job", "task"]):
        for row in np.flatnonzero(tasks[column].isna()):
            raise InputError(f"Row {given.index[row]} of the table of tasks has no {column}.")
    if "task" not in tasks:
        tasks["task"] = tasks.groupby("job", observed=True).cumcount()
    for row in np.flatnonzero(tasks.duplicated(["job", "task"])):
        raise InputError(f"{_name(tasks, row)} appears twice. Give each task its own name.")
    defaults = {**_DEFAULTS, "estimate": tasks["duration"]}
    tasks = tasks.assign(**{name: x for name, x in defaults.items() if name not in tasks})
    for column in ("submit", "duration", "cpu", *defaults):
        values = pd.to_numeric(tasks[column], errors="coerce").to_numpy(float, na_value=np.nan)
        sound, rule = check_values(column, values)
        if tasks[column].dtype.kind in "mM":
            sound, rule = sound & False, "a number of seconds"
        for row in np.flatnonzero(~sound):
            value = tasks[column].iloc[row]
            raise InputError(f"{_name(tasks, row)}: {column} is {value}, but must be {rule}.")
        tasks[column] = values.astype(np.int64) if column in ("instances", "priority") else values
    tasks["estimate"] = np.maximum(tasks["estimate"], tasks["duration"])
    if (instances := tasks["instances"].to_numpy(float).sum()) > MOST_INSTANCES:
        raise InputError(
            f"The workload has {instances:,.0f} instances, and the limit is {MOST_INSTANCES:,}. "
            "Use a part of it."
        )
    return tasks


def check_values(column: str, values: Floats) -> tuple[np.ndarray, str]:
    """Which values a numeric column may hold, and the rule in words."""
    sound = np.abs(values) <= LARGEST_VALUE
    if column == "priority":
        return sound & (values == np.floor(values)), "a whole number"
    if column == "instances":
        return sound & (values == np.floor(values)) & (values > 0), "a whole number above 0"
    if column == "duration":
        return sound & (values >= 1e-9), "a number above 0 (from 1e-9 to 1e15)"
    return sound & (values >= 0), "a number from 0 to 1e15"
