"""`replay`: one window of a store under one model, and its tables beside what was observed."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_count, warn
from trace_lib.history.opening import StoreLike
from trace_lib.parallel import Engine
from trace_lib.replay import Model
from trace_lib.replay.attempts import COLUMNS, inside, numbered, opens_task
from trace_lib.replay.window import Window, known_queue, scope_of
from trace_lib.sim.results import Run, mean_level
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.simulation import run_policy
from trace_lib.sim.workload import Workload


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

    def __init__(self, window: Window, options: Mapping[str, Any]) -> None:
        model = Model.of(options)
        work, held = _apart_from_held(window, model.hold_backlog)
        table, policy, setting, counts = window.site.prepare(
            work, model, window.span, window.demand_share
        )
        # A task holds its place from the scheduler's decision, and starts `latency_s` later.
        for column in table.columns.intersection(["duration", "estimate"]):
            table[column] += model.latency_s * ~table["was_running"]
        cluster, origin = setting["cluster"], window.record.origin
        workload = Workload(table, cluster=cluster, origin=origin, dropped=window.dropped)
        setting["preempt"] = window.site.evicts if model.preempt is None else model.preempt
        setting |= {"decision_s": model.decision_s, "horizon": window.until + 0.5}
        scenario = Scenario(workload, **setting)
        if scenario.misfit and (model.cluster or window.log):
            raise InputError(scenario.misfit)
        run = run_policy(scenario, policy, model.seed)
        self.cell, self.year, self.seconds = window.name, window.record.profile.year, window.seconds
        self.workload, self.cluster, self.outages = run.workload, run.cluster, run.outages
        self.policy, self.overcommit, self.observed = run.policy, run.overcommit, window.observed
        self.simulated = _simulated_attempts(run, work, held, window.until, model.latency_s)
        self.counts = _counts(window.attempts, work, held) | window.dropped | counts
        self.counts["machines simulated"] = len(run.cluster)
        self.not_modelled = list(window.site.not_modelled)
        self._run, self._window = run, window

    @cached_property
    def errors(self) -> pd.DataFrame:
        """How far the replay is from the record: a row per group, or "all", and `measure`.

        A measure is `reproduced` if the `ratio` of `simulated` to `observed` is within a factor of
        two, and at most half of a log's waiting is `unexplained`, as by `borg.wait_causes`.
        All waits are of the `submissions` made inside the window. `job_error` is their mean
        |log10((simulated + 10 s) / (observed + 10 s))|, and `guess_error` that of the median.
        """
        return self._window.with_caveats(self._window.errors(self.simulated))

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
    return Replay(
        *open_window(store, cell, where, start_h, hours, sample, partial, engine, **model)
    )


def open_window(
    store: StoreLike,
    cell: str | None = None,
    where: str | list[str] | None = None,
    start_h: float = 0,
    hours: float | None = None,
    sample: float | None = None,
    partial: bool = False,
    engine: Engine | str | None = None,
    **model: Any,
) -> tuple[Window, dict[str, Any]]:
    """The window that `replay` would schedule, and those options of its model that are set."""
    scope = scope_of(store, cell, "all_that_ran", where=where, partial=partial, engine=engine)
    window = Window(scope, start_h, hours, sample, Model.of(model).seed)
    if settings := ", ".join(window.site.not_modelled):
        warn(f"The replay of {window.name} does not model {settings}.")
        scope.add_caveat("model", f"without {settings}")
    return window, {name: value for name, value in model.items() if value is not None}


Replays = Replay | Mapping[str, Replay]


def replay_summary(replays: Replays) -> pd.DataFrame:
    """A row per `scenario` and `tier`: "observed", then each named replay of the same window.

    A job log without tiers is split by its partition or queue. These columns count every task:

    - `finished`, `evictions`, `evictions_per_h`: attempts that ended so inside the window
    - `waiting_at_end`, `never_started`: tasks without a machine then, and never seen to get one
    - `running_cpu`, `running_memory`: the running tasks' requests, as a mean over the window

    The rest leave out what never started, whose waits are copied from the trace and so prove
    nothing. A wait ends with the window at the latest, and percentiles are by nearest rank.

    - `tasks`, `mean_wait_s`, `p95_wait_s`: those replayed, and their whole time in the queue
    - `submissions`, `mean_submission_wait_s`, `median_wait_s`, `p90_wait_s`: those made inside the
      window, and their time in the queue with that of their retries after evictions.
      `largest_job` has the most of them.
    - `backlog`: the mean number of tasks that wait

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
    parts = [window.summary(rows, scenario=name) for name, rows in scenarios.items()]
    return window.with_caveats(pd.concat(parts, ignore_index=True))


def replay_timeline(replays: Replays, *, steps: int = 200) -> pd.DataFrame:
    """Per `scenario` and `tier`, exact means over equal intervals from `start_s` to `end_s`.

    `running_cpu` and `running_memory` are the running tasks' requests, `waiting` is the number of
    tasks in the queue, and `backlog` is that number without those that never start in the trace.

    Parameters
    ----------
    replays, steps
        A `Replay`, or a dict of them by name; and the number of intervals.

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
        for group, rows in window.groups(attempts):
            times = rows[["submit", "served", "stopped"]].clip(upper=window.seconds)
            submit, served, stopped = times.to_numpy().T
            table = {"cell": window.name, "scenario": name, window.group: group}
            table |= {"start_s": edges[:-1], "end_s": edges[1:]}
            for resource, held in rows[["cpu", "memory"]].fillna(0).items():
                table[f"running_{resource}"] = mean_level(edges, served, stopped, held.to_numpy())
            queues = {"waiting": np.ones(len(rows)), "backlog": 1.0 - rows["never_started"].values}
            for queue, height in queues.items():
                table[queue] = mean_level(edges, submit, served, height) * known_queue(rows)
            parts.append(pd.DataFrame(table).assign(origin=rows["origin"].iloc[0]))
    return window.with_caveats(pd.concat(parts, ignore_index=True))


def _scenarios(replays: Replays) -> tuple[Window, dict[str, pd.DataFrame]]:
    named = {"simulated": replays} if isinstance(replays, Replay) else replays
    sound = isinstance(named, Mapping) and all(isinstance(x, Replay) for x in named.values())
    if not sound or not named or "observed" in named:
        raise InputError('Give a Replay, or a dict of them under other names than "observed".')
    first = next(iter(named.values()))
    for other in named.values():
        if other._window.span != first._window.span or not other.observed.equals(first.observed):
            raise InputError(
                "Replays are compared on one cell, window and sample, and these differ. A sample "
                "depends on the seed, and on the selection."
            )
    return first._window, {"observed": first.observed} | {x: r.simulated for x, r in named.items()}


def _apart_from_held(window: Window, hold_backlog: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tasks to schedule, and the attempts that wait just as they were seen to."""
    tasks, attempts = window.tasks, window.attempts
    held = tasks["never_started"]
    if not hold_backlog:
        stated = (tasks["cpu"] >= 0) & (tasks["memory"] >= 0)
        held = held & ~(tasks["outcome"].isna() & stated)
    waits = attempts["submission"].isin(tasks.loc[held, "submission"])
    return numbered(tasks[~held]), attempts[waits]


def _counts(attempts: pd.DataFrame, work: pd.DataFrame, held: pd.DataFrame) -> dict[str, int]:
    """What became of the attempts, of which `work` is scheduled and `held` is not."""
    replayed = attempts[~attempts["never_started"]]
    started = work[~work["never_started"]]
    failed = replayed["outcome"].isin(["FAIL", "KILL", "LOST"])
    return {
        "tasks": int(work["parents"].isna().sum()),
        "attempts observed": len(attempts),
        "never seen to start: held in the queue": len(held),
        "evicted attempts joined to their retries": len(replayed) - len(started),
        "failed, killed or lost attempts": int(failed.sum()),
        "evicted for good, so replayed as killed": int(started["given_up"].sum()),
        "cut off: never seen to end": int(started["outcome"].isna().sum()),
        "running at the start": int(work["was_running"].sum()),
    }


def _simulated_attempts(
    run: Run, work: pd.DataFrame, held: pd.DataFrame, until: float, latency_s: float
) -> pd.DataFrame:
    """A run of the submissions `work`, and the attempts that were `held`, in the observed form."""
    tasks, ran = run._tasks.table, with_pending(run)
    # A job on several nodes is shown by the first.
    ran = ran[(ran["instance"] == 0) & ~tasks["submission"].duplicated().to_numpy()[ran.index]]
    own = tasks[["submission", "was_running"]].take(ran.index).reset_index(drop=True)
    given = work.set_index("submission").loc[own["submission"]].reset_index()
    ran = ran.reset_index(drop=True)
    is_first, evicted, end = ran["attempt"] == 0, ran["outcome"] == "EVICT", ran["end"]
    start = ran["start"] + latency_s * ~(own["was_running"] & is_first & (ran["start"] == 0))
    attempts = given.filter(COLUMNS).assign(
        task=given["trace_task"],
        attempt=ran["attempt"],
        machine=ran["machine"],
        submit=ran["submit"].round(6),
        start=np.fmin(start, end).mask(evicted & (start > end)).round(6),
        end=end.round(6),
        outcome=given["outcome"].mask(evicted, "EVICT"),
        carried_over=given["carried_over"] & is_first,
        wait_known=True,
    )
    if len(held):
        kept_back = held.assign(attempt=np.arange(len(held)), machine=ran["machine"][:0])
        attempts = pd.concat([attempts, kept_back[attempts.columns]])
    attempts = attempts.sort_values(["submission", "attempt"], ignore_index=True)
    if "parents" in tasks:  # a task is submitted again only once it has ended, perhaps never
        opens = opens_task(attempts)
        ended = attempts["end"].fillna(np.inf).groupby(np.cumsum(opens)).cummax()
        submit = np.fmax(attempts["submit"], ended.shift().mask(opens))
        attempts = attempts.assign(submit=submit, end=np.maximum(attempts["end"], submit))
        attempts = attempts[submit <= until]
    return inside(attempts, until, run._origin)


def with_pending(run: Run) -> pd.DataFrame:
    """`run.schedule` and then `run.pending`, indexed by the workload's rows."""
    schedule = run.schedule.assign(machine=run.schedule["machine"].convert_dtypes())
    return pd.concat([schedule, run.pending]).set_axis(np.append(run._rows, run._pending[0]))
