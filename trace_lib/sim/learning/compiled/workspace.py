"""The arrays that a learned policy keeps beside the engine's state."""

from typing import NamedTuple

import numpy as np

from trace_lib.sim.compiled.state import Array

# These keep a decision affordable with a long queue or a large cluster.
MOST_TASKS = 1024
MOST_MACHINES = 64

# The columns of `Workspace.pairs`. PLACE is the task's in `Workspace.queue`.
TASK, MACHINE, PLACE = range(3)

# What never changes about a task. Its demands are shares of the mean machine.
FACT = np.dtype(
    [(name, "f8") for name in ("cpu", "memory", "lean", "log_size", "path", "log_path")]
)
# When a decision was made, how many candidates there were, and which was taken.
DECISION = np.dtype([("now", "f8"), ("candidates", "i8"), ("action", "i8")])


class Scorer(NamedTuple):
    deepjs: bool  # its network and a draw from the softmax, in place of the highest sum
    # DeepJS: for each layer, an [outputs, inputs] matrix and then, if it is hidden, its biases.
    weights: Array
    center: Array = np.empty(0)
    scale: Array = np.empty(0)


class Workspace(NamedTuple):
    units: Array
    facts: Array
    # The rest is written anew for each decision.
    queue: Array
    pairs: Array
    task_factors: Array  # by place in `queue`
    machine_factors: Array
    scores: Array
    scratch: Array
