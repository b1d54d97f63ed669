"""Why the jobs of a log waited."""

from copy import copy

import pandas as pd

from trace_lib.formats.schema import SECOND
from trace_lib.history.cells import StoredCell
from trace_lib.query.grouping import By, columns_of
from trace_lib.query.scope import Scope
from trace_lib.query.tables import table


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
    rows = pd.concat(_of_cell(scope, cell, groups) for cell in scope.stored)
    by_cause = rows.groupby([*groups, "cause"], observed=True, dropna=False)
    causes = by_cause.agg(seconds=("seconds", "sum"), jobs=("waited", "sum")).reset_index()
    total = causes.groupby(groups, observed=True, dropna=False)["seconds"].transform("sum")
    causes.insert(len(groups) + 2, "share", causes["seconds"] / total.where(total > 0))
    return causes.astype(dict.fromkeys(causes.select_dtypes("category"), object))


def _of_cell(scope: Scope, cell: StoredCell, groups: list[str]) -> pd.DataFrame:
    """A row for each selected attempt and cause."""
    from trace_lib.replay.causes import CAUSES, waiting_by_cause  # Numba takes a while to import
    from trace_lib.replay.log import Log

    alone = copy(scope)
    alone.stored = [cell]
    log = Log(
        alone, {key.column: key.columns_sql(key.group_sql(key.value_sql)) for key in scope.by}
    )
    since, until = (
        (x - log.zero) / SECOND for x in (scope.coverage[cell.name].complete[0][0], cell.window[1])
    )
    if since > 0:
        scope.add_caveat("period", f"from hour {since / 3600:.4g}, before which jobs are missing")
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
