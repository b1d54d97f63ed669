"""How long attempts run before each termination: the Aalen-Johansen estimate.

The estimate depends on a termination's time only through the censorings and the table's rows that
it falls between. So each is moved up to the next of those, which keeps the result exact and lets
the buckets return counts in place of attempts.
"""

import math
from typing import Unpack

import numpy as np
import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.coverage import recorded_spans, spans_sql
from trace_lib.borg.export_edges import note_edges
from trace_lib.formats.schema import SECOND, TERMINATIONS
from trace_lib.history.views import IS_ATTEMPT
from trace_lib.query import intervals
from trace_lib.query.buckets import BucketQueries, open_parts
from trace_lib.query.gaps import with_first
from trace_lib.query.grouping import Key, columns_of
from trace_lib.query.measures import Count, Jobs, LargestJob, Measure, Values, ratio
from trace_lib.query.options import Bins, By, Options, StoreLike, checked_edges, names_in
from trace_lib.query.scope import Scope
from trace_lib.query.table import Table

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
    "never_started": """coalesce(start_time = after_window(),
        first_event IN ('SUBMIT', 'QUEUE', 'ENABLE', 'UPDATE_PENDING'))""",
    "of_unknown_age": "opens IS NULL OR followed_s IS NULL",
}
_OF_JOBS: dict[str, Measure] = {"censored": Count("ending = 'censored'"), "jobs": Jobs()}
_OF_ATTEMPTS = {
    "attempts": Count(),
    **_OF_JOBS,
    "most_unsuccessful_job": LargestJob(Count("ending NOT IN ('finish', 'censored')")),
}


@catalogued(example='by="tier", bins=[60, 3600]')
def time_to_termination(
    store: StoreLike = None, *, by: By = None, bins: Bins = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """The cumulative incidence of each termination by running time (Aalen-Johansen).

    `evict_share` to `lost_share` are the chances that an attempt has ended in that way after at
    most `running_s` seconds, and `running_share` is the rest. The terminations compete, so the six
    add up to 1. An attempt that still runs when the events stop is `censored`: it counts for as
    long as it was seen. `at_risk` attempts of `jobs_at_risk` jobs were seen to run for longer than
    the row's time. A curve stops where its last attempt is censored, as nothing is known beyond.

    The other columns are of the whole curve. `most_unsuccessful_job` has the most terminations
    other than FINISH. `never_started` attempts are left out. So are those `of_unknown_age`, which
    started before the window.

    Parameters
    ----------
    by
        Attributes to group by. With "whole_jobs" among them, the table follows jobs from their
        first start to their outcome, and needs only job events.
    bins
        The running times of the rows, in seconds.
    """
    names, asked = names_in(by), [time for time in checked_edges(bins) if time < math.inf]
    of_jobs = "whole_jobs" in names
    events = "job_events" if of_jobs else "task_events"
    scope = Scope(store, [events], **options)
    spans = spans_sql(recorded_spans(scope, events))
    rows = _RUNS.format(rows=_JOBS if of_jobs else _ATTEMPTS, spans=spans)
    overall = Table(
        rows,
        left_out=_LEFT_OUT,
        traits={"whole_jobs": Key("whole_jobs")},
        measures=_OF_JOBS if of_jobs else _OF_ATTEMPTS,
    )
    keys = overall.keys(scope, [name for name in names if name != "whole_jobs"])
    curve = Key("curve", f"hash({', '.join(['cell_label()', *(k.value_sql for k in keys)])})")
    groups = overall.answer(scope, [*keys, curve])

    # Intervals need a fine grid, whichever rows are asked for.
    times = sorted({float(time) for time in [*_TIMES, *asked]})
    steps = " ".join(
        f"WHEN followed_s <= {time!r}::DOUBLE THEN {n}" for n, time in enumerate(times)
    )
    runs = f"""
        SELECT {curve.value} AS curve, job, ending, followed_s,
            CASE {steps} ELSE {len(times)} END AS step
        FROM ({rows}) WHERE NOT ({_LEFT_OUT["of_unknown_age"]})"""
    counts, per_job = _counts(scope, runs)
    estimates = _estimates(counts, per_job, times, asked)
    if scope.ci:
        estimates = _with_intervals(estimates, per_job, len(times), scope.ci, scope.seed)
    table = with_first(groups.merge(estimates, on="curve"), *columns_of(keys), *estimates)
    note_edges(scope)
    return scope.finished(table.drop(columns=["curve", "step"]), keys)


def _counts(scope: Scope, runs: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The endings of each curve in the order of time, and those of each job in each step."""
    times = f"SELECT DISTINCT curve, followed_s AS time FROM ({runs}) WHERE ending = 'censored'"
    with scope.gathered(times=times) as database:
        censorings = database.sql("SELECT DISTINCT curve, time FROM times").to_arrow_table()
    per_step = f"SELECT curve, job_hash(job) AS hash, step, {_COUNTS} FROM runs GROUP BY ALL"
    furthest = (
        "SELECT curve, job_hash(job) AS hash, max(step) AS step FROM runs GROUP BY curve, job"
    )
    queries = {
        "counts": f"""
            SELECT curve, step, coalesce(censorings.time, 'inf'::DOUBLE) AS time, {_COUNTS}
            FROM runs ASOF LEFT JOIN (SELECT curve AS own, time FROM censorings) AS censorings
                ON curve = own AND followed_s <= censorings.time
            GROUP BY ALL""",
        "per_job": per_step if scope.ci else furthest,
    }
    merge = f"SELECT cell, curve, step, time, {_SUMS} FROM parts GROUP BY ALL"
    work = BucketQueries(queries, f"CREATE TEMP TABLE runs AS {runs}", {"censorings": censorings})
    parts = scope.run(work, {"counts": merge})
    with open_parts({"parts": parts["counts"], "per_job": parts["per_job"]}) as database:
        return (
            database.sql(f"{merge} ORDER BY curve, step, time").df(),
            database.sql("SELECT * EXCLUDE (cell) FROM per_job ORDER BY curve, step, hash").df(),
        )


def _estimates(
    counts: pd.DataFrame, per_job: pd.DataFrame, times: list[float], asked: list[float]
) -> pd.DataFrame:
    """A row for each curve and each time at which it is known. Terminations precede censorings."""
    curve, leaving = counts["curve"], counts[_ENDINGS].sum(axis="columns")
    remaining = leaving.groupby(curve).transform("sum") - leaving.groupby(curve).cumsum()
    at_risk = remaining + leaving
    running = ((remaining + counts["censored"]) / at_risk).groupby(curve).cumprod()
    each = running.groupby(curve).shift(fill_value=1) / at_risk
    incidence = counts[_ENDINGS[:-1]].mul(each, axis="index").groupby(curve).cumsum()
    reached = counts[["curve", "step"]].assign(
        at_risk=remaining,
        running_share=running,
        **incidence.clip(upper=1).add_suffix("_share"),
        last_censored_s=counts["time"].where((remaining == 0) & (running > 0), math.inf),
    )

    # Each curve begins with all its runs at risk, and ends with the step of its longest.
    begins = at_risk.groupby(curve).first().reset_index(name="at_risk")
    begins = begins.assign(step=-1, running_share=1.0, last_censored_s=math.inf)
    lasts = counts.groupby("curve")["step"].max().clip(upper=len(times) - 1)
    sizes = np.full(len(lasts), len(times)) if asked else lasts.to_numpy(int) + 1
    grid = pd.DataFrame({"curve": lasts.index.repeat(sizes)})
    grid["step"] = grid.groupby("curve").cumcount()
    grid["running_s"] = np.take(times, grid["step"])
    furthest = per_job.groupby(["curve", "hash"])["step"].max().reset_index()
    gone = furthest.groupby(["curve", "step"]).size()
    gone = gone.reindex(pd.MultiIndex.from_frame(grid[["curve", "step"]]), fill_value=0)
    jobs = grid["curve"].map(furthest["curve"].value_counts())
    grid["jobs_at_risk"] = (jobs - gone.groupby("curve").cumsum().to_numpy()).astype(np.int64)

    known = pd.concat([begins, reached]).fillna(0).astype({"step": np.int64})
    rows = pd.merge_asof(
        grid.sort_values("step", kind="stable"),
        known.sort_values("step", kind="stable"),
        on="step",
        by="curve",
    )
    rows = rows[rows["running_s"] <= rows["last_censored_s"]]
    rows = rows[rows["running_s"].isin(asked)] if asked else rows
    return rows[["curve", "step", "running_s", *_SHARES, "at_risk", "jobs_at_risk"]]


def _with_intervals(
    estimates: pd.DataFrame, per_job: pd.DataFrame, steps: int, level: float, seed: int
) -> pd.DataFrame:
    """Resamples are life tables on the grid. Their spread is laid around the exact estimate."""
    columns = [f"{name}{end}" for name in _SHARES for end in ("", "_low", "_high")]
    ends = {name: np.full(len(estimates), np.nan) for name in columns if name not in _SHARES}
    places_of, exact = estimates.groupby("curve").indices, estimates[_SHARES].to_numpy().T
    sizes = per_job.groupby("curve")["hash"].transform("nunique")
    for curve, own in per_job[sizes >= intervals.FEWEST_JOBS].groupby("curve"):
        if (places := places_of.get(curve)) is None:
            continue
        step, values = own["step"].to_numpy(np.int64), own[_ENDINGS].to_numpy(float)
        whole = np.stack([np.bincount(step, column, steps + 1) for column in values.T])[..., None]
        resampled = intervals.resampled_sums(step, own["hash"].to_numpy(), values, steps + 1, seed)
        errors = _life_table(resampled) - _life_table(whole.astype(float))
        errors = errors[:, estimates["step"].to_numpy()[places]]
        for name, share, error in zip(_SHARES, exact, errors, strict=True):
            shares = (share[places, None] + error).clip(0, 1)
            for end, at in intervals.ends(name, shares, level, intervals.FEWEST_JOBS).items():
                ends[end][places] = at
    return with_first(estimates.assign(**ends), "curve", "step", "running_s", *columns)


def _life_table(endings: Values) -> Values:
    """The shares by step and resample. A run that is censored in a step is at risk for half."""
    entering = endings.sum(axis=0)[::-1].cumsum(axis=0)[::-1]
    hazards = np.nan_to_num(ratio(endings[:-1], entering - endings[-1] / 2))
    running = (1 - hazards.sum(axis=0)).cumprod(axis=0)
    before = np.vstack([np.ones_like(running[:1]), running[:-1]])
    return np.concatenate([running[None], (before * hazards).cumsum(axis=1)])
