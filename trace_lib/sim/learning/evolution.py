"""The default learner: CMA-ES over the weights of a linear score."""

import numpy as np
from cmaes import CMA

from trace_lib.parallel import Engine, map_reduce
from trace_lib.sim.learning.features import FEATURES, TINY
from trace_lib.sim.learning.playing import Problem, Scorer
from trace_lib.sim.precedence import Floats

POPULATION = 16
_DECIMALS = 4  # keeps policy files short


class Evolution:
    name = "learned"
    default_iterations = 60
    windows = 10
    episodes_per_window = POPULATION + 1

    def __init__(self) -> None:
        self._search = CMA(np.zeros(len(FEATURES["evolution"])), 1.0, population_size=POPULATION)
        self._directions: list[Floats] = []

    @property
    def scorer(self) -> Scorer:
        """The mean over the last third of the search, which evens out the luck of its windows."""
        recent = self._directions[len(self._directions) * 2 // 3 :] or [
            np.zeros(len(FEATURES["evolution"]))
        ]
        return Scorer("evolution", np.mean(recent, axis=0))

    def explore(
        self, problems: list[Problem], random: np.random.Generator, engine: Engine
    ) -> tuple[float, Floats]:
        """The present weights' cost, and as feedback each trial's weights and then its rank."""
        self._search.reseed_rng(int(random.integers(2**32)))
        trials = np.round([self._search.ask() for _ in range(POPULATION)], _DECIMALS)
        weights = np.vstack([self.scorer.weights, trials])
        parts = np.array_split(weights, min(engine.workers, len(weights)))
        units = [(problem, part) for problem in problems for part in parts]
        costs = map_reduce(_costs, units, engine=engine, releases_gil=True)
        costs = np.concatenate(costs).reshape(len(problems), -1)
        merit = np.mean([_scale_free(trial_costs) for trial_costs in costs[:, 1:]], axis=0)
        ranks = merit.argsort(kind="stable").argsort()
        return costs[:, 0].mean(), np.column_stack([trials, ranks]).ravel()

    def learn(self, feedback: Floats) -> None:
        self._search.tell([(row[:-1], row[-1]) for row in feedback.reshape(POPULATION, -1)])
        # Only the direction of the weights decides which pair scores highest.
        mean = self._search.mean
        self._directions.append(mean / max(np.linalg.norm(mean), TINY))


def _scale_free(costs: Floats) -> Floats:
    """One window's costs on a scale that gives a short window as much say as a long one."""
    return np.log(costs) if costs.min() > 0 else costs / max(np.abs(costs).mean(), TINY)


def _costs(unit: tuple[Problem, Floats]) -> list[float]:
    problem, trials = unit
    return [
        problem.cost(problem.rollout(Scorer("evolution", weights)).driver) for weights in trials
    ]
