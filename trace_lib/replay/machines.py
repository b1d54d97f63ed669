"""The machines of a Borg cell in one window: their sizes, their outages and how full they were."""

import math

import numpy as np
import pandas as pd

from trace_lib.errors import InputError
from trace_lib.formats.schema import SECOND, TIERS
from trace_lib.history.periods import Span
from trace_lib.query.scope import Scope
from trace_lib.replay.observation import AMOUNTS, with_allocs
from trace_lib.sim.cluster import MOST_MACHINES, Cluster

ROUNDING_MARGIN = 1 + 1e-10  # covers the engine's rounding of each request
_INSTANTS = 1000


class Machines:
    """Borg evicts by priority, and promises more than its machines have.

    `requested` has the running tasks' amounts at evenly spaced instants, and `held` those on each
    machine at the start. Both count every task, whatever the selection and the sample.
    """

    evicts = True  # so evictions are not replayed, but left to the simulator
    most_overcommit = math.inf
    decision_seconds = (0.0, 0.001, 0.003, 0.01, 0.03)  # what a calibration tries
    # SQL for what an attempt has beside its times.
    columns = 'cpu, memory, coalesce(machine, 0) AS machine, true AS wait_known, "user"'

    def __init__(self, scope: Scope, span: Span) -> None:
        cell, self.tiers = scope.stored[0], list(TIERS)
        self.machines, self.outages, counts = _presence(scope, span)
        self.counts = counts if cell.has("machine_events") else {}
        requested, self.held = _load(scope, span)
        self.requested = requested / cell.record.sampling_fraction
        self.without_machines = (
            f"Cell {cell.name} has no machine_events that show a machine in the window. Ingest "
            f"{cell.record.profile.files.get('machine_events')} into its store, or give a cluster."
        )

    def cluster(
        self, tasks: pd.DataFrame, share: float, seed: int = 0, keep_start: bool = False
    ) -> tuple[Cluster, pd.DataFrame]:
        """That share of the machines, and their outages."""
        chosen = _resized(self.machines, share, seed)
        cluster = Cluster(cpu=chosen["cpu"], memory=chosen["memory"], names=chosen["machine"])
        if keep_start:
            replayed = tasks.groupby("machine")[AMOUNTS].sum()
            held = pd.concat([self.held, replayed]).groupby(level=0).max()
            held = held.reindex(chosen["original"]).fillna(0).assign(disk=0.0)
            cluster._admitted = held.to_numpy(float) * ROUNDING_MARGIN
        outages = self.outages.rename(columns={"machine": "original"})
        return cluster, outages.merge(chosen[["original", "machine"]])

    def overcommit(self, stand_in: Cluster | None = None, share: float = 1) -> float:
        """The factor under which the fullest instant fits: at least 1, and in whole hundredths.

        If the store has no machines, the user's `stand_in` carries that share of the load.
        """
        requested, machines = self.requested, self.machines
        if stand_in is not None and machines.empty:
            requested, machines = requested * share, stand_in.machines
        return max(1.0, math.ceil(100 * self._fullness(requested, machines).max() - 1e-6) / 100)

    def notes(self) -> list[str]:
        """What whoever simulates on the `cluster` should know."""
        factor = self.overcommit()
        return [f"The cell ran at overcommit={factor:g}."] if factor > 1 else []

    def fullest_instant(self, ran: pd.DataFrame) -> tuple[float, pd.DataFrame]:
        """When these attempts filled most of the cell, and the machines that were up then."""
        requested = _level(self.requested.index, ran["start"], ran["end"].fillna(np.inf), ran)
        time = float(self._fullness(requested, self.machines).round(9).idxmax())
        down = self.outages[(self.outages["down"] <= time) & (time < self.outages["up"])]
        return time, self.machines[~self.machines["machine"].isin(down["machine"])]

    def _fullness(self, requested: pd.DataFrame, machines: pd.DataFrame) -> pd.Series:
        """At each instant, the requests over the capacity, of the scarcer resource."""
        lost = machines.set_index("machine").loc[self.outages["machine"]]
        down = _level(requested.index, self.outages["down"], self.outages["up"], lost)
        capacity = machines[AMOUNTS].sum() - down
        return (requested / capacity.where(capacity > 1e-9, np.inf)).max(axis="columns")


def _presence(scope: Scope, span: Span) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, int]]:
    """The machines that were present at any time, their outages, and counts of both."""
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
    counts = {
        "machines observed": len(machines),
        "machines left out: no capacity": states["machine"].nunique() - len(machines),
        "machine removals": int((outages["down"] > 0).sum()),
        "machine additions": int((outages["up"] < np.inf).sum()),
        "machine events ignored": len(sized.drop_duplicates(["machine", *AMOUNTS])) - len(machines),
    }
    return machines, outages, counts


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
    lots = np.random.default_rng(seed).random(len(machines))
    by_shape = np.lexsort((lots, machines["memory"], machines["cpu"]))
    evenly = (2 * np.arange(count) + 1) * len(machines) // (2 * count)
    chosen = machines.take(by_shape[evenly]).reset_index(drop=True)
    chosen["original"] = chosen["machine"]
    copies = chosen["machine"].duplicated()
    # Shuffled, so that first-fit does not meet the copies from smallest to largest.
    new_ids = np.random.default_rng(seed).permutation(copies.sum()) + 1
    chosen.loc[copies, "machine"] = machines["machine"].max() + new_ids
    return chosen.sort_values("machine")


def _level(
    instants: pd.Index, since: pd.Series, until: pd.Series, rows: pd.DataFrame
) -> pd.DataFrame:
    """At each instant, the summed CPU and memory of the rows whose spans hold it."""
    changes, amounts = np.zeros((len(instants) + 1, len(AMOUNTS))), rows[AMOUNTS].to_numpy(float)
    np.add.at(changes, instants.searchsorted(since), amounts)
    np.subtract.at(changes, instants.searchsorted(until), amounts)
    return pd.DataFrame(changes.cumsum(axis=0)[:-1], instants, AMOUNTS)
