"""HEFT: take the tasks in order of priority, and append each where it ends first."""

import numpy as np

from trace_lib.moldable.instance import Instance, Ints
from trace_lib.moldable.schedules import Block, Plan

PRIORITIES = ("lpt", "spt", "ratio")


def heft(instance: Instance, priority: str | None, sequential: bool, compat: bool = False) -> Plan:
    """A CPU task gets one core if `sequential`, else all. No priority means task order."""
    width = 1 if sequential else instance.cores
    # A lane is what one task occupies. The CPU's come first, so `argmin` breaks ties their way.
    cpu_lanes = instance.cores // width
    device = np.repeat([0, 1], [cpu_lanes, min(instance.gpus, instance.tasks)])
    times = np.column_stack([instance.cpu_times[:, width - 1], instance._on_gpu])
    free_at, blocks = np.zeros(len(device)), []
    for task in _order(instance, priority, one_core_key=sequential and not compat).tolist():
        ends = free_at + times[task].take(device)
        lane = int(ends.argmin())
        start, end = free_at.item(lane), ends.item(lane)
        free_at[lane] = end
        if lane < cpu_lanes:
            blocks.append(Block(task, "cpu", lane, width, start, end))
        else:
            blocks.append(Block(task, "gpu", lane - cpu_lanes, 1, start, end))
    return Plan(blocks)


def _order(instance: Instance, priority: str | None, one_core_key: bool) -> Ints:
    if priority is None:
        return np.arange(instance.tasks)
    on_cpu = instance.cpu_times[:, 0] if one_core_key else instance.cpu_times.min(axis=1)
    if priority == "ratio":
        return np.argsort(-on_cpu / instance._on_gpu, kind="stable")
    longest_first = np.argsort(-np.minimum(on_cpu, instance._on_gpu), kind="stable")
    return longest_first if priority == "lpt" else longest_first[::-1]
