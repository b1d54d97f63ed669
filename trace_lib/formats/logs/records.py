"""What all job logs share: their `Source`, and the rules that turn rows into the store's records.

A format gives `Fields` with `job_id`, `state` and `submit`, and whichever of these it knows:

- `ready`, `start` and `end` in Unix seconds, as `submit` is; `run`, `time_limit_s` and `cpu_time_s`
  in seconds; and `placed`, where the attempt is sure to have run
- the job's totals of `cpu`, `gpu`, `nodes`, and `memory` in GiB; and `used_memory`
- `user`, `program`, `node_list`, `priority`, and the `task` within an array

Any further column is an attribute, and is text.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from trace_lib.errors import InputError
from trace_lib.formats.fields import Fields, first_known, holds, without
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

Attempts = Callable[[Reading], Iterable[Fields]]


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
    profile = structs.replace(
        cluster_profile(options.capacity),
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
    for fields in attempts(reading):
        rows = _records(fields, states)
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


def _records(fields: Fields, states: Mapping[str, str]) -> pa.Table:
    """The sound rows as `job_records`, with their attributes. The others are counted."""
    _add_outcomes(fields, states)
    _reject_impossible(fields)
    fields = fields.only(~fields.rejected)
    fields = fields.with_columns({**fields, **_completed(fields)})
    schema, columns = COLUMNS["job_records"], {}
    for name in fields:
        if name in schema.names and schema.field(name).type != pa.string():
            columns[name] = fields[name].cast(schema.field(name).type, safe=False)
        elif name not in (*_TIMES, "placed"):
            columns[name] = fields.text(name)
    if "partition" in columns:  # a job that never started lists all that it would have taken
        listed = pc.match_substring(columns["partition"], ",")
        columns["partition"] = without(columns["partition"], listed)
    return pa.table({"job": job_numbers(columns["job_id"]), **columns})


def _add_outcomes(fields: Fields, states: Mapping[str, str]) -> None:
    """Each state is spelt as in `states`, and has its outcome from there."""
    written = fields.text("state").dictionary_encode()
    spellings = {word.upper(): word for word in states}
    words = [re.sub(r" by \S+$", "", word) for word in written.dictionary.to_pylist()]
    words = [spellings.get(word.upper(), word) for word in words]
    outcomes = [states.get(word) or states.get(ANY_OTHER) or None for word in words]
    fields["state"] = pa.array(words, pa.string()).take(written.indices)
    fields["outcome"] = pa.array(outcomes, pa.string()).take(written.indices)
    fields.reject(holds(written.is_null()), "have no state")
    fields.reject(holds(fields["outcome"].is_null()), UNKNOWN_STATE, "state")


def _reject_impossible(fields: Fields) -> None:
    submit, start, end, serial = map(fields.floats, ("submit", "start", "end", "serial"))
    last = np.fmax(submit, np.fmax(start, end))
    faults = {
        "have no job id": holds(fields.text("job_id").is_null()),
        "have an id that a spreadsheet has rounded": fields.matches("job_id", r"^\d[.,]\d+E\+\d+$"),
        "have no submit time": np.isnan(submit),
        "have a time before 1970 or after 2200": (submit < 86400) | (last > _YEAR_2200),
        "end before they start": end < start,
        "end before they are submitted": end < submit,
        # After a resize Slurm restates the first start beside a later submission.
        "start before they are submitted": (start < submit) & (serial != 0),
    }
    for reason, fault in faults.items():
        fields.reject(fault, reason)


def _completed(fields: Fields) -> dict[str, Any]:
    """The outcome and the times. One that had to be assumed gives no wait and no running time."""
    submit, ready, start, end, run, limit = map(fields.floats, (*_TIMES, "time_limit_s"))
    outcome = fields["outcome"]
    # A job that is written as running far past its limit had ended by that limit.
    so_far = first_known(run, np.fmax.reduce([submit, start, end], None, initial=0) - start)
    is_lost = holds(pc.equal(outcome, NOT_ENDED)) & ~np.isnan(start) & np.isnan(end)
    is_lost &= (limit > 0) & (so_far > limit + limit.clip(*_OVERRUN_S))
    fields.reading.facts.lost_ends += int(is_lost.sum())
    outcome = pc.if_else(is_lost, "LOST", outcome)
    run, end = np.where(is_lost, limit, run), np.where(is_lost, start + limit, end)

    run = first_known(run, end - start)
    goes_on, killed, finished = (holds(pc.equal(outcome, o)) for o in (NOT_ENDED, "KILL", "FINISH"))
    ran = ~np.isnan(start) | (run > 0) | (np.isnan(end) & ~goes_on & ~np.isnan(run))
    # A job that is cancelled in the queue is often written as if it had run for no time.
    ran = ran & ~(killed & (run == 0)) | (fields.floats("placed") == 1) | finished
    ran &= holds(pc.not_equal(fields["state"], "PENDING"))
    start, run = (np.where(ran, times, np.nan) for times in (first_known(start, end - run), run))
    end = np.where(goes_on, np.nan, end)
    wait_known = np.where(ran, ~np.isnan(start), ~np.isnan(end) | goes_on)
    start = np.where(ran, first_known(start, end, submit), np.nan)
    last = first_known(end, start + run, start, submit)
    end = np.where(goes_on, np.nan, last)
    times = {"submit_time": submit, "ready_time": ready, "start_time": start, "end_time": end}
    times |= {"last_time": last, "run_us": run}
    if "serial" not in fields:
        times["serial"] = first_known(start, end)
    microseconds = {name: (seconds * SECOND).round() for name, seconds in times.items()}
    return microseconds | {"wait_known": wait_known, "outcome": pc.if_else(goes_on, None, outcome)}


def job_numbers(ids: pa.Array) -> pa.Array:
    """A number for each id, which chooses its bucket. Stores depend on this rule."""
    if holds(pc.and_(pc.ascii_is_decimal(ids), pc.less(pc.binary_length(ids), 19))).all():
        return ids.cast(pa.int64())
    distinct = ids.dictionary_encode()
    numbers = [
        int(text)
        if re.fullmatch(r"[0-9]{1,18}", text)
        else int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
        for text in distinct.dictionary.to_pylist()
    ]
    return pa.array(numbers, pa.int64()).take(distinct.indices)
