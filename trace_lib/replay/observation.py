"""What a store shows of one time window: the queries for its jobs and its attempts."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError, warn
from trace_lib.formats.schema import HOUR, SECOND, TERMINATIONS
from trace_lib.history.periods import Span
from trace_lib.history.views import views_read_by
from trace_lib.query.buckets import Bucket, open_bucket
from trace_lib.query.scope import Scope
from trace_lib.store.database import literal

AMOUNTS = ["cpu", "memory"]


def span_of(scope: Scope, start_h: float, hours: float | None) -> Span:
    """The window in trace time, cut where the store's events stop."""
    if not isinstance(start_h, Real) or not 0 <= start_h < 1e9:
        raise InputError(f"start_h is {start_h!r}. Give the hours to skip, 0 or more.")
    if hours is not None and not (isinstance(hours, Real) and 1e-9 < hours < 1e9):
        raise InputError(f"hours is {hours!r}, so the window is empty. Give a length above 0.")
    cell = scope.stored[0]
    spans = scope.coverage[cell.name].followed("task_events") or [cell.window]
    zero = spans[0][0]
    opens = zero + round(start_h * HOUR)
    for first, last in spans:
        if first <= opens < last:
            return opens, last if hours is None else min(last, opens + round(hours * HOUR))
    covered = ", ".join(f"{(a - zero) / HOUR:.4g} to {(b - zero) / HOUR:.4g}" for a, b in spans)
    raise InputError(
        f"The window from hour {start_h:g} is empty: the events of cell {cell.name} cover hours "
        f"{covered}. Choose a start_h among them."
    )


def caveats(scope: Scope, span: Span) -> dict[str, Any]:
    """The `attrs` of the window's tables. Warns if much of it lies at the edges of an export."""
    cell = scope.stored[0]
    complete = scope.coverage[cell.name].complete
    first, last = complete[0][0], complete[-1][1]
    if min(last, span[1]) - max(first, span[0]) < 0.9 * (span[1] - span[0]):
        warn(
            f"The log of {cell.name} holds only some of the jobs in part of this window, so the "
            "cluster looks emptier than it was. It is complete for "
            f"start_h={(first - cell.window[0]) / HOUR:.1f} and hours={(last - first) / HOUR:.1f}."
        )
    return dict(scope.finish(pd.DataFrame({"cell": [cell.name]})).attrs)


def with_allocs(view: str, form: str = "") -> str:
    """A view's rows, and those of the alloc instances, which hold resources as tasks do."""
    return f"""(
        SELECT *, false AS alloc_set FROM {form}{view}
        UNION ALL SELECT *, true FROM {form}alloc_{view})"""


def _inside(span: Span) -> str:
    opens, closes = span
    return f"""(
        FROM {with_allocs("attempts")}
        WHERE coalesce(ready_time, begin_time) <= {closes}
            AND (end_time IS NULL OR end_time > {opens} OR begin_time >= {opens}))"""


def jobs(scope: Scope, span: Span) -> pd.DataFrame:
    """Each selected job's tier, its number of attempts, and its demand inside the window."""
    opens, closes = span
    ran = f"least(end_time, {closes}) - greatest(coalesce(start_time, {closes}), {opens})"
    query = f"""
        SELECT job, min(tier) AS tier, count(*) AS attempts,
            fsum(cpu * greatest({ran}, 0)) AS cpu, fsum(memory * greatest({ran}, 0)) AS memory
        FROM {_inside(span)} GROUP BY job"""
    table: pd.DataFrame = scope.per_bucket(jobs=query)["jobs"].to_pandas()
    return table


def attempts(
    scope: Scope, span: Span, chosen: pa.Array | None, tiers: list[str], columns: str
) -> pd.DataFrame:
    """The attempts of the `chosen` jobs or of all, in history order, with further `columns`."""
    opens, closes = span

    def seconds(time: str) -> str:
        return f"(nullif({time}, after_window()) - {opens}) / {SECOND}"

    def code(column: str, names: list[str]) -> str:
        listed = ", ".join(map(literal, names))
        return f"coalesce(list_position([{listed}]::TEXT[], {column}::TEXT), 0)::TINYINT - 1"

    # The simulator cannot resize, so an attempt asks for its mean request inside the window.
    length = f"least(until, {closes}) - greatest(since, {opens})"
    means = (f"fsum({x} * ({length})) / sum({length}) AS _mean_{x}" for x in (*AMOUNTS, "gpu"))
    requests = (f"coalesce(_mean_{x}, {x}) AS {x}" for x in (*AMOUNTS, "gpu"))
    # A suspended job holds nothing, so its running time counts and not its end.
    end = f"coalesce(start_time + (running_s * {SECOND})::BIGINT, end_time)"
    query = f"""
        SELECT job, task, alloc_set, coalesce(priority, -1)::BIGINT AS priority,
            {code("tier", tiers)} AS tier, {code("outcome", list(TERMINATIONS))} AS outcome,
            {seconds("coalesce(ready_time, begin_time)")} AS submit,
            {seconds("start_time")} AS start, {seconds(end)} AS "end",
            coalesce(alloc_job, 0) != 0 AS in_alloc, {columns}
        FROM (
            SELECT * REPLACE ({", ".join(requests)}) FROM {_inside(span)} LEFT JOIN (
                SELECT job, task, alloc_set, attempt, {", ".join(means)}
                FROM {with_allocs("requests")}
                WHERE {length} > 0
                    AND (since > start_time OR until < coalesce(end_time, after_window()))
                GROUP BY ALL
            ) USING (job, task, alloc_set, attempt)
        )
        ORDER BY job, alloc_set, task, attempt"""
    parts = scope.map(_read_bucket, scope.buckets(views_read_by(query)), shared=(query, chosen))
    table: pd.DataFrame = pa.concat_tables(parts).to_pandas(categories=["user"])
    # Jobs go in order of id, so that the number of buckets breaks no tie. Text ids are mostly
    # numbers, and so the shorter come first.
    places, ids = pd.factorize(table["job"], sort=True)
    lengths = ids.astype(str).str.len().to_numpy()
    table = table.take(np.lexsort((places, lengths[places]))).reset_index(drop=True)
    table["tier"] = pd.Categorical.from_codes(table["tier"], pd.Index(tiers))
    table["outcome"] = pd.Categorical.from_codes(table["outcome"], pd.Index(TERMINATIONS))
    return table


def _read_bucket(bucket: Bucket, shared: tuple[str, pa.Array | None]) -> pa.Table:
    query, jobs = shared
    with open_bucket(bucket) as connection:
        rows = connection.sql(query).to_arrow_table()
    return rows if jobs is None else rows.filter(pc.is_in(rows["job"], jobs.cast(rows["job"].type)))
