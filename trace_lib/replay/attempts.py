"""Reading a window's attempts, and the submissions that they make.

In Borg, evictions are the scheduler's doing, so an attempt and the retries after its evictions
make one submission. Any other termination is the task's own, and what follows it is the next one.
Where the scheduler is not taken to evict, each attempt is a submission.
"""

import numpy as np
import pandas as pd

from trace_lib.formats.schema import SECOND, TERMINATIONS
from trace_lib.history.periods import Span
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.query.scope import Scope
from trace_lib.sim.tasks import leave_out

COLUMNS = [
    *("job", "task", "attempt", "priority", "tier", "machine", "submit", "start", "end"),
    *("cpu", "memory", "outcome", "carried_over", "alloc_set", "never_started", "wait_known"),
    *("submission", "gpu", "nodes", "user", "account", *LIKE_TIERS),
]


def with_allocs(view: str, form: str = "") -> str:
    """A view's rows, and those of the alloc instances, which hold resources as tasks do."""
    return f"""(
        SELECT *, false AS alloc_set FROM {form}{view}
        UNION ALL SELECT *, true FROM {form}alloc_{view})"""


def _overlapping(span: Span, form: str = "") -> str:
    opens, closes = span
    return f"""(
        FROM {with_allocs("attempts", form)}
        WHERE coalesce(ready_time, begin_time) <= {closes}
            AND (end_time IS NULL OR end_time > {opens} OR begin_time >= {opens}))"""


def read_jobs(scope: Scope, span: Span) -> pd.DataFrame:
    """Each selected job's tier, its number of attempts, and its demand inside the window."""
    opens, closes = span
    ran = f"least(end_time, {closes}) - greatest(coalesce(start_time, {closes}), {opens})"
    query = f"""
        SELECT job, min(tier) AS tier, count(*) AS attempts,
            fsum(cpu * greatest({ran}, 0)) AS cpu, fsum(memory * greatest({ran}, 0)) AS memory
        FROM {_overlapping(span)} GROUP BY job"""
    table: pd.DataFrame = scope.per_bucket(jobs=query)["jobs"].to_pandas()
    return table


def read_attempts(
    scope: Scope, span: Span, columns: str, rest: str, form: str = ""
) -> pd.DataFrame:
    """Attempts in history order, with further `columns`. `rest` is SQL that joins or filters."""
    opens, closes = span

    def seconds(time: str) -> str:
        return f"(nullif({time}, after_window()) - {opens}) / {SECOND}"

    # The simulator cannot resize, so an attempt asks for its mean request inside the window.
    length = f"least(until, {closes}) - greatest(since, {opens})"
    means = (
        f"fsum({x} * ({length})) / sum({length}) AS _mean_{x}" for x in ("cpu", "memory", "gpu")
    )
    requests = (f"coalesce(_mean_{x}, {x}) AS {x}" for x in ("cpu", "memory", "gpu"))
    # A suspended job holds nothing, so its running time counts and not its end.
    end = f"coalesce(start_time + (running_s * {SECOND})::BIGINT, end_time)"
    query = f"""
        SELECT job, task, alloc_set, coalesce(priority, -1)::BIGINT AS priority,
            tier, outcome::TEXT AS outcome, {seconds("coalesce(ready_time, begin_time)")} AS submit,
            {seconds("start_time")} AS start, {seconds(end)} AS "end",
            coalesce(alloc_job, 0) != 0 AS in_alloc, {columns}
        FROM (
            SELECT * REPLACE ({", ".join(requests)}) FROM {_overlapping(span, form)} LEFT JOIN (
                SELECT job, task, alloc_set, attempt, {", ".join(means)}
                FROM {with_allocs("requests", form)}
                WHERE {length} > 0
                    AND (since > start_time OR until < coalesce(end_time, after_window()))
                GROUP BY ALL
            ) USING (job, task, alloc_set, attempt)
        ) {rest}
        ORDER BY job, alloc_set, task, attempt"""
    rows = scope.per_bucket(rows=query)["rows"].drop_columns("cell")
    table = rows.to_pandas(categories=["user", "tier", "outcome"])
    # Jobs go in order of id, so that the number of buckets breaks no tie. Text ids are mostly
    # numbers, and so the shorter come first.
    places, ids = pd.factorize(table["job"], sort=True)
    lengths = ids.astype(str).str.len().to_numpy()
    table = table.take(np.lexsort((places, lengths[places]))).reset_index(drop=True)
    return table.assign(
        tier=table["tier"].cat.set_categories(list(scope.stored[0].record.profile.tiers)),
        outcome=table["outcome"].cat.set_categories(list(TERMINATIONS)),
        user=table["user"].cat.reorder_categories(table["user"].cat.categories.sort_values()),
    )


def usable_attempts(attempts: pd.DataFrame, evicts: bool) -> tuple[pd.DataFrame, dict[str, int]]:
    """The attempts that can be replayed, numbered by `submission`, and counts of the others."""
    retries = ~opens_task(attempts) & (attempts["outcome"].shift() == "EVICT").to_numpy()
    submission = np.cumsum(~(retries & evicts)) - 1
    started = attempts["start"].notna()

    def in_any_attempt(holds: pd.Series) -> np.ndarray:
        return np.asarray(np.bincount(submission, holds)[submission] > 0)

    unknown_request = ~((attempts["cpu"] >= 0) & (attempts["memory"] >= 0))
    reasons = {
        "inside an alloc": in_any_attempt(attempts["in_alloc"]),
        "on a dedicated machine": in_any_attempt(attempts["machine"] == -1),
        "no request": in_any_attempt(started & unknown_request),
        "at odds with the configuration": attempts.get("at_odds", False),
    }
    keep, counts = leave_out({f"attempts left out: {why}": rows for why, rows in reasons.items()})
    attempts = attempts.assign(
        submission=submission,
        never_started=~in_any_attempt(started),
        carried_over=attempts["submit"] < 0,
        machine=attempts["machine"].astype("Int64").mask(attempts["machine"] == 0),
    )
    return attempts[keep].reset_index(drop=True), counts


def submissions(attempts: pd.DataFrame, seconds: float, evicts: bool) -> pd.DataFrame:
    """A row per submission, for a window of this length. `outcome` is missing if it is cut off."""
    started = attempts[attempts["start"].notna() | attempts["never_started"]]
    first, last, placed = (
        rows.drop_duplicates("submission", keep=which, ignore_index=True)
        for rows, which in [(attempts, "first"), (attempts, "last"), (started, "first")]
    )
    ran = (started["end"] - started["start"].clip(lower=0)).groupby(started["submission"])
    duration = np.where(last["outcome"] == "FINISH", ran.last(), ran.sum())
    evicted = (last["outcome"] == "EVICT") & evicts
    cut_off = last["end"].isna() | (evicted & (last["end"] > seconds))
    return first.drop(columns=["start", "end", "in_alloc"]).assign(
        trace_task=first["task"],
        submit=first["submit"].clip(lower=0),
        duration=np.where(cut_off, seconds + 1, np.fmax(duration, 1 / SECOND)),
        cpu=placed["cpu"],
        memory=placed["memory"],
        was_running=placed["start"] < 0,
        machine=placed["machine"].where(placed["start"] < 0),
        # Work that was given up after an eviction must not look evicted by the simulator.
        outcome=last["outcome"].mask(evicted, "KILL").mask(cut_off),
        given_up=evicted & ~cut_off,
    )


def numbered(tasks: pd.DataFrame) -> pd.DataFrame:
    """The submissions as the tasks of their jobs, each waiting for its task's one before."""
    number = tasks.groupby("job", sort=False).cumcount()
    return tasks.assign(task=number, parents=(number - 1).astype("Int64").mask(opens_task(tasks)))


def inside(attempts: pd.DataFrame, seconds: float, origin: str) -> pd.DataFrame:
    """The attempts as far as the window shows them, in the form that users get."""
    started, ended = attempts["start"] <= seconds, attempts["end"] <= seconds
    shown = attempts.assign(
        attempt=attempts.groupby(np.cumsum(opens_task(attempts))).cumcount(),
        machine=attempts["machine"].where(started),
        submit=attempts["submit"].clip(lower=0),
        start=attempts["start"].clip(lower=0).where(started),
        end=attempts["end"].where(ended),
        outcome=attempts["outcome"].where(ended),
        origin=pd.Series(origin, attempts.index, "category"),
    )
    return shown.filter([*COLUMNS, "origin"]).reset_index(drop=True)


def opens_task(rows: pd.DataFrame) -> np.ndarray:
    keys = [rows[column].to_numpy() for column in ("job", "alloc_set", "task")]
    return np.append(True, np.any([key[1:] != key[:-1] for key in keys], axis=0))[: len(rows)]
