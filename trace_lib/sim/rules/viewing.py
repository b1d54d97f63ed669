"""Running a function of a `View` on the plain engine, and the checks that both engines share."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from trace_lib.errors import InputError
from trace_lib.sim.policies import View
from trace_lib.sim.requests import Request, Requests
from trace_lib.sim.rules.preemption import evict_until_it_fits, possible_victims
from trace_lib.sim.rules.serving import Rules
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import Scheduler, policy_name

ViewFunction = Callable[[View], Any]


class ViewRules(Rules):
    """Asks the function for one start at a time, for as long as anything fits."""

    def __init__(self, function: ViewFunction, scenario: Scenario) -> None:
        if scenario.workload._uses("gang"):
            raise InputError(
                f"Policy {policy_name(function)} starts one instance at a time, so it cannot start "
                "a gang. Use a sim.Scheduler, or a scheduler object."
            )
        super().__init__(Scheduler(preempt="priority" if scenario.preempt else None), scenario)
        self.function = function

    def serve(self) -> None:
        while self.queue:
            tasks = [list(same) for _, same in itertools.groupby(self.queue, lambda r: r._row)]
            view = self.view(tasks)
            if not view.fits.any():
                return
            self.state._take_time_to_decide()
            if not (choice := checked_choice(self.function, view, self.scenario)):
                return
            request, machines = tasks[choice[0]][0], [choice[1]]
            tiers = possible_victims(self.state, request, "priority", self.order)
            lower = list(itertools.chain(*tiers))
            victims = evict_until_it_fits(self.state._free, request, machines, lower)
            self.start_by_evicting(request, machines, victims)

    def view(self, tasks: list[list[Request]]) -> View:
        state, scenario, arrays = self.state, self.scenario, self.scenario.workload._arrays
        queue = Requests(same[0] for same in tasks)
        running = Requests(reversed(state._running))
        running.sort(key=lambda request: request.machines)
        rows, running_rows = (np.array([r._row for r in rs], np.int64) for rs in (queue, running))
        room = {priority: self.room_for(priority) for priority in set(queue.priority)}
        return View(
            now=state.now,
            fits=np.array([(room[r.priority] >= r._demand).all(axis=1) for r in queue]),
            task=rows,
            job=arrays.job[rows],
            submit=queue.submit,
            estimate=queue.estimate,
            priority=queue.priority,
            waiting=np.array([len(same) for same in tasks]),
            demand=scenario.demand[rows] / scenario.scale,
            free=state.free,
            capacity=scenario.limits.copy(),
            running_job=arrays.job[running_rows],
            running_machine=np.array([r.machines[0] for r in running], np.int64),
            running_end=running.expected_end,
            running_demand=scenario.demand[running_rows] / scenario.scale,
        )


def checked_choice(
    function: ViewFunction, view: View, scenario: Scenario
) -> tuple[int, int] | None:
    """The function's choice of a place in the queue and a machine, or None if it waits."""
    # The function may write into the arrays that it is given.
    fits, tasks = view.fits.copy(), view.task.copy()
    if (choice := function(view)) is None:
        return None
    try:
        place, machine = map(operator.index, choice)
    except (TypeError, ValueError):
        place = machine = -1
    if not (0 <= place < fits.shape[0] and 0 <= machine < fits.shape[1]):
        raise InputError(
            f"Policy {policy_name(function)} returned {choice!r} at {view.now:g} s. Return None, "
            f"or whole numbers (i, m) with 0 <= i < {fits.shape[0]}, the length of the queue, "
            f"and 0 <= m < {fits.shape[1]}, the number of machines."
        )
    if not fits[place, machine]:
        raise InputError(
            f"{scenario.workload._name(tasks[place])} does not fit machine {machine}, where policy "
            f"{policy_name(function)} put it at {view.now:g} s: it needs "
            f"{scenario.describe(view.demand[place])}, and {scenario.describe(view.free[machine])} "
            "is free. Choose a pair for which `view.fits` is true."
        )
    return place, machine
