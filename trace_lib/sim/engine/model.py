"""The model: what happens to work on a cluster, whatever the scheduler.

`advance` applies all that happens at the next instant. A scheduler then calls `start` and `evict`.
A running request has one timer, for the first thing that is to happen to it.
"""

import numpy as np

from trace_lib.sim.engine import queue, rooms, shares, state, work
from trace_lib.sim.engine.heap import KINDS, TIMERS, push, remove, top
from trace_lib.sim.engine.rooms import CAPACITY, FREE
from trace_lib.sim.engine.state import EVICT, FAIL, FINISH, KILL, NONE, OVERRUN, Record, State, ask

MOST_FRUITLESS_STEPS = 100_000
_BLANK = 0  # the request of which new ones are copies


def begin(s: State) -> None:
    """Start the pinned tasks, which come first among the arrivals."""
    for i in range(len(s.arrivals)):
        task = s.tasks[s.arrivals[i]]
        if task.pinned == NONE:
            break
        _meet_condition(s, s.arrivals[i])
        s.run.arrived += 1
        while s.heaps[KINDS + s.tasks[task.leader].kind].count:
            number = top(s, KINDS + s.tasks[task.leader].kind).request
            for j in range(s.requests[number].first, s.requests[number].end):
                s.instances[j].machine = s.tasks[s.instances[j].task].pinned
            if not rooms.place(s, s.requests[number], FREE, state.GIVEN):
                ask(s, state.MISFIT, s.run.misfit)
                return
            start(s, number)


def advance(s: State) -> bool:
    """Move to the next instant: its ends, outages, arrivals and outlived estimates, in that order.

    False if there is none.
    """
    run = s.run
    if run.decision_due <= run.now:  # nothing fitted any more when the decision was due
        run.decision_due = np.inf
    alarm = min(run.wake, run.decision_due)
    now = min(_next_timer(s), s.switches[run.switched].time, _next_arrival(s), alarm)
    if now == np.inf or now > run.horizon or not run.unfinished or run.failed:
        return False
    run.now, run.happened, run.work = now, (now == alarm) << state.WAKE, run.work + 20
    if now == run.wake:
        run.wake = np.inf
    while _next_timer(s) <= now and top(s, TIMERS).b != OVERRUN:
        number, event = top(s, TIMERS).request, int(top(s, TIMERS).b)
        run.happened |= 1 << event
        if event == FINISH:
            _finish(s, number, top(s, TIMERS).a)
        else:
            _fail(s, number, event)
    while s.switches[run.switched].time <= now:
        _switch(s, s.switches[run.switched])
        run.switched, run.happened = run.switched + 1, run.happened | 1 << state.OUTAGE
    while _next_arrival(s) <= now:
        _meet_condition(s, s.arrivals[run.arrived])
        run.arrived, run.happened = run.arrived + 1, run.happened | 1 << state.ARRIVE
    while _next_timer(s) <= now:
        number = top(s, TIMERS).request
        work.correct(s, number)
        request = s.requests[remove(s, TIMERS, 0)]
        request.expected_end = request.start + work.expected_run(s, request)
        _set_timer(s, number)
        run.happened |= 1 << OVERRUN
    return True


def may_start(run: Record) -> bool:
    """False, ending the pass, while a decision takes its time."""
    if run.decision_due == np.inf:
        run.decision_due = run.now + run.decision_s
    run.interrupted = run.decision_due > run.now
    return not run.interrupted


def start(s: State, number: int) -> bool:
    """Start a queued request where it was placed. True if copies of it still wait."""
    run, waiting = s.run, s.requests[number]
    if run.attempts + waiting.end - waiting.first > len(s.attempts):
        ask(s, state.LOG_FULL, number)
        return False
    has_copies = s.tasks[waiting.task].unmade > 0 and waiting.attempts == 0
    if has_copies:
        s.tasks[waiting.task].unmade -= 1
        number = _new_request(s, waiting.task, number)
        placed, copy = s.instances[waiting.first], s.instances[s.requests[number].first]
        copy.machine, copy.card = placed.machine, placed.card
    else:
        queue.take(s, number)
    request = s.requests[number]
    request.running, request.start, request.serial = True, run.now, run.attempts
    request.attempts += 1
    for i in range(request.first, request.end):
        _begin_attempt(s, request, i)
    request.expected_end = run.now + work.expected_run(s, request)
    run.latest_end, run.decision_due = max(run.latest_end, request.expected_end), np.inf
    _set_timer(s, number)
    shares.charge(s, request.task, 1.0)
    if run.watched:
        ask(s, state.STARTED, number)
    return bool(has_copies)


def evict(s: State, number: int, penalty: float, suspend: bool) -> None:
    """Queue a running request again. If suspended, a task without checkpoints keeps its work."""
    request = s.requests[number]
    saved = stop(s, number, EVICT, suspend)
    request.penalty += penalty
    for i in range(request.first, request.end):
        s.attempts[s.instances[i].attempt].penalty = penalty
    request.fruitless = 0 if saved > penalty else request.fruitless + 1
    if request.fruitless > MOST_FRUITLESS_STEPS:
        ask(s, state.THRASHING, number)
    _enqueue(s, number)


def stop(s: State, number: int, outcome: int, suspend: bool) -> float:
    """Cut an attempt short, and return the most seconds of work that an instance saved."""
    request, most = s.requests[number], 0.0
    for i in range(request.first, request.end):
        instance, task = s.instances[i], s.tasks[s.instances[i].task]
        done, safe = work.progress(s, request, instance)
        suspended = s.attempts[instance.attempt].suspended = suspend and task.every == np.inf
        if suspended or outcome == state.RUNNING:
            safe = done
        instance.saved, most = instance.saved + safe, max(most, safe)
        task.useful, task.lost = task.useful + safe, task.lost + done - safe
        task.evictions += outcome == EVICT
        task.failures += outcome == FAIL
        _end_attempt(s, request, i, outcome, s.run.now)
    _leave(s, number)
    return most


def _meet_condition(s: State, row: int) -> None:
    """Note a task's arrival or a parent's end. After the last of them it joins the queue."""
    run, row = s.run, s.tasks[row].leader
    task = s.tasks[row]
    task.unmet -= 1
    if task.unmet:
        return
    # Usually one request stands for all of a task's untried instances, and is copied at each start.
    copies = task.instances if run.one_by_one and not task.member_end else 1
    task.unmade = 0 if task.member_end else task.instances - copies
    for _ in range(copies):
        number = _new_request(s, row, _BLANK)
        work.predict(s, number)
        _enqueue(s, number)


def _enqueue(s: State, number: int) -> None:
    run, request = s.run, s.requests[number]
    run.turns += 1
    request.turn = -run.turns if request.attempts else run.turns  # the last stopped goes first
    request.joined = run.now
    queue.add(s, number)
    if run.watched:
        request.attained_now, request.remaining_now = request.attained, work.remaining(s, request)
        ask(s, state.JOINED, number)


def _new_request(s: State, row: int, original: int) -> int:
    """A copy of a request, with a new instance of this task, or with all those of its gang."""
    run, task = s.run, s.tasks[row]
    number, first = run.requests, run.instances
    if run.spare != NONE and not task.member_end:
        number, first = run.spare, s.requests[run.spare].first
        run.spare = s.requests[number].next_spare
    s.requests[number] = s.requests[original]
    request = s.requests[number]
    request.task, request.first, request.end = row, first, first
    for link in range(task.member, max(task.member_end, task.member + 1)):
        part = s.links[link] if task.member_end else row
        for _ in range(s.tasks[part].instances if task.member_end else 1):
            instance = s.instances[request.end]
            instance.task, instance.request, instance.saved = part, number, 0.0
            request.end += 1
    run.requests, run.instances = max(run.requests, number + 1), max(run.instances, request.end)
    return int(number)


def _end_request(s: State, number: int, outcome: int) -> None:
    """A request has ended for good. Unless Python follows it, its record is used again."""
    run, request = s.run, s.requests[number]
    task = s.tasks[request.task]
    if run.predict == state.LAST_TWO and task.user != NONE:
        s.recent[task.user, 0] = s.recent[task.user, 1]
        s.recent[task.user, 1] = task.duration if outcome == FINISH else request.attained
    if run.watched:
        request.attained_now, request.remaining_now = request.attained, 0.0
        ask(s, state.ENDED, number)
    for i in range(request.first, request.end):
        _end_instance(s, i, outcome)
    if not run.watched:
        request.next_spare, run.spare = run.spare, number


def _end_instance(s: State, i: int, outcome: int) -> None:
    """After a task's last instance, its children may start, or are given up with it."""
    run, instance, stack = s.run, s.instances[i], s.lists[state.STACK]
    task = s.tasks[instance.task]
    task.alive, task.last_end = task.alive - 1, s.attempts[instance.attempt].end
    task.outcome = max(task.outcome, FINISH) if outcome == FINISH else outcome
    task.useful += (task.duration if outcome == FINISH else 0.0) - instance.saved
    if outcome != FINISH:
        task.lost += instance.saved
        s.attempts[instance.attempt].gave_up = True
    stack[0], ended = instance.task, 0 if task.alive else 1
    while ended:
        ended, run.unfinished = ended - 1, run.unfinished - 1
        task = s.tasks[stack[ended]]
        task.ended = run.now
        for link in range(task.child, task.child_end):
            child = s.tasks[s.links[link]]
            if task.outcome == FINISH:
                _meet_condition(s, s.links[link])
            elif child.alive:
                child.alive, child.outcome = 0, task.outcome
                child.last_end, stack[ended] = max(run.now, child.visible), s.links[link]
                ended += 1


def _finish(s: State, number: int, due: float) -> None:
    """The instances that are due finish, and the rest of a gang runs on."""
    request = s.requests[number]
    kept = request.first
    for i in range(request.first, request.end):
        if (s.instances[i].due, s.instances[i].fate) != (due, FINISH):
            _unlink(s, i)
            s.instances[kept] = s.instances[i]
            _link(s, kept)
            kept += 1
            continue
        _end_attempt(s, request, i, FINISH, due)
        if kept == request.first and i == request.end - 1:
            request.first = i
            _leave(s, number)
            _end_request(s, number, FINISH)
            return
        _end_instance(s, i, FINISH)
    request.end = kept
    _set_timer(s, remove(s, TIMERS, 0))


def _fail(s: State, number: int, event: int) -> None:
    """Without `max_retries`, a failure is retried unless each further attempt would be the same."""
    request, culprit = s.requests[number], s.requests[number].first
    while (s.instances[culprit].due, s.instances[culprit].fate) != (s.run.now, event):
        culprit += 1
    task, saved = s.tasks[s.instances[culprit].task], stop(s, number, event, False)
    request.failures, request.last_failure = request.failures + (event == FAIL), request.attained
    can_help = np.isnan(task.max_retries) and (saved > 0 or task.listed)
    if event == FAIL and (can_help or request.failures <= task.max_retries):
        _enqueue(s, number)
    else:
        _end_request(s, number, event)


def _switch(s: State, switch: Record) -> None:
    """A machine goes down, evicting what it runs, or comes up."""
    while s.machines[switch.machine].newest != NONE:
        evict(s, s.instances[s.machines[switch.machine].newest].request, 0.0, False)
    node = rooms.leaf(s, switch.machine)
    for room in range(FREE, FREE + s.run.levels):
        for column in range(s.demand.shape[1]):
            s.rooms[room, node, column] = s.rooms[CAPACITY, node, column] if switch.up else -1.0
        rooms.refresh(s, room, node)
    queue.note_freed(s, switch.machine)


def _begin_attempt(s: State, request: Record, i: int) -> None:
    run, instance, task = s.run, s.instances[i], s.tasks[s.instances[i].task]
    if request.attempts == 1:
        task.first_start = task.first_start if task.started else run.now
        instance.number, task.started = task.started, task.started + 1
    left = task.duration + request.penalty - instance.saved
    finishes = work.running_time(task, left, request.attempts > 1)
    fails = work.time_to_failure(s, task, request)
    seconds = min(finishes, fails, task.limit)
    instance.fate = FINISH if seconds == finishes else FAIL if seconds == fails else KILL
    instance.length, instance.due = seconds, run.now + seconds
    instance.attempt, run.attempts = run.attempts, run.attempts + 1
    row = s.attempts[instance.attempt]
    row.task, row.instance, row.attempt = instance.task, instance.number, request.attempts - 1
    row.machine, row.card = instance.machine, instance.card
    row.submit, row.start = request.stopped, run.now
    _link(s, i)
    for room in range(FREE, FREE + task.level + 1):
        rooms.change(s, room, instance, -1.0)


def _end_attempt(s: State, request: Record, i: int, outcome: int, end: float) -> None:
    instance, task = s.instances[i], s.tasks[s.instances[i].task]
    s.attempts[instance.attempt].end, s.attempts[instance.attempt].outcome = end, outcome
    task.busy += instance.length if end == instance.due else end - request.start
    _unlink(s, i)
    for room in range(FREE, FREE + task.level + 1):
        rooms.change(s, room, instance, 1.0)
    queue.note_freed(s, instance.machine)


def _leave(s: State, number: int) -> None:
    request = s.requests[remove(s, TIMERS, s.slots[number])]
    request.attained, request.stopped = work.attained(s, request), s.run.now
    request.running = False
    shares.charge(s, request.task, -1.0)


def _set_timer(s: State, number: int) -> None:
    request = s.requests[number]
    time, event = np.inf if s.run.compat else request.expected_end, OVERRUN
    for i in range(request.first, request.end):
        if (s.instances[i].due, s.instances[i].fate) < (time, event):
            time, event = s.instances[i].due, s.instances[i].fate
    push(s, TIMERS, (time, float(event), float(request.serial), 0.0), number)


def _next_timer(s: State) -> float:
    if not s.heaps[TIMERS].count:
        return np.inf
    time: float = top(s, TIMERS).a
    if not s.run.compat:
        return time
    # CloudSimPy sees an end at the next whole second, and one after exactly 1 s a second later.
    return time + 1 if time == s.requests[top(s, TIMERS).request].start + 1 else np.ceil(time)


def _next_arrival(s: State) -> float:
    arrived = s.run.arrived
    return float(s.tasks[s.arrivals[arrived]].visible if arrived < len(s.arrivals) else np.inf)


def _link(s: State, i: int) -> None:
    instance, machine = s.instances[i], s.machines[s.instances[i].machine]
    instance.newer, instance.older, machine.newest = NONE, machine.newest, i
    if instance.older != NONE:
        s.instances[instance.older].newer = i


def _unlink(s: State, i: int) -> None:
    instance = s.instances[i]
    if instance.older != NONE:
        s.instances[instance.older].newer = instance.newer
    if instance.newer != NONE:
        s.instances[instance.newer].older = instance.older
    else:
        s.machines[instance.machine].newest = instance.older
