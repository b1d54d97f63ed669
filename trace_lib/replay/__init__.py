"""Scheduling a window of a store again. Start at `replaying.py`.

A `Window` holds what was observed. Its site, Borg's `Machines` or a job `Log`, turns that into a
simulation under a `Model`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from trace_lib.errors import InputError, check_choice, check_number
from trace_lib.sim.cluster import Cluster

DISPLACED = "running at the start, but displaced"
# What a site prepares: a table of tasks, the policy, options of the simulation, and counts.
Prepared = tuple[Any, Any, dict[str, Any], dict[str, int]]


@dataclass(frozen=True)
class Model:
    """The options of `replay` that a scenario can change."""

    machine_share: Any = 1.0
    weights: Mapping[str, float] | None = None
    limits: Mapping[str, Mapping[str, Any]] | None = None
    policy: Any = None
    preempt: bool | None = None
    overcommit: float | None = None
    keep_start: bool | None = None
    cluster: Cluster | None = None
    latency_s: float = 0.0
    decision_s: float = 0.0
    hold_backlog: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        shares = self.machine_share
        for share in shares.values() if isinstance(shares, Mapping) else [shares]:
            check_number("machine_share", share, 1e-6, 1e6)
        check_number("overcommit", 1 if self.overcommit is None else self.overcommit)
        check_number("latency_s", self.latency_s, 0)
        is_sound = isinstance(self.cluster, Cluster) and self.machine_share == 1
        if self.cluster is not None and not is_sound:
            raise InputError("Give either a sim.Cluster as cluster, or a machine_share.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Model":
        for option in options:
            check_choice("option", option, (field.name for field in fields(cls)))
        return cls(**{name: value for name, value in options.items() if value is not None})
