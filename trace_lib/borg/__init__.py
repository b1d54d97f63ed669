"""Tables of a Borg trace: one question, one function, one tidy DataFrame.

Every table takes `store` (a `Store`, a path, a list of them, or None for the synthetic sample),
`cells` (default: all), `pool` (True for one set of rows with cell "all"; "year" to pool each
trace apart) and `engine`. Each has a `cell` and an `origin` column.
"""

from collections.abc import Callable

import pandas as pd

from trace_lib.borg.job_locality import locality
from trace_lib.borg.state_changes import slowdown_from_state_changes
from trace_lib.borg.task_slowdown import slowdown

TABLES: dict[str, Callable[..., pd.DataFrame]] = {
    table.__name__: table for table in (slowdown, locality)
}

__all__ = ["TABLES", "locality", "slowdown", "slowdown_from_state_changes"]
