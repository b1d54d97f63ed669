"""The 2-approximation: a greedy knapsack fills the GPUs, and a list schedule the cores."""

import heapq

import numpy as np

from trace_lib.moldable.instance import Floats, Instance, Ints
from trace_lib.moldable.plan import GAP, Block, Gpus, Plan, bisect_guess, blocks_of
from trace_lib.moldable.times import fewest_cores, gpu_times

GUARANTEE = 2 * GAP


def approx2(instance: Instance, compat: bool = False) -> Plan:
    """With `compat`, GPUs go by the CPU time saved instead of the work, which voids the bound."""
    plan = bisect_guess(instance, lambda guess: attempt(instance, guess, compat))
    assert plan is not None  # the highest guess has room for all the tasks in a row
    plan.guarantee = None if compat else GUARANTEE
    return plan


def attempt(instance: Instance, guess: float, compat: bool = False) -> list[Block] | None:
    """A schedule that ends by twice the guess, or None."""
    width, on_cpu = fewest_cores(instance, guess)
    on_gpu = gpu_times(instance)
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
