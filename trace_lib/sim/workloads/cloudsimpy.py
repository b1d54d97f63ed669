"""CloudSimPy's CSV: a row per task. A job is submitted at the time in its last row."""

import pandas as pd

from trace_lib.sim.workload import Workload
from trace_lib.sim.workloads import columns

_OUR_NAMES = {
    "job_id": "job",
    "task_id": "task",
    "submit_time": "submit",
    "duration": "duration",
    "cpu": "cpu",
    "memory": "memory",
    "instances_num": "instances",
    "disk": "disk",
}
REQUIRED = tuple(name for name in _OUR_NAMES if name != "disk")


def workload(table: pd.DataFrame) -> tuple[Workload, list[str]]:
    """The workload in a table of text, and notes for the user."""
    tasks = columns.task_columns(table, _OUR_NAMES)
    columns.require(table["task_id"], ~tasks.duplicated(["job", "task"]), "unique within its job")
    tasks["submit"] = tasks.groupby("job")["submit"].transform("last")
    tasks = columns.with_other_columns(tasks, table, _OUR_NAMES)
    return Workload(columns.grouped_by_job(tasks)), []
