"""What a cell knows. A table asks here, and is empty or refused where it could not be right."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from trace_lib.errors import check_choice
from trace_lib.formats.schema import COLUMNS, HOUR, SECOND, TOLERANCE
from trace_lib.history import derived
from trace_lib.history.caveats import Caveat
from trace_lib.history.cells import LogCell, StoredCell
from trace_lib.history.clock import hour_zero
from trace_lib.history.log_windows import LogWindows, windows_of
from trace_lib.history.periods import EVENT_TABLES, Span, covers, shard_spans
from trace_lib.history.reading import fetch_row
from trace_lib.parallel import Engine

# A whole trace has a few impossible transitions, and as few rows show nothing.
_A_FEW = 10
# Usage is not recorded for the shortest tasks.
_LEAST_MEASURED = 0.9


class Gap(NamedTuple):
    """Why a cell cannot give what is needed, as the rest of a sentence that begins with the cell.

    If `partial=True` can take what there is, `caveat` is what the caption must then say.
    """

    reason: str
    caveat: str = ""

    def message(self, cell: str) -> str:
        override = " --partial (partial=True) takes what there is." * bool(self.caveat)
        return f"Cell {cell} {self.reason}{override}"


@dataclass
class Coverage:
    """What a cell of events knows. A need is one of its tables, or the name of a method below."""

    cell: StoredCell
    engine: Engine | str | None = None

    def __post_init__(self) -> None:
        # Some answers take a query, and a table asks for them many times.
        self.gaps, self._counts = cache(self._find_gaps), cache(self._read_counts)

    def _find_gaps(self, need: str) -> list[Gap]:
        if need in COLUMNS:
            return list(self._for_table(need))
        methods = (name.removeprefix("_for_") for name in dir(self) if name.startswith("_for_"))
        check_choice("need", need, (name for name in methods if name not in ("table", "all_rows")))
        return list(getattr(self, f"_for_{need}")())

    def spans(self, table: str) -> list[Span]:
        """The time that a table covers."""
        spans = shard_spans(self.cell.record, table)
        if table == "task_usage" and spans:
            spans[-1] = spans[-1][0], max(spans[-1][1], *self._counts(table)["last_end"])
        return spans

    def followed(self, table: str) -> list[Span]:
        """The time in which a run that has started is seen for as long as it goes on."""
        return self.spans(table)

    @cached_property
    def complete(self) -> list[Span]:
        """The time in which no job is missing."""
        return self.spans(next(filter(self.cell.has, EVENT_TABLES), "")) or [self.cell.window]

    @property
    def submitted_in(self) -> tuple[Span, ...]:
        """If only the longer of the jobs from before some spans are known, those spans."""
        return ()

    def caveats(self, tables: Iterable[str]) -> Iterator[Caveat]:
        """The scope of a result of these tables."""
        record, cell = self.cell.record, self.cell
        events = [name for name in EVENT_TABLES if name in tables and record.has(name)]
        if events and record.profile.sorted_shards and self._missing_shards(events[0]):
            hours = sum(end - start for start, end in self.spans(events[0])) / HOUR
            yield Caveat("excerpt", f"excerpt of {hours:.3g} h", cell.name)
        if events and not self._has_start(events[0]):
            yield Caveat("excerpt", "without the start of the trace", cell.name)
        if record.sampling_fraction < 1 and {*tables} - {"machine_events"}:
            yield Caveat("sample", f"{100 * record.sampling_fraction:.3g}% of the jobs", cell.name)

    def _read_counts(self, table: str) -> dict[str, list[int]]:
        units = self.cell.derivations([table])
        derived.build(units, self.engine)
        return derived.read_counts(units, table)

    def _has_start(self, table: str) -> bool:
        """A small trace may be idle at first. Then each of its histories is seen to open."""
        is_early = self.cell.window[0] < hour_zero(self.cell.record) + HOUR
        return self.cell.has_start or (is_early and not any(self._counts(table)["unopened"]))

    def _missing_shards(self, table: str) -> str:
        stored = self.cell.record.tables[table]
        known = f"{'' if stored.expected_shards else 'at least '}{stored.shards_known:,}"
        return f"{len(stored.shards):,} of {known} shards" * (
            len(stored.shards) < stored.shards_known
        )

    def _lacks_column(self, table: str, column: str) -> bool:
        stored = self.cell.record.tables.get(table)
        return any(column in facts.missing_columns for facts in (stored.facts if stored else []))

    def _for_table(self, table: str) -> Iterator[Gap]:
        record, profile = self.cell.record, self.cell.record.profile
        source = profile.source_names.get(table, table)
        remedy = f"Ingest all of {profile.files.get(table)} into its store."
        if not record.has(table):
            if record.origin == "simulated" or table not in profile.files:
                remedy = "Its source does not produce one."
            yield Gap(f"has no {source} table. {remedy}")
            return
        yield from self._for_all_rows(table)
        if profile.sorted_shards:
            if table in EVENT_TABLES and len(self.spans(table)) > 1:
                yield Gap(f"lacks parts in the middle of {source}. {remedy}", "parts missing")
        elif missing := self._missing_shards(table):
            yield Gap(f"has {missing} of {source}, in no order. {remedy}", missing)
        elif any(facts.sampled_rows for facts in record.tables[table].facts):
            yield Gap(f"has sampled rows, and no whole histories. {remedy}", "sampled rows")
        elif sign := self._sign_of_missing_rows(table):
            yield Gap(f"lacks rows of {source}: {sign}. {remedy}", "rows missing")
        if self._lacks_column(table, "event"):
            yield Gap(f"does not say which event each row of {source} is. {remedy}")
        if table in EVENT_TABLES and self._lacks_column(table, "alloc_set"):
            reason = f"has no collection_type in {source}, so alloc sets would count as jobs."
            yield Gap(f"{reason} Ingest files that have it.", "alloc sets counted as jobs")

    def _for_all_rows(self, table: str) -> Iterator[Gap]:
        stored = self.cell.record.tables[table]
        lost = sum(stored.dropped.values())
        if table == "task_usage":
            lost += sum(self._counts(table)["unsound"])
        if lost > max(1, TOLERANCE * (stored.rows + sum(stored.dropped.values()))):
            reason = f"has {lost:,} rows of {table} that cannot be used."
            yield Gap(f"{reason} Mend its files, and ingest them anew.", f"{lost:,} rows unusable")

    def _sign_of_missing_rows(self, table: str) -> str:
        """Where nothing says how many shards there are, the rows show if some are missing."""
        record = self.cell.record
        if record.origin == "simulated" or record.tables[table].expected_shards:
            return ""
        if table in EVENT_TABLES:
            counts = self._counts(table)
            impossible, transitions = sum(counts["impossible"]), sum(counts["transitions"])
            # A list of jobs without their SCHEDULE events is no less whole.
            is_cut = table == "task_events" or any(counts["unopened"])
            if is_cut and impossible > max(_A_FEW, TOLERANCE * transitions):
                return (
                    f"{impossible:,} of its {transitions:,} transitions are impossible, "
                    "such as a FINISH of what never started"
                )
        elif table == "task_usage" and record.tables[table].rows > _A_FEW and self.spans(table):
            [(first, last)] = self.spans(table)
            ran = f"greatest(least(until, {last}) - greatest(since, {first}), 0)"
            query = f"SELECT sum({ran}) / {SECOND} FROM requests"
            [ran_s] = fetch_row([self.cell], query) if self.cell.has("task_events") else [0]
            if (share := sum(self._counts(table)["measured_s"]) / (ran_s or 1)) < _LEAST_MEASURED:
                return f"they measure {share:.0%} of the time that its tasks ran" * bool(ran_s)
        return ""

    def _for_whole_usage(self) -> Iterator[Gap]:
        yield from self.gaps("task_usage")
        spans = self.spans("task_usage")
        if self.cell.has("task_usage") and not all(covers(spans, span) for span in self.complete):
            files = self.cell.record.profile.files.get("task_usage")
            reason = f"has usage for only a part of the time of its events. Ingest all of {files}."
            yield Gap(reason, "usage of a part of the time")

    def _for_same_time(self) -> Iterator[Gap]:
        jobs, tasks = (self.spans(table) for table in ("job_events", "task_events"))
        if (
            jobs
            and tasks
            and not all(covers(a, span) for a, b in [(jobs, tasks), (tasks, jobs)] for span in b)
        ):
            reason = "has job events and task events of different times."
            yield Gap(
                f"{reason} Ingest the same parts of both.", "jobs and tasks of different times"
            )

    def _for_all_jobs(self) -> Iterator[Gap]:
        if self.cell.record.sampling_fraction < 1:
            reason = "is a sample of the jobs, so machines would look emptier than they were."
            yield Gap(f"{reason} Ingest it without --sample.", "other jobs not counted")

    def _for_all_that_ran(self) -> Iterator[Gap]:
        yield from self._for_all_jobs()
        if not self._has_start("task_events"):
            reason = "lacks the start of its trace, which alone shows the tasks already running."
            yield Gap(f"{reason} Ingest it from its first part on.", "earlier tasks not counted")

    def _for_allocs(self) -> Iterator[Gap]:
        if self._lacks_column("task_events", "alloc_job") and any(
            self._counts("task_events")["allocs"]
        ):
            reason = "has no alloc_collection_id, so an alloc and its tasks would both count."
            yield Gap(f"{reason} Ingest files that have it.", "allocs counted beside their tasks")

    def _for_parents(self) -> Iterator[Gap]:
        if not self.cell.record.profile.has_parents or self._lacks_column("job_events", "parent"):
            yield Gap("records no parents. They are in 2019's collection_events-*.json.gz.")

    def _for_capacity(self) -> Iterator[Gap]:
        return self._for_table("machine_events")

    _for_removals = _for_capacity

    def _for_placements(self) -> Iterator[Gap]:
        if self._lacks_column("task_events", "machine"):
            yield Gap("does not say on which machines its tasks ran.")

    _for_neighbours = _for_placements

    def _for_waits(self) -> Iterator[Gap]:
        return iter(())

    _for_retries = _for_waits


class _LogCoverage(Coverage):
    """What a job log knows. An export of `sacct` holds the jobs that overlap some period."""

    def spans(self, table: str) -> list[Span]:
        return self.complete if self.cell.has(table) else []

    def followed(self, table: str) -> list[Span]:
        return self._windows.followed

    @cached_property
    def complete(self) -> list[Span]:
        return self._windows.complete

    @property
    def submitted_in(self) -> tuple[Span, ...]:
        return tuple(self._windows.submitted)

    @cached_property
    def _windows(self) -> LogWindows:
        return windows_of(self.cell)

    def caveats(self, tables: Iterable[str]) -> Iterator[Caveat]:
        yield from super().caveats(tables)
        if {*tables} - {"machine_events"}:
            cell = self.cell
            if cell.record.profile.is_export and self.gaps("retries"):
                yield Caveat("last_attempts", "last attempts", cell.name)
            facts = cell.record.tables["job_records"].facts
            if any(file.assumed_failures for file in facts):
                yield Caveat("model", "retried attempts count as failed", cell.name)
            if any(file.lost_ends for file in facts):
                yield Caveat("model", "lost attempts end at their limit", cell.name)

    def _for_table(self, table: str) -> Iterator[Gap]:
        if self.cell.has(table) and table != "machine_events":
            yield from self._for_all_rows("job_records")
            if missing := self._missing_shards("job_records"):
                yield Gap(f"has {missing}: its ingest did not end. Run it again.", missing)
        elif self.cell.has(table):
            return
        elif table == "machine_events":
            yield Gap("lists no nodes. Ingest it with --capacity and an sinfo listing.")
        elif table == "task_usage":
            remedy = " Export it with trace-lib slurm." * self.cell.record.profile.is_export
            yield Gap(f"does not say how much CPU time its jobs used.{remedy}")
        else:
            yield Gap("holds no jobs.")

    def _for_capacity(self) -> Iterator[Gap]:
        if not self.cell.record.profile.capacity:
            yield Gap("does not say how large its cluster is. Ingest it with --capacity.")

    def _for_waits(self) -> Iterator[Gap]:
        counts = self._counts("job_records")
        unknown, started = sum(counts["unknown_waits"]), sum(counts["started"])
        if unknown > TOLERANCE * started:
            reason = f"does not say when {unknown:,} of its {started:,} attempts started."
            yield Gap(reason, f"{unknown:,} waits unknown" * (unknown < started))

    def _for_retries(self) -> Iterator[Gap]:
        facts = self.cell.record.tables["job_records"].facts
        is_proven = self.cell.record.profile.is_export and all(
            file.window and not file.last_attempts_only for file in facts
        )
        if not is_proven and not any(self._counts("job_records")["retries"]):
            remedy = " Export it with trace-lib slurm." * self.cell.record.profile.is_export
            reason = f"has no second attempt of any task, so it may hide retries.{remedy}"
            yield Gap(reason, "earlier attempts unknown")

    def _for_placements(self) -> Iterator[Gap]:
        if "nodes" not in self.cell.record.profile.stated:
            yield Gap("does not say on how many nodes its jobs ran.")

    def _for_neighbours(self) -> Iterator[Gap]:
        yield Gap("is a job log, which does not say what a job held on each node.")

    def _for_removals(self) -> Iterator[Gap]:
        yield Gap("is a job log, which records no removals of machines.")


def coverage_of(cell: StoredCell, engine: Engine | str | None = None) -> Coverage:
    return (_LogCoverage if isinstance(cell, LogCell) else Coverage)(cell, engine)
