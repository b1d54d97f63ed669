"""From rows to a table: sums per job in each bucket, then totals per group, then the measures."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trace_lib.query import intervals
from trace_lib.query.buckets import EXACT_ONE, BucketQueries, open_parts
from trace_lib.query.grouping import Key, columns_of
from trace_lib.query.measures import (
    Count,
    Distinct,
    LargestJob,
    Measure,
    Quantile,
    Sums,
    Term,
    ratio,
)
from trace_lib.query.quantiles import quantiles
from trace_lib.query.scope import Scope

# What is left out is only counted: its values, such as an endless wait, could overflow a sum.
_OF_A_JOB = {
    "count": "count({})",
    "any": "least(count({}), 1)",
    "distinct": "count(DISTINCT {})",
    "sum": "exact_sum(if(reason = 0, {}, NULL)::DOUBLE)",
}


@dataclass
class Aggregation:
    """The work behind a `Table`, which describes the fields.

    Inside the SQL, the keys are k0, k1 and so on, and the terms are t0, t1 and so on, so that no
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

    def __post_init__(self) -> None:
        self._keys = {f"k{number}": key for number, key in enumerate([*self.by, *self.split])}
        measures = self.measures.values()
        self._names = {term: f"t{n}" for n, term in enumerate(_terms_of([Count(), *measures]))}
        self._resampled = _terms_of(m for m in measures if m.has_interval and self.scope.ci)
        self._ranked = _terms_of(m for m in measures if isinstance(m, LargestJob))

    def result(self) -> tuple[pd.DataFrame, dict[str, dict[str, int]]]:
        """The rows of the table, and for each reason the number left out of each cell."""
        with open_parts(self._sums_per_bucket()) as self._database:
            table = self._add_up()
            totals = self._per_group(self._as_numbers(self._names))
            values = totals.to_numpy(float, na_value=np.nan).T[..., None]
            sums = Sums(self._starts(table), dict(zip(self._names, values, strict=True)))
            unsummed = self._distinct_counts() | self._quantiles()
            ends = self._intervals(sums, len(table)) if self._resampled else {}
            for name, measure in self.measures.items():
                if isinstance(measure, LargestJob):
                    columns = self._largest(name, measure.terms[0], sums)
                elif name in unsummed:
                    columns = {name: unsummed[name]}
                else:
                    columns = {name: measure.evaluate(sums)[:, 0], **ends.get(name, {})}
                for column, found in columns.items():
                    table[column] = found
            if "largest_job" in table:  # last, so that released columns keep their places
                table["largest_job"] = table.pop("largest_job")
            of_cells = {}
            for reason, name in enumerate(self.left_out, 1):
                table[name], of_cells[name] = self._count_left_out(reason)
            return table, of_cells

    # In the buckets.

    def _projected(self, **values: str) -> str:
        """SQL for the rows: their keys, their `reason`, and `values`."""
        reasons = (f"WHEN {why}\n THEN {n}" for n, why in enumerate(self.left_out.values(), 1))
        reason = f"CASE {' '.join(reasons)} ELSE 0 END" if self.left_out else "0"
        columns = {**{name: key.value_sql for name, key in self._keys.items()}, **values}
        inner = [f"{sql} AS _{name}" for name, sql in {**columns, "reason": reason}.items()]
        groups = {name: key.group_sql(f"_{name}") for name, key in self._keys.items()}
        outer = [f"{groups.get(name, f'_{name}')} AS {name}" for name in [*columns, "reason"]]
        return f"SELECT {', '.join(outer)} FROM (SELECT {', '.join(inner)} FROM ({self.rows}\n))"

    def _kept(self, value: str) -> str:
        return f"FROM ({self._projected(value=value)}) WHERE reason = 0"

    def _sums_per_bucket(self) -> dict[str, pa.Table]:
        group = ", ".join(["reason", *self._keys])
        values = {name: term.value for term, name in self._names.items()}
        sums = (f"{_OF_A_JOB[t.kind].format(name)} AS {name}" for t, name in self._names.items())
        setup = f"""
            CREATE TEMP TABLE per_job AS SELECT {group}, job, {", ".join(sums)}
            FROM ({self._projected(job=self.unit, **values)}) GROUP BY {group}, job"""
        largest = "".join(
            f", {{'less': -{name}::DOUBLE, 'job': job::TEXT}} AS largest_{name}"
            for name in map(self._names.get, self._ranked)
        )
        queries = {
            "parts": self._merge(f"(SELECT * {largest} FROM per_job)", "reason"),
            "id_types": "SELECT typeof(any_value(job)) AS id_type FROM (FROM per_job LIMIT 0)",
        }
        if self._resampled:
            queries["per_job"] = f"""
                SELECT {group}, job_hash(job) AS hash, {self._as_numbers(self._resampled)}
                FROM per_job WHERE reason = 0"""
        return self.scope.run(BucketQueries(queries, setup), {"parts": self._merge("parts")})

    def _merge(self, parts: str, beside_keys: str = "cell, reason") -> str:
        """SQL that adds up rows of `parts`. Of equally large jobs, the first id wins."""
        group = ", ".join([beside_keys, *self._keys])
        columns = [f"sum({name})::DECIMAL(38, 0) AS {name}" for name in self._names.values()]
        columns += [f"min(largest_{n}) AS largest_{n}" for n in map(self._names.get, self._ranked)]
        return f"SELECT {group}, {', '.join(columns)} FROM {parts} GROUP BY {group}"

    def _as_numbers(self, terms: Iterable[Term]) -> str:
        names = {term: self._names[term] for term in terms}
        return ", ".join(f"{n}::HUGEINT::DOUBLE / {_one(t)} AS {n}" for t, n in names.items())

    # On this machine.

    def _add_up(self) -> pd.DataFrame:
        """Make `totals`, and `groups`, which are the table's rows. Gives what names each."""
        order = ["cell", *(key.order_sql(name) for name, key in self._keys.items())]
        self._database.execute(f"""
            CREATE TABLE totals AS {self._merge("parts")};
            CREATE TABLE groups AS
                SELECT row_number() OVER (ORDER BY {", ".join(order)}) - 1 AS place, *
                FROM totals WHERE reason = 0""")
        names = [key.columns_sql(name) for name, key in self._keys.items()]
        return self._per_group(", ".join(["cell", *names]))

    def _per_group(self, columns: str, join: str = "") -> pd.DataFrame:
        return self._database.sql(f"SELECT {columns} FROM groups {join} ORDER BY place").df()

    def _starts(self, table: pd.DataFrame) -> dict[str, Any]:
        """The first row of each cell, of each group, and of each value of a key within those."""
        levels = {"cell": [], "group": self.by}
        levels |= {key.column: [*self.by, *self.split[: n + 1]] for n, key in enumerate(self.split)}
        return {n: np.flatnonzero(~table.duplicated(columns_of(k))) for n, k in levels.items()}

    def _largest(self, name: str, term: Term, sums: Sums) -> dict[str, Any]:
        is_text = ("VARCHAR",) in self._database.sql("SELECT id_type FROM id_types").fetchall()
        largest = f"largest_{self._names[term]}"
        found = self._per_group(f"""
            if({largest}.less < 0, {largest}.job, NULL)::{"TEXT" if is_text else "BIGINT"} AS job,
            -{largest}.less / {_one(term)} AS size""")
        part = "largest_job_share" if name == "largest_job" else f"{name}_fraction"
        return {
            name: found["job"] if is_text else found["job"].astype("Int64"),
            part: ratio(found[["size"]].to_numpy(float), sums[term])[:, 0],
        }

    def _distinct_counts(self) -> dict[str, pd.Series]:
        columns = {}
        for name, measure in self.measures.items():
            if isinstance(measure, Distinct):
                work = BucketQueries({"parts": f"SELECT DISTINCT * {self._kept(measure.sql)}"})
                values = self.scope.run(work, {"parts": "SELECT DISTINCT * FROM parts"})
                self._database.register("found", values["parts"])
                counts = _totalled("count(DISTINCT value)", "found", list(self._keys))
                columns[name] = self._per_group("n", f"LEFT {counts}")["n"]
        return columns

    def _quantiles(self) -> dict[str, pd.Series]:
        """The quantiles of one value share their passes over the buckets."""
        levels_of: dict[str, dict[str, float]] = defaultdict(dict)
        for name, measure in self.measures.items():
            if isinstance(measure, Quantile):
                levels_of[measure.sql][name] = measure.q
        columns: dict[str, pd.Series] = {}
        for value, levels in levels_of.items():
            rows = quantiles(self.scope, self._kept(value), [*self._keys], [*levels.values()])
            self._database.register("found", rows)
            found = self._per_group("other.*", f"LEFT {_join('found', self._keys)}")
            columns |= {name: found[f"q{number}"] for number, name in enumerate(levels)}
        return columns

    def _intervals(self, sums: Sums, groups: int) -> dict[str, dict[str, Any]]:
        """The columns for the two ends of each measure that has an interval."""
        names = [self._names[term] for term in self._resampled]
        rows = self._database.sql(f"""
            SELECT place, hash, {", ".join(f"coalesce(other.{n}, 0) AS {n}" for n in names)}
            FROM groups {_join("per_job", self._keys)} ORDER BY place, hash""").fetchnumpy()
        group_of, hashes = np.asarray(rows["place"]), np.asarray(rows["hash"])
        values = np.column_stack([np.asarray(rows[name]) for name in names])
        totals = intervals.resampled_sums(group_of, hashes, values, groups, self.scope.seed)
        resampled = Sums(sums.starts, dict(zip(self._resampled, totals, strict=True)))
        ends = {}
        for name, measure in self.measures.items():
            if measure.has_interval and self.scope.ci:
                term = measure.support
                counted = (
                    group_of[values[:, self._resampled.index(term)] != 0] if term else group_of
                )
                jobs = np.bincount(counted, minlength=groups)
                ends[name] = intervals.ends(name, measure.evaluate(resampled), self.scope.ci, jobs)
        return ends

    def _count_left_out(self, reason: int) -> tuple[pd.Series, dict[str, int]]:
        """The rows left out for one reason: of each row's whole group, and of each cell."""
        rows = f"totals WHERE reason = {reason}"
        counts = _totalled("sum(t0)::BIGINT", rows, list(self._keys)[: len(self.by)])
        of_cells = self._database.sql(f"SELECT cell, sum(t0)::BIGINT FROM {rows} GROUP BY cell")
        of_groups = self._per_group("coalesce(n, 0) AS n", f"LEFT {counts}")["n"]
        return of_groups, dict(sorted(of_cells.fetchall()))


def _terms_of(measures: Iterable[Measure]) -> list[Term]:
    return list(dict.fromkeys(term for measure in measures for term in measure.terms))


def _one(term: Term) -> int:
    return EXACT_ONE if term.kind == "sum" else 1


def _join(other: str, keys: Iterable[str]) -> str:
    """SQL that joins `groups` to the rows of `other` that have their cell and these keys."""
    same = (f"groups.{key} IS NOT DISTINCT FROM other.{key}" for key in ["cell", *keys])
    return f"JOIN {other} AS other ON {' AND '.join(same)}"


def _totalled(aggregate: str, rows: str, keys: list[str]) -> str:
    """SQL that joins `groups` to an aggregate `n` of the rows that have their cell and keys."""
    totals = f"(SELECT {', '.join(['cell', *keys])}, {aggregate} AS n FROM {rows} GROUP BY ALL)"
    return _join(totals, keys)
