"""From rows to a table: sums per job in each bucket, then totals per group, then the measures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trace_lib.history.runs import changes
from trace_lib.query import quantiles
from trace_lib.query.buckets import EXACT_ONE, BucketQueries, open_parts
from trace_lib.query.grouping import Key, columns_of
from trace_lib.query.intervals import ratio
from trace_lib.query.measures import (
    Count,
    Distinct,
    LargestJob,
    Measure,
    Quantile,
    Sums,
    Term,
    Units,
)
from trace_lib.query.scope import Scope

_OF_A_JOB = {
    "count": "count({})",
    "any": "least(count({}), 1)",
    "distinct": "count(DISTINCT {})",
    "sum": "exact_sum({})",
}


@dataclass
class Aggregation:
    """The work behind a `Question`, which describes the fields.

    Inside the SQL, the keys are k0, k1 and so on, and the values are v0, v1 and so on, so that no
    name of a user's can collide with another. A row's `reason` is the place of the first condition
    in `left_out` that it meets, or else 0.
    """

    scope: Scope
    rows: str
    by: Sequence[Key]
    split: Sequence[Key]
    measures: Mapping[str, Measure]
    left_out: Mapping[str, str]
    unit: str
    whole_cell: bool

    def __post_init__(self) -> None:
        self._keys = {f"k{number}": key for number, key in enumerate([*self.by, *self.split])}
        measures = [Count(), *self.measures.values()]
        terms = dict.fromkeys(term for measure in measures for term in measure.terms)
        self._names = {term: f"t{number}" for number, term in enumerate(terms)}
        self._resampled = [*dict.fromkeys(t for m in measures for t in m.terms[: m.resampled])]
        self._ranked = {self._names[m.terms[0]] for m in measures if isinstance(m, LargestJob)}
        self._distinct = {n: m.sql for n, m in self.measures.items() if isinstance(m, Distinct)}
        self._quantiles = {n: m for n, m in self.measures.items() if isinstance(m, Quantile)}
        self._banded = [*dict.fromkeys((m.sql, m.so_far) for m in self._quantiles.values())]
        values = [term.value for term in terms]
        values += [*self._distinct.values(), *(sql for pair in self._banded for sql in pair)]
        values += ['"user"'] * (self.scope.resample == "user" and self.unit == "job")
        self._values = {sql: f"v{number}" for number, sql in enumerate(dict.fromkeys(values))}

    def result(self) -> tuple[pd.DataFrame, Sums, dict[str, dict[str, int]]]:
        """The table's rows, their sums, and for each reason the number left out of each cell."""
        with open_parts(self._run(*self._first_pass())) as self._database:
            table = self._add_up()
            totals = self._per_group(self._as_numbers(self._names)).to_numpy(float).T
            of_term = dict(zip(self._names, totals, strict=True))
            sums = Sums(self._starts(table), of_term, self.scope.tolerance)
            unsummed = self._distinct_counts() | self._exact_quantiles()
            units = self._units(len(table))
            columns: dict[str, Any] = {}
            for name, measure in self.measures.items():
                if isinstance(measure, LargestJob):
                    columns |= self._largest(name, measure, sums)
                else:
                    columns[name] = unsummed[name] if name in unsummed else measure.evaluate(sums)
                if units and measure.resampled:
                    ends = np.where(np.isnan(columns[name]), np.nan, measure.interval(sums, units))
                    columns[f"{name}_low"], columns[f"{name}_high"] = ends
            of_cells = {}
            for reason, name in enumerate(self.left_out, 1):
                columns[name], of_cells[name] = self._count_left_out(reason)
            return pd.concat([table, pd.DataFrame(columns)], axis=1), sums, of_cells

    def _run(self, queries: dict[str, str], merges: dict[str, str], **inputs: pa.Table) -> Any:
        """Run queries on each bucket's `_rows`: their keys, `reason`, `job` and values."""
        reasons = (f"WHEN {why}\n THEN {n}" for n, why in enumerate(self.left_out.values(), 1))
        columns = {name: key.value_sql for name, key in self._keys.items()}
        columns |= {name: sql for sql, name in self._values.items()}
        columns |= {
            "job": self.unit,
            "reason": f"CASE WHEN false THEN 0 {' '.join(reasons)} ELSE 0 END",
        }
        groups = {name: key.group_sql(f"_{name}") for name, key in self._keys.items()}
        # What is left out is only counted: a value such as an endless wait could overflow a sum.
        summed = (self._values[term.value] for term in self._names if term.kind == "sum")
        groups |= {name: f"if(_reason = 0, _{name}, NULL)" for name in summed if self.left_out}
        outer = ", ".join(f"{groups.get(name, f'_{name}')} AS {name}" for name in columns)
        inner = ", ".join(f"({sql}\n) AS _{name}" for name, sql in columns.items())
        setup = f"CREATE VIEW _rows AS SELECT {outer} FROM (SELECT {inner} FROM ({self.rows}\n))"
        return self.scope.run(BucketQueries(queries, setup, inputs, self.whole_cell), merges)

    def _first_pass(self) -> tuple[dict[str, str], dict[str, str]]:
        """The queries on each bucket, and the SQL that shortens the results of many."""
        group = ", ".join(["reason", *self._keys])
        sums = [
            f"{_OF_A_JOB[t.kind].format(self._values[t.value])} AS {n}"
            for t, n in self._names.items()
        ]
        user = self._values.get('"user"') if self.scope.resample == "user" else None
        unit = f"md5_number_lower(concat(min({user})))" if user else "job_hash(job)"
        per_job = f"""(
            SELECT {group}, job, {unit} AS unit, {", ".join(sums)}
            FROM _rows GROUP BY {group}, job)"""
        largest = "".join(
            f", {{'less': -{n}::DOUBLE, 'job': job::TEXT}} AS largest_{n}"
            for n in sorted(self._ranked)
        )
        marked = f"(SELECT *, typeof(job) = 'VARCHAR' AS is_text {largest} FROM {per_job})"
        queries, merges = {"sums": self._merge(marked, "reason")}, {"sums": self._merge("parts")}
        if self.scope.ci and self._resampled:
            queries["units"] = f"""
                SELECT {group}, unit, job_hash(job) AS hash, {self._as_numbers(self._resampled)}
                FROM {per_job} WHERE reason = 0"""
        for number, value in enumerate(self._distinct.values()):
            queries[f"distinct{number}"] = f"SELECT DISTINCT * FROM {self._kept(value)}"
            merges[f"distinct{number}"] = "SELECT DISTINCT * FROM parts"
        for number, banded in enumerate(self._banded):
            queries[f"bands{number}"] = quantiles.bands_sql(self._kept(*banded), [*self._keys])
            merges[f"bands{number}"] = quantiles.merged_sql("parts")
        return queries, merges

    def _kept(self, value: str, so_far: str = "") -> str:
        columns = [*self._keys, f"{self._values[value]} AS value"]
        columns += [f"{self._values[so_far]} AS so_far"] if so_far else []
        return f"(SELECT {', '.join(columns)} FROM _rows WHERE reason = 0)"

    def _merge(self, parts: str, beside_keys: str = "cell, reason") -> str:
        """SQL that adds up rows of `parts`. Of equally large jobs, the first id wins."""
        group = ", ".join([beside_keys, *self._keys])
        columns = [f"coalesce(sum({n}), 0)::DECIMAL(38, 0) AS {n}" for n in self._names.values()]
        columns += [f"min(largest_{name}) AS largest_{name}" for name in sorted(self._ranked)]
        return f"""
            SELECT {group}, bool_or(is_text) AS is_text, {", ".join(columns)}
            FROM {parts} GROUP BY {group}"""

    def _as_numbers(self, terms: Iterable[Term]) -> str:
        ones = {self._names[term]: _one(term) for term in terms}
        return ", ".join(f"coalesce({n}, 0)::HUGEINT::DOUBLE / {ones[n]} AS {n}" for n in ones)

    def _add_up(self) -> pd.DataFrame:
        """Make `totals`, and `groups`, which are the table's rows. Gives what names each."""
        order = ["cell", *(key.order_sql(name) for name, key in self._keys.items())]
        self._database.execute(f"""
            CREATE TABLE totals AS {self._merge("sums")};
            CREATE TABLE groups AS
                SELECT row_number() OVER (ORDER BY {", ".join(order)}) - 1 AS row, *
                FROM totals WHERE reason = 0""")
        names = [key.columns_sql(name) for name, key in self._keys.items()]
        return self._per_group(", ".join(["cell", *names]))

    def _per_group(self, columns: str, join: str = "") -> pd.DataFrame:
        return self._database.execute(f"SELECT {columns} FROM groups {join} ORDER BY row").df()

    def _starts(self, table: pd.DataFrame) -> dict[str, Any]:
        """The first row of each cell, of each group, and of each value of a key within those."""
        levels = {"cell": [], "group": self.by}
        levels |= {key.column: [*self.by, *self.split[: n + 1]] for n, key in enumerate(self.split)}
        return {n: np.flatnonzero(~table.duplicated(columns_of(k))) for n, k in levels.items()}

    def _largest(self, name: str, measure: LargestJob, sums: Sums) -> dict[str, Any]:
        term = measure.terms[0]
        largest = f"largest_{self._names[term]}"
        found = self._per_group(f"""
            is_text, if({largest}.less < 0, {largest}.job, NULL) AS job,
            -{largest}.less / {_one(term)} AS size""")
        is_known = ~np.isnan(measure.of.evaluate(sums))
        jobs = found["job"].where(is_known)
        part = "largest_job_share" if name == "largest_job" else f"{name}_fraction"
        return {
            name: jobs if found["is_text"].any() else jobs.astype("string").astype("Int64"),
            part: ratio(found["size"].to_numpy(float, na_value=np.nan), sums[term] * is_known),
        }

    def _distinct_counts(self) -> dict[str, pd.Series]:
        columns = {}
        for number, name in enumerate(self._distinct):
            counts = _totalled("count(DISTINCT value)", f"distinct{number}", list(self._keys))
            columns[name] = self._per_group("n", counts)["n"]
        return columns

    def _exact_quantiles(self) -> dict[str, pd.Series]:
        """The quantiles of one value share their passes over the buckets."""
        columns, keys = {}, [*self._keys]
        for number, banded in enumerate(self._banded):
            own = {n: m.q for n, m in self._quantiles.items() if (m.sql, m.so_far) == banded}
            bands = quantiles.merged_sql(f"bands{number}")
            wanted = self._database.sql(quantiles.unsettled_sql(bands, keys, own.values()))
            if len(places := wanted.to_arrow_table()):
                query = quantiles.bands_sql(self._kept(*banded), keys, only_wanted=True)
                merge = quantiles.merged_sql("parts", exact=True)
                parts = self._run({"exact": query}, {"exact": merge}, wanted=places)
                self._database.register("exact", parts["exact"])
                bands = f"""FROM ({bands}) ANTI JOIN exact USING (place)
                    UNION ALL {quantiles.merged_sql("exact", exact=True)}"""
            picked = quantiles.picked_sql(bands, keys, own.values())
            found = self._per_group("other.*", f"LEFT {_join(f'({picked})', keys)}")
            columns |= {name: found[f"q{place}"] for place, name in enumerate(own)}
        return columns

    def _units(self, rows: int) -> Units | None:
        """A user's jobs are added up in the order of their hashes, which fixes every sum."""
        if not (self.scope.ci and self._resampled):
            return None
        names = {term: self._names[term] for term in self._resampled}
        found = self._database.execute(f"""
            SELECT row, unit, {", ".join(f"other.{name}" for name in names.values())}
            FROM groups {_join("units", self._keys)} ORDER BY row, unit, hash""").fetchnumpy()
        row, unit = np.asarray(found["row"]), np.asarray(found["unit"])
        firsts = np.flatnonzero(changes(row) | changes(unit))
        values = {term: np.add.reduceat(found.pop(name), firsts) for term, name in names.items()}
        return Units(row[firsts], unit[firsts], values, rows, self.scope.ci, self.scope.seed)

    def _count_left_out(self, reason: int) -> tuple[pd.Series, dict[str, int]]:
        """The rows left out for one reason: of each row's whole group, and of each cell."""
        rows = f"totals WHERE reason = {reason}"
        counts = _totalled("sum(t0)::BIGINT", rows, list(self._keys)[: len(self.by)])
        of_cells = self._database.sql(f"SELECT cell, sum(t0)::BIGINT FROM {rows} GROUP BY cell")
        of_groups = self._per_group("coalesce(n, 0) AS n", counts)["n"]
        return of_groups, dict(sorted(of_cells.fetchall()))


def _one(term: Term) -> int:
    return EXACT_ONE if term.kind == "sum" else 1


def _join(other: str, keys: Iterable[str]) -> str:
    """SQL that joins `groups` to the rows of `other` that have their cell and these keys."""
    same = (f"groups.{key} IS NOT DISTINCT FROM other.{key}" for key in ["cell", *keys])
    return f"JOIN {other} AS other ON {' AND '.join(same)}"


def _totalled(aggregate: str, rows: str, keys: list[str]) -> str:
    """SQL that joins `groups` to an aggregate `n` of the rows that have their cell and keys."""
    totals = f"(SELECT {', '.join(['cell', *keys])}, {aggregate} AS n FROM {rows} GROUP BY ALL)"
    return f"LEFT {_join(totals, keys)}"
