"""The named views that SQL sees of a cell, or of one bucket of it. docs/tables.md lists them."""

from collections.abc import Iterable

from trace_lib.formats.schema import AFTER_WINDOW, COLUMNS, SECOND
from trace_lib.history import derived
from trace_lib.history.cells import LogCell, StoredCell
from trace_lib.history.clock import clock_sql
from trace_lib.history.histories import STATED
from trace_lib.history.periods import EVENT_TABLES
from trace_lib.history.selection import ATTRIBUTES
from trace_lib.history.sql_text import tables_read_by
from trace_lib.store.database import identifier
from trace_lib.store.segments import bucket_filter, parquet_sql, stored_sql

# Each of these views has two more forms. With `all_` in front it ignores the selection. With `job_`
# in front its rows have their job's attributes, and are selected by those.
_TASK_VIEWS = {
    **dict.fromkeys(["tasks", "attempts", "requests", "stretches"], "task_events"),
    **dict.fromkeys(["alloc_attempts", "alloc_requests"], "task_events"),
    "usage": "task_usage",
}
# The table that each view cannot do without.
SOURCE_OF_VIEW = {
    **{table: table for table in COLUMNS},
    "jobs": "job_events",
    "known_jobs": "job_events",
    "job_sizes": "task_events",
    "machine_states": "machine_events",
    "all_measurements": "task_usage",
    **{form + view: table for form in ("", "all_", "job_") for view, table in _TASK_VIEWS.items()},
}
MAIN_VIEWS = ["jobs", "job_sizes", *_TASK_VIEWS, "machine_states", *COLUMNS]
OPENS = "first_event IN ('SUBMIT', 'QUEUE')"
SEEN_WAITING = "first_event IN ('SUBMIT', 'QUEUE', 'ENABLE', 'UPDATE_PENDING')"
# The other rows of `attempts` hold only stray updates of a task that has ended.
IS_ATTEMPT = "(outcome IS NOT NULL OR not_ended)"
# Where a query has no column of this name, DuckDB would answer with the name of its own user.
NO_USER = """CREATE TEMP MACRO "user"() AS error('These rows have no user column.');"""
_RUN = "run_first_event, run_begin_time, run_response_us"
# One row per event, lasting until the machine's next. An event without a capacity takes the one
# before it or, failing that, the first after it. At one instant a REMOVE precedes the ADD that
# brings the machine back, unless the machine is new.
_MACHINE_STATES = """
    WITH sized AS (
        SELECT machine, time, event,
            CASE WHEN cpu + memory IS NOT NULL THEN struct_pack(cpu, memory) END AS stated,
            CASE event WHEN 'ADD' THEN 1 WHEN 'UPDATE' THEN 2
                ELSE if(time = min(time) OVER (PARTITION BY machine), 3, 0) END AS step
        FROM {events}
    ), numbered AS (
        SELECT *, row_number() OVER (PARTITION BY machine ORDER BY time, step, stated) AS place
        FROM sized
    ), filled AS (
        SELECT machine, time AS start_time, place = 1 AS is_first,
            lead(time) OVER history AS end_time,
            last_value(nullif(event, 'UPDATE') IGNORE NULLS) OVER history
                IS DISTINCT FROM 'REMOVE' AS present,
            coalesce(
                last_value(stated IGNORE NULLS) OVER history,
                first_value(stated IGNORE NULLS) OVER (
                    history ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
            ) AS capacity
        FROM numbered WINDOW history AS (PARTITION BY machine ORDER BY place)
    )
    SELECT * EXCLUDE (capacity), capacity.cpu AS cpu, capacity.memory AS memory,
        NULL::DOUBLE AS gpu
    FROM filled"""


def views_read_by(sql: str) -> list[str]:
    return [name for name in tables_read_by(sql) if name in SOURCE_OF_VIEW]


def tables_behind(views: Iterable[str]) -> list[str]:
    """The tables that views read. Tasks and jobs take attributes from each other."""
    sources = {SOURCE_OF_VIEW[view] for view in views}
    if sources - {"machine_events"}:
        sources.update(EVENT_TABLES)
    return [table for table in COLUMNS if table in sources]


def further_attributes(cell: StoredCell, time: str = "first_time") -> str:
    """SQL for the attributes that follow from others, and for those that only other cells have."""
    profile = cell.record.profile
    foreign = (name for name in cell.attributes if name not in (*ATTRIBUTES, *profile.attributes))
    unknown = "".join(f", NULL::TEXT AS {identifier(name)}" for name in foreign)
    return f"{profile.tier_sql()} AS tier, {clock_sql(cell.record, time)} {unknown}"


class _Views:
    """The SQL of each view over one bucket of a cell. Depth 0 is the whole cell.

    Inside, rows have `alloc_set`, their stated attributes, and `first_time`, which is when their
    history began.
    """

    def __init__(self, cell: StoredCell, depth: int = 0, index: int = 0) -> None:
        self._cell, self._depth, self._index = cell, depth, index
        self._stated = ", ".join(map(identifier, [*STATED, *cell.record.profile.attributes]))

    def sql(self, view: str) -> str:
        if view in COLUMNS:
            return self._as_ingested(view)
        if view in ("jobs", "known_jobs", "job_sizes", "machine_states", "all_measurements"):
            return str(getattr(self, f"_{view}")())
        form, base = ("", view) if view in _TASK_VIEWS else view.split("_", 1)
        rows = getattr(self, f"_{base.removeprefix('alloc_')}")()
        rows = f"SELECT * EXCLUDE (alloc_set) FROM ({rows}) WHERE alloc_set = {'alloc' in base}"
        if form == "job":
            rows = f"""FROM (SELECT * EXCLUDE ({self._stated}, first_time) FROM ({rows}))
                LEFT JOIN ({self._job_attributes()}) USING (job)"""
        return self._with_clock(rows) if form == "all" else self._selected(rows)

    def _tasks(self) -> str:
        rows = self._derived("task_events", "tasks")
        return self._histories(f"(SELECT *, first_time AS begin_time FROM {rows})")

    def _histories(self, rows: str) -> str:
        whole = "first_event, begin_time, total_response_us"
        pairs = zip((whole if self._cell.compat else _RUN).split(","), _RUN.split(","), strict=True)
        return f"""
            SELECT * EXCLUDE (ended, opens_history, {_RUN}) REPLACE (
                    if({self._has_ended}, end_time, NULL) AS end_time,
                    {self._first_time} AS first_time),
                if({self._has_ended}, last_termination, NULL) AS outcome,
                {", ".join(f"own.{value.strip()} AS {name}" for value, name in pairs)}
            FROM {rows} AS own"""

    @property
    def _has_ended(self) -> str:
        return "last_termination IS NOT NULL" if self._cell.compat else "ended"

    @property
    def _first_time(self) -> str:
        """In an excerpt, a history that is first seen after its opening began before the window."""
        return "first_time" if self._cell.has_start else "if(opens_history, first_time, 0)"

    def _stretches(self) -> str:
        return f"""
            SELECT * EXCLUDE (last_termination, ended, opens_history)
                    REPLACE ({self._first_time} AS first_time, coalesce(until, since) AS until),
                if({self._has_ended}, last_termination, NULL) AS task_outcome,
                {self._held_s("since", "until")}
            FROM ({self._timed_stretches()})"""

    def _timed_stretches(self) -> str:
        def seconds(since: str, until: str) -> str:
            seen = f"{since} > 0 AND {until} < {AFTER_WINDOW}"
            return f"if({seen}, ({until} - {since}) / {SECOND}, NULL)"

        began = "if(attempt > 0 OR opens_history, begin_time, 0)"
        began = "begin_time" if self._cell.has_start else began
        return f"""
            SELECT * EXCLUDE (is_requeue, resize_time, next_time), NULL::DOUBLE AS gpu,
                if(is_requeue, 'QUEUE', outcome) AS state,
                outcome IS NULL AND NOT ended AS not_ended,
                {seconds(began, "start_time")} AS wait_s,
                {seconds("start_time", "end_time")} AS running_s,
                coalesce(resize_time, start_time) AS since,
                coalesce(next_time, end_time, {AFTER_WINDOW}) AS until
            FROM {self._derived("task_events", "stretches")}"""

    def _held_s(self, since: str, until: str) -> str:
        opens, closes = self._cell.window
        inside = f"greatest(least({until}, {closes}) - greatest({since}, {opens}), 0) / {SECOND}"
        return f"if({since} <= {until}, {inside}, NULL) AS held_s"

    def _attempts(self) -> str:
        rows = f"({self._stretches()}) WHERE NOT is_resize"
        return f"SELECT * EXCLUDE (is_resize, since, until, held_s) FROM {rows}"

    def _requests(self) -> str:
        return f"FROM ({self._stretches()}) WHERE since IS NOT NULL"

    def _usage(self) -> str:
        return self._with_tasks(f"({self._all_measurements()})")

    def _all_measurements(self) -> str:
        """Each sound row of usage, once. An alloc's rows repeat its tasks'."""
        key = derived.USAGE_KEY
        same = " AND ".join(f"stored.{name} IS NOT DISTINCT FROM repeats.{name}" for name in key)
        repeats = self._derived("task_usage", "repeats")
        return f"""
            SELECT *, {self._held_s("start_time", "end_time")} FROM (
                FROM {self._stored("task_usage")} AS stored ANTI JOIN {repeats} AS repeats ON {same}
                UNION ALL BY NAME FROM {repeats}
            )
            WHERE {derived.SOUND_USAGE}"""

    def _with_tasks(self, rows: str) -> str:
        """Rows whose task has no events have what their job's events state."""
        either = (f'coalesce(tasks."{name}", jobs.stated."{name}") AS "{name}"' for name in STATED)
        return f"""
            SELECT own.*, {", ".join(either)}, tasks.first_time, tasks.outcome AS task_outcome
            FROM {rows} AS own LEFT JOIN ({self._tasks()}) AS tasks USING (job, task, alloc_set)
            LEFT JOIN {self._derived("job_events", "jobs")} AS jobs USING (job)"""

    def _jobs(self) -> str:
        return f"FROM ({self._known_jobs()}) WHERE first_event IS NOT NULL"

    def _known_jobs(self) -> str:
        """The jobs, and without a `first_event` those that only their tasks tell of."""
        rows = f"""(
            SELECT COLUMNS(lambda name: name != 'stated') FROM {self._derived("job_events", "jobs")}
            WHERE first_event IS NOT NULL OR task_count > 0)"""
        return self._selected(self._histories(rows))

    def _job_attributes(self) -> str:
        return f"""
            SELECT job, task_count, {self._stated}, {self._first_time} AS first_time
            FROM {self._derived("job_events", "jobs")}"""

    def _job_sizes(self) -> str:
        return f"""
            SELECT job, task_count AS tasks, machines FROM ({self._known_jobs()})
            JOIN ({self._machines_per_job()}) USING (job) WHERE task_count > 0"""

    def _machines_per_job(self) -> str:
        return f"""
            SELECT job, count(DISTINCT if(machine > 0, machine, NULL)) AS machines
            FROM {self._derived("task_events", "stretches")} WHERE NOT alloc_set GROUP BY job"""

    def _machine_states(self) -> str:
        return _MACHINE_STATES.format(events=self._stored("machine_events"))

    def _as_ingested(self, table: str) -> str:
        rows = self._stored(table)
        if table == "machine_events" or not self._cell.selection:
            return f"FROM {rows}"
        if table == "job_events":
            return f"FROM {rows} SEMI JOIN ({self._selected(self._job_attributes())}) USING (job)"
        with_tasks = self._with_tasks(f"(SELECT DISTINCT job, task, alloc_set FROM {rows})")
        tasks = self._selected(with_tasks)
        return f"FROM {rows} SEMI JOIN ({tasks}) USING (job, task, alloc_set)"

    def _with_clock(self, rows: str) -> str:
        return f"SELECT * EXCLUDE (first_time), {further_attributes(self._cell)} FROM ({rows})"

    def _selected(self, rows: str) -> str:
        if spans := self._cell.submitted_in:
            inside = " OR ".join(f"first_time BETWEEN {first} AND {last}" for first, last in spans)
            rows = f"FROM ({rows}) WHERE {inside}"
        return f"FROM ({self._with_clock(rows)}) WHERE {self._cell.selection.sql}"

    def _stored(self, table: str) -> str:
        tables = self._cell.record.tables
        bucket = (0, 0) if table == "machine_events" else (self._depth, self._index)
        segments = tables[table].segments if table in tables else []
        return stored_sql(self._cell.store, table, segments, *bucket)

    def _derived(self, table: str, product: str) -> str:
        units = self._cell.derivations([table])
        finer = units[0].bucket.depth - self._depth
        if finer >= 0:
            members = units[self._index << finer : self._index + 1 << finer]
            return parquet_sql([unit.files[product] for unit in members])
        files = parquet_sql([units[self._index >> -finer].files[product]])
        return f"(FROM {files} WHERE {bucket_filter(self._depth, self._index)})"


class _LogViews(_Views):
    """Where the views of a job log differ from a trace's. They have the same columns."""

    def _timed_stretches(self) -> str:
        """A waiting job without a time of readiness is held, if the log gives such times."""
        has_ready_times = "ready_time" in self._cell.record.profile.stated
        return f"""
            SELECT * REPLACE (
                coalesce(until, if(not_ended, {AFTER_WINDOW}, NULL)) AS until,
                on_hold AND {has_ready_times} AS on_hold)
            FROM {self._derived("task_events", "stretches")}"""

    def _usage(self) -> str:
        """A log states only totals, so usage is spread evenly over each stretch."""
        return f"""
            SELECT since AS start_time, until AS end_time, job, task, machine, used_cpu AS cpu,
                used_memory AS memory, NULL::DOUBLE AS max_cpu, NULL::DOUBLE AS max_memory,
                alloc_set, alloc_job, {self._stated}, task_outcome, first_time, held_s
            FROM ({self._stretches()}) WHERE since < until AND until < {AFTER_WINDOW}"""

    _all_measurements = _usage

    def _machines_per_job(self) -> str:
        """They are unknown where several lists of nodes may overlap."""
        return f"""
            SELECT job, CASE
                WHEN count(since) = 0 THEN 0
                WHEN count(since) = 1 OR count(DISTINCT node_list) = 1
                    THEN max(nodes) FILTER (since IS NOT NULL)
                WHEN bool_and(nodes = 1) THEN nullif(count(DISTINCT node_list), 0) END AS machines
            FROM {self._derived("task_events", "stretches")} GROUP BY job"""

    def _machine_states(self) -> str:
        """Each listed node, or else one row for the whole cluster, present throughout."""
        shapes = [
            f"""SELECT unnest(range({shape.machines or 1})), {shape.cpu}::DOUBLE,
                {shape.memory}::DOUBLE, {shape.gpu}::DOUBLE""".replace("None", "NULL")
            for shape in self._cell.record.profile.shapes
        ]
        none = "SELECT 0, 0::DOUBLE AS cpu, 0::DOUBLE AS memory, 0::DOUBLE AS gpu WHERE false"
        return f"""
            SELECT row_number() OVER (ORDER BY cpu, memory, gpu) AS machine,
                0::BIGINT AS start_time, NULL::BIGINT AS end_time, true AS present,
                true AS is_first, cpu, memory, gpu
            FROM ({" UNION ALL ".join([none, *shapes])})"""

    def _as_ingested(self, table: str) -> str:
        if table == "job_records":
            return f"SELECT job_id AS job, * EXCLUDE (job, job_id) FROM {self._stored(table)}"
        if table == "task_usage":
            return self.sql("usage")
        if table == "machine_events":
            return f"""
                SELECT start_time AS time, 'ADD' AS event, machine, cpu, memory, gpu,
                    NULL::TEXT AS platform
                FROM ({self._machine_states()})"""
        if table == "job_events":
            return _as_events(self._jobs(), 'job, priority, "user", program AS logical_name')
        machine = "unnest([NULL, node_list, node_list]) AS machine"
        columns = f'job, task, priority, {machine}, cpu, memory, gpu, "user"'
        return _as_events(self.sql("attempts"), columns)


def _as_events(rows: str, columns: str) -> str:
    """The submission, the start and the end of each row, where they are known."""
    return f"""
        FROM (
            SELECT unnest([begin_time, start_time, end_time]) AS time,
                unnest(['SUBMIT', 'SCHEDULE', outcome]) AS event, {columns}
            FROM ({rows})
        )
        WHERE time IS NOT NULL"""


def views_of(cell: StoredCell, depth: int = 0, index: int = 0) -> _Views:
    return (_LogViews if isinstance(cell, LogCell) else _Views)(cell, depth, index)
