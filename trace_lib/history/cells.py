"""A cell as a reader sees it: where it lies, how it is read, and what its reader must be told."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from trace_lib.errors import MissingDataError, warn
from trace_lib.formats.schema import HOUR, SECOND, START_MISSING
from trace_lib.history import derived
from trace_lib.history.clock import hour_zero
from trace_lib.history.periods import event_spans
from trace_lib.history.selection import ATTRIBUTES, Selection
from trace_lib.store.checksums import check_segments
from trace_lib.store.manifest import Cell, Table

_PART_OF = dict.fromkeys(("waits", "placements", "machine_levels"), "task_events")


@dataclass
class StoredCell:
    """`name` is unique among the stores opened together, and `attributes` are those of them all."""

    name: str
    store: Path
    record: Cell
    selection: Selection = field(default_factory=Selection)
    compat: bool = False
    attributes: tuple[str, ...] = ATTRIBUTES

    def has(self, table: str) -> bool:
        """Whether it has a stored table, or one of the things that only some job logs lack."""
        return self.record.has(_PART_OF.get(table, table))

    @cached_property
    def derivations(self) -> dict[str, list[derived.Derivation]]:
        units = derived.plan(self.store, self.record)
        return {name: [unit for unit in units if unit.table == name] for name in derived.PRODUCTS}

    def depth(self, tables: Iterable[str]) -> int:
        """The depth at which a bucket is small in each of these tables."""
        return max((table.depth for _, table in self._stored(tables)), default=0)

    @property
    def has_start(self) -> bool:
        """Whether its events begin with the trace, and so show the tasks already running."""
        record = self.record
        return record.window is not None and (
            record.origin == "simulated" or record.window[0] < hour_zero(record) + 60 * SECOND
        )

    def missing(self, table: str) -> MissingDataError:
        profile, table = self.record.profile, _PART_OF.get(table, table)
        remedy = f"Ingest {profile.files.get(table)} into its store."
        if self.record.origin == "simulated":
            remedy = "A simulation does not produce one."
        elif table not in profile.files:
            remedy = f"The {profile.name} format has none."
        return MissingDataError(f"Cell {self.name} has no {self._source(table)} table. {remedy}")

    def check_files(self, tables: Iterable[str]) -> None:
        for name, table in self._stored(tables):
            check_segments(self.store, name, table.segments)

    def warn_of_limits(self, tables: Iterable[str]) -> None:
        for _, message in self._limits(list(tables)):
            warn(f"Cell {self.name}: {message}.")

    def warn_of_lost_attributes(self, names: Iterable[str]) -> None:
        """Warn of those among `names` that the store did not keep when it was made."""
        for name, table in self._stored(["task_events"]):
            for column in {c for facts in table.facts for c in facts.missing_columns} & set(names):
                warn(
                    f"Cell {self.name} was ingested before stores kept the `{column}` of task "
                    "events, so a task has its job's, or none without job events. Ingest "
                    f"{self.record.profile.files[name]} again to add it."
                )

    def notes(self, tables: Iterable[str]) -> list[str]:
        """Short phrases that a figure of these tables must carry."""
        tables = list(tables)
        notes = [note for note, _ in self._limits(tables) if note]
        if not self.has_start and tables != ["machine_events"]:
            notes.append(START_MISSING)
        return list(dict.fromkeys(notes))

    def _limits(self, tables: list[str]) -> Iterator[tuple[str, str]]:
        """Each limit as a note on a figure, if it needs one, and as a warning."""
        record = self.record
        if record.sampling_fraction < 1:
            warning = (
                f"only a sample of {record.sampling_fraction:.3g} of all jobs was ingested. Counts "
                "and totals are not scaled up, and machines look emptier than they were"
            )
            yield f"{100 * record.sampling_fraction:.3g}% sample of jobs", warning
        partial = []
        for name, table in self._stored(tables):
            source = self._source(name)
            if len(table.shards) < table.shards_known:
                known = f"{'' if table.expected_shards else 'at least '}{table.shards_known}"
                partial.append(f"{source} has {len(table.shards)} of {known} shards")
            for reason, count in table.dropped.items():
                yield "", f"dropped {count:,} rows of {source} that {reason}"
            if any(facts.sampled_rows for facts in table.facts):
                yield (
                    "sampled rows, histories broken",
                    f"{source}: its rows are not whole histories",
                )
        if partial and record.profile.sorted_shards:
            hours = sum(end - start for start, end in event_spans(record)) / HOUR
            effect = "so results cover part of the trace and histories are cut at its edges"
            yield f"excerpt of {hours:.3g} h", f"{', '.join(partial)}, {effect}"
        elif partial:
            effect = "Rows are in no order, so histories are broken and results unreliable"
            yield "shards missing, histories broken", f"{', '.join(partial)}. {effect}"

    def _stored(self, tables: Iterable[str]) -> list[tuple[str, Table]]:
        return [(name, self.record.tables[name]) for name in tables if self.record.has(name)]

    def _source(self, table: str) -> str:
        return self.record.profile.source_names.get(table, table)
