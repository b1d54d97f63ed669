"""Exact quantiles of more values than fit in memory.

A first pass counts values in narrow bands. Where the band that holds a quantile has different
values, a second pass counts each of those.
"""

from collections.abc import Collection
from fractions import Fraction

from trace_lib.history.coverage import TOLERANCE


def bands_sql(rows: str, keys: list[str], only_wanted: bool = False) -> str:
    """SQL that counts each `value` of some rows, and those that are lower bounds, `so_far`."""
    place = f"hash({', '.join(['cell_label()', *keys, 'band'])})"
    wanted = f"AND {place} IN (SELECT place FROM wanted)" * only_wanted
    # A band is a few percent wide. Square roots, unlike logarithms, round alike everywhere.
    return f"""
        SELECT {"".join(f"{key}, " for key in keys)} {place} AS place, min(value) AS low,
            max(value) AS high, count(*) AS n, count_if(so_far)::BIGINT AS so_far
        FROM (SELECT *, floor(256 * sign(value) * sqrt(sqrt(sqrt(abs(value))))) AS band FROM {rows})
        WHERE value IS NOT NULL {wanted}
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
    level = Fraction(q).limit_denominator(10**9)  # 0.95 as 19/20, not a little less
    rank = f"({level.numerator} * total + {level.denominator - 1}) // {level.denominator}"
    return f"greatest(1, {rank}) BETWEEN rank - n + 1 AND rank"
