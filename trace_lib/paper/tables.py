"""A table as its reader sees it: chosen columns, headings and formatted numbers, or a sentence."""

import math
import re
import textwrap
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from itertools import zip_longest
from numbers import Integral
from typing import Any

import pandas as pd

from trace_lib.errors import InputError, check_choice
from trace_lib.paper.text import escape
from trace_lib.plots import words

Format = str | Callable[[Any], str]
Column = tuple[str, bool, list[str]]  # its heading, whether it holds numbers, and its cells
_IDENTIFIER = re.compile(r"(^|_)(id|seed|job|task|machine|collection|user|year)$")
_SHARE = re.compile(r"(^|_)(share|fraction)(_|$)")
_STATISTIC = re.compile(r"(^|_)(mean|median|ratio|slowdown)(_|$)")  # whole only by chance
_NUMBERS = ("integer", "floating", "mixed-integer-float")


def chosen_columns(table: pd.DataFrame, patterns: list[str]) -> list[str]:
    """The columns that these names or wildcards match, without those that join another's cell."""
    names = [name for own in patterns for name in table if name == own or fnmatchcase(name, own)]
    joined = {f"{name[:-5]}_to" for name in names if name.endswith("_from")}
    joined |= {f"{name}_{end}" for name in names for end in ("low", "high")}
    return [name for name in dict.fromkeys(names) if name not in joined]


def format_column(
    table: pd.DataFrame, name: str, formats: Mapping[str, Format], heading: str | None = None
) -> Column:
    """A bin is named by its edges, and an interval goes into its value's cell."""
    heading = words.heading(name) if heading is None else heading
    is_number = pd.api.types.infer_dtype(table[name]) in _NUMBERS
    asked = formats.get(name) or next((f for n, f in formats.items() if fnmatchcase(name, n)), None)
    is_group = not (asked or is_number) and name in (*words.keys_of(table), "outcome")
    if is_group or name.endswith("_from"):
        return heading, False, [words.shortened(text) for text in words.names_of(table, name)]
    form = asked or usual_format(table[name])
    cells = [format_value(value, form, name) for value in table[name].astype(object)]
    if (ends := table.filter([f"{name}_low", f"{name}_high"])).shape[1] == 2:
        # Padded, so that the values line up with or without an interval.
        cells = [cell.rjust(max(map(len, cells)), "\N{FIGURE SPACE}") for cell in cells]
        for row, *pair in ends.reset_index(drop=True).dropna().itertuples():
            cells[row] += f" [{', '.join(format_value(e, form, name).rstrip('%') for e in pair)}]"
    return heading, is_number, cells


def format_value(value: Any, form: Format, name: str) -> str:
    """One value as text, by a template such as "{:.1%}" or a function."""
    if isinstance(function := form, str):
        function = (function if "{" in function else f"{{:{function}}}").format
    try:
        return "\N{EN DASH}" if pd.isna(value) is True else str(function(value))
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(f"Format {form!r} does not suit {name} ({value!r}): {error}.") from None


def usual_format(values: pd.Series) -> Format:
    """One precision for the whole column, so that its decimal points line up."""
    if pd.api.types.infer_dtype(values) not in _NUMBERS:
        return str
    name, sizes = str(values.name).lower(), values.dropna().astype(float).abs()
    sizes = sizes[(sizes > 0) & (sizes < math.inf)]
    typical = sizes.quantile(0.5, interpolation="higher") if len(sizes) else 1.0
    is_whole = values.dtype.kind in "iu" or not (_STATISTIC.search(name) or (sizes % 1).any())
    spec = f",.{max(0, 2 - math.floor(math.log10(typical)))}f" if 1e-4 <= typical < 1e12 else ".2e"
    if _SHARE.search(name) and not (sizes > 1).any():
        spec = ".1%" if typical >= 0.01 or sizes.max() >= 0.1 else ".2%"
    elif is_whole and typical < 1e20:
        spec = ".0f" if _IDENTIFIER.search(name) else ",.0f"
    return lambda value: _number(value, spec)


def _number(value: Any, spec: str) -> str:
    is_exact = isinstance(value, Integral) and spec.endswith(".0f")  # a float would round it
    text = format(value, spec.removesuffix(".0f") if is_exact else spec).replace("inf", "∞")
    if value and not re.search("[1-9∞]", text):  # what is not zero must not look so
        return "<>"[int(value < 0)] + re.sub(r"0(%?)$", r"1\1", text)
    return text


def latex_number(text: str) -> str:
    """A formatted number, with a real minus sign and power of ten."""
    if found := re.fullmatch(r"(-?[\d.]+)e([-+]\d+)", text):
        return rf"${found[1]} \times 10^{{{int(found[2])}}}$"
    return escape(re.sub(r"(^[<>]?|[\[ \u2007])-", "\\1\N{MINUS SIGN}", text))


def tabular(columns: list[Column], footer: str, *, is_narrow: bool) -> str:
    """A booktabs `tabular`, without a float, so that the paper chooses one. Headings wrap."""
    sides, headings, cells = [], [], []
    for heading, is_number, texts in columns:
        room = max(6 if is_narrow else 11, *map(len, [*texts, *heading.split()]))
        sides.append("r" if is_number and "[" not in "".join(texts) else "l")
        headings.append(list(map(escape, textwrap.wrap(heading, room)))[::-1])
        cells.append(list(map(latex_number if is_number else escape, texts)))
    head = [" & ".join(row) + r" \\" for row in zip_longest(*headings, fillvalue="")][::-1]
    body = [" & ".join(row) + r" \\" for row in zip(*cells, strict=True)]
    alignment = (r"@{\hspace{6pt}}" * is_narrow).join(sides) or "l"
    note = rf"\multicolumn{{{len(columns) or 1}}}{{@{{}}l}}{{\footnotesize {escape(footer)}}}"
    lines = [rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule", *head, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", *[note] * bool(footer), r"\end{tabular}", ""])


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
    keys = words.varying(table, [*words.COMPARED, *words.keys_of(table, "outcome"), "outcome"])
    rows = table[table["jobs"] >= 10] if "jobs" in table and keys else table
    rows = rows.dropna(subset=[column, *(k for k in keys if k != "outcome")]).sort_values(column)
    name, (_, _, values) = name or words.heading(column), format_column(rows[[column]], column, {})
    if rows[column].nunique() < 2:
        return f"{name} is {values[0] if values else 'not known for enough jobs'}."
    nouns = {k: re.sub("^[A-Z](?![A-Z])", lambda c: c[0].lower(), words.heading(k)) for k in keys}
    parts = [[f"{nouns[key]} {own}" for own in words.names_of(rows, key)] for key in keys]
    ends = [f"{values[i]} ({', '.join(p[i] for p in parts)})".removesuffix(" ()") for i in (0, -1)]
    return f"{name} runs from {ends[0]} to {ends[1]}."
