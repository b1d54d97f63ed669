"""What a question measures in each group of rows. Values and conditions are SQL on those rows.

Most measures are arithmetic on sums, which add up over jobs and buckets.
"""

from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trace_lib.errors import check_number
from trace_lib.query import intervals
from trace_lib.query.intervals import Values, ratio


class Term(NamedTuple):
    """What is taken of an SQL value within each job, and then added up over jobs."""

    kind: Literal["count", "count_if", "any", "distinct", "sum"]
    value: str


@dataclass
class Sums:
    """Each row's total of each term. Up to the `tolerance` of a sum's values may be unknown.

    `starts` has the first row of each "cell", of each "group", and of each value of a key within.
    """

    starts: dict[str, NDArray[np.intp]]
    totals: dict[Term, Values]
    tolerance: float

    def __getitem__(self, term: Term) -> Values:
        return self.totals[term]

    def over(self, values: Values, within: str, running: bool = False) -> Values:
        """For each row, the total of its part of the table. A `running` one stops at the row."""
        totals = values.astype(float)
        for part in np.split(totals, self.starts[within][1:]):
            # Each part is a view, so this fills `totals`.
            part[:] = part.cumsum() if running else part.sum()
        return totals

    def within(self, part: str, running: bool = False) -> "Sums":
        totals = {term: self.over(values, part, running) for term, values in self.totals.items()}
        return replace(self, totals=totals)


@dataclass
class Units:
    """What each resampled unit adds to each term of a `row` of the table, in the order of rows."""

    row: NDArray[np.intp]
    unit: NDArray[np.uint64]
    values: dict[Term, Values]
    rows: int
    level: float
    seed: int

    def total(self, values: NDArray[Any]) -> Values:
        return np.bincount(self.row, values, self.rows).astype(float)

    def bootstrap_t(self, above: Term, below: Term | None = None) -> Values:
        ends = np.empty((2, self.rows))
        edges = np.searchsorted(self.row, np.arange(self.rows + 1))
        for row, (first, stop) in enumerate(pairwise(edges)):
            parts, sizes = self.values[above][first:stop], below and self.values[below][first:stop]
            ends[:, row] = intervals.bootstrap_t(parts, sizes, self.level, self.seed)
        return ends


class Measure:
    """A column of a table. Unless it says otherwise, it is the whole number of its one term."""

    # How many of its first terms an interval needs for each unit.
    resampled: ClassVar[int] = 0

    @property
    def terms(self) -> tuple[Term, ...]:
        return ()

    def evaluate(self, sums: Sums) -> NDArray[Any]:
        return sums[self.terms[0]].astype(np.int64)

    def interval(self, sums: Sums, units: Units) -> Values:
        """The low and the high ends. By default it is a ratio of its first two terms."""
        return units.bootstrap_t(*self.terms[:2])


def _only(value: str, where: str | None) -> str:
    return f"({value}\n)" if where is None else f"if({where}\n, {value}\n, NULL)"


@dataclass(frozen=True)
class Count(Measure):
    """The number of rows, or of those that meet the SQL condition `where`."""

    where: str | None = None

    @property
    def terms(self) -> tuple[Term, ...]:
        return (Term("count_if", self._condition) if self.where else Term("count", "true"),)

    @property
    def _condition(self) -> str:
        return f"({self.where or 'true'}\n)::BOOLEAN"


class Jobs(Count):
    """The number of different jobs that have a row, or one that meets `where`."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return (Term("any", self._condition if self.where else ""),)


@dataclass(frozen=True)
class _Value(Measure):
    value: str
    _: KW_ONLY
    where: str | None = None

    @property
    def sql(self) -> str:
        return _only(self.value, self.where)


class OfValue(_Value):
    """Its last two terms count the known values, and the rows that should have one."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return Term("count", self.sql), *Count(self.where).terms

    def unknown(self, sums: Sums) -> Values:
        """The rows without a value, in the cells in which any has one."""
        known, wanted = (sums[term] for term in self.terms[-2:])
        return (wanted - known) * (sums.over(known, "cell") > 0)


@dataclass(frozen=True)
class Sum(OfValue):
    """The sum of an SQL `value` over the rows that meet `where`, divided by `per`.

    `per` changes the unit, as 3600 gives hours from seconds. Values are added exactly, in steps of
    2**-52. The sum is empty if over 1% of those rows have no value, or if none in the cell has one.
    """

    per: float = 1

    @property
    def terms(self) -> tuple[Term, ...]:
        return Term("sum", self.sql), *super().terms

    def evaluate(self, sums: Sums) -> Values:
        total, known, wanted = (sums[term] for term in self.terms)
        is_known = (wanted - known <= sums.tolerance * wanted) & (sums.over(known, "cell") > 0)
        return np.where(is_known, total / self.per, np.nan)


class Total(Sum):
    """A sum with an interval."""

    resampled = 1

    def interval(self, sums: Sums, units: Units) -> Values:
        return units.bootstrap_t(self.terms[0]) / self.per


@dataclass(frozen=True)
class Mean(OfValue):
    """The mean of an SQL `value` over the rows that have one and meet `where`.

    With an SQL `weight`, such as "running_s", each row counts by that much.
    """

    weight: str | None = None
    resampled = 2

    @property
    def terms(self) -> tuple[Term, ...]:
        if self.weight is None:
            return Term("sum", self.sql), *super().terms
        weight = f"if(({self.weight}\n) < 0, error('a weight is negative'), {self.weight}\n)"
        weights = Term("sum", _only(weight, f"{self.sql} IS NOT NULL"))
        weighted = f"{self.sql}::DOUBLE * ({self.weight}\n)::DOUBLE"
        return Term("sum", weighted), weights, Term("count", weighted), *Count(self.where).terms

    def evaluate(self, sums: Sums) -> Values:
        return ratio(*(sums[term] for term in self.terms[:2]))


class Share(Mean):
    """The part of the rows that meet an SQL `condition`, among those that meet `where`.

    Rows for which the condition is unknown, such as attempts without an outcome, are left out.
    """

    def __init__(self, condition: str, *, where: str | None = None, weight: str | None = None):
        super().__init__(f"({condition}\n)::BOOLEAN", where=where, weight=weight)

    @property
    def terms(self) -> tuple[Term, ...]:
        first, *others = super().terms
        return first if self.weight else Term("count_if", self.sql), *others

    def effective_units(self, sums: Sums, units: Units) -> Values:
        a, b = (units.values[term] for term in self.terms[:2])
        squares = np.array([units.total(product) for product in (a * a, a * b, b * b)])
        effective = intervals.effective_units(self.evaluate(sums), units.total(b), squares)
        return np.where(units.total(b > 0) >= intervals.FEWEST_UNITS, effective, np.nan)

    def interval(self, sums: Sums, units: Units) -> Values:
        effective = self.effective_units(sums, units)
        return intervals.score_ends(self.evaluate(sums), effective, units.level)


@dataclass(frozen=True)
class Rate(Measure):
    """A count, over a sum."""

    count: Count
    per: Sum
    resampled = 2

    @property
    def terms(self) -> tuple[Term, ...]:
        return *self.count.terms, *self.per.terms

    def evaluate(self, sums: Sums) -> Values:
        return ratio(sums[self.terms[0]], self.per.evaluate(sums))

    def interval(self, sums: Sums, units: Units) -> Values:
        return super().interval(sums, units) * self.per.per


@dataclass(frozen=True)
class ShareOfTotal(Measure):
    """A row's part of a count or a sum, `within` the "cell", its "group" or one of its keys."""

    of: Count | Sum
    within: str = "cell"
    running: bool = False
    resampled = 1

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.of.terms

    def evaluate(self, sums: Sums) -> Values:
        part = sums.within(self.within, running=True) if self.running else sums
        return ratio(self.of.evaluate(part), self.of.evaluate(sums.within(self.within)))

    def interval(self, sums: Sums, units: Units) -> Values:
        own, share = units.values[self.terms[0]], self.evaluate(sums)
        part = np.searchsorted(sums.starts[self.within], units.row, "right")
        of_unit = pd.Series(own).groupby([part, units.unit], sort=False)
        size, so_far = of_unit.transform("sum").to_numpy(), of_unit.cumsum().to_numpy()
        aa = units.total(own * (2 * so_far - own) if self.running else own * own)
        ab, bb = units.total(own * size), sums.over(units.total(own * size), self.within)
        if self.running:
            aa, ab = (sums.over(squares, self.within, running=True) for squares in (aa, ab))
        total = sums.over(units.total(own), self.within)
        count = sums.over(units.total((own != 0) & (so_far == own)), self.within)
        effective = intervals.effective_units(share, total, np.array([aa, ab, bb]))
        enough = np.where(count >= intervals.FEWEST_UNITS, effective, np.nan)
        return intervals.score_ends(share, enough, units.level)


def distribution(count: Count) -> dict[str, Any]:
    """For a table that is split into bins: each one's share of the group, and that up to it."""
    return {
        "share": ShareOfTotal(count, within="group"),
        "cumulative_share": ShareOfTotal(count, within="group", running=True),
    }


@dataclass(frozen=True)
class DistinctPerJob(Measure):
    """The number of different values, where equal ones of two jobs differ, as task indices do."""

    value: str

    @property
    def terms(self) -> tuple[Term, ...]:
        return (Term("distinct", self.value),)


class Distinct(_Value):
    """The number of different known values of an SQL `value`, in the rows that meet `where`."""


@dataclass(frozen=True)
class Quantile(OfValue):
    """The exact `q`-quantile of an SQL `value`, over the rows that have one and meet `where`.

    `q` is from 0 to 1. It is by nearest rank: of n values in rising order, that at rank ceil(q n).
    In the rows that meet `so_far`, the value is only a lower bound, as a wait that goes on is. The
    quantile is then empty if it falls on such a row, or if over 1% of all rows are such and below.
    """

    q: float
    _: KW_ONLY
    so_far: str = "false"

    def __post_init__(self) -> None:
        check_number("The quantile", self.q, 0, 1)


@dataclass(frozen=True)
class LargestJob(Measure):
    """The job that holds the most of a count or a sum. A second column gives its part of it."""

    of: Count | Sum

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.of.terms
