"""Where the tasks that were running at a window's start begin."""

import numpy as np
import pandas as pd

from trace_lib.sim.cluster import Cluster
from trace_lib.sim.metrics import RUNNING
from trace_lib.sim.simulation import simulate_quietly
from trace_lib.sim.workload import Workload


def settle(
    tasks: pd.DataFrame, cluster: Cluster, overcommit: float, outages: pd.DataFrame, preempt: bool
) -> dict[str, int]:
    """Give each running task that is displaced another `machine`, or none, and count them.

    A smaller cell would not have begun with a burst of evictions, so this precedes the window.
    """
    amounts = [name for name in cluster.resources if name in tasks]
    running = tasks.loc[tasks["was_running"], ["priority", "machine", *amounts]]
    down = outages.loc[outages["down"] == 0, "machine"]
    displaced = _displaced(running.dropna(subset="machine"), amounts, cluster, overcommit, down)
    if len(displaced):
        running.loc[displaced, "machine"] = pd.NA
        options = {"preempt": preempt, "overcommit": overcommit, "outages": outages}
        workload = all_at_once(running, cluster)
        run = simulate_quietly(workload, "first_fit", horizon=1e-9, **options)
        stays = run._attempts["outcome"] == RUNNING
        machines = cluster.names.take(run._attempts["machine"][stays])
        tasks["machine"] = pd.Series(machines, running.index[run._rows[stays]]).convert_dtypes()
    tasks["was_running"] = tasks["machine"].notna()
    above = cluster._limits(overcommit) > cluster._capacity * overcommit * (1 + 1e-9)
    return {
        "running at the start, but displaced": len(displaced),
        "running at the start, but left without a machine": int(
            len(running) - tasks["was_running"].sum()
        ),
        "machines simulated": len(cluster),
        "machines allowed more than the overcommit": int(above.any(axis=1).sum()),
    }


def all_at_once(tasks: pd.DataFrame, cluster: Cluster | None = None) -> Workload:
    """The tasks as jobs that arrive together, so that a run's first instant packs them."""
    jobs = tasks.assign(job=np.arange(len(tasks)), task=0, submit=0.0, duration=1.0)
    return Workload(jobs, cluster=cluster)


def _displaced(
    running: pd.DataFrame, amounts: list[str], cluster: Cluster, overcommit: float, down: pd.Series
) -> pd.Index:
    """The tasks whose machine is gone or `down`, or is filled by higher priorities."""
    if isinstance(cluster.names, pd.RangeIndex):  # unnamed machines are not the trace's
        return running.index
    running = running.sort_values("priority", ascending=False, kind="stable")
    place = cluster.names.get_indexer(running["machine"].to_numpy(np.int64))
    held = running[amounts].groupby(place).cumsum().to_numpy()
    limits = cluster._limits(overcommit)[:, [cluster.resources.index(name) for name in amounts]]
    over = (held > limits[place] * (1 + 1e-15)).any(axis=1)
    return running.index[(place < 0) | over | running["machine"].isin(down)]
