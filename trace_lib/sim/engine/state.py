"""The arrays that hold a run, and the way from compiled code back to Python.

Amounts are whole numbers of a tiny unit, held in floats, where their sums are exact. Under
CloudSimPy's clock they are the user's own floats. Times are seconds.
"""

from typing import Any, NamedTuple

import numpy as np

from trace_lib.sim.engine.jit import call_python

Array = Any  # compiled code reads a record's fields as attributes, which NumPy's types do not know
Record = Any
Key = tuple[float, float, float, float]  # the lowest goes first

NONE = -1
# What can happen. The first five are also the outcomes of an attempt, as in `results.OUTCOMES`.
RUNNING, FINISH, EVICT, FAIL, KILL, OVERRUN, OUTAGE, ARRIVE, WAKE = range(9)

# The rules of a `Scheduler`. ASK stands for a function of the user's, and FIXED for a key per task.
ASK = -1
FIXED, ESTIMATE, LONGEST, REMAINING, ATTAINED, DOMINANT_SHARE, MULTIFACTOR = range(7)  # order
# Place. LAST_FIT is CloudSimPy's, and GIVEN checks the machines that a request already names.
# PLANNED also keeps the GPUs that were chosen for its fractions.
FIRST_FIT, BEST_FIT, WORST_FIT, ALIGNED, RANDOM, LAST_FIT, GIVEN, PLANNED = range(8)
GREEDY, STRICT, EASY, CONSERVATIVE = range(4)  # backfill
NEVER, BY_PRIORITY, BY_ORDER = range(3)  # preempt
AS_GIVEN, DURATION, LAST_TWO = range(3)  # predict
REQUESTED, DOUBLE, STEPS = range(3)  # correct

# What the engine tells Python, asks of it, and has it refuse.
JOINED, STARTED, ENDED = range(3)
KEYS, PLACE, VICTIMS, PREDICT, CORRECT = range(3, 8)
MISFIT, THRASHING, TOO_CROWDED, LOG_FULL = range(8, 12)
QUESTIONS = 16


def record(**fields: str) -> np.dtype[Any]:
    names = [(name, kind) for kind, text in fields.items() for name in text.split()]
    return np.dtype((np.record, np.dtype(names, align=True)))


RUN = record(
    # `latest_end` is the latest expected end of anything started, and `score` that of the machine
    # last found. `gpu_unit` is one GPU's amount if some task takes a fraction, and otherwise 0.
    f8="now horizon wake quantum decision_s decision_due latest_end score gpu_unit penalty "
    "age_weight max_age share_weight decay period ranked_at",
    # `pair_rule` is the place whose score also chooses the request, or NONE. `gpu` and `scores`
    # are columns of the rooms. `happened` has a bit for each event of this instant, and `work`
    # counts steps, roughly. From `unfinished` on, these count tasks or an array's entries in use.
    # Once the `attempts` reach `log_mark`, the engine returns, and Python lengthens their log.
    i8="order backfill_order place pair_rule backfill preempt predict correct levels gpu scores "
    "python happened work room misfit lacking spare newcomer mark turns unfinished arrived "
    "switched requests instances attempts log_mark freed closed heads reserved steps",
    u8="random",
    # A run is `watched` if Python follows each request. `one_by_one` gives each instance its own
    # request from the start. `repeats`: a machine stays the choice for as long as copies fit it.
    # `defers`: nothing but the walk of a greedy scheduler reads the queue's tree.
    b1="compat watched one_by_one repeats defers interrupted failed",
)
TASK = record(
    # `visible` is when the scheduler learns of the task, and `ended` when it learns of its end.
    # `every`, `pause` and `restart` are its checkpoints. `charge` is what fair share counts.
    f8="visible duration estimate requested limit max_retries key backfill_key every pause restart "
    "charge first_start last_end ended busy useful lost",
    # `level` ranks its priority, if that can evict. `allowed` is a row of `State.allowed`.
    # `unmet` counts its arrival and its parents. A gang's `leader` waits for all its members.
    # `child`, `member` and `failure` begin spans of `State.links` and `State.failures`.
    i8="priority level job user account kind lane allowed pinned instances unmade started alive "
    "unmet leader sibling child child_end member member_end failure failure_end outcome "
    "evictions failures",
    b1="listed spread",
)
# What is queued, started and stopped as one: the instances from `first` to `end`.
REQUEST = record(
    # `promised` is the start of its reservation. Python reads the `*_now` and writes the keys.
    f8="estimate predicted joined start expected_end attained penalty stopped last_failure "
    "promised key backfill_key attained_now remaining_now",
    i8="task first end serial turn attempts failures fruitless mark next_spare",
    b1="running",
)
# Its attempt meets its `fate` after `length`, at `due`. `card` is the GPU that holds its fraction.
# `newer` and `older` link what runs on a machine.
INSTANCE = record(
    f8="saved length due",
    i8="task request number machine card promised_machine promised_card attempt fate newer older",
)
ATTEMPT = record(
    f8="submit start end penalty",
    i4="task instance attempt machine card",
    i1="outcome",
    b1="suspended gave_up",
)
MACHINE = record(i8="newest freed_slot")
SWITCH = record(f8="time", i8="machine", b1="up")
ENTRY = record(f8="a b c d", i8="request")
HEAP = record(i8="first count", b1="stale closed")
LANE = record(f8="start end", i8="head")  # a part of the queue with an EASY reservation of its own
# A node of the tree of fair shares. `rate` is what it holds, and `usage` is that over time.
ACCOUNT = record(f8="share usage rate since rank factor", i8="parent depth users")


class State(NamedTuple):
    run: Record
    tasks: Array
    requests: Array  # the first is blank
    instances: Array
    attempts: Array  # in order of placement
    machines: Array
    switches: Array  # machines go down and come up, by time
    arrivals: Array  # tasks, by the time at which they become visible
    links: Array
    failures: Array
    recent: Array  # [user, 2]: the last two run times
    # See rooms.py.
    demand: Array  # [task, column]
    rooms: Array  # [room, node, column]
    allowed: Array  # [set of machines, node]
    weights: Array  # [purpose, resource]
    # See heap.py and queue.py.
    heaps: Array
    entries: Array
    slots: Array  # each request's place in its heap
    keys: Array  # [order or backfill order, node, 3]
    least: Array  # [node, column]
    common: Array  # [node, 2]: the lane and the set of machines, if all below have the same
    # See backfill.py and shares.py.
    lanes: Array
    times: Array
    accounts: Array
    held: Array  # [job, resource]
    counters: Array  # [task, limit]: its entry of `headroom`, and the amount that it takes
    headroom: Array
    lists: Array  # [one of those below, i]


LISTED, FREED, CLOSED, STACK, HEADS, STEPS_BY_TIME = range(6)


def ask(s: State, question: int, number: int) -> int:
    """Call Python about a request or an instance. If that raises, the run has `failed`."""
    return call_python(s.run.python, question + QUESTIONS * number)


def uniform(run: Record) -> float:
    """The run's next random number in [0, 1), by SplitMix64."""
    run.random += np.uint64(0x9E3779B97F4A7C15)
    bits = (run.random ^ (run.random >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
