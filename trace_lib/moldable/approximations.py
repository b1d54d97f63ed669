"""The two dual approximations, which guess the makespan and bisect on the guess.

In the 2-approximation a greedy knapsack fills the GPUs, and a list schedule the cores. In the
3/2-approximation an integer program sorts the tasks into seven sets, laid on two shelves. With the
guess at 1, the early shelf is 1 long and the late one 1/2.
"""

import heapq
import time
from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

from trace_lib.moldable.instance import Floats, Instance, Ints
from trace_lib.moldable.schedules import Block, Plan, blocks_of

# The search ends when the accepted guess is within this factor of a rejected one.
GAP = 1.01
_LIMIT_REACHED, _INFEASIBLE = 1, 2  # statuses of `milp`
# Presolve halves the time for 1,000 tasks, but for 10,000 it runs far past the time limit.
_MOST_TASKS_TO_PRESOLVE = 2_000


class Set(IntEnum):
    SMALL = 0  # one core, up to 1/2: fills the gaps
    PAIRED = 1  # one core, up to 3/4: two share a core
    LONG = 2  # up to 3/2: spans both shelves
    EARLY = 3  # up to 1
    LATE = 4  # several cores, up to 1/2
    GPU_LONG = 5  # up to 1: one for each GPU
    GPU_SHORT = 6  # up to 1/2


class Gpus:
    """The GPUs, each taking tasks one after another."""

    def __init__(self, instance: Instance) -> None:
        self.free_at = np.zeros(min(instance.gpus, instance.tasks))

    def append(self, task: int, time: float, set: int = 0) -> Block:
        """Run the task on the least loaded GPU, the lowest on a tie."""
        gpu = int(self.free_at.argmin())
        start = float(self.free_at[gpu])
        self.free_at[gpu] = start + time
        return Block(task, "gpu", gpu, 1, start, start + time, set)


def _bisect(instance: Instance, attempt: Callable[[float], list[Block] | None]) -> Plan | None:
    """The schedule of the last guess that `attempt` accepts, or None if it accepts none."""
    # Starting well below `lower_bound` pays: a guess under the optimum is often accepted.
    low = 2 / 3 * float(instance._shortest.sum()) / (instance.cores + instance.gpus)
    longest = instance.cpu_times.max(axis=1)
    high = float((np.maximum(longest, instance._on_gpu) if instance.gpus else longest).sum())
    accepted = None
    while high / low > GAP:
        guess = low + (high - low) / 2
        if blocks := attempt(guess):
            accepted, high = Plan(blocks, guess), guess
        else:
            low = guess
    if accepted is None and (blocks := attempt(high)):
        accepted = Plan(blocks, high)
    return accepted


def fewest_cores(instance: Instance, deadline: float) -> tuple[Ints, Floats]:
    """The fewest cores on which each task meets the deadline, and its time on them.

    The time is infinite where no core count does, and the count then means nothing.
    """
    column = (instance.cpu_times <= deadline).argmax(axis=1)
    time = instance.cpu_times[np.arange(instance.tasks), column]
    return column + 1, np.where(time <= deadline, time, np.inf)


def approx2(instance: Instance, compat: bool = False) -> Plan:
    """With `compat`, GPUs go by the CPU time saved instead of the work, which voids the bound."""
    plan = _bisect(instance, lambda guess: attempt2(instance, guess, compat))
    assert plan is not None  # the highest guess has room for all the tasks in a row
    plan.guarantee = None if compat else 2 * GAP
    return plan


def attempt2(instance: Instance, guess: float, compat: bool = False) -> list[Block] | None:
    """A schedule that ends by twice the guess, or None."""
    width, on_cpu = fewest_cores(instance, guess)
    on_gpu = instance._on_gpu
    gpu_only, cpu_only = np.isinf(on_cpu), on_gpu > guess
    if (gpu_only & cpu_only).any():
        return None

    forced, either = np.flatnonzero(gpu_only), np.flatnonzero(~gpu_only & ~cpu_only)
    saved = on_cpu if compat else width * on_cpu
    queue = np.concatenate(
        [_decreasing(forced, on_gpu[forced]), _decreasing(either, saved[either] / on_gpu[either])]
    )
    # The task that crosses the capacity is still taken.
    taken = 1 + int((on_gpu[queue].cumsum() <= instance.gpus * guess).sum())
    if taken < len(forced):
        return None
    gpus = Gpus(instance)
    blocks = [gpus.append(task, on_gpu.item(task)) for task in queue[:taken].tolist()]

    rest = np.concatenate([queue[taken:], np.flatnonzero(cpu_only)[::-1]])
    free = [(0.0, core) for core in range(instance.cores)]
    for task in rest[np.argsort(-width[rest], kind="stable")].tolist():
        free_at, cores = zip(*(heapq.heappop(free) for _ in range(width[task])), strict=True)
        start, end = free_at[-1], free_at[-1] + on_cpu.item(task)
        if end > 2 * guess:
            return None
        for core in cores:
            heapq.heappush(free, (end, core))
        blocks += blocks_of(task, "cpu", cores, start, end)
    return blocks


def _decreasing(tasks: Ints, key: Floats) -> Ints:
    """`tasks`, which come in ascending order, by decreasing key and then decreasing number."""
    return tasks[np.argsort(key, kind="stable")[::-1]]


def approx32(instance: Instance, time_limit: float) -> Plan:
    """If no guess is accepted within `time_limit` seconds, the 2-approximation stands in."""
    stop_at = time.monotonic() + time_limit
    accepted, refused = set[int](), set[int]()  # the statuses of such guesses

    def attempt(guess: float) -> list[Block] | None:
        # One hard guess may use only half of the time left, so that the search goes on.
        status, blocks = attempt32(instance, guess, (stop_at - time.monotonic()) / 2)
        (accepted if blocks else refused).add(status)
        return blocks

    plan = _bisect(instance, attempt) or replace(approx2(instance), guess=None)
    plan.timed_out = _LIMIT_REACHED in accepted | refused
    plan.undecided = bool(refused - {_INFEASIBLE})
    if plan.guess and not plan.undecided:
        plan.guarantee = round(1.5 * GAP, 3)
    return plan


def attempt32(instance: Instance, guess: float, seconds: float) -> tuple[int, list[Block] | None]:
    """The solver's status, and a schedule that ends by 3/2 of the guess if it found one."""
    widths, times = _options(instance, guess)
    if np.isinf(times).all(axis=1).any():
        return _INFEASIBLE, None
    if seconds <= 0:
        return _LIMIT_REACHED, None
    status, sets = _choose_sets(instance, widths, times / guess, seconds)
    if sets is None:
        return status, None
    chosen = np.arange(instance.tasks), sets
    return status, _lay_out(instance, sets, widths[chosen].tolist(), times[chosen].tolist())


def _options(instance: Instance, guess: float) -> tuple[Ints, Floats]:
    """The cores and the time of each task in each set. The time is infinite where it may not go."""
    alone, on_gpu = instance.cpu_times[:, 0], instance._on_gpu
    long_width, long = fewest_cores(instance, 1.5 * guess)
    early_width, early = fewest_cores(instance, guess)
    late_width, late = fewest_cores(instance, guess / 2)
    one, none = np.ones_like(long_width), np.zeros_like(long_width)
    options = {
        Set.SMALL: (one, alone, alone <= guess / 2),
        Set.PAIRED: (one, alone, (guess / 2 < alone) & (alone <= 0.75 * guess)),
        Set.LONG: (long_width, long, long > guess),
        Set.EARLY: (early_width, early, (early > guess / 2) & (alone > 0.75 * guess)),
        Set.LATE: (late_width, late, late_width >= 2),
        Set.GPU_LONG: (none, on_gpu, (guess / 2 < on_gpu) & (on_gpu <= guess)),
        Set.GPU_SHORT: (none, on_gpu, on_gpu <= guess / 2),
    }
    widths, times, allowed = map(np.column_stack, zip(*options.values(), strict=True))
    return widths, np.where(allowed, times, np.inf)


def _choose_sets(
    instance: Instance, widths: Ints, times: Floats, seconds: float
) -> tuple[int, Ints | None]:
    """The solver's status, and each task's set in the assignment of least CPU work that it found.

    `times` are in units of the guess, so that the solver's tolerances suit any time unit.
    """
    tasks, sets = np.nonzero(np.isfinite(times))
    width, duration, binaries = widths[tasks, sets], times[tasks, sets], len(tasks)
    work = width * duration
    m, k = instance.cores, instance.gpus
    # Each row: the binaries' weights, those of the paired tasks on the early and on the late
    # shelf, and the range of the sum.
    rows = [
        (width * np.isin(sets, (Set.LONG, Set.EARLY)), (1, 0), 0, m),
        (width * np.isin(sets, (Set.LONG, Set.LATE)), (0, 1), 0, m),
        (sets == Set.PAIRED, (-1, -1), 0, 0),
        (np.zeros(binaries), (1, -1), 0, 1),
        (sets == Set.GPU_LONG, (0, 0), 0, k),
        (duration * (sets >= Set.GPU_LONG), (0, 0), 0, k),
        (work, (0, 0), 0, m),
    ]
    weights, paired, least, most = map(np.array, zip(*rows, strict=True))
    one_set_each = coo_array(
        (np.ones(binaries), (tasks, np.arange(binaries))), shape=(instance.tasks, binaries + 2)
    )
    result = milp(
        np.append(work, (0, 0)),
        integrality=1,
        bounds=Bounds(0, np.append(np.ones(binaries), (m, m))),
        constraints=[
            LinearConstraint(one_set_each, 1, 1),
            LinearConstraint(np.hstack([weights, paired]), least, most),
        ],
        options={"time_limit": seconds, "presolve": instance.tasks <= _MOST_TASKS_TO_PRESOLVE},
    )
    return result.status, None if result.x is None else sets[result.x[:binaries] > 0.5]


def _lay_out(instance: Instance, sets: Ints, widths: list[int], times: list[float]) -> list[Block]:
    members = {name: np.flatnonzero(sets == name).tolist() for name in Set}
    free_at, reserved = np.zeros(instance.cores), np.zeros(instance.cores)
    blocks = []

    def run(task: int, first: int) -> int:
        """Start the task once its cores, from `first`, are free; return the core after them."""
        cores = free_at[first : first + widths[task]]
        start = float(cores.max())
        cores[:] = end = start + times[task]
        blocks.append(Block(task, "cpu", first, widths[task], start, end, int(sets[task])))
        return first + widths[task]

    def longest_first(name: Set) -> list[int]:
        return sorted(members[name], key=lambda task: -times[task])

    core, unpaired = 0, sorted(members[Set.PAIRED], key=times.__getitem__)
    while len(unpaired) > 1:
        run(unpaired.pop(0), core)
        core = run(unpaired.pop(), core)
    for task in members[Set.LONG]:
        core = run(task, core)
    late_core, late = core, []
    for task in unpaired + members[Set.EARLY]:
        core = run(task, core)
    for task in members[Set.LATE]:
        late.append((task, late_core))
        reserved[late_core : late_core + widths[task]] = times[task]
        late_core += widths[task]
    for task in longest_first(Set.SMALL):
        run(task, int((free_at + reserved).argmin()))
    for task, first in late:
        run(task, first)

    gpus = Gpus(instance)
    on_gpu = members[Set.GPU_LONG] + longest_first(Set.GPU_SHORT)
    return blocks + [gpus.append(task, times[task], int(sets[task])) for task in on_gpu]
