"""From observed attempts to the tasks of a workload, and from their schedule back to attempts.

In Borg, evictions are the scheduler's doing, so an attempt and the retries after its evictions
make one submission. Any other termination is the task's own, and what follows it is the next one.
Where the scheduler is not taken to evict, each attempt is a submission.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.formats.schema import SECOND, TERMINATIONS
from trace_lib.history.periods import Span
from trace_lib.history.views import views_read_by
from trace_lib.query.buckets import Bucket, open_bucket
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.query.scope import Scope
from trace_lib.sim.results import EVICT, Run

_TASK = ["job", "alloc_set", "task"]
_COLUMNS = [
    *("job", "task", "attempt", "priority", "tier", "machine", "submit", "start", "end"),
    *("cpu", "memory", "outcome", "carried_over", "alloc_set", "never_started", "wait_known"),
    *("submission", "gpu", "nodes", "user", "account", *LIKE_TIERS),
]


def usable_attempts(
    attempts: pd.DataFrame, evicts: bool, at_odds: np.ndarray
) -> tuple[pd.DataFrame, dict[str, int]]:
    """The attempts that can be replayed, numbered by `submission`, and counts of the others."""
    retries = ~_opens_task(attempts) & (attempts["outcome"].shift() == "EVICT").to_numpy()
    submission = np.cumsum(~(retries & evicts)) - 1
    started = attempts["start"].notna()

    def in_any_attempt(holds: pd.Series) -> np.ndarray:
        return np.asarray(np.bincount(submission, holds)[submission] > 0)

    unknown_request = ~((attempts["cpu"] >= 0) & (attempts["memory"] >= 0))
    reasons = {
        "inside an alloc": in_any_attempt(attempts["in_alloc"]),
        "on a dedicated machine": in_any_attempt(attempts["machine"] == -1),
        "no request": in_any_attempt(started & unknown_request),
        "at odds with the configuration": at_odds,
    }
    keep, counts = np.ones(len(attempts), bool), {}
    for reason, holds in reasons.items():
        if count := int((holds & keep).sum()):
            counts[f"attempts left out: {reason}"] = count
        keep &= ~holds
    attempts = attempts.assign(
        submission=submission,
        never_started=~in_any_attempt(started),
        carried_over=attempts["submit"] < 0,
        machine=attempts["machine"].astype("Int64").mask(attempts["machine"] == 0),
    )
    return attempts[keep].reset_index(drop=True), counts


def submissions(attempts: pd.DataFrame, seconds: float, evicts: bool) -> pd.DataFrame:
    """A row per submission, for a window of this length. `outcome` is missing if it is cut off."""

    def of_each(rows: pd.DataFrame, keep: str = "first") -> pd.DataFrame:
        return rows[~rows["submission"].duplicated(keep=keep)].reset_index(drop=True)

    first, last = of_each(attempts), of_each(attempts, "last")
    started = attempts[attempts["start"].notna() | attempts["never_started"]]
    placed = of_each(started)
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
    return tasks.assign(task=number, parents=(number - 1).astype("Int64").mask(_opens_task(tasks)))


def apart_from_held(
    tasks: pd.DataFrame, attempts: pd.DataFrame, hold_backlog: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tasks to schedule, and the attempts that wait just as they were seen to."""
    held = tasks["never_started"]
    if not hold_backlog:
        stated = (tasks["cpu"] >= 0) & (tasks["memory"] >= 0)
        held = held & ~(tasks["outcome"].isna() & stated)
    waits = attempts["submission"].isin(tasks.loc[held, "submission"])
    return numbered(tasks[~held]), attempts[waits]


def counts(attempts: pd.DataFrame, work: pd.DataFrame, held: pd.DataFrame) -> dict[str, int]:
    """What became of the attempts, of which `work` is scheduled and `held` is not."""
    replayed = attempts[~attempts["never_started"]]
    started = work[~work["never_started"]]
    return {
        "tasks": int(work["parents"].isna().sum()),
        "attempts observed": len(attempts),
        "never seen to start: held in the queue": len(held),
        "evicted attempts joined to their retries": len(replayed) - len(started),
        "failed, killed or lost attempts": int(
            replayed["outcome"].isin(["FAIL", "KILL", "LOST"]).sum()
        ),
        "evicted for good, so replayed as killed": int(started["given_up"].sum()),
        "cut off: never seen to end": int(started["outcome"].isna().sum()),
        "running at the start": int(work["was_running"].sum()),
    }


def simulated_attempts(
    run: Run, work: pd.DataFrame, held: pd.DataFrame, until: float, latency_s: float
) -> pd.DataFrame:
    """A run of the submissions `work`, and the attempts that were `held`, in the observed form."""
    tasks, placed = run.workload._tasks, run._attempts
    waiting, instance, retries, since = run._pending
    rows, never = np.append(run._rows, waiting), np.full(len(waiting), np.nan)
    number, place = np.append(placed["attempt"], retries), np.append(placed["machine"], 0 * waiting)
    start, end = np.append(placed["start"], never), np.append(placed["end"], never)
    evicted = np.append(placed["outcome"] == EVICT, np.zeros(len(waiting), bool))
    start += latency_s * ~(tasks["was_running"].to_numpy()[rows] & (number == 0) & (start == 0))
    given = work.set_index("submission", drop=False).loc[tasks["submission"].to_numpy()[rows]]
    attempts = given.filter(_COLUMNS).assign(
        task=given["trace_task"],
        attempt=number,
        machine=pd.Series(run.cluster.names.take(place)).convert_dtypes().array,
        submit=np.append(run._submit(), since).round(6),
        start=np.where(evicted & (start > end), np.nan, np.fmin(start, end)).round(6),
        end=end.round(6),
        outcome=given["outcome"].mask(evicted, "EVICT"),
        carried_over=given["carried_over"] & (number == 0),
        wait_known=True,
    )
    # A job on several nodes is shown by the first.
    is_first = ~tasks["submission"].duplicated().to_numpy()[rows]
    attempts = attempts[is_first & (np.append(placed["instance"], instance) == 0)]
    if len(held):
        kept_back = held.assign(
            attempt=np.arange(len(held)), machine=attempts["machine"][:0].reset_index(drop=True)
        )
        attempts = pd.concat([attempts, kept_back[attempts.columns]])
    attempts = attempts.take(np.lexsort((attempts["attempt"], attempts["submission"])))
    attempts = attempts.reset_index(drop=True)
    return inside(
        _one_after_another(attempts, until) if "parents" in tasks else attempts, until, run._origin
    )


def _one_after_another(attempts: pd.DataFrame, seconds: float) -> pd.DataFrame:
    """A task is submitted again only once its attempts so far have ended, perhaps never."""
    opens = _opens_task(attempts)
    ended = attempts["end"].fillna(np.inf).groupby(np.cumsum(opens)).cummax()
    submit = np.fmax(attempts["submit"], ended.shift().mask(opens))
    end = np.maximum(attempts["end"], submit)
    return attempts.assign(submit=submit, end=end)[submit <= seconds]


def inside(attempts: pd.DataFrame, seconds: float, origin: str) -> pd.DataFrame:
    """The attempts as far as the window shows them, in the form that users get."""
    started, ended = attempts["start"] <= seconds, attempts["end"] <= seconds
    return (
        attempts.assign(
            attempt=attempts.groupby(np.cumsum(_opens_task(attempts))).cumcount(),
            machine=attempts["machine"].where(started),
            submit=attempts["submit"].clip(lower=0),
            start=attempts["start"].clip(lower=0).where(started),
            end=attempts["end"].where(ended),
            outcome=attempts["outcome"].where(ended),
            origin=pd.Categorical.from_codes(np.zeros(len(attempts), np.int8), pd.Index([origin])),
        )
        .filter([*_COLUMNS, "origin"])
        .reset_index(drop=True)
    )


def _opens_task(rows: pd.DataFrame) -> np.ndarray:
    opens = np.arange(len(rows)) == 0
    for column in _TASK:
        values = rows[column].to_numpy()
        opens[1:] |= values[1:] != values[:-1]
    return np.asarray(opens)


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
    scope: Scope, span: Span, columns: str, jobs: pd.Series | None = None, whole_cell: bool = False
) -> pd.DataFrame:
    """The attempts of these jobs or of all, in history order, with further `columns`.

    Those of the `whole_cell` say whether they are `selected`.
    """
    form, key = "all_" * whole_cell, "job, task, attempt"
    selection = f"LEFT JOIN (SELECT {key}, 1 AS chosen FROM attempts) USING ({key})" * whole_cell
    columns += ", chosen IS NOT NULL AS selected" * whole_cell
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
        ) {selection}
        ORDER BY job, alloc_set, task, attempt"""
    shared = query, None if jobs is None else pa.array(jobs)
    parts = scope.map(_read_bucket, scope.buckets(views_read_by(query)), shared=shared)
    table = pa.concat_tables(parts).to_pandas(categories=["user", "tier", "outcome"])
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


def _read_bucket(bucket: Bucket, shared: tuple[str, pa.Array | None]) -> pa.Table:
    query, jobs = shared
    with open_bucket(bucket) as connection:
        rows = connection.sql(bucket.sql(query)).to_arrow_table()
    return rows if jobs is None else rows.filter(pc.is_in(rows["job"], jobs.cast(rows["job"].type)))
