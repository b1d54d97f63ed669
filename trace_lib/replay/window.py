"""One observed window, made ready to be scheduled again under any number of models."""

import copy
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, MissingDataError
from trace_lib.formats.schema import HOUR, SECOND
from trace_lib.history.caveats import Caveat
from trace_lib.history.opening import StoreLike
from trace_lib.history.periods import Span
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.query.scope import Scope
from trace_lib.replay import tasks
from trace_lib.replay.causes import waiting_by_cause
from trace_lib.replay.log import Log
from trace_lib.replay.machines import AMOUNTS, Machines

MOST_ATTEMPTS = 20_000_000


def scope_of(store: StoreLike, cell: str | None, *needs: str, **options: Any) -> Scope:
    scope = Scope(store, cells=cell, **options)
    if len(scope.stored) > 1:
        names = ", ".join(found.name for found in scope.stored)
        raise InputError(f"A replay is of one cell. Give cell= one of: {names}.")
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
        if self.sample is not None and not (isinstance(self.sample, Real) and 0 < self.sample <= 1):
            raise InputError(
                f"sample is a fraction of jobs above 0 and up to 1, not {self.sample!r}."
            )
        cell, self.caveats = self.scope.stored[0], list[Caveat]()
        self.name, self.record, self.span = cell.name, cell.record, self._span()
        self.until = self.seconds = (self.span[1] - self.span[0]) / SECOND
        if cell.record.has("job_records"):
            self.log = self.log or Log(self.scope)
        self.site: Any = self.log or Machines(self.scope, self.span)
        jobs, self.demand_share = self._draw()
        if self.log:
            seen = self.log.attempts(self.span)
            seen = seen if jobs is None else seen[seen["job"].isin(jobs)]
            if self.span[1] == cell.window[1] and seen["end"].notna().all():
                self.until = np.inf  # the record cuts nothing off, so neither does a replay
        else:
            seen = tasks.read_attempts(self.scope, self.span, Machines.columns, jobs)
        self.group = next(
            (x for x in ("tier", *LIKE_TIERS) if x in seen and seen[x].count()), "tier"
        )
        at_odds = self.log.at_odds(seen) if self.log else np.zeros(len(seen), bool)
        self.attempts, self.dropped = tasks.usable_attempts(seen, self.site.evicts, at_odds)
        if self.attempts["never_started"].all():
            raise MissingDataError(
                f"The window of cell {self.name} is empty: no task runs in it that can be "
                "replayed. Choose another window, or a larger sample."
            )
        self.tasks = tasks.submissions(self.attempts, self.seconds, self.site.evicts)
        self.observed = tasks.inside(self.attempts, self.until, self.record.origin)

    @cached_property
    def causes(self) -> pd.DataFrame | None:
        """For a log of a known size, each attempt's waiting in the window, by cause."""
        if not self.log or self.log.nodes.empty:
            return None
        return waiting_by_cause(self.log, *((time - self.log.zero) / SECOND for time in self.span))

    def with_caveats(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table, with the `attrs` that tell its figures what it is about."""
        table.attrs = copy.deepcopy(self.scope.finish(pd.DataFrame({"cell": [self.name]})).attrs)
        table.attrs |= {"by": [self.group], "left_out": {self.name: dict(self.dropped)}}
        table.attrs["caveats"] += self.caveats
        return table

    def _span(self) -> Span:
        """In trace time, inside a stretch in which no job is missing."""
        start_h, hours, cell = self.start_h, self.hours, self.scope.stored[0]
        if not isinstance(start_h, Real) or not 0 <= start_h < 1e9:
            raise InputError(f"start_h is {start_h!r}. Give the hours to skip, 0 or more.")
        if hours is not None and not (isinstance(hours, Real) and 1e-9 < hours < 1e9):
            raise InputError(f"hours is {hours!r}, so the window is empty. Give a length above 0.")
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
        jobs = tasks.read_jobs(self.scope, self.span)
        capacity = (self.log.nodes if self.log else self.site.machines)[AMOUNTS].sum()
        shares = (jobs[AMOUNTS] / capacity.where(capacity > 0, 1)).fillna(0)
        ranked = jobs.assign(demand=shares.max(axis=1).round(3)).sort_values(
            ["tier", "demand", "job"]
        )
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
