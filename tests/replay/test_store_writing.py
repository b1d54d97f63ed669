import numpy as np
import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import history, store_of
from tests.sim.cases import pool, random_workload, workload
from trace_lib import borg, sim


@pytest.mark.parametrize("seed", [0, 1, 4])
def test_the_tables_equal_those_of_the_schedule(seed, tmp_path):
    jobs = random_workload(seed)
    tasks = jobs.tasks.assign(priority=lambda table: np.arange(len(table)) % 3)
    run = sim.simulate(sim.Workload(tasks, cluster=jobs.cluster), preempt=True)
    schedule = run.schedule.assign(response=lambda rows: rows["end"] - rows["submit"])
    assert (schedule["outcome"] == "EVICT").any()
    tasks = schedule.groupby(["priority", "job", "task", "instance"])["response"]
    each = pd.DataFrame({"last": tasks.last(), "total": tasks.sum()})
    groups = each.assign(slowdown=each["total"] / each["last"]).groupby("priority")
    expected = groups.mean().assign(
        measured=groups.size(),
        p95=groups["slowdown"].agg(lambda x: np.quantile(x, 0.95, method="inverted_cdf")),
    )
    store = sim.write_store(run, tmp_path)
    columns = ["mean_last_s", "mean_total_s", "mean_slowdown", "measured", "p95_slowdown"]
    np.testing.assert_allclose(borg.slowdown(store)[columns], expected, rtol=1e-12)
    waste = borg.time_waste(store).set_index("phase")["seconds"]
    assert waste["queued"] == (schedule["start"] - schedule["submit"]).sum()
    assert waste["running"] == (schedule["end"] - schedule["start"]).sum()
    evictions = borg.task_terminations(store)["mean_evict"].item() * len(each)
    assert evictions == pytest.approx((schedule["outcome"] == "EVICT").sum())


def test_names_become_ids_and_the_year_decides_tiers(tmp_path):
    jobs = workload(pool(4), job=["b", "b", "a"], instances=[2, 1, 1], submit=7e8, priority=9)
    run = sim.simulate(jobs)
    store = sim.write_store(run, tmp_path, cell="old", year=2011)
    tasks = store.sql("SELECT job, task, machine, tier, begin_time FROM attempts ORDER BY ALL")
    assert tasks.to_numpy().tolist() == [
        [job, task, 1, "production", 600_000_000] for job, task in [(1, 0), (1, 1), (1, 2), (2, 0)]
    ]
    sim.write_store(run, tmp_path)
    with pytest.raises(ValueError, match="replace=True"):
        sim.write_store(run, tmp_path)
    store = sim.write_store(run, tmp_path, replace=True)
    slowdown = borg.slowdown(store, by="tier")[["cell", "tier", "measured", "origin"]]
    assert slowdown.to_numpy().tolist() == [
        ["old", "production", 4, "simulated"],
        ["simulated", "free", 4, "simulated"],
    ]
    assert store.sql("SELECT DISTINCT outcome FROM jobs")["outcome"].tolist() == ["FINISH"]
    assert set(sim.write_store(run, tmp_path, year=2011, replace=True).summary()["year"]) == {2011}
    assert len(list((tmp_path / "segments").iterdir())) == 2 * 3


def test_an_eviction_at_the_first_instant_stays_an_attempt(tmp_path):
    jobs = workload(pool(1), priority=[0, 1], machine=[0, None])
    store = sim.write_store(sim.simulate(jobs, preempt=True), tmp_path)
    attempts = store.sql("SELECT outcome FROM attempts WHERE job = 1 ORDER BY attempt")
    assert attempts["outcome"].tolist() == ["EVICT", "FINISH"]


def test_an_ingested_cell_is_never_replaced(tmp_path):
    store = store_of(tmp_path, task_events=history("SUBMIT@0", job=1, task=0))
    with pytest.raises(tl.InputError, match="Cell x"):
        sim.write_store(sim.simulate(workload(cpu=[1])), tmp_path / "store", cell="x")
    assert store.summary()["task_events"].tolist() == [1]


def test_failures_outages_and_a_horizon_reach_the_tables(tmp_path):
    jobs = workload(
        sim.Cluster(2, cpu=1),
        job=[1, 1, 2, 3, 4, 5],
        parents=[[], [0], [], [], [], []],
        duration=[10, 10, 10, 99, 99, 99],
        fail_after=[3, None, None, None, None, None],
        max_retries=1,
    )
    outages = pd.DataFrame({"machine": [1], "down": [4], "up": [5]})
    store = sim.write_store(sim.simulate(jobs, outages=outages, horizon=30), tmp_path)
    attempts = store.sql(
        "SELECT job, task, coalesce(outcome::VARCHAR, '') FROM attempts ORDER BY ALL"
    )
    assert attempts.to_numpy().tolist() == [
        *([1, 0, "FAIL"], [1, 0, "FAIL"], [1, 1, "KILL"], [2, 0, "EVICT"], [2, 0, "FINISH"]),
        *([3, 0, ""], [4, 0, ""], [5, 0, ""]),
    ]
    ended = store.sql("SELECT job, outcome::VARCHAR FROM jobs WHERE outcome NOTNULL ORDER BY job")
    assert ended.to_numpy().tolist() == [[1, "FAIL"], [2, "FINISH"]]
    machine = store.machine(2).query("job.isna()")
    assert machine["event"].tolist() == ["ADD", "REMOVE", "ADD"]
    assert machine["time_s"].tolist()[1:] == [4, 5]
