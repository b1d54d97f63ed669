"""The loop that every learner shares: batches, progress, checkpoints and resuming."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from trace_lib.display import progress
from trace_lib.errors import InputError, check_choice, check_count
from trace_lib.files import PathLike
from trace_lib.parallel import Engine, resolve_engine
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.learning.features import FEATURES
from trace_lib.sim.learning.playing import Objective, Problem, make_problems
from trace_lib.sim.learning.policy import LearnedPolicy
from trace_lib.sim.learning.policy_file import Contents, Iteration
from trace_lib.sim.learning.resuming import earlier_iterations, keep_copy, settings_of
from trace_lib.sim.workload import Workload

if TYPE_CHECKING:
    from trace_lib.sim.learning.evolution import Evolution
    from trace_lib.sim.learning.reinforce import Reinforce

MOST_ITERATIONS = 20_000
_CHECKPOINT_SECONDS = 10.0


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
    problems = make_problems(workloads, cluster, objective, overcommit, compat)
    learner = _learner(method, problems, seed)
    iterations = learner.default_iterations if iterations is None else iterations
    check_count("The number of iterations", iterations, 1, MOST_ITERATIONS)
    if resume and out is None:
        raise InputError("To resume, give the policy file as `out`.")
    # This also finds a wrong objective before any time is spent.
    first_fit = np.array([problem.first_fit_cost() for problem in problems])
    settings = settings_of(problems, method, seed, first_fit)
    done, other_run = earlier_iterations(out, settings, iterations, resume)
    for iteration in done:
        learner.learn(np.array(iteration.feedback))
    synthetic = any(problem.scenario.workload.origin == "synthetic" for problem in problems)

    def checkpoint() -> LearnedPolicy:
        nonlocal other_run
        contents = Contents(
            features=list(FEATURES[method]),
            weights=learner.scorer.weights.tolist(),
            center=learner.scorer.center.tolist(),
            scale=learner.scorer.scale.tolist(),
            origin="synthetic" if synthetic else "simulated",
            settings=settings,
            iterations=done.copy(),
        )
        policy = LearnedPolicy(contents, learner.name)
        if out is not None and done:
            if other_run:
                keep_copy(out, other_run)
                other_run = ""
            policy.save(out)
        return policy

    engine, saved = resolve_engine(engine), -np.inf
    with progress("Training", total=iterations, initial=len(done)) as bar:
        try:
            while len(done) < iterations:
                batch = _batch(len(problems), learner.windows, len(done), seed)
                random = np.random.default_rng([seed, 1, len(done)])
                cost, feedback = learner.explore([problems[i] for i in batch], random, engine)
                learner.learn(feedback)
                episodes = len(batch) * learner.episodes_per_window
                baseline = float(first_fit[batch].mean())
                done.append(Iteration(episodes, float(cost), baseline, feedback.tolist()))
                bar.set_postfix_str(_recent_change(done), refresh=False)
                bar.update()
                if time.monotonic() > saved + _CHECKPOINT_SECONDS:
                    checkpoint()
                    saved = time.monotonic()
        finally:
            policy = checkpoint()
    return policy


def _learner(method: str, problems: list[Problem], seed: int) -> Evolution | Reinforce:
    """Imported late, since running a policy needs neither optimiser's library."""
    if method == "deepjs":
        from trace_lib.sim.learning.reinforce import Reinforce

        return Reinforce(problems, seed)
    from trace_lib.sim.learning.evolution import Evolution

    return Evolution()


def _batch(windows: int, size: int, iteration: int, seed: int) -> list[int]:
    """The iteration's windows, from a shuffle that is renewed when too few are left."""
    size = min(size, windows)
    shuffle, place = divmod(iteration, windows // size)
    order = np.random.default_rng([seed, 2, shuffle]).permutation(windows)
    return [int(window) for window in order[place * size : (place + 1) * size]]


def _recent_change(done: list[Iteration]) -> str:
    cost, baseline = np.sum([(step.cost, step.first_fit_cost) for step in done[-10:]], axis=0)
    return f"{(cost - baseline) / abs(baseline):+.1%} against first_fit" if baseline else ""
