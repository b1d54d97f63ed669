"""Exact quantiles. Where all values fit in memory, the buckets return them.

Otherwise a first pass counts the values in narrow bands. Where the band that holds a quantile has
different values, a second pass counts each of those.
"""

from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_lib.formats.schema import TOLERANCE
from trace_lib.query.rows import Rows

# It sorts what the buckets returned by the `row` of the table, which it adds.
Locate = Callable[[pa.Table], pa.Table]

# The values of so many events take up to 130 MB, which is if each attempt has two.
_MOST_EVENTS_LISTED = 2**25
# DuckDB would rank NaN above all numbers.
_IS_RANKED = """if(reason = 0 AND isnan({0}),
    error('a value to rank is 0 / 0. Keep out the zeros, as in memory / nullif(cpu, 0)'),
    reason = 0 AND {0} IS NOT NULL)"""
_MERGE_BANDS = """
    SELECT * REPLACE (min(low) AS low, max(high) AS high, sum(n)::BIGINT AS n,
        sum(bounds)::BIGINT AS bounds)
    FROM parts GROUP BY ALL"""


class Ranking:
    """The SQL `value` of some rows within each group of `keys`. It is a lower bound if `so_far`."""

    def __init__(self, rows: Rows, keys: list[str], value: str, so_far: str) -> None:
        self._rows, self._value, self._so_far = rows, value, so_far
        self._keys = "".join(f"{key}, " for key in keys)
        tables = (table for cell in rows.scope.stored for table in cell.record.tables.values())
        self._is_listed = sum(t.rows for t in tables) <= _MOST_EVENTS_LISTED and not rows.whole_cell
        asked = [self._lists_sql()] if self._is_listed else [self._bands_sql(), _MERGE_BANDS]
        self._part = rows.part(*asked)

    def quantiles(self, levels: list[float], locate: Locate) -> list[pd.Series]:
        """For each level, the quantile of each row of the table that has one."""
        part = locate(self._rows.parts[self._part])
        if self._is_listed:
            return _of_lists(part, levels)
        found = _bands_at(part, levels)
        wanted = pd.concat(bands["band"][bands["low"] < bands["high"]] for bands in found)
        if len(wanted):
            work = {"split": self._bands_sql(of_wanted=True)}, {"split": _MERGE_BANDS}
            split = locate(self._rows.run(*work, wanted=pa.table({"band": wanted}))["split"])
            parts = [part.filter(~np.isin(part["band"], wanted)), split]
            found = _bands_at(pa.concat_tables(parts, promote_options="permissive"), levels)
        return [bands["low"][bands["is_known"]] for bands in found]

    def _lists_sql(self) -> str:
        """HAVING keeps an empty bucket from giving a row."""
        values = self._rows.aggregate(f"list({{0}}) FILTER ({_IS_RANKED})", self._value)
        bounds = "list({0}) FILTER ({0} IS NOT NULL AND {1})"
        return f"""
            SELECT {self._keys} flatten(list({values})) AS values,
                flatten(list({self._rows.aggregate(bounds, self._value, self._so_far)})) AS bounds
            FROM _sums WHERE reason = 0 GROUP BY ALL HAVING count(*)"""

    def _bands_sql(self, of_wanted: bool = False) -> str:
        """Counts for each `band`, or for each `exact` value of those that are `wanted`."""
        value, so_far = map(self._rows.column, [self._value, self._so_far])
        # A band is a few percent wide. Square roots, unlike logarithms, round alike everywhere.
        step = f"floor(256 * sign({value}) * sqrt(sqrt(sqrt(abs({value})))))"
        return f"""
            SELECT {self._keys} hash(cell_label(), {self._keys} {step}) AS band,
                if({of_wanted}, {value}, 0) AS exact, min({value}) AS low, max({value}) AS high,
                count(*) AS n, count_if({so_far})::BIGINT AS bounds
            FROM _rows WHERE {_IS_RANKED.format(value)} {"AND band IN (FROM wanted)" * of_wanted}
            GROUP BY ALL"""


def _rank(level: float, count: Any) -> Any:
    q = Fraction(level).limit_denominator(10**9)  # 0.95 as 19/20, not a little less
    return np.maximum(-(-q.numerator * count // q.denominator), 1)


def _bands_at(parts: pa.Table, levels: list[float]) -> list[pd.DataFrame]:
    """For each level, the band of each row that holds it, and whether its value `is_known`."""
    totals = {"low": "min", "high": "max", "n": "sum", "bounds": "sum"}
    bands = parts.to_pandas().groupby(["row", "band", "exact"]).agg(totals).reset_index("band")
    bands = bands.droplevel("exact").sort_values("low")
    of_rows = bands.groupby("row")
    count, rank = of_rows["n"].transform("sum"), of_rows["n"].cumsum()
    has_few_bounds = of_rows["bounds"].cumsum() <= TOLERANCE * count
    bands["is_known"] = has_few_bounds & (bands["bounds"] < bands["n"])
    return [bands[rank >= _rank(level, count)].groupby("row").head(1) for level in levels]


def _of_lists(lists: pa.Table, levels: list[float]) -> list[pd.Series]:
    (values, edges), (bounds, bound_edges) = (_sorted(lists, name) for name in ("values", "bounds"))
    rows = np.flatnonzero(np.diff(edges))
    counts = np.diff(edges)[rows]
    picked = values[[edges[rows] + _rank(level, counts) - 1 for level in levels]]
    known = np.ones(picked.shape, bool)
    for place in np.flatnonzero(np.diff(bound_edges)[rows]):
        row, found = rows[place], picked[:, place]
        _, ties = _rank_and_ties(values[edges[row] : edges[row + 1]], found)
        rank, own = _rank_and_ties(bounds[bound_edges[row] : bound_edges[row + 1]], found)
        known[:, place] = (own < ties) & (rank <= TOLERANCE * counts[place])
    return [pd.Series(own, rows)[is_known] for own, is_known in zip(picked, known, strict=True)]


def _sorted(lists: pa.Table, column: str) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The values by row and then by size, and the edges of the rows."""
    values = np.require(pc.list_flatten(lists[column]).to_numpy(), requirements="W")
    lengths = np.bincount(lists["row"], pc.list_value_length(lists[column]))
    edges = np.append(0, lengths.cumsum()).astype(np.int64)
    for first, stop in pairwise(edges):
        values[first:stop].sort()
    return values, edges


def _rank_and_ties(ordered: NDArray[Any], values: NDArray[Any]) -> tuple[Any, Any]:
    rank = ordered.searchsorted(values, "right")
    return rank, rank - ordered.searchsorted(values)
