"""How full an attempt's machine was at its start. Every task counts, whatever the selection."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from trace_lib.errors import InputError
from trace_lib.history.periods import Span
from trace_lib.query.machine_groups import Pieces, add_view
from trace_lib.query.scope import Scope

Integers = NDArray[np.int64]

NEEDS = {
    "concurrency": (),
    **dict.fromkeys(["reserved_cpu", "reserved_memory"], ("machine_events", "allocs")),
    **dict.fromkeys(["used_cpu", "used_memory"], ("machine_events", "task_usage")),
}
# Shares of a machine are kept in so many steps. One that is exactly full then falls on an edge.
STEPS = 10**9


def _amounts(template: str = "{}") -> str:
    """SQL for `cpu` and `memory` as whole numbers of small steps, which add up exactly."""
    step = "(SELECT 1e12 / 10 ** ceil(log10(greatest(max({0}), 1))) FROM machine_events)"
    whole = (f"({name} * {step.format(name)})::BIGINT" for name in ("cpu", "memory"))
    cpu, memory = map(template.format, whole)
    return f"{cpu} AS cpu, {memory} AS memory"


_STARTS = """
    SELECT machine, since AS time, job, task, attempt, {} FROM requests
    WHERE NOT is_resize AND machine > 0 AND since > 0 AND since < after_window()"""
_CAPACITY = f"""
    SELECT machine, if(is_first, 0, start_time) AS since,
        coalesce(end_time, after_window()) AS until, {_amounts()}
    FROM machine_states WHERE machine > 0"""
# A task inside an alloc draws on what the alloc instance has reserved.
_OUTSIDE_ALLOCS = "if(alloc_job IS NULL, {}, 0)"
_RESERVED = {
    "starts": _STARTS.format(
        f"(until > since)::INTEGER AS tasks, {_amounts(f'{_OUTSIDE_ALLOCS} * tasks')}"
    ),
    "spans": f"""
        SELECT machine, since, until, 1 AS tasks, {_amounts(_OUTSIDE_ALLOCS)}
        FROM requests WHERE machine > 0 UNION ALL
        SELECT machine, since, until, 0, {_amounts()} FROM alloc_requests WHERE machine > 0""",
}
# Moved by a microsecond, to read usage just before a start and so leave out the attempt's own.
_USED = {
    "starts": _STARTS.format("0 AS cpu, 0 AS memory"),
    "spans": f"""
        SELECT machine, start_time + 1 AS since, end_time + 1 AS until, {_amounts()}
        FROM all_measurements WHERE machine > 0 AND NOT alloc_set""",
}


def add_levels(scope: Scope, trait: str) -> None:
    """Give the cells a view `levels` of each attempt: job, task, attempt, and this trait's kin.

    Those are `found_cpu` and `found_memory` in `STEPS`, and `found_tasks` if they are reserved.
    """
    scope.require("neighbours", "all_that_ran", *NEEDS[trait])
    is_usage = "task_usage" in NEEDS[trait]
    queries, observed = (_USED, scope.spans("task_usage")) if is_usage else (_RESERVED, {})
    for cell in scope.stored:
        sweep = partial(_sweep, observed.get(cell.name))
        add_view(scope, cell, "levels", sweep, capacity=_CAPACITY, **queries)


def _sweep(
    observed: list[Span] | None, starts: Pieces, spans: Pieces, capacity: Pieces
) -> pa.Table:
    """The levels at each start on a group of machines, less the attempt's own part.

    There is none outside the `observed` time, or if that part is unknown: a trace without requests
    is not an empty one.
    """
    own = starts.whole()
    levels, names = own.select(["job", "task", "attempt"]), own.column_names[5:]
    times = own["time"].to_numpy()
    moments = Moments(own["machine"].to_numpy(), times)
    found, sizes = moments.levels(spans, names), moments.levels(capacity, ["cpu", "memory"])
    is_seen = observed is None or np.any([(a < times) & (times <= b) for a, b in observed], axis=0)
    for name in names:
        level = found[name] - own[name].fill_null(0).to_numpy()
        known = is_seen & own[name].is_valid().to_numpy()
        if name in sizes:
            known &= sizes[name] > 0
            level = np.rint(level / np.where(known, sizes[name], np.inf) * STEPS).astype(np.int64)
        levels = levels.append_column(f"found_{name}", pa.array(level, mask=~known))
    return levels


class Moments:
    """Instants on machines, sorted once, at which the level of any set of spans can be read."""

    def __init__(self, machines: Integers, times: Integers) -> None:
        ranks, known = pd.factorize(machines)
        self._machines = pd.Index(known)
        self._first, last = (int(times.min()), int(times.max())) if len(times) else (0, 0)
        self._length = last - self._first + 2
        if (len(known) + 1) * self._length >= 2**63:
            raise InputError(
                f"Start times run from {self._first} to {last}, which no trace does. "
                "Are they microseconds since the start of the trace?"
            )
        keys = ranks * self._length + (times - self._first)
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    def levels(self, spans: Iterable[pa.Table], names: list[str]) -> dict[str, Integers]:
        """At each moment, the sum of these amounts over its machine's spans, `since` to `until`.

        A span holds its first instant and not its last. Spans stream through, so memory follows
        the moments alone.
        """
        steps = {name: np.zeros(len(self._keys) + 1, np.int64) for name in names}
        for table in spans:
            # A machine without moments has rank -1, and its spans begin and end before them all.
            ranks = self._machines.get_indexer(table["machine"].to_numpy())
            amounts = {n: table[n].fill_null(0).to_numpy().clip(0).astype(np.int64) for n in names}
            for edge, change in (("since", np.add), ("until", np.subtract)):
                offsets = (table[edge].to_numpy() - self._first).clip(0, self._length - 1)
                keys = ranks * self._length + offsets
                order = np.argsort(keys)  # a sorted search stays in the cache
                places = np.searchsorted(self._keys, keys[order])
                for name in names:
                    change.at(steps[name], places, amounts[name][order])
        levels = {name: np.empty(len(self._keys), np.int64) for name in names}
        for name in names:
            levels[name][self._order] = np.cumsum(steps[name][:-1])
        return levels
