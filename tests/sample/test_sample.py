import gzip
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import AFTER_WINDOW
from trace_lib.sample import sample
from trace_lib.sample.synthetic import draw_jobs, draw_machines, job_events, run_jobs


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*")}


def test_a_seed_fixes_the_bytes_and_the_size_is_near_the_request(tmp_path):
    for name, seed in (("one", 1), ("two", 2)):
        tl.write_sample(tmp_path / name, events=3000, seed=seed)
    assert contents(tmp_path / "one") != contents(tmp_path / "two")
    tl.write_sample(tmp_path / "two", events=3000, seed=1)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert (
        3000 <= tl.ingest(tmp_path / "one", tmp_path / "store").summary().task_events.sum() < 3300
    )


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(DISTINCT tier) = 5 FROM tasks",
        "SELECT count(DISTINCT outcome) = 5 AND max(attempt) > 2 FROM attempts",
        "SELECT max(tasks) > 10 * median(tasks) FROM job_sizes",
        "SELECT count(parent) > 0 FROM jobs",
        "SELECT count(*) > 0 FROM alloc_attempts a JOIN attempts t ON t.alloc_job = a.job",
        "SELECT bool_or(previous_end_time = begin_time) FROM attempts",
        f"SELECT min(time) = 0 AND max(time) = {AFTER_WINDOW} FROM task_events",
        "SELECT list_sort(list(DISTINCT first_event::TEXT)) = ['QUEUE', 'SUBMIT'] FROM attempts",
        # Some jobs have no SUBMIT at all, some tasks are resized, and some finish twice.
        """SELECT bool_or(held) FROM (
            SELECT NOT bool_or(event = 'SUBMIT') AS held FROM job_events GROUP BY job)""",
        """SELECT max(requests) = 2 AND max(finishes) > 1 AND max(failures) > 100 FROM (
            SELECT count(DISTINCT cpu) AS requests, countif(event = 'FINISH') AS finishes,
                countif(event = 'FAIL') AS failures
            FROM task_events GROUP BY job, task)""",
        """SELECT count(DISTINCT user) > 20
            AND count(DISTINCT job) > 3 * count(DISTINCT logical_name) FROM job_events""",
        "SELECT count(DISTINCT event) = 3 AND count(cpu) < count(*) FROM machine_events",
        "SELECT bool_and(start_time < end_time AND cpu > 0) FROM task_usage",
        """SELECT avg((outcome = 'EVICT')::INT) FILTER (tier = 'free')
            > 3 * avg((outcome = 'EVICT')::INT) FILTER (tier = 'production') FROM attempts""",
        """SELECT countif(time // 3600000000 % 24 BETWEEN 10 AND 17)
            > 1.5 * countif((time // 3600000000 + 2) % 24 < 8)
            FROM job_events WHERE event = 'SUBMIT' AND time > 0""",
    ],
)
def test_it_has_something_for_every_figure(sample_store, query):
    assert sample_store.sql(query).iloc[0, 0]


def cell_of(events, seed=0):
    tables = defaultdict(list)
    for table, rows in sample._draw_cell(np.random.default_rng(seed), events):
        tables[table].append(rows)
    return {table: pd.concat(rows, ignore_index=True) for table, rows in tables.items()}


@pytest.fixture(scope="module")
def pod():
    rng = np.random.default_rng(0)
    jobs = draw_jobs(rng, 100_000)
    machines = draw_machines(rng, jobs)
    return jobs, machines.set_index("machine"), run_jobs(rng, jobs, machines)


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_no_machine_gives_out_more_than_it_has(pod, resource):
    _, machines, attempts = pod
    runs = attempts[(attempts.machine > 0) & (attempts.alloc_job == 0)]
    changes = pd.concat(
        [
            runs.set_index(["machine", "start"])[resource],
            -runs.set_index(["machine", "end"])[resource],
        ]
    )
    level = changes.groupby(level=[0, 1]).sum().groupby(level=0).cumsum()
    assert 0.9 < (level.groupby(level=0).max() / machines[resource]).max() <= 1


def test_every_eviction_has_a_cause_and_nothing_runs_on_an_absent_machine(pod):
    _, machines, attempts = pod
    runs = attempts.join(machines[["leaves", "returns"]], on="machine", how="inner")
    assert not ((runs.start < runs.returns) & (runs.end > runs.leaves)).any()
    starters = runs.groupby(["machine", "start"]).priority.max().rename("starter")
    evicted = runs[runs.outcome == "EVICT"].join(starters, on=["machine", "end"])
    drained, preempted = evicted.end == evicted.leaves, evicted.starter > evicted.priority
    assert drained.any() and preempted.any() and (drained | preempted).all()


def test_a_programs_past_predicts_its_failures_imperfectly(pod):
    jobs, _, attempts = pod
    events = job_events(jobs, attempts).sort_values("time")
    failed = events[events.event.isin(["FAIL", "FINISH"])].eval("now = event == 'FAIL'")
    after = failed.now.groupby(failed.groupby("logical_name").now.shift()).mean()
    assert 2 * after[False] < after[True] < 0.9


def test_the_pods_of_a_large_cell_share_no_ids(monkeypatch):
    monkeypatch.setattr(sample, "_EVENTS_PER_POD", 2000)
    monkeypatch.setattr(sample, "_EVENTS_FOR_COPIES", 2000)
    cell = cell_of(30_000)
    assert 30_000 <= len(cell["task_events"]) < 31_000
    assert not cell["job_events"].duplicated(["job", "event"]).any()
    assert not cell["machine_events"].duplicated(["machine", "time"]).any()
    assert set(cell["task_events"].machine) <= {0, *cell["machine_events"].machine}
    assert set(cell["job_events"].parent) <= {0, *cell["job_events"].job}


def test_it_is_labelled_synthetic_under_any_cell_name(sample_shards, tmp_path):
    store = tl.ingest(sample_shards / "sample-b", tmp_path, cell="a")
    assert store.summary().origin.tolist() == ["synthetic"]


def test_other_files_are_never_overwritten(tmp_path):
    tl.write_sample(tmp_path, events=100)
    (tmp_path / "sample-b/notes.txt").write_text("mine")
    with pytest.raises(tl.InputError, match="not a sample"):
        tl.write_sample(tmp_path, events=100)
    assert (tmp_path / "sample-b/notes.txt").read_text() == "mine"


def test_without_a_store_the_sample_is_used_and_says_so(cli):
    result = cli("table", "slowdown", "--by", "tier")
    assert "synthetic sample" in result.stderr
    assert all(line.endswith(",synthetic") for line in result.stdout.splitlines()[1:])
    assert len(result.stdout.splitlines()) == 11


def test_a_shard_is_synthetic_wherever_it_is_copied(sample_shards, tmp_path):
    for shard in (sample_shards / "sample-a").glob("*-000000000000.json.gz"):
        (copy := tmp_path / shard.stem).write_bytes(gzip.decompress(shard.read_bytes()))
        assert tl.ingest(copy, tmp_path / f"{shard.stem}-S").summary().origin[0] == "synthetic"


def test_some_running_tasks_go_back_to_the_queue(sample_store):
    attempts = sample_store.sql("SELECT outcome, tier FROM attempts WHERE state = 'QUEUE'")
    assert len(attempts) and attempts.drop_duplicates().values.tolist() == [["EVICT", "batch"]]
