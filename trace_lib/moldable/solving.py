"""Running algorithms by name, one at a time or side by side."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pandas as pd

from trace_lib.errors import InputError, check_choice, check_count, check_number, errors_at, warn
from trace_lib.moldable.approximations import approx2, approx32
from trace_lib.moldable.heft import PRIORITIES, heft
from trace_lib.moldable.instance import Instance, first_not_monotone, lower_bound
from trace_lib.moldable.packing import pack
from trace_lib.moldable.schedules import Block, Plan
from trace_lib.moldable.validation import validate

ALGORITHMS = ("heft", "approx2", "approx32", "pack", "best")
HEFT_VARIANTS = {
    f"heft-{priority}{suffix}": (priority, bool(suffix))
    for suffix in ("", "-sequential")
    for priority in PRIORITIES
}
TIME_LIMIT = 60.0

Algorithm = str | Callable[[Instance], pd.DataFrame]


def solve(
    instance: Instance,
    algorithm: str = "heft",
    *,
    priority: str | None = None,
    sequential: bool = False,
    time_limit: float = TIME_LIMIT,
    seed: int = 0,
    compat: bool = False,
) -> pd.DataFrame:
    """Schedule the instance with "heft", "approx2", "approx32", "pack" or the "best" of them all.

    The table has a row for each block of adjacent units that a task holds, in placement order:
    `task` (from 1), `device` ("cpu" or "gpu"), `first_unit` (from 0), `units`, `start` and `end`
    (in the instance's time unit), `set` (approx32's; otherwise 0) and `origin`. Its `attrs` hold
    `algorithm`, `guarantee` (the proven limit on makespan / optimum, or None), `lambda` (the
    accepted guess, or None), `timed_out` and `solve_seconds`. A `TraceWarning` tells of a
    guarantee that is lost, or a time limit that was hit.

    Parameters
    ----------
    instance, algorithm
        The tasks and the machine; and a name, which may be a variant such as "heft-spt-sequential".
    priority, sequential
        HEFT's order, "lpt" by default, "spt" or "ratio"; and whether it gives a task one core.
    time_limit, seed
        The seconds that approx32 may spend in all; and what drives pack's retries.
    compat
        Gives heft and approx2 the task orders of the authors' program.

    Examples
    --------
    >>> from trace_lib import moldable
    >>> instance = moldable.Instance([[4, 3], [4, 3]], gpus=0)
    >>> float(moldable.solve(instance, "pack")["end"].max())
    4.0
    """
    if algorithm in HEFT_VARIANTS and (priority or sequential):
        raise InputError(f"{algorithm} names its variant. Give `priority` with plain 'heft'.")
    check_choice("priority", priority or "lpt", PRIORITIES)
    if algorithm != "heft" and (priority or sequential):
        warn(f"The priority and sequential mode apply to heft, so {algorithm} ignores them.")
    if algorithm == "approx2" and compat:
        warn("In compatibility mode approx2 has no guarantee: it can be many times too long.")
    variant = priority or (None if compat else "lpt"), sequential
    plan_of = _planner(instance, time_limit, seed, compat and algorithm != "best", variant)
    plan = _judged(plan_of(algorithm), algorithm, instance)
    schedule = _table(plan, instance)
    schedule.attrs = {
        "algorithm": algorithm.partition("-")[0],
        "lambda": plan.guess,
        **_facts(plan),
    }
    return schedule


def compare(
    instances: Instance | Iterable[Instance],
    algorithms: Algorithm | Iterable[Algorithm] | Mapping[str, Algorithm] = ALGORITHMS,
    *,
    time_limit: float = TIME_LIMIT,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each instance and algorithm. Every schedule is validated.

    `makespan_over_bound` divides by `lower_bound`, so it never understates the distance from the
    optimum. `guarantee` is the proven limit on makespan / optimum, and missing where there is
    none. `solve_seconds` is wall time, without reading, bounding or validating; the instances run
    one after another so as not to disturb it. Unless `timed_out`, it alone differs between runs.

    Parameters
    ----------
    instances
        One or several.
    algorithms
        Names, of which "heft" stands for its six variants, and functions from an instance to a
        schedule with `task, device, first_unit, units, start, end`. A dict names them your way.
    time_limit, seed
        As in `solve`. They do not reach your functions.

    Examples
    --------
    >>> from trace_lib import moldable
    >>> def one_core_each(instance):
    ...     return moldable.solve(instance, sequential=True)
    >>> instance = moldable.Instance([[4, 3]] * 3, gpus=0)
    >>> moldable.compare(instance, ["heft-lpt", one_core_each])[["algorithm", "makespan"]]
           algorithm  makespan
    0       heft-lpt       9.0
    1  one_core_each       8.0
    """
    named, rows = _by_label(algorithms), []
    for instance in [instances] if isinstance(instances, Instance) else instances:
        plan_of, bound = _planner(instance, time_limit, seed), lower_bound(instance)
        size = {"tasks": instance.tasks, "cores": instance.cores, "gpus": instance.gpus}
        for label, algorithm in named.items():
            with errors_at(f"{label} on {instance.name or 'the instance'}"):
                if callable(algorithm):
                    start, schedule = time.perf_counter(), algorithm(instance)
                    plan = Plan([], seconds=time.perf_counter() - start)
                else:
                    plan = _judged(plan_of(algorithm), algorithm, instance)
                    schedule = _table(plan, instance)
                validate(schedule, instance)
            makespan = schedule["end"].max()
            row = {"instance": instance.name, **size, "algorithm": label, "makespan": makespan}
            row |= {"lower_bound": bound, "makespan_over_bound": makespan / bound}
            rows.append(row | _facts(plan) | {"origin": instance.origin})
    if not rows:
        raise InputError("There is nothing to compare. Give at least one instance and algorithm.")
    return pd.DataFrame(rows).astype({"guarantee": float})


def _by_label(algorithms: Any) -> dict[str, Algorithm]:
    """By their names in the table, where "heft" becomes its six variants."""
    if isinstance(algorithms, str) or callable(algorithms):
        algorithms = [algorithms]
    named: dict[str, Algorithm] = {}
    for given in algorithms:
        algorithm = algorithms[given] if isinstance(algorithms, Mapping) else given
        label = getattr(given, "__name__", type(given).__name__) if callable(given) else str(given)
        variants = {label + name.removeprefix("heft"): name for name in HEFT_VARIANTS}
        for name, one in (variants if algorithm == "heft" else {label: algorithm}).items():
            if named.setdefault(name, one) != one:
                raise InputError(f"Two algorithms are called {name}. Name them in a dict.")
    return named


def _planner(
    instance: Instance,
    time_limit: float,
    seed: int,
    compat: bool = False,
    variant: tuple[str | None, bool] = ("lpt", False),  # what plain "heft" stands for
) -> Callable[[str], Plan]:
    """It gives an algorithm's plan by name. None runs twice, though "best" needs them all."""
    if not isinstance(instance, Instance):
        raise InputError("Give an Instance, as from read_instance or generate_instance.")
    check_number("The time limit", time_limit, 1e-12, float("inf"))
    check_count("The seed", seed, 0)
    algorithms = {name: partial(heft, instance, *x, compat) for name, x in HEFT_VARIANTS.items()}
    algorithms["approx2"] = partial(approx2, instance, compat)
    algorithms["approx32"] = partial(approx32, instance, time_limit)
    algorithms["pack"] = partial(pack, instance, seed)

    @cache
    def plan_of(name: str) -> Plan:
        check_choice("algorithm", name, (*ALGORITHMS, *HEFT_VARIANTS))
        if name == "best":
            return _best(list(map(plan_of, algorithms)))
        start = time.perf_counter()
        plan = heft(instance, *variant, compat) if name == "heft" else algorithms[name]()
        return replace(plan, seconds=time.perf_counter() - start)

    return plan_of


def _best(plans: list[Plan]) -> Plan:
    return Plan(
        min(plans, key=lambda plan: plan.makespan).blocks,
        guarantee=min(plan.guarantee for plan in plans if plan.guarantee),
        timed_out=any(plan.timed_out for plan in plans),
        undecided=any(plan.undecided for plan in plans),
        seconds=sum(plan.seconds for plan in plans),
    )


def _judged(plan: Plan, name: str, instance: Instance) -> Plan:
    """Without a guarantee that does not hold, and with a warning for each that is lost."""
    where = instance.name and f"{instance.name}: "
    if plan.guarantee and (fault := first_not_monotone(instance)):
        plan = replace(plan, guarantee=None)
        warn(f"{where}The times are not monotone ({fault}), so the guarantee of {name} is lost.")
    if plan.timed_out or plan.undecided:
        cause = "hit its time limit" if plan.timed_out else "met a solver failure"
        promise = f"at most {plan.guarantee} times the optimum"
        promise = promise if plan.guarantee else "no guarantee"
        warn(f"{where}approx32 {cause}. The schedule of {name} is valid, with {promise}.")
    return plan


def _table(plan: Plan, instance: Instance) -> pd.DataFrame:
    schedule = pd.DataFrame(plan.blocks, columns=Block._fields)
    return schedule.assign(task=schedule["task"] + 1, origin=instance.origin)


def _facts(plan: Plan) -> dict[str, Any]:
    return {"guarantee": plan.guarantee, "timed_out": plan.timed_out, "solve_seconds": plan.seconds}
