"""The published workloads, against the answers of CloudSimPy and of an SWF simulator."""

import pandas as pd
import pytest

from trace_lib import TraceWarning, sim


def test_every_cloudsimpy_row(reference):
    jobs = sim.read_workload(reference / "data/workloads/alibaba2017-jobs.csv.gz")
    expected = pd.read_csv(reference / "expected/cloudsimpy.csv")
    assert len(expected)
    for row in expected.itertuples():
        cluster = sim.Cluster(row.machines, cpu=row.cpu, memory=row.memory)
        run = sim.simulate(
            jobs.window(row.offset, row.jobs), row.policy, cluster=cluster, compat=True
        )
        got = run.metrics.iloc[0]
        assert (got.instances, got.makespan) == (row.instances, row.makespan)
        assert got.mean_task_span == pytest.approx(row.average_completion, rel=1e-12)
        assert got.mean_task_stretch == pytest.approx(row.average_slowdown, rel=1e-12)


def test_every_swf_row(reference):
    expected = pd.read_csv(reference / "expected/swf.csv")
    assert len(expected)
    for log, rows in expected.groupby("log"):
        with pytest.warns(TraceWarning, match="without a positive run time"):
            jobs = sim.read_workload(reference / "data/workloads" / log)
        for row in rows.itertuples():
            got = sim.simulate(jobs, row.policy).metrics.iloc[0]
            assert (got.jobs, jobs.cluster.machines["cpu"].sum()) == (row.jobs, row.processors)
            assert got.mean_wait == pytest.approx(row.mean_wait, rel=1e-12)
            assert got.mean_bounded_slowdown == pytest.approx(row.mean_bounded_slowdown, rel=1e-12)


def test_the_alibaba_2018_excerpt(reference):
    with pytest.warns(TraceWarning, match="13 with a cycle"):
        jobs = sim.read_workload(reference / "data/workloads/alibaba2018-batch-task.csv.gz")
    assert jobs.jobs + sum(jobs.dropped.values()) == 2120
    idle = sim.simulate(sim.Workload(jobs.tasks.assign(instances=1, cpu=0, memory=0)))
    assert idle.metrics["mean_completion"][0] == pytest.approx(281, abs=1)  # as the file records
    window = jobs.window(100, 20)
    sim.validate(sim.simulate(window, "critical_path").schedule, window)


def test_alibabas_gpu_trace_runs_on_its_own_nodes(reference):
    with pytest.warns(TraceWarning, match="897 that never ran"):
        pods = sim.read_workload(
            reference / "data/job-logs/alibaba-gpu/openb_pod_list_default.csv.gz"
        )
    assert (len(pods.cluster), pods.cluster.machines["gpu"].sum()) == (1523, 6212)
    sim.simulate(pods, "best_fit").validate()
    crowded = sim.simulate(pods, "easy", cluster=sim.Cluster(6, gpu=8))
    crowded.validate()
    assert crowded.metrics["mean_wait"].item() > 0
