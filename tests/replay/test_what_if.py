"""Calibration, what-if answers, compaction, and the replay of job logs."""

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import trace_lib as tl
from tests.logs.exports import export, row
from tests.shards import store_of
from tests.sim.test_replay import machines, rows, task
from trace_lib import plots, sim

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")


def steady(folder, later_wait):
    """Every 10 s come two tasks that fill a machine each for 6 s. They wait 2 s until 200 s."""
    events = [*task(99, "SUBMIT@400")]
    for number in range(40):
        submit = 10 * number + 1
        start = submit + (2 if number < 20 else later_wait)
        for index in (0, 1):
            times = f"SUBMIT@{submit} SCHEDULE@{start} FINISH@{start + 6}"
            events += task(number + 1, times, cpu=1, machine=index + 1, index=index)
    return store_of(folder, task_events=events, machine_events=machines(1, 2))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return sim.calibrate(steady(tmp_path_factory.mktemp("steady"), later_wait=3))


def test_the_fit_and_its_held_out_error(model):
    fitted = {"keep_start": True, "latency_s": 2, "overcommit": 1, "decision_s": 0}
    assert model.options == fitted
    assert model.plausible_overcommit == (0.99, 1.06)  # below 1 no task fits, and above it all do
    median = model.errors.query("measure == 'median_wait_s'").set_index("part")
    columns = ["observed", "simulated", "error", "submissions"]
    assert median.loc["fitted", columns].tolist() == [2, 2, 0, 40]
    assert median.loc["held out", columns].tolist() == [3, 2, -1, 40]


def test_the_held_out_part_has_no_say(model, tmp_path):
    other = sim.calibrate(steady(tmp_path, later_wait=0))
    pd.testing.assert_frame_equal(other.trials, model.trials)
    assert other.options == model.options


def test_an_effect_is_judged_against_the_error(model):
    scenarios = {name: {"latency_s": x, "overcommit": 1} for name, x in [("a", 2.5), ("b", 3.5)]}
    runs = sim.what_if(model, scenarios, seeds=2, starts=2)
    assert runs.groupby("varied")["start_h"].max()["start"] == pytest.approx(200 / 3600)
    assert set(runs["overcommit"]) == {0.99, 1, 1.06}

    def median_wait(runs):
        effects = sim.what_if_effects(runs)
        return effects[effects["measure"] == "median_wait_s"]

    effects = median_wait(runs[runs["overcommit"] >= 1])
    assert effects[["effect", "model_error", "verdict"]].to_numpy().tolist() == [
        [0.5, 1, "within error"],
        [1.5, 1, "clear"],
    ]
    ax = plots.what_if(effects, measure="median_wait_s")
    assert (ax.patches[0].get_y(), ax.patches[0].get_height()) == (1, 2)
    assert plots.model_error(model.errors).patches[1].get_height() == 2
    plt.close("all")
    doubtful = median_wait(runs)[["verdict", "most_sensitive_to"]]
    assert doubtful.to_numpy().tolist() == [["uncertain", "overcommit"]] * 2


@pytest.mark.parametrize(
    ("scenarios", "message"),
    [({}, "by name"), ({"a": 0.5}, "by name"), ({"a": {"machines": 1}}, "machine_share")],
)
def test_bad_scenarios(model, scenarios, message):
    with pytest.raises(tl.InputError, match=message):
        sim.what_if(model, scenarios)


def test_compaction_on_paper(tmp_path):
    """Ten tasks of 0.4 at the peak, on ten machines: two fit a machine, or three at 1.25."""
    events = task(99, "SUBMIT@0 SCHEDULE@0 FINISH@10") + task(98, "SUBMIT@100")
    for job in range(1, 11):
        events += task(job, "SUBMIT@20 SCHEDULE@50 FINISH@60", cpu=0.4, machine=job)
    store = store_of(tmp_path, task_events=events, machine_events=machines(*range(1, 11)))
    table = sim.compaction(store, overcommit=[None, 1.25, 0.5], seeds=1)
    assert table["machine_share"].tolist() == [0.5, 0.4, 1]
    assert table["requested_share"].tolist() == pytest.approx([0.4, 0.32, 0.8])
    assert table["time_h"].tolist() == pytest.approx([50 / 3600] * 3)
    lenient = sim.compaction(store, pending_share=0.2, seeds=1)
    assert lenient[["machines", "pending_share"]].to_numpy().tolist() == [[4, 0.2]]
    assert plots.compaction(table).lines
    plt.close("all")
    with pytest.raises(tl.InputError, match="some may fit no machine"):
        sim.compaction(store, overcommit=0.3)


def log(folder, **options):
    """Four CPUs, served in order. Job 3 could have run beside job 1."""
    (folder / "jobs.txt").write_text(
        export(
            row(1, "COMPLETED", 0, 0, 100, tres="cpu=3"),
            row(2, "FAILED", 10, 100, 150, tres="cpu=4"),
            row(3, "COMPLETED", 20, 150, 200, tres="cpu=1", user="bob"),
            row(10, "CANCELLED", 30, None, 90),
        )
    )
    return tl.ingest(folder / "jobs.txt", folder / "store", engine="local", **options)


def test_a_log_with_and_without_backfilling(tmp_path):
    store = log(tmp_path, capacity={"cpu": 4})
    replays = {
        "easy": sim.replay(store),
        "fcfs": sim.replay(store, policy="fcfs"),
        "wider": sim.replay(store, policy="fcfs", machine_share=2),
        "narrower": sim.replay(store, machine_share=0.75),
    }
    replays["easy"].validate()
    assert rows(replays["easy"].simulated, "3") == [(20, 20, 70, "FINISH")]
    assert rows(replays["easy"].simulated, "10") == [(30, None, 90, "KILL")]
    assert replays["narrower"].counts["jobs narrowed to fit the cluster"] == 1
    summary = sim.replay_summary(replays)
    assert set(summary["partition"]) == {"main"}
    assert (summary["mean_wait_s"] * 3).tolist() == pytest.approx([220, 90, 220, 0, 220])
    plots.replay_summary(summary)
    plt.close("all")
    assert sim.read_workload(store, where="user = 'ann'").tasks["recorded_wait"].tolist() == [0, 90]
    assert len(sim.write_store(replays["easy"], tmp_path / "out").sql("FROM attempts")) == 4
    with pytest.raises(tl.MissingDataError, match="job log"):
        sim.compaction(store)


def test_a_log_without_its_size_needs_a_cluster(tmp_path):
    store = log(tmp_path)
    with pytest.raises(tl.MissingDataError, match="--capacity"):
        sim.replay(store)
    replay = sim.replay(store, cluster=sim.Cluster(2, cpu=4))
    assert replay.simulated["start"].dropna().tolist() == [0, 10, 20]


def test_a_logs_workload_invents_neither_running_times_nor_gpus(tmp_path):
    jobs = row(1, "COMPLETED", 0, 0, 50, tres="cpu=1,gres/gpu=1"), row(2, "FAILED", 1, 9, 9)
    (tmp_path / "a.txt").write_text(export(*jobs))
    store = tl.ingest(tmp_path / "a.txt", tmp_path / "store", capacity="cpu=1", engine="local")
    workload = sim.read_workload(store)
    assert workload.dropped == {"submissions that ran for no time": 1}
    with pytest.warns(tl.TraceWarning, match="the cluster has no gpu"):
        assert sim.simulate(workload).metrics["mean_slowdown"][0] == 1


def test_a_resized_job_of_a_log_keeps_its_resource_hours(tmp_path):
    """8 CPUs for 100 s and then 2 for 300 s are 3.5 for 400 s."""
    first = row(1, "RESIZING", 0, 10, 110, tres="cpu=8,gres/gpu=4")
    (tmp_path / "a.txt").write_text(export(first, row(1, "COMPLETED", 110, 10, 410, tres="cpu=2")))
    store = tl.ingest(
        tmp_path / "a.txt", tmp_path / "store", capacity="cpu=8,gpu=4", engine="local"
    )
    simulated = sim.replay(store).simulated
    assert simulated[["start", "end", "cpu", "gpu"]].to_numpy().tolist() == [[0, 400, 3.5, 1]]


def test_a_log_is_split_as_its_tables_are(tmp_path):
    (tmp_path / "a.txt").write_text(export(row(1, "FAILED", 0, 0, 9)).replace("Partition", "QOS"))
    store = tl.ingest(tmp_path / "a.txt", tmp_path / "store", capacity="cpu=1", engine="local")
    summary = sim.replay_summary(sim.replay(store))
    assert summary["qos"].tolist() == ["main", "main"]
    ticks = plots.replay_summary(summary).get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["main"]
    plt.close("all")


def test_the_incomplete_edge_of_an_export_is_named(tmp_path):
    jobs = [(1, 0, 0, 36_000), (2, 36_000, 36_000, 40_000), (3, 54_000, 54_000, 54_100)]
    (tmp_path / "a.txt").write_text(export(*(row(job, "COMPLETED", *at) for job, *at in jobs)))
    store = tl.ingest(tmp_path / "a.txt", tmp_path / "store", capacity="cpu=1", engine="local")
    with pytest.warns(tl.TraceWarning, match=r"complete for start_h=10\.0 and hours=5\.0"):
        sim.replay(store)


def test_unknown_waits_are_not_zero(tmp_path):
    lines = [f"{job} {job} -1 50 4 -1 -1 4 60 -1 1 1 1 -1 -1 -1 -1 -1\n" for job in (1, 2)]
    (tmp_path / "a.swf").write_text("; MaxProcs: 4\n" + "".join(lines))
    store = tl.ingest(tmp_path / "a.swf", tmp_path / "store", engine="local")
    summary = sim.replay_summary(sim.replay(store))
    assert summary[["mean_wait_s", "backlog"]].isna().all(axis=1).tolist() == [True, False]
    with pytest.raises(tl.MissingDataError, match="nothing to calibrate against"):
        sim.calibrate(store)


def test_kth_from_a_store_is_kth_from_its_file(reference, tmp_path):
    path = reference / "data/workloads/KTH-SP2-1996.swf.gz"
    store = tl.ingest(path, tmp_path, engine="local")
    from_file, from_store = (sim.read_workload(source) for source in (path, store))
    expected = sim.simulate(from_file, "easy").metrics["mean_wait"][0]
    assert sim.simulate(from_store, "easy").metrics["mean_wait"][0] == pytest.approx(expected, 0.01)
    summary = sim.replay_summary(sim.replay(store)).set_index("scenario")["mean_wait_s"]
    assert summary["simulated"] == pytest.approx(expected, rel=0.01)
    assert summary["observed"] == pytest.approx(from_file.tasks["recorded_wait"].mean(), rel=0.01)
