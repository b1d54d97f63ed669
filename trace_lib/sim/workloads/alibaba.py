"""Alibaba's traces: the `batch_task` table of 2018, and the pods and nodes of 2023."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, errors_at
from trace_lib.files import PathLike
from trace_lib.history.caveats import Caveat
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.tasks import earliest_starts, leave_out, numbers
from trace_lib.sim.workload import Workload
from trace_lib.sim.workloads.tables import grouped_by_job, read_table, with_others

FIELDS = (
    *("task_name", "instance_num", "job_name", "task_type", "status"),
    *("start_time", "end_time", "plan_cpu", "plan_mem"),
)
TASKS_2018 = tuple(name for name in FIELDS if name != "task_type")
_NUMERIC = ("instance_num", "start_time", "end_time", "plan_cpu", "plan_mem")
_TIMES = ("creation_time", "scheduled_time", "deletion_time")
_AMOUNTS = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
PODS_2023 = ("name", *_AMOUNTS, "pod_phase", *_TIMES)
_STATUSES = {"terminated", "running", "waiting", "failed", "ready", "cancelled", "interrupted"}
# J5_3_4 is task 5, which follows tasks 3 and 4. A suffix such as _Stg2 names no task.
_DAG_NAME = re.compile(r"[A-Za-z]*(\d+(?:_\d+)*)_*(?:Stg\d*_*)?", re.ASCII | re.IGNORECASE)


def is_row(cells: list[str], path: PathLike) -> bool:
    """Whether these cells are a row of the table, which Alibaba ships without a header."""
    if len(cells) == 8 and cells[5].lower() in _STATUSES and "".join(cells[:5]).isdecimal():
        raise InputError(
            f"{path}: this is Alibaba's batch_task table of 2017. It lacks run times and "
            "dependencies. Use the table of 2018, or CloudSimPy's jobs.csv, which is of 2017."
        )
    return len(cells) >= len(FIELDS) and not any(cells[9:]) and cells[4].lower() in _STATUSES


def from_2018(table: pd.DataFrame) -> Workload:
    values = np.array([numbers(table, x, may_be_empty=True, signed=True) for x in _NUMERIC])
    instances, start, end, cpu, memory = values
    memory[memory > 100] = np.nan  # the trace's mark for an unknown share
    job, names = (table[name].astype(str).tolist() for name in ("job_name", "task_name"))
    edges, unreadable, repeated, orphaned = _dependencies(job, names)
    latest_end = earliest_starts(np.nan_to_num(end), np.zeros(len(job)), edges)  # with ancestors'
    status = table["status"].astype(str).str.lower()
    faults = {
        "with a task that is not Terminated": status != "terminated",
        "with a missing value": np.isnan(values).any(axis=0),
        "with a time outside the trace": (start == 0) | (end == 0),
        "with a negative duration": end < start,
        "with a negative value or no instances": (values < 0).any(axis=0) | (instances == 0),
        "with a task name that cannot be read": unreadable,
        "with a repeated task": repeated,
        "with a missing parent": orphaned,
        "with a cycle": np.isnan(latest_end),
    }
    number = pd.factorize(table["job_name"])[0]
    sound, dropped = leave_out({why: np.bincount(number, rows) for why, rows in faults.items()})
    if not (kept := sound[number]).any():
        raise InputError(f"every job is left out, as those {' or '.join(dropped)}.")
    # A task "starts" when it is registered, and can work only once its parents have ended.
    ready = start.copy()
    np.fmax.at(ready, edges[:, 1], latest_end[edges[:, 0]])
    parents: list[tuple[str, ...]] = [()] * len(job)
    for parent, child in edges.tolist():
        parents[child] += (names[parent],)
    tasks = pd.DataFrame(
        {
            "job": job,
            "task": names,
            "submit": pd.Series(start, table.index).groupby(table["job_name"]).transform("min"),
            "duration": np.where(end > ready, end - ready, 1),
            "cpu": cpu / 100,
            "memory": memory / 100,
            "instances": instances,
            "parents": parents,
        }
    )
    tasks = with_others(tasks, table.drop(columns=["job_name", "task_name", *_NUMERIC]))
    early = Caveat("model", "1 s for tasks that ended before a parent")
    caveats = [early] if (end < ready)[kept].any() else []
    return Workload(grouped_by_job(tasks[kept]), dropped=dropped, caveats=caveats)


def _dependencies(jobs: list[str], names: list[str]) -> tuple[np.ndarray, ...]:
    """The (parent, child) rows, and which names are unreadable, repeated or lack a parent."""
    unreadable, repeated, orphaned = np.zeros((3, len(names)), bool)
    row_of: dict[tuple[str, str], int] = {}
    wanted = []
    for row, (job, name) in enumerate(zip(jobs, names, strict=True)):
        own = name
        if match := _DAG_NAME.fullmatch(name):
            own, *parents = (number.lstrip("0") for number in match[1].split("_"))
            wanted += [(job, parent, row) for parent in parents]
        else:
            unreadable[row] = not (name.lower().startswith("task_") or name.isalpha())
        repeated[row] = row_of.setdefault((job, own), row) != row
    pairs = [(row_of.get((job, parent), -1), row) for job, parent, row in wanted]
    edges = np.array(pairs, np.int64).reshape(-1, 2)
    orphaned[edges[edges[:, 0] < 0, 1]] = True
    return edges[edges[:, 0] >= 0], unreadable, repeated, orphaned


def from_2023(table: pd.DataFrame) -> Workload:
    """In CPUs, GiB and GPUs."""
    created, scheduled, deleted = (numbers(table, name, may_be_empty=True) for name in _TIMES)
    cpu, memory, gpus, share = (numbers(table, name) for name in _AMOUNTS)
    tasks = pd.DataFrame(
        {
            "job": table["name"],
            "submit": created,
            "duration": deleted - scheduled,
            "cpu": cpu / 1000,
            "memory": memory / 1024,
            "gpu": gpus * share / 1000,
            "recorded_wait": scheduled - created,
        }
    )
    tasks = with_others(tasks, table.drop(columns=["name", *_AMOUNTS, *_TIMES]))
    ran, dropped = leave_out({"that never ran": ~(tasks["duration"] > 0)})
    return Workload(tasks[ran].rename(columns={"gpu_spec": "constraint"}), dropped=dropped)


def read_nodes(nodes: PathLike | None, pods: PathLike) -> Cluster:
    """The nodes of 2023, by default from beside the pods. Their GPU models are their features."""
    name = "openb_node_list_all_node.csv"
    path = nodes or min(Path(pods).parent.glob(f"{name}*"), default=None)
    if path is None:
        raise InputError(f"{pods}: its folder has no {name}. Give that file as `nodes`.")
    table = read_table(path, ("sn", "cpu_milli", "memory_mib", "gpu", "model"))
    with errors_at(path):
        cpu, memory, gpu = (numbers(table, x) for x in ("cpu_milli", "memory_mib", "gpu"))
        labels = {"names": table["sn"], "features": table["model"].fillna("").astype(str)}
        return Cluster(cpu=cpu / 1000, memory=memory / 1024, gpu=gpu, **labels)
