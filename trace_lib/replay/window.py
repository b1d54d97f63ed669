"""One observed window, and what is measured in it on observed or simulated attempts."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, MissingDataError, check_number
from trace_lib.formats.schema import HOUR, SECOND, TOLERANCE
from trace_lib.history.caveats import Caveat
from trace_lib.history.opening import StoreLike
from trace_lib.history.periods import Span
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.query.scope import Scope
from trace_lib.replay.attempts import inside, read_jobs, submissions, usable_attempts
from trace_lib.replay.causes import waiting_by_cause
from trace_lib.replay.log import Log
from trace_lib.replay.machines import AMOUNTS, Machines
from trace_lib.sim.results import nearest_rank

MOST_ATTEMPTS = 20_000_000
MEASURES = ["mean_wait_s", "median_wait_s", "p90_wait_s", "backlog", "evictions_per_h"]
_SHORT_WAIT_S = 10  # it keeps a second or two from counting as a large error


def scope_of(store: StoreLike, cell: str | None, *needs: str, **options: Any) -> Scope:
    scope = Scope(store, cells=cell, **options)
    if len(scope.stored) > 1:
        names = ", ".join(found.name for found in scope.stored)
        raise InputError(f"A replay is of one cell. Give cell= (--from-cell) one of: {names}.")
    scope.require("task_events", "allocs", *needs)
    return scope


@dataclass(eq=False)
class Window:
    """It is read from the store when it is made.

    `attempts` are those of the selected and sampled jobs that can be replayed, and `tasks` are
    their submissions. Times are seconds from the window's start, negative before it, and NaN where
    unknown. Nothing is known after `until`. `demand_share` is the jobs' share of the cell's demand,
    by which its machines are scaled. Results are split by the column `group`.
    """

    scope: Scope
    start_h: float = 0
    hours: float | None = None
    sample: float | None = None
    seed: int = 0
    log: Log | None = None  # it is read once for all its windows

    def __post_init__(self) -> None:
        check_number("start_h", self.start_h, 0, 1e9)
        check_number("hours", 1 if self.hours is None else self.hours, most=1e9)
        check_number("The sample of jobs", 1 if self.sample is None else self.sample, most=1)
        cell, self.caveats = self.scope.stored[0], list[Caveat]()
        self.name, self.record, self.span = cell.name, cell.record, self._span()
        self.until = self.seconds = (self.span[1] - self.span[0]) / SECOND
        if cell.record.has("job_records"):
            self.log = self.log or Log(self.scope)
        self.site: Any = self.log or Machines(self.scope, self.span)
        jobs, self.demand_share = self._draw()
        seen = self.site.attempts(self.span, jobs)
        if self.log and self.span[1] == cell.window[1] and seen["end"].notna().all():
            self.until = np.inf  # the record cuts nothing off, so neither does a replay
        stated = (name for name in ("tier", *LIKE_TIERS) if name in seen and seen[name].count())
        self.group = next(stated, "tier")
        self.attempts, self.dropped = usable_attempts(seen, self.site.evicts)
        if self.attempts["never_started"].all():
            raise MissingDataError(
                f"The window of cell {self.name} is empty: no task runs in it that can be "
                "replayed. Choose another window, or a larger sample."
            )
        self.tasks = submissions(self.attempts, self.seconds, self.site.evicts)
        self.observed = inside(self.attempts, self.until, self.record.origin)

    def part(self, since: float, until: float, seed: int) -> "Window":
        """The window between two shares of this one's length."""
        opens, length = (self.span[0] - self.scope.stored[0].window[0]) / HOUR, self.seconds / 3600
        hours = length * (until - since) if until < 1 or self.hours else None
        return replace(self, start_h=opens + length * since, hours=hours, seed=seed)

    def with_caveats(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table, with the `attrs` that tell its figures what it is about."""
        table.attrs = copy.deepcopy(self.scope.finish(pd.DataFrame({"cell": [self.name]})).attrs)
        table.attrs |= {"by": [self.group], "left_out": {self.name: dict(self.dropped)}}
        table.attrs["caveats"] += self.caveats
        return table

    def groups(self, attempts: pd.DataFrame, whole: bool = False) -> list[tuple[Any, Any]]:
        """Each group's attempts, which wait until `served` and run until `stopped`; then all."""
        stopped = attempts["end"].fillna(self.seconds)
        rows = attempts.assign(served=attempts["start"].fillna(stopped), stopped=stopped)
        group = rows.groupby("submission")[self.group].transform("first")
        parts = list(rows.groupby(group, observed=True, dropna=False))
        return [*parts, ("all", rows)] if whole and len(parts) > 1 else parts

    def summary(self, attempts: pd.DataFrame, whole: bool = False, **labels: object) -> Any:
        """The rows of `replay_summary` for one table of attempts."""
        return pd.DataFrame(
            {"cell": self.name, **labels, self.group: name, **_measures(rows, self.seconds)}
            for name, rows in self.groups(attempts, whole)
        )

    def measured(self, attempts: pd.DataFrame, name: str) -> pd.DataFrame:
        """A row per group, or "all", and `measure`, with its value in the column `name`."""
        # A log's requeues are copied from it, so they are no test of the model.
        measures = MEASURES if self.site.evicts else MEASURES[:-1]
        kept = ["cell", self.group, "submissions", "origin"]
        table = self.summary(attempts, whole=True)
        # A mean over tasks would be watered down by all that already ran as the window opened.
        table["mean_wait_s"] = table["mean_submission_wait_s"]
        return table.melt(kept, measures, "measure", name)

    def waits(self, attempts: pd.DataFrame) -> pd.Series:
        """The time in the queue of each submission made inside the window."""
        return pd.concat(_waits(rows) for _, rows in self.groups(attempts))

    def errors(self, simulated: pd.DataFrame) -> pd.DataFrame:
        """`Replay.errors`."""
        keys, replayed, per_job = ["cell", self.group, "measure"], self.waits(simulated), []
        for name, rows in self.groups(self.observed, whole=True):
            waits = _waits(rows)
            guesses = {"job_error": replayed.reindex(waits.index), "guess_error": waits.median()}
            row = {self.group: name, "unexplained": self._unexplained(rows)}
            for error, guess in guesses.items():
                ratios = (guess + _SHORT_WAIT_S) / (waits + _SHORT_WAIT_S)
                row[error] = np.log10(ratios).abs().mean()
            per_job.append(row)
        table = self.measured(self.observed, "observed").drop(columns="origin")
        table = table.merge(self.measured(simulated, "simulated").drop(columns="submissions"))
        table = table.merge(pd.DataFrame(per_job))
        observed, replay = table["observed"], table["simulated"]
        table["error"], table["ratio"] = replay - observed, replay / observed.where(observed > 0)
        is_near = replay.between(observed / 2, observed * 2)
        table["reproduced"] = is_near & ~(table["unexplained"] > 0.5)
        values = ["observed", "simulated", "error", "ratio", "unexplained", "reproduced"]
        return table[[*keys, *values, "job_error", "guess_error", "submissions", "origin"]]

    def _unexplained(self, rows: pd.DataFrame) -> float:
        """The share of a log's waiting for which the record shows no cause that the model has."""
        if not self.log or self.log.nodes.empty:
            return np.nan
        seconds = self._causes.loc[self.attempts["row"][rows.index]].sum().drop("not_eligible")
        return float(seconds["unexplained"] / (seconds.sum() or np.nan))

    @cached_property
    def _causes(self) -> pd.DataFrame:
        return waiting_by_cause(self.site, *((x - self.site.zero) / SECOND for x in self.span))

    def _span(self) -> Span:
        """In trace time, inside a stretch in which no job is missing."""
        start_h, hours, cell = self.start_h, self.hours, self.scope.stored[0]
        coverage, zero = self.scope.coverage[cell.name], cell.window[0]
        spans = coverage.followed("task_events") or [cell.window]
        if not self.scope.partial:  # of the jobs from before an export, only long ones are known
            spans[0] = max(spans[0][0], coverage.complete[0][0]), spans[0][1]
        opens = zero + round(start_h * HOUR) if start_h else spans[0][0]
        if opens > zero and not start_h:
            text = f"from hour {(opens - zero) / HOUR:.4g}, before which jobs are missing"
            self.caveats.append(Caveat("period", text))
        for first, last in spans:
            if first - SECOND < opens < last:
                return opens, last if hours is None else min(last, opens + round(hours * HOUR))
        covered = ", ".join(f"{(a - zero) / HOUR:.4g} to {(b - zero) / HOUR:.4g}" for a, b in spans)
        raise InputError(
            f"The window from hour {start_h:g} is empty: the events of cell {cell.name} cover "
            f"hours {covered}. Choose a start_h among them."
        )

    def _draw(self) -> tuple[pd.Series | None, float]:
        """The ids of the sampled jobs, or None for all, and their share of the cell's demand.

        A few jobs make most of that demand. So the jobs are ranked by tier and demand, and one is
        drawn from each run of neighbours.
        """
        ingested = self.record.sampling_fraction
        rows = sum(table.rows for table in self.record.tables.values())
        fraction = min((self.sample or 1) / ingested, 1)
        if fraction == 1 and rows <= MOST_ATTEMPTS:
            return None, ingested
        jobs = read_jobs(self.scope, self.span)
        capacity = self.site.nodes[AMOUNTS].sum()
        shares = (jobs[AMOUNTS] / capacity.where(capacity > 0, 1)).fillna(0)
        jobs["demand"] = shares.max(axis=1).round(3)
        ranked = jobs.sort_values(["tier", "demand", "job"])
        runs = int(np.ceil(len(jobs) * fraction))
        places = (np.arange(runs) + np.random.default_rng(self.seed).random(runs)) / fraction
        chosen = ranked.take(np.unique(places[places < len(jobs)].astype(int)))
        if (count := chosen["attempts"].sum()) > MOST_ATTEMPTS:
            raise InputError(
                f"The window holds {count:,} attempts, and a replay stops at {MOST_ATTEMPTS:,}. "
                "Give fewer hours, or a sample of jobs."
            )
        if fraction < 1:
            self.caveats.append(Caveat("sample", f"{100 * fraction * ingested:.3g}% of the jobs"))
        share = shares.loc[chosen.index].sum().max() / (shares.sum().max() or 1)
        return chosen["job"], ingested * float(share or fraction)


def known_queue(rows: pd.DataFrame) -> float:
    """1 if the length of the queue is known, and otherwise NaN."""
    return 1 if rows["wait_known"].mean() >= 1 - TOLERANCE else np.nan


def _measures(rows: pd.DataFrame, seconds: float) -> dict[str, Any]:
    ran = (rows["stopped"].clip(upper=seconds) - rows["served"]).clip(lower=0)
    replayed, waits = rows[~rows["never_started"]], _waits(rows)
    waited = replayed["served"] - replayed["submit"]
    task = [replayed[name] for name in ("job", "alloc_set", "task")]
    of_tasks = waited.where(replayed["wait_known"]).groupby(task, sort=False).sum(min_count=1)
    jobs = rows.groupby("submission")["job"].first()[waits.index].value_counts().sort_index()
    evictions = (rows["outcome"] == "EVICT").sum()
    known = known_queue(rows)
    return {
        "tasks": len(of_tasks),
        "finished": (rows["outcome"] == "FINISH").sum(),
        "evictions": evictions,
        "waiting_at_end": (rows["start"].isna() & rows["end"].isna()).sum() * known,
        "mean_wait_s": of_tasks.mean() * known,
        "p95_wait_s": nearest_rank(of_tasks.dropna().to_numpy(), 0.95) * known,
        "running_cpu": (rows["cpu"] * ran).sum() / seconds,
        "running_memory": (rows["memory"] * ran).sum() / seconds,
        "never_started": len(rows) - len(replayed),
        "submissions": len(waits),
        "mean_submission_wait_s": waits.mean() * known,
        "median_wait_s": nearest_rank(waits.to_numpy(), 0.5) * known,
        "p90_wait_s": nearest_rank(waits.to_numpy(), 0.9) * known,
        "backlog": waited.sum() / seconds * known,
        "evictions_per_h": evictions * 3600 / seconds,
        "largest_job": str(jobs.idxmax()) if len(jobs) else None,
        "largest_job_share": jobs.max() / (len(waits) or np.nan),
        "origin": rows["origin"].iloc[0],
    }


def _waits(rows: pd.DataFrame) -> pd.Series:
    counted = rows["wait_known"] & ~rows["never_started"]
    counted &= ~rows["carried_over"].groupby(rows["submission"]).transform("first")
    return (rows["served"] - rows["submit"])[counted].groupby(rows["submission"]).sum()
