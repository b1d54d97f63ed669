"""What the algorithms ask of an instance's times, for all tasks at once."""

import numpy as np

from trace_lib.moldable.instance import ROUNDING, Floats, Instance, Ints


def gpu_times(instance: Instance) -> Floats:
    """Each task's GPU time, which is infinite on a machine without a GPU."""
    if instance.gpu_times is None or not instance.gpus:
        return np.full(instance.tasks, np.inf)
    return instance.gpu_times


def shortest_times(instance: Instance) -> Floats:
    """Each task's time with the whole machine to choose from."""
    shortest: Floats = np.minimum(instance.cpu_times.min(axis=1), gpu_times(instance))
    return shortest


def cpu_work(instance: Instance) -> Floats:
    """Cores x time, for every task and core count."""
    return instance.cpu_times * np.arange(1, instance.cores + 1)


def fewest_cores(instance: Instance, deadline: float) -> tuple[Ints, Floats]:
    """The fewest cores on which each task meets the deadline, and its time on them.

    The time is infinite where no core count does, and the count then means nothing.
    """
    column = (instance.cpu_times <= deadline).argmax(axis=1)
    time = instance.cpu_times[np.arange(instance.tasks), column]
    return column + 1, np.where(time <= deadline, time, np.inf)


def first_not_monotone(instance: Instance) -> str:
    """Describe the first task that more cores slow down or save work for, or return ""."""
    times, work = instance.cpu_times, cpu_work(instance)
    slower = times[:, 1:] > times[:, :-1] * (1 + ROUNDING)
    faults = slower | (work[:, 1:] < work[:, :-1] * (1 - ROUNDING))
    if not faults.any():
        return ""
    task, column = np.unravel_index(faults.argmax(), faults.shape)
    fault = "takes longer" if slower[task, column] else "does less work (cores x time)"
    return f"t{task + 1} {fault} on {column + 2} cores than on {column + 1}"
