"""The made-up scheduler behind the sample: random placement, priorities and machine outages."""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

import pandas as pd

from trace_lib.formats.schema import HOUR, SECOND, WINDOW_OPENS

WINDOW_CLOSES = WINDOW_OPENS + 48 * HOUR
NEVER = 10 * WINDOW_CLOSES
_ATTEMPT_COLUMNS = ["row", "submit", "start", "end", "outcome", "machine"]
_LOWEST_PROTECTED_PRIORITY = 120
_MACHINES_TRIED = 4
_LOSS_RISK = 0.002


@dataclass(slots=True, eq=False)
class Machine:
    id: int
    free_cpu: float
    free_memory: float
    leaves: int
    returns: int
    running: list["Task"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Task:
    """`cpu` and `memory` are what it takes from a machine, which is nothing inside an alloc."""

    row: int
    priority: int
    cpu: float
    memory: float
    submit: int
    held: int
    delay: int
    duration: int
    killed: int
    failure_risk: float
    retries: int
    reruns: int
    alloc_row: int
    start: int = NEVER
    end: int = NEVER
    outcome: str = ""
    machine: Machine | None = None


class Scheduler:
    """Runs tasks in time order, and never gives out more than a machine has."""

    def __init__(self, machines: list[Machine], tasks: list[Task], seed: int) -> None:
        self.machines, self.tasks = machines, tasks
        self.random = Random(seed).random
        self.attempts: list[tuple[int, int, int, int, str, int]] = []
        self.agenda: list[tuple[int, int, Callable[[int, Any], None], object]] = []
        self.order = itertools.count()

    def run(self) -> pd.DataFrame:
        """Every attempt, also those that end after the window."""
        for machine in self.machines:
            if machine.leaves < WINDOW_CLOSES:
                self.at(machine.leaves, self.drain, machine)
        # Arrivals join the agenda only when they are due, which keeps it short.
        due = [task.submit and task.submit + task.held + task.delay for task in self.tasks]
        for row in sorted(range(len(due)), key=due.__getitem__):
            self.run_until(due[row])
            self.place(due[row], self.tasks[row])
        self.run_until(math.inf)
        return pd.DataFrame(self.attempts, columns=_ATTEMPT_COLUMNS)

    def run_until(self, time: float) -> None:
        while self.agenda and self.agenda[0][0] <= time:
            now, _, action, subject = heapq.heappop(self.agenda)
            action(now, subject)

    def at(self, time: int, action: Callable[[int, Any], None], subject: object) -> None:
        heapq.heappush(self.agenda, (time, next(self.order), action, subject))

    def place(self, now: int, task: Task) -> None:
        if now >= task.killed or now >= WINDOW_CLOSES:
            self.attempts.append((task.row, task.submit, NEVER, task.killed, "KILL", 0))
            return
        in_alloc = task.alloc_row >= 0
        machine = self.tasks[task.alloc_row].machine if in_alloc else self.find_room(now, task)
        if machine is None:
            # Backing off keeps a long queue cheap to simulate.
            self.at(max(now, WINDOW_OPENS) + task.delay + (now - task.submit), self.place, task)
            return
        machine.free_cpu -= task.cpu
        machine.free_memory -= task.memory
        machine.running.append(task)
        luck, outcome, length = self.random(), "FINISH", task.duration
        if luck < task.failure_risk + _LOSS_RISK:
            outcome = "FAIL" if luck < task.failure_risk else "LOST"
            length = 1 + int(length * self.random() ** 2)
        end = max(now, WINDOW_OPENS) + length
        task.machine, task.start, task.end = machine, now, min(end, task.killed)
        task.outcome = "KILL" if task.killed < end else outcome
        self.at(task.end, self.complete, task)

    def find_room(self, now: int, task: Task) -> Machine | None:
        """Try a few machines at random. On the last, evict lower priorities if that makes room."""
        for _ in range(_MACHINES_TRIED):
            machine = self.machines[int(self.random() * len(self.machines))]
            away = machine.leaves <= now <= machine.returns
            if not away and task.cpu <= machine.free_cpu and task.memory <= machine.free_memory:
                return machine
        cpu, memory = task.cpu - machine.free_cpu, task.memory - machine.free_memory
        below = min(task.priority, _LOWEST_PROTECTED_PRIORITY)
        lower = [other for other in machine.running if other.priority < below and other.start < now]
        lower.sort(key=lambda other: other.priority)
        for count, victim in enumerate(lower, start=1):
            cpu, memory = cpu - victim.cpu, memory - victim.memory
            if cpu <= 0 and memory <= 0:
                for evicted in lower[:count]:
                    self.terminate(now, evicted, "EVICT")
                return machine
        return None

    def drain(self, now: int, machine: Machine) -> None:
        for task in list(machine.running):
            self.terminate(now, task, "EVICT")

    def complete(self, now: int, task: Task) -> None:
        if task.end == now:  # otherwise this attempt was evicted
            self.terminate(now, task, task.outcome)

    def terminate(self, now: int, task: Task, outcome: str) -> None:
        machine = task.machine
        assert machine is not None
        machine.free_cpu += task.cpu
        machine.free_memory += task.memory
        machine.running.remove(task)
        self.attempts.append((task.row, task.submit, task.start, now, outcome, machine.id))
        task.machine, task.end = None, -1
        if outcome == "FINISH":
            task.reruns -= 1
            again = task.reruns >= 0
        elif outcome == "FAIL":
            task.retries -= 1
            again = task.retries >= 0
        else:
            again = outcome == "EVICT" and self.random() < 0.97
        # Half of the resubmissions tie with the termination before them.
        task.submit = now + max(0, int((self.random() - 0.5) * 10 * SECOND))
        if again and task.submit < min(task.killed, WINDOW_CLOSES):
            self.at(task.submit + task.delay, self.place, task)
