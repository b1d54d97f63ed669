"""Everything about a run except its scheduler, checked and in the form that both engines read."""

from __future__ import annotations

from numbers import Real

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_count
from trace_lib.sim.checks import check_factor, check_seconds
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.faults import merged_outages
from trace_lib.sim.precedence import Floats, Integers
from trace_lib.sim.workload import Workload


class Scenario:
    """A workload on a cluster, with the options of `simulate`.

    `demand` and `capacity` are the user's amounts times `scale`, rounded down to whole numbers, so
    that their sums are exact. Under `compat` they are the user's own floats.
    """

    def __init__(
        self,
        workload: Workload,
        seed: int = 0,
        cluster: Cluster | None = None,
        preempt: bool = False,
        overcommit: float = 1.0,
        compat: bool = False,
        outages: pd.DataFrame | None = None,
        kill_at_requested: bool = False,
        decision_s: float = 0.0,
        horizon: float | None = None,
    ) -> None:
        if not isinstance(workload, Workload):
            raise InputError(
                f"Expected a Workload, not a {type(workload).__name__}. Make one with "
                "read_workload(path or store), generate_workload() or Workload(table)."
            )
        check_count("The seed", seed, 0)
        check_factor("overcommit", overcommit)
        check_seconds("decision_s", decision_s, may_be_zero=True)
        self.workload, self.cluster = workload, cluster or workload.cluster
        self.seed, self.preempt, self.overcommit, self.compat = seed, preempt, overcommit, compat
        self.kill_at_requested, self.decision_s = kill_at_requested, decision_s
        self.start = float(workload._arrays.submit[0])
        self.horizon = np.inf if horizon is None else horizon
        if horizon is not None and not (isinstance(horizon, Real) and horizon > self.start):
            raise InputError(
                f"The horizon is {horizon!r}. Give a time in seconds on the workload's clock, "
                f"after its first submission at {self.start:g}."
            )
        self.outages = merged_outages(outages, self.cluster, self.start)

        self.limits, self.amounts = self.cluster._limits(overcommit), workload._demand(self.cluster)
        self.scale: Floats = np.ones(self.limits.shape[1])
        self.demand, self.capacity = self.amounts, self.limits
        if not compat:
            largest = self.limits.max(axis=0)
            self.scale = 10.0 ** (11 - np.floor(np.log10(np.where(largest > 0, largest, 1))))
            # Rounding down lets six sixths fit in one. The nudge undoes the product's own error.
            self.demand = np.floor(self.amounts * self.scale + 1e-3)
            self.capacity = np.floor(self.limits * self.scale + 1e-3)
        self.pinned = self._pinned_machines()
        self._misfit = self._describe_misfit()
        if self._misfit and horizon is None:  # with one, such tasks wait to the end
            raise InputError(self._misfit)
        self._check_pinned()

    @property
    def named_demands(self) -> list[str]:
        """The resources beyond CPU, memory and disk that some task demands."""
        return [name for name in self.cluster._named if self.amounts_of(name).any()]

    def amounts_of(self, resource: str) -> Floats:
        """Each task's demand, in the user's units."""
        return self.amounts[:, self.cluster.resources.index(resource)]

    def outage_table(self) -> pd.DataFrame:
        """The merged outages as rows of `machine, down, up`."""
        machine, down, up = self.outages
        return pd.DataFrame({"machine": self.cluster.names[machine], "down": down, "up": up})

    def gangs(self) -> list[list[int]]:
        """The tasks of each gang, the one with the largest instances first."""
        if not self.workload._uses("gang"):
            return []
        rows, job = np.flatnonzero(self.workload._tasks["gang"]), self.workload._arrays.job
        size = (self.demand / np.maximum(self.capacity.max(axis=0), 1)).max(axis=1)
        rows = rows[np.lexsort((-size[rows], job[rows]))]
        return [part.tolist() for part in np.split(rows, np.flatnonzero(np.diff(job[rows])) + 1)]

    def stall_error(self, row: int, policy: str, now: float, sign: str, left: int) -> InputError:
        """Why a run cannot end, for a task that still waits."""
        cause = "A policy must place something when the cluster is idle."
        if (gone := np.isinf(self.outages.up).sum()) > 0:
            cause = f"Machines that never return from an outage: {gone:,}. Give a horizon to stop."
        elif self.compat:
            cause += " With compat, rounding can also leave an empty machine below its capacity."
        return InputError(
            f"{self.workload._name(row)} was never placed by policy {policy}, which stalls: at "
            f"{now:g} s {sign}. Tasks left: {left:,}. {cause}"
        )

    def describe(self, amounts: Floats) -> str:
        """Amounts in the user's units, in words."""
        pairs = zip(self.cluster.resources, amounts, strict=True)
        return ", ".join(f"{name} {amount:.12g}" for name, amount in pairs)

    def _pinned_machines(self) -> Integers:
        """For each task, the position of the machine on which it is already running, or -1."""
        workload = self.workload
        pinned = np.full(len(self.demand), -1)
        if "machine" in workload._tasks:
            names = workload._tasks["machine"].dropna()
            pinned[names.index] = found = self.cluster.names.get_indexer(names)
            for row in names.index[found < 0]:
                raise InputError(
                    f"{workload._name(row)} is pinned to machine {names[row]}, which the cluster "
                    "lacks. Add the machine, or leave the task's `machine` empty."
                )
        return pinned

    def _describe_misfit(self) -> str:
        homeless = np.arange(len(self.demand))
        shapes = self.capacity[np.argsort(-self.capacity[:, 0], kind="stable")]
        while len(homeless) and len(shapes):
            homeless = homeless[(self.demand[homeless] > shapes[0]).any(axis=1)]
            shapes = shapes[(shapes > shapes[0]).any(axis=1)]
        if len(homeless):
            others = f" Nor do {len(homeless) - 1:,} other tasks." if len(homeless) > 1 else ""
            return (
                f"{self.workload._name(homeless[0])} fits no machine: it needs "
                f"{self.describe(self.amounts[homeless[0]])}, and the most that any has is "
                f"{self.describe(self.limits.max(axis=0))}.{others} Use larger machines, or split "
                "the task into `instances` that form a `gang`."
            )
        return ""

    def _check_pinned(self) -> None:
        rows = np.flatnonzero(self.pinned >= 0)
        if not len(rows):
            return
        held, instances = np.zeros_like(self.capacity), self.workload._arrays.instances
        np.add.at(held, self.pinned[rows], self.demand[rows] * instances[rows, None])
        for row in rows[(held > self.capacity)[self.pinned[rows]].any(axis=1)][::-1]:
            factor = self.overcommit * (held / np.maximum(self.capacity, 1)).max()
            raise InputError(
                f"{self.workload._name(row)} is pinned to machine "
                f"{self.cluster.names[self.pinned[row]]}, which cannot hold all its pinned tasks. "
                f"Raise overcommit above {factor:.6g}."
            )
