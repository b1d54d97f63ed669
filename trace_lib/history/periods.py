"""Which stretches of time a cell's tables cover, so that a gap is never reported as a zero."""

from trace_lib.errors import InputError
from trace_lib.formats.schema import HOUR, SECOND
from trace_lib.history.clock import hour_zero
from trace_lib.store.manifest import Cell

Span = tuple[int, int]

MAX_HOURS = 10**5
# A table's first and last rows fall a little inside the time that it covers.
_SLACK = 60 * SECOND


def window_of(cell: Cell) -> Span:
    """From the trace's start, or else the cell's first event, to the cell's last event."""
    spans = event_spans(cell)
    return spans[0][0], spans[-1][1]


def event_spans(cell: Cell) -> list[Span]:
    """The time that the cell's events cover. Sorted shards and a log's exports can leave gaps."""
    zero = hour_zero(cell)
    first, last = cell.window or (zero, zero)
    spans = [(first, last)]
    if cell.profile.is_log:
        return _export_spans(cell) or spans
    if cell.profile.sorted_shards:
        spans = _shard_spans(cell, _main_table(cell)) or spans
        if _parts(cell, "task_events") == _parts(cell, "job_events"):
            edges = [first, *[edge for span in spans for edge in span][1:-1], last]
            spans = list(zip(edges[::2], edges[1::2], strict=True))
    if spans[0][0] < zero + _SLACK:
        spans[0] = zero, spans[0][1]
    return spans


def spans_of(cell: Cell, table: str, last_end: int | None = None) -> list[Span]:
    """The time that a table's events, or usage rows that stop at `last_end`, cover."""
    if cell.profile.is_log:
        return event_spans(cell)
    if not cell.has(table):
        return []
    if cell.profile.sorted_shards:
        needed = _parts(cell, _main_table(cell))
        if None not in needed and needed <= _parts(cell, table):
            return event_spans(cell)
    elif table != "task_usage":
        return event_spans(cell)
    spans = _shard_spans(cell, table)
    if spans and last_end:
        spans[-1] = spans[-1][0], max(spans[-1][1], last_end)
    return spans


def covers(spans: list[Span], period: Span) -> bool:
    """Whether the spans hold the period, but for under a minute and under half of it."""
    start, end = period
    held = sum(max(0, min(end, last) - max(start, first)) for first, last in spans)
    if start == end:
        return any(first <= start <= last for first, last in spans)
    return end - start - held < min(_SLACK, (end - start) / 2)


def hours_of(cell: Cell, name: str) -> dict[int, Span]:
    """The observed part of each hour since the trace opened. Hours that meet a gap are left out."""
    spans, zero = event_spans(cell), hour_zero(cell)
    opens, closes = window_of(cell)
    if closes - opens > MAX_HOURS * HOUR:
        raise InputError(
            f"Cell {name} spans {(closes - opens) // HOUR:,} hours, and hourly tables stop "
            f"at {MAX_HOURS:,}. Are its times microseconds since the start of the trace?"
        )
    first = (opens - zero) // HOUR
    hours = {}
    for hour in range(first, max(first, (closes - 1 - zero) // HOUR) + 1):
        start, end = max(opens, zero + hour * HOUR), min(closes, zero + (hour + 1) * HOUR)
        if any(a <= start and end <= b for a, b in spans):
            hours[hour] = start, end
    return hours


def _export_spans(cell: Cell) -> list[Span]:
    """Less than a day between two exports is taken to be a time without jobs.

    The long jobs in an export of `sacct` reach back before its window, and do not fill a gap.
    """
    shards = cell.tables["job_records"].shards.values() if cell.has("job_records") else []
    is_export = cell.profile.is_export
    exports = [
        ((shard.first_end if is_export else None) or shard.first_time or 0, shard.last_time or 0)
        for shard in shards
        if shard.rows
    ]
    spans: list[Span] = []
    for first, last in sorted(exports):
        if spans and first - spans[-1][1] < 24 * HOUR:
            spans[-1] = spans[-1][0], max(spans[-1][1], last)
        else:
            spans.append((first, last))
    if spans and cell.window:
        spans[0] = cell.window[0], spans[0][1]
    return spans


def _main_table(cell: Cell) -> str:
    return "task_events" if cell.has("task_events") else "job_events"


def _parts(cell: Cell, table: str) -> set[int | None]:
    shards = cell.tables[table].shards.values() if cell.has(table) else []
    return {shard.number for shard in shards}


def _shard_spans(cell: Cell, table: str) -> list[Span]:
    """One span for each run of consecutive shards if they are sorted, or else one for all."""
    shards = cell.tables[table].shards.values() if cell.has(table) else []
    numbers = _parts(cell, table)
    zero = hour_zero(cell)
    timed = sorted(
        (max(shard.first_time, zero), max(shard.last_time, zero), shard.number or 0)
        for shard in shards
        if shard.first_time is not None and shard.last_time is not None
    )
    spans: list[Span] = []
    for first, last, number in timed:
        after_gap = cell.profile.sorted_shards and number > 0 and number - 1 not in numbers
        if spans and not (after_gap and first > spans[-1][1]):
            spans[-1] = spans[-1][0], max(spans[-1][1], last)
        else:
            spans.append((first, last))
    return spans
