"""A table as a declaration: some rows, and what to measure in each group of them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_choice
from trace_lib.formats.schema import TERMINATIONS
from trace_lib.history import sql_text
from trace_lib.history.reading import tiers_of
from trace_lib.history.views import MAIN_VIEWS, SOURCE_OF_VIEW, views_read_by
from trace_lib.query.aggregation import Aggregation
from trace_lib.query.buckets import QueryError
from trace_lib.query.grouping import Bins, By, Key, columns_of, names_in
from trace_lib.query.measures import Count, Jobs, LargestJob, Measure, OfValue, Sum, Sums
from trace_lib.query.rows import Rows
from trace_lib.query.scope import Scope
from trace_lib.query.tables import ask, signature_of
from trace_lib.store.database import identifier


class WithinJobs(str):
    """Rows that never compare two jobs, by their author's word, so that buckets can run apart."""


class Question:
    """A table as some rows and their measures. Call it as any table of `trace_lib.borg`.

    `by` can name any column of the rows, and `bins` are edges for the last of those. Each row of
    the table also gets its `jobs`, the `largest_job` by rows, and the `largest_job_share`.

    Parameters
    ----------
    rows
        The name of a view, such as "attempts", or any query on the views that keeps `job`. One that
        only filters a view and adds columns runs bucket by bucket, and any other on the whole cell.
    by
        The grouping when a call gives none.
    left_out
        Names and SQL conditions. Rows that meet one enter no measure, and are counted by its name.
    split, traits
        The `Key`s that always split each group, and further ones that `by` can name.
    overall
        Measures of each whole group, which are repeated on the rows that it is split into.
    needs
        What a cell must know beside the views, such as "retries" or "all_that_ran".
    unit
        The column whose values intervals take to be independent.
    **measures
        The table's columns, such as a `Count`, `Sum`, `Mean`, `Share`, `Quantile` or `Distinct`.

    Examples
    --------
    >>> from trace_lib.query import Count, Question, Share
    >>> failures = Question("attempts", attempts=Count(), fail_share=Share("outcome = 'FAIL'"))
    >>> table = failures(by="tier", ci=0.95)
    """

    def __init__(
        self,
        rows: str,
        /,
        *,
        by: By = None,
        left_out: Mapping[str, str] | None = None,
        split: Sequence[Key] = (),
        traits: Mapping[str, Key] | None = None,
        overall: Mapping[str, Measure] | None = None,
        needs: Sequence[str] = (),
        unit: str = "job",
        **measures: Any,
    ) -> None:
        for name, measure in measures.items():
            if not isinstance(measure, Measure):
                raise InputError(
                    f"{name} is {measure!r:.60}, which is no measure. Give a Count, Sum, Mean, "
                    "Share, Quantile or Distinct."
                )
        if rows.isidentifier() and rows not in SOURCE_OF_VIEW:
            check_choice("view", rows, MAIN_VIEWS)
        self.rows = f"FROM {rows}" if rows.isidentifier() else rows.strip().rstrip(";")
        if not views_read_by(self.rows):
            raise InputError(f"The rows must come from one of the views: {', '.join(MAIN_VIEWS)}.")
        self.by, self.left_out, self.split = names_in(by), dict(left_out or {}), list(split)
        self.traits, self.overall, self.unit = dict(traits or {}), dict(overall or {}), unit
        self.measures: dict[str, Measure] = measures
        if unit == "job":
            measures.setdefault("jobs", Jobs())
            measures.setdefault("largest_job", LargestJob(Count()))
        every = [*measures.values(), *self.overall.values()]
        values = [term.value for measure in every for term in measure.terms]
        values += [getattr(m, name, "") for m in every for name in ("sql", "so_far")]
        values += [*self.left_out.values(), *(key.value for key in [*split, *self.traits.values()])]
        self._sql = "\n;".join([self.rows, *values])
        self._needs = [*(SOURCE_OF_VIEW[view] for view in views_read_by(self._sql)), *needs]
        self._is_row_wise = isinstance(rows, WithinJobs) or sql_text.is_row_wise(self.rows, values)
        for text in [self.rows, *values]:
            sql_text.check_repeatable(text)
        for column in ("outcome", "task_outcome", "last_termination"):
            sql_text.check_texts(self._sql, column, TERMINATIONS)

    def __repr__(self) -> str:
        return f"<Question of {views_read_by(self.rows)[0]}: {', '.join(self.measures)}>"

    def __call__(self, store: Any = None, **arguments: Any) -> pd.DataFrame:
        is_closed = not sql_text.reads_outside(self._sql)
        name = repr(vars(self)) if is_closed else None
        return ask(partial(Question._answer_by_any_column, self), name, store, arguments)

    def _answer_by_any_column(self, scope: Scope, by: By = None, bins: Bins = None) -> pd.DataFrame:
        scope.require(*self._needs)
        sql_text.check_texts(self._sql, "tier", tiers_of(scope.stored))
        known = {"cell", *scope.stored[0].attributes, *self.traits}
        try:
            columns = [] if {*names_in(by), *self.by} <= known else self._columns(scope)
            own = {name: Key(name, identifier(name)) for name in columns if name not in known}
            return self.answer(scope, by, bins, own)
        except QueryError as error:
            columns = self._columns(scope)
            raise InputError(f"{error} The columns are: {', '.join(columns)}.") from None

    def answer(
        self, scope: Scope, by: By = None, bins: Bins = None, traits: Mapping[str, Key] = {}
    ) -> pd.DataFrame:
        """The table's rows within a `Scope`, which counts what is left out."""
        scope.require(*(need for need in self._needs if need not in scope.tables))
        noun = views_read_by(self.rows)[0].replace("stretches", "attempts")
        if self.unit == "job" and not scope.counts_every_job:
            scope.leave_out_survivors()
            if noun == "jobs":
                scope.count_jobs_without_events()
        names = names_in(by) or self.by
        if not names_in(by) and names == ["priority"] and scope.like_tiers() != Key("tier"):
            names = ["tier"]  # a log's priorities say little
        names = [name for name in names if name not in columns_of(self.split)[1:]]
        keys = scope.group(names, bins, {**self.traits, **traits}, of_jobs=self.unit == "job")
        taken = {*columns_of([*keys, *self.split]), "origin"}
        if twice := taken & {*self.measures, *self.left_out}:
            raise InputError(f"{min(twice)} would name two columns of the table. Rename one.")
        is_whole = not self._is_row_wise or self.unit != "job"
        rows = Rows(scope, self.rows, [*keys, *self.split], self.left_out, self.unit, is_whole)
        own = Aggregation(rows, keys, self.split, self.measures)
        overall = Aggregation(rows, keys, [], self.overall) if self.overall else None
        table, sums = own.result(noun)
        for name, measure in self.measures.items():
            if isinstance(measure, OfValue):
                _count_unknown(scope, f"rows without a value for {name}", measure, table, sums)
        if overall:
            groups = overall.result(noun)[0].drop(columns=[*self.left_out])
            table = table.merge(groups, on=columns_of(keys))
        return table

    def _columns(self, scope: Scope) -> list[str]:
        empty = scope.per_bucket(rows=f"FROM ({self.rows}\n) LIMIT 0")["rows"]
        return list(empty.column_names[1:])


def _count_unknown(
    scope: Scope, what: str, measure: OfValue, table: pd.DataFrame, sums: Sums
) -> None:
    unknown = measure.unknown(sums)
    scope.count_left_out(what, pd.Series(unknown).groupby(table["cell"]).sum())
    if isinstance(measure, Sum) and unknown.any():
        if scope.partial:
            scope.add_caveat("partial", "unknown amounts add nothing")
        elif np.isnan(measure.evaluate(sums)[unknown > 0]).any():
            scope.notices.append(
                f"There are {unknown.sum():,.0f} {what}, so it is empty where they are over 1%. "
                "--partial (partial=True) adds up the others."
            )


setattr(Question.__call__, "__signature__", signature_of(Question._answer_by_any_column, 1))  # noqa: B010
