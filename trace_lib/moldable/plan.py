"""A schedule as the algorithms build it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple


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
