"""What a question measures in each group of rows. Values and conditions are SQL on those rows.

Most measures are arithmetic on sums. Sums add up over jobs and buckets, so one formula gives both a
table's value and that of each resample of its jobs.
"""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trace_lib.errors import InputError

# A row per group. There is one column, or one for each resample.
Values = NDArray[np.float64]


class Term(NamedTuple):
    """What is taken of an SQL value within each job, and then added up over jobs."""

    kind: Literal["count", "any", "distinct", "sum"]
    value: str


@dataclass
class Sums:
    """Each group's total of each term. The sum of no values is NaN.

    `starts` has the first row of each "cell", of each "group", and of each value of a key within.
    """

    starts: dict[str, NDArray[np.intp]]
    totals: dict[Term, Values]

    def __getitem__(self, term: Term) -> Values:
        return self.totals[term]

    def over(self, values: Values, within: str, running: bool = False) -> Values:
        """For each row, the total of its part of the table. A `running` one stops at the row."""
        totals = np.nan_to_num(values)
        for part in np.split(totals, self.starts[within][1:]):
            # Each part is a view, so this fills `totals`.
            part[:] = part.cumsum(axis=0) if running else part.sum(axis=0)
        return totals


class Measure:
    """A column of a table. Unless it says otherwise, it is the whole number of its one term."""

    has_interval: ClassVar[bool] = False

    @property
    def terms(self) -> tuple[Term, ...]:
        return ()

    @property
    def support(self) -> Term | None:
        """The term that a job must add to, if it is to count towards an interval."""
        return None

    def evaluate(self, sums: Sums) -> NDArray[Any]:
        return sums[self.terms[0]].astype(np.int64)


class _PerRow(Measure):
    """Its first term over its second, which counts rows. Only jobs with such rows support it."""

    has_interval = True

    @property
    def support(self) -> Term:
        return self.terms[1]

    def evaluate(self, sums: Sums) -> Values:
        return ratio(*(sums[term] for term in self.terms))


def _only(value: str, where: str | None) -> str:
    return f"({value}\n)" if where is None else f"if({where}\n, {value}\n, NULL)"


def ratio(above: Values, below: Values) -> Values:
    return np.nan_to_num(above) / np.where(below == 0, np.nan, below)


@dataclass(frozen=True)
class Count(Measure):
    """The number of rows, or of those that meet the SQL condition `where`.

    Examples
    --------
    >>> from trace_lib.query import Count
    >>> retries = Count("attempt > 0")
    """

    where: str | None = None

    @property
    def terms(self) -> tuple[Term, ...]:
        return (Term("count", _only("true", self.where)),)


class Jobs(Count):
    """The number of different jobs that have such a row."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return (Term("any", _only("true", self.where)),)


@dataclass(frozen=True)
class OfValue(Measure):
    value: str
    _: KW_ONLY
    where: str | None = None

    @property
    def sql(self) -> str:
        return _only(self.value, self.where)


@dataclass(frozen=True)
class Sum(OfValue):
    """The sum of an SQL `value` over the rows that meet `where`, divided by `per`.

    `per` changes the unit, as 3600 gives hours from seconds. Values are added exactly, in steps of
    2**-52. The sum is empty if no row has a value.

    Examples
    --------
    >>> from trace_lib.query import Sum
    >>> running_h = Sum("running_s", per=3600)
    """

    per: float = 1

    @property
    def terms(self) -> tuple[Term, ...]:
        return (Term("sum", self.sql),)

    def evaluate(self, sums: Sums) -> Values:
        return sums[self.terms[0]] / self.per


class Amount(Sum):
    """A sum in which no values make 0, but only in a cell where something was measured."""

    def evaluate(self, sums: Sums) -> Values:
        values = super().evaluate(sums)
        is_measured = sums.over(np.isfinite(values).astype(float), "cell") > 0
        return np.where(is_measured, np.nan_to_num(values), np.nan)


class Total(Sum):
    """A sum with an interval."""

    has_interval = True


class TimeMean(Total):
    """A sum whose values are already divided by a length of time: a mean level, or a rate."""

    def evaluate(self, sums: Sums) -> Values:
        return np.nan_to_num(super().evaluate(sums))


class Mean(OfValue, _PerRow):
    """The mean of an SQL `value` over the rows that have one and meet `where`.

    Examples
    --------
    >>> from trace_lib.query import Mean
    >>> retry_wait_s = Mean("wait_s", where="attempt > 0")
    """

    @property
    def terms(self) -> tuple[Term, ...]:
        return Term("sum", self.sql), Term("count", self.sql)


@dataclass(frozen=True)
class Share(_PerRow):
    """The part of the rows that meet an SQL `condition`, among those that meet `where`.

    A row for which the condition is unknown does not meet it, and a `Question` warns of those.

    Examples
    --------
    >>> from trace_lib.query import Share
    >>> fail_share = Share("outcome = 'FAIL'", where="outcome IS NOT NULL")
    """

    condition: str
    _: KW_ONLY
    where: str | None = None

    @property
    def terms(self) -> tuple[Term, ...]:
        return *Count(_only(self.condition, self.where)).terms, *Count(self.where).terms


@dataclass(frozen=True)
class Ratio(Measure):
    """A count or a sum, over a sum."""

    above: Count | Sum
    below: Sum
    has_interval = True

    @property
    def terms(self) -> tuple[Term, ...]:
        return *self.above.terms, *self.below.terms

    def evaluate(self, sums: Sums) -> Values:
        return ratio(self.above.evaluate(sums).astype(float), self.below.evaluate(sums))


@dataclass(frozen=True)
class ShareOfTotal(Measure):
    """A row's part of a count or a sum, `within` the "cell", its "group" or one of its keys."""

    of: Count | Sum
    within: str = "cell"
    running: bool = False
    has_interval = True

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.of.terms

    def evaluate(self, sums: Sums) -> Values:
        values = sums[self.terms[0]]
        part = sums.over(values, self.within, running=True) if self.running else values
        return ratio(part, sums.over(values, self.within))


def distribution(count: Count) -> dict[str, Measure]:
    """For a table that is split into bins: each one's share of the group, and that up to it."""
    return {
        "share": ShareOfTotal(count, within="group"),
        "cumulative_share": ShareOfTotal(count, within="group", running=True),
    }


class DistinctPerJob(OfValue):
    """The number of different values, where equal ones of two jobs differ, as task indices do."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return (Term("distinct", self.sql),)


class Distinct(OfValue):
    """The number of different known values of an SQL `value`, in the rows that meet `where`.

    Examples
    --------
    >>> from trace_lib.query import Distinct
    >>> users = Distinct("user")
    """


@dataclass(frozen=True)
class Quantile(OfValue):
    """The exact `q`-quantile of an SQL `value`, over the rows that have one and meet `where`.

    `q` is from 0 to 1. It is by nearest rank: of n values in rising order, that at rank ceil(q n).

    Examples
    --------
    >>> from trace_lib.query import Quantile
    >>> p95_wait_s = Quantile("wait_s", 0.95)
    """

    q: float

    def __post_init__(self) -> None:
        if not (isinstance(self.q, Real) and 0 <= self.q <= 1):
            raise InputError(f"A quantile is from 0 to 1, such as 0.95, not {self.q!r}.")


@dataclass(frozen=True)
class LargestJob(Measure):
    """The job that holds the most of a count or a sum. A second column gives its part of it."""

    of: Count | Sum

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.of.terms
