"""Delimited files as typed tables, and the two plain layouts: our own CSV and CloudSimPy's."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd

from trace_lib.errors import InputError
from trace_lib.files import PathLike, csv_text
from trace_lib.formats.delimited import Header, read_frame, top_rows
from trace_lib.sim.tasks import numbers, require
from trace_lib.sim.workload import Workload

# CloudSimPy's columns, and ours.
CLOUDSIMPY = ("job_id", "task_id", "submit_time", "duration", "cpu", "memory", "instances_num")
_OUR_NAMES = ("job", "task", "submit", "duration", "cpu", "memory", "instances")
_IDENTIFIERS = r"job|task|machine|name|sn|(job|task)_(id|name)"
_ORIGINS = ("synthetic", "simulated", "real")


@contextmanager
def errors_in(path: PathLike) -> Iterator[None]:
    """Begin each error with the file's name, which those from reading its bytes already do."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(str(path)).lstrip(':, ')}") from None


def column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]


def share_missing(required: Sequence[str], cells: list[str]) -> float:
    return len(set(required) - set(column_names(cells))) / len(required)


def read_table(path: PathLike, required: Sequence[str], *, headed: bool = True) -> pd.DataFrame:
    """A file's columns, indexed by line. Without a header they are the `required`, in order."""
    if not (top := top_rows(path)):
        raise InputError(f"the file is blank. It needs a header with {', '.join(required)}.")
    if headed:
        place = min(range(len(top)), key=lambda i: share_missing(required, top[i].cells))
        names, skip = column_names(top[place].cells), top[place].line
    else:
        place = next(i for i, row in enumerate(top) if sum(map(bool, row.cells)) > 4)  # no title
        names, skip = list(required), top[place].line - 1
    for name in (x for x in (*required, *names) if x and names.count(x) != 1):
        raise InputError(
            f"line {skip}: the header has {'twice the' if name in names else 'no'} column {name}. "
            f"It needs {', '.join(required)}, and no name twice."
        )
    places = {name: i for i, name in enumerate(names) if name and "unnamed:" not in name}
    # Rows may end in delimiters that the header lacks, or the other way round.
    first = top[min(place + headed, len(top) - 1)].cells
    width = len(names) if any(first[len(names) :]) else max(max(places.values()) + 1, len(first))
    texts = read_frame(path, Header(skip, top[place].delimiter, [""] * width)).rename_axis("line")
    for stray in texts.index[(texts.iloc[:, len(names) :] != "").any(axis=1)]:
        raise InputError(f"line {stray} has more fields than the header. Mend or remove it.")
    # `csv_text` puts an apostrophe before text that a spreadsheet would run.
    table = pd.DataFrame(
        {x: texts[i].str.replace(r"^'([=+@-])", r"\1", regex=True) for x, i in places.items()}
    )
    named = [name for name in (*required, "task") if re.fullmatch(_IDENTIFIERS, name)]
    return table.assign(
        **{x: _identifiers(table, x) if x in named else _of_own_type(table[x]) for x in table}
    )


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
