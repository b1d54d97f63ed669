"""What a cell's usage rows cover, and which of them are not what they should be."""

from trace_lib.errors import warn
from trace_lib.formats.schema import HOUR
from trace_lib.history.periods import Span, covers, event_spans, spans_of
from trace_lib.query.scope import Scope

_FAULTS = {
    "impossible": ("are above the largest machine's capacity", "are left out"),
    "untimed": ("cover no time inside the trace", "are left out"),
    "repeated": ("repeat another", "count once"),
    "unmatched": ("match no task", "count under an empty outcome"),
}


def checked_usage(scope: Scope, otherwise: str) -> dict[str, list[Span]]:
    """The time that each cell's usage covers. Where its events cover more, warn `otherwise`.

    Faulty rows are counted, in a warning and in the table's notes.
    """
    cells = [cell for cell in scope.cells if cell.has("task_usage")]
    if not cells:
        return {}
    parts = scope.per_bucket(faults="SELECT cell_name() AS name, * FROM usage_faults")
    of_cell = (
        parts["faults"].to_pandas().fillna(dict.fromkeys([*_FAULTS, "last"], 0)).groupby("name")
    )
    counts, last_end = of_cell[list(_FAULTS)].sum().astype(int), of_cell["last"].max()
    found = {}
    for cell in cells:
        for fault, (cause, effect) in _FAULTS.items():
            if count := counts[fault][cell.name]:
                warn(f"Cell {cell.name}: {count:,} usage rows {cause}. They {effect}.")
                scope.notes[cell.name].append(f"{count:,} usage rows {cause}, and {effect}")
        spans = found[cell.name] = spans_of(cell.record, "task_usage", int(last_end[cell.name]))
        wanted = event_spans(cell.record)
        if not all(covers(spans, period) for period in wanted):
            held = sum(max(0, min(b, d) - max(a, c)) for a, b in spans for c, d in wanted)
            coverage = (
                f"usage rows cover {held / HOUR:.4g} of the "
                f"{sum(b - a for a, b in wanted) / HOUR:.4g} hours"
            )
            scope.notes[cell.name].append(coverage)
            warn(
                f"Cell {cell.name}: {coverage} of its events, so {otherwise}. "
                f"Ingest the rest of {cell.record.profile.files['task_usage']}."
            )
    return found
