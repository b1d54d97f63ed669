"""Replays beside what was observed."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_count
from trace_lib.replay import measures
from trace_lib.replay.replaying import Replay
from trace_lib.replay.window import Window
from trace_lib.sim.results import mean_level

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
    - `submissions`, `median_wait_s`, `p90_wait_s`: those made inside the window, and their time in
      the queue with that of their retries after evictions. `largest_job` has the most of them.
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
    parts = [measures.summary(window, rows, scenario=name) for name, rows in scenarios.items()]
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
        for labels, rows in measures.groups(window, attempts, scenario=name):
            submit, served, stopped = (
                rows[["submit", "served", "stopped"]].clip(upper=edges[-1]).to_numpy().T
            )
            table = labels | {"start_s": edges[:-1], "end_s": edges[1:]}
            for x in ("cpu", "memory"):
                table[f"running_{x}"] = mean_level(
                    edges, served, stopped, rows[x].fillna(0).to_numpy()
                )
            for x, height in (
                ("waiting", np.ones(len(rows))),
                ("backlog", 1.0 - rows["never_started"]),
            ):
                table[x] = mean_level(edges, submit, served, np.asarray(height)) * measures.known(
                    rows
                )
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
