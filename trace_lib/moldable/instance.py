"""The problem: how long each task takes on 1 to m cores, and on a GPU, and its bounds."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trace_lib.errors import InputError, check_choice, check_count
from trace_lib.history.caveats import ORIGINS_OPENED

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

MAX_TASKS = 1_000_000
MAX_UNITS = 100_000
MAX_CPU_TIMES = 100_000_000
# Within this range no sum, product or ratio of times overflows.
MIN_TIME, MAX_TIME = 1e-100, 1e100
# Relative differences below this are taken for rounding.
ROUNDING = 1e-9
_PRECISION = 1e-10  # of the lower bound
# Rounding in a sum must never rule out a makespan that some schedule reaches.
_SLACK = 1 + 1e-13


class Instance:
    """Independent tasks, numbered from 1, and the machine that runs them.

    `cpu_times[j][q - 1]` is the time of task j + 1 on q cores, so the rows' length is the number
    of cores. `gpu_times[j]` is its time on one GPU, and may be left out when `gpus` is 0. Times
    are in any one unit, which schedules and bounds then share. Both are kept as read-only arrays.
    `origin` is "real" or "synthetic"; figures of a synthetic instance say so.
    """

    def __init__(
        self,
        cpu_times: Sequence[Sequence[float]] | NDArray[Any],
        gpu_times: Sequence[float] | NDArray[Any] | None = None,
        *,
        gpus: int,
        name: str = "",
        origin: str = "real",
    ) -> None:
        check_choice("origin", origin, ("real", "synthetic"))
        ORIGINS_OPENED.update({origin} & {"synthetic"})
        if hasattr(cpu_times, "columns"):  # a DataFrame iterates over its labels
            cpu_times = np.asarray(cpu_times)
        try:
            self.tasks, self.cores = len(cpu_times), len(next(iter(cpu_times), ()))
        except TypeError:
            raise InputError("cpu_times must hold one list of times for each task.") from None
        check_size(self.tasks, self.cores, gpus)
        self.gpus, self.name, self.origin = int(gpus), name, origin
        self.cpu_times, self.gpu_times = checked_times(cpu_times, self.cores, "CPU"), None
        if gpus or gpu_times is not None:
            if gpu_times is None or not _is_list(gpu_times) or len(gpu_times) != self.tasks:
                raise InputError(f"Give a list of {self.tasks} GPU times, one for each task.")
            self.gpu_times = checked_times(gpu_times, 1, "GPU")[:, 0]
        # The algorithms take a machine without a GPU for one on which it takes for ever.
        self._on_gpu: Floats = np.asarray(self.gpu_times) if gpus else np.full(self.tasks, np.inf)
        self._shortest: Floats = np.minimum(self.cpu_times.min(axis=1), self._on_gpu)

    def __repr__(self) -> str:
        return (
            f"<Instance {self.name!r}: tasks={self.tasks}, cores={self.cores}, gpus={self.gpus}, "
            f"{self.origin}>"
        )


def check_size(tasks: int, cores: int, gpus: int) -> None:
    """Refuse an impossible or oversized instance before any memory is spent on it."""
    check_count("The number of tasks (n)", tasks, 1, MAX_TASKS)
    check_count("The number of cores (m)", cores, 1, MAX_UNITS)
    check_count("The number of GPUs (k)", gpus, 0, MAX_UNITS)
    check_count("The number of CPU times (n x m)", int(tasks) * int(cores), 1, MAX_CPU_TIMES)


def checked_times(rows: Any, width: int, device: str) -> Floats:
    """[task, width], read-only. A time may be a text, and a lone one need not be in a list."""
    times = np.empty((len(rows), width))
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "fiu" and rows.size == times.size:
        times[:] = rows.reshape(times.shape)
    else:
        for task, row in enumerate(rows):
            if len(entries := row if _is_list(row) else [row]) != width:
                raise InputError(
                    f"Task t{task + 1} needs {width} {device} times, but has {reprlib.repr(row)}. "
                    "Separate them with commas, and write decimals with a point."
                )
            times[task] = list(map(number, entries))
    for task, column in np.argwhere(~((times >= MIN_TIME) & (times <= MAX_TIME))):
        raise InputError(
            f"Task t{task + 1}: {device} time number {column + 1} must be a positive number, from "
            f"{MIN_TIME:g} to {MAX_TIME:g}."
        )
    times.flags.writeable = False
    return times


def number(value: Any) -> float:
    """What a number or a text spells, and NaN for anything else."""
    try:
        return np.nan if isinstance(value, bool | np.bool_) else float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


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
    shortest, work = instance._shortest, cpu_work(instance)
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
    on_gpu = instance._on_gpu
    gpu_only, cpu_only = np.isinf(least), on_gpu > deadline
    room = instance.gpus * deadline * _SLACK - on_gpu[gpu_only].sum()
    if room < 0:
        return False
    either = np.flatnonzero(~gpu_only & ~cpu_only)
    either = either[np.argsort(-least[either] / on_gpu[either])]
    share_left = np.clip((on_gpu[either].cumsum() - room) / on_gpu[either], 0, 1)
    left = least[cpu_only].sum() + (share_left * least[either]).sum()
    return bool(left <= instance.cores * deadline * _SLACK)
