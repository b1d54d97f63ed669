"""A number is right, empty or refused: each kind of gap in a cell, on paper."""

import random

import pandas as pd
import pytest

import trace_lib as tl
from tests.logs.exports import export, row
from tests.shards import at, history, store_of, write_2019
from trace_lib import borg

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")
RETRIED = "SUBMIT@0 SCHEDULE@0 EVICT@10 SUBMIT@10 SCHEDULE@10 FINISH@20"
DAY = 86400


def texts(table):
    return [caveat.text for caveat in table.attrs["caveats"]]


def log_of(tmp_path, *records, name="jobs", **options):
    (tmp_path / f"{name}.txt").write_text(export(*records))
    return tl.ingest(tmp_path / f"{name}.txt", tmp_path / "store", **options)


@pytest.mark.parametrize("kept", [[0, 1], [0, 1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6, 7]])
def test_some_of_a_cells_shards_need_partial(tmp_path, kept):
    events = [event for job in range(1, 301) for event in history(RETRIED, job=job)]
    random.Random(0).shuffle(events)
    shards = sorted(write_2019(tmp_path / "x", shards=8, task_events=events).iterdir())
    store = tl.ingest([shards[number] for number in kept], tmp_path / "store")
    for ask in (lambda: borg.slowdown(store), lambda: store.sql("FROM attempts")):
        with pytest.raises(tl.MissingDataError, match="--partial"):
            ask()
    assert len(store.sql("FROM task_events")) == 225 * len(kept)
    assert "partial" in [c.kind for c in borg.slowdown(store, partial=True).attrs["caveats"]]
    assert borg.slowdown(tl.ingest(shards, tmp_path / "store"))["mean_slowdown"].tolist() == [2]


def test_a_few_impossible_transitions_are_no_missing_shard(tmp_path):
    events = [event for job in range(1, 301) for event in history(RETRIED, job=job)]
    events += [event for job in range(301, 313) for event in history("SUBMIT@0 FINISH@5", job=job)]
    assert borg.slowdown(store_of(tmp_path, task_events=events))["finished"].tolist() == [312]


def test_some_of_the_usage_shards_give_no_usage(tmp_path):
    events = [
        e for job in range(1, 41) for e in history("SUBMIT@0 SCHEDULE@0 FINISH@3600", job=job)
    ]
    usage = [
        {"start_time": at(0), "end_time": at(3600), "job": job, "cpu": 0.5} for job in range(1, 41)
    ]
    shards = sorted(
        write_2019(tmp_path / "x", shards=2, task_events=events, task_usage=usage).iterdir()
    )
    assert borg.resource_waste(tl.ingest(shards[:3], tmp_path / "s"))["used_cpu_h"].isna().all()
    assert borg.resource_waste(tl.ingest(shards, tmp_path / "s"))["used_cpu_h"].tolist() == [20]


@pytest.mark.parametrize(
    ("lacking", "refused", "given"),
    [("collection_type", borg.totals, None), ("alloc_collection_id", borg.load, borg.totals)],
)
def test_a_table_that_a_missing_column_changes_needs_partial(tmp_path, lacking, refused, given):
    events = pd.DataFrame({"time": [at(0), at(1), at(9)] * 2, "type": [0, 3, 6] * 2, "cpus": 0.5})
    events = events.assign(collection_id=[1] * 3 + [2] * 3, instance_index=0, machine_id=1)
    events = events.assign(collection_type=[1] * 3 + [0] * 3, alloc_collection_id=[0] * 3 + [1] * 3)
    events.drop(columns=lacking).to_csv(tmp_path / "instance_events.csv", index=False)
    store = tl.ingest(tmp_path / "instance_events.csv", tmp_path / "store", cell="x")
    with pytest.raises(tl.MissingDataError, match=lacking):
        refused(store)
    assert len(refused(store, partial=True))
    assert not given or given(store)["tasks"].tolist() == [1]


def test_what_needs_all_that_ran_is_skipped_on_a_sample_of_jobs(sample_shards, tmp_path):
    store = tl.ingest(sample_shards / "sample-a", tmp_path, sample=0.5)
    for table, by in [
        (borg.load, None),
        (borg.eviction_causes, None),
        (borg.task_outcomes, "concurrency"),
    ]:
        with pytest.raises(tl.MissingDataError, match="sample of the jobs"):
            table(store, by=by)
    assert texts(borg.slowdown(store)) == ["50% of the jobs"]


def test_a_running_task_that_is_queued_again_has_two_attempts(tmp_path, rows):
    text = "QUEUE@0 ENABLE@0 SCHEDULE@0 QUEUE@3600 ENABLE@32400 SCHEDULE@32400 FINISH@36000"
    tie = history("QUEUE@0 SCHEDULE@1 EVICT@5 QUEUE@5", job=2, cpu=0.0)
    store = store_of(tmp_path, task_events=history(text, job=1, cpu=0.5) + tie)
    assert rows(
        store.sql("FROM attempts ORDER BY job, attempt"), "outcome state wait_s running_s"
    ) == [
        ("EVICT", "QUEUE", 0, 3600),
        ("FINISH", "FINISH", 28800, 3600),
        ("EVICT", "EVICT", 1, 4),
        (None, None, None, None),
    ]
    assert rows(borg.totals(store), "cpu_h not_ended") == [(1, 1)]
    assert store.job(1)["attempt"].tolist() == [0, 0, 0, 1, 1, 1, 1]


def test_an_export_without_a_retry_gives_no_table_of_retries(tmp_path):
    resized = [row(2, "RESIZING", 0, 0, 50), row(2, "COMPLETED", 50, 0, 90)]
    store = log_of(tmp_path, row(1, "COMPLETED", 60, 70, 80), *resized)
    for table in (borg.slowdown, borg.task_terminations, borg.success_probability):
        with pytest.raises(tl.MissingDataError, match="second attempt"):
            table(store)
    assert texts(borg.task_outcomes(store)) == ["last attempts"]
    assert borg.job_terminations(store)["mean_evict"].isna().all()


def test_the_long_jobs_from_before_an_export_are_in_the_totals_alone(tmp_path, rows):
    survivors = [row(job, "TIMEOUT", 0, 0, 9 * DAY + job) for job in (1, 2, 3)]
    times = enumerate(range(10 * DAY, 20 * DAY, DAY), 10)
    later = [row(job, "COMPLETED" if job > 10 else "FAILED", t, t, t + 60) for job, t in times]
    store = log_of(tmp_path, *survivors, *later)
    outcomes = borg.job_outcomes(store, by="cell")
    assert rows(outcomes, "jobs fail_share") == [(10, 0.1)]
    assert [*outcomes.attrs["left_out"].values()] == [
        {"jobs submitted outside the log's window": 3}
    ]
    assert borg.totals(store)["jobs"][0] == borg.job_outcomes(store, partial=True)["jobs"][0] == 13
    assert borg.load(store, step="1D")["hour"].min() == 240


def test_a_missing_export_is_no_idle_time(tmp_path):
    """A long job of the first export ends in the gap, and one of the second begins there."""
    for name, opens in (("first", 0), ("third", 12 * 3600)):
        times = range(opens, opens + 6 * 3600, 600)
        jobs = [row(time + 10, "COMPLETED", time, time, time + 60) for time in times]
        long = (1, 0, 10 * 3600) if name == "first" else (2, 8 * 3600, 13 * 3600)
        jobs.append(row(long[0], "COMPLETED", long[1], long[1], long[2]))
        store = log_of(tmp_path, *jobs, name=name, cell="lab")
    assert borg.arrivals(store, step="1h")["hour"].tolist() == [0, 1, 2, 3, 4, 13, 14, 15, 16]


def test_a_pbs_log_begins_with_its_first_line(reference, tmp_path):
    months = sorted((reference / "data/job-logs/pbs").iterdir())
    load = borg.load(tl.ingest(months[::2], tmp_path), by="cell", step="1D")
    days = pd.Timestamp(load.attrs["clocks"]["pbs"]["hour_zero"]) + pd.to_timedelta(
        load["hour"], "h"
    )
    assert set(days.dt.month) == {10, 12}
    assert load["requested_cpu"].min() > 0


def test_jobs_and_tasks_of_different_times_are_not_mixed(reference, tmp_path):
    excerpt = reference / "data/borg2011/seven-hours"
    store = tl.ingest([min(excerpt.glob("task_events/*")), excerpt / "job_events"], tmp_path / "a")
    alike = tl.ingest(excerpt.glob("*_events/part-00235*"), tmp_path / "b")
    assert borg.totals(store)["jobs"][0] == pytest.approx(borg.totals(alike)["jobs"][0], abs=1)
    with pytest.raises(tl.MissingDataError, match="different times"):
        borg.job_terminations(store)
    assert len(borg.job_outcomes(store, by="cell")) == 1


def test_an_attempt_has_its_own_partition(tmp_path, rows):
    first = row(1, "PREEMPTED", 0, 0, 3600, partition="cheap")
    store = log_of(tmp_path, first, row(1, "COMPLETED", 3600, 3600, 4 * 3600))
    assert rows(borg.totals(store, by="tier"), "partition tasks cpu_h") == [
        ("cheap", 1, 1),
        ("main", 1, 3),
    ]


def test_jobs_that_still_wait_count_with_their_wait_so_far(tmp_path, rows):
    started = [row(job, "COMPLETED", 0, job, DAY) for job in range(1, 10)]
    store = log_of(tmp_path, *started, row(10, "PENDING", 0, None, None))
    table = borg.scheduling_delay(store, bins=[100])
    columns = "attempts still_waiting overall_mean_s overall_median_s overall_p95_s"
    assert rows(table, columns) == [(9, 0, None, 5, None), (1, 1, None, 5, None)]


def test_an_unknown_cpu_time_gives_no_sum_and_no_share(tmp_path, rows):
    store = log_of(
        tmp_path, row(1, "COMPLETED", 0, 0, 3600, cpu_time=1800), row(2, "TIMEOUT", 0, 0, 3600)
    )
    columns = "outcome used_cpu_h used_cpu_share"
    assert rows(borg.resource_waste(store), columns) == [
        ("FAIL", None, None),
        ("FINISH", 0.5, None),
    ]


def test_suspended_time_is_no_running_time(tmp_path, rows):
    store = log_of(tmp_path, row(1, "COMPLETED", 0, 0, 1000, elapsed=100))
    assert rows(borg.time_waste(store), "phase seconds") == [("running", 100), ("suspended", 900)]


def test_cells_that_hold_the_same_job_are_not_pooled(tmp_path):
    for name in ("jan", "feb"):
        store = log_of(tmp_path, row(1, "COMPLETED", 0, 0, 60, name=name), name=name, cell=name)
    with pytest.raises(tl.InputError, match="count twice"):
        borg.totals(store, pool=True)


def test_two_stores_of_one_cell_are_pooled_unless_they_share_a_job(tmp_path):
    first, other, again = (
        store_of(tmp_path / name, task_events=history("SUBMIT@0 FINISH@1", job=job))
        for name, job in {"first": 1, "other": 2, "again": 1}.items()
    )
    assert borg.totals([first, other], pool=True)["jobs"].tolist() == [2]
    with pytest.raises(tl.InputError, match="count twice"):
        borg.totals([first, again], pool=True)


def test_a_jobs_events_say_why_it_failed(tmp_path, rows):
    events = log_of(tmp_path, row(7, "TIMEOUT", 0, 5, 65)).job(7)
    assert rows(events, "event state user") == [
        ("SUBMIT", None, "ann"),
        ("SCHEDULE", None, "ann"),
        ("FAIL", "TIMEOUT", "ann"),
    ]
    assert str(events["date"].iloc[-1]) == "2024-01-01 00:01:05+00:00"


def test_waste_by_each_attempts_own_end(tmp_path, rows):
    usage = [
        {"start_time": at(t), "end_time": at(t + 10), "job": 1, "cpu": t / 100 + 0.18}
        for t in (0, 10)
    ]
    store = store_of(tmp_path, task_events=history(RETRIED, job=1, cpu=0.36), task_usage=usage)
    table = borg.resource_waste(store, by="termination")
    assert table["termination"].tolist() == ["EVICT", "FINISH"]
    assert [*3600 * table["requested_cpu_h"], *3600 * table["used_cpu_h"]] == pytest.approx(
        [3.6, 3.6, 1.8, 2.8]
    )


def test_load_at_a_short_step_has_the_length_of_the_queue(tmp_path, rows):
    store = store_of(
        tmp_path, task_events=history("SUBMIT@0 SCHEDULE@90 FINISH@180", job=1, cpu=1.0)
    )
    table = borg.load(store)
    assert rows(table.assign(minute=60 * table["hour"]), "minute waiting requested_cpu") == [
        (0, 1, 0),
        (1, 0.5, 0.5),
        (2, 0, 1),
    ]
    for step in ("1s", "soon", "8D"):
        with pytest.raises(tl.InputError, match="from a minute to a week"):
            borg.load(store, step=step)


def test_the_real_excerpts_say_what_they_are(real_store):
    first, later = real_store("first-part"), real_store("seven-hours")
    assert texts(borg.slowdown(first)) == ["excerpt of 1.39 h"]
    assert borg.job_outcomes(later).attrs["left_out"]["2011"]["jobs without job events"] == 345
    for table, by in [(borg.load, None), (borg.task_outcomes, "reserved_cpu")]:
        with pytest.raises(tl.MissingDataError, match="lacks the start"):
            table(later, by=by)


def test_real_2019_histories(reference, tmp_path):
    store = tl.ingest(reference / "data/borg2019/one-user", tmp_path)
    jobs = store.sql("FROM jobs")
    assert jobs["outcome"].fillna("").value_counts().to_dict() == {
        "KILL": 1184,
        "FAIL": 420,
        "FINISH": 266,
        "": 117,
    }
    assert (jobs["first_event"] == "QUEUE").sum() == 112
