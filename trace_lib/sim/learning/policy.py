"""A trained policy."""

import os

import numpy as np
import pandas as pd

from trace_lib.files import PathLike
from trace_lib.sim.learning.playing import Problem, Scorer
from trace_lib.sim.learning.policy_file import Contents, read_policy, write_policy
from trace_lib.sim.metrics import History
from trace_lib.sim.precedence import Floats
from trace_lib.sim.scenario import Scenario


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

    def _play(self, scenario: Scenario) -> History:
        return Problem(scenario).rollout(self._scorer, name=self.name).driver.history()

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
    >>> from trace_lib.sim import learning
    >>> work = sim.generate_workload(3, seed=1)
    >>> policy = learning.train(work, iterations=1, seed=1)
    >>> policy.save("policy.json")
    >>> same = learning.load_policy("policy.json")
    """
    return LearnedPolicy(read_policy(path), os.fspath(path))
