"""From events to attempts and whole histories.

The rules are in docs/tables.md. They run in NumPy on events that were sorted once; as SQL window
functions they would sort three times.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_lib.formats.schema import TERMINATIONS
from trace_lib.history.event_order import (
    ABSENT,
    EVENT_NAMES,
    FIRST_TERMINATION,
    STEP,
    Events,
    Words,
    ordered_events,
)
from trace_lib.history.runs import Mask, Positions, Runs, changes
from trace_lib.store.database import Connection
from trace_lib.store.segments import BucketRows

# A task or a job has the first of these that its own events state, or else it has the other's.
STATED = ("priority", "scheduling_class", "user", "program")
# Grouped, since a damaged trace can give one id to both a job and an alloc set.
_OF_JOBS = f"""
    SELECT job, {", ".join(f'min("{name}") AS "{name}"' for name in STATED)},
        min(first_time) AS first_time, bool_and(opens_history) AS opens_history
    FROM job_histories GROUP BY job ORDER BY job"""
_OF_TASKS = f"""
    SELECT job, {", ".join(f'arg_min("{name}", task) AS "{name}"' for name in STATED)},
        min(first_time) AS first_time, bool_and(opens_history) AS opens_history,
        nullif(count_if(NOT alloc_set), 0)::BIGINT AS task_count
    FROM tasks GROUP BY job"""
_SHARED = (*STATED, "first_time", "opens_history")
_JOBS = f"""
    SELECT job, {", ".join(f'coalesce(own."{n}", of_tasks."{n}") AS "{n}"' for n in _SHARED)},
        own AS stated, task_count, history.first_time AS begin_time,
        history.* EXCLUDE (job, task, alloc_set, {", ".join(f'"{name}"' for name in _SHARED)})
    FROM of_jobs AS own FULL JOIN ({_OF_TASKS}) AS of_tasks USING (job)
    LEFT JOIN (FROM job_histories WHERE NOT alloc_set) AS history USING (job) ORDER BY job"""


def trace_products(
    connection: Connection, task_events: BucketRows, job_events: BucketRows
) -> Iterator[tuple[str, pa.Table]]:
    """The "tasks", "stretches" and "jobs" of a bucket, and what was counted, some rows at a time.

    "jobs" has a row for each id. One without a `first_event` is an alloc set, or a job that only
    its tasks tell of. `stated` is what its own events state.
    """
    parts = []
    for events, words in ordered_events(job_events):
        jobs = Histories(events, words)
        parts.append(jobs.histories)
        yield "job_counts", pa.Table.from_pylist([jobs.counts])
    connection.register("job_histories", pa.concat_tables(parts))
    of_jobs, parts = connection.sql(_OF_JOBS).to_arrow_table().combine_chunks(), []
    for events, words in ordered_events(task_events):
        tasks = Histories(events, words, of_jobs)
        parts.append(tasks.histories.select(["job", "task", "alloc_set", *_SHARED]))
        yield "tasks", tasks.histories
        yield "stretches", tasks.stretches
        yield "counts", pa.Table.from_pylist([tasks.counts])
    connection.register("tasks", pa.concat_tables(parts))
    connection.register("of_jobs", of_jobs)
    yield "jobs", connection.sql(_JOBS).to_arrow_table()


class Histories:
    """The tables that follow from the events of some whole tasks, as `ordered_events` gives.

    `of_jobs` is what their jobs state, in the order of the ids.
    """

    def __init__(self, events: Events, words: Words, of_jobs: pa.Table | None = None) -> None:
        self._events, self._words, self._of_jobs = events, words, of_jobs
        self._time, self._step = self._events["time"], self._events["step"]
        self._row = np.arange(len(self._time))
        self._terminal = self._step >= FIRST_TERMINATION
        self._scheduled = self._step == STEP["SCHEDULE"]
        opens = changes(events["job"]) | changes(events["signed_task"])
        self._tasks = Runs(opens)
        self._attempts = Runs(opens | np.roll(self._terminal, 1))
        self._attempts_of_task = Runs(opens[self._attempts.first])
        self._start = self._attempts.first_where(self._scheduled)
        self._end = np.where(self._terminal[self._attempts.last], self._attempts.last, -1)

    @cached_property
    def histories(self) -> pa.Table:
        """One row per task."""
        time, step, tasks = self._time, self._step, self._tasks
        of_task, begins = self._attempts_of_task, self._attempts.first
        last_end = tasks.last_where(self._terminal)
        response = np.where(self._end >= 0, time[self._end] - time[begins], 0)
        # A task can finish and be submitted again. Its last run follows the FINISH before its end.
        earlier_finish = (step == STEP["FINISH"]) & (self._row < last_end[tasks.of_row])
        run_begins = np.maximum(tasks.last_where(earlier_finish) + 1, tasks.first)
        is_sign_of_life = (step <= STEP["ENABLE"]) | self._scheduled
        signed_task = self._events["signed_task"][tasks.first]
        return pa.table(
            {
                "job": self._events["job"][tasks.first],
                "task": np.maximum(signed_task, ~signed_task),
                "alloc_set": signed_task < 0,
                **{
                    name: self._stated(name) for name in (*STATED, "parent") if name in self._events
                },
                "first_event": _event_at(step, tasks.first),
                "last_termination": _event_at(step, last_end),
                "ended": last_end > tasks.last_where(is_sign_of_life),
                "opens_history": step[tasks.first] <= STEP["QUEUE"],
                "first_time": time[tasks.first],
                "start_time": _at(time, tasks.first_where(self._scheduled)),
                "end_time": _at(time, last_end),
                "last_response_us": _at(response, of_task.last_where(self._end >= 0)),
                "total_response_us": of_task.sum(response),
                "run_first_event": _event_at(step, run_begins),
                "run_begin_time": time[run_begins],
                "run_response_us": of_task.sum(response * (begins >= run_begins[of_task.of_row])),
                **{
                    f"{name.lower()}_count": of_task.sum(step[self._attempts.last] == STEP[name])
                    for name in TERMINATIONS
                },
            }
        )

    @property
    def stretches(self) -> pa.Table:
        """A row per attempt, and one more from each `resize_time` on, until the `next_time`.

        The events after a task's last termination count as an attempt.
        """
        time, step, attempts = self._time, self._step, self._attempts
        resizes = np.flatnonzero(self._resized)
        # A stretch is known by the event that begins it, and a first one by its attempt's start.
        start_or_last = np.where(self._start >= 0, self._start, attempts.last)
        rows = np.insert(start_or_last, attempts.of_row[resizes] + 1, resizes)
        attempt, is_resize = attempts.of_row[rows], self._resized[rows]
        first, start, end = attempts.first[attempt], self._start[attempt], self._end[attempt]
        number = self._numbers[attempt]
        waits = self._row <= start_or_last[attempts.of_row]
        enabled = attempts.last_where((step == STEP["ENABLE"]) & waits)[attempt]
        queued = attempts.last_where(step == STEP["QUEUE"])[attempt]
        alloc_job = self._events["alloc_job"]
        of_task = ["job", "task", "alloc_set", *_SHARED, "last_termination", "ended"]
        task = self.histories.select(of_task).take(self._tasks.of_row[rows])
        return pa.table(
            {
                **dict(zip(of_task, task.columns, strict=True)),
                "attempt": number,
                "first_event": _event_at(step, first),
                "outcome": _event_at(step, end),
                "is_requeue": self._events["is_requeue"][attempts.last[attempt]],
                "on_hold": (start < 0) & (queued > enabled),
                "previous_end_time": _at(time, np.where(number > 0, first - 1, -1)),
                "begin_time": time[first],
                "ready_time": time[np.maximum(enabled, first)],
                "start_time": _at(time, start),
                "end_time": _at(time, end),
                "is_resize": is_resize,
                "resize_time": _at(time, np.where(is_resize, rows, -1)),
                "next_time": _at(time, np.roll(np.where(is_resize, rows, -1), -1)),
                "machine": _at(self._events["machine"], self._placed_at(rows, start)),
                **{name: self._request_at(name, rows) for name in ("cpu", "memory")},
                "alloc_job": _at(alloc_job, attempts.last_where(alloc_job != ABSENT)[attempt]),
            }
        )

    @property
    def events(self) -> pa.Table:
        """The events themselves, each with the number of its `attempt`."""
        signed_task = self._events["signed_task"]
        stated = [name for name in ("priority", "machine", "cpu", "memory") if name in self._events]
        columns: dict[str, Any] = {
            "time": self._time,
            "event": _event_at(self._step, self._row).cast(pa.string()),
            "job": self._events["job"],
            "task": np.maximum(signed_task, ~signed_task),
            "attempt": self._numbers[self._attempts.of_row],
        }
        columns |= {name: _at(self._events[name], self._row) for name in stated}
        return pa.table(columns).filter(~self._events["is_requeue"])

    @property
    def counts(self) -> dict[str, int]:
        """What shows whether rows are missing, such as transitions that Google's diagram lacks."""
        step, attempts = self._step, self._attempts
        start = self._start[attempts.of_row]
        while_running = (start >= 0) & (start < self._row)
        opening = step[attempts.first]
        impossible = [
            while_running & (self._scheduled | (step == STEP["SUBMIT"])),
            (opening <= STEP["QUEUE"])
            & (self._start < 0)
            & (step[attempts.last] == STEP["FINISH"]),
            (opening == STEP["SCHEDULE"]) & (self._numbers > 0),
        ]
        return {
            "transitions": len(step) - len(self._tasks.first),
            "impossible": sum(int(kind.sum()) for kind in impossible),
            "unopened": int((step[self._tasks.first] > STEP["QUEUE"]).sum()),
            "allocs": int((self._events["signed_task"][self._tasks.first] < 0).sum()),
        }

    @cached_property
    def _numbers(self) -> NDArray[np.int32]:
        """Each attempt's place among those of its task."""
        of_task = self._attempts_of_task
        return np.asarray(np.arange(len(of_task.of_row)) - of_task.first[of_task.of_row], np.int32)

    def _placed_at(self, rows: Positions, start: Positions) -> Positions:
        """The latest SCHEDULE at each of these rows, or -1 where its attempt has no `start`."""
        latest = np.maximum.accumulate(np.where(self._scheduled, self._row, -1))
        return np.where(start >= 0, latest[rows], -1)

    @cached_property
    def _latest_request(self) -> dict[str, Positions]:
        """For each event, the last row of its task so far that states the resource, or -1."""
        found = {}
        for name in ("cpu", "memory"):
            latest = np.maximum.accumulate(np.where(self._events[name] != ABSENT, self._row, -1))
            found[name] = np.where(latest >= self._tasks.first[self._tasks.of_row], latest, -1)
        return found

    @cached_property
    def _resized(self) -> Mask:
        """The events that state another request, or another machine, while an attempt runs."""
        start = self._start[self._attempts.of_row]
        rows = np.flatnonzero((start >= 0) & (start < self._row) & ~self._terminal)
        resized = np.zeros(len(self._row), bool)
        resized[rows] = self._scheduled[rows]
        for name, latest in self._latest_request.items():
            stated, before = self._events[name], latest[rows - 1]
            differs = (stated[rows] != ABSENT) & (before >= 0) & (stated[rows] != stated[before])
            resized[rows[differs]] = True
        return resized

    def _request_at(self, name: str, rows: Positions) -> pa.Array:
        """The task's latest request at these events, or else the first of their attempt."""
        stated, latest = self._events[name], self._latest_request[name][rows]
        if (latest < 0).any():
            first = self._attempts.first_where(stated != ABSENT)[self._attempts.of_row[rows]]
            latest = np.where(latest < 0, first, latest)
        return _at(stated, latest)

    def _stated(self, name: str) -> pa.Array:
        """Each task's attribute. It is looked up once for each run of tasks that must share it."""
        rows = self._tasks.first_where(self._events[name] != ABSENT)
        codes = np.where(rows >= 0, self._events[name][rows], ABSENT)
        jobs = self._events["job"][self._tasks.first]
        alike = Runs(changes(jobs) | changes(codes))
        values, jobs = _at(codes, alike.first), jobs[alike.first]
        if name in self._words:
            values = self._words[name].take(values)
        if self._of_jobs:
            known = self._of_jobs["job"].to_numpy()
            places = np.searchsorted(known, jobs).clip(max=len(known) - 1)
            of_job = self._of_jobs[name].take(pa.array(places, mask=known[places] != jobs))
            values = pc.coalesce(values, of_job.combine_chunks())
        return (values.dictionary_encode() if name in self._words else values).take(alike.of_row)


def _at(values: NDArray[Any], rows: Positions) -> pa.Array:
    """The values at these rows. Row -1 and an absent value are null."""
    taken = values[rows]
    is_known = np.packbits((rows >= 0) & (taken != ABSENT), bitorder="little")
    buffers = [pa.py_buffer(is_known), pa.py_buffer(taken)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(taken.dtype), len(taken), buffers)


def _event_at(steps: NDArray[Any], rows: Positions) -> pa.Array:
    return pa.DictionaryArray.from_arrays(_at(steps, rows), EVENT_NAMES, safe=False)
