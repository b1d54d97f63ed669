"""What a table's rows are grouped by: a value as it is, or the bin that it falls in."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import pandas as pd

from trace_lib.errors import InputError
from trace_lib.formats.schema import TIERS
from trace_lib.store.database import identifier

By = str | Iterable[str] | None
Bins = Iterable[float] | None

# What stands in for the tier in a job log, in order of preference.
LIKE_TIERS = ("partition", "queue", "vc", "qos")
MAX_EDGES = 200


@dataclass(frozen=True)
class Key:
    """Rows grouped by the SQL `value`, or else by the `column` itself. With `edges`, by bins.

    A bin holds its lower edge and not its upper. The first reaches down to 0 and the last has no
    end, so no row is lost. Rows without a value form a group of their own.
    """

    column: str
    value: str = ""
    edges: Sequence[float] = ()

    @property
    def value_sql(self) -> str:
        return self.value or identifier(self.column)

    @property
    def named_sql(self) -> str:
        """The value under the column's name, for a table that selects its own rows."""
        return f"{self.value_sql} AS {identifier(self.column)}"

    @property
    def columns(self) -> list[str]:
        """The columns of the table that name a group."""
        return [f"{self.column}_from", f"{self.column}_to"] if self.edges else [self.column]

    def with_bins(self, bins: Bins) -> "Key":
        """With the user's edges, if there are any."""
        return replace(self, edges=checked_edges(bins) or self.edges)

    def group_sql(self, value: str) -> str:
        """The group of a row, from the name of its value. A bin is sought among eight at a time."""
        tests = [f"WHEN {value} < {bound} THEN" for bound in self._bounds]
        cases = [f"{test} {number}" for number, test in enumerate(tests)]
        eights = (
            f"{tests[first : first + 8][-1]} CASE {' '.join(cases[first : first + 8])} END"
            for first in range(0, len(tests), 8)
        )
        return f"CASE {' '.join(eights)} END" if self.edges else value

    def columns_sql(self, group: str) -> str:
        bounds = f"[{', '.join(self._bounds)}]"
        values = [f"{bounds}[{group}]", f"{bounds}[{group} + 1]"] if self.edges else [group]
        return ", ".join(
            f"{v} AS {identifier(c)}" for v, c in zip(values, self.columns, strict=True)
        )

    def order_sql(self, group: str) -> str:
        rank = (
            f"list_position({list(TIERS)}, {group}) NULLS LAST, " if self.column == "tier" else ""
        )
        return f"{rank}{group} NULLS LAST"

    @property
    def _bounds(self) -> list[str]:
        return [f"'{float(edge)!r}'::DOUBLE" for edge in sorted({0, *self.edges, math.inf})]


def columns_of(keys: Iterable[Key]) -> list[str]:
    """The columns that name a row of a table with these keys."""
    return ["cell", *(column for key in keys for column in key.columns)]


def with_first(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """The table with these columns in front of its others."""
    return table[list(dict.fromkeys([*columns, *table]))]


def names_in(by: By) -> list[str]:
    """The names in `by`: a list, or text with commas."""
    if by is not None and not isinstance(by, Iterable):
        raise InputError(f"by is a name or a list of names, not {by!r}.")
    texts = [by] if isinstance(by, str) else [] if by is None else map(str, by)
    return list(dict.fromkeys(filter(None, (n.strip() for t in texts for n in t.split(",")))))


def checked_edges(bins: Bins) -> list[float]:
    try:
        if isinstance(bins, str):
            raise TypeError
        edges = [] if bins is None else [float(edge) for edge in bins]
    except (TypeError, ValueError):
        raise InputError(f"bins must be a list of numbers, not {bins!r:.60}.") from None
    if len(edges) > MAX_EDGES:
        raise InputError(f"bins has {len(edges):,} edges, and the limit is {MAX_EDGES}.")
    if edges and not (edges[0] >= 0 and all(a < b for a, b in pairwise(edges))):
        raise InputError(f"Bin edges must rise from 0 or more, unlike {edges!r:.80}.")
    return edges
