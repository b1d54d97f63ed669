"""A table as its reader sees it: the chosen columns, with headings and formatted numbers."""

import math
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any, NamedTuple

import pandas as pd

from trace_lib.errors import InputError, check_choice
from trace_lib.plots import words

Format = str | Callable[[Any], str]
_IDENTIFIER = re.compile(r"(^|_)(id|seed|job|task|machine|collection|user|year)$")
_SHARE = re.compile(r"(^|_)(share|fraction)(_|$)")
_STATISTIC = re.compile(r"(^|_)(mean|median|ratio|slowdown)(_|$)")  # whole only by chance


class Column(NamedTuple):
    heading: str
    is_number: bool
    cells: list[str]


def format_columns(
    table: pd.DataFrame,
    names: list[str],
    headings: Mapping[str, str],
    formats: Mapping[str, Format],
) -> list[Column]:
    """The columns that `names` or its wildcards match. An interval goes into its value's cell."""
    for name in (name for name in [*names, *headings, *formats] if "*" not in name):
        check_choice("column", name, table.columns)
    chosen = [own for name in names for own in table if own == name or fnmatchcase(own, name)]
    joined = [f"{n}_{end}" for n in chosen for end in ("low", "high")]
    joined += [f"{n[:-5]}_to" for n in chosen if n.endswith("_from")]
    columns = []
    for name in dict.fromkeys(name for name in chosen if name not in joined):
        values = table[name]
        asked = [form for pattern, form in formats.items() if fnmatchcase(name, pattern)]
        form = formats.get(name) or next(iter(asked), None) or usual_format(values)
        cells = [format_value(value, form, name) for value in values.astype(object)]
        if (
            not asked and name in (*words.keys_of(table), "outcome") and not is_numeric(values)
        ) or name.endswith("_from"):
            cells = [
                text if len(text) <= 40 else f"{text:.39}…" for text in words.names_of(table, name)
            ]
        if f"{name}_low" in table:  # so that the values line up, with or without an interval
            cells = [cell.rjust(max(map(len, cells)), "\N{FIGURE SPACE}") for cell in cells]
        for row, ends in enumerate(table.filter([f"{name}_low", f"{name}_high"]).to_numpy(object)):
            if len(ends) == 2 and not pd.isna(ends).any():
                cells[row] += " [{}, {}]".format(
                    *(format_value(e, form, name).rstrip("%") for e in ends)
                )
        columns.append(Column(headings.get(name, words.heading(name)), is_numeric(values), cells))
    return columns


def format_value(value: Any, form: Format, name: str) -> str:
    """One value as text, by a template such as "{:.1%}" or a function."""
    if pd.isna(value) is True:
        return "\N{EN DASH}"
    try:
        return (
            str(form(value))
            if callable(form)
            else form.format(value)
            if "{" in form
            else format(value, form)
        )
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(
            f"The format {form!r} does not suit {name} ({value!r}): {error}."
        ) from None


def is_numeric(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) in ("integer", "floating", "mixed-integer-float")


def usual_format(values: pd.Series) -> Format:
    """One precision for the whole column, so that its decimal points line up."""
    if not is_numeric(values):
        return str
    name, sizes = str(values.name).lower(), values.dropna().astype(float).abs()
    sizes = sizes[(sizes > 0) & (sizes < math.inf)]
    typical = sizes.quantile(0.5, interpolation="lower") if len(sizes) else 1.0
    if _SHARE.search(name) and not (sizes > 1).any():
        spec = ".1%" if typical >= 0.01 or sizes.max() >= 0.1 else ".2%"
    elif typical < 1e20 and (
        values.dtype.kind in "iu" or not (_STATISTIC.search(name) or (sizes % 1).any())
    ):
        spec = ".0f" if _IDENTIFIER.search(name) else ",.0f"
    else:
        spec = (
            f",.{max(0, 2 - math.floor(math.log10(typical)))}f" if 1e-4 <= typical < 1e12 else ".2e"
        )
    return lambda value: _number(value, spec)


def _number(value: Any, spec: str) -> str:
    if isinstance(value, Integral) and spec.endswith(".0f"):
        return format(value, spec.removesuffix(".0f"))  # a float would round a large one
    text = format(value, spec).replace("inf", "∞")
    if value and not re.search("[1-9∞]", text):  # what is not zero must not look so
        return "<>"[int(value < 0)] + re.sub(r"0(%?)$", r"1\1", text)
    return text


def describe(table: pd.DataFrame, column: str, name: str = "") -> str:
    """A sentence that says where a column is lowest and highest, among groups of ten jobs or more.

    Parameters
    ----------
    table, column, name
        The table, one of its columns, and words for that column.

    Examples
    --------
    >>> import pandas as pd, trace_lib as tl
    >>> tl.describe(pd.DataFrame({"policy": ["a", "b"], "wait_s": [9, 2]}), "wait_s")
    'Wait (s) runs from 2 (policy b) to 9 (policy a).'
    """
    check_choice("column", column, table.columns)
    keys = words.varying(
        table, [*dict.fromkeys([*words.COMPARED, *words.keys_of(table), "outcome"])]
    )
    rows = table[table["jobs"] >= 10] if "jobs" in table and keys else table
    rows = rows.dropna(subset=[column, *(k for k in keys if k != "outcome")]).sort_values(column)
    name, form = name or words.heading(column), usual_format(rows[column])
    ends = []
    for row in (rows.iloc[[place]] for place in (0, -1) if len(rows)):
        group = ", ".join(f"{words.heading(k).lower()} {words.names_of(row, k)[0]}" for k in keys)
        ends.append(format_value(row[column].iloc[0], form, column) + f" ({group})" * bool(group))
    if rows[column].nunique() < 2:
        return f"{name} is {ends[0].partition(' (')[0] if ends else 'not known for enough jobs'}."
    return f"{name} runs from {ends[0]} to {ends[1]}."
