"""The engine, one decision at a time: list the (task, machine) pairs that fit, and start one."""

from trace_lib.sim.engine import model, preemption, queue, rooms
from trace_lib.sim.engine.heap import KINDS, top
from trace_lib.sim.engine.jit import by_reference, entry_point, jit
from trace_lib.sim.engine.rooms import FREE
from trace_lib.sim.engine.state import FIRST_FIT, FREED, GIVEN, NONE, Record, State
from trace_lib.sim.learning import features
from trace_lib.sim.learning.features import Workspace

# These keep a decision affordable with a long queue or a large cluster.
MOST_TASKS, MOST_MACHINES = 1024, 64
GO_ON, WAIT = -1, -2  # actions beside the number of a pair
DECIDE, DONE, PAUSED, LOG_FULL = range(4)


def _play(arrays: State, workspace: Workspace, action: int) -> int:
    """Take the action, and then decide by the weights until the workspace is full.

    Without weights, stop at the next decision, with its candidates described.
    """
    s, w = by_reference(arrays), by_reference(workspace)
    now = w.settings[0]
    now.decisions = now.rows = 0
    while True:
        if action >= 0:
            _start(s, w.queue[w.pairs[action].place].request, w.pairs[action].machine)
        if now.decisions == len(w.decisions) or now.rows + len(w.pairs) > len(w.features):
            return PAUSED
        first = _next_decision(s, action == WAIT)
        if first == NONE or s.run[0].interrupted:
            return DONE if first == NONE else LOG_FULL
        _list_candidates(s, w, first)
        features.describe(s, w)
        if not len(w.weights):
            return DECIDE
        action = features.draw(s, w) if now.deepjs else features.highest_sum(w)
        entry = w.decisions[now.decisions]
        entry.now, entry.candidates, entry.action = s.run[0].now, now.pairs, action
        now.decisions, now.rows = now.decisions + 1, now.rows + now.pairs * now.keep


play = entry_point(_play, "the loop of learned policies")


@jit
def _next_decision(s: State, wait: bool) -> int:
    """Run until something may start, and return the first such request; NONE at the end."""
    run = s.run[0]
    run.interrupted = wait
    while True:
        number = NONE if wait else queue.best_with_a_chance(s)
        if number != NONE and not _place(s, s.requests[number]):
            queue.pass_over(s, s.tasks[s.requests[number].task].kind, True)
            continue
        if number != NONE and (
            model.may_start(s, s.requests[number]) or run.decision_due <= run.now
        ):
            queue.reopen(s)
            return number
        queue.end_pass(s)
        wait = run.interrupted = False
        if not model.advance(s):
            return NONE


@jit
def _place(s: State, request: Record) -> bool:
    """On the lowest machines, with the fewest priorities evicted."""
    level, most = 0, s.tasks[request.task].level
    while level <= most and not rooms.place(s, request, FREE + level, FIRST_FIT):
        level += 1
    return bool(level <= most)


@jit
def _list_candidates(s: State, w: Workspace, first: int) -> None:
    """There is always a pair. As under the rules, priority comes first and eviction last."""
    now, run, kind = w.settings[0], s.run[0], queue.next_kind(s, NONE)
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
                machine = s.lists[FREED, slot] if stale else slot
                if rooms.takes(
                    s, FREE, rooms.leaf(s, machine), s.demand[request.task], task.allowed
                ):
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


@jit
def _list_task(s: State, entry: Record, number: int) -> None:
    request, task = s.requests[number], s.tasks[s.requests[number].task]
    entry.task, entry.request = request.task, number
    entry.waiting = s.heaps[KINDS + task.kind].count * (request.end - request.first) + task.unmade


@jit
def _list_pair(w: Workspace, place: int, machine: int) -> None:
    pair = w.pairs[w.settings[0].pairs]
    pair.place, pair.machine = place, machine
    w.settings[0].pairs += 1


@jit
def _start(s: State, number: int, machine: int) -> None:
    request = s.requests[number]
    s.instances[request.first].machine = machine
    rule = GIVEN if request.end - request.first == 1 else FIRST_FIT
    fits = rooms.place(s, request, FREE, rule) or preemption.make_room(s, number)
    if fits and model.may_start(s, request):
        model.start(s, number)
