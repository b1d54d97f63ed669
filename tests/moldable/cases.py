"""Instances for the tests, and an exhaustive solver that shares no code with the library."""

import math

import numpy as np
from hypothesis import strategies as st

from trace_lib.moldable import Instance, solve
from trace_lib.moldable.solving import HEFT_VARIANTS


def rows(schedule):
    columns = ["task", "device", "first_unit", "units", "start", "end"]
    return list(schedule[columns].itertuples(index=False, name=None))


def makespan(schedule):
    return schedule["end"].max()


def counterexample():
    """Ten wide tasks and 512 narrow ones. With the wide ones on the GPU, the makespan is 1."""
    wide, narrow = 512 / np.arange(1, 513), np.ones(512)
    return Instance([wide] * 10 + [narrow] * 512, [0.1] * 10 + [0.01] * 512, gpus=1)


def optimum(instance):
    """Try every order and every allotment. Any schedule, taken by start time, is among them."""
    best = math.inf

    def extend(left, cores, gpus, end):
        nonlocal best
        if end >= best:
            return
        if not left:
            best = end
        for task in left:
            for width, time in enumerate(instance.cpu_times[task].tolist(), 1):
                done = cores[width - 1] + time
                extend(left - {task}, sorted([done] * width + cores[width:]), gpus, max(end, done))
            if gpus:
                done = gpus[0] + instance.gpu_times[task]
                extend(left - {task}, cores, sorted([done, *gpus[1:]]), max(end, done))

    extend(frozenset(range(instance.tasks)), [0] * instance.cores, [0] * instance.gpus, 0)
    return best


# Small integers make ties, and land exactly on the halves and quarters of a guess.
TIMES = st.integers(1, 8) | st.floats(0.01, 100)


@st.composite
def instances(draw, *, monotone, tasks=4, cores=4):
    tasks, cores = draw(st.integers(1, tasks)), draw(st.integers(1, cores))
    cpu_times = []
    for _ in range(tasks):
        row = [draw(TIMES)]
        for used in range(1, cores):
            if monotone:
                speedup = draw(st.sampled_from([0, 1]) | st.floats(0, 1))
                row.append(row[-1] * (1 - speedup / (used + 1)))
            else:
                row.append(draw(TIMES))
        cpu_times.append(row)
    return Instance(cpu_times, [draw(TIMES) for _ in range(tasks)], gpus=draw(st.integers(0, 2)))


def solve_each(instance, names=("heft", "approx2", "approx32", "pack", "best"), **options):
    """Each schedule by its name in `compare`."""
    variants = [x for name in names for x in (HEFT_VARIANTS if name == "heft" else [name])]
    return {name: solve(instance, name, **options) for name in variants}
