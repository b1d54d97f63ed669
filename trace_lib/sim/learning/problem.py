"""What is to be learned: a scenario, and the cost whose growth is the negative reward."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import NamedTuple

import numpy as np

from trace_lib.errors import InputError, check_choice
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.compiled.driver import finished_run, run_rules
from trace_lib.sim.compiled.state import State
from trace_lib.sim.learning.playing import Trajectory
from trace_lib.sim.metrics import HIGHER_IS_BETTER
from trace_lib.sim.precedence import Floats
from trace_lib.sim.results import Run
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import SCHEDULERS
from trace_lib.sim.workload import Workload, workload_list

Objective = str | Callable[[Run], float]

# These accrue with time. Any other cost is known only when the run has ended.
ACCRUING = ("makespan", "completion", "slowdown")
_NO_COSTS = ("policy", "jobs", "tasks", "instances")


class Problem(NamedTuple):
    scenario: Scenario
    objective: Objective

    def cost(self, state: State) -> float:
        """Minus the reward so far."""
        return float(self._costs(state, state.run["now"])[0])

    def first_fit_cost(self) -> float:
        return self.cost(run_rules(self.scenario, SCHEDULERS["first_fit"]))

    def rewards(self, trajectory: Trajectory) -> Floats:
        """For each decision. The first also bears whatever accrued before it."""
        state, decisions, _ = trajectory
        costs = self._costs(state, np.append(decisions["now"], state.run["now"]))
        costs[0] = 0
        return -np.diff(costs)

    def _costs(self, state: State, times: Floats) -> Floats:
        """Minus the reward up to each of the rising `times`."""
        if isinstance(self.objective, str) and self.objective in ACCRUING:
            return accrued_cost(self.objective, state, self.scenario.start, times)
        costs = np.zeros(len(times))
        if not state.run["unfinished"][0]:
            costs[-1] = _final_cost(self.objective, finished_run(state, self.scenario, "learned"))
        return costs


def make_problems(
    workloads: Workload | Iterable[Workload],
    cluster: Cluster | None,
    objective: Objective,
    overcommit: float,
    compat: bool,
) -> list[Problem]:
    """A problem for each workload, from a public function's unchecked arguments."""
    return [
        Problem(Scenario(each, cluster=cluster, overcommit=overcommit, compat=compat), objective)
        for each in workload_list(workloads)
    ]


def objective_name(objective: Objective) -> str:
    if isinstance(objective, str):
        return objective
    name = getattr(objective, "__name__", type(objective).__name__)
    return f"{name}()"


def _final_cost(objective: Objective, run: Run) -> float:
    """A function's value for the run, or the measure of that name, negated if more is better."""
    if callable(objective):
        cost = objective(run)
    else:
        measures = run._measures()
        check_choice("objective", objective, sorted({*ACCRUING, *measures} - {*_NO_COSTS}))
        cost = measures[objective] * (-1 if objective.endswith(HIGHER_IS_BETTER) else 1)
    if np.ndim(cost) == np.size(cost) == 1:  # such as a column of `run.metrics`
        cost = np.asarray(cost)[0]
    if not isinstance(cost, Real) or not abs(float(cost)) <= 1e100:
        raise InputError(
            f"The objective {objective_name(objective)} gave {cost!r:.60}. A cost is one finite "
            "number, and lower is better."
        )
    return float(cost)


def accrued_cost(objective: str, state: State, first_submit: float, times: Floats) -> Floats:
    """The cost up to each of the rising `times`, none of which is later than the state.

    Each second costs 1 for the makespan, the number of tasks that have arrived and not ended for
    completion, and the sum of 1 / duration over those tasks for slowdown.
    """
    if objective == "makespan":
        return times - first_submit
    tasks = state.tasks
    weight = 1 / tasks["duration"] if objective == "slowdown" else np.ones(len(tasks))
    arrived, ended = (np.minimum(tasks[name], times[-1]) for name in ("visible", "ended"))
    if len(times) == 1:  # an environment asks at every step
        return np.array([(weight * (ended - arrived)).sum()])
    instants = np.concatenate([arrived, ended])
    order = np.argsort(instants, kind="stable")
    rate = np.concatenate([weight, -weight])[order].cumsum()
    costs = np.append(0, (rate[:-1] * np.diff(instants[order])).cumsum())
    return np.asarray(np.interp(times, instants[order], costs))
