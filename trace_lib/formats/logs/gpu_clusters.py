"""SenseTime's Helios, Shanghai AI Laboratory's Acme and Microsoft's Philly."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import Struct, structs

from trace_lib.formats.delimited import first_lines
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
_HELIOS_WITHOUT_STARTS = structs.replace(
    _HELIOS, start=None, end=None, nodes=None, run_time="duration"
)
_PHILLY_STATES = {"Pass": "FINISH", "Killed": "KILL", "Failed": "FAIL"}
_PHILLY_STATES |= {"Retried": "FAIL", "Running": NOT_ENDED}
_TEXTS = ("job_id", "user", "partition", "state", "node_list", "submit", "start", "end")


def _find_described(
    marks: set[str], layouts: list[JobLog], path: Path, options: Options
) -> list[Source]:
    """A file with these columns is of the nearest layout, which then names any that it lacks."""
    words = set(re.findall(r"\w+", " ".join(first_lines(path)[:20]).lower()))
    if not (options.format_is_named or marks <= words):
        return []
    nearest = min(layouts, key=lambda layout: len(layout.columns_missing(path, options)))
    return nearest.find(path, options)


find_acme = partial(_find_described, {"type", "gpu_num", "submit_time", "state"}, [_ACME])
find_helios = partial(
    _find_described, {"vc", "gpu_num", "submit_time", "state"}, [_HELIOS, _HELIOS_WITHOUT_STARTS]
)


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


def _philly(reading: Reading) -> Iterator[pd.DataFrame]:
    """A row per attempt, or one for a job without any."""
    reading.unit, texts, numbers = "job", [], []
    for place, job in enumerate(read_json(reading.path, type=list[_Job]), 1):
        for serial, attempt in enumerate(job.attempts or [_Attempt()], 1):
            state = "Retried" if serial < len(job.attempts) else job.status
            if state != "Retried" and _is_time(attempt.start_time) > _is_time(attempt.end_time):
                state = "Running"
            machines = ",".join(machine.ip for machine in attempt.detail)
            times = job.submitted_time, attempt.start_time, attempt.end_time
            texts.append((job.jobid, job.user, job.vc, state, machines, *times))
            gpus = sum(len(machine.gpus) for machine in attempt.detail)
            numbers.append((place, serial, len(job.attempts), gpus, len(attempt.detail)))
    if not texts:
        return
    places, serials, attempts, gpu, nodes = np.array(numbers).T
    reading.facts.assumed_failures = int((serials < attempts).sum())
    columns = (pa.array(column, pa.string()) for column in zip(*texts, strict=True))
    fields = Fields(dict(zip(_TEXTS, columns, strict=True)), places, reading)
    yield fields.frame(
        {
            **{name: fields.text(name) for name in _TEXTS[:-3]},
            **attempt_times(fields, *_TEXTS[-3:], span=np.full(len(places), np.nan)),
            "task": 0,
            "serial": serials,
            "placed": attempts > 0,
            "gpu": np.where(nodes > 0, gpu, np.nan),
            "nodes": np.where(nodes > 0, nodes, np.nan),
        }
    )


def _is_time(text: str | None) -> bool:
    return text not in (None, "", "None")
