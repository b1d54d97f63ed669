"""What a `Scheduler` does at each event: walk the queue, place, preempt and backfill."""

import itertools
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable
from heapq import heappop, heappush
from math import floor, inf
from operator import attrgetter
from typing import Any

import numpy as np

from trace_lib.sim.engine import ClusterState, Event
from trace_lib.sim.precedence import Floats
from trace_lib.sim.requests import Request
from trace_lib.sim.rules.backfilling import Reservations, reserve_for_head
from trace_lib.sim.rules.ordering import Order
from trace_lib.sim.rules.preemption import eviction_plan, possible_victims
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import CHOOSING_ORDERS, Scheduler

_rank = attrgetter("_rank")


class Rules:
    """A `Scheduler` during one run. To the engine it is a scheduler object like any other."""

    state: ClusterState

    def __init__(self, rules: Scheduler, scenario: Scenario) -> None:
        self.rules, self.scenario = rules, scenario
        self.predict, self.correct = rules.predict, rules.correct
        self.clairvoyant = rules.clairvoyant
        self.order = Order(rules.order, scenario)
        self.in_backfill_order: Callable[[list[Request]], list[Request]] = list
        if rules.backfill_order is not None:
            self.in_backfill_order = Order(rules.backfill_order, scenario).sorted
        self.queue: list[Request] = []  # sorted by rank
        self.by_shape: dict[bytes, list[Request]] = {}  # the same, for each demand
        self.reservations, self.alarm = Reservations(self.place_in, self.in_backfill_order), -inf
        # For each shape of request that fitted nowhere, the least that one of its instances needs.
        self.blocked: dict[bytes, Floats] = {}
        self.last_free = scenario.capacity.copy()

    def schedule(self, state: ClusterState) -> None:
        rules = self.rules
        if state._happened == {Event.OVERRUN} and rules.backfill == "easy" and not rules.preempt:
            return  # as in the literature, EASY takes a correction in at the next arrival or end
        self.state = state
        self.enqueue(state.arrived)
        self.unblock()
        try:
            self.serve()
        finally:
            self.last_free = state._free.copy()
        if rules.quantum and self.queue and state._running and self.alarm <= state.now:
            self.alarm = (floor(state.now / rules.quantum + 1e-9) + 1) * rules.quantum
            state.wake_at(self.alarm)

    def serve(self) -> None:
        if self.rules.order in CHOOSING_ORDERS:
            self.choose_repeatedly()
        elif self.rules.backfill == "conservative":
            for request, machines in self.reservations.due(self.state, self.queue.copy()):
                self.start(request, machines)
        elif self.rules.backfill == "greedy":
            self.start_all_that_fit()
        elif (head := self.start_from_the_head()) and self.rules.backfill == "easy":
            self.backfill_behind(head)

    def start_from_the_head(self) -> Request | None:
        """Start requests in order, and return the first that cannot start."""
        while self.queue:
            if not (self.try_to_start(head := self.queue[0]) or self.try_to_evict(head)):
                return head
        return None

    def start_all_that_fit(self) -> None:
        """Try requests in order. Where one fails, all later ones of its shape would fail too."""
        preempts = self.rules.preempt is not None
        one_by_one = callable(self.rules.place) or callable(self.rules.preempt)
        declined, hopeless = set[Request](), set[bytes]()

        def first_of_each_shape() -> list[tuple[Any, Request]]:
            shapes = self.by_shape.keys() - (hopeless if preempts else self.blocked.keys())
            return sorted((self.by_shape[s][0]._rank, self.by_shape[s][0]) for s in shapes)

        heap = first_of_each_shape()
        while heap:
            rank, request = heappop(heap)
            if request not in declined and not self.try_to_start(request):
                if self.try_to_evict(request):
                    heap = first_of_each_shape()
                    continue
                if not one_by_one or (request._shape in self.blocked and not preempts):
                    hopeless.add(request._shape)
                    continue
                declined.add(request)
            alike = self.by_shape.get(request._shape, [])
            if (place := bisect_right(alike, rank, key=_rank)) < len(alike):
                heappush(heap, (alike[place]._rank, alike[place]))

    def try_to_start(self, request: Request) -> bool:
        if request._shape in self.blocked or not (machines := self.place(request)):
            return False
        self.start(request, machines)
        return True

    def try_to_evict(self, request: Request) -> bool:
        """Start the request by evicting others, if the rules allow that."""
        rule = self.rules.preempt
        # A function may name any victim, which could then take its revenge for ever.
        if rule is None or (callable(rule) and request._stopped == self.state.now):
            return False
        tiers = possible_victims(self.state, request, rule, self.order)
        if plan := eviction_plan(self.state, request, tiers, self.rules):
            self.start_by_evicting(request, *plan)
        return plan is not None

    def backfill_behind(self, head: Request) -> None:
        """EASY: start whatever ends before the head's reservation, or fits beside it."""
        state, reservation = self.state, None
        shapes = self.by_shape.keys() - self.blocked.keys()
        waiting = [r for shape in shapes for r in self.by_shape[shape] if r is not head]
        for request in self.in_backfill_order(sorted(waiting, key=_rank)):
            if request._shape in self.blocked or not (machines := self.place(request)):
                continue
            shadow, spare = reservation = reservation or reserve_for_head(
                state, head, self.place_in
            )
            if state.now + request._expected_run() > shadow:
                machines = self.place_in(request, np.minimum(state._free, spare))
                if not machines:
                    continue
                np.subtract.at(spare, machines, request._demand)
            self.start(request, machines)

    def choose_repeatedly(self) -> None:
        """Tetris and DRF: of the highest priority that fits, start the request that scores best."""
        passed_over = set[bytes]()
        while request := self.best_request(passed_over):
            if not (self.try_to_start(request) or self.try_to_evict(request)):
                passed_over.add(request._shape)

    def best_request(self, passed_over: set[bytes]) -> Request | None:
        for priority, group in itertools.groupby(self.queue, attrgetter("priority")):
            firsts = {r._row: r for r in reversed(list(group)) if r._shape not in passed_over}
            requests, room = list(firsts.values())[::-1], self.room_for(priority)
            demand = np.array([r._demand[0] for r in requests]).reshape(-1, room.shape[1])
            fits = (demand[None] <= room[:, None]).all(axis=2)  # [machine, request]
            if fits.any():
                if self.rules.order == "alignment":
                    score = self.state._placer.alignment(demand[None], room[:, None])
                    return requests[np.where(fits, score, -inf).argmax() % len(requests)]
                shares = self.dominant_shares(requests)
                return requests[np.where(fits.any(axis=0), shares, inf).argmin()]
        return None

    def dominant_shares(self, requests: list[Request]) -> list[float]:
        job, total = self.scenario.workload._arrays.job, self.scenario.capacity.sum(axis=0)
        held: dict[int, Any] = defaultdict(float)
        for request in self.state._running:
            held[job[request._row]] += request._demand.sum(axis=0)
        return [(held[job[r._row]] / np.maximum(total, 1)).max() for r in requests]

    def room_for(self, priority: int) -> Floats:
        """What is free, and what a request of this priority could free by evictions."""
        room = self.state._free.copy()
        for request in self.state._running if self.rules.preempt else ():
            if request.priority < priority:
                np.add.at(room, request.machines, request._demand)
        return room

    def place_in(self, request: Request, room: Floats) -> list[int] | None:
        return self.state._placer.place(request, room, self.rules.place)

    def place(self, request: Request) -> list[int] | None:
        """Where the request can start now. If nowhere, its shape is blocked until room is freed."""
        machines = self.place_in(request, self.state._free)
        # A user's function may have declined although the request fits.
        if not machines and not (callable(self.rules.place) and self.state.place(request)):
            self.blocked[request._shape] = request._demand.min(axis=0)
        return machines

    def unblock(self) -> None:
        free = self.state._free
        if self.blocked and len(freed := free[(free > self.last_free).any(axis=1)]):
            needs = np.array(list(self.blocked.values()))
            fits = np.asarray((needs[:, None] <= freed).all(axis=2)).any(axis=1)
            self.blocked = dict(
                itertools.compress(self.blocked.items(), np.logical_not(fits).tolist())
            )

    def start_by_evicting(
        self, request: Request, machines: list[int], victims: list[Request]
    ) -> None:
        self.last_free = self.state._free.copy()
        for victim in victims:
            self.state.preempt(victim)
        self.start(request, machines)
        self.enqueue(victims)
        self.unblock()

    def start(self, request: Request, machines: list[int]) -> None:
        self.state.start(request, machines)
        alike = self.by_shape[request._shape]
        for requests in (self.queue, alike):
            del requests[bisect_left(requests, request._rank, key=_rank)]
        if not alike:
            del self.by_shape[request._shape]

    def enqueue(self, requests: list[Request]) -> None:
        """A named order never changes while a request waits, but a function's may."""
        if callable(self.rules.order):
            requests, self.queue, self.by_shape = [*self.queue, *requests], [], {}
        for request, rank in zip(requests, self.order.ranks(requests), strict=True):
            request._rank = rank
        for request in sorted(requests, key=_rank):
            for waiting in (self.queue, self.by_shape.setdefault(request._shape, [])):
                if waiting and waiting[-1]._rank > request._rank:
                    insort(waiting, request, key=_rank)
                else:
                    waiting.append(request)
