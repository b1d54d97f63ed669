import pandas as pd
import pytest
from scipy import stats

from tests.sim.cases import pool, random_workload, workload
from trace_lib import Engine, InputError, TraceWarning, sim
from trace_lib.history.caveats import caveats_of


def test_rows_equal_single_runs_for_any_number_of_workers():
    jobs = [random_workload(seed) for seed in range(3)]
    one, two = (
        sim.compare(jobs, ["sjf", "random"], seeds=[4, 5], engine=Engine(workers=n)) for n in (1, 2)
    )
    pd.testing.assert_frame_equal(one, two)
    assert len(one) == 12
    alone = sim.simulate(jobs[2], "random", seed=5).metrics
    assert one.iloc[-1][alone.columns].tolist() == alone.iloc[0].tolist()


def test_a_function_reaches_worker_processes():
    def lowest(demand, free):
        return (free >= demand).all(axis=1).argmax()

    mine = sim.Scheduler(place=lowest, name="mine")
    jobs = [random_workload(seed) for seed in range(2)]
    runs = sim.compare(jobs, ["first_fit", mine], engine=Engine(workers=2))
    summary = sim.paired_differences(runs, "mean_completion")
    assert summary[["policy", "equal"]].to_numpy().tolist() == [["first_fit", 2], ["mine", 2]]


def runs_of(a, b, **columns):
    table = pd.DataFrame({"workload": range(len(a)), "seed": 0, "a": a, "b": b} | columns)
    runs = table.melt(["workload", "seed"], var_name="policy", value_name="makespan")
    return runs.assign(makespan_bound=5.0, origin="simulated")


def test_the_interval_is_that_of_a_paired_t_test():
    a, b = [10, 200, 3000, 40], [8, 200, 2990, 41]
    row = sim.paired_differences(runs_of(a, b), confidence=0.9).iloc[1]
    interval = stats.ttest_rel(b, a).confidence_interval(0.9)
    assert (row.difference_low, row.difference_high) == pytest.approx(tuple(interval))
    assert (row.difference, row.better, row.equal, row.worse) == (-2.75, 2, 1, 1)


def test_seeds_do_not_pass_for_more_workloads():
    runs = runs_of([1, 1, 2, 2], [2, 4, 2, 2], workload=[0, 0, 1, 1], seed=[0, 1, 0, 1])
    assert sim.paired_differences(runs)["pairs"].tolist() == [2, 2]
    assert sim.paired_differences(runs[runs["workload"] == 0])["difference"].tolist() == [0, 2]


def test_seeds_that_change_nothing_are_one_pair():
    runs = sim.compare(random_workload(3), ["fcfs", "sjf", "random"], seeds=range(5))
    summary = sim.paired_differences(runs, "mean_wait").set_index("policy")
    assert summary["pairs"].tolist() == [1, 1, 5]
    assert summary.loc["sjf", ["better", "equal", "worse"]].sum() == 1
    assert summary["difference_low"].isna().tolist() == [True, True, False]


def test_what_cannot_be_paired_is_refused():
    with pytest.raises(InputError, match="exactly one makespan"):
        sim.paired_differences(runs_of([1, 2], [3, 4])[:-1])
    with pytest.raises(InputError, match="share a name"):
        sim.compare(random_workload(0), ["sjf", sim.SCHEDULERS["sjf"]])


def test_a_metric_of_other_jobs_is_empty():
    """By the horizon `fcfs` has finished job 0 and `sjf` job 1: as many, but not the same."""
    jobs = workload(pool(1), duration=[9, 2])
    runs = sim.compare(jobs, ["fcfs", "sjf", "longest_first"], horizon=10)
    assert runs["unfinished"].tolist() == [1, 1, 1]
    with pytest.warns(TraceWarning, match="mean_completion of sjf is empty"):
        summary = sim.paired_differences(runs, "mean_completion")
    assert summary[["mean", "difference"]].isna().all(axis=1).tolist() == [False, True, False]
    assert summary[["pairs", "better", "equal", "worse"]].iloc[1].tolist() == [0, 0, 0, 0]
    assert sim.paired_differences(runs, "utilisation")["difference"].tolist() == [0, 0, 0]


def test_an_overload_is_a_caveat_of_every_table():
    jobs = workload(pool(1), submit=[0, 5])
    run, runs = sim.simulate(jobs), sim.compare([jobs.with_load(0.5), jobs], ["fcfs", "sjf"])
    for table in (run.metrics, run.jobs, run.schedule, run.timeline(), sim.compare(jobs, "sjf")):
        assert [caveat.text for caveat in caveats_of(table)] == ["offered load above 1"]
    assert caveats_of(sim.paired_differences(runs))[0].text == "offered load above 1 in some runs"
    assert caveats_of(sim.simulate(jobs, overcommit=4).metrics) == []
