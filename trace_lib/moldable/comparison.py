"""How close each algorithm comes to the lower bound, and how long it takes."""

from collections.abc import Iterable

import pandas as pd

from trace_lib.errors import InputError
from trace_lib.moldable.bounds import lower_bound
from trace_lib.moldable.instance import Instance
from trace_lib.moldable.solving import ALGORITHMS, TIME_LIMIT, solve_all
from trace_lib.moldable.validation import validate


def compare(
    instances: Instance | Iterable[Instance],
    algorithms: Iterable[str] = ALGORITHMS,
    *,
    time_limit: float = TIME_LIMIT,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each instance and algorithm of `solve_all`. Every schedule is validated.

    `makespan_over_bound` divides by `lower_bound`, so it never understates the distance from the
    optimum. `guarantee` is the proven limit on makespan / optimum, and missing where there is
    none. `solve_seconds` is wall time, without reading, bounding or validating; the instances run
    one after another so as not to disturb it. Unless `timed_out`, it alone differs between runs.
    """
    wanted = [algorithms] if isinstance(algorithms, str) else list(algorithms)
    rows = []
    for instance in [instances] if isinstance(instances, Instance) else instances:
        schedules = solve_all(instance, wanted, time_limit=time_limit, seed=seed)
        bound = lower_bound(instance)
        for algorithm, schedule in schedules.items():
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
