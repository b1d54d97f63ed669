"""The machines of a job log's cluster, as far as they are stated or the log shows them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs

from trace_lib.errors import InputError, check_choice
from trace_lib.formats.logs.spellings import node_names
from trace_lib.formats.schema import Profile
from trace_lib.replay.machines import drawn_evenly
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.tasks import check_factor

RESOURCES = ["cpu", "memory", "gpu"]
_POOL = 1


def nodes_of(profile: Profile, jobs: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """The nodes by name, and those on which each job ran. An unknown amount is infinite.

    Without a listing, a node is as large as the most that it ever held, and all grow alike to a
    stated total. If the log names no nodes either, the totals are one pool.
    """
    ran = jobs.dropna(subset="start")
    lists = ran["node_list"].dropna().astype(object)
    used = lists.map({text: node_names(text) for text in lists.unique()}).explode().dropna()
    totals = pd.Series(profile.capacity, RESOURCES, dtype=float)
    if profile.nodes:
        nodes = pd.DataFrame(map(structs.asdict, profile.nodes)).set_index("name")
    elif len(lists) and len(lists) >= 0.99 * len(ran):
        held = ran.loc[used.index]
        nodes = peaks(
            held, held[RESOURCES].div(used.groupby(level=0).size()[used.index], axis=0), used
        )
        nodes = (nodes * (totals / nodes.sum()).clip(lower=1).fillna(1)).assign(features=None)
        nodes["gpu"] = np.ceil(nodes["gpu"].fillna(0) - 1e-9)
        if profile.capacity and "memory" not in profile.capacity:
            nodes["memory"] = np.inf
    else:
        used = pd.Series(_POOL, ran.index)
        totals["gpu"] = profile.capacity.get("gpu") or peaks(ran, ran[["gpu"]], used).max(axis=None)
        nodes = pd.DataFrame([totals], [_POOL]).assign(features=None)[: len(profile.capacity)]
    nodes[RESOURCES] = nodes[RESOURCES].astype(float).fillna({"gpu": 0})
    for name in ("cpu", "memory"):
        nodes[name] = nodes[name] if (nodes[name] > 0).all() else np.inf
    if "partitions" not in nodes or not nodes["partitions"].map(len).any():
        partition = jobs.loc[used.index, "partition"].astype(object)
        seen = partition.dropna().groupby(used.to_numpy()[partition.notna()]).unique()
        several = jobs["partition"].nunique() > 1 and len(used) and len(nodes) > 1
        everywhere = tuple(jobs["partition"].dropna().unique())
        nodes["partitions"] = [
            tuple(seen.get(x, ())) if several else everywhere for x in nodes.index
        ]
    return nodes, used


def peaks(jobs: pd.DataFrame, amounts: pd.DataFrame, group: pd.Series) -> pd.DataFrame:
    """For each group, the most that its jobs held at once."""
    order = np.argsort(np.append(jobs["end"].fillna(np.inf), jobs["start"]), kind="stable")
    changes = pd.concat([-amounts, amounts], ignore_index=True).take(order)
    groups = np.tile(group, 2)[order]
    return changes.groupby(groups).cumsum().clip(lower=changes).groupby(groups).max().round(9)


def resized(nodes: pd.DataFrame, share: Any, seed: int) -> pd.DataFrame:
    """That share of the nodes, or of each named partition's. Copies join that partition alone."""
    if not isinstance(share, Mapping):
        if len(nodes) == 1:
            return nodes.assign(**nodes[RESOURCES] * share)
        alike = nodes.groupby(nodes["partitions"].map(str), sort=False)
        return nodes if share == 1 else pd.concat(_drawn(part, share, seed) for _, part in alike)
    for name, factor in share.items():
        check_choice("partition", name, nodes["partitions"].explode().dropna().unique())
        check_factor("machine_share", factor)
        if nodes.index.dtype.kind == "i" and len(nodes["partitions"].iloc[0]) > 1:
            raise InputError(
                f"The log does not say which nodes are {name}'s. Give one share for all."
            )
        own = nodes["partitions"].map(frozenset([name]).intersection).astype(bool)
        drawn = (
            resized(nodes, factor, seed) if len(nodes) == 1 else _drawn(nodes[own], factor, seed)
        )
        drawn["partitions"] = [
            x if node in nodes.index else (name,) for node, x in drawn["partitions"].items()
        ]
        kept = nodes.index[~own | nodes.index.isin(drawn.index)]
        nodes = pd.concat([nodes[~own], drawn]).loc[[*kept, *drawn.index.difference(nodes.index)]]
    return nodes


def _drawn(nodes: pd.DataFrame, share: float, seed: int) -> pd.DataFrame:
    chosen = nodes.take(np.sort(drawn_evenly(nodes, max(round(len(nodes) * share), 1), seed)))
    copy = chosen.groupby(level=0).cumcount().to_numpy()
    return chosen.set_axis(
        [f"{x}+{n}" if n else x for x, n in zip(chosen.index, copy, strict=True)]
    )


def as_cluster(nodes: pd.DataFrame, with_gpus: bool) -> Cluster:
    """A node's partitions are among its features."""
    features = [
        [*(own or ()), *(f"partition {name}" for name in partitions)]
        for own, partitions in zip(nodes["features"], nodes["partitions"], strict=True)
    ]
    return Cluster(names=nodes.index, features=features, **nodes[RESOURCES[: 2 + with_gpus]])


def seats(cluster: Cluster, needs: pd.DataFrame) -> pd.Series:
    """For each job, how many machines meet its `constraint` and hold its share."""
    names = [name for name in RESOURCES if name in cluster.resources]
    sizes, kinds = cluster.machines[names].to_numpy(), needs.groupby(["constraint", *names])
    allowed = {text: sizes[cluster._meets(text)] for text in needs["constraint"].unique()}
    counts = [
        (allowed[x] * (1 + 1e-12) >= share).all(axis=1).sum() for x, *share in kinds.size().index
    ]
    return pd.Series(np.array(counts, int)[kinds.ngroup()], needs.index)
