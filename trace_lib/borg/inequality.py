"""How unevenly resources are spread over jobs, and any total over users or programs."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trace_lib.borg.waste import count_unseen_starts, hours_sql
from trace_lib.errors import InputError, MissingDataError, check_choice
from trace_lib.query import intervals
from trace_lib.query.grouping import Bins, By, Key, checked_edges, columns_of, names_in, with_first
from trace_lib.query.intervals import Values
from trace_lib.query.scope import Scope
from trace_lib.query.tables import table
from trace_lib.store.database import identifier

_EDGES = [float(f"{digit}e{power}") for power in range(-6, 10) for digit in (1, 1.5, 2, 3, 5, 7)]
_NEEDS = {"used": ["task_usage", "whole_usage"], "requested": ["task_events"]}
_COLUMNS = [
    *("resource", "measure", "hours", "jobs_at_least", "job_share", "hours_share", "overall_jobs"),
    *("overall_mean_h", "overall_top_1pct_share", "overall_squared_cv"),
    *("overall_largest_job_share", "overall_largest_job"),
]


@table
def job_usage(scope: Scope, by: By = "used", bins: Bins = None) -> pd.DataFrame:
    """The survival curve of resource-hours per job, for each `resource`.

    For each threshold of `hours`, `jobs_at_least` reach it. They are `job_share` of the jobs and
    hold `hours_share` of the hours. A curve ends with the last threshold that a job reaches. The
    `overall_` columns are of the whole curve: its jobs, their mean, the largest, the share of the
    largest 1% (rounded up to whole jobs), and the variance over the squared mean. The last two
    rest on a few jobs, so resampling gives them no sound interval.

    `by` is "used" (from the usage table) or "requested" (requests times running time), with any
    attributes, and `bins` are the thresholds. Jobs that never ran, and alloc sets, are left out. A
    job that has not ended counts with the hours that it has so far. There is no curve where the
    hours of over 1% of the jobs are unknown.
    """
    names = names_in(by)
    charge = "requested" if "requested" in names else "used"
    edges = sorted({0.0, *(checked_edges(bins) or _EDGES)} - {math.inf})
    scope.require(*_NEEDS[charge])
    scope.leave_out_survivors()
    keys = scope.group(names, traits={name: Key(name) for name in _NEEDS})
    keys = scope.by = [key for key in keys if key.column not in _NEEDS]
    if charge == "requested":
        count_unseen_starts(scope)
    jobs, curves = _hours_per_job(scope, charge, keys), []
    firsts = np.flatnonzero(~jobs.duplicated(columns_of(keys)))
    for first, stop in pairwise([*firsts, len(jobs)]):
        for resource in scope.resources:
            hours = jobs[resource].to_numpy(float)[first:stop]
            known = np.flatnonzero(~np.isnan(hours))
            if len(known) and len(hours) - len(known) <= scope.tolerance * len(hours):
                units = jobs["unit"].to_numpy()[first + known]
                curve = _survival(hours[known], units, edges, scope)
                # Of equally large jobs, the last in the order of hashes.
                largest = jobs.iloc[[stop - 1 - np.nanargmax(hours[::-1])]]
                row = largest[columns_of(keys)].assign(
                    resource=resource, measure=charge, overall_largest_job=largest["job"]
                )
                curves.append(row.merge(pd.DataFrame(curve), how="cross"))
    rows = pd.concat(curves, ignore_index=True) if curves else jobs[columns_of(keys)][:0]
    return rows.reindex(columns=list(dict.fromkeys([*columns_of(keys), *_COLUMNS, *rows])))


def _hours_per_job(scope: Scope, charge: str, keys: list[Key]) -> pd.DataFrame:
    """The jobs of each group in the order of their hashes, which fixes the order of every sum."""
    view = "job_requests"
    if charge == "used":
        view = """(
            SELECT * EXCLUDE (held_s), start_time AS since, NULL::DOUBLE AS gpu,
                greatest(end_time - greatest(start_time, hour_zero()), 0) / 1e6 AS held_s
            FROM job_usage)"""
    groups = "".join(f"{key.named_sql}, " for key in keys if key.column != "job")
    sums = ", ".join(f"{hours_sql(name, scope.tolerance)} AS {name}" for name in scope.resources)
    unit = 'user_hash(min("user"))' if scope.resample == "user" else "0::UBIGINT"
    per_job = f"""
        SELECT * REPLACE (if(unit = 0, hash, unit) AS unit) FROM (
            SELECT *, job_hash(job) AS hash
            FROM (SELECT {groups} job, {sums}, {unit} AS unit FROM {view} GROUP BY ALL))"""
    order = ["cell", *(key.order_sql(identifier(key.column)) for key in keys), "hash"]
    with scope.gathered(jobs=per_job) as database:
        ordered = database.sql(f"SELECT * EXCLUDE (hash) FROM jobs ORDER BY {', '.join(order)}")
        return ordered.to_arrow_table().to_pandas(self_destruct=True)


def _survival(hours: Values, unit: ArrayLike, edges: list[float], scope: Scope) -> dict[str, Any]:
    """The columns of one curve."""
    count, total = len(hours), math.fsum(hours) or math.nan
    # Rounded, so that a job that is exactly at a threshold reaches it.
    step = np.searchsorted(edges, hours.round(12), "right") - 1
    top = np.sort(hours)[-math.ceil(count / 100) :]
    curve = {
        "hours": edges[: step.max() + 1],
        "jobs_at_least": np.bincount(step)[::-1].cumsum()[::-1],
        "overall_jobs": count,
        "overall_mean_h": math.fsum(hours) / count,
        "overall_top_1pct_share": math.fsum(top) / total,
        "overall_squared_cv": math.fsum((hours - hours.mean()) ** 2) / count / (total / count) ** 2,
        "overall_largest_job_share": top[-1] / total,
    }
    units = pd.factorize(unit)[0] if scope.ci else np.zeros(0, int)
    for name, size in (("job_share", np.ones(count)), ("hours_share", hours)):
        at_least = np.bincount(step, size)[::-1].cumsum()[::-1]
        share = curve[name] = intervals.ratio(at_least, at_least[:1])
        if scope.ci:
            whole = np.bincount(units, size)
            parts = (np.bincount(units, size * (step >= n)) for n in range(len(share)))
            squares = np.array(
                [[(a * a).sum(), (a * whole).sum(), (whole**2).sum()] for a in parts]
            )
            effective = intervals.effective_units(share, at_least[:1], squares.T)
            effective *= 1 if len(whole) >= intervals.FEWEST_UNITS else np.nan
            ends = intervals.score_ends(share, effective, scope.ci)
            curve[f"{name}_low"], curve[f"{name}_high"] = ends
    if scope.ci:
        sums = np.bincount(units, hours).astype(float), np.bincount(units).astype(float)
        ends = intervals.bootstrap_t(*sums, scope.ci, scope.seed)
        curve["overall_mean_h_low"], curve["overall_mean_h_high"] = ends
    return curve


def concentration(table: pd.DataFrame, of: str, columns: Sequence[str] = ("jobs",)) -> pd.DataFrame:
    """Rank a table's groups by each of some columns, and add them up from the largest down.

    A row has the `measure`, a group's `rank` and `value`, and the `cumulative_share` of the groups
    up to it. Groups that hold nothing have no row. The other columns are of the whole ranking: its
    `groups` and `total`, the shares of the largest group and of the largest 1% and 10% (rounded up
    to whole groups), and the `gini` coefficient, which is 0 if all hold the same and nears 1 if
    one holds all. Rows that do not name their group are left out and counted.

    Parameters
    ----------
    table
        A table with a row for each group, such as `job_outcomes(by="user")`.
    of
        The grouping column that is ranked. Each cell, and each value of any other grouping, has a
        ranking of its own.
    columns
        Counts or sums. A share of the row's `jobs`, such as "fail_share", stands for those jobs.

    Examples
    --------
    >>> from trace_lib import borg
    >>> table = borg.concentration(borg.job_outcomes(by="user"), "user", ["jobs", "fail_share"])
    """
    for name in [of, *columns]:
        check_choice("column", name, list(table.columns))
    by = [name for name in table.attrs.get("by", []) if name != of and name in table]
    keys = ["cell", *by]
    if table.duplicated([*keys, of]).any():
        raise InputError(f"The table must have one row for each {of}: group it by nothing else.")
    rankings = [
        _ranking(rows, of, column).assign(**dict(zip([*keys, "origin"], group, strict=True)))
        for group, rows in table.dropna(subset=of).groupby(
            [*keys, "origin"], sort=False, dropna=False
        )
        for column in columns
        if rows[column].sum() > 0
    ]
    if not rankings:
        raise MissingDataError(f"No {of} in the table has any {' or '.join(columns)}.")
    ranked = with_first(pd.concat(rankings, ignore_index=True), *keys)
    left_out = {cell: dict(counts) for cell, counts in table.attrs.get("left_out", {}).items()}
    if "jobs" in table:
        for cell, jobs in table[table[of].isna()].groupby("cell")["jobs"].sum().items():
            left_out.setdefault(cell, {})[f"jobs without a {of}"] = int(jobs)
    ranked.attrs = {**table.attrs, "by": by, "ci": None, "left_out": left_out}
    return ranked


def _ranking(rows: pd.DataFrame, of: str, column: str) -> pd.DataFrame:
    amounts, measure = rows[column].astype(float).fillna(0), column
    if column.endswith("_share"):
        amounts, measure = (amounts * rows["jobs"]).round(), column.replace("_share", "_jobs")
    order = np.argsort(-amounts.to_numpy(float), kind="stable")
    values, count = amounts.to_numpy(float)[order], len(rows)
    shares = values.cumsum() / values.cumsum()[-1]
    ranking = {
        "measure": measure,
        "rank": np.arange(1, count + 1),
        of: rows[of].to_numpy()[order],
        "value": values,
        "cumulative_share": shares,
        "groups": count,
        "total": math.fsum(values),
        "largest_share": shares[0],
        **{f"top_{n}pct_share": shares[math.ceil(count * n / 100) - 1] for n in (1, 10)},
        "gini": (2 * math.fsum(shares) - 1) / count - 1,
    }
    return pd.DataFrame(ranking)[values > 0]
