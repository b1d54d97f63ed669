"""Room on the machines, and where a request fits.

A room is a tree over the machines, in which a node holds its children's maxima, so that a search
skips what is full. Node n has the children 2n and 2n + 1. A machine that is down holds -1.

The first columns are the resources. On a large cluster the next hold the scarcest resource under
a few mixes of weights, which rules out a subtree in which some machines lack CPU and the others
memory. For best and worst fit, one more holds the score, so that a node knows its best machine.
If tasks share GPUs, the last columns hold a machine's unused GPUs and then minus what is
taken of each shared one. Its GPU column is then the largest demand that fits.
"""

import numpy as np

from trace_lib.sim.engine import state
from trace_lib.sim.engine.state import ASK, GIVEN, NONE, PLANNED, Array, Record, State, ask, uniform

# Room FREE + k is what evicting the k lowest priorities would free. Rooms for plans follow those.
CAPACITY, SCRATCH, FREE = range(3)
# The rows of `State.weights`: the cluster's total, one over the largest machine's for what
# counts in a score, the weighted demand that ALIGNED aims at, and the mixes.
TOTAL, SCORED, AIM, MIXES = range(4)

_RANDOM_TRIES = 16
_SCANNED = 8  # so few machines are tried one by one
_EVERYTHING = 2.0**50  # more than any machine has, and small enough to add exactly


def leaf(s: State, machine: int) -> int:
    return int(s.rooms.shape[1] // 2 + machine)


def holds(s: State, room: int, node: int, amounts: Array) -> bool:
    enough, rooms = True, s.rooms
    for column in range(s.demand.shape[1]):
        enough &= rooms[room, node, column] >= amounts[column]
    return enough


def place(s: State, request: Record, room: int, rule: int) -> bool:
    """Give each of a waiting request's instances a machine in this room, if all find one."""
    run, placed = s.run, request.first
    while placed < request.end and _place_one(s, placed, room, rule):
        if request.end - request.first == 1:
            return True
        _set_aside(s, room, s.instances[placed], -1.0)
        placed += 1
    for i in range(request.first, placed):
        _set_aside(s, room, s.instances[i], 1.0)
    run.lacking = request.end - placed
    return bool(placed == request.end)


def _place_one(s: State, i: int, room: int, rule: int) -> bool:
    run, instance = s.run, s.instances[i]
    amounts, allowed = s.demand[instance.task], s.tasks[instance.task].allowed
    if rule == state.ALIGNED:
        for resource in range(s.weights.shape[1]):
            s.weights[AIM, resource] = amounts[resource] * s.weights[SCORED, resource]
    planned = instance.card if rule == PLANNED else NONE
    machine = instance.machine if rule >= GIVEN else find(s, room, amounts, allowed, rule)
    if machine != NONE and rule == ASK:
        run.room = room
        machine = ask(s, state.PLACE, i)
    if machine == NONE:
        return False
    instance.machine, instance.card, node = machine, NONE, leaf(s, machine)
    if rule in (ASK, GIVEN, PLANNED) and not takes(s, room, node, amounts, allowed):
        run.misfit = i
        if rule == ASK:
            ask(s, state.MISFIT, i)
        return False
    if 0 < amounts[run.gpu] < run.gpu_unit:
        instance.card = _device_for(s, room, node, amounts[run.gpu], planned)
        return bool(instance.card != NONE)
    return True


def find(s: State, room: int, amounts: Array, allowed: int, rule: int) -> int:
    """The machine that the rule prefers among those that hold the amounts, or NONE."""
    run, leaves = s.run, leaf(s, 0)
    for _ in range(_RANDOM_TRIES if rule == state.RANDOM else 0):
        machine = int(uniform(run) * len(s.machines))
        if takes(s, room, leaves + machine, amounts, allowed):
            return machine
    best, highest, node = NONE, -np.inf, 1 if leaves > _SCANNED else leaves
    while node:
        if takes(s, room, node, amounts, allowed):
            merit = np.inf if rule <= state.FIRST_FIT else score(s, room, node, rule)
            if merit > highest and node < leaves:
                node *= 2
                continue
            if merit > highest:  # so ties go to the lowest machine
                best, highest = node - leaves, merit
            if highest == np.inf:
                break
        scanned = node + 1 if node + 1 < leaves + len(s.machines) else 0
        node = past(node) if leaves > _SCANNED else scanned
    run.score = highest
    return best


def has_seats(s: State, room: int, amounts: Array, allowed: int, count: float) -> bool:
    """False if the room cannot hold so many instances of these amounts, by counting alone."""
    node = 1
    while node and count > 0:
        if takes(s, room, node, amounts, allowed):
            if node < leaf(s, 0):
                node *= 2
                continue
            seats = count
            for resource in range(s.weights.shape[1] if count > 1 and not s.run.gpu_unit else 0):
                if amounts[resource]:
                    seats = min(seats, np.floor(s.rooms[room, node, resource] / amounts[resource]))
            count -= seats
        node = past(node)
    return count <= 0


def takes(s: State, room: int, node: int, amounts: Array, allowed: int) -> bool:
    return holds(s, room, node, amounts) and (allowed == 0 or bool(s.allowed[allowed, node]))


def score(s: State, room: int, node: int, rule: int) -> float:
    """A machine's merit, or no less than that of any machine below a node."""
    if node < leaf(s, 0) and s.run.scores and rule == s.run.place and room == FREE:
        return float(s.rooms[room, node, s.run.scores])
    if node < leaf(s, 0) and rule != state.WORST_FIT and rule != state.ALIGNED:
        return np.inf
    if rule == state.LAST_FIT or rule == state.RANDOM:
        return float(node) if rule == state.LAST_FIT else uniform(s.run)
    total = 0.0
    for resource in range(s.weights.shape[1]):
        share = s.rooms[room, node, resource] * s.weights[SCORED, resource]
        total += share * s.weights[AIM, resource] if rule == state.ALIGNED else share
    return -total if rule == state.BEST_FIT else total


def past(node: int) -> int:
    """The next node of a walk from left to right that skips this one's subtree; 0 at the end."""
    while node & 1:
        node >>= 1
    return node + 1 if node else 0


def shift(s: State, room: int, request: Record, sign: float) -> None:
    """Take (-1) or give back (+1) a request's amounts on its machines."""
    for i in range(request.first, request.end):
        change(s, room, s.instances[i], sign)


def change(s: State, room: int, instance: Record, sign: float) -> None:
    node, amounts = leaf(s, instance.machine), s.demand[instance.task]
    free, resources = s.rooms[room, node], s.weights.shape[1]
    for resource in range(resources):
        free[resource] += sign * amounts[resource]
    if s.run.gpu_unit:
        _change_devices(s, free, instance.card, sign * amounts[s.run.gpu])
    if s.run.scores:
        free[s.run.scores] = score(s, room, node, s.run.place)
    for mix in range(len(s.weights) - MIXES):
        scarcest = np.inf
        for resource in range(resources):
            scarcest = min(scarcest, free[resource] * s.weights[MIXES + mix, resource])
        free[resources + mix] = scarcest
    refresh(s, room, node)


def _set_aside(s: State, room: int, instance: Record, sign: float) -> None:
    """Keep a gang's other instances off this one's amounts or, if it is spread, its machine."""
    if s.tasks[instance.task].spread:
        s.rooms[room, leaf(s, instance.machine), 0] += sign * _EVERYTHING
        refresh(s, room, leaf(s, instance.machine))
    else:
        change(s, room, instance, sign)


def refresh(s: State, room: int, node: int) -> None:
    """Bring the nodes above a machine up to date."""
    rooms, changed = s.rooms, True
    while changed and node > 1:
        node, changed = node >> 1, False
        for column in range(s.demand.shape[1]):
            most = max(rooms[room, 2 * node, column], rooms[room, 2 * node + 1, column])
            changed |= most != rooms[room, node, column]
            rooms[room, node, column] = most


def set_to_lesser(s: State, room: int, one: int, other: int) -> None:
    """What is free in both rooms."""
    rooms, unused, unit, gpu = s.rooms, s.demand.shape[1], s.run.gpu_unit, s.run.gpu
    for node in range(1, rooms.shape[1]):
        free, a, b = rooms[room, node], rooms[one, node], rooms[other, node]
        for column in range(len(free) - 1, unused, -1):
            # Where no GPU is unused, one that is not shared is taken whole.
            whole = (not a[column] and a[unused] < unit) or (not b[column] and b[unused] < unit)
            least = min(a[column], b[column])
            free[column] = min(least, -unit) if least and whole else least
        for column in range(min(unused + 1, len(free))):
            free[column] = min(a[column], b[column])
        if unit and node >= leaf(s, 0):
            free[gpu] = min(free[gpu], _largest_gpu_demand(s, free))


def _device_for(s: State, room: int, node: int, fraction: float, planned: int) -> int:
    """The planned GPU if there is one, or else the fullest that has room."""
    free, unused, unit, best = s.rooms[room, node], s.demand.shape[1], s.run.gpu_unit, NONE
    for column in range(unused + 1, len(free)):
        fits = unit + free[column] >= fraction if free[column] else free[unused] >= unit
        if column - unused - 1 == planned:
            return planned if fits else NONE
        if fits and (best == NONE or free[column] < free[unused + 1 + best]):
            best = column - unused - 1
    return best


def _change_devices(s: State, free: Array, device: int, amount: float) -> None:
    unused, unit = s.demand.shape[1], s.run.gpu_unit
    if device == NONE:
        free[unused] += amount
    else:
        was_unused = free[unused + 1 + device] == 0
        free[unused + 1 + device] += amount
        free[unused] += unit * (int(free[unused + 1 + device] == 0) - int(was_unused))
    free[s.run.gpu] = _largest_gpu_demand(s, free)


def _largest_gpu_demand(s: State, free: Array) -> float:
    unused, unit = s.demand.shape[1], s.run.gpu_unit
    largest, overfull = free[unused], free[unused] < 0
    for column in range(unused + 1, len(free)):
        if free[column]:
            largest, overfull = max(largest, unit + free[column]), overfull or free[column] < -unit
    return -1.0 if overfull else float(largest)
