"""One observed window, made ready to be scheduled again under any number of models."""

import copy
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import pandas as pd
import pyarrow as pa

from trace_lib.errors import InputError, MissingDataError, TraceWarning, warn
from trace_lib.formats.schema import SECOND
from trace_lib.history.opening import StoreLike, open_store
from trace_lib.parallel import Engine
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.query.scope import Scope
from trace_lib.replay import observation, sampling, tasks
from trace_lib.replay.machines import Machines
from trace_lib.replay.pool import Pool, with_estimates

MOST_ATTEMPTS = 20_000_000


class EmptyWindowError(InputError, MissingDataError):
    """Nothing runs in the window: a wrong argument to a program, and a gap to a notebook."""


@dataclass(eq=False)
class Window:
    """It is read from the store when it is made, with these arguments of `replay`.

    `attempts` are those of the selected and sampled jobs that can be replayed, and `tasks` are
    their submissions. Times are seconds from the window's start, negative before it, and NaN where
    unknown. `fraction` is the share of all the trace's jobs, and `demand_share` that of the cell's
    demand, by which its machines are scaled. Results are split by the column `group`.
    """

    store: StoreLike
    cell: str | None
    where: str | list[str] | None
    start_h: float
    hours: float | None
    sample: float | None = None
    seed: int = 0
    engine: Engine | str | None = None

    def __post_init__(self) -> None:
        scope = self._scope()
        cell = scope.stored[0]
        self.name, self.record = cell.name, cell.record
        self.span = span = observation.span_of(scope, self.start_h, self.hours)
        self.seconds = (span[1] - span[0]) / SECOND
        site = Pool(cell) if cell.record.has("job_records") else Machines(scope, span)
        self.site: Pool | Machines = site
        self.fraction = min(self.sample or 1, self.record.sampling_fraction)
        chosen, self.demand_share = self._draw(scope)
        seen = observation.attempts(scope, span, chosen, site.tiers, site.columns)
        self.group = next(
            (x for x in ("tier", *LIKE_TIERS) if x in seen and seen[x].count()), "tier"
        )
        self._attrs = observation.caveats(scope, span)

        self.attempts, unusable = tasks.usable_attempts(seen, site.evicts)
        self.left_out = {f"attempts left out: {reason}": n for reason, n in unusable.items()}
        self.dropped = {f"attempts {reason}": n for reason, n in unusable.items()}
        losses = "".join(f" {count:,} {reason}." for reason, count in self.left_out.items())
        if self.attempts["never_started"].all():
            raise EmptyWindowError(
                f"The window of cell {self.name} is empty: no task runs in it.{losses} Choose "
                "another window, or a larger sample."
            )
        if losses:
            warn(f"Cell {self.name}:{losses}")
        self.tasks = tasks.submissions(self.attempts, self.seconds, site.evicts)
        if isinstance(site, Pool):
            self.tasks = with_estimates(self.tasks, self.attempts, self.seconds)

    @cached_property
    def observed(self) -> pd.DataFrame:
        return tasks.inside(self.attempts, self.seconds, self.record.origin)

    def reopened(self, **changes: Any) -> "Window":
        """Another window of the store, which has already given its warnings."""
        with warnings.catch_warnings(action="ignore", category=TraceWarning):
            return replace(self, **changes)

    def require_machines(self) -> None:
        if self.site.machines.empty:
            raise MissingDataError(self.site.without_machines)

    def with_caveats(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table, with the `attrs` that tell its figures what the window lacks."""
        own = {"by": [self.group], "left_out": {self.name: self.dropped}}
        table.attrs = copy.deepcopy(self._attrs | own)
        return table

    def _scope(self) -> Scope:
        sample = self.sample
        if sample is not None and not (isinstance(sample, Real) and 0 < sample <= 1):
            raise InputError(f"sample is a fraction of jobs above 0 and up to 1, not {sample!r}.")
        store = open_store(self.store).where(self.where)
        if len(cells := store.select(self.cell)) > 1:
            names = ", ".join(found.name for found in cells)
            raise InputError(f"A replay is of one cell. Give cell= one of: {names}.")
        scope = Scope(store, cells=self.cell, seed=self.seed, engine=self.engine)
        scope.require("task_events", "all_that_ran", "allocs")
        return scope

    def _draw(self, scope: Scope) -> tuple[pa.Array | None, float]:
        """The ids of the sampled jobs, or None for all, and their share of the cell's demand."""
        ingested = self.record.sampling_fraction
        rows = sum(table.rows for table in self.record.tables.values())
        if self.fraction == ingested and rows <= MOST_ATTEMPTS:
            return None, ingested
        jobs, chosen, share = observation.jobs(scope, self.span), None, 1.0
        if self.fraction < ingested:
            capacity = self.site.machines[observation.AMOUNTS].sum()
            jobs, share = sampling.draw(jobs, self.fraction / ingested, capacity, self.seed)
            chosen = pa.array(jobs["job"])
            scope.add_caveat("sample", f"{100 * self.fraction:.3g}% of the jobs")
        if (count := jobs["attempts"].sum()) > MOST_ATTEMPTS:
            raise InputError(
                f"The window holds {count:,} attempts, and a replay stops at {MOST_ATTEMPTS:,}. "
                "Give fewer hours, or a sample of jobs."
            )
        return chosen, share * ingested
