"""What a plot reads of a table: the rows that it can draw, the grouping, and the groups' order.

Nothing here needs a table's `attrs`, so a user's own table with the same columns will do.
"""

import calendar
from collections.abc import Sequence

import pandas as pd

from trace_lib.errors import InputError, MissingDataError
from trace_lib.plots.style import COLORS_OF, OUTCOME_COLORS, PHASE_COLORS, TIER_COLORS

# Numbers with an order of their own. The values of any other grouping are names.
_ORDERED = {"priority", "scheduling_class", "begin_h", "day", "hour_of_day", "weekday", "hour"}
_KNOWN = {*_ORDERED, "tier", "has_parent", "user", "program", "job", "partition", "queue"}
_NEVER_GROUPS = {"cell", "origin", "source", "measure"}
_ORDER = [*TIER_COLORS, *OUTCOME_COLORS, *PHASE_COLORS, *calendar.day_name, *calendar.day_abbr]
_MOST_ORDERED = 48


def require_columns(table: pd.DataFrame, *columns: str, source: str = "") -> None:
    """Refuse a table that lacks one of `columns`. `source` names what makes the right one."""
    if absent := [column for column in columns if column not in table]:
        remedy = f"Make it with {source}." if source else "Is this plot given the right table?"
        raise InputError(f"The table has no column {', '.join(map(repr, absent))}. {remedy}")


def require_rows(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """The rows that have all of `columns`. None at all is a `MissingDataError`, never a zero."""
    require_columns(table, *columns)
    if table.empty:
        raise MissingDataError("The table has no rows: nothing in the trace meets its definition.")
    rows = table.dropna(subset=list(columns))
    if rows.empty:
        raise MissingDataError(f"No row has a value for {' and '.join(columns)}.")
    return rows


def one_cell(table: pd.DataFrame) -> pd.DataFrame:
    """The table, for plots that would blend the rows of several cells."""
    if "cell" in table and table["cell"].nunique() > 1:
        raise InputError("This plot shows one cell. Select or pool cells, or use plots.per_cell.")
    return table


def require_one_group(rows: pd.DataFrame, *keys: str) -> None:
    """Refuse rows that repeat their `keys`, for plots that would blend several groups."""
    if rows.duplicated(list(keys)).any():
        raise InputError("This plot shows one group. Select one, or use plots.per_group.")


def grouping(table: pd.DataFrame, *own: str) -> list[str]:
    """The columns that split the table's rows, apart from `cell` and the plot's `own`.

    They are `attrs["by"]`, or else the attributes, lower bin edges and text among its columns.
    """
    names = table.attrs.get("by")
    if names is None:
        names = [name for name in table if _looks_like_a_grouping(table[name])]
    names = [f"{name}_from" if f"{name}_from" in table else name for name in names]
    skipped = {*_NEVER_GROUPS, *own}
    return [name for name in names if name in table and name not in skipped and name[-3:] != "_to"]


def telling(rows: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """The keys without `cell`, if the rows have none, or have only one and other keys name them."""
    needless = "cell" not in rows or (len(keys) > 1 and rows["cell"].nunique() == 1)
    return [key for key in keys if not (needless and key == "cell")]


def ranked(
    rows: pd.DataFrame, keys: Sequence[str], size: str, top: int
) -> tuple[pd.Series, pd.Series]:
    """Each row's place among the groups to show, or NaN, and all groups' sizes, largest first.

    Tiers, outcomes and numbers keep their own order. Names, such as users, go by `size`, and the
    `top` largest groups are shown.
    """
    rows = rows.sort_values(list(keys), key=_rank, kind="stable")
    ids = rows.groupby(list(keys), dropna=False, sort=False, observed=True).ngroup()
    weights = rows[size].fillna(0) if size in rows else ids * 0
    sizes = weights.groupby(ids).sum().sort_values(ascending=False, kind="stable")
    are_names = len(keys) == 1 and not _has_order(keys[0])
    order = list(sizes.index[: top if are_names or len(keys) > 1 or top < 12 else _MOST_ORDERED])
    if not are_names:
        order.sort()
    return ids.map({group: place for place, group in enumerate(order)}), sizes


def _looks_like_a_grouping(column: pd.Series) -> bool:
    name = str(column.name)
    if name in _KNOWN or name.endswith("_from"):
        return True
    return "_job" not in name and pd.api.types.infer_dtype(column) in ("string", "categorical")


def _has_order(key: str) -> bool:
    return key in {*_ORDERED, *COLORS_OF, "has_parent"} or key.endswith("_from")


def _rank(column: pd.Series) -> pd.Series:
    known = column.isin(_ORDER)
    if known.any() and (known | column.isna() | (column == "unknown")).all():
        return column.astype(object).map({name: i for i, name in enumerate([*_ORDER, "unknown"])})
    return column
