"""Seeded random instances whose tasks follow Amdahl's law."""

from collections.abc import Sequence

import numpy as np

from trace_lib.errors import InputError, check_count, check_number
from trace_lib.moldable.instance import Floats, Instance, check_size

_MAX_REDRAWS = 2_000


def generate_instance(
    tasks: int,
    cores: int,
    gpus: int,
    *,
    seed: int = 0,
    time_range: tuple[float, float] = (10, 100),
    time_beta: tuple[float, float] = (3, 5),
    serial_range: tuple[float, float] = (0, 0.5),
    gpu_factor_mean: float = 0.5,
    gpu_factor_sd: float = 0.5,
    gpu_factor_range: tuple[float, float] = (0.1, 1.5),
) -> Instance:
    """A synthetic, monotone instance in which a task takes s (f + (1 - f) / q) on q cores.

    s follows a Beta(`time_beta`) law stretched over `time_range`; (1, 1) makes it uniform. f is
    uniform on `serial_range`. The GPU time is the time on all cores, multiplied by a normal factor
    that is drawn again until it lies in `gpu_factor_range`. For a given seed and number of tasks,
    s, f and the factor are the same on every machine.

    Parameters
    ----------
    tasks, cores, gpus
        The size of the instance.
    seed
        Another seed gives other tasks.

    Examples
    --------
    >>> from trace_lib import moldable
    >>> instance = moldable.generate_instance(20, 8, 2, seed=1)
    """
    check_size(tasks, cores, gpus)
    check_count("The seed", seed, 0)
    _check_pair("time_range", time_range)
    _check_pair("serial_range", serial_range, most=1)
    _check_pair("gpu_factor_range", gpu_factor_range)
    _check_pair("time_beta", sorted(time_beta), least=1e-9)
    check_number("gpu_factor_sd", gpu_factor_sd, 0)

    random = np.random.default_rng(seed)
    shortest, longest = time_range
    one_core = shortest + (longest - shortest) * random.beta(*time_beta, size=(tasks, 1))
    serial = random.uniform(*serial_range, size=(tasks, 1))
    factor = _truncated_normal(random, gpu_factor_mean, gpu_factor_sd, gpu_factor_range, tasks)
    cpu_times = one_core * (serial + (1 - serial) / np.arange(1, cores + 1))
    name = f"synthetic_n{tasks}_m{cores}_k{gpus}_i{seed}"
    return Instance(cpu_times, factor * cpu_times[:, -1], gpus=gpus, name=name, origin="synthetic")


def _check_pair(name: str, pair: Sequence[float], least: float = 0, most: float = 1e100) -> None:
    if len(pair) != 2 or not least <= pair[0] <= pair[1] <= most:
        raise InputError(f"{name} is {pair!r}. Give (low, high), from {least:g} to {most:g}.")


def _truncated_normal(
    random: np.random.Generator, mean: float, sd: float, ends: tuple[float, float], size: int
) -> Floats:
    values = np.empty(size)
    pending = np.arange(size)
    for _ in range(_MAX_REDRAWS):
        values[pending] = drawn = random.normal(mean, sd, len(pending))
        pending = pending[~((ends[0] <= drawn) & (drawn <= ends[1]))]
        if not len(pending):
            return values
    raise InputError(
        f"A normal law of mean {mean} and deviation {sd} hardly ever falls in gpu_factor_range "
        f"{ends}. Widen the range, or move the mean into it."
    )
