"""What all job logs share: their `Source`, and the rules that turn rows into the store's records.

A format gives a DataFrame indexed by line, with `job_id`, `state` and `submit`, and whichever of
these it knows: `ready`, `start` and `end` in Unix seconds, `run` in seconds, `placed` where the
attempt is sure to have run, and other columns of `job_records`. Any further column is an attribute.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError, check_choice
from trace_lib.formats.fields import Fields, holds, without
from trace_lib.formats.format import UNKNOWN_STATE, Options, Reading, Source
from trace_lib.formats.logs.cluster import cluster_profile, read_pairs
from trace_lib.formats.logs.spellings import is_zone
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
_UNITS = {"cpu": "CPUs", "memory": "GiB", "gpu": "GPUs"}
_EXTENSIONS = re.compile(r"(\.(txt|log|[ct]sv|swf|json|out|dat|gz|bz2|xz))+$")
_SPARK_PART = re.compile(r"part-\d{5}-")
_BYTES_NAMED = 2**16

Attempts = Callable[[Reading], Iterable[pd.DataFrame]]


def log_source(
    path: Path,
    options: Options,
    format_name: str,
    attempts: Attempts,
    states: Mapping[str, str] = SLURM_STATES,
    *,
    cell: str | None = None,
    timezone: str | None = None,
    settings: object = None,
    whole: bool = False,
) -> Source:
    """The source for a log that a format has recognised.

    `attempts` gives its rows, as described above. `cell` and `timezone` are the cluster's,
    unless the user gives others. `settings` is whatever else decides the rows. A cell has
    one `whole` log of each file name, where exports add up.
    """
    for zone in filter(None, (options.timezone, timezone)):
        if not is_zone(zone):
            raise InputError(f"Unknown time zone {zone!r}. Give a name such as Europe/Zurich.")
    lowest = read_pairs(options.tiers or {}, "tiers", "low=0,high=1000")
    profile = cluster_profile(
        options.capacity,
        name=format_name,
        timezone=timezone or "UTC",
        timezone_known=bool(timezone),
        tiers={name: int(lowest[name]) for name in sorted(lowest, key=lowest.__getitem__)},
    )
    # Helios has a file of one name in each cluster's folder, and Spark writes a folder of parts.
    is_in_folder = path.name.startswith("cluster_log.") or _SPARK_PART.match(path.name)
    cell = options.cell or cell or _EXTENSIONS.sub("", (path.parent if is_in_folder else path).name)
    name = re.sub(r"\.(gz|bz2|xz)$", "", path.name)
    return Source(
        path,
        partial(_rows, attempts, states),
        profile,
        "job_records",
        cell,
        name if whole else f"{name} {_fingerprint(path)}",
        "log",
        timezone=options.timezone,
        settings=hashlib.sha256(repr([options.columns, settings]).encode()).hexdigest()[:16],
    )


def _rows(attempts: Attempts, states: Mapping[str, str], reading: Reading) -> Iterator[pa.Table]:
    stated: dict[str, None] = {}
    for frame in attempts(reading):
        rows = _records(frame, states, reading)
        stated |= dict.fromkeys(_stated(rows))
        yield rows
    if not stated and not reading.dropped and not _SPARK_PART.match(reading.path.name):
        raise reading.refusal("it holds no job")
    reading.learn(
        units={name: unit for name, unit in _UNITS.items() if name in stated},
        attributes=tuple(name for name in stated if name not in COLUMNS["job_records"].names),
        stated=tuple(stated),
    )


def _stated(rows: pa.Table) -> list[str]:
    """The columns that hold a value. A resource that is zero throughout is not stated."""
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns["wait_known"] = pc.if_else(rows["wait_known"], rows["start_time"], None)
    return [
        name
        for name, column in columns.items()
        if column.null_count < len(rows)
        and (name not in _UNITS or column.fill_null(0).to_numpy().any())
    ]


def _fingerprint(path: Path) -> str:
    """Tells next month's export from this one, even if it is saved under the same name."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_BYTES_NAMED)
        file.seek(max(0, size - _BYTES_NAMED))
        return hashlib.sha256(b"%d%b%b" % (size, head, file.read())).hexdigest()[:12]


def _records(rows: pd.DataFrame, states: Mapping[str, str], reading: Reading) -> pa.Table:
    """The sound rows as `job_records`, with their attributes. The others are counted."""
    rows = rows.assign(**{name: np.nan for name in _TIMES if name not in rows})
    rows = _with_times(_with_lost_ends(_usable(rows, states, reading), reading))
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


def _usable(rows: pd.DataFrame, states: Mapping[str, str], reading: Reading) -> pd.DataFrame:
    """The rows that are possible, with their outcome, and their state as `states` spells it."""
    written = _arrow(rows["state"], pa.string()).dictionary_encode()
    spellings = {word.upper(): word for word in states}
    words = [re.sub(r" by \S+$", "", word) for word in written.dictionary.to_pylist()]
    words = [spellings.get(word.upper(), word) for word in words]
    outcomes = [states.get(word) or states.get(ANY_OTHER) or None for word in words]
    state, outcome = (pa.array(t, pa.string()).take(written.indices) for t in (words, outcomes))
    ids = _arrow(rows["job_id"], pa.string())
    fields = Fields({"state": state, "id": ids}, rows.index.to_numpy(), reading)
    fields.reject(holds(state.is_null()), "have no state")
    fields.reject(holds(outcome.is_null()), UNKNOWN_STATE, "state")
    submit, start, end = (rows[name].to_numpy(float) for name in ("submit", "start", "end"))
    last = np.fmax(submit, np.fmax(start, end))
    # After a resize Slurm restates the first start beside a later submission, and `serial` is 0.
    restated = np.asarray(rows.get("serial", 1) == 0)
    for reason, fault in {
        "have no job id": holds(ids.is_null()),
        "have an id that a spreadsheet has rounded": fields.matches("id", r"^\d[.,]\d+E\+\d+$"),
        "have no submit time": np.isnan(submit),
        "have a time before 1970 or after 2200": (submit < 86400) | (last > _YEAR_2200),
        "end before they start": end < start,
        "end before they are submitted": end < submit,
        "start before they are submitted": (start < submit) & ~restated,
    }.items():
        fields.reject(fault, reason)
    columns = {name: rows[name].array for name in rows}
    return fields.frame(columns | {"state": state, "outcome": outcome})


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
