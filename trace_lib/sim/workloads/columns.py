"""Columns of text, indexed by line number, turned into checked values."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from trace_lib.errors import InputError
from trace_lib.files import PathLike
from trace_lib.formats import delimited
from trace_lib.sim.precedence import Floats
from trace_lib.sim.task_table import LARGEST_VALUE, check_values


def read_table(path: PathLike, required: Collection[str]) -> pd.DataFrame:
    """A small delimited file, whose header must name these columns."""
    layout = delimited.find_layout(path)
    names = {delimited.simplified(name): name for name in required}
    header = [names.get(delimited.simplified(name), name) for name in layout.header or ()]
    if any(header.count(name) != 1 for name in required):
        raise InputError(f"{path}: the header needs the columns {', '.join(required)}, once each.")
    return delimited.read_frame(path, layout).set_axis(header, axis="columns")


def require(column: pd.Series, sound: np.ndarray | pd.Series, rule: str) -> None:
    """Refuse the first value that is not `sound`, by its line."""
    for row in np.flatnonzero(~np.asarray(sound)):
        line, text = column.index[row], str(column.iloc[row])[:40]
        raise InputError(f"line {line}: {column.name} is {text!r}, but must be {rule}.")


def numbers(texts: pd.Series, *, may_be_empty: bool = False) -> Floats:
    """The column as floats, with NaN for an empty cell where that is allowed."""
    values = _floats(texts.tolist())
    sound = (np.abs(values) <= LARGEST_VALUE) | (may_be_empty & (texts == "").to_numpy())
    require(texts, sound, "a number up to 1e15, written like 1234.5")
    return values


def identifiers(texts: pd.Series) -> pd.Series:
    """Integers if all are written as such, and otherwise the text."""
    require(texts, texts != "", "a name or a number")
    totals = texts.str.fullmatch("(grand |sub)?totals?:?", case=False)
    require(texts, ~totals, "a name, and not a spreadsheet's row of totals. Remove that row")
    digits = texts.str.fullmatch(r"(0|[1-9][0-9]{0,17})(\.0+)?").all()
    return texts.str.partition(".")[0].astype(np.int64) if digits else texts.astype(str)


def task_columns(table: pd.DataFrame, our_names: Mapping[str, str]) -> pd.DataFrame:
    """Those of these columns that the table has, under our names and checked as ours are."""
    tasks = pd.DataFrame(index=table.index)
    for name in filter(table.__contains__, our_names):
        ours, texts = our_names[name], table[name]
        if ours in ("job", "task"):
            tasks[ours] = identifiers(texts)
        else:
            tasks[ours] = values = numbers(texts)
            require(texts, *check_values(ours, values))
    return tasks


def with_other_columns(
    tasks: pd.DataFrame, table: pd.DataFrame, read: Collection[str]
) -> pd.DataFrame:
    """`tasks` and the columns of `table` that the layout has not `read`, such as `gpu`."""
    others = [name for name in table if name not in read and name not in tasks]
    return tasks.assign(**{name: _of_own_type(table[name]) for name in others})


def grouped_by_job(tasks: pd.DataFrame) -> pd.DataFrame:
    """The rows with each job's together, in order of first appearance."""
    return tasks.iloc[np.argsort(pd.factorize(tasks["job"])[0], kind="stable")]


def _of_own_type(texts: pd.Series) -> pd.Series:
    """Booleans, integers or floats if every filled cell is one, and otherwise the text."""
    filled = texts != ""
    if texts.str.fullmatch("true|false", case=False).all():
        return texts.str.lower() == "true"
    if texts.str.fullmatch(r"-?(0|[1-9][0-9]{0,17})").all():
        return texts.astype(np.int64)
    values = _floats(texts.tolist())
    # As numbers, 007 would become 7, and a long identifier would lose its last digits.
    if np.isnan(values[filled]).any() or texts.str.fullmatch(r"0[0-9]+|[0-9]{16,}").any():
        return texts.astype(str).where(filled)
    return pd.Series(values, texts.index)


def _floats(texts: Iterable[str]) -> Floats:
    """Parsed by Python's `float`, which is exact where pandas' parser may be a last digit off."""

    def parse(text: str) -> float:
        try:
            return np.nan if "_" in text else float(text)
        except ValueError:
            return np.nan

    return np.fromiter(map(parse, texts), float)
