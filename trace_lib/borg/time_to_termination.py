"""How long attempts run before each termination: the Aalen-Johansen estimate.

The estimate depends on a termination's time only through the censorings and the table's rows that
it falls between. So each is moved up to the next of those, which keeps the result exact and lets
the buckets return counts in place of attempts.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.formats.schema import SECOND, TERMINATIONS
from trace_lib.history.views import IS_ATTEMPT, SEEN_WAITING
from trace_lib.query import Count, Jobs, Key, LargestJob, Question, Share
from trace_lib.query.buckets import BucketQueries, open_parts
from trace_lib.query.grouping import Bins, By, checked_edges, columns_of, names_in, with_first
from trace_lib.query.intervals import Values, score_ends
from trace_lib.query.measures import Sums, Units
from trace_lib.query.question import WithinJobs
from trace_lib.query.scope import Scope, spans_sql
from trace_lib.query.tables import table

_TIMES = [
    *(0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 45),
    *(60 * minutes for minutes in (1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 45)),
    *(3600 * hours for hours in (1, 1.5, 2, 3, 4, 6, 8, 12, 18)),
    *(86400 * days for days in (1, 1.5, 2, 3, 5, 7, 10, 14, 21, 28, 60, 90, 180, 365)),
]
_ENDINGS = [*(name.lower() for name in TERMINATIONS), "censored"]
_SHARES = [f"{name}_share" for name in ("running", *_ENDINGS[:-1])]
_COUNTS = ", ".join(f"count_if(ending = '{name}')::BIGINT AS {name}" for name in _ENDINGS)
_SUMS = ", ".join(f"sum({name})::BIGINT AS {name}" for name in _ENDINGS)

_ATTEMPTS = f"FROM attempts WHERE {IS_ATTEMPT}"
_JOBS = f"SELECT *, (end_time - start_time) / {SECOND} AS running_s FROM jobs"
# A run is followed to the end of the span in which it starts, and so never across missing shards.
_RUNS = f"""
    SELECT *, if(outcome IS NOT NULL AND end_time <= closes, lower(outcome), 'censored') AS ending,
        if(ending = 'censored', (closes - start_time) / {SECOND}, running_s) AS followed_s
    FROM ({{rows}}) LEFT JOIN {{spans}} ON start_time > 0 AND start_time BETWEEN opens AND closes"""
_LEFT_OUT = {
    "never_started": f"coalesce(start_time = after_window(), {SEEN_WAITING})",
    "of_unknown_age": "opens IS NULL OR followed_s IS NULL",
}
_OF_JOBS: dict[str, Any] = {"censored": Count("ending = 'censored'"), "jobs": Jobs()}
_OF_ATTEMPTS: dict[str, Any] = {
    "attempts": Count(),
    **_OF_JOBS,
    "most_unsuccessful_job": LargestJob(Count("ending NOT IN ('finish', 'censored')")),
}


class _EffectiveRuns(Share):
    """In place of each end of its interval, the number of independent runs behind a share."""

    def interval(self, sums: Sums, units: Units) -> Values:
        return np.tile(self.effective_units(sums, units), (2, 1))


@table
def time_to_termination(scope: Scope, by: By = None, bins: Bins = None) -> pd.DataFrame:
    """The cumulative incidence of each termination by running time (Aalen-Johansen).

    `evict_share` to `lost_share` are the chances that an attempt has ended in that way after at
    most `running_s` seconds, and `running_share` is the rest. The terminations compete, so the six
    add up to 1. An attempt that still runs when the events stop is `censored`: it counts for as
    long as it was seen. `at_risk` attempts of `jobs_at_risk` jobs were seen to run for longer than
    the row's time. A curve stops where its last attempt is censored, as nothing is known beyond.

    The other columns are of the whole curve. `most_unsuccessful_job` has the most terminations
    other than FINISH. `never_started` attempts are left out. So are those `of_unknown_age`, which
    started before the window.

    `bins` are the running times of the rows. With "whole_jobs" in `by`, the table follows jobs from
    their first start to their outcome, and needs only job events.
    """
    names, asked = names_in(by), [time for time in checked_edges(bins) if time < math.inf]
    of_jobs = "whole_jobs" in names
    events = "job_events" if of_jobs else "task_events"
    scope.require(events)
    spans = {cell.name: scope.coverage[cell.name].followed(events) for cell in scope.stored}
    rows = _RUNS.format(rows=_JOBS if of_jobs else _ATTEMPTS, spans=spans_sql(spans))
    names = [name for name in names if name != "whole_jobs"]
    values = ["cell_label()", *(key.value_sql for key in scope.group(names))]
    curve = Key("curve", f"hash({', '.join(values)})")
    weights: dict[str, Any] = {f"_{e}": _EffectiveRuns(f"ending = '{e}'") for e in _ENDINGS}
    groups = Question(
        WithinJobs(rows),
        left_out=_LEFT_OUT,
        split=[curve],
        **(_OF_JOBS if of_jobs else _OF_ATTEMPTS),
        **(weights if scope.ci else {}),
    ).answer(scope, names)

    times = asked or [float(time) for time in _TIMES]
    steps = (f"WHEN followed_s <= {time!r}::DOUBLE THEN {n}" for n, time in enumerate(times))
    runs = f"""
        SELECT {curve.value} AS curve, job, ending, followed_s,
            CASE {" ".join(steps)} ELSE {len(times)} END AS step
        FROM ({rows}) WHERE NOT ({_LEFT_OUT["of_unknown_age"]})"""
    found = groups.merge(_estimates(*_counts(scope, runs), times, bool(asked)), on="curve")
    if scope.ci:
        # Runs that were censored before a time tell nothing of it.
        effective = found[[f"{name}_low" for name in weights]].min(axis=1) * found["_followed"]
        for name in _SHARES:
            ends = score_ends(found[name].to_numpy(), effective.to_numpy(), scope.ci)
            found[f"{name}_low"], found[f"{name}_high"] = ends
    found = found.drop(columns=["curve", *found.filter(regex="^_")])
    return with_first(
        found, *columns_of(scope.by), "running_s", *_SHARES, "at_risk", "jobs_at_risk"
    )


def _counts(scope: Scope, runs: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The endings of each curve by step and next censoring, and its jobs by their last step."""
    times = f"SELECT DISTINCT curve, followed_s AS time FROM ({runs}) WHERE ending = 'censored'"
    with scope.gathered(times=times) as database:
        censorings = database.sql("SELECT DISTINCT curve, time FROM times").to_arrow_table()
    queries = {
        "parts": f"""
            SELECT curve, step, coalesce(censorings.time, 'inf'::DOUBLE) AS time, {_COUNTS}
            FROM runs ASOF LEFT JOIN (SELECT curve AS own, time FROM censorings) AS censorings
                ON curve = own AND followed_s <= censorings.time
            GROUP BY ALL""",
        "lasts": """
            SELECT curve, step, count(*) AS jobs
            FROM (SELECT curve, max(step) AS step FROM runs GROUP BY curve, job) GROUP BY ALL""",
    }
    merge = f"SELECT cell, curve, step, time, {_SUMS} FROM parts GROUP BY ALL"
    work = BucketQueries(queries, {"runs": runs}, {"censorings": censorings})
    with open_parts(scope.run(work, {"parts": merge})) as database:
        return (
            database.sql(f"{merge} ORDER BY curve, step, time").df(),
            database.sql("SELECT curve, step, sum(jobs) AS jobs FROM lasts GROUP BY ALL").df(),
        )


def _estimates(
    counts: pd.DataFrame, lasts: pd.DataFrame, times: list[float], at_every_time: bool
) -> pd.DataFrame:
    """A row for each curve and each time at which it is known. Terminations precede censorings."""
    curve, leaving = counts["curve"], counts[_ENDINGS].sum(axis="columns")
    runs = leaving.groupby(curve).transform("sum")
    remaining = runs - leaving.groupby(curve).cumsum()
    at_risk = remaining + leaving
    running = ((remaining + counts["censored"]) / at_risk).groupby(curve).cumprod()
    each = running.groupby(curve).shift(fill_value=1) / at_risk
    incidence = counts[_ENDINGS[:-1]].mul(each, axis="index").groupby(curve).cumsum()
    reached = counts[["curve", "step"]].assign(
        at_risk=remaining,
        running_share=running,
        **incidence.clip(upper=1).add_suffix("_share"),
        _followed=1 - counts["censored"].groupby(curve).cumsum() / runs,
        _until_s=counts["time"].where((remaining == 0) & (running > 0), math.inf),
    )
    # Each curve begins with all its runs at risk, and ends with the step of its longest.
    begins = at_risk.groupby(curve).first().reset_index(name="at_risk")
    begins = begins.assign(step=-1, running_share=1.0, _followed=1.0, _until_s=math.inf)
    known = pd.concat([begins, reached]).fillna(0).astype({"step": np.int64})
    grid = begins[["curve"]].merge(pd.DataFrame({"step": range(len(times))}), how="cross")
    gone = grid.merge(lasts, how="left")["jobs"].fillna(0).groupby(grid["curve"]).cumsum()
    jobs = grid["curve"].map(lasts.groupby("curve")["jobs"].sum())
    grid = grid.assign(jobs_at_risk=(jobs - gone).astype(np.int64))
    if not at_every_time:
        grid = grid[grid["step"] <= grid["curve"].map(counts.groupby("curve")["step"].max())]
    in_order = (rows.sort_values("step", kind="stable") for rows in (grid, known))
    rows = pd.merge_asof(*in_order, on="step", by="curve")
    rows["running_s"] = np.take(times, rows.pop("step"))
    return rows[rows["running_s"] <= rows["_until_s"]]
