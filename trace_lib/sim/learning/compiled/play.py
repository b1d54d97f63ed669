"""Describing the candidates, choosing one and stepping the engine."""

from trace_lib.sim.compiled.jit import compiled, helper
from trace_lib.sim.compiled.state import DECIDE, FULL, Array, State
from trace_lib.sim.compiled.stepping import step
from trace_lib.sim.learning.compiled import deepjs, relative
from trace_lib.sim.learning.compiled.candidates import list_candidates
from trace_lib.sim.learning.compiled.workspace import MACHINE, TASK, Scorer, Workspace


@compiled
def play(
    state: State, workspace: Workspace, scorer: Scorer, features: Array, log: Array, keep: bool
) -> tuple[int, int, int]:
    """From a state at DECIDE, make up to `len(log)` decisions and note them in `log`.

    With `keep`, each decision's rows follow the last's in `features` for as long as there is room.
    Returns the engine's status, the number of decisions and the number of rows kept.
    """
    run, status, made, kept = state.run[0], DECIDE, 0, 0
    while status == DECIDE and made < len(log) and kept + len(workspace.pairs) <= len(features):
        if run.placed == len(state.attempts):
            return FULL, made, kept
        count = _describe(state, workspace, scorer.deepjs, features[kept:], keep)
        if scorer.deepjs:
            action = deepjs.draw(state, workspace, scorer, features[kept : kept + count])
        else:
            action = relative.highest_sum(workspace, scorer.weights, count)
        entry = log[made]
        entry.now, entry.candidates, entry.action = run.now, count, action
        made, kept = made + 1, kept + count * keep
        status = step(state, workspace.pairs[action, TASK], workspace.pairs[action, MACHINE])
    return status, made, kept


@compiled
def describe(state: State, workspace: Workspace, for_deepjs: bool, features: Array) -> int:
    """List the candidates in `workspace.pairs` and their `features`, and count them."""
    return _describe(state, workspace, for_deepjs, features, True)


@helper
def _describe(
    state: State, workspace: Workspace, for_deepjs: bool, features: Array, keep: bool
) -> int:
    queued, count = list_candidates(state, workspace.queue, workspace.pairs)
    if for_deepjs:
        deepjs.write_features(state, workspace, count, features)
    else:
        relative.write_factors(state, workspace, queued, count)
        if keep:
            relative.write_features(workspace, count, features)
    return count
