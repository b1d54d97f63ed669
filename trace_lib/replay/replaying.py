"""`replay`: one window of a store under one model."""

from __future__ import annotations

from numbers import Real

import pandas as pd

from trace_lib.errors import InputError, warn
from trace_lib.history.opening import StoreLike
from trace_lib.parallel import Engine
from trace_lib.replay import pool, starting, tasks
from trace_lib.replay.window import Window
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.results import Run
from trace_lib.sim.simulation import Policy, simulate_quietly
from trace_lib.sim.task_table import check_factor
from trace_lib.sim.workload import Workload


class Replay:
    """What `replay` returns. Times are seconds from the window's start, up to `seconds`.

    `observed` and `simulated` hold the same tasks, with a row per attempt: `job, task, attempt,
    priority, tier, machine, submit, start, end, cpu, memory, outcome, carried_over, alloc_set,
    never_started, wait_known, origin`, and for a job log `gpu` and its partition or queue. What had
    not happened by the window's end is missing. `carried_over` marks an attempt submitted before
    the window, and `never_started` one that the trace never shows to start. `counts` says what was
    replayed, changed and left out.

    It also keeps the `cell` name, the trace's `year`, and the `workload`, `cluster`, `outages`,
    `policy` name and `overcommit` that were simulated.
    """

    def __init__(
        self, window: Window, run: Run, simulated: pd.DataFrame, counts: dict[str, int]
    ) -> None:
        self.cell, self.year, self.seconds = window.name, window.record.profile.year, window.seconds
        self.workload, self.cluster = run.workload, run.cluster
        self.outages = run.outages
        self.policy, self.overcommit, self.counts = run.policy, run.overcommit, counts
        self.observed, self.simulated = window.observed, simulated
        self._run, self._window = run, window

    def validate(self) -> None:
        """Raise `InputError` unless the simulated schedule passes `sim.validate`."""
        self._run.validate()

    def __repr__(self) -> str:
        return (
            f"<Replay of {self.seconds / 3600:.4g} h of cell {self.cell} by {self.policy}: "
            f"{len(self.cluster):,} machines, overcommit {self.overcommit:g}, "
            f"{len(self.simulated):,} attempts>"
        )


def replay(
    store: StoreLike = None,
    *,
    cell: str | None = None,
    where: str | list[str] | None = None,
    start_h: float = 0,
    hours: float | None = None,
    sample: float | None = None,
    policy: Policy | None = None,
    preempt: bool | None = None,
    overcommit: float | None = None,
    keep_start: bool | None = None,
    machine_share: float | None = None,
    cluster: Cluster | None = None,
    latency_s: float = 0.0,
    decision_s: float = 0.0,
    hold_backlog: bool = True,
    seed: int = 0,
    engine: Engine | str | None = None,
) -> Replay:
    """Schedule a window of one cell again, with its arrivals, requests and running times.

    Tasks that were running begin on their machines, and machines leave and return as observed.
    Failures and kills recur after the same running time; evictions are the simulator's. A task not
    seen to end holds its machine to the end. Placement constraints, quotas and usage are not
    modelled. A job log's cluster is one pool. `calibrate` fits the model and measures its error.

    Parameters
    ----------
    store, cell, where
        One cell of a trace or a job log. A selection runs alone on all the machines.
    start_h, hours
        The window opens this long after the cell's events begin, and by default lasts as they do.
    sample
        The fraction of the jobs to keep, whole and drawn by `seed`.
    policy, preempt
        As for `simulate`. The default is "first_fit" with preemption, or "easy" for a job log.
    overcommit
        A factor on every capacity. By default it is the cell's requests over its capacity at the
        window's fullest instant, and at least 1. For a job log it is 1.
    keep_start
        Lets a machine that began above the factor keep what it held as its limit. This is the
        default unless `overcommit` is given.
    machine_share
        The share of the cell's machines of each size, drawn by `seed`. It defaults to the fraction
        of the jobs, and is corrected for the demand that a sample happens to have.
    cluster
        Machines of your own, in place of the observed ones.
    latency_s, decision_s
        The time from a task's placement to its start, and the time that the scheduler, which places
        one task at a time, spends on each.
    hold_backlog
        Tasks that the trace never shows to start wait just as they did there, since what held them
        is unknown. If False, those still waiting at its end compete for machines.
    seed, engine
        The seed also reaches the policy. The engine reads the store.

    Examples
    --------
    >>> from trace_lib import sim
    >>> sim.replay(cell="sample-a", hours=1, machine_share=0.8).seconds
    3600.0
    """
    check_factor("machine_share", 1 if machine_share is None else machine_share)
    window = Window(store, cell, where, start_h, hours, sample, seed, engine)
    fraction = window.fraction
    if machine_share is None or (cluster is not None and machine_share == 1):
        machine_share = fraction
    if fraction < 1 and machine_share >= min(2 * fraction, 1):
        warn(
            f"A sample of {fraction:.3g} of the jobs runs on {machine_share:.3g} of the cell's "
            f"machines, so little will wait. The cell's load is at machine_share={fraction:.3g}."
        )
    result = replay_window(
        window,
        policy=policy,
        preempt=preempt,
        overcommit=overcommit,
        keep_start=keep_start,
        machine_share=machine_share / fraction,
        cluster=cluster,
        latency_s=latency_s,
        decision_s=decision_s,
        hold_backlog=hold_backlog,
        seed=seed,
    )
    homeless = result.counts["running at the start, but left without a machine"]
    unchanged_sample = fraction < 1 and machine_share == fraction and cluster is None
    if unchanged_sample and homeless > 0.01 * result.counts["running at the start"]:
        warn(
            f"The sample's running tasks were packed again, and {homeless:,} found no machine, "
            "so the lowest tiers wait far longer than in the cell. Take a larger sample, or let "
            "sim.calibrate fit the overcommit to this one."
        )
    return result


def replay_window(
    window: Window,
    *,
    policy: Policy | None = None,
    preempt: bool | None = None,
    overcommit: float | None = None,
    keep_start: bool | None = None,
    machine_share: float = 1.0,
    cluster: Cluster | None = None,
    latency_s: float = 0.0,
    decision_s: float = 0.0,
    hold_backlog: bool = True,
    seed: int = 0,
) -> Replay:
    """As `sim.replay`, but `machine_share` is relative to the machines that suit the sample."""
    check_factor("machine_share", machine_share)
    check_factor("overcommit", 1 if overcommit is None else overcommit)
    if not isinstance(latency_s, Real) or not 0 <= latency_s < 1e9:
        raise InputError(f"latency_s is {latency_s!r}. Give 0 or more seconds.")
    if cluster is not None and (not isinstance(cluster, Cluster) or machine_share != 1):
        raise InputError("Give either a sim.Cluster as cluster, or a machine_share.")
    site, own_machines = window.site, cluster is None
    outages = site.outages[:0]
    if cluster is None:
        window.require_machines()
        keep_start = overcommit is None if keep_start is None else keep_start
        share = machine_share * window.demand_share
        cluster, outages = site.cluster(window.tasks, share, seed, keep_start)
    factor = overcommit or site.overcommit(cluster, window.demand_share)
    preempt = site.evicts if preempt is None else preempt
    work, held = tasks.apart_from_held(window.tasks, window.attempts, hold_backlog)
    counts = tasks.counts(window.attempts, work, held) | window.left_out | site.counts
    if isinstance(site, pool.Pool):
        counts["jobs narrowed to fit the cluster"] = pool.narrow(work, cluster, factor)
        policy = pool.backfilling(cluster) if policy is None else policy
    counts |= starting.settle(work, cluster, factor, outages, preempt)

    # A task holds its place from the scheduler's decision, and starts `latency_s` later.
    for column in work.columns.intersection(["duration", "estimate"]):
        work[column] += latency_s * ~work["was_running"]
    run = simulate_quietly(
        Workload(work, cluster=cluster, origin=window.record.origin, dropped=window.left_out),
        "first_fit" if policy is None else policy,
        preempt=preempt,
        overcommit=factor,
        outages=outages,
        decision_s=decision_s,
        horizon=window.seconds + 0.5,
        seed=seed,
    )
    if misfit := run._scenario.misfit:
        if not own_machines:
            raise InputError(misfit)
        warn(f"{misfit} Here they wait to the end.")
    simulated = tasks.simulated_attempts(run, held, window.seconds, latency_s)
    return Replay(window, run, simulated, counts)
