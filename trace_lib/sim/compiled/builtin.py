"""The loops of the schedulers that need no reservations."""

from trace_lib.sim.compiled.events import (
    advance,
    decided,
    decline,
    fits,
    make_room,
    start,
)
from trace_lib.sim.compiled.jit import compiled
from trace_lib.sim.compiled.queue import next_queued
from trace_lib.sim.compiled.search import best_machine, best_pair
from trace_lib.sim.compiled.state import (
    ALIGNED,
    DECIDE,
    DONE,
    FIRST,
    FULL,
    LOOSEST,
    NONE,
    PAUSED,
    RANDOM,
    WORK_PER_CALL,
    State,
)


@compiled
def serve(state: State, in_order: bool) -> int:
    """Run for a moment. With `in_order`, a task that does not fit holds back all behind it.

    If the run `asks`, this returns DECIDE for each instance, to be called again with the `answer`.
    """
    run = state.run[0]
    # Otherwise the best pair stays the best for as long as it fits.
    rescore = run.fair or run.asks or run.decision_s > 0
    rescore = rescore or run.machine_rule in (LOOSEST, ALIGNED, RANDOM)
    run.work = 0
    while run.work < WORK_PER_CALL:
        number, machine = (next_queued(state, NONE), NONE) if in_order else best_pair(state)
        settled = not (in_order or run.preempt) and (run.pairwise or run.machine_rule == FIRST)
        if number != NONE and not settled:
            machine = best_machine(state, number)
        if machine != NONE and run.asks:
            if run.asked == NONE:
                run.asked = number
                return DECIDE
            machine, run.asked = run.answer, NONE
            if machine == NONE and not in_order:
                decline(state, number)
                continue
        if machine == NONE or not decided(run):
            if not advance(state):
                return DONE
            continue
        task = state.tasks[number]
        again = True
        while again:
            if run.placed == len(state.attempts):
                return FULL
            evicts = not fits(state.room, 0, machine, task)
            if evicts:
                make_room(state, number, machine)
            start(state, number, machine)
            again = not (rescore or evicts) and task.waiting > 0
            again = again and fits(state.room, 0, machine, task)
    return PAUSED


@compiled
def start_pinned(state: State) -> None:
    """Start the pinned tasks, which must fit, before the clock first moves."""
    for number in range(len(state.tasks)):
        task = state.tasks[number]
        while task.pinned != NONE and task.waiting:
            start(state, number, task.pinned)
