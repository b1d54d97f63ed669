"""Running an algorithm by name, and giving its schedule as a table."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Real

import pandas as pd

from trace_lib.errors import InputError, check_choice, check_count, listed, warn
from trace_lib.moldable.approx2 import approx2
from trace_lib.moldable.approx32 import approx32
from trace_lib.moldable.heft import PRIORITIES, heft
from trace_lib.moldable.instance import Instance
from trace_lib.moldable.packing import pack
from trace_lib.moldable.plan import Block, Plan
from trace_lib.moldable.times import first_not_monotone

ALGORITHMS = ("heft", "approx2", "approx32", "pack", "best")
HEFT_VARIANTS = {
    f"heft-{priority}{suffix}": (priority, bool(suffix))
    for suffix in ("", "-sequential")
    for priority in PRIORITIES
}
NAMES = (*ALGORITHMS, *HEFT_VARIANTS)
TIME_LIMIT = 60.0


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
    check_choice("algorithm", algorithm, NAMES)
    if algorithm in HEFT_VARIANTS:
        if priority or sequential:
            raise InputError(f"{algorithm} names its variant. Give `priority` with plain 'heft'.")
        algorithm, (priority, sequential) = "heft", HEFT_VARIANTS[algorithm]
    if priority is not None:
        check_choice("priority", priority, PRIORITIES)
    solvers = _solvers(instance, time_limit, seed)
    if algorithm != "heft" and (priority or sequential):
        warn(f"The priority and sequential mode apply to heft, so {algorithm} ignores them.")
    if algorithm == "heft":
        order = priority or (None if compat else "lpt")
        solvers = {"heft": partial(heft, instance, order, sequential, compat)}
    elif algorithm == "approx2" and compat:
        warn("In compatibility mode approx2 has no guarantee: it can be many times too long.")
        solvers = {"approx2": partial(approx2, instance, compat=True)}
    return _schedules(instance, solvers, {algorithm}, time_limit)[algorithm]


def solve_each(
    instance: Instance,
    algorithms: Iterable[str] = ALGORITHMS,
    *,
    time_limit: float = TIME_LIMIT,
    seed: int = 0,
) -> dict[str, pd.DataFrame]:
    """Each algorithm's schedule by name, running none twice. "heft" stands for its six variants."""
    wanted = listed(algorithms)
    for algorithm in wanted:
        check_choice("algorithm", algorithm, NAMES)
    return _schedules(instance, _solvers(instance, time_limit, seed), set(wanted), time_limit)


def _solvers(instance: Instance, time_limit: float, seed: int) -> dict[str, Callable[[], Plan]]:
    """Every algorithm and variant by name, ready to run with these options."""
    if not isinstance(instance, Instance):
        raise InputError(
            f"Expected an Instance, not a {type(instance).__name__}. "
            "Get one from read_instance or generate_instance."
        )
    if not isinstance(time_limit, Real) or not time_limit > 0:
        raise InputError(
            f"The time limit must be a positive number of seconds, not {time_limit!r}."
        )
    check_count("The seed", seed, 0)
    return {
        **{name: partial(heft, instance, *variant) for name, variant in HEFT_VARIANTS.items()},
        "approx2": partial(approx2, instance),
        "approx32": partial(approx32, instance, time_limit),
        "pack": partial(pack, instance, seed),
    }


def family(name: str) -> str:
    """The algorithm of which `name` may be a variant."""
    return name.partition("-")[0]


def _schedules(
    instance: Instance, solvers: dict[str, Callable[[], Plan]], wanted: set[str], time_limit: float
) -> dict[str, pd.DataFrame]:
    """The wanted schedules as tables, with a warning for each promise that they cannot keep."""
    plans = {
        name: _timed(solvers[name]) for name in solvers if {"best", name, family(name)} & wanted
    }
    if "best" in wanted:
        plans["best"] = _best(list(plans.values()))
    plans = {name: plan for name, plan in plans.items() if {name, family(name)} & wanted}

    where = f"{instance.name}: " if instance.name else ""
    promised = [name for name, plan in plans.items() if plan.guarantee]
    if promised and (fault := first_not_monotone(instance)):
        warn(
            f"{where}The times are not monotone ({fault}). The schedule is valid, but the "
            f"guarantee of {', '.join(promised)} does not hold."
        )
        plans = {name: replace(plan, guarantee=None) for name, plan in plans.items()}
    for name, plan in plans.items():
        if plan.timed_out or plan.undecided:
            warn(f"{where}{_solver_note(name, plan, time_limit)}")
    return {name: _table(instance, name, plan) for name, plan in plans.items()}


def _timed(solver: Callable[[], Plan]) -> Plan:
    start = time.perf_counter()
    return replace(solver(), seconds=time.perf_counter() - start)


def _best(plans: list[Plan]) -> Plan:
    return Plan(
        min(plans, key=lambda plan: plan.makespan).blocks,
        guarantee=min(plan.guarantee for plan in plans if plan.guarantee),
        timed_out=any(plan.timed_out for plan in plans),
        undecided=any(plan.undecided for plan in plans),
        seconds=sum(plan.seconds for plan in plans),
    )


def _solver_note(name: str, plan: Plan, time_limit: float) -> str:
    cause = f"hit its time limit of {time_limit:g} s" if plan.timed_out else "met a solver failure"
    if name == "approx32" and plan.guess is None:
        cause += " before finding a schedule, so this is the one from approx2"
    promise = "has no guarantee"
    if plan.guarantee:
        promise = f"at most {plan.guarantee:g} times as long as the optimum"
    remedy = " A higher time limit may shorten it." if plan.timed_out else ""
    return f"approx32 {cause}. The schedule of {name} is valid and {promise}.{remedy}"


def _table(instance: Instance, name: str, plan: Plan) -> pd.DataFrame:
    schedule = pd.DataFrame(plan.blocks, columns=Block._fields).assign(origin=instance.origin)
    schedule["task"] += 1
    schedule.attrs = {
        "algorithm": family(name),
        "guarantee": plan.guarantee,
        "lambda": plan.guess,
        "timed_out": plan.timed_out,
        "solve_seconds": plan.seconds,
    }
    return schedule
