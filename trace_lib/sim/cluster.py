"""The machines that a workload runs on."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trace_lib.errors import InputError
from trace_lib.sim.precedence import Floats

RESOURCES = ("cpu", "memory", "disk")
MOST_MACHINES = 1_000_000


class Cluster:
    """`machines` machines, by default five, in the units of the workload's demands.

    Give a resource as one number for all, or as one number per machine for mixed sizes:
    `Cluster(cpu=[64, 32], memory=[1, 0.5])`. `names` label the machines in schedules and are
    0, 1, ... by default. Policies break ties by position, not by name.
    """

    def __init__(
        self,
        machines: int | None = None,
        *,
        cpu: ArrayLike = 64,
        memory: ArrayLike = 1,
        disk: ArrayLike = 1,
        names: Iterable[object] | None = None,
    ) -> None:
        labels = None if names is None else pd.Index(list(names))
        try:
            amounts = [np.asarray(amount, float) for amount in (cpu, memory, disk)]
        except (TypeError, ValueError) as error:
            raise InputError(f"A machine's cpu, memory and disk are numbers: {error}.") from None
        counts = {len(x) for x in (*amounts, labels) if x is not None and x.ndim}
        counts |= set() if machines is None else {machines}
        if len(counts) > 1 or any(amount.ndim > 1 for amount in amounts):
            raise InputError("Give one number for all machines, or exactly one for each machine.")
        count = counts.pop() if counts else 5
        check_whole("The number of machines", count, 1, MOST_MACHINES)
        for resource, amount in zip(RESOURCES, amounts, strict=True):
            for wrong in amount[~((amount == 0) | (amount >= 1e-100) & (amount <= 1e100))]:
                raise InputError(f"A machine's {resource} is {wrong}. Give 0 or a positive amount.")
        self.names: pd.Index = pd.RangeIndex(count) if labels is None else labels
        if not self.names.is_unique or self.names.hasnans:
            raise InputError("Each machine needs a name of its own.")
        self._capacity = np.column_stack([np.broadcast_to(x, count) for x in amounts])
        # A replay lets each machine hold what was observed on it, whatever the overcommit.
        self._admitted: Floats | float = 0.0

    @property
    def machines(self) -> pd.DataFrame:
        """A row per machine: `machine, cpu, memory, disk`."""
        table = pd.DataFrame(self._capacity, self.names.rename("machine"), RESOURCES)
        return table.reset_index()

    def _limits(self, overcommit: float) -> Floats:
        """[machine, resource]: the most that may be placed."""
        return np.asarray(np.maximum(self._capacity * overcommit, self._admitted))

    def __len__(self) -> int:
        return len(self._capacity)

    def __repr__(self) -> str:
        cpu, memory, _ = self._capacity.sum(axis=0)
        return f"<Cluster: machines {len(self):,}, total cpu {cpu:g}, total memory {memory:g}>"


def check_whole(what: str, value: object, least: int, most: float = np.inf) -> None:
    """Raise `InputError` unless `value` is an integer in the range."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
        raise InputError(f"{what} is {value!r}. Give a whole number {limits}.")
