"""What real traces do that a first reading of their rules misses, each on paper."""

import pytest

import trace_lib as tl
from tests.shards import at, history, store_of
from trace_lib import borg

MACHINE = history("ADD@before", machine=1, cpu=1.0, memory=1.0)
pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")


def test_a_history_has_ended_unless_it_shows_life_again(tmp_path, rows):
    after = ["SUBMIT@6", "QUEUE@6", "ENABLE@6", "SCHEDULE@6", "UPDATE_PENDING@6", ""]
    events = [
        row
        for task, text in enumerate(after)
        for row in history(f"SUBMIT@0 SCHEDULE@1 EVICT@5 {text}", job=1, task=task)
    ]
    store = store_of(tmp_path, task_events=events)
    tasks = store.sql("FROM tasks ORDER BY task")
    assert rows(tasks, "outcome last_termination end_time") == [
        *[(None, "EVICT", None)] * 4,
        *[("EVICT", "EVICT", at(5))] * 2,
    ]
    assert rows(borg.task_terminations(store), "tasks not_ended") == [(2, 4)]
    assert rows(borg.task_outcomes(store), "attempts not_ended") == [(6, 4)]
    assert rows(borg.task_terminations(store, compat=True), "tasks not_ended") == [(6, 0)]


def test_a_successful_rerun_is_no_waste(tmp_path, rows):
    events = history("SCHEDULE@0 FINISH@100 SUBMIT@200 FAIL@210 SUBMIT@210 FINISH@230", job=1)
    events += history("SUBMIT@0 FINISH@90 SUBMIT@90 FINISH@100", job=2)
    store = store_of(tmp_path, task_events=events)
    columns = "measured mean_slowdown slowest_job"
    assert rows(borg.slowdown(store), columns) == [(2, (1.5 + 1) / 2, 1)]
    assert rows(borg.slowdown(store, compat=True), columns) == [(1, 10, 2)]


def test_queue_opens_a_history(tmp_path, rows):
    events = history("QUEUE@0 ENABLE@50 SCHEDULE@60 FINISH@500", job=1)
    store = store_of(tmp_path, task_events=events, job_events=events)
    assert rows(borg.slowdown(store), "censored mean_last_s") == [(0, 500)]
    assert rows(borg.arrivals(store, step="1h"), "jobs new_tasks") == [(1, 1)]
    assert rows(borg.job_outcomes(store, by="duration"), "duration_s_from") == [(300,)]


def test_requests_follow_resizes(tmp_path, rows):
    task = {"job": 1, "machine": 1, "memory": 0.1}
    events = history("SUBMIT@0 SCHEDULE@0", cpu=0.8, **task)
    events += history("UPDATE_RUNNING@1800 UPDATE_RUNNING@2000", cpu=0.2, **task)
    events += history("UPDATE_RUNNING@5400", cpu=0.4, **task) + history("FINISH@7200", job=1)
    events += history("SUBMIT@3600 SCHEDULE@3600 KILL@3600", job=2, machine=1, cpu=0.0)
    store = store_of(tmp_path, task_events=events, machine_events=MACHINE)
    hours = "requested_cpu_h requested_memory_h"
    assert rows(borg.resource_waste(store), hours)[0] == (0.4 + 0.2 + 0.2, 0.2)
    assert rows(borg.load(store, step="1h"), "requested_cpu") == [(0.5,), (0.3,)]
    reserved = borg.task_outcomes(store, by="reserved_cpu", bins=[0.2, 0.3])
    assert rows(reserved, "reserved_cpu_from kill_share") == [(0, 0), (0.2, 1)]
    binned = borg.task_outcomes(store, by="cpu_request", bins=[0.8])
    assert rows(binned, "cpu_request_from finish_share") == [(0, 0), (0.8, 1)]


def test_thousands_of_endless_waits_overflow_no_sum(tmp_path, rows):
    events = history("SUBMIT@0 KILL@5", job=2)
    events += [row for n in range(5000) for row in history("SUBMIT@0 KILL@after", job=1, task=n)]
    table = borg.time_waste(store_of(tmp_path, task_events=events))
    assert rows(table, "seconds not_ended") == [(5, 5000)]


def test_attempts_without_a_delay_are_counted(tmp_path, rows):
    texts = ["SUBMIT@0 SCHEDULE@4", "SUBMIT@0 KILL@9", "SUBMIT@before", "SUBMIT@1 SCHEDULE@after"]
    texts += ["SUBMIT@before SCHEDULE@3", "SCHEDULE@2", "UPDATE_RUNNING@1 KILL@2"]
    events = [row for task, text in enumerate(texts) for row in history(text, job=1, task=task)]
    table = borg.scheduling_delay(store_of(tmp_path, task_events=events))
    columns = "attempts still_waiting never_started not_seen_ready"
    assert rows(table, columns) == [(1, 0, 1, 4), (1, 1, 1, 4)]


@pytest.mark.parametrize(
    ("row", "used"),
    [
        ({"cpu": 0.1}, [0.1]),  # it repeats another
        ({"start_time": at(1), "cpu": 30.0}, [0.1]),  # it is above the largest machine
        ({"start_time": at(3600)}, [0.1]),  # it covers no time
        ({"task": 5, "cpu": 0.2}, [0.1, 0.2]),  # it matches no task
    ],
)
def test_a_faulty_usage_row(tmp_path, row, used):
    sound = {"start_time": at(0), "end_time": at(3600), "job": 1, "machine": 1, "cpu": 0.1}
    events = history("SUBMIT@0 SCHEDULE@0 FINISH@3600", job=1, machine=1, cpu=0.5)
    store = store_of(tmp_path, task_events=events, task_usage=[sound, sound | row])
    assert list(borg.resource_waste(store)["used_cpu_h"]) == pytest.approx(used)


def test_arrivals_work_from_job_events_alone(tmp_path, rows):
    store = store_of(tmp_path, job_events=history("SUBMIT@0 FAIL@3600", job=1, user="ann"))
    assert rows(borg.arrivals(store, step="1h"), "jobs jobs_per_h new_tasks") == [(1, 1, None)]
    assert rows(borg.totals(store), "jobs users tasks cpu_h") == [(1, 1, None, None)]


def test_a_2011_job_takes_its_first_tasks_priority_and_a_task_its_own_user(tmp_path, rows):
    lines = {
        "task_events": [f"{at(0)},,1,0,,0,bob,1,9,,,,", f"{at(0)},,1,1,,0,,,2,,,,"],
        "job_events": [f"{at(0)},,1,0,ann,3,name,program"],
    }
    for table, text in lines.items():
        (tmp_path / "trace" / table).mkdir(parents=True)
        (tmp_path / "trace" / table / "part-00000-of-00001.csv").write_text("\n".join(text) + "\n")
    store = tl.ingest(tmp_path / "trace", tmp_path / "store")
    columns = "user program scheduling_class priority hour_of_day weekday"
    assert rows(store.sql("FROM jobs"), columns) == [("ann", "program", 3, 9, 19, 6)]
    assert rows(store.sql("FROM attempts ORDER BY task"), columns) == [
        ("bob", "program", 1, 9, 19, 6),
        ("ann", "program", 3, 2, 19, 6),
    ]


def test_the_crash_loop_of_seven_hours_is_named(real_store):
    store = real_store("seven-hours")
    for compat, outcome in [(False, ""), (True, "FAIL")]:
        table = borg.resource_waste(store, compat=compat).fillna({"outcome": ""})
        row = table.set_index("outcome").loc[outcome]
        assert (row["largest_job"], row["largest_job_share"] > 0.5) == (6336594489, True)


@pytest.fixture(scope="module")
def excerpt(tmp_path_factory):
    """It opens at hour 2. Job 1 is submitted in it, job 2 was running, and job 3 was waiting."""
    events = history("SUBMIT@7200 SCHEDULE@7210 FINISH@10810", job=1, cpu=1.0)
    events += history("FAIL@7299 SUBMIT@7300 SCHEDULE@7330 KILL@10930", job=2, cpu=0.5)
    events += history("SCHEDULE@7400 FINISH@11000", job=3, cpu=0.25)
    return store_of(tmp_path_factory.mktemp("excerpt"), task_events=events, job_events=events)


@pytest.mark.parametrize("view", ["jobs", "tasks", "attempts", "requests", "job_attempts"])
def test_what_began_before_an_excerpt_has_no_time_of_day(excerpt, rows, view):
    found = excerpt.sql(f"SELECT DISTINCT job, begin_h, hour_of_day FROM {view} ORDER BY job")
    assert rows(found, "job begin_h hour_of_day") == [(1, 2, 2), (2, None, None), (3, None, None)]


def test_a_wait_that_began_before_an_excerpt_is_unknown(excerpt, rows):
    started = excerpt.sql("FROM attempts WHERE start_time IS NOT NULL ORDER BY job")
    assert rows(started, "wait_s") == [(10,), (30,), (None,)]


def test_hours_say_how_many_starts_an_excerpt_misses(excerpt, rows):
    assert rows(borg.totals(excerpt), "cpu_h") == [(1.75,)]
    tables = [table(excerpt) for table in (borg.totals, borg.time_waste, borg.resource_waste)]
    for table in [*tables, borg.job_usage(excerpt, by="requested")]:
        assert [*table.attrs["left_out"].values()] == [{"running times with no start seen": 1}]
    assert not borg.totals(excerpt, where="job != 2").attrs["left_out"]
