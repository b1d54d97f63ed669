"""The replay of job logs that have no configuration."""

import matplotlib.pyplot as plt
import pytest

import trace_lib as tl
from tests.logs.exports import HEADER, export, row
from tests.replay.test_replay import rows
from trace_lib import borg, plots, sim
from trace_lib.history.caveats import caveats_of

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")


def log(folder, nodes="n1", **options):
    """Four CPUs, served in order. Job 3 could have run beside job 1."""
    (folder / "jobs.txt").write_text(
        export(
            row(1, "COMPLETED", 0, 0, 100, tres="cpu=3"),
            row(2, "FAILED", 10, 100, 150, tres="cpu=4"),
            row(3, "COMPLETED", 20, 150, 200, tres="cpu=1", user="bob"),
            row(10, "CANCELLED", 30, None, 90),
        ).replace("n1", nodes)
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
    store = log(tmp_path, nodes="")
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


def test_a_window_begins_where_an_export_is_complete(tmp_path):
    jobs = [
        (1, 0, 0, 36_000),
        *((n, *[36_000 + 200 * (n - 2)] * 2, 35_700 + 200 * n) for n in range(2, 10)),
    ]
    (tmp_path / "a.txt").write_text(export(*(row(job, "COMPLETED", *at) for job, *at in jobs)))
    store = tl.ingest(tmp_path / "a.txt", tmp_path / "store", capacity="cpu=1", engine="local")
    replay = sim.replay(store)
    assert replay.observed["job"].tolist() == list("23456789")
    assert "from hour 10, before" in caveats_of(replay.errors)[-1].text
    with pytest.raises(tl.MissingDataError, match="no step of 24 h"):
        borg.load(store, step="1D")


def test_unknown_waits_are_not_zero(tmp_path):
    lines = [f"{job} {job} -1 50 4 -1 -1 4 60 -1 1 1 1 -1 -1 -1 -1 -1\n" for job in (1, 2)]
    (tmp_path / "a.swf").write_text("; MaxProcs: 4\n" + "".join(lines))
    store = tl.ingest(tmp_path / "a.swf", tmp_path / "store", engine="local")
    summary = sim.replay_summary(sim.replay(store))
    assert summary[["mean_wait_s", "backlog"]].isna().all(axis=1).tolist() == [True, False]
    with pytest.raises(tl.MissingDataError, match="does not say when"):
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


def ingested(folder, **options):
    """On one CPU, jobs of 50 s and 10 s wait for another. The long one went first."""
    jobs = [(1, 0, 0, 100, 5), (2, 1, 100, 150, 2000), (3, 2, 150, 160, 7)]
    rows = [f"{row(job, 'COMPLETED', *times)}|{priority}" for job, *times, priority in jobs]
    (folder / "jobs.txt").write_text("\n".join([f"{HEADER}|Priority", *rows, ""]))
    return tl.ingest(folder / "jobs.txt", folder / "store", capacity={"cpu": 1}, **options)


@pytest.mark.parametrize(
    ("options", "starts"),
    [({}, [0, 110, 100]), ({"tiers": {"high": 1000, "low": 0}}, [0, 100, 150])],
)
def test_only_a_logs_tiers_outrank_the_policy(tmp_path, options, starts):
    ingested(tmp_path, **options)
    replayed = sim.replay(tmp_path / "store", policy="sjf").simulated
    assert replayed["start"].tolist() == starts
    assert replayed["priority"].tolist() == [5, 2000, 7]
    workload = sim.read_workload(tmp_path / "store")
    assert sim.simulate(workload, "sjf").schedule.sort_values("job")["start"].tolist() == starts
    recorded = sim.Scheduler(order=lambda queue: -queue.recorded_priority)
    assert sim.simulate(workload, recorded).schedule["job"].tolist() == ["1", "2", "3"]


def store_of(folder, *jobs, **options):
    (folder / "jobs.txt").write_text(export(*jobs))
    return tl.ingest(folder / "jobs.txt", folder / "store", **options)


def one_after_another(count, **more):
    return [row(job + 1, "COMPLETED", 0, 60 * job, 60 * job + 60, **more) for job in range(count)]


def mean_wait(store, **options):
    return sim.replay_summary(sim.replay(store, **options))["mean_wait_s"].iloc[-1]


def test_a_partition_gets_the_nodes_that_the_log_shows(tmp_path):
    wide = row(9, "COMPLETED", 0, 0, 60, tres="cpu=56", partition="big", nodes="n2")
    store = store_of(tmp_path, *one_after_another(4, tres="cpu=8"), wide, capacity="cpu=64")
    assert mean_wait(store, where="partition = 'main'") == 90
    assert mean_wait(store, where="partition = 'main'", machine_share={"main": 2}) == 30
    assert sim.simulate(sim.read_workload(store), "fcfs").metrics["max_wait"].item() == 180
    with pytest.raises(tl.InputError, match="Did you mean 'main'"):
        sim.replay(store, machine_share={"mian": 2})
    with pytest.raises(tl.InputError, match="no such configuration"):
        sim.replay(store, weights={"age": 1})


def test_a_full_partition_holds_up_no_other(tmp_path):
    late = row(9, "COMPLETED", 1, 1, 61, tres="cpu=56", partition="big", nodes="n2")
    store = store_of(tmp_path, *one_after_another(4, tres="cpu=8"), late, capacity="cpu=64")
    waits = sim.simulate(sim.read_workload(store), "fcfs").jobs["wait"]
    assert sorted(waits) == [0, 0, 60, 120, 180]


def test_gpus_of_an_unknown_number_are_as_many_as_ever_ran(tmp_path):
    for nodes in ("n1", ""):
        (folder := tmp_path / f"on {nodes}").mkdir()
        jobs = one_after_another(4, tres="cpu=1,gres/gpu=4", nodes=nodes)
        assert mean_wait(store_of(folder, *jobs, capacity="cpu=64")) == 90


def test_a_job_must_fit_one_node(tmp_path):
    (nodes := tmp_path / "nodes.txt").write_text("NODELIST|CPUS|MEMORY\nn1|8|65536\nn2|8|65536\n")
    jobs = [
        *one_after_another(2, tres="cpu=1,mem=40G"),
        row(3, "COMPLETED", 0, 0, 60, tres="cpu=1,mem=40G", nodes="n2"),
    ]
    assert mean_wait(store_of(tmp_path, *jobs, capacity=nodes)) == 20
    (other := tmp_path / "other").mkdir()
    store = store_of(other, row(1, "COMPLETED", 0, 0, 9, tres="cpu=1,mem=200G"), capacity=nodes)
    with pytest.raises(tl.InputError, match=r"Job 1 of jobs needs cpu 0\.25, memory 50 on each"):
        sim.replay(store)


def test_waits_beside_idle_machines_earn_no_answer(tmp_path):
    """A limit that the log does not state holds one user to 8 of 10 CPUs."""
    starts = [job // 8 * 60 for job in range(24)]
    jobs = [row(job + 1, "COMPLETED", 0, start, start + 60) for job, start in enumerate(starts)]
    store = store_of(tmp_path, *jobs, capacity="cpu=10")
    assert borg.wait_causes(store).set_index("cause")["share"].to_dict() == {
        "no_room": 0,
        "unexplained": 1,
    }
    runs = sim.what_if(sim.calibrate(store), {"more": {"machine_share": 2}}, seeds=1, starts=1)
    assert runs["ratio"].between(0.5, 2).all()
    assert runs["value"].isna().all()
    assert set(runs["verdict"]) == {"not reproduced"}


def test_a_written_run_keeps_the_ids_of_a_log(tmp_path):
    replay = sim.replay(log(tmp_path, capacity={"cpu": 4}))
    written = sim.write_store(replay, tmp_path / "out").sql("SELECT job FROM jobs ORDER BY job")
    assert written["job"].tolist() == [1, 2, 3, 10]


def test_a_workload_says_that_running_tasks_have_their_remaining_time(tmp_path):
    jobs = sim.read_workload(log(tmp_path, capacity={"cpu": 4}), start_h=40 / 3600)
    assert jobs.tasks["duration"].tolist() == [60, 50, 50]
    assert any("remaining time" in c.text for c in caveats_of(sim.simulate(jobs).metrics))


def test_unlike_logs_lie_side_by_side(tmp_path):
    store = log(tmp_path, capacity={"cpu": 4}, cell="slurm").paths[0]
    (tmp_path / "b.swf").write_text("1 0 5 10 1 -1 -1 1 10 -1 1 1 1 -1 7 -1 -1 -1\n")
    both = tl.ingest(tmp_path / "b.swf", store, cell="swf")
    assert borg.totals(both, by="tier")["partition_or_queue"].tolist() == ["main", "7"]
    with pytest.warns(tl.TraceWarning, match="size of cluster swf is unknown.*left out"):
        assert set(borg.wait_causes(both, by="tier")["cell"]) == {"slurm"}
