"""How widely each job was spread over machines."""

from typing import Unpack

import pandas as pd

from trace_lib.borg.catalogue import catalogued
from trace_lib.formats.borg.trace2019 import CODE_OF_EVENT
from trace_lib.query.options import By, Options, StoreLike
from trace_lib.query.scope import Scope

LOCALITY = "CASE WHEN machines > 0 THEN (10 * machines // tasks) / 10 END"


@catalogued(example='by="user"')
def locality(store: StoreLike = None, *, by: By = None, **options: Unpack[Options]) -> pd.DataFrame:
    """Machines per task, for each job that has both job and task events. The thesis's definition.

    `tasks` counts distinct indices, and `machines` the distinct machines that they were scheduled
    on. `locality` is machines over tasks, rounded down to a tenth: missing for a job that was
    never placed, and above 1 when retries moved. Alloc sets and dedicated machines are left out.
    A row is one job, so it has no interval.

    `compat` gives the thesis script's columns `job`, `code` (the outcome's 2019 code) and
    `locality`, with -1 for missing.

    Parameters
    ----------
    by
        Attributes to add as columns.
    """
    table = locality_of_jobs(store, by=by, **options)
    if not options.get("compat"):
        return table
    return table[["job"]].assign(
        code=table["outcome"].map(CODE_OF_EVENT).fillna(-1).astype(int),
        locality=table["locality"].fillna(-1),
    )


def locality_of_jobs(store: StoreLike, *, by: By, **options: Unpack[Options]) -> pd.DataFrame:
    """`locality` in its usual columns, also under the thesis's rules."""
    scope = Scope(store, ["placements", "task_events", "job_events"], **options)
    keys = [key for key in scope.keys(by) if key.column != "job"]
    attributes = "".join(f"{key.named_sql}, " for key in keys)
    rows = f"""
        SELECT {attributes} job, outcome, tasks, machines, {LOCALITY} AS locality
        FROM jobs LEFT JOIN job_sizes USING (job)"""
    with scope.gathered(rows=rows) as database:
        table = database.sql("FROM rows WHERE tasks > 0 ORDER BY job, COLUMNS(*)").df()
        taskless = database.sql("SELECT cell, count(*) FROM rows WHERE tasks IS NULL GROUP BY 1")
        scope.count_left_out("jobs without task events", dict(taskless.fetchall()))
    return scope.finished(table, keys)
