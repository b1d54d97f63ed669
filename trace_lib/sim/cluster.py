"""The machines that a workload runs on, and their outages."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trace_lib.errors import InputError, MissingDataError, check_count, errors_at, listed
from trace_lib.sim.tasks import MODEL_COLUMNS, Floats, numbers, require

RESOURCES = ("cpu", "memory", "disk")
MOST_MACHINES = 1_000_000
_RESERVED = {*MODEL_COLUMNS, "start", "end", "instance", "attempt", "outcome", "origin", "size"}
_NO_OUTAGES = pd.DataFrame(columns=["machine", "down", "up"], dtype=float).astype({"machine": int})


class Cluster:
    """Machines, with their resources in the units of the workload's demands.

    Parameters
    ----------
    machines
        How many there are. The default is five, or one for each amount given.
    cpu, memory, disk
        One number for all machines, or one for each. The defaults are 64, 1 and 1. Beside a named
        resource there are none: what is not given, or is infinite, never runs short.
    names
        The machines' labels in schedules, 0, 1, ... by default. Ties go by position, not by name.
    features
        For each machine, a list of its labels. A workload's column `constraint` asks for them.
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
        cpu: ArrayLike | None = None,
        memory: ArrayLike | None = None,
        disk: ArrayLike | None = None,
        names: Iterable[object] | None = None,
        features: Iterable[str | Iterable[str]] | None = None,
        **resources: ArrayLike,
    ) -> None:
        for name in resources.keys() & _RESERVED:
            raise InputError(f"A resource cannot be named {name}, which has another meaning here.")
        self.resources, self._named = (*RESOURCES, *resources), tuple(resources)
        labels = None if names is None else pd.Index(list(names))
        marks = None if features is None else [set(listed(labels)) for labels in features]
        defaults = (np.inf,) * 3 if resources else (64, 1, 1)
        basic = (y if x is None else x for x, y in zip((cpu, memory, disk), defaults, strict=True))
        try:
            amounts = [np.asarray(x, float) for x in (*basic, *resources.values())]
        except (TypeError, ValueError) as error:
            raise InputError(f"A machine's resources are numbers: {error}.") from None
        counts = {len(x) for x in (*amounts, labels) if x is not None and x.ndim}
        counts |= {x for x in (machines, len(marks) if marks else None) if x is not None}
        if len(counts) > 1 or any(amount.ndim > 1 for amount in amounts):
            raise InputError("Give one number for all machines, or exactly one for each machine.")
        count = counts.pop() if counts else 5
        check_count("The number of machines", count, 1, MOST_MACHINES)
        for resource, amount in zip(self.resources, amounts, strict=True):
            sound = (amount == 0) | (amount >= 1e-100) & (amount <= 1e100)
            for wrong in amount[~(sound | np.isposinf(amount).all())]:
                raise InputError(f"A machine's {resource} is {wrong}. Give 0 or a positive amount.")
        self.names: pd.Index = pd.RangeIndex(count) if labels is None else labels
        if not self.names.is_unique or self.names.hasnans:
            raise InputError("Each machine needs a name of its own.")
        self._capacity = np.column_stack([np.broadcast_to(x, count) for x in amounts])
        self._features = marks or []
        # A replay lets each machine hold what was observed on it, whatever the overcommit.
        self._admitted: Floats | float = 0.0

    @property
    def machines(self) -> pd.DataFrame:
        """A row per machine: `machine, cpu, memory, disk` and any other resource."""
        table = pd.DataFrame(self._capacity, self.names.rename("machine"), self.resources)
        return table.reset_index()

    def _limits(self, overcommit: float) -> Floats:
        """[machine, resource]: the most that may be placed."""
        if np.isinf(self._capacity[0]).all():
            raise MissingDataError(
                "The workload's source does not say how large its cluster is. Give one, such as "
                "cluster=sim.Cluster(1, cpu=512) or --cpu 512."
            )
        return np.asarray(np.maximum(self._capacity * overcommit, self._admitted))

    def _total(self, resource: str) -> float:
        """NaN for a resource that never runs short."""
        total = float(self._capacity[:, self.resources.index(resource)].sum())
        return total if total < np.inf else np.nan

    def _meets(self, constraint: str) -> np.ndarray:
        """Which machines have one of each group of features, as in "a|b&c": a or b, and c."""
        groups = [set(map(str.strip, group.split("|"))) - {""} for group in constraint.split("&")]
        machines = self._features or [set()] * len(self)
        return np.array([all(has & group for group in groups if group) for has in machines])

    def __len__(self) -> int:
        return len(self._capacity)

    def __repr__(self) -> str:
        totals = {name: self._total(name) for name in self.resources if name != "disk"}
        shown = ", ".join(f"total {name} {total:g}" for name, total in totals.items() if total >= 0)
        return f"<Cluster: machines {len(self):,}, {shown}>"


def unknown_pool() -> Cluster:
    """For a workload whose source has no machines. Nothing can be simulated on it."""
    return Cluster(1, cpu=np.inf, memory=np.inf, disk=np.inf)


def merged_outages(table: pd.DataFrame | None, cluster: Cluster, start: float) -> pd.DataFrame:
    """A user's table, by the machines' positions, cut at `start`, and with overlaps joined."""
    if table is None or (isinstance(table, pd.DataFrame) and table.empty):
        return _NO_OUTAGES
    if not isinstance(table, pd.DataFrame) or not {"machine", "down", "up"} <= set(table):
        raise InputError("Give the outages as a DataFrame with the columns machine, down and up.")
    table = table[["machine", "down", "up"]]
    machine = cluster.names.get_indexer(pd.Index(table["machine"]))
    with errors_at("The outages"):
        names = f"one of the cluster's, which are {cluster.names[0]} to {cluster.names[-1]}"
        require(table, "machine", machine >= 0, names)
        down = numbers(table, "down", signed=True)
        up = numbers(table.mask(table == np.inf), "up", may_be_empty=True, signed=True)
        require(table, "up", ~(up < down), "no earlier than `down`, or empty for no return")
    up = np.nan_to_num(up, nan=np.inf)
    rows = pd.DataFrame({"machine": machine, "down": np.maximum(down, start), "up": up})
    rows = rows[(up > start) | (down >= start)].sort_values(["machine", "down"])
    back = rows.groupby("machine")["up"].cummax().groupby(rows["machine"]).shift()
    spells = rows.groupby((~(rows["down"] <= back)).cumsum())
    return spells.agg({"machine": "first", "down": "first", "up": "max"}).reset_index(drop=True)
