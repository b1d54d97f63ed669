"""SenseTime's Helios, Shanghai AI Laboratory's Acme and Microsoft's Philly."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec import Struct, structs

from trace_lib.formats.delimited import TOP_LINES, first_lines
from trace_lib.formats.fields import Fields
from trace_lib.formats.format import Options, Reading, Source
from trace_lib.formats.json_text import read_json
from trace_lib.formats.logs.description import JobLog
from trace_lib.formats.logs.records import NOT_ENDED, log_source
from trace_lib.formats.logs.spellings import attempt_times

# Running times come from the start and the end: in Kalos, `duration` includes the wait.
_ACME = JobLog(
    name="acme",
    job="job_id",
    user="user",
    state="state",
    submit="submit_time",
    start="start_time",
    end="end_time",
    cpu="cpu_num",
    gpu="gpu_num",
    nodes="node_num",
    attributes={"type": "type"},
    timezone="Asia/Shanghai",
)
# A virtual cluster has its own nodes and queue, as a partition does.
_HELIOS = structs.replace(_ACME, name="helios", attributes={"partition": "vc"})
_HELIOS_UNTIMED = structs.replace(_HELIOS, start=None, end=None, nodes=None, run_time="duration")
_MARKS = {"gpu_num", "submit_time", "state"}
_PHILLY_STATES = {"Pass": "FINISH", "Killed": "KILL", "Failed": "FAIL"}
_PHILLY_STATES |= {"Retried": "FAIL", "Running": NOT_ENDED}
_NO_TIME = (None, "", "None")


def find_acme(path: Path, options: Options) -> list[Source]:
    is_acme = options.format_is_named or {*_MARKS, "type"} <= _words(path)
    return _ACME.find(path, options) if is_acme else []


def find_helios(path: Path, options: Options) -> list[Source]:
    words = _words(path)
    is_timed = {"start_time", "end_time", "node_num"} <= words or "duration" not in words
    is_helios = options.format_is_named or {*_MARKS, "vc"} <= words
    return (_HELIOS if is_timed else _HELIOS_UNTIMED).find(path, options) if is_helios else []


def _words(path: Path) -> set[str]:
    return set(re.findall(r"\w+", " ".join(first_lines(path)[:TOP_LINES]).lower()))


class _Machine(Struct):
    ip: str
    gpus: list[str] = []


class _Attempt(Struct):
    start_time: str | None = None
    end_time: str | None = None
    detail: list[_Machine] = []


class _Job(Struct):
    jobid: str
    status: str
    submitted_time: str | None
    attempts: list[_Attempt]
    user: str | None = None
    vc: str | None = None


def find_philly(path: Path, options: Options) -> list[Source]:
    head = "".join(first_lines(path)).lstrip()
    if not (options.format_is_named or (head[:1] == "[" and '"jobid"' in head)):
        return []
    zone = "America/Los_Angeles"  # its tables of usage write PDT and PST
    return [log_source(path, options, "philly", _philly, _PHILLY_STATES, timezone=zone, whole=True)]


def _philly(reading: Reading) -> Iterator[Fields]:
    """A row per attempt, or one for a job without any."""
    reading.unit, rows, places = "job", [], []
    for place, job in enumerate(read_json(reading.path, type=list[_Job]), 1):
        reading.facts.assumed_failures += len(job.attempts[:-1])
        for serial, attempt in enumerate(job.attempts or [_Attempt()], 1):
            start, end, machines = attempt.start_time, attempt.end_time, attempt.detail
            state = "Running" if start not in _NO_TIME and end in _NO_TIME else job.status
            row = {"job_id": job.jobid, "task": 0, "serial": serial, "user": job.user}
            row |= {"submit": job.submitted_time, "start": start, "end": end, "partition": job.vc}
            row["state"] = "Retried" if serial < len(job.attempts) else state
            row["placed"], row["nodes"] = bool(job.attempts), len(machines) or None
            row["gpu"] = sum(len(machine.gpus) for machine in machines) if machines else None
            rows.append(row | {"node_list": ",".join(machine.ip for machine in machines)})
            places.append(place)
    fields = Fields(dict(pd.DataFrame(rows, dtype=object)), np.array(places), reading)
    times = attempt_times(fields, "submit", "start", "end", span=np.full(len(rows), np.nan))
    yield fields.with_columns({**fields, **times})
