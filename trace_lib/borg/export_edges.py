"""The hours at the edges of a job log, in which it holds only some of the cluster's jobs."""

from trace_lib.formats.schema import HOUR
from trace_lib.history.clock import hour_zero
from trace_lib.history.periods import window_of
from trace_lib.query.scope import Scope


def note_edges(scope: Scope) -> None:
    """Note the hours between which each log is complete, also as `attrs["complete_h"]`.

    A log lacks the jobs submitted after it was cut, and an export of `sacct` also those that ended
    before its window. The last submission and the first end show where those edges lie.
    """
    logs = [cell for cell in scope.cells if cell.record.profile.is_log]
    if not logs:
        return
    times = "min(end_time) AS first_end, max(begin_time) AS last_begin FROM all_attempts"
    found = scope.per_bucket(edges=f"SELECT cell_name() AS name, {times}")["edges"].to_pandas()
    complete: dict[str, tuple[float, float]] = {}
    cut_at_start = set()
    for cell in logs:
        own, (opens, closes) = found[found["name"] == cell.name], window_of(cell.record)
        first = own["first_end"].fillna(closes).min() if cell.record.profile.is_export else opens
        last = own["last_begin"].max()
        if first < last and max(first - opens, closes - last) > HOUR:
            label, zero = scope.labels[cell.name], hour_zero(cell.record)
            since, until = complete.get(label, (0, float("inf")))
            complete[label] = max(since, (first - zero) / HOUR), min(until, (last - zero) / HOUR)
            cut_at_start |= {label} if first > opens else set()
    scope.attrs["complete_h"] = complete
    for label, (since, until) in complete.items():
        days = f"from day {since / 24:.1f} to" if label in cut_at_start else "up to"
        scope.note(f"log complete only {days} day {until / 24:.1f}", label)
