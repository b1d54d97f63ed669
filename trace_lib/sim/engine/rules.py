"""What a `Scheduler` does at each instant, and the one entry point through which Python acts."""

import numpy as np

from trace_lib.sim.engine import backfill, model, preemption, queue, rooms, shares, state, work
from trace_lib.sim.engine.heap import TIMERS, member
from trace_lib.sim.engine.jit import by_reference, entry_point, jit
from trace_lib.sim.engine.rooms import FREE
from trace_lib.sim.engine.state import ASK, EASY, GIVEN, HEADS, NONE, State, ask

BEGIN, SERVE, ADVANCE, PLACE, START, EVICT, SHOW, HALT = range(8)
_WORK_PER_CALL = 2_000_000  # some tens of milliseconds, after which Python can see Ctrl-C


def _act(arrays: State, action: int, number: int, rule: int) -> bool:
    """SERVE runs the rules for a moment, and is true if there is more to do. ADVANCE, PLACE, START
    and EVICT are a scheduler object's steps. SHOW brings up to date what Python reads of running
    requests, and HALT cuts them off at the horizon.
    """
    s = by_reference(arrays)
    run, until = s.run[0], s.run[0].work + _WORK_PER_CALL
    if action == SERVE:
        while run.work < until:
            if not _log_is_full(s) and not model.advance(s):
                return False
            _serve(s)
            if _log_is_full(s):
                run.happened = 0
                break
    elif action == ADVANCE:
        return model.advance(s)
    elif action == PLACE:
        return rooms.place(s, s.requests[number], FREE, rule)
    elif action == START:
        model.start(s, number)
    elif action == EVICT:
        model.evict(s, number, run.penalty, False)
    elif action == BEGIN:
        model.begin(s)
    for slot in range(s.heaps[TIMERS].count if action == SHOW else 0):
        request = s.requests[member(s, TIMERS, slot)]
        request.attained_now = work.attained(s, request)
        request.remaining_now = work.remaining(s, request)
    while action == HALT and s.heaps[TIMERS].count:
        model.stop(s, member(s, TIMERS, s.heaps[TIMERS].count - 1), state.RUNNING, False)
    return True


act = entry_point(_act, "the simulator")


@jit
def _log_is_full(s: State) -> bool:
    """Whether the last pass was cut short for that reason, and so is to be taken up again."""
    return bool(s.run[0].interrupted and s.run[0].decision_due <= s.run[0].now)


@jit
def _serve(s: State) -> None:
    run = s.run[0]
    if run.backfill == EASY and run.happened == 1 << state.OVERRUN and not run.preempt:
        return  # as in the literature, EASY takes a correction in at the next arrival or end
    run.interrupted = False
    _sort_again(s)
    if run.backfill == state.CONSERVATIVE:
        backfill.serve_conservatively(s)
    else:
        _walk_queue(s)
    if run.quantum and run.wake == np.inf and s.heaps[TIMERS].count and not queue.is_empty(s):
        run.wake = (np.floor(run.now / run.quantum + 1e-9) + 1) * run.quantum


@jit
def _walk_queue(s: State) -> None:
    """Try the requests in order. Unless greedy, the first of each lane that fails is its head."""
    run = s.run[0]
    while not (run.interrupted or run.failed):
        number = queue.best_with_a_chance(s)
        if number == NONE:
            break
        row = s.requests[number].task
        task, lane = s.tasks[row], s.lanes[s.tasks[row].lane]
        if not shares.within_limits(s, row):
            queue.pass_over(s, task.kind, False)
        elif not _try_to_start(s, number) and not run.interrupted:
            if run.backfill != state.GREEDY and lane.head == NONE:
                lane.head, s.lists[HEADS, run.heads] = number, task.lane
                run.heads += 1
            declined = run.place == ASK and _fits_unasked(s, number)
            queue.pass_over(s, task.kind, not declined)
    for i in range(run.heads):
        s.lanes[s.lists[HEADS, i]].head = NONE
    run.heads = run.reserved = 0
    queue.end_pass(s)


@jit
def _try_to_start(s: State, number: int) -> bool:
    run, request = s.run[0], s.requests[number]
    backfills = run.heads > 0 and run.backfill == EASY
    if not rooms.place(s, request, FREE, run.place):
        if not run.preempt or backfills or not preemption.make_room(s, number):
            return False
        model.start(s, number)
        _sort_again(s)
        return True
    if (backfills and not backfill.place_around_heads(s, request)) or not model.may_start(
        s, request
    ):
        return False
    again = run.repeats and not backfills
    while model.start(s, number) and again and rooms.place(s, request, FREE, GIVEN):
        if not model.may_start(s, request):
            break
    for i in range(run.reserved):
        backfill.narrow_to_free(s, FREE + run.levels + i)
    return True


@jit
def _fits_unasked(s: State, number: int) -> bool:
    request = s.requests[number]
    return rooms.place(s, request, FREE + s.tasks[request.task].level, state.FIRST_FIT)


@jit
def _sort_again(s: State) -> None:
    """Some keys change while a request waits."""
    run = s.run[0]
    if queue.is_empty(s):
        return
    if run.order == state.MULTIFACTOR:
        shares.rank_again(s)
    if run.order == ASK or run.backfill_order == ASK:
        for i in range(ask(s, state.KEYS, 0)):  # it lists those whose keys have changed
            queue.reorder(s, s.lists[state.LISTED, i])
