"""What a scheduler object sees and does."""

from __future__ import annotations

import copy
import heapq
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from trace_lib.errors import InputError, check_choice
from trace_lib.sim.engine import model, rooms, rules, state
from trace_lib.sim.engine.driver import Driver
from trace_lib.sim.engine.setup import rule_code
from trace_lib.sim.metrics import History
from trace_lib.sim.precedence import Floats
from trace_lib.sim.requests import Request, Requests
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import CHOICES, Scheduler


class ClusterState:
    """What a scheduler object sees and does. Its method `schedule(state)` is called at each event.

    Machines are numbered from 0 in the cluster's order, and times are in seconds.

    Attributes
    ----------
    now
        The time.
    queue, running
        The `Requests` that wait, in the order that they joined, and that run, as they started.
    arrived, ended
        Those that joined the queue, and that ended for good, since the last call. A request that
        failed or lost its machine arrives again.
    free, capacity, resources, up
        Amounts as arrays [machine, resource], the resources' names, and which machines are up.

    Examples
    --------
    >>> from trace_lib import sim
    >>> class NewestFirst:
    ...     def schedule(self, state):
    ...         for request in reversed(state.queue):
    ...             if machines := state.place(request, "best_fit"):
    ...                 state.start(request, machines)
    >>> sim.simulate(sim.generate_workload(5, kind="batch"), NewestFirst())
    <Run of NewestFirst: 5 jobs, 5 attempts>
    """

    def __init__(self, driver: Driver) -> None:
        self.now, self.resources = driver.scenario.start, driver.scenario.cluster.resources
        self.capacity: Floats = driver.scenario.limits.copy()
        self.arrived, self.ended = Requests(), Requests()
        self._driver, self._alarms = driver, [np.inf]

    @property
    def queue(self) -> Requests:
        return Requests(self._driver.queue.values())

    @property
    def running(self) -> Requests:
        return Requests(self._driver.running.values())

    @property
    def free(self) -> Floats:
        return np.asarray(self._driver.free())

    @property
    def up(self) -> np.ndarray:
        room = self._driver.state.rooms[rooms.FREE]
        return np.asarray(room[len(room) // 2 :, 0][: len(self.capacity)] >= 0)

    def place(self, request: Request, rule: Any = "first_fit") -> list[int] | None:
        """A machine for each instance by a `Scheduler`'s rule `place`, or None if it cannot fit."""
        driver = self._driver
        number = self._among(request, driver.queue, "placed", "is not in the queue")
        if not callable(rule):
            check_choice("place", rule, CHOICES["place"])
        driver.place_rule = rule
        if not driver.act(rules.PLACE, number, rule_code("place", rule)):
            return None
        return list(driver.instances(number)["machine"].tolist())

    def start(self, request: Request, machines: int | Iterable[int]) -> None:
        """Start a queued request on a machine or, if it is a gang, on one for each instance."""
        driver, count = self._driver, len(self.capacity)
        number = self._among(request, driver.queue, "started", "is not in the queue")
        instances = driver.instances(number)
        try:
            given = machines if isinstance(machines, Iterable) else [machines]
            chosen = list(map(operator.index, given))
        except TypeError:
            chosen = []
        if len(chosen) != len(instances) or not 0 <= min(chosen) <= max(chosen) < count:
            raise InputError(
                f"Scheduler {driver.name} put {request!r} on {machines!r}. Give a machine from 0 "
                f"to {count - 1} for each of its instances, which number {len(instances)}."
            )
        instances["machine"] = chosen
        if not driver.act(rules.PLACE, number, state.GIVEN):
            driver.refuse_misfit(driver.run.misfit)
        while driver.run["attempts"] + len(chosen) > len(driver.state.attempts):
            driver.lengthen_log()
        driver.act(rules.START, number)

    def preempt(self, request: Request, penalty: float = 0.0) -> None:
        """Evict a running request, which queues again. `penalty` adds seconds to its work."""
        number = self._among(request, self._driver.running, "preempted", "is not running")
        if not 0 <= penalty < np.inf:
            raise InputError(f"The penalty is {penalty!r}. Give 0 or more seconds.")
        self._driver.run["penalty"] = penalty
        self._driver.act(rules.EVICT, number)

    def wake_at(self, time: float) -> None:
        """Ask to be called at this later time, even if nothing else happens then."""
        if not time > self.now:
            raise InputError(
                f"Scheduler {self._driver.name} asked at {self.now:g} s to be woken at {time!r}. "
                "Give a later time."
            )
        heapq.heappush(self._alarms, time)

    def _among(self, request: Request, among: dict[int, Request], did: str, but: str) -> int:
        if not isinstance(request, Request) or among.get(request._number) is not request:
            raise InputError(
                f"Scheduler {self._driver.name} {did} {request!r} at {self.now:g} s, which {but}."
            )
        return request._number


def run_object(scenario: Scenario, scheduler: Any, name: str) -> History:
    """Call a scheduler object at each instant. It is reset first, or else copied."""
    if scenario.decision_s or scenario.preempt or scenario.compat:
        raise InputError(
            f"The scheduler object {name} keeps its own time and chooses its own victims, so it "
            "cannot take decision_s, preempt or compat. Let it call state.wake_at or state.preempt."
        )
    if hasattr(scheduler, "reset"):
        scheduler.reset()
    else:
        scheduler = copy.deepcopy(scheduler)
    own = {
        x: getattr(scheduler, x)
        for x in ("predict", "correct", "clairvoyant")
        if hasattr(scheduler, x)
    }
    driver = Driver(scenario, Scheduler(order="estimate", **own), name, "object")
    view, run, seen, idle_calls = ClusterState(driver), driver.run, 0, 0
    while driver.act(rules.ADVANCE):
        view.now, view.arrived = float(run["now"]), Requests(driver.arrived.values())
        view.ended, seen = driver.ended[seen:], len(driver.ended)
        scheduler.schedule(view)
        driver.arrived.clear()
        while view._alarms[0] <= view.now:
            heapq.heappop(view._alarms)
        run["wake"] = view._alarms[0]
        idle_calls = idle_calls + 1 if driver.queue and not driver.running else 0
        if idle_calls > model.MOST_FRUITLESS_STEPS and run.happened == 1 << state.WAKE:
            driver.refuse_stall(f"it has left the cluster idle for {idle_calls - 1:,} calls")
    return driver.history()
