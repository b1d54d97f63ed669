"""Driving the engine one decision at a time, from Python or from compiled code.

status = step(state, NONE, NONE)
while status == DECIDE:
    status = step(state, task, machine)
"""

import numpy as np

from trace_lib.sim.compiled.events import advance, decided, fits, make_room, start
from trace_lib.sim.compiled.jit import compiled
from trace_lib.sim.compiled.queue import next_queued
from trace_lib.sim.compiled.search import best_pair
from trace_lib.sim.compiled.state import DECIDE, DONE, FULL, NONE, NOT_QUEUED, REFUSED, Array, State


@compiled
def step(state: State, number: int, machine: int) -> int:
    """Start an instance of task `number`, or wait if it is NONE, then run until something fits.

    Returns DECIDE, or DONE if no event is left, although work may be. Nothing has changed after
    REFUSED (the pair is not a fitting one) or FULL (call `setup.with_more_attempts`; only
    evictions need it).
    """
    run = state.run[0]
    if number != NONE:
        if not (0 <= number < len(state.tasks) and 0 <= machine < len(state.machines)):
            return REFUSED
        task = state.tasks[number]
        level = task.level if run.preempt else 0
        if task.queue == NOT_QUEUED or not fits(state.room, level, machine, task):
            return REFUSED
        if run.placed == len(state.attempts):
            return FULL
        make_room(state, number, machine)
        start(state, number, machine)
    wait = number == NONE
    while True:
        if wait and not advance(state):
            return DONE
        if best_pair(state)[0] != NONE and decided(run):
            return DECIDE
        wait = True


@compiled
def observe(state: State) -> tuple[Array, Array, Array, Array]:
    """The queued tasks, their waiting instances, where they fit, and the running attempts."""
    queued = 0
    number = next_queued(state, NONE)
    while number != NONE:
        queued, number = queued + 1, next_queued(state, number)
    machines = len(state.machines)
    queue, waiting = np.empty(queued, np.int64), np.empty(queued, np.int64)
    fitting = np.empty((queued, machines), np.bool_)
    for i in range(queued):
        number = next_queued(state, number)
        task = state.tasks[number]
        queue[i], waiting[i] = number, task.waiting
        for machine in range(machines):
            level = task.level if state.run[0].preempt else 0
            fitting[i, machine] = fits(state.room, level, machine, task)
    running = np.empty(state.run[0].running, np.int64)
    count = 0
    for machine in range(machines):
        row = state.machines[machine].newest
        while row != NONE:
            running[count] = row
            count, row = count + 1, state.attempts[row].older
    return queue, waiting, fitting, running
