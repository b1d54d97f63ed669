"""A window to learn from, its episodes, and their rewards."""

from collections.abc import Callable, Iterable
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from trace_lib.errors import InputError, check_choice
from trace_lib.sim.engine.driver import Driver
from trace_lib.sim.engine.state import Array
from trace_lib.sim.learning import deciding
from trace_lib.sim.learning.deciding import FEATURES, MOST_MACHINES, MOST_TASKS, Workspace
from trace_lib.sim.results import HIGHER_IS_BETTER, Run
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import Scheduler
from trace_lib.sim.tasks import Floats, Integers, remaining_paths
from trace_lib.sim.workload import Workload, workload_list

Objective = str | Callable[[Run], float]

# These accrue with time. Any other cost is known only when the run has ended.
ACCRUING = ("makespan", "completion", "slowdown")
MOST_TRAJECTORY_BYTES = 1_000_000_000
_NO_COSTS = ("policy", "jobs", "tasks", "instances")
_ROWS_PER_CALL, _PAIRS_PER_CALL = 50_000, 5_000_000


class Scorer(NamedTuple):
    method: str
    weights: Array = np.empty(0)
    center: Array = np.empty(0)
    scale: Array = np.empty(0)


class Trajectory(NamedTuple):
    driver: Driver
    run: Run
    decisions: Array
    features: Array  # each decision's candidates in turn; empty unless kept


class View(NamedTuple):
    """What a function of features sees. Amounts have a column for each of the resources."""

    now: float
    # An entry for each of the first 1,024 queued tasks, by falling priority and then by submission.
    task: Integers  # its row in `workload.tasks`
    job: Integers  # numbered from 0 in order of submission
    submit: Floats
    estimate: Floats
    priority: Integers
    waiting: Integers  # instances still to place
    demand: Floats
    # A row for each machine.
    free: Floats
    capacity: Floats
    # An entry for each running instance.
    running_job: Integers
    running_machine: Integers
    running_end: Floats  # estimated
    running_demand: Floats

    @property
    def fits(self) -> np.ndarray:
        return np.asarray((self.demand[:, None] <= self.free).all(axis=2))


class Problem:
    """A scenario, and the cost whose growth is the negative reward."""

    def __init__(self, scenario: Scenario, objective: Objective = "makespan") -> None:
        self.scenario, self.objective = scenario, objective
        # Where work demands GPUs, they take the CPU's place in the features.
        self.cpu = scenario.cluster.resources.index("gpu") if "gpu" in scenario.named_demands else 0

    @cached_property
    def _facts(self) -> Array:
        (demand, capacity), arrays = self.scenario.whole_amounts, self.scenario.workload._arrays
        facts = np.zeros(len(demand), deciding.FACT)
        for name, resource in (("cpu", self.cpu), ("memory", 1)):
            facts[name] = demand[:, resource] * (len(capacity) / (capacity[:, resource].sum() or 1))
        size = np.maximum(facts["cpu"] + facts["memory"], deciding.TINY)
        facts["lean"], facts["log_size"] = (facts["memory"] - facts["cpu"]) / size, np.log(size)
        facts["estimate"] = estimate = np.maximum(arrays.estimate, 1e-9)
        facts["path"] = remaining_paths(estimate, arrays.edges)
        facts["log_path"] = np.log(facts["path"])
        return facts

    def begin(self, scorer: Scorer, name: str, keep: bool) -> tuple[Driver, Workspace]:
        """An episode before its first arrival. `keep` records the features of every candidate."""
        scenario, machines = self.scenario, len(self.scenario.cluster)
        rules = Scheduler(preempt="priority" if scenario.preempt else None)
        driver, tasks = Driver(scenario, rules, name, "learner"), min(len(self._facts), MOST_TASKS)
        pairs, settings = tasks * min(machines, MOST_MACHINES), np.zeros(1, deciding.SETTINGS)
        settings["cpu_unit"], settings["memory_unit"] = scenario.scale[[self.cpu, 1]]
        settings["cpu"] = driver.used[: self.cpu].sum()
        settings["deepjs"], settings["keep"] = scorer.method == "deepjs", keep
        # Python sees Ctrl-C between calls, so a call makes fewer decisions where each costs more.
        decisions = min(_PAIRS_PER_CALL // (tasks * machines) + 1, len(driver.state.attempts) + 1)
        return driver, Workspace(
            settings,
            weights=np.array(scorer.weights, float),
            center=np.array(scorer.center, float),
            scale=np.array(scorer.scale, float),
            facts=self._facts,
            decisions=np.empty(decisions, deciding.DECISION),
            features=np.empty((pairs + _ROWS_PER_CALL * keep, len(FEATURES[scorer.method]))),
            queue=np.empty(tasks, deciding.QUEUED),
            pairs=np.empty(pairs, deciding.PAIR),
            task_factors=np.empty((tasks, len(deciding.TASK_FACTORS))),
            machine_factors=np.empty((machines, len(deciding.MACHINE_FACTORS))),
            scores=np.empty(pairs),
            scratch=np.zeros(64),
        )

    def rollout(
        self, scorer: Scorer, seed: int | None = None, name: str = "learned", *, keep: bool = False
    ) -> Trajectory:
        """One episode to its end. An error calls the policy by `name`."""
        driver, workspace = self.begin(scorer, name, keep)
        if seed is not None:
            driver.run.random = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
        decisions, rows, size, status = [], [], 0, deciding.PAUSED
        while status != deciding.DONE:
            status, made = step(driver, workspace, deciding.GO_ON), workspace.settings[0]
            decisions.append(workspace.decisions[: made.decisions].copy())
            rows.append(workspace.features[: made.rows].copy())
            if (size := size + rows[-1].nbytes) > MOST_TRAJECTORY_BYTES:
                raise InputError(
                    f"An episode's features pass the limit of {MOST_TRAJECTORY_BYTES / 1e9:g} GB. "
                    "Use windows of fewer jobs."
                )
        return Trajectory(driver, driver.result(), np.concatenate(decisions), np.concatenate(rows))

    def first_fit_cost(self) -> float:
        driver = Driver(self.scenario, Scheduler(), "first_fit")
        driver.serve()
        return self.cost(driver)

    def cost(self, driver: Driver, since: float | None = None) -> float:
        """What has accrued up to now, from the start or from that time on."""
        times = [self.scenario.start if since is None else since, driver.run.now]
        return float(self._costs(driver, np.array(times))[0])

    def rewards(self, trajectory: Trajectory) -> Floats:
        """For each decision. The first also bears whatever accrued before it."""
        times = np.append(trajectory.decisions["now"], trajectory.driver.run.now)
        times[0] = self.scenario.start
        return -self._costs(trajectory.driver, times)

    def _costs(self, driver: Driver, times: Floats) -> Floats:
        """The cost between each two of these rising times, the last of which is now."""
        if self.objective not in ACCRUING:
            costs = np.zeros(len(times) - 1)
            if not driver.run.unfinished:
                costs[-1:] = _final_cost(self.objective, driver.result())
            return costs
        if self.objective == "makespan" or times[0] == times[-1]:
            return np.diff(times)
        # Each task costs while it is in the system. Every stretch is summed by itself, since a
        # difference of running totals would lose a short stretch in their rounding.
        tasks = driver.state.tasks
        weight = 1 / tasks["duration"] if self.objective == "slowdown" else np.ones(len(tasks))
        instants = np.concatenate([times, tasks["visible"], tasks["ended"]]).clip(*times[[0, -1]])
        order = np.argsort(instants, kind="stable")
        rate = np.concatenate([0 * times, weight, -weight])[order].cumsum()
        stretch = (order < len(times)).cumsum() - 1
        sums = np.bincount(stretch[:-1], rate[:-1] * np.diff(instants[order]), len(times))
        return np.asarray(sums[: len(times) - 1], float)


def step(driver: Driver, workspace: Workspace, action: int) -> int:
    """Call the compiled loop, and return its status."""
    status = deciding.play(driver.state, workspace, int(action))
    driver.raise_any_error()
    if status == deciding.LOG_FULL:
        driver.lengthen_log()
    return status


def make_problems(
    workloads: Workload | Iterable[Workload], objective: Objective, **options: Any
) -> list[Problem]:
    """A problem for each workload, from a public function's unchecked arguments."""
    return [Problem(Scenario(each, **options), objective) for each in workload_list(workloads)]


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
    if not isinstance(cost, Real) or not abs(float(cost)) <= 1e100:
        raise InputError(
            f"The objective {objective_name(objective)} gave {cost!r:.60}. A cost is one finite "
            "number, and lower is better."
        )
    return float(cost)
