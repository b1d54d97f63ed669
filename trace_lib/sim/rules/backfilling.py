"""Reservations for EASY and conservative backfilling, on any number of machines.

Both go by estimates, and neither knows when a machine will fail or return.
"""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterator
from math import inf
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from trace_lib.errors import InputError
from trace_lib.sim.engine import ClusterState, Event
from trace_lib.sim.precedence import Floats
from trace_lib.sim.requests import Request

MOST_PROFILE_CELLS = 20_000_000
# A run may make this many reservations, and so many more for each task that has arrived.
FREE_RESERVATIONS, RESERVATIONS_PER_TASK = 200_000, 40
_SURPRISES = {Event.FAIL, Event.DOWN, Event.UP, Event.OVERRUN}
_expected_end = attrgetter("expected_end")

Place = Callable[[Request, Floats], list[int] | None]  # the machines in this room, if any


class Reservation(NamedTuple):
    start: float
    end: float
    machines: list[int]


def reserve_for_head(state: ClusterState, head: Request, place: Place) -> tuple[float, Floats]:
    """The shadow time, at which the head is expected to fit, and what is spare beside it then."""
    room = state._free.copy()
    for end, ending in itertools.groupby(sorted(state._running, key=_expected_end), _expected_end):
        for request in ending:
            for instance, demand in zip(request._instances, request._demand, strict=True):
                room[instance.machine] += demand
        if machines := place(head, room):
            np.subtract.at(room, machines, head._demand)
            return end, room
    return inf, room  # it waits for a machine to return, which nothing can delay


class Profile:
    """What is expected to be free: `free[i]` holds from `times[i]` until the next of the times."""

    def __init__(self, state: ClusterState, held: dict[Request, Reservation]) -> None:
        spans = {r: Reservation(-inf, r.expected_end, r.machines) for r in state._running} | held
        edges = {time for span in spans.values() for time in span[:2] if time > state.now}
        self.times = [state.now, *sorted(edges)]
        if len(self.times) * state._free.size > MOST_PROFILE_CELLS:
            raise InputError(
                f"Conservative backfilling cannot plan {len(spans):,} requests on "
                f"{len(state._free):,} machines. Use easy."
            )
        self.free = np.zeros((len(self.times), *state._free.shape))
        self.free[0] = state._free
        for request, (start, end, machines) in spans.items():
            first, last = bisect_left(self.times, start), bisect_left(self.times, end)
            for machine, demand in zip(machines, request._demand, strict=True):
                self.free[last, machine] += demand
                if start > -inf:
                    self.free[first, machine] -= demand
        self.free = self.free.cumsum(axis=0)

    def earliest(self, request: Request, place: Place) -> Reservation | None:
        """The first time from which the request has room for the whole of its estimate."""
        times, length = np.array(self.times), request._expected_run()
        ends = np.maximum(times + length, np.nextafter(times, inf))
        last = times.searchsorted(ends) - 1
        full = (self.free < request._demand[0]).any(axis=2)  # [step, machine]
        so_far = full.cumsum(axis=0)
        for step in (~full & (so_far[last] == so_far)).any(axis=1).nonzero()[0]:
            if machines := place(request, self.free[step : last[step] + 1].min(axis=0)):
                return Reservation(self.times[step], float(ends[step]), machines)
        return None

    def add(self, request: Request, reservation: Reservation, sign: int) -> None:
        first, last = self._split(reservation.start), self._split(reservation.end)
        for machine, demand in zip(reservation.machines, request._demand, strict=True):
            self.free[first:last, machine] += sign * demand

    def _split(self, time: float) -> int:
        step = bisect_left(self.times, time)
        if step and (step == len(self.times) or self.times[step] != time):
            self.times.insert(step, time)
            self.free = np.concatenate([self.free[:step], self.free[step - 1 :]])
        return step


class Reservations:
    """Conservative backfilling: each request reserves, on arrival, a time that delays no other.

    When something ends, each in turn moves up as far as it can. After a failure, an outage or an
    outlived estimate the promises may be impossible, so all are made again in the queue's order.
    """

    def __init__(self, place: Place, in_order: Callable[[list[Request]], list[Request]]) -> None:
        self._place, self._in_order = place, in_order
        self._held: dict[Request, Reservation] = {}
        self._made = 0

    def due(self, state: ClusterState, queue: list[Request]) -> Iterator[tuple[Request, list[int]]]:
        """Bring the reservations up to date, and give those whose time has come."""
        held = self._held
        if state._happened & _SURPRISES or any(r.start < state.now for r in held.values()):
            held.clear()
        released = state._happened & {Event.FINISH, Event.KILL}
        movers = self._in_order([r for r in queue if r in held]) if released else []
        if requests := movers + [request for request in queue if request not in held]:
            self._count(state, len(requests))
            profile = Profile(state, held)
            for request in requests:
                if request in held:
                    profile.add(request, held.pop(request), 1)
                if reservation := profile.earliest(request, self._place):
                    profile.add(request, reservation, -1)
                    held[request] = reservation
        for request in queue:
            if request in held and held[request].start <= state.now:
                left = state._free.copy()
                np.subtract.at(left, machines := held[request].machines, request._demand)
                if (left[machines] >= 0).all():
                    yield request, machines
                    del held[request]

    def _count(self, state: ClusterState, reservations: int) -> None:
        self._made += reservations
        if self._made > FREE_RESERVATIONS + RESERVATIONS_PER_TASK * state._books.arrived:
            raise too_crowded(state.now, len(state._queue))


def too_crowded(now: float, waiting: int) -> InputError:
    return InputError(
        f"At {now:g} s {waiting:,} instances wait, and conservative backfilling has reached its "
        "limit of work, since it plans them all again whenever one ends. Use easy, a lower load, "
        "or fewer jobs."
    )
