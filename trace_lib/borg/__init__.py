"""Tables of a trace or a job log: one question, one function, one tidy DataFrame.

Every table has a `cell` and an `origin` column, and takes `store`, `by`, `where`, `ci`, `seed`,
`cells`, `pool`, `compat` and `engine`, which its own `help` describes. `by="cell"` groups by
nothing more, and None or an empty list gives the table's default.

A table's `attrs` record its selection, the limits of its data, and the totals of what it left out.
"""

from trace_lib.borg.arrivals import arrivals
from trace_lib.borg.backtest import Backtest
from trace_lib.borg.catalogue import TABLES
from trace_lib.borg.concentration import concentration
from trace_lib.borg.eviction_causes import eviction_causes
from trace_lib.borg.job_cycle import job_cycle
from trace_lib.borg.job_features import job_features
from trace_lib.borg.job_usage import job_usage
from trace_lib.borg.load import load
from trace_lib.borg.locality import locality
from trace_lib.borg.machine_availability import machine_availability
from trace_lib.borg.machines import machines
from trace_lib.borg.outcomes import job_outcomes, task_outcomes
from trace_lib.borg.resource_waste import resource_waste
from trace_lib.borg.scheduling_delay import scheduling_delay
from trace_lib.borg.slowdown import slowdown
from trace_lib.borg.state_changes import slowdown_from_state_changes
from trace_lib.borg.terminations import job_terminations, success_probability, task_terminations
from trace_lib.borg.thesis import published
from trace_lib.borg.time_to_termination import time_to_termination
from trace_lib.borg.time_waste import time_waste
from trace_lib.borg.top_jobs import top_jobs
from trace_lib.borg.totals import totals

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
]
