"""The policy file: JSON with the weights and all that training needs to go on from it."""

import hashlib
import itertools
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import pandas as pd

from trace_lib.errors import InputError, warn
from trace_lib.files import PathLike, open_text, write_text
from trace_lib.sim.learning.deciding import FEATURES, WEIGHTS
from trace_lib.sim.learning.playing import ACCRUING, Objective, Problem, objective_name
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.tasks import WHEN_EMPTY, Floats

FORMAT, VERSION = "trace-lib policy", 1
MOST_CHARACTERS = 100_000_000
_ARRAYS = ("submit", "duration", "estimate", "demand", "instances", "priority", "edges")
_DIGESTS = {"workloads": "other workloads", "clusters": "other clusters", "cost": "other costs"}

Number = Annotated[float, msgspec.Meta(ge=-1e100, le=1e100)]


class Iteration(msgspec.Struct):
    episodes: Annotated[int, msgspec.Meta(ge=0, le=10**9)]
    cost: float
    first_fit_cost: float
    # What the optimiser was told. Telling it again restores its state, which is thus never stored.
    feedback: list[Number] = msgspec.field(name="lesson")


class Settings(msgspec.Struct, omit_defaults=True):
    method: Literal["evolution", "deepjs"]
    objective: str
    seed: int
    compat: bool
    overcommit: float
    workloads: str  # a digest
    clusters: str
    cost: str = ""  # a digest, where the objective is a measure or a function


class Contents(msgspec.Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    checksum: int = 0  # set as it is written
    features: list[str]
    weights: list[Number]
    center: list[Number]  # DeepJS's network sees (feature - center) / scale
    scale: list[Annotated[float, msgspec.Meta(gt=0)]]
    origin: str
    settings: Settings
    iterations: list[Iteration]


def write_policy(path: PathLike, contents: Contents) -> None:
    signed = msgspec.structs.replace(contents, checksum=_checksum(contents))
    write_text(path, msgspec.json.encode(signed).decode() + "\n")


def read_policy(path: PathLike) -> Contents:
    with open_text(path) as stream:
        text = stream.read(MOST_CHARACTERS + 1)
    remedy = "Use a file written by `trace-lib train`."
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{path}: a policy has at most {MOST_CHARACTERS:,} characters. {remedy}")
    try:
        document = msgspec.json.decode(text, type=dict)
        if document.get("format") != FORMAT:
            raise InputError(f"{path}: this is not a policy file. {remedy}")
        if (version := document.get("version")) != VERSION:
            raise InputError(
                f"{path}: the policy has format version {version!r:.20}, and this release reads "
                f"version {VERSION}. Upgrade trace-lib."
            )
        contents = msgspec.convert(document, Contents)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: damaged, or not a policy file ({error}). {remedy}") from None
    method = contents.settings.method
    if tuple(contents.features) != FEATURES[method]:
        raise InputError(
            f"{path}: the policy was made for other features ({', '.join(contents.features[:30])})"
            f" than {method} uses ({', '.join(FEATURES[method])}). Train it again."
        )
    inputs = len(contents.features)
    sizes = (WEIGHTS, inputs, inputs) if method == "deepjs" else (inputs, 0, 0)
    found = tuple(map(len, (contents.weights, contents.center, contents.scale)))
    if found != sizes or contents.checksum != _checksum(contents):
        raise InputError(
            f"{path}: the policy is damaged: its numbers are not those that were written. "
            "Restore a copy, or train it again."
        )
    return contents


def _checksum(contents: Contents) -> int:
    """Of the numbers and not of their spelling, so that reformatting the JSON does no harm."""
    steps = ([i.cost, i.first_fit_cost, *i.feedback] for i in contents.iterations)
    numbers = np.concatenate([contents.weights, contents.center, contents.scale, *steps])
    return zlib.crc32((numbers + 0.0).astype("<f8").tobytes())  # adding 0 turns -0 into 0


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
