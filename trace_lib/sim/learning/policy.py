"""A trained policy, and its episodes."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_count
from trace_lib.files import PathLike
from trace_lib.parallel import Engine, map_reduce
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.learning.playing import Objective, Problem, Scorer, make_problems
from trace_lib.sim.learning.policy_file import Contents, read_policy, write_policy
from trace_lib.sim.results import Run
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.tasks import Floats, Integers
from trace_lib.sim.workload import Workload


class LearnedPolicy:
    """What `train` and `load_policy` return. Give it to `simulate` or `compare` as a policy.

    It has the `name` that results show, which you may change, its `method` and `objective`, and
    the names of its `features`. It runs on any cluster under either clock, and never waits while
    something fits.
    """

    def __init__(self, contents: Contents, name: str) -> None:
        self.name = name
        self.method: str = contents.settings.method
        self.objective: str = contents.settings.objective
        self.features = tuple(contents.features)
        self._contents = contents
        arrays = (np.array(x, float) for x in (contents.weights, contents.center, contents.scale))
        self._scorer = Scorer(self.method, *arrays)

    @property
    def weights(self) -> Floats:
        """One per feature or, for DeepJS, each layer's [output, input] matrix and then biases."""
        return np.array(self._contents.weights)

    @property
    def history(self) -> pd.DataFrame:
        """A row per iteration: `policy, objective, iteration, episodes, cost, first_fit_cost`.

        `cost` is the mean over the iteration's windows, before learning from them, and
        `first_fit_cost` is first-fit's on the same windows. `episodes` counts all played so far.
        """
        steps = self._contents.iterations
        return pd.DataFrame(
            {
                "policy": self.name,
                "objective": self.objective,
                "iteration": np.arange(1, len(steps) + 1),
                "episodes": np.cumsum([step.episodes for step in steps], dtype=int),
                "cost": [step.cost for step in steps],
                "first_fit_cost": [step.first_fit_cost for step in steps],
                "origin": self._contents.origin,
            }
        )

    def save(self, path: PathLike) -> None:
        """Write the policy file, from which training can also resume."""
        write_policy(path, self._contents)

    def _play(self, scenario: Scenario, name: str) -> Run:
        return Problem(scenario).rollout(self._scorer, name=name).run

    def __repr__(self) -> str:
        iterations = len(self._contents.iterations)
        return f"<LearnedPolicy: {self.method} for {self.objective}, {iterations:,} iterations>"


def load_policy(path: PathLike) -> LearnedPolicy:
    """Read a policy file, which holds numbers and no code. The policy is named after the path.

    Parameters
    ----------
    path
        A file that `train` or `LearnedPolicy.save` wrote.

    Examples
    --------
    >>> from trace_lib import sim
    >>> _ = sim.learning.train(sim.generate_workload(3), iterations=1, out="policy.json")
    >>> sim.learning.load_policy("policy.json").name
    'policy.json'
    """
    return LearnedPolicy(read_policy(path), os.fspath(path))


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
    >>> work = sim.generate_workload(3, seed=1)
    >>> len(sim.learning.play_episodes(work, sim.learning.train(work, iterations=1), episodes=2))
    2
    """
    check_count("The number of episodes", episodes, 1)
    check_count("The seed", seed, 0)
    learned = policy if isinstance(policy, LearnedPolicy) else load_policy(policy)
    if objective is None and learned.objective.endswith("()"):
        raise InputError(
            f"The policy was trained for the function {learned.objective}, which its file does "
            "not hold. Give that function, or another objective."
        )
    options = {"cluster": cluster, "overcommit": overcommit, "compat": compat}
    problems = make_problems(workloads, objective or learned.objective, **options)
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
        run=trajectory.run,
        seed=seed,
    )
