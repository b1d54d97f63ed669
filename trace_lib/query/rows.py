"""A question's rows as each bucket holds them: keys, values, and their sums within each job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from trace_lib.query.buckets import BucketQueries
from trace_lib.query.grouping import Key
from trace_lib.query.scope import Scope


@dataclass
class Rows:
    """Queries read them as `_rows`, whose columns no name of a user's can collide with.

    The keys are k0, k1 and so on, and the `unit` is `job`. A row's `reason` is the place of the
    first condition in `left_out` that it meets, or else 0. One pass over the rows gives `_sums`,
    which has a row for all that agree in those columns.
    """

    scope: Scope
    sql: str
    keys: Sequence[Key]
    left_out: Mapping[str, str]
    unit: str
    whole_cell: bool
    _values: dict[str, str] = field(default_factory=dict)
    _aggregates: dict[str, str] = field(default_factory=dict)
    _queries: dict[str, str] = field(default_factory=dict)
    _merges: dict[str, str] = field(default_factory=dict)

    def column(self, value: str) -> str:
        """The name of the column of `_rows` that has this SQL value from now on."""
        return self._values.setdefault(value, f"v{len(self._values)}")

    def aggregate(self, template: str, *values: str) -> str:
        """The same for `_sums`, and an SQL aggregate with a {} for each of some values."""
        aggregate = template.format(*map(self.column, values))
        return self._aggregates.setdefault(aggregate, f"a{len(self._aggregates)}")

    def part(self, query: str, merge: str = "") -> str:
        """The same for `parts`, and a query on each bucket. `merge` is as for `Scope.run`."""
        name = f"part{len(self._queries)}"
        self._queries[name], self._merges[name] = query, merge
        return name

    @cached_property
    def parts(self) -> dict[str, pa.Table]:
        """The results of all those queries, from one pass."""
        return self.run(self._queries, self._merges)

    def run(
        self, queries: Mapping[str, str], merges: Mapping[str, str], **inputs: pa.Table
    ) -> dict[str, pa.Table]:
        reasons = (f"WHEN {why}\n THEN {n}" for n, why in enumerate(self.left_out.values(), 1))
        columns = {
            **{f"k{number}": key.value_sql for number, key in enumerate(self.keys)},
            **{name: value for value, name in self._values.items()},
            "job": self.unit,
            "reason": f"CASE WHEN false THEN 0 {' '.join(reasons)} ELSE 0 END::TINYINT",
        }
        groups = {f"k{n}": key.group_sql(f"_k{n}") for n, key in enumerate(self.keys)}
        outer = ", ".join(f"{groups.get(name, f'_{name}')} AS {name}" for name in columns)
        inner = ", ".join(f"({value}\n) AS _{name}" for name, value in columns.items())
        group = ", ".join(["reason", *groups, "job"])
        sums = ", ".join(f"{aggregate} AS {name}" for aggregate, name in self._aggregates.items())
        steps = {
            "_rows": f"SELECT {outer} FROM (SELECT {inner} FROM ({self.sql}\n))",
            "_sums": f"SELECT {group}, {sums} FROM _rows GROUP BY {group}",
        }
        return self.scope.run(BucketQueries(queries, steps, inputs, self.whole_cell), merges)
