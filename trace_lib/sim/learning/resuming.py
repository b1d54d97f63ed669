"""Whether a policy file belongs to this training run, and keeping it if it does not."""

import hashlib
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from trace_lib.errors import InputError, warn
from trace_lib.files import PathLike
from trace_lib.sim.learning.policy_file import Iteration, Settings, read_policy
from trace_lib.sim.learning.problem import ACCRUING, Objective, Problem, objective_name
from trace_lib.sim.precedence import Floats

_ARRAYS = ("submit", "duration", "estimate", "demand", "instances", "priority", "edges")
_DIGESTS = {"workloads": "other workloads", "clusters": "other clusters", "cost": "other costs"}


def settings_of(problems: list[Problem], method: Any, seed: int, first_fit: Floats) -> Settings:
    """All that decides the course of training. `first_fit` is that policy's cost per problem."""
    (first, objective), scenarios = problems[0], [problem.scenario for problem in problems]
    return Settings(
        method=method,
        objective=objective_name(objective),
        seed=int(seed),
        compat=bool(first.compat),
        overcommit=float(first.overcommit),
        workloads=_digest(getattr(s.workload._arrays, name) for s in scenarios for name in _ARRAYS),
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
