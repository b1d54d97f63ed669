"""From rows to a table: sums per job in each bucket, then totals per group, then the measures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trace_lib.history.runs import changes
from trace_lib.query import quantiles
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
from trace_lib.query.rows import Rows

_AGGREGATES = {
    "count": "count({})",
    "count_if": "count_if({})",
    "any": "bool_or({})::INTEGER",
    "distinct": "count(DISTINCT {})",
    "sum": "exact_sum({})",
}


@dataclass
class Aggregation:
    """The measures of each group `by` the first keys of some rows, which the next ones `split`.

    Inside the SQL, the terms are t0, t1 and so on.
    """

    rows: Rows
    by: Sequence[Key]
    split: Sequence[Key]
    measures: Mapping[str, Measure]

    def __post_init__(self) -> None:
        self.scope = self.rows.scope
        self._keys = {f"k{number}": key for number, key in enumerate([*self.by, *self.split])}
        measures = [Count(), *self.measures.values()]
        terms = dict.fromkeys(term for measure in measures for term in measure.terms)
        self._names = {term: f"t{number}" for number, term in enumerate(terms)}
        self._resampled = [*dict.fromkeys(t for m in measures for t in m.terms[: m.resampled])]
        self._ranked = {self._names[m.terms[0]] for m in measures if isinstance(m, LargestJob)}
        self._distinct = {n: m.sql for n, m in self.measures.items() if isinstance(m, Distinct)}
        self._quantiles = {n: m for n, m in self.measures.items() if isinstance(m, Quantile)}
        self._banded = [*dict.fromkeys((m.sql, m.so_far) for m in self._quantiles.values())]
        # Whether `_sums` can have several rows for one job and group.
        self._regroups = len(self._keys) < len(self.rows.keys)
        self._lists_values = quantiles.values_fit(self.scope.stored) and not self.rows.whole_cell

    def result(self, parts: Mapping[str, pa.Table]) -> tuple[pd.DataFrame, Sums]:
        """The table's rows and their sums, from the results of `queries`."""
        with open_parts(parts) as self._database:
            table = self._add_up()
            totals = self._per_group(self._as_numbers(self._names)).to_numpy(float).T
            of_term = dict(zip(self._names, totals, strict=True))
            sums = Sums(self._starts(table), of_term, self.scope.tolerance)
            unsummed = self._distinct_counts() | self._exact_quantiles(parts)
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
            self.left_out = {}
            for reason, name in enumerate(self.rows.left_out, 1):
                columns[name], self.left_out[name] = self._count_left_out(reason)
            return pd.concat([table, pd.DataFrame(columns)], axis=1), sums

    def queries(self) -> tuple[dict[str, str], dict[str, str]]:
        """The queries on each bucket, and the SQL that shortens the results of many."""
        group = ", ".join(["reason", *self._keys])
        sums = ", ".join(f"{self._of_job(term)} AS {name}" for term, name in self._names.items())
        unit = "job_hash(job)"
        if self.scope.resample == "user" and self.rows.unit == "job":
            user = self.rows.aggregate("min({})", '"user"')
            unit = f"user_hash({f'min({user})' if self._regroups else user})"
        per_job = f"""(
            SELECT {group}, job, {unit} AS unit, {sums}
            FROM _sums {f"GROUP BY {group}, job" * self._regroups})"""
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
            values = self.rows.aggregate("list(DISTINCT {})", value)
            columns = ", ".join([*self._keys, f"unnest({values}) AS value"])
            queries[f"distinct{number}"] = f"SELECT DISTINCT {columns} FROM _sums WHERE reason = 0"
            merges[f"distinct{number}"] = "SELECT DISTINCT * FROM parts"
        for number, banded in enumerate(self._banded):
            name = f"values{number}"
            if self._lists_values:
                queries[name] = self._lists(*banded)
            else:
                queries[name] = quantiles.bands_sql(self._kept(*banded), [*self._keys])
                merges[name] = quantiles.merged_sql("parts")
        return queries, merges

    def _of_job(self, term: Term) -> str:
        """An SQL aggregate for what one job's `_sums` add to a term."""
        if not term.value:
            return "1"
        aggregate = _AGGREGATES[term.kind]
        if term.kind == "sum" and self.rows.left_out:
            # What is left out is only counted: a value such as an endless wait could overflow.
            aggregate = aggregate.format("if(reason = 0, {}, NULL)")
        column = self.rows.aggregate(aggregate, term.value)
        return f"{'max' if term.kind == 'any' else 'sum'}({column})" if self._regroups else column

    def _lists(self, value: str, so_far: str) -> str:
        """SQL for each group's values. HAVING keeps an empty bucket from giving a row."""
        lists = {"value": self.rows.aggregate(f"list({{0}}) FILTER ({quantiles.IS_RANKED})", value)}
        if so_far != Quantile.so_far:
            aggregate = "list({0}) FILTER ({0} IS NOT NULL AND {1})"
            lists["so_far"] = self.rows.aggregate(aggregate, value, so_far)
        columns = [*self._keys, *(f"flatten(list({own})) AS {name}" for name, own in lists.items())]
        return (
            f"SELECT {', '.join(columns)} FROM _sums WHERE reason = 0 GROUP BY ALL HAVING count(*)"
        )

    def _kept(self, value: str, so_far: str) -> str:
        columns = f"{self.rows.column(value)} AS value, {self.rows.column(so_far)} AS so_far"
        ranked = quantiles.IS_RANKED.format(self.rows.column(value))
        return f"(SELECT {', '.join([*self._keys, columns])} FROM _rows WHERE {ranked})"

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
            CREATE TEMP TABLE totals AS {self._merge("sums")};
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
        part = f"{name}_share" if name.endswith("largest_job") else f"{name}_fraction"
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

    def _exact_quantiles(self, parts: Mapping[str, pa.Table]) -> dict[str, pd.Series]:
        """The quantiles of one value share their passes over the buckets."""
        columns: dict[str, pd.Series] = {}
        for number, banded in enumerate(self._banded):
            own = {n: m.q for n, m in self._quantiles.items() if (m.sql, m.so_far) == banded}
            name, levels = f"values{number}", [*own.values()]
            if self._lists_values:
                found = self._from_lists(parts[name], levels)
            else:
                found = self._from_bands(quantiles.merged_sql(name), self._kept(*banded), levels)
            columns |= {column: found[f"q{place}"] for place, column in enumerate(own)}
        return columns

    def _from_lists(self, lists: pa.Table, levels: list[float]) -> pd.DataFrame:
        keys = lists.select(["cell", *self._keys]).append_column("n", [np.arange(len(lists))])
        self._database.register("lists", keys)
        rows = self._database.sql(f"SELECT row FROM groups {_join('lists', self._keys)} ORDER BY n")
        self._database.register(
            "found", quantiles.of_lists(lists, rows.fetchnumpy()["row"], levels)
        )
        return self._per_group("found.*", "LEFT JOIN found USING (row)")

    def _from_bands(self, bands: str, rows: str, levels: list[float]) -> pd.DataFrame:
        keys = [*self._keys]
        wanted = self._database.sql(quantiles.unsettled_sql(bands, keys, levels)).to_arrow_table()
        if len(wanted):
            query = quantiles.bands_sql(rows, keys, only_wanted=True)
            merge = quantiles.merged_sql("parts", exact=True)
            parts = self.rows.run({"exact": query}, {"exact": merge}, wanted=wanted)
            self._database.register("exact", parts["exact"])
            bands = f"""FROM ({bands}) ANTI JOIN exact USING (place)
                UNION ALL {quantiles.merged_sql("exact", exact=True)}"""
        picked = quantiles.picked_sql(bands, keys, levels)
        return self._per_group("other.*", f"LEFT {_join(f'({picked})', keys)}")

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


def aggregate(rows: Rows, *levels: Aggregation) -> list[tuple[pd.DataFrame, Sums]]:
    """The results of several aggregations, from one pass over their rows."""
    queries: dict[str, str] = {}
    merges: dict[str, str] = {}
    for number, level in enumerate(levels):
        own_queries, own_merges = level.queries()
        queries |= {f"{number}/{name}": query for name, query in own_queries.items()}
        merges |= {f"{number}/{name}": merge for name, merge in own_merges.items()}
    parts = rows.run(queries, merges)
    return [
        level.result({name[2:]: part for name, part in parts.items() if name[0] == str(number)})
        for number, level in enumerate(levels)
    ]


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
