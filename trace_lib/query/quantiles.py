"""Exact quantiles of more values than fit in memory.

A first pass counts values in narrow bands. A second one counts each value, but only in the bands
that hold a quantile.
"""

from fractions import Fraction

import pyarrow as pa

from trace_lib.history.views import tables_behind, views_read_by
from trace_lib.query.buckets import BucketQueries, open_parts
from trace_lib.query.scope import Scope

_MERGE = "SELECT * REPLACE (sum(n)::BIGINT AS n) FROM parts GROUP BY ALL"


def quantiles(scope: Scope, rows: str, keys: list[str], levels: list[float]) -> pa.Table:
    """Per cell and `keys`, the quantiles of the column `value` of `rows`, as q0, q1 and so on."""
    place = f"hash({', '.join(['cell_label()', *keys, 'band'])})"

    def ranked(exact: str, **inputs: pa.Table) -> pa.Table:
        # A band is a few percent wide. Square roots, unlike logarithms, round alike everywhere.
        counts = f"""
            SELECT {"".join(f"{key}, " for key in keys)} band, {place} AS place,
                if({exact}, value, NULL) AS value, count(*) AS n
            FROM (
                SELECT *, floor(256 * sign(value) * sqrt(sqrt(sqrt(abs(value))))) AS band
                FROM ({rows}) WHERE value IS NOT NULL
            )
            GROUP BY ALL"""
        parts = scope.run(BucketQueries({"parts": counts}, inputs=inputs), {"parts": _MERGE})
        with open_parts(parts) as connection:
            return connection.sql(_nearest_ranks(["cell", *keys], levels)).to_arrow_table()

    tables = tables_behind(views_read_by(rows))
    if not any(cell.depth(tables) for cell in scope.cells):
        return ranked("true")  # cells of one bucket need no first pass
    first = ranked("false")
    places = [chunk for n in range(len(levels)) for chunk in first[f"place{n}"].chunks]
    bands = pa.table({"wanted": pa.chunked_array(places, pa.uint64())})
    return ranked(f"{place} IN (SELECT wanted FROM bands)", bands=bands)


def _nearest_ranks(keys: list[str], levels: list[float]) -> str:
    picks = []
    for number, level in enumerate(levels):
        q = Fraction(level).limit_denominator(10**9)  # 0.95 as 19/20, not a little less
        reached = f"FILTER ({q.denominator} * rank >= {q.numerator} * total)"
        picks.append(f"arg_min_null(value, rank) {reached} AS q{number}")
        picks.append(f"arg_min(place, rank) {reached} AS place{number}")
    group = ", ".join(keys)
    return f"""
        SELECT {group}, {", ".join(picks)}
        FROM (
            SELECT *, sum(n) OVER (PARTITION BY {group}) AS total, sum(n) OVER (
                PARTITION BY {group} ORDER BY band, value ROWS UNBOUNDED PRECEDING) AS rank
            FROM parts
        )
        GROUP BY {group}"""
