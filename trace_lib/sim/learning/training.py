"""Training: CMA-ES over a linear score, or DeepJS's REINFORCE on a small network.

In each iteration a learner `explore`s some windows, and then `learn`s from the feedback.
"""

import hashlib
import shutil
import time
from collections.abc import Iterable, Iterator
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import autograd.numpy as anp
import msgspec
import numpy as np
import pandas as pd
from autograd import make_vjp
from cmaes import CMA
from numpy.random import Generator

from trace_lib.display import progress
from trace_lib.errors import InputError, check_choice, check_count, warn
from trace_lib.files import PathLike
from trace_lib.parallel import Engine, map_reduce, resolve_engine
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.learning import playing
from trace_lib.sim.learning.deciding import FEATURES, LAYERS, TINY, WEIGHTS
from trace_lib.sim.learning.playing import Objective, Player, Scorer
from trace_lib.sim.learning.policy import Contents, Iteration, LearnedPolicy, Settings, load_policy
from trace_lib.sim.scenario import Scenario, scenarios_of
from trace_lib.sim.tasks import WHEN_EMPTY, Floats, Integers
from trace_lib.sim.workload import Workload

MOST_ITERATIONS = 20_000
_CHECKPOINT_SECONDS = 10.0
POPULATION = 16
_DECIMALS = 4  # keeps policy files short
LEARNING_RATE = 0.001
_DECAYS = np.array([[0.9], [0.999]])  # Adam's, for the gradient and its square
_DECISIONS_AT_ONCE = 128
_DIGESTS = {"workloads": "other workloads", "clusters": "other clusters", "cost": "other costs"}


def train(
    workloads: Workload | Iterable[Workload],
    *,
    objective: Objective = "makespan",
    method: str = "evolution",
    iterations: int | None = None,
    cluster: Cluster | None = None,
    seed: int = 0,
    overcommit: float = 1.0,
    compat: bool = False,
    out: PathLike | None = None,
    resume: bool | None = None,
    engine: Engine | str | None = None,
) -> LearnedPolicy:
    """Learn a policy from scratch on `workloads`, which are best many short windows.

    The result depends on the seed, but not on the engine or on interruptions. Judge the policy on
    other windows than these.

    Parameters
    ----------
    workloads
        The windows to learn from.
    objective
        The cost to lower. Each second costs 1 for "makespan", the number of unfinished tasks for
        "completion", and the sum of their 1 / duration for "slowdown". It can also be a column of
        `Run.metrics`, such as "mean_wait", or a function from a `Run` to a number.
    method
        "evolution" searches for a linear score with CMA-ES, and "deepjs" trains DeepJS's network
        with REINFORCE.
    iterations
        In all, those of a resumed file included. The default is 60, or 100 for "deepjs".
    out
        The policy file, written every few seconds, on Ctrl-C and at the end. If it exists and the
        settings are the same, training goes on from it. Otherwise the old file is kept beside the
        new one, as `policy.1.json` for `policy.json`.
    resume
        True makes other settings an error, and False starts afresh, keeping the old file.
    cluster, seed, overcommit, compat, engine
        As for `simulate` and `compare`.

    Examples
    --------
    >>> from trace_lib import sim
    >>> windows = sim.generate_workload(8, load=0.5, seed=1).windows(2)
    >>> train(windows, objective=lambda run: run.jobs["wait"].max(), iterations=2)
    <LearnedPolicy: evolution for <lambda>(), 2 iterations>
    """
    check_choice("method", method, FEATURES)
    check_count("The seed", seed, 0, 2**63 - 1)
    scenarios = scenarios_of(workloads, cluster=cluster, overcommit=overcommit, compat=compat)
    learner = Reinforce(scenarios, seed) if method == "deepjs" else Evolution()
    iterations = learner.default_iterations if iterations is None else iterations
    check_count("The number of iterations", iterations, 1, MOST_ITERATIONS)
    if resume and out is None:
        raise InputError("To resume, give the policy file as `out`.")
    # This also finds a wrong objective before any time is spent.
    first_fit = np.array([playing.first_fit_cost(scenario, objective) for scenario in scenarios])
    settings = Settings(
        method=learner.scorer.method,
        objective=playing.objective_name(objective),
        seed=int(seed),
        compat=bool(compat),
        overcommit=float(overcommit),
        workloads=_digest(array for scenario in scenarios for array in _work_of(scenario)),
        clusters=_digest(scenario.cluster._capacity for scenario in scenarios),
        cost="" if objective in playing.ACCRUING else _digest([first_fit, _code(objective)]),
    )
    done = [] if out is None else _resume(Path(out), settings, iterations, resume)
    for iteration in done:
        learner.learn(np.array(iteration.feedback))
    synthetic = any(scenario.workload.origin == "synthetic" for scenario in scenarios)

    def checkpoint() -> LearnedPolicy:
        contents = Contents(
            features=list(FEATURES[method]),
            weights=learner.scorer.weights.tolist(),
            center=learner.scorer.center.tolist(),
            scale=learner.scorer.scale.tolist(),
            origin="synthetic" if synthetic else "simulated",
            settings=settings,
            iterations=done,
        )
        policy = LearnedPolicy(contents, learner.name)
        if out is not None and done:
            policy.save(out)
        return policy

    engine, saved = resolve_engine(engine), -np.inf
    try:
        for number in progress("Training", range(len(done), iterations)):
            batch = _batch(len(scenarios), learner.windows, number, seed)
            random = np.random.default_rng([seed, 1, number])
            windows = [scenarios[i] for i in batch]
            cost, feedback = learner.explore(windows, objective, random, engine)
            learner.learn(feedback)
            episodes, baseline = len(batch) * learner.episodes_per_window, first_fit[batch].mean()
            done.append(Iteration(episodes, float(cost), float(baseline), feedback.tolist()))
            if time.monotonic() > saved + _CHECKPOINT_SECONDS:
                checkpoint()
                saved = time.monotonic()
    finally:
        policy = checkpoint()
    return policy


def _resume(
    path: Path, settings: Settings, iterations: int, resume: bool | None
) -> list[Iteration]:
    """The file's iterations if training can go on from them. Otherwise it is kept as a copy."""
    if not path.is_file() or not (resume or path.stat().st_size):
        return []
    try:
        contents = load_policy(path)._contents
        before, now = map(msgspec.structs.asdict, (contents.settings, settings))
        if changes := [_DIGESTS.get(x, f"{x} {before[x]}") for x in now if before[x] != now[x]]:
            raise InputError(f"{path} was trained with {' and '.join(changes)}.")
        if (done := len(contents.iterations)) > iterations:
            raise InputError(f"{path} already has {done:,} iterations, more than {iterations:,}.")
        if resume is False:
            raise InputError(f"{path} is not to be resumed.")
        return contents.iterations
    except InputError as obstacle:
        if resume:
            raise InputError(f"{obstacle} To start afresh, train into another file.") from None
        names = (path.with_stem(f"{path.stem}.{number}") for number in count(1))
        copy = shutil.copyfile(path, next(name for name in names if not name.exists()))
        warn(f"{obstacle} Training starts afresh, and that file is kept as {copy}.")
        return []


def _work_of(scenario: Scenario) -> Iterator[Any]:
    """All of a workload that decides a schedule."""
    tasks = scenario.tasks
    yield from (tasks["submit"], tasks["duration"], tasks["estimate"], scenario.amounts[:, :3])
    yield from (tasks["instances"], tasks["priority"], tasks.edges)
    optional = ("machine", "gang", "spread", "fail_after", *WHEN_EMPTY.keys() - {"requested"})
    for name in filter(tasks.uses, sorted([*optional, *scenario.cluster._named])):
        yield pd.util.hash_array(tasks.table[name].map(str).to_numpy(object))
    if scenario.allowed_of_task.any():
        yield from (scenario.allowed, scenario.allowed_of_task)


def _code(objective: Objective) -> list[int]:
    """A function's instructions and constants. What else it reads shows in first-fit's costs."""
    if (code := getattr(objective, "__code__", None)) is None:
        return []
    constants = [value for value in code.co_consts if isinstance(value, str | int | float)]
    return list(code.co_code + repr([code.co_names, constants]).encode())


def _digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.append(array, len(array)).astype("<f8").tobytes())
    return digest.hexdigest()[:16]


def _batch(windows: int, size: int, iteration: int, seed: int) -> list[int]:
    """The iteration's windows, from a shuffle that is renewed when too few are left."""
    size = min(size, windows)
    shuffle, place = divmod(iteration, windows // size)
    order = np.random.default_rng([seed, 2, shuffle]).permutation(windows)
    return [int(window) for window in order[place * size : (place + 1) * size]]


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
        recent = self._directions[len(self._directions) * 2 // 3 :] or [self._search.mean]
        return Scorer("evolution", np.mean(recent, axis=0))

    def explore(
        self, windows: list[Scenario], objective: Objective, random: Generator, engine: Engine
    ) -> tuple[float, Floats]:
        """The present weights' cost, and as feedback each trial's weights and then its rank."""
        self._search.reseed_rng(int(random.integers(2**32)))
        trials = np.round([self._search.ask() for _ in range(POPULATION)], _DECIMALS)
        weights = np.vstack([self.scorer.weights, trials])
        parts = np.array_split(weights, min(engine.workers, len(weights)))
        units = [(window, part) for window in windows for part in parts]
        costs = map_reduce(_costs, units, shared=objective, engine=engine, releases_gil=True)
        costs = np.concatenate(costs).reshape(len(windows), -1)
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


def _costs(unit: tuple[Scenario, Floats], objective: Objective) -> list[float]:
    window, trials = unit
    players = (Player(window, Scorer("evolution", weights), "learned") for weights in trials)
    return [playing.total_cost(player, objective) for player in players]


class Reinforce:
    name = "deepjs"
    default_iterations = 100
    windows = 1
    episodes_per_window = 12

    def __init__(self, windows: list[Scenario], seed: int) -> None:
        random, parts = np.random.default_rng(seed), []
        for inputs, outputs in pairwise(LAYERS):
            limit = np.sqrt(6 / (inputs + outputs))  # Glorot's
            parts += [random.uniform(-limit, limit, inputs * outputs), np.zeros(outputs)]
        self.scorer = Scorer("deepjs", np.concatenate(parts)[:WEIGHTS], *_standardisation(windows))
        self._moments, self._steps = np.zeros((2, WEIGHTS)), 0

    def explore(
        self, windows: list[Scenario], objective: Objective, random: Generator, engine: Engine
    ) -> tuple[float, Floats]:
        """The mean cost of the episodes, and as the feedback the gradient of their reward."""
        shared = (windows[0], self.scorer, objective)
        seeds = random.integers(2**63, size=self.episodes_per_window).tolist()
        rewards = map_reduce(_rewards, seeds, shared=shared, engine=engine, releases_gil=True)
        earned = np.array(rewards)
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


def _rewards(seed: int, shared: tuple[Scenario, Scorer, Objective]) -> Floats:
    window, scorer, objective = shared
    return Player(window, scorer, "deepjs", seed).episode(objective).reward


def _gradient(unit: tuple[int, Floats], shared: tuple[Scenario, Scorer, Objective]) -> Floats:
    (seed, advantage), (window, scorer, objective) = unit, shared
    episode = Player(window, scorer, "deepjs", seed, keep=True).episode(objective)
    total = np.zeros(WEIGHTS)
    for first in range(0, len(advantage), _DECISIONS_AT_ONCE):
        part = slice(first, first + _DECISIONS_AT_ONCE)
        counts, actions = np.array(list(map(len, episode.features[part]))), episode.action[part]
        inputs = (np.vstack(episode.features[part]) - scorer.center) / scorer.scale
        total += policy_gradient(scorer.weights, inputs, counts, actions, advantage[part])
    return total


def _standardisation(windows: list[Scenario]) -> tuple[Floats, Floats]:
    """Free amounts become shares of the largest machine, and a task's numbers standard scores."""
    tasks, machines = [], []
    for window in windows:
        seen, own = playing.resources_seen(window), window.tasks
        tasks.append(np.column_stack([window.amounts[:, seen], own["estimate"], own["instances"]]))
        machines.append(np.nan_to_num(window.cluster._capacity[:, seen], posinf=0))
    values = np.vstack(tasks)
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), values[0])
    scale = np.r_[np.vstack(machines).max(axis=0), spread]
    return np.r_[0, 0, values.mean(axis=0)], np.where(scale > 0, scale, 1.0)
