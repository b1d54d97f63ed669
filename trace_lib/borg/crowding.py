"""How full an attempt's machine was at its start. Every task counts, whatever the selection."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from trace_lib.history.periods import Span
from trace_lib.query.machine_groups import per_machine
from trace_lib.query.moments import Moments
from trace_lib.query.scope import Scope
from trace_lib.query.shuffle import Pieces


@dataclass(frozen=True)
class Level:
    """The sum over `spans`, less the attempt's `own` part, over the machine's `capacity`.

    An attempt whose own part is unknown has no level: a trace without requests is not an empty one.
    """

    spans: str
    own: str
    capacity: str | None = None
    from_usage: bool = False

    @property
    def needs(self) -> list[str]:
        if self.from_usage:
            return ["neighbours", "all_that_ran", "machine_events", "task_usage"]
        return ["neighbours", "all_that_ran", *["machine_events", "allocs"] * bool(self.capacity)]


def _whole(resource: str) -> str:
    """An amount as a whole number of steps, so that levels add up exactly."""
    refusal = "error('an amount is above 1,000,000. Simulate in larger units, such as gigabytes')"
    return f"(if({resource} > 1e6, {refusal}, {resource}) * {10**12})::BIGINT"


def _spans(view: str, size: str, since: str = "since", until: str = "until") -> str:
    return f"""
        SELECT machine, {since} AS since, {until} AS until, {size} AS amount
        FROM {view} WHERE machine > 0 AND {size} > 0"""


def _reserved(resource: str) -> Level:
    # A task inside an alloc draws on what the alloc instance has reserved.
    own = f"if(alloc_job IS NULL, {_whole(resource)}, 0)"
    allocs = _spans("all_alloc_requests", _whole(resource))
    return Level(f"{_spans('all_requests', own)} UNION ALL {allocs}", own, resource)


def _used(resource: str) -> Level:
    # Moved by a microsecond, to read usage just before a start and so leave out the attempt's own.
    spans = _spans("all_usage", _whole(resource), "start_time + 1", "end_time + 1")
    return Level(spans, "0::BIGINT", resource, from_usage=True)


LEVELS = {
    "concurrency": Level(_spans("all_requests", "1::BIGINT"), "1::BIGINT"),
    **{f"reserved_{resource}": _reserved(resource) for resource in ("cpu", "memory")},
    **{f"used_{resource}": _used(resource) for resource in ("cpu", "memory")},
}


def machine_levels(scope: Scope, level: Level) -> AbstractContextManager[None]:
    """While this is open, queries can join `levels`: job, task, attempt and `level`."""
    observed = scope.spans("task_usage") if level.from_usage else {}
    queries = {
        "starts": f"""
            SELECT machine, since AS time, if(until > since, {level.own}, 0) AS own,
                job, task, attempt
            FROM requests
            WHERE NOT is_resize AND machine > 0 AND since > 0 AND since < after_window()
                AND {level.own} IS NOT NULL""",
        "spans": level.spans,
    }
    if level.capacity:
        lifetime = "if(is_first, 0, start_time)", "coalesce(end_time, after_window())"
        queries["capacity"] = _spans("machine_states", _whole(level.capacity), *lifetime)
    return per_machine(scope, "levels", partial(_sweep, observed), **queries)


def _sweep(observed: Mapping[str, list[Span]], cell: str, rows: Mapping[str, Pieces]) -> pa.Table:
    """The level at each start on a group of machines. Outside `observed`, if given, it has none."""
    starts = rows["starts"].whole()
    attempts = starts.select(["job", "task", "attempt"])
    if not len(starts):
        return attempts.append_column("level", pa.array([], pa.float64()))
    times = starts["time"].to_numpy()
    moments = Moments(starts["machine"].to_numpy(), times)
    found = (moments.levels(rows["spans"]) - starts["own"].to_numpy()).astype(np.float64)
    known = np.ones(len(starts), bool)
    if "capacity" in rows:
        capacity = moments.levels(rows["capacity"])
        known &= capacity > 0
        # Rounded, so that a machine that is exactly full falls on the edge at 1.
        found = np.round(found / np.maximum(capacity, 1), 9)
    if cell in observed:
        known &= np.any([(a < times) & (times <= b) for a, b in observed[cell]], axis=0)
    return attempts.append_column("level", pa.array(found, mask=~known))
