"""How a cluster is shared: a priority that ages and follows fair shares, and limits per group."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, listed
from trace_lib.sim.precedence import Floats, Integers
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.task_table import check_seconds
from trace_lib.sim.workload import Workload

_WEEK = 7 * 86_400.0
Path = tuple[Any, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Multifactor:
    """An `order` by Slurm's multifactor priority, highest first. Times are in seconds.

    The priority is `base + age * min(1, time since submission / max_age) + fair_share * factor`.
    The factor is Fair Tree's. Sibling accounts are ranked by shares over usage, and then the users
    within each. A user's factor is the fraction of all users who rank no higher.

    Parameters
    ----------
    base
        A column with the part that never changes, such as that for size and partition.
    age, max_age, fair_share
        As in the formula.
    half_life, period
        Usage halves in the one, which may be infinite. Priorities are renewed once in the other.
    accounts
        The columns that give a task's path in the tree, from the top. Empty cells are skipped.
    shares, usage
        By path, such as `("physics", "ada")`: shares (1), and a user's usage at the start (0).
    charge
        The column whose seconds count as usage.

    Examples
    --------
    >>> from trace_lib import sim
    >>> order = sim.Multifactor(age=1000, max_age=86_400, fair_share=4000)
    >>> sim.simulate(sim.generate_workload(20, kind="users"), sim.Scheduler(order=order)).policy
    'Scheduler(order=multifactor)'
    """

    base: str | None = None
    age: float = 0.0
    max_age: float = _WEEK
    fair_share: float = 0.0
    half_life: float = _WEEK
    period: float = 300.0
    accounts: Sequence[str] = ("user",)
    shares: Mapping[Any, float] = field(default_factory=dict)
    usage: Mapping[Any, float] = field(default_factory=dict)
    charge: str = "cpu"

    def __post_init__(self) -> None:
        for name in ("max_age", "half_life", "period"):
            check_seconds(name, 1 if getattr(self, name) == np.inf else getattr(self, name))
        for weight in (self.age, self.fair_share, *self.shares.values(), *self.usage.values()):
            if not isinstance(weight, int | float | np.number) or not weight >= 0:
                raise InputError(f"A weight, share or usage is {weight!r}. Give 0 or more.")

    def __str__(self) -> str:
        return "multifactor"


@dataclass(frozen=True)
class Limit:
    """The most that a group may run at once. What would pass it waits, and holds back nothing.

    Parameters
    ----------
    per
        The column, or columns, whose values make the groups, such as "user".
    most
        A number, or a column with each task's limit, which is empty where none applies.
    of
        The column that is added up over the running instances, such as "cpu". The default counts
        requests: instances, and gangs as one.

    Examples
    --------
    >>> from trace_lib import sim
    >>> modest = sim.Scheduler(limits=[sim.Limit("user", 48, of="cpu"), sim.Limit("user", 10)])
    """

    per: str | Sequence[str]
    most: float | str
    of: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.most, str | int | float | np.number):
            raise InputError(
                f"A limit is {self.most!r}. Give a number, or the name of a column that has each "
                "task's limit."
            )


def limit_counters(scenario: Scenario, limits: Sequence[Limit]) -> tuple[Floats, Floats]:
    """For each task and limit, its counter and what it takes; and each counter's headroom."""
    workload, headroom = scenario.workload, [np.inf]
    counters = np.zeros((len(workload._tasks), len(limits), 2))
    for i, limit in enumerate(limits):
        most = workload._numbers(limit.most, empty=np.inf)
        amount = workload._totals(limit.of) if limit.of else np.ones(len(most))
        rows = np.flatnonzero(most < np.inf)
        pairs = np.column_stack([workload._groups(listed(limit.per)), most])[rows]
        groups, group = np.unique(pairs, axis=0, return_inverse=True)
        counters[rows, i] = np.column_stack([len(headroom) + group.ravel(), amount[rows]])
        headroom += list(groups[:, 1] * (1 + 1e-9))  # sums of fractions are not exact
        for row in np.flatnonzero((amount > most * (1 + 1e-9)) & (scenario.pinned < 0)):
            raise InputError(
                f"{workload._name(row)} needs {amount[row]:g} {limit.of or 'jobs'}, and the limit "
                f"per {' and '.join(listed(limit.per))} is {most[row]:g}. Raise that limit."
            )
    return counters, np.array(headroom)


def account_tree(workload: Workload, order: Multifactor) -> tuple[pd.DataFrame, Integers]:
    """The tree's nodes, depth by depth from the root, and each task's node.

    Shorter paths are padded, so that all users lie at one depth.
    """
    columns = listed(order.accounts) if order.fair_share else []
    if columns and order.charge == "cpu" and not workload._numbers("cpu").any():
        raise InputError('No task uses a CPU, so fair share needs another charge, such as "gpu".')
    group = workload._groups(columns)
    examples = workload._tasks[columns].take(np.unique(group, return_index=True)[1]).to_numpy()
    of_group = [tuple(filter(pd.notna, row)) for row in examples]
    shares, usage = (
        {path if isinstance(path, tuple) else (path,): x for path, x in given.items()}
        for given in (order.shares, order.usage)
    )
    paths = dict.fromkeys([*of_group, *shares, *usage])
    accounts = {path[:end] for path in paths for end in range(len(path))} - set(of_group)
    depth = max(map(len, paths))

    def padded(path: Path) -> Path:
        return path + (None,) * (depth - len(path))

    users: dict[Path, int] = defaultdict(int)
    used: dict[Path, float] = defaultdict(float)
    for end in range(depth + 1):
        for path in (path for path in paths if path not in accounts):
            users[padded(path)[:end]] += 1
            used[padded(path)[:end]] += usage.get(path, 0.0)
    number = {path: i for i, path in enumerate(users)}
    tree = pd.DataFrame(
        [(number[x[:-1]] if x else -1, len(x), users[x], used[x], shares.get(x, 1)) for x in users],
        columns=["parent", "depth", "users", "usage", "share"],
    )
    siblings = tree["share"].where(tree["share"] < np.inf).groupby(tree["parent"]).transform("sum")
    tree["share"] = tree["share"] / siblings.where(siblings > 0, 1)
    return tree, np.array([number[padded(path)] for path in of_group])[group]
