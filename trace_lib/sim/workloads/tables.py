"""Delimited files as typed tables, and the plain layouts: our own CSV, CloudSimPy's and SWF."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, errors_at
from trace_lib.files import PathLike, csv_text
from trace_lib.formats.delimited import Header, read_frame, top_rows
from trace_lib.formats.logs.swf import SwfLog, swf_text
from trace_lib.sim.cluster import Cluster, unknown_pool
from trace_lib.sim.tasks import leave_out, numbers, require
from trace_lib.sim.workload import Workload

# CloudSimPy's columns, and ours.
CLOUDSIMPY = ("job_id", "task_id", "submit_time", "duration", "cpu", "memory", "instances_num")
_OUR_NAMES = ("job", "task", "submit", "duration", "cpu", "memory", "instances")
_IDENTIFIERS = r"job|task|machine|name|sn|(job|task)_(id|name)"
_ORIGINS = ("synthetic", "simulated", "real")
_SWF = {
    "job": "job",
    "submit_time": "submit",
    "run_time": "duration",
    "processors": "cpu",
    "requested_time": "requested",
    "requested_processors": "requested_cpu",
    "wait_time": "recorded_wait",
    "status": "status",
    "user": "user",
    "group": "group",
    "executable": "executable",
    "queue": "queue",
    "partition": "partition",
}


def column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]


def share_missing(required: Sequence[str], cells: list[str]) -> float:
    return len(set(required) - set(column_names(cells))) / len(required)


def read_table(path: PathLike, required: Sequence[str], *, headed: bool = True) -> pd.DataFrame:
    """A file's columns, indexed by line. Without a header they are the `required`, in order."""
    if not (top := top_rows(path)):
        raise InputError(
            f"{path}: the file is blank. It needs a header with {', '.join(required)}."
        )
    if headed:
        place = min(range(len(top)), key=lambda i: share_missing(required, top[i].cells))
        names, skip = column_names(top[place].cells), top[place].line
    else:
        place = next(i for i, row in enumerate(top) if sum(map(bool, row.cells)) > 4)  # no title
        names, skip = list(required), top[place].line - 1
    for name in (x for x in (*required, *names) if x and names.count(x) != 1):
        raise InputError(
            f"{path}: line {skip}: the header has {'twice the' if name in names else 'no'} column "
            f"{name}. It needs {', '.join(required)}, and no name twice."
        )
    places = {name: i for i, name in enumerate(names) if name and "unnamed:" not in name}
    # Rows may end in delimiters that the header lacks, or the other way round.
    first = top[min(place + headed, len(top) - 1)].cells
    width = len(names) if any(first[len(names) :]) else max(max(places.values()) + 1, len(first))
    texts = read_frame(path, Header(skip, top[place].delimiter, [""] * width)).rename_axis("line")
    for stray in texts.index[(texts.iloc[:, len(names) :] != "").any(axis=1)]:
        raise InputError(f"{path}: line {stray} has more fields than the header. Mend it.")
    # `csv_text` puts an apostrophe before text that a spreadsheet would run.
    table = pd.DataFrame(
        {x: texts[i].str.replace(r"^'([=+@-])", r"\1", regex=True) for x, i in places.items()}
    )
    named = [name for name in (*required, "task") if re.fullmatch(_IDENTIFIERS, name)]
    with errors_at(path):
        typed = {x: _identifiers(table, x) if x in named else _of_own_type(table[x]) for x in table}
    return pd.DataFrame(typed)


def _identifiers(table: pd.DataFrame, column: str) -> pd.Series:
    """Integers if all are written as such, and otherwise the text."""
    texts = table[column]
    is_name = ~texts.str.fullmatch("((grand |sub)?totals?:?)?", case=False)
    require(table, column, is_name, "a name or a number. Remove a spreadsheet's row of totals")
    digits = texts.str.fullmatch(r"(0|[1-9][0-9]{0,17})(\.0+)?").all()
    return texts.str.replace(r"\..*", "", regex=True).astype(int) if digits else texts.astype(str)


def _of_own_type(texts: pd.Series) -> pd.Series:
    """Booleans, integers or floats if every filled cell is one, and otherwise the text."""
    if texts.str.fullmatch("true|false", case=False).all():
        return texts.str.lower() == "true"
    if texts.str.fullmatch(r"-?(0|[1-9][0-9]{0,17})").all():
        return texts.astype(np.int64)
    # As numbers, 007 would become 7, and a long identifier would lose its last digits.
    if not texts.str.fullmatch(r"0[0-9]+|[0-9]{16,}|.*_.*|[+-]?nan", case=False).any():
        with suppress(ValueError):  # Python's `float` is exact, and pandas' may be a digit off
            return texts.where(texts != "", "nan").map(float)
    return texts.astype(str).where(texts != "")


def with_others(tasks: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    return tasks.join(others.drop(columns=list(tasks), errors="ignore"))


def grouped_by_job(tasks: pd.DataFrame) -> pd.DataFrame:
    """The rows with each job's together, in order of first appearance."""
    return tasks.iloc[np.argsort(pd.factorize(tasks["job"])[0], kind="stable")]


def from_cloudsimpy(table: pd.DataFrame) -> Workload:
    """A job is submitted at the time in its last row."""
    own = table[list(CLOUDSIMPY)].set_axis(list(_OUR_NAMES), axis=1)
    tasks = with_others(own, table.drop(columns=list(CLOUDSIMPY)))
    tasks["submit"] = numbers(tasks, "submit")
    tasks["submit"] = tasks.groupby("job")["submit"].transform("last")
    return Workload(grouped_by_job(tasks))


def from_csv(tasks: pd.DataFrame) -> Workload:
    """The columns are those of `Workload.tasks`, and `origin` may mark work that is not real."""
    if "parents" in tasks:
        named = "task" in tasks and tasks["task"].dtype.kind != "i"
        parents = tasks["parents"].astype(object).fillna("[]").map(lambda x: _parents(x, named))
        rule = 'empty or a list of tasks, such as [1, 2] or ["map", "sort"]'
        require(tasks, "parents", parents.notna(), rule)
        tasks["parents"] = parents
    origins = {str(text).lower() for text in tasks.get("origin", ())}
    if origins and origins <= set(_ORIGINS):
        return Workload(tasks.drop(columns="origin"), origin=min(origins, key=_ORIGINS.index))
    return Workload(tasks)


def as_csv(workload: Workload) -> str:
    """The workload as CSV. Parents are JSON lists, and `origin` marks work that is not real."""
    tasks = workload.tasks
    if "parents" in tasks:
        tasks["parents"] = [
            json.dumps(pd.Series(parents, dtype=object).dropna().tolist(), default=int)
            for parents in tasks["parents"]
        ]
    if workload.origin != "real":
        tasks["origin"] = workload.origin
    return csv_text(tasks)


def _parents(cell: object, named: bool) -> tuple[object, ...] | None:
    try:
        parents = json.loads(str(cell))
    except (ValueError, RecursionError):
        return None
    if not isinstance(parents, list) or not all(isinstance(x, int | str) for x in parents):
        return None
    return tuple(str(x) if named else int(x) if str(x).isdecimal() else x for x in parents)


def from_swf(log: SwfLog) -> Workload:
    jobs = log.jobs()[list(_SWF)].rename(columns=_SWF)
    jobs["cpu"] = jobs["cpu"].fillna(jobs["requested_cpu"])
    ran = (jobs["duration"] > 0) & (jobs["cpu"] > 0)
    kept, dropped = leave_out({"without a positive run time or processor count": ~ran})
    if (tasks := jobs[kept].copy()).empty:
        raise InputError("no SWF job has a positive run time and processor count.")
    own_number = tasks["job"].notna() & ~tasks["job"].duplicated()
    require(tasks, "job", own_number, "a number that no other job has")
    tasks["job"] = tasks["job"].to_numpy()
    tasks["requested"] = tasks["requested"].where(tasks["requested"] > 0)
    tasks["estimate"] = np.fmax(tasks["requested"], tasks["duration"])
    stated = log.header.get("origin")
    origin = stated if stated in ("synthetic", "simulated") else "real"
    pool = Cluster(1, cpu=log.processors) if log.processors else unknown_pool()
    return Workload(tasks, cluster=pool, origin=origin, dropped=dropped)


def as_swf(workload: Workload) -> tuple[str, list[str]]:
    """The workload as SWF, and the columns that the format has no place for."""
    tasks = workload.tasks
    if len(tasks) > workload.jobs or ((tasks["instances"] > 1) & (tasks.get("gang", 0) == 0)).any():
        raise InputError(
            "SWF has a line per job, all of whose processors start together. This workload has "
            "jobs of several tasks or instances, so write it as CSV."
        )
    records = pd.DataFrame({field: tasks[x] for field, x in _SWF.items() if x in tasks})
    records["processors"] *= tasks["instances"]
    records["requested_time"] = tasks.get("requested", tasks["estimate"])
    for field in records.select_dtypes(exclude="number"):
        codes = pd.factorize(records[field])[0]
        records[field] = np.where(codes < 0, -1, codes + 1)
    if "status" in tasks and tasks["status"].dtype.kind not in "iuf":
        records = records.drop(columns="status")  # its numbers have fixed meanings
    written = {_SWF[field] for field in records} | {"task", "instances", "gang", "parents"}
    if (tasks["estimate"] == np.fmax(records["requested_time"], tasks["duration"])).all():
        written.add("estimate")
    lost = [str(name) for name in tasks if name not in written and (tasks[name] != 0).any()]
    header: dict[str, object] = {"Origin": workload.origin, "MaxJobs": len(records)}
    if (processors := workload.cluster._total("cpu")) > 0:
        header["MaxProcs"] = int(processors)
    return swf_text(header, records), lost
