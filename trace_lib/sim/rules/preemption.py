"""Choosing the victims that make room for a request."""

import itertools
from typing import Any

import numpy as np

from trace_lib.errors import InputError
from trace_lib.sim.engine import ClusterState
from trace_lib.sim.precedence import Floats
from trace_lib.sim.requests import Request
from trace_lib.sim.rules.ordering import Order
from trace_lib.sim.rules.placement import takes
from trace_lib.sim.scheduler import Scheduler

Tiers = list[list[Request]]  # the most dispensable first


def possible_victims(state: ClusterState, request: Request, rule: Any, order: Order) -> Tiers:
    """What the rule lets `request` evict. Among equals, the latest to start goes first."""
    if callable(rule):
        return [[victim] for victim in _named_by(rule, state, request)]
    running = list(reversed(state._running))
    if rule == "priority":
        own: Any = -request.priority
        ranks: list[Any] = [-other.priority for other in running]
    else:
        running = [r for r in running if r.start < state.now or r.priority < request.priority]
        own, *ranks = (rank[:2] for rank in order.ranks([request, *running]))
    later = [(rank, other) for rank, other in zip(ranks, running, strict=True) if rank > own]
    later.sort(key=lambda pair: pair[0], reverse=True)
    return [[r for _, r in tier] for _, tier in itertools.groupby(later, lambda pair: pair[0])]


def eviction_plan(
    state: ClusterState, request: Request, tiers: Tiers, rules: Scheduler
) -> tuple[list[int], list[Request]] | None:
    """Machines on which the fewest tiers suffice, and the victims; or None if all are too few."""
    room, candidates = state._free.copy(), []
    place = rules.place if callable(rules.place) else "first_fit"
    for tier in tiers:
        for other in tier:
            np.add.at(room, other.machines, other._demand)
        candidates += tier
        if machines := state._placer.place(request, room, place):
            victims = evict_until_it_fits(state._free, request, machines, candidates)
            if rules.preempt != "priority":
                # Spare a small victim if a larger one, chosen after it, makes room without it.
                victims = evict_until_it_fits(state._free, request, machines, victims[::-1])[::-1]
            return machines, victims
    return None


def evict_until_it_fits(
    free: Floats, request: Request, machines: list[int], candidates: list[Request]
) -> list[Request]:
    """The candidates that, taken in turn, hold something of what is still lacking."""
    left, victims = free.copy(), []
    np.subtract.at(left, machines, request._demand)
    for other in candidates:
        if ((other._demand > 0) & (left[other.machines] < 0)).any():
            np.add.at(left, other.machines, other._demand)
            victims.append(other)
    return victims


def _named_by(rule: Any, state: ClusterState, request: Request) -> list[Request]:
    running = state.running
    if not running:
        return []
    given = rule(running, request) if takes(rule, 2) else rule(running)
    try:
        victims = [given] if isinstance(given, Request) else list(() if given is None else given)
        if victims and not isinstance(victims[0], Request):
            victims = running[victims]
        if all(victim in state._running for victim in victims):
            return list(dict.fromkeys(victims))
    except (TypeError, IndexError):
        pass
    raise InputError(
        f"The function `preempt` gave {given!r:.200}. Give some of the running requests, or an "
        "array of their positions, or one of True and False."
    )
