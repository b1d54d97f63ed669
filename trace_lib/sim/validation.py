"""Checking a schedule against its workload and cluster, with none of the engine's logic."""

import numpy as np
import pandas as pd

from trace_lib.errors import InputError
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.workload import Workload

_TASK = ["job", "task"]
_INSTANCE = [*_TASK, "instance"]
_COLUMNS = [*_INSTANCE, "attempt", "machine", "start", "end", "cpu", "memory", "outcome"]


def validate(
    schedule: pd.DataFrame,
    workload: Workload,
    *,
    cluster: Cluster | None = None,
    overcommit: float = 1.0,
) -> None:
    """Raise `InputError`, naming the first fault, unless `schedule` is a possible one.

    Every instance must finish exactly once, after its full duration and after any evicted
    attempts. None may start before its submission or the end of its parents, a pinned one must
    begin on its machine, and no machine may hold more than its capacity times `overcommit` (give
    or take a billionth of the largest machine). Whether the policy chose well is not checked.
    """
    if missing := [column for column in _COLUMNS if column not in schedule]:
        raise InputError(f"The schedule has no column {', '.join(missing)}.")
    cluster = cluster or workload.cluster
    tasks, machines = workload.tasks, cluster.machines.set_index("machine")
    rows = schedule[_COLUMNS].reset_index(drop=True)
    _refuse(rows, rows.isna().any(axis=1), "has an empty field")
    position = _positions(tasks, rows["job"], rows["task"])
    _refuse(rows, position < 0, "is not in the workload")
    _refuse(rows, ~rows["machine"].isin(machines.index), "runs on an unknown machine")
    asked = tasks.drop(columns=_TASK).take(position).reset_index(drop=True)

    _check_attempts(rows, asked)
    finished = np.bincount(position[rows["outcome"] == "FINISH"], minlength=len(tasks))
    _refuse(tasks[_TASK], finished < tasks["instances"], "has an instance that never finishes")
    if "parents" in tasks:
        _check_precedence(rows, tasks, position)
    limits = (machines * overcommit).clip(lower=cluster._admitted)
    _check_capacity(rows.assign(disk=asked["disk"]), limits)


def _positions(tasks: pd.DataFrame, job: pd.Series, task: pd.Series) -> np.ndarray:
    wanted = pd.MultiIndex.from_arrays([job, task])
    return np.asarray(pd.MultiIndex.from_frame(tasks[_TASK]).get_indexer(wanted))


def _refuse(rows: pd.DataFrame, wrong: pd.Series | np.ndarray, fault: str) -> None:
    if wrong.any():
        row = rows[wrong].head(1).to_dict("records")[0]
        where = f" (machine {row['machine']}, start {row['start']})" if "start" in row else ""
        which = f", instance {row['instance']}," if "instance" in row else ""
        raise InputError(
            f"Invalid schedule: task {row['task']} of job {row['job']}{which} {fault}{where}."
        )


def _check_attempts(rows: pd.DataFrame, asked: pd.DataFrame) -> None:
    finished, full_end = rows["outcome"] == "FINISH", rows["start"] + asked["duration"]
    on_time = np.isclose(rows["end"], full_end, rtol=1e-13, atol=0)
    exists = rows["instance"].between(0, asked["instances"] - 1) & (rows["instance"] % 1 == 0)
    _refuse(rows, ~exists, "is not in the workload")
    _refuse(rows, ~finished & (rows["outcome"] != "EVICT"), "has an unknown outcome")
    _refuse(rows, rows["start"] < asked["submit"], "starts before its submission")
    _refuse(rows, finished & ~on_time, "does not run for its duration")
    cut_short = rows["end"].between(rows["start"], full_end)
    _refuse(rows, ~finished & ~cut_short, "is evicted while it is not running")
    for resource in ("cpu", "memory"):
        same = np.isclose(rows[resource], asked[resource], rtol=1e-13, atol=0)
        _refuse(rows, ~same, f"holds other {resource} than it asked for")
    if "machine" in asked:
        pinned = asked["machine"].notna() & (rows["attempt"] == 0)
        first, pin = rows[pinned], asked[pinned]
        moved = (first["machine"] != pin["machine"]) | (first["start"] != pin["submit"])
        _refuse(first, moved, "does not begin where it is pinned")

    rows = rows.sort_values([*_INSTANCE, "attempt"])
    attempts = rows.groupby(_INSTANCE, sort=False, observed=True)
    following = attempts["start"].shift(-1)
    _refuse(rows, following.notna() & (rows["outcome"] == "FINISH"), "runs again after finishing")
    _refuse(rows, rows["attempt"] != attempts.cumcount(), "has a gap or a repeat in its attempts")
    _refuse(rows, following < rows["end"], "runs twice at once")


def _check_precedence(rows: pd.DataFrame, tasks: pd.DataFrame, position: np.ndarray) -> None:
    last_end = rows["end"].groupby(position).max().to_numpy()
    waits = tasks[["job", "parents"]].explode("parents").dropna()
    ends = pd.Series(last_end[_positions(tasks, waits["job"], waits["parents"])], waits.index)
    ready = ends.groupby(level=0).max().reindex(position).to_numpy()
    _refuse(rows, rows["start"] < ready, "starts before a parent has finished")


def _check_capacity(rows: pd.DataFrame, capacity: pd.DataFrame) -> None:
    machine = np.tile(capacity.index.get_indexer(rows["machine"]), 2)
    sign = np.repeat([-1, 1], len(rows))
    order = np.lexsort((sign, np.concatenate([rows["end"], rows["start"]]), machine))
    machine, sign, row = machine[order], sign[order], order % len(rows)
    for resource in capacity:
        held = pd.Series(sign * rows[resource].to_numpy()[row]).groupby(machine).cumsum()
        # Each running instance may have been rounded in its twelfth digit.
        slack = capacity[resource].max() * (1e-9 + 1e-11 * sign.cumsum().clip(0))
        over = np.zeros(len(rows), bool)
        over[row[(held > capacity[resource].to_numpy()[machine] + slack) & (sign > 0)]] = True
        _refuse(rows, over, f"takes its machine past its {resource}")
