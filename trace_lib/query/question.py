"""A question: some rows, and what to measure in each group of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

import pandas as pd

from trace_lib.errors import InputError, check_choice
from trace_lib.query.aggregation import Aggregation
from trace_lib.query.buckets import QueryError
from trace_lib.query.grouping import Bins, By, Key, checked_edges, names_in
from trace_lib.query.measures import Count, Jobs, LargestJob, Mean, Measure, OfValue, Quantile
from trace_lib.query.scope import Options, Scope
from trace_lib.query.within_jobs import check_within_jobs
from trace_lib.store.opening import StoreLike
from trace_lib.store.views import MAIN_VIEWS, SOURCE_OF_VIEW, views_read_by

# What stands in for the tier in a job log, in order of preference.
LIKE_TIERS = ("partition", "queue", "vc", "qos")


class Question:
    """A table of your own. Call it as you would any table of `trace_lib.borg`.

    It takes `store`, `by`, `bins`, `where`, `ci`, `seed`, `cells`, `pool`, `compat` and `engine`.
    `by` can name any column of the rows, and `bins` are edges for the last of those. Each row of
    the table also gets its `jobs`, the `largest_job` by rows, and the `largest_job_share`.

    Parameters
    ----------
    rows
        The name of a view, such as "attempts", or a query that keeps a view's `job` and the
        attributes. It runs on some whole jobs at a time, so it must not compare different jobs.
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

    # What the library's own tables add to this: see `Table`.
    split: Sequence[Key] = ()
    traits: Mapping[str, Key] = {}
    unit = "job"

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
        self.counted = views_read_by(self.rows)[0]
        self.by, self.left_out, self.measures = names_in(by), dict(left_out or {}), measures
        if type(self) is Question:
            values = [
                m.sql if isinstance(m, OfValue) else m.terms[0].value for m in measures.values()
            ]
            check_within_jobs(self.rows, [*values, *self.left_out.values()])

    def __repr__(self) -> str:
        return f"<Question of {self.counted}: {', '.join(self.measures)}>"

    def __call__(
        self,
        store: StoreLike = None,
        *,
        by: By = None,
        bins: Bins = None,
        **options: Unpack[Options],
    ) -> pd.DataFrame:
        needs = sorted({SOURCE_OF_VIEW[view] for view in views_read_by(self.rows)})
        scope = Scope(store, needs, **options)
        try:
            return self.over(scope, by, bins)
        except QueryError as error:
            columns = ", ".join(self._columns(scope))
            raise InputError(f"{error} The columns are: {columns}." if columns else error) from None

    def over(self, scope: Scope, by: By, bins: Bins = None) -> pd.DataFrame:
        """Internal. The finished table."""
        keys = self.keys(scope, by, bins)
        return scope.finished(self.answer(scope, keys), keys)

    def keys(self, scope: Scope, by: By, bins: Bins = None) -> list[Key]:
        """Internal. The grouping that `by` names, with `bins` on the key that takes them."""
        own = ["cell", *(key.column for key in self.split)]
        names = [name for name in names_in(by) or self._default_by(scope) if name not in own]
        attributes = scope.cells[0].attributes if self.unit == "job" else ()
        others = [name for name in names if name not in (*self.traits, *attributes)]
        choices = [*self.traits, *attributes, *(self._columns(scope) if others else [])]
        for name in others:
            check_choice("grouping", name, dict.fromkeys(choices))
        for cell in scope.cells:
            cell.warn_of_lost_attributes(names)
        keys = {name: self.traits.get(name, Key(name)) for name in names}
        if "begin_h" in keys:
            keys["begin_h"] = Key("begin_h", "floor(begin_h)")
        if edges := checked_edges(bins):
            binned = [
                name for name, key in keys.items() if key.edges or name in (*others, "begin_h")
            ]
            if not binned:
                raise InputError(
                    f"Rows by {', '.join(names) or 'cell'} are not binned. Leave out the bins."
                )
            keys[binned[-1]] = replace(self.traits.get(binned[-1], Key(binned[-1])), edges=edges)
        return list(keys.values())

    def answer(self, scope: Scope, keys: Sequence[Key]) -> pd.DataFrame:
        """Internal. The table's rows, before `Scope.finished`."""
        measures = dict(self.measures)
        if self.unit == "job":
            measures.setdefault("jobs", Jobs())
            measures.setdefault("largest_job", LargestJob(Count()))
        columns = ["cell", "origin", *(c for key in [*keys, *self.split] for c in key.columns)]
        if twice := set(columns) & {*measures, *self.left_out}:
            raise InputError(f"{min(twice)} would name two columns of the table. Rename one.")
        unknown = self._unknown_values()
        measures |= unknown
        work = Aggregation(scope, self.rows, keys, self.split, measures, self.left_out, self.unit)
        table = work.table()
        for name in unknown:
            for cell, count in table.pop(name).groupby(table["cell"]).sum().items():
                if count:
                    table.attrs["left_out"].setdefault(cell, {})[name] = int(count)
        table.attrs["left_out"] = {
            cell: {f"{self.counted} {name}".replace("_", " "): n for name, n in counts.items()}
            for cell, counts in table.attrs["left_out"].items()
        }
        return table

    def _unknown_values(self) -> dict[str, Measure]:
        """Counts of the rows that a mean or a quantile passes over, as they have no value."""
        return {
            f"without a value for {name}": Count(
                f"({measure.where or 'true'}\n) AND ({measure.value}\n) IS NULL"
            )
            for name, measure in self.measures.items()
            if isinstance(measure, Mean | Quantile)
        }

    def _default_by(self, scope: Scope) -> list[str]:
        return self.by

    def _columns(self, scope: Scope) -> list[str]:
        empty = scope.per_bucket(rows=f"FROM ({self.rows}\n) LIMIT 0")["rows"]
        return list(empty.column_names[1:])


class Table(Question):
    """A question of the library's own.

    Each group's rows are `split` by keys that the table always has. `traits` are further choices
    for `by`. `unit` is what intervals resample.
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
        unit: str = "job",
        measures: Mapping[str, Measure] | None = None,
    ) -> None:
        super().__init__(rows, by=by, left_out=left_out, **(measures or {}))
        self.split, self.traits, self.unit = split, traits or {}, unit

    def _unknown_values(self) -> dict[str, Measure]:
        """A table says in `left_out` what it passes over."""
        return {}

    def _default_by(self, scope: Scope) -> list[str]:
        """Where no cell has tiers, priorities say little, and a partition or a queue stands in."""
        profiles = [cell.record.profile for cell in scope.cells]
        if self.by not in (["priority"], ["tier"]) or any(profile.tiers for profile in profiles):
            return self.by
        stated = {name for profile in profiles for name in profile.attributes}
        return [name for name in LIKE_TIERS if name in stated][:1]

    def _columns(self, scope: Scope) -> list[str]:
        """The columns of its rows are no part of a table's interface."""
        return []
