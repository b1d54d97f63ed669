"""Schedules that can be checked on paper."""

import numpy as np
import pytest

from tests.moldable.cases import counterexample, makespan, optimum, rows
from trace_lib import TraceWarning
from trace_lib.moldable import Instance, approximations, generate_instance, lower_bound, solve

THREE = Instance([[8, 5], [4, 2], [6, 6]], [3, 4, 1], gpus=1)


@pytest.mark.parametrize(
    ("options", "order"),
    [
        ({}, [1, 2, 3]),
        ({"priority": "spt"}, [3, 2, 1]),
        ({"priority": "ratio"}, [3, 1, 2]),
        ({"sequential": True}, [2, 1, 3]),
        ({"sequential": True, "priority": "lpt", "compat": True}, [1, 2, 3]),
    ],
)
def test_heft_orders(options, order):
    assert solve(THREE, **options)["task"].tolist() == order


def test_heft_appends_where_a_task_ends_first():
    assert rows(solve(THREE)) == [
        (1, "gpu", 0, 1, 0, 3),
        (2, "cpu", 0, 2, 0, 2),
        (3, "gpu", 0, 1, 3, 4),
    ]


def test_heft_ties_go_to_the_cpu_then_the_lowest_unit():
    alike = Instance([[2, 2]] * 5, [2] * 5, gpus=2)
    places = [("cpu", 0), ("cpu", 1), ("gpu", 0), ("gpu", 1), ("cpu", 0)]
    for priority, order in [("lpt", [1, 2, 3, 4, 5]), ("spt", [5, 4, 3, 2, 1])]:
        schedule = solve(alike, priority=priority, sequential=True)
        assert [row[:3] for row in rows(schedule)] == [
            (task, *place) for task, place in zip(order, places, strict=True)
        ]


def test_heft_keeps_task_order_only_in_compat_without_a_priority():
    growing = Instance([[1], [2], [3]], gpus=0)
    assert solve(growing)["task"].tolist() == [3, 2, 1]
    assert solve(growing, compat=True)["task"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("instance", "bound"),
    [
        (Instance([[8, 5]], [3], gpus=1), 3),  # the task itself
        (Instance([[8, 5]], [3], gpus=0), 5),  # there is no GPU to use its time on
        (Instance([[4, 3]] * 3, gpus=0), 6),  # the work
        (Instance([[99]] * 3, [2] * 3, gpus=2), 3),  # tasks that need a GPU
        (Instance([[6]] * 3, [3] * 3, gpus=1), 6),  # two on the GPU, one on the core
        (Instance([[1]] * 5, [1] * 5, gpus=1), 2.5),  # a task split between the two
        (Instance([[4, 1]] * 6, gpus=0), 6),  # two cores do less work than one
    ],
)
def test_lower_bound(instance, bound):
    assert bound * (1 - 1e-9) <= lower_bound(instance) <= bound


def test_the_exhaustive_solver():
    assert optimum(THREE) == 4
    assert optimum(Instance([[4, 3]] * 3, gpus=0)) == 7


def test_approx2_at_one_guess():
    cpu_times = [[99, 99, 99], [9, 9, 9], [8, 8, 8], [16, 8, 8], [18, 9, 9]]
    gpu_times = [10, 3, 4, 11, 11]
    assert [
        block[:6] for block in approximations.attempt2(Instance(cpu_times, gpu_times, gpus=1), 10)
    ] == [
        (0, "gpu", 0, 1, 0, 10),
        (1, "gpu", 0, 1, 10, 13),  # the load was not yet above 10
        (4, "cpu", 0, 2, 0, 9),
        (3, "cpu", 0, 1, 9, 17),
        (3, "cpu", 2, 1, 9, 17),
        (2, "cpu", 1, 1, 9, 17),
    ]
    one_more = Instance([*cpu_times, [7, 7, 7]], [*gpu_times, 11], gpus=1)
    assert approximations.attempt2(one_more, 10) is None  # it would end at 24


def test_approx2_ranks_by_work_and_compat_by_time():
    assert makespan(solve(counterexample(), "approx2")) == pytest.approx(1.01)
    with pytest.warns(TraceWarning, match="no guarantee"):
        schedule = solve(counterexample(), "approx2", compat=True)
    assert makespan(schedule) == pytest.approx(10.04, abs=0.005)
    assert schedule.attrs["guarantee"] is None


def test_approx32_lays_out_all_seven_sets():
    sets = [1, 1, 1, 2, 3, 4, 0, 0, 5, 6, 6]
    widths = [1, 1, 1, 1, 2, 3, 1, 1, 0, 0, 0]
    times = [7, 6, 6.5, 14, 9, 4, 3, 4.5, 8, 2, 5]
    machine = Instance(np.ones((11, 5)), np.ones(11), gpus=2)
    assert approximations._lay_out(machine, np.array(sets), widths, times) == [
        (1, "cpu", 0, 1, 0, 6, 1),
        (0, "cpu", 0, 1, 6, 13, 1),
        (3, "cpu", 1, 1, 0, 14, 2),
        (2, "cpu", 2, 1, 0, 6.5, 1),
        (4, "cpu", 3, 2, 0, 9, 3),
        (7, "cpu", 2, 1, 6.5, 11, 0),
        (6, "cpu", 0, 1, 13, 16, 0),  # cores 3 and 4 are as loaded, with their reservation
        (5, "cpu", 2, 3, 11, 15, 4),
        (8, "gpu", 0, 1, 0, 8, 5),
        (10, "gpu", 1, 1, 0, 5, 6),
        (9, "gpu", 1, 1, 5, 7, 6),
    ]


def test_pack_widens_a_task_to_meet_the_deadline():
    instance = Instance([[4, 2]] * 3, gpus=0)
    assert makespan(solve(instance, "pack")) == 6


def test_pack_uses_more_cores_where_that_saves_work():
    assert makespan(solve(Instance([[4, 1]] * 6, gpus=0), "pack")) == 6


def test_pack_follows_its_seed():
    instance = generate_instance(100, 16, 2, seed=1)
    first, again, other = (rows(solve(instance, "pack", seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_pack_is_near_the_bound_on_a_large_instance():
    instance = generate_instance(1000, 512, 32, seed=0)
    assert makespan(solve(instance, "pack")) <= 1.07 * lower_bound(instance)
