"""Tables of a Borg trace: one question, one function, one tidy DataFrame.

Every table takes `store` (a `Store`, a path, a list of them, or None for the synthetic sample),
`cells` (default: all), `pool` (True for one set of rows with cell "all"; "year" to pool each
trace apart) and `engine`. Each has a `cell` and an `origin` column.
"""

from collections.abc import Callable

import pandas as pd

from trace_lib.borg.arrival_rates import arrivals
from trace_lib.borg.delays import scheduling_delay
from trace_lib.borg.heavy_tail import job_usage
from trace_lib.borg.hourly_load import load
from trace_lib.borg.job_locality import locality
from trace_lib.borg.machine_shapes import machines
from trace_lib.borg.outcomes import job_outcomes, task_outcomes
from trace_lib.borg.state_changes import slowdown_from_state_changes
from trace_lib.borg.task_slowdown import slowdown
from trace_lib.borg.terminations import job_terminations, success_probability, task_terminations
from trace_lib.borg.thesis import published
from trace_lib.borg.waste import resource_waste, time_waste

TABLES: dict[str, Callable[..., pd.DataFrame]] = {
    "slowdown": slowdown,
    "locality": locality,
    "machines": machines,
    "time_waste": time_waste,
    "resource_waste": resource_waste,
    "task_terminations": task_terminations,
    "job_terminations": job_terminations,
    "success_probability": success_probability,
    "task_outcomes": task_outcomes,
    "job_outcomes": job_outcomes,
    "load": load,
    "arrivals": arrivals,
    "scheduling_delay": scheduling_delay,
    "job_usage": job_usage,
}

__all__ = [
    "TABLES",
    "arrivals",
    "job_outcomes",
    "job_terminations",
    "job_usage",
    "load",
    "locality",
    "machines",
    "published",
    "resource_waste",
    "scheduling_delay",
    "slowdown",
    "slowdown_from_state_changes",
    "success_probability",
    "task_outcomes",
    "task_terminations",
    "time_waste",
]
