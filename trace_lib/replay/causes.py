"""Why a log's jobs waited, from what the record shows at each moment. Nothing is simulated."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from trace_lib.replay.log import RESOURCES, Log
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.engine.jit import entry_point
from trace_lib.sim.engine.state import Array, record

CAUSES = ["not_eligible", "limit", "no_room", "behind", "unexplained"]
_NOT_ELIGIBLE, _LIMIT, _NO_ROOM, _BEHIND, _UNEXPLAINED = range(5)
_JOIN, _LEAVE, _START, _END = range(4)
# Jobs of one kind wait for the same cause. `seats` counts the nodes that now hold one's share.
_KIND = record(i8="example lane instances waiting seats cause")


class _Record(NamedTuple):
    kinds: Array
    kind: Array  # each job's
    share: Array  # [job, resource], on each of its nodes
    first_node: Array  # each job's span of `nodes`
    nodes: Array
    free: Array  # [node, resource]
    allowed: Array  # [lane, node]
    yields: Array  # [lane, lane]: whether the second may hold the first back
    counters: Array  # [job, limit]: its entry of `headroom`, and the amount that it takes
    headroom: Array
    active: Array  # the kinds that wait
    blocked: Array  # by lane
    spent: Array  # [kind, cause]: the seconds so far
    seconds: Array  # [job, cause]


def waiting_by_cause(log: Log, since: float, until: float) -> pd.DataFrame:
    """For each of the log's attempts, its seconds of waiting between these times, by cause."""
    jobs, cluster, used = log.jobs, log.cluster(), log.used
    ran, is_known = jobs["start"].notna(), used.index.nunique() >= 0.99 * jobs["start"].count()
    if not is_known:  # on which nodes jobs ran
        cluster, used = Cluster(1, **log.nodes[RESOURCES].sum()), pd.Series(0, jobs.index[ran])
    needs, used = log.needs(jobs, cluster, is_known), used[used.isin(cluster.names)]
    counters, headroom = np.zeros((len(jobs), 0, 2)), [np.inf]
    for of, group, most in log.configuration.limits(jobs):
        entry = (len(headroom) + group.cat.codes.astype(int)) * most.notna()
        headroom += list(most.groupby(group, observed=False).first())
        pair = np.column_stack([entry, jobs[of]])
        counters = np.concatenate([counters, pair[:, None]], axis=1)

    needs["tier"] = log.configuration.tiers(jobs["partition"])
    lane, lanes = pd.MultiIndex.from_frame(needs[["constraint", "tier"]]).factorize()
    allowed = np.array([cluster._meets(constraint) for constraint, _ in lanes])
    tier = lanes.get_level_values(1).to_numpy()
    traits = needs.join(pd.DataFrame(counters.reshape(len(jobs), -1), jobs.index))
    kind = traits.groupby(list(traits), sort=False).ngroup().to_numpy(copy=True)
    example = np.unique(kind, return_index=True)[1]
    kinds = np.zeros(len(example), _KIND)
    kinds["example"], kinds["lane"] = example, lane[example]
    kinds["instances"] = needs["instances"].to_numpy()[example]
    state = _Record(
        kinds=kinds,
        kind=kind,
        share=np.array(needs[RESOURCES], order="C"),
        first_node=used.index.searchsorted(np.arange(len(jobs) + 1)),
        nodes=cluster.names.get_indexer(pd.Index(used)),
        free=np.array(cluster.machines.reindex(columns=RESOURCES, fill_value=0), order="C") + 1e-6,
        allowed=allowed,
        yields=(allowed @ allowed.T) & (tier >= tier[:, None]),
        counters=counters,
        headroom=np.array(headroom) + 1e-6,
        active=np.zeros(len(kinds), np.int64),
        blocked=np.zeros(len(lanes), bool),
        spent=np.zeros((len(kinds), len(CAUSES))),
        seconds=np.zeros((len(jobs), len(CAUSES))),
    )
    served = jobs["start"].fillna(jobs["end"]).fillna(until).clip(since, until)
    ready = jobs["submit"].mask(jobs["on_hold"] & ~ran, served).clip(since, served)
    queued = (ready < served) & jobs["wait_known"]
    waits = [ready.where(queued), served.where(queued)]
    times = np.array([*waits, jobs["start"], jobs["end"].where(ran)])
    events = np.argsort(times, axis=None, kind="stable")[: np.isfinite(times).sum()]
    _sweep(state, times.ravel()[events], events)
    state.seconds[:, _NOT_ELIGIBLE] = (ready - jobs["begin"].clip(lower=since)).clip(lower=0)
    return pd.DataFrame(state.seconds, jobs.index, CAUSES).fillna(0)


def _follow(r: _Record, times: Array, events: Array) -> None:
    active = 0
    for i in range(len(events)):
        if i and times[i] > times[i - 1]:
            _spend(r, active, times[i] - times[i - 1])
        event, job = divmod(events[i], len(r.kind))
        kind, sign = r.kinds[r.kind[job]], 1 if event in (_JOIN, _END) else -1
        if event in (_START, _END):
            for limit in range(r.counters.shape[1]):
                r.headroom[int(r.counters[job, limit, 0])] += sign * r.counters[job, limit, 1]
            for node in r.nodes[r.first_node[job] : r.first_node[job + 1]]:
                _count_seats(r, r.active[:active], node, -1)
                for resource in range(r.share.shape[1]):
                    r.free[node, resource] += sign * r.share[job, resource]
                _count_seats(r, r.active[:active], node, 1)
            continue
        for cause in range(r.spent.shape[1]):
            r.seconds[job, cause] -= sign * r.spent[r.kind[job], cause]
        kind.waiting += sign
        if event == _JOIN and kind.waiting == 1:
            r.active[active], kind.seats, active = r.kind[job], 0, active + 1
            for node in range(len(r.free)):
                _count_seats(r, r.active[active - 1 : active], node, 1)
        for place in range(0 if kind.waiting else active):
            if r.active[place] == r.kind[job]:
                r.active[place], active = r.active[active - 1], active - 1
                break


_sweep = entry_point(_follow, "the search for causes of waiting")


def _count_seats(r: _Record, kinds: Array, node: int, sign: int) -> None:
    for number in kinds:
        kind = r.kinds[number]
        fits = r.allowed[kind.lane, node]
        for resource in range(r.share.shape[1]):
            fits &= r.free[node, resource] >= r.share[kind.example, resource]
        kind.seats += sign * fits


def _spend(r: _Record, active: int, seconds: float) -> None:
    """Add a stretch in which nothing changed to the cause of each kind that waits."""
    for lane in range(len(r.blocked)):
        r.blocked[lane] = False
    for number in r.active[:active]:
        kind, counters = r.kinds[number], r.counters[r.kinds[number].example]
        kind.cause = _UNEXPLAINED if kind.seats >= kind.instances else _NO_ROOM
        for limit in range(len(counters)):
            if counters[limit, 1] > r.headroom[int(counters[limit, 0])]:
                kind.cause = _LIMIT
        r.blocked[kind.lane] |= kind.cause == _NO_ROOM
    for number in r.active[:active]:
        kind = r.kinds[number]
        for lane in range(len(r.blocked) if kind.cause == _UNEXPLAINED else 0):
            if r.blocked[lane] and r.yields[kind.lane, lane]:
                kind.cause = _BEHIND
        r.spent[number, kind.cause] += seconds
