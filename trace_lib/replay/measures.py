"""What is measured on a table of attempts, observed or simulated, and how far the two are apart."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.history.coverage import TOLERANCE
from trace_lib.replay.window import Window
from trace_lib.sim.results import nearest_rank

MEASURES = ["mean_wait_s", "median_wait_s", "p90_wait_s", "backlog", "evictions_per_h"]
_SHORT_WAIT_S = 10  # it keeps a second or two from counting as a large error


def groups(
    window: Window, attempts: pd.DataFrame, whole: bool = False, **labels: object
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each group's attempts, which wait until `served` and run until `stopped`; then all."""
    stopped = attempts["end"].fillna(window.seconds)
    rows = attempts.assign(served=attempts["start"].fillna(stopped), stopped=stopped)
    group = rows.groupby("submission")[window.group].transform("first")
    parts = list(rows.groupby(group, observed=True, dropna=False))
    for name, part in [*parts, ("all", rows)] if whole and len(parts) > 1 else parts:
        yield {"cell": window.name, **labels, window.group: name}, part


def known(rows: pd.DataFrame) -> float:
    """1 if the length of the queue is known, and otherwise NaN."""
    return 1 if rows["wait_known"].mean() >= 1 - TOLERANCE else np.nan


def summary(window: Window, attempts: pd.DataFrame, whole: bool = False, **labels: object) -> Any:
    """The rows of `replay_summary` for one table of attempts."""
    seconds, table = window.seconds, []
    for row, rows in groups(window, attempts, whole, **labels):
        ran = (rows["stopped"].clip(upper=seconds) - rows["served"]).clip(lower=0)
        replayed, waits = rows[~rows["never_started"]], submission_waits(rows)
        waited = replayed["served"] - replayed["submit"]
        task = [replayed[name] for name in ("job", "alloc_set", "task")]
        of_tasks = waited.where(replayed["wait_known"]).groupby(task, sort=False).sum(min_count=1)
        jobs = rows.groupby("submission")["job"].first()[waits.index].value_counts().sort_index()
        evictions = (rows["outcome"] == "EVICT").sum()
        row |= {
            "tasks": len(of_tasks),
            "finished": (rows["outcome"] == "FINISH").sum(),
            "evictions": evictions,
            "waiting_at_end": (rows["start"].isna() & rows["end"].isna()).sum() * known(rows),
            "mean_wait_s": of_tasks.mean() * known(rows),
            "p95_wait_s": nearest_rank(of_tasks.dropna().to_numpy(), 0.95) * known(rows),
            "running_cpu": (rows["cpu"] * ran).sum() / seconds,
            "running_memory": (rows["memory"] * ran).sum() / seconds,
            "never_started": len(rows) - len(replayed),
            "submissions": len(waits),
            "median_wait_s": nearest_rank(waits.to_numpy(), 0.5) * known(rows),
            "p90_wait_s": nearest_rank(waits.to_numpy(), 0.9) * known(rows),
            "backlog": waited.sum() / seconds * known(rows),
            "evictions_per_h": evictions * 3600 / seconds,
            "largest_job": str(jobs.idxmax()) if len(jobs) else None,
            "largest_job_share": jobs.max() / (len(waits) or np.nan),
        }
        table.append(row | {"origin": rows["origin"].iloc[0]})
    return pd.DataFrame(table)


def submission_waits(rows: pd.DataFrame) -> pd.Series:
    """The time in the queue of each submission made inside the window."""
    counted = rows["wait_known"] & ~rows["never_started"]
    counted &= ~rows["carried_over"].groupby(rows["submission"]).transform("first")
    return (rows["served"] - rows["submit"])[counted].groupby(rows["submission"]).sum()


def measured(window: Window, attempts: pd.DataFrame, name: str) -> pd.DataFrame:
    """A row per group, or "all", and `measure`, with its value in the column `name`."""
    # A log's requeues are copied from it, so they are no test of the model.
    measures = MEASURES if window.site.evicts else MEASURES[:-1]
    kept = ["cell", window.group, "submissions", "origin"]
    return summary(window, attempts, whole=True).melt(kept, measures, "measure", name)


def errors(window: Window, simulated: pd.DataFrame) -> pd.DataFrame:
    """`Replay.errors`."""
    keys, per_job = ["cell", window.group, "measure"], []
    replayed = pd.concat(submission_waits(rows) for _, rows in groups(window, simulated))
    for row, rows in groups(window, window.observed, whole=True):
        waits = submission_waits(rows)
        for name, guess in (
            ("job_error", replayed.reindex(waits.index)),
            ("guess_error", waits.median()),
        ):
            row[name] = np.log10((guess + _SHORT_WAIT_S) / (waits + _SHORT_WAIT_S)).abs().mean()
        per_job.append(row | {"unexplained": _unexplained(window, rows)})
    table = measured(window, window.observed, "observed").drop(columns="origin")
    table = table.merge(
        measured(window, simulated, "simulated").drop(columns="submissions"), on=keys
    )
    table = table.merge(pd.DataFrame(per_job), on=keys[:2]).assign(
        error=lambda x: x["simulated"] - x["observed"],
        ratio=lambda x: x["simulated"] / x["observed"].where(x["observed"] > 0),
        reproduced=lambda x: (
            x["simulated"].between(x["observed"] / 2, x["observed"] * 2) & ~(x["unexplained"] > 0.5)
        ),
    )
    values = ["observed", "simulated", "error", "ratio", "unexplained", "reproduced"]
    return table[[*keys, *values, "job_error", "guess_error", "submissions", "origin"]]


def _unexplained(window: Window, rows: pd.DataFrame) -> float:
    """The share of a log's waiting for which the record shows no cause that the model has."""
    if window.causes is None:
        return np.nan
    seconds = window.causes.loc[window.attempts["row"][rows.index]].sum().drop("not_eligible")
    return float(seconds["unexplained"] / (seconds.sum() or np.nan))
