"""Reading CloudSimPy, SWF and Alibaba 2018 workload files."""

import csv
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, TraceWarning, check_choice
from trace_lib.files import PathLike, open_text
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.precedence import Floats, earliest_starts
from trace_lib.sim.workload import LARGEST_VALUE, Workload, check_values

LONGEST_LINE = 100_000
_HEADER_WITHIN_LINES = 20
_DELIMITERS = ",;\t|"

_CLOUDSIMPY = {
    "job_id": "job",
    "task_id": "task",
    "submit_time": "submit",
    "duration": "duration",
    "cpu": "cpu",
    "memory": "memory",
    "disk": "disk",
    "instances_num": "instances",
}
_ALIBABA = (
    *("task_name", "instance_num", "job_name", "task_type", "status"),
    *("start_time", "end_time", "plan_cpu", "plan_mem"),
)
_COLUMNS = {"cloudsimpy": tuple(_CLOUDSIMPY), "alibaba2018": _ALIBABA}
_UNNEEDED = ("disk", "task_type")
_STATUSES = {"terminated", "running", "waiting", "failed", "ready", "cancelled", "interrupted"}
_SWF_FIELDS = {"job": 0, "submit time": 1, "run time": 3, "processors": 4, "requested time": 8}
_DAG_NAME = re.compile(r"[A-Za-z]*(\d+(?:_\d+)*)_*", re.ASCII)

Lines = Iterator[tuple[int, str]]


def read_workload(path: PathLike, *, format: str | None = None) -> Workload:
    """Read a workload file, plain or compressed. Its content tells the `format` unless given.

    - "cloudsimpy": a CSV row per task. A job is submitted at the time in its last row.
    - "swf": the Standard Workload Format, on one pool of `MaxProcs` processors. Jobs without a
      positive run time and processor count are left out. None is killed at its requested time.
    - "alibaba2018": `batch_task.csv`, whose task names give the parents. A duration is end minus
      start (1 s if that is 0), which may include waiting for parents. Jobs that are unfinished,
      incomplete or cyclic are left out.

    What is left out is counted in `Workload.dropped`, and in a warning.
    """
    if format is not None:
        check_choice("format", format, (*_COLUMNS, "swf"))
    with open_text(path) as stream:
        try:
            workload = _read(_lines(stream), format)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    if workload.dropped:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in workload.dropped.items())
        warnings.warn(
            f"{path}: kept {workload.jobs:,} jobs, and left out {reasons}.",
            TraceWarning,
            stacklevel=2,
        )
    return workload


def _lines(stream: IO[str]) -> Lines:
    for number, line in enumerate(iter(lambda: stream.readline(LONGEST_LINE + 1), ""), 1):
        if len(line) > LONGEST_LINE:
            raise InputError(f"line {number} is longer than {LONGEST_LINE:,} characters.")
        if line.strip(_DELIMITERS + ' "\r\n\x1a\xa0'):
            yield number, line


def _read(lines: Lines, format: str | None) -> Workload:
    top = list(itertools.islice(lines, _HEADER_WITHIN_LINES))
    for place, (number, line) in enumerate(top if format != "swf" else ()):
        delimiter = max(_DELIMITERS, key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
        for kind in [format] if format else _COLUMNS:
            if len(set(names) & set(_COLUMNS[kind])) >= 3:
                body = itertools.chain(top[place + 1 :], lines)
            elif kind == "alibaba2018" and len(names) == 9 and names[4] in _STATUSES:
                names, body = list(_ALIBABA), itertools.chain(top, lines)
            else:
                continue
            table = _csv_table(body, delimiter, names, _COLUMNS[kind], number)
            return _cloudsimpy(table) if kind == "cloudsimpy" else _alibaba(table)
    looks_like_swf = any(re.match(r"\s*(;|\d+(\s+-?[\d.]+){8})", line) for _, line in top)
    if format == "swf" or (format is None and looks_like_swf):
        return _swf(itertools.chain(top, lines))
    raise InputError(
        f"not a known workload. Expected a CSV with the columns {', '.join(_CLOUDSIMPY)}; or one "
        f"with {', '.join(_ALIBABA)}; or an SWF log."
    )


def _csv_table(
    body: Lines, delimiter: str, names: list[str], wanted: Sequence[str], header_line: int
) -> pd.DataFrame:
    """The wanted columns as text, indexed by line number."""
    for name in wanted:
        if names.count(name) > 1 or (name not in names and name not in _UNNEEDED):
            fault = "twice the" if name in names else "no"
            raise InputError(
                f"line {header_line}: the header has {fault} column {name}. "
                f"It needs {', '.join(wanted)}, once each."
            )
    places = {name: names.index(name) for name in wanted if name in names}
    width = max(i for i, name in enumerate(names) if name) + 1
    rows = {}
    for number, line in body:
        cells = line.split(delimiter)
        if '"' in line:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if len(cells) < width or "".join(cells[len(names) :]).strip():
            raise InputError(
                f"line {number} has {len(cells)} fields where {width} are expected. "
                "Mend or remove the line."
            )
        rows[number] = [cells[place].strip() for place in places.values()]
    if not rows:
        raise InputError("there are no rows below the header.")
    return pd.DataFrame(list(rows.values()), list(rows), list(places), dtype=object)


def _numbers(texts: pd.Series, *, may_be_empty: bool = False) -> Floats:
    """Parsed by Python's `float`, which is exact where pandas' parser may be a last digit off."""
    values = np.full(len(texts), np.nan)
    for i, text in enumerate(texts.tolist()):
        if text or not may_be_empty:
            try:
                values[i] = np.inf if "_" in text else float(text)
            except ValueError:
                values[i] = np.inf
    sound = ~(np.abs(values) > LARGEST_VALUE) & (may_be_empty | ~np.isnan(values))
    _require(texts, sound, "a number up to 1e15, written like 1234.5")
    return values


def _require(texts: pd.Series, sound: np.ndarray, rule: str) -> None:
    for row in np.flatnonzero(~np.asarray(sound)):
        line, text = texts.index[row], texts.iloc[row][:40]
        raise InputError(f"line {line}: {texts.name} is {text!r}, but must be {rule}.")


def _identifiers(texts: pd.Series) -> pd.Series:
    """Integers if all are written as such, and otherwise the text."""
    _require(texts, texts != "", "a name or a number")
    digits = texts.str.fullmatch(r"(0|[1-9][0-9]{0,17})(\.0+)?").all()
    return texts.str.partition(".")[0].astype(np.int64) if digits else texts.astype(str)


def _grouped_by_job(tasks: pd.DataFrame) -> pd.DataFrame:
    return tasks.iloc[np.argsort(pd.factorize(tasks["job"])[0], kind="stable")]


def _cloudsimpy(table: pd.DataFrame) -> Workload:
    tasks = pd.DataFrame(index=table.index)
    for name in table:
        column = _CLOUDSIMPY[name]
        if column in ("job", "task"):
            tasks[column] = _identifiers(table[name])
        else:
            tasks[column] = values = _numbers(table[name])
            _require(table[name], *check_values(column, values))
    _require(table["task_id"], ~tasks.duplicated(["job", "task"]), "unique within its job")
    tasks["submit"] = tasks.groupby("job")["submit"].transform("last")
    return Workload(_grouped_by_job(tasks))


def _swf(lines: Lines) -> Workload:
    header, rows = {}, {}
    for number, line in lines:
        text, _, comment = line.partition(";")
        if size := re.match(r"[;\s]*max(procs|nodes)\s*:\s*0*([1-9][0-9]{0,14})\b", comment, re.I):
            header[size[1].lower()] = int(size[2])
        if fields := text.split():
            if len(fields) != 18:
                raise InputError(
                    f"line {number} has {len(fields)} fields, and an SWF job has 18. "
                    "Mend the line, or begin it with ';' if it is a comment."
                )
            rows[number] = [fields[place] for place in _SWF_FIELDS.values()]
    table = pd.DataFrame(list(rows.values()), list(rows), list(_SWF_FIELDS), dtype=object)
    _, submit, duration, cpu, requested = (_numbers(table[name]) for name in table)
    kept = (duration > 0) & (cpu > 0)
    if not kept.any():
        raise InputError("no SWF job has a positive run time and processor count.")
    _require(table["submit time"], (submit >= 0) | ~kept, "0 or more")
    job = _identifiers(table["job"])
    _require(table["job"][kept], ~job[kept].duplicated(), "a number that no other job has")
    tasks = pd.DataFrame({"job": job, "submit": submit, "duration": duration, "cpu": cpu})
    tasks["estimate"] = np.maximum(requested, duration)
    processors = header.get("procs") or header.get("nodes")
    if not processors:
        processors = cpu[kept].max()
        warnings.warn(
            f"The log has no '; MaxProcs:' line, so its own pool is taken to be its widest job's "
            f"{processors:g} processors.",
            TraceWarning,
            stacklevel=4,
        )
    dropped = {"without a positive run time or processor count": int((~kept).sum())}
    return Workload(
        tasks[kept], cluster=Cluster(1, cpu=processors), dropped=None if kept.all() else dropped
    )


def _alibaba(table: pd.DataFrame) -> Workload:
    numeric = ("instance_num", "start_time", "end_time", "plan_cpu", "plan_mem")
    instances, start, end, cpu, memory = values = np.array(
        [_numbers(table[name], may_be_empty=True) for name in numeric]
    )
    for name in ("job_name", "task_name"):
        _require(table[name], table[name] != "", "a name")
    _require(table["instance_num"], ~(instances % 1 > 0), "a whole number")
    job, names = table["job_name"].tolist(), table["task_name"].tolist()
    edges, unreadable, repeated, orphaned = _dependencies(job, names)
    zeros = np.zeros(len(job))
    # A job is counted under the first reason that applies to any of its tasks.
    faults = {
        "with a task that is not Terminated": table["status"].str.lower() != "terminated",
        "with a missing value": np.isnan(values).any(axis=0),
        "with a negative duration": end < start,
        "with a negative value or no instances": (values < 0).any(axis=0) | (instances == 0),
        "with a task name that cannot be read": unreadable,
        "with a repeated task": repeated,
        "with a missing parent": orphaned,
        "with a cycle": np.isnan(earliest_starts(zeros, zeros, edges)),
    }
    codes = pd.factorize(table["job_name"])[0]
    kept, dropped = np.ones(codes.max() + 1, bool), {}
    for reason, rows in faults.items():
        faulty = np.unique(codes[np.asarray(rows)])
        if count := int(kept[faulty].sum()):
            dropped[reason], kept[faulty] = count, False
    if not kept.any():
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        raise InputError(f"every job is left out: {reasons}.")
    parents: list[tuple[str, ...]] = [()] * len(job)
    for parent, child in edges.tolist():
        parents[child] += (names[parent],)
    tasks = pd.DataFrame(
        {
            "job": job,
            "task": names,
            "submit": pd.Series(start).groupby(codes).transform("min"),
            "duration": np.where(end == start, 1, end - start),
            "cpu": cpu / 100,
            "memory": memory / 100,
            "instances": instances,
            "parents": parents,
        }
    )
    return Workload(_grouped_by_job(tasks[kept[codes]]), dropped=dropped)


def _dependencies(jobs: list[str], names: list[str]) -> tuple[np.ndarray, ...]:
    """The (parent, child) rows, and which names are unreadable, repeated or lack a parent."""
    unreadable, repeated, orphaned = np.zeros((3, len(names)), bool)
    row_of: dict[tuple[str, str], int] = {}
    wanted = []
    for row, (job, name) in enumerate(zip(jobs, names, strict=True)):
        own = name
        if match := _DAG_NAME.fullmatch(name):
            own, *parents = (number.lstrip("0") for number in match[1].split("_"))
            wanted += [(job, parent, row) for parent in parents]
        else:
            unreadable[row] = not (name.lower().startswith("task_") or name.isalpha())
        repeated[row] = row_of.setdefault((job, own), row) != row
    edges = np.array(
        [(row_of.get((job, parent), -1), row) for job, parent, row in wanted], np.int64
    )
    edges = edges.reshape(-1, 2)
    orphaned[edges[edges[:, 0] < 0, 1]] = True
    return edges[edges[:, 0] >= 0], unreadable, repeated, orphaned
