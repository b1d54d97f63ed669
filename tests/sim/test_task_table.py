import numpy as np
import pandas as pd
import pytest

from tests.sim.cases import pool, workload
from trace_lib import InputError, sim


def test_a_low_estimate_stays_and_the_default_is_the_duration():
    assert workload(duration=[10, 10], estimate=[1, 30]).tasks["estimate"].tolist() == [1, 30]
    assert workload(requested=[4, None, 0]).tasks["estimate"].tolist() == [10, 10, 10]


def test_assign_keeps_the_cluster_the_origin_and_other_columns():
    jobs = sim.Workload(workload(requested=[5, 6]).tasks, cluster=pool(3), origin="synthetic")
    changed = jobs.assign(estimate=1, limit="requested", user="ann", cpu=lambda t: t["cpu"] * 2)
    assert (changed.cluster, changed.origin) == (jobs.cluster, "synthetic")
    columns = ["estimate", "limit", "user", "cpu"]
    assert changed.tasks[columns].to_numpy().tolist() == [[1, 5, "ann", 2], [1, 6, "ann", 2]]
    assert "limit" not in changed.assign(limit=None).tasks
    assert jobs.tasks["cpu"].tolist() == [1, 1]


def test_only_a_default_estimate_follows_the_duration():
    assert workload(cpu=[1]).assign(duration=50).tasks["estimate"].item() == 50
    assert workload(estimate=[10]).assign(duration=50).tasks["estimate"].item() == 10


def test_scaling_the_load_compresses_the_arrivals():
    jobs = workload(pool(1), submit=[100, 130, 160])
    assert jobs.scale_load(2).tasks["submit"].tolist() == [100, 115, 130]
    assert jobs.with_load(0.25).tasks["submit"].tolist() == pytest.approx([100, 160, 220])
    with pytest.raises(InputError, match="arrive at once"):
        workload(cpu=[1, 1]).with_load(0.5)


def test_a_named_resource_counts_towards_the_load():
    tasks = pd.DataFrame({"job": [1, 2], "submit": [0, 10], "duration": 5, "gpu": [4, None]})
    assert sim.offered_load(sim.Workload(tasks, cluster=sim.Cluster(1, gpu=8))) == 0.25


def test_failure_times_are_numbers_or_lists():
    times = workload(fail_after=[[3, 4], 5, None, [], np.inf]).tasks["fail_after"]
    assert times.fillna("never").tolist() == [(3, 4), 5, "never", (), "never"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"gang": ["yes"]}, "gang is yes"),
        ({"gang": [True, False], "job": 1}, "differs in `gang`"),
        ({"gang": True, "job": 1, "parents": [[], [0]]}, "has parents"),
        ({"gang": True, "job": 1, "machine": [0, None]}, "differs in `machine`"),
        ({"fail_after": [[1, -2]]}, "fail_after is -2"),
        ({"max_retries": [1.5]}, "max_retries is 1.5"),
        ({"checkpoint_every": ["hourly"]}, "checkpoint_every is hourly"),
        ({"requested": pd.to_timedelta(["1h"])}, "number of seconds"),
    ],
)
def test_bad_columns_name_the_task(columns, message):
    with pytest.raises(InputError, match=message):
        workload(**columns)


def test_failure_times_and_gangs_survive_a_csv_file(tmp_path):
    jobs = workload(fail_after=[[3.25, 4], [1], [], 5, None], gang=["TRUE", "false", None, 1, 0])
    assert jobs.tasks["gang"].tolist() == [True, False, False, True, False]
    sim.write_workload(jobs, tmp_path / "jobs.csv")
    columns = ["fail_after", "gang"]
    assert sim.read_workload(tmp_path / "jobs.csv").tasks[columns].equals(jobs.tasks[columns])
