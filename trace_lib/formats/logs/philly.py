"""Microsoft's Philly trace: one JSON array of jobs, each with its attempts."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import Struct

from trace_lib.formats.format import Options
from trace_lib.formats.gzip_json import read_json
from trace_lib.formats.logs.fields import Fields
from trace_lib.formats.logs.log_format import Export, first_lines
from trace_lib.formats.logs.reading import Reading

_STATES = {"Pass": "FINISH", "Killed": "KILL", "Failed": "FAIL", "Retried": "FAIL"}
_TEXTS = ("job_id", "user", "partition", "state", "node_list", "submit", "start", "end")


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


def open_philly(path: Path, options: Options) -> Export | None:
    head = "".join(first_lines(path)).lstrip()
    if options.format is None and not (
        head[:1] == "[" and '"jobid"' in head and '"attempts"' in head
    ):
        return None
    return Export("philly", _rows, _STATES, whole=True)


def _rows(reading: Reading) -> Iterator[pd.DataFrame]:
    """A row per attempt, or one for a job without any. Its "line" is its job's place."""
    texts, numbers = [], []
    for place, job in enumerate(read_json(reading.path, type=list[_Job]), 1):
        for serial, attempt in enumerate(job.attempts or [_Attempt()], 1):
            state = "Retried" if serial < len(job.attempts) else job.status
            machines = ",".join(machine.ip for machine in attempt.detail)
            times = job.submitted_time, attempt.start_time, attempt.end_time
            texts.append((job.jobid, job.user, job.vc, state, machines, *times))
            gpus = sum(len(machine.gpus) for machine in attempt.detail)
            numbers.append((place, serial, len(job.attempts), gpus, len(attempt.detail)))
    if not texts:
        return
    places, serials, attempts, gpu, nodes = np.array(numbers).T
    reading.count(
        "attempts have no outcome of their own, so the {} that were retried count as FAIL",
        (serials < attempts).sum(),
    )
    columns = (pa.array(column, pa.string()) for column in zip(*texts, strict=True))
    fields = Fields(dict(zip(_TEXTS, columns, strict=True)), places, reading)
    yield fields.frame(
        {
            **{name: fields.text(name) for name in _TEXTS[:-3]},
            **fields.attempt_times(*_TEXTS[-3:], run=np.full(len(places), np.nan)),
            "task": 0,
            "serial": serials,
            "placed": attempts > 0,
            "gpu": np.where(nodes > 0, gpu, np.nan),
            "nodes": np.where(nodes > 0, nodes, np.nan),
        }
    )
