"""Which stretches of time a stored table covers, so that a gap is never reported as a zero."""

from trace_lib.formats.schema import SECOND
from trace_lib.history.clock import hour_zero
from trace_lib.store.manifest import Cell, Shard

Span = tuple[int, int]

EVENT_TABLES = ("task_events", "job_events")
# A table's first and last rows fall a little inside the time that it covers.
SLACK = 60 * SECOND


def shard_spans(cell: Cell, table: str) -> list[Span]:
    """One span for each run of consecutive shards if they are sorted, or else one for all."""
    if not cell.has(table):
        return []
    numbers, zero = _numbers(cell, table), hour_zero(cell)
    # Another table's shards of the same time show how far this one reaches.
    if cell.profile.sorted_shards and None not in numbers:
        peers = [name for name in EVENT_TABLES if _numbers(cell, name) <= numbers]
    else:
        peers = list(EVENT_TABLES) if table in EVENT_TABLES else []
    timed = sorted(
        (max(shard.first_time, zero), max(shard.last_time, zero), shard.number or 0)
        for name in {table, *peers}
        for shard in _shards(cell, name)
        if shard.first_time is not None and shard.last_time is not None
    )
    spans: list[Span] = []
    parts: set[int] = set()
    for first, last, number in timed:
        follows = not cell.profile.sorted_shards or number in parts or number - 1 in numbers
        parts.add(number)
        if spans and (follows or first <= spans[-1][1]):
            spans[-1] = spans[-1][0], max(spans[-1][1], last)
        else:
            spans.append((zero if first < zero + SLACK else first, last))
    return spans


def covers(spans: list[Span], period: Span) -> bool:
    """Whether the spans hold the period, but for under a minute and under half of it."""
    start, end = period
    held = sum(max(0, min(end, last) - max(start, first)) for first, last in spans)
    if start == end:
        return any(first <= start <= last for first, last in spans)
    return end - start - held < min(SLACK, (end - start) / 2)


def _shards(cell: Cell, table: str) -> list[Shard]:
    return list(cell.tables[table].shards.values()) if cell.has(table) else []


def _numbers(cell: Cell, table: str) -> set[int | None]:
    return {shard.number for shard in _shards(cell, table)}
