"""A policy that steps the engine from compiled code, as a learned one does."""

from trace_lib.sim.engine.jit import compiled
from trace_lib.sim.engine.state import DECIDE, NONE
from trace_lib.sim.engine.stepping import fitting_pairs, step


@compiled
def first_task_episode(state, pairs):
    status = step(state, NONE, NONE)
    while status == DECIDE:
        task, machine = NONE, len(state.machines)
        for pair in range(fitting_pairs(state, pairs)):
            if pairs[pair, 0] == pairs[0, 0] and pairs[pair, 1] < machine:
                task, machine = pairs[pair, 0], pairs[pair, 1]
        status = step(state, task, machine)
    return status
