"""How long attempts waited for a machine, and why."""

import pandas as pd

from trace_lib.errors import MissingDataError
from trace_lib.formats.schema import SECOND
from trace_lib.history.caveats import Caveat
from trace_lib.history.cells import StoredCell
from trace_lib.history.views import IS_ATTEMPT
from trace_lib.query import Count, Jobs, Key, LargestJob, Mean, Quantile, Question
from trace_lib.query.grouping import Bins, By, columns_of
from trace_lib.query.measures import distribution
from trace_lib.query.scope import Scope
from trace_lib.query.steps import blanked
from trace_lib.query.tables import table

_EDGES = [float(f"{digit}e{power}") for power in range(-2, 5) for digit in (1, 1.5, 2, 3, 5, 7)]
_ROWS = f"""
    SELECT *, first_event IN ('SUBMIT', 'QUEUE', 'ENABLE') OR ready_time > begin_time AS seen_ready,
        coalesce(start_time < after_window(), false) AS has_started,
        NOT (has_started OR on_hold OR coalesce(end_time < after_window(), false)) AS still_waits,
        (if(has_started, start_time, clipped(after_window())) - ready_time) / 1e6 AS delay_s
    FROM attempts WHERE {IS_ATTEMPT}"""
_LEFT_OUT = {
    "never_started": """NOT (has_started OR still_waits)
        AND (seen_ready OR first_event = 'UPDATE_PENDING')""",
    "not_seen_ready": "NOT coalesce(seen_ready AND ready_time > 0 AND delay_s >= 0, false)",
}
_OVERALL = {
    "overall_attempts": Count(),
    "overall_still_waiting": Count("still_waits"),
    "overall_mean_s": Mean("delay_s"),
    "overall_median_s": Quantile("delay_s", 0.5, so_far="still_waits"),
    "overall_p95_s": Quantile("delay_s", 0.95, so_far="still_waits"),
    "overall_jobs": Jobs(),
    "overall_largest_job": LargestJob(Count()),
}


@table
def scheduling_delay(scope: Scope, by: By = None, bins: Bins = None) -> pd.DataFrame:
    """The distribution of the time from ready to start, by tier unless you choose.

    An attempt is ready at its last ENABLE before the start, or else when it begins. Each row is one
    of the `bins` of seconds, with its `attempts`, its `share` of the group and the
    `cumulative_share`. The `overall_` columns are of the whole group. Attempts that are
    `still_waiting` at the end count with their wait so far. The mean is empty if they are over 1%,
    and a quantile if they could move it.

    Two columns count the attempts of the whole group that are left out. `never_started` were
    terminated while they waited, or are held. `not_seen_ready` became ready before the window, or
    at a time that the trace does not give.
    """
    rows = Question(
        _ROWS,
        by="tier",
        needs=["waits"],
        left_out=_LEFT_OUT,
        split=[Key("delay_s", edges=[*_EDGES, 1e5]).with_bins(bins)],
        overall=_OVERALL,
        attempts=Count(),
        still_waiting=Count("still_waits"),
        **distribution(Count()),
    ).answer(scope, by)
    is_open = rows["overall_still_waiting"] > scope.tolerance * rows["overall_attempts"]
    return blanked(rows, is_open, "overall_mean_s")


@table
def wait_causes(scope: Scope, by: By = None) -> pd.DataFrame:
    """A job log's waiting time in `seconds`, and as a `share` of the group's, by its `cause`.

    At each moment a waiting job has the first of these that holds. No scheduler is modelled.

    - "not_eligible": it is held, or waits for another job or for its time to begin
    - "limit": it would pass a limit of its user, account or QOS
    - "no_room": it does not fit on its partition's nodes, by where the others are recorded to run
    - "behind": it would fit, but a job without room waits for those nodes, in no lower tier
    - "unexplained"

    A cause that the log cannot tell has no row, as "limit" and "behind" without Slurm's
    configuration. Every job counts as a neighbour, whatever the selection. `jobs` counts the
    attempts with that cause. There are no intervals.
    """
    scope.require("task_events", "job_records", "waits", "all_jobs")
    groups = columns_of(scope.group(by))
    parts, refusals = [], {}
    for cell in scope.stored:
        try:
            parts.append(_of_cell(scope, cell, groups))
        except MissingDataError as refusal:
            if len(scope.stored) == 1:
                raise
            refusals[cell.name] = str(refusal)
    scope.leave_out_cells(refusals)
    by_cause = pd.concat(parts).groupby([*groups, "cause"], observed=True, dropna=False)
    causes = by_cause.agg(seconds=("seconds", "sum"), jobs=("waited", "sum")).reset_index()
    total = causes.groupby(groups, observed=True, dropna=False)["seconds"].transform("sum")
    causes.insert(len(groups) + 2, "share", causes["seconds"] / total.where(total > 0))
    return causes.astype(dict.fromkeys(causes.select_dtypes("category"), object))


def _of_cell(scope: Scope, cell: StoredCell, groups: list[str]) -> pd.DataFrame:
    """A row for each selected attempt and cause."""
    from trace_lib.replay.causes import CAUSES, waiting_by_cause  # Numba takes a while to import
    from trace_lib.replay.log import Log

    columns = {key.column: key.columns_sql(key.group_sql(key.value_sql)) for key in scope.by}
    log = Log(scope.of_cells([cell]), columns)
    since, until = (
        (x - log.zero) / SECOND for x in (scope.coverage[cell.name].complete[0][0], cell.window[1])
    )
    if since > 0:
        text = f"from hour {since / 3600:.4g}, before which jobs are missing"
        scope.caveats.append(Caveat("period", text, cell.name))
    jobs = log.jobs[log.jobs["selected"]]
    jobs = jobs[~log.at_odds(jobs)].assign(cell=scope.labels[cell.name])
    seconds = waiting_by_cause(log, since, until).loc[jobs.index]
    if not log.configuration.settings:
        seconds["unexplained"] += seconds.pop("behind")
    if not (log.configuration.qos or log.configuration.associations):
        del seconds["limit"]
    if "ready_time" not in cell.record.profile.stated:
        del seconds["not_eligible"]
    rows = jobs[groups].join(seconds).melt(groups, var_name="cause", value_name="seconds")
    return rows.assign(cause=pd.Categorical(rows["cause"], CAUSES), waited=rows["seconds"] > 0)
