"""What an instance's times allow: a makespan that no schedule can beat, and the guarantees."""

import numpy as np

from trace_lib.moldable.instance import ROUNDING, Floats, Instance

_PRECISION = 1e-10
# Rounding in a sum must never rule out a makespan that some schedule reaches.
_SLACK = 1 + 1e-13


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


def lower_bound(instance: Instance) -> float:
    """A lower bound on the optimal makespan, in the instance's time unit.

    It is the shortest deadline that every task can meet somewhere and within which the work fits,
    if tasks may be split between the cores and the GPUs. A task's CPU work is the least among the
    core counts that meet the deadline, so the bound holds for times that are not monotone too.

    Parameters
    ----------
    instance
        The tasks and the machine.

    Examples
    --------
    >>> from trace_lib import moldable
    >>> instance = moldable.Instance([[4, 3], [4, 3]], gpus=0)
    >>> round(moldable.lower_bound(instance), 6)
    4.0
    """
    shortest, work = shortest_times(instance), cpu_work(instance)
    low, high = float(shortest.max()), float(shortest.sum())
    if _work_fits(instance, work, low):
        return low
    while high > low * (1 + _PRECISION):
        middle = (low + high) / 2
        if _work_fits(instance, work, middle):
            high = middle
        else:
            low = middle
    return low


def _work_fits(instance: Instance, work: Floats, deadline: float) -> bool:
    least = work.min(axis=1, where=instance.cpu_times <= deadline, initial=np.inf)
    on_gpu = gpu_times(instance)
    gpu_only, cpu_only = np.isinf(least), on_gpu > deadline
    room = instance.gpus * deadline * _SLACK - on_gpu[gpu_only].sum()
    if room < 0:
        return False
    either = np.flatnonzero(~gpu_only & ~cpu_only)
    either = either[np.argsort(-least[either] / on_gpu[either])]
    share_left = np.clip((on_gpu[either].cumsum() - room) / on_gpu[either], 0, 1)
    left = least[cpu_only].sum() + (share_left * least[either]).sum()
    return bool(left <= instance.cores * deadline * _SLACK)
