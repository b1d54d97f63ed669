"""What a workload's table of tasks may hold, and the simulator's numeric arguments."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd

from trace_lib.errors import InputError
from trace_lib.sim.precedence import Floats

MOST_INSTANCES = 100_000_000
MOST_RETRIES = 10_000_000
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


def task_name(tasks: pd.DataFrame, row: int | np.integer) -> str:
    return f"Task {tasks['task'].iloc[row]} of job {tasks['job'].iloc[row]}"


def checked_tasks(given: pd.DataFrame, resources: Sequence[str]) -> pd.DataFrame:
    """The table with its defaults and with numbers as numbers, or an error naming a task."""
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
    tasks = given.reset_index(drop=True)
    for column in tasks.columns.intersection(["job", "task"]):
        for row in np.flatnonzero(tasks[column].isna()):
            raise InputError(f"Row {given.index[row]} of the table of tasks has no {column}.")
    if "task" not in tasks:
        tasks["task"] = tasks.groupby("job", observed=True).cumcount()
    for row in np.flatnonzero(tasks.duplicated(["job", "task"])):
        raise InputError(f"{task_name(tasks, row)} appears twice. Give each task its own name.")
    tasks = tasks.assign(**{name: x for name, x in DEFAULTS.items() if name not in tasks})
    for column in ("submit", "duration", *DEFAULTS):
        whole = column in ("instances", "priority")
        tasks[column] = numbers(tasks, column).astype(np.int64 if whole else float)
    for column in tasks.columns.intersection(list(WHEN_EMPTY)):
        tasks[column] = numbers(tasks, column, may_be_empty=True)
    if "requested" in tasks:  # logs write 0 for "no limit"
        tasks["requested"] = tasks["requested"].where(tasks["requested"] > 0)
    tasks["estimate"] = numbers(tasks, "estimate" if "estimate" in tasks else "duration")
    if "fail_after" in tasks:
        tasks["fail_after"] = _failure_times(tasks)
        _check_retries(tasks)
    for column in tasks.columns.intersection(["gang", "spread"]):
        tasks[column] = _truths(tasks, column)
    if "gang" in tasks or "spread" in tasks:
        _check_gangs(tasks)
    if (instances := tasks["instances"].to_numpy(float).sum()) > MOST_INSTANCES:
        raise InputError(
            f"The workload has {instances:,.0f} instances, and the limit is {MOST_INSTANCES:,}. "
            "Use a part of it."
        )
    return tasks


def numbers(tasks: pd.DataFrame, column: str, *, may_be_empty: bool = False) -> Floats:
    """A column as floats, or an error naming the first task whose value is not allowed."""
    given = tasks[column]
    values: Floats = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
    sound, rule = check_values(column, values)
    if may_be_empty:
        endless = (values == np.inf) & (column in ("fail_after", "max_retries", "requested"))
        sound |= given.isna().to_numpy() | endless
        values = np.where(endless, np.nan, values)
    if given.dtype.kind in "mM":
        sound, rule = sound & False, "a number of seconds"
    for row in np.flatnonzero(~sound):
        name, value = task_name(tasks, row), given.iloc[row]
        raise InputError(f"{name}: {column} is {value}, but must be {rule}.")
    return values


def check_values(column: str, values: Floats) -> tuple[np.ndarray, str]:
    """Which values a numeric column may hold, and the rule in words."""
    sound, whole = np.abs(values) <= LARGEST_VALUE, values == np.floor(values)
    if column == "priority":
        return sound & whole, "a whole number"
    if column == "instances":
        return sound & whole & (values > 0), "a whole number above 0"
    if column == "max_retries":
        return sound & whole & (values >= 0), "a whole number of at least 0"
    if column in ("duration", "fail_after"):
        return sound & (values >= 1e-9), "a number above 0 (from 1e-9 to 1e15)"
    return sound & (values >= 0), "a number from 0 to 1e15"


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
    return pd.Series(values, dtype=object)


def _list_from_text(value: object) -> object:
    """A CSV file holds a list as text, such as "[30, 20]"."""
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "()"):
        return [part for part in value[1:-1].split(",") if part.strip()]
    return value


def _check_retries(tasks: pd.DataFrame) -> None:
    """Refuse retries without end, before they have filled the memory."""
    column = {x: tasks.get(x, pd.Series(y, tasks.index)).fillna(y) for x, y in WHEN_EMPTY.items()}
    lasts = pd.to_numeric(tasks["fail_after"], errors="coerce")  # a list of times runs out
    first_safe = column["restart_cost"] + column["checkpoint_every"] + column["checkpoint_cost"]
    enough = (tasks["duration"] / lasts).where(first_safe < lasts)
    retries = np.fmin(column["max_retries"], enough).where(lasts < tasks["duration"])
    if (retries := retries * tasks["instances"]).sum() > MOST_RETRIES:
        raise InputError(
            f"{task_name(tasks, retries.argmax())} would be retried {retries.max():,.0f} times, "
            f"and a run's limit is {MOST_RETRIES:,}. Lower max_retries, or raise fail_after."
        )


def _truths(tasks: pd.DataFrame, column: str) -> pd.Series:
    if tasks[column].dtype == bool:
        return tasks[column]
    spelled = {"true": True, "false": False}  # a CSV column with empty cells stays text
    given = (
        tasks[column].astype(object).map(lambda x: spelled.get(str(x).lower(), x)).astype(object)
    )
    for row in np.flatnonzero(~(given.isna() | given.isin([True, False]))):
        name, value = task_name(tasks, row), given.iloc[row]
        raise InputError(f"{name}: {column} is {value}, but must be True or False.")
    return given.notna() & given.isin([True])


def _check_gangs(tasks: pd.DataFrame) -> None:
    nobody = pd.Series(False, tasks.index)
    gang, spread = (tasks.get(name, nobody) for name in ("gang", "spread"))
    faults = {"is spread, which only a gang can be. Add a column `gang`": spread & ~gang}
    if tasks["job"].duplicated().any():
        for name in tasks.columns.intersection(["gang", "spread", "constraint", "machine"]):
            values = tasks[name].notna() if name == "machine" else tasks[name]
            kinds = values.groupby(tasks["job"], observed=True).transform("nunique", dropna=False)
            faults[f"differs in `{name}` from another task of its gang"] = gang & (kinds > 1)
    if "parents" in tasks:
        waits = tasks["parents"].explode().notna().groupby(level=0).any()
        faults["has parents, but a gang starts all at once. Remove one or the other"] = gang & waits
    for fault, wrong in faults.items():
        for row in np.flatnonzero(wrong):
            raise InputError(f"{task_name(tasks, row)} {fault}.")


def check_factor(what: str, value: float) -> None:
    """Raise `InputError` unless `value` is a positive number of a sensible size."""
    if not isinstance(value, Real) or not 1e-6 <= value <= 1e6:
        raise InputError(f"{what} is {value!r}. Give a factor above 0, such as 1.2.")


def check_seconds(what: str, value: float, *, may_be_zero: bool = False) -> None:
    """Raise `InputError` unless `value` is a finite length of time."""
    if not isinstance(value, Real) or not (0 < value < np.inf or (may_be_zero and value == 0)):
        advice = "0 or more seconds" if may_be_zero else "a number of seconds above 0"
        raise InputError(f"{what} is {value!r}. Give {advice}.")
