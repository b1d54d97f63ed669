"""The machines that a workload runs on."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trace_lib.errors import InputError, check_count
from trace_lib.sim.precedence import Floats
from trace_lib.sim.task_table import MODEL_COLUMNS

RESOURCES = ("cpu", "memory", "disk")
MOST_MACHINES = 1_000_000
_RESERVED = {*MODEL_COLUMNS, "start", "end", "instance", "attempt", "outcome", "origin", "size"}


class Cluster:
    """Machines, with their resources in the units of the workload's demands.

    Parameters
    ----------
    machines
        How many there are. The default is five, or one for each amount given.
    cpu, memory, disk
        One number for all machines, or one for each.
    names
        The machines' labels in schedules, 0, 1, ... by default. Ties go by position, not by name.
    **resources
        Any other resource, such as `gpu=8`. A workload's column of that name is its demand. The
        attribute `resources` lists all names, in the order of every array of amounts.

    Examples
    --------
    >>> Cluster(cpu=[64, 32], memory=[1, 0.5], gpu=8).resources
    ('cpu', 'memory', 'disk', 'gpu')
    """

    def __init__(
        self,
        machines: int | None = None,
        *,
        cpu: ArrayLike = 64,
        memory: ArrayLike = 1,
        disk: ArrayLike = 1,
        names: Iterable[object] | None = None,
        **resources: ArrayLike,
    ) -> None:
        for name in resources.keys() & _RESERVED:
            raise InputError(f"A resource cannot be named {name}, which has another meaning here.")
        self.resources, self._named = (*RESOURCES, *resources), tuple(resources)
        labels = None if names is None else pd.Index(list(names))
        try:
            amounts = [np.asarray(x, float) for x in (cpu, memory, disk, *resources.values())]
        except (TypeError, ValueError) as error:
            raise InputError(f"A machine's resources are numbers: {error}.") from None
        counts = {len(x) for x in (*amounts, labels) if x is not None and x.ndim}
        counts |= set() if machines is None else {machines}
        if len(counts) > 1 or any(amount.ndim > 1 for amount in amounts):
            raise InputError("Give one number for all machines, or exactly one for each machine.")
        count = counts.pop() if counts else 5
        check_count("The number of machines", count, 1, MOST_MACHINES)
        for resource, amount in zip(self.resources, amounts, strict=True):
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
        """A row per machine: `machine, cpu, memory, disk` and any other resource."""
        table = pd.DataFrame(self._capacity, self.names.rename("machine"), self.resources)
        return table.reset_index()

    def _limits(self, overcommit: float) -> Floats:
        """[machine, resource]: the most that may be placed."""
        return np.asarray(np.maximum(self._capacity * overcommit, self._admitted))

    def _total(self, resource: str) -> float:
        return float(self._capacity[:, self.resources.index(resource)].sum())

    def __len__(self) -> int:
        return len(self._capacity)

    def __repr__(self) -> str:
        shown = ", ".join(f"total {x} {self._total(x):g}" for x in self.resources if x != "disk")
        return f"<Cluster: machines {len(self):,}, {shown}>"
