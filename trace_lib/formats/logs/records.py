"""The rules that turn any log's rows into the store's records.

A format gives a DataFrame indexed by line, with `job_id`, `state` and `submit`, and whichever of
these it knows: `ready`, `start` and `end` in Unix seconds, `run` in seconds, `placed` where the
attempt is sure to have run, and other columns of `job_records`. Any further column is an attribute.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import check_choice
from trace_lib.formats.fields import holds, without
from trace_lib.formats.format import UNKNOWN_STATE, Reading
from trace_lib.formats.schema import COLUMNS, CONTINUED, MOVED, SECOND

NOT_ENDED = "NOT_ENDED"
SLURM_STATES = {
    "COMPLETED": "FINISH",
    **dict.fromkeys(("FAILED", "OUT_OF_MEMORY", "TIMEOUT", "DEADLINE"), "FAIL"),
    "CANCELLED": "KILL",
    **dict.fromkeys(("PREEMPTED", "REQUEUED", "NODE_FAIL", "BOOT_FAIL"), "EVICT"),
    **dict.fromkeys(("PENDING", "RUNNING", "SUSPENDED"), NOT_ENDED),
    **dict.fromkeys(("CONFIGURING", "COMPLETING", "STOPPED", "SIGNALING", "STAGE_OUT"), NOT_ENDED),
    "RESIZING": CONTINUED,
    "REVOKED": MOVED,
}
# Among a format's states, this one stands for all that are not listed.
ANY_OTHER = "*"
# A log without dates is placed from the first Monday of 1970, since the store's time 0 is special.
UNDATED_START = 4 * 86400
EARLIEST_DATE = 10**8
# The `serial` of a record that is a whole job, which no other record of its id continues.
WHOLE_JOB = -1
_YEAR_2200 = 7.26e9
# A site may let a job overrun by as much as its limit, within these bounds.
_OVERRUN_S = (3600, 86400)
_TIMES = ("submit", "ready", "start", "end", "run")


def records(rows: pd.DataFrame, states: Mapping[str, str], reading: Reading) -> pa.Table:
    """The sound rows as `job_records`, with their attributes. The others are counted."""
    rows = rows.assign(**{name: np.nan for name in _TIMES if name not in rows})
    rows = _with_outcomes(rows, states, reading)
    rows = _with_times(_with_lost_ends(_possible(rows, reading), reading))
    columns = {"job": job_numbers(_arrow(rows["job_id"], pa.string()))}
    schema = COLUMNS["job_records"]
    for name in rows.columns.difference([*_TIMES, "placed"], sort=False):
        if pd.api.types.is_numeric_dtype(rows[name]):  # an attribute is text
            check_choice("column of numbers", name, [*_TIMES, *schema.names])
        kind = schema.field(name).type if name in schema.names else pa.string()
        columns[name] = _arrow(rows[name], kind)
    if "partition" in columns:  # a job that never started lists all that it would have taken
        listed = pc.match_substring(columns["partition"], ",")
        columns["partition"] = without(columns["partition"], listed)
    return pa.table(columns)


def _with_outcomes(rows: pd.DataFrame, states: Mapping[str, str], reading: Reading) -> pd.DataFrame:
    codes, written = pd.factorize(rows["state"].fillna(""))
    spellings = {word.upper(): word for word in states}
    words = [re.sub(r" by \S+$", "", word) for word in written]
    words = [spellings.get(word.upper(), word) for word in words]
    outcomes = np.array(
        [states.get(word, states.get(ANY_OTHER, "") if word else "") for word in words], object
    )
    unknown = outcomes == ""
    for code in np.flatnonzero(unknown):
        lines = rows.index[codes == code].to_numpy()
        if words[code]:
            reading.drop(UNKNOWN_STATE, lines, words[code])
        else:
            reading.drop("have no state", lines)
    texts = {"state": words, "outcome": outcomes}
    rows = rows.assign(
        **{
            name: pd.arrays.ArrowExtensionArray(pa.array(values, pa.string()).take(codes))
            for name, values in texts.items()
        }
    )
    return rows[~unknown[codes]] if unknown.any() else rows


def _possible(rows: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    ids = _arrow(rows["job_id"], pa.string())
    last = np.fmax(rows["submit"], np.fmax(rows["start"], rows["end"]))
    # After a resize Slurm restates the first start beside a later submission, and `serial` is 0.
    restated = rows["serial"] == 0 if "serial" in rows else False
    faults = {
        "have no job id": holds(ids.is_null()),
        "have an id that a spreadsheet has rounded": holds(
            pc.match_substring_regex(ids, r"^\d[.,]\d+E\+\d+$")
        ),
        "have no submit time": rows["submit"].isna(),
        "have a time before 1970 or after 2200": (rows["submit"] < 86400) | (last > _YEAR_2200),
        "end before they start": rows["end"] < rows["start"],
        "end before they are submitted": rows["end"] < rows["submit"],
        "start before they are submitted": (rows["start"] < rows["submit"]) & ~np.asarray(restated),
    }
    dropped = np.zeros(len(rows), bool)
    for reason, fault in faults.items():
        reading.drop(reason, rows.index[np.asarray(fault) & ~dropped].to_numpy())
        dropped |= np.asarray(fault)
    return rows[~dropped] if dropped.any() else rows


def _with_lost_ends(rows: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """A job that is written as running far past its limit had ended by that limit."""
    if "time_limit_s" not in rows:
        return rows
    start, limit = rows["start"], rows["time_limit_s"]
    so_far = rows["run"].fillna(rows[["submit", "start", "end"]].max().max() - start)
    is_running = (rows["outcome"] == NOT_ENDED).to_numpy(bool) & start.notna() & rows["end"].isna()
    lost = is_running & (limit > 0) & (so_far > limit + limit.clip(*_OVERRUN_S))
    if not lost.any():
        return rows
    reading.facts.lost_ends += int(lost.sum())
    return rows.assign(
        outcome=rows["outcome"].mask(lost, "LOST"),
        run=rows["run"].mask(lost, limit),
        end=rows["end"].mask(lost, start + limit),
    )


def _with_times(rows: pd.DataFrame) -> pd.DataFrame:
    """Complete the times. One that had to be assumed gives no wait and no running time."""
    submit, ready, start, end, run = (rows[name] for name in _TIMES)
    outcome = rows["outcome"]
    ended = (outcome != NOT_ENDED).to_numpy(bool)
    killed, finished = ((outcome == name).to_numpy(bool) for name in ("KILL", "FINISH"))
    run = run.fillna(end - start)
    # A job that is cancelled in the queue is often written as if it had run for no time.
    ran = (start.notna() | (run > 0) | (end.isna() & ended & run.notna())) & ~(killed & (run == 0))
    ran |= rows.get("placed", False) | finished
    ran &= (rows["state"] != "PENDING").to_numpy(bool)
    start, run, end = start.fillna(end - run).where(ran), run.where(ran), end.where(ended)
    wait_known = start.notna().where(ran, end.notna() | ~ended).astype(bool)
    start = start.fillna(end).fillna(submit).where(ran)
    latest = end.fillna(start + run).fillna(start).fillna(submit)
    times = {
        "submit_time": submit,
        "ready_time": ready,
        "start_time": start,
        "end_time": latest.where(ended),
        "last_time": latest,
        "run_us": run,
    }
    return rows.assign(
        **{name: (seconds * SECOND).round() for name, seconds in times.items()},
        wait_known=wait_known,
        outcome=outcome if ended.all() else outcome.where(ended),
        serial=rows.get("serial", (start.fillna(latest.where(ended)) * SECOND).round()),
    )


def job_numbers(ids: pa.Array) -> pa.Array:
    """A number for each id, which chooses its bucket. Stores depend on this rule."""
    if holds(pc.match_substring_regex(ids, r"^[0-9]{1,18}$")).all():
        return ids.cast(pa.int64())
    distinct = ids.dictionary_encode()
    numbers = [
        int(text)
        if re.fullmatch(r"[0-9]{1,18}", text)
        else int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
        for text in distinct.dictionary.to_pylist()
    ]
    return pa.array(numbers, pa.int64()).take(distinct.indices)


def _arrow(values: "pd.Series[Any]", kind: pa.DataType) -> pa.Array:
    array = pa.array(values, from_pandas=True).cast(kind, safe=False)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
