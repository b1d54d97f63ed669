"""DeepJS's learner: REINFORCE on a small tanh network."""

from itertools import pairwise
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import make_vjp

from trace_lib.parallel import Engine, map_reduce
from trace_lib.sim.learning.features import LAYERS, WEIGHTS
from trace_lib.sim.learning.playing import Problem, Scorer
from trace_lib.sim.precedence import Floats, Integers

LEARNING_RATE = 0.001
_DECAYS = np.array([[0.9], [0.999]])  # Adam's, for the gradient and its square
_DECISIONS_AT_ONCE = 128


class Reinforce:
    name = "deepjs"
    default_iterations = 100
    windows = 1
    episodes_per_window = 12

    def __init__(self, problems: list[Problem], seed: int) -> None:
        random, parts = np.random.default_rng(seed), []
        for inputs, outputs in pairwise(LAYERS):
            limit = np.sqrt(6 / (inputs + outputs))  # Glorot's
            parts += [random.uniform(-limit, limit, inputs * outputs), np.zeros(outputs)]
        self.scorer = Scorer("deepjs", np.concatenate(parts)[:WEIGHTS], *_standardisation(problems))
        self._moments, self._steps = np.zeros((2, WEIGHTS)), 0

    def explore(
        self, problems: list[Problem], random: np.random.Generator, engine: Engine
    ) -> tuple[float, Floats]:
        """The mean cost of the episodes, and as the feedback the gradient of their reward."""
        shared = (problems[0], self.scorer)
        seeds = random.integers(2**63, size=self.episodes_per_window).tolist()
        earned = np.array(
            map_reduce(_rewards, seeds, shared=shared, engine=engine, releases_gil=True)
        )
        # Each episode is played again from its seed, so that no trajectory leaves its worker.
        units = zip(seeds, advantages(earned), strict=True)
        gradient = map_reduce(_gradient, units, np.add, shared=shared, engine=engine)
        return -earned.sum(axis=1).mean(), gradient / max(earned.size, 1)

    def learn(self, feedback: Floats) -> None:
        """A step of Adam. Autograd's own cannot be stopped and resumed."""
        self._steps += 1
        self._moments = _DECAYS * self._moments + (1 - _DECAYS) * np.array([feedback, feedback**2])
        mean, square = self._moments / (1 - _DECAYS**self._steps)
        weights = self.scorer.weights + LEARNING_RATE * mean / (np.sqrt(square) + 1e-8)
        self.scorer = self.scorer._replace(weights=weights)


def advantages(earned: Floats) -> Floats:
    """[episode, decision]: the reward to come less its mean over the episodes, standardised."""
    to_come = earned[:, ::-1].cumsum(axis=1)[:, ::-1]
    centred: Floats = to_come - to_come.mean(axis=0)
    if not centred.size or centred.std() <= 1e-9 * np.abs(to_come).max():  # only rounding is left
        return np.zeros_like(centred)
    return centred / float(centred.std())


def scores(weights: Any, inputs: Floats) -> Any:
    """The network, in a form that autograd can differentiate."""
    values, at = inputs, 0
    for before, after in pairwise(LAYERS[:-1]):
        matrix = anp.reshape(weights[at : at + before * after], (after, before))
        at += (before + 1) * after
        values = anp.tanh(anp.dot(values, matrix.T) + weights[at - after : at])
    return anp.dot(values, weights[at:])


def policy_gradient(
    weights: Floats, inputs: Floats, counts: Integers, actions: Integers, advantage: Floats
) -> Floats:
    """Of the sum over decisions of the advantage times the log-probability of the action."""
    pull_back, score = make_vjp(scores)(weights, inputs)
    first = counts.cumsum() - counts
    odds = np.exp(score - np.maximum.reduceat(score, first).repeat(counts))
    slope = -odds / np.add.reduceat(odds, first).repeat(counts)
    slope[first + actions] += 1
    gradient: Floats = pull_back(slope * advantage.repeat(counts))
    return gradient


def _rewards(seed: int, shared: tuple[Problem, Scorer]) -> Floats:
    problem, scorer = shared
    return problem.rewards(problem.rollout(scorer, seed))


def _gradient(unit: tuple[int, Floats], shared: tuple[Problem, Scorer]) -> Floats:
    (seed, advantage), (problem, scorer) = unit, shared
    _, decisions, features = problem.rollout(scorer, seed, keep=True)
    total, row = np.zeros(WEIGHTS), 0
    for first in range(0, len(decisions), _DECISIONS_AT_ONCE):
        part = slice(first, first + _DECISIONS_AT_ONCE)
        counts, actions = decisions["candidates"][part], decisions["action"][part]
        inputs = (features[row : row + counts.sum()] - scorer.center) / scorer.scale
        total += policy_gradient(scorer.weights, inputs, counts, actions, advantage[part])
        row += counts.sum()
    return total


def _standardisation(problems: list[Problem]) -> tuple[Floats, Floats]:
    """Free amounts become shares of the largest machine, and a task's numbers standard scores."""
    tasks, machines = [], []
    for problem in problems:
        scenario, seen = problem.scenario, [problem.cpu, 1]
        arrays, capacity = scenario.workload._arrays, scenario.cluster._capacity[:, seen]
        tasks += [np.column_stack([scenario.amounts[:, seen], arrays.estimate, arrays.instances])]
        machines += [np.nan_to_num(capacity, posinf=0)]
    return _center_and_scale(np.vstack(tasks), np.vstack(machines).max(axis=0))


def _center_and_scale(tasks: Floats, largest: Floats) -> tuple[Floats, Floats]:
    spread = np.where(np.ptp(tasks, axis=0) > 0, tasks.std(axis=0), tasks[0])
    scale = np.r_[largest, spread]
    return np.r_[0, 0, tasks.mean(axis=0)], np.where(scale > 0, scale, 1.0)
