"""Choosing an engine, keeping it running between calls, and how well a run used it."""

from __future__ import annotations

import atexit
import functools
import os
import threading
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from trace_lib.errors import InputError, TraceLibError, check_choice, check_count
from trace_lib.parallel.clusters import DaskWorkers, MpiWorkers, SparkWorkers
from trace_lib.parallel.unit import Span, running_work
from trace_lib.parallel.workers import Processes, Workers

if TYPE_CHECKING:
    import pandas as pd

_KINDS: dict[str, Any] = {
    "local": Processes,
    "dask": DaskWorkers,
    "mpi": MpiWorkers,
    "spark": SparkWorkers,
}
ENGINES = tuple(_KINDS)
_PACKAGES = {"dask": "distributed", "mpi": "mpi4py", "spark": "pyspark"}

_entered: ContextVar[tuple[Engine, ...]] = ContextVar("entered", default=())


@dataclass(frozen=True)
class Report:
    """One finished `map_reduce`. `wall_s` includes starting the engine, if this run did that."""

    label: str
    engine: str
    workers: int
    wall_s: float
    _start: float = field(repr=False)
    _spans: list[tuple[str, Span]] = field(repr=False)

    @property
    def units(self) -> int:
        return len(self._spans)

    @property
    def busy_s(self) -> float:
        """Seconds spent inside units, summed. A unit that ran twice counts once."""
        return sum(span.seconds for _, span in self._spans)

    @property
    def efficiency(self) -> float:
        """Busy time over workers x wall time, from 0 to 1."""
        return self.busy_s / (self.workers * self.wall_s) if self.wall_s else 0.0

    @property
    def timeline(self) -> pd.DataFrame:
        """A row per unit, by start: `unit`, `worker` (from 1), `host`, `start_s` and `end_s`.

        Times count from the start of the run, on each host's own clock.
        """
        import pandas as pd

        numbers: dict[tuple[str, int, int], int] = {}
        rows = []
        for unit, span in sorted(self._spans, key=lambda named: named[1].start):
            worker = numbers.setdefault((span.host, span.process, span.thread), len(numbers) + 1)
            start = span.start - self._start
            rows.append((unit, worker, span.host, start, start + span.seconds))
        return pd.DataFrame(rows, columns=["unit", "worker", "host", "start_s", "end_s"])


class Engine:
    """Where units of work run: "local", "dask", "mpi" or "spark".

    Workers start on first use and stay until `close()` or the end of a `with` block, inside which
    this engine is the default. `reports` holds a `Report` for each finished run. Under `mpiexec`,
    only rank 0 returns from `Engine("mpi")`: the others work for it, then exit.

    Parameters
    ----------
    kind
        The engine's name.
    address, client
        A Dask scheduler or a Spark master; or your own client or session, which is never closed.
    workers
        How many to start on this machine, by default one per core. On a cluster, the most units
        that run at once.

    Examples
    --------
    >>> import trace_lib as tl
    >>> with tl.Engine("local", workers=1):
    ...     table = tl.borg.totals()
    """

    def __init__(
        self,
        kind: str = "local",
        *,
        address: str | None = None,
        workers: int | None = None,
        client: Any = None,
    ) -> None:
        check_choice("engine", kind, ENGINES)
        if workers is not None:
            check_count("workers", workers, 1)
        if kind in ("local", "mpi") and (address or client is not None):
            raise InputError(f"The {kind} engine takes no address or client. Choose dask or spark.")
        if address and client is not None:
            raise InputError("Give an engine an address or a client, not both.")
        if kind in _PACKAGES and find_spec(_PACKAGES[kind]) is None:
            raise TraceLibError(f"The {kind} engine is an extra: pip install 'trace-lib[{kind}]'")
        self.kind = kind
        self.reports: list[Report] = []
        given = {"address": address or None, "workers": workers and int(workers), "client": client}
        self._options = {name: value for name, value in given.items() if value is not None}
        # By process id, so that a forked child neither uses nor closes its parent's workers.
        self._workers: dict[int, Workers] = {}
        self._starting = threading.Lock()
        if kind == "mpi" and running_work.get() is None:
            self._started()  # now, or every rank would go on to run the caller's program

    @property
    def workers(self) -> int:
        """How many units run at once. A cluster is started or joined in order to tell."""
        return 1 if running_work.get() is not None else self._started().count()

    def close(self) -> None:
        """Stop the workers that this engine started. Using it again starts new ones."""
        if workers := self._workers.pop(os.getpid(), None):
            workers.close()

    def __enter__(self) -> Engine:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])
        if self not in _entered.get():
            self.close()

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"Engine({self.kind!r}{options})"

    def _started(self) -> Workers:
        with self._starting:
            if os.getpid() not in self._workers:
                self._workers[os.getpid()] = _KINDS[self.kind](**self._options)
            return self._workers[os.getpid()]


def resolve_engine(engine: Engine | str | None) -> Engine:
    """The engine that an `engine=` argument stands for.

    `None` is the engine of the innermost `with` block, else "local". A name is the innermost
    engine of that kind, else one that lasts as long as the process. Inside a unit, every argument
    stands for one local worker: the unit's own.
    """
    if running_work.get() is not None:
        return Engine(workers=1)
    if isinstance(engine, Engine):
        return engine
    if not isinstance(engine, str | None):
        raise InputError(
            f"engine must be a name or an Engine, not {engine!r}. "
            "Wrap a client or session: Engine('dask', client=client)."
        )
    for entered in reversed(_entered.get()):
        if engine in (None, entered.kind):
            return entered
    return _lasting(engine or "local")


@functools.cache
def _lasting(kind: str) -> Engine:
    engine = Engine(kind)
    atexit.register(engine.close)
    return engine
