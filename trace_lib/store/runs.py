"""Sorting rows in NumPy, and working on runs of them, such as the events of each attempt."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]


def sorting_order(*keys: NDArray[Any]) -> Positions:
    """The stable order of rows by integer keys, the first key first.

    This is a radix sort. Each pass packs some bits of a key above the row's position, because
    NumPy sorts plain integers with vector instructions, many times as fast as `lexsort`.
    """
    positions = np.arange(len(keys[0]), dtype=np.uint32)
    position_bits = len(positions).bit_length()
    # Fresh memory is slow, so every pass works in the same three arrays.
    order, packed, spare = positions.astype(np.int64), *np.empty((2, len(positions)), np.int64)
    for key in reversed(keys):
        lowest = int(key.min())
        for shift in range(0, (int(key.max()) - lowest).bit_length(), 63 - position_bits):
            np.subtract(key, lowest, out=spare, dtype=np.int64)
            spare.take(order, out=packed, mode="clip")
            packed >>= shift
            packed &= 2 ** (63 - position_bits) - 1
            packed <<= position_bits
            packed |= positions
            packed.sort()
            packed &= 2**position_bits - 1
            order, spare = order.take(packed, out=spare, mode="clip"), order
    return order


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
