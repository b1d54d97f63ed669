"""The arrays that hold a run.

Tasks are numbered in queue order. Amounts are whole numbers of a tiny unit, held in float64, where
their sums are exact; under the compat clock they are the user's own floats.
"""

from typing import Any, NamedTuple

import numpy as np

Array = Any  # compiled code reads a record's fields as attributes, which NumPy's types do not know
Record = Any


NONE = -1

# Why the engine handed control back.
DECIDE, DONE, PAUSED, FULL, REFUSED, TOO_CROWDED = range(6)
# Where a task is queued. A BLOCKED task has been found to fit nowhere, a FRESH one not yet.
# FRESH and BLOCKED are also the numbers of their trees.
FRESH, BLOCKED, NOT_QUEUED = range(3)
# Which of the machines that fit is the best.
FIRST, LAST, TIGHTEST, LOOSEST, ALIGNED, RANDOM = range(6)

BLOCK_BITS = 6  # `State.queued_in_block` counts 64 tasks at a time
WORK_PER_CALL = 5_000_000  # some tens of milliseconds, after which Python can see Ctrl-C


def _record(**fields: str) -> np.dtype[np.void]:
    names = [(name, kind) for kind, text in fields.items() for name in text.split()]
    return np.dtype(names, align=True)


RUN = _record(
    # `*_weight` is one over the largest machine's amount, `*_total` the cluster's amount.
    # `last_estimated_end` is the latest of anything started, which learned policies look at.
    f8="now cpu_weight memory_weight cpu_total memory_total disk_total "
    "horizon decision_s decision_due last_estimated_end",
    # Queued tasks lie in [head, tail). `work` counts steps since control was last handed back.
    # A user's function is `asked` where a task goes. Tasks that it `declined` form a stack.
    # The trees lag behind for machines in [first_stale, stale_end), at the lowest `stale_levels`.
    i8="arrived unfinished placed running ending head tail work machine_rule switched "
    "asked answer declined first_stale stale_end stale_levels",
    u8="random",
    # `pairwise`: the machine's score also chooses the task. `fair`: dominant shares do.
    b1="compat preempt pairwise fair released asks halted",
)
TASK = _record(
    # `visible` is when the scheduler learns of the task, and `ended` when it learns of its end.
    f8="cpu memory disk duration estimate visible ended first_start last_end lost",
    # `row` is its place in the workload, and `level` the rank of its priority, from 0.
    # `started` counts instances tried at least once; evicted attempts are stacked on `retry`.
    # `sibling` is the job's next task. `parents` counts those unfinished, plus 1 until arrival.
    i8="row job level instances waiting started unfinished retry sibling parents "
    "first_child last_child pinned queue fresh_slot blocked_slot first_instance reserved "
    "evictions next_declined",
)
ATTEMPT = _record(
    f8="submit start end",
    # `newer` and `older` link the attempts that run on a machine.
    i8="task machine",
    i4="instance attempt newer older",
    i1="outcome",
    b1="follows",  # it ends with the attempt before it, and shares that one's heap entry
)
JOB = _record(f8="cpu memory disk", i8="first_task")
MACHINE = _record(i8="newest freed_slot")
TREE = _record(i8="offset leaves root used")
EVENT = _record(f8="time", i8="attempt")
# A machine goes down or comes up. That takes or gives its capacity and one unit more, so that not
# even a demand of 0 fits while it is down.
SWITCH = _record(f8="time cpu memory disk", i8="machine", b1="up")


class State(NamedTuple):
    run: Array  # one RUN
    tasks: Array
    jobs: Array
    machines: Array
    attempts: Array  # the first `run.placed` are in use
    ends: Array  # a heap of `run.ending` EVENTs
    # [level, machine, resource]: what a task of that level could get by evicting lower levels.
    # room[0] is what is free. Without preemption there is no other level.
    room: Array
    arrivals: Array  # tasks by the time they become visible
    switches: Array  # by time; the first `run.switched` have happened
    children: Array
    queued_in_block: Array
    fresh: Array  # the task in each slot of the FRESH tree
    freed: Array  # the machine in each slot of the trees of freed machines
    trees: Array
    nodes: Array
    stack: Array  # scratch for searches
