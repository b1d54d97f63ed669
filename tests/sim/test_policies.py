import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sim import pinned
from tests.sim.cases import POOL_POLICIES, pool, random_workload, starts, workload
from tests.sim.plain import Plain
from trace_lib import InputError, sim

NAMES = list(sim.SCHEDULERS)[:11]
seeds = st.integers(0, 2**32)
COLUMNS = ["job", "task", "instance", "attempt", "machine", "start", "end", "outcome"]


def rows(run):
    return list(run.schedule[COLUMNS].itertuples(index=False, name=None))


@pytest.mark.parametrize("policy", [name for name in NAMES if name != "random"])
@given(seed=seeds)
@settings(max_examples=20)
def test_the_engine_agrees_with_plain_python(policy, seed):
    jobs = random_workload(seed, one_pool=policy in POOL_POLICIES)
    assert rows(sim.simulate(jobs, policy)) == Plain(jobs, policy).run()


@pytest.mark.parametrize("policy", ["first_fit", "sjf"])
@given(seed=seeds)
@settings(max_examples=15)
def test_preemption_agrees_with_plain_python(policy, seed):
    jobs = random_workload(seed)
    assert rows(sim.simulate(jobs, policy, preempt=True)) == Plain(jobs, policy, True).run()


@pytest.mark.parametrize(("policy", "preempt"), [("first_fit", True), ("best_fit", False)])
def test_agreement_when_many_machines_are_freed_at_once(policy, preempt):
    random = np.random.default_rng(0)
    cpu, memory = random.integers(7, 17, (2, 60))
    columns = {"cpu": cpu, "memory": memory, "priority": random.integers(0, 3, 60)}
    cluster = sim.Cluster(80, cpu=16, memory=16)
    jobs = workload(cluster, instances=4, submit=np.arange(60) // 40 * 15, **columns)
    expected = Plain(jobs, policy, preempt).run()
    assert len({row[4] for row in expected if row[6] == 10}) > 64
    assert rows(sim.simulate(jobs, policy, preempt=preempt)) == expected


@pytest.mark.parametrize("policy", NAMES)
@given(
    seed=seeds,
    option=st.sampled_from([{}, {"preempt": True}, {"compat": True}]),
    overcommit=st.sampled_from([1, 1.3]),
)
@settings(max_examples=12)
def test_every_schedule_is_valid_and_above_the_bound(policy, seed, option, overcommit):
    jobs = random_workload(seed, one_pool=policy in POOL_POLICIES)
    option = {} if policy in POOL_POLICIES else option
    run = sim.simulate(jobs, policy, seed=seed, overcommit=overcommit, **option)
    sim.validate(run.schedule, jobs, overcommit=overcommit)
    assert run.metrics["makespan"][0] >= sim.makespan_bound(jobs, overcommit=overcommit) - 1e-9


@given(seed=seeds)
def test_easy_never_delays_the_heads_reservation(seed):
    jobs = random_workload(seed, one_pool=True, rigid=True)
    tasks = jobs.tasks.assign(start=starts(sim.simulate(jobs, "easy")))
    start, demand = tasks["start"].to_numpy(), tasks[["cpu", "memory", "disk"]].to_numpy()
    end, expected_end = start + tasks["duration"].to_numpy(), start + tasks["estimate"].to_numpy()
    for i, submit in enumerate(tasks["submit"]):
        at_head = max([submit, *start[:i]])
        ahead = (start < at_head) | (tasks.index < i)
        running = ahead & (end > at_head)
        reservation = min(
            time
            for time in [at_head, *expected_end[running]]
            if (demand[running & (expected_end > time)].sum(axis=0) + demand[i] <= 16).all()
        )
        assert start[i] <= reservation


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("fcfs", [0, 10, 20, 30, 30]),
        ("easy", [0, 10, 25, 0, 35]),  # job 3 takes the spare processor, and delays job 2
        ("conservative", [0, 10, 20, 30, 0]),  # job 2's reservation keeps job 3 out
    ],
)
def test_backfilling_on_paper(policy, expected):
    jobs = workload(pool(4), cpu=[3, 3, 4, 1, 1], duration=[10, 10, 10, 25, 10])
    assert starts(sim.simulate(jobs, policy)) == expected


def test_drf_reaches_the_allocation_of_its_paper():
    jobs = workload(sim.Cluster(1, cpu=9, memory=18), cpu=[1, 3], memory=[4, 1], instances=9)
    at_once = sim.simulate(jobs, "drf").schedule.query("start == 0")
    assert at_once["job"].value_counts().to_dict() == {0: 3, 1: 2}


def test_random_follows_its_seed_and_spreads_evenly_over_what_fits():
    jobs = workload(sim.Cluster(cpu=[1] * 97 + [9000] * 3), cpu=[2], instances=900)
    first, again, other = (sim.simulate(jobs, "random", seed=s).schedule for s in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    assert first["machine"].value_counts().between(250, 350).tolist() == [True] * 3


@pytest.mark.parametrize("policy", POOL_POLICIES)
def test_cloudsimpy_cannot_backfill(policy):
    with pytest.raises(InputError, match="Leave out compat"):
        sim.simulate(workload(pool(1), cpu=[1]), policy, compat=True)


@pytest.mark.parametrize("name", pinned.POLICIES)
def test_schedules_are_those_of_the_release(name):
    expected = json.loads((pinned.FIXTURES / "schedules.json").read_text())[name]
    assert [pinned.digest(name, seed) for seed in range(len(expected))] == expected


def test_conservative_refuses_a_queue_past_its_limit():
    with pytest.raises(InputError, match="30,000 instances wait"):
        sim.simulate(workload(pool(1), instances=[30_000]), "conservative")


def test_a_seed_can_be_any_integer_of_pythons():
    tasks = workload(pool(1), cpu=[1, 1, 1])
    one, true = (sim.simulate(tasks, "random", seed=seed).schedule for seed in (1, True))
    assert one.equals(true)


def test_tetris_scores_a_gang_where_its_largest_instance_fits():
    """On the second machine the gang scores 0.55 and its rival 0.56. The first would give 0.575."""
    cluster = sim.Cluster(cpu=[16, 8], memory=[0.25, 1])
    jobs = workload(
        cluster, job=[0, 0, 1], task=[0, 1, 0], cpu=[8, 1, 8], memory=[0.3, 0.01, 0.31], gang=True
    )
    assert sim.simulate(jobs, "tetris").jobs["wait"].tolist() == [10, 0]
