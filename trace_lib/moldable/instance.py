"""The problem: how long each task takes on 1 to m cores, and on a GPU."""

import reprlib
from collections.abc import Sequence
from numbers import Real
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
        self.cpu_times = _checked_cpu_times(cpu_times, self.cores)
        if gpu_times is None and gpus:
            raise InputError("There are GPUs but no GPU times. Give one for each task.")
        self.gpu_times = None if gpu_times is None else _checked_gpu_times(gpu_times, self.tasks)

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


def check_row(task: int, times: Any, cores: int) -> None:
    """Raise `InputError` unless `times` is a list with an entry for each core count."""
    if not _is_list(times) or len(times) != cores:
        found = len(times) if _is_list(times) else f"only {reprlib.repr(times)}"
        raise InputError(
            f"Task t{task} needs a list of {cores} CPU times, one for each core count, but has "
            f"{found}. Separate them with commas, and write decimals with a point."
        )


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def _checked_cpu_times(rows: Any, cores: int) -> Floats:
    is_matrix = isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype.kind in "fiu"
    if not (is_matrix and _in_range(np.asarray(rows))):
        for task, row in enumerate(rows, 1):
            check_row(task, row, cores)
            _check_times(row, f"Task t{task}: its time on {{}} of the cores")
    return _read_only(rows)


def _checked_gpu_times(times: Any, tasks: int) -> Floats:
    if not _is_list(times) or len(times) > tasks:
        raise InputError(f"gpu_times must be a list of {tasks} times, one for each task.")
    if len(times) < tasks:
        raise InputError(f"Task t{len(times) + 1} has no GPU time. Give one for each task.")
    _check_times(times, "Task t{}: its GPU time")
    return _read_only(times)


def _check_times(times: Any, name: str) -> None:
    """Refuse the first entry that is no time. Its place, from 1, fills the gap in `name`."""
    if set(map(type, times)) <= {float, np.float64} and _in_range(np.asarray(times)):
        return
    for place, entry in enumerate(times, 1):
        time: Any = entry.item() if isinstance(entry, np.generic) else entry
        is_number = isinstance(time, Real) and not isinstance(time, bool)
        if not (is_number and MIN_TIME <= time <= MAX_TIME):
            raise InputError(
                f"{name.format(place)} is {reprlib.repr(time)}. "
                f"A time must be a positive finite number, from {MIN_TIME:g} to {MAX_TIME:g}."
            )


def _in_range(times: NDArray[Any]) -> bool:
    return float(times.min()) >= MIN_TIME and float(times.max()) <= MAX_TIME


def _read_only(times: Any) -> Floats:
    copy = np.array(times, dtype=float, order="C")
    copy.flags.writeable = False
    return copy
