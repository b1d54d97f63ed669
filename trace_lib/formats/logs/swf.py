"""The Standard Workload Format as a job log."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from trace_lib.formats.format import Options
from trace_lib.formats.logs.log_format import Export, first_lines
from trace_lib.formats.logs.reading import Reading
from trace_lib.formats.logs.records import UNDATED_START
from trace_lib.formats.logs.values import GIB_PER_UNIT, is_zone
from trace_lib.formats.profile import Shape
from trace_lib.formats.swf_file import SwfLog, looks_like_swf, read_swf

_WORDS = {1: "COMPLETED", 0: "FAILED", 5: "CANCELLED", -1: "UNKNOWN"}
_STATES = {"COMPLETED": "FINISH", "FAILED": "FAIL", "CANCELLED": "KILL", "UNKNOWN": "LOST"}
_LABELS = {"job_id": "job", "user": "user", "program": "executable"}
_LABELS |= {name: name for name in ("queue", "partition", "group")}
_MOST_GIB_PER_PROCESSOR = 256
_FEWEST_JOBS_JUDGED = 100


def open_swf(path: Path, options: Options) -> Export | None:
    records = [line for line in first_lines(path) if not line.lstrip().startswith(";")]
    if options.format is None and ".swf" not in path.suffixes and not looks_like_swf(records):
        return None
    return Export("swf", _rows, _STATES, whole=True)


def _rows(reading: Reading) -> Iterator[pd.DataFrame]:
    log = read_swf(reading.path)
    reading.remarks += [note.rstrip(".") for note in log.notes]
    jobs = log.jobs()
    submit = _read_header(log, reading) + jobs["submit_time"]
    processors = jobs["processors"].where(jobs["processors"] > 0, jobs["requested_processors"])
    processors = processors.where(processors >= 0)
    status = jobs["status"].fillna(-1)
    wait, run = (jobs[name].where(jobs[name] >= 0) for name in ("wait_time", "run_time"))
    ran = (run > 0) | (run.notna() & (status != 5)) | (status == 1)
    waited = submit + wait
    sound = _sound_amounts(jobs, reading).mul(processors, axis="index")
    yield pd.DataFrame(
        {
            **{name: jobs[field].astype("string") for name, field in _LABELS.items()},
            "state": status.map(lambda code: _WORDS.get(code, f"{code:g}")),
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
    if log.processors:
        reading.shapes = (Shape(None, cpu=log.processors),)
    if start := re.match(r"[1-9]\d{7,9}\b", log.header.get("unixstarttime", "")):
        zone = log.header.get("timezonestring", "")
        reading.timezone = reading.timezone or (zone if is_zone(zone) else "")
        return int(start[0])
    if log.records["submit_time"].min() > 1e8:
        return 0
    reading.remarks.append("it has no UnixStartTime, so weekdays and hours are made up")
    return UNDATED_START


def _sound_amounts(jobs: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Amounts per processor. Sites that convert their own logs leave stand-ins and other units."""
    amounts = jobs[["cpu_time", "used_memory", "requested_memory"]]
    amounts = amounts.where(amounts > 0)
    for field, values in amounts.items():
        measured = field != "requested_memory" and values.count() >= _FEWEST_JOBS_JUDGED
        typical = values.median() if values.count() else 0
        if measured and values.nunique() == 1:
            fault = "is the same for every job"
        elif field != "cpu_time" and typical * GIB_PER_UNIT["KiB"] > _MOST_GIB_PER_PROCESSOR:
            fault = "is too large to be kilobytes per processor"
        else:
            continue
        reading.remarks.append(f"its {str(field).replace('_', ' ')} {fault}, and is ignored")
        amounts = amounts.assign(**{str(field): float("nan")})
    return amounts
