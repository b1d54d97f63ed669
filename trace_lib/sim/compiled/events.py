"""What changes a run: starts, evictions, completions, outages and arrivals."""

import numpy as np

from trace_lib.sim.compiled.heap import pop, push
from trace_lib.sim.compiled.jit import helper
from trace_lib.sim.compiled.queue import dequeue, enqueue, index_task
from trace_lib.sim.compiled.state import (
    BLOCKED,
    LAST,
    LOOSEST,
    NONE,
    NOT_QUEUED,
    Array,
    Record,
    State,
)
from trace_lib.sim.compiled.trees import (
    ALL_MACHINES,
    FREED_MACHINES,
    SKEW,
    add_slot,
    is_empty,
    set_leaf,
)
from trace_lib.sim.history import EVICT, FINISH, RUNNING


@helper
def fits(room: Array, level: int, machine: int, task: Record) -> bool:
    """Whether an instance fits once all levels below `level` are evicted; at 0, as things are."""
    return bool(
        (room[level, machine, 0] >= task.cpu)
        & (room[level, machine, 1] >= task.memory)
        & (room[level, machine, 2] >= task.disk)
    )


@helper
def start(state: State, number: int, machine: int) -> None:
    """Start one instance. It must fit, and `state.attempts` must have a row to spare."""
    run, task, attempts = state.run[0], state.tasks[number], state.attempts
    row = run.placed
    run.placed += 1
    run.running += 1
    run.decision_due = np.inf
    run.last_estimated_end = max(run.last_estimated_end, run.now + task.estimate)
    task.first_start = min(task.first_start, run.now)
    attempt = attempts[row]
    if task.retry == NONE:
        attempt.instance, attempt.attempt, attempt.submit = task.started, 0, np.nan
        task.started += 1
    else:
        evicted = attempts[task.retry]
        attempt.instance, attempt.attempt = evicted.instance, evicted.attempt + 1
        attempt.submit, task.retry = evicted.end, evicted.older
    attempt.task, attempt.machine, attempt.outcome = number, machine, RUNNING
    attempt.start, attempt.end = run.now, run.now + task.duration
    attempt.newer, attempt.older = NONE, state.machines[machine].newest
    if attempt.older != NONE:
        attempts[attempt.older].newer = row
    state.machines[machine].newest = row

    previous = attempts[max(row - 1, 0)]
    attempt.follows = (row > 0) & (previous.task == number) & (previous.start == run.now)
    if not attempt.follows or previous.outcome != RUNNING:
        attempt.follows = False
        push(state.ends, run.ending, attempt.end, row)
        run.ending += 1
    task.waiting -= 1
    if task.waiting == 0 and task.queue != NOT_QUEUED:
        dequeue(state, number)
    _hold(state, task, machine, -1.0)


@helper
def make_room(state: State, number: int, machine: int) -> None:
    """Evict until an instance fits, which it must at its own level.

    The lowest priority goes first, and of those the latest to start, passing over any attempt
    that holds nothing of what is lacking.
    """
    task, room = state.tasks[number], state.room
    while not fits(room, 0, machine, task):
        victim, lowest = NONE, task.level
        row = state.machines[machine].newest
        while row != NONE:
            other = state.tasks[state.attempts[row].task]
            helps = (
                ((other.cpu > 0) & (room[0, machine, 0] < task.cpu))
                | ((other.memory > 0) & (room[0, machine, 1] < task.memory))
                | ((other.disk > 0) & (room[0, machine, 2] < task.disk))
            )
            if helps and other.level < lowest:
                victim, lowest = row, other.level
            row = state.attempts[row].older
        _evict(state, victim)


@helper
def decided(run: Record) -> bool:
    """Whether something that fits may start now. If not, the decision is under way."""
    if run.decision_due == np.inf:
        run.decision_due = run.now + run.decision_s
    return bool(run.decision_due <= run.now)


@helper
def decline(state: State, number: int) -> None:
    """Take a task out of the queue until the next instant."""
    dequeue(state, number)
    state.tasks[number].next_declined, state.run[0].declined = state.run[0].declined, number


@helper
def advance(state: State) -> bool:
    """Move to the next instant: its completions, outages and arrivals. False if there is none."""
    run, tasks = state.run[0], state.tasks
    while run.declined != NONE:
        enqueue(state, run.declined)
        run.declined = tasks[run.declined].next_declined
    if run.decision_due <= run.now:  # nothing fitted any more when the decision was due
        run.decision_due = np.inf
    instant = min(_next_end(run, state.ends, state.attempts), run.decision_due)
    if run.arrived < len(tasks):
        instant = min(instant, tasks[state.arrivals[run.arrived]].visible)
    if run.switched < len(state.switches):
        instant = min(instant, state.switches[run.switched].time)
    if run.unfinished and instant > run.horizon:
        run.now, run.halted = run.horizon, True
    if instant == np.inf or run.unfinished == 0 or run.halted:
        return False
    run.now, run.released = instant, False

    while _next_end(run, state.ends, state.attempts) <= instant:
        row = pop(state.ends, run.ending)
        run.ending -= 1
        number = state.attempts[row].task
        task = tasks[number]
        more = True
        while more:
            attempt = state.attempts[row]
            if attempt.outcome == RUNNING:
                _stop(state, attempt)
                attempt.outcome, run.released = FINISH, True
                task.unfinished -= 1
                task.last_end = attempt.end
                if task.unfinished == 0:
                    run.unfinished -= 1
                    task.ended = instant
                    for edge in range(task.first_child, task.last_child):
                        _one_less_to_wait_for(state, state.children[edge])
            row += 1
            more = row < run.placed and state.attempts[row].follows

    while run.switched < len(state.switches) and state.switches[run.switched].time <= instant:
        switch = state.switches[run.switched]
        while state.machines[switch.machine].newest != NONE:
            _evict(state, state.machines[switch.machine].newest)
        amounts, sign = (switch.cpu, switch.memory, switch.disk), 1.0 if switch.up else -1.0
        _change_room(state, switch.machine, len(state.room), amounts, sign)
        run.switched += 1

    while run.arrived < len(tasks) and tasks[state.arrivals[run.arrived]].visible <= instant:
        _one_less_to_wait_for(state, state.arrivals[run.arrived])
        run.arrived += 1
    return True


@helper
def _next_end(run: Record, ends: Array, attempts: Array) -> float:
    if run.ending == 0:
        return np.inf
    end: float = ends[0].time
    if not run.compat:
        return end
    return end + 1 if end == attempts[ends[0].attempt].start + 1 else float(np.ceil(end))


@helper
def _one_less_to_wait_for(state: State, number: int) -> None:
    task = state.tasks[number]
    task.parents -= 1
    if task.parents == 0 and task.waiting > 0:
        enqueue(state, number)


@helper
def _stop(state: State, attempt: Record) -> None:
    state.run[0].running -= 1
    if attempt.older != NONE:
        state.attempts[attempt.older].newer = attempt.newer
    if attempt.newer != NONE:
        state.attempts[attempt.newer].older = attempt.older
    else:
        state.machines[attempt.machine].newest = attempt.older
    _hold(state, state.tasks[attempt.task], attempt.machine, 1.0)


@helper
def _evict(state: State, row: int) -> None:
    attempt = state.attempts[row]
    task = state.tasks[attempt.task]
    _stop(state, attempt)
    attempt.outcome, attempt.end = EVICT, state.run[0].now
    attempt.older, task.retry = task.retry, row  # off its machine's list, onto the task's stack
    task.waiting += 1
    task.evictions += 1
    task.lost += attempt.end - attempt.start
    if task.queue == NOT_QUEUED:
        enqueue(state, attempt.task)


@helper
def _hold(state: State, task: Record, machine: int, sign: float) -> None:
    """Take (-1) or give back (+1) an instance's amounts."""
    run, job = state.run[0], state.jobs[task.job]
    levels = task.level + 1 if run.preempt else 1
    _change_room(state, machine, levels, (task.cpu, task.memory, task.disk), sign)
    if not run.fair:
        return
    job.cpu -= sign * task.cpu
    job.memory -= sign * task.memory
    job.disk -= sign * task.disk
    sibling = job.first_task
    while sibling != NONE:
        run.work += 20
        if state.tasks[sibling].queue != NOT_QUEUED:
            index_task(state.nodes, state.trees, run, job, state.tasks[sibling], sibling)
        sibling = state.tasks[sibling].sibling


@helper
def _change_room(
    state: State, machine: int, changed: int, amounts: tuple[float, float, float], sign: float
) -> None:
    """Change a machine's room at the lowest `changed` levels. Its trees follow in `reindex`."""
    run, room, nodes, trees = state.run[0], state.room, state.nodes, state.trees
    run.work += 20
    if (run.first_stale != machine) | (run.stale_end != machine + 1):
        reindex(state)
    for level in range(changed):
        room[level, machine, 0] += sign * amounts[0]
        room[level, machine, 1] += sign * amounts[1]
        room[level, machine, 2] += sign * amounts[2]
    if sign > 0 and not _is_listed(state, machine) and not is_empty(nodes, trees[BLOCKED]):
        changed, slot = len(room), 0
        for level in range(changed):
            slot = add_slot(nodes, trees[FREED_MACHINES + 2 * level])
        state.machines[machine].freed_slot, state.freed[slot] = slot, machine
    run.first_stale, run.stale_end = machine, machine + 1
    run.stale_levels = max(run.stale_levels, changed)


@helper
def reindex(state: State) -> None:
    """Bring the trees up to date for a search. Many changes to one machine cost only one update."""
    run, room, nodes, trees = state.run[0], state.room, state.nodes, state.trees
    for level in range(run.stale_levels):
        for machine in range(run.first_stale, run.stale_end):
            cpu, memory = room[level, machine, 0], room[level, machine, 1]
            a, b, number = cpu * run.cpu_weight, memory * run.memory_weight, float(machine)
            disk, rank = room[level, machine, 2], a + b if run.machine_rule == LOOSEST else -(a + b)
            rank = number if run.machine_rule == LAST else rank
            leaf = (cpu, memory, disk, min(a, b), -number, rank, min(SKEW * a, b), min(a, SKEW * b))
            set_leaf(nodes, trees[ALL_MACHINES + 2 * level], machine, leaf)
            if _is_listed(state, machine):
                slot = state.machines[machine].freed_slot
                set_leaf(nodes, trees[FREED_MACHINES + 2 * level], slot, leaf)
    run.stale_levels = 0


@helper
def _is_listed(state: State, machine: int) -> bool:
    """Whether the machine is among those freed since the blocked tasks were last tried."""
    slot = state.machines[machine].freed_slot
    return bool(slot < state.trees[FREED_MACHINES].used and state.freed[slot] == machine)
