import io

import pandas as pd
import pytest

from tests.sim.test_workloads import CLOUDSIMPY, SWF
from trace_lib import sim


@pytest.fixture
def jobs(tmp_path):
    (tmp_path / "jobs.csv").write_text(CLOUDSIMPY)
    return tmp_path / "jobs.csv"


def table(result):
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout))


def test_a_row_and_a_schedule(cli, jobs, tmp_path):
    path = tmp_path / "out/schedule.csv"
    result = cli("simulate", jobs, "--machines", 1, "--cpu", 2, "--schedule", path)
    assert ",".join(table(result)) == (
        "policy,jobs,tasks,instances,makespan,mean_wait,mean_completion,mean_slowdown,"
        "mean_bounded_slowdown,utilisation,mean_task_span,mean_task_stretch,"
        "evictions,failures,lost_cpu_s,goodput,p95_wait,max_wait,unfinished"
    )
    assert "Offered load: 44.1" in result.stderr
    schedule = pd.read_csv(path)
    assert ",".join(schedule) == (
        "job,task,instance,attempt,priority,machine,submit,start,end,cpu,memory,outcome"
    )
    sim.validate(schedule, sim.read_workload(jobs).window(), cluster=sim.Cluster(1, cpu=2))


def test_windows_print_what_each_prints_alone(cli, jobs):
    together = table(cli("simulate", jobs, "--jobs", 1, "--windows", 2))
    apart = [table(cli("simulate", jobs, "--jobs", 1, "--offset", i)) for i in (0, 1)]
    pd.testing.assert_frame_equal(together, pd.concat(apart, ignore_index=True))


def test_mixed_machines(cli, jobs, tmp_path):
    types = ["--machine-type", 2, 0.1, 1, "--machine-type", 1, 8, 1]
    table(cli("simulate", jobs, *types, "--schedule", tmp_path / "schedule.csv"))
    assert set(pd.read_csv(tmp_path / "schedule.csv")["machine"]) == {2}


def test_an_swf_log_runs_on_its_own_pool(cli, tmp_path):
    (tmp_path / "log.swf").write_text(SWF)
    for flags, wait in [([], 9), (["--cpu", 12], 0)]:
        result = cli("simulate", tmp_path / "log.swf", "--policy", "easy", *flags)
        assert table(result)["mean_wait"][0] == wait
        assert "left out 1" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--policy", "first-fit"], "Did you mean 'first_fit'"),
        (["--cpu", 0.75], "Task 1 of job 7 fits no machine"),
        (["--offset", 2], "only 2"),
        (["--overcommit", "nan"], "overcommit is nan"),
    ],
)
def test_bad_flags(cli, jobs, flags, message):
    result = cli("simulate", jobs, *flags)
    assert (bool(result.exit_code), result.stdout) == (True, "")
    assert message in result.stderr


def test_the_workload_is_not_overwritten(cli, jobs):
    assert cli("simulate", jobs, "--schedule", jobs).exit_code
    assert jobs.read_text() == CLOUDSIMPY


def test_the_help_names_every_policy(cli):
    text = cli("simulate", "--help").stdout
    assert [policy for policy in sim.SCHEDULERS if policy not in text] == []


def test_runs_written_as_a_store(cli, jobs, tmp_path):
    store = ("--store", tmp_path / "runs")
    instances = table(cli("simulate", jobs, *store))["instances"].item()
    table(cli("simulate", jobs, *store, "--cell", "sjf"))
    assert "--replace" in cli("simulate", jobs, *store, "--cell", "sjf").stderr
    table(cli("simulate", jobs, *store, "--policy", "sjf", "--cell", "sjf", "--replace"))
    slowdown = table(cli("table", "slowdown", *store))
    assert slowdown[["cell", "measured", "origin"]].to_numpy().tolist() == [
        [cell, instances, "simulated"] for cell in ("simulated", "sjf")
    ]
    assert "--store holds one window" in cli("simulate", jobs, *store, "--windows", 2).stderr
    assert "Give --store too" in cli("simulate", jobs, "--cell", "x").stderr


def test_gangs_outages_and_checkpoints(cli, tmp_path):
    jobs, outages, schedule = (tmp_path / f"{name}.csv" for name in ("jobs", "outages", "schedule"))
    jobs.write_text("job,submit,duration,gpu,instances,user\n1,0,100,8,2,ann\n2,50,10,8,1,bob\n")
    outages.write_text("\ufeffMachine; Down; Up\r\n1;45;70\r\n")
    flags = ["--machines", 2, "--gpu", 8, "--outages", outages, "--backfill", "none"]
    flags += ["--set", "gang=true", "--set", "checkpoint_every=20"]
    row = table(cli("simulate", jobs, *flags, "--schedule", schedule))
    assert row[["makespan", "evictions", "lost_gpu_s"]].to_numpy().tolist() == [[140, 2, 80]]
    assert pd.read_csv(schedule)["gpu"].tolist() == [8] * 5
    by_user = table(cli("simulate", jobs, *flags, "--by", "user"))
    assert by_user[["user", "max_wait"]].to_numpy().tolist() == [["ann", 0], ["bob", 80]]
    outages.write_text("machine,down,up\n5,1,\n")
    assert "line 2: machine is 5, but must be one" in cli("simulate", jobs, *flags).stderr
    assert "Did you mean 'gang'" in cli("simulate", jobs, "--set", "gangs=true").stderr


def test_the_load_and_the_warm_up(cli, jobs):
    result = cli("simulate", jobs, "--load", 0.5, "--warmup", 0.5)
    assert table(result)["jobs"].item() == 1
    assert "Offered load: 0.5" in result.stderr


@pytest.mark.parametrize("text", ["", "\n\n", "machine,down\n0,5\n"])
def test_a_faulty_file_of_outages_is_named_once(cli, jobs, tmp_path, text):
    (outages := tmp_path / "down.csv").write_text(text)
    assert cli("simulate", jobs, "--outages", outages).stderr.count("down.csv") == 1
