"""Which cells may be pooled, and the label that each then has in a table."""

from collections import defaultdict
from typing import Literal

from trace_lib.errors import InputError
from trace_lib.history.cells import LogCell, StoredCell
from trace_lib.history.reading import fetch_row
from trace_lib.history.views import SOURCE_OF_VIEW

Pool = bool | Literal["year"]


def labels_of(cells: list[StoredCell], pool: Pool) -> dict[str, str]:
    if pool not in (True, False, "year"):
        raise InputError(f"pool must be True, False or 'year', not {pool!r}.")
    if not pool:
        return {cell.name: cell.name for cell in cells}
    kinds = {cell.name: f"{cell.record.profile.name} {cell.record.origin}" for cell in cells}
    if len(set(kinds.values())) > 1 and pool != "year":
        raise InputError(
            f"Cannot pool {' with '.join(sorted(set(kinds.values())))} data: priorities and units "
            "differ. Compare the cells side by side, choose some with --cell, or pool each trace "
            "apart with --pool-by-year (pool='year')."
        )
    for kind in set(kinds.values()):
        _check_alike([cell for cell in cells if kinds[cell.name] == kind])
    if pool != "year":
        return dict.fromkeys(kinds, "all")
    return {name: f"all {kind.removesuffix(' real')}" for name, kind in kinds.items()}


def _check_alike(cells: list[StoredCell]) -> None:
    if len({cell.record.sampling_fraction for cell in cells}) > 1:
        raise InputError("Cannot pool cells sampled at different fractions: they weigh unequally.")
    units = {unit for cell in cells for unit in cell.record.profile.units.items()}
    if len(units) > len(dict(units)):
        raise InputError("Cannot pool cells whose amounts are in different units.")
    if isinstance(cells[0], LogCell):
        _check_apart(cells, "attempts", "attempts", 'job, task, "user", begin_time')
        return
    # Stores that have a real cell of one name hold the same cluster.
    namesakes = defaultdict(list)
    for cell in cells:
        if cell.record.origin == "real":
            namesakes[cell.name.rpartition("/")[2]].append(cell)
    for own in namesakes.values():
        view = "tasks" if all(cell.has("task_events") for cell in own) else "jobs"
        if all(cell.has(SOURCE_OF_VIEW[view]) for cell in own):
            _check_apart(own, "jobs", view, "job")


def _check_apart(cells: list[StoredCell], what: str, view: str, key: str) -> None:
    """Refuse cells of which two have rows of a view with the same key."""
    shared = f"SELECT job FROM {view} GROUP BY {key} HAVING min(cell) < max(cell)"
    query = f"SELECT count(*), min(job) FROM ({shared})"
    count, job = fetch_row(cells, query) if len(cells) > 1 else (0, None)
    if count:
        raise InputError(
            f"Cannot pool these cells: {count:,} {what} are in two of them, as with job {job}, "
            "and would count twice. Ingest the files of one cluster into one cell."
        )
