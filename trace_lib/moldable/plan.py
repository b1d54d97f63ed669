"""A schedule as the algorithms build it, and the search that both dual approximations share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from trace_lib.moldable.instance import Instance
from trace_lib.moldable.times import gpu_times, shortest_times

# The search ends when the accepted guess is within this factor of a rejected one.
GAP = 1.01


class Block(NamedTuple):
    """Adjacent units held by one task, which is counted from 0 here."""

    task: int
    device: str
    first_unit: int
    units: int
    start: float
    end: float
    set: int = 0


@dataclass
class Plan:
    """Blocks in placement order, with what is known of how good they are."""

    blocks: list[Block]
    guess: float | None = None  # the makespan guess, lambda, that was accepted
    guarantee: float | None = None  # proven makespan / optimum, if the times are monotone
    timed_out: bool = False
    undecided: bool = False  # the solver neither accepted nor refuted some guess
    seconds: float = 0.0  # that it took to find

    @property
    def makespan(self) -> float:
        return max(block.end for block in self.blocks)


def blocks_of(
    task: int, device: str, units: Iterable[int], start: float, end: float
) -> Iterator[Block]:
    """One block for each run of adjacent units."""
    for _, run in groupby(enumerate(sorted(units)), lambda ranked: ranked[1] - ranked[0]):
        adjacent = [unit for _, unit in run]
        yield Block(task, device, adjacent[0], len(adjacent), start, end)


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


def bisect_guess(instance: Instance, attempt: Callable[[float], list[Block] | None]) -> Plan | None:
    """The schedule of the last guess that `attempt` accepts, or None if it accepts none."""
    # Starting well below `lower_bound` pays: a guess under the optimum is often accepted.
    low = 2 / 3 * float(shortest_times(instance).sum()) / (instance.cores + instance.gpus)
    longest = instance.cpu_times.max(axis=1)
    high = float((np.maximum(longest, gpu_times(instance)) if instance.gpus else longest).sum())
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
