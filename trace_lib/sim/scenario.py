"""Everything about a run except its scheduler and its seed, checked and as the engine reads it."""

import difflib
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_number
from trace_lib.formats.schema import TOLERANCE
from trace_lib.history.caveats import Caveat
from trace_lib.sim import tasks as task_table
from trace_lib.sim.cluster import merged_outages
from trace_lib.sim.tasks import Floats, Integers, require
from trace_lib.sim.workload import Workload, offered_load

_COLUMNS = {*task_table.MODEL_COLUMNS, "gpu"}
# A log may well have columns that are named like the others, such as `machines`.
_SETTINGS = _COLUMNS - {*task_table.REQUIRED, "task", "machine", "requested", "user", "spread"}
_OTHER_NAMES = {"mem": "memory", "ram": "memory", "gpus": "gpu", "cpus": "cpu"}


@dataclass(eq=False)
class Scenario:
    """A workload on a cluster, with the options of `simulate`.

    `limits` and `amounts` are the machines' and the tasks' in the user's units. `whole_amounts` has
    the demands and the capacities times `scale`, rounded down so that their sums are exact, and 0
    for a resource that never runs short. Under `compat` they are the user's own floats.
    """

    workload: Workload
    cluster: Any = None
    preempt: bool = False
    overcommit: float = 1.0
    compat: bool = False
    outages: pd.DataFrame | None = None
    kill_at_requested: bool = False
    decision_s: float = 0.0
    horizon: Any = None

    def __post_init__(self) -> None:
        workload = self.workload
        if not isinstance(workload, Workload):
            raise InputError(
                f"Expected a Workload, not a {type(workload).__name__}. Make one with "
                "read_workload(path or store), generate_workload() or Workload(table)."
            )
        check_number("overcommit", self.overcommit)
        check_number("decision_s", self.decision_s, 0)
        self.cluster, self.tasks = self.cluster or workload.cluster, workload._tasks
        self.start = self.tasks["submit"].item(0)
        self.horizon = np.inf if self.horizon is None else self.horizon
        check_number("The horizon, on the workload's clock,", self.horizon, self.start, np.inf)
        check_number("The time until the horizon", self.horizon - self.start, 1e-12, np.inf)
        self._refuse_lost_columns()
        self.downtime = merged_outages(self.outages, self.cluster, self.start)
        self.limits = self.cluster._limits(self.overcommit)
        self.amounts = self.tasks.demand(self.cluster.resources)
        self._round_amounts()
        self.allowed, self.allowed_of_task = self._allowed_machines()
        self.pinned = self._pinned_machines()
        self.misfit = self._describe_misfit()
        if self.misfit and self.horizon == np.inf:  # with a horizon, such tasks wait to the end
            raise InputError(self.misfit)
        if self.compat:
            self._refuse_what_cloudsimpy_lacks()

    @property
    def named_demands(self) -> list[str]:
        """The resources beyond CPU, memory and disk that some task demands."""
        return [name for name in self.cluster._named if self.tasks[name].any()]

    @functools.cached_property
    def load(self) -> float:
        return offered_load(self.workload, cluster=self.cluster, overcommit=self.overcommit)

    @functools.cached_property
    def caveats(self) -> list[Caveat]:
        """What a caption must say of any run of it."""
        tasks, texts = self.tasks, ["offered load above 1"] * (self.load > 1)
        told = (tasks["estimate"] == tasks["duration"]) & (tasks["requested"] != tasks["duration"])
        if "requested" in tasks.table and told.mean() > TOLERANCE:
            texts.append("true durations in place of some requested times")
        return [*self.workload.caveats, *(Caveat("model", text) for text in texts)]

    def describe(self, amounts: Floats) -> str:
        """Amounts in the user's units, in words."""
        pairs = zip(self.cluster.resources, amounts, strict=True)
        return ", ".join(f"{name} {amount:.12g}" for name, amount in pairs if amount < np.inf)

    def _refuse_lost_columns(self) -> None:
        workload, tasks, resources = self.workload, self.tasks.table, self.cluster.resources
        for name in ("gpu", *workload.cluster._named):
            if name not in resources and name in tasks and tasks[name].any():
                raise InputError(
                    f"The workload demands {name}, but the cluster has no {name}. Give one such as "
                    f"sim.Cluster(4, {name}=8) or --{name if name == 'gpu' else f'resource {name}'}"
                    " 8, or remove that column."
                )
        for name in tasks.columns:
            meant = "" if name in resources else _setting_like(name)
            unset = meant not in tasks or (meant == "estimate" and not workload._has_estimates)
            if meant and (unset or (tasks[meant] == task_table.DEFAULTS.get(meant)).all()):
                raise InputError(
                    f"The column {name} would have no effect. Did you mean {meant}? If not, give "
                    "it a name that is less like that."
                )

    def _round_amounts(self) -> None:
        limited = np.isfinite(self.limits[0])
        demand, capacity = self.amounts * limited, np.where(limited, self.limits, 0)
        self.scale: Floats = np.ones(len(limited))
        self.gpu_unit = 0.0
        if not self.compat:
            largest = capacity.max(axis=0)
            self.scale = 10.0 ** (11 - np.floor(np.log10(np.where(largest > 0, largest, 1))))
            # Rounding down lets six sixths fit in one. The nudge undoes the product's own error.
            demand, capacity = (np.floor(x * self.scale + 1e-3) for x in (demand, capacity))
        if "gpu" in self.cluster.resources:
            gpu = self.cluster.resources.index("gpu")
            partial = demand[:, gpu] % self.scale[gpu] > 0
            sound = ~partial | (self.amounts[:, gpu] <= 1)
            require(self.tasks.table, "gpu", sound, "whole GPUs, or a fraction of one")
            if partial.any():
                self.gpu_unit = self.scale[gpu]
                capacity[:, gpu] -= capacity[:, gpu] % self.gpu_unit
        self.whole_amounts = demand, capacity

    def _allowed_machines(self) -> tuple[np.ndarray, Integers]:
        """[set, machine], of which the first has all machines; and each task's set."""
        sets, of_task = [np.ones(len(self.cluster), bool)], np.zeros(len(self.amounts), np.int64)
        if self.tasks.uses("constraint"):
            of_task, constraints = pd.factorize(self.tasks.table["constraint"])
            sets += [self.cluster._meets(str(constraint)) for constraint in constraints]
            of_task += 1
        return np.array(sets), of_task

    def _pinned_machines(self) -> Integers:
        """For each task, the position of the machine on which it is already running, or -1."""
        tasks = self.tasks.table
        if not self.tasks.uses("machine"):
            return np.full(len(tasks), -1)
        pinned: Integers = self.cluster.names.get_indexer(tasks["machine"].astype(object))
        known = tasks["machine"].isna() | (pinned >= 0)
        require(tasks, "machine", known, "empty, or a machine of the cluster")
        return pinned

    def _describe_misfit(self) -> str:
        demand, capacity = self.whole_amounts
        for number, machines in enumerate(self.allowed):
            homeless, shapes = np.flatnonzero(self.allowed_of_task == number), capacity[machines]
            shapes = shapes[np.argsort(-shapes[:, 0], kind="stable")]
            while len(homeless) and len(shapes):
                homeless = homeless[(demand[homeless] > shapes[0]).any(axis=1)]
                shapes = shapes[(shapes > shapes[0]).any(axis=1)]
            for row in homeless:
                which = f" with {self.tasks.table['constraint'][row]}" if number else ""
                others = f" Nor do {len(homeless) - 1:,} other tasks." if len(homeless) > 1 else ""
                return (
                    f"{self.tasks.name(row)} fits no machine{which}: it needs "
                    f"{self.describe(self.amounts[row])}, and the most that any has is "
                    f"{self.describe(self.limits[machines].max(axis=0, initial=0))}.{others} Use "
                    "larger machines, or split the task into `instances` that form a `gang`."
                )
        return ""

    def _refuse_what_cloudsimpy_lacks(self) -> None:
        columns = ("gang", "machine", "constraint", "fail_after", "checkpoint_every")
        options = ("preempt", "kill_at_requested", "decision_s")
        uses = self.tasks.uses
        lacks = [f"the column {name}" for name in (*columns, "restart_cost") if uses(name)]
        lacks += [name for name in options if getattr(self, name)] + self.named_demands
        for what in lacks + ["outages"] * (not self.downtime.empty):
            raise InputError(f"CloudSimPy knows nothing of {what}. Leave out compat.")


def scenarios_of(given: Workload | Iterable[Workload], **options: Any) -> list[Scenario]:
    """For an argument that takes one workload or several."""
    workloads = list(given) if isinstance(given, Iterable) else [given]
    if not workloads or isinstance(given, str):
        raise InputError("Give a Workload or several, such as read_workload(path).windows(20, 10).")
    return [Scenario(workload, **options) for workload in workloads]


@functools.cache
def _setting_like(column: object) -> str:
    """The column of the model that this other one seems to misspell, or ""."""
    name = str(column).lower().replace("_interval", "_every").replace("_overhead", "_cost")
    nearest = difflib.get_close_matches(_OTHER_NAMES.get(name, name), _SETTINGS, n=1, cutoff=0.885)
    return nearest[0] if nearest and column not in _COLUMNS else ""
