"""Running a scorer through one window: the Python side of the compiled loop."""

from typing import NamedTuple

import numpy as np

from trace_lib.errors import InputError
from trace_lib.sim.compiled.driver import check_not_stalled
from trace_lib.sim.compiled.setup import initial_state, with_more_attempts
from trace_lib.sim.compiled.state import DECIDE, FULL, NONE, WORK_PER_CALL, Array, State
from trace_lib.sim.compiled.stepping import step
from trace_lib.sim.learning.compiled import deepjs, relative
from trace_lib.sim.learning.compiled.play import play
from trace_lib.sim.learning.compiled.workspace import (
    DECISION,
    FACT,
    MOST_MACHINES,
    MOST_TASKS,
    Scorer,
    Workspace,
)
from trace_lib.sim.precedence import remaining_paths
from trace_lib.sim.scenario import Scenario

MOST_TRAJECTORY_BYTES = 1_000_000_000
_ROWS_PER_CALL = 50_000
_SCRATCH = 64


class Trajectory(NamedTuple):
    state: State
    decisions: Array  # of DECISION
    features: Array  # each decision's candidates in turn; empty unless kept


class Player:
    """Plays any number of episodes of one scenario. An error calls the policy by `name`."""

    def __init__(self, scenario: Scenario, name: str = "learned") -> None:
        self._scenario, self._name = scenario, name
        self._initial = state = initial_state(scenario)
        tasks, run = state.tasks, state.run[0]
        parents = np.repeat(np.arange(len(tasks)), tasks["last_child"] - tasks["first_child"])
        self._facts = facts = np.zeros(len(tasks), FACT)
        for resource in ("cpu", "memory"):
            facts[resource] = tasks[resource] * (len(state.machines) / run[f"{resource}_total"])
        size = np.maximum(facts["cpu"] + facts["memory"], relative.TINY)
        facts["lean"], facts["log_size"] = (facts["memory"] - facts["cpu"]) / size, np.log(size)
        edges = np.column_stack([parents, state.children])
        facts["path"] = remaining_paths(tasks["estimate"].copy(), edges)
        facts["log_path"] = np.log(facts["path"])

    def begin(self, seed: int | None = None) -> tuple[State, Workspace, int]:
        """A new state, at its first decision if it has one; a clean workspace; and the status."""
        state = State(*(array.copy() for array in self._initial))
        if seed is not None:
            state.run["random"] = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        tasks = min(len(state.tasks), MOST_TASKS)
        most = tasks * min(len(state.machines), MOST_MACHINES)
        workspace = Workspace(
            units=self._scenario.scale,
            facts=self._facts,
            queue=np.empty(tasks, np.int64),
            pairs=np.empty((most, 3), np.int64),
            task_factors=np.empty((tasks, len(relative.TASK_FACTORS))),
            machine_factors=np.empty((len(state.machines), len(relative.MACHINE_FACTORS))),
            scores=np.empty(most),
            scratch=np.empty(_SCRATCH),
        )
        return state, workspace, step(state, NONE, NONE)

    def rollout(self, scorer: Scorer, seed: int | None = None, *, keep: bool = False) -> Trajectory:
        """One episode. `keep` records the features of every candidate."""
        state, workspace, status = self.begin(seed)
        width = len(deepjs.FEATURES if scorer.deepjs else relative.FEATURES)
        features = np.empty((len(workspace.pairs) + _ROWS_PER_CALL * keep, width))
        # Python sees Ctrl-C between calls, so a call makes fewer decisions where each costs more.
        scanned = len(workspace.queue) * len(state.machines)
        log = np.empty(min(WORK_PER_CALL // scanned + 1, len(state.attempts)), DECISION)
        logs, rows, size = [log[:0]], [features[:0]], 0
        while status in (DECIDE, FULL):
            if status == FULL:
                state = with_more_attempts(state)
            status, made, kept = play(state, workspace, scorer, features, log, keep)
            logs.append(log[:made].copy())
            rows.append(features[:kept].copy())
            size += rows[-1].nbytes
            if size > MOST_TRAJECTORY_BYTES:
                raise InputError(
                    f"An episode's features pass the limit of {MOST_TRAJECTORY_BYTES / 1e9:g} GB. "
                    "Use windows of fewer jobs."
                )
        check_not_stalled(state, self._scenario, self._name)
        return Trajectory(state, np.concatenate(logs), np.concatenate(rows))
