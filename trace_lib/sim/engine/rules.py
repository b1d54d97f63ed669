"""What a `Scheduler` starts and preempts at each instant, and the entry point that Python calls."""

import numpy as np

from trace_lib.sim.engine import backfill, model, queue, rooms, shares, state, work
from trace_lib.sim.engine.heap import SORTER, TIMERS, list_sorted, member, push, remove, top
from trace_lib.sim.engine.jit import by_reference, entry_point
from trace_lib.sim.engine.rooms import FREE, SCRATCH
from trace_lib.sim.engine.state import ASK, BY_ORDER, BY_PRIORITY, LISTED, NONE, Record, State, ask

BEGIN, SERVE, ADVANCE, PLACE, START, EVICT, SHOW, HALT = range(8)
_WORK_PER_CALL = 2_000_000  # some tens of milliseconds, after which Python can see Ctrl-C


def _act(arrays: State, action: int, number: int, rule: int) -> bool:
    """SERVE runs the rules for a moment, and is true if there is more to do. ADVANCE, PLACE, START
    and EVICT are a scheduler object's steps. SHOW brings up to date what Python reads of running
    requests, and HALT cuts them off at the horizon.
    """
    s = by_reference(arrays)
    run, until = s.run, s.run.work + _WORK_PER_CALL
    if action == SERVE:
        while run.work < until and run.attempts < run.log_mark:
            if not model.advance(s):
                return False
            _serve(s)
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


def _serve(s: State) -> None:
    run = s.run
    if run.backfill == state.EASY and run.happened == 1 << state.OVERRUN and not run.preempt:
        return  # as in the literature, EASY takes a correction in at the next arrival or end
    run.interrupted = False
    _sort_again(s)
    if run.backfill == state.CONSERVATIVE:
        backfill.serve_conservatively(s)
    else:
        _walk_queue(s)
    if run.quantum and run.wake == np.inf and s.heaps[TIMERS].count and not queue.is_empty(s):
        run.wake = (np.floor(run.now / run.quantum + 1e-9) + 1) * run.quantum


def _walk_queue(s: State) -> None:
    """Try the requests in order. Unless greedy, the first of each lane that fails is its head."""
    run = s.run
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
                lane.head, s.lists[state.HEADS, run.heads] = number, task.lane
                run.heads += 1
            request, room = s.requests[number], FREE + task.level
            declined = run.place == ASK and rooms.place(s, request, room, state.FIRST_FIT)
            queue.pass_over(s, task.kind, not declined)
    for i in range(run.heads):
        s.lanes[s.lists[state.HEADS, i]].head = NONE
    run.heads = run.reserved = 0
    queue.end_pass(s)


def _try_to_start(s: State, number: int) -> bool:
    run, request = s.run, s.requests[number]
    backfills = run.heads > 0 and run.backfill == state.EASY
    if not rooms.place(s, request, FREE, run.place):
        if not run.preempt or backfills or not make_room(s, number):
            return False
        model.start(s, number)
        _sort_again(s)
        return True
    delays_a_head = backfills and not backfill.place_around_heads(s, request)
    if delays_a_head or not model.may_start(run):
        return False
    again = run.repeats and not backfills
    while model.start(s, number) and again and rooms.place(s, request, FREE, state.GIVEN):
        if not model.may_start(run):
            break
    for i in range(run.reserved):
        backfill.narrow_to_free(s, FREE + run.levels + i)
    return True


def _sort_again(s: State) -> None:
    """Some keys change while a request waits."""
    run = s.run
    if queue.is_empty(s):
        return
    if run.order == state.MULTIFACTOR:
        shares.rank_again(s)
    if run.order == ASK or run.backfill_order == ASK:
        for i in range(ask(s, state.KEYS, 0)):  # it lists those whose keys have changed
            queue.reorder(s, s.lists[LISTED, i])


def make_room(s: State, number: int) -> bool:
    """Place a request on the lowest machines where the most dispensable victims suffice, and evict.

    False if there are none, or if it may not start yet.
    """
    run, request = s.run, s.requests[number]
    rule = ASK if run.place == ASK else state.FIRST_FIT
    if run.preempt == BY_PRIORITY:
        count = _list_lower_priorities(s, request, rule)
    else:
        count = _list_until_it_fits(s, number, rule)
    if not count or not model.may_start(run):
        return False
    _spare_those_that_do_not_help(s, request, 0, count, 1)
    if run.preempt != BY_PRIORITY or run.gpu_unit:  # a later, larger victim may suffice alone
        _spare_those_that_do_not_help(s, request, count - 1, -1, -1)
    for i in range(count):
        if s.lists[LISTED, i] != NONE:
            model.evict(s, s.lists[LISTED, i], 0.0, run.preempt == BY_ORDER)
    return True


def _list_lower_priorities(s: State, request: Record, rule: int) -> int:
    """Those on the request's machines: the lowest first, and among equals the latest to start."""
    run, level = s.run, 1
    while level <= s.tasks[request.task].level and not rooms.place(s, request, FREE + level, rule):
        level += 1
    if level > s.tasks[request.task].level:
        return 0
    run.mark += 1
    for i in range(request.first, request.end):
        neighbour = s.machines[s.instances[i].machine].newest
        while neighbour != NONE:
            other = s.requests[s.instances[neighbour].request]
            if s.tasks[other.task].level < level and other.mark != run.mark:
                key = float(s.tasks[other.task].level), -float(other.serial), 0.0, 0.0
                other.mark = run.mark
                push(s, SORTER, key, s.instances[neighbour].request)
            neighbour = s.instances[neighbour].older
    return list_sorted(s)


def _list_until_it_fits(s: State, number: int, rule: int) -> int:
    """Those that come later in the order, or that a function names. Equals go together."""
    run, request, count = s.run, s.requests[number], 0
    if run.preempt == BY_ORDER:
        priority, key, _, _ = work.rank(s, request, False)
        for slot in range(s.heaps[TIMERS].count):
            other = s.requests[member(s, TIMERS, slot)]
            a, b, _, _ = work.rank(s, other, False)
            if a > priority or (a == priority and b > key and other.start < run.now):
                push(s, SORTER, (-a, -b, -float(other.serial), 0.0), member(s, TIMERS, slot))
    elif request.stopped != run.now:  # or a victim could take its revenge for ever
        for i in range(ask(s, state.VICTIMS, number)):
            push(s, SORTER, (float(i), 0.0, 0.0, 0.0), s.lists[LISTED, i])
    if s.heaps[SORTER].count:
        rooms.set_to_lesser(s, SCRATCH, FREE, FREE)
    while s.heaps[SORTER].count:
        equals = top(s, SORTER).a, top(s, SORTER).b
        while s.heaps[SORTER].count and (top(s, SORTER).a, top(s, SORTER).b) == equals:
            s.lists[LISTED, count] = remove(s, SORTER, 0)
            rooms.shift(s, SCRATCH, s.requests[s.lists[LISTED, count]], 1.0)
            count += 1
        if rooms.place(s, request, SCRATCH, rule):
            s.heaps[SORTER].count = 0
            return count
    return 0


def _spare_those_that_do_not_help(
    s: State, request: Record, first: int, end: int, step: int
) -> None:
    """Strike from the list each victim that, in its turn, holds nothing of what is lacking."""
    victims = s.lists[LISTED]
    rooms.shift(s, FREE, request, -1.0)
    for i in range(first, end, step):
        if victims[i] != NONE and _helps(s, s.requests[victims[i]]):
            rooms.shift(s, FREE, s.requests[victims[i]], 1.0)
        else:
            victims[i] = NONE
    for i in range(first, end, step):
        if victims[i] != NONE:
            rooms.shift(s, FREE, s.requests[victims[i]], -1.0)
    rooms.shift(s, FREE, request, 1.0)


def _helps(s: State, victim: Record) -> bool:
    helps = False
    for i in range(victim.first, victim.end):
        free = s.rooms[FREE, rooms.leaf(s, s.instances[i].machine)]
        for resource in range(s.weights.shape[1]):
            helps |= free[resource] < 0 and s.demand[s.instances[i].task, resource] > 0
    return helps
