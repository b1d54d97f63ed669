"""Choosing the victims that make room for a request."""

from trace_lib.sim.engine import model, rooms, state, work
from trace_lib.sim.engine.heap import SORTER, TIMERS, member, push, remove, top
from trace_lib.sim.engine.jit import jit
from trace_lib.sim.engine.rooms import FREE, SCRATCH
from trace_lib.sim.engine.state import ASK, BY_ORDER, BY_PRIORITY, LISTED, NONE, Record, State, ask


@jit
def make_room(s: State, number: int) -> bool:
    """Place a request on the lowest machines where the most dispensable victims suffice, and evict.

    False if there are none, or if it may not start yet.
    """
    run, request = s.run[0], s.requests[number]
    rule = ASK if run.place == ASK else state.FIRST_FIT
    if run.preempt == BY_PRIORITY:
        count = _list_lower_priorities(s, request, rule)
    else:
        count = _list_until_it_fits(s, number, rule)
    if not count or not model.may_start(s, request):
        return False
    _spare_those_that_do_not_help(s, request, 0, count, 1)
    if run.preempt != BY_PRIORITY or run.gpu_unit:  # a later, larger victim may suffice alone
        _spare_those_that_do_not_help(s, request, count - 1, -1, -1)
    for i in range(count):
        if s.lists[LISTED, i] != NONE:
            model.evict(s, s.lists[LISTED, i], 0.0, run.preempt == BY_ORDER)
    return True


@jit
def _list_lower_priorities(s: State, request: Record, rule: int) -> int:
    """Those on the request's machines: the lowest first, and among equals the latest to start."""
    run, level = s.run[0], 1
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
    count: int = s.heaps[SORTER].count
    for i in range(count):
        s.lists[LISTED, i] = remove(s, SORTER, 0)
    return count


@jit
def _list_until_it_fits(s: State, number: int, rule: int) -> int:
    """Those that come later in the order, or that a function names. Equals go together."""
    run, request, count = s.run[0], s.requests[number], 0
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


@jit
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


@jit
def _helps(s: State, victim: Record) -> bool:
    helps = False
    for i in range(victim.first, victim.end):
        free = s.rooms[FREE, rooms.leaf(s, s.instances[i].machine)]
        for resource in range(s.weights.shape[1]):
            helps |= free[resource] < 0 and s.demand[s.instances[i].task, resource] > 0
    return helps
