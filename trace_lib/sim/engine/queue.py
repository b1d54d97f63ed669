"""The queue: a heap for each kind of request, under a tree whose neighbours are alike.

Requests of one kind need the same, so if the first cannot start, none can. A node of the tree has
the best key below it and the least that anything below it needs, so a search skips what cannot
fit. A kind that fitted nowhere is *stale*: only a machine that was freed since can take it.
Most requests start as they arrive, so the latest *newcomer* enters the tree only once it must.
"""

import numpy as np

from trace_lib.sim.engine import rooms, state, work
from trace_lib.sim.engine.heap import KINDS, push, remove, top
from trace_lib.sim.engine.rooms import AIM, FREE, SCORED, find, has_seats
from trace_lib.sim.engine.state import CLOSED, FREED, NONE, STACK, Array, Key, State

# The columns of `State.least` that follow those of a demand. The LEVEL is negated, as is the demand
# that follows for ALIGNED.
RUN_TIME, SIZE, STALE, LEVEL, LARGEST = range(5)
_FEW_MACHINES = 16


def add(s: State, number: int) -> None:
    request = s.requests[number]
    kind, (priority, key, row, turn) = s.tasks[request.task].kind, work.rank(s, request, False)
    moves = s.run.order >= state.DOMINANT_SHARE  # such keys move together within a kind
    push(s, KINDS + kind, (priority, 0.0 if moves else key, row, turn), number)
    if s.run.defers and s.heaps[KINDS + kind].count == 1:
        _admit_newcomer(s)
        s.run.newcomer = kind
    elif s.slots[number] == 0:
        update(s, kind)


def _admit_newcomer(s: State) -> None:
    if s.run.newcomer != NONE:
        update(s, s.run.newcomer)


def take(s: State, number: int) -> None:
    kind = s.tasks[s.requests[number].task].kind
    remove(s, KINDS + kind, s.slots[number])
    s.heaps[KINDS + kind].stale &= s.heaps[KINDS + kind].count > 0
    if kind == s.run.newcomer and not s.heaps[KINDS + kind].count:
        s.run.newcomer = NONE
    else:
        update(s, kind)


def reorder(s: State, number: int) -> None:
    """Move a request whose keys have changed."""
    kind = s.tasks[s.requests[number].task].kind
    remove(s, KINDS + kind, s.slots[number])
    push(s, KINDS + kind, work.rank(s, s.requests[number], False), number)
    update(s, kind)


def is_empty(s: State) -> bool:
    return bool(s.keys[0, 1, 0] == np.inf and s.run.newcomer == NONE)


def next_kind(s: State, kind: int) -> int:
    """The next kind after this one, or after NONE, of which anything waits."""
    leaves = len(s.least) // 2
    node = 1 if kind == NONE else rooms.past(leaves + kind)
    while node and (node < leaves or s.keys[0, node, 0] == np.inf):
        node = rooms.past(node) if s.keys[0, node, 0] == np.inf else 2 * node
    return node - leaves if node else NONE


def best_with_a_chance(s: State) -> int:
    """The best request that is worth a try, or NONE."""
    run, leaves, stack = s.run, len(s.least) // 2, s.lists[STACK]
    keys = s.keys[len(s.keys) - 1 if run.heads else 0]
    if keys[1, 0] == np.inf or not has_a_chance(s, 1):
        return NONE if run.newcomer == NONE else int(top(s, KINDS + run.newcomer).request)
    _admit_newcomer(s)
    first = s.tasks[int(keys[1, 2])].kind
    alone = run.pair_rule != NONE and _past_only_children(keys, 1) >= leaves
    if (run.pair_rule == NONE or alone) and has_a_chance(s, leaves + first):
        return int(top(s, KINDS + first).request)
    chosen, best, stack[0], depth = NONE, (np.inf, -np.inf, 0.0, 0.0), 1, 1
    while depth:
        depth -= 1
        node = _past_only_children(keys, stack[depth])
        run.work += 1
        key = (keys[node, 0], keys[node, 1], keys[node, 2], 0.0)
        if run.pair_rule != NONE:
            key = _pair_key(s, node, best)
        if key >= best or not (run.pair_rule != NONE or has_a_chance(s, node)):
            continue
        if node >= leaves:
            chosen, best = node - leaves, key
            continue
        # The later kinds are the larger, and so have the higher scores.
        better = 2 * node + (run.pair_rule == state.ALIGNED or keys[2 * node, 2] != keys[node, 2])
        stack[depth], stack[depth + 1] = better ^ 1, better
        depth += 2
    return NONE if chosen == NONE else top(s, KINDS + chosen).request


def _past_only_children(keys: Array, node: int) -> int:
    """An only child is as its parent, so a short queue in a deep tree needs few tests."""
    while 2 * node < len(keys) and max(keys[2 * node, 0], keys[2 * node + 1, 0]) == np.inf:
        node = 2 * node + (keys[2 * node, 0] == np.inf)
    return node


def has_a_chance(s: State, node: int) -> bool:
    """False if nothing below the node can start, and it has no reservation to make."""
    run, needs, allowed, columns = s.run, s.least[node], s.common[node, 1], s.demand.shape[1]
    if run.backfill != state.GREEDY:
        lane = s.common[node, 0]
        if lane == NONE or s.lanes[lane].head == NONE:
            return True
        end, size = run.now + needs[columns + RUN_TIME], needs[columns + SIZE]
        fits = run.backfill == state.EASY and has_seats(s, FREE, needs, allowed, size)
        for i in range(run.reserved):
            if fits and end > s.lanes[s.lists[state.HEADS, i]].start:
                fits = has_seats(s, FREE + run.levels + i, needs, allowed, size)
        return bool(fits)
    if not needs[columns + STALE] or run.preempt in (state.BY_ORDER, state.ASK):
        return True
    room = _room_of(s, node)
    if run.freed > _FEW_MACHINES:
        return has_seats(s, room, needs, allowed, 1.0)
    for i in range(run.freed):
        if rooms.holds(s, room, rooms.leaf(s, s.lists[FREED, i]), needs):
            return True
    return False


def _pair_key(s: State, node: int, best: Key) -> Key:
    """Where the machine's score chooses the request: the best that any below the node can do."""
    run, needs, room, key = s.run, s.least[node], _room_of(s, node), s.keys[0, node]
    for resource in range(s.weights.shape[1] if run.pair_rule == state.ALIGNED else 0):
        largest = -needs[s.demand.shape[1] + LARGEST + resource]
        s.weights[AIM, resource] = largest * s.weights[SCORED, resource]
    if (key[0], -rooms.score(s, room, 1, run.pair_rule), 0.0, key[2]) >= best:
        return best
    if not has_a_chance(s, node):
        return best
    allowed = s.common[node, 1]
    if node >= len(s.least) // 2:  # a gang is scored by its first instance
        row = s.instances[s.requests[top(s, KINDS + node - len(s.least) // 2).request].first].task
        needs, allowed = s.demand[row], s.tasks[row].allowed
    machine = find(s, room, needs, allowed, run.pair_rule)
    if machine == NONE and node >= len(s.least) // 2:
        mark_stale(s, node - len(s.least) // 2)
    return best if machine == NONE else (key[0], -run.score, float(machine), key[2])


def _room_of(s: State, node: int) -> int:
    """What the highest priority below a node could have, by evicting."""
    return FREE - int(s.least[node, s.demand.shape[1] + LEVEL])


def pass_over(s: State, kind: int, lacks_room: bool) -> None:
    """Leave a kind out for the rest of this pass."""
    run, heap = s.run, s.heaps[KINDS + kind]
    if lacks_room and run.backfill == state.GREEDY:
        mark_stale(s, kind)
    if lacks_room and not has_a_chance(s, len(s.least) // 2 + kind):
        return
    heap.closed, heap.stale = True, heap.stale and lacks_room
    s.lists[CLOSED, run.closed] = kind
    run.closed += 1
    update(s, kind)


def mark_stale(s: State, kind: int) -> None:
    if not s.heaps[KINDS + kind].stale:
        s.heaps[KINDS + kind].stale = True
        update(s, kind)


def end_pass(s: State) -> None:
    reopen(s)
    if not s.run.interrupted:  # nothing that waits fits anywhere
        s.run.freed = 0


def reopen(s: State) -> None:
    run = s.run
    for i in range(run.closed):
        s.heaps[KINDS + s.lists[CLOSED, i]].closed = False
        update(s, s.lists[CLOSED, i])
    run.closed = 0


def note_freed(s: State, machine: int) -> None:
    run, slot = s.run, s.machines[machine].freed_slot
    if slot >= run.freed or s.lists[FREED, slot] != machine:
        s.machines[machine].freed_slot, s.lists[FREED, run.freed] = run.freed, machine
        run.freed += 1


def update(s: State, kind: int) -> None:
    """Bring the tree up to date with a kind's first request."""
    keys, least, node = s.keys, s.least, len(s.least) // 2 + kind
    _describe(s, kind, node)
    if kind == s.run.newcomer:
        s.run.newcomer = NONE
    changed = True
    while changed and node > 1:
        node, changed = node >> 1, False
        for order in range(len(keys)):
            left, right = keys[order, 2 * node], keys[order, 2 * node + 1]
            better = right if (right[0], right[1], right[2]) < (left[0], left[1], left[2]) else left
            for part in range(3):
                changed |= better[part] != keys[order, node, part]
                keys[order, node, part] = better[part]
        for column in range(least.shape[1]):
            lower = min(least[2 * node, column], least[2 * node + 1, column])
            changed |= lower != least[node, column]
            least[node, column] = lower


def _describe(s: State, kind: int, node: int) -> None:
    heap, needs, columns = s.heaps[KINDS + kind], s.least[node], s.demand.shape[1]
    for column in range(len(needs)):
        needs[column] = np.inf
    if heap.closed or not heap.count:
        for order in range(len(s.keys)):
            s.keys[order, node, 0] = s.keys[order, node, 1] = s.keys[order, node, 2] = np.inf
        return
    request = s.requests[top(s, KINDS + kind).request]
    for order in range(len(s.keys)):
        key = s.keys[order, node]
        key[0], key[1], key[2], _ = work.rank(s, request, order > 0)
    for i in range(request.first, request.end):
        for column in range(columns):
            needs[column] = min(needs[column], s.demand[s.instances[i].task, column])
    needs[columns + STALE], needs[columns + SIZE] = heap.stale, request.end - request.first
    needs[columns + LEVEL] = -s.tasks[request.task].level
    if s.run.backfill == state.EASY:
        needs[columns + RUN_TIME] = work.expected_run(s, request)
    for resource in range(len(needs) - columns - LARGEST):
        needs[columns + LARGEST + resource] = -s.demand[s.instances[request.first].task, resource]
