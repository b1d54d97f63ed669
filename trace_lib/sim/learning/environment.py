"""The simulator as a Gymnasium environment."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trace_lib.errors import InputError, TraceLibError, check_choice, check_count
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.engine.heap import TIMERS
from trace_lib.sim.engine.state import Array
from trace_lib.sim.learning import deciding
from trace_lib.sim.learning.deciding import FEATURES, GO_ON, WAIT
from trace_lib.sim.learning.playing import Objective, Player, Scorer, costs, first_fit_cost
from trace_lib.sim.scenario import scenarios_of
from trace_lib.sim.tasks import LARGEST_VALUE, Floats, Integers
from trace_lib.sim.workload import Workload

try:
    import gymnasium
except ModuleNotFoundError:
    raise TraceLibError("Gymnasium is an extra: pip install 'trace-lib[gym]'") from None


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


Features = Callable[[View, Integers, Integers], Mapping[str, ArrayLike]]


class SchedulingEnv(gymnasium.Env):  # type: ignore[misc]
    """An episode schedules one of `workloads`, and a step starts one instance or waits.

    An observation has `candidates` rows: one for each (task, machine) pair that fits, in queue
    order and as far as there is room, then zeros. The attribute `features` names its columns. An
    action is a row. `action_masks()` and `info["action_mask"]` mark the actions that are possible;
    any other stands for the first row, and sets `info["masked"]`. The last `info` has the
    `metrics`. `reset` draws a workload, unless given `options={"workload": position}`.

    Parameters
    ----------
    workloads
        The windows from which episodes are drawn.
    objective
        As for `train`. The rewards sum to minus its cost, all of which falls on the last step if
        it is a measure or a function.
    features
        "relative", "deepjs", or a function of a `View` and two arrays: each candidate's place in
        the view's queue, and its machine. It returns a dict with a number per candidate, or one
        for all, under each feature's name.
    candidates
        The number of rows.
    wait
        Adds the action `candidates`, which starts nothing until the next arrival or completion. It
        is masked when neither is to come.
    cluster, overcommit, compat
        As for `simulate`.

    Examples
    --------
    >>> from trace_lib import sim
    >>> def sizes(view, task, machine):
    ...     return {"cpu": view.demand[task, 0], "free_cpu": view.free[machine, 0]}
    >>> env = SchedulingEnv(sim.generate_workload(5), features=sizes, candidates=8, wait=True)
    >>> env.observation_space.shape, int(env.action_space.n)
    ((8, 2), 9)
    """

    def __init__(
        self,
        workloads: Workload | Iterable[Workload],
        *,
        objective: Objective = "makespan",
        features: str | Features = "relative",
        candidates: int = 512,
        wait: bool = False,
        cluster: Cluster | None = None,
        overcommit: float = 1.0,
        compat: bool = False,
    ) -> None:
        check_count("candidates", candidates, 1, deciding.MOST_TASKS * deciding.MOST_MACHINES)
        options = {"cluster": cluster, "overcommit": overcommit, "compat": compat}
        self._scenarios, self._objective = scenarios_of(workloads, **options), objective
        first_fit_cost(self._scenarios[0], objective)  # this refuses a wrong objective at once
        self._own = features if callable(features) else None
        if not self._own:
            check_choice("features", features, ("relative", "deepjs"))
        # A user's features replace DeepJS's, which cost the least to compute.
        self._scorer = Scorer("evolution" if features == "relative" else "deepjs")
        self._candidates, self._wait = candidates, bool(wait)
        self.features = FEATURES[self._scorer.method]
        if self._own:
            self._begin(0)
            self.features = tuple(self._own_features(self._own))
        self._count, self._shape = 0, (candidates, len(self.features))
        self.action_space = gymnasium.spaces.Discrete(candidates + self._wait)
        self.observation_space = gymnasium.spaces.Box(-LARGEST_VALUE, LARGEST_VALUE, self._shape)

    def _begin(self, position: int) -> None:
        self._player = Player(self._scenarios[position], self._scorer, "agent", keep=True)
        self._paid_until = self._player.scenario.start
        self._act(GO_ON)
        if not self._count:
            raise InputError(f"Workload {position} leaves nothing to decide: all of it is pinned.")

    def _act(self, action: int) -> None:
        goes_on = self._player.step(action)
        self._count = min(self._player.workspace.settings.pairs, self._candidates) * goes_on

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        position = (options or {}).get("workload", self.np_random.integers(len(self._scenarios)))
        check_count("The workload's position", position, 0, len(self._scenarios) - 1)
        self._begin(position)
        return self._observe()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if not self._count:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset().")
        if not self.action_space.contains(action):
            last = self.action_space.n - 1
            raise InputError(f"The action is {action!r}. Give a number from 0 to {last}.")
        masked = not self.action_masks()[action]
        self._act(0 if masked else WAIT if action == self._candidates else action)
        observation, info = self._observe()
        if not self._count:
            info["metrics"] = self._player.result()._measures()
        cost = float(costs(self._player, self._objective, [self._paid_until])[0])
        self._paid_until = info["clock"]
        return observation, 0 - cost, not self._count, False, info | {"masked": masked}

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions are possible now."""
        mask = np.arange(self._candidates + self._wait) < self._count
        if self._wait and self._count:
            state = self._player.state
            mask[-1] = state.heaps[TIMERS].count > 0 or state.run.arrived < len(state.tasks)
        return np.asarray(mask)

    def _view(self) -> View:
        driver, tasks = self._player, self._player.scenario.tasks
        queue = driver.workspace.queue[: driver.workspace.settings.queued]
        instances = driver.state.instances[: driver.run.instances]
        running = instances[driver.fields["running"][instances["request"]]]
        running = running[running["due"] > driver.run.now]
        rows, running_rows = queue["task"].copy(), running["task"]
        return View(
            now=float(driver.run.now),
            task=rows,
            job=tasks.job[rows],
            **{name: tasks[name][rows] for name in ("submit", "estimate", "priority")},
            waiting=queue["waiting"].copy(),
            demand=driver.demand[rows],
            free=driver.free(),
            capacity=driver.scenario.limits.copy(),
            running_job=tasks.job[running_rows],
            running_machine=running["machine"],
            running_end=driver.fields["expected_end"][running["request"]],
            running_demand=driver.demand[running_rows],
        )

    def _own_features(self, function: Features) -> dict[str, Array]:
        view, pairs, count = self._view(), self._player.workspace.pairs[: self._count], self._count
        given = function(view, pairs["place"].copy(), pairs["machine"].copy())
        try:
            columns = {x: np.broadcast_to(np.asarray(given[x], float), count) for x in given}
        except (TypeError, ValueError, IndexError):
            columns = {}
        if not columns or np.isnan(list(columns.values())).any():
            raise InputError(
                f"At {view.now:g} s the features are {given!r:.80}. Return a dict with {count} "
                "numbers, one per candidate, under each name, and no NaN."
            )
        return columns

    def _observe(self) -> tuple[Array, dict[str, Any]]:
        observation = np.zeros(self._shape, np.float32)
        if self._count:
            rows = self._player.workspace.features[: self._count]
            if self._own:
                columns = self._own_features(self._own)
                rows = np.column_stack([columns[name] for name in self.features])
            observation[: self._count] = rows.clip(-LARGEST_VALUE, LARGEST_VALUE)
        info = {"action_mask": self.action_masks(), "clock": float(self._player.run.now)}
        return observation, info
