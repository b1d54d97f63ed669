"""The time in which a cell's job or task events were recorded, and the cells that record them."""

from collections.abc import Mapping

from msgspec.structs import replace

from trace_lib.history.cells import StoredCell
from trace_lib.history.periods import Span, event_spans
from trace_lib.query.scope import Scope
from trace_lib.store.database import literal


def recorded_spans(scope: Scope, table: str) -> dict[str, list[Span]]:
    """The time that one table covers in each cell."""
    return {cell.name: _spans_of(cell, table) for cell in scope.cells}


def spans_sql(spans: Mapping[str, list[Span]]) -> str:
    """A subquery for the spans of a bucket's cell, from `opens` to `closes`, with both ends."""
    rows = [
        f"({literal(name)}, {opens}::BIGINT, {closes}::BIGINT)"
        for name, own in spans.items()
        for opens, closes in own
    ]
    return f"""(
        SELECT opens, closes FROM (VALUES {", ".join(rows)}) AS spans(name, opens, closes)
        WHERE name = cell_name())"""


def leave_out_logs(scope: Scope) -> None:
    """A log's machines are a fixed list, which must not pass for machines that never fail."""
    logs = [cell.name for cell in scope.cells if cell.record.profile.is_log]
    why = "which records no removals of machines. They are in the machine_events of a Borg trace."
    scope.leave_out({name: f"Cell {name} is a job log, {why}" for name in logs})


def _spans_of(cell: StoredCell, table: str) -> list[Span]:
    """A week of job events can come with an hour of task events, and must not be cut to it."""
    record = cell.record
    if record.profile.sorted_shards:
        parts = {
            name: {shard.number for shard in record.tables[name].shards.values()}
            for name in ("job_events", "task_events")
            if cell.has(name)
        }
        if any(numbers != parts[table] for numbers in parts.values()):
            record = replace(record, tables={table: record.tables[table]})
    return event_spans(record)
