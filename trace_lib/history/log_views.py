"""Where the views of a job log differ from a trace's. They have the same columns."""

from trace_lib.formats.schema import AFTER_WINDOW
from trace_lib.history.cells import LogCell, StoredCell
from trace_lib.history.views import Views


def views_of(cell: StoredCell, depth: int = 0, index: int = 0) -> Views:
    return (_LogViews if isinstance(cell, LogCell) else Views)(cell, depth, index)


class _LogViews(Views):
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
