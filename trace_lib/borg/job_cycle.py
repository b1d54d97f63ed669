"""The daily and weekly cycle of submissions, as rates over the time that was observed."""

from typing import Any

import pandas as pd

from trace_lib.errors import InputError
from trace_lib.formats.schema import HOUR, SECOND, TERMINATIONS
from trace_lib.history.cells import StoredCell
from trace_lib.history.clock import clock_sql
from trace_lib.history.periods import Span
from trace_lib.history.sql_text import words_of
from trace_lib.history.views import OPENS
from trace_lib.query import Count, Distinct, Key, Question, Share
from trace_lib.query.grouping import By, columns_of, names_in, with_first
from trace_lib.query.measures import Total
from trace_lib.query.question import WithinJobs
from trace_lib.query.scope import Scope, spans_sql
from trace_lib.query.steps import MOST_STEPS, zero_filled
from trace_lib.query.tables import table
from trace_lib.store.database import connect

_CLOCK = ("begin_h", "day", "hour_of_day", "weekday")
_MINUTE = 60 * SECOND
_UNSEEN = "not_submitted_in_the_window"
_COUNTS = ("jobs", "users", "not_ended")
_MEASURES: dict[str, Any] = {
    "jobs": Count(),
    "jobs_per_h": Total("1"),
    "users": Distinct('"user"'),
    **{
        f"{name.lower()}_share": Share(f"outcome = '{name}'", where="outcome IS NOT NULL")
        for name in TERMINATIONS
    },
    "not_ended": Count("outcome IS NULL"),
}


@table
def job_cycle(scope: Scope, by: By = "hour_of_day") -> pd.DataFrame:
    """The `jobs` submitted in each hour of the day or day of the week, per hour observed.

    A trace rarely holds each weekday equally often, so compare `jobs_per_h` and not `jobs`. It is
    `jobs` over `observed_h`, the hours of that kind that the job events cover. Pooled cells add up
    their hours, so their rate is that of one cell. Times are the cluster's own, and Monday is 0.
    `evict_share` to `lost_share` are of the jobs that ended, and `not_ended` counts the others.
    Jobs that were not submitted in the window are left out, and so are the edges of a job log, in
    which it holds only some of the jobs.

    `by` takes "hour_of_day", "weekday", "day" and "begin_h" beside other attributes. Without one of
    those four, "hour_of_day" is added. A condition on the time, such as "weekday < 5", narrows the
    observed hours too, to the minute. Intervals do not show how much days differ from each other.
    """
    scope.require("job_events")
    spans, names = scope.spans("job_events"), names_in(by)
    scope.counts_every_job = True
    cycle = Question(
        WithinJobs(f"""FROM jobs LEFT JOIN {spans_sql(spans)}
            ON begin_time > 0 AND begin_time BETWEEN opens AND closes"""),
        left_out={_UNSEEN: f"opens IS NULL OR NOT {OPENS}"},
        **_MEASURES,
    )
    counted = cycle.answer(scope, names if {*names} & {*_CLOCK} else [*names, "hour_of_day"])
    times = [key for key in scope.by if key.column in _CLOCK]
    hours = pd.concat(
        _observed(cell, spans[cell.name], times).assign(cell=scope.labels[cell.name])
        for cell in scope.stored
    )
    return _as_rates(counted.drop(columns=_UNSEEN), hours, scope.by)


def _as_rates(counted: pd.DataFrame, hours: pd.DataFrame, keys: list[Key]) -> pd.DataFrame:
    """A row for each group at each time that was observed, whether or not it submitted a job."""
    names = columns_of(keys)
    hours = hours.groupby(list(hours.columns.drop("observed_us")), as_index=False).sum()
    groups = counted[[name for name in names if name not in _CLOCK]].drop_duplicates()
    rates = zero_filled(counted, groups, hours, names, [*_COUNTS, "jobs_per_h"])
    rates["observed_h"] = rates.pop("observed_us") / HOUR
    for name in rates.filter(like="jobs_per_h"):
        rates[name] /= rates["observed_h"].where(rates["observed_h"] > 0)
    kept = (rates["observed_h"] > 0) | (rates["jobs"] > 0)
    return with_first(rates[kept], *names, "observed_h")


def _observed(cell: StoredCell, spans: list[Span], times: list[Key]) -> pd.DataFrame:
    """The microseconds of the spans that are selected, for each value of `times`."""
    if sum(closes - opens for opens, closes in spans) > MOST_STEPS * HOUR:
        raise InputError(f"Cell {cell.name} spans over {MOST_STEPS:,} hours, which is the limit.")
    conditions = ["since <= until"]
    for condition, text in zip(cell.selection.conditions, cell.selection.texts, strict=True):
        if named := {*words_of(condition)} & {*cell.attributes}:
            if named <= {*_CLOCK}:
                conditions.append(f"({condition}\n)")
            elif named & {*_CLOCK}:
                raise InputError(
                    f"A rate needs to know which hours are selected, but {text!r} mixes the time "
                    "with other attributes. Give the time a condition of its own."
                )
    columns = ", ".join(key.named_sql for key in times)
    with connect() as connection:
        cell.selection.bind(connection)
        return connection.sql(f"""
            SELECT {columns}, sum(until - since)::BIGINT AS observed_us
            FROM (
                SELECT greatest(opens, minute * {_MINUTE}) AS since,
                    least(closes, (minute + 1) * {_MINUTE}) AS until,
                    {clock_sql(cell.record, "((since + until) // 2)")}
                FROM (
                    SELECT *, unnest(range(opens // {_MINUTE}, closes // {_MINUTE} + 1)) AS minute
                    FROM (VALUES {", ".join(f"({a}::BIGINT, {b}::BIGINT)" for a, b in spans)})
                        AS spans(opens, closes)))
            WHERE {" AND ".join(conditions)} GROUP BY ALL""").df()
