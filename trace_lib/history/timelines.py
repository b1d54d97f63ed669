"""One job's or one machine's events, in their true order."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trace_lib.errors import InputError
from trace_lib.formats.logs.spellings import node_names
from trace_lib.formats.schema import AFTER_WINDOW, EVENT_ORDER, SECOND, TERMINATIONS
from trace_lib.history.cells import StoredCell
from trace_lib.history.clock import hour_zero
from trace_lib.history.periods import window_of
from trace_lib.history.reading import connect_to
from trace_lib.history.views import views_read_by
from trace_lib.store.database import literal

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = "event, job, task, attempt, priority, machine, cpu, memory"
_PLACED = "FROM attempts UNION ALL BY NAME FROM alloc_attempts"
_NO_EVENTS = """
    SELECT NULL::BIGINT AS time, NULL::INTEGER AS place, NULL::TEXT AS event, NULL::INTEGER AS job,
        NULL::INTEGER AS task, NULL::INTEGER AS attempt, NULL::INTEGER AS priority,
        NULL::INTEGER AS machine, NULL::DOUBLE AS cpu, NULL::DOUBLE AS memory
    WHERE false"""


def of_job(cells: list[StoredCell], job: int | str) -> pd.DataFrame:
    own_events = "SELECT *, NULL::INTEGER AS task, NULL::BIGINT AS machine, NULL::DOUBLE AS cpu"
    queries = {
        "task_events": _in_history_order("FROM task_events"),
        "job_events": _in_history_order(f"{own_events}, NULL::DOUBLE AS memory FROM job_events"),
    }
    return _timeline(cells, "job", job, queries, order="time, task NULLS FIRST, place")


def _in_history_order(events: str) -> str:
    """The rules of histories.py, in SQL, which is fast enough for one job."""
    ends = f"event IN {TERMINATIONS}"
    step = f"list_position({list(EVENT_ORDER)}, event)"
    history = f"(PARTITION BY task ORDER BY time, NOT closes_earlier_attempt, {step})"
    return f"""
        SELECT *, row_number() OVER {history} AS place,
            (count_if({ends}) OVER {history} - ({ends})::INTEGER)::INTEGER AS attempt
        FROM (
            SELECT *, {ends} AND bool_or(event = 'SUBMIT') OVER (PARTITION BY task, time)
                AND time > min(time) OVER (PARTITION BY task) AS closes_earlier_attempt
            FROM (
                SELECT time, event, job, task, max(COLUMNS('^(priority|machine|cpu|memory)$'))
                FROM ({events}) WHERE job::TEXT = $id GROUP BY time, event, job, task
            )
        )"""


def of_machine(cells: list[StoredCell], machine: int | str) -> pd.DataFrame:
    # Within an instant attempts end, the machine leaves, returns and changes, and attempts start.
    ran = "job, task, attempt, priority, machine, cpu, memory"
    queries = {
        "machine_events": """
            SELECT DISTINCT time, event, machine, cpu, memory,
                list_position(['REMOVE', 'ADD', 'UPDATE'], event) AS place
            FROM machine_events WHERE machine::TEXT = $id""",
        "task_events": f"""
            SELECT {ran}, unnest([start_time, end_time]) AS time,
                unnest(['SCHEDULE', outcome]) AS event,
                unnest([4, if(end_time > start_time, 0, 5)]) AS place
            FROM ({_PLACED}) WHERE machine::TEXT = $id""",
    }
    order = "time, place, job, task, attempt"
    if lists := _node_lists_with(cells, str(machine)):
        on_node = f"SELECT * REPLACE ($id AS machine) FROM attempts WHERE node_list IN ({lists})"
        queries = {"task_events": queries["task_events"].replace(_PLACED, on_node)}
        cells = [cell for cell in cells if cell.record.profile.is_log]
    return _timeline(cells, "machine", machine, queries, order)


def _node_lists_with(cells: list[StoredCell], node: str) -> str:
    """The lists of nodes in these cells' job logs that hold a node, as SQL literals."""
    logs = [cell for cell in cells if "node_list" in cell.record.profile.stated]
    if not logs:
        return ""
    with connect_to(logs, ["attempts"]) as connection:
        lists = connection.sql("SELECT DISTINCT node_list FROM attempts WHERE node_list NOT NULL")
        return ", ".join(literal(text) for (text,) in lists.fetchall() if node in node_names(text))


def _timeline(
    cells: list[StoredCell], what: str, name: int | str, queries: dict[str, str], order: str
) -> pd.DataFrame:
    found = []
    for cell in cells:
        parts = [f"({query})" for table, query in queries.items() if cell.has(table)]
        if not parts:
            continue
        zero = hour_zero(cell.record)
        query = f"""
            SELECT CASE time WHEN 0 THEN '-inf'::DOUBLE WHEN {AFTER_WINDOW} THEN 'inf'::DOUBLE
                ELSE (time - {zero}) / {SECOND} END AS time_s, {_COLUMNS}
            FROM ({" UNION ALL BY NAME ".join([*parts, f"({_NO_EVENTS})"])})
            WHERE event IS NOT NULL ORDER BY {order}"""
        with connect_to([cell], views_read_by(query)) as connection:
            events = connection.execute(query, {"id": str(name)}).df()
        if len(events):
            events.insert(0, "cell", cell.name)
            events["origin"] = cell.record.origin
            opens, closes = window_of(cell.record)
            events.attrs = {
                "start_s": (opens - zero) / SECOND,
                "end_s": (closes - zero) / SECOND,
                "notes": {cell.name: cell.notes(queries)},
                "units": {cell.name: cell.record.profile.units},
            }
            found.append(events)
    if not found:
        raise InputError(f"There is no {what} {name} in cell {', '.join(c.name for c in cells)}.")
    if len(found) > 1:
        names = ", ".join(events["cell"][0] for events in found)
        raise InputError(f"Several cells have a {what} {name}. Give cell= one of: {names}.")
    return found[0]
