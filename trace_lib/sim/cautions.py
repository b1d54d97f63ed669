"""Warnings that a run does not model what its user may believe it does."""

import difflib
import functools

import pandas as pd

from trace_lib.errors import warn
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.task_table import MODEL_COLUMNS

_NEEDS = {"max_retries": "fail_after", "checkpoint_cost": "checkpoint_every"}
_SETTINGS = (*_NEEDS, *_NEEDS.values(), "restart_cost", "estimate", "priority", "gang")


def warn_of_unused(scenario: Scenario) -> None:
    """Warn of each resource, column and option that has no effect, and of tasks too large."""
    workload, resources = scenario.workload, scenario.cluster.resources
    tasks, uses = workload._tasks, workload._uses
    notes = [
        f"The cluster has {name}, but no task demands any. A column {name} gives the demand."
        for name in scenario.cluster._named
        if name not in scenario.named_demands
    ]
    notes += [
        f"The workload has a column {name}, but the cluster has no {name}, so that demand is "
        f"ignored. Give a cluster such as sim.Cluster(4, {name}=8)."
        for name in dict.fromkeys(["gpu", *workload.cluster.resources])
        if name not in resources and name in tasks and tasks[name].any()
    ]
    notes += [
        f"The column {name} has no effect without a column {needed}."
        for name, needed in _NEEDS.items()
        if uses(name) and not uses(needed)
    ]
    notes += [
        f"The column {name} is only carried along. Did you mean {meant}?"
        for name in tasks.columns
        if name not in resources and (meant := _setting_like(name))
    ]
    if uses("max_retries") and uses("fail_after") and _failures_run_out(tasks):
        notes.append(
            "max_retries has no effect: each list in fail_after ends before the retries do, "
            "and then no attempt fails. For drawn times, give generate_failures max_retries."
        )
    if uses("requested") and not workload._has_estimates:
        notes.append(
            "The workload has no column `estimate`, so schedulers are told the true durations. "
            'To tell them the requests, use workload.assign(estimate="requested").'
        )
    if scenario.kill_at_requested and not uses("requested"):
        notes.append("kill_at_requested has no effect: no task has a `requested` time.")
    for note in filter(None, [*notes, scenario._misfit]):
        warn(note)


def warn_of_uncovered(outages: pd.DataFrame | None, start: float, end: float) -> None:
    """Warn if a run from `start` to `end` outlasted the drawn outages, or met none of a table's."""
    if outages is None:
        return
    until = outages.attrs.get("until")
    if until is not None and end > until:
        warn(
            f"The outages were drawn up to {until:g} s, but a run lasted until {end:g} s, so no "
            "machine failed in between. Give generate_outages a later `until`."
        )
    elif until is None and len(outages):
        down, up = (pd.to_numeric(outages[edge]) for edge in ("down", "up"))
        if ((down > end) | (up < start)).all():
            warn(
                f"The outages have no effect: none falls in the run, from {start:g} s to "
                f"{end:g} s. Give them in seconds on the workload's clock."
            )


def warn_of_overload(loads: list[float]) -> None:
    if over := [load for load in loads if load > 1]:
        which = f"{over[0]:.3g}"
        if len(loads) > 1:
            which = f"above 1 (up to {max(over):.3g}) in {len(over)} of {len(loads)} workloads"
        warn(
            f"The offered load is {which}: work arrives faster than the cluster can do it, so "
            "waits depend on how many jobs are simulated."
        )


@functools.cache
def _setting_like(column: object) -> str:
    """The column of the model that this other one seems to misspell, or ""."""
    name = str(column).lower().replace("_interval", "_every").replace("_overhead", "_cost")
    nearest = difflib.get_close_matches(name, _SETTINGS, n=1, cutoff=0.885)
    return nearest[0] if nearest and column not in MODEL_COLUMNS else ""


def _failures_run_out(tasks: pd.DataFrame) -> bool:
    limited = tasks[["fail_after", "max_retries"]].dropna().to_numpy()
    return all(isinstance(times, tuple) and len(times) <= most for times, most in limited)
