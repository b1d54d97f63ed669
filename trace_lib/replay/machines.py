"""The machines of a Borg cell in one window: their sizes, their outages and how full they were."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, MissingDataError
from trace_lib.formats.schema import SECOND
from trace_lib.history.periods import Span
from trace_lib.query.scope import Scope
from trace_lib.replay import DISPLACED, Model, Prepared
from trace_lib.replay.attempts import read_attempts, with_allocs
from trace_lib.sim.cluster import MOST_MACHINES, Cluster
from trace_lib.sim.results import RUNNING
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.simulation import run_policy
from trace_lib.sim.workload import Workload

AMOUNTS = ["cpu", "memory"]
ROUNDING_MARGIN = 1 + 1e-10  # covers the engine's rounding of each request
_INSTANTS = 1000


class Machines:
    """Borg evicts by priority, and promises more than its machines have.

    `requested` has the running tasks' amounts at evenly spaced instants, and `held` those on each
    machine at the start. Both count every task, whatever the selection and the sample.
    """

    evicts = True  # so evictions are not replayed, but left to the simulator
    not_modelled = ()

    def __init__(self, scope: Scope, span: Span) -> None:
        self._scope, self.cell = scope, scope.stored[0]
        self.nodes, self.outages = _presence(scope, span)
        requested, self.held = _load(scope, span)
        self.requested = requested / self.cell.record.sampling_fraction

    def attempts(self, span: Span, jobs: pd.Series | None) -> pd.DataFrame:
        """Those of these jobs, or of all, that overlap the span, in seconds from its start."""
        columns = 'cpu, memory, coalesce(machine, 0) AS machine, true AS wait_known, "user"'
        ids = "" if jobs is None else ",".join(map(str, jobs.astype(int)))
        only = f"WHERE job IN (SELECT try_cast(unnest(split('{ids}', ',')) AS BIGINT))"
        return read_attempts(self._scope, span, columns, "" if jobs is None else only)

    def require(self) -> None:
        if self.nodes.empty:
            files = self.cell.record.profile.files.get("machine_events")
            raise MissingDataError(
                f"Cell {self.cell.name} has no machine_events that show a machine in the window. "
                f"Ingest {files} into its store, or give a cluster."
            )

    def prepare(self, work: pd.DataFrame, model: Model, span: Span, share: float) -> Prepared:
        if model.weights or model.limits or isinstance(model.machine_share, Mapping):
            raise InputError("A Borg cell has no partitions, weights or limits to change.")
        cluster, outages = model.cluster, self.outages[:0]
        if cluster is None:
            self.require()
            chosen = _resized(self.nodes, model.machine_share * share, model.seed)
            cluster = Cluster(cpu=chosen["cpu"], memory=chosen["memory"], names=chosen["machine"])
            outages = self.outages.rename(columns={"machine": "original"}).merge(chosen)
            if model.overcommit is None if model.keep_start is None else model.keep_start:
                held = pd.concat([self.held, work.groupby("machine")[AMOUNTS].sum()])
                held = held.groupby(level=0).max().reindex(chosen["original"]).fillna(0)
                cluster._admitted = held.assign(disk=0.0).to_numpy(float) * ROUNDING_MARGIN
        factor = model.overcommit or self.overcommit(cluster, share)
        options = {"cluster": cluster, "overcommit": factor, "outages": outages}
        table, displaced = _settled(work, options, model.preempt is not False)
        return table, model.policy or "first_fit", options, {DISPLACED: displaced}

    def overcommit(self, stand_in: Cluster | None = None, share: float = 1) -> float:
        """The factor under which the fullest instant fits: at least 1, and in whole hundredths.

        If the store has no machines, the user's `stand_in` carries that share of the load.
        """
        requested, machines = self.requested, self.nodes
        if stand_in is not None and machines.empty:
            requested, machines = requested * share, stand_in.machines
        return max(1.0, math.ceil(100 * self._fullness(requested, machines).max() - 1e-6) / 100)

    def fullest_instant(self, attempts: pd.DataFrame) -> tuple[float, pd.DataFrame, pd.DataFrame]:
        """When these attempts filled most of the cell, which ran then, and the machines up."""
        self.require()
        ran = attempts.dropna(subset="start")
        requested = _level(self.requested.index, ran["start"], ran["end"].fillna(np.inf), ran)
        time = float(self._fullness(requested, self.nodes).round(9).idxmax())
        running = ran[(ran["start"] <= time) & ~(ran["end"] <= time)]
        if running.empty:
            raise MissingDataError(f"No task of cell {self.cell.name} runs long enough to pack.")
        down = self.outages[(self.outages["down"] <= time) & (time < self.outages["up"])]
        return time, running, self.nodes[~self.nodes["machine"].isin(down["machine"])]

    def _fullness(self, requested: pd.DataFrame, machines: pd.DataFrame) -> pd.Series:
        """At each instant, the requests over the capacity, of the scarcer resource."""
        lost = machines.set_index("machine").loc[self.outages["machine"]]
        down = _level(requested.index, self.outages["down"], self.outages["up"], lost)
        capacity = machines[AMOUNTS].sum() - down
        return (requested / capacity.where(capacity > 1e-9, np.inf)).max(axis="columns")


def _presence(scope: Scope, span: Span) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The machines that were present at any time, at their first size, and their outages."""
    opens, closes = span
    states = scope.per_bucket(
        states=f"""
            SELECT machine, cpu, memory, greatest(start_time - {opens}, 0) / {SECOND} AS since,
                if(end_time <= {closes}, (end_time - {opens}) / {SECOND}, 'inf') AS until
            FROM machine_states
            WHERE present AND machine > 0 AND start_time <= {closes}
                AND coalesce(end_time > greatest({opens}, start_time), true)
            ORDER BY machine, start_time"""
    )["states"].to_pandas()
    sized = states.dropna(subset=AMOUNTS)
    machines = sized.drop_duplicates("machine")[["machine", *AMOUNTS]].reset_index(drop=True)
    # A machine is down before each stretch in which it is present, and after the last.
    before = sized.assign(down=sized.groupby("machine")["until"].shift(fill_value=0))
    after = sized.drop_duplicates("machine", keep="last").rename(columns={"until": "down"})
    gaps = pd.concat([before.rename(columns={"since": "up"}), after.assign(up=np.inf)])
    outages = gaps.loc[gaps["down"] < gaps["up"], ["machine", "down", "up"]].reset_index(drop=True)
    return machines, outages


def _load(scope: Scope, span: Span) -> tuple[pd.DataFrame, pd.DataFrame]:
    opens, closes = span
    step = (closes - opens) / _INSTANTS
    running = f"""(
        FROM {with_allocs("requests", "all_")}
        WHERE since <= {closes} AND until > {opens}
            AND coalesce(alloc_job, 0) = 0 AND coalesce(machine, 0) >= 0)"""
    parts = scope.per_bucket(
        changes=f"""
            SELECT ceil(greatest(time - {opens}, 0) / {step})::INTEGER AS instant,
                fsum(sign * cpu) AS cpu, fsum(sign * memory) AS memory
            FROM (SELECT cpu, memory, unnest([since, until]) AS time, unnest([1, -1]) AS sign
                FROM {running})
            WHERE time <= {closes} GROUP BY instant""",
        held=f"""
            SELECT machine, fsum(cpu) AS cpu, fsum(memory) AS memory
            FROM {running} WHERE since <= {opens} GROUP BY ALL""",
    )
    changes, held = (part.to_pandas() for part in parts.values())
    steps = changes.groupby("instant")[AMOUNTS].sum().reindex(range(_INSTANTS + 1), fill_value=0)
    requested = steps.cumsum().set_axis(steps.index * step / SECOND)
    return requested, held.groupby("machine")[AMOUNTS].sum()


def _resized(machines: pd.DataFrame, share: float, seed: int) -> pd.DataFrame:
    """That share of the machines of each shape, drawn by the seed.

    Copies get new ids, and `original` names the machine whose outages each one has.
    """
    count = round(len(machines) * share)
    if not 1 <= count <= MOST_MACHINES:
        raise InputError(
            f"A machine_share of {share:g} makes {count:,} machines of {len(machines):,}. "
            f"A cluster has from 1 to {MOST_MACHINES:,}."
        )
    chosen = machines.take(drawn_evenly(machines, count, seed)).reset_index(drop=True)
    chosen["original"] = chosen["machine"]
    copies = chosen["machine"].duplicated()
    # Shuffled, so that first-fit does not meet the copies from smallest to largest.
    new_ids = np.random.default_rng(seed).permutation(copies.sum()) + 1
    chosen.loc[copies, "machine"] = machines["machine"].max() + new_ids
    return chosen.sort_values("machine")


def drawn_evenly(machines: pd.DataFrame, count: int, seed: int) -> np.ndarray:
    """The positions of so many machines, with the same mix of sizes. Some may repeat."""
    lots = np.random.default_rng(seed).random(len(machines))
    by_size = np.lexsort((lots, machines["memory"], machines["cpu"]))
    return np.asarray(by_size[(2 * np.arange(count) + 1) * len(machines) // (2 * count)])


def all_at_once(tasks: pd.DataFrame) -> Workload:
    """The tasks as jobs that arrive together, so that a run's first instant packs them."""
    return Workload(tasks.assign(job=np.arange(len(tasks)), task=0, submit=0.0, duration=1.0))


def _settled(work: pd.DataFrame, options: dict[str, Any], preempt: bool) -> tuple[Any, int]:
    """Give another `machine`, or none, to each running task whose own is gone, down or full.

    A smaller cell would not have begun with a burst of evictions, so this precedes the window.
    """
    cluster, outages = options["cluster"], options["outages"]
    running = work.loc[work["was_running"], ["priority", "machine", *AMOUNTS]]
    ranked = running.dropna(subset="machine")
    ranked = ranked.sort_values("priority", ascending=False, kind="stable")
    place = cluster.names.get_indexer(ranked["machine"].to_numpy(np.int64))
    limits = cluster._limits(options["overcommit"])[place, :2] * (1 + 1e-15)
    stays = (ranked[AMOUNTS].groupby(place).cumsum() <= limits).all(axis=1) & (place >= 0)
    stays &= ~ranked["machine"].isin(outages.loc[outages["down"] == 0, "machine"])
    stays &= not isinstance(cluster.names, pd.RangeIndex)  # unnamed machines are not the trace's
    machine = work["machine"].where(work["was_running"])
    if not stays.all():
        running.loc[ranked.index[~stays], "machine"] = pd.NA
        scenario = Scenario(all_at_once(running), horizon=1e-9, preempt=preempt, **options)
        run = run_policy(scenario, "first_fit")
        placed = run._attempts[run._attempts["outcome"] == RUNNING]
        names = pd.array(cluster.names[placed["machine"]].to_numpy())
        machine = pd.Series(names, running.index[placed["task"]])
    work = work.assign(machine=machine)
    return work.assign(was_running=work["machine"].notna()), int((~stays).sum())


def _level(instants: pd.Index, since: pd.Series, until: pd.Series, rows: Any) -> pd.DataFrame:
    """At each instant, the summed CPU and memory of the rows whose spans hold it."""
    changes, amounts = np.zeros((len(instants) + 1, len(AMOUNTS))), rows[AMOUNTS].to_numpy(float)
    np.add.at(changes, instants.searchsorted(since), amounts)
    np.subtract.at(changes, instants.searchsorted(until), amounts)
    return pd.DataFrame(changes.cumsum(axis=0)[:-1], instants, AMOUNTS)
