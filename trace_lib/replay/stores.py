"""From a store to a plain workload, and from a simulation back to a store."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trace_lib.errors import InputError, MissingDataError, warn
from trace_lib.files import PathLike
from trace_lib.formats import schema
from trace_lib.formats.schema import BEFORE_WINDOW, PROFILE_OF_YEAR, SECOND, TOLERANCE, WINDOW_OPENS
from trace_lib.history.caveats import Caveat
from trace_lib.history.ingesting import write_cell
from trace_lib.history.opening import StoreLike
from trace_lib.history.store import Store
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.replay import Model
from trace_lib.replay.attempts import numbered
from trace_lib.replay.replaying import Replay, with_pending
from trace_lib.replay.window import Window, scope_of
from trace_lib.sim.cluster import Cluster, unknown_pool
from trace_lib.sim.results import OUTCOMES, Run
from trace_lib.sim.tasks import leave_out
from trace_lib.sim.workload import Workload

_EVENTS = ["SUBMIT", "SCHEDULE", *schema.TERMINATIONS]
_LONGEST_SECONDS = 9e9  # float64 still counts single microseconds here
_KEPT = [
    *("job", "task", "submit", "duration", "cpu", "memory", "gpu", "instances", "gang", "spread"),
    *("constraint", "priority", "parents", "estimate", "requested", "user", "account", "tier"),
    *(*LIKE_TIERS, "recorded_wait", "recorded_outcome", "recorded_priority"),
]


def stored_workload(
    store: StoreLike, cell: str | None, where: Any, start_h: float, hours: Any, partial: bool
) -> Workload:
    """A task for each submission that started and, unless `partial`, ended."""
    window = Window(scope_of(store, cell, where=where, partial=partial), start_h, hours)
    attempts, table = window.attempts, window.tasks
    waits = (attempts["start"] - attempts["submit"]).where(attempts["wait_known"])
    ran = attempts["end"].fillna(window.seconds) - attempts["start"].clip(lower=0)
    so_far = ran.groupby(attempts["submission"]).sum().clip(lower=1 / SECOND).to_numpy()
    cut_off, never = table["outcome"].isna(), table["never_started"]
    waits = waits.mask(attempts["carried_over"]).groupby(attempts["submission"]).first()
    table = table.assign(
        duration=table["duration"].mask(cut_off, so_far),
        recorded_wait=waits.to_numpy(),
        recorded_outcome=table["outcome"],
        was_running=False,
    )
    reasons = {
        "submissions that never started": never,
        "submissions that had not ended": cut_off & (not partial),
        "submissions that ran for no time": table["duration"] <= 1 / SECOND,  # with no slowdown
    }
    kept, dropped = leave_out(reasons)
    caveats = window.with_caveats(pd.DataFrame()).attrs["caveats"]
    if (running := (cut_off & ~never).sum()) and partial:
        caveats.append(Caveat("partial", "tasks that had not ended have their time so far"))
    elif running > max(1, TOLERANCE * (~never).sum()):
        raise MissingDataError(
            f"{running:,} of {(~never).sum():,} tasks of cell {window.name} had not ended, so "
            "their durations are unknown. --partial (partial=True) gives them their time so far."
        )
    if (window.tasks["was_running"] & kept).any():
        caveats.append(Caveat("period", "tasks that already ran have their remaining time"))
    if not kept.any():
        raise MissingDataError(f"Cell {window.name} has only {' and '.join(dropped)}.")
    work = numbered(table[kept])
    pool = Cluster(1, cpu=1e15, memory=1e15, gpu=1e15) if window.site.nodes.empty else None
    model = Model(cluster=pool, keep_start=False)
    table, _, own, _ = window.site.prepare(work, model, window.span, window.demand_share)
    if own["overcommit"] > 1:
        caveats.append(Caveat("model", f"the cell ran at an overcommit of {own['overcommit']:g}"))
    if window.log:  # each attempt is a job of its own
        names = work["job"].astype(str)
        names = names.mask(names.duplicated(keep=False), names + "_" + work["task"].astype(str))
        table = table.assign(job=names.to_numpy(), duration=work["duration"].to_numpy())
    table = table.filter(_KEPT).dropna(axis="columns", how="all")
    if "gpu" in table and not window.site.with_gpus:
        del table["gpu"]
    cluster = unknown_pool() if pool else own["cluster"]
    origin, dropped = window.record.origin, window.dropped | dropped
    return Workload(table, cluster=cluster, origin=origin, dropped=dropped, caveats=caveats)


def write_store(
    run: Run | Replay,
    store: PathLike,
    *,
    cell: str = "simulated",
    year: int | None = None,
    replace: bool = False,
) -> Store:
    """Write a run or a replay as one cell of origin "simulated", and open the store.

    It gets task, job and machine events, and no usage. Other cells stay.

    The run begins as the trace's window opens, and amounts keep their units. Each instance becomes
    a task. Jobs and machines keep their names if all are positive whole numbers, and otherwise
    count from 1 in the order of `run.jobs` and of the cluster. A job ends with its last task, and
    with that one's outcome, or else with that of a task that failed or was killed for good.
    Time spent waiting for parents counts as queued, and a task whose parent failed is killed in
    the queue. An outage removes its machine and adds it again. What ran or waited at a horizon has
    no end. Users, partitions, and resources other than CPU and memory are left out.

    Parameters
    ----------
    run
        The result of `simulate` or of `replay`.
    store, cell
        The store's folder, and the cell's name.
    replace
        Whether it may take the place of an earlier run of that name.
    year
        2011 or 2019: the trace whose tiers apply. A replay keeps its own, and a run gets 2019.

    Examples
    --------
    >>> import tempfile
    >>> from trace_lib import sim
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     store = sim.write_store(sim.simulate(sim.generate_workload(3, kind="batch")), folder)
    ...     len(store.sql("FROM attempts"))
    3
    """
    if isinstance(run, Replay):
        job, names = pd.factorize(run.simulated["job"])  # a log's ids are text
        attempts, outages = run.simulated.assign(job=_ids(names)[job]), run.outages
    elif isinstance(run, Run):
        attempts, outages = _from_time_zero(run)
        if named := ", ".join(run._scenario.named_demands):
            warn(f"The store leaves out {named}: its tables of resources count CPU and memory.")
    else:
        raise InputError(f"Expected the result of simulate or replay, not a {type(run).__name__}.")
    year = year or getattr(run, "year", None) or 2019
    if year not in PROFILE_OF_YEAR:
        raise InputError(f"year is {year!r}. Give 2011 or 2019, the trace whose tiers apply.")
    if attempts["end"].max() > _LONGEST_SECONDS or attempts["priority"].abs().max() >= 2**31:
        raise InputError(
            f"A store holds runs of up to {_LONGEST_SECONDS:g} s, with priorities within ±2^31. "
            "Scale the workload's times or priorities down."
        )
    machines = run.cluster.machines.assign(machine=_ids(run.cluster.names)).replace(np.inf, np.nan)
    machines = machines[["machine", "cpu", "memory"]].set_axis(run.cluster.names)
    machine = machines["machine"].reindex(attempts["machine"], fill_value=0).to_numpy()
    attempts = attempts.assign(machine=machine, **_trace_times(attempts))
    tables = {
        "task_events": _events(attempts, ["job", "task", "priority", "alloc_set", "cpu", "memory"]),
        "job_events": _events(_jobs(attempts), ["job", "priority", "alloc_set"]),
        "machine_events": _machine_events(machines, outages),
    }
    cell, profile = str(cell), PROFILE_OF_YEAR[year]
    return write_cell(store, cell, tables, profile=profile, origin="simulated", replace=replace)


def _ids(names: pd.Index) -> np.ndarray:
    texts = names.astype(str)
    keep = texts.str.fullmatch("[1-9][0-9]*").all() and max(map(int, texts), default=0) < 2**63
    return texts.astype(np.int64).to_numpy() if keep else np.arange(1, len(names) + 1)


def _from_time_zero(run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A run's attempts, by job and task, and its outages, in the form that a `Replay` has."""
    arrays, attempts, start = run._tasks, with_pending(run), run._scenario.start
    instances, job = pd.Series(arrays["instances"]), arrays.job[attempts.index]
    first_index = (instances.groupby(arrays.job).cumsum() - instances).to_numpy()
    attempts["end"] = attempts["end"].mask(attempts["outcome"] == "RUNNING")
    attempts = attempts.assign(
        job=_ids(pd.Index(run._tasks.table["job"].unique()))[job],
        task=first_index[attempts.index] + attempts["instance"],
        outcome=attempts["outcome"].fillna("KILL"),  # in the queue, if it has an end
        job_outcome=pd.Categorical.from_codes(run._job_results["outcome"][job] - 1, OUTCOMES[1:]),
        carried_over=False,
        alloc_set=False,
        **attempts[["submit", "start", "end"]] - start,
    )
    outages = run.outages[run.outages["down"] <= run._end]
    up = outages["up"].where(outages["up"] <= run._end)  # none, if it outlasts the run
    outages = outages.assign(down=outages["down"] - start, up=up - start)
    return attempts.sort_values(["job", "task"], ignore_index=True), outages


def _machine_events(machines: pd.DataFrame, outages: pd.DataFrame) -> pa.Table:
    affected = machines.loc[outages["machine"]]
    down, up = (np.rint(outages[edge].to_numpy(float) * SECOND) for edge in ("down", "up"))
    events = [
        machines.assign(time=BEFORE_WINDOW, event="ADD"),
        affected.assign(time=WINDOW_OPENS + down, event="REMOVE"),
        affected.assign(time=WINDOW_OPENS + np.maximum(up, down + 1), event="ADD")[up < np.inf],
    ]
    return pa.Table.from_pandas(pd.concat(events, ignore_index=True).astype({"time": np.int64}))


def _trace_times(attempts: pd.DataFrame) -> dict[str, np.ndarray]:
    """Microseconds, or -1 for what has not happened.

    A store counts a task's equal events of one instant once. So every attempt runs for at least a
    microsecond, and what follows it moves if it must.
    """
    seconds = attempts[["submit", "start", "end"]].to_numpy()
    times = WINDOW_OPENS + np.rint(np.nan_to_num(seconds) * SECOND).astype(np.int64)
    ends_so_far = attempts["attempt"].to_numpy()[:, None] + [0, 0, 1]
    task = np.repeat(np.cumsum(attempts["attempt"].to_numpy() == 0), 3)
    latest = pd.Series((times - ends_so_far).ravel()).groupby(task).cummax()
    times = latest.to_numpy().reshape(-1, 3) + ends_so_far
    carried_over = attempts["carried_over"].to_numpy()[:, None] & [True, True, False]
    times[carried_over & (seconds == 0)] = BEFORE_WINDOW
    times[np.isnan(seconds)] = -1
    return dict(zip(("submit", "start", "end"), times.T, strict=True))


def _jobs(attempts: pd.DataFrame) -> pd.DataFrame:
    by_job = attempts.groupby("job")
    last = attempts.sort_values("end", kind="stable").drop_duplicates("job", keep="last")
    jobs = last.set_index("job").sort_index()
    outcome = jobs.get("job_outcome", jobs["outcome"])  # a run knows it, and a replay does not
    starts = attempts[attempts["start"] >= 0].groupby("job")["start"].min()
    return jobs.assign(
        outcome=outcome,
        priority=by_job["priority"].first(),
        submit=by_job["submit"].min(),
        start=starts.reindex(jobs.index, fill_value=-1),
        end=jobs["end"].where((by_job["end"].min() >= 0) & outcome.notna(), -1),
    ).reset_index()


def _events(attempts: pd.DataFrame, columns: list[str]) -> pa.Table:
    times = attempts[["submit", "start", "end"]].to_numpy()
    row, step = np.nonzero(times >= 0)
    ending = attempts["outcome"].cat.set_categories(_EVENTS).cat.codes.to_numpy()[row]
    code = np.where(step == 2, ending, step).astype(np.int8)
    events = {
        "time": times[row, step],
        "event": pa.DictionaryArray.from_arrays(code, _EVENTS),
        "machine": pa.array(attempts["machine"].to_numpy()[row], mask=step == 0),
        **{name: attempts[name].to_numpy()[row] for name in columns},
    }
    return pa.table(events)
