"""Tables of a trace or a job log: one question, one function, one tidy DataFrame.

Every table has a `cell` and an `origin` column. Its `attrs` hold its `caveats`, and the totals of
what it `left_out`. All of them take these arguments:

store
    A `Store`, a path, a list of them, or None for the synthetic sample. A dict of them, such as
    {"all": trace, "calm": calm}, gives their rows side by side, with a column `selection`.
by
    An attribute such as "user" or "tier", or a list of them. Each adds a column. "cell" groups by
    nothing more. In a job log without tiers, its partition or queue stands in for "tier".
where
    An SQL condition on the attributes, or a list of them, as for `Store.where`.
ci, resample, seed
    A level such as 0.95 adds `<column>_low` and `<column>_high` to each mean and share. Each "job",
    or each "user", is taken to be independent. A value that rests on fewer than ten gets none.
cells
    The cells to read. The default is all.
pool
    True gives one set of rows, with cell "all". "year" pools each trace apart.
compat
    Follow the thesis's rules: the outcome is the last termination whatever follows it, and
    slowdown sums all of a task's attempts.
partial
    Take what there is, where a number would else be empty or refused. A caveat then says so.
engine
    Where the work runs: an `Engine`, or "local", "dask", "mpi" or "spark".
"""

from collections.abc import Callable
from difflib import get_close_matches
from types import ModuleType
from typing import Any

from trace_lib.borg.eviction_causes import eviction_causes
from trace_lib.borg.inequality import concentration, job_usage
from trace_lib.borg.job_cycle import job_cycle
from trace_lib.borg.load import arrivals, load
from trace_lib.borg.machines import machine_availability, machines
from trace_lib.borg.outcomes import job_outcomes, locality, task_outcomes
from trace_lib.borg.prediction.backtest import Backtest
from trace_lib.borg.prediction.features import job_features
from trace_lib.borg.slowdown import slowdown
from trace_lib.borg.terminations import job_terminations, success_probability, task_terminations
from trace_lib.borg.thesis.published import published
from trace_lib.borg.thesis.state_changes import slowdown_from_state_changes
from trace_lib.borg.time_to_termination import time_to_termination
from trace_lib.borg.totals import top_jobs, totals
from trace_lib.borg.waits import scheduling_delay, wait_causes
from trace_lib.borg.waste import resource_waste, time_waste

__all__ = [
    "TABLES",
    "Backtest",
    "arrivals",
    "concentration",
    "eviction_causes",
    "job_cycle",
    "job_features",
    "job_outcomes",
    "job_terminations",
    "job_usage",
    "load",
    "locality",
    "machine_availability",
    "machines",
    "published",
    "resource_waste",
    "scheduling_delay",
    "slowdown",
    "slowdown_from_state_changes",
    "success_probability",
    "task_outcomes",
    "task_terminations",
    "time_to_termination",
    "time_waste",
    "top_jobs",
    "totals",
    "wait_causes",
]
# The functions that take a store, by name.
TABLES: dict[str, Callable[..., Any]] = {
    name: value for name, value in globals().items() if hasattr(value, "__signature__")
}

# A module such as `outcomes` would pass for a table.
for _name in [name for name, value in globals().items() if isinstance(value, ModuleType)]:
    del globals()[_name]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> None:
    nearest = " or ".join(get_close_matches(name, __all__, cutoff=0.5))
    raise AttributeError(f"borg has no {name!r}." + f" Did you mean {nearest}?" * bool(nearest))
