"""From observed attempts to the tasks of a workload, and from their schedule back to attempts.

In Borg, evictions are the scheduler's doing, so an attempt and the retries after its evictions
make one submission. Any other termination is the task's own, and what follows it is the next one.
Where the scheduler is not taken to evict, each attempt is a submission.
"""

import numpy as np
import pandas as pd

from trace_lib.formats.schema import SECOND
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.sim.metrics import EVICT
from trace_lib.sim.results import Run

_TASK = ["job", "alloc_set", "task"]
_COLUMNS = [
    *("job", "task", "attempt", "priority", "tier", "machine", "submit", "start", "end"),
    *("cpu", "memory", "outcome", "carried_over", "alloc_set", "never_started", "wait_known"),
]
OF_LOGS = ["gpu", *LIKE_TIERS]


def usable_attempts(attempts: pd.DataFrame, evicts: bool) -> tuple[pd.DataFrame, dict[str, int]]:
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
    }
    keep, counts = np.ones(len(attempts), bool), {}
    for reason, holds in reasons.items():
        if count := int((holds & keep).sum()):
            counts[reason] = count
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
    run: Run, held: pd.DataFrame, seconds: float, latency_s: float
) -> pd.DataFrame:
    """A run of `submissions`, with the attempts that were `held` back, in the observed form."""
    tasks, placed = run.workload._tasks, run._attempts
    waiting, _, retries, since = run._pending
    rows, never = np.append(run._rows, waiting), np.full(len(waiting), np.nan)
    number = np.append(placed["attempt"], retries)
    of_row = tasks[tasks.columns.intersection([*_COLUMNS, *OF_LOGS, "submission"])].take(rows)
    evicted = np.append(placed["outcome"] == EVICT, np.zeros(len(waiting), bool))
    start, end = np.append(placed["start"], never), np.append(placed["end"], never)
    was_running = tasks["was_running"].to_numpy()[rows] & (number == 0) & (start == 0)
    start = start + latency_s * ~was_running
    place = np.append(placed["machine"], np.full(len(waiting), -1))
    attempts = of_row.assign(
        task=tasks["trace_task"].to_numpy()[rows],
        attempt=number,
        priority=tasks.get("recorded_priority", tasks["priority"]).to_numpy()[rows],
        machine=run.cluster.names.array.take(place.clip(0)),
        submit=np.append(run._submit(), since).round(6),
        start=np.where(evicted & (start > end), np.nan, np.fmin(start, end)).round(6),
        end=end.round(6),
        outcome=of_row["outcome"].mask(evicted, "EVICT"),
        carried_over=of_row["carried_over"] & (number == 0),
        wait_known=True,
    )
    attempts["machine"] = attempts["machine"].convert_dtypes()
    if len(held):
        kept_back = held.assign(attempt=np.arange(len(held)), machine=attempts["machine"][:0])
        attempts = pd.concat([attempts, kept_back[attempts.columns]])
    attempts = attempts.take(np.lexsort((attempts["attempt"], attempts["submission"])))
    attempts = _one_after_another(attempts.reset_index(drop=True), seconds)
    return inside(attempts, seconds, run._origin)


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
    return attempts.assign(
        attempt=attempts.groupby(np.cumsum(_opens_task(attempts))).cumcount(),
        machine=attempts["machine"].where(started),
        submit=attempts["submit"].clip(lower=0),
        start=attempts["start"].clip(lower=0).where(started),
        end=attempts["end"].where(ended),
        outcome=attempts["outcome"].where(ended),
        origin=pd.Categorical.from_codes(np.zeros(len(attempts), np.int8), pd.Index([origin])),
    )[[*_COLUMNS, *attempts.columns.intersection(OF_LOGS), "origin"]].reset_index(drop=True)


def _opens_task(rows: pd.DataFrame) -> np.ndarray:
    opens = np.arange(len(rows)) == 0
    for column in _TASK:
        values = rows[column].to_numpy()
        opens[1:] |= values[1:] != values[:-1]
    return np.asarray(opens)
