"""The loop over futures that runs units on any engine, and the little that an engine adds to it."""

import itertools
import queue
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from trace_lib.parallel.packing import PackedWork, Source, pack, packed, unpack_outcome
from trace_lib.parallel.unit import Outcome, Work

# Units and outcomes go with their place in the input.
Units = list[tuple[int, Any]]
Outcomes = Generator[tuple[int, Outcome], None, None]
Futures = list[Future[Any]]


class Adapter(ABC):
    """An engine's workers: an executor's `submit`, and what `concurrent.futures` leaves open."""

    workers: int  # how many units can run at once
    window: int  # how many to keep submitted

    @abstractmethod
    def submit(self, work: PackedWork, unit: bytes) -> Any:
        """Have a worker call `work.run(unit)`, and return its future."""

    @abstractmethod
    def send_ahead(self, key: str, content: bytes) -> AbstractContextManager[Source]:
        """Put large work within every worker's reach, for as long as the block lasts."""

    @abstractmethod
    def stop(self, work: PackedWork, futures: Futures) -> None:
        """Cancel these units and, where the engine can, end those that have started."""

    @abstractmethod
    def close(self) -> None:
        """Stop the workers that the adapter started."""

    def run(self, work: Work, units: Units) -> Outcomes:
        """Start units in the order given and yield them as they end. Closing stops the rest."""
        with packed(work, self.send_ahead) as sent:
            yield from as_they_finish(
                lambda unit: self.submit(sent, pack(unit)),
                units,
                self.window,
                partial(self.stop, sent),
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
                outcome = unpack_outcome(future.result())
            except Exception as error:
                outcome = Outcome(error=error)
            yield pending.pop(future), outcome
    finally:
        if pending:
            stop(list(pending))


def keep_interrupting(running: Futures, interrupt: Callable[[], object]) -> None:
    """Interrupt until all have ended, since a unit may be between two interruptible calls."""
    while wait(running, 0.02).not_done:
        interrupt()
