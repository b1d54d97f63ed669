"""Putting events in the order of their histories, a few whole tasks at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_lib.formats.schema import AFTER_WINDOW, EVENT_ORDER, TERMINATIONS
from trace_lib.history.runs import Mask, Positions, Runs, changes, packed_key
from trace_lib.store.segments import BucketRows, by_bucket

Events = dict[str, NDArray[Any]]
Batches = Iterable[pa.RecordBatch]
Words = dict[str, pa.Array]

EVENT_NAMES = pa.array(EVENT_ORDER)
STEP = {name: step for step, name in enumerate(EVENT_ORDER)}
FIRST_TERMINATION = STEP[TERMINATIONS[0]]
# This stands for an absent value. It is below every real one, so that a maximum passes over it.
ABSENT = -(2**31)
# An event takes about 70 bytes while it is sorted.
_EVENTS_IN_MEMORY = 5_000_000
_EVENTS_PER_BATCH = 2**17
# The columns that histories are made from, beside the task, the time and the event.
_NUMBERS = {
    "task_events": ("priority", "scheduling_class", "machine", "cpu", "memory", "alloc_job"),
    "job_events": ("priority", "scheduling_class", "parent"),
}
_TEXTS = {
    "task_events": {"user": "user"},
    "job_events": {"user": "user", "program": "logical_name"},
}


def ordered_events(bucket: BucketRows, job: int | None = None) -> Iterator[tuple[Events, Words]]:
    """Batches of a bucket's events, in which equal events count once. A job is read as one task.

    A column of text holds positions in its words. The first batch is empty, so that even an empty
    bucket gives its tables their columns. `job` keeps only the events of that job.
    """
    words = {name: _words(bucket, column) for name, column in _TEXTS[bucket.table].items()}
    texts = {name: column for name, column in _TEXTS[bucket.table].items() if len(words[name])}
    words.setdefault("program", pa.array([], pa.string()))
    columns = ["job", "alloc_set", "time", "event", *_NUMBERS[bucket.table], *texts.values()]
    columns += ["task"] if bucket.table == "task_events" else []
    batches = (_as_numbers(rows, bucket.table, texts, words) for rows in bucket.read(columns))
    schema = next(batches).schema
    if job is not None:
        batches = (rows.filter(pc.equal(rows["job"], job)) for rows in batches)
    # Each part is let go before the next is read.
    ordered = chain.from_iterable(map(_in_order, _parts(batches, schema, bucket.at_most)))
    for events in chain([_joined([], schema, 0)], ordered):
        unstated = np.full(len(events["job"]), ABSENT, np.int32)
        yield _with_requeues_ended(dict.fromkeys(words, unstated) | events), words


def _words(bucket: BucketRows, column: str) -> pa.Array:
    dictionaries = [rows[column].dictionary for rows in bucket.read([column])]
    return pc.unique(pa.chunked_array(dictionaries)).sort()


def _as_numbers(
    rows: pa.RecordBatch, table: str, texts: dict[str, str], words: Words
) -> pa.RecordBatch:
    """An alloc instance is told by a negative index, which spares the sort a key."""

    def positions(text: pa.DictionaryArray, among: pa.Array) -> pa.Array:
        return pc.index_in(text.dictionary, among).take(text.indices)

    task = rows["task"] if table == "task_events" else pa.array(np.zeros(len(rows), np.int32))
    is_alloc = rows["alloc_set"].fill_null(False)
    values = {
        **{name: rows[name] for name in _NUMBERS[table]},
        **{name: positions(rows[column], words[name]) for name, column in texts.items()},
    }
    return pa.record_batch(
        {
            "job": rows["job"],
            "signed_task": pc.if_else(is_alloc, pc.bit_wise_not(task), task),
            "time": rows["time"],
            "step": positions(rows["event"], EVENT_NAMES).cast(pa.int8()),
            **{name: column.fill_null(ABSENT) for name, column in values.items()},
        }
    )


def _parts(batches: Batches, schema: pa.Schema, at_most: int) -> Iterator[Events]:
    """Parts of whole tasks that fit in memory.

    Only a giant job makes a bucket too large. Its tasks are then dealt out to temporary files.
    """
    depth = (max(at_most - 1, 0) // _EVENTS_IN_MEMORY).bit_length()
    if not depth:
        yield _joined(batches, schema, at_most)
        return
    with tempfile.TemporaryDirectory(prefix="trace-lib-") as scratch:
        paths = [f"{scratch}/{index}" for index in range(2**depth)]
        counts = np.zeros(len(paths), int)
        with ExitStack() as files:
            sinks = [files.enter_context(pa.OSFile(path, "wb")) for path in paths]
            writers = [files.enter_context(pa.ipc.new_stream(sink, schema)) for sink in sinks]
            for batch in batches:
                tasks = batch["job"].to_numpy() + batch["signed_task"].to_numpy()
                for index, rows in by_bucket(batch, tasks, depth):
                    writers[index].write(rows)
                    counts[index] += len(rows)
        for path, count in zip(paths, counts, strict=True):
            with pa.OSFile(path) as file:
                yield _joined(pa.ipc.open_stream(file), schema, count)


def _joined(batches: Batches, schema: pa.Schema, at_most: int) -> Events:
    """Each batch is copied as it comes, so that the events are never in memory twice."""
    events = {field.name: np.empty(at_most, field.type.to_pandas_dtype()) for field in schema}
    count = 0
    for batch in batches:
        for name, values in events.items():
            values[count : count + len(batch)] = batch[name].to_numpy()
        count += len(batch)
    return {name: values[:count] for name, values in events.items()}


def _in_order(events: Events) -> Iterator[Events]:
    """All events are sorted by task, and then each batch by time, within the processor's cache."""
    if not len(events["job"]):
        return
    task = packed_key(events["job"], events["signed_task"])
    order = np.argsort(task)
    starts = np.unique(np.searchsorted(task, task[order[::_EVENTS_PER_BATCH]], sorter=order))
    for rows in np.split(order, starts[1:]):
        opens = changes(task.take(rows))
        time = events["time"].take(rows)
        # The end of time is brought near, so that a task and a time fit in one key.
        time = np.minimum(time, time.max(where=time < AFTER_WINDOW, initial=0) + 1)
        by_time = np.argsort(packed_key(np.cumsum(opens), time))
        rows = rows[by_time]
        place = _places(opens, time[by_time], events["step"][rows])
        within_instants = np.argsort(place, kind="stable")
        rows, distinct = rows[within_instants], np.flatnonzero(changes(place[within_instants]))
        batch = {name: values.take(rows) for name, values in events.items()}
        if len(distinct) < len(rows):
            batch = {name: np.maximum.reduceat(values, distinct) for name, values in batch.items()}
        yield batch


def _places(opens: Mask, time: NDArray[np.int64], step: NDArray[np.int8]) -> Positions:
    """A number that orders each instant's events, with terminations before a resubmission."""
    instants = Runs(opens | changes(time))
    resubmits = (instants.first_where(step <= STEP["QUEUE"]) >= 0) & ~opens[instants.first]
    closes_earlier_attempt = resubmits[instants.of_row] & (step >= FIRST_TERMINATION)
    # Each instant has two halves, and the terminations that close an earlier attempt get the first.
    half = 2 * instants.of_row - closes_earlier_attempt
    return np.asarray(half * len(STEP) + step)


def _with_requeues_ended(events: Events) -> Events:
    """A running task that is queued again has no termination. It gets an EVICT, `is_requeue`."""
    step = events["step"]
    opens = changes(events["job"]) | changes(events["signed_task"])
    requeues = np.flatnonzero((step == STEP["QUEUE"]) & ~opens)
    if len(requeues):
        is_move = np.isin(step, [STEP["QUEUE"], STEP["SCHEDULE"]]) | (step >= FIRST_TERMINATION)
        moves = np.flatnonzero(opens | is_move)
        before = moves[np.searchsorted(moves, requeues) - 1]
        requeues = requeues[step[before] == STEP["SCHEDULE"]]
    events["is_requeue"] = np.zeros(len(step), bool)
    if not len(requeues):
        return events
    added = {"step": STEP["EVICT"], "is_requeue": True}
    return {
        name: np.insert(values, requeues, added.get(name, values[requeues]))
        for name, values in events.items()
    }
