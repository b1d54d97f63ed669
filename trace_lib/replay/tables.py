"""Observed beside simulated, by tier."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, MissingDataError, check_count
from trace_lib.replay.replaying import Replay
from trace_lib.replay.window import Window
from trace_lib.sim.metrics import mean_level, nearest_rank

OBSERVED = "observed"

Replays = Replay | Mapping[str, Replay]


def replay_summary(replays: Replays) -> pd.DataFrame:
    """A row per `scenario` and `tier`: "observed", then each named replay of the same window.

    A job log without tiers is split by its partition or queue. The first group of columns counts
    every task:

    - `finished`, `evictions`: attempts that ended in FINISH and in EVICT inside the window
    - `waiting_at_end`: tasks without a machine when the window closes
    - `never_started`: attempts that the trace never shows to start
    - `running_cpu`, `running_memory`: the running tasks' requests, as a mean over the window

    The rest leave out those attempts, whose waits are copied from the trace and so prove nothing.
    A wait ends with the window at the latest, and percentiles are by nearest rank.

    - `tasks`: those replayed, the ones already running included
    - `mean_wait_s`, `p95_wait_s`: of a task's whole time in the queue
    - `submissions`: the times that a task was submitted inside the window, retries after an
      eviction apart
    - `median_wait_s`, `p90_wait_s`: of a submission's time in the queue, with that of its retries
    - `backlog`: the mean number of tasks that wait
    - `evictions_per_h`

    `largest_job`, `most_waiting_job` and `most_evicted_job` have most of the submissions, of the
    backlog and of the evictions. Each is followed by its part of them.

    Parameters
    ----------
    replays
        A `Replay`, or a dict of them by name.

    Examples
    --------
    >>> from trace_lib import sim
    >>> sim.replay_summary(sim.replay(cell="sample-a", hours=1))["scenario"].unique().tolist()
    ['observed', 'simulated']
    """
    window, scenarios = _scenarios(replays)
    parts = [summary(window, attempts, scenario=name) for name, attempts in scenarios.items()]
    return window.with_caveats(pd.concat(parts, ignore_index=True))


def replay_timeline(replays: Replays, *, steps: int = 200) -> pd.DataFrame:
    """Per `scenario` and `tier`, the window in `steps` equal intervals from `start_s` to `end_s`.

    `running_cpu` and `running_memory` are the running tasks' requests, `waiting` is the number of
    tasks in the queue, and `backlog` is that number without those that the trace never shows to
    start. Each is an exact mean over the interval.

    Parameters
    ----------
    replays
        A `Replay`, or a dict of them by name.
    steps
        The number of intervals.

    Examples
    --------
    >>> from trace_lib import sim
    >>> float(sim.replay_timeline(sim.replay(cell="sample-a", hours=1), steps=4)["end_s"][0])
    900.0
    """
    check_count("steps", steps, 1, 1_000_000)
    window, scenarios = _scenarios(replays)
    edges, parts = np.linspace(0, window.seconds, steps + 1), []
    for name, attempts in scenarios.items():
        for labels, spans in _groups(window, attempts, scenario=name):
            submit, served, stopped = spans[["submit", "served", "stopped"]].to_numpy().T
            levels = {
                f"running_{x}": mean_level(edges, served, stopped, spans[x].fillna(0).to_numpy())
                for x in ("cpu", "memory")
            }
            queued = {"waiting": np.ones(len(spans)), "backlog": 1.0 - spans["never_started"]}
            for column, height in queued.items():
                level = mean_level(edges, submit, served, np.asarray(height))
                levels[column] = level if _has_waits(spans) else level * np.nan
            table = {**labels, "start_s": edges[:-1], "end_s": edges[1:], **levels}
            parts.append(pd.DataFrame({**table, "origin": spans["origin"].iloc[0]}))
    return window.with_caveats(pd.concat(parts, ignore_index=True))


def summary(window: Window, attempts: pd.DataFrame, **labels: object) -> pd.DataFrame:
    """The rows of `replay_summary` for one table of attempts."""
    seconds, rows = window.seconds, []
    for of_group, spans in _groups(window, attempts, **labels):
        ran, evicted = spans["stopped"] - spans["served"], spans["outcome"] == "EVICT"
        replayed = spans[~spans["never_started"]]
        of_tasks, of_submissions = _waits(spans, "task"), _waits(spans, "submission")
        waited = replayed["served"] - replayed["submit"]
        known = 1 if _has_waits(spans) else np.nan
        measures = {
            "tasks": spans["attempt"].eq(0).cumsum()[replayed.index].nunique(),
            "finished": (spans["outcome"] == "FINISH").sum(),
            "evictions": evicted.sum(),
            "waiting_at_end": (spans["start"].isna() & spans["end"].isna()).sum() * known,
            "mean_wait_s": of_tasks.mean(),
            "p95_wait_s": nearest_rank(of_tasks.to_numpy(), 0.95),
            "running_cpu": (spans["cpu"] * ran).sum() / seconds,
            "running_memory": (spans["memory"] * ran).sum() / seconds,
            "origin": spans["origin"].iloc[0],
            "never_started": len(spans) - len(replayed),
            "submissions": len(of_submissions),
            "median_wait_s": nearest_rank(of_submissions.to_numpy(), 0.5),
            "p90_wait_s": nearest_rank(of_submissions.to_numpy(), 0.9),
            "backlog": waited.sum() / seconds * known,
            "evictions_per_h": evicted.sum() * 3600 / seconds,
            **_largest(pd.Series(1, of_submissions.index), "largest_job", "share"),
            **_largest(waited.set_axis(replayed["job"]), "most_waiting_job"),
            **_largest(evicted.set_axis(spans["job"]), "most_evicted_job"),
        }
        rows.append(of_group | measures)
    table = pd.DataFrame(rows, dtype=object)
    jobs = table.filter(regex="_job$").columns  # a missing id must not turn the others into floats
    return table.infer_objects().assign(**table[jobs].convert_dtypes())


def submission_waits(window: Window, attempts: pd.DataFrame) -> np.ndarray:
    """The waits behind `median_wait_s`, of all tiers."""
    return np.concatenate([_waits(rows, "submission") for _, rows in _groups(window, attempts)])


def _largest(amounts: pd.Series, name: str, part: str = "fraction") -> dict[str, Any]:
    """The job with most of the amounts, which are indexed by job, and its part of them."""
    of_job = amounts.groupby(level=0).sum()
    if not of_job.any():
        return {name: None, f"{name}_{part}": np.nan}
    return {name: of_job.idxmax(), f"{name}_{part}": of_job.max() / of_job.sum()}


def _waits(spans: pd.DataFrame, of: str) -> pd.Series:
    """By job, the time in the queue of each task, or of each submission made inside the window."""
    opens = (spans["attempt"] == 0).to_numpy()
    counted = (spans["wait_known"] & ~spans["never_started"]).to_numpy()
    if of == "submission":
        opens = opens | (spans["outcome"].shift() != "EVICT").to_numpy()
    number = np.cumsum(opens) - 1
    if of == "submission":
        counted = counted & ~spans["carried_over"].to_numpy()[opens][number]
    waited = np.bincount(number, (spans["served"] - spans["submit"]) * counted)
    return pd.Series(waited, spans["job"][opens])[np.bincount(number, counted) > 0]


def _has_waits(spans: pd.DataFrame) -> bool:
    """Whether the length of the queue is known. A stray record without its wait does no harm."""
    return bool(spans["wait_known"].mean() > 0.99)


def _scenarios(replays: Replays) -> tuple[Window, dict[str, pd.DataFrame]]:
    named = {"simulated": replays} if isinstance(replays, Replay) else replays
    if not isinstance(named, Mapping) or not all(isinstance(r, Replay) for r in named.values()):
        raise InputError('Give a Replay, or a dict of them by name: {"unchanged": replay, ...}.')
    if not named:
        raise MissingDataError("There is no replay to compare.")
    if OBSERVED in named:
        raise InputError(f"{OBSERVED!r} names the trace's own rows. Give the replay another name.")
    first, *others = named.values()
    for other in others:
        same_span = (other.cell, other._window.span) == (first.cell, first._window.span)
        if not same_span or not other.observed.equals(first.observed):
            raise InputError(
                "Replays are compared on one cell, window and sample, and these differ. A sample "
                "depends on the seed, and on the selection."
            )
    return first._window, {OBSERVED: first.observed, **{x: r.simulated for x, r in named.items()}}


def _groups(
    window: Window, attempts: pd.DataFrame, **labels: object
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """The attempts of each tier, which wait until `served` and run until `stopped`."""
    stopped = attempts["end"].fillna(window.seconds)
    spans = attempts.assign(served=attempts["start"].fillna(stopped), stopped=stopped)
    # A job can change its partition when it is requeued, and stays with its first.
    opens = (spans["attempt"] == 0).to_numpy()
    group = (
        spans[window.group].take(np.flatnonzero(opens)[opens.cumsum() - 1]).set_axis(spans.index)
    )
    for name, rows in spans.groupby(group, observed=True, dropna=False):
        yield {"cell": window.name, **labels, window.group: name}, rows
