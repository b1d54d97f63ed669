"""The named views that SQL sees of a cell, or of one bucket of it. docs/tables.md lists them."""

import re
from collections.abc import Iterable

from trace_lib.formats.schema import AFTER_WINDOW, COLUMNS, SECOND
from trace_lib.history import derived
from trace_lib.history.cells import StoredCell
from trace_lib.history.clock import clock_sql
from trace_lib.history.machine_states import MACHINE_STATES
from trace_lib.history.selection import ATTRIBUTES
from trace_lib.store.buckets import bucket_filter
from trace_lib.store.database import Connection, identifier
from trace_lib.store.relations import parquet_sql, stored_sql

# Each of these views has two more forms. With `all_` in front it ignores the selection. With `job_`
# in front its rows have their job's attributes, and are selected by those.
_TASK_VIEWS = {
    "tasks": "task_events",
    "attempts": "task_events",
    "requests": "task_events",
    "alloc_attempts": "task_events",
    "alloc_requests": "task_events",
    "usage": "task_usage",
}
# The stored table that each view cannot do without.
SOURCE_OF_VIEW = {
    **{table: table for table in COLUMNS},
    "jobs": "job_events",
    "job_sizes": "task_events",
    "machine_states": "machine_events",
    "usage_faults": "task_usage",
    **{form + view: table for form in ("", "all_", "job_") for view, table in _TASK_VIEWS.items()},
}
MAIN_VIEWS = ", ".join(["jobs", "job_sizes", *_TASK_VIEWS, "machine_states", *COLUMNS])
OPENS = "first_event IN ('SUBMIT', 'QUEUE')"
# The other rows of `attempts` hold only stray updates of a task that has ended.
IS_ATTEMPT = "outcome IS NOT NULL OR not_ended"
# Texts and comments match without a token.
_TOKEN = re.compile(r"""'[^']*'|--.*|/\*[\s\S]*?\*/|("[^"]*"|\w+|[,;()\[\]])""")
_OTHER_CLAUSES = {"select", "where", "group", "having", "window", "qualify", "order", ";"}
_EVENT_TABLES = ("task_events", "job_events")
_INHERITED = ("priority", "scheduling_class", '"user"')
_IS_TIMED = f"(start_time < end_time AND end_time < {AFTER_WINDOW})"
# Amounts are fractions of the largest machine, so none can be above 1.
_IS_IMPOSSIBLE = "coalesce(greatest(cpu, memory) > 1, false)"
_RUN = ("run_first_event", "run_begin_time", "run_response_us")


def views_read_by(sql: str) -> list[str]:
    """The views that a query's FROM clauses name. A column or a text of that name is none."""
    tokens = [token.strip('"') for token in _TOKEN.findall(sql.lower()) if token]
    names, in_from = [], [False]  # at each depth of brackets
    for before, token, after in zip(["", *tokens], tokens, tokens[1:], strict=False):
        if token in ("(", "["):
            in_from.append(False)
        elif token in (")", "]"):
            in_from = in_from[:-1] or [False]
        elif token in _OTHER_CLAUSES:
            in_from[-1] = False
        elif (
            token == "join"
            or (token == "," and in_from[-1])
            or (token == "from" and before != "distinct")
        ):
            in_from[-1] = True
            names.append(after)
    return [name for name in dict.fromkeys(names) if name in SOURCE_OF_VIEW]


def tables_behind(views: Iterable[str]) -> list[str]:
    """The stored tables that views read. Tasks and jobs take attributes from each other."""
    sources = {SOURCE_OF_VIEW[view] for view in views}
    if sources - {"machine_events"}:
        sources.update(_EVENT_TABLES)
    return [table for table in COLUMNS if table in sources]


def create_views(connection: Connection, queries: dict[str, str]) -> None:
    # Where a query has no column of this name, DuckDB would answer with the name of its own user.
    connection.execute("""CREATE MACRO "user"() AS error('These rows have no user column.')""")
    for view, query in queries.items():
        connection.execute(f"CREATE VIEW {view} AS {query}")


class Views:
    """The SQL of each view over one bucket of a cell. Depth 0 is the whole cell."""

    def __init__(self, cell: StoredCell, depth: int = 0, index: int = 0) -> None:
        self._cell, self._depth, self._index = cell, depth, index

    def sql(self, view: str) -> str:
        if view in COLUMNS:
            return self._as_ingested(view)
        if view in ("jobs", "job_sizes", "machine_states", "usage_faults"):
            return str(getattr(self, f"_{view}")())
        form, base = ("", view) if view in _TASK_VIEWS else view.split("_", 1)
        rows = getattr(self, f"_{base.removeprefix('alloc_')}")()
        rows = f"SELECT * EXCLUDE (alloc_set) FROM ({rows}) WHERE alloc_set = {'alloc' in base}"
        if form == "job":
            return self._selected(self._with_job_attributes(rows, replacing=True))
        rows = self._with_task_attributes(rows)
        return rows if form == "all" else self._selected(rows)

    # The rows of each view. They have `alloc_set`, what their own events state of the inherited
    # attributes, and `first_time`, which is when their history began.

    def _tasks(self) -> str:
        return self._histories("task_events")

    def _histories(self, table: str) -> str:
        last_run = (
            "first_event AS run_first_event, begin_time AS run_begin_time, "
            "total_response_us AS run_response_us"
            if self._cell.compat
            else ", ".join(_RUN)
        )
        return f"""
            SELECT * EXCLUDE (ended, {", ".join(_RUN)})
                    REPLACE (if({self._has_ended}, end_time, NULL) AS end_time),
                if({self._has_ended}, last_termination, NULL) AS outcome, {last_run},
                {self._first_time} AS first_time
            FROM {self._derived(table, "histories")}"""

    @property
    def _first_time(self) -> str:
        """In an excerpt, a history that is first seen after its opening began before the window."""
        return "begin_time" if self._cell.has_start else f"if({OPENS}, begin_time, 0)"

    def _attempts(self) -> str:
        rows = self._derived("task_events", "attempts")
        return self._as_attempts(f"(SELECT * EXCLUDE (resize_time) FROM {rows})")

    def _requests(self) -> str:
        first, later = (self._derived("task_events", name) for name in ("attempts", "resizes"))
        return self._as_attempts(f"""(
            SELECT * EXCLUDE (resize_time), coalesce(resize_time, end_time, {AFTER_WINDOW}) AS until
            FROM (
                SELECT *, start_time AS since FROM {first} WHERE start_time IS NOT NULL
                UNION ALL BY NAME FROM {later}
            )
            WHERE resize_time IS DISTINCT FROM since)""")

    def _as_attempts(self, rows: str) -> str:
        def seconds(since: str, until: str) -> str:
            seen = f"{since} > 0 AND {until} < {AFTER_WINDOW}"
            return f"if({seen}, ({until} - {since}) / {SECOND}, NULL)"

        if not self._cell.has_start:
            rows = f"""(
                SELECT * EXCLUDE (task_begin_time), tasks.task_begin_time FROM {rows} JOIN (
                    SELECT job, task, alloc_set, {self._first_time} AS task_begin_time
                    FROM {self._derived("task_events", "histories")}
                ) AS tasks USING (job, task, alloc_set))"""
        return f"""
            SELECT * EXCLUDE (last_termination, ended, task_begin_time),
                if({self._has_ended}, last_termination, NULL) AS task_outcome,
                outcome AS state, outcome IS NULL AND NOT ended AS not_ended, NULL::DOUBLE AS gpu,
                {seconds("if(attempt = 0, task_begin_time, begin_time)", "start_time")} AS wait_s,
                {seconds("start_time", "end_time")} AS running_s, task_begin_time AS first_time
            FROM {rows}"""

    @property
    def _has_ended(self) -> str:
        return "last_termination IS NOT NULL" if self._cell.compat else "ended"

    def _usage(self) -> str:
        """Each measurement once, with its task's outcome. An alloc's rows repeat its tasks'."""
        key = derived.USAGE_KEY
        same = " AND ".join(f"stored.{name} IS NOT DISTINCT FROM repeats.{name}" for name in key)
        repeats = self._derived("task_usage", "repeats")
        return self._with_tasks(f"""(
            FROM (
                FROM {self._stored("task_usage")} AS stored ANTI JOIN {repeats} AS repeats ON {same}
                UNION ALL BY NAME SELECT * EXCLUDE (copies) FROM {repeats}
            )
            WHERE {_IS_TIMED} AND NOT {_IS_IMPOSSIBLE})""")

    def _usage_faults(self) -> str:
        """One row that counts the usage rows which are not what they should be."""
        return f"""
            SELECT count_if({_IS_IMPOSSIBLE})::BIGINT AS impossible,
                count_if(NOT {_IS_TIMED})::BIGINT AS untimed,
                count_if(first_time IS NULL)::BIGINT AS unmatched,
                max(end_time) FILTER ({_IS_TIMED}) AS last,
                (SELECT sum(copies - 1) FROM {self._derived("task_usage", "repeats")}
                    WHERE NOT alloc_set)::BIGINT AS repeated
            FROM ({self._with_tasks(self._stored("task_usage"))}) WHERE NOT alloc_set"""

    def _with_tasks(self, usage: str) -> str:
        return f"""
            FROM {usage} LEFT JOIN (
                SELECT job, task, alloc_set, {", ".join(_INHERITED)}, first_time,
                    outcome AS task_outcome
                FROM ({self._tasks()})
            ) USING (job, task, alloc_set)"""

    def _jobs(self) -> str:
        rows = f"""
            SELECT * EXCLUDE (task, alloc_set, program) FROM ({self._histories("job_events")})
            WHERE NOT alloc_set"""
        return self._selected(self._with_job_attributes(rows, replacing=True))

    def _job_sizes(self) -> str:
        sizes = f"""
            SELECT job, tasks, coalesce(machines, 0) AS machines
            FROM (
                SELECT job, count(*) AS tasks FROM ({self._tasks()})
                WHERE NOT alloc_set GROUP BY job
            )
            LEFT JOIN (
                SELECT job, count(DISTINCT machine) AS machines
                FROM (
                    SELECT job, max(machine) AS machine FROM {self._stored("task_events")}
                    WHERE event = 'SCHEDULE' AND NOT alloc_set GROUP BY job, task, time
                )
                WHERE machine > 0 GROUP BY job
            ) USING (job)"""
        rows = self._selected(self._with_job_attributes(sizes)) if self._cell.selection else sizes
        return f"SELECT job, tasks, machines FROM ({rows})"

    def _machine_states(self) -> str:
        return MACHINE_STATES.format(events=self._stored("machine_events"))

    def _as_ingested(self, table: str) -> str:
        rows = self._stored(table)
        if table == "machine_events" or not self._cell.selection:
            return f"FROM {rows}"
        if table == "job_events":
            jobs = self._selected(self._with_clock(self._job_attributes()))
            return f"FROM {rows} SEMI JOIN ({jobs}) USING (job)"
        with_tasks = self._with_tasks(f"(SELECT DISTINCT job, task, alloc_set FROM {rows})")
        tasks = self._selected(self._with_task_attributes(with_tasks))
        return f"FROM {rows} SEMI JOIN ({tasks}) USING (job, task, alloc_set)"

    # Attributes, and the selection by them.

    def _with_task_attributes(self, rows: str) -> str:
        """A task has what its own events state, or else what its job's do."""
        own_first = (f"coalesce(own.{name}, jobs.{name}) AS {name}" for name in _INHERITED)
        return self._with_clock(f"""
            SELECT own.* REPLACE ({", ".join(own_first)}), jobs.program
            FROM ({rows}) AS own LEFT JOIN ({self._stated_by_jobs()}) AS jobs USING (job)""")

    def _with_job_attributes(self, rows: str, replacing: bool = False) -> str:
        own = f"EXCLUDE ({', '.join(_INHERITED)}, first_time)" if replacing else ""
        return self._with_clock(f"""
            FROM (SELECT * {own} FROM ({rows})) LEFT JOIN ({self._job_attributes()}) USING (job)""")

    def _job_attributes(self) -> str:
        """A job has what its own events state, or else what its first task's do."""
        own_first = (f"coalesce(jobs.{name}, tasks.{name}) AS {name}" for name in _INHERITED)
        of_first_task = (f"arg_min({name}, task) AS {name}" for name in _INHERITED)
        return f"""
            SELECT job, program, {", ".join(own_first)},
                coalesce(jobs.first_time, tasks.first_time) AS first_time
            FROM ({self._stated_by_jobs()}) AS jobs
            FULL JOIN (
                SELECT job, min({self._first_time}) AS first_time, {", ".join(of_first_task)}
                FROM {self._derived("task_events", "histories")} GROUP BY job
            ) AS tasks USING (job)"""

    def _stated_by_jobs(self) -> str:
        # Grouped, since a damaged trace can give one id to both a job and an alloc set.
        stated = (f"min({name}) AS {name}" for name in (*_INHERITED, "program"))
        rows = self._derived("job_events", "histories")
        return f"""
            SELECT job, {", ".join(stated)}, min({self._first_time}) AS first_time
            FROM {rows} GROUP BY job"""

    def _with_clock(self, rows: str) -> str:
        """Add the attributes that follow from others, and those that only other cells have."""
        record = self._cell.record
        known = (*ATTRIBUTES, *record.profile.attributes)
        foreign = [name for name in self._cell.attributes if name not in known]
        return f"""
            SELECT * EXCLUDE (first_time), {record.profile.tier_sql()} AS tier,
                {clock_sql(record, "first_time")}
                {"".join(f", NULL::TEXT AS {identifier(name)}" for name in foreign)}
            FROM ({rows})"""

    def _selected(self, rows: str) -> str:
        return f"FROM ({rows}) WHERE {self._cell.selection.sql}" if self._cell.selection else rows

    # The files.

    def _stored(self, table: str) -> str:
        tables = self._cell.record.tables
        bucket = (0, 0) if table == "machine_events" else (self._depth, self._index)
        segments = tables[table].segments if table in tables else []
        return stored_sql(self._cell.store, table, segments, *bucket)

    def _derived(self, table: str, product: str) -> str:
        units = self._cell.derivations[table]
        finer = units[0].depth - self._depth
        if finer >= 0:
            members = units[self._index << finer : self._index + 1 << finer]
            return parquet_sql([unit.files[product] for unit in members])
        files = parquet_sql([units[self._index >> -finer].files[product]])
        return f"(FROM {files} WHERE {bucket_filter(self._depth, self._index)})"
