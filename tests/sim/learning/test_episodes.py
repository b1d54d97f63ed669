import numpy as np
import pandas as pd
import pytest

from tests.sim.cases import pool, random_workload, starts, workload
from trace_lib import Engine, InputError, sim
from trace_lib.sim import learning
from trace_lib.sim.learning import playing
from trace_lib.sim.learning.deciding import MOST_MACHINES, MOST_TASKS


@pytest.mark.parametrize("options", [{}, {"compat": True}, {"preempt": True}, {"overcommit": 1.5}])
def test_schedules_are_valid_on_other_clusters(policy, options):
    evictions = 0
    for seed in range(15):
        jobs = random_workload(seed)
        run = sim.simulate(jobs, policy, seed=seed, **options)
        sim.validate(run.schedule, jobs, overcommit=options.get("overcommit", 1))
        evictions += (run.schedule["outcome"] == "EVICT").sum()
    assert (evictions > 0) == ("preempt" in options)


def test_a_policy_takes_gpus_gangs_and_failures(policy):
    jobs = sim.generate_failures(sim.generate_workload(60, kind="gpu", load=3), mtbf=9e4)
    sim.simulate(jobs, policy).validate()
    (episode,) = learning.play_episodes(workload(sim.Cluster(1, gpu=8), gpu=[2, 4]), policy)
    assert not np.array_equal(*episode.features[0])


def test_a_task_that_fits_behind_a_long_queue_starts_at_once(policy):
    jobs = workload(
        pool(3), cpu=[2] * (MOST_TASKS + 50) + [1], submit=[0] * (MOST_TASKS + 50) + [1]
    )
    assert starts(sim.simulate(jobs, policy))[-1] == 1


def test_every_machine_of_a_large_cluster_is_used(policy):
    machines = 3 * MOST_MACHINES
    jobs = workload(sim.Cluster(machines, cpu=1), instances=[machines])
    assert sim.simulate(jobs, policy).metrics["makespan"][0] == 10


def test_priority_outranks_the_score(policy):
    jobs = workload(pool(1), duration=[50, 1, 9], priority=[0, 2, 1])
    assert starts(sim.simulate(jobs, policy)) == [10, 0, 1]


def test_nothing_to_decide(policy):
    assert sim.simulate(workload(machine=[0]), policy).metrics["makespan"][0] == 10
    (episode,) = learning.play_episodes(workload(machine=[0]), policy)
    assert len(episode.features) == len(episode.reward) == 0


def test_a_horizon_may_come_before_the_first_decision(policy):
    run = sim.simulate(workload(pool(1), machine=[0, None]), policy, horizon=3)
    assert (run.schedule["outcome"].tolist(), run.pending["job"].tolist()) == (["RUNNING"], [1])


def test_a_machine_that_never_returns_is_named_as_the_cause_of_a_stall(policy):
    outages = pd.DataFrame({"machine": [0], "down": [5], "up": [None]})
    with pytest.raises(InputError, match=r"job 0 was never placed.*never return from an outage"):
        sim.simulate(workload(pool(1), cpu=[1]), policy, outages=outages)


def test_compat_rounding_that_strands_a_task_is_an_error(policy):
    jobs = workload(pool(64), memory=[0.06, 0.08, 1], duration=[5, 9, 1], submit=[0, 2, 100])
    with pytest.raises(InputError, match="rounding"):
        sim.simulate(jobs, "first_fit", compat=True)
    with pytest.raises(InputError, match="rounding"):
        sim.simulate(jobs, policy, compat=True)


@pytest.mark.parametrize(
    ("objective", "rewards"),
    [("makespan", [-4, -2]), ("completion", [-4 - 3, -2]), ("slowdown", [-4 / 4 - 3 / 2, -2 / 2])],
)
def test_rewards_on_paper(policy, objective, rewards):
    jobs = workload(pool(1), submit=[100, 101], duration=[4, 2])
    (episode,) = learning.play_episodes(jobs, policy, objective=objective)
    assert episode.clock.tolist() == [100, 104]
    assert episode.reward.tolist() == rewards
    assert episode.run.metrics["mean_completion"][0] == (4 + 5) / 2


def test_features_on_paper(policies):
    jobs = workload(
        sim.Cluster(1, cpu=4), cpu=[1, 3], memory=[0.75, 0.25], duration=[10, 20], instances=[4, 1]
    )
    (episode,) = learning.play_episodes(jobs, policies["deepjs"])
    assert episode.features[0].tolist() == [[4, 1, 1, 0.75, 10, 4], [4, 1, 3, 0.25, 20, 1]]

    (episode,) = learning.play_episodes(jobs, policies["evolution"])
    found = pd.DataFrame(episode.features[0], columns=policies["evolution"].features)
    # The queue holds 25 s of CPU and 35 s of memory, so the horizon is 35 s.
    assert found["log_reach"].tolist() == pytest.approx(np.log([10 / 35, 20 / 35]))
    assert found["lean"].tolist() == pytest.approx([4 * 0.5, 4 * -0.5])
    assert found["lean*queue_lean"].tolist() == pytest.approx([2 * 4 / 6, -2 * 4 / 6])
    assert found["free"].tolist() == pytest.approx([1, 1])


def test_the_action_has_the_highest_weighted_sum(policies, windows):
    policy = policies["evolution"]
    (episode,) = learning.play_episodes(windows[0], policy)
    assert max(map(len, episode.features)) > 5
    for features, action in zip(episode.features, episode.action, strict=True):
        scores = features @ policy.weights
        assert scores[action] == pytest.approx(scores.max())


def test_features_ignore_units(policies, windows):
    tasks = windows[0].tasks
    tasks[["submit", "duration", "estimate"]] *= 1024
    tasks["cpu"] *= 10
    scaled = sim.Workload(tasks, cluster=sim.Cluster(2, cpu=80))
    first, second = learning.play_episodes([windows[0], scaled], policies["evolution"])
    np.testing.assert_allclose(np.vstack(first.features), np.vstack(second.features), atol=1e-9)


def test_features_know_neither_the_future_nor_true_durations(policy):
    plain = workload(pool(4), duration=[5, 7, 1], estimate=9, submit=[0, 0, 3])
    other = workload(pool(4), duration=[8, 6, 900], estimate=9, submit=[0, 0, 4])
    first, second = (learning.play_episodes(jobs, policy)[0] for jobs in (plain, other))
    np.testing.assert_array_equal(np.vstack(first.features[:2]), np.vstack(second.features[:2]))


def test_episodes_differ_but_not_by_the_number_of_workers(policies, windows):
    policy = policies["deepjs"]
    one, three = (
        learning.play_episodes(windows[:2], policy, episodes=3, engine=Engine(workers=workers))
        for workers in (1, 3)
    )
    assert [e.action.tolist() for e in one] == [e.action.tolist() for e in three]
    assert len({tuple(e.action) for e in one}) == 6
    again = sim.simulate(windows[1], policy, seed=one[-1].seed)
    pd.testing.assert_frame_equal(again.schedule, one[-1].run.schedule)
    assert one[-1].reward.sum() == pytest.approx(-again.metrics["makespan"][0])


def test_pauses_change_nothing(policy, windows, monkeypatch):
    (whole,) = learning.play_episodes(windows[0], policy)
    monkeypatch.setattr(playing, "_PAIRS_PER_CALL", 200)
    pieces = sim.simulate(windows[0], policy, seed=whole.seed)
    pd.testing.assert_frame_equal(whole.run.schedule, pieces.schedule)
    monkeypatch.setattr(playing, "MOST_TRAJECTORY_BYTES", 100)
    with pytest.raises(InputError, match="fewer jobs"):
        learning.play_episodes(windows[0], policy)
