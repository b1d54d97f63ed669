"""Work, units and outcomes as bytes, for workers in other processes.

Every engine carries the same bytes, so whatever one can run, all can: cloudpickle sends functions
and classes from a notebook cell by value.
"""

import functools
import os
import pickle
import threading
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from trace_lib.errors import InputError, TraceLibError, TraceWarning
from trace_lib.parallel.unit import Outcome, Work, run_unit

# Smaller work travels with each unit, which is quicker than a round of messages to all workers.
LARGE_BYTES = 64 * 1024

# What a worker calls to get the work's bytes.
Source = Callable[[], bytes]

# On a worker: large work that was sent ahead, by key, and the work that it last unpacked.
delivered: dict[str, bytes] = {}
_unpacked: dict[str, Work] = {}
_unpacking = threading.Lock()
_warned: ContextVar[list[str] | None] = ContextVar("warned", default=None)


@dataclass(frozen=True)
class PackedWork:
    key: str
    source: Source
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
                _unpacked[self.key] = pickle.loads(self.source())
            return _unpacked[self.key]


class WorkerTraceback(Exception):
    """The traceback of an error in another process, shown as that error's cause."""


def pack(value: object) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]

    return bytes(cloudpickle.dumps(value))


@contextmanager
def packed(
    work: Work, send_ahead: Callable[[str, bytes], AbstractContextManager[Source]]
) -> Iterator[PackedWork]:
    """The work as it travels with each unit: whole if it is small, and else as a way to get it."""
    try:
        key, content = uuid.uuid4().hex, pack(work)
    except Exception as error:
        raise InputError(
            f"The function or its shared data cannot be sent to workers: {error}. "
            "Open files and connections inside the function."
        ) from error
    whole = nullcontext(functools.partial(bytes, content))
    with send_ahead(key, content) if len(content) > LARGE_BYTES else whole as source:
        yield PackedWork(key, source, os.getpid())


def read_delivered(key: str) -> bytes:
    return delivered[key]


def unpack_outcome(result: Outcome | bytes) -> Outcome:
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
