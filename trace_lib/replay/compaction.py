"""Cell compaction: the smallest share of its machines that still carries a cell's tasks."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from itertools import product

import numpy as np
import pandas as pd

from trace_lib.display import progress
from trace_lib.errors import InputError, MissingDataError, check_count, check_number
from trace_lib.history.opening import StoreLike
from trace_lib.parallel import Engine
from trace_lib.replay.machines import AMOUNTS, ROUNDING_MARGIN, all_at_once
from trace_lib.replay.window import Window, scope_of
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.simulation import Policy, run_policy

_RESOLUTION, _LARGEST_SHARE = 0.002, 8  # of the machines


def compaction(
    store: StoreLike = None,
    *,
    cell: str | None = None,
    where: str | list[str] | None = None,
    start_h: float = 0,
    hours: float | None = None,
    partial: bool = False,
    engine: Engine | str | None = None,
    overcommit: float | Iterable[float | None] | None = None,
    pending_share: float = 0.002,
    policy: Policy = "first_fit",
    seeds: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """The smallest share of a cell's machines that still carries its tasks, for each seed.

    This follows Verma et al. (EuroSys 2015). The tasks are those that ran at the window's fullest
    instant, `time_h`. Machines are removed in a random order, and the tasks are packed again from
    nothing, by falling priority and otherwise in a random order. If the whole cell does not
    suffice, copies of its machines are added. Constraints and room for failures are not modelled.

    A row per `limit` and `seed` has the `overcommit`, the `machines` needed (to within 0.2% of the
    cell) and their `machine_share`, the `tasks`, and the `pending_share` and `pending_cpu_share`
    that they leave. `requested_share` is what the requests would fill if they were a fluid.

    Parameters
    ----------
    store, cell, where, start_h, hours, partial, engine
        A window of a Borg cell, as for `replay`.
    overcommit
        A factor on every capacity, or several to compare. None stands for the limits of a default
        `replay`: the cell's fullest factor, or what a machine held then if that is more.
    pending_share
        The share of the tasks that may be left without a machine.
    policy
        How tasks are placed, as for `simulate`.
    seeds, seed
        The number of random orders, and the first one's seed.

    Examples
    --------
    >>> from trace_lib import sim
    >>> table = sim.compaction(cell="sample-a", hours=2, overcommit=[1, 1.5], seeds=2)
    >>> table["limit"].tolist()
    ['1x', '1x', '1.5x', '1.5x']
    """
    factors = list(overcommit) if isinstance(overcommit, Iterable) else [overcommit]
    for factor in factors:
        check_number("overcommit", 1 if factor is None else factor)
    check_number("pending_share", pending_share, 0, 0.999)
    check_count("The number of seeds", seeds, 1, 1000)
    check_count("The seed", seed, 0)
    scope = scope_of(store, cell, "all_that_ran", where=where, partial=partial, engine=engine)
    window, rows = Window(scope, start_h, hours), []
    if window.log:
        raise MissingDataError(
            f"Cell {window.name} is a job log, whose queue keeps any cluster full at times. To "
            "see what a smaller one costs in waiting, give sim.what_if a machine_share."
        )
    time, running, present = window.site.fullest_instant(window.attempts)
    time_h = window.start_h + time / 3600
    held = running.groupby("machine")[AMOUNTS].sum().reindex(present["machine"], fill_value=0)
    default, draws = window.site.overcommit(), range(seed, seed + seeds)
    for factor, draw in progress("Compacting", list(product(factors or [None], draws))):
        limits = present[AMOUNTS].to_numpy() * (factor or default)
        limits = limits if factor else np.maximum(limits, held.to_numpy() * ROUNDING_MARGIN)
        row = {"cell": window.name, "limit": f"{factor:g}x" if factor else "as observed"}
        row |= {"overcommit": factor or default, "seed": draw, "time_h": time_h}
        rows.append(row | _compact(running, limits, pending_share, policy, draw))
    origin = "synthetic" if window.record.origin == "synthetic" else "simulated"
    table, attempts = window.with_caveats(pd.DataFrame(rows).assign(origin=origin)), window.attempts
    waited = attempts["submit"].le(time) & ~attempts[["start", "end"]].le(time).any(axis=1)
    table.attrs["left_out"][window.name]["tasks that were waiting"] = int(waited.sum())
    table.attrs["by"] = ["limit"]
    return table


def _compact(
    running: pd.DataFrame, limits: np.ndarray, allowed: float, policy: Policy, seed: int
) -> dict[str, float]:
    random = np.random.default_rng(seed)
    shuffled = np.tile(random.permutation(limits), (_LARGEST_SHARE, 1))
    tasks = running[["priority", *AMOUNTS]].take(random.permutation(len(running)))
    workload = all_at_once(tasks)

    @cache
    def pending(count: int) -> np.ndarray:
        cluster = Cluster(cpu=shuffled[:count, 0], memory=shuffled[:count, 1])
        run = run_policy(Scenario(workload, cluster, horizon=1e-9), policy, seed)
        return np.asarray(np.isnan(run._records["first_start"]))

    cpu, cell = tasks["cpu"].to_numpy(), len(limits)
    fluid = float((tasks[AMOUNTS].sum() / limits.sum(axis=0)).max())
    enough = int(np.clip(np.nan_to_num(1.2 * fluid * cell), 1, len(shuffled)))
    while pending(enough).mean() > allowed:
        if enough == len(shuffled):
            raise InputError(
                f"Even {_LARGEST_SHARE} times the cell leaves too many tasks pending: some may fit "
                "no machine. Raise overcommit or pending_share."
            )
        enough = min(2 * enough, len(shuffled))
    counts = range(enough, 0, -max(1, int(cell * _RESOLUTION)))[::-1]
    count = counts[bisect_left(counts, True, key=lambda n: pending(n).mean() <= allowed)]
    return {
        "machines": count,
        "machine_share": count / cell,
        "requested_share": fluid,
        "tasks": len(tasks),
        "pending_share": pending(count).mean(),
        "pending_cpu_share": cpu[pending(count)].sum() / (cpu.sum() or np.nan),
    }
