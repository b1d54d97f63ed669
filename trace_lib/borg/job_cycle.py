"""The daily and weekly cycle of submissions, as rates over the time that was observed."""

import re
from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.coverage import recorded_spans, spans_sql
from trace_lib.borg.export_edges import note_edges
from trace_lib.errors import InputError
from trace_lib.formats.schema import HOUR, SECOND, TERMINATIONS
from trace_lib.history.cells import StoredCell
from trace_lib.history.clock import clock_sql, hour_zero
from trace_lib.history.periods import MAX_HOURS, Span
from trace_lib.query.gaps import with_first, zero_filled
from trace_lib.query.grouping import Key, columns_of
from trace_lib.query.measures import Count, Distinct, Share, TimeMean
from trace_lib.query.options import By, Options, StoreLike, names_in
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table
from trace_lib.store.database import connect

_CLOCK = ("begin_h", "day", "hour_of_day", "weekday")
_MINUTE = 60 * SECOND
_UNSEEN = "not_submitted_in_the_window"
_COUNTS = ("jobs", "users", "not_ended")
_MEASURES = {
    "jobs": Count(),
    "jobs_per_h": TimeMean("1"),
    "users": Distinct('"user"'),
    **{
        f"{name.lower()}_share": Share(f"outcome = '{name}'", where="outcome IS NOT NULL")
        for name in TERMINATIONS
    },
    "not_ended": Count("outcome IS NULL"),
}


@catalogued(example='by=["weekday", "hour_of_day"]')
def job_cycle(
    store: StoreLike = None, *, by: By = "hour_of_day", **options: Unpack[Options]
) -> pd.DataFrame:
    """The `jobs` submitted in each hour of the day or day of the week, per hour observed.

    A trace rarely holds each weekday equally often, so compare `jobs_per_h` and not `jobs`. It is
    `jobs` over `observed_h`, the hours of that kind that the job events cover. Pooled cells add up
    their hours, so their rate is that of one cell. Times are the cluster's own, and Monday is 0.
    `evict_share` to `lost_share` are of the jobs that ended, and `not_ended` counts the others.
    Jobs that were not submitted in the window are left out, and so are the edges of a job log, in
    which it holds only some of the jobs.

    A condition on the time, such as "weekday < 5", narrows the observed hours too, to the minute.
    Intervals treat jobs as independent, so they do not show how much days differ from each other.

    Parameters
    ----------
    by
        Any of "hour_of_day", "weekday", "day" and "begin_h", and other attributes to group by.
        Without one of those four, "hour_of_day" is added.
    """
    scope = Scope(store, ["job_events"], **options)
    spans = _complete_spans(scope)
    cycle = Table(
        f"""FROM jobs LEFT JOIN {spans_sql(spans)}
            ON begin_time > 0 AND begin_time BETWEEN opens AND closes""",
        left_out={_UNSEEN: "opens IS NULL OR first_event NOT IN ('SUBMIT', 'QUEUE')"},
        measures=_MEASURES,
    )
    names = names_in(by)
    keys = cycle.keys(scope, names if {*names} & {*_CLOCK} else [*names, "hour_of_day"])
    counted = cycle.answer(scope, keys)
    times = [key for key in keys if key.column in _CLOCK]
    hours = pd.concat(
        _observed(cell, spans[cell.name], times).assign(cell=scope.labels[cell.name])
        for cell in scope.cells
    )
    return scope.finished(_as_rates(counted.drop(columns=_UNSEEN), hours, keys), keys)


def _complete_spans(scope: Scope) -> dict[str, list[Span]]:
    """The recorded time, without the edges of a log, where it holds only some of the jobs."""
    note_edges(scope)
    spans, complete_h = recorded_spans(scope, "job_events"), scope.attrs.pop("complete_h", {})
    for cell in scope.cells:
        if hours := complete_h.get(scope.labels[cell.name]):
            since, until = (hour_zero(cell.record) + round(hour * HOUR) for hour in hours)
            spans[cell.name] = [(max(a, since), min(b, until)) for a, b in spans[cell.name]]
    return spans


def _as_rates(counted: pd.DataFrame, hours: pd.DataFrame, keys: list[Key]) -> pd.DataFrame:
    """A row for each group at each time that was observed, whether or not it submitted a job."""
    names = columns_of(keys)
    hours = hours.groupby(list(hours.columns.drop("observed_us")), as_index=False).sum()
    groups = counted[[name for name in names if name not in _CLOCK]].drop_duplicates()
    table = zero_filled(counted, groups, hours, names, [*_COUNTS, "jobs_per_h"])
    table["observed_h"] = table.pop("observed_us") / HOUR
    for name in table.filter(like="jobs_per_h"):
        table[name] /= table["observed_h"].where(table["observed_h"] > 0)
    kept = (table["observed_h"] > 0) | (table["jobs"] > 0)
    return with_first(table[kept], *names, "observed_h")


def _observed(cell: StoredCell, spans: list[Span], times: list[Key]) -> pd.DataFrame:
    """The microseconds of the spans that are selected, for each value of `times`."""
    if sum(closes - opens for opens, closes in spans) > MAX_HOURS * HOUR:
        raise InputError(f"Cell {cell.name} spans over {MAX_HOURS:,} hours, which is the limit.")
    conditions = ["since <= until"]
    for condition, text in zip(cell.selection.conditions, cell.selection.texts, strict=True):
        words = set(re.findall(r"\w+", re.sub(r"'[^']*'", "", condition.lower())))
        if named := words & {*cell.attributes}:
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
