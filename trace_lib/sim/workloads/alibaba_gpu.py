"""Alibaba's GPU trace of 2023: a list of pods, and one of nodes."""

from pathlib import Path

import pandas as pd

from trace_lib.errors import InputError, errors_at
from trace_lib.files import PathLike
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.workload import Workload
from trace_lib.sim.workloads import columns

_TIMES = ("creation_time", "scheduled_time", "deletion_time")
_AMOUNTS = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
REQUIRED = ("name", *_AMOUNTS, "pod_phase", *_TIMES)


def workload(table: pd.DataFrame) -> tuple[Workload, list[str]]:
    """The workload in a table of text, in CPUs, GiB and GPUs, and notes for the user."""
    created, scheduled, deleted = (columns.numbers(table[x], may_be_empty=True) for x in _TIMES)
    cpu, memory, gpus, share = (columns.numbers(table[name]) for name in _AMOUNTS)
    tasks = pd.DataFrame(
        {
            "job": columns.identifiers(table["name"]),
            "submit": created,
            "duration": deleted - scheduled,
            "cpu": cpu / 1000,
            "memory": memory / 1024,
            "gpu": gpus * share / 1000,
            "recorded_wait": scheduled - created,
        }
    )
    tasks = columns.with_other_columns(tasks, table, ("name", *_AMOUNTS, *_TIMES))
    ran = tasks["duration"] > 0
    dropped = {} if ran.all() else {"that never ran": int((~ran).sum())}
    return Workload(tasks[ran].rename(columns={"gpu_spec": "constraint"}), dropped=dropped), []


def node_list_beside(pods: PathLike) -> Path:
    for nodes in sorted(Path(pods).parent.glob("openb_node_list_all_node.csv*")):
        return nodes
    raise InputError(
        f"{pods}: its folder has no openb_node_list_all_node.csv. Give that file as `nodes`."
    )


def cluster(path: PathLike) -> Cluster:
    """The nodes, whose GPU models are their features."""
    table = columns.read_table(path, ("sn", "cpu_milli", "memory_mib", "gpu", "model"))
    with errors_at(path):
        cpu, memory, gpu = (columns.numbers(table[x]) for x in ("cpu_milli", "memory_mib", "gpu"))
        labels = {"names": table["sn"], "features": table["model"]}
        return Cluster(cpu=cpu / 1000, memory=memory / 1024, gpu=gpu, **labels)
