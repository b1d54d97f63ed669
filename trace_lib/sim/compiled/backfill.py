"""EASY and conservative backfilling on one pool. Each instance counts as a job of its own.

Both plan on a profile: rows of (time, cpu, memory, disk) that say what is expected to be free
from that time until the next row's.
"""

from typing import NamedTuple

import numpy as np

from trace_lib.sim.compiled.events import advance, fits, start
from trace_lib.sim.compiled.heap import pop, push
from trace_lib.sim.compiled.jit import compiled, helper
from trace_lib.sim.compiled.queue import next_queued
from trace_lib.sim.compiled.state import (
    DONE,
    EVENT,
    NONE,
    PAUSED,
    TOO_CROWDED,
    WORK_PER_CALL,
    Array,
    Record,
    State,
)

MOST_RESERVATIONS = 20_000  # a pass costs their square, and cannot be interrupted
POOL = 0


class Plan(NamedTuple):
    profile: Array
    heap: Array
    reservations: Array  # a start time per instance, from `task.first_instance`


def empty_plan(instances: int) -> Plan:
    profile = np.zeros((instances + 4 * min(instances, MOST_RESERVATIONS) + 1, 4))
    return Plan(profile, np.zeros(instances, EVENT), np.zeros(instances))


@compiled
def backfill(state: State, plan: Plan, conservative: bool) -> int:
    """Run for a moment."""
    run = state.run[0]
    run.work = 0
    while run.work < WORK_PER_CALL:
        if not advance(state):
            return DONE
        if not conservative:
            _easy_pass(state, plan)
        elif not _conservative_pass(state, plan):
            return TOO_CROWDED
    return PAUSED


@helper
def _easy_pass(state: State, plan: Plan) -> None:
    run, profile = state.run[0], plan.profile
    number = next_queued(state, NONE)
    while number != NONE and fits(state.room, 0, POOL, state.tasks[number]):
        start(state, number, POOL)
        number = next_queued(state, NONE)
    if number == NONE:
        return
    head, shadow = state.tasks[number], NONE
    number = next_queued(state, number)
    while number != NONE:
        run.work += 1
        task = state.tasks[number]
        while task.waiting and fits(state.room, 0, POOL, task):
            if shadow == NONE:
                shadow = _earliest(profile, _profile_of_running(state, plan), head)
                _add(profile, shadow, head, -1.0)  # that row now holds the spare
            if run.now + task.estimate > profile[shadow, 0]:
                if not _holds(profile, shadow, task):
                    break
                _add(profile, shadow, task, -1.0)
            start(state, number, POOL)
        number = next_queued(state, number)


@helper
def _conservative_pass(state: State, plan: Plan) -> bool:
    run, profile, times = state.run[0], plan.profile, plan.reservations
    if next_queued(state, NONE) == NONE:
        return True
    rows, waiting = _profile_of_running(state, plan), 0
    restore, compress, reserve, launch = 0, 1, 2, 3
    for stage in (restore, compress, reserve, launch):
        number = NONE if stage == compress and not run.released else next_queued(state, NONE)
        while number != NONE:
            task = state.tasks[number]
            first, last = task.started, task.reserved
            if stage == reserve:
                first, last, task.reserved = last, task.instances, task.instances
            for slot in range(task.first_instance + first, task.first_instance + last):
                run.work += rows
                if stage == launch:
                    if times[slot] <= run.now and fits(state.room, 0, POOL, task):
                        times[slot] = times[task.first_instance + task.started]
                        start(state, number, POOL)
                    continue
                if stage == compress:
                    rows = _occupy(profile, rows, times[slot], task, 1.0)
                if stage != restore:
                    times[slot] = profile[_earliest(profile, rows, task), 0]
                rows = _occupy(profile, rows, times[slot], task, -1.0)
            waiting += task.waiting if stage == restore else 0
            if waiting > MOST_RESERVATIONS:
                return False
            number = next_queued(state, number)
    return True


@helper
def _profile_of_running(state: State, plan: Plan) -> int:
    """Fill the profile from the estimated ends of what runs, and return its number of rows."""
    profile, size = plan.profile, 0
    row = state.machines[POOL].newest
    while row != NONE:
        attempt = state.attempts[row]
        push(plan.heap, size, attempt.start + state.tasks[attempt.task].estimate, row)
        row, size = attempt.older, size + 1
    state.run[0].work += 10 * size
    profile[0, 0], last = state.run[0].now, 0
    for resource in range(3):
        profile[0, resource + 1] = state.room[0, POOL, resource]
    for left in range(size, 0, -1):
        last = _split(profile, last + 1, plan.heap[0].time)[0]
        _add(profile, last, state.tasks[state.attempts[pop(plan.heap, left)].task], 1.0)
    return last + 1


@helper
def _earliest(profile: Array, rows: int, task: Record) -> int:
    """The first row from which an instance fits for the whole of its estimate."""
    first = 0
    for row in range(rows - 1):
        if not _holds(profile, row, task):
            first = row + 1
        elif profile[row + 1, 0] >= profile[first, 0] + task.estimate:
            break
    return first


@helper
def _occupy(profile: Array, rows: int, time: float, task: Record, sign: float) -> int:
    first, rows = _split(profile, rows, time)
    last, rows = _split(profile, rows, time + task.estimate)
    for row in range(first, last):
        _add(profile, row, task, sign)
    return rows


@helper
def _split(profile: Array, rows: int, time: float) -> tuple[int, int]:
    """The row that begins at `time`, made if need be, and the new number of rows."""
    row = rows - 1
    while row > 0 and profile[row, 0] > time:
        row -= 1
    if profile[row, 0] >= time:
        return row, rows
    for moved in range(rows, row, -1):
        for column in range(4):
            profile[moved, column] = profile[moved - 1, column]
    profile[row + 1, 0] = time
    return row + 1, rows + 1


@helper
def _holds(profile: Array, row: int, task: Record) -> bool:
    return bool(
        (profile[row, 1] >= task.cpu)
        & (profile[row, 2] >= task.memory)
        & (profile[row, 3] >= task.disk)
    )


@helper
def _add(profile: Array, row: int, task: Record, sign: float) -> None:
    profile[row, 1] += sign * task.cpu
    profile[row, 2] += sign * task.memory
    profile[row, 3] += sign * task.disk
