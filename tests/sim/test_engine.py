import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.sim import pinned
from tests.sim.cases import pool, starts, workload
from trace_lib import InputError, TraceWarning, sim
from trace_lib.sim.engine.driver import Driver
from trace_lib.sim.engine.jit import entry_point
from trace_lib.sim.scenario import Scenario


@pytest.mark.parametrize("count", [3, 6, 7, 20, 1000])
def test_equal_shares_fill_a_machine_exactly(count):
    jobs = workload(pool(1), cpu=[1 / count, 1], instances=[count + 1, 1])
    assert sim.simulate(jobs).schedule["start"].tolist() == [0] * count + [10, 20]


def test_a_demand_just_too_large_waits():
    assert starts(sim.simulate(workload(pool(1), cpu=[0.5, 0.500000001]))) == [0, 10]


def test_completions_and_arrivals_precede_the_pass():
    jobs = workload(pool(1), submit=[0, 1, 10], duration=[10, 5, 1])
    assert starts(sim.simulate(jobs, "sjf")) == [0, 11, 10]


def test_measures_on_paper():
    jobs = workload(
        pool(2),
        job=["a", "a", "b"],
        task=[1, 2, 1],
        submit=[100, 100, 105],
        duration=[10, 20, 4],
        instances=[3, 1, 1],
        cpu=[1, 1, 2],
        parents=[[], [1], []],
    )
    run = sim.simulate(jobs)
    assert run.schedule["start"].tolist() == [100, 100, 110, 120, 140]
    assert run.metrics.iloc[0].to_dict() == pytest.approx(
        {
            **{"policy": "first_fit", "jobs": 2, "tasks": 3, "instances": 5, "makespan": 44},
            "mean_wait": (0 + 35) / 2,
            "mean_completion": (40 + 39) / 2,
            "mean_slowdown": (40 / 30 + 39 / 4) / 2,
            "mean_bounded_slowdown": (40 / 30 + 39 / 10) / 2,
            "utilisation": 58 / 88,
            "mean_task_span": (20 + 20 + 4) / 3,
            "mean_task_stretch": (2 + 1 + 1) / 3,
            **{"evictions": 0, "failures": 0, "lost_cpu_s": 0, "goodput": 58 / 88},
            **{"p95_wait": 35, "max_wait": 35, "unfinished": 0},
        }
    )
    timeline = run.timeline(steps=2)
    assert timeline["cpu_utilisation"].tolist() == pytest.approx([32 / 44, 26 / 44])
    assert timeline["queue_length"].tolist() == pytest.approx([(10 + 20 + 17) / 22, 18 / 22])
    assert sim.makespan_bound(jobs) == 30
    assert sim.offered_load(jobs) == 58 / (2 * 5)


def test_an_evicted_instance_queues_again_and_starts_over():
    jobs = workload(
        pool(3), submit=[0, 0, 4], instances=[1, 2, 1], priority=[0, 1, 9], cpu=[1, 1, 2]
    )
    run = sim.simulate(jobs, preempt=True)
    columns = ["job", "instance", "attempt", "submit", "start", "end", "outcome"]
    assert run.schedule[columns].to_numpy().tolist() == [
        [1, 0, 0, 0, 0, 10, "FINISH"],
        [1, 1, 0, 0, 0, 4, "EVICT"],
        [0, 0, 0, 0, 0, 4, "EVICT"],
        [2, 0, 0, 4, 4, 14, "FINISH"],
        [1, 1, 1, 4, 10, 20, "FINISH"],
        [0, 0, 1, 4, 14, 24, "FINISH"],
    ]
    assert run.metrics["utilisation"][0] == pytest.approx(58 / 72)
    assert starts(sim.simulate(jobs)) == [0, 0, 10]


def test_pinned_tasks_start_on_their_machines_and_can_be_evicted():
    cluster = sim.Cluster(cpu=[1, 2], names=[700, 800])
    jobs = workload(cluster, machine=[800, 800, None], cpu=[1, 1, 2], priority=[0, 0, 1])
    schedule = sim.simulate(jobs).schedule
    assert schedule[["machine", "start"]].to_numpy().tolist() == [[800, 0], [800, 0], [800, 10]]
    schedule = sim.simulate(jobs, preempt=True).schedule
    assert schedule["end"].tolist() == [0, 0, 10, 10, 20]
    sim.validate(schedule, jobs)


def test_overcommit_admits_a_crowded_start():
    jobs = workload(pool(2), machine=[0, 0, 0])
    with pytest.raises(InputError, match=r"job 2 does not fit machine 0, where its column"):
        sim.simulate(jobs)
    assert sim.simulate(jobs, overcommit=1.5).metrics["utilisation"][0] == 1.5
    with pytest.raises(InputError, match="machine is 3, but must be empty, or a machine"):
        sim.simulate(workload(pool(2), machine=[3]))


def test_a_task_that_fits_no_one_machine_is_named():
    jobs = workload(sim.Cluster(cpu=[8, 2], memory=[1, 4]), cpu=[8, 2, 4], memory=[1, 4, 2])
    with pytest.raises(InputError, match="Task 0 of job 2 fits no machine: it needs cpu 4, mem"):
        sim.simulate(jobs)


def test_compat_names_the_task_that_rounding_strands():
    jobs = workload(pool(1), cpu=[0.3, 0.1, 1], duration=[2, 3, 2])
    with pytest.raises(InputError, match=r"job 2 was never placed.*rounding"):
        sim.simulate(jobs, compat=True)


def test_the_compat_clock_on_paper():
    jobs = workload(submit=[0, 1, 3, 4, 4], duration=[0.5, 2.5, 2, 2, 1])
    run = sim.simulate(jobs, compat=True)
    assert starts(run) == [1, 2, 3, 4, 5]
    assert set(run.schedule["machine"]) == {4}
    assert run.metrics["makespan"][0] == 7


def test_overload_warns():
    with pytest.warns(TraceWarning, match="offered load is 4:"):
        sim.simulate(workload(pool(1), submit=[0, 5]))


@pytest.mark.parametrize(("place", "choose"), [("best_fit", np.argmin), ("worst_fit", np.argmax)])
def test_the_tree_of_a_large_cluster_finds_what_a_scan_does(place, choose):
    def scan(demand, free):
        fitting = np.flatnonzero((free >= demand).all(axis=1) & free.any(axis=1))
        return fitting[choose(free[fitting, :2].sum(axis=1))]

    random = np.random.default_rng(0)
    cluster = sim.Cluster(cpu=random.choice([8, 16], 100), memory=random.choice([8, 16], 100))
    sizes = random.integers(1, 9, (4, 600))
    jobs = workload(cluster, submit=sizes[0], duration=sizes[1], cpu=sizes[2], memory=sizes[3])
    outages = sim.generate_outages(cluster, mtbf=20, until=50, repair=3)
    ours, plain = (
        sim.simulate(jobs, sim.Scheduler(place=x), outages=outages) for x in (place, scan)
    )
    assert ours.schedule.equals(plain.schedule)


def steps(jobs, policy):
    """The engine's own count of its work, which no other process disturbs."""
    driver = Driver(Scenario(jobs), sim.SCHEDULERS[policy], policy)
    driver.serve()
    return driver.run.work


def test_a_long_queue_on_many_machines_costs_little_per_placement():
    random, count = np.random.default_rng(0), 20_000
    jobs = workload(
        sim.Cluster(1000, cpu=1),
        submit=random.random(count) * 10,
        duration=random.uniform(5, 50, count),
        cpu=random.uniform(0.05, 0.6, count),
        memory=random.uniform(0.05, 0.6, count),
    )
    assert steps(jobs, "first_fit") / count < 500  # a scan of the queue would be more


@pytest.mark.parametrize(("kind", "policy"), [("batch", "easy"), ("gpu", "easy_sjbf")])
def test_easy_does_not_walk_a_deep_queue(kind, policy):
    short, long = (sim.generate_workload(jobs, kind=kind, load=2) for jobs in (2000, 20_000))
    assert steps(long, policy) < 20 * steps(short, policy)


@pytest.mark.parametrize("place", ["first_fit", lambda demand, free: 0])
def test_ctrl_c_stops_a_run(place):
    jobs = workload(pool(1), duration=[1e9, 1e9], checkpoint_every=0)
    endless = sim.Scheduler(order="attained", preempt="order", quantum=0.5, place=place)
    sim.simulate(workload(cpu=[1]))
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        sim.simulate(jobs, endless)


def test_the_same_source_runs_without_the_compiler():
    script = "from tests.sim import pinned; print([pinned.digest(x, 1) for x in pinned.POLICIES])"
    environment, root = os.environ | {"NUMBA_DISABLE_JIT": "1"}, Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=root)
    expected = json.loads((pinned.FIXTURES / "schedules.json").read_text())
    assert json.loads(printed) == [digests[1] for digests in expected.values()]


def half(number):
    return number // 2


def test_compiled_code_is_kept_in_the_cache_and_rebuilt_if_damaged(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TRACE_LIB_CACHE", str(tmp_path))

    def result_and_whether_it_compiled():
        return entry_point(half, "half")(8), "Compiling" in capsys.readouterr().err

    assert result_and_whether_it_compiled() == (4, True)
    for ending in ("nbc", "nbi"):
        assert result_and_whether_it_compiled() == (4, False)
        (path,) = tmp_path.rglob(f"*.{ending}")
        path.write_bytes(path.read_bytes()[:-20])
        assert result_and_whether_it_compiled() == (4, True)


def test_too_little_memory_is_explained(monkeypatch):
    monkeypatch.setattr("trace_lib.sim.engine.setup.memory_bytes", lambda: 10**9)
    with pytest.raises(InputError, match="too little memory for 90,000,000 instances"):
        sim.simulate(workload(instances=[90_000_000]))


@pytest.mark.parametrize(
    "policy", ["easy", "conservative", pinned.NewestFirst(), pinned.POLICIES["deepjs"]]
)
def test_endless_retries_stop_at_the_limit(policy, monkeypatch):
    monkeypatch.setattr("trace_lib.sim.engine.driver.MOST_RESTARTS", 50)
    jobs = workload(fail_after=[None, 1], max_retries=50)
    assert sim.simulate(jobs, policy).metrics["failures"].item() == 51
    with pytest.raises(InputError, match=r"limit of 50 retries.*job 1 has the most"):
        sim.simulate(jobs.assign(max_retries=1e15), policy)


@pytest.mark.parametrize(
    "policy", ["easy", "conservative", pinned.NewestFirst(), pinned.POLICIES["deepjs"]]
)
def test_the_log_of_attempts_grows_with_the_retries_and_no_faster(policy):
    run = sim.simulate(workload(fail_after=[None, 1], max_retries=5000), policy)
    assert len(run.schedule) == 5002
    assert len(run._attempts.base) < 20_000
