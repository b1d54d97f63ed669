"""Running one unit on whichever worker it lands, and interrupting it."""

import functools
import os
import platform
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trace_lib.errors import TraceLibError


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


@dataclass
class Work:
    """What all the units of one run have in common."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    needs: tuple[Path, ...]
    releases_gil: bool
    interrupts: list[Callable[[], object]] = field(default_factory=list)

    def interrupt(self) -> None:
        """Stop the `interruptible` calls that its units are in."""
        for interrupt in list(self.interrupts):
            with suppress(Exception):  # the unit may have just closed what this interrupts
                interrupt()


class Span(NamedTuple):
    """Where and when a unit ran. `start` is on the worker's clock, in seconds since 1970."""

    host: str
    process: int
    thread: int
    start: float
    seconds: float


@dataclass
class Outcome:
    """A unit's value and span, or its error."""

    value: Any = None
    span: Span | None = None
    error: BaseException | None = None
    warnings: list[str] = field(default_factory=list)


running_work: ContextVar[Work | None] = ContextVar("running_work", default=None)


def run_unit(work: Work, unit: Any) -> Outcome:
    """Call the work's function on one unit. Only Ctrl-C is raised: other errors are returned."""
    start, clock = time.time(), time.perf_counter()
    token = running_work.set(work)
    try:
        for path in (path for path in work.needs if not path.exists()):
            raise TraceLibError(
                f"{path}: a worker on {platform.node()} cannot see this path. "
                "Put it on storage that every worker mounts at the same place."
            )
        value = work.function(unit, *work.arguments)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return Outcome(error=error)
    finally:
        running_work.reset(token)
    seconds = time.perf_counter() - clock
    return Outcome(value, Span(platform.node(), os.getpid(), threading.get_ident(), start, seconds))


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
