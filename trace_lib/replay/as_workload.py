"""A store's cell as a plain workload, which `simulate` runs from an empty cluster to the end."""

from typing import Any

import numpy as np

from trace_lib.formats.schema import SECOND
from trace_lib.history.opening import StoreLike
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.replay import tasks
from trace_lib.replay.pool import pool_of
from trace_lib.replay.window import Window
from trace_lib.sim.workload import Workload

_KEPT = [
    *("job", "task", "submit", "duration", "cpu", "memory", "gpu", "priority", "parents"),
    *("estimate", "requested", "user", "tier", *LIKE_TIERS, "recorded_wait"),
    *("recorded_outcome", "recorded_priority"),
]


def workload(store: StoreLike, **selection: Any) -> tuple[Workload, list[str]]:
    """A task for each submission that started, and notes for the user."""
    window = Window(store, **selection)
    attempts, notes = window.attempts, []
    waits = (attempts["start"] - attempts["submit"]).where(attempts["wait_known"])
    ran = attempts["end"].fillna(window.seconds) - attempts["start"].clip(lower=0)
    of_task = attempts["submission"]
    table = window.tasks.assign(
        recorded_wait=waits.mask(attempts["carried_over"]).groupby(of_task).first().to_numpy(),
        recorded_outcome=window.tasks["outcome"],
    )
    cut_off = table["outcome"].isna() & ~table["never_started"]
    if cut_off.any():
        so_far = ran.groupby(of_task).sum().clip(lower=1e-6).to_numpy()
        table["duration"] = table["duration"].mask(cut_off, so_far)
        notes.append(f"{cut_off.sum():,} tasks had not ended, and are given their time so far.")
    never = table["never_started"]
    instant = ~never & (table["duration"] <= 1 / SECOND)  # has no slowdown
    reasons = {"submissions that never started": never, "submissions that ran for no time": instant}
    dropped = window.dropped | {why: int(rows.sum()) for why, rows in reasons.items() if rows.any()}
    table = tasks.numbered(table[~never & ~instant])
    if "requested" in table:
        table["estimate"] = np.fmax(table["requested"], table["duration"])
    unused = [x for x in ("parents", "tier") if not table[x].count()]
    unused += ["gpu"] if "gpu" in table and not table["gpu"].any() else []
    table = table[[name for name in _KEPT if name in table and name not in unused]]

    if window.site.machines.empty:
        cluster = pool_of(table[table.columns.intersection(["cpu", "gpu"])].max(), table)
        notes.append("The store has no machines, so one pool as wide as any task stands in.")
    else:
        cluster, _ = window.site.cluster(table, window.demand_share)
        notes += window.site.notes()
    return Workload(table, cluster=cluster, origin=window.record.origin, dropped=dropped), notes
