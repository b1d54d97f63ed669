"""A cluster scheduling simulator: workloads in, schedules and their measures out."""

from importlib import import_module
from types import ModuleType

from trace_lib.sim.bounds import makespan_bound, offered_load
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.comparison import compare, paired_differences
from trace_lib.sim.generator import generate_workload
from trace_lib.sim.policies import POLICIES, View
from trace_lib.sim.readers import read_workload
from trace_lib.sim.replay_tables import replay_summary, replay_timeline
from trace_lib.sim.replaying import Replay, replay
from trace_lib.sim.results import Run
from trace_lib.sim.simulation import simulate
from trace_lib.sim.store_writing import write_store
from trace_lib.sim.validation import validate
from trace_lib.sim.workload import Workload

__all__ = [
    "POLICIES",
    "Cluster",
    "Replay",
    "Run",
    "View",
    "Workload",
    "compare",
    "generate_workload",
    "makespan_bound",
    "offered_load",
    "paired_differences",
    "read_workload",
    "replay",
    "replay_summary",
    "replay_timeline",
    "simulate",
    "validate",
    "write_store",
]


def __getattr__(name: str) -> ModuleType:
    if name != "learning":  # loaded on first use, since it brings in Numba
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.learning")
