"""Whether a policy file belongs to this training run, and keeping it if it does not."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from trace_lib.errors import InputError, warn
from trace_lib.files import PathLike
from trace_lib.sim.learning.playing import ACCRUING, Objective, Problem, objective_name
from trace_lib.sim.learning.policy_file import Iteration, Settings, read_policy
from trace_lib.sim.precedence import Floats
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.task_table import WHEN_EMPTY

_ARRAYS = ("submit", "duration", "estimate", "demand", "instances", "priority", "edges")
_DIGESTS = {"workloads": "other workloads", "clusters": "other clusters", "cost": "other costs"}


def settings_of(problems: list[Problem], method: Any, seed: int, first_fit: Floats) -> Settings:
    """All that decides the course of training. `first_fit` is that policy's cost per problem."""
    scenarios = [problem.scenario for problem in problems]
    first, objective = scenarios[0], problems[0].objective
    return Settings(
        method=method,
        objective=objective_name(objective),
        seed=int(seed),
        compat=bool(first.compat),
        overcommit=float(first.overcommit),
        workloads=_digest(array for scenario in scenarios for array in _work_of(scenario)),
        clusters=_digest(scenario.cluster._capacity for scenario in scenarios),
        cost="" if objective in ACCRUING else _digest([first_fit, _code(objective)]),
    )


def earlier_iterations(
    path: PathLike | None, settings: Settings, iterations: int, resume: bool | None
) -> tuple[list[Iteration], str]:
    """The file's iterations if training can go on from them, and otherwise why it cannot."""
    if path is None or not Path(path).is_file() or not (resume or Path(path).stat().st_size):
        return [], ""
    try:
        contents = read_policy(path)
    except InputError:
        if resume:
            raise
        return [], "is no policy that this release can read"
    before, now = map(msgspec.structs.asdict, (contents.settings, settings))
    changes = [_DIGESTS.get(x, f"{x} {before[x]}") for x in now if before[x] != now[x]]
    if changes:
        obstacle = f"was trained with {' and '.join(changes)}"
    elif (done := len(contents.iterations)) > iterations:
        obstacle = f"already has {done:,} iterations, more than the {iterations:,} asked for"
    elif resume is False:
        return [], "is not to be resumed"
    else:
        return contents.iterations, ""
    if resume:
        raise InputError(
            f"{path}: this policy {obstacle}. Resume with the same settings, or train into "
            "another file."
        )
    return [], obstacle


def keep_copy(path: PathLike, reason: str) -> None:
    """Copy the file to the first free name of the form policy.1.json, and say so."""
    old = Path(path)
    content = old.read_bytes()
    names = (old.with_name(f"{old.stem}.{number}{old.suffix}") for number in itertools.count(1))
    copy = next(name for name in names if not name.exists())
    with copy.open("xb") as stream:
        stream.write(content)
    warn(f"The earlier {old} {reason}, so it is kept as {copy}.")


def _work_of(scenario: Scenario) -> Iterator[Any]:
    """All of a workload that decides a schedule."""
    workload = scenario.workload
    yield from (getattr(workload._arrays, name) for name in _ARRAYS)
    optional = ("machine", "gang", "spread", "fail_after", *WHEN_EMPTY.keys() - {"requested"})
    for name in filter(workload._uses, sorted([*optional, *scenario.cluster._named])):
        yield pd.util.hash_array(workload._tasks[name].map(str).to_numpy(object))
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
