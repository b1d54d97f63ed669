"""What a user's scheduler sees: requests for resources, and for an object the whole cluster."""

import contextlib
import heapq
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from trace_lib.errors import InputError, check_choice, check_count, check_number
from trace_lib.sim.engine import rooms, rules, state
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import CHOICES
from trace_lib.sim.tasks import Floats, Integers

_SECRETS = ("duration", "fail_after")
CHANGING = (
    *("estimate", "remaining", "attained", "waited", "size", "attempts", "failures"),
    *("start", "expected_end", "outcome"),
)


class UnknownColumnError(InputError, AttributeError):
    """A scheduler asked for a column that it cannot have."""


class Columns(dict[str, Any]):
    """The workload's columns as arrays, each made when it is first needed."""

    def __init__(self, scenario: Scenario, clairvoyant: bool) -> None:
        self.tasks, self.resources = scenario.tasks, scenario.cluster.resources
        self.hidden = () if clairvoyant else _SECRETS

    def __missing__(self, name: str) -> Any:
        table, shadowed = self.tasks.table, name.removeprefix("workload_")
        column = shadowed if shadowed in CHANGING and name not in table else name
        if name in self.resources:
            return self.setdefault(name, self.tasks.totals(self.tasks[name]))
        if column in table:
            return self.setdefault(name, table[column].to_numpy())
        known = ", ".join(map(str, table.columns.union(CHANGING, sort=False).difference(_SECRETS)))
        raise UnknownColumnError(f"A scheduler asked for {name!r}, which is no column of {known}.")

    def shown(self, name: str, ended: bool = False) -> Any:
        """The column, unless it would tell the scheduler the future."""
        if name in self.hidden and not ended:
            raise UnknownColumnError(
                f"A scheduler cannot read the {name} of a job that has not ended. Use `estimate` "
                "or `remaining`, or give the scheduler clairvoyant=True."
            )
        return self[name]


class Request:
    """What is queued, started and stopped as one: an instance of a task, or a whole gang.

    Every column of the workload is an attribute, such as `job`, `submit`, `user` and `priority`.
    A gang has those of its first task, except that a resource, such as `gpu`, is its total.
    `duration` and `fail_after` are hidden until it has ended. A column named like an attribute
    below gets a prefix, as in `workload_size`. Times are in seconds.

    Attributes
    ----------
    estimate, remaining
        Its predicted duration, corrected whenever it runs for longer; and that, less the work that
        is done and not lost.
    attained, waited
        For how long it has run, over all attempts; and been in the queue, since it last joined.
    size, demand
        The number of instances, and their amounts as an array [instance, resource], largest first.
    attempts, failures
        How often it has started, and failed.
    start, expected_end, machines
        While it runs: since when, until when by its estimate, and each instance's machine.
    outcome
        "FINISH", "FAIL" or "KILL" once it has ended for good, and None until then.

    Examples
    --------
    >>> from trace_lib import sim
    >>> halved = sim.Scheduler(backfill="easy", predict=lambda job, ended: job.estimate / 2)
    """

    def __init__(self, driver: Any, number: int) -> None:  # the driver imports this module
        self._driver, self._number, self._row = driver, number, driver.fields["task"].item(number)
        self.outcome: str | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in CHANGING:
            return self._driver.read(name, self._number)
        value = self._driver.columns.shown(name, self.outcome is not None)[self._row]
        setattr(self, name, value)  # it is found faster the next time
        return value

    def __repr__(self) -> str:
        return f"<Request of job {self.job}, task {self.task}>"

    @property
    def demand(self) -> Floats:
        amounts: Floats = self._driver.demand[self._driver.instances(self._number)["task"]]
        return amounts

    @property
    def machines(self) -> list[int]:
        running = self._number in self._driver.running
        return list(self._driver.instances(self._number)["machine"].tolist()) if running else []


class Requests(list[Request]):
    """A list of `Request`, on which each of their attributes gives an array.

    So `queue.attained * queue.gpu` is a key for each request, and `running[running.priority < 5]`
    selects some.

    Examples
    --------
    >>> from trace_lib import sim
    >>> smallest_area = sim.Scheduler(order=lambda queue: queue.estimate * queue.cpu)
    """

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not self or name in ("outcome", "demand", "machines", *_SECRETS):
            return np.array([getattr(request, name) for request in self])
        driver, numbers = self[0]._driver, np.array([request._number for request in self])
        if name in CHANGING:
            return driver.read(name, numbers)
        return driver.columns[name][driver.fields["task"][numbers]]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.__getattr__(key)
        if isinstance(key, Iterable):
            return Requests(self[i] for i in np.arange(len(self))[np.asarray(key)].tolist())
        found = super().__getitem__(key)
        return Requests(found) if isinstance(key, slice) else found


class ClusterState:
    """What a scheduler object sees and does. Its method `schedule(state)` is called at each event.

    Machines are numbered from 0 in the cluster's order, and times are in seconds.

    Attributes
    ----------
    now
        The time.
    queue, running
        The `Requests` that wait, in the order that they joined, and that run, as they started.
    arrived, ended
        Those that joined the queue, and that ended for good, since the last call. A request that
        failed or lost its machine arrives again.
    free, capacity, resources, up
        Amounts as arrays [machine, resource], the resources' names, and which machines are up.

    Examples
    --------
    >>> from trace_lib import sim
    >>> class NewestFirst:
    ...     def schedule(self, state):
    ...         for request in reversed(state.queue):
    ...             if machines := state.place(request, "best_fit"):
    ...                 state.start(request, machines)
    >>> sim.simulate(sim.generate_workload(5, kind="batch"), NewestFirst())
    <Run of NewestFirst: 5 jobs, 5 attempts>
    """

    def __init__(self, driver: Any) -> None:
        self.now, self.resources = driver.scenario.start, driver.scenario.cluster.resources
        self.capacity: Floats = driver.scenario.limits.copy()
        self.arrived, self.ended = Requests(), Requests()
        self._driver, self._alarms = driver, [np.inf]

    @property
    def queue(self) -> Requests:
        return Requests(self._driver.queue.values())

    @property
    def running(self) -> Requests:
        return Requests(self._driver.running.values())

    @property
    def free(self) -> Floats:
        return np.asarray(self._driver.free())

    @property
    def up(self) -> np.ndarray:
        room = self._driver.state.rooms[rooms.FREE]
        return np.asarray(room[len(room) // 2 :, 0][: len(self.capacity)] >= 0)

    def place(self, request: Request, rule: Any = "first_fit") -> list[int] | None:
        """A machine for each instance by a `Scheduler`'s rule `place`, or None if it cannot fit."""
        driver, number = self._driver, self._number(request, "placed", "queue")
        if not callable(rule):
            check_choice("place", rule, CHOICES["place"])
        fits = driver.act(rules.PLACE, number, driver.use_place(rule))
        return driver.instances(number)["machine"].tolist() if fits else None

    def start(self, request: Request, machines: int | Iterable[int]) -> None:
        """Start a queued request on a machine or, if it is a gang, on one for each instance."""
        driver, number = self._driver, self._number(request, "started", "queue")
        instances = driver.instances(number)
        chosen = list(machines) if isinstance(machines, Iterable) else [machines]
        if len(chosen) != len(instances):
            raise InputError(f"{request!r} needs a machine for each of its instances: {machines}.")
        for machine in chosen:
            check_count("A request's machine", machine, 0, len(self.capacity) - 1)
        instances["machine"] = chosen
        if not driver.act(rules.PLACE, number, state.GIVEN):
            driver.refuse_misfit(driver.run.misfit)
        driver.lengthen_log()
        driver.act(rules.START, number)

    def preempt(self, request: Request, penalty: float = 0.0) -> None:
        """Evict a running request, which queues again. `penalty` adds seconds to its work."""
        number = self._number(request, "preempted", "running")
        check_number("The penalty", penalty, 0)
        self._driver.run["penalty"] = penalty
        self._driver.act(rules.EVICT, number)

    def wake_at(self, time: float) -> None:
        """Ask to be called at this later time, even if nothing else happens then."""
        if not time > self.now:
            raise InputError(f"At {self.now:g} s, wake_at needs a later time, not {time!r}.")
        heapq.heappush(self._alarms, time)

    def _number(self, request: Request, verb: str, among: str) -> int:
        known = getattr(self._driver, among)
        if not isinstance(request, Request) or known.get(request._number) is not request:
            raise InputError(
                f"Scheduler {self._driver.name} {verb} {request!r} at {self.now:g} s, which is not "
                f"in state.{among}."
            )
        return int(request._number)


def keys_of(order: Callable[..., Any], requests: Any) -> Floats:
    """[key, request]: what a function `order` gives, checked."""
    given = order(requests)
    try:
        keys = np.atleast_2d(np.asarray(given, float))
    except (TypeError, ValueError):
        keys = np.empty(0)
    if keys.shape[1:] != (len(requests),) or np.isnan(keys).any():
        raise InputError(
            f"The order's function gave {given!r:.200} for a queue of {len(requests):,}. Give an "
            "array with a number for each request, none of them NaN, or a tuple of such arrays."
        )
    return keys


def single_key(keys: Floats) -> Floats:
    """One finite key that orders the requests as these do."""
    if len(keys) == 1 and np.isfinite(keys).all():
        return np.asarray(keys[0])
    order, ranks = np.lexsort(keys[::-1]), np.zeros(keys.shape[1])
    ranks[order[1:]] = (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0).cumsum()
    return ranks


def fixed_keys(
    order: Callable[..., Any], scenario: Scenario, clairvoyant: bool, steady_estimates: bool
) -> Floats | None:
    """Each task's key, if a function gives it one that depends on nothing but its own row.

    It must read only the workload's columns, and give the tasks of samples of every size the keys
    that it gives them in the whole workload. Otherwise it has to be called at each event.
    """
    columns, tasks = Columns(scenario, clairvoyant), len(scenario.amounts)
    random = np.random.default_rng(0)

    class Sample:
        def __init__(self, rows: Integers) -> None:
            self._rows = rows

        def __getattr__(self, name: str) -> Any:
            if name in CHANGING and not (name == "estimate" and steady_estimates):
                raise AttributeError(name)
            return columns.shown(name)[self._rows]

        __getitem__ = __getattr__

        def __len__(self) -> int:
            return len(self._rows)

    # Whatever is wrong with the function shows when it is called during the run.
    with contextlib.suppress(Exception):
        keys = keys_of(order, Sample(np.arange(tasks)))
        sizes = [1] * 8 + [2**power for power in range(1, tasks.bit_length())]
        samples = (random.integers(tasks, size=size) for size in sizes)
        if all(np.array_equal(keys_of(order, Sample(rows)), keys[:, rows]) for rows in samples):
            return single_key(keys)
    return None
