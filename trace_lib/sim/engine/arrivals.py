"""How tasks become requests: once they have arrived, and their parents have finished."""

from trace_lib.sim.engine import queue, state, work
from trace_lib.sim.engine.state import FINISH, NONE, STACK, State, ask

_BLANK = 0


def meet_condition(s: State, row: int) -> None:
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
        number = new_request(s, row, _BLANK)
        work.predict(s, number)
        enqueue(s, number)


def enqueue(s: State, number: int) -> None:
    run, request = s.run, s.requests[number]
    run.turns += 1
    request.turn = -run.turns if request.attempts else run.turns  # the last stopped goes first
    request.joined = run.now
    queue.add(s, number)
    if run.watched:
        request.attained_now, request.remaining_now = request.attained, work.remaining(s, request)
        ask(s, state.JOINED, number)


def new_request(s: State, row: int, original: int) -> int:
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


def end_request(s: State, number: int, outcome: int) -> None:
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
        end_instance(s, i, outcome)
    if not run.watched:
        request.next_spare, run.spare = run.spare, number


def end_instance(s: State, i: int, outcome: int) -> None:
    """After a task's last instance, its children may start, or are given up with it."""
    run, instance, stack = s.run, s.instances[i], s.lists[STACK]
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
                meet_condition(s, s.links[link])
            elif child.alive:
                child.alive, child.outcome = 0, task.outcome
                child.last_end, stack[ended] = max(run.now, child.visible), s.links[link]
                ended += 1
