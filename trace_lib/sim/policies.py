"""The named policies, and what a policy of your own sees."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from trace_lib.sim.precedence import Floats, Integers

if TYPE_CHECKING:
    from trace_lib.sim.compiled.state import State
    from trace_lib.sim.engine import ClusterState
    from trace_lib.sim.scenario import Scenario
    from trace_lib.sim.scheduler import Scheduler

POLICIES = {
    "first_fit": "The first queued task that fits, on the lowest-numbered machine.",
    "best_fit": "The first queued task that fits, on the machine with the least free CPU plus "
    "memory, each as a share of the largest machine's. Ties: the lowest-numbered machine.",
    "tetris": "The fitting pair with the largest dot product of free and demanded CPU and memory, "
    "each as a share of the largest machine's. Ties: the lowest-numbered machine, then the queue.",
    "drf": "A fitting task of the job whose largest share of the cluster's CPU, memory or disk is "
    "smallest, on the lowest-numbered machine. Ties: the queue.",
    "sjf": "As first_fit, with the queue ordered by rising estimated duration.",
    "longest_first": "As first_fit, with the queue ordered by falling estimated duration.",
    "critical_path": "As first_fit, with the queue ordered by the longest chain of estimated "
    "durations that begins with each task, longest first.",
    "random": "The first task that fits in a queue shuffled once by the seed. Each instance goes "
    "to a machine drawn evenly from those that fit.",
    "fcfs": "The head of the queue, on the lowest-numbered machine. While it does not fit, "
    "nothing starts.",
    "easy": "As fcfs, but the head reserves the earliest estimated time at which it fits. Later "
    "jobs start, in order, if they end by then or use only what is spare then.",
    "conservative": "Each job reserves, on arrival, the earliest time that delays no reservation. "
    "After a completion each in turn, in queue order, moves up as far as it can.",
}


class View(NamedTuple):
    """What a policy function sees. It returns `(i, m)` or, to wait for the next event, None.

    `(i, m)` starts one instance of the i-th queued task on the m-th machine. The function is
    called again for as long as anything fits. Amounts have a column for each of the cluster's
    resources. This costs the queue's length times the machines for each start: on a large cluster,
    use a `Scheduler`.
    """

    now: float
    fits: NDArray[np.bool_]  # [queued task, machine]; with preemption, after evictions
    # One entry per queued task, by falling priority and then by submission.
    task: Integers  # its row in `workload.tasks`
    job: Integers  # numbered from 0 in order of submission
    submit: Floats
    estimate: Floats  # of the duration
    priority: Integers
    waiting: Integers  # instances still to place
    demand: Floats
    # One row per machine.
    free: Floats
    capacity: Floats
    # One entry per running instance.
    running_job: Integers
    running_machine: Integers
    running_end: Floats  # estimated
    running_demand: Floats

    @property
    def fits_now(self) -> NDArray[np.bool_]:
        """As `fits`, but without evicting anything. Prefer these pairs when preemption is on."""
        return np.asarray(self.fits & (self.demand[:, None] <= self.free).all(axis=2))


@runtime_checkable
class EpisodePolicy(Protocol):
    """A policy that steps the engine itself, such as a learned one. Not public."""

    name: str

    def run_episode(self, scenario: Scenario) -> State:
        """The compiled engine's state at the end of the run."""
        ...


@runtime_checkable
class SchedulerObject(Protocol):
    """A scheduler that is called at each event. `ClusterState` says what it sees and does."""

    def schedule(self, state: ClusterState) -> None: ...


Policy: TypeAlias = (
    "str | Scheduler | SchedulerObject | Callable[[View], tuple[int, int] | None] | EpisodePolicy"
)
PolicyOrPath: TypeAlias = "Policy | os.PathLike[str]"
