"""Each table on a trace small enough to check on paper."""

import math

import pytest

from tests.shards import at, history, store_of
from trace_lib import borg

H = 3600
INF = math.inf


def usage(start, end, **columns):
    return {"start_time": at(start), "end_time": at(end), **columns}


def machine(text, number, cpu=None, memory=None):
    return history(text, machine=number, cpu=cpu, memory=memory)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Two and a half hours of one cell, with a case for every edge."""
    free = {"job": 1, "priority": 0, "cpu": 0.1, "memory": 0.05, "machine": 1}
    service = {"job": 2, "priority": 200, "cpu": 0.2, "memory": 0.1, "machine": 1}
    tenant = {"job": 4, "priority": 200, "cpu": 0.1, "memory": 0.1, "machine": 1, "alloc_job": 3}
    alloc = {"job": 3, "priority": 200, "cpu": 0.2, "memory": 0.2, "machine": 1, "alloc_set": 1}
    batch = {"job": 5, "priority": 105, "cpu": 0.4, "memory": 0.2}
    return store_of(
        tmp_path_factory.mktemp("paper"),
        task_events=[
            *history("SUBMIT@0 SCHEDULE@900 EVICT@1800", task=0, **free),
            *history("SUBMIT@1810 SCHEDULE@2700 FINISH@4500", task=0, **free),
            *history("SUBMIT@100 KILL@400", task=1, **free),
            # Evicted once, then running until the trace ends.
            *history("SUBMIT@before SCHEDULE@before EVICT@3600 SUBMIT@3600", **service),
            *history("SCHEDULE@5400", **service),
            *history("SUBMIT@before SCHEDULE@before", **alloc),
            *history("SUBMIT@1700 SCHEDULE@1800 FAIL@3600", **tenant),
            *history("SUBMIT@3600 QUEUE@3600 ENABLE@7000 SCHEDULE@7200", machine=2, **batch),
            *history("FINISH@after", machine=2, **batch),
            *history("SUBMIT@7200 SCHEDULE@7200 KILL@9000", task=1, machine=-1, **batch),
            *history("UPDATE_RUNNING@50 LOST@80", job=6),
        ],
        job_events=[
            *history("SUBMIT@0 FINISH@4500", job=1),
            *history("SUBMIT@before", job=2),
            *history("SUBMIT@10 FINISH@20", job=3, alloc_set=1),
            *history("SUBMIT@1700 FAIL@3600", job=4, parent=1),
            *history("SUBMIT@3600 FINISH@after", job=5),
            *history("SUBMIT@8000 KILL@8005", job=7, parent=1),
        ],
        machine_events=[
            *machine("ADD@before", 1, 0.5, 0.5),
            *machine("UPDATE@3600", 1, 1.0, 0.5),
            *machine("ADD@1800", 2),
            *machine("UPDATE@8000 REMOVE@8100 ADD@100000", 2, 1.0, 0.5),
            *machine("ADD@before", 3),
        ],
        task_usage=[
            usage(0, 3600, job=2, machine=1, cpu=0.1, memory=0.1),
            usage(5400, 9000, job=2, machine=1, cpu=0.05, memory=0.1),
            usage(900, 1800, job=1, machine=1, cpu=0.08, memory=0.04),
            usage(2700, 4500, job=1, machine=1, cpu=0.08, memory=0.04),
            usage(1800, 3600, job=4, machine=1, cpu=0.1, memory=0.02, alloc_job=3),
            usage(1800, 3600, job=3, machine=1, cpu=0.1, memory=0.02, alloc_set=1),
        ],
    )


def test_machines(store, rows):
    assert rows(borg.machines(store), "cpu memory machines events") == [
        (1, 0.5, 2, 3),
        (None, None, 1, 2),
        (0.5, 0.5, 0, 1),
    ]


def test_time_waste(store, rows):
    assert rows(borg.time_waste(store), "outcome phase seconds") == [
        ("FAIL", "queued", 100),
        ("FAIL", "running", 1800),
        ("FINISH", "queued", 900 + 890),
        ("FINISH", "resubmitting", 10),
        ("FINISH", "running", 900 + 1800),
        ("KILL", "queued", 300),
        ("KILL", "running", 1800),
        ("LOST", "unknown", 30),
        (None, "running", 3600),
    ]
    assert set(borg.time_waste(store)["not_ended"]) == {2}
    thesis = borg.time_waste(store, compat=True)
    assert rows(thesis, "outcome phase seconds")[0] == ("EVICT", "running", 3600)


def test_resource_waste(store, rows):
    assert rows(borg.resource_waste(store), "outcome requested_cpu_h used_cpu_h") == [
        ("FAIL", 0.05, 0.05),
        ("FINISH", 0.275, 0.06),
        ("KILL", 0.2, 0),
        (None, 0.4, 0.15),
    ]
    thesis = rows(borg.resource_waste(store, compat=True), "outcome requested_cpu_h used_cpu_h")
    assert (thesis[0], thesis[-1]) == (("EVICT", 0.2, 0.1), (None, 0.2, 0.05))


def test_task_terminations(store, rows):
    table = borg.task_terminations(store).query("outcome == 'FINISH'")
    columns = "tasks mean_terminations p95_terminations mean_evict jobs largest_job_share"
    assert rows(table, columns) == [(2, 1.5, 2, 0.5, 2, 0.666666667)]


def test_job_terminations(store, rows):
    columns = "outcome jobs mean_tasks p95_tasks mean_terminations mean_evict mean_kill"
    assert rows(borg.job_terminations(store), columns) == [
        ("FAIL", 1, 1, 1, 1, 0, 0),
        ("FINISH", 2, 2, 2, 2.5, 0.5, 1),
    ]


def test_success_probability(store, rows):
    table = borg.success_probability(store).query("event == 'EVICT'")
    columns = "count tasks success_share jobs not_ended"
    assert rows(table, columns) == [(0, 5, 0.2, 4, 0), (1, 1, 1, 1, 1)]
    thesis = borg.success_probability(store, compat=True).query("event == 'EVICT'")
    assert rows(thesis, columns) == [(0, 5, 0.2, 4, 0), (1, 2, 0.5, 2, 0)]


def test_a_bin_holds_its_lower_edge_and_unknown_values_come_last(store, rows):
    table = borg.task_outcomes(store, by="running_time", bins=[1800])
    columns = "running_time_s_from running_time_s_to attempts evict_share jobs"
    assert rows(table, columns) == [
        (0, 1800, 1, 1, 1),
        (1800, INF, 3, 0, 3),
        (None, None, 4, 0.25, 4),
    ]


@pytest.mark.parametrize(
    ("by", "levels"),
    [
        # Starts at 900, 1800 and 2700 on machine 1, and at 7200 on machine 2.
        ("concurrency", {0: 1, 1: 2, 2: 1}),
        # The alloc counts and its tenant does not. Machine 2's capacity is only stated later.
        ("reserved_cpu", {0: 1, 0.8: 3}),
        ("reserved_memory", {0: 1, 0.6: 3}),
        # Just before 1800 the attempt evicted then still counts, and the alloc's row never does.
        ("used_cpu", {0: 1, 0.2: 1, 0.36: 1, 0.4: 1}),
    ],
)
def test_what_attempts_find_on_their_machine(store, rows, by, levels):
    edges = [edge for level in levels for edge in (level, level + 1e-6)]
    table = borg.task_outcomes(store, by=by, bins=edges)
    assert rows(table, f"{by}_from attempts") == [*levels.items(), (None, 4)]


@pytest.mark.parametrize(
    ("by", "bins", "column", "expected"),
    [
        ("size", [1, 2], "tasks_from", [(1, 1, 0), (2, 2, 1), (None, 1, 0)]),
        ("duration", [60], "duration_s_from", [(0, 1, 0), (60, 2, 0.5), (None, 1, 1)]),
        ("locality", [0.5, 1], "locality_from", [(0.5, 2, 1), (1, 1, 0), (None, 1, 0)]),
        ("parent", None, "has_parent", [(False, 2, 1), (True, 2, 0)]),
    ],
)
def test_job_outcomes(store, rows, by, bins, column, expected):
    table = borg.job_outcomes(store, by=by, bins=bins)
    assert rows(table, f"{column} jobs finish_share") == expected


def test_load(store, rows):
    table = borg.load(store, step="1h")
    busy = table[table["requested_cpu"] > 0]
    assert rows(busy, "hour tier observed_s requested_cpu used_cpu capacity_cpu") == [
        (0, "free", H, 0.05, 0.04, 1),
        (0, "production", H, 0.4, 0.15, 1),
        (1, "free", H, 0.025, 0.02, 2),
        (1, "production", H, 0.3, 0.025, 2),
        (2, "batch", H / 2, 0.4, 0, 1.5),
        (2, "production", H / 2, 0.4, 0.05, 1.5),
    ]
    assert rows(busy, "requested_cpu_share")[3] == (0.15,)


def test_arrivals(store, rows):
    assert rows(
        borg.arrivals(store, step="1h"), "hour jobs new_tasks resubmissions new_tasks_per_h"
    ) == [
        (0, 2, 3, 1, 3),
        (1, 1, 1, 1, 1),
        (2, 1, 1, 0, 2),
    ]


def test_scheduling_delay(store, rows):
    table = borg.scheduling_delay(store, bins=[200])
    columns = "tier delay_s_from attempts cumulative_share overall_median_s overall_p95_s"
    assert rows(table, columns) == [
        ("free", 200, 2, 1, 890, 900),
        ("batch", 0, 1, 0.5, 0, 200),
        ("batch", 200, 1, 1, 0, 200),
        ("production", 0, 1, 0.5, 100, 1800),
        ("production", 200, 1, 1, 100, 1800),
    ]


def test_job_usage(store, rows):
    table = borg.job_usage(store, bins=[0.06, 0.1, 1]).query("resource == 'cpu'")
    assert rows(table, "hours jobs_at_least") == [(0, 3), (0.06, 2), (0.1, 1)]
    first = table.iloc[0]
    assert first["overall_top_1pct_share"] == pytest.approx(0.15 / 0.26)
    assert first["overall_squared_cv"] == pytest.approx(3 * 0.0286 / 0.26**2 - 1)


def test_a_restart_at_one_instant_keeps_the_machine(tmp_path, rows):
    store = store_of(
        tmp_path,
        task_events=history("SUBMIT@0 SCHEDULE@0 FINISH@3600", job=1, cpu=0.5, memory=0.5),
        machine_events=[
            *machine("ADD@before ADD@900 REMOVE@900", 1, 1.0, 1.0),
            *machine("ADD@900 REMOVE@900", 2, 1.0, 1.0),
        ],
    )
    table = borg.load(store, step="1h")
    assert rows(table, "hour tier requested_cpu_share used_cpu") == [(0, None, 0.5, None)]
