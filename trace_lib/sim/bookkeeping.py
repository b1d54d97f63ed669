"""The plain engine's books: which tasks are ready or have ended, and the log of attempts."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf, isnan, nan

import numpy as np

from trace_lib.sim.checkpoints import Checkpoints
from trace_lib.sim.history import EVICT, FAIL, FINISH, RUNNING, History
from trace_lib.sim.requests import Instance, Request
from trace_lib.sim.scenario import Scenario

_ATTEMPT = np.dtype(
    [(name, np.int64) for name in ("task", "machine", "instance", "attempt")]
    + [(name, float) for name in ("submit", "start", "end", "penalty")]
    + [("outcome", np.int8)]
)
_END, _PENALTY, _OUTCOME = -3, -2, -1

Groups = Iterator[list[Instance]]  # each list starts as one


class Books:
    """Lists with an entry for each task, which Python reads faster than arrays."""

    def __init__(self, scenario: Scenario) -> None:
        workload = scenario.workload
        arrays, tasks = workload._arrays, workload._tasks
        self.scenario, self.unfinished, self.arrived = scenario, len(tasks), 0
        self.submit, self.duration = arrays.submit.tolist(), arrays.duration.tolist()
        self.estimate, self.priority = arrays.estimate.tolist(), arrays.priority.tolist()
        self.instances, self.alive = arrays.instances.tolist(), arrays.instances.tolist()
        self.fail_after = tasks["fail_after"].tolist() if "fail_after" in tasks else None
        self.max_retries = workload._column("max_retries").tolist()
        limit = workload._column("requested") if scenario.kill_at_requested else inf
        self.time_limit: list[float] = np.broadcast_to(limit, len(tasks)).tolist()
        settings = ("checkpoint_every", "checkpoint_cost", "restart_cost")
        self.checkpoints = list(map(Checkpoints, *(workload._column(x).tolist() for x in settings)))
        self.gang_of = {row: rows for rows in scenario.gangs() for row in rows}
        self.children: dict[int, list[int]] = defaultdict(list)
        for parent, child in arrays.edges.tolist():
            self.children[parent].append(child)
        # A task waits for its parents and for its own arrival.
        self.unmet = (1 + np.bincount(arrays.edges[:, 1], minlength=len(tasks))).tolist()

        self.log: list[list[float]] = []
        self.gave_up: list[int] = []
        self.started, self.outcome = [0] * len(tasks), [FINISH] * len(tasks)
        self.last_end, self.useful, self.lost = ([x] * len(tasks) for x in (nan, 0.0, 0.0))

    def next_arrival(self) -> float:
        return float(self.submit[self.arrived]) if self.arrived < len(self.submit) else inf

    def arrive(self, now: float) -> Groups:
        """Take in the tasks submitted now, and give whatever is ready as a result."""
        while self.next_arrival() <= now:
            self.arrived += 1
            yield from self._meet(self.arrived - 1)

    def take_pinned(self) -> Groups:
        for row in np.flatnonzero(self.scenario.pinned >= 0).tolist():
            yield from self._meet(row)

    def time_to_failure(self, request: Request, instance: Instance) -> float:
        """A listed time runs on across evictions, or frequent ones would ward off every failure."""
        times = self.fail_after[instance.row] if self.fail_after else nan
        if isinstance(times, tuple):
            if request.failures >= len(times):
                return inf
            times = max(times[request.failures] - (request._attained - request._last_failure), 0)
        return inf if isnan(times) else float(times)

    def is_retried(self, instance: Instance, failures: int, saved: float) -> bool:
        """Without `max_retries`, it is unless every further attempt would fail just like this."""
        if not isnan(most := self.max_retries[instance.row]):
            return bool(failures <= most)
        return saved > 0 or isinstance(self.fail_after and self.fail_after[instance.row], tuple)

    def begin_attempt(self, request: Request, instance: Instance, machine: int) -> None:
        if instance.number < 0:
            instance.number = self.started[instance.row]
            self.started[instance.row] += 1
        instance.machine, instance.attempt = machine, len(self.log)
        which = [instance.row, machine, instance.number, request.attempts - 1]
        self.log.append([*which, request._stopped, request.start, nan, 0.0, RUNNING])

    def note_penalty(self, request: Request, penalty: float) -> None:
        for instance in request._instances:
            self.log[instance.attempt][_PENALTY] = penalty

    def end_attempt(self, request: Request, instance: Instance, outcome: int, now: float) -> float:
        """Close the instance's row in the log, and return the work that the attempt saved."""
        done, safe = (0.0, 0.0) if outcome == FINISH else request._progress(instance)
        instance.saved += safe
        self.lost[instance.row] += done - safe
        entry, instance.machine = self.log[instance.attempt], -1
        entry[_END], entry[_OUTCOME] = now, outcome
        return safe

    def retire(self, instance: Instance, outcome: int, now: float) -> Groups:
        """Note that an instance has ended for good, and give whatever is ready as a result."""
        row = instance.row
        if outcome == FINISH:
            self.useful[row] += instance.duration
        else:
            self.lost[row] += instance.saved
            self.outcome[row] = outcome
            self.gave_up.append(instance.attempt)
        self.alive[row] -= 1
        if self.alive[row]:
            return
        self.unfinished, self.last_end[row] = self.unfinished - 1, now
        if self.outcome[row] == FINISH:
            for child in self.children.get(row, ()):
                yield from self._meet(child)
            return
        doomed = list(self.children.get(row, ()))
        for child in doomed:  # nothing that waits for a failed task can ever start
            if self.alive[child]:
                self.unfinished, self.alive[child] = self.unfinished - 1, 0
                self.outcome[child] = self.outcome[row]
                self.last_end[child] = max(now, self.submit[child])
                doomed += self.children.get(child, ())

    def history(self, now: float, live: list[Request]) -> History:
        """The books at the end. What the `live` requests have done so far counts as useful."""
        for request in live:
            for instance in request._instances:
                done = instance.saved + request._progress(instance)[0]
                self.useful[instance.row] += min(done, instance.duration)
        attempts, tasks = np.array(list(map(tuple, self.log)), _ATTEMPT), len(self.alive)
        rows, outcome = attempts["task"], attempts["outcome"]
        attempts["end"][outcome == RUNNING] = now
        first_start = np.full(tasks, nan)
        np.fmin.at(first_start, rows, attempts["start"])
        return History(
            attempts=attempts,
            row_of_task=np.arange(tasks),
            end=now,
            first_start=first_start,
            last_end=np.array(self.last_end),
            outcome=np.where(self.alive, RUNNING, self.outcome),
            busy=np.bincount(rows, attempts["end"] - attempts["start"], tasks).astype(float),
            useful=np.array(self.useful),
            lost=np.array(self.lost),
            evictions=np.bincount(rows[outcome == EVICT], minlength=tasks),
            failures=np.bincount(rows[outcome == FAIL], minlength=tasks),
            gave_up=tuple(self.gave_up),
        )

    def _meet(self, row: int) -> Groups:
        self.unmet[row] -= 1
        gang = self.gang_of.get(row)
        if gang and not any(self.unmet[member] for member in gang):
            yield [instance for member in gang for instance in self._instances(member)]
        elif not gang and not self.unmet[row]:
            yield from ([instance] for instance in self._instances(row))

    def _instances(self, row: int) -> list[Instance]:
        duration, checkpoints = self.duration[row], self.checkpoints[row]
        return [Instance(row, duration, checkpoints) for _ in range(self.instances[row])]
