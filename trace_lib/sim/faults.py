"""Outages of machines and failures of attempts: seeded draws, and the check of an outage table."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_count, errors_at
from trace_lib.files import PathLike
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.precedence import Floats, Integers
from trace_lib.sim.task_table import check_seconds
from trace_lib.sim.workload import Workload

MOST_DRAWS = 10_000_000


class Outages(NamedTuple):
    """Outages that do not overlap, by the machine's position and then by time."""

    machine: Integers
    down: Floats
    up: Floats  # infinite if the machine never returns


def generate_outages(
    cluster: Cluster, *, mtbf: float, until: float, repair: float = 0.0, seed: int = 0
) -> pd.DataFrame:
    """Synthetic outages for `simulate`: rows of `machine, down, up`, in order of time.

    Machines fail independently. Each stays up for an exponential time, and then down for `repair`.

    Parameters
    ----------
    cluster
        The machines.
    mtbf
        The mean seconds for which one machine stays up.
    until
        The table goes from time 0 to this one. A run that lasts longer draws more in the same way,
        unless you have changed the table.
    repair
        Seconds. With 0, a machine loses what it runs and is back at once.
    seed
        For the draws.

    Examples
    --------
    >>> list(generate_outages(Cluster(4), mtbf=86_400, until=7 * 86_400, repair=600, seed=1))
    ['machine', 'down', 'up']
    """
    check_seconds("mtbf", mtbf)
    check_seconds("until", until)
    check_seconds("repair", repair, may_be_zero=True)
    check_count("The seed", seed, 0)
    _check_draws(len(cluster) * until / (mtbf + repair), "Raise mtbf, or lower until.")
    random = np.random.default_rng(seed)
    rounds, back, block = [], np.zeros((1, len(cluster))), 1 + 1000 // len(cluster)
    while back.min() < until:  # in whole rounds, so that a later `until` only adds outages
        cycles = random.exponential(mtbf, (block, len(cluster))) + repair
        rounds.append(back + cycles.cumsum(axis=0))
        back = rounds[-1][-1:]
    up = np.concatenate(rounds)
    turn, machine = np.nonzero(up - repair < until)
    ups = up[turn, machine]
    table = pd.DataFrame({"machine": cluster.names[machine], "down": ups - repair, "up": ups})
    table = table.sort_values("down", kind="stable", ignore_index=True)
    table.attrs["drawn"] = {"mtbf": mtbf, "until": until, "repair": repair, "seed": seed}
    return table


def drawn_further(
    outages: pd.DataFrame | None, cluster: Cluster, end: float
) -> pd.DataFrame | None:
    """A longer table, if these are generated outages that stop before a run's `end`."""
    drawn = None if outages is None else outages.attrs.get("drawn")
    if not drawn or drawn["until"] >= end or not generate_outages(cluster, **drawn).equals(outages):
        return None
    if len(cluster) * 2 * end / (drawn["mtbf"] + drawn["repair"]) > MOST_DRAWS:
        raise InputError(
            f"The run has not ended after {end:g} s of outages. Raise mtbf, add checkpoints, or "
            "give a horizon."
        )
    return generate_outages(cluster, **drawn | {"until": 2 * end})


def generate_failures(
    workload: Workload, *, mtbf: float, max_retries: int | None = None, seed: int = 0
) -> Workload:
    """The workload with synthetic `fail_after` times, and this `max_retries`.

    The running time from one failure to the next is exponential, so long tasks fail more often,
    and evictions change nothing. The instances of a task share their draws. There is a draw for
    each try that `max_retries` allows, so draw again after raising it.

    Parameters
    ----------
    workload
        The jobs. The result keeps their cluster and origin.
    mtbf
        The mean seconds of running between failures.
    max_retries
        How often a failed instance is tried again. The default is the workload's column, or 3.
    seed
        For the draws.

    Examples
    --------
    >>> from trace_lib import sim
    >>> jobs = generate_failures(sim.generate_workload(20, kind="batch"), mtbf=3600, seed=1)
    >>> bool(sim.simulate(jobs).metrics["failures"].item() > 0)
    True
    """
    check_seconds("mtbf", mtbf)
    check_count("The seed", seed, 0)
    retries = pd.Series(workload._tasks.get("max_retries", 3), workload._tasks.index).fillna(3)
    if max_retries is not None:
        check_count("max_retries", max_retries, 0)
        retries = pd.Series(max_retries, retries.index)
    shape = (int(retries.max()) + 1, len(retries))
    _check_draws(shape[0] * shape[1], "Lower max_retries, or use fewer jobs.")
    times = np.random.default_rng(seed).exponential(mtbf, shape).clip(1e-9, 1e15).T
    return workload.assign(fail_after=pd.Series(times.tolist()), max_retries=retries)


def read_outages(path: PathLike) -> pd.DataFrame:
    """A delimited file with a header and the columns `machine, down, up`."""
    from trace_lib.sim.workloads import columns

    text = columns.read_table(path, Outages._fields)
    if text.empty:
        return pd.DataFrame(columns=list(Outages._fields))
    with errors_at(path):
        machine, down = columns.identifiers(text["machine"]), columns.numbers(text["down"])
        never = text["up"].str.lower() == "inf"
        up = columns.numbers(text["up"].mask(never, ""), may_be_empty=True)
    return pd.DataFrame({"machine": machine, "down": down, "up": up})


def merged_outages(table: pd.DataFrame | None, cluster: Cluster, start: float) -> Outages:
    """A user's table, checked, cut at `start`, and with outages that touch joined into one."""
    if table is None or (isinstance(table, pd.DataFrame) and table.empty):
        return Outages(np.empty(0, np.int64), np.empty(0), np.empty(0))
    if not isinstance(table, pd.DataFrame) or not {"machine", "down", "up"} <= set(table):
        raise InputError("Give the outages as a DataFrame with the columns machine, down and up.")
    machine = cluster.names.get_indexer(pd.Index(table["machine"]))
    for name in table["machine"][machine < 0].tolist():
        raise InputError(
            f"An outage names machine {name!r}, which the cluster lacks: its machines are "
            f"{cluster.names[0]} to {cluster.names[-1]}. Mend or remove that row."
        )
    down, up = (
        pd.to_numeric(table[name], errors="coerce").to_numpy(float, na_value=np.nan)
        for name in ("down", "up")
    )
    up = np.where(table["up"].isna(), np.inf, up)
    in_seconds = table["down"].dtype.kind not in "mM" and table["up"].dtype.kind not in "mM"
    for row in np.flatnonzero(~(down <= up) | (not in_seconds)):
        raise InputError(
            f"The outage of machine {table['machine'].iloc[row]} goes down at "
            f"{table['down'].iloc[row]} and up at {table['up'].iloc[row]}. Give both in seconds, "
            "with `up` no earlier than `down`, or empty for a machine that never returns."
        )
    rows = pd.DataFrame({"machine": machine, "down": np.maximum(down, start), "up": up})
    rows = rows[((up > start) | (down >= start)) & (down < np.inf)].sort_values(["machine", "down"])
    back = rows.groupby("machine")["up"].cummax().groupby(rows["machine"]).shift()
    spells = rows.groupby((~(rows["down"] <= back)).cumsum())
    joined = spells.agg({"machine": "first", "down": "first", "up": "max"})
    return Outages(*(joined[name].to_numpy() for name in Outages._fields))


def _check_draws(count: float, remedy: str) -> None:
    if count > MOST_DRAWS:
        raise InputError(
            f"That needs {count:,.0f} draws, and the limit is {MOST_DRAWS:,}. {remedy}"
        )
