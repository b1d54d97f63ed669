"""Requests and usage as one kind of row: amounts held over a stretch of the window."""

from collections.abc import Mapping

from trace_lib.query.buckets import EXACT_ONE
from trace_lib.query.measures import Amount, LargestJob, Measure, Sum
from trace_lib.query.scope import Scope

_STRETCH = {"requested": ("since", "until"), "used": ("start_time", "end_time")}
_DEMANDS = {
    name: name.split("_")
    for name in ("requested_cpu", "requested_memory", "requested_gpu", "used_cpu", "used_memory")
}
_UNSEEN_STARTS = """
    SELECT count(*) AS attempts FROM attempts
    WHERE attempt = 0 AND start_time IS NULL
        AND first_event NOT IN ('SUBMIT', 'QUEUE', 'ENABLE', 'UPDATE_PENDING')"""


def demands(scope: Scope) -> list[str]:
    """The columns of `held` that these cells can have."""
    return [name for name, (_, resource) in _DEMANDS.items() if resource in scope.resources]


def held(kind: str, view: str, where: str = "true") -> str:
    """SQL for a view's rows, which are "requested" or "used" from `opens` to `closes`."""
    since, until = _STRETCH[kind]
    amounts = [
        f"amount({resource}) AS {name}" if of_kind == kind else f"NULL::DOUBLE AS {name}"
        for name, (of_kind, resource) in _DEMANDS.items()
    ]
    return f"""
        SELECT *, clipped({since}) AS opens, clipped({until}) AS closes, {", ".join(amounts)}
        FROM {view} WHERE {where}"""


def hours_held(demand: str) -> Amount:
    """The resource-hours of one of the columns of `held`."""
    return Amount(f"{demand} * ((closes - opens) / 1e6)", per=3600)


def hours_sql(resource: str, microseconds: str = "clipped(until) - clipped(since)") -> str:
    """An SQL aggregate for the same exact hours. By default it is of requests, in the window."""
    return f"exact_sum(amount({resource}) * (({microseconds}) / 1e6)) / {EXACT_ONE} / 3600"


def count_unseen_starts(scope: Scope) -> None:
    """Count as left out the attempts that an excerpt shows no start of, and so no running time."""
    if any(cell.has("task_events") and not cell.has_start for cell in scope.cells):
        unseen = scope.per_bucket(unseen=_UNSEEN_STARTS)["unseen"].to_pandas()
        counts = unseen.groupby("cell")["attempts"].sum()
        scope.count_left_out("running times with no start seen", counts)


def largest_jobs(sums: Mapping[str, Sum]) -> dict[str, Measure]:
    """The largest job of each demand. That of the requested CPU is the table's own."""
    return {
        "largest_job" if name == "requested_cpu" else f"largest_job_{name}": LargestJob(total)
        for name, total in sums.items()
    }
