"""Telling zero from unknown: hours in which nothing happened, and values that no data gives."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from trace_lib.errors import InputError
from trace_lib.formats.schema import SECOND
from trace_lib.history.periods import Span, covers, hours_of
from trace_lib.query.grouping import Key, columns_of
from trace_lib.query.scope import Scope

_MOST_ROWS = 5_000_000


def observed_hours(scope: Scope, **known: Mapping[str, list[Span]]) -> pd.DataFrame:
    """A row per label and `hour`, with the `observed_s` seconds of it that lie in the window.

    Each of `known` gives the time that some input covers in each cell. Its column says whether that
    is the whole hour, in every cell of the label. `whole` says so of the window itself.
    """
    rows = [
        {
            "cell": scope.labels[cell.name],
            "hour": hour,
            "observed_s": (end - start) / SECOND,
            "whole": start < end,
            **{
                name: covers(spans.get(cell.name, []), (start, end))
                for name, spans in known.items()
            },
        }
        for cell in scope.cells
        for hour, (start, end) in hours_of(cell.record, cell.name).items()
    ]
    columns = ["cell", "hour", "observed_s", "whole", *known]
    hours = pd.DataFrame(rows, columns=columns).groupby(["cell", "hour"])
    cells = hours.size().index.get_level_values("cell").map(Counter(scope.labels.values()))
    everywhere = hours[["whole", *known]].sum().eq(cells, axis=0)
    return everywhere.assign(observed_s=hours["observed_s"].min()).reset_index()


def every_hour(
    table: pd.DataFrame, hours: pd.DataFrame, keys: Sequence[Key], zeros: list[str]
) -> pd.DataFrame:
    """The table with a row for each of the `hours` and each group. New rows have 0 in `zeros`."""
    names = columns_of(keys)
    groups = (table if keys else hours)[names].drop_duplicates()
    filled = zero_filled(table, hours, groups, [*names, "hour"], zeros)
    return with_first(filled, "cell", "hour", *names[1:], "observed_s")


def zero_filled(
    table: pd.DataFrame, outer: pd.DataFrame, inner: pd.DataFrame, on: list[str], zeros: list[str]
) -> pd.DataFrame:
    """The table with a row for each pair of rows of `outer` and `inner` that are of one cell."""
    size = (outer["cell"].value_counts() * inner["cell"].value_counts()).sum()
    if size > _MOST_ROWS:
        raise InputError(
            f"The table would have {size:,.0f} rows, and the limit is {_MOST_ROWS:,}. "
            "Group more coarsely, or select with where."
        )
    grid = outer.merge(inner, on="cell").merge(table, on=on, how="left")
    return grid.fillna(dict.fromkeys(zeros, 0)).astype(table[zeros].dtypes.to_dict())


def with_first(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """The table with these columns in front of its others."""
    return table[list(dict.fromkeys([*columns, *table]))]


def blanked(table: pd.DataFrame, rows: pd.Series, *parts: str) -> pd.DataFrame:
    """The table without values in these rows, in each column whose name holds one of `parts`."""
    if rows.any():
        for name in table.columns:
            if any(part in name for part in parts):
                is_count = pd.api.types.is_integer_dtype(table[name])
                table[name] = (table[name].astype("Int64") if is_count else table[name]).mask(rows)
    return table
