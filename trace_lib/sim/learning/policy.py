"""A trained policy, and its file: JSON with the weights and all that training needs to go on."""

import os
import zlib
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_count, errors_at
from trace_lib.files import PathLike, open_text, write_text
from trace_lib.parallel import Engine, map_reduce
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.learning.deciding import FEATURES, WEIGHTS
from trace_lib.sim.learning.playing import Episode, Objective, Player, Scorer
from trace_lib.sim.results import Run
from trace_lib.sim.scenario import Scenario, scenarios_of
from trace_lib.sim.tasks import Floats
from trace_lib.sim.workload import Workload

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
        signed = msgspec.structs.replace(self._contents, checksum=_checksum(self._contents))
        write_text(path, msgspec.json.encode(signed).decode() + "\n")

    def _play(self, scenario: Scenario, name: str, seed: int) -> Run:
        return Player(scenario, self._scorer, name, seed).serve()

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
    >>> _ = sim.learning.train(sim.generate_workload(3), iterations=1, out="policy.json")
    >>> sim.learning.load_policy("policy.json").name
    'policy.json'
    """
    with open_text(path) as stream:
        text = stream.read(MOST_CHARACTERS)
    with errors_at(path):
        return LearnedPolicy(_decode(text), os.fspath(path))


def _decode(text: str) -> Contents:
    try:
        document = msgspec.json.decode(text, type=dict)
        if document.get("format") != FORMAT:
            raise msgspec.DecodeError(f"its format is not {FORMAT}")
        if (version := document.get("version")) != VERSION:
            raise InputError(
                f"the policy has format version {version!r:.20}, and this release reads version "
                f"{VERSION}. Upgrade trace-lib."
            )
        contents = msgspec.convert(document, Contents)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"damaged, or not a policy file of at most {MOST_CHARACTERS:,} characters ({error}). "
            "Use a file written by `trace-lib train`."
        ) from None
    method, inputs = contents.settings.method, len(contents.features)
    if tuple(contents.features) != FEATURES[method]:
        others = ", ".join(contents.features[:30])
        raise InputError(f"the policy was made for other features ({others}). Train it again.")
    sizes = (WEIGHTS, inputs, inputs) if method == "deepjs" else (inputs, 0, 0)
    found = tuple(map(len, (contents.weights, contents.center, contents.scale)))
    if found != sizes or contents.checksum != _checksum(contents):
        raise InputError("the policy's numbers are damaged. Restore a copy, or train it again.")
    return contents


def _checksum(contents: Contents) -> int:
    """Of the numbers and not of their spelling, so that reformatting the JSON does no harm."""
    steps = ([i.cost, i.first_fit_cost, *i.feedback] for i in contents.iterations)
    numbers = np.concatenate([contents.weights, contents.center, contents.scale, *steps])
    return zlib.crc32((numbers + 0.0).astype("<f8").tobytes())  # adding 0 turns -0 into 0


def play_episodes(
    workloads: Workload | Iterable[Workload],
    policy: LearnedPolicy | PathLike,
    *,
    episodes: int = 1,
    objective: Objective | None = None,
    cluster: Cluster | None = None,
    seed: int = 0,
    overcommit: float = 1.0,
    compat: bool = False,
    engine: Engine | str | None = None,
) -> list[Episode]:
    """Play `episodes` episodes of each workload in turn, rewarded by `objective`.

    Each episode has its own seed, derived from `seed`, so the result is the same for any engine
    and number of workers. Only DeepJS policies draw lots.

    Parameters
    ----------
    workloads, episodes
        One workload or several, and how many episodes of each.
    policy
        A learned policy, or its file.
    objective
        The cost, as for `train`. The default is the one that the policy was trained for.
    cluster, seed, overcommit, compat, engine
        As for `simulate` and `compare`.

    Examples
    --------
    >>> from trace_lib import sim
    >>> work = sim.generate_workload(3, seed=1)
    >>> len(sim.learning.play_episodes(work, sim.learning.train(work, iterations=1), episodes=2))
    2
    """
    check_count("The number of episodes", episodes, 1)
    check_count("The seed", seed, 0)
    learned = policy if isinstance(policy, LearnedPolicy) else load_policy(policy)
    scenarios = scenarios_of(workloads, cluster=cluster, overcommit=overcommit, compat=compat)
    units = [
        (scenario, int(np.random.default_rng([seed, i, episode]).integers(2**63)))
        for i, scenario in enumerate(scenarios)
        for episode in range(episodes)
    ]

    def play(unit: tuple[Scenario, int]) -> Episode:
        player = Player(unit[0], learned._scorer, learned.name, unit[1], keep=True)
        return player.episode(objective or learned.objective)

    return list(map_reduce(play, units, engine=engine, progress="Playing", releases_gil=True))
