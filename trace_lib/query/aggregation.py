"""From rows to a table: sums per job in each bucket, then totals per group, then the measures."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trace_lib.history.runs import changes
from trace_lib.query.buckets import EXACT_ONE, open_parts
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
from trace_lib.query.quantiles import Ranking
from trace_lib.query.rows import Rows

_AGGREGATES = {
    "count": "count({})",
    "count_if": "count_if({})",
    "any": "bool_or({})::INTEGER",
    "distinct": "count(DISTINCT {})",
    "sum": "exact_sum({})",
}


class Aggregation:
    """The measures of each group `by` the first keys of some rows, which the next ones `split`.

    Making it tells the rows what to ask of each bucket. In SQL, the terms are t0, t1 and so on.
    """

    def __init__(
        self, rows: Rows, by: Sequence[Key], split: Sequence[Key], measures: Mapping[str, Measure]
    ) -> None:
        self._rows, self._by, self._split, self._measures = rows, by, split, measures
        self._keys = {f"k{number}": key for number, key in enumerate([*by, *split])}
        every, keys = [Count(), *measures.values()], list(self._keys)
        terms = dict.fromkeys(term for measure in every for term in measure.terms)
        self._names = {term: f"t{number}" for number, term in enumerate(terms)}
        self._ranked = sorted({self._names[m.terms[0]] for m in every if isinstance(m, LargestJob)})
        self._resampled = [*dict.fromkeys(t for m in every for t in m.terms[: m.resampled])]

        jobs, self._units = self._jobs_sql(), ""
        self._sums = rows.part(self._total_sql(jobs, "reason"), self._total_sql("parts"))
        if rows.scope.ci and self._resampled:
            columns = ", ".join([*keys, "unit", self._as_numbers(self._resampled)])
            query = f"SELECT {columns}, job_hash(job) AS hash FROM {jobs} WHERE reason = 0"
            self._units = rows.part(query)
        self._distinct = {
            name: rows.part(self._distinct_sql(measure), "SELECT DISTINCT * FROM parts")
            for name, measure in measures.items()
            if isinstance(measure, Distinct)
        }
        self._quantiles = {n: m for n, m in measures.items() if isinstance(m, Quantile)}
        values = dict.fromkeys((m.sql, m.so_far) for m in self._quantiles.values())
        self._rankings = {value: Ranking(rows, keys, *value) for value in values}

    def result(self, noun: str) -> tuple[pd.DataFrame, Sums]:
        """The table's rows and their sums. The scope is told how many `noun` were left out."""
        with open_parts(self._rows.parts) as self._database:
            table = self._add_up()
            totals = self._per_group(self._as_numbers(self._names)).to_numpy(float).T
            of_term = dict(zip(self._names, totals, strict=True))
            sums = Sums(self._starts(table), of_term, self._rows.scope.tolerance)
            quantiles, ci = self._find_quantiles(), self._rows.scope.ci
            units = self._find_units(len(table), ci) if ci and self._units else None
            columns: dict[str, Any] = {}
            for name, measure in self._measures.items():
                if isinstance(measure, LargestJob):
                    columns |= self._largest(name, measure, sums)
                elif isinstance(measure, Distinct):
                    columns[name] = self._total("count(DISTINCT value)", self._distinct[name])
                else:
                    columns[name] = quantiles[name] if name in quantiles else measure.evaluate(sums)
                if units and measure.resampled:
                    ends = np.where(np.isnan(columns[name]), np.nan, measure.interval(sums, units))
                    columns[f"{name}_low"], columns[f"{name}_high"] = ends
            for reason, name in enumerate(self._rows.left_out, 1):
                rows = f"totals WHERE reason = {reason}"
                columns[name] = self._total("sum(t0)", rows, len(self._by)).fillna(0).astype(int)
                of_cells = self._database.sql(f"SELECT cell, sum(t0) FROM {rows} GROUP BY cell")
                what = f"{noun} {name}".replace("_", " ")
                self._rows.scope.count_left_out(what, dict(sorted(of_cells.fetchall())))
            return pd.concat([table, pd.DataFrame(columns, table.index)], axis=1), sums

    def _jobs_sql(self) -> str:
        """A row for each job in each group. Of equally large jobs, the first id is the largest."""
        rows, group = self._rows, ", ".join(["reason", *self._keys, "job"])
        # `_sums` has several rows for one job and group if it has further keys.
        regroups = len(self._keys) < len(rows.keys)

        def of_job(total: str, aggregate: str, value: str) -> str:
            column = rows.aggregate(aggregate, value)
            return f"{total}({column})" if regroups else column

        unit, sums = "job_hash(job)", []
        if rows.scope.resample == "user" and rows.unit == "job":
            user = of_job("min", "min({})", '"user"')
            unit = f"user_hash({user})"
        for term, name in self._names.items():
            aggregate = _AGGREGATES[term.kind]
            if term.kind == "sum" and rows.left_out:
                # What is left out is only counted: a value such as an endless wait could overflow.
                aggregate = aggregate.format("if(reason = 0, {}, NULL)")
            total = "max" if term.kind == "any" else "sum"
            sums.append(f"{of_job(total, aggregate, term.value) if term.value else 1} AS {name}")
        largest = (
            f"{{'less': -{n}::DOUBLE, 'job': job::TEXT}} AS largest_{n}" for n in self._ranked
        )
        return f"""(
            SELECT {", ".join(["*", *largest])}, typeof(job) = 'VARCHAR' AS is_text FROM (
                SELECT {group}, {unit} AS unit, {", ".join(sums)}
                FROM _sums {f"GROUP BY {group}" * regroups}))"""

    def _distinct_sql(self, measure: Distinct) -> str:
        values = self._rows.aggregate("list(DISTINCT {})", measure.sql)
        columns = ", ".join([*self._keys, f"unnest({values}) AS value"])
        return f"SELECT DISTINCT {columns} FROM _sums WHERE reason = 0"

    def _total_sql(self, parts: str, beside_keys: str = "cell, reason") -> str:
        group = ", ".join([beside_keys, *self._keys])
        columns = [f"coalesce(sum({n}), 0)::DECIMAL(38, 0) AS {n}" for n in self._names.values()]
        columns += [f"min(largest_{name}) AS largest_{name}" for name in self._ranked]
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
            CREATE TEMP TABLE totals AS {self._total_sql(self._sums)};
            CREATE TEMP TABLE groups AS
                SELECT row_number() OVER (ORDER BY {", ".join(order)}) - 1 AS row, *
                FROM totals WHERE reason = 0""")
        names = [key.columns_sql(name) for name, key in self._keys.items()]
        return self._per_group(", ".join(["cell", *names]))

    def _per_group(self, columns: str, join: str = "") -> pd.DataFrame:
        return self._database.execute(
            f"SELECT {columns} FROM groups {join} ORDER BY groups.row"
        ).df()

    def _starts(self, table: pd.DataFrame) -> dict[str, Any]:
        """The first row of each cell, of each group, and of each value of a key within those."""
        levels = {"cell": [], "group": self._by}
        for count, key in enumerate(self._split, 1):
            levels[key.column] = [*self._by, *self._split[:count]]
        return {n: np.flatnonzero(~table.duplicated(columns_of(k))) for n, k in levels.items()}

    def _largest(self, name: str, measure: LargestJob, sums: Sums) -> dict[str, Any]:
        term = measure.terms[0]
        largest = f"largest_{self._names[term]}"
        found = self._per_group(f"""
            is_text, if({largest}.less < 0, {largest}.job, NULL) AS job,
            -{largest}.less / {_one(term)} AS size""")
        is_known = ~np.isnan(measure.of.evaluate(sums))
        jobs = found["job"].where(is_known)
        part = f"{name}_share" if name.endswith("largest_job") else f"{name}_fraction"
        return {
            name: jobs if found["is_text"].any() else jobs.astype("string").astype("Int64"),
            part: ratio(found["size"].to_numpy(float, na_value=np.nan), sums[term] * is_known),
        }

    def _total(self, aggregate: str, rows: str, keys: int | None = None) -> pd.Series:
        """For each row of the table, an aggregate of the `rows` that have its first `keys`."""
        shared = list(self._keys)[:keys]
        totals = f"SELECT {', '.join(['cell', *shared])}, {aggregate} AS n FROM {rows} GROUP BY ALL"
        return self._per_group("n", f"LEFT {_join(f'({totals})', shared)}")["n"]

    def _find_quantiles(self) -> dict[str, pd.Series]:
        """The quantiles of one value share their passes over the buckets."""
        columns: dict[str, pd.Series] = {}
        for value, ranking in self._rankings.items():
            own = {n: m.q for n, m in self._quantiles.items() if (m.sql, m.so_far) == value}
            found = ranking.quantiles([*own.values()], self._locate)
            columns |= zip(own, map(pd.to_numeric, found), strict=True)  # decimals become floats
        return columns

    def _locate(self, part: pa.Table) -> pa.Table:
        keys = part.select(["cell", *self._keys]).append_column("place", [np.arange(len(part))])
        self._database.register("keys", keys)
        query = f"SELECT row, place FROM groups {_join('keys', self._keys)} ORDER BY row"
        found = self._database.sql(query).to_arrow_table()
        return part.take(found["place"]).append_column("row", found["row"])

    def _find_units(self, rows: int, ci: float) -> Units:
        """A user's jobs are added up in the order of their hashes, which fixes every sum."""
        names = {term: self._names[term] for term in self._resampled}
        found = self._database.execute(f"""
            SELECT row, unit, {", ".join(f"other.{name}" for name in names.values())}
            FROM groups {_join(self._units, self._keys)} ORDER BY row, unit, hash""").fetchnumpy()
        row, unit = np.asarray(found["row"]), np.asarray(found["unit"])
        firsts = np.flatnonzero(changes(row) | changes(unit))
        values = {term: np.add.reduceat(found.pop(name), firsts) for term, name in names.items()}
        return Units(row[firsts], unit[firsts], values, rows, ci, self._rows.scope.seed)


def _one(term: Term) -> int:
    return EXACT_ONE if term.kind == "sum" else 1


def _join(other: str, keys: Iterable[str]) -> str:
    """SQL that joins `groups` to the rows of `other` that have their cell and these keys."""
    same = (f"groups.{key} IS NOT DISTINCT FROM other.{key}" for key in ["cell", *keys])
    return f"JOIN {other} AS other ON {' AND '.join(same)}"
