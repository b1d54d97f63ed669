"""Reservations for EASY and conservative backfilling, on any number of machines.

Both go by estimates, and neither knows when a machine will fail or return.
"""

import numpy as np

from trace_lib.sim.engine import model, queue, rooms, state, work
from trace_lib.sim.engine.heap import KINDS, SORTER, TIMERS, list_sorted, member, push, remove, top
from trace_lib.sim.engine.rooms import FREE, SCRATCH
from trace_lib.sim.engine.state import HEADS, LISTED, NONE, STEPS_BY_TIME, Record, State, ask

MOST_RESERVATIONS = 20_000  # a conservative pass costs their square, and cannot be interrupted
_SURPRISES = 1 << state.FAIL | 1 << state.OUTAGE | 1 << state.OVERRUN
_RELEASES = 1 << state.FINISH | 1 << state.KILL


def place_around_heads(s: State, request: Record) -> bool:
    """EASY: place a request that fits now so that it ends before each reservation, or fits beside.

    The i-th head's room has what is spare when that head starts.
    """
    run, outlasts = s.run, False
    end = run.now + work.expected_run(s, request)
    while run.reserved < run.heads:  # only now, since in most passes nothing fits at all
        _reserve_for_head(s)
    for i in range(run.heads):
        if end > s.lanes[s.lists[HEADS, i]].start:
            rooms.set_to_lesser(s, SCRATCH, SCRATCH if outlasts else FREE, FREE + run.levels + i)
            outlasts = True
    if not outlasts:
        return True
    fits = rooms.place(s, request, SCRATCH, run.place) and _holds_as_placed(s, FREE, request)
    for i in range(run.heads):
        if fits and end > s.lanes[s.lists[HEADS, i]].start:
            fits = _holds_as_placed(s, FREE + run.levels + i, request)
    if not fits:
        return False
    for i in range(run.heads):
        if end > s.lanes[s.lists[HEADS, i]].start:
            rooms.shift(s, FREE + run.levels + i, request, -1.0)
    return True


def _holds_as_placed(s: State, room: int, request: Record) -> bool:
    """What is free in two rooms may still be too little for several fractions of GPUs.

    A GPU that is shared in one room costs the other an unused one, for each fraction anew.
    """
    return not s.run.gpu_unit or rooms.place(s, request, room, state.PLANNED)


def _reserve_for_head(s: State) -> None:
    """Find when the next head is expected to fit without delaying the heads before it."""
    run, lane = s.run, s.lanes[s.lists[HEADS, s.run.reserved]]
    head, room = s.requests[lane.head], FREE + run.levels + run.reserved
    length, lane.start = work.expected_run(s, head), np.inf
    rooms.set_to_lesser(s, room, FREE, FREE)
    _sort_by_expected_end(s)
    for i in range(run.reserved):
        earlier = s.lanes[s.lists[HEADS, i]]
        if earlier.start < np.inf:
            overlaps_from = np.nextafter(earlier.start - length, np.inf)
            push(s, SORTER, (overlaps_from, -1.0, 0.0, 0.0), earlier.head)
            push(s, SORTER, (earlier.end, 1.0, 0.0, 0.0), earlier.head)
    lacking = 1  # instances; if each needs a machine of its own, as many must be given back first
    while s.heaps[SORTER].count and lane.start == np.inf:
        time = top(s, SORTER).a
        while s.heaps[SORTER].count and top(s, SORTER).a == time:
            sign, other = top(s, SORTER).b, s.requests[remove(s, SORTER, 0)]
            rooms.shift(s, room, other, sign)
            lacking -= other.end - other.first if sign > 0 else 0
        if lacking <= 0 and rooms.place(s, head, room, run.place):
            lane.start, lane.end = time, time + length
            rooms.shift(s, room, head, -1.0)
        elif lacking <= 0:
            lacking = run.lacking if s.tasks[head.task].spread else 1
    s.heaps[SORTER].count = 0
    for i in range(run.reserved):  # a head that starts later is guarded by its own room
        earlier = s.lanes[s.lists[HEADS, i]]
        if earlier.start - length < lane.start < earlier.start < np.inf:
            rooms.shift(s, room, s.requests[earlier.head], 1.0)
    narrow_to_free(s, room)
    run.reserved += 1


def narrow_to_free(s: State, room: int) -> None:
    """This spares tries that would fail, but would lose count of which GPUs are to be shared."""
    if not s.run.gpu_unit:
        rooms.set_to_lesser(s, room, room, FREE)


def _sort_by_expected_end(s: State) -> None:
    for slot in range(s.heaps[TIMERS].count):
        number = member(s, TIMERS, slot)
        push(s, SORTER, (s.requests[number].expected_end, 1.0, 0.0, 0.0), number)


def serve_conservatively(s: State) -> None:
    """Each request reserves, on arrival, the earliest time that delays no other.

    When something ends, each in turn moves up as far as it can. After a failure, an outage or an
    outlived estimate the promises may be impossible, so all are made again in the queue's order.
    """
    run, waiting, count = s.run, s.lists[LISTED], _list_waiting(s)
    earliest, latest = np.inf, -np.inf
    for i in range(count):
        promised = s.requests[waiting[i]].promised
        earliest, latest = min(earliest, promised), max(latest, promised)
    for i in range(count if run.happened & _SURPRISES or earliest < run.now else 0):
        latest = s.requests[waiting[i]].promised = np.inf
    if run.happened & (_SURPRISES | _RELEASES) or earliest < run.now:
        run.steps = 0
    if latest == np.inf or (count and run.happened & _RELEASES):
        if not run.steps:
            _chart(s, count)
        if run.happened & _RELEASES:
            _move_up(s, count)
        for i in range(count):
            if s.requests[waiting[i]].promised == np.inf:
                _promise(s, s.requests[waiting[i]])
    run.wake = np.inf
    for i in range(0 if run.failed else count):
        request = s.requests[waiting[i]]
        if request.promised > run.now:  # what it waited for may have moved, and left no event
            run.wake = min(run.wake, request.promised)
        elif rooms.place(s, request, FREE, state.PLANNED):
            if not model.may_start(run):
                return
            request.promised = np.inf
            model.start(s, waiting[i])


def _move_up(s: State, count: int) -> None:
    reorders = len(s.keys) > 1  # by a backfill order
    for i in range(count if reorders else 0):
        push(s, SORTER, work.rank(s, s.requests[s.lists[LISTED, i]], True), s.lists[LISTED, i])
    for i in range(count):
        request = s.requests[remove(s, SORTER, 0) if reorders else s.lists[LISTED, i]]
        if request.promised < np.inf:
            _occupy(s, request, 1.0)
            _promise(s, request)


def _list_waiting(s: State) -> int:
    kind = queue.next_kind(s, NONE)
    while kind != NONE:
        for slot in range(s.heaps[KINDS + kind].count):
            number = member(s, KINDS + kind, slot)
            push(s, SORTER, work.rank(s, s.requests[number], False), number)
        kind = queue.next_kind(s, kind)
    count = list_sorted(s)
    if count > MOST_RESERVATIONS:
        ask(s, state.TOO_CROWDED, count)
        return 0
    return count


def _chart(s: State, count: int) -> None:
    """Make the profile: step i is a room that is expected to be free from `times[i]` on."""
    run = s.run
    run.steps, s.times[0], s.lists[STEPS_BY_TIME, 0] = 1, run.now, FREE + 1
    rooms.set_to_lesser(s, FREE + 1, FREE, FREE)
    _sort_by_expected_end(s)
    while s.heaps[SORTER].count:
        room = s.lists[STEPS_BY_TIME, _split(s, top(s, SORTER).a)]
        rooms.shift(s, room, s.requests[remove(s, SORTER, 0)], 1.0)
    for i in range(count):
        _occupy(s, s.requests[s.lists[LISTED, i]], -1.0)


def _promise(s: State, request: Record) -> None:
    """Reserve the first time from which a request has room for the whole of its estimate.

    Placing a gang anew can miss the packing that it was promised, and then it keeps that one.
    """
    run, steps, row = s.run, s.lists[STEPS_BY_TIME], s.instances[request.first].task
    length, found = work.expected_run(s, request), False
    first = last = 0 if s.times[0] == run.now else _split(s, run.now)
    while last < run.steps and s.times[first] <= request.promised and not (found or run.failed):
        if not rooms.holds(s, steps[last], 1, s.demand[row]):
            first = last + 1
        elif last + 1 == run.steps or s.times[last + 1] >= s.times[first] + length:
            found = _place_throughout(s, request, first, last)
            if found:
                request.promised = s.times[first]
            first, last = first + 1, first
        last += 1
    for i in range(request.first, request.end):
        instance = s.instances[i]
        if found:
            instance.promised_machine, instance.promised_card = instance.machine, instance.card
        instance.machine, instance.card = instance.promised_machine, instance.promised_card
    run.work += run.steps
    _occupy(s, request, -1.0)


def _place_throughout(s: State, request: Record, first: int, last: int) -> bool:
    """Place a request in all of these steps, each of which holds its first instance."""
    run, steps = s.run, s.lists[STEPS_BY_TIME]
    if len(s.machines) == request.end - request.first == 1 and not run.gpu_unit:
        return rooms.place(s, request, steps[first], run.place)  # there is no choice to make
    for step in range(first, last + 1):
        rooms.set_to_lesser(s, SCRATCH, steps[step], SCRATCH if step > first else steps[step])
    run.work += (last - first) * len(s.machines)
    fits = rooms.place(s, request, SCRATCH, run.place)
    for step in range(first, last + 1):
        fits = fits and _holds_as_placed(s, steps[step], request)
    return fits


def _occupy(s: State, request: Record, sign: float) -> None:
    if request.promised < np.inf:
        end = request.promised + work.expected_run(s, request)
        end, step = max(end, np.nextafter(request.promised, np.inf)), _split(s, request.promised)
        while step < s.run.steps and s.times[step] < end:
            if step + 1 == s.run.steps or s.times[step + 1] > end:
                _split(s, end)
            rooms.shift(s, s.lists[STEPS_BY_TIME, step], request, sign)
            step += 1


def _split(s: State, time: float) -> int:
    """The step that begins at this time, made if need be."""
    run, steps, step, later = s.run, s.lists[STEPS_BY_TIME], 0, s.run.steps
    while later - step > 1:
        middle = (step + later) // 2
        step, later = (step, middle) if s.times[middle] > time else (middle, later)
    if s.times[step] >= time:
        return int(step)
    if run.steps == len(s.times):
        ask(s, state.TOO_CROWDED, run.steps)
        return int(step)
    for moved in range(run.steps, step + 1, -1):
        s.times[moved], steps[moved] = s.times[moved - 1], steps[moved - 1]
    s.times[step + 1], steps[step + 1] = time, FREE + 1 + run.steps
    rooms.set_to_lesser(s, steps[step + 1], steps[step], steps[step])
    run.steps += 1
    return int(step + 1)
