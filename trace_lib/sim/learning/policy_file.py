"""The policy file: JSON that holds the weights and all that is needed to resume training."""

import zlib
from typing import Annotated, Literal

import msgspec
import numpy as np

from trace_lib.errors import InputError
from trace_lib.files import PathLike, open_text, write_text
from trace_lib.sim.learning.features import FEATURES, WEIGHTS

FORMAT, VERSION = "trace-lib policy", 1
MOST_CHARACTERS = 100_000_000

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


class _Header(msgspec.Struct):
    format: str = ""
    version: int = 0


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
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT:
            raise InputError(f"{path}: this is not a policy file. {remedy}")
        if header.version != VERSION:
            raise InputError(
                f"{path}: the policy has format version {header.version}, and this release reads "
                f"version {VERSION}. Upgrade trace-lib."
            )
        contents = msgspec.json.decode(text, type=Contents)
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
