"""Exact quantiles. Where all values fit in memory, the buckets return them.

Otherwise a first pass counts the values in narrow bands. Where the band that holds a quantile has
different values, a second pass counts each of those.
"""

from collections.abc import Collection
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_lib.history.cells import StoredCell
from trace_lib.history.coverage import TOLERANCE

# DuckDB would rank NaN above all numbers.
IS_RANKED = """if(reason = 0 AND isnan({0}),
    error('a value to rank is 0 / 0. Keep out the zeros, as in memory / nullif(cpu, 0)'),
    reason = 0 AND {0} IS NOT NULL)"""
# The values of so many events take up to 130 MB, which is if each attempt has two.
_MOST_EVENTS_LISTED = 2**25


def values_fit(cells: list[StoredCell]) -> bool:
    tables = (cell.record.tables[name] for cell in cells for name in cell.record.tables)
    return sum(table.rows for table in tables) <= _MOST_EVENTS_LISTED


def of_lists(lists: pa.Table, group: NDArray[np.int64], levels: Collection[float]) -> pa.Table:
    """Each `row`'s quantiles q0, q1 and so on. `group` has the row that each of the lists is of.

    They are lists of `value`s, and perhaps of those among them that are only `so_far`.
    """
    values, edges = _sorted_by_group(lists["value"], group)
    rows = np.flatnonzero(np.diff(edges))
    counts = np.diff(edges)[rows]
    ranks = [-(-q.numerator * counts // q.denominator) for q in map(_as_fraction, levels)]
    picked = values[edges[rows] + np.maximum(ranks, 1) - 1]
    unknown = np.zeros(picked.shape, bool)
    if "so_far" in lists.column_names:
        bounds, bound_edges = _sorted_by_group(lists["so_far"], group)
        for place in np.flatnonzero(np.diff(bound_edges)[rows]):
            row, found = rows[place], picked[:, place]
            _, ties = _rank_and_ties(values[edges[row] : edges[row + 1]], found)
            rank, own = _rank_and_ties(bounds[bound_edges[row] : bound_edges[row + 1]], found)
            unknown[:, place] = (own == ties) | (rank > TOLERANCE * counts[place])
    kind = lists["value"].type.value_type
    columns = {f"q{n}": pa.array(picked[n], kind, unknown[n]) for n in range(len(levels))}
    return pa.table({"row": rows, **columns})


def _sorted_by_group(
    lists: pa.ChunkedArray, group: NDArray[np.int64]
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The values by group and then by size, and the edges of the groups."""
    lengths = pc.list_value_length(lists).to_numpy()
    parts = np.split(pc.list_flatten(lists).to_numpy(), lengths.cumsum())
    values = np.concatenate([parts[-1], *(parts[place] for place in np.argsort(group))])
    edges = np.append(0, np.bincount(group, lengths).cumsum()).astype(np.int64)
    for first, stop in pairwise(edges):
        values[first:stop].sort()
    return values, edges


def _rank_and_ties(ordered: NDArray[Any], values: NDArray[Any]) -> tuple[Any, Any]:
    rank = ordered.searchsorted(values, "right")
    return rank, rank - ordered.searchsorted(values)


def _as_fraction(q: float) -> Fraction:
    return Fraction(q).limit_denominator(10**9)  # 0.95 as 19/20, not a little less


def bands_sql(rows: str, keys: list[str], only_wanted: bool = False) -> str:
    """SQL that counts each `value` of some rows, and those that are lower bounds, `so_far`."""
    place = f"hash({', '.join(['cell_label()', *keys, 'band'])})"
    wanted = f"WHERE {place} IN (SELECT place FROM wanted)" * only_wanted
    # A band is a few percent wide. Square roots, unlike logarithms, round alike everywhere.
    return f"""
        SELECT {"".join(f"{key}, " for key in keys)} {place} AS place, min(value) AS low,
            max(value) AS high, count(*) AS n, count_if(so_far)::BIGINT AS so_far
        FROM (SELECT *, floor(256 * sign(value) * sqrt(sqrt(sqrt(abs(value))))) AS band FROM {rows})
        {wanted}
        GROUP BY {", ".join([*keys, "band", *["value"] * only_wanted])}"""


def merged_sql(parts: str, exact: bool = False) -> str:
    """SQL that adds up such counts."""
    return f"""
        SELECT * REPLACE ({"" if exact else "min(low) AS low, max(high) AS high,"}
            sum(n)::BIGINT AS n, sum(so_far)::BIGINT AS so_far)
        FROM {parts} GROUP BY ALL"""


def unsettled_sql(bands: str, keys: list[str], levels: Collection[float]) -> str:
    """SQL for the `place` of each band that holds a quantile among different values."""
    holds = " OR ".join(map(_holds, levels))
    return f"SELECT place FROM {_ranked(bands, keys)} WHERE low < high AND ({holds})"


def picked_sql(bands: str, keys: list[str], levels: Collection[float]) -> str:
    """SQL for each group's quantiles q0, q1 and so on, from bands that settle them."""
    is_known = f"so_far < n AND so_far_below <= {TOLERANCE} * total"
    picks = (f"min(low) FILTER ({_holds(q)} AND {is_known}) AS q{n}" for n, q in enumerate(levels))
    return f"SELECT {', '.join(['cell', *keys, *picks])} FROM {_ranked(bands, keys)} GROUP BY ALL"


def _ranked(bands: str, keys: list[str]) -> str:
    group = f"PARTITION BY {', '.join(['cell', *keys])}"
    return f"""(
        SELECT *, sum(n) OVER ({group}) AS total, sum(n) OVER rising AS rank,
            sum(so_far) OVER rising AS so_far_below
        FROM ({bands}) WINDOW rising AS ({group} ORDER BY low ROWS UNBOUNDED PRECEDING))"""


def _holds(q: float) -> str:
    level = _as_fraction(q)
    rank = f"({level.numerator} * total + {level.denominator - 1}) // {level.denominator}"
    return f"greatest(1, {rank}) BETWEEN rank - n + 1 AND rank"
