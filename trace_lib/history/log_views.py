"""The views of a job log, which have the columns of a Borg cell's."""

from trace_lib.formats.schema import AFTER_WINDOW, CONTINUED
from trace_lib.history.cells import StoredCell
from trace_lib.history.log_histories import COUNTS, plain_sql
from trace_lib.history.views import Views
from trace_lib.store.database import identifier

_OPENING = "'SUBMIT' AS first_event"
_NO_MACHINE = "NULL::BIGINT AS machine, NULL::BIGINT AS alloc_job"
# A job of several tasks has the first of these that any of them has.
WORST_FIRST = ["FAIL", "KILL", "EVICT", "LOST", "FINISH"]


def views_of(cell: StoredCell, depth: int = 0, index: int = 0) -> Views:
    return (LogViews if cell.record.profile.is_log else Views)(cell, depth, index)


class LogViews(Views):
    def sql(self, view: str) -> str:
        if view == "job_records":
            return f"SELECT job_id AS job, * EXCLUDE (job, job_id) FROM {self._stored(view)}"
        form, _, base = view.rpartition("_")
        if base not in ("tasks", "attempts", "requests", "usage") or view == "task_usage":
            return str(getattr(self, f"_{view}")())
        rows = getattr(self, f"_{base}")() + " LIMIT 0" * ("alloc" in form)
        if form.startswith("job"):
            of_job = f"{', '.join(self._attributes)}, first_time"
            rows = f"""
                FROM (SELECT * EXCLUDE ({of_job}) FROM ({rows}))
                JOIN (SELECT job, {of_job} FROM ({self._all_jobs()})) USING (job)"""
        rows = self._with_clock(rows)
        return rows if form.startswith("all") else self._selected(rows)

    def _with_clock(self, rows: str) -> str:
        return super()._with_clock(f"SELECT *, NULL::INTEGER AS scheduling_class FROM ({rows})")

    @property
    def _attributes(self) -> list[str]:
        names = ("user", "program", "priority", *self._cell.record.profile.attributes)
        return list(map(identifier, names))

    def _product(self, name: str) -> str:
        """The rows of `log_products`, for all jobs and with the cell's attributes."""
        record = self._cell.record
        stored = {name for part in record.tables["job_records"].segments for name in part.further}
        known = set(record.profile.attributes)
        # A column that holds nothing is no attribute, and a replaced export can leave one behind.
        empty = ", ".join(map(identifier, sorted(stored - known)))
        absent = "".join(f", NULL::TEXT AS {identifier(name)}" for name in sorted(known - stored))
        derived_jobs = self._derived("job_records", "derived_jobs")
        plain = f"""(
            SELECT * {absent} FROM {self._stored("job_records")}
            ANTI JOIN {derived_jobs} USING (job))"""
        return f"""(
            {plain_sql(name, plain, self._attributes)}
            UNION ALL BY NAME
            SELECT * {f"EXCLUDE ({empty})" if empty else ""}
            FROM {self._derived("job_records", name)})"""

    def _tasks(self) -> str:
        return self._as_histories(self._product("histories"))

    def _as_histories(self, rows: str) -> str:
        whole = "begin_time AS run_begin_time, total_response_us AS run_response_us, "
        return f"""
            SELECT * EXCLUDE (ended) REPLACE (
                    {whole * self._cell.compat} if({self._has_ended}, end_time, NULL) AS end_time),
                if({self._has_ended}, last_termination, NULL) AS outcome, {_OPENING},
                'SUBMIT' AS run_first_event, begin_time AS first_time
            FROM {rows}"""

    def _stretches(self) -> str:
        return f"""
            SELECT * EXCLUDE (last_termination, ended) REPLACE (
                    nullif(outcome, '{CONTINUED}') AS outcome,
                    coalesce(until, if(not_ended, {AFTER_WINDOW}, since)) AS until),
                if({self._has_ended}, last_termination, NULL) AS task_outcome,
                {_OPENING}, {_NO_MACHINE}
            FROM {self._product("stretches")}"""

    def _attempts(self) -> str:
        own = "stretch, since, until, used_cpu, used_memory"
        return f"SELECT * EXCLUDE ({own}) FROM ({self._stretches()}) WHERE stretch = 0"

    def _requests(self) -> str:
        own = "stretch, used_cpu, used_memory"
        return f"SELECT * EXCLUDE ({own}) FROM ({self._stretches()}) WHERE since IS NOT NULL"

    def _usage(self) -> str:
        """A log states only totals, so usage is spread evenly over each stretch."""
        return f"""
            SELECT since AS start_time, until AS end_time, job, task, machine, used_cpu AS cpu,
                used_memory AS memory, NULL::DOUBLE AS max_cpu, NULL::DOUBLE AS max_memory,
                alloc_job, {", ".join(self._attributes)}, task_outcome, first_time
            FROM ({self._stretches()})
            WHERE since < until AND until < {AFTER_WINDOW}
                AND coalesce(used_cpu, used_memory) >= 0"""

    def _task_usage(self) -> str:
        return self.sql("usage")

    def _usage_faults(self) -> str:
        names = ("impossible", "untimed", "unmatched", "last", "repeated")
        return f"SELECT {', '.join(f'0::BIGINT AS {name}' for name in names)}"

    def _all_jobs(self) -> str:
        """A job has ended once all its tasks have. It has the attributes of the first."""
        first = (f"arg_min({name}, task) AS {name}" for name in self._attributes)
        span = "if(count(total_response_us) = count(*), max(end_time) - min(begin_time), NULL)"
        responses = (f"{span} AS {kind}_response_us" for kind in ("last", "total", "run"))
        return self._as_histories(f"""(
            SELECT job, {", ".join(first)},
                NULL::BIGINT AS parent, bool_and(ended) AS ended,
                {WORST_FIRST}[min(list_position({WORST_FIRST}, last_termination))]
                    AS last_termination,
                min(begin_time) AS begin_time, min(start_time) AS start_time,
                max(end_time) AS end_time, min(begin_time) AS run_begin_time,
                {", ".join(responses)},
                {", ".join(f"sum({name})::BIGINT AS {name}" for name in COUNTS)}
            FROM {self._product("histories")} GROUP BY job)""")

    def _jobs(self) -> str:
        return self._selected(self._with_clock(self._all_jobs()))

    def _job_sizes(self) -> str:
        """The machines are unknown where several lists of nodes may overlap."""
        sizes = f"""
            SELECT job, count(DISTINCT task) AS tasks, CASE
                WHEN count(since) = 0 THEN 0
                WHEN count(since) = 1 OR count(DISTINCT node_list) = 1
                    THEN max(nodes) FILTER (since IS NOT NULL)
                WHEN bool_and(nodes = 1) THEN nullif(count(DISTINCT node_list), 0) END AS machines
            FROM {self._product("stretches")} GROUP BY job"""
        if self._cell.selection:
            return f"FROM ({sizes}) SEMI JOIN ({self._jobs()}) USING (job)"
        return sizes

    def _task_events(self) -> str:
        machine = "unnest([NULL, node_list, node_list]) AS machine"
        columns = f'job, task, priority, {machine}, cpu, memory, gpu, "user"'
        return _as_events(self.sql("attempts"), columns)

    def _job_events(self) -> str:
        return _as_events(self._jobs(), 'job, priority, "user", program AS logical_name')

    def _machine_states(self) -> str:
        """Each listed node, or else one row for the whole cluster, present throughout."""

        def amount(value: float | None) -> str:
            return f"{'NULL' if value is None else value}::DOUBLE"

        shapes = self._cell.record.profile.shapes
        rows = [
            f"({s.machines or 1}, {amount(s.cpu)}, {amount(s.memory)}, {amount(s.gpu)})"
            for s in shapes
        ]
        return f"""
            SELECT row_number() OVER (ORDER BY cpu, memory, gpu) AS machine,
                0::BIGINT AS start_time, NULL::BIGINT AS end_time, true AS present,
                true AS is_first, cpu, memory, gpu
            FROM (
                SELECT unnest(range(machines)), cpu, memory, gpu
                FROM (VALUES {", ".join(rows) or f"(0, {', '.join([amount(None)] * 3)})"})
                    AS shapes(machines, cpu, memory, gpu)
            )"""

    def _machine_events(self) -> str:
        return f"""
            SELECT start_time AS time, 'ADD' AS event, machine, cpu, memory, gpu,
                NULL::TEXT AS platform
            FROM ({self._machine_states()})"""


def _as_events(rows: str, columns: str) -> str:
    """The submission, the start and the end of each row, where they are known."""
    return f"""
        FROM (
            SELECT unnest([begin_time, start_time, end_time]) AS time,
                unnest(['SUBMIT', 'SCHEDULE', outcome]) AS event, {columns}
            FROM ({rows})
        )
        WHERE time IS NOT NULL"""
