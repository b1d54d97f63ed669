"""The Python side of a run: it calls the engine, and answers it for a user's functions."""

import ctypes
import heapq
import weakref
from collections.abc import Generator
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from trace_lib.errors import InputError, check_count, check_number
from trace_lib.sim.engine import model, rooms, rules, setup
from trace_lib.sim.engine import state as st
from trace_lib.sim.engine.jit import Callback
from trace_lib.sim.engine.state import NONE, Array
from trace_lib.sim.requests import ClusterState, Columns, Request, Requests, keys_of, single_key
from trace_lib.sim.results import OUTCOMES, Run
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import Scheduler, takes

# Conservative backfilling may take this many steps, and so many more for each task that arrived.
FREE_STEPS, STEPS_PER_TASK = 4e9, 1e4

MOST_RESTARTS = 20_000_000
# The methods that answer the questions of `state`, in their order.
_ANSWERS = (
    *("_joined", "_started", "_ended", "_keys", "_place", "_victims", "_predict", "_correct"),
    *("refuse_misfit", "_thrashing", "_too_crowded", "_log_full"),
)


class Driver:
    """One run. If it is watched, `queue` and `running` have its requests by number, in order."""

    def __init__(
        self, scenario: Scenario, scheduler: Scheduler, name: str, seed: int = 0, agent: str = ""
    ) -> None:
        self.scenario, self.scheduler, self.name = scenario, scheduler, name
        self.state, self.used = setup.initial_state(scenario, scheduler, seed, agent)
        self.run, self.columns = self.state.run, Columns(scenario, scheduler.clairvoyant)
        self.queue: dict[int, Request] = {}
        self.running: dict[int, Request] = {}
        self.arrived: dict[int, Request] = {}
        self.ended = Requests()
        self.use_place(scheduler.place)
        self._victims_see_request = takes(scheduler.preempt, 2)
        self._shown, self._error = False, list[BaseException]()
        answers = Driver._answers(weakref.proxy(self))  # a cycle would keep the arrays alive
        next(answers)
        self._callback = Callback(answers.send)
        self.run.python = ctypes.cast(self._callback, ctypes.c_void_p).value
        self.lengthen_log()
        self.act(rules.BEGIN)

    def act(self, action: int, number: int = 0, rule: int = 0) -> bool:
        answer, self._shown = rules.act(self.state, action, number, rule), action == rules.SHOW
        self.raise_any_error()
        return answer

    def raise_any_error(self) -> None:
        if self._error:
            self.run.failed = False  # a scheduler object may catch it, and go on
            raise self._error.pop()

    def serve(self) -> Run:
        """Run the scheduler's rules to the end."""
        run, plans = self.run, self.scheduler.backfill == "conservative"
        while self.act(rules.SERVE):
            self.lengthen_log()
            if plans and run.work > FREE_STEPS + STEPS_PER_TASK * run.arrived:
                self._too_crowded(0)
        return self.result()

    def serve_object(self, scheduler: Any) -> Run:
        """Call a scheduler object at each instant, to the end."""
        view, run, seen, idle_calls = ClusterState(self), self.run, 0, 0
        while self.act(rules.ADVANCE):
            view.now, view.arrived = float(run["now"]), Requests(self.arrived.values())
            view.ended, seen = self.ended[seen:], len(self.ended)
            scheduler.schedule(view)
            self.arrived.clear()
            while view._alarms[0] <= view.now:
                heapq.heappop(view._alarms)
            run["wake"] = view._alarms[0]
            idle_calls = idle_calls + 1 if self.queue and not self.running else 0
            if idle_calls > model.MOST_FRUITLESS_STEPS and run.happened == 1 << st.WAKE:
                self.refuse_stall(f"it has left the cluster idle for {idle_calls - 1:,} calls")
        return self.result()

    def use_place(self, rule: Any) -> int:
        """Answer the engine by this rule `place` from now on, and return its code."""
        self._place_rule, self._place_sees_request = rule, takes(rule, 3)
        return setup.rule_code("place", rule)

    def lengthen_log(self) -> None:
        """Keep room in the log of attempts for all that one more instant may start."""
        run, old, total = self.run, self.state.attempts, len(self.state.instances)
        if run["attempts"] >= run["log_mark"]:
            most, mark = total + MOST_RESTARTS, 2 * run.attempts + total
            log = np.zeros(min(mark + 2 * total + 1000, most), st.ATTEMPT)  # unused pages are free
            log[: run.attempts] = old[: run.attempts]
            run.log_mark = mark if len(log) < most else most + 1
            self.state = self.state._replace(attempts=log)

    def result(self) -> Run:
        """Once nothing more can happen, cut off at the horizon whatever is left."""
        run, tasks = self.run, self.state.tasks
        if run.unfinished:
            if run.horizon == np.inf:
                self.refuse_stall("nothing runs or will arrive")
            run.now, alive = run.horizon, tasks["alive"] > 0
            self.act(rules.HALT)
            tasks["last_end"][alive], tasks["outcome"][alive] = np.nan, st.RUNNING
        attempts = self.state.attempts[: run.attempts]
        return Run(self.scenario, self.name, attempts, tasks, float(run.now))

    def refuse_stall(self, sign: str) -> NoReturn:
        """Say why a run cannot end, for the first task that waits."""
        scenario, heaps = self.scenario, self.state.heaps[2:]
        entries = self.state.entries[heaps["first"][heaps["count"] > 0]]
        number = int(entries["request"][np.lexsort([entries[x] for x in "cba"])[0]])
        parts, cause = self.instances(number)["task"], "It must start something on an idle cluster."
        if gone := np.isinf(scenario.downtime["up"]).sum():
            cause = f"Machines that never return from an outage: {gone:,}. Give a horizon to stop."
        elif scenario.compat:
            cause += " With compat, rounding can also leave an empty machine below its capacity."
        elif not any(self.act(rules.PLACE, number, rule) for rule in range(st.ALIGNED)):
            cause = (
                f"Its gang can never start: {len(parts):,} instances do not fit the empty cluster "
                f"together. They need {scenario.describe(scenario.amounts[parts].sum(axis=0))}, "
                f"and the machines have {scenario.describe(scenario.limits.sum(axis=0))}."
            )
        raise InputError(
            f"{scenario.tasks.name(parts[0])} was never placed by policy {self.name}, which "
            f"stalls: at {self.run.now:g} s {sign}. Tasks left: {self.run.unfinished:,}. {cause}"
        )

    # What requests and a scheduler object read.

    @cached_property
    def fields(self) -> dict[str, Array]:
        return {name: self.state.requests[name] for name in st.REQUEST.names or ()}

    @cached_property
    def demand(self) -> Array:
        """As the engine rounded them, so that they compare with `free` as they do there."""
        rounded = self.scenario.whole_amounts[0] / self.scenario.scale
        return np.where(np.isinf(self.scenario.limits[0]), self.scenario.amounts, rounded)

    def instances(self, number: int) -> Array:
        first, end = self.fields["first"].item(number), self.fields["end"].item(number)
        return self.state.instances[first:end]

    def read(self, name: str, numbers: Any) -> Any:
        """An attribute that changes, of one request or of an array of them."""
        fields = self.fields
        if name == "size":
            return fields["end"][numbers] - fields["first"][numbers]
        if name == "waited":
            until = np.where(fields["running"][numbers], fields["start"][numbers], self.run["now"])
            return until - fields["joined"][numbers]
        if name in ("attained", "remaining"):
            if not self._shown:
                self.act(rules.SHOW)
            name += "_now"
        return fields[name][numbers]

    def free(self, room: int = rooms.FREE) -> Array:
        """[machine, resource] in the user's units, with nothing free on a machine that is down."""
        free, first = self.scenario.limits.copy(), self.state.rooms.shape[1] // 2
        machines = self.state.rooms[room, first : first + len(free)]
        for column, resource, scale in self._limited:
            np.divide(machines[:, column], scale, out=free[:, resource])
        if len(self.scenario.downtime) or self.scenario.tasks.uses("spread"):
            free[machines[:, 0] < 0] = 0
        return free

    @cached_property
    def _limited(self) -> list[tuple[int, int, float]]:
        columns, scenario = enumerate(np.flatnonzero(self.used).tolist()), self.scenario
        return [(i, x, scenario.scale[x]) for i, x in columns if scenario.limits[0, x] < np.inf]

    # What the engine tells and asks.

    def _answers(self) -> Generator[int, int, None]:
        """A generator, because Ctrl-C would strike a function before it had entered its `try`."""
        answer = 0
        while True:
            try:
                while True:
                    number, question = divmod((yield answer), st.QUESTIONS)
                    self._shown = False
                    answer = NONE if self._error else getattr(self, _ANSWERS[question])(number) or 0
            except GeneratorExit:
                return
            except BaseException as error:
                answer, self._error, self.run.failed = NONE, self._error or [error], True

    def _request(self, number: int) -> Request:
        return self.queue.get(number) or self.running.get(number) or Request(self, number)

    def _joined(self, number: int) -> None:
        self.queue[number] = self.arrived[number] = self._request(number)
        self.running.pop(number, None)

    def _started(self, number: int) -> None:
        self.running[number] = self.queue.pop(number)
        self.arrived.pop(number, None)

    def _ended(self, number: int) -> None:
        self.ended.append(request := self.running.pop(number))
        request.outcome = OUTCOMES[self.state.attempts[self.instances(number)[0].attempt].outcome]

    def _keys(self, _: int) -> int:
        """Set the keys of the functions, and list the waiting requests whose keys have changed."""
        waiting, moved = len(self.queue), np.zeros(len(self.queue), bool)
        live = self.queue | self.running if self.scheduler.preempt == "order" else self.queue
        numbers, requests = np.fromiter(live, int, len(live)), Requests(live.values())
        for rule, field in (("order", "key"), ("backfill_order", "backfill_key")):
            if callable(order := getattr(self.scheduler, rule)):
                keys = single_key(keys_of(order, requests))
                moved |= (keys != self.fields[field][numbers])[:waiting]
                self.fields[field][numbers] = keys
        self.state.lists[st.LISTED, : moved.sum()] = numbers[:waiting][moved]
        return int(moved.sum())

    def _place(self, i: int) -> int:
        instance, scenario = self.state.instances[i], self.scenario
        row, free, place = instance["task"], self.free(self.run["room"]), self._place_rule
        if allowed := scenario.allowed_of_task[row]:
            free[~scenario.allowed[allowed]] = 0
        extra = [self.queue[instance["request"]]] if self._place_sees_request else []
        machine = place(self.demand[row].copy(), free, *extra)
        if machine is None:
            return NONE
        check_count("The machine that the function `place` gave", machine, 0, len(free) - 1)
        return int(machine)

    def _victims(self, number: int) -> int:
        running, preempt = Requests(self.running.values()), self.scheduler.preempt
        if not running or not callable(preempt):
            return 0
        given = preempt(running, *[self.queue[number]] if self._victims_see_request else [])
        try:
            given = () if given is None else given
            victims = [given] if isinstance(given, Request) else list(given)
            if victims and not isinstance(victims[0], Request):
                victims = running[victims]
            numbers = [self.running[victim._number]._number for victim in dict.fromkeys(victims)]
        except (TypeError, LookupError, AttributeError):
            raise InputError(
                f"The function `preempt` gave {given!r:.200}. Give some of the running requests, "
                "or an array of their positions, or one of True and False."
            ) from None
        self.state.lists[st.LISTED, : len(numbers)] = numbers
        return len(numbers)

    def _predict(self, number: int) -> None:
        request = self.queue[number] = Request(self, number)
        self.fields["remaining_now"][number] = request.estimate
        self._set_estimate(number, "predict", 0, request, self.ended)

    def _correct(self, number: int) -> None:
        request = self.running[number]
        self._set_estimate(number, "correct", request.estimate * (1 + 1e-9) + 1e-9, request)

    def _set_estimate(self, number: int, rule: str, least: float, *arguments: Any) -> None:
        seconds = getattr(self.scheduler, rule)(*arguments)
        check_number(f"The estimate that the function `{rule}` gave", seconds, least, 1e100)
        self.fields["estimate"][number] = seconds

    def refuse_misfit(self, i: int) -> NoReturn:
        instance, scenario = self.state.instances[i], self.scenario
        pinned = instance.machine == scenario.pinned[instance.task]
        who = "its column `machine`" if pinned else f"policy {self.name}"
        raise InputError(
            f"{scenario.tasks.name(instance.task)} does not fit machine {instance.machine}, "
            f"where {who} put it at {self.run.now:g} s: it needs "
            f"{scenario.describe(scenario.amounts[instance.task])}, and "
            f"{scenario.describe(self.free()[instance.machine])} is free. The machine must also be "
            "up, meet its constraint, and hold the other instances of a gang."
        )

    def _thrashing(self, number: int) -> NoReturn:
        raise InputError(
            f"Policy {self.name} stalls: {self._request(number)!r} has been preempted "
            f"{model.MOST_FRUITLESS_STEPS:,} times in a row without keeping any work. "
            "Let it run for longer, or give it checkpoints."
        )

    def _too_crowded(self, _: int) -> NoReturn:
        raise InputError(
            f"At {self.run.now:g} s {self.state.heaps['count'][2:].sum():,} instances wait, and "
            "conservative backfilling has reached its limit of work, since it plans them all again "
            "whenever one ends. Use easy, a lower load, or fewer jobs."
        )

    def _log_full(self, _: int) -> NoReturn:
        row = (self.state.tasks["failures"] + self.state.tasks["evictions"]).argmax()
        raise InputError(
            f"The run passes the limit of {MOST_RESTARTS:,} retries and evictions. "
            f"{self.scenario.tasks.name(row)} has the most. Lower max_retries, or preempt less."
        )
