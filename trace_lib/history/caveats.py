"""The scope of a result, as typed records that travel with its table."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import pandas as pd

Kind = Literal[
    "excerpt",  # the store holds a stretch of the trace
    "sample",  # it holds a share of the jobs
    "partial",  # `partial=True` took what there is
    "where",  # a condition selects the jobs
    "last_attempts",  # the log may hide earlier attempts
    "period",  # the table is of a part of the window
    "compat",  # the rules of the tool that this replaces
    "source",  # the numbers are someone else's
    "model",  # the numbers come from a model
]

# The origins of this process's cells and synthetic workloads, by which a saved number is marked.
ORIGINS_OPENED: set[str] = set()


class Caveat(NamedTuple):
    """What a result is about, as a phrase for its caption, such as "excerpt of 7 h".

    It holds for the rows of one `cell` and one `selection`. None stands for all of them.
    """

    kind: Kind
    text: str
    cell: str | None = None
    selection: str | None = None


def caveats_of(table: pd.DataFrame) -> list[Caveat]:
    """The caveats that hold for some row of the table, which may be a part of a larger one."""

    def has_rows(column: str, value: str | None) -> bool:
        return value is None or column not in table or bool((table[column] == value).any())

    # Parquet gives them back as lists.
    caveats = (Caveat(*fields) for fields in table.attrs.get("caveats", ()))
    return [c for c in caveats if has_rows("cell", c.cell) and has_rows("selection", c.selection)]


def concat_tables(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """The rows of several tables, with the caveats, counts and units of them all."""
    parts = list(tables)
    attrs: dict[str, Any] = {}
    for part in reversed(parts):
        for name, value in part.attrs.items():
            attrs[name] = value | attrs.get(name, {}) if isinstance(value, dict) else value
    attrs["caveats"] = [*dict.fromkeys(caveat for part in parts for caveat in caveats_of(part))]
    whole = pd.concat(parts, ignore_index=True)
    whole.attrs = attrs
    return whole
