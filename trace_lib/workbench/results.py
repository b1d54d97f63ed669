"""A sweep's folder: the index of its points, and their tables joined."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from trace_lib.display import say
from trace_lib.errors import InputError, MissingDataError, check_choice, warn
from trace_lib.files import PathLike, csv_text, write_text
from trace_lib.workbench.gallery import write_gallery
from trace_lib.workbench.marks import digest
from trace_lib.workbench.parameters import source_of, split_items
from trace_lib.workbench.runs import (
    STALE,
    Record,
    Run,
    read_record,
    read_versioned,
    write_versioned,
)

INDEX, RUNS, POINTS, TABLES = "sweep.json", "runs.csv", "points", "tables"
MAX_JOINED_ROWS = 5_000_000
_NULLABLE = "numpy_nullable"


def read_sweep(folder: PathLike, table: str | None = None) -> pd.DataFrame:
    """One table from all of a sweep's points, with the parameters as its first columns.

    Failed and unfinished points are left out, with a warning. A parameter whose name the table
    uses for other values becomes `parameter_NAME`. In `attrs`, "varied" and "fixed" list the
    parameters' columns, and "value" names the column that the notebook printed or drew first.

    Parameters
    ----------
    folder
        The sweep's output folder.
    table
        A name given to `save_table`, `save_figure` or `save_number`. By default it is the first
        table saved, and "runs" gives runs.csv.

    Examples
    --------
    >>> import trace_lib as tl
    >>> runs = tl.sweep("tour", grid={"top": [2]}, out="sweeps/top")
    >>> len(tl.read_sweep("sweeps/top", "most_retried_jobs"))
    2
    """
    results = Results(Path(folder).expanduser())
    planned, ended, good = map(len, (results.planned, results.ended, results.good))
    if ended < planned:
        warn(f"{folder}: {planned - ended} of {planned} points have not run, and are left out.")
    if table == "runs" and table not in results.stems:
        return results.runs()
    if good < ended:
        warn(f"{folder}: {ended - good} of {planned} points failed, and are left out.")
    if not results.stems:
        cause = "no point saved a table with `save_table`" if good else "no point has succeeded"
        raise MissingDataError(f"{folder}: {cause}.")
    name = next(iter(results.stems)) if table is None else table
    check_choice("table", name, [*results.stems, "runs"])
    joined = results.joined(stem := results.stems[name])
    scopes = [_entry(point.record, stem).get("attrs", {}) for point in results.good]
    joined.attrs = next(filter(None, scopes), {}).copy()
    if "caveats" in joined.attrs:  # those of single points are told by their parameters
        lists = [scope["caveats"] for scope in scopes if "caveats" in scope]
        joined.attrs["caveats"] = [c for c in lists[0] if all(c in each for each in lists)]
    joined.attrs |= {"varied": [], "fixed": []}
    for name in results.names:
        column = f"parameter_{name}" if f"parameter_{name}" in joined else name
        joined.attrs["varied" if name in results.varied else "fixed"].append(column)
    return joined


class _Point(NamedTuple):
    folder: str
    parameters: dict[str, Any]
    record: Record


class Results:
    """The points of a folder's index that have ended, and are not due to run again."""

    def __init__(self, out: Path) -> None:
        if (index := read_versioned(out / INDEX)) is None:
            raise InputError(f"{out}: no readable {INDEX} here. Give the --out folder of a sweep.")
        self.out, self.planned, self.varied = out, index["points"], index["varied"]
        self.names, self.ended = list(self.planned[0]["parameters"]), list[_Point]()
        for entry in self.planned:
            record = read_record(folder := out / entry["folder"])
            is_due = record and record.status == "ok" and (folder / STALE).exists()
            if record and record.key == entry["key"] and not is_due:
                self.ended.append(_Point(entry["folder"], entry["parameters"], record))
        self.good = [point for point in self.ended if point.record.status == "ok"]
        # By name: saved tables, then figures' and numbers', then CSVs written by other means.
        self.stems: dict[str, str] = {}
        for kind in ("table", "figure", "number"):
            self.stems |= {e["name"]: e["stem"] for p in self.good for e in p.record.saved(kind)}
        for file in (file for point in self.good for file in point.record.files):
            if file.endswith(".csv") and "/" not in file and file[:-4] not in self.stems.values():
                self.stems[file[:-4]] = file[:-4]

    def runs(self) -> pd.DataFrame:
        rows = [(r.status, r.seconds, r.error, folder) for folder, _, r in self.ended]
        table = pd.DataFrame(rows, columns=["status", "seconds", "error", "folder"])
        return prefixed(table, self.names, [point.parameters for point in self.ended])

    def joined(self, stem: str) -> pd.DataFrame:
        having = [point for point in self.good if f"{stem}.csv" in point.record.files]
        parts = [_read_table(self.out / point.folder, point.record, stem) for point in having]
        table = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
        for name, column in table.items():  # plain types where nothing is missing, for seaborn
            is_whole = column.dtype.kind in "iub" and not column.hasnans
            if is_whole or column.dtype.kind == "f":
                table[name] = column.astype(getattr(column.dtype, "numpy_dtype", column.dtype))
        return prefixed(table, self.names, [p.parameters for p in having], list(map(len, parts)))

    def tables(self) -> dict[Path, str]:
        """The text of each joined table that is small enough to be written."""
        texts = {}
        for stem in self.stems.values():
            if sum(_entry(p.record, stem).get("rows", 0) for p in self.good) <= MAX_JOINED_ROWS:
                texts[self.out / TABLES / f"{stem}.csv"] = csv_text(self.joined(stem))
        return texts


@dataclass
class Sweep:
    """The runs that a command has planned for a folder."""

    out: Path
    runs: list[Run]
    varied: list[str]

    def announce(self, verb: str) -> None:
        reasons = Counter(run.reason for run in self.runs if run.reason)
        stale, total = reasons.total(), len(self.runs)
        say(f"{self.out.name}: {total} points: {stale} {verb}, {total - stale} up to date")
        for reason, count in reasons.most_common():
            say(f"  {reason} ({count} of them)")

    def write(self) -> bool:
        """Make these runs the folder's sweep, and say if that changed it. Nothing stale stays."""
        name, earlier = self.runs[0].notebook.name, read_versioned(self.out / INDEX) or {}
        points = []
        for run in self.runs:
            folder, key = f"{POINTS}/{run.folder.name}", run.blank_record().key
            points.append({"folder": folder, "parameters": cells(run), "key": key})
        ended = [run for run in self.runs if not run.reason]
        state = digest([[run.record.started, run.record.files] for run in ended if run.record])
        index = {"notebook": name, "varied": self.varied, "points": points, "ended": state}
        if index == earlier and (self.out / RUNS).exists():
            return False
        (self.out / RUNS).unlink(missing_ok=True)  # written last, it shows that all the rest is
        for path in self.out.glob(f"{TABLES}/*.csv"):
            if any((self.out / old["folder"] / path.name).exists() for old in earlier["points"]):
                path.unlink()
        write_versioned(self.out / INDEX, index)
        write_gallery(self.out, f"Sweep of {name}: {len(ended)} of {len(points)} points", ended)
        results = Results(self.out)
        for path, text in results.tables().items():
            write_text(path, text)
        write_text(self.out / RUNS, csv_text(results.runs()))
        return True


def cells(run: Run) -> dict[str, Any]:
    """Its values as a table's cells. A flat list becomes its items with commas between."""
    return {name: _cell(value) for name, value in run.values.items()}


def _cell(value: Any) -> Any:
    value = str(value) if isinstance(value, Path | date) else value
    if isinstance(value, list | tuple) and all(isinstance(v, str | int | float) for v in value):
        items = [str(item) for item in value]
        if not items or (all(items) and split_items(",".join(items)) == items):
            return ",".join(items)
    return value if value is None or isinstance(value, str | int | float) else source_of(value)


def _entry(record: Record, stem: str) -> dict[str, Any]:
    return next((entry for entry in record.saved()[::-1] if entry["stem"] == stem), {})


def _read_table(folder: Path, record: Record, stem: str) -> pd.DataFrame:
    path = folder / f"{stem}.csv"
    if not record.is_intact(folder, path.name):
        raise InputError(f"{path}: missing or changed since its run. Run the sweep again.")
    types: Any = _entry(record, stem).get("types")
    if types == {}:
        return pd.DataFrame()
    text, floats = ([n for n in types or () if types[n] == kind] for kind in ("text", "float"))
    ours = {"keep_default_na": False, "na_values": [""], "skip_blank_lines": False} if types else {}
    try:
        objects = dict.fromkeys([*text, *floats], object)
        table = pd.read_csv(path, dtype=objects, dtype_backend=_NULLABLE, low_memory=False, **ours)
    except ValueError as error:
        raise InputError(f"{path}: not a CSV table ({error}).") from None
    for name in table.columns.intersection(floats):  # exact, unlike the parser of older pandas
        table[name] = table[name].fillna("nan").astype(float)
    for name in table.columns.intersection(text):  # undo the guard against spreadsheet formulas
        table[name] = table[name].replace(r"^'([-=+@\t\r])", r"\1", regex=True).infer_objects()
    return table


def prefixed(
    table: pd.DataFrame, names: list[str], points: list[dict[str, Any]], rows: list[int] | int = 1
) -> pd.DataFrame:
    """Put each point's parameters before its `rows`. A column that repeats one appears once."""
    columns = {}
    for name in names:
        values = [point[name] for point in points]
        # pandas would turn whole numbers beside None into floats, and round the large ones.
        exact = None in values and int in map(type, values)
        column = pd.Series(values, dtype=object if exact else None).repeat(rows)
        column = column.reset_index(drop=True)
        if name in table and rows != 1 and _same(table[name], column):
            table = table.drop(columns=name)
        columns[f"parameter_{name}" if name in table else name] = column
    return pd.concat([pd.DataFrame(columns), table], axis="columns")


def _same(left: pd.Series, right: pd.Series) -> bool:
    a, b = (side.astype(object).where(side.notna(), "") for side in (left, right))
    return bool((a == b).all())
