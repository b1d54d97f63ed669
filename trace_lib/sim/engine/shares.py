"""What jobs, users and accounts hold: dominant shares, limits and Slurm's Fair Tree."""

import numpy as np

from trace_lib.sim.engine import queue, state
from trace_lib.sim.engine.heap import KINDS, SORTER, key_of, push, remove, top
from trace_lib.sim.engine.rooms import TOTAL
from trace_lib.sim.engine.state import NONE, Record, State


def within_limits(s: State, row: int) -> bool:
    within = True
    for limit in range(s.counters.shape[1]):
        within &= s.counters[row, limit, 1] <= s.headroom[int(s.counters[row, limit, 0])]
    return within


def charge(s: State, row: int, sign: float) -> None:
    """Count a request of this task as running (+1), or as no longer running (-1)."""
    run, task = s.run, s.tasks[row]
    for limit in range(s.counters.shape[1]):
        s.headroom[int(s.counters[row, limit, 0])] -= sign * s.counters[row, limit, 1]
    account = task.account if run.share_weight else NONE
    while account != NONE:
        _accrue(run, s.accounts[account])
        s.accounts[account].rate += sign * task.charge
        account = s.accounts[account].parent
    if run.order == state.DOMINANT_SHARE:
        held, dominant = s.held[task.job], 0.0
        for resource in range(s.weights.shape[1]):
            held[resource] += sign * s.demand[row, resource]
            dominant = max(dominant, held[resource] / s.weights[TOTAL, resource])
        held[len(held) - 1] = dominant
        sibling = task.sibling
        while sibling != NONE:
            if s.heaps[KINDS + s.tasks[sibling].kind].count:
                queue.update(s, s.tasks[sibling].kind)
            sibling = NONE if sibling == row else s.tasks[sibling].sibling


def rank_again(s: State) -> None:
    """Once in each period, ages and fair shares are brought up to date, as Slurm does."""
    run = s.run
    if run.now < run.ranked_at + run.period:
        return
    run.ranked_at = np.floor(run.now / run.period + 1e-9) * run.period
    if run.share_weight:
        _rank_accounts(s)
    kind = queue.next_kind(s, NONE)
    while kind != NONE:
        queue.update(s, kind)
        kind = queue.next_kind(s, kind)


def _rank_accounts(s: State) -> None:
    """Rank each depth by the parent's rank, and then by usage over shares among siblings.

    Ties get one rank, so the children of tied accounts compete with each other. The factor is the
    fraction of the users who rank no higher.
    """
    _accrue(s.run, s.accounts[0])
    for i in range(1, len(s.accounts)):
        account, parent = s.accounts[i], s.accounts[s.accounts[i].parent]
        _accrue(s.run, account)
        used = account.usage / parent.usage if account.usage > 0 else 0.0
        overuse = used / account.share if account.share else np.inf
        push(s, SORTER, (parent.rank, overuse, 0.0, 0.0), i)
        if i + 1 < len(s.accounts) and s.accounts[i + 1].depth == account.depth:
            continue
        ahead, rank, previous = 0, 0.0, key_of(top(s, SORTER))
        while s.heaps[SORTER].count:
            if key_of(top(s, SORTER)) != previous:
                rank, previous = float(ahead), key_of(top(s, SORTER))
            ranked = s.accounts[remove(s, SORTER, 0)]
            ranked.rank, ranked.factor = rank, 1 - rank / s.accounts[0].users
            ahead += ranked.users


def _accrue(run: Record, account: Record) -> None:
    seconds = run.now - account.since
    counted = -np.expm1(-run.decay * seconds) / run.decay if run.decay else seconds
    account.usage = account.usage * (1 - run.decay * counted) + max(account.rate, 0.0) * counted
    account.since = run.now
