"""How well one run used its workers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from trace_lib.parallel.unit import Span

if TYPE_CHECKING:
    import pandas as pd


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
