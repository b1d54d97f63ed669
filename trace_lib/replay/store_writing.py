"""Writing a simulation as a trace store."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from trace_lib.errors import InputError, warn
from trace_lib.files import PathLike
from trace_lib.formats.schema import (
    BEFORE_WINDOW,
    PROFILE_OF_YEAR,
    SECOND,
    TERMINATIONS,
    WINDOW_OPENS,
)
from trace_lib.replay.replaying import Replay
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.results import OUTCOMES, Run

if TYPE_CHECKING:
    from trace_lib.history.store import Store

_EVENTS = ["SUBMIT", "SCHEDULE", *TERMINATIONS]
_LONGEST_SECONDS = 9e9  # float64 still counts single microseconds here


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
    no end. Resources other than CPU and memory are left out.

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
    from trace_lib.history.ingesting import write_cell  # a simulation alone needs no DuckDB

    if isinstance(run, Replay):
        job, names = pd.factorize(run.simulated["job"])  # a log's ids are text
        attempts, year = run.simulated.assign(job=_ids(names)[job]), year or run.year or 2019
        outages = run.outages
    elif isinstance(run, Run):
        attempts, year = _attempts_of(run), year or 2019
        outages = _outages_of(run)
        if named := ", ".join(run._scenario.named_demands):
            warn(f"The store leaves out {named}: its tables of resources count CPU and memory.")
    else:
        raise InputError(f"Expected the result of simulate or replay, not a {type(run).__name__}.")
    if year not in PROFILE_OF_YEAR:
        raise InputError(f"year is {year!r}. Give 2011 or 2019, the trace whose tiers apply.")
    if attempts["end"].max() > _LONGEST_SECONDS or attempts["priority"].abs().max() >= 2**31:
        raise InputError(
            f"A store holds runs of up to {_LONGEST_SECONDS:g} s, with priorities within ±2^31. "
            "Scale the workload's times or priorities down."
        )
    machines = run.cluster.machines.assign(machine=_ids(run.cluster.names)).replace(np.inf, np.nan)
    place = run.cluster.names.get_indexer(attempts["machine"].dropna())
    machine = np.zeros(len(attempts), np.int64)
    machine[attempts["machine"].notna()] = machines["machine"].to_numpy()[place]
    attempts = attempts.assign(machine=machine, **_trace_times(attempts))
    tables = {
        "task_events": _events(attempts, ["job", "task", "priority", "alloc_set", "cpu", "memory"]),
        "job_events": _events(_jobs(attempts), ["job", "priority", "alloc_set"]),
        "machine_events": _machine_events(machines, run.cluster, outages),
    }
    return write_cell(
        store, str(cell), tables, profile=PROFILE_OF_YEAR[year], origin="simulated", replace=replace
    )


def _ids(names: pd.Index) -> np.ndarray:
    keep = pd.api.types.is_integer_dtype(names) and names.min() > 0 and names.max() < 2**63
    return names.to_numpy(np.int64) if keep else np.arange(1, len(names) + 1)


def _attempts_of(run: Run) -> pd.DataFrame:
    """The schedule in the form of `Replay.simulated`: by job and task, from time 0."""
    arrays, schedule, pending = run.workload._arrays, run.schedule, run.pending
    schedule = schedule.assign(end=schedule["end"].where(schedule["outcome"] != "RUNNING"))
    if len(pending):
        schedule = pd.concat([schedule, pending.assign(outcome="KILL")], ignore_index=True)
    rows = np.append(run._rows, run._pending[0])
    instances = pd.Series(arrays.instances)
    first_index = (instances.groupby(arrays.job).cumsum() - instances).to_numpy()
    job = _ids(pd.Index(run.workload._tasks["job"].unique()))[arrays.job[rows]]
    task = first_index[rows] + schedule["instance"].to_numpy()
    job_outcome = run._job_results["outcome"][arrays.job[rows]]
    attempts = schedule.assign(
        job=job,
        task=task,
        outcome=schedule["outcome"].astype("category"),
        job_outcome=pd.Categorical.from_codes(job_outcome - 1, OUTCOMES[1:]),
        carried_over=False,
        alloc_set=False,
        **{time: schedule[time] - arrays.submit[0] for time in ("submit", "start", "end")},
    )
    return attempts.take(np.lexsort((task, job)))


def _outages_of(run: Run) -> pd.DataFrame:
    """The outages during the run, from time 0. One that outlasts the run has no `up`."""
    outages, start, end = run.outages, run._scenario.start, run._end
    down, up = outages["down"], outages["up"]
    return outages.assign(down=down - start, up=up.where(up <= end) - start)[down <= end]


def _machine_events(
    machines: pd.DataFrame, cluster: Cluster, outages: pd.DataFrame | None
) -> pa.Table:
    machines = machines[["machine", "cpu", "memory"]]
    events = [machines.assign(time=BEFORE_WINDOW, event="ADD")]
    if outages is not None:
        affected = machines.take(cluster.names.get_indexer(outages["machine"]))
        down, up = (np.rint(outages[edge].to_numpy(float) * SECOND) for edge in ("down", "up"))
        down = down.clip(0)
        events += [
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
    times[attempts["carried_over"].to_numpy()[:, None] & (seconds == 0) & [True, True, False]] = (
        BEFORE_WINDOW
    )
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
