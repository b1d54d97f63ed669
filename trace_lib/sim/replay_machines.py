"""The cluster of a replay, and which of the running tasks keep their place on it."""

import copy
import math

import numpy as np
import pandas as pd

from trace_lib.errors import InputError
from trace_lib.sim.cluster import MOST_MACHINES, Cluster

_AMOUNTS = ["cpu", "memory"]


def resized(machines: pd.DataFrame, share: float, seed: int) -> Cluster:
    """That share of the machines of each shape, drawn by the seed. Copies get new ids."""
    count = round(len(machines) * share)
    if not 1 <= count <= MOST_MACHINES:
        raise InputError(
            f"A machine_share of {share:g} makes {count:,} machines of {len(machines):,}. "
            f"A cluster has from 1 to {MOST_MACHINES:,}."
        )
    lots = np.random.default_rng(seed).random(len(machines))
    by_shape = np.lexsort((lots, machines["memory"], machines["cpu"]))
    evenly = (2 * np.arange(count) + 1) * len(machines) // (2 * count)
    chosen = machines.take(by_shape[evenly]).reset_index(drop=True)
    copies = chosen["machine"].duplicated()
    # Shuffled, so that first-fit does not meet the copies from smallest to largest.
    new_ids = np.random.default_rng(seed).permutation(copies.sum()) + 1
    chosen.loc[copies, "machine"] = machines["machine"].max() + new_ids
    chosen = chosen.sort_values("machine")
    return Cluster(cpu=chosen["cpu"], memory=chosen["memory"], names=chosen["machine"])


def starting_overcommit(tasks: pd.DataFrame, machines: pd.DataFrame, fraction: float) -> float:
    """The running tasks' requests over the capacity, for the scarcer resource: at least 1, and
    rounded up to a hundredth. `tasks` are a `fraction` of the cell's."""
    held = tasks.loc[tasks["machine"].notna(), _AMOUNTS].sum() / fraction
    ratios = (held / machines[_AMOUNTS].sum().replace(0, np.inf)).to_numpy()
    return max(1.0, math.ceil(100 * ratios.max() - 1e-6) / 100)


def admitting(cluster: Cluster, tasks: pd.DataFrame) -> Cluster:
    """The same machines, each allowed at least what the running tasks hold on it."""
    held = tasks.groupby("machine")[_AMOUNTS].sum().reindex(cluster.names, fill_value=0)
    admitted = copy.copy(cluster)
    # The margin covers the engine's rounding of each request.
    admitted._admitted = held.assign(disk=0.0).to_numpy(float) * (1 + 1e-10)
    return admitted


def displaced(cluster: Cluster, overcommit: float, tasks: pd.DataFrame) -> pd.Index:
    """The running tasks whose machine is gone, or is filled by higher priorities."""
    running = tasks.loc[tasks["machine"].notna(), ["machine", "priority", *_AMOUNTS]]
    if isinstance(cluster.names, pd.RangeIndex):  # unnamed machines are not the trace's
        return running.index
    running = running.sort_values("priority", ascending=False, kind="stable")
    place = cluster.names.get_indexer(running["machine"].to_numpy(np.int64))
    held = running[_AMOUNTS].groupby(place).cumsum().to_numpy()
    over = (held > cluster._limits(overcommit)[place, :2] * (1 + 1e-15)).any(axis=1)
    return running.index[(place < 0) | over]
