"""The compiled loop of a learned policy: list the pairs that fit, score them, and start one.

The default features are ratios, which docs/learning.md defines. Each is a factor of the task times
one of the machine, so scoring all pairs costs little more than scoring the tasks. Stored policies
depend on the definitions: add a new set, and never change one.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trace_lib.sim.engine import model, queue, rooms, rules, state
from trace_lib.sim.engine.heap import KINDS, top
from trace_lib.sim.engine.jit import by_reference, entry_point
from trace_lib.sim.engine.rooms import FREE, TOTAL, leaf
from trace_lib.sim.engine.state import FIRST_FIT, NONE, Array, Record, State, record, uniform

# These keep a decision affordable with a long queue or a large cluster.
MOST_TASKS, MOST_MACHINES = 1024, 64
GO_ON, WAIT = -1, -2  # actions beside the number of a pair

TASK_FACTORS = (
    *("log_reach", "reach", "reach^4", "log_reach*pressure", "log_size", "log_waiting", "lean"),
    *("lean^2", "lean*queue_lean", "lean*queue_lean*reach", "lean*reach", "1"),
)
MACHINE_FACTORS = ("1", "free_lean", "surplus", "free")
_PRODUCTS = (
    *((factor, "1") for factor in TASK_FACTORS[:10]),
    *(("lean", "free_lean"), ("lean*queue_lean", "free_lean"), ("lean", "surplus")),
    *(("lean*queue_lean", "surplus"), ("lean*reach", "surplus"), ("lean", "free")),
    *(("1", "free"), ("reach", "free"), ("log_size", "free")),
)
FEATURES = {
    "evolution": tuple("*".join(name for name in pair if name != "1") for pair in _PRODUCTS),
    "deepjs": ("free_cpu", "free_memory", "cpu", "memory", "duration", "waiting"),
}
LAYERS = (6, 3, 9, 6, 1)  # DeepJS's network. The output has no bias, which a softmax would ignore.
WEIGHTS = sum((inputs + 1) * outputs for inputs, outputs in pairwise(LAYERS)) - 1
TINY = 1e-12

_OF_TASK = tuple(TASK_FACTORS.index(task) for task, _ in _PRODUCTS)
_OF_MACHINE = tuple(MACHINE_FACTORS.index(machine) for _, machine in _PRODUCTS)
_TASK_FACTORS, _MACHINE_FACTORS = len(TASK_FACTORS), len(MACHINE_FACTORS)
_SPREAD = 4.0  # most leans are within a quarter of 0, and a search likes features of one size

# `cpu` is the engine's column that the features take for the CPU, and the units are its and the
# memory's. The rest count the entries that are in use.
SETTINGS = record(f8="cpu_unit memory_unit", i8="cpu queued pairs decisions rows", b1="deepjs keep")
# What never changes about a task. Its demands are shares of the mean machine.
FACT = record(f8="cpu memory lean log_size estimate path log_path")
QUEUED = record(i8="task request waiting")
PAIR = record(i8="place machine")  # a place in the queue
DECISION = record(f8="now", i8="candidates action")


class Workspace(NamedTuple):
    settings: Record
    weights: Array  # for DeepJS, each layer's [outputs, inputs] matrix and then its biases
    center: Array  # its network sees (feature - center) / scale
    scale: Array
    facts: Array
    decisions: Array
    features: Array  # each decision's candidates in turn, if they are kept
    # The rest is written anew for each decision.
    queue: Array
    pairs: Array
    task_factors: Array  # by place in the queue
    machine_factors: Array
    scores: Array
    scratch: Array


def _play(arrays: State, workspace: Workspace, action: int, decisions: int) -> bool:
    """Take the action, and then make so many decisions by the weights. False if the run has ended.

    Without weights, stop at the next decision, with its candidates described.
    """
    s, w = by_reference(arrays), by_reference(workspace)
    now = w.settings
    while True:
        if action >= 0:
            _start(s, w.queue[w.pairs[action].place].request, w.pairs[action].machine)
        if not decisions or now.rows + len(w.pairs) > len(w.features):
            return True
        first = _next_decision(s, action == WAIT)
        if first == NONE or s.run.failed:
            return False
        _list_candidates(s, w, first)
        _describe(s, w)
        if not len(w.weights):
            return True
        action, entry = _draw(s, w) if now.deepjs else _highest_sum(w), w.decisions[now.decisions]
        entry.now, entry.candidates, entry.action = s.run.now, now.pairs, action
        now.decisions, now.rows = now.decisions + 1, now.rows + now.pairs * now.keep
        decisions = decisions - 1 if s.run.attempts < s.run.log_mark else 0


play = entry_point(_play, "the loop of learned policies")


def _next_decision(s: State, wait: bool) -> int:
    """Run until something may start, and return the first such request; NONE at the end."""
    run = s.run
    run.interrupted = wait
    while True:
        number = NONE if wait else queue.best_with_a_chance(s)
        if number != NONE and not _place(s, s.requests[number]):
            queue.pass_over(s, s.tasks[s.requests[number].task].kind, True)
            continue
        if number != NONE and model.may_start(run):
            queue.reopen(s)
            return number
        queue.end_pass(s)
        wait = run.interrupted = False
        if not model.advance(s):
            return NONE


def _place(s: State, request: Record) -> bool:
    """On the lowest machines, with the fewest priorities evicted."""
    level, most = 0, s.tasks[request.task].level
    while level <= most and not rooms.place(s, request, FREE + level, FIRST_FIT):
        level += 1
    return bool(level <= most)


def _list_candidates(s: State, w: Workspace, first: int) -> None:
    """There is always a pair. As under the rules, priority comes first and eviction last."""
    now, run, kind = w.settings, s.run, queue.next_kind(s, NONE)
    priority, now.queued, now.pairs = s.tasks[s.requests[first].task].priority, 0, 0
    while kind != NONE and now.queued < len(w.queue):
        number = top(s, KINDS + kind).request
        request, most = s.requests[number], now.pairs + MOST_MACHINES
        task, stale = s.tasks[request.task], s.heaps[KINDS + kind].stale
        _list_task(s, w.queue[now.queued], number)
        if task.priority >= priority and request.end - request.first > 1:
            if rooms.place(s, request, FREE, FIRST_FIT):  # a gang has one placement
                _list_pair(w, now.queued, s.instances[request.first].machine)
        elif task.priority >= priority:
            for slot in range(run.freed if stale else len(s.machines)):
                machine = s.lists[state.FREED, slot] if stale else slot
                if rooms.takes(s, FREE, leaf(s, machine), s.demand[request.task], task.allowed):
                    _list_pair(w, now.queued, machine)
                    if now.pairs == most:
                        break
        now.queued, kind = now.queued + 1, queue.next_kind(s, kind)
    if not now.pairs:  # what fits lies further back, or must evict
        place = 0
        while place < now.queued - 1 and w.queue[place].request != first:
            place += 1
        _list_task(s, w.queue[place], first)
        _place(s, s.requests[first])
        _list_pair(w, place, s.instances[s.requests[first].first].machine)


def _list_task(s: State, entry: Record, number: int) -> None:
    request, task = s.requests[number], s.tasks[s.requests[number].task]
    entry.task, entry.request = request.task, number
    entry.waiting = s.heaps[KINDS + task.kind].count * (request.end - request.first) + task.unmade


def _list_pair(w: Workspace, place: int, machine: int) -> None:
    pair = w.pairs[w.settings.pairs]
    pair.place, pair.machine = place, machine
    w.settings.pairs += 1


def _start(s: State, number: int, machine: int) -> None:
    request = s.requests[number]
    s.instances[request.first].machine = machine
    rule = state.GIVEN if request.end - request.first == 1 else FIRST_FIT
    fits = rooms.place(s, request, FREE, rule) or rules.make_room(s, number)
    if fits and model.may_start(s.run):
        model.start(s, number)


def _describe(s: State, w: Workspace) -> None:
    """Write the candidates' features, or only the factors if the features are not needed."""
    now, out = w.settings, w.features[w.settings.rows :]
    if not now.deepjs:
        _write_factors(s, w)
    for i in range(now.pairs if now.deepjs or now.keep else 0):
        place, machine = w.pairs[i].place, w.pairs[i].machine
        if now.deepjs:  # in the workload's own units
            free, row = s.rooms[FREE, leaf(s, machine)], w.queue[place].task
            out[i, 0], out[i, 1] = free[now.cpu] / now.cpu_unit, free[1] / now.memory_unit
            out[i, 2] = s.demand[row, now.cpu] / now.cpu_unit
            out[i, 3] = s.demand[row, 1] / now.memory_unit
            out[i, 4], out[i, 5] = w.facts[row].estimate, w.queue[place].waiting
            continue
        for j in range(len(_OF_TASK)):
            of_machine = w.machine_factors[machine, _OF_MACHINE[j]]
            out[i, j] = w.task_factors[place, _OF_TASK[j]] * of_machine


def _write_factors(s: State, w: Workspace) -> None:
    now, machines = w.settings, len(s.machines)
    cpu_work, memory_work, horizon = 0.0, 0.0, s.run.latest_end - s.run.now
    for place in range(now.queued):
        waiting, fact = w.queue[place].waiting, w.facts[w.queue[place].task]
        cpu_work += waiting * fact.estimate * fact.cpu
        memory_work += waiting * fact.estimate * fact.memory
        horizon = max(horizon, fact.path)
    drain = max(cpu_work, memory_work) / machines
    horizon = max(horizon, drain)
    log_horizon, per_horizon, pressure = np.log(horizon), 1 / horizon, drain / horizon
    queue_lean = _SPREAD * (memory_work - cpu_work) / max(memory_work + cpu_work, TINY)

    out = w.task_factors
    for i in range(w.pairs[0].place, w.pairs[now.pairs - 1].place + 1):
        fact = w.facts[w.queue[i].task]
        reach, log_reach = fact.path * per_horizon, fact.log_path - log_horizon
        lean = _SPREAD * fact.lean
        out[i, 0], out[i, 1], out[i, 2] = log_reach, _SPREAD * reach, _SPREAD * reach**4
        out[i, 3], out[i, 4] = log_reach * pressure, fact.log_size
        out[i, 5] = np.log(w.queue[i].waiting) / _SPREAD
        out[i, 6], out[i, 7], out[i, 8] = lean, lean * fact.lean, lean * queue_lean
        out[i, 9], out[i, 10], out[i, 11] = lean * queue_lean * reach, lean * reach, 1.0

    out = w.machine_factors
    per_cpu, per_memory = machines / s.weights[TOTAL, now.cpu], machines / s.weights[TOTAL, 1]
    for i in range(min(machines, now.pairs)):
        machine = i if machines <= now.pairs else w.pairs[i].machine
        free = s.rooms[FREE, leaf(s, machine)]
        cpu, memory = free[now.cpu] * per_cpu, free[1] * per_memory
        out[machine, 0], out[machine, 1] = 1.0, (memory - cpu) / max(memory + cpu, TINY)
        out[machine, 2], out[machine, 3] = _SPREAD * (memory - cpu), min(cpu, memory)


def _highest_sum(w: Workspace) -> int:
    """The first pair whose features have the highest weighted sum."""
    tasks, machines, grid, pairs = w.task_factors, w.machine_factors, w.scratch, w.pairs
    for j in range(len(_OF_TASK)):  # the other cells stay 0
        grid[_OF_TASK[j] * _MACHINE_FACTORS + _OF_MACHINE[j]] = w.weights[j]
    best, highest, place = 0, -np.inf, -1
    a = b = c = d = 0.0
    for i in range(w.settings.pairs):
        if pairs[i].place != place:
            place = pairs[i].place
            a = b = c = d = 0.0
            for j in range(_TASK_FACTORS):
                factor, row = tasks[place, j], j * _MACHINE_FACTORS
                a, b = a + factor * grid[row], b + factor * grid[row + 1]
                c, d = c + factor * grid[row + 2], d + factor * grid[row + 3]
        machine = pairs[i].machine
        score = a + b * machines[machine, 1] + c * machines[machine, 2] + d * machines[machine, 3]
        if score > highest:
            best, highest = i, score
    return best


def _draw(s: State, w: Workspace) -> int:
    """A pair from the softmax of the network's scores."""
    count, scores, highest, total = w.settings.pairs, w.scores, -np.inf, 0.0
    for i in range(count):
        for j in range(LAYERS[0]):
            w.scratch[j] = (w.features[w.settings.rows + i, j] - w.center[j]) / w.scale[j]
        scores[i] = _network(w.weights, w.scratch)
        highest = max(highest, scores[i])
    for i in range(count):
        total += np.exp(scores[i] - highest)
        scores[i] = total
    drawn, chosen = uniform(s.run) * total, 0
    while chosen < count - 1 and drawn >= scores[chosen]:
        chosen += 1
    return chosen


def _network(weights: Array, neurons: Array) -> float:
    """`neurons` begins with the inputs, and each layer is written after the one before."""
    first = at = 0
    for layer in range(1, len(LAYERS)):
        inputs, outputs = LAYERS[layer - 1], LAYERS[layer]
        for k in range(outputs):
            total = 0.0
            for j in range(inputs):
                total += weights[at + k * inputs + j] * neurons[first + j]
            if layer < len(LAYERS) - 1:  # tanh, several times faster
                total = 1 - 2 / (1 + np.exp(2 * (total + weights[at + outputs * inputs + k])))
            neurons[first + inputs + k] = total
        first, at = first + inputs, at + outputs * (inputs + 1)
    score: float = neurons[first]
    return score
