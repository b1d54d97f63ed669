"""What a table's rows are grouped by: a value as it is, or the bin that it falls in."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from trace_lib.query.options import Bins, checked_edges
from trace_lib.store.database import identifier

# What stands in for the tier in a job log, in order of preference.
LIKE_TIERS = ("partition", "queue", "vc", "qos")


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
        """The group of a row, from the name of its value."""
        if not self.edges:
            return value
        cases = (f"WHEN {value} < {bound} THEN {n}" for n, bound in enumerate(self._bounds))
        return f"CASE {' '.join(cases)} END"

    def columns_sql(self, group: str) -> str:
        bounds = f"[{', '.join(self._bounds)}]"
        values = [f"{bounds}[{group}]", f"{bounds}[{group} + 1]"] if self.edges else [group]
        return ", ".join(
            f"{v} AS {identifier(c)}" for v, c in zip(values, self.columns, strict=True)
        )

    def order_sql(self, group: str) -> str:
        rank = f"tier_rank({group}) NULLS LAST, " if self.column == "tier" else ""
        return f"{rank}{group} NULLS LAST"

    @property
    def _bounds(self) -> list[str]:
        return [f"'{float(edge)!r}'::DOUBLE" for edge in sorted({0, *self.edges, math.inf})]


def columns_of(keys: Iterable[Key]) -> list[str]:
    """The columns that name a row of a table with these keys."""
    return ["cell", *(column for key in keys for column in key.columns)]
