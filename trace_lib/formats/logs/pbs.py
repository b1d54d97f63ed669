"""The accounting logs of PBS and Torque: lines of `date;type;id;key=value ...`."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from trace_lib.files import open_text
from trace_lib.formats.delimited import first_lines
from trace_lib.formats.fields import Fields
from trace_lib.formats.format import Options, Reading, Source
from trace_lib.formats.logs.records import log_source
from trace_lib.formats.logs.spellings import gibibytes, seconds

_LINE = re.compile(r"([\d/]{10} [\d:]{8});(\w);([^.;\[]+)(?:\[(\d*)\])?[^;]*;(.*)")
_STATE_OF_EXIT = {"0": "COMPLETED", "-10": "OUT_OF_MEMORY", "-11": "TIMEOUT", "-29": "TIMEOUT"}
_TEXTS = ("job_id", "state", "user", "program", "queue", "group", "account")
_COLUMN_OF_KEY = {
    **{key: key for key in ("user", "queue", "group", "account", "start", "end", "Exit_status")},
    **{"qtime": "submit", "etime": "ready", "jobname": "program", "resources_used.cput": "cput"},
    **{"Resource_List.walltime": "limit", "Resource_List.ngpus": "gpu"},
    # Of two keys for one column, the later is the better.
    **{"Resource_List.vmem": "memory", "Resource_List.mem": "memory"},
    **{"Resource_List.ncpus": "cpu", "total_execution_slots": "cpu"},
    **{"Resource_List.nodect": "nodes", "unique_node_count": "nodes"},
}


def find_pbs(path: Path, options: Options) -> list[Source]:
    if not options.format_is_named and not any(map(_LINE.match, first_lines(path)[:20])):
        return []
    return [log_source(path, options, "pbs", _attempts, cell=path.parent.name)]


def _attempts(reading: Reading) -> Iterator[Fields]:
    """A row for each E record, and for each job that was deleted before it started."""
    reading.facts.last_attempts_only = True
    columns = ["line", "written", "type", "job_id", "task", *dict.fromkeys(_COLUMN_OF_KEY.values())]
    log = pd.DataFrame(_records(reading), columns=columns, dtype=object)
    kind, task = log["type"], log["job_id"] + "_" + log["task"]
    # A line's own date is local, and the Unix times beside it tell its offset.
    written = pd.to_datetime(log["written"], format="%m/%d/%Y %H:%M:%S", errors="coerce")
    local = (written - pd.Timestamp(0)).dt.total_seconds()
    stated = pd.to_numeric(log["end"].fillna(log["start"]).where(kind.isin(["S", "E"])), "coerce")
    offset = ((local - stated.where(stated > 0)) / 900).round().ffill().bfill().fillna(0) * 900
    unix = (local - offset).map("{:.0f}".format)
    unstarted = (kind == "D") & ~task.isin(task[kind.isin(["S", "E"])])
    unstarted &= ~task.where(unstarted).duplicated()
    queued = log.assign(submit=unix)[kind == "Q"].groupby(task)[["submit", "queue"]].first()
    log.loc[unstarted, "queue"] = task.map(queued["queue"])
    log.loc[unstarted, "submit"] = task.map(queued["submit"]).fillna(unix)
    log.loc[unstarted & task.isin(queued.index), "end"] = unix
    other = task.isin(task[kind == "D"]).map({True: "CANCELLED", False: "FAILED"})
    log["state"] = log["Exit_status"].map(_STATE_OF_EXIT).fillna(other)
    log = log[(kind == "E") | unstarted]
    texts = {name: pa.array(log[name], "string", from_pandas=True) for name in log.columns[1:]}
    fields = Fields(texts, log["line"].to_numpy(int), reading)
    moments = {name: fields.numbers(name) for name in ("submit", "ready", "start", "end")}
    yield fields.with_columns(
        {
            **{name: fields[name] for name in _TEXTS},
            **{name: np.where(times > 0, times, np.nan) for name, times in moments.items()},
            **{name: fields.numbers(name) for name in ("task", "cpu", "nodes", "gpu")},
            "placed": moments["start"] > 0,
            "memory": fields.numbers("memory", lambda text: gibibytes(text.upper(), "B")),
            "time_limit_s": seconds(fields, "limit"),
            "cpu_time_s": seconds(fields, "cput"),
        }
    )


def _records(reading: Reading) -> Iterator[dict[str, object]]:
    with open_text(reading.path) as stream:
        for number, line in enumerate(stream, 1):
            if not (record := _LINE.match(line)):
                reading.drop("are no accounting record", [number] if line.strip() else [])
            elif record[2] in "QSDE" and record[4] != "":  # an array's own lines repeat its tasks'
                values = dict(word.split("=", 1) for word in record[5].split() if "=" in word)
                row = {name: values[key] for key, name in _COLUMN_OF_KEY.items() if key in values}
                own = {"line": number, "written": record[1], "type": record[2]}
                yield {**row, **own, "job_id": record[3], "task": record[4] or "0"}
