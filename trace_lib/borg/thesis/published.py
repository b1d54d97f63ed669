"""The few figures from the thesis that the notebooks can show beside a user's own.

Source: Maggioni, "Understanding and Comparing Unsuccessful Executions in Large
Datacenters", USI, 2021, as drafted in https://git.maggioni.xyz/maggicl/bachelorThesis. Each
table's `source` names the commit. The final text may differ.
"""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from trace_lib.errors import check_choice
from trace_lib.history.caveats import Caveat, concat_tables

# Group, percent finished, mean slowdown.
_SLOWDOWN_2011 = [
    *[(0, 53.80, 3.37), (1, 67.44, 2.58), (2, 90.78, 1.15), (3, 95.62, 3.39), (4, 78.05, 1.69)],
    *[(5, 100, 1), (6, 77.99, 1.02), (8, 45.48, 1.01), (9, 23.35, 1.07)],
]
_SLOWDOWN_2019 = [
    *[("free", 42.85, 1.15), ("batch", 11.06, 7.84), ("mid", 2.71, 2.55)],
    *[("production", 13.54, 6.68), ("monitoring", 2.74, 2.05)],
]
# CPU, memory, percent of machines.
_MACHINES_2011 = [
    *[(0.5, 0.5, 53.47), (0.5, 0.25, 30.74), (0.5, 0.75, 7.95), (1, 1, 6.32), (0.25, 0.25, 0.99)],
]
# CPU, memory, ADD and UPDATE events. The thesis calls these counts machines.
_MACHINE_EVENTS_2019 = [
    *[(1, 0.5, 124_234), (0.591797, 0.333496, 103_013), (0.259277, 0.166748, 78_078)],
    *[(0.708984, 0.333496, 55_801), (0.386719, 0.333496, 36_237)],
]
_ALL_MACHINE_EVENTS_2019 = 532_510
# Outcome, mean terminations per task.
_TERMINATIONS_2011 = [("EVICT", 2.372), ("FAIL", 3.130)]
_TERMINATIONS_2019 = [("EVICT", 78.710), ("FAIL", 24.962), ("KILL", 8.763)]
# Percent of tasks that finish after 0, 1, 2... evictions.
_SUCCESS_2019 = [19.70, 15.94, 1.94, 1.67, 0.35, 0.00]


def published(
    table: str, *, by: str = "priority", beside: pd.DataFrame | None = None
) -> pd.DataFrame:
    """What the thesis printed for a table, in that table's columns, with a `source` column.

    `table` is "slowdown" (2011 `by` "priority", 2019 by "tier"), "machines", "task_terminations"
    or "success_probability". Rows have the cell "thesis 2011" or "thesis 2019" and the origin
    "published". They describe whole traces, with 2019's eight cells pooled: an excerpt, a sample
    or synthetic data has no reason to match them. The 2019 machine figures count events, not
    machines, so they are under `events` and `event_share`.

    Parameters
    ----------
    table
        The table's name.
    by
        The grouping of the slowdown table, which also chooses the trace.
    beside
        A table of your own, whose rows come first. The thesis's rules are those of `compat=True`.

    Examples
    --------
    >>> from trace_lib import borg
    >>> theirs = borg.published("slowdown", by="tier")
    """
    check_choice("grouping", by, ("priority", "tier"))
    year, slowdowns = (2011, _SLOWDOWN_2011) if by == "priority" else (2019, _SLOWDOWN_2019)
    tables = {
        "slowdown": [
            _rows(year, "a25e6b01", f"{by} finished_share mean_slowdown", slowdowns, percent=1)
        ],
        "machines": [
            _rows(2011, "828b05a6", "cpu memory machine_share", _MACHINES_2011, percent=2),
            _rows(2019, "828b05a6", "cpu memory events", _MACHINE_EVENTS_2019).assign(
                event_share=lambda rows: rows["events"] / _ALL_MACHINE_EVENTS_2019
            ),
        ],
        "task_terminations": [
            _rows(2011, "d7071adb", "outcome mean_terminations", _TERMINATIONS_2011),
            _rows(2019, "d7071adb", "outcome mean_terminations", _TERMINATIONS_2019),
        ],
        "success_probability": [
            _rows(
                2019, "a9c90c14", "count success_share", enumerate(_SUCCESS_2019), percent=1
            ).assign(event="EVICT")
        ],
    }
    check_choice("published table", table, tables)
    rows = pd.concat(tables[table], ignore_index=True)
    rows = rows[[*rows.columns.drop(["origin", "source"]), "origin", "source"]]
    cited = "whole trace (Maggioni, USI, 2021, draft)"
    rows.attrs = {"caveats": [Caveat("source", cited, cell) for cell in rows["cell"].unique()]}
    return rows if beside is None else concat_tables([beside, rows])


def _rows(
    year: int, commit: str, columns: str, values: Iterable[Any], percent: int | None = None
) -> pd.DataFrame:
    """`percent` is the position of a column that the thesis gives in percent."""
    rows = pd.DataFrame(values, columns=columns.split())
    if percent is not None:
        rows[rows.columns[percent]] = (rows.iloc[:, percent] / 100).round(4)
    rows.insert(0, "cell", f"thesis {year}")
    return rows.assign(origin="published", source=f"Maggioni (USI, 2021), draft {commit}")
