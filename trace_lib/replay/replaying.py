"""`replay`: one window of a store under one model. Also that window as a plain workload."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import pandas as pd

from trace_lib.errors import InputError, warn
from trace_lib.formats.schema import SECOND
from trace_lib.history.caveats import Caveat
from trace_lib.history.opening import StoreLike
from trace_lib.parallel import Engine
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.replay import measures, tasks
from trace_lib.replay.model import Model
from trace_lib.replay.window import Window, scope_of
from trace_lib.sim.cluster import Cluster, unknown_pool
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.simulation import run_policy
from trace_lib.sim.workload import Workload

_KEPT = [
    *("job", "task", "submit", "duration", "cpu", "memory", "gpu", "instances", "gang", "spread"),
    *("constraint", "priority", "parents", "estimate", "requested", "user", "account", "tier"),
    *(*LIKE_TIERS, "recorded_wait", "recorded_outcome", "recorded_priority"),
]


class Replay:
    """What `replay` returns. Times are seconds from the start of a window of `seconds`.

    `observed` and `simulated` hold the same tasks, with a row per attempt. `submit` is when it
    became eligible, and `submission` numbers what the two have in common. What had not happened by
    the window's end is missing. `carried_over` marks an attempt submitted before the window, and
    `never_started` one that the trace never shows to start. `counts` says what was replayed,
    changed and left out, and `not_modelled` names the site's settings that play no part.

    It also keeps the `cell` name, the trace's `year`, and the `workload`, `cluster`, `outages`,
    `policy` name and `overcommit` that were simulated.
    """

    def __init__(self, window: Window, model: Model) -> None:
        work, held = tasks.apart_from_held(window.tasks, window.attempts, model.hold_backlog)
        table, options, counts = window.site.prepare(work, model, window.span, window.demand_share)
        # A task holds its place from the scheduler's decision, and starts `latency_s` later.
        for column in table.columns.intersection(["duration", "estimate"]):
            table[column] += model.latency_s * ~table["was_running"]
        policy = options.pop("policy")
        scenario = Scenario(
            Workload(
                table,
                cluster=options.pop("cluster"),
                origin=window.record.origin,
                dropped=window.dropped,
            ),
            preempt=window.site.evicts if model.preempt is None else model.preempt,
            decision_s=model.decision_s,
            horizon=window.until + 0.5,
            seed=model.seed,
            **options,
        )
        run = run_policy(scenario, policy)
        if run._scenario.misfit and (model.cluster or window.log):
            raise InputError(run._scenario.misfit)
        self.cell, self.year, self.seconds = window.name, window.record.profile.year, window.seconds
        self.workload, self.cluster, self.outages = run.workload, run.cluster, run.outages
        self.policy, self.overcommit, self.observed = run.policy, run.overcommit, window.observed
        self.simulated = tasks.simulated_attempts(run, work, held, window.until, model.latency_s)
        self.counts = tasks.counts(window.attempts, work, held) | window.dropped | counts
        self.counts["machines simulated"] = len(run.cluster)
        self.not_modelled: list[str] = window.log.not_modelled if window.log else []
        self._run, self._window = run, window

    @cached_property
    def errors(self) -> pd.DataFrame:
        """How far the replay is from the record: a row per group, or "all", and `measure`.

        A measure is `reproduced` if the `ratio` of `simulated` to `observed` is within a factor of
        two, and at most half of a log's waiting is `unexplained`, as by `borg.wait_causes`.
        `job_error` is the mean of |log10((simulated + 10 s) / (observed + 10 s))| over the waits of
        the `submissions`, and `guess_error` the same for guessing the median for each.
        """
        return self._window.with_caveats(measures.errors(self._window, self.simulated))

    def validate(self) -> None:
        """Raise `InputError` unless the simulated schedule passes `sim.validate`."""
        self._run.validate()

    def __repr__(self) -> str:
        return (
            f"<Replay of {self.seconds / 3600:.4g} h of cell {self.cell} by {self.policy}: "
            f"{len(self.cluster):,} machines, {len(self.simulated):,} attempts>"
        )


def replay(
    store: StoreLike = None,
    *,
    cell: str | None = None,
    where: str | list[str] | None = None,
    start_h: float = 0,
    hours: float | None = None,
    sample: float | None = None,
    partial: bool = False,
    engine: Engine | str | None = None,
    **model: Any,
) -> Replay:
    """Schedule a window of one cell again, with its arrivals, requests and running times.

    A job log runs on its own nodes and partitions and, if the store has Slurm's configuration,
    under its priority, fair share, limits and backfilling. A Borg cell runs on its machines, which
    leave and return as observed. Tasks that were running begin where they were.

    Parameters
    ----------
    store, cell, where
        One cell of a trace or a job log. A selection runs without the other jobs.
    start_h, hours
        The window opens this long after the cell's first event, and by default lasts as they do.
    sample
        The fraction of the jobs to keep, drawn by `seed`. The machines shrink with their demand.
    partial
        Takes an excerpt without its start, and leaves out jobs that the configuration rules out.
    engine
        It reads the store.
    **model
        - `machine_share`: of the machines of each size, or by partition as in {"batch": 1.25}
        - `weights`: of Slurm's priority, as in {"age": 0, "fair_share": 10_000}
        - `limits`: by QOS, account or user, as in {"normal": {"MaxTRESPU": "cpu=96"}}. None lifts.
        - `policy, preempt, decision_s, cluster, seed`: as for `simulate`, in place of the cell's
        - `overcommit`: by default a Borg cell's requests over its capacity at its fullest. Under
          `keep_start`, then the default, a machine that began above it keeps what it held.
        - `latency_s`: from a task's placement to its start
        - `hold_backlog`: False lets the tasks that never start compete for machines

    Examples
    --------
    >>> from trace_lib import sim
    >>> sim.replay(cell="sample-a", hours=1, machine_share=0.8).seconds
    3600.0
    """
    options = Model.of(model)
    scope = scope_of(store, cell, "all_that_ran", where=where, partial=partial, engine=engine)
    return Replay(announced(Window(scope, start_h, hours, sample, options.seed)), options)


def announced(window: Window) -> Window:
    """The window, once its user and its tables have been told what a replay does not model."""
    if window.log and (settings := ", ".join(window.log.not_modelled)):
        warn(f"The replay of {window.name} does not model {settings}.")
        window.scope.caveats.append(Caveat("model", f"without {settings}"))
    return window


def stored_workload(store: StoreLike, cell: str | None, where: Any, **hours: Any) -> Workload:
    """A task for each submission that started."""
    window = Window(scope_of(store, cell, where=where), **hours)
    attempts, table = window.attempts, window.tasks
    waits = (attempts["start"] - attempts["submit"]).where(attempts["wait_known"])
    ran = attempts["end"].fillna(window.seconds) - attempts["start"].clip(lower=0)
    so_far = ran.groupby(attempts["submission"]).sum().clip(lower=1 / SECOND).to_numpy()
    cut_off, never = table["outcome"].isna(), table["never_started"]
    table = table.assign(
        duration=table["duration"].mask(cut_off, so_far),
        recorded_wait=waits.mask(attempts["carried_over"])
        .groupby(attempts["submission"])
        .first()
        .to_numpy(),
        recorded_outcome=table["outcome"],
        was_running=False,
    )
    if count := (cut_off & ~never).sum():
        warn(f"{count:,} tasks had not ended, and are given their time so far.")
    instant = ~never & (table["duration"] <= 1 / SECOND)  # has no slowdown
    reasons = {"submissions that never started": never, "submissions that ran for no time": instant}
    dropped = window.dropped | {why: int(rows.sum()) for why, rows in reasons.items() if rows.any()}
    work, pool = tasks.numbered(table[~never & ~instant]), None
    if (window.log.nodes if window.log else window.site.machines).empty:
        pool = Cluster(1, cpu=1e15, memory=1e15, gpu=1e15)
    table, options, _ = window.site.prepare(
        work, Model(cluster=pool), window.span, window.demand_share
    )
    if options["overcommit"] > 1 and not pool:
        warn(f"The cell ran at overcommit={options['overcommit']:g}.")
    if window.log:  # each attempt is a job of its own
        names = work["job"].astype(str)
        names = names.mask(names.duplicated(keep=False), names + "_" + work["task"].astype(str))
        table = table.assign(job=names.to_numpy(), duration=work["duration"].to_numpy())
    options["cluster"]._admitted = 0.0
    table = table.filter(_KEPT).dropna(axis="columns", how="all")
    table = (
        table if window.log and window.log.with_gpus else table.drop(columns="gpu", errors="ignore")
    )
    cluster = unknown_pool() if pool else options["cluster"]
    return Workload(table, cluster=cluster, origin=window.record.origin, dropped=dropped)
