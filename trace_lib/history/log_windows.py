"""The time for which a job log holds every job, which most of its files do not state.

A file holds the jobs that overlap some period, or that ended in it. It is cut at its first end if
many jobs come and go in as long a time after that as none did before. So too, mirrored, at its
last submission.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from trace_lib.formats.schema import HOUR
from trace_lib.history.cells import StoredCell
from trace_lib.history.periods import Span
from trace_lib.store.database import connect
from trace_lib.store.segments import stored_sql

# The jobs that show a cut. It takes few where one is usual, and none shows it where none can be.
_FEW, _MANY = 5, 100
_EVIDENCE_AT_START = {"overlap": _FEW, "end": _FEW, "submission": math.inf}
_FILES = """
    WITH edges AS (
        SELECT shard, min(least(submit_time, start_time)) AS first, max(last_time) AS last,
            min(end_time) AS first_end, max(submit_time) AS last_submit,
            count(end_time) = count(*) AS have_all_ended
        FROM job_records GROUP BY shard
    )
    SELECT list(files) FROM (
        SELECT edges.*,
            count(*) FILTER (submit_time >= first_end AND end_time <= 2 * first_end - first)
                AS early,
            count(*) FILTER (submit_time >= 2 * last_submit - last AND end_time <= last_submit)
                AS late,
            quantile_disc(end_time - submit_time, 0.99) FILTER (submit_time >= first_end) AS long
        FROM job_records JOIN edges USING (shard) GROUP BY ALL
    ) AS files"""
_LONGEST_LULL = """
    SELECT max(lull) FROM (
        SELECT submit_time - lag(submit_time) OVER (PARTITION BY shard ORDER BY submit_time) AS lull
        FROM job_records
        QUALIFY submit_time > min(end_time) OVER (PARTITION BY shard)
            AND submit_time - lull >= min(end_time) OVER (PARTITION BY shard))"""


class LogWindows(NamedTuple):
    """No job is missing in the `complete` spans, and one that starts is seen in the `followed`.

    Unless `submitted` is empty, the log has only some of the jobs from other times than those.
    """

    complete: list[Span]
    followed: list[Span]
    submitted: list[Span]


def windows_of(cell: StoredCell) -> LogWindows:
    table, chosen_by = cell.record.tables["job_records"], cell.record.profile.chosen_by
    cell.check_files(["job_records"])
    records = stored_sql(cell.store, "job_records", table.segments, 0, 0)
    stated = {shard.id: shard.facts.window for shard in table.shards.values()}
    evidence = _EVIDENCE_AT_START.get(chosen_by, _MANY)
    written, followed, is_cut, unseen = [], [], False, 0
    for file in _asked(_FILES, records):
        opens, closes = stated[file["shard"]] or (
            file["first_end"] if file["early"] >= evidence else file["first"],
            file["last_submit"] if file["late"] >= _FEW else file["last"],
        )
        written.append((opens, closes))
        followed.append((opens, max(closes, file["last"])))
        is_cut |= opens > file["first"]
        if opens > file["first"] and file["have_all_ended"] and not stated[file["shard"]]:
            unseen = max(unseen, file["long"] or 0)
    # Between two files, a few times the longest lull within one is a lull too.
    lull = min(3 * (_asked(_LONGEST_LULL, records) or 0), 24 * HOUR) if written[1:] else 0
    written, followed = _joined(written, lull), _joined(followed, lull)
    # A file may hold only the jobs that ended in its window, and so lack its last long ones.
    lasts = [min(last for _, last in followed if last >= closes) for _, closes in written]
    complete = [
        (opens, min(closes, max(last - unseen, (opens + closes) // 2)))
        for (opens, closes), last in zip(written, lasts, strict=True)
    ]
    submitted = complete if chosen_by == "end" else written
    is_whole = not is_cut or (len(submitted) == 1 and submitted[0][0] <= cell.window[0])
    followed[0] = cell.window[0], followed[0][1]
    return LogWindows(complete, followed, [] if is_whole else submitted)


@lru_cache(maxsize=64)
def _asked(query: str, records: str) -> Any:
    """A query's one value. `records` names segments, which never change, so it is asked once."""
    with connect(whole_store=True) as connection:
        connection.execute(f"CREATE TEMP VIEW job_records AS FROM {records}")
        return connection.execute(query).fetchall()[0][0]


def _joined(spans: list[Span], lull: int) -> list[Span]:
    whole: list[Span] = []
    for first, last in sorted(spans):
        if whole and first - whole[-1][1] <= lull:
            whole[-1] = whole[-1][0], max(whole[-1][1], last)
        else:
            whole.append((first, last))
    return whole
