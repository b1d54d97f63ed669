"""Episodes of a learned policy, and their costs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from trace_lib.errors import InputError, check_choice, check_number
from trace_lib.sim.engine.driver import Driver
from trace_lib.sim.engine.state import Array
from trace_lib.sim.learning import deciding
from trace_lib.sim.learning.deciding import FEATURES, GO_ON, MOST_MACHINES, MOST_TASKS, Workspace
from trace_lib.sim.results import HIGHER_IS_BETTER, Run
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import Scheduler
from trace_lib.sim.tasks import Floats, Integers

Objective = str | Callable[[Run], float]

# These accrue with time. Any other cost is known only when the run has ended.
ACCRUING = ("makespan", "completion", "slowdown")
MOST_TRAJECTORY_BYTES = 1_000_000_000
_NO_COSTS = ("policy", "jobs", "tasks", "instances")
_PAIRS_PER_CALL = 5_000_000  # Python sees Ctrl-C only between calls


class Scorer(NamedTuple):
    method: Literal["evolution", "deepjs"]
    weights: Array = np.empty(0)
    center: Array = np.empty(0)
    scale: Array = np.empty(0)


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """One run of a learned policy, with an entry in each sequence for each placed instance.

    `features[i]` has a row per candidate of decision i, in the order of `policy.features`, and
    `action[i]` is the row chosen at `clock[i]` seconds. `reward[i]` accrues until the next
    decision or the end, and the rewards sum to minus the objective's cost. `run.metrics` holds the
    makespan, completion and slowdown. `simulate` repeats the episode if given its `seed`.
    """

    features: list[Floats]
    action: Integers
    reward: Floats
    clock: Floats
    run: Run
    seed: int

    def __repr__(self) -> str:
        return f"<Episode: {len(self.action):,} decisions, reward {self.reward.sum():,.6g}>"


class Player(Driver):
    """A run in which the scorer decides or, if that has no weights, the caller.

    With `keep`, the workspace has the features of every candidate.
    """

    def __init__(
        self, scenario: Scenario, scorer: Scorer, name: str, seed: int = 0, keep: bool = False
    ) -> None:
        rules = Scheduler(preempt="priority" if scenario.preempt else None)
        super().__init__(scenario, rules, name, seed, "learner")
        self.seed = seed
        tasks, machines = min(len(scenario.tasks), MOST_TASKS), len(scenario.cluster)
        pairs, seen = tasks * min(machines, MOST_MACHINES), resources_seen(scenario)
        settings = np.zeros(1, deciding.SETTINGS)[0]
        settings.cpu_unit, settings.memory_unit = scenario.scale[seen]
        settings.cpu = self.used[: seen[0]].sum()
        settings.deepjs, settings.keep = scorer.method == "deepjs", keep
        width = len(FEATURES[scorer.method])
        kept = MOST_TRAJECTORY_BYTES // (8 * width) if keep and len(scorer.weights) else 0
        self.workspace = Workspace(
            settings,
            weights=np.array(scorer.weights, float),
            center=np.array(scorer.center, float),
            scale=np.array(scorer.scale, float),
            facts=_facts(scenario),
            decisions=np.empty(len(self.state.attempts) + 1, deciding.DECISION),
            features=np.empty((kept + pairs, width)),  # unused pages are free
            queue=np.empty(tasks, deciding.QUEUED),
            pairs=np.empty(pairs, deciding.PAIR),
            task_factors=np.empty((tasks, len(deciding.TASK_FACTORS))),
            machine_factors=np.empty((machines, len(deciding.MACHINE_FACTORS))),
            scores=np.empty(pairs),
            scratch=np.zeros(64),
        )

    def step(self, action: int, decisions: int = 1) -> bool:
        """Take the action, and go on for so many decisions. False if the run has ended."""
        self.lengthen_log()
        if len(self.workspace.decisions) <= len(self.state.attempts):
            self.workspace.decisions.resize(len(self.state.attempts) + 1, refcheck=False)
        goes_on = deciding.play(self.state, self.workspace, int(action), decisions)
        self.raise_any_error()
        return goes_on

    def serve(self) -> Run:
        space = self.workspace
        decisions = _PAIRS_PER_CALL // (len(space.queue) * len(self.state.machines)) + 1
        while self.step(GO_ON, decisions):
            if space.settings.rows + len(space.pairs) > len(space.features):
                raise InputError(
                    f"An episode's features pass the limit of {MOST_TRAJECTORY_BYTES / 1e9:g} GB. "
                    "Use windows of fewer jobs."
                )
        return self.result()

    def episode(self, objective: Objective) -> Episode:
        run, made = self.serve(), self.workspace.settings
        decisions = self.workspace.decisions[: made.decisions].copy()
        rows = self.workspace.features[: made.rows].copy()
        features = np.split(rows, decisions["candidates"].cumsum())[:-1] if made.keep else []
        # The first decision also bears whatever accrued before it.
        since = [self.scenario.start, *decisions["now"][1:]]
        rewards = -costs(self, objective, since)[: len(decisions)]
        return Episode(features, decisions["action"], rewards, decisions["now"], run, self.seed)


def resources_seen(scenario: Scenario) -> list[int]:
    """The features know CPU and memory. Where work demands GPUs, they take the CPU's place."""
    return [scenario.cluster.resources.index("gpu") if "gpu" in scenario.named_demands else 0, 1]


def _facts(scenario: Scenario) -> Array:
    demand, capacity = scenario.whole_amounts
    facts = np.zeros(len(demand), deciding.FACT)
    for name, resource in zip(("cpu", "memory"), resources_seen(scenario), strict=True):
        facts[name] = demand[:, resource] * (len(capacity) / (capacity[:, resource].sum() or 1))
    size = np.maximum(facts["cpu"] + facts["memory"], deciding.TINY)
    facts["lean"], facts["log_size"] = (facts["memory"] - facts["cpu"]) / size, np.log(size)
    facts["estimate"] = np.maximum(scenario.tasks["estimate"], 1e-9)
    facts["path"] = scenario.tasks.paths(facts["estimate"])
    facts["log_path"] = np.log(facts["path"])
    return facts


def total_cost(driver: Driver, objective: Objective) -> float:
    """Of the whole of a run that has not begun."""
    driver.serve()
    return float(costs(driver, objective, [driver.scenario.start])[0])


def first_fit_cost(scenario: Scenario, objective: Objective) -> float:
    return total_cost(Driver(scenario, Scheduler(), "first_fit"), objective)


def costs(driver: Driver, objective: Objective, since: list[float]) -> Floats:
    """The cost from each of these rising times to the next, and from the last until now."""
    times = np.append(since, driver.run.now)
    if objective not in ACCRUING:
        final = 0 if driver.run.unfinished else _final_cost(objective, driver.result())
        return np.append(np.zeros(len(since) - 1), final)
    if objective == "makespan" or times[0] == times[-1]:
        return np.diff(times)
    # Each task costs while it is in the system. Every stretch is summed by itself, since a
    # difference of running totals would lose a short stretch in their rounding.
    tasks = driver.state.tasks
    weight = 1 / tasks["duration"] if objective == "slowdown" else np.ones(len(tasks))
    instants = np.concatenate([times, tasks["visible"], tasks["ended"]]).clip(*times[[0, -1]])
    order = np.argsort(instants, kind="stable")
    rate = np.concatenate([0 * times, weight, -weight])[order].cumsum()
    stretch = (order < len(times)).cumsum() - 1
    sums = np.bincount(stretch[:-1], rate[:-1] * np.diff(instants[order]), len(times))
    return np.asarray(sums[: len(since)], float)


def objective_name(objective: Objective) -> str:
    if isinstance(objective, str):
        return objective
    return f"{getattr(objective, '__name__', type(objective).__name__)}()"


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
    check_number(f"The cost from {objective_name(objective)}", cost, -1e100, 1e100)
    return float(cost)
