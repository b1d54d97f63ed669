"""The Standard Workload Format as a job log."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from trace_lib.formats.delimited import first_lines
from trace_lib.formats.format import Options, Reading, Source
from trace_lib.formats.logs.records import EARLIEST_DATE, UNDATED_START, WHOLE_JOB
from trace_lib.formats.logs.source import log_source
from trace_lib.formats.logs.spellings import GIB_PER_UNIT, is_zone
from trace_lib.formats.profile import Shape
from trace_lib.formats.swf_file import SwfLog, looks_like_swf, read_swf

_WORDS = {1: "COMPLETED", 0: "FAILED", 5: "CANCELLED", -1: "UNKNOWN"}
_STATES = {"COMPLETED": "FINISH", "FAILED": "FAIL", "CANCELLED": "KILL", "UNKNOWN": "LOST"}
_LABELS = {"job_id": "job", "user": "user", "program": "executable"}
_LABELS |= {name: name for name in ("queue", "partition", "group")}
_MOST_GIB_PER_PROCESSOR = 256
_FEWEST_JOBS_JUDGED = 100


def find_swf(path: Path, options: Options) -> list[Source]:
    records = [line for line in first_lines(path) if not line.lstrip().startswith(";")]
    if not (options.format_is_named or ".swf" in path.suffixes or looks_like_swf(records)):
        return []
    return [log_source(path, options, "swf", _attempts, _STATES, whole=True)]


def _attempts(reading: Reading) -> Iterator[pd.DataFrame]:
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
    yield pd.DataFrame(
        {
            **{name: jobs[field].astype("string") for name, field in _LABELS.items()},
            "state": status.map(lambda code: _WORDS.get(code, f"{code:g}")),
            "serial": WHOLE_JOB,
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
    )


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
    amounts = jobs[["cpu_time", "used_memory", "requested_memory"]]
    amounts = amounts.where(amounts > 0)
    for field, values in amounts.items():
        measured = field != "requested_memory" and values.count() >= _FEWEST_JOBS_JUDGED
        typical = values.median() if values.count() else 0
        is_stand_in = measured and values.nunique() == 1
        is_not_kib = field != "cpu_time" and typical * GIB_PER_UNIT["KiB"] > _MOST_GIB_PER_PROCESSOR
        if is_stand_in or is_not_kib:
            amounts = amounts.assign(**{str(field): float("nan")})
    return amounts
