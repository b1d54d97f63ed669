"""`Scheduler`, its rules for sharing a cluster, and the schedulers that have names."""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trace_lib.errors import InputError, check_choice, check_number, warn

Rule = str | Callable[..., Any]

_WEEK = 7 * 86_400.0
_ORDERS = ("submit", "estimate", "remaining", "attained", "longest", "critical_path", "random")
_BY_ESTIMATE = ("estimate", "remaining", "longest")
# These change with every start, so the next request is chosen afresh each time.
_CHOOSING_ORDERS = ("alignment", "dominant_share")
CHOICES: dict[str, tuple[Any, ...]] = {
    "order": (*_ORDERS, *_CHOOSING_ORDERS),
    "place": ("first_fit", "best_fit", "worst_fit", "aligned", "random"),
    "backfill": ("greedy", "none", "easy", "conservative"),
    "backfill_order": (None, *_ORDERS),
    "preempt": (None, "priority", "order"),
    "predict": ("estimate", "duration", "last_two"),
    "correct": ("requested", "double", "steps"),
}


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
            check_number(name, getattr(self, name), most=math.inf)
        for weight in (self.age, self.fair_share, *self.shares.values(), *self.usage.values()):
            check_number("A weight, share or usage", weight, 0, math.inf)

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
        if not isinstance(self.most, str):
            check_number("A limit", self.most, 0, math.inf)


@dataclass(frozen=True, kw_only=True, repr=False)
class Scheduler:
    """A scheduler made of rules, each a name or a function. Give it to `simulate` as the policy.

    At each event it walks the queue, higher priorities first and then by `order`, and starts what
    fits. Ties go by submission, then by the workload's rows, and to the lowest machine.

    Parameters
    ----------
    order
        "submit"; the least "estimate", "remaining" or "attained" time; the "longest" estimate or
        "critical_path"; "random"; Tetris's "alignment"; or the job's "dominant_share". Or a
        `Multifactor`. Or a function of the queue's `Requests` that gives an array of keys, lowest
        first, or a tuple of arrays. It is also tried on samples, so it should have no side effects.
    place
        "first_fit"; the machine with the least ("best_fit") or the most ("worst_fit") free;
        Tetris's "aligned"; or "random". Or a function `(demand, free)` of one instance's amounts
        and of an array [machine, resource], which gives a machine, or None to wait. It is called
        only if the instance fits somewhere, and gets the `Request` if it takes a third argument.
    backfill
        What may pass a request that does not fit: anything ("greedy"), nothing ("none"), what does
        not delay it ("easy"), or what delays no request that came before ("conservative").
    backfill_order
        As `order`, for what is backfilled. The default is `order` itself.
    reserve_per
        A column. Under "easy" and "none", each of its values has a first request of its own, which
        reserves or holds back the others. It is "partition" if tasks have that and a `constraint`.
    limits
        A list of `Limit`.
    preempt
        What a request that fits nowhere may evict: nothing (None), what has a lower "priority", or
        what comes later in the "order". Or a function of the running `Requests`, and of the
        waiting `Request` if it takes a second argument, which gives the possible victims, the most
        dispensable first. Only as many as are needed go. Under "order", a victim without
        checkpoints is suspended, and keeps its work.
    predict
        A request's first estimate: the workload's "estimate", the true "duration", or the mean of
        the user's "last_two" jobs, capped by `requested`. Or a function `(request, ended)`.
    correct
        What an outlived estimate becomes: "requested" or, where that is no longer, twice as much;
        "double"; or the first prediction plus "steps" of 1, 5, 15 and 30 minutes, then 1, 2, 5, 10,
        20, 50 and 100 hours. None passes `requested` in one step. Or a function of the `Request`.
    quantum
        Seconds. While anything waits, the scheduler also runs at each multiple of this time.
    clairvoyant
        Lets the functions read true durations.
    name
        What results call it. The default lists the rules.

    Examples
    --------
    >>> Scheduler(backfill="easy", backfill_order="estimate")
    Scheduler(backfill=easy, backfill_order=estimate)
    >>> Scheduler(order=lambda queue: queue.attained * queue.gpu, preempt="order", name="LAS")
    LAS
    """

    order: Rule | Multifactor = "submit"
    place: Rule = "first_fit"
    backfill: str = "greedy"
    backfill_order: Rule | None = None
    reserve_per: str | None = None
    limits: Sequence[Limit] = ()
    preempt: Rule | None = None
    predict: Rule = "estimate"
    correct: Rule = "requested"
    quantum: float | None = None
    clairvoyant: bool = False
    name: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        limits = self.limits if isinstance(self.limits, Iterable) else [self.limits]
        object.__setattr__(self, "limits", tuple(limits))
        for rule, choices in CHOICES.items():
            given = getattr(self, rule)
            own = isinstance(given, Multifactor) if rule == "order" else False
            if not (own or given in choices or (callable(given) and rule != "backfill")):
                check_choice(rule, given, filter(None, choices))
        if not all(isinstance(limit, Limit) for limit in self.limits):
            raise InputError('Give limits as a list, such as [sim.Limit("user", 48, of="cpu")].')
        if self.quantum is not None:
            check_number("The quantum", self.quantum)
        if self.backfill == "conservative" and (self.preempt or self.limits):
            raise InputError(
                "Conservative backfilling keeps its promises, so it cannot preempt or apply limits."
            )
        if self.reserve_per and self.backfill not in ("easy", "none"):
            raise InputError('reserve_per needs the backfill "easy" or "none".')
        is_plain = self.backfill == "greedy" and self.preempt in (None, "priority")
        if self.order in _CHOOSING_ORDERS and not is_plain:
            raise InputError(
                f"The order {self.order} chooses among all that fits, so it needs greedy "
                "backfilling, and can preempt by priority alone."
            )
        rules = (self.order, self.place, self.preempt)
        reads_estimates = any(callable(x) or x in _BY_ESTIMATE for x in rules)
        idle = self.backfill_order or (self.predict != "estimate" and not reads_estimates)
        if idle and self.backfill in ("greedy", "none"):
            warn("backfill_order or predict has no effect unless backfill is easy or conservative.")

    def __repr__(self) -> str:
        changed = [
            f"{rule}={getattr(value, '__name__', value)}"
            for rule, value in vars(self).items()
            if value != getattr(Scheduler, rule)
        ]
        return self.name or f"Scheduler({', '.join(changed)})"


def takes(function: Any, count: int) -> bool:
    """Whether a rule is a function that requires this many arguments, the last being optional."""
    parameters = inspect.signature(function).parameters.values() if callable(function) else ()
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    return len(required) >= count


def policy_name(policy: object) -> str:
    """What results call a policy of any kind."""
    if isinstance(policy, str | os.PathLike):
        return str(os.fspath(policy))
    if isinstance(policy, Scheduler):
        return repr(policy)
    name = getattr(policy, "name", None)
    return name if isinstance(name, str) else type(policy).__name__


_RULES: dict[str, dict[str, Any]] = {
    "first_fit": {},
    "best_fit": {"place": "best_fit"},
    "tetris": {"order": "alignment", "place": "aligned"},
    "drf": {"order": "dominant_share"},
    "sjf": {"order": "estimate"},
    "longest_first": {"order": "longest"},
    "critical_path": {"order": "critical_path"},
    "random": {"order": "random", "place": "random"},
    "fcfs": {"backfill": "none"},
    "easy": {"backfill": "easy"},
    "conservative": {"backfill": "conservative"},
    "easy_sjbf": {"backfill": "easy", "backfill_order": "estimate"},
    "easy_predicted": {"backfill": "easy", "backfill_order": "estimate", "predict": "last_two"},
    "srtf": {"order": "remaining", "preempt": "order"},
    "las": {"order": "attained", "preempt": "order"},
}
SCHEDULERS = {name: Scheduler(name=name, **rules) for name, rules in _RULES.items()}
