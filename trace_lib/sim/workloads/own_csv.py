"""The library's own CSV, whose columns are those of `Workload.tasks`."""

import json

import pandas as pd

from trace_lib.files import csv_text
from trace_lib.sim.task_table import NEVER_EMPTY
from trace_lib.sim.workload import Workload
from trace_lib.sim.workloads import columns

_ORIGINS = ("synthetic", "simulated", "real")


def workload(table: pd.DataFrame) -> tuple[Workload, list[str]]:
    """The workload in a table of text, and notes for the user."""
    # `csv_text` puts an apostrophe before text that a spreadsheet would run.
    table = table.apply(lambda texts: texts.str.replace(r"^'([=+@-])", r"\1", regex=True))
    tasks = columns.task_columns(table, {name: name for name in ("job", "task", *NEVER_EMPTY)})
    if "parents" in table:
        named = "task" in tasks and tasks["task"].dtype.kind != "i"
        tasks["parents"] = [_parents(cell, named) for cell in table["parents"]]
        rule = 'empty or a list of tasks, such as [1, 2] or ["map", "sort"]'
        columns.require(table["parents"], tasks["parents"].notna(), rule)
    origins = {text.lower() for text in table.get("origin", ())} or {"real"}
    labelled = origins <= set(_ORIGINS)
    tasks = columns.with_other_columns(tasks, table, ["origin"] if labelled else [])
    origin = min(origins, key=_ORIGINS.index) if labelled else "real"
    return Workload(tasks[[name for name in table if name in tasks]], origin=origin), []


def text(workload: Workload) -> str:
    """The workload as CSV. Parents are JSON lists, and `origin` marks work that is not real."""
    tasks = workload.tasks
    if "parents" in tasks:
        tasks["parents"] = [
            json.dumps(pd.Series(parents, dtype=object).dropna().tolist(), default=int)
            for parents in tasks["parents"]
        ]
    if workload.origin != "real":
        tasks["origin"] = workload.origin
    return csv_text(tasks)


def _parents(cell: str, named: bool) -> tuple[object, ...] | None:
    try:
        parents = json.loads(cell or "[]")
    except (ValueError, RecursionError):
        return None
    if not isinstance(parents, list) or not all(isinstance(x, int | str) for x in parents):
        return None
    return tuple(str(x) if named else int(x) if str(x).isdecimal() else x for x in parents)
