"""One job's or one machine's events, in their true order."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from trace_lib.errors import InputError
from trace_lib.formats.logs.spellings import node_names
from trace_lib.formats.schema import AFTER_WINDOW, SECOND
from trace_lib.history.cells import LogCell, StoredCell
from trace_lib.history.clock import clock_of, hour_zero
from trace_lib.history.coverage import coverage_of
from trace_lib.history.event_order import ordered_events
from trace_lib.history.histories import Histories
from trace_lib.history.periods import EVENT_TABLES
from trace_lib.history.reading import connect_to
from trace_lib.history.views import views_read_by
from trace_lib.store.segments import bucket_of

_COLUMNS = ["event", "job", "task", "attempt", "priority", "machine", "cpu", "memory"]
WHOLE_NUMBERS = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype()}
_OF_LOG = """
    SELECT unnest([begin_time, start_time, end_time]) AS time,
        unnest(['SUBMIT', 'SCHEDULE', outcome]) AS event, job, task, attempt, priority,
        unnest([NULL, node_list, node_list]) AS machine, cpu, memory, gpu,
        unnest([NULL, NULL, state]) AS state, running_s, time_limit_s, "user", program,
        unnest([1, 2, 3]) AS place
    FROM attempts"""
# Within an instant attempts end, the machine leaves, returns and changes, and attempts start.
_OF_MACHINE = {
    "machine_events": """
        SELECT DISTINCT time, event, machine, cpu, memory,
            list_position(['REMOVE', 'ADD', 'UPDATE'], event) AS place
        FROM machine_events WHERE machine::TEXT = $id""",
    "task_events": """
        SELECT job, task, attempt, priority, machine, cpu, memory,
            unnest([start_time, end_time]) AS time, unnest(['SCHEDULE', outcome]) AS event,
            unnest([4, if(end_time > start_time, 0, 5)]) AS place
        FROM (FROM attempts UNION ALL BY NAME FROM alloc_attempts) WHERE machine::TEXT = $id""",
}


def of_job(cells: list[StoredCell], job: int | str) -> pd.DataFrame:
    return _in_one_cell(cells, _job_events, "job", str(job))


def of_machine(cells: list[StoredCell], machine: int | str) -> pd.DataFrame:
    return _in_one_cell(cells, _machine_events, "machine", str(machine))


def _job_events(cell: StoredCell, job: str) -> pd.DataFrame:
    if isinstance(cell, LogCell):
        return _fetch(cell, f"{_OF_LOG} WHERE job = $id", "time, task, attempt, place", id=job)
    if not job.isdecimal() or int(job) >= 2**63:
        return pd.DataFrame()
    cell.check_files(EVENT_TABLES)
    parts = []
    for bucket in (b for unit in cell.derivations(EVENT_TABLES) for b in unit.rows.values()):
        if bucket.index == bucket_of(np.array([int(job)]), bucket.depth)[0]:
            tables = [Histories(*batch).events for batch in ordered_events(bucket, int(job))]
            parts += [t.drop_columns("task") if bucket.table == "job_events" else t for t in tables]
    events = pa.concat_tables(parts, promote_options="default")
    rows = events.to_pandas(types_mapper=WHOLE_NUMBERS.get)
    return rows.sort_values(["time", "task"], na_position="first", ignore_index=True)


def _machine_events(cell: StoredCell, machine: str) -> pd.DataFrame:
    if isinstance(cell, LogCell):
        lists = _fetch(cell, "SELECT DISTINCT node_list, 0 AS time FROM attempts", "time")
        holding = [text for text in lists["node_list"].dropna() if machine in node_names(text)]
        query = f"FROM ({_OF_LOG} WHERE list_contains($lists::TEXT[], node_list)) WHERE place > 1"
        order = "time, place = 2 OR running_s = 0, job, task, attempt, place"
        return _fetch(cell, query, order, lists=holding).assign(machine=machine)
    parts = [f"({query})" for table, query in _OF_MACHINE.items() if cell.has(table)]
    order = "time, place, job, task, attempt" if cell.has("task_events") else "time, place"
    query = " UNION ALL BY NAME ".join(parts)
    return _fetch(cell, query, order, id=machine) if parts else pd.DataFrame()


def _fetch(cell: StoredCell, query: str, order: str, **values: object) -> pd.DataFrame:
    with connect_to([cell], views_read_by(query)) as connection:
        ordered = f"FROM ({query}) WHERE time IS NOT NULL ORDER BY {order}"
        return connection.execute(ordered, values).df().drop(columns="place", errors="ignore")


def _in_one_cell(
    cells: list[StoredCell], read: Callable[[StoredCell, str], pd.DataFrame], what: str, name: str
) -> pd.DataFrame:
    found = [(cell, events) for cell in cells if len(events := read(cell, name))]
    if not found:
        raise InputError(f"There is no {what} {name} in cell {', '.join(c.name for c in cells)}.")
    if len(found) > 1:
        names = ", ".join(cell.name for cell, _ in found)
        raise InputError(f"Several cells have a {what} {name}. Give cell= one of: {names}.")
    [(cell, events)] = found
    record, zero = cell.record, hour_zero(cell.record)
    time = events.pop("time").to_numpy(np.int64)
    events = events.reindex(columns=list(dict.fromkeys([*_COLUMNS, *events])))
    outside = [time == 0, time == AFTER_WINDOW], [-np.inf, np.inf]
    events.insert(0, "time_s", np.select(*outside, (time - zero) / SECOND))
    if isinstance(cell, LogCell) and record.profile.dated:
        dates = pd.to_datetime(time + record.profile.epoch, unit="us", utc=True)
        events.insert(1, "date", dates.tz_convert(record.profile.timezone))
    events.insert(0, "cell", cell.name)
    events["origin"] = record.origin
    events.attrs = {
        "start_s": (cell.window[0] - zero) / SECOND,
        "end_s": (cell.window[1] - zero) / SECOND,
        "caveats": list(coverage_of(cell).caveats(EVENT_TABLES)),
        "units": {cell.name: dict(record.profile.units)},
        "clocks": {cell.name: clock_of(record)},
    }
    return events
