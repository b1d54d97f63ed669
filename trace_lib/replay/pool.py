"""A job log's cluster, as one pool of its CPUs, memory and GPUs."""

import numpy as np
import pandas as pd

from trace_lib.history.cells import StoredCell
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.replay.observation import AMOUNTS
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.scheduler import Scheduler
from trace_lib.store.database import identifier


class Pool:
    """It stands in for `Machines`. A batch system uses less than it has, and never more.

    A log does not say why a job was requeued, so its requeues are replayed as they were recorded.
    """

    evicts = False
    most_overcommit = 1.0
    decision_seconds = (0.0,)

    def __init__(self, cell: StoredCell) -> None:
        profile = cell.record.profile
        self.tiers = list(profile.tiers)
        groups = [name for name in LIKE_TIERS if name in profile.attributes]
        self.columns = f"""
            coalesce(cpu, 0) AS cpu, coalesce(memory, 0) AS memory, coalesce(gpu, 0) AS gpu,
            (start_time IS NOT NULL)::BIGINT AS machine,
            start_time IS NULL OR wait_s IS NOT NULL AS wait_known, time_limit_s AS requested,
            {", ".join(map(identifier, ["user", *groups]))}"""
        totals = {"machine": 1, "cpu": np.nan, "memory": np.nan, **profile.capacity}
        self.machines = pd.DataFrame([totals] if profile.capacity else [], columns=list(totals))
        self.outages = pd.DataFrame({"machine": np.empty(0, np.int64), "down": 0.0, "up": 0.0})
        self.counts: dict[str, int] = {}
        self.without_machines = (
            f"The size of cluster {cell.name} is unknown. Ingest its log with --capacity, such as "
            "cpu=512 or a listing from sinfo, or give a cluster."
        )

    def cluster(
        self, tasks: pd.DataFrame, share: float, seed: int = 0, keep_start: bool = False
    ) -> tuple[Cluster, pd.DataFrame]:
        return pool_of(self.machines.iloc[0] * share, tasks), self.outages

    def overcommit(self, stand_in: Cluster | None = None, share: float = 1) -> float:
        return 1.0

    def notes(self) -> list[str]:
        if self.machines["cpu"].any():
            return []
        return ["The number of CPUs is unknown, so their utilisation means nothing."]


def with_estimates(tasks: pd.DataFrame, attempts: pd.DataFrame, seconds: float) -> pd.DataFrame:
    """A log's submissions, each of one attempt, with what a batch scheduler is told of them."""
    left = attempts["requested"] + attempts["start"].clip(upper=0).fillna(0)
    # A job that still runs is taken to use its time limit, and at least the time that it had.
    so_far = seconds + 1 - attempts["start"].fillna(attempts["submit"]).clip(lower=0)
    duration = tasks["duration"].mask(attempts["end"].isna(), np.fmax(left, so_far.clip(lower=1)))
    # Slurm gives nearly every job its own priority, which would overrule any policy's order.
    lowest_of_tier = tasks.groupby("tier", observed=True)["priority"].transform("min")
    return tasks.assign(
        duration=duration,
        estimate=np.fmax(left, duration),
        recorded_priority=tasks["priority"],
        priority=lowest_of_tier.fillna(-1).astype(np.int64),
    )


def backfilling(cluster: Cluster) -> str | Scheduler:
    return "easy" if len(cluster) == 1 else Scheduler(backfill="easy", name="easy")


def narrow(tasks: pd.DataFrame, cluster: Cluster, overcommit: float) -> int:
    """Cut a job that is wider than a pool down to it, or it would block the queue for ever."""
    if len(cluster) > 1:
        return 0
    limits = pd.Series(cluster._limits(overcommit)[0], cluster.resources)
    names = limits.index.intersection(tasks.columns)
    too_wide = int((tasks[names] > limits[names]).any(axis="columns").sum())
    tasks[names] = np.minimum(tasks[names].to_numpy(), limits[names].to_numpy())
    return too_wide


def pool_of(totals: pd.Series, tasks: pd.DataFrame) -> Cluster:
    """One machine of that size. A resource whose total is unknown never runs short."""
    known = {name: totals[name] for name in (*AMOUNTS, "gpu") if totals.get(name, 0) > 0}
    sizes = {name: tasks[name].sum() + 1 for name in AMOUNTS} | known
    if "gpu" not in tasks or not tasks["gpu"].any():
        sizes.pop("gpu", None)
    return Cluster(1, names=[1], **sizes)
