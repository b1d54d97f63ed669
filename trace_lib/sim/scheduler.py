"""`Scheduler`, and the schedulers that have names."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from trace_lib.errors import InputError, check_choice, warn
from trace_lib.sim.checks import check_seconds
from trace_lib.sim.rules.placement import PLACEMENTS
from trace_lib.sim.rules.prediction import CORRECTIONS, PREDICTIONS

Rule = str | Callable[..., Any]

ORDERS = ("submit", "estimate", "remaining", "attained", "longest", "critical_path", "random")
# These change with every start, so the next request is chosen afresh each time.
CHOOSING_ORDERS = ("alignment", "dominant_share")
_CHOICES = {
    "order": (*ORDERS, *CHOOSING_ORDERS),
    "place": PLACEMENTS,
    "backfill_order": ORDERS,
    "preempt": ("priority", "order"),
    "predict": PREDICTIONS,
    "correct": CORRECTIONS,
}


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
        function of the queue's `Requests` that gives an array of keys, lowest first, or a tuple of
        arrays. It should have no side effects, since it is also tried on samples of the workload.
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
    preempt
        What a request that fits nowhere may evict: nothing (None), what has a lower "priority", or
        what comes later in the "order". Or a function of the running `Requests`, and of the
        waiting `Request` if it takes a second argument, which gives the possible victims, the most
        dispensable first. Only as many as are needed go.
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

    order: Rule = "submit"
    place: Rule = "first_fit"
    backfill: str = "greedy"
    backfill_order: Rule | None = None
    preempt: Rule | None = None
    predict: Rule = "estimate"
    correct: Rule = "requested"
    quantum: float | None = None
    clairvoyant: bool = False
    name: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_choice("backfill", self.backfill, ("greedy", "none", "easy", "conservative"))
        for rule, choices in _CHOICES.items():
            given = getattr(self, rule)
            if not callable(given) and given != getattr(Scheduler, rule):
                check_choice(rule, given, choices)
        if self.quantum is not None:
            check_seconds("The quantum", self.quantum)
        if self.backfill == "conservative" and self.preempt:
            raise InputError("Conservative backfilling keeps its promises, so it cannot preempt.")
        if self.order in CHOOSING_ORDERS and (
            self.backfill != "greedy" or self.preempt not in (None, "priority")
        ):
            raise InputError(
                f"The order {self.order} chooses among all that fits, so it needs greedy "
                "backfilling, and can preempt by priority alone."
            )
        plans = self.backfill in ("easy", "conservative")
        if self.backfill_order is not None and not plans:
            warn("The rule backfill_order has no effect unless backfill is easy or conservative.")
        rules = (self.order, self.place, self.preempt)
        by_estimate = self.order in ("estimate", "remaining", "longest")
        if not (plans or by_estimate or any(map(callable, rules))):
            for rule in ("predict", "correct"):
                if getattr(self, rule) != getattr(Scheduler, rule):
                    warn(
                        f"The rule {rule} has no effect unless the order or the backfilling "
                        "uses estimates."
                    )

    def __repr__(self) -> str:
        given = {f.name: getattr(self, f.name) for f in fields(self)}
        changed = [
            f"{rule}={getattr(value, '__name__', value)}"
            for rule, value in given.items()
            if value != getattr(Scheduler, rule)
        ]
        return self.name or f"Scheduler({', '.join(changed)})"


def policy_name(policy: object) -> str:
    """What results call a policy of any kind."""
    if isinstance(policy, str | os.PathLike):
        return str(os.fspath(policy))
    if isinstance(policy, Scheduler):
        return repr(policy)
    if not callable(policy) and isinstance(name := getattr(policy, "name", None), str):
        return name
    return str(getattr(policy, "__name__", type(policy).__name__))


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
