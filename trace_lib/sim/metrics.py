"""What is measured on a run. `Run` and docs/simulator.md give the definitions."""

from math import ceil
from typing import Any

import numpy as np

from trace_lib.sim.history import FINISH, RUNNING, History
from trace_lib.sim.precedence import Floats, Integers
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.workload import TaskArrays

SLOWDOWN_FLOOR_SECONDS = 10.0
HIGHER_IS_BETTER = ("utilisation", "goodput")  # how the names of such measures end

Selection = slice | np.ndarray


def job_times(arrays: TaskArrays, history: History) -> dict[str, Floats]:
    """Each job's wait, completion and slowdowns; NaN for what had not happened at the horizon."""
    jobs = len(arrays.job_submit)
    start, end = np.full(jobs, np.inf), np.full(jobs, -np.inf)
    np.minimum.at(start, arrays.job, np.fmin(history.first_start, np.inf))
    np.maximum.at(end, arrays.job, np.fmin(history.last_end, np.inf))
    wait, completion = (np.where(x < np.inf, x - arrays.job_submit, np.nan) for x in (start, end))
    bounded = completion / np.maximum(arrays.job_path, SLOWDOWN_FLOOR_SECONDS)
    return {
        "wait": wait,
        "completion": completion,
        "slowdown": completion / arrays.job_path,
        "bounded_slowdown": np.maximum(1, bounded),
    }


def job_outcomes(arrays: TaskArrays, history: History) -> Integers:
    """RUNNING if any task has not ended, and otherwise the worst of their outcomes."""
    outcome = np.zeros(len(arrays.job_submit), np.int64)
    np.maximum.at(outcome, arrays.job, history.outcome)
    outcome[arrays.job[history.outcome == RUNNING]] = RUNNING
    return outcome


def job_metrics(times: dict[str, Floats], outcomes: Integers, jobs: Selection) -> dict[str, Any]:
    """The measures of these jobs that need nothing but the jobs' own times."""
    waits = _known(times["wait"][jobs])
    return {
        "jobs": len(outcomes[jobs]),
        **{f"mean_{name}": _mean(values[jobs]) for name, values in times.items()},
        "p95_wait": nearest_rank(waits, 0.95),
        "max_wait": nearest_rank(waits, 1),
        "unfinished": np.count_nonzero(outcomes[jobs] != FINISH),
    }


def task_metrics(scenario: Scenario, history: History, tasks: Selection) -> dict[str, Any]:
    """The measures of these tasks."""
    arrays, span = scenario.workload._arrays, history.last_end[tasks] - history.first_start[tasks]
    return {
        "tasks": len(span),
        "instances": arrays.instances[tasks].sum(),
        "mean_task_span": _mean(span),
        "mean_task_stretch": _mean(span / arrays.duration[tasks]),
        "evictions": history.evictions[tasks].sum(),
        "failures": history.failures[tasks].sum(),
        **{
            f"lost_{name}_s": (scenario.amounts_of(name)[tasks] * history.lost[tasks]).sum()
            for name in ("cpu", *scenario.cluster._named)
        },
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
