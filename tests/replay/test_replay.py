import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import at, history, store_of
from trace_lib import borg, plots, sim
from trace_lib.history.caveats import caveats_of

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")

FREE, PRODUCTION = 0, 200


def task(job, text, *, cpu=0.5, priority=FREE, machine=1, index=0, **columns):
    request = {"cpu": cpu, "memory": 0.1, "priority": priority, "machine": machine}
    return history(text, job=job, task=index, **request, **columns)


def machines(*ids, cpu=1.0):
    return [{"time": 0, "event": "ADD", "machine": m, "cpu": cpu, "memory": 1.0} for m in ids]


def rows(attempts, job):
    """Each attempt's submit, start, end and outcome."""
    mine = attempts[attempts["job"] == job][["submit", "start", "end", "outcome"]].astype(object)
    return [tuple(row) for row in mine.where(mine.notna(), None).to_numpy()]


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """100 s on two machines. Job 1 fills machine 1 throughout; jobs 2 and 3 share machine 2."""
    events = [
        *task(1, "SUBMIT@before SCHEDULE@before", cpu=1, priority=PRODUCTION),
        *task(2, "SUBMIT@before SCHEDULE@before EVICT@12", cpu=1, machine=2),
        *task(2, "SUBMIT@12 SCHEDULE@60 FINISH@100", cpu=1, machine=2),
        *task(3, "SUBMIT@10 SCHEDULE@12 FAIL@22", priority=PRODUCTION, machine=2),
        *task(3, "SUBMIT@23 SCHEDULE@25 FINISH@55", priority=PRODUCTION, machine=2),
        *task(4, "SUBMIT@5"),
    ]
    folder = tmp_path_factory.mktemp("paper")
    return store_of(folder, task_events=events, machine_events=machines(1, 2))


def test_a_replay_on_paper(paper):
    replay = sim.replay(paper)
    replay.validate()
    assert (replay.seconds, replay.overcommit) == (100, 1)
    assert rows(replay.simulated, 1) == [(0, 0, None, None)]
    assert rows(replay.simulated, 3) == [(10, 10, 20, "FAIL"), (23, 23, 53, "FINISH")]
    assert rows(replay.simulated, 2) == [
        (0, 0, 10, "EVICT"),
        (10, 20, 23, "EVICT"),
        (23, 53, 93, "FINISH"),
    ]
    assert rows(replay.observed, 2) == [(0, 0, 12, "EVICT"), (12, 60, 100, "FINISH")]
    assert rows(replay.observed, 4) == rows(replay.simulated, 4) == [(5, None, None, None)]
    assert list(replay.simulated["machine"].dropna()) == [1, 2, 2, 2, 2, 2]
    assert list(replay.simulated["attempt"]) == [0, 0, 1, 2, 0, 1, 0]
    expected = {
        "tasks": 3,
        "never seen to start: held in the queue": 1,
        "evicted attempts joined to their retries": 1,
        "failed, killed or lost attempts": 1,
        "cut off: never seen to end": 1,
        "running at the start": 2,
        "running at the start, but displaced": 0,
    }
    assert expected.items() <= replay.counts.items()


def test_without_preemption_a_resubmission_waits_for_its_failure(paper):
    simulated = sim.replay(paper, preempt=False).simulated
    assert rows(simulated, 2) == [(0, 0, 40, "FINISH")]
    assert rows(simulated, 3) == [(10, 40, 50, "FAIL"), (50, 50, 80, "FINISH")]


def test_a_task_that_never_ends_starves_the_others_and_none_is_shown_finished(paper, tmp_path):
    replay = sim.replay(paper, machine_share=0.5)
    replay.validate()
    assert replay.counts["running at the start, but displaced"] == 1
    assert rows(replay.simulated, 1) == [(0, 0, None, None)]
    assert rows(replay.simulated, 3) == [(10, None, None, None)]
    assert replay.simulated["outcome"].isna().all()
    assert borg.slowdown(sim.write_store(replay, tmp_path))["finished"].sum() == 0


def test_summary_and_timeline(paper):
    replays = {"same": sim.replay(paper), "half": sim.replay(paper, machine_share=0.5)}
    summary = sim.replay_summary(replays).set_index(["scenario", "tier"])
    columns = ["tasks", "finished", "evictions", "waiting_at_end", "mean_wait_s", "running_cpu"]
    assert summary.loc[("observed", "free"), columns].tolist() == [1, 1, 1, 1, 48, 0.52]
    assert summary.loc[("observed", "production"), columns].tolist() == [2, 1, 0, 0, 2, 1.2]
    assert summary.loc[("same", "free"), columns].tolist() == [1, 1, 2, 1, 40, 0.53]
    assert summary.loc[("half", "production"), columns].tolist() == [2, 0, 0, 1, 45, 1]
    assert summary.loc[("half", "production"), "p95_wait_s"] == 90
    waits = ["submissions", "median_wait_s", "p90_wait_s", "backlog"]
    assert summary.loc[("observed", "production"), waits].tolist() == [2, 2, 2, 0.04]
    assert summary.loc[("observed", "free"), "submissions"] == 0  # job 2 came before the window
    jobs = ["largest_job", "largest_job_share"]
    assert summary.loc[("observed", "production"), jobs].tolist() == ["3", 1]
    errors = replays["same"].errors.set_index(["tier", "measure"])["observed"]
    assert errors["all", "mean_wait_s"] == 2  # without the tasks that ran as the window opened
    assert list(summary["origin"].unique()) == ["real", "simulated"]
    timeline = sim.replay_timeline(replays, steps=2)
    free = timeline[(timeline["scenario"] == "same") & (timeline["tier"] == "free")]
    assert free["running_cpu"].tolist() == pytest.approx([13 / 50, 40 / 50])
    assert free["backlog"].tolist() == pytest.approx([37 / 50, 3 / 50])
    assert free["waiting"].tolist() == pytest.approx([(37 + 45) / 50, (3 + 50) / 50])

    assert plots.replay_summary(summary.reset_index()).patches
    assert plots.replay_timeline(timeline, scenario="half").lines
    plt.close("all")
    with pytest.raises(tl.InputError, match="one cell, window and sample"):
        sim.replay_summary({**replays, "short": sim.replay(paper, hours=0.01)})


def test_a_later_window_pins_what_runs_then_and_keeps_known_running_times(paper):
    replay = sim.replay(paper, start_h=30 / 3600, hours=40 / 3600)
    assert rows(replay.observed, 2) == [(0, 30, None, None)]
    assert rows(replay.simulated, 3) == [(0, 0, 25, "FINISH")]
    assert rows(replay.simulated, 2) == [(0, 25, None, None)]
    assert replay.workload.tasks.set_index("job")["duration"].to_dict() == {1: 41, 2: 40, 3: 25}


def test_the_default_overcommit_is_the_windows_peak_and_admits_each_machine(tmp_path):
    running = "SUBMIT@before SCHEDULE@before"
    events = [
        *task(1, running, cpu=0.9, priority=PRODUCTION),
        *task(2, running, cpu=0.9),
        *task(3, running, cpu=0.6, machine=2),
        *task(4, "SUBMIT@1 SCHEDULE@1 FINISH@9", cpu=0.6, machine=2),
        *task(5, "SUBMIT@2 SCHEDULE@2 FINISH@20", cpu=0.1, machine=2),
    ]
    store = store_of(tmp_path, task_events=events, machine_events=machines(1, 2))
    replay = sim.replay(store)
    replay.validate()
    assert replay.overcommit == 1.55  # 3.1 on two machines, from 2 s to 9 s
    assert list(replay.cluster.machines["cpu"]) == [1, 1]
    assert replay.simulated["start"].tolist() == [0, 0, 0, 1, 2]
    assert sim.replay(store, where="job = 5").overcommit == 1.55
    kept = sim.replay(store, overcommit=1.2, keep_start=True)
    assert kept.simulated["start"].tolist() == [0, 0, 0, 1, 9]
    strict = sim.replay(store, overcommit=1)
    strict.validate()
    assert strict.counts["running at the start, but displaced"] == 1
    assert rows(strict.simulated, 2) == [(0, None, None, None)]


def test_what_cannot_be_replayed_is_counted(tmp_path):
    ran = "SUBMIT@1 SCHEDULE@2 FINISH@9"
    events = [
        *task(1, ran, alloc_set=True),
        *task(2, ran, alloc_job=1),
        *task(3, ran, machine=-1),
        *task(4, ran, cpu=None),
        *task(5, "SUBMIT@1 QUEUE@1 ENABLE@3 SCHEDULE@4 KILL@4", priority=None),
        *task(6, "SUBMIT@1 SCHEDULE@1 FINISH@after"),
        *task(7, "SUBMIT@1 SCHEDULE@1 EVICT@3 SUBMIT@3 SCHEDULE@5 EVICT@8", cpu=0.1),
    ]
    replay = sim.replay(store_of(tmp_path, task_events=events), cluster=sim.Cluster(2, cpu=1))
    assert replay.workload.dropped == {
        "attempts left out: inside an alloc": 1,
        "attempts left out: on a dedicated machine": 1,
        "attempts left out: no request": 1,
    }
    assert rows(replay.simulated, 5) == [(3, 3, 3.000001, "KILL")]
    assert rows(replay.simulated, 6) == [(1, 1, None, None)]
    assert rows(replay.simulated, 7) == [(1, 1, 6, "KILL")]
    assert replay.counts["evicted for good, so replayed as killed"] == 1
    assert sim.replay_summary(replay)["tier"].isna().sum() == 2
    written = sim.write_store(replay, tmp_path / "out")
    assert written.sql("SELECT job FROM alloc_attempts")["job"].tolist() == [1]


def test_machines_keep_their_mix(tmp_path):
    store = store_of(
        tmp_path,
        task_events=task(1, "SUBMIT@0 SCHEDULE@2 FINISH@90"),
        machine_events=[*machines(*range(1, 11)), *machines(*range(12, 17), cpu=0.5)],
    )
    for share, sizes in [(1, [10, 5]), (0.8, [8, 4]), (1.2, [12, 6])]:
        replay = sim.replay(store, machine_share=share)
        assert replay.cluster.machines["cpu"].value_counts().tolist() == sizes


def test_machines_leave_and_join_as_observed(tmp_path):
    changes = [
        {"time": at(10), "event": "REMOVE", "machine": 1},
        {"time": at(30), "event": "ADD", "machine": 2, "cpu": 1.0, "memory": 1.0},
        {"time": at(60), "event": "ADD", "machine": 1, "cpu": 1.0, "memory": 1.0},
        {"time": at(95), "event": "REMOVE", "machine": 1},
    ]
    events = task(1, "SUBMIT@0 SCHEDULE@2 EVICT@10 SUBMIT@10 SCHEDULE@60 FINISH@100")
    replay = sim.replay(
        store_of(tmp_path, task_events=events, machine_events=[*machines(1), *changes])
    )
    replay.validate()
    assert replay.outages.to_numpy().tolist() == [[1, 10, 60], [1, 95, np.inf], [2, 0, 30]]
    assert rows(replay.simulated, 1) == [(0, 0, 10, "EVICT"), (10, 30, 70, "FINISH")]


def test_latency_and_a_time_per_decision(tmp_path):
    events = [event for job in (1, 2) for event in task(job, "SUBMIT@0 SCHEDULE@40 FINISH@50")]
    store = store_of(tmp_path, task_events=events, machine_events=machines(1))
    replay = sim.replay(store, latency_s=5, decision_s=2)
    replay.validate()
    assert replay.simulated[["start", "end"]].to_numpy().tolist() == [[7, 17], [9, 19]]


def test_the_backlog_can_compete(paper):
    replay = sim.replay(paper, hold_backlog=False, machine_share=1.5)
    assert rows(replay.simulated, 4) == [(5, 5, None, None)]


def test_a_task_is_in_the_queue_once(tmp_path):
    events = [
        *task(1, "SUBMIT@before SCHEDULE@before", cpu=1, priority=PRODUCTION),
        *task(2, "SUBMIT@1 SCHEDULE@2 FAIL@8 SUBMIT@9", machine=2),
    ]
    store = store_of(tmp_path, task_events=events, machine_events=machines(1, 2))
    assert rows(sim.replay(store).simulated, 2) == [(1, 1, 7, "FAIL"), (9, None, None, None)]
    assert rows(sim.replay(store, machine_share=0.5).simulated, 2) == [(1, None, None, None)]


def test_a_resized_task_asks_for_its_mean_request(tmp_path):
    events = [
        *task(1, "QUEUE@0 ENABLE@0 SCHEDULE@0", cpu=0.8),
        *task(1, "UPDATE_RUNNING@25 FINISH@100", cpu=0.4),
    ]
    store = store_of(tmp_path, task_events=events, machine_events=machines(1))
    assert sim.replay(store).simulated["cpu"].tolist() == pytest.approx([0.5])
    assert sim.replay(store, start_h=50 / 3600).simulated["cpu"].tolist() == pytest.approx([0.4])


def test_a_selection_runs_alone(paper):
    replay = sim.replay(paper.where("job != ?", [3]))
    assert rows(replay.simulated, 2) == [(0, 0, 40, "FINISH")]
    assert "where job != 3" in [caveat.text for caveat in caveats_of(sim.replay_summary(replay))]


def test_a_store_as_a_workload(paper):
    with pytest.warns(tl.TraceWarning, match="1 submissions that had not ended"):
        assert sim.read_workload(paper).tasks["job"].tolist() == [2, 3, 3]
    jobs = sim.read_workload(paper.paths[0], partial=True)
    assert jobs.tasks[["job", "submit", "duration"]].to_numpy().tolist() == [
        [1, 0, 100],
        [2, 0, 40],
        [3, 10, 10],
        [3, 23, 30],
    ]
    assert sim.simulate(jobs).jobs["wait"].tolist() == [0, 0, 30]
    assert sim.read_workload(paper, where="tier = 'free'").jobs == 1


def test_unknown_durations_need_partial_and_reach_the_caption(tmp_path, cli):
    running = [event for job in (1, 2) for event in task(job, "SUBMIT@0 SCHEDULE@0", cpu=0.2)]
    events = [*running, *task(3, "SUBMIT@0 SCHEDULE@0 FINISH@9")]
    store = store_of(tmp_path, task_events=events, machine_events=machines(1))
    with pytest.raises(tl.MissingDataError, match="2 of 3 tasks of cell x had not ended"):
        sim.read_workload(store)
    with pytest.raises(tl.MissingDataError, match="only submissions that had not ended"):
        sim.read_workload(store, where="job = 1")
    jobs = sim.read_workload(store, partial=True).window(0, 2).assign(priority=1)
    assert jobs.tasks["duration"].tolist() == [9, 9]
    assert "time so far" in caveats_of(sim.simulate(jobs).jobs)[-1].text
    assert "Scope: tasks that had not ended" in cli("simulate", store.paths[0], "--partial").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start_h": 1}, "empty: the events of cell x cover hours 0 to 0.02778"),
        ({"hours": 0}, "hours is 0"),
        ({"start_h": np.nan}, "start_h is nan"),
        ({"sample": 1e-9}, "empty: no task runs"),
        ({"sample": 2}, "sample of jobs is 2"),
        ({"machine_share": 0.1}, "makes 0 machines"),
        ({"machine_share": 0.5, "cluster": sim.Cluster()}, "either"),
        ({"overcommit": -1}, "overcommit is -1"),
        ({"cluster": sim.Cluster(cpu=0.1)}, "fits no machine"),
        ({"cell": "y"}, "cell"),
    ],
)
def test_bad_input(paper, options, message):
    with pytest.raises(tl.TraceLibError, match=message):
        sim.replay(paper, **options)


def test_a_store_without_machines_needs_a_cluster(tmp_path):
    store = store_of(tmp_path, task_events=task(1, "SUBMIT@0 SCHEDULE@2 FINISH@9"))
    with pytest.raises(tl.MissingDataError, match=r"Ingest machine_events.* or give a cluster"):
        sim.replay(store)


def test_the_sample_in_whole_jobs_and_labelled(sample_store, tmp_path):
    with pytest.raises(tl.InputError, match="one of: sample-a, sample-b"):
        sim.replay(sample_store)
    whole = sim.replay(sample_store, cell="sample-a", machine_share=0.5)
    whole.validate()
    assert (whole.simulated["outcome"] == "EVICT").any()
    assert set(sim.replay_summary(whole)["origin"]) == {"synthetic"}
    half = sim.replay(sample_store, cell="sample-a", sample=0.5).observed.drop(columns="submission")
    kept = whole.observed[whole.observed["job"].isin(half["job"])]
    assert 0.35 < half["job"].nunique() / whole.observed["job"].nunique() < 0.65
    kept = kept.drop(columns="submission").reset_index(drop=True)
    pd.testing.assert_frame_equal(half, kept, check_categorical=False)

    written = sim.write_store(whole, tmp_path)
    for name, table in borg.TABLES.items():
        if name not in ("job_usage", "wait_causes"):
            assert set(table(written)["origin"]) == {"simulated"}, name
    attempts = written.sql("SELECT outcome, count(*) AS n FROM attempts GROUP BY ALL")
    of_jobs = whole.simulated[~whole.simulated["alloc_set"]]
    ended = of_jobs["outcome"].value_counts()
    assert attempts.dropna().set_index("outcome")["n"].to_dict() == ended[ended > 0].to_dict()
    assert attempts["n"].sum() == len(of_jobs)


def test_a_sample_follows_its_seed_and_keeps_the_load(tmp_path):
    """Forty jobs fill a machine each, and one fills sixty."""
    ran = "SUBMIT@0 SCHEDULE@0 FINISH@90"
    jobs = [*range(1, 41), *[41] * 60]
    events = [x for m, job in enumerate(jobs, 1) for x in task(job, ran, cpu=1, machine=m, index=m)]
    store = store_of(tmp_path, task_events=events, machine_events=machines(*range(1, 101)))
    samples = {seed: sim.replay(store, sample=0.5, seed=seed) for seed in range(4)}
    assert {len(replay.cluster) for replay in samples.values()} == {20, 80}
    for replay in samples.values():
        assert replay.simulated["start"].tolist() == [0] * len(replay.cluster)
    with pytest.raises(tl.InputError, match="depends on the seed"):
        sim.replay_summary(samples)


def test_an_excerpt_without_its_start_is_skipped(real_store):
    for function in (sim.replay, sim.compaction, sim.calibrate):
        with pytest.raises(tl.MissingDataError, match="lacks the start"):
            function(real_store("seven-hours"))


def test_the_start_of_the_2011_trace(real_store):
    store = real_store("first-part")
    same, fewer = (sim.replay(store, hours=0.25, machine_share=share) for share in (1, 0.8))
    fewer.validate()
    assert same.overcommit == fewer.overcommit == 1.16
    assert same.counts["running at the start"] == 132_982
    assert same.counts["running at the start, but displaced"] == 13  # on machines without events
    summary = sim.replay_summary({"same": same, "fewer": fewer})
    cpu = summary.pivot(index="tier", columns="scenario", values="running_cpu")
    assert np.allclose(cpu["same"], cpu["observed"], rtol=0.03)
    assert cpu["fewer"]["production"] == pytest.approx(cpu["same"]["production"])
    assert cpu["fewer"]["free"] < cpu["same"]["free"] / 2
