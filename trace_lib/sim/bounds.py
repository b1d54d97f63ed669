"""What can be said of a workload on a cluster without scheduling it."""

import numpy as np

from trace_lib.sim.cluster import Cluster
from trace_lib.sim.precedence import earliest_starts
from trace_lib.sim.workload import Workload


def offered_load(
    workload: Workload, *, cluster: Cluster | None = None, overcommit: float = 1.0
) -> float:
    """Demanded resource-seconds over those the cluster has from the first submission to the last.

    The largest over the resources. Above 1 the queue must grow. NaN if all arrives at once.

    Parameters
    ----------
    workload, cluster, overcommit
        As for `simulate`: the jobs, other machines than their own, and a factor on capacities.

    Examples
    --------
    >>> from trace_lib import sim
    >>> load = sim.offered_load(sim.generate_workload(5, seed=1))
    """
    return workload._load(cluster or workload.cluster, overcommit)


def makespan_bound(
    workload: Workload, *, cluster: Cluster | None = None, overcommit: float = 1.0
) -> float:
    """Seconds that no policy's makespan can go below.

    No task starts before its submission and its parents allow. From any such instant, the task
    itself must still run, and all work that cannot start earlier must fit the pooled machines.

    Parameters
    ----------
    workload, cluster, overcommit
        As for `simulate`: the jobs, other machines than their own, and a factor on capacities.

    Examples
    --------
    >>> from trace_lib import sim
    >>> seconds = sim.makespan_bound(sim.generate_workload(5, seed=1))
    """
    arrays = workload._arrays
    start = earliest_starts(arrays.submit, arrays.duration, arrays.edges) - arrays.submit[0]
    latest_first = np.argsort(-start)
    work = workload._cluster_seconds(cluster or workload.cluster, overcommit)
    by_work = start[latest_first] + work[latest_first].cumsum(axis=0).max(axis=1)
    return float(max(by_work.max(), (start + arrays.duration).max()))
