"""How unevenly resources are spread over jobs."""

import math
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trace_lib.borg.catalogue import catalogued
from trace_lib.borg.demands import count_unseen_starts, hours_sql
from trace_lib.borg.usage import checked_usage
from trace_lib.query import intervals
from trace_lib.query.grouping import Key, columns_of
from trace_lib.query.measures import Values, ratio
from trace_lib.query.options import Bins, By, Options, StoreLike, checked_edges, names_in
from trace_lib.query.scope import Scope
from trace_lib.store.database import identifier

_EDGES = [float(f"{digit}e{power}") for power in range(-6, 10) for digit in (1, 1.5, 2, 3, 5, 7)]
_TABLE_OF_CHARGE = {"used": "task_usage", "requested": "task_events"}
_USED_US = "greatest(end_time, hour_zero()) - greatest(start_time, hour_zero())"
_COLUMNS = [
    *("hours", "jobs_at_least", "job_share", "hours_share", "overall_jobs", "overall_mean_h"),
    *("overall_top_1pct_share", "overall_squared_cv", "overall_largest_job_share"),
]


@catalogued(example='by=["requested", "tier"]')
def job_usage(
    store: StoreLike = None, *, by: By = "used", bins: Bins = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """The survival curve of resource-hours per job, for each `resource`.

    For each threshold of `hours`, `jobs_at_least` reach it. They are `job_share` of the jobs and
    hold `hours_share` of the hours. A curve ends with the last threshold that a job reaches. The
    `overall_` columns are of the whole curve: its jobs, their mean, the largest, the share of the
    largest 1% (rounded up to whole jobs), and the variance over the squared mean. The last two
    rest on a few jobs, so resampling gives them no sound interval.

    Jobs that never ran, and alloc sets, are left out. A job that has not ended counts with the
    hours that it has so far.

    Parameters
    ----------
    by
        "used" (from the usage table) or "requested" (requests times running time), and attributes
        to group by.
    bins
        The thresholds, in hours.
    """
    names = names_in(by)
    charge = "requested" if "requested" in names else "used"
    edges = sorted({0.0, *(checked_edges(bins) or _EDGES)} - {math.inf})
    scope = Scope(store, [_TABLE_OF_CHARGE[charge]], **options)
    if charge == "used":
        checked_usage(scope, "jobs have used more than is shown")
    else:
        count_unseen_starts(scope)
    keys = scope.keys(names, traits={name: Key(name) for name in _TABLE_OF_CHARGE})
    keys = [key for key in keys if key.column not in _TABLE_OF_CHARGE]
    groups = columns_of(keys)
    jobs = _hours_per_job(scope, charge, keys)
    hours = {name: jobs[name].to_numpy(float, na_value=np.nan) for name in scope.resources}
    hashes, curves = jobs["hash"].to_numpy(), []
    for members in np.split(np.arange(len(jobs)), np.flatnonzero(~jobs.duplicated(groups))[1:]):
        for resource in scope.resources:
            # Rising, and then in the order of hashes, which fixes the order of every sum.
            rising = members[np.argsort(hours[resource][members], kind="stable")]
            if len(known := rising[~np.isnan(hours[resource][rising])]):
                curve = _survival(hours[resource][known], hashes[known], edges, scope)
                curves.append({**curve, "resource": resource, "largest": known[-1]})
    return scope.finished(_as_table(curves, jobs[groups], jobs["job"], charge), keys)


def _as_table(
    curves: list[dict[str, Any]], groups: pd.DataFrame, ids: pd.Series, charge: str
) -> pd.DataFrame:
    columns = {
        name: np.concatenate(
            [np.broadcast_to(c[name], len(c["hours"])) for c in curves] or [np.empty(0)]
        )
        for name in dict.fromkeys(["largest", "resource", *_COLUMNS, *next(iter(curves), [])])
    }
    largest = columns.pop("largest").astype(int)
    return groups.iloc[largest].assign(
        resource=columns.pop("resource"),
        measure=charge,
        **columns,
        overall_largest_job=ids.array[largest],
    )


def _hours_per_job(scope: Scope, charge: str, keys: list[Key]) -> pd.DataFrame:
    if charge == "requested":
        view, hours = "job_requests", {name: hours_sql(name) for name in scope.resources}
    else:
        view, hours = "job_usage", {name: hours_sql(name, _USED_US) for name in ("cpu", "memory")}
    groups = "".join(f"{key.named_sql}, " for key in keys if key.column != "job")
    sums = ", ".join(f"{hours.get(name, 'NULL::DOUBLE')} AS {name}" for name in scope.resources)
    per_job = f"SELECT {groups} job, {sums} FROM {view} GROUP BY ALL"
    order = ["cell", *(key.order_sql(identifier(key.column)) for key in keys), "hash"]
    with scope.gathered(jobs=f"SELECT *, job_hash(job) AS hash FROM ({per_job})") as database:
        return database.sql(f"FROM jobs ORDER BY {', '.join(order)}").df()


def _survival(
    hours: Values, hashes: NDArray[np.uint64], edges: list[float], scope: Scope
) -> dict[str, Any]:
    """The columns of one curve, from its jobs in rising order."""
    count = len(hours)
    # Rounded, so that a job that is exactly at a threshold reaches it.
    step = np.searchsorted(edges, hours.round(12), "right") - 1
    values = np.column_stack([np.ones(count), hours])
    exact = np.stack([np.bincount(step, column) for column in values.T], dtype=float)[..., None]
    total = math.fsum(hours) or math.nan
    curve = {
        "hours": edges[: step[-1] + 1],
        "jobs_at_least": np.bincount(step)[::-1].cumsum()[::-1],
        **{name: shares[:, 0] for name, shares in _along_curve(exact).items()},
        "overall_jobs": count,
        "overall_top_1pct_share": math.fsum(hours[-math.ceil(count / 100) :]) / total,
        "overall_squared_cv": math.fsum((hours - hours.mean()) ** 2) / count / (total / count) ** 2,
        "overall_largest_job_share": hours[-1] / total,
    }
    if scope.ci:
        steps = step[-1] + 1
        resampled = intervals.resampled_sums(step, hashes, values, steps, scope.seed)
        for name, shares in _along_curve(resampled).items():
            curve |= intervals.ends(name, shares, scope.ci, count)
    return curve


def _along_curve(sums: Values) -> dict[str, Values]:
    """The curve's shares and its mean, from the jobs and the hours between its thresholds."""
    jobs, hours = sums[:, ::-1].cumsum(axis=1)[:, ::-1]
    return {
        "job_share": ratio(jobs, jobs[:1]),
        "hours_share": ratio(hours, hours[:1]),
        "overall_mean_h": np.broadcast_to(ratio(hours[:1], jobs[:1]), jobs.shape),
    }
