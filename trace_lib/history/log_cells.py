"""A job log as a reader sees it. Its one stored table stands for all of a Borg cell's."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from trace_lib.errors import MissingDataError
from trace_lib.history import derived
from trace_lib.history.cells import StoredCell
from trace_lib.store.manifest import Table

# What a table can need beyond attempts: the columns of which one must be stated, and why else not.
_NEEDS = {
    "task_usage": ({"cpu_time_s", "used_memory"}, "does not say how much CPU time its jobs used."),
    "waits": ({"wait_known"}, "does not say when its jobs started, so their waits are unknown."),
    "placements": ({"nodes"}, "does not say on how many nodes its jobs ran."),
}
# A caution with these words needs this note on a figure.
_NOTES = {
    "waits of": "waits unknown",
    "count as FAIL": "retried attempts taken to have failed",
    "without -D": "requeued attempts may be missing",
    "clock change": "a clock change was missed",
    "are made up": "dates unknown",
}


class LogCell(StoredCell):
    def has(self, table: str) -> bool:
        profile = self.record.profile
        if table == "machine_events":
            return any(shape.machines for shape in profile.shapes)
        if table in _NEEDS:
            return bool(_NEEDS[table][0] & set(profile.stated))
        return table != "machine_levels" and self.record.window is not None

    @cached_property
    def derivations(self) -> dict[str, list[derived.Derivation]]:
        units = derived.plan(self.store, self.record)
        return dict.fromkeys(derived.PRODUCTS, units)

    @property
    def has_start(self) -> bool:
        """A log has no start to lack. The hourly tables say which of its hours are complete."""
        return True

    def missing(self, table: str) -> MissingDataError:
        causes = {
            "machine_events": "lists no nodes. Ingest it with --capacity and an sinfo listing.",
            "machine_levels": "is a job log, which does not say what a job held on each node.",
            **{name: cause for name, (_, cause) in _NEEDS.items()},
        }
        if self.record.profile.is_export:
            causes["task_usage"] += " Export TotalCPU, and the steps too: leave out -X."
        return MissingDataError(f"Cell {self.name} {causes.get(table, 'holds no jobs.')}")

    def _limits(self, tables: list[str]) -> Iterator[tuple[str, str]]:
        for note, warning in super()._limits(tables):
            if "no CPU time" in warning:
                if {"task_usage", "job_records"} & set(tables):
                    yield "some attempts state no usage", warning
            elif "waits of" in warning and self.has("waits"):
                yield "some waits unknown", warning
            elif warning.startswith("dropped"):
                yield (
                    f"{sum(self.record.tables['job_records'].dropped.values()):,} rows dropped",
                    warning,
                )
            else:
                yield next((n for words, n in _NOTES.items() if words in warning), note), warning

    def _stored(self, tables: Iterable[str]) -> list[tuple[str, Table]]:
        return super()._stored(["job_records"] if set(tables) - {"machine_events"} else [])
