"""A cell as a reader sees it: where it lies, which tables it has, and how it is read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from trace_lib.history import derived
from trace_lib.history.clock import hour_zero
from trace_lib.history.periods import EVENT_TABLES, SLACK, Span, shard_spans
from trace_lib.history.selection import ATTRIBUTES, Selection
from trace_lib.store.checksums import check_segments
from trace_lib.store.manifest import Cell


@dataclass
class StoredCell:
    """A cell of events. `name` is unique among the stores opened together.

    `attributes` are those of them all. If `submitted_in` has spans, the views hold only the
    histories that begin in one of them. `further_views` have a file for each bucket of tasks.
    """

    name: str
    store: Path
    record: Cell
    selection: Selection = field(default_factory=Selection)
    compat: bool = False
    attributes: tuple[str, ...] = ATTRIBUTES
    submitted_in: tuple[Span, ...] = ()
    further_views: dict[str, list[Path]] = field(default_factory=dict)

    def has(self, table: str) -> bool:
        """Whether the views of this table of events or of usage have rows."""
        return self.record.has(table)

    def stored_as(self, table: str) -> str:
        """The stored table that those views read."""
        return table

    @cached_property
    def window(self) -> Span:
        """From the trace's start, or else the cell's first event, to the cell's last event."""
        main = next(filter(self.has, EVENT_TABLES), "")
        spans = shard_spans(self.record, main) or [(hour_zero(self.record),) * 2]
        return spans[0][0], spans[-1][1]

    @property
    def has_start(self) -> bool:
        """Whether its events begin with the trace, and so show the tasks already running."""
        opens = self.window[0]
        return self.record.origin == "simulated" or opens < hour_zero(self.record) + SLACK

    @cached_property
    def _derivations(self) -> list[derived.Derivation]:
        return derived.plan(self.store, self.record)

    def derivations(self, tables: Iterable[str]) -> list[derived.Derivation]:
        stored = set(map(self.stored_as, tables))
        return [unit for unit in self._derivations if stored & unit.rows.keys()]

    def depth(self, tables: Iterable[str]) -> int:
        """The depth at which a bucket is small in each of these tables."""
        return max((unit.bucket.depth for unit in self.derivations(tables)), default=0)

    def check_files(self, tables: Iterable[str]) -> None:
        for name in filter(self.record.has, set(map(self.stored_as, tables))):
            check_segments(self.store, name, self.record.tables[name].segments)


class LogCell(StoredCell):
    """A job log, whose one stored table stands for the events of tasks and jobs, and for usage."""

    def has(self, table: str) -> bool:
        profile = self.record.profile
        if table == "machine_events":
            return any(shape.machines for shape in profile.shapes)
        if table == "task_usage":
            return bool({"cpu_time_s", "used_memory"} & {*profile.stated})
        return self.record.window is not None

    def stored_as(self, table: str) -> str:
        return table if table == "machine_events" else "job_records"

    @cached_property
    def window(self) -> Span:
        return self.record.window or (0, 0)

    @property
    def has_start(self) -> bool:
        """Every record tells of its own submission."""
        return True


def open_cell(name: str, store: Path, record: Cell) -> StoredCell:
    return (LogCell if "job_records" in record.tables else StoredCell)(name, store, record)
