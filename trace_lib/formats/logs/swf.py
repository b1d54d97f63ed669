"""The Standard Workload Format of the Parallel Workloads Archive, as a table and as a job log."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError, warn
from trace_lib.files import PathLike, open_text
from trace_lib.formats.delimited import first_lines
from trace_lib.formats.fields import LARGEST_AMOUNT, Fields, amounts, signed, without
from trace_lib.formats.format import Options, Reading, Source
from trace_lib.formats.logs.records import EARLIEST_DATE, UNDATED_START, WHOLE_JOB, log_source
from trace_lib.formats.logs.spellings import GIB_PER_UNIT, is_zone
from trace_lib.formats.schema import Shape

FIELDS = (
    *("job", "submit_time", "wait_time", "run_time", "processors", "cpu_time", "used_memory"),
    *("requested_processors", "requested_time", "requested_memory", "status", "user", "group"),
    *("executable", "queue", "partition", "preceding_job", "think_time"),
)
# The standard asks for numbers here too, but sites that convert their own logs leave names.
_LABELS = ("job", "user", "group", "executable", "queue", "partition", "preceding_job")
# The statuses of the parts of a preempted job, and what each says of the whole if it is the last.
_PARTS = {2: np.nan, 3: 1.0, 4: 0.0}
_LONGEST_LINE = 2**13
_COLUMN_NAMES = re.compile(r"(?:(?!-?\d)\S+(?:\s+|$)){18,}")
_WORDS = {1: "COMPLETED", 0: "FAILED", 5: "CANCELLED", -1: "UNKNOWN"}
_STATES = {"COMPLETED": "FINISH", "FAILED": "FAIL", "CANCELLED": "KILL", "UNKNOWN": "LOST"}
_TEXTS = {"job_id": "job", "user": "user", "program": "executable"}
_TEXTS |= {name: name for name in ("queue", "partition", "group")}
_MOST_GIB_PER_PROCESSOR = 256
_FEWEST_JOBS_JUDGED = 100


@dataclass(frozen=True)
class SwfLog:
    """An SWF file.

    `header` holds the first value of each `; Key: value` comment, under its key in lower case.
    `records` has the columns `FIELDS` and is indexed by line number. What the file gives as -1 is
    missing. Measures and `status` are floats; the job, user and other labels are nullable
    integers, or text where the file has names.
    """

    header: dict[str, str]
    records: pd.DataFrame

    @property
    def processors(self) -> int | None:
        """The size of the machine: `MaxProcs`, or else `MaxNodes`."""
        for key in ("maxprocs", "maxnodes"):
            if size := re.match(r"0*([1-9][0-9]{0,14})\b", self.header.get(key, "")):
                return int(size[1])
        return None

    def jobs(self) -> pd.DataFrame:
        """The records, with one row for a job that was preempted.

        That is its summary line. Without one it is its first part, with the run time of all its
        parts and the status of the last.
        """
        records = self.records
        is_part = records["status"].isin(_PARTS)
        whole = records[~is_part]
        parts = records[is_part & ~records["job"].isin(whole["job"])]
        of_job = parts.groupby("job", dropna=False)
        joined = parts.assign(
            run_time=of_job["run_time"].transform("sum"),
            status=of_job["status"].transform("last").map(_PARTS),
        ).drop_duplicates("job")
        return pd.concat([whole, joined]).sort_index() if len(joined) else whole


def looks_like_swf(lines: Iterable[str]) -> bool:
    """Whether a line is an SWF comment or begins as an SWF record does."""
    return any(re.match(r"\s*(;.*\w|\d+(\s+-?[\d.]+){8})", line[:_LONGEST_LINE]) for line in lines)


def read_swf(path: PathLike, reading: Reading | None = None) -> SwfLog:
    """Read a plain or compressed SWF file.

    A line that is no record is counted by `reading`. Without one, it refuses the file.
    """
    own = reading or Reading(Path(path))
    own.advice = "Mend each such line, or begin it with ';' if it is a comment."
    header, lines = _header_and_lines(path)
    numbers = np.array(list(lines), np.int64)
    rows = pc.utf8_split_whitespace(pa.array(lines.values(), "string"), max_splits=len(FIELDS))
    widths = pc.list_value_length(rows).to_numpy()
    own.drop("have fewer than 18 fields", numbers[~(whole := widths >= len(FIELDS))])
    if len(longer := numbers[widths > len(FIELDS)]):
        warn(f"{path}: fields after the 18th are ignored, first on line {longer[0]}.")
    rows = rows.filter(whole)
    texts = {name: pc.list_element(rows, place) for place, name in enumerate(FIELDS)}
    fields = Fields(texts, numbers[whole], own)
    records = pd.DataFrame({name: _column(fields, name) for name in FIELDS}, fields.lines)
    if reading is None and own.dropped:
        own.kept = int((~fields.rejected).sum())
        raise own.refusal(own.faults())
    return SwfLog(header, records[~fields.rejected].rename_axis("line"))


def swf_text(header: Mapping[str, object], records: pd.DataFrame) -> str:
    """An SWF file's text. Fields that `records` lacks, and missing values, are written as -1."""
    comments = "".join(f"; {key}: {value}\n" for key, value in {"Version": 2.2, **header}.items())
    numbers = records.reindex(columns=list(FIELDS)).astype(float).fillna(-1)
    lines = numbers.to_csv(sep=" ", header=False, index=False, lineterminator="\n")
    return comments + re.sub(r"\.0(?=\s)", "", lines)


def _header_and_lines(path: PathLike) -> tuple[dict[str, str], dict[int, str]]:
    header: dict[str, str] = {}
    lines: dict[int, str] = {}
    with open_text(path) as stream:
        for number, line in enumerate(iter(partial(stream.readline, _LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                raise InputError(
                    f"{path}, line {number}: longer than the limit of {_LONGEST_LINE:,} "
                    "characters. Each job needs a line of its own."
                )
            record, _, comment = line.partition(";")
            if comment and (entry := re.match(r"[;\s]*(\w+)\s*:(.*)", comment)):
                header.setdefault(entry[1].lower(), entry[2].strip())
            record = record.strip(" \t\n\x1a\xa0")
            if record and (lines or not _COLUMN_NAMES.fullmatch(record)):
                lines[number] = record
    return header, lines


def _column(fields: Fields, name: str) -> Any:
    plain = partial(amounts, lowest=-LARGEST_AMOUNT)
    if name not in _LABELS:
        values = fields.numbers(name, signed, plain)
        return np.where(values == -1, np.nan, values)
    with suppress(pa.ArrowInvalid):
        ids = plain(fields[name]).fill_null(-1).cast(pa.int64()).to_numpy()
        return pd.arrays.IntegerArray(ids, ids == -1)
    return pd.arrays.ArrowExtensionArray(without(fields[name], pc.equal(fields[name], "-1")))


def find_swf(path: Path, options: Options) -> list[Source]:
    records = [line for line in first_lines(path) if not line.lstrip().startswith(";")]
    if not (options.format_is_named or ".swf" in path.suffixes or looks_like_swf(records)):
        return []
    return [log_source(path, options, "swf", _attempts, _STATES, whole=True)]


def _attempts(reading: Reading) -> Iterator[Fields]:
    reading.facts.last_attempts_only = True
    log = read_swf(reading.path, reading)
    jobs = log.jobs()
    submit = _read_header(log, reading) + jobs["submit_time"]
    processors = jobs["processors"].where(jobs["processors"] > 0, jobs["requested_processors"])
    processors = processors.where(processors >= 0)
    status = jobs["status"].fillna(-1)
    wait, run = (jobs[name].where(jobs[name] >= 0) for name in ("wait_time", "run_time"))
    ran = (run > 0) | (run.notna() & (status != 5)) | (status == 1)
    waited = submit + wait
    sound = _sound_amounts(jobs).mul(processors, axis="index")
    columns = {
        **{name: jobs[field].astype("string") for name, field in _TEXTS.items()},
        "state": status.map(lambda code: _WORDS.get(code, f"{code:g}")),
        "serial": np.full(len(jobs), WHOLE_JOB),
        "submit": submit,
        "start": waited.where(ran),
        "end": waited + run.where(ran, 0),
        "run": run,
        "cpu": processors,
        "memory": sound["requested_memory"] * GIB_PER_UNIT["KiB"],
        "used_memory": sound["used_memory"] * GIB_PER_UNIT["KiB"],
        "cpu_time_s": sound["cpu_time"],
        "time_limit_s": jobs["requested_time"].where(jobs["requested_time"] >= 0),
    }
    yield Fields(columns, jobs.index.to_numpy(), reading)


def _read_header(log: SwfLog, reading: Reading) -> int:
    """Note the machine's size and zone, and return the Unix time at which the log begins."""
    if log.processors and not reading.profile.shapes:
        reading.learn(shapes=(Shape(None, cpu=log.processors),))
    if start := re.match(r"[1-9]\d{7,9}\b", log.header.get("unixstarttime", "")):
        zone = log.header.get("timezonestring", "")
        if is_zone(zone) and not reading.profile.timezone_known:
            reading.learn(timezone=zone, timezone_known=True)
        return int(start[0])
    if log.records["submit_time"].min() > EARLIEST_DATE:
        return 0
    reading.learn(dated=False)
    return UNDATED_START


def _sound_amounts(jobs: pd.DataFrame) -> pd.DataFrame:
    """Amounts per processor. Sites that convert their own logs leave stand-ins and other units."""
    sound = jobs[["cpu_time", "used_memory", "requested_memory"]].where(lambda stated: stated > 0)
    for field, values in list(sound.items()):
        is_measured = field != "requested_memory" and values.count() >= _FEWEST_JOBS_JUDGED
        typical = values.median() * GIB_PER_UNIT["KiB"] if values.count() else 0
        is_not_kib = field != "cpu_time" and typical > _MOST_GIB_PER_PROCESSOR
        if is_not_kib or (is_measured and values.nunique() == 1):
            sound[field] = np.nan
    return sound
