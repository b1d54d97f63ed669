"""Episodes with their trajectories."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from trace_lib.errors import InputError, check_count
from trace_lib.files import PathLike
from trace_lib.parallel import Engine, map_reduce
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.learning.playing import Objective, Problem, make_problems
from trace_lib.sim.learning.policy import LearnedPolicy, load_policy
from trace_lib.sim.precedence import Floats, Integers
from trace_lib.sim.results import Run
from trace_lib.sim.workload import Workload


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """One run of a learned policy, with an entry in each sequence for each placed instance.

    `features[i]` has a row per candidate of decision i, in the order of `policy.features`, and
    `action[i]` is the row chosen at `clock[i]` seconds. `reward[i]` accrues until the next
    decision or the end, and the rewards sum to minus the objective's cost. `run.metrics` holds the
    makespan, completion and slowdown. `simulate` repeats the episode if given its `seed`.
    """

    features: list[Floats]
    action: Integers
    reward: Floats
    clock: Floats
    run: Run
    seed: int

    def __repr__(self) -> str:
        return f"<Episode: {len(self.action):,} decisions, reward {self.reward.sum():,.6g}>"


def play_episodes(
    workloads: Workload | Iterable[Workload],
    policy: LearnedPolicy | PathLike,
    *,
    episodes: int = 1,
    objective: Objective | None = None,
    cluster: Cluster | None = None,
    seed: int = 0,
    overcommit: float = 1.0,
    compat: bool = False,
    engine: Engine | str | None = None,
) -> list[Episode]:
    """Play `episodes` episodes of each workload in turn, rewarded by `objective`.

    Each episode has its own seed, derived from `seed`, so the result is the same for any engine
    and number of workers. Only DeepJS policies draw lots.

    Parameters
    ----------
    workloads, episodes
        One workload or several, and how many episodes of each.
    policy
        A learned policy, or its file.
    objective
        The cost, as for `train`. The default is the one that the policy was trained for.
    cluster, seed, overcommit, compat, engine
        As for `simulate` and `compare`.

    Examples
    --------
    >>> from trace_lib import sim
    >>> from trace_lib.sim import learning
    >>> work = sim.generate_workload(3, seed=1)
    >>> policy = learning.train(work, iterations=1, seed=1)
    >>> played = learning.play_episodes(work, policy)
    """
    check_count("The number of episodes", episodes, 1)
    check_count("The seed", seed, 0)
    learned = policy if isinstance(policy, LearnedPolicy) else load_policy(policy)
    if objective is None and learned.objective.endswith("()"):
        raise InputError(
            f"The policy was trained for the function {learned.objective}, which its file does "
            "not hold. Give that function, or another objective."
        )
    problems = make_problems(workloads, cluster, objective or learned.objective, overcommit, compat)
    units = [
        (problem, int(np.random.default_rng([seed, i, episode]).integers(2**63)))
        for i, problem in enumerate(problems)
        for episode in range(episodes)
    ]
    played: list[Episode] = map_reduce(
        _episode, units, shared=learned, engine=engine, progress="Playing", releases_gil=True
    )
    return played


def _episode(unit: tuple[Problem, int], policy: LearnedPolicy) -> Episode:
    problem, seed = unit
    trajectory = problem.rollout(policy._scorer, seed, policy.name, keep=True)
    return Episode(
        features=np.split(trajectory.features, trajectory.decisions["candidates"].cumsum())[:-1],
        action=trajectory.decisions["action"].copy(),
        reward=problem.rewards(trajectory),
        clock=trajectory.decisions["now"].copy(),
        run=Run(problem.scenario, policy.name, trajectory.driver.history()),
        seed=seed,
    )
