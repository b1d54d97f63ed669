"""The search that both dual approximations share: guess the makespan, and halve the interval."""

from collections.abc import Callable

import numpy as np

from trace_lib.moldable.instance import Instance
from trace_lib.moldable.plan import Block, Plan
from trace_lib.moldable.times import gpu_times, shortest_times

# The search ends when the accepted guess is within this factor of a rejected one.
GAP = 1.01


def bisect_guess(instance: Instance, attempt: Callable[[float], list[Block] | None]) -> Plan | None:
    """The schedule of the last guess that `attempt` accepts, or None if it accepts none."""
    # Starting well below `lower_bound` pays: a guess under the optimum is often accepted.
    low = 2 / 3 * float(shortest_times(instance).sum()) / (instance.cores + instance.gpus)
    longest = instance.cpu_times.max(axis=1)
    high = float((np.maximum(longest, gpu_times(instance)) if instance.gpus else longest).sum())
    accepted = None
    while high / low > GAP:
        guess = low + (high - low) / 2
        if blocks := attempt(guess):
            accepted, high = Plan(blocks, guess), guess
        else:
            low = guess
    if accepted is None and (blocks := attempt(high)):
        accepted = Plan(blocks, high)
    return accepted
