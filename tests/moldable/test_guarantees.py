"""What holds for every instance."""

import numpy as np
import pytest
from hypothesis import example, given, settings

from tests.moldable.cases import counterexample, instances, makespan, optimum, solve_each
from trace_lib.moldable import (
    Instance,
    approximations,
    generate_instance,
    lower_bound,
    solve,
    validate,
)
from trace_lib.moldable.schedules import Plan

NOT_MONOTONE = "ignore:.*not monotone"
ROUNDING = 1 + 1e-6


@pytest.mark.filterwarnings(NOT_MONOTONE)
@settings(max_examples=25)
@given(instances(monotone=False, tasks=12, cores=6))
@example(Instance([[5]], gpus=0))
@example(Instance([[5]], [5], gpus=100_000))
@example(Instance([[1, 9, 1, 9]] * 3, [50] * 3, gpus=1))
@example(Instance([[1e-100, 1e100], [1e100, 1], [3, 2]], [1e100, 1e-100, 1e100], gpus=1))
def test_every_schedule_is_valid(instance):
    schedules = solve_each(instance)
    assert len(schedules) == 10
    for schedule in schedules.values():
        validate(schedule, instance)
    shortest = min(map(makespan, schedules.values()))
    assert lower_bound(instance) <= makespan(schedules["best"]) == shortest


@settings(max_examples=150)
@given(instances(monotone=False) | instances(monotone=True))
def test_the_lower_bound_is_never_above_the_optimum(instance):
    assert 0 < lower_bound(instance) <= optimum(instance)


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(instances(monotone=True, tasks=5))
def test_the_approximations_keep_their_guarantees(instance):
    best = optimum(instance)
    for algorithm, factor, guarantee in [("approx2", 2, 2.02), ("approx32", 1.5, 1.515)]:
        schedule = solve(instance, algorithm)
        validate(schedule, instance)
        assert schedule.attrs["guarantee"] == guarantee
        assert makespan(schedule) <= factor * schedule.attrs["lambda"] * ROUNDING
        assert best / ROUNDING <= makespan(schedule) <= guarantee * best * ROUNDING


@settings(max_examples=100)
@given(instances(monotone=True, tasks=5))
def test_a_guess_that_a_schedule_meets_is_accepted(instance):
    guess = optimum(instance) * ROUNDING
    assert Plan(approximations.attempt2(instance, guess)).makespan <= 2 * guess
    assert Plan(approximations.attempt32(instance, guess, 60)[1]).makespan <= 1.5 * guess * ROUNDING


def test_the_counterexample_is_within_the_guarantees():
    instance = counterexample()
    assert lower_bound(instance) == pytest.approx(1)
    for name, schedule in solve_each(instance, ["approx2", "approx32"]).items():
        validate(schedule, instance)
        assert makespan(schedule) <= {"approx2": 2.02, "approx32": 1.515}[name]


@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_time_unit_does_not_matter(scale):
    instance = generate_instance(12, 6, 2, seed=3)
    scaled = Instance(instance.cpu_times * scale, instance.gpu_times * scale, gpus=2)
    plain, other = (list(map(makespan, solve_each(each).values())) for each in (instance, scaled))
    assert np.array(other) / scale == pytest.approx(plain)
