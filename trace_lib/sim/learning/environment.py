"""The simulator as a Gymnasium environment."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trace_lib.errors import InputError, TraceLibError, check_choice, check_count
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.compiled.driver import check_not_stalled, finished_run, viewer
from trace_lib.sim.compiled.state import DECIDE, NONE, Array
from trace_lib.sim.compiled.stepping import step
from trace_lib.sim.learning.compiled import deepjs, relative
from trace_lib.sim.learning.compiled.play import describe
from trace_lib.sim.learning.compiled.workspace import MACHINE, MOST_MACHINES, MOST_TASKS, TASK
from trace_lib.sim.learning.playing import Player
from trace_lib.sim.learning.problem import Objective, make_problems
from trace_lib.sim.policies import View
from trace_lib.sim.precedence import Integers
from trace_lib.sim.task_table import LARGEST_VALUE
from trace_lib.sim.workload import Workload

try:
    import gymnasium
except ModuleNotFoundError:
    raise TraceLibError(
        "The Gymnasium environment is an extra: pip install 'trace-lib[gym]'"
    ) from None

_FEATURES = {"relative": relative.FEATURES, "deepjs": deepjs.FEATURES}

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
        check_count("The number of candidates", candidates, 1, MOST_TASKS * MOST_MACHINES)
        self._problems = make_problems(workloads, cluster, objective, overcommit, compat)
        self._problems[0].first_fit_cost()  # a wrong objective is refused now, not an episode later
        self._describer, self._candidates, self._wait = features, candidates, bool(wait)
        if callable(features):
            self._begin(0)
            self.features = tuple(self._own_features(features, self._list_candidates()))
        else:
            check_choice("features", features, _FEATURES)
            self.features = _FEATURES[features]
        self._count, self._shape = 0, (candidates, len(self.features))
        self.action_space = gymnasium.spaces.Discrete(candidates + self._wait)
        self.observation_space = gymnasium.spaces.Box(-LARGEST_VALUE, LARGEST_VALUE, self._shape)

    def _begin(self, position: int) -> None:
        problem = self._problems[position]
        self._problem, self._count, self._paid = problem, 0, 0.0
        self._state, self._workspace, status = Player(problem.scenario).begin()
        if status != DECIDE:
            check_not_stalled(self._state, problem.scenario, "agent")
            raise InputError(f"Workload {position} leaves nothing to decide: all of it is pinned.")
        # A user's features replace DeepJS's, which cost the least to compute.
        built_in = relative.FEATURES if self._describer == "relative" else deepjs.FEATURES
        self._rows = np.empty((len(self._workspace.pairs), len(built_in)))
        self._view = viewer(self._state, problem.scenario)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        position = (options or {}).get("workload", self.np_random.integers(len(self._problems)))
        check_count("The workload's position", position, 0, len(self._problems) - 1)
        self._begin(position)
        return self._observe(DECIDE)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if not self._count:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset().")
        if not self.action_space.contains(action):
            last = self.action_space.n - 1
            raise InputError(f"The action is {action!r}. Give a number from 0 to {last}.")
        masked = not self.action_masks()[action]
        number = machine = NONE
        if masked or action < self._candidates:
            number, machine = self._workspace.pairs[0 if masked else int(action), [TASK, MACHINE]]
        status = step(self._state, number, machine)
        observation, info = self._observe(status)
        if status != DECIDE:
            info["metrics"] = finished_run(self._state, self._problem.scenario, "agent")._measures()
        before, self._paid = self._paid, self._problem.cost(self._state)
        return observation, before - self._paid, status != DECIDE, False, info | {"masked": masked}

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions are possible now."""
        mask = np.arange(self._candidates + self._wait) < self._count
        if self._wait and self._count:
            run = self._state.run[0]
            mask[-1] = run["running"] > 0 or run["arrived"] < len(self._state.tasks)
        return mask

    def _list_candidates(self) -> int:
        count = describe(self._state, self._workspace, self._describer != "relative", self._rows)
        return int(min(count, self._candidates))

    def _own_features(self, function: Features, count: int) -> dict[str, Array]:
        queue, view = self._view(self._state)
        task, machine = self._workspace.pairs[:count, [TASK, MACHINE]].T
        given = function(view, np.searchsorted(queue, task), machine)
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

    def _observe(self, status: int) -> tuple[Array, dict[str, Any]]:
        self._count = self._list_candidates() if status == DECIDE else 0
        observation = np.zeros(self._shape, np.float32)
        if self._count:
            rows = self._rows[: self._count]
            if callable(self._describer):
                columns = self._own_features(self._describer, self._count)
                rows = np.column_stack([columns[name] for name in self.features])
            observation[: self._count] = rows.clip(-LARGEST_VALUE, LARGEST_VALUE)
        clock = float(self._state.run["now"][0])
        return observation, {"action_mask": self.action_masks(), "clock": clock}
