"""Sorting rows in NumPy, and working on runs of them, such as the events of each attempt."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]


def packed_key(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.int64]:
    """One integer that orders rows as two do. It sorts many times as fast."""
    lowest = int(first.min()), int(second.min())
    span = int(second.max()) - lowest[1] + 1
    if (int(first.max()) - lowest[0] + 1) * span >= 2**63:  # Their ranks always fit.
        return packed_key(*(np.unique(key, return_inverse=True)[1] for key in (first, second)))
    packed: NDArray[np.int64] = np.subtract(first, lowest[0], dtype=np.int64)
    packed *= span
    packed += second
    packed -= lowest[1]
    return packed


def changes(values: NDArray[Any]) -> Mask:
    """Where a value differs from the one before. The first always does."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


class Runs:
    """`opens` marks the first row of each run."""

    def __init__(self, opens: Mask) -> None:
        self.first = np.flatnonzero(opens)
        self.last = np.flatnonzero(np.roll(opens, -1))
        self.of_row = np.cumsum(opens) - 1

    def first_where(self, mask: Mask) -> Positions:
        """The first row of each run at which `mask` holds, or -1."""
        return self.first if mask[self.first].all() else self._earliest(np.flatnonzero(mask))

    def last_where(self, mask: Mask) -> Positions:
        return self.last if mask[self.last].all() else self._earliest(np.flatnonzero(mask)[::-1])

    def sum(self, values: NDArray[Any]) -> NDArray[np.int64]:
        # A running total may wrap around, but its differences are still right.
        return np.diff(np.cumsum(values, dtype=np.int64)[self.last], prepend=0)

    def _earliest(self, rows: Positions) -> Positions:
        runs = self.of_row[rows]
        is_earliest = np.flatnonzero(changes(runs))
        found = np.full(len(self.first), -1)
        found[runs[is_earliest]] = rows[is_earliest]
        return found
