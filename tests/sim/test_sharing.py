"""Limits, a priority that ages, Fair Tree and a reservation per partition, on paper."""

import pytest

from tests.sim.cases import pool, starts, workload
from trace_lib import InputError, sim


@pytest.mark.parametrize("backfill", ["greedy", "none", "easy"])
def test_a_job_at_its_limit_holds_back_nobody(backfill):
    jobs = workload(pool(9), user=list("aaab"), cpu=[3, 2, 1, 5], duration=[10, 10, 4, 99])
    rules = sim.Scheduler(
        backfill=backfill, limits=[sim.Limit("user", 5, "cpu"), sim.Limit("user", 2)]
    )
    assert starts(sim.simulate(jobs.assign(cpu=[3, 3, 1, 5]), rules)) == [0, 10, 0, 0]
    assert starts(sim.simulate(jobs.assign(cpu=1), rules)) == [0, 0, 10, 0]
    with pytest.raises(InputError, match="needs 6 cpu, and the limit per user is 5"):
        sim.simulate(jobs.assign(cpu=6), rules)


def test_a_limit_can_differ_by_task_and_counts_a_whole_gang():
    jobs = workload(user=list("aabb"), most=[3, 3, None, None], instances=2, gang=True)
    rules = sim.Scheduler(limits=[sim.Limit("user", "most", of="cpu")])
    assert starts(sim.simulate(jobs, rules)) == [0, 10, 0, 0]


@pytest.mark.parametrize(("max_age", "expected"), [(100, [0, 100, 110]), (50, [0, 110, 100])])
def test_age_outweighs_a_higher_base_until_it_stops_growing(max_age, expected):
    jobs = workload(pool(1), submit=[0, 10, 70], duration=[100, 10, 10], size=[0, 0, 5])
    order = sim.Multifactor(base="size", age=10, max_age=max_age, period=10)
    assert starts(sim.simulate(jobs, sim.Scheduler(order=order))) == expected


def served(**options):
    """After ada of physics has run, in which order do she, her colleague and a chemist start?"""
    users = {"account": ["physics"] * 3 + ["chemistry"], "user": ["ada", "ada", "bob", "cy"]}
    jobs = workload(pool(1), submit=[0, 1, 1, 1], duration=[100, 1, 1, 1], **users)
    order = sim.Multifactor(fair_share=1, accounts=list(users), period=1, **options)
    return (
        sim.simulate(jobs, sim.Scheduler(order=order)).jobs[1:].sort_values("wait")["user"].tolist()
    )


def test_fair_tree_ranks_accounts_and_then_their_users():
    assert served() == ["cy", "bob", "ada"]
    earlier = {"usage": {("chemistry", "cy"): 300}}
    assert served(**earlier) == ["bob", "ada", "cy"]
    assert served(**earlier, shares={"chemistry": 4}) == ["cy", "bob", "ada"]
    assert served(**earlier, half_life=10) == ["cy", "bob", "ada"]


def test_the_first_blocked_job_of_each_partition_reserves():
    jobs = workload(
        sim.Cluster(cpu=2, features=["a", "b"]),
        constraint=list("ababb"),
        cpu=[2, 1, 2, 2, 1],
        duration=[10, 10, 10, 10, 50],
    )
    assert starts(sim.simulate(jobs, "easy")) == [0, 0, 10, 50, 0]
    for backfill in ("easy", "none"):
        rules = sim.Scheduler(backfill=backfill, reserve_per="constraint")
        assert starts(sim.simulate(jobs, rules)) == [0, 0, 10, 10, 20]


def test_rules_that_could_have_no_effect_are_refused():
    with pytest.raises(InputError, match="A limit is"):
        sim.Limit("user", {"ada": 1})
    jobs = workload(sim.Cluster(1, gpu=1), cpu=0, gpu=1, user=list("ab"))
    with pytest.raises(InputError, match="another charge"):
        sim.simulate(jobs, sim.Scheduler(order=sim.Multifactor(fair_share=1)))
    one = sim.Scheduler(limits=sim.Limit("user", 1))
    assert starts(sim.simulate(workload(user=list("aa")), one)) == [0, 10]
