"""What was known of each job at its submission, and what became of it."""

from collections import Counter
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.borg.prediction.known_outcomes import in_order, record, steps_sql
from trace_lib.borg.waste import hours_sql
from trace_lib.formats.schema import HOUR, SECOND
from trace_lib.history.cells import StoredCell
from trace_lib.history.selection import Selection
from trace_lib.history.timelines import WHOLE_NUMBERS
from trace_lib.history.views import further_attributes
from trace_lib.query.buckets import BucketQueries
from trace_lib.query.grouping import By
from trace_lib.query.scope import Scope
from trace_lib.query.tables import table
from trace_lib.store.database import identifier


@table
def job_features(scope: Scope, by: By = None) -> pd.DataFrame:
    """A row for each job submitted in the window: what was known then, and what became of it.

    The features are its attributes as its first job event states them, and the record of the
    earlier jobs of its program and of its user, in its own cell, strictly before that instant:

    - `program_jobs` had been submitted, and `program_not_ended` of them had no outcome yet.
    - `program_fail_share`, `program_kill_share` and `program_finish_share` of them had that one.
    - `program_last_outcome` is the latest outcome, and `program_recent_fail_share` is the share of
      FAIL among the latest ten.
    - `program_since_submit_s` and `program_since_fail_s` are the times since the latest of each.

    The `user_` columns are alike. No feature changes when later events are ingested, or with the
    selection. So `priority` and `tier` are empty for 2011, where tasks state them a moment later,
    and for a job log, which keeps only a job's last priority.

    The labels are `outcome`, `label_end_h` (when it became known, on the scale of `begin_h`),
    `label_duration_s`, `label_priority`, and from task events `label_tasks` and the requested
    `label_cpu_h`, `label_memory_h` and `label_gpu_h`. Jobs whose submission was not seen have no
    row, but count as earlier jobs. A row is one job, so it has no interval.
    """
    scope.require("job_events")
    scope.group(by)
    scope.count_jobs_without_events()
    labels = list(dict.fromkeys(scope.labels.values()))
    tables, left_out = [], Counter[str]()
    for cell in sorted(scope.stored, key=lambda cell: labels.index(scope.labels[cell.name])):
        rows, unseen = _of_cell(scope, cell)
        tables.append(rows)
        left_out[scope.labels[cell.name]] += unseen
    scope.count_left_out("jobs not submitted in the window", left_out)
    if len({rows["job"].dtype for rows in tables}) > 1:
        tables = [rows.astype({"job": str}) for rows in tables]
    return pd.concat(tables, ignore_index=True) if len(tables) > 1 else tables[0]


def _of_cell(scope: Scope, cell: StoredCell) -> tuple[pd.DataFrame, int]:
    """The cell's rows, and the number of its selected jobs that have none."""
    selected = scope.of_cells([cell])
    everything = scope.of_cells([replace(cell, selection=Selection())])
    queries = {"jobs": _jobs(cell, scope), "changes": "FROM changes"}
    parts = everything.run(BucketQueries(queries, steps_sql(cell.record, scope.compat)))
    # The parts are popped, so that none is held longer than it is needed.
    jobs = parts.pop("jobs").sort_by([("time", "ascending"), ("job", "ascending")])
    changes = in_order(parts.pop("changes"), jobs["job"].combine_chunks())
    wanted = selected.per_bucket(jobs="SELECT job FROM jobs")["jobs"]["job"]
    kept = pc.and_(jobs["is_seen"], pc.is_in(jobs["job"], wanted)).combine_chunks()

    columns = {}
    for owner in ("program", "user"):
        for name, values in record(changes, _series(jobs[owner])):
            columns[f"{owner}_{name}"] = _series(values.filter(kept))
    names = jobs.column_names[: jobs.column_names.index("is_seen")]
    order = [*names[: names.index("outcome")], *columns, *names[names.index("outcome") :]]
    for name in names:
        columns[name], jobs = _series(jobs[name].filter(kept)), jobs.drop_columns(name)
    rows = pd.DataFrame({name: columns[name] for name in order}, copy=False)
    return rows, len(wanted) - len(rows)


def _series(values: pa.Array) -> pd.Series:
    """A column whose type does not depend on which jobs lack a value, since later ones may not."""
    return pa.table({"values": values}).to_pandas(types_mapper=WHOLE_NUMBERS.get)["values"]


def _jobs(cell: StoredCell, scope: Scope) -> str:
    """Each job's attributes and labels, then whether its submission `is_seen`, and its `time`."""
    return f"""
        SELECT {", ".join(map(identifier, cell.attributes))}, labels.* EXCLUDE (job), is_seen, time
        FROM (SELECT *, {further_attributes(cell, "time")} FROM openings)
        JOIN ({_labels(scope)}) AS labels USING (job)"""


def _labels(scope: Scope) -> str:
    resources = scope.resources
    sums = (f"{hours_sql(r, scope.tolerance)} AS {r}" for r in resources)
    hours = (
        f"coalesce({r}, if(task_count > 0 AND never_ran, 0, NULL)) AS label_{r}_h"
        for r in resources
    )
    return f"""
        SELECT job, outcome,
            if(is_timed, (end_time - hour_zero()) / {HOUR}, NULL) AS label_end_h,
            if(is_timed, (end_time - begin_time) / {SECOND}, NULL) AS label_duration_s,
            priority AS label_priority, task_count AS label_tasks, {", ".join(hours)}
        FROM (
            SELECT *, start_time IS NULL AS never_ran,
                end_time < after_window() AND total_response_us IS NOT NULL AS is_timed
            FROM jobs)
        LEFT JOIN (SELECT job, {", ".join(sums)} FROM all_requests GROUP BY job) USING (job)"""
