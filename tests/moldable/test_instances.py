import math

import numpy as np
import pandas as pd
import pytest

from trace_lib import InputError
from trace_lib.moldable import Instance, generate_instance
from trace_lib.moldable.instance import first_not_monotone


@pytest.mark.parametrize(
    "bad", [0, -1, math.nan, math.inf, 1e300, 10**400, True, "eight", None, [[1]]]
)
def test_a_bad_time_names_its_task(bad):
    with pytest.raises(InputError, match="Task t2: CPU time number 1"):
        Instance([[2, 1], [bad, 1]], gpus=0)
    with pytest.raises(InputError, match="Task t2: GPU time"):
        Instance([[2], [2]], [1, bad], gpus=1)


@pytest.mark.parametrize(
    ("cpu_times", "gpu_times", "gpus", "message"),
    [
        ([[2, 1], [2]], None, 0, "t2 needs 2 CPU times"),
        (np.array([[2, 1], [2, 0]]), None, 0, "t2: CPU time number 2"),
        ([[2], [2]], [1], 1, "list of 2 GPU times"),
        ([[2]], [1, 1], 1, "list of 1 GPU times"),
        ([[2]], None, 1, "list of 1 GPU times"),
        ([], None, 0, "number of tasks"),
        ([2, 1], None, 0, "one list of times for each task"),
        ([[2]], [1], 1.5, "number of GPUs"),
    ],
)
def test_a_bad_shape(cpu_times, gpu_times, gpus, message):
    with pytest.raises(InputError, match=message):
        Instance(cpu_times, gpu_times, gpus=gpus)


def test_times_from_pandas():
    table = pd.DataFrame({"one": [8, 6], "two": [5, 4], "gpu": [3, 7]}, index=["b", "a"])
    instance = Instance(table[["one", "two"]], table["gpu"], gpus=1)
    assert (instance.cpu_times.tolist(), instance.gpu_times.tolist()) == ([[8, 5], [6, 4]], [3, 7])


def test_an_instance_cannot_change_after_its_check():
    times = np.array([[2.0, 1.0]])
    instance = Instance(times, gpus=0)
    times[0, 0] = -1
    assert instance.cpu_times.tolist() == [[2, 1]]
    with pytest.raises(ValueError, match="read-only"):
        instance.cpu_times[0, 0] = -1


def test_the_generator_follows_its_laws():
    instance = generate_instance(20_000, 4, 1, seed=0)
    one_core, all_cores = instance.cpu_times[:, 0], instance.cpu_times[:, -1]
    serial, factor = (4 * all_cores / one_core - 1) / 3, instance.gpu_times / all_cores
    for values, low, high, mean, sd in [
        (one_core, 10, 100, 43.75, 14.52),
        (serial, 0, 0.5, 0.25, 0.1443),
        (factor, 0.1, 1.5, 0.654, 0.3376),  # the moments of the truncated normal law
    ]:
        assert low < values.min() < values.max() < high
        assert (values.mean(), values.std()) == pytest.approx((mean, sd), rel=0.015)
    assert first_not_monotone(instance) == ""
    assert instance.origin == "synthetic"


def test_every_constant_is_a_parameter():
    fixed = {"time_range": (8, 8), "serial_range": (0.25, 0.25), "gpu_factor_sd": 0}
    instance = generate_instance(1, 3, 1, gpu_factor_mean=2, gpu_factor_range=(1, 3), **fixed)
    assert (instance.cpu_times.tolist(), instance.gpu_times.tolist()) == ([[8, 5, 4]], [8])
    uniform = generate_instance(5000, 1, 0, time_beta=(1, 1))
    assert uniform.cpu_times.mean() == pytest.approx(55, rel=0.02)


def test_the_generator_follows_its_seed():
    first, again, other = (generate_instance(3, 2, 1, seed=s).gpu_times.tolist() for s in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": 10**9}, "limit is 1,000,000"),
        ({"tasks": 10**6, "cores": 10**5}, "limit is 100,000,000"),
        ({"time_range": (9, 1)}, "time_range"),
        ({"serial_range": (0, 2)}, "serial_range"),
        ({"time_beta": (0, 1)}, "time_beta"),
        ({"gpu_factor_sd": -1}, "gpu_factor_sd"),
        ({"gpu_factor_mean": 50}, "hardly ever"),
    ],
)
def test_bad_generator_parameters(options, message):
    with pytest.raises(InputError, match=message):
        generate_instance(**{"tasks": 2, "cores": 2, "gpus": 1, **options})
