"""How close each algorithm comes to the lower bound, and how long it takes."""

import time
from collections.abc import Callable, Iterable, Mapping

import pandas as pd

from trace_lib.errors import InputError, errors_at
from trace_lib.moldable.bounds import lower_bound
from trace_lib.moldable.instance import Instance
from trace_lib.moldable.solving import ALGORITHMS, NAMES, TIME_LIMIT, family, solve_each
from trace_lib.moldable.validation import validate

Algorithm = str | Callable[[Instance], pd.DataFrame]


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
    wanted = _by_label(algorithms)
    built_in = [algorithm for algorithm in wanted.values() if not callable(algorithm)]
    rows = []
    for instance in [instances] if isinstance(instances, Instance) else instances:
        solved = solve_each(instance, built_in, time_limit=time_limit, seed=seed)
        schedules = {
            label + name.removeprefix(algorithm): schedule
            for name, schedule in solved.items()
            for label, algorithm in wanted.items()
            if isinstance(algorithm, str) and algorithm in (name, family(name))
        }
        schedules |= {x: _run(f, x, instance) for x, f in wanted.items() if callable(f)}
        bound = lower_bound(instance)
        for algorithm, schedule in schedules.items():
            with errors_at(f"{algorithm} on {instance.name or 'the instance'}"):
                validate(schedule, instance)
            makespan = schedule["end"].max()
            rows.append(
                {
                    "instance": instance.name,
                    "tasks": instance.tasks,
                    "cores": instance.cores,
                    "gpus": instance.gpus,
                    "algorithm": algorithm,
                    "makespan": makespan,
                    "lower_bound": bound,
                    "makespan_over_bound": makespan / bound,
                    "guarantee": schedule.attrs["guarantee"],
                    "timed_out": schedule.attrs["timed_out"],
                    "solve_seconds": schedule.attrs["solve_seconds"],
                    "origin": instance.origin,
                }
            )
    if not rows:
        raise InputError("There is nothing to compare. Give at least one instance and algorithm.")
    return pd.DataFrame(rows).astype({"guarantee": float})


def _by_label(
    algorithms: Algorithm | Iterable[Algorithm] | Mapping[str, Algorithm],
) -> dict[str, Algorithm]:
    if isinstance(algorithms, Mapping):
        return dict(algorithms)
    labelled: dict[str, Algorithm] = {}
    for one in [algorithms] if isinstance(algorithms, str) or callable(algorithms) else algorithms:
        label = getattr(one, "__name__", type(one).__name__) if callable(one) else str(one)
        if labelled.setdefault(label, one) != one or (callable(one) and label in NAMES):
            raise InputError(
                f"Two algorithms are called {label}. Name them in a dict, such as {{'mine': f}}."
            )
    return labelled


def _run(
    function: Callable[[Instance], pd.DataFrame], label: str, instance: Instance
) -> pd.DataFrame:
    start = time.perf_counter()
    schedule = function(instance)
    seconds = time.perf_counter() - start
    if not isinstance(schedule, pd.DataFrame):
        raise InputError(f"{label} returned a {type(schedule).__name__}. Return a DataFrame.")
    schedule = schedule.copy()
    # A function that changes what `solve` gave it does not inherit the guarantee.
    schedule.attrs = {"guarantee": None, "timed_out": False, "solve_seconds": seconds}
    return schedule
