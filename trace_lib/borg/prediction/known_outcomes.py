"""What became known of jobs and when, and the record that this gives each owner at any time.

The `jobs` view knows how every history ends, so nothing here reads it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_lib.formats.schema import SECOND, TERMINATIONS
from trace_lib.history.log_histories import WORST_FIRST
from trace_lib.query.intervals import ratio
from trace_lib.store.database import identifier
from trace_lib.store.manifest import Cell

Changes = dict[str, NDArray[Any]]

_RECENT = 10
# A state is 0 while a job has no outcome, and else the outcome's place in TERMINATIONS, from 1.
_ALIVE, _UNSUBMITTED = 0, -1
_STATE_OF = {name: state for state, name in enumerate(TERMINATIONS, 1)}
# A log's job of several tasks has the first of these that any of them has.
_WORST_FIRST = [_ALIVE, *(_STATE_OF[name] for name in WORST_FIRST)]

_TRACE_EVENTS = """
    SELECT job, 0 AS task, time, event, "user", logical_name AS program,
        scheduling_class, priority
    FROM job_events WHERE NOT alloc_set AND time < after_window()"""
# A log that gives no wait does not say when an attempt ended, so that end never becomes known.
# Its priority is the last that the job had, which grows with the wait.
_LOG_EVENTS = """
    FROM (
        SELECT *, unnest([begin_time, if(ready_time IS NULL, NULL, end_time)]) AS time,
            unnest(['SUBMIT', outcome]) AS event
        FROM (SELECT * REPLACE (NULL::INTEGER AS priority) FROM attempts)
    )
    WHERE time IS NOT NULL AND event IS NOT NULL"""


def steps_sql(cell: Cell, compat: bool) -> dict[str, str]:
    """SQL for a bucket's `openings` and `changes`.

    An opening is what a job's first instant states. A change is its `state` from a `time` on, with
    the one `before`.
    """
    stated = ["user", "program", "scheduling_class", "priority", *cell.profile.attributes]
    events, states = _TRACE_EVENTS, _task_states(compat)
    if not cell.has("job_events"):  # only its tasks tell of a job
        events, states = _LOG_EVENTS, _of_whole_jobs(states)
    return {
        "events": events,
        "openings": f"""
            SELECT job, time, time > 0 AND bool_or(event IN ('SUBMIT', 'QUEUE')) AS is_seen,
                {", ".join(f"max({name}) AS {name}" for name in map(identifier, stated))}
            FROM events SEMI JOIN (SELECT job, min(time) AS time FROM events GROUP BY job)
                USING (job, time)
            GROUP BY job, time""",
        "changes": f"SELECT job, time, state, before FROM ({_changes(states, 'job')})",
    }


def _task_states(compat: bool) -> str:
    """Each task's outcome as it stood after each instant. A trace's job is one task."""
    reopened = "false" if compat else "bool_or(event IN ('SUBMIT', 'QUEUE')) AND NOT is_first"
    lives = "false" if compat else "bool_or(event IN ('SUBMIT', 'QUEUE', 'ENABLE', 'SCHEDULE'))"
    return f"""
        SELECT job, task, time, CASE WHEN {reopened} THEN {_ALIVE} ELSE coalesce(
            max(list_position({list(TERMINATIONS)}, event)),
            if(is_first OR {lives}, {_ALIVE}, NULL)) END::TINYINT AS state
        FROM (
            SELECT job, task, time, event, time = first_time AS is_first FROM events
            JOIN (SELECT job, task, min(time) AS first_time FROM events GROUP BY ALL)
                USING (job, task))
        GROUP BY job, task, time, is_first"""


def _changes(states: str, history: str) -> str:
    return f"""
        SELECT *, lag(state, 1, {_UNSUBMITTED}) OVER (
            PARTITION BY {history} ORDER BY time)::TINYINT AS before
        FROM ({states}) WHERE state IS NOT NULL QUALIFY state != before"""


def _of_whole_jobs(task_states: str) -> str:
    worst = " ".join(
        f"""WHEN sum(count_if(state = {state}) - count_if(before = {state}))
            OVER (PARTITION BY job ORDER BY time) > 0 THEN {state}"""
        for state in _WORST_FIRST
    )
    return f"""
        SELECT job, time, CASE {worst} END::TINYINT AS state
        FROM ({_changes(task_states, "job, task")}) GROUP BY job, time"""


def in_order(changes: pa.Table, jobs: pa.Array) -> Changes:
    """The changes by time. Each `job` becomes its place in `jobs`, which also breaks ties."""
    columns = {name: changes[name].to_numpy() for name in ("time", "state", "before")}
    columns["job"] = pc.index_in(changes["job"], jobs).to_numpy()
    order = np.lexsort([columns["job"], columns["time"]])
    return {name: values[order] for name, values in columns.items()}


def record(changes: Changes, owners: pd.Series) -> Iterator[tuple[str, pa.Array]]:
    """The features of each job's owner, from the changes strictly before its submission."""
    owner = pd.factorize(owners)[0].astype(np.int32)[changes["job"]]
    order = np.argsort(owner, kind="stable")
    time, state, before = (changes[name][order] for name in ("time", "state", "before"))
    submits, unnamed = before == _UNSUBMITTED, owners.isna().to_numpy()
    own_place = np.empty(len(owners), np.intp)
    own_place[changes["job"][order][submits]] = np.flatnonzero(submits)

    # A job's past is the changes from `first` up to `stop`, and all its features come from those.
    new_owner = np.diff(owner[order], prepend=-2) != 0
    first = _start_of_run(new_owner)[own_place]
    stop = _start_of_run(new_owner | (np.diff(time, prepend=0) != 0))[own_place]
    stop[unnamed] = first[unnamed]

    def total(values: NDArray[Any], since: NDArray[Any] = first) -> NDArray[Any]:
        running = np.append(0, values.cumsum())
        return np.asarray(running[stop] - running[since])

    def in_state(which: int) -> NDArray[Any]:
        return total((state == which).astype(np.int8) - (before == which))

    def latest(wanted: NDArray[np.bool_], back: int = 1) -> NDArray[np.intp]:
        """The place of each job's latest such change, or of one further `back`. Else -1."""
        found = np.append(np.full(back, -1), np.flatnonzero(wanted))[total(wanted, first * 0)]
        return np.where(found >= first, found, -1)

    earlier, ends, fails = total(submits), state > _ALIVE, state == _STATE_OF["FAIL"]
    yield "jobs", pa.array(earlier, mask=unnamed)
    yield "not_ended", pa.array(in_state(_ALIVE), mask=unnamed)
    for name in ("FAIL", "KILL", "FINISH"):
        yield f"{name.lower()}_share", pa.array(ratio(in_state(_STATE_OF[name]), earlier))
    outcomes = pa.array([None, *TERMINATIONS])
    yield "last_outcome", outcomes.take(np.append(state, _ALIVE)[latest(ends)])
    recent = np.maximum(latest(ends, _RECENT), first)
    yield "recent_fail_share", pa.array(ratio(total(fails, recent), total(ends, recent)))
    for name, wanted in (("submit", submits), ("fail", fails)):
        then = np.append(time, 0)[latest(wanted)]  # 0 is also a time before the window
        yield f"since_{name}_s", pa.array((time[own_place] - then) / SECOND, mask=then <= 0)


def _start_of_run(opens: NDArray[np.bool_]) -> NDArray[np.intp]:
    return np.maximum.accumulate(np.where(opens, np.arange(len(opens)), 0))
