"""The arithmetic of a request: checkpoints, failures, estimates and its rank in an order."""

import numpy as np

from trace_lib.sim.engine import state
from trace_lib.sim.engine.state import ASK, Key, Record, State, ask

_STEPS = (60, 300, 900, 1800, *(3600 * hours for hours in (1, 2, 5, 10, 20, 50, 100)))


def running_time(task: Record, work: float, restarts: bool) -> float:
    """How long an attempt takes for this much work. It restarts, then works and pauses in turn."""
    pauses = _checkpoints(task, work) * task.pause if task.pause else 0.0
    return float(restarts * task.restart + work + pauses)


def progress(s: State, request: Record, instance: Record) -> tuple[float, float]:
    """The work that the present attempt has done, and the part of it that is safe."""
    task = s.tasks[instance.task]
    work = task.duration + request.penalty - instance.saved
    elapsed = max(s.run.now - request.start - (request.attempts > 1) * task.restart, 0.0)
    if task.every == 0:
        return min(elapsed, work), min(elapsed, work)
    period = task.every + task.pause
    taken = min(np.floor(elapsed / period + 1e-9), _checkpoints(task, work))
    if not taken:
        return min(elapsed, task.every, work), 0.0
    safe = taken * task.every
    return min(safe + min(max(elapsed - taken * period, 0.0), task.every), work), safe


def _checkpoints(task: Record, work: float) -> float:
    # None is taken at the end. The margin keeps rounding from making 3 intervals into 4.
    return float(max(np.ceil(work / task.every - 1e-9) - 1, 0.0))


def time_to_failure(s: State, task: Record, request: Record) -> float:
    """A listed time runs on across evictions, or frequent ones would ward off every failure."""
    which = task.failure + request.failures * task.listed
    if which >= task.failure_end:
        return np.inf
    spent = (request.attained - request.last_failure) * task.listed
    return float(max(s.failures[which] - spent, 0.0))


def expected_run(s: State, request: Record) -> float:
    """How long its present or next attempt takes, if the estimate is right."""
    longest, restarts = 0.0, request.attempts > request.running
    for i in range(request.first, request.end):
        task = s.tasks[s.instances[i].task]
        work = max(request.estimate + request.penalty - s.instances[i].saved, 0.0)
        longest = max(longest, min(running_time(task, work, restarts), task.limit))
    return longest


def attained(s: State, request: Record) -> float:
    return float(request.attained + (s.run.now - request.start if request.running else 0.0))


def remaining(s: State, request: Record) -> float:
    done = np.inf
    for i in range(request.first, request.end):
        present = progress(s, request, s.instances[i])[0] if request.running else 0.0
        done = min(done, s.instances[i].saved + present)
    return float(max(request.estimate + request.penalty - done, 0.0))


def rank(s: State, request: Record, backfilling: bool) -> Key:
    """Higher priorities come first, then the order, then the workload's rows."""
    run, task = s.run, s.tasks[request.task]
    order = run.backfill_order if backfilling else run.order
    key = task.backfill_key if backfilling else task.key
    if order == ASK:
        key = request.backfill_key if backfilling else request.key
    elif order == state.ESTIMATE:
        key = request.estimate
    elif order == state.LONGEST:
        key = -request.estimate
    elif order == state.REMAINING:
        key = remaining(s, request)
    elif order == state.ATTAINED:
        key = attained(s, request)
    elif order == state.DOMINANT_SHARE:
        key = s.held[task.job, s.held.shape[1] - 1]
    elif order == state.MULTIFACTOR:
        age = min(max(run.ranked_at - task.visible, 0.0) / run.max_age, 1.0)
        key -= run.age_weight * age + run.share_weight * s.accounts[task.account].factor
    return float(-task.priority), key, float(request.task), float(request.turn)


def predict(s: State, number: int) -> None:
    """Set the estimate with which a request first joins the queue."""
    request, rule = s.requests[number], s.run.predict
    for i in range(request.first, request.end):
        task = s.tasks[s.instances[i].task]
        told = task.duration if rule == state.DURATION else task.estimate
        request.estimate = max(request.estimate, told)
    task = s.tasks[request.task]
    if rule == state.LAST_TWO and task.user != state.NONE and s.recent[task.user, 0] >= 0:
        mean = (s.recent[task.user, 1] + s.recent[task.user, 0]) / 2
        request.estimate = min(mean, task.requested)
    elif rule == ASK:
        ask(s, state.PREDICT, number)
    request.predicted = request.estimate


def correct(s: State, number: int) -> None:
    """Raise an estimate that a running request has outlived."""
    request, rule = s.requests[number], s.run.correct
    if rule == ASK and ask(s, state.CORRECT, number) != state.NONE:
        return
    requested = s.tasks[request.task].requested
    ceiling = requested if requested > request.estimate else np.inf
    longer = max(2 * request.estimate, 1.0)
    if rule == state.REQUESTED and ceiling < np.inf:
        longer = ceiling
    for step in _STEPS:
        if rule == state.STEPS and request.predicted + step > request.estimate:
            longer = request.predicted + step
            break
    request.estimate = min(longer, ceiling)
