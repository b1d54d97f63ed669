"""A workload's table of tasks: what it may hold, and its columns as arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from trace_lib.errors import InputError, check_choice, check_count

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

MOST_INSTANCES = 100_000_000
LARGEST_VALUE = 1e15  # float64 still counts single seconds here

REQUIRED = ("job", "submit", "duration")
DEFAULTS = {"cpu": 0.0, "memory": 0.0, "disk": 0.0, "instances": 1, "priority": 0}
NEVER_EMPTY = ("submit", "duration", *DEFAULTS, "estimate")
# What an empty cell of these columns means, as does the column's absence.
WHEN_EMPTY = {
    "requested": np.inf,
    "max_retries": np.nan,
    "checkpoint_every": np.inf,
    "checkpoint_cost": 0.0,
    "restart_cost": 0.0,
}
# These describe a task and not its job, so `Run.jobs` does not carry them along.
TASK_COLUMNS = ("job", "task", *NEVER_EMPTY, "parents", "machine")
MODEL_COLUMNS = (*TASK_COLUMNS, *WHEN_EMPTY, "gang", "spread", "constraint", "fail_after", "user")
_WHOLE = ("instances", "priority", "max_retries")
_LEAST = {"duration": 1e-9, "fail_after": 1e-9, "instances": 1, "priority": -LARGEST_VALUE}


class Tasks:
    """A checked `table` of tasks, with its columns as arrays, which cost less per run.

    `job` numbers the jobs from 0 in order of submission. `first` has each one's first task, and
    `job_path` its longest chain of durations. `edges` has a row (parent, child) per dependency.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table, self.edges = table, _dependencies(table)
        self._columns = {name: table[name].to_numpy() for name in NEVER_EMPTY}
        self.job: Integers = pd.factorize(table["job"])[0]
        self.first = np.unique(self.job, return_index=True)[1]
        path, self.job_path = self.paths(self["duration"]), np.zeros(len(self.first))
        refuse(table, np.isnan(path), "leads into a cycle of parents. Break the cycle")
        np.maximum.at(self.job_path, self.job, path)

    def __len__(self) -> int:
        return len(self.job)

    def __getitem__(self, name: str) -> np.ndarray:
        """A setting or a demand, with what an empty cell or its absence means filled in."""
        if name not in self._columns:
            empty = WHEN_EMPTY.get(name, 0.0)
            self._columns[name] = self.values(name if name in self.table else empty, empty, False)
        return np.asarray(self._columns[name])

    def values(self, given: float | str, empty: float = 0.0, signed: bool = True) -> Floats:
        """For each task: a number, or its value in the column of that name."""
        if not isinstance(given, str):
            return np.full(len(self), float(given))
        check_choice("column", given, self.table.columns)
        values = numbers(self.table, given, may_be_empty=True, signed=signed)
        return np.where(np.isnan(values), empty, values)

    def demand(self, resources: Sequence[str]) -> Floats:
        """[task, resource]"""
        return np.column_stack([self[name] for name in resources])

    def uses(self, name: str) -> bool:
        """Whether any task has a value in this column."""
        if name not in self.table:
            return False
        values = self.table[name]
        return bool((values if values.dtype == bool else values.notna()).to_numpy().any())

    def groups(self, columns: Sequence[str]) -> Integers:
        """For each task, the number of its combination of values in these columns."""
        for name in columns:
            check_choice("column", name, self.table.columns)
        keys = list(columns) or np.zeros(len(self))
        groups = self.table.groupby(keys, dropna=False, observed=True, sort=False)
        return np.asarray(groups.ngroup())

    def totals(self, amounts: Floats) -> Floats:
        """The tasks' amounts as a request has them: an instance's, or a whole gang's."""
        if not self.uses("gang"):
            return amounts
        totals = np.bincount(self.job, amounts * self["instances"])[self.job]
        return np.where(self.table["gang"], totals, amounts)

    def paths(self, duration: Floats) -> Floats:
        """For each task, the length of the longest chain that begins with it."""
        return earliest_starts(np.zeros(len(self)), duration, self.edges[:, ::-1]) + duration

    def name(self, row: int | np.integer) -> str:
        return task_name(self.table, row)


def checked_tasks(given: pd.DataFrame, resources: Sequence[str]) -> pd.DataFrame:
    """The table by submission, with its defaults and with numbers as numbers.

    An error names the task and, if the index is called "line", its line in a file.
    """
    missing = [column for column in REQUIRED if column not in given]
    if given.columns.intersection(["cpu", "gpu", *resources[3:]]).empty:
        missing.append("cpu")
    if missing:
        raise InputError(
            f"The table of tasks has no column {', '.join(missing)}. It needs job, submit, "
            "duration, and cpu or another demand. help(sim.Workload) lists the optional ones."
        )
    if given.empty:
        raise InputError("The workload has no tasks.")
    from_file = given.index.name == "line" and given.index.is_unique
    tasks = given.copy() if from_file else given.reset_index(drop=True)
    for column in tasks.columns.intersection(["job", "task"]):
        for row in np.flatnonzero(tasks[column].isna()):
            raise InputError(f"Row {given.index[row]} of the table of tasks has no {column}.")
    if "task" not in tasks:
        tasks["task"] = tasks.groupby("job", observed=True).cumcount()
    refuse(tasks, tasks.duplicated(["job", "task"]), "appears twice. Give each task its own name")
    tasks = tasks.assign(**{name: x for name, x in DEFAULTS.items() if name not in tasks})
    tasks["estimate"] = tasks.get("estimate", tasks["duration"])
    for column in NEVER_EMPTY:
        tasks[column] = numbers(tasks, column).astype(np.int64 if column in _WHOLE else float)
    for column in tasks.columns.intersection(list(WHEN_EMPTY)):
        tasks[column] = numbers(tasks, column, may_be_empty=True)
    if "requested" in tasks:  # logs write 0 for "no limit"
        tasks["requested"] = tasks["requested"].where(tasks["requested"] > 0)
    if "fail_after" in tasks:
        tasks["fail_after"] = _failure_times(tasks)
    for column in tasks.columns.intersection(["gang", "spread"]):
        tasks[column] = _truths(tasks, column)
    _check_starts(tasks)
    instances = int(tasks["instances"].to_numpy(float).sum())
    check_count("The workload's number of instances", instances, 1, MOST_INSTANCES)
    return tasks.sort_values("submit", kind="stable", ignore_index=True)


def task_name(tasks: pd.DataFrame, row: int | np.integer) -> str:
    names = [f"line {tasks.index[row]}"] if tasks.index.name == "line" else []
    if "task" in tasks:
        names.append(f"Task {tasks['task'].iloc[row]} of job {tasks['job'].iloc[row]}")
    return ": ".join(names) or f"Row {tasks.index[row]}"


def refuse(tasks: pd.DataFrame, wrong: np.ndarray | pd.Series, fault: str) -> None:
    for row in np.flatnonzero(wrong):
        raise InputError(f"{task_name(tasks, row)} {fault}.")


def require(tasks: pd.DataFrame, column: str, sound: np.ndarray | pd.Series, rule: str) -> None:
    for row in np.flatnonzero(~sound):
        value = "empty" if pd.isna(tasks[column].iloc[row]) else str(tasks[column].iloc[row])[:40]
        raise InputError(f"{task_name(tasks, row)}: {column} is {value}, but must be {rule}.")


def numbers(
    tasks: pd.DataFrame, column: str, *, may_be_empty: bool = False, signed: bool = False
) -> Floats:
    """A column as floats, or an error naming the first task whose value is not allowed."""
    given, least = tasks[column], -LARGEST_VALUE if signed else _LEAST.get(column, 0)
    require(tasks, column, np.array([given.dtype.kind not in "mM"]), "a number of seconds")
    values: Floats = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
    sound, kind = (least <= values) & (values <= LARGEST_VALUE), "a number"
    if column in _WHOLE:
        sound, kind = sound & (values == np.floor(values)), "a whole number"
    if may_be_empty:
        endless = (values == np.inf) & (column in ("fail_after", "max_retries", "requested"))
        sound |= given.isna().to_numpy() | endless
        values = np.where(endless, np.nan, values)
    require(tasks, column, sound, f"{kind} from {least:g} to {LARGEST_VALUE:g}")
    return values


def _failure_times(tasks: pd.DataFrame) -> Floats | pd.Series:
    """Floats or, if any task has a list of times, objects: a tuple for each such task."""
    if tasks["fail_after"].dtype.kind == "O":
        tasks = tasks.assign(fail_after=tasks["fail_after"].astype(object).map(_list_from_text))
    listed = tasks["fail_after"].map(pd.api.types.is_list_like).astype(bool)
    each = tasks[["job", "task", "fail_after"]].explode("fail_after")
    times = numbers(each, "fail_after", may_be_empty=True)
    if not listed.any():
        return times
    parts = np.split(times, np.flatnonzero(np.diff(each.index)) + 1)
    values = [
        tuple(part[~np.isnan(part)].tolist()) if is_list else part[0]
        for part, is_list in zip(parts, listed, strict=True)
    ]
    return pd.Series(values, tasks.index, dtype=object)


def _list_from_text(value: object) -> object:
    """A CSV file holds a list as text, such as "[30, 20]"."""
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "()"):
        return [part for part in value[1:-1].split(",") if part.strip()]
    return value


def _truths(tasks: pd.DataFrame, column: str) -> pd.Series:
    if tasks[column].dtype == bool:
        return tasks[column]
    text = tasks[column].astype(str).str.lower()  # a CSV column with empty cells stays text
    true, false = text.isin(["true", "1", "1.0"]), text.isin(["false", "0", "0.0"])
    require(tasks, column, true | false | tasks[column].isna(), "True or False")
    return true


def _check_starts(tasks: pd.DataFrame) -> None:
    """A gang starts all at once, and a pinned task at the first instant."""
    gang, spread = (tasks.get(name, np.zeros(len(tasks), bool)) for name in ("gang", "spread"))
    refuse(tasks, spread & ~gang, "is spread, which only a gang can be. Add a column `gang`")
    if gang.any() and tasks["job"].duplicated().any():
        for name in tasks.columns.intersection(["gang", "spread", "constraint", "machine"]):
            values = tasks[name].notna() if name == "machine" else tasks[name]
            kinds = values.groupby(tasks["job"], observed=True).transform("nunique", dropna=False)
            refuse(tasks, gang & (kinds > 1), f"differs in `{name}` from another task of its gang")
    waits = "parents" in tasks and tasks.index.isin(tasks["parents"].explode().dropna().index)
    refuse(tasks, gang & waits, "has parents, but a gang starts all at once. Remove one of the two")
    if "machine" in tasks:
        late = tasks["machine"].notna() & ((tasks["submit"] > tasks["submit"].min()) | waits)
        refuse(tasks, late, "has a `machine`, so it must arrive first of all, and have no parents")


def _dependencies(tasks: pd.DataFrame) -> Integers:
    if "parents" not in tasks:
        return np.empty((0, 2), np.int64)
    waits = tasks[["job", "task", "parents"]].explode("parents").dropna()
    wanted = pd.MultiIndex.from_frame(waits[["job", "parents"]])
    parent = pd.MultiIndex.from_frame(tasks[["job", "task"]]).get_indexer(wanted)
    require(waits, "parents", parent >= 0, "a list of names from the `task` column of that job")
    return np.column_stack([parent, waits.index])


def earliest_starts(release: Floats, duration: Floats, edges: Integers) -> Floats:
    """When each task could start on endless machines; NaN if it waits on a cycle."""
    if not len(edges):
        return release.copy()
    children: dict[int, list[int]] = {}
    for parent, child in edges.tolist():
        children.setdefault(parent, []).append(child)
    unmet = np.bincount(edges[:, 1], minlength=len(release)).tolist()
    start, length = release.tolist(), duration.tolist()
    ready = [task for task in children if not unmet[task]]
    for task in ready:
        for child in children.get(task, ()):
            start[child] = max(start[child], start[task] + length[task])
            unmet[child] -= 1
            if not unmet[child]:
                ready.append(child)
    return np.where(unmet, np.nan, start)


def leave_out(reasons: Mapping[str, ArrayLike]) -> tuple[np.ndarray, dict[str, int]]:
    """Which rows none of the reasons holds for, and the others counted by their first reason."""
    holds = np.array(np.broadcast_arrays(*reasons.values()), bool)
    kept = np.asarray(~holds.any(axis=0))
    counts = np.bincount(holds.argmax(axis=0), ~kept, len(reasons))
    return kept, {why: int(n) for why, n in zip(reasons, counts, strict=True) if n}
