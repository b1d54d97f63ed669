"""What is measured on a run. `Run` and docs/simulator.md give the definitions."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np

from trace_lib.sim.precedence import Floats, Integers
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.workload import TaskArrays

OUTCOMES = ("RUNNING", "FINISH", "EVICT", "FAIL", "KILL")
RUNNING, FINISH, EVICT, FAIL, KILL = range(len(OUTCOMES))
SLOWDOWN_FLOOR_SECONDS = 10.0
HIGHER_IS_BETTER = ("utilisation", "goodput")  # how the names of such measures end

Selection = slice | np.ndarray


class History(NamedTuple):
    """What the engine hands over when a run ends."""

    attempts: Any  # records, in order of placement
    end: float
    # The rest has an entry for each task. Times are NaN for what has not happened.
    last_end: Floats
    outcome: Integers  # RUNNING unless all instances have ended; a failure outweighs FINISH
    first_start: Floats
    busy: Floats  # seconds, summed over the instances, as are the next two
    useful: Floats
    lost: Floats
    evictions: Integers
    failures: Integers


def job_results(arrays: TaskArrays, history: History) -> dict[str, np.ndarray]:
    """Each job's wait and outcome and, if it finished, its completion and slowdowns."""
    jobs = len(arrays.job_submit)
    start, end = np.full(jobs, np.inf), np.full(jobs, -np.inf)
    np.minimum.at(start, arrays.job, np.fmin(history.first_start, np.inf))
    np.maximum.at(end, arrays.job, np.fmin(history.last_end, np.inf))
    wait, completion = (np.where(x < np.inf, x - arrays.job_submit, np.nan) for x in (start, end))
    outcome = np.zeros(jobs, np.int64)  # the worst of its tasks', unless one has not ended
    np.maximum.at(outcome, arrays.job, history.outcome)
    outcome[arrays.job[history.outcome == RUNNING]] = RUNNING
    completion[outcome != FINISH] = np.nan
    bounded = completion / np.maximum(arrays.job_path, SLOWDOWN_FLOOR_SECONDS)
    return {
        "wait": wait,
        "completion": completion,
        "slowdown": completion / arrays.job_path,
        "bounded_slowdown": np.maximum(1, bounded),
        "outcome": outcome,
    }


def group_measures(
    scenario: Scenario, history: History, jobs: dict[str, np.ndarray], tasks: Selection
) -> dict[str, Any]:
    """The measures of some jobs, from their `job_results` and their tasks."""
    arrays, span = scenario.workload._arrays, history.last_end[tasks] - history.first_start[tasks]
    span[history.outcome[tasks] != FINISH] = np.nan
    waits = _known(jobs["wait"])
    lost = {
        f"lost_{name}_s": (scenario.amounts_of(name)[tasks] * history.lost[tasks]).sum()
        for name in ("cpu", *scenario.cluster._named)
    }
    return {
        "jobs": len(jobs["outcome"]),
        "tasks": len(span),
        "instances": arrays.instances[tasks].sum(),
        **{f"mean_{name}": _mean(times) for name, times in jobs.items() if name != "outcome"},
        "mean_task_span": _mean(span),
        "mean_task_stretch": _mean(span / arrays.duration[tasks]),
        "evictions": history.evictions[tasks].sum(),
        "failures": history.failures[tasks].sum(),
        "lost_cpu_s": lost.pop("lost_cpu_s"),
        "p95_wait": nearest_rank(waits, 0.95),
        "max_wait": nearest_rank(waits, 1),
        "unfinished": np.count_nonzero(jobs["outcome"] != FINISH),
        **lost,
    }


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
