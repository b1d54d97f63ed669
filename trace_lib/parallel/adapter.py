"""The loop over futures that runs units on any engine, and the bytes that workers are sent.

Every engine carries the same bytes, so whatever one can run, all can: cloudpickle sends functions
and classes from a notebook cell by value.
"""

import functools
import itertools
import os
import pickle
import queue
import threading
import traceback
import uuid
import warnings
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from trace_lib.errors import InputError, TraceLibError, TraceWarning
from trace_lib.parallel.unit import Outcome, Work, run_unit

# Smaller work travels with each unit, which is quicker than a round of messages to all workers.
_LARGE_BYTES = 64 * 1024

# Units and outcomes go with their place in the input.
Units = list[tuple[int, Any]]
Outcomes = Generator[tuple[int, Outcome], None, None]
Futures = list[Future[Any]]
# What a worker calls to get the work's bytes.
Delivery = Callable[[], bytes]

# On a worker: the work that it last unpacked, by its key.
_unpacked: dict[str, Work] = {}
_unpacking = threading.Lock()
_warned: ContextVar[list[str] | None] = ContextVar("warned", default=None)


class Adapter:
    """An engine's workers: an executor's `submit`, and what `concurrent.futures` leaves open."""

    workers: int  # how many units can run at once
    window: int  # how many to keep submitted

    def submit(self, work: "PackedWork", unit: bytes) -> Any:
        """Have a worker call `work.run(unit)`, and return its future."""
        raise NotImplementedError

    def send_ahead(self, key: str, content: bytes) -> AbstractContextManager[Delivery]:
        """Put large work within every worker's reach, for as long as the block lasts."""
        raise NotImplementedError

    def stop(self, key: str, futures: Futures) -> None:
        """Cancel these units and, where the engine can, end those that have started."""
        for future in futures:
            future.cancel()

    def close(self) -> None:
        """Stop the workers that the adapter started."""

    def run(self, work: Work, units: Units) -> Outcomes:
        """Start units in the order given and yield them as they end. Closing stops the rest."""
        try:
            key, content = uuid.uuid4().hex, pack(work)
        except Exception as error:
            raise InputError(
                f"The function or its shared data cannot be sent to workers: {error}. "
                "Open files and connections inside the function."
            ) from error
        whole = nullcontext(functools.partial(bytes, content))
        with self.send_ahead(key, content) if len(content) > _LARGE_BYTES else whole as delivery:
            sent, stop = PackedWork(key, delivery, os.getpid()), functools.partial(self.stop, key)
            yield from as_they_finish(
                lambda unit: self.submit(sent, pack(unit)), units, self.window, stop
            )


def as_they_finish(
    submit: Callable[[Any], Any], units: Units, window: int, stop: Callable[[Futures], None]
) -> Outcomes:
    """Keep `window` units submitted. `stop` gets the futures that an early end leaves."""
    waiting = iter(units)
    pending: dict[Any, int] = {}
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    try:
        while True:
            for index, unit in itertools.islice(waiting, window - len(pending)):
                try:
                    future = submit(unit)
                except Exception as error:
                    yield index, Outcome(error=error)
                    return
                pending[future] = index
                future.add_done_callback(finished.put)
            if not pending:
                return
            future = finished.get()
            try:
                outcome = _unpacked_outcome(future.result())
            except Exception as error:
                outcome = Outcome(error=error)
            yield pending.pop(future), outcome
    finally:
        if pending:
            stop(list(pending))


@dataclass(frozen=True)
class PackedWork:
    key: str
    delivery: Delivery
    sender: int

    def run(self, unit: bytes) -> bytes:
        """On a worker: run one unit and pack its outcome, with its warnings."""
        if self.sender != os.getpid():
            _collect_warnings()
        warned: list[str] = []
        token = _warned.set(warned)
        try:
            outcome = run_unit(self._work(), pickle.loads(unit))
            outcome.warnings = warned
            return pack(outcome) if outcome.error is None else _pack_failure(outcome.error)
        except Exception as error:
            return _pack_failure(error)
        finally:
            _warned.reset(token)

    def _work(self) -> Work:
        with _unpacking:
            if self.key not in _unpacked:
                _unpacked.clear()
                _unpacked[self.key] = pickle.loads(self.delivery())
            return _unpacked[self.key]


class WorkerTraceback(Exception):
    """The traceback of an error in another process, shown as that error's cause."""


def pack(value: object) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]

    return bytes(cloudpickle.dumps(value))


def _unpacked_outcome(result: Outcome | bytes) -> Outcome:
    """In the caller: the outcome that a thread gave as it is, or a process as bytes."""
    unpacked = pickle.loads(result) if isinstance(result, bytes) else result
    if isinstance(unpacked, Outcome):
        return unpacked
    kind, message, trace = unpacked
    error = kind.__new__(kind, message)  # without __init__, whose arguments a subclass may change
    error.__cause__ = WorkerTraceback(f"\n{trace}")
    return Outcome(error=error)


def _pack_failure(error: BaseException) -> bytes:
    kind = type(error)
    if not isinstance(error, TraceLibError):  # it may not survive pickling, so a namesake stands in
        kind = type(kind.__name__, (Exception,), {"__module__": kind.__module__})
    return pack((kind, str(error), "".join(traceback.format_exception(error))))


@functools.cache
def _collect_warnings() -> None:
    """Send units' `TraceWarning`s to the caller: a worker's log is read by nobody.

    This is set once for the process because `catch_warnings` is unsafe among threads.
    """
    show = warnings.showwarning

    def collect(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        warned = _warned.get()
        if warned is not None and issubclass(category, TraceWarning):
            warned.append(str(message))
        else:
            show(message, category, *rest, **named)

    warnings.simplefilter("always", TraceWarning)
    warnings.showwarning = collect
