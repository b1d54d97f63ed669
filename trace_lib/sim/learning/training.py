"""The loop that every learner shares: batches, progress, checkpoints and resuming."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from tqdm.auto import tqdm

from trace_lib.errors import InputError, check_choice
from trace_lib.files import PathLike
from trace_lib.parallel import Engine, resolve_engine
from trace_lib.sim.cluster import Cluster, check_whole
from trace_lib.sim.learning import policy_file
from trace_lib.sim.learning.playing import play_through
from trace_lib.sim.learning.policy import LearnedPolicy
from trace_lib.sim.learning.policy_file import FEATURES, Contents, Iteration, Settings
from trace_lib.sim.learning.problem import Problem, pose
from trace_lib.sim.workload import Workload

if TYPE_CHECKING:
    from trace_lib.sim.learning.evolution import Evolution
    from trace_lib.sim.learning.reinforce import Reinforce

MOST_ITERATIONS = 20_000
_CHECKPOINT_SECONDS = 10.0


def train(
    workloads: Workload | Iterable[Workload],
    *,
    objective: str = "makespan",
    method: str = "evolution",
    iterations: int | None = None,
    cluster: Cluster | None = None,
    seed: int = 0,
    overcommit: float = 1.0,
    compat: bool = False,
    out: PathLike | None = None,
    resume: bool = False,
    engine: Engine | str | None = None,
) -> LearnedPolicy:
    """Learn a policy from scratch on `workloads`, which are best many short windows.

    The reward per second is -1 for the objective "makespan", minus the number of unfinished tasks
    for "completion", and minus the sum of their 1 / duration for "slowdown". The method
    "evolution" searches for a linear score with CMA-ES, and "deepjs" trains DeepJS's network with
    REINFORCE. They take 60 and 100 `iterations` by default. The result depends on the seed, but
    not on the engine or on interruptions.

    The file `out` is replaced every few seconds, on Ctrl-C and at the end. With `resume`, training
    goes on from that file, if it exists, until `iterations` are done in all. The other options are
    those of `simulate`. Judge the policy on other windows than these.
    """
    check_choice("method", method, FEATURES)
    check_whole("The seed", seed, 0, 2**63 - 1)
    problems = pose(workloads, cluster, objective, overcommit, compat)
    learner = _learner(method, problems, seed)
    iterations = learner.default_iterations if iterations is None else iterations
    check_whole("The number of iterations", iterations, 1, MOST_ITERATIONS)
    settings = _settings(problems, method, seed)
    if resume and out is None:
        raise InputError("To resume, give the policy file as `out`.")
    done = _resumed(out, settings, iterations) if resume and out and Path(out).exists() else []
    for iteration in done:
        learner.learn(np.array(iteration.lesson))
    # This also finds a task that fits no machine before any time is spent.
    first_fit = np.array([problem.first_fit_cost() for problem in problems])
    synthetic = any(problem.workload.origin == "synthetic" for problem in problems)

    def checkpoint() -> LearnedPolicy:
        contents = Contents(
            format=policy_file.FORMAT,
            version=policy_file.VERSION,
            checksum=0,
            features=list(FEATURES[method]),
            weights=learner.weights.tolist(),
            center=learner.center.tolist(),
            scale=learner.scale.tolist(),
            origin="synthetic" if synthetic else "simulated",
            settings=settings,
            iterations=done.copy(),
        )
        policy = LearnedPolicy(contents, learner.name)
        if out is not None and done:
            policy.save(out)
        return policy

    # Compile here, or each worker would do so for itself.
    play_through(problems[0].start(), checkpoint()._scorer)
    engine, saved = resolve_engine(engine), -np.inf
    with tqdm(desc="Training", total=iterations, initial=len(done), disable=None, delay=1) as bar:
        try:
            while len(done) < iterations:
                batch = _batch(len(problems), learner.windows, len(done), seed)
                random = np.random.default_rng([seed, 1, len(done)])
                cost, lesson = learner.explore([problems[i] for i in batch], random, engine)
                learner.learn(lesson)
                episodes = len(batch) * learner.episodes_per_window
                baseline = float(first_fit[batch].mean())
                done.append(Iteration(episodes, float(cost), baseline, lesson.tolist()))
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
    return f"{cost / baseline - 1:+.1%} against first_fit"


def _settings(problems: list[Problem], method: Any, seed: int) -> Settings:
    tasks = [problem.workload._arrays for problem in problems]
    objective: Any = problems[0].objective
    return Settings(
        method=method,
        objective=objective,
        seed=int(seed),
        compat=bool(problems[0].compat),
        overcommit=float(problems[0].overcommit),
        workloads=_digest(
            column
            for a in tasks
            for column in (
                a.submit,
                a.duration,
                a.estimate,
                a.demand,
                a.instances,
                a.priority,
                a.edges,
            )
        ),
        clusters=_digest(problem.cluster._capacity for problem in problems),
    )


def _digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.append(array, len(array)).astype("<f8").tobytes())
    return digest.hexdigest()[:16]


def _resumed(path: PathLike, settings: Settings, iterations: int) -> list[Iteration]:
    contents = policy_file.read_policy(path)
    before, now = map(msgspec.structs.asdict, (contents.settings, settings))
    changes = [
        f"other {name}" if name in ("workloads", "clusters") else f"{name} {before[name]}"
        for name in now
        if before[name] != now[name]
    ]
    if changes:
        raise InputError(
            f"{path}: this policy was trained with {' and '.join(changes)}. Resume with the same "
            "settings, or train into another file."
        )
    if len(contents.iterations) > iterations:
        raise InputError(
            f"{path}: this policy already has {len(contents.iterations):,} iterations, more than "
            f"the {iterations:,} asked for. Give the total that you want."
        )
    return contents.iterations
