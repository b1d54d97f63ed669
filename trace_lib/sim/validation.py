"""Checking a schedule against its workload and cluster, with none of the engine's logic."""

import numpy as np
import pandas as pd

from trace_lib.errors import InputError
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.tasks import MODEL_COLUMNS, WHEN_EMPTY
from trace_lib.sim.workload import Workload

_TASK = ["job", "task"]
_INSTANCE = [*_TASK, "instance"]
_COLUMNS = [*_INSTANCE, "attempt", "machine", "start", "end", "cpu", "memory", "outcome"]
_OPTIONAL = {"penalty": 0.0, "suspended": False, "device": -1}


def validate(
    schedule: pd.DataFrame,
    workload: Workload,
    *,
    cluster: Cluster | None = None,
    overcommit: float = 1.0,
    outages: pd.DataFrame | None = None,
    kill_at_requested: bool = False,
    horizon: float | None = None,
) -> None:
    """Raise `InputError`, naming the first fault, unless `schedule` is a possible one.

    Every instance must end exactly once: by finishing, after the work that its checkpoints left,
    by its last allowed failure, or by a kill. None may start before its submission or the end of
    its parents, or run on a machine that is down or lacks its `constraint`. A pinned one must begin
    on its machine, and a gang must start and stop together. No machine may hold more than its
    capacity times `overcommit` (give or take a billionth of the largest), and a fraction of a GPU
    must lie on one `device`. Whether the policy chose well is not checked.

    Parameters
    ----------
    schedule
        A row per attempt, as in `Run.schedule`, in any order.
    workload, cluster, overcommit, outages, kill_at_requested, horizon
        As they were given to `simulate`. `Run.validate()` fills them in.

    Examples
    --------
    >>> from trace_lib import sim
    >>> jobs = sim.generate_workload(5)
    >>> sim.validate(sim.simulate(jobs).schedule, jobs)
    """
    if missing := [column for column in _COLUMNS if column not in schedule]:
        raise InputError(f"The schedule has no column {', '.join(missing)}.")
    cluster, horizon = cluster or workload.cluster, np.inf if horizon is None else horizon
    settings = {name: workload._tasks[name] for name in (*WHEN_EMPTY, *cluster.resources)}
    tasks, machines = workload.tasks.assign(**settings), cluster.machines.set_index("machine")
    tasks["gang"], tasks["fail_after"] = tasks.get("gang", False), tasks.get("fail_after", np.nan)
    if not kill_at_requested:
        tasks["requested"] = np.inf
    optional = {name: schedule.get(name, default) for name, default in _OPTIONAL.items()}
    rows = schedule[_COLUMNS].assign(**optional).fillna({"device": -1}).reset_index(drop=True)
    _refuse(rows, rows.isna().any(axis=1), "has an empty field")
    known, named = (pd.MultiIndex.from_frame(table[_TASK]) for table in (tasks, rows))
    rows["position"] = known.get_indexer(named)
    _refuse(rows, rows["position"] < 0, "is not in the workload")
    _refuse(rows, ~rows["machine"].isin(machines.index), "runs on an unknown machine")
    rows = rows.sort_values(["position", "instance", "attempt"], ignore_index=True)
    asked = tasks.filter({*MODEL_COLUMNS, *settings}).take(rows["position"]).reset_index(drop=True)

    _check_attempts(rows, asked, horizon)
    final = _check_times(rows, asked)
    _check_order(rows, final)
    _check_ends(rows, workload, final, horizon)
    _check_gangs(rows[asked["gang"]], tasks)
    if outages is not None:
        _check_outages(rows, outages)
    limits = (machines * overcommit).clip(lower=cluster._admitted)
    _check_machines(rows, asked, cluster)
    for resource in limits.columns[np.isfinite(limits).all()]:
        _check_level(rows, ["machine"], asked[resource], limits[resource], f"its {resource}")
    if "gpu" in limits and np.isfinite(limits["gpu"]).all():
        _check_devices(rows, asked["gpu"], limits["gpu"])


def _refuse(rows: pd.DataFrame, wrong: pd.Series | np.ndarray, fault: str) -> None:
    if wrong.any():
        row = rows[wrong].head(1).to_dict("records")[0]
        where = f" (machine {row['machine']}, start {row['start']})" if "start" in row else ""
        which = f", instance {row['instance']}," if "instance" in row else ""
        raise InputError(
            f"Invalid schedule: task {row['task']} of job {row['job']}{which} {fault}{where}."
        )


def _check_attempts(rows: pd.DataFrame, asked: pd.DataFrame, horizon: float) -> None:
    exists = rows["instance"].between(0, asked["instances"] - 1) & (rows["instance"] % 1 == 0)
    _refuse(rows, ~exists, "is not in the workload")
    in_gang = asked["gang"]
    possible = (
        rows["outcome"].isin(["FINISH", "EVICT"])
        | (rows["outcome"] == "FAIL") & (asked["fail_after"].notna() | in_gang)
        | (rows["outcome"] == "KILL") & ((asked["requested"] < np.inf) | in_gang)
        | (rows["outcome"] == "RUNNING") & (rows["end"] == horizon)
    )
    _refuse(rows, ~possible, "has an unknown outcome, or one that these options do not allow")
    _refuse(rows, rows["start"] < asked["submit"], "starts before its submission")
    _refuse(rows, rows["end"] > horizon, "ends after the horizon")
    for resource in ("cpu", "memory"):
        same = np.isclose(rows[resource], asked[resource], rtol=1e-13, atol=0)
        _refuse(rows, ~same, f"holds other {resource} than it asked for")
    if "machine" in asked:
        pinned = asked["machine"].notna() & (rows["attempt"] == 0)
        first, pin = rows[pinned], asked[pinned]
        moved = (first["machine"] != pin["machine"]) | (first["start"] != pin["submit"])
        _refuse(first, moved, "does not begin where it is pinned")


def _check_times(rows: pd.DataFrame, asked: pd.DataFrame) -> pd.Series:
    """Check each attempt's length, and tell which attempts are their instance's last."""
    instance = rows.groupby(["position", "instance"], sort=False).ngroup()

    def earlier(values: pd.Series) -> pd.Series:
        return values.groupby(instance).cumsum() - values

    ran, slack = rows["end"] - rows["start"], 1e-13 * rows["end"].abs()
    every, cost = asked["checkpoint_every"], asked["checkpoint_cost"]
    restart = asked["restart_cost"] * (rows["attempt"] > 0)
    periodic, after_restart = (every > 0) & (every < np.inf), (ran - restart).clip(lower=0)
    periods = np.floor(after_restart / (every + cost) + 1e-9).where(periodic, 0)
    saved = (periods * every.where(periodic, 0)).where(every > 0, after_restart)
    saved = saved.mask(rows["suspended"] & (every == np.inf), after_restart)
    work = asked["duration"] + earlier(rows["penalty"] - saved)
    pauses = (np.ceil(work / every - 1e-9) - 1).clip(lower=0).where(periodic, 0)
    full = restart + work + pauses * cost
    slack_of_full = slack * (1 + rows["attempt"] * (earlier(saved) > 0))
    finished, failed, killed = (rows["outcome"] == name for name in ("FINISH", "FAIL", "KILL"))
    _refuse(rows, finished & ((ran - full).abs() > slack_of_full), "does not run for its duration")
    too_long = (ran < 0) | (ran > full + slack_of_full)
    _refuse(rows, too_long & (rows["outcome"] == "EVICT"), "is evicted while it is not running")
    _refuse(rows, too_long, "runs for longer than its duration")

    failures, lasts = earlier(failed.astype(int)), asked["fail_after"]
    listed = pd.Series(False, rows.index)
    if lasts.dtype == object:
        listed = lasts.map(lambda times: isinstance(times, tuple)).astype(bool)
        lasts = pd.Series(map(_time_of_failure, lasts, failures), dtype=float)
        lasts -= (ran.groupby([instance, failures]).cumsum() - ran) * listed
        slack = slack * (1 + rows["attempt"] * listed)
    limits = [(failed, lasts, "fail_after"), (killed, asked["requested"], "request")]
    for ended, limit, name in limits:
        _refuse(rows, ran > limit + slack, f"runs past its {name}")
        due = _in_any_member(rows, asked, ended & (ran >= limit - slack))
        _refuse(rows, ended & ~due, f"is ended before its {name}")
    # In a gang, the task whose time came first decides whether there is a retry.
    decides = failed & (ran >= lasts - slack)
    can_help = listed | _in_any_member(rows, asked, failed & (saved > 0))
    may_retry = (failures < asked["max_retries"]) | (asked["max_retries"].isna() & can_help)
    retried, given_up = (_in_any_member(rows, asked, decides & x) for x in (may_retry, ~may_retry))
    last = ~instance.duplicated(keep="last")
    return pd.Series(finished | killed | (given_up & (last | ~retried)))


def _time_of_failure(times: float | tuple[float, ...], failures: int) -> float:
    if isinstance(times, tuple):
        return times[failures] if failures < len(times) else np.nan
    return times


def _in_any_member(rows: pd.DataFrame, asked: pd.DataFrame, holds: pd.Series) -> pd.Series:
    """Whether something holds for an attempt or for another of the same gang and attempt."""
    if not asked["gang"].any():
        return holds
    shared = holds.groupby([rows["job"], rows["attempt"]], observed=True).transform("any")
    return holds | (shared & asked["gang"] & (rows["outcome"] != "FINISH"))


def _check_order(rows: pd.DataFrame, final: pd.Series) -> None:
    attempts = rows.groupby(["position", "instance"], sort=False)
    following = attempts["start"].shift(-1)
    _refuse(rows, following.notna() & (rows["outcome"] == "FINISH"), "runs again after finishing")
    _refuse(rows, following.notna() & final, "runs again after a kill or its last allowed failure")
    _refuse(rows, rows["attempt"] != attempts.cumcount(), "has a gap or a repeat in its attempts")
    _refuse(rows, following < rows["end"], "runs twice at once")


def _check_ends(rows: pd.DataFrame, workload: Workload, final: pd.Series, horizon: float) -> None:
    """Every instance ends, unless a parent did not finish; and none starts before its parents."""
    position, tasks = rows["position"], workload._tasks.table
    ended, finished = (
        np.bincount(position[which], minlength=len(tasks)) == tasks["instances"]
        for which in (final, rows["outcome"] == "FINISH")
    )
    last_end = rows["end"].groupby(position).max().reindex(tasks.index).where(finished, np.inf)
    ready, (parent, child) = np.full(len(tasks), -np.inf), workload._tasks.edges.T
    np.maximum.at(ready, child, last_end.to_numpy(float)[parent])
    if horizon == np.inf:
        _refuse(tasks[_TASK], ~ended & (ready < np.inf), "has an instance that never finishes")
    _refuse(rows, rows["start"] < ready[position], "starts before a parent has finished")


def _check_gangs(rows: pd.DataFrame, tasks: pd.DataFrame) -> None:
    if rows.empty:
        return
    attempt = [rows["job"], rows["attempt"]]
    together = rows.groupby(attempt, observed=True)
    _refuse(rows, together["start"].transform("nunique") > 1, "starts apart from its gang")
    cut_short = rows["outcome"] != "FINISH"
    apart = rows["end"] < together["end"].transform("max")
    ways = rows["outcome"].where(cut_short).groupby(attempt, observed=True)
    apart |= ways.transform("nunique") > 1
    _refuse(rows, cut_short & apart, "stops apart from its gang")
    counts = (~cut_short).groupby(attempt, observed=True).agg(["size", "sum"])
    done_before = counts["sum"].groupby(level=0, observed=True).cumsum() - counts["sum"]
    size = tasks.groupby("job", observed=True)["instances"].sum()
    whole = counts["size"] + done_before == size[counts.index.get_level_values(0)].to_numpy()
    partial = ~whole[pd.MultiIndex.from_frame(rows[["job", "attempt"]])].to_numpy()
    _refuse(rows, partial, "starts without the whole of its gang")


def _check_outages(rows: pd.DataFrame, outages: pd.DataFrame) -> None:
    """Of the outages that begin before an attempt ends, none may last beyond its start."""
    machines = pd.Index(rows["machine"].unique())
    downs = outages.assign(lane=machines.get_indexer(pd.Index(outages["machine"])))
    downs = downs[["lane", "down", "up"]].astype({"down": float, "up": float}).fillna(np.inf)
    downs = downs.sort_values("down").assign(back=lambda d: d.groupby("lane")["up"].cummax())
    rows = rows.assign(lane=machines.get_indexer(pd.Index(rows["machine"])))
    rows = rows.assign(down=rows["end"].astype(float)).sort_values("down")
    met = pd.merge_asof(rows, downs, on="down", by="lane", allow_exact_matches=False)
    _refuse(met, met["back"] > met["start"], "runs on a machine that is down")


def _check_machines(rows: pd.DataFrame, asked: pd.DataFrame, cluster: Cluster) -> None:
    if "spread" in asked:
        beside = rows.duplicated(["job", "attempt", "machine"])
        _refuse(rows, beside & asked["spread"], "shares a machine, though its gang is spread")
    if "constraint" in asked:
        for constraint, group in rows.groupby(asked["constraint"], observed=True):
            allowed = cluster.names[cluster._meets(str(constraint))]
            _refuse(group, ~group["machine"].isin(allowed), f"is on a machine without {constraint}")


def _check_devices(rows: pd.DataFrame, gpu: pd.Series, capacity: pd.Series) -> None:
    """A device that holds any fraction is taken from those that whole demands can have."""
    partial = (gpu > 0) & (gpu < 1 - 1e-9)
    _refuse(rows, partial & (rows["device"] < 0), "has a fraction of a GPU, and no `device`")
    if not partial.any():
        return
    shared, device = rows[partial].sort_values("start"), ["machine", "device"]
    _check_level(shared, device, gpu[shared.index], capacity.clip(upper=1), "the room on one GPU")
    busy_until = shared.groupby(device)["end"].cummax().groupby([shared[x] for x in device]).shift()
    first_use = shared.assign(start=np.fmax(shared["start"], busy_until))
    taken = pd.concat([rows[~partial], first_use[first_use["start"] < first_use["end"]]])
    _check_level(taken, ["machine"], gpu.mask(partial, 1)[taken.index], capacity, "its gpu")


def _check_level(
    rows: pd.DataFrame, by: list[str], amounts: pd.Series, capacity: pd.Series, what: str
) -> None:
    """At no time may the amounts of a group's attempts add up to more than its machine's."""
    group = np.tile(rows.groupby(by, observed=True).ngroup(), 2)
    sign = np.repeat([-1, 1], len(rows))
    order = np.lexsort((sign, np.concatenate([rows["end"], rows["start"]]), group))
    group, sign, row = group[order], sign[order], order % max(len(rows), 1)
    held = pd.Series(sign * amounts.to_numpy()[row]).groupby(group).cumsum()
    # Each running instance may have been rounded in its twelfth digit.
    slack = capacity.max() * (1e-9 + 1e-11 * sign.cumsum().clip(0))
    over, most = np.zeros(len(rows), bool), capacity[rows["machine"]].to_numpy()[row]
    over[row[(held > most + slack) & (sign > 0)]] = True
    _refuse(rows, over, f"takes its machine past {what}")
