"""Reading a sweep's folder: its points, and their tables joined."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from trace_lib.errors import InputError, MissingDataError, check_choice, warn
from trace_lib.files import PathLike
from trace_lib.workbench.parameters import source_of, split_items
from trace_lib.workbench.runs import STALE, Record, read_record, read_versioned

INDEX, RUNS, POINTS, TABLES = "sweep.json", "runs.csv", "points", "tables"
_NULLABLE = "numpy_nullable"
MAX_JOINED_ROWS = 5_000_000


@dataclass
class Point:
    folder: str
    parameters: dict[str, Any]
    key: str
    record: Record | None  # None until the point has ended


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
    out = Path(folder).expanduser()
    if (index := read_versioned(out / INDEX)) is None:
        raise InputError(f"{folder}: no readable {INDEX} here. Give the --out folder of a sweep.")
    points = [Point(**entry, record=None) for entry in index["points"]]
    for point in points:
        record = read_record(out / point.folder)
        is_due = record and record.status == "ok" and (out / point.folder / STALE).exists()
        point.record = record if record and record.key == point.key and not is_due else None
    names, good = table_names(points), _succeeded(points)
    if unfinished := sum(point.record is None for point in points):
        warn(f"{folder}: {unfinished} of {len(points)} points have not run, and are left out.")
    if table == "runs" and table not in names:
        return runs_table(points)
    if failed := len(points) - unfinished - len(good):
        warn(f"{folder}: {failed} of {len(points)} points failed, and are left out.")
    if not names:
        cause = "no point saved a table with `save_table`" if good else "no point has succeeded"
        raise MissingDataError(f"{folder}: {cause}.")
    name = next(iter(names)) if table is None else table
    check_choice("table", name, [*names, "runs"])
    joined = join(out, points, names[name])
    scopes = [_entry(record, names[name]).get("attrs", {}) for _, record in good]
    joined.attrs = next(filter(None, scopes), {}).copy()
    if "caveats" in joined.attrs:  # those of single points are told by their parameters
        lists = [scope["caveats"] for scope in scopes if "caveats" in scope]
        joined.attrs["caveats"] = [c for c in lists[0] if all(c in each for each in lists)]
    for role, swept in (("varied", True), ("fixed", False)):
        given = [n for n in points[0].parameters if (n in index["varied"]) == swept]
        joined.attrs[role] = [f"parameter_{n}" if f"parameter_{n}" in joined else n for n in given]
    return joined


def cell_value(value: Any) -> Any:
    """A parameter as one cell of a table. A flat list becomes its items with commas between."""
    value = str(value) if isinstance(value, Path | date) else value
    if isinstance(value, list | tuple) and all(isinstance(v, str | int | float) for v in value):
        items = [str(item) for item in value]
        if not items or (all(items) and split_items(",".join(items)) == items):
            return ",".join(items)
    return value if value is None or isinstance(value, str | int | float) else source_of(value)


def runs_table(points: list[Point]) -> pd.DataFrame:
    rows = [(r.status, r.seconds, r.error, p.folder) for p in points if (r := p.record)]
    table = pd.DataFrame(rows, columns=["status", "seconds", "error", "folder"])
    return prefixed(table, points, [int(p.record is not None) for p in points])


def table_names(points: list[Point]) -> dict[str, str]:
    """Name to file stem: saved tables, then figures' tables, then CSVs written by other means."""
    good = [record for _, record in _succeeded(points)]
    entries = [e for kind in ("table", "figure", "number") for r in good for e in r.saved(kind)]
    names = {entry["name"]: entry["stem"] for entry in entries}
    stems = [file[:-4] for record in good for file in record.files if file.endswith(".csv")]
    return names | {stem: stem for stem in stems if "/" not in stem and stem not in names.values()}


def is_small(points: list[Point], stem: str) -> bool:
    return sum(_entry(r, stem).get("rows", 0) for _, r in _succeeded(points)) <= MAX_JOINED_ROWS


def join(out: Path, points: list[Point], stem: str) -> pd.DataFrame:
    having = [(p, record) for p, record in _succeeded(points) if f"{stem}.csv" in record.files]
    parts = [_read_table(out / point.folder, record, stem) for point, record in having]
    table = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
    for name, column in table.items():  # plain types where nothing is missing, as seaborn prefers
        is_whole = column.dtype.kind in "iub" and not column.hasnans
        if is_whole or column.dtype.kind == "f":
            table[name] = column.astype(getattr(column.dtype, "numpy_dtype", column.dtype))
    return prefixed(table, [point for point, _ in having], list(map(len, parts)), merge=True)


def _succeeded(points: list[Point]) -> list[tuple[Point, Record]]:
    return [(p, p.record) for p in points if p.record and p.record.status == "ok"]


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
    table: pd.DataFrame, points: list[Point], rows: list[int], *, merge: bool = False
) -> pd.DataFrame:
    """Put the parameters first. With `merge`, a column that repeats its parameter appears once."""
    columns = {}
    for name in points[0].parameters:
        values = [point.parameters[name] for point in points]
        # pandas would turn whole numbers beside None into floats, and round the large ones.
        exact = None in values and int in map(type, values)
        column = pd.Series(values, dtype=object if exact else None).repeat(rows)
        column = column.reset_index(drop=True)
        if name in table and merge and _same(table[name], column):
            table = table.drop(columns=name)
        columns[f"parameter_{name}" if name in table else name] = column
    return pd.concat([pd.DataFrame(columns), table], axis="columns")


def _same(left: pd.Series, right: pd.Series) -> bool:
    a, b = (side.astype(object).where(side.notna(), "") for side in (left, right))
    return bool((a == b).all())
