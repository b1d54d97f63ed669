"""A table as a declaration: some rows, and what to measure in each group of them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Unpack

import pandas as pd

from trace_lib.errors import InputError
from trace_lib.history.views import SOURCE_OF_VIEW, views_read_by
from trace_lib.query.aggregation import Aggregation
from trace_lib.query.grouping import Key, columns_of
from trace_lib.query.measures import Count, Jobs, LargestJob, Measure
from trace_lib.query.options import Bins, By, Options, StoreLike, names_in
from trace_lib.query.scope import Scope


@dataclass
class Table:
    """The `measures` of the query `rows`, for each cell and group.

    Each group's rows are `split` by keys that the table always has. `by` is the default grouping,
    and `traits` are the choices for it beside the attributes. Rows that meet a condition in
    `left_out` enter no measure: they are counted under its name, as so many of `noun`, which is by
    default the first view read. `unit` is the column whose values are resampled for intervals.
    """

    rows: str
    measures: Mapping[str, Measure]
    _: KW_ONLY
    by: By = None
    split: Sequence[Key] = ()
    traits: Mapping[str, Key] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)
    noun: str = ""
    unit: str = "job"

    def __call__(self, store: StoreLike, by: By, **options: Unpack[Options]) -> pd.DataFrame:
        """The finished table, of the cells that have every view that it reads."""
        return self.over(Scope(store, sources_of(self.rows), **options), by)

    def over(self, scope: Scope, by: By, bins: Bins = None) -> pd.DataFrame:
        """The finished table."""
        keys = self.keys(scope, by, bins)
        return scope.finished(self.answer(scope, keys), keys)

    def keys(self, scope: Scope, by: By, bins: Bins = None) -> list[Key]:
        """The grouping that `by` names, with `bins` on the key that takes them."""
        own = [key.column for key in self.split]
        names = [name for name in names_in(by) or scope.default(self.by) if name not in own]
        return scope.keys(names, bins, self.traits, of_jobs=self.unit == "job")

    def answer(self, scope: Scope, keys: Sequence[Key]) -> pd.DataFrame:
        """The table's rows, before `Scope.finished`. The scope counts what was left out."""
        measures = dict(self.measures)
        if self.unit == "job":
            measures.setdefault("jobs", Jobs())
            measures.setdefault("largest_job", LargestJob(Count()))
        if twice := {*columns_of([*keys, *self.split]), "origin"} & {*measures, *self.left_out}:
            raise InputError(f"{min(twice)} would name two columns of the table. Rename one.")
        work = Aggregation(scope, self.rows, keys, self.split, measures, self.left_out, self.unit)
        table, left_out = work.result()
        for name, counts in left_out.items():
            scope.count_left_out(self.called(name), counts)
        return table

    def called(self, reason: str) -> str:
        """The words for the rows that were left out for a reason, such as "tasks not ended"."""
        return f"{self.noun or views_read_by(self.rows)[0]} {reason}".replace("_", " ")


def sources_of(sql: str) -> list[str]:
    """The stored tables that a query cannot do without."""
    return sorted({SOURCE_OF_VIEW[view] for view in views_read_by(sql)})
