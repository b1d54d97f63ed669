"""Running algorithms by name, one at a time or side by side."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import pandas as pd

from trace_lib.errors import InputError, check_choice, check_count, errors_at, warn
from trace_lib.moldable.approximations import approx2, approx32
from trace_lib.moldable.bounds import first_not_monotone, lower_bound
from trace_lib.moldable.heft import PRIORITIES, heft
from trace_lib.moldable.instance import Instance
from trace_lib.moldable.packing import pack
from trace_lib.moldable.plan import Block, Plan
from trace_lib.moldable.validation import validate

ALGORITHMS = ("heft", "approx2", "approx32", "pack", "best")
HEFT_VARIANTS = {
    f"heft-{priority}{suffix}": (priority, bool(suffix))
    for suffix in ("", "-sequential")
    for priority in PRIORITIES
}
NAMES = (*ALGORITHMS, *HEFT_VARIANTS)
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
    solver = _Solver(instance, time_limit, seed, compat and algorithm != "best", variant)
    return solver.schedule(algorithm)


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
        solver, bound = _Solver(instance, time_limit, seed), lower_bound(instance)
        size = {"tasks": instance.tasks, "cores": instance.cores, "gpus": instance.gpus}
        for label, algorithm in named.items():
            with errors_at(f"{label} on {instance.name or 'the instance'}"):
                schedule = solver.schedule(algorithm)
                validate(schedule, instance)
            makespan = schedule["end"].max()
            row = {"instance": instance.name, **size, "algorithm": label, "makespan": makespan}
            row |= {"lower_bound": bound, "makespan_over_bound": makespan / bound}
            row |= {x: schedule.attrs[x] for x in ("guarantee", "timed_out", "solve_seconds")}
            rows.append(row | {"origin": instance.origin})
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


@dataclass
class _Solver:
    """One instance and its options. No algorithm runs twice, though "best" needs them all."""

    instance: Instance
    time_limit: float
    seed: int
    compat: bool = False
    variant: tuple[str | None, bool] = ("lpt", False)  # what plain "heft" stands for
    plans: dict[str, Plan] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.instance, Instance):
            raise InputError("Give an Instance, as from read_instance or generate_instance.")
        if not isinstance(self.time_limit, Real) or not self.time_limit > 0:
            raise InputError("Give the time limit as a positive number of seconds.")
        check_count("The seed", self.seed, 0)

    def schedule(self, algorithm: Algorithm) -> pd.DataFrame:
        """The table, with a warning for each promise that it cannot keep."""
        if callable(algorithm):
            return self._of_function(algorithm)
        check_choice("algorithm", algorithm, NAMES)
        plan, where = self._plan(algorithm), self.instance.name and f"{self.instance.name}: "
        if plan.guarantee and (fault := first_not_monotone(self.instance)):
            plan = replace(plan, guarantee=None)
            warn(
                f"{where}The times are not monotone ({fault}). The schedule is valid, but the "
                f"guarantee of {algorithm} does not hold."
            )
        if plan.timed_out or plan.undecided:
            warn(where + _solver_note(algorithm, plan, self.time_limit))
        schedule = pd.DataFrame(plan.blocks, columns=Block._fields)
        schedule = schedule.assign(task=schedule["task"] + 1, origin=self.instance.origin)
        schedule.attrs = {
            "algorithm": algorithm.partition("-")[0],
            "guarantee": plan.guarantee,
            "lambda": plan.guess,
            "timed_out": plan.timed_out,
            "solve_seconds": plan.seconds,
        }
        return schedule

    def _plan(self, name: str) -> Plan:
        if name == "best":
            plans = list(map(self._plan, [*HEFT_VARIANTS, "approx2", "approx32", "pack"]))
            return Plan(
                min(plans, key=lambda plan: plan.makespan).blocks,
                guarantee=min(plan.guarantee for plan in plans if plan.guarantee),
                timed_out=any(plan.timed_out for plan in plans),
                undecided=any(plan.undecided for plan in plans),
                seconds=sum(plan.seconds for plan in plans),
            )
        if name not in self.plans:
            start = time.perf_counter()
            if name == "approx2":
                plan = approx2(self.instance, self.compat)
            elif name == "approx32":
                plan = approx32(self.instance, self.time_limit)
            elif name == "pack":
                plan = pack(self.instance, self.seed)
            else:
                plan = heft(self.instance, *HEFT_VARIANTS.get(name, self.variant), self.compat)
            self.plans[name] = replace(plan, seconds=time.perf_counter() - start)
        return self.plans[name]

    def _of_function(self, function: Callable[[Instance], pd.DataFrame]) -> pd.DataFrame:
        start, schedule = time.perf_counter(), function(self.instance)
        seconds = time.perf_counter() - start
        if not isinstance(schedule, pd.DataFrame):
            raise InputError(f"It returned a {type(schedule).__name__}. Return a DataFrame.")
        schedule = schedule.copy()  # one that `solve` began does not inherit its guarantee
        schedule.attrs = {"guarantee": None, "timed_out": False, "solve_seconds": seconds}
        return schedule


def _solver_note(name: str, plan: Plan, time_limit: float) -> str:
    cause = f"hit its time limit of {time_limit:g} s" if plan.timed_out else "met a solver failure"
    if name == "approx32" and plan.guess is None:
        cause += " before finding a schedule, so this is the one from approx2"
    promise = "has no guarantee"
    if plan.guarantee:
        promise = f"at most {plan.guarantee:g} times as long as the optimum"
    remedy = " A higher time limit may shorten it." if plan.timed_out else ""
    return f"approx32 {cause}. The schedule of {name} is valid and {promise}.{remedy}"
