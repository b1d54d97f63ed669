"""Running one unit on whichever worker it lands, and interrupting it.

Every engine carries the same bytes, so whatever one can run, all can: cloudpickle sends functions
and classes from a notebook cell by value.
"""

import functools
import os
import pickle
import platform
import signal
import socket
import threading
import time
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trace_lib.errors import TraceLibError, TraceWarning, warn

running_work: ContextVar["Work | None"] = ContextVar("running_work", default=None)
_warned: ContextVar[list[str] | None] = ContextVar("warned", default=None)
_unpacked: dict[str, "Work"] = {}  # on a worker: the work that it last unpacked, by its key
_unpacking = threading.Lock()


class Span(NamedTuple):
    """Where and when a unit ran. `start` is on the worker's clock, in seconds since 1970."""

    host: str
    process: int
    thread: int
    start: float
    seconds: float


@dataclass
class Work:
    """What all the units of one run have in common."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    needs: tuple[Path, ...]
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    interrupts: list[Callable[[], object]] = field(default_factory=list)

    def run(self, unit: Any) -> tuple[Any, Span]:
        for path in self.needs:
            if not path.exists():
                raise TraceLibError(
                    f"{path}: a worker on {platform.node()} cannot see this path. "
                    "Put it on storage that every worker mounts at the same place."
                )
        start, clock, token = time.time(), time.perf_counter(), running_work.set(self)
        try:
            value = self.function(unit, *self.arguments)
        finally:
            running_work.reset(token)
        seconds = time.perf_counter() - clock
        return value, Span(platform.node(), os.getpid(), threading.get_ident(), start, seconds)


class WorkerTraceback(Exception):
    """The traceback of an error in another process, shown as that error's cause."""


def pack(value: object) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]

    return bytes(cloudpickle.dumps(value))


def run_packed(key: str, sender: int, unit: bytes, fetch_work: Callable[[], bytes]) -> bytes:
    """On a worker: run one unit, and pack its warnings with its outcome or its failure."""
    if sender != os.getpid():
        _collect_warnings()
    token = _warned.set(warned := list[str]())
    try:
        with _unpacking:
            if key not in _unpacked:
                _unpacked.clear()
                _unpacked[key] = pickle.loads(fetch_work())
            work = _unpacked[key]
        return pack((warned, work.run(pickle.loads(unit)), None))
    except (Exception, SystemExit) as error:
        kind = type(error)
        if not isinstance(error, TraceLibError):  # a namesake is sure to survive pickling
            kind = type(kind.__name__, (Exception,), {"__module__": kind.__module__})
        return pack((warned, None, (kind, str(error), traceback.format_exc())))
    finally:
        _warned.reset(token)


def unpack_outcome(packed: bytes) -> Any:
    """In the caller: warn, and return or raise, as the unit did."""
    warned, outcome, failure = pickle.loads(packed)
    for message in warned:
        warn(message)
    if failure:
        kind, message, trace = failure
        # Without __init__, whose arguments a subclass may change.
        raise kind.__new__(kind, message) from WorkerTraceback(f"\n{trace}")
    return outcome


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


@contextmanager
def interruptible(interrupt: Callable[[], object]) -> Iterator[None]:
    """Have `interrupt` called on Ctrl-C, or if this unit's run stops, while the block is running.

    A thread cannot be killed, and Python handles Ctrl-C only between calls. So a long call that
    releases the GIL offers its own way out:
    `with interruptible(connection.interrupt): connection.execute(...)`.
    """
    work = running_work.get()
    interrupts = work.interrupts if work else []
    interrupts.append(interrupt)
    try:
        with _on_ctrl_c(interrupt):
            yield
    finally:
        interrupts.remove(interrupt)


class _Watcher:
    """Hears Ctrl-C during a long call, from the socket to which Python writes each signal."""

    def __init__(self) -> None:
        self.reader, self.writer = socket.socketpair()
        self.writer.setblocking(False)
        self.listeners: dict[threading.Event, Callable[[], object]] = {}
        self.displaced = -1  # the socket of an event loop that is waiting for signals too
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while number := self.reader.recv(1):
            with suppress(OSError):
                os.write(self.displaced, number)
            for pressed, interrupt in self.listeners.copy().items():
                if number[0] == signal.SIGINT:
                    pressed.set()
                    with suppress(Exception):  # what it interrupts may have just closed
                        interrupt()


@functools.cache
def _watcher(process: int) -> _Watcher:
    """One that lasts, since Ctrl-C can strike just as a block is left, and skip its clean-up."""
    return _Watcher()


@contextmanager
def _on_ctrl_c(interrupt: Callable[[], object]) -> Iterator[None]:
    """In the main thread, call `interrupt` on Ctrl-C, and end the block by KeyboardInterrupt."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    watcher, pressed = _watcher(os.getpid()), threading.Event()
    watcher.listeners[pressed] = interrupt
    previous = signal.set_wakeup_fd(watcher.writer.fileno())
    if is_outermost := previous != watcher.writer.fileno():
        watcher.displaced = previous
    try:
        yield
    except GeneratorExit:  # the skipped clean-up, at some later time and on any thread
        is_outermost = False
        raise
    except Exception as error:
        # DuckDB may notice the signal before the watcher does, and then raises RuntimeError.
        if pressed.wait(1 if type(error) is RuntimeError else 0):
            raise KeyboardInterrupt from None
        raise
    finally:
        del watcher.listeners[pressed]
        if is_outermost:
            signal.set_wakeup_fd(previous)
