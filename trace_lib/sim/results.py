"""A finished run: its schedule and what is measured on it."""

from __future__ import annotations

import copy
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import check_choice, check_count, check_number
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.tasks import TASK_COLUMNS, Floats, Integers
from trace_lib.sim.validation import validate

OUTCOMES = ("RUNNING", "FINISH", "EVICT", "FAIL", "KILL")
RUNNING, FINISH, EVICT, FAIL, KILL = range(len(OUTCOMES))
SLOWDOWN_FLOOR_SECONDS = 10.0
HIGHER_IS_BETTER = ("utilisation", "goodput")  # how the names of such measures end

Selection = slice | np.ndarray


class Run:
    """What `simulate` returns. Times are in seconds, on the workload's clock.

    Beside its tables it keeps the `workload`, `cluster`, `policy` name, `overcommit` and the
    `outages` that were simulated.
    """

    def __init__(
        self, scenario: Scenario, policy: str, attempts: Any, tasks: Any, end: float
    ) -> None:
        """From the engine's records: `ATTEMPT`s in order of placement, and a `TASK` for each."""
        self.workload, self.cluster = scenario.workload, scenario.cluster
        self.policy, self.overcommit = policy, scenario.overcommit
        self._scenario, self._attempts, self._records, self._end = scenario, attempts, tasks, end
        self._tasks, self._rows = scenario.tasks, attempts["task"]
        self._origin = "synthetic" if self.workload.origin == "synthetic" else "simulated"
        self._measured = slice(0, self.workload.jobs)

    @property
    def outages(self) -> pd.DataFrame:
        downtime = self._scenario.downtime
        return downtime.assign(machine=self.cluster.names[downtime["machine"]])

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row: `policy, jobs, tasks, instances` and these measures.

        - `makespan`: from the first submission to the last end, or to the horizon
        - `mean_wait, mean_completion, mean_slowdown, mean_bounded_slowdown`: means of `jobs`
        - `utilisation`: busy CPU-seconds of all attempts, over the machines' CPU (before
          overcommit, and whether up or down) times the makespan
        - `mean_task_span`: the mean over tasks of last end minus first start
        - `mean_task_stretch`: the mean over tasks of that span over the duration. These two leave
          out queueing, so they reward a policy for starving a task.
        - `evictions, failures`: attempts that ended so. Each instance of a gang counts.
        - `lost_cpu_s`: work that was thrown away, to be done again or because its task gave up
        - `goodput`: as utilisation, without lost work, checkpoints and restarts
        - `p95_wait, max_wait`: of the jobs' waits, by nearest rank
        - `unfinished`: jobs that failed for good, were killed, or had not ended at the horizon

        Completions, slowdowns and spans are of the jobs and tasks that finished, and waits of those
        that started. A resource such as `gpu` adds `gpu_utilisation, gpu_goodput, lost_gpu_s`.
        """
        return self._table([self._measures()])

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """A row per job: `policy, job, submit, critical_path`, these measures, and `origin`.

        - `wait`: from submission to the first start
        - `completion`: from submission to the last end, if the job finished
        - `slowdown`: completion over the critical path, its longest chain of durations
        - `bounded_slowdown`: max(1, completion / max(critical path, 10 s))
        - `outcome`: FINISH, FAIL or KILL, and empty if it had not ended at the horizon

        The workload's other columns follow, such as `user`, with the values of the job's first
        task, except that a gang's `gpu` or other named resource is its total. One whose name is
        taken gets the prefix `workload_`.
        """
        tasks = self._tasks
        first = tasks.table.take(tasks.first).reset_index(drop=True)
        for name in self._scenario.named_demands:
            first[name] = tasks.totals(tasks[name])[tasks.first]
        columns = {
            "policy": self.policy,
            "job": first["job"],
            "submit": first["submit"],
            "critical_path": tasks.job_path,
            **self._job_results,
            "origin": self._origin,
        }
        columns["outcome"] = pd.Series(OUTCOMES[1:]).reindex(columns.pop("outcome") - 1).array
        for name in first.columns.difference(TASK_COLUMNS, sort=False):
            columns[f"workload_{name}" if name in columns else name] = first[name]
        return self._table(columns).iloc[self._measured]

    @cached_property
    def schedule(self) -> pd.DataFrame:
        """A row per attempt, in order of placement.

        `job, task, instance, attempt, priority, machine, submit, start, end, cpu, memory, outcome`
        and `origin`, then any named resource. Instances and attempts count from 0. The outcome is
        FINISH, EVICT, FAIL or KILL, or RUNNING for an attempt that the horizon cut off. A retry is
        submitted when the attempt before it ends. Where any attempt has one, further columns give a
        scheduler's `penalty`, whether it was `suspended`, and the `device` of a fraction of a GPU.
        """
        attempts = self._attempts
        columns = {
            **self._identities(self._rows, attempts["instance"], attempts["attempt"]),
            "machine": self.cluster.names.array.take(attempts["machine"]),
            "submit": self._submit(),
            "start": attempts["start"].copy(),
            "end": attempts["end"].copy(),
            **{name: self._tasks[name][self._rows] for name in ("cpu", "memory")},
            "outcome": pd.Categorical.from_codes(attempts["outcome"].copy(), OUTCOMES),
            "origin": pd.Categorical.from_codes(np.zeros(len(attempts), np.int8), [self._origin]),
            **{name: self._tasks[name][self._rows] for name in self.cluster._named},
            **{x: attempts[x].copy() for x in ("penalty", "suspended") if attempts[x].any()},
        }
        if self._scenario.gpu_unit:
            device = attempts["card"].astype(np.int64)
            columns["device"] = pd.arrays.IntegerArray(device, device < 0)
        return self._table(columns, copy=False)

    @cached_property
    def pending(self) -> pd.DataFrame:
        """A row per instance whose next attempt was submitted and never started.

        `job, task, instance, attempt, priority, submit, end, cpu, memory, origin`. It still waited
        at the horizon, with an empty `end`, or was given up at `end` because a parent had failed.
        """
        rows, instance, attempt, submit = self._pending
        columns = {
            **self._identities(rows, instance, attempt),
            "submit": submit,
            "end": self._records["last_end"][rows],
            **{name: self._tasks[name][rows] for name in ("cpu", "memory")},
        }
        return self._table(columns).assign(origin=self._origin)

    def metrics_by(self, column: str) -> pd.DataFrame:
        """The measures of `metrics` for each group of jobs, without those of the whole cluster.

        `column` is one of `jobs`, such as "user". Jobs without a value form a group too. A column
        that is named like a measure gets the prefix `workload_`.
        """
        check_choice("column", column, self.jobs.columns.drop(["policy", "origin"]))
        code, groups = pd.factorize(self.jobs[column], sort=True, use_na_sentinel=False)
        group_of_job = pd.Series(code, self.jobs.index).reindex(range(self.workload.jobs))
        jobs, tasks = (
            of.groupby(of.to_numpy()).indices
            for of in (group_of_job, group_of_job.take(self._tasks.job))
        )
        table = self._table([self._measures_of(jobs[i], tasks[i]) for i in range(len(groups))])
        table = table.drop(columns=["policy", *self._usage])
        table.insert(0, f"workload_{column}" if column in table else column, list(groups))
        table.insert(0, "policy", self.policy)
        return table.assign(origin=self._origin)

    def trimmed(self, warmup: float = 0.1, cooldown: float = 0.0) -> Run:
        """The same run, measured without these shares of its first and last jobs, rounded down.

        Those meet a cluster that is still filling or already draining. They still ran, so
        `schedule` and `timeline` are unchanged, but `jobs`, `metrics` and `metrics_by` leave them
        out. The makespan, utilisation and goodput then cover the time from the first measured job's
        submission to that of the first job of the cool-down, or else to the end. A task that runs
        across an edge of that time adds to the goodput at its mean rate.
        """
        check_trim(warmup, cooldown)
        jobs, run = self.workload.jobs, copy.copy(self)
        first = min(int(warmup * jobs + 1e-9), jobs - 1)
        run._measured = slice(first, max(jobs - int(cooldown * jobs + 1e-9), first + 1))
        for table in ("metrics", "jobs", "_usage"):
            vars(run).pop(table, None)
        return run

    def timeline(self, *, steps: int = 500) -> pd.DataFrame:
        """The run in `steps` equal intervals: `policy, start, end` and exact means over each.

        `cpu_utilisation`, `memory_utilisation` and one for each named resource are shares of the
        machines before overcommit. `queue_length` counts instances submitted and not started,
        waiting for parents or not.
        """
        check_count("steps", steps, 1, 10_000_000)
        start, end = self._attempts["start"], self._attempts["end"]
        last = self._end if RUNNING in self._records["outcome"] else end.max()
        edges = np.linspace(self._scenario.start, last, steps + 1)
        table = {"policy": self.policy, "start": edges[:-1], "end": edges[1:]}
        for name in ("cpu", "memory", *self.cluster._named):
            held = self._tasks[name][self._rows]
            total = self.cluster._total(name) or np.nan
            table[f"{name}_utilisation"] = mean_level(edges, start, end, held) / total
        rows, *_, since = self._pending
        joins = np.append(self._submit(), since)
        leaves = np.append(start, np.fmax(np.fmin(self._records["last_end"][rows], last), since))
        table["queue_length"] = mean_level(edges, joins, leaves, np.ones(len(joins)))
        return self._table({**table, "origin": self._origin})

    def validate(self) -> None:
        """Raise `InputError` unless the schedule passes `sim.validate` with the run's options."""
        names = ("cluster", "overcommit", "kill_at_requested", "horizon")
        options = {name: getattr(self._scenario, name) for name in names}
        validate(self.schedule, self.workload, outages=self.outages, **options)

    def __repr__(self) -> str:
        attempts = len(self._attempts)
        return f"<Run of {self.policy}: {self.workload.jobs:,} jobs, {attempts:,} attempts>"

    @cached_property
    def _job_results(self) -> dict[str, np.ndarray]:
        """Each job's wait and outcome and, if it finished, its completion and slowdowns."""
        tasks, records, jobs = self._tasks, self._records, self.workload.jobs
        start, end, outcome = np.full(jobs, np.nan), np.full(jobs, np.nan), np.zeros(jobs, np.int64)
        np.fmin.at(start, tasks.job, records["first_start"])
        np.fmax.at(end, tasks.job, records["last_end"])
        np.maximum.at(outcome, tasks.job, records["outcome"])  # the worst, once all have ended
        outcome[tasks.job[records["outcome"] == RUNNING]] = RUNNING
        submit = tasks["submit"][tasks.first]
        completion = np.where(outcome == FINISH, end - submit, np.nan)
        bounded = completion / np.maximum(tasks.job_path, SLOWDOWN_FLOOR_SECONDS)
        return {
            "wait": start - submit,
            "completion": completion,
            "slowdown": completion / tasks.job_path,
            "bounded_slowdown": np.maximum(1, bounded),
            "outcome": outcome,
        }

    @cached_property
    def _pending(self) -> tuple[Integers, Integers, Integers, Floats]:
        """The row, instance, attempt and submission of each attempt that never started."""
        tasks = self._tasks
        cut_off = (self._records["outcome"] == RUNNING) | np.isnan(self._records["first_start"])
        count = tasks["instances"] * (cut_off & (tasks["submit"] <= self._end))
        rows, first = np.repeat(np.arange(len(count)), count), count.cumsum() - count
        attempt, submit = np.zeros_like(rows), tasks["submit"][rows]
        waits = np.ones(len(rows), bool)
        tried = np.flatnonzero(count[self._rows])
        past = self._attempts[tried]  # in order of time, so an instance's last is written last
        place = first[self._rows[tried]] + past["instance"]
        attempt[place], submit[place] = past["attempt"] + 1, past["end"]
        waits[place] = np.isin(past["outcome"], (EVICT, FAIL)) & ~past["gave_up"]
        instance = np.arange(len(rows)) - first[rows]
        return rows[waits], instance[waits], attempt[waits], submit[waits]

    def _identities(self, rows: Integers, instance: Integers, attempt: Integers) -> dict[str, Any]:
        tasks = self._tasks.table
        return {
            "job": tasks["job"].array.take(rows),
            "task": tasks["task"].array.take(rows),
            "instance": instance.astype(np.int64),
            "attempt": attempt.astype(np.int64),
            "priority": self._tasks["priority"][rows],
        }

    def _table(self, data: Any, copy: bool | None = None) -> pd.DataFrame:
        table = pd.DataFrame(data, copy=copy)
        table.attrs["caveats"] = list(self._scenario.caveats)
        return table

    def _submit(self) -> Floats:
        return np.asarray(np.fmax(self._attempts["submit"], self._tasks["submit"][self._rows]))

    @cached_property
    def _usage(self) -> dict[str, float]:
        """The measures of the whole cluster, over the time of the measured jobs."""
        tasks, jobs = self._tasks, self._measured
        submit = tasks["submit"][tasks.first]
        first, last = submit[jobs.start], self._end
        busy, useful = self._records["busy"], self._records["useful"]
        if jobs.stop - jobs.start < len(submit):
            last = max(first, submit[jobs.stop :].min(initial=last))
            start, end = (self._attempts[edge].clip(first, last) for edge in ("start", "end"))
            inside = np.bincount(self._rows, end - start, len(busy))
            busy, useful = inside, useful * inside / np.where(busy > 0, busy, 1)
        usage = {"makespan": last - first}
        for name in ("cpu", *self.cluster._named):
            held, prefix = self._tasks[name], "" if name == "cpu" else f"{name}_"
            whole = self.cluster._total(name) * (last - first) or np.nan
            usage[f"{prefix}utilisation"] = (held * busy).sum() / whole
            usage[f"{prefix}goodput"] = (held * useful).sum() / whole
        return usage

    def _measures(self) -> dict[str, Any]:
        job, jobs = self._tasks.job, self._measured
        every_job = jobs.stop - jobs.start == self.workload.jobs
        tasks = slice(None) if every_job else (job >= jobs.start) & (job < jobs.stop)
        return self._measures_of(jobs, tasks)

    def _measures_of(self, jobs: Selection, rows: Selection) -> dict[str, Any]:
        """`metrics` for some jobs, whose tasks are in these rows."""
        tasks, usage = self._records[rows], self._usage
        of_jobs = {name: values[jobs] for name, values in self._job_results.items()}
        outcome, waits = of_jobs.pop("outcome"), _known(of_jobs["wait"])
        span = tasks["last_end"] - tasks["first_start"]
        span[tasks["outcome"] != FINISH] = np.nan

        def lost(resource: str) -> Any:
            return (self._tasks[resource][rows] * tasks["lost"]).sum()

        measures = {
            "policy": self.policy,
            "jobs": len(outcome),
            "tasks": len(tasks),
            "instances": tasks["instances"].sum(),
            "makespan": usage["makespan"],
            **{f"mean_{name}": _mean(times) for name, times in of_jobs.items()},
            "utilisation": usage["utilisation"],
            "mean_task_span": _mean(span),
            "mean_task_stretch": _mean(span / tasks["duration"]),
            "evictions": tasks["evictions"].sum(),
            "failures": tasks["failures"].sum(),
            "lost_cpu_s": lost("cpu"),
            "goodput": usage["goodput"],
            "p95_wait": nearest_rank(waits, 0.95),
            "max_wait": nearest_rank(waits, 1),
            "unfinished": np.count_nonzero(outcome != FINISH),
        }
        for name in self.cluster._named:
            measures |= {x: usage[x] for x in (f"{name}_utilisation", f"{name}_goodput")}
            measures[f"lost_{name}_s"] = lost(name)
        return measures


def check_trim(warmup: float, cooldown: float) -> None:
    check_number("The warm-up's share of the jobs", warmup, 0, 1)
    check_number("The cool-down's share of the jobs", cooldown, 0, 1)
    check_number("The share of the jobs after the warm-up and cool-down", 1 - warmup - cooldown)


def nearest_rank(values: Floats, share: float) -> Any:
    """The smallest of the values that this share of them does not exceed; NaN without any."""
    rank = ceil(share * len(values) - 1e-9) - 1
    return np.partition(values, rank)[rank] if len(values) else np.nan


def mean_level(edges: Floats, start: Floats, end: Floats, height: Floats) -> Floats:
    """The mean, between each two edges, of the summed heights of the spans that are open."""
    steps = len(edges) - 1
    level = np.zeros(steps)
    for times, sign in ((start, 1), (end, -1)):
        step = np.clip(np.searchsorted(edges, times, side="right") - 1, 0, steps - 1)
        before = (times - edges[step]) / (edges[step + 1] - edges[step])
        level += sign * np.bincount(step, height, steps).cumsum()
        level -= sign * np.bincount(step, height * before, steps)
    return np.where(level > 1e-12 * height.sum(), level, 0)  # not the sums' rounding errors


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _mean(values: Floats) -> float:
    known = _known(values)
    return float(known.sum() / len(known)) if len(known) else np.nan
