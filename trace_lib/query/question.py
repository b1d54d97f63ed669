"""A user's own table, whose SQL is checked before it runs."""

import re
from collections.abc import Mapping
from typing import Unpack

import pandas as pd

from trace_lib.errors import InputError, check_choice, warn
from trace_lib.history.views import MAIN_VIEWS, SOURCE_OF_VIEW, views_read_by
from trace_lib.query.buckets import QueryError
from trace_lib.query.measures import Count, Mean, Measure, OfValue, Quantile, Share
from trace_lib.query.options import Bins, By, Options, StoreLike, names_in
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table, sources_of
from trace_lib.query.within_jobs import check_within_jobs


class Question:
    """A table of your own. Call it as you would any table of `trace_lib.borg`.

    It takes `store`, `by`, `bins`, `where`, `ci`, `seed`, `cells`, `pool`, `compat` and `engine`.
    `by` can name any column of the rows, and `bins` are edges for the last of those. Each row of
    the table also gets its `jobs`, the `largest_job` by rows, and the `largest_job_share`.

    Parameters
    ----------
    rows
        The name of a view, such as "attempts", or a query that keeps a view's `job` and the
        attributes. It runs on some whole jobs at a time, so SQL that compares different jobs is
        refused, here and in the measures.
    by
        The grouping when a call gives none.
    left_out
        Names and SQL conditions. Rows that meet one enter no measure, and are counted by its name.
    **measures
        The table's columns: each a `Count`, `Sum`, `Mean`, `Share`, `Quantile` or `Distinct`.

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
        **measures: Measure,
    ) -> None:
        for name, measure in measures.items():
            if not isinstance(measure, Measure):
                raise InputError(
                    f"{name} is {measure!r:.60}, which is no measure. Give a Count, Sum, Mean, "
                    "Share, Quantile or Distinct."
                )
        if rows.isidentifier() and rows not in SOURCE_OF_VIEW:
            check_choice("view", rows, MAIN_VIEWS.split(", "))
        self.rows = f"FROM {rows}" if rows.isidentifier() else rows.strip().rstrip(";")
        if not views_read_by(self.rows):
            raise InputError(f"The rows must come from a view. The views are: {MAIN_VIEWS}.")
        self.by, self.left_out, self.measures = names_in(by), dict(left_out or {}), measures
        values = [m.sql if isinstance(m, OfValue) else m.terms[0].value for m in measures.values()]
        check_within_jobs(self.rows, [*values, *self.left_out.values()])
        self._needs = sources_of(" ".join([self.rows, *values, *self.left_out.values()]))

    def __repr__(self) -> str:
        return f"<Question of {views_read_by(self.rows)[0]}: {', '.join(self.measures)}>"

    def __call__(
        self,
        store: StoreLike = None,
        *,
        by: By = None,
        bins: Bins = None,
        **options: Unpack[Options],
    ) -> pd.DataFrame:
        scope = Scope(store, self._needs, **options)
        try:
            return self._over(scope, names_in(by) or self.by, bins)
        except QueryError as error:
            if re.search(r"DOUBLE with value .* can't be cast", str(error)):
                raise InputError(
                    f"{error} A value to sum is not finite, or is too large. If a measure divides, "
                    "keep out the zeros, as in memory / nullif(cpu, 0)."
                ) from None
            columns = ", ".join(self._columns(scope))
            raise InputError(f"{error} The columns are: {columns}.") from None

    def _over(self, scope: Scope, by: list[str], bins: Bins) -> pd.DataFrame:
        is_of_attributes = {*by} <= {"cell", *scope.cells[0].attributes}
        keys = scope.keys(by, bins, columns=[] if is_of_attributes else self._columns(scope))
        unknown = {
            name: Count(condition)
            for name, measure in self.measures.items()
            if (condition := _is_unknown(measure))
        }
        reasons = {name: f"without a value for {name}" for name in unknown}
        counts = {reasons[name]: count for name, count in unknown.items()}
        declared = Table(self.rows, self.measures | counts, left_out=self.left_out)
        table = declared.answer(scope, keys)
        for name, reason in reasons.items():
            of_cells = table.pop(reason).groupby(table["cell"]).sum()
            if not isinstance(measure := self.measures[name], Share):
                scope.count_left_out(declared.called(reason), of_cells)
            elif of_cells.any():
                warn(
                    f"{name}: {of_cells.sum():,} rows for which {measure.condition} is unknown "
                    "count as not meeting it. To leave them out, give the Share a where=."
                )
        for name, measure in self.measures.items():
            if isinstance(measure, Share | Count) and len(table) and not table[name].any():
                warn(f"{name}: no row meets its condition. Texts must match exactly, as 'FAIL'.")
        return scope.finished(table, keys)

    def _columns(self, scope: Scope) -> list[str]:
        empty = scope.per_bucket(rows=f"FROM ({self.rows}\n) LIMIT 0")["rows"]
        return list(empty.column_names[1:])


def _is_unknown(measure: Measure) -> str | None:
    """SQL for the rows that a mean or a quantile passes over, or that a share cannot judge."""
    if not isinstance(measure, Mean | Quantile | Share):
        return None
    value = measure.condition if isinstance(measure, Share) else measure.value
    return f"({measure.where or 'true'}\n) AND ({value}\n) IS NULL"
