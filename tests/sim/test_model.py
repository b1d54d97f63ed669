"""Resources, gangs, outages, failures and checkpoints, on cases that can be checked on paper."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sim.cases import pool, random_outages, starts, troubled_workload, workload
from trace_lib import InputError, TraceWarning, sim


def attempts(jobs, policy="first_fit", columns=("start", "end", "outcome"), **options):
    run = sim.simulate(jobs, policy, **options)
    run.validate()
    return run.schedule[list(columns)].to_numpy().tolist()


def outage(machine, down, up):
    return pd.DataFrame({"machine": [machine], "down": [down], "up": [up]})


def test_a_named_resource_limits_what_runs_and_is_measured():
    run = sim.simulate(workload(sim.Cluster(1, gpu=8), gpu=[6, 4, None]))
    assert starts(run) == [0, 10, 0]
    assert run.schedule["gpu"].tolist() == [6, 0, 4]
    assert run.metrics["gpu_utilisation"].item() == 100 / 160
    assert run.timeline(steps=2)["gpu_utilisation"].tolist() == [0.75, 0.5]


@pytest.mark.parametrize(
    ("jobs", "options", "message"),
    [
        (workload(sim.Cluster(gpus=8), cpu=[1]), {}, "has gpus, but no task demands any"),
        (workload(checkpoint_cost=[1]), {}, "no effect without a column checkpoint_every"),
        (workload(cpu=[1]), {"kill_at_requested": True}, "no task has a `requested`"),
        (workload(cpu=[1]), {"outages": outage(0, 1.7e9, None)}, "No outage falls in the run"),
        (workload(cpu=[99]), {"horizon": 5}, "fits no machine"),
    ],
)
def test_what_has_no_effect_gets_a_warning(jobs, options, message):
    with pytest.warns(TraceWarning, match=message):
        sim.simulate(jobs, **options)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"gpu": [1]}, "the cluster has no gpu"),
        ({"estimates": [1]}, "Did you mean estimate"),
        ({"checkpoint_interval": [1]}, "Did you mean checkpoint_every"),
        ({"Mem": [1]}, "Did you mean memory"),
        ({"instance": [9]}, "Did you mean instances"),
        ({"constraint": ["ssd"]}, "fits no machine with ssd"),
        ({"spread": [True]}, "only a gang can be"),
    ],
)
def test_a_column_that_would_be_lost_or_never_end_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        sim.simulate(workload(**columns))


def test_what_nobody_gave_a_gpu_cluster_never_runs_short():
    run = sim.simulate(workload(sim.Cluster(1, gpu=8), cpu=[48, 48], memory=9, gpu=1))
    run.validate()
    assert starts(run) == [0, 0]
    assert run.metrics[["utilisation", "goodput"]].isna().all(axis=None)


def test_a_fraction_of_a_gpu_lies_on_one_device():
    jobs = workload(sim.Cluster(1, gpu=2), gpu=[0.6, 0.6, 0.6, 0.4, 1], duration=[10, 20, 9, 5, 1])
    assert attempts(jobs, columns=["job", "start", "device"])[:4] == [
        *([0, 0, 0], [1, 0, 1], [3, 0, 0], [2, 10, 0])
    ]
    schedule = sim.simulate(jobs).schedule
    assert schedule["start"].iloc[-1] == 19
    with pytest.raises(InputError, match="past the room on one GPU"):
        sim.validate(schedule.assign(device=0), jobs)
    with pytest.raises(InputError, match="past its gpu"):
        sim.validate(schedule.assign(device=range(5)), jobs)
    with pytest.raises(InputError, match="whole GPUs, or a fraction of one"):
        sim.simulate(jobs.assign(gpu=1.5))


def test_constraints_and_spreading_choose_the_machines():
    cluster = sim.Cluster(features=[["a"], ["b", "ssd"], ["a", "ssd"], []])
    jobs = workload(cluster, constraint=["ssd&a", "b|a", None], instances=[1, 3, 2], gang=True)
    assert attempts(jobs, columns=["machine"]) == [[2], [0], [0], [0], [0], [0]]
    assert attempts(jobs.assign(spread=True), columns=["machine"]) == [[2], [0], [1], [2], [0], [1]]
    with pytest.raises(InputError, match="shares a machine"):
        sim.validate(sim.simulate(jobs).schedule, jobs.assign(spread=True))
    with pytest.raises(InputError, match="a machine without ssd"):
        sim.validate(sim.simulate(jobs).schedule, jobs.assign(constraint="ssd"))


def test_completion_and_slowdown_are_of_the_jobs_that_finished():
    run = sim.simulate(workload(duration=[1000, 1000], fail_after=[None, 1], max_retries=0))
    measures = ["mean_completion", "mean_slowdown", "mean_task_stretch", "unfinished"]
    assert run.metrics[measures].to_numpy().tolist() == [[1000, 1, 1, 1]]


def test_generated_outages_last_as_long_as_the_run():
    jobs = workload(pool(1), duration=[1000], checkpoint_every=0)
    short, long = (
        sim.simulate(jobs, outages=sim.generate_outages(jobs.cluster, mtbf=50, repair=9, until=end))
        for end in (60, 9000)
    )
    short.validate()
    assert short.schedule.equals(long.schedule)


GANG = workload(sim.Cluster(3, gpu=8), gpu=8, instances=[2, 2], gang=[False, True], submit=[0, 1])


def test_a_gang_starts_together_or_not_at_all():
    assert attempts(GANG, columns=["machine", "start"]) == [[0, 0], [1, 0], [0, 10], [1, 10]]
    assert starts(sim.simulate(GANG.assign(gang=False))) == [0, 1]


def test_an_outage_evicts_the_whole_gang():
    assert attempts(GANG, columns=["machine", "start", "end"], outages=outage(1, 14, 99))[2:] == [
        *([0, 10, 14], [1, 10, 14], [0, 14, 24], [2, 14, 24])
    ]


def test_a_gang_of_unlike_tasks_fails_together_and_what_finished_stays_finished():
    jobs = workload(job=1, duration=[2, 9, 9], gang=True, fail_after=[[], [4], []])
    assert attempts(jobs) == [
        *([0, 2, "FINISH"], [0, 4, "FAIL"], [0, 4, "FAIL"], [4, 13, "FINISH"], [4, 13, "FINISH"])
    ]


def test_a_gang_places_its_largest_instances_first():
    jobs = workload(sim.Cluster(cpu=[8, 4, 4]), job=1, cpu=[4, 4, 8], gang=True)
    assert attempts(jobs, columns=["task", "machine"]) == [[2, 0], [0, 1], [1, 2]]


def test_a_gang_that_can_never_fit_is_named():
    with pytest.raises(
        InputError, match=r"job 1 was never placed.*gang can never start: 4 instances"
    ):
        sim.simulate(GANG.assign(instances=4, gpu=5))


def test_completions_come_before_the_outage_of_their_instant():
    jobs = workload(pool(2), duration=[10, 11])
    assert attempts(jobs, outages=outage(0, 10, 15)) == [
        *([0, 10, "FINISH"], [0, 10, "EVICT"], [15, 26, "FINISH"])
    ]


@pytest.mark.parametrize(
    ("outages", "message"),
    [
        (outage(7, 1, 2), "machine is 7, but must be one of the cluster"),
        (outage(0, 5, 2), "no earlier than `down`"),
        (outage(0, "noon", 2), "down is noon, but must be a number"),
        (outage(0, 5, None), "never placed.*never return from an outage: 1"),
        ([(0, 1, 2)], "as a DataFrame"),
    ],
)
def test_bad_outages_name_the_cause(outages, message):
    with pytest.raises(InputError, match=message):
        sim.simulate(workload(pool(1), cpu=[1]), outages=outages)


def test_a_task_gives_up_after_its_retries_and_takes_its_children_with_it():
    jobs = workload(pool(1), job=1, parents=[[], [0]], fail_after=[4, None], max_retries=2)
    assert attempts(jobs) == [[0, 4, "FAIL"], [4, 8, "FAIL"], [8, 12, "FAIL"]]
    run = sim.simulate(jobs)
    measures = run.metrics[["failures", "lost_cpu_s", "goodput", "utilisation", "unfinished"]]
    assert measures.to_numpy().tolist() == [[3, 12, 0, 1, 1]]
    assert run.jobs["outcome"].tolist() == ["FAIL"]
    assert run.pending[["task", "end"]].to_numpy().tolist() == [[1, 12]]


def test_without_a_limit_a_task_is_retried_while_that_can_help():
    assert attempts(workload(fail_after=[4])) == [[0, 4, "FAIL"]]
    assert attempts(workload(fail_after=[10])) == [[0, 10, "FINISH"]]
    assert attempts(workload(fail_after=[[4, 1]]))[-1] == [5, 15, "FINISH"]
    assert attempts(workload(fail_after=[4], checkpoint_every=0))[-1] == [8, 10, "FINISH"]


@pytest.mark.parametrize(
    ("every", "down", "end", "lost"),
    [
        (30, 200, 90 + 2 * 5, 0),  # no pause follows the last work
        (30, 34, 34 + 7 + 100, 30),  # the first pause was not complete
        (30, 35, 35 + 7 + 65, 0),
        (30, 80, 80 + 7 + 30, 10),
        (0, 80, 80 + 7 + 10, 0),
        (None, 80, 80 + 7 + 90, 80),
    ],
)
@pytest.mark.filterwarnings("ignore:The outages have no effect")
def test_checkpoints_on_paper(every, down, end, lost):
    costs = {"checkpoint_cost": 5 if every else None, "restart_cost": 7}
    jobs = workload(pool(1), duration=[90], checkpoint_every=every, **costs)
    run = sim.simulate(jobs, outages=outage(0, down, down))
    run.validate()
    assert run.metrics[["makespan", "lost_cpu_s", "goodput"]].iloc[0].tolist() == [
        end,
        lost,
        90 / end,
    ]


def test_a_run_can_kill_at_the_request():
    jobs = workload(requested=[6, 10, None], estimate=5)
    assert [row[1:] for row in attempts(jobs, kill_at_requested=True)] == [
        *([6, "KILL"], [10, "FINISH"], [10, "FINISH"])
    ]
    assert {row[2] for row in attempts(jobs)} == {"FINISH"}


def test_decisions_take_time_one_after_another():
    jobs = workload(pool(3), submit=[0, 0, 0, 0, 50])
    assert starts(sim.simulate(jobs, decision_s=2)) == [2, 4, 6, 14, 52]


def test_a_horizon_leaves_work_running_and_pending():
    jobs = workload(pool(1), submit=[0, 0, 3, 99])
    assert attempts(jobs, horizon=15) == [[0, 10, "FINISH"], [10, 15, "RUNNING"]]
    run = sim.simulate(jobs, horizon=15)
    assert run.pending[["job", "submit"]].to_numpy().tolist() == [[2, 3]]
    measures = run.metrics[["makespan", "mean_wait", "mean_completion", "unfinished", "goodput"]]
    assert measures.to_numpy().tolist() == [[15, 5, 10, 3, 1]]
    assert run.timeline(steps=1)["queue_length"].item() == pytest.approx((10 + 12) / 15)


def test_other_columns_reach_the_jobs_and_group_the_measures():
    run = sim.simulate(workload(pool(1), user=["b", "a", "b", None], wait=7))
    assert run.jobs["workload_wait"].tolist() == [7] * 4
    by_user = run.metrics_by("user").fillna("nobody")
    assert by_user[["user", "jobs", "mean_wait", "max_wait"]].to_numpy().tolist() == [
        *(["a", 1, 10, 10], ["b", 2, 10, 20], ["nobody", 1, 30, 30])
    ]


def test_trimming_measures_the_middle_of_a_run():
    run = sim.simulate(workload(pool(1), submit=[0, 5, 10, 45], user=list("aabb")))
    assert run.metrics["p95_wait"].item() == 10
    middle = run.trimmed(0.25, 0.25)
    assert middle.jobs["job"].tolist() == [1, 2]
    measures = middle.metrics[["jobs", "mean_wait", "makespan", "utilisation", "goodput"]]
    assert measures.to_numpy().tolist() == [[2, 7.5, 40, 25 / 40, 25 / 40]]
    assert middle.metrics_by("user")["mean_wait"].tolist() == [5, 10]
    with pytest.raises(InputError, match="share of the jobs"):
        run.trimmed(100)


def test_drawn_outages_have_their_rate_and_follow_their_seed():
    cluster = sim.Cluster(names=["a", "b"])
    long, short, other = (
        sim.generate_outages(cluster, mtbf=90, repair=10, until=until, seed=seed)
        for until, seed in [(200_000, 1), (5000, 1), (5000, 2)]
    )
    assert len(long) == pytest.approx(4000, rel=0.05)
    assert np.allclose(long["up"] - long["down"], 10)
    assert short.equals(long[: len(short)])
    assert not short.equals(other)


def test_drawn_failures_spare_a_task_with_the_exponential_probability():
    jobs = workload(pool(2000), duration=[10] * 2000)
    failing = sim.generate_failures(jobs, mtbf=10, max_retries=1, seed=1)
    share = sim.simulate(failing).metrics["unfinished"].item() / 2000
    assert share == pytest.approx((1 - np.exp(-1)) ** 2, abs=0.03)


@pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")
@given(
    seed=st.integers(0, 2**32),
    policy=st.sampled_from(
        [
            *(sim.SCHEDULERS[name] for name in sim.SCHEDULERS),
            sim.Scheduler(backfill="easy", preempt="priority", place="best_fit", correct="steps"),
            sim.Scheduler(backfill="easy", reserve_per="user", limits=[sim.Limit("user", 3)]),
            sim.Scheduler(order=sim.Multifactor(age=1, max_age=9, fair_share=1), preempt="order"),
            sim.Scheduler(preempt=lambda running: running.attained > 2),
            sim.Scheduler(order=lambda q: q.attained * q.gpu, preempt="order", quantum=30),
        ]
    ),
    kill_at_requested=st.booleans(),
    decision_s=st.sampled_from([0, 0, 0.5]),
    horizon=st.sampled_from([None, None, 20]),
)
@settings(max_examples=40)
def test_every_schedule_is_valid_whatever_goes_wrong(seed, policy, **options):
    jobs = troubled_workload(seed)
    if seed % 2:
        features = [["a"], ["b"]] * 4
        jobs.cluster = sim.Cluster(cpu=16, memory=16, disk=16, gpu=4, features=features)
        jobs = jobs.assign(
            gpu=lambda tasks: tasks["gpu"].mask(tasks["task"] % 3 > 0, tasks["cpu"] / 13),
            constraint=lambda tasks: (tasks["job"] % 3).map({0: "a"}).mask(tasks["gang"]),
            spread=lambda tasks: tasks["gang"] & (tasks["job"] % 2 == 0),
        )
    run = sim.simulate(jobs, policy, outages=random_outages(seed, jobs.cluster), **options)
    run.validate()
    tasks = run._records
    assert (tasks["useful"] + tasks["lost"] <= tasks["busy"] + 1e-9).all()


def test_evictions_do_not_put_off_a_listed_failure():
    reboots = pd.DataFrame({"machine": 0, "down": [3, 6], "up": [3, 6]})
    jobs = workload(pool(1), fail_after=[[4, 3]], checkpoint_every=0)
    ends = [[3, "EVICT"], [4, "FAIL"], [6, "EVICT"], [7, "FAIL"], [10, "FINISH"]]
    assert attempts(jobs, columns=["end", "outcome"], outages=reboots) == ends


def test_time_slicing_meets_the_same_drawn_failures_as_running_through():
    jobs = workload(pool(1), duration=[100] * 5, checkpoint_every=0, max_retries=30)
    jobs = sim.generate_failures(jobs, mtbf=40, seed=1)
    assert set(jobs.tasks["max_retries"]) == {30}
    sliced = sim.simulate(jobs, sim.Scheduler(order="attained", preempt="order", quantum=5))
    sliced.validate()
    assert sliced.metrics["failures"].item() == sim.simulate(jobs).metrics["failures"].item() > 5


def test_a_scheduler_reaches_a_column_whose_name_a_request_has_taken():
    jobs = workload(pool(1), size=[3, 1, 2], gang=True)
    assert starts(sim.simulate(jobs, sim.Scheduler(order=lambda q: q.workload_size))) == [20, 0, 10]


def test_a_store_says_that_it_leaves_out_gpus(tmp_path):
    with pytest.warns(TraceWarning, match="leaves out gpu"):
        sim.write_store(sim.simulate(workload(sim.Cluster(1, gpu=8), gpu=[6])), tmp_path)


def test_jobs_are_grouped_by_a_gangs_whole_demand_with_the_gpu_time_that_they_lost():
    columns = {"gpu": 8, "instances": [1, 2], "gang": True, "fail_after": [[], [3]]}
    groups = sim.simulate(workload(sim.Cluster(2, gpu=8), **columns)).metrics_by("gpu")
    assert groups[["gpu", "lost_gpu_s"]].to_numpy().tolist() == [[8, 0], [16, 48]]


def test_a_column_named_like_a_measure_keeps_its_values_in_a_grouping():
    table = sim.simulate(workload(failures=[7, 9, 7])).metrics_by("failures")
    columns = ["workload_failures", "jobs", "failures"]
    assert table[columns].to_numpy().tolist() == [[7, 2, 0], [9, 1, 0]]


@pytest.mark.parametrize("policy", ["easy", "conservative"])
def test_a_backfilled_fraction_keeps_off_the_gpu_that_is_reserved(policy):
    jobs = workload(
        sim.Cluster(1, gpu=2),
        submit=[0, 0, 1, 2],
        duration=[10, 20, 10, 100],
        gpu=[0.6, 0.6, 1, 0.3],
    )
    assert sim.simulate(jobs, policy).jobs["wait"].tolist() == [0, 0, 9, 0]
    no_other_room = jobs.assign(gpu=[0.6, 0.8, 1, 0.3])
    assert sim.simulate(no_other_room, policy).jobs["wait"].tolist() == [0, 0, 9, 18]


@pytest.mark.parametrize("policy", ["easy", "conservative"])
def test_a_gang_of_fractions_delays_no_reservation(policy):
    """At 10 s one GPU is spare. The last gang fits now, but only on two of them."""
    jobs = workload(
        sim.Cluster(1, gpu=3),
        submit=[0, 1, 2],
        duration=[10, 10, 100],
        gpu=[0.6, 2, 0.4],
        instances=[3, 1, 2],
        gang=True,
    )
    assert sim.simulate(jobs, policy).jobs["wait"].tolist() == [0, 9, 8]


def test_a_promise_to_a_gang_of_fractions_is_kept():
    """Job 4 is promised 80 s. What it waited for ends early, and nothing ends then."""
    jobs = workload(
        sim.Cluster(1, gpu=4),
        submit=range(8),
        duration=[20, 50, 20, 100, 200, 50, 100, 50],
        estimate=[40, 50, 40, 200, 400, 50, 100, 50],
        gpu=[0.6, 2, 2, 1, 0.3, 2, 0.6, 0.3],
        instances=[1, 1, 1, 1, 4, 1, 1, 1],
        gang=True,
    )
    assert sim.simulate(jobs, "conservative").jobs["wait"][4] + 4 <= 80
