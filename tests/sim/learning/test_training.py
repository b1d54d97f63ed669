import io

import numpy as np
import pandas as pd
import pytest

from tests.sim.cases import pool, workload
from tests.sim.test_workloads import CLOUDSIMPY
from trace_lib import Engine, InputError, TraceWarning, plots, sim
from trace_lib.sim import learning
from trace_lib.sim.learning import training
from trace_lib.sim.learning.training import Evolution


def test_it_beats_first_fit_on_unseen_windows(policies, windows):
    runs = sim.compare(windows[12:], ["first_fit", policies["evolution"]])
    assert sim.paired_differences(runs).set_index("policy")["difference_high"]["learned"] < 0


@pytest.mark.parametrize(
    ("objective", "first"), [("makespan", 30), ("completion", 1), ("slowdown", 1)]
)
def test_each_objective_teaches_its_own_order(objective, first):
    jobs = workload(pool(2), duration=[9, 1, 12, 8, 30])
    policy = learning.train(jobs, objective=objective, iterations=12)
    schedule = sim.simulate(jobs, policy).schedule.query("start == 0")
    assert first in schedule["end"].tolist()
    assert policy.history["cost"].iloc[-1] < policy.history["first_fit_cost"].iloc[-1]


def test_a_search_outlasts_its_problem():
    policy = learning.train(workload(pool(1), duration=[1]), iterations=150)
    assert np.isfinite(policy.weights).all()


def test_reinforce_improves(monkeypatch):
    monkeypatch.setattr(training, "LEARNING_RATE", 0.05)
    jobs = workload(pool(2), duration=[5] * 6 + [30])
    costs = learning.train(jobs, method="deepjs", iterations=20).history["cost"]
    assert costs[:2].mean() > 33
    assert costs[-3:].mean() < 31


def test_the_gradient_against_finite_differences():
    random = np.random.default_rng(0)
    weights, inputs = random.normal(size=123), random.normal(size=(6, 6))
    counts, actions, advantage = np.array([2, 1, 3]), np.array([1, 0, 2]), np.array([2, 5, -1])

    def objective(weights):
        groups = np.split(training.scores(weights, inputs), [2, 3])
        return advantage @ [
            g[a] - np.log(np.exp(g).sum()) for g, a in zip(groups, actions, strict=True)
        ]

    slopes = [(objective(weights + h) - objective(weights - h)) / 2e-6 for h in np.eye(123) * 1e-6]
    found = training.policy_gradient(weights, inputs, counts, actions, advantage)
    np.testing.assert_allclose(found, slopes, atol=1e-7)


def test_the_engine_draws_from_the_network_that_is_differentiated(policies):
    policy = learning.LearnedPolicy(policies["deepjs"]._contents, "random weights")
    scorer = policy._scorer
    scorer.weights[:] = np.random.default_rng(1).normal(size=123)
    jobs = workload(pool(8), duration=[1, 40, 90], cpu=[2, 0.5, 1])
    episodes = learning.play_episodes(jobs, policy, episodes=600)
    inputs = (episodes[0].features[0] - scorer.center) / scorer.scale
    odds = np.exp(training.scores(scorer.weights, inputs))
    assert np.ptp(odds / odds.sum()) > 0.2
    shares = np.bincount([episode.action[0] for episode in episodes]) / 600
    np.testing.assert_allclose(shares, odds / odds.sum(), atol=0.05)


def test_advantages_on_paper():
    found = training.advantages(np.array([[-1.0, -2], [-3, -4]]))
    np.testing.assert_allclose(found * np.sqrt(2.5), [[2, 1], [-2, -1]])
    assert not training.advantages(np.array([[-0.1, -0.7]] * 12)).any()


@pytest.mark.parametrize("method", ["evolution", "deepjs"])
def test_resuming_on_more_workers_gives_the_same_file(windows, tmp_path, method):
    options = {"method": method, "seed": 5, "resume": True}
    learning.train(windows[:3], iterations=3, out=tmp_path / "whole", **options)
    learning.train(windows[:3], iterations=2, out=tmp_path / "parts", **options)
    with Engine(workers=2):
        learning.train(windows[:3], iterations=3, out=tmp_path / "parts", **options)
    assert (tmp_path / "whole").read_text() == (tmp_path / "parts").read_text()
    other = learning.train(windows[:3], iterations=3, method=method, seed=6)
    assert (other.weights != learning.load_policy(tmp_path / "whole").weights).any()


def test_ctrl_c_keeps_the_finished_iterations(windows, tmp_path, monkeypatch):
    explore, calls = Evolution.explore, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return explore(*arguments)

    monkeypatch.setattr(Evolution, "explore", interrupted)
    with pytest.raises(KeyboardInterrupt):
        learning.train(windows[0], out=tmp_path / "p.json")
    assert len(learning.load_policy(tmp_path / "p.json").history) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "trained with seed 0"),
        ({"compat": True}, "compat False"),
        ({"objective": "slowdown"}, "objective makespan"),
        ({"workloads": workload(duration=[3])}, "other workloads"),
        ({"cluster": sim.Cluster(7)}, "other clusters"),
        ({"iterations": 1}, "already has 10"),
        ({"iterations": 0}, "whole number"),
        ({"out": None}, "give the policy file"),
        ({"objective": "makespam"}, "Did you mean 'makespan'"),
        ({"method": "ppo"}, "Unknown method"),
        ({"workloads": "jobs.csv"}, "Give a Workload"),
        ({"workloads": workload(cpu=[65]), "resume": False}, "fits no machine"),
    ],
)
def test_a_refusal_leaves_the_file_alone(policies, windows, tmp_path, change, message):
    path = tmp_path / "p.json"
    policies["evolution"].save(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        learning.train(**{"workloads": windows[:12], "out": path, "resume": True} | change)
    assert path.read_bytes() == before


def test_train_then_simulate(cli, tmp_path):
    jobs, out = tmp_path / "jobs.csv", tmp_path / "new/policy"
    jobs.write_text(CLOUDSIMPY)
    flags = ("--machines", 1, "--cpu", 2, "--compat", "--workers", 1)
    trained = cli("train", jobs, *flags, "--iterations", 2, "--out", out)
    assert pd.read_csv(io.StringIO(trained.stdout))["iteration"].tolist() == [1, 2]
    result = cli("simulate", jobs, *flags, "--policy", out, "--windows", 2)
    assert pd.read_csv(io.StringIO(result.stdout))["policy"].tolist() == [str(out)] * 2
    assert "overwrite the workload" in cli("train", jobs, "--out", jobs).stderr
    assert (
        "overwrite the policy" in cli("simulate", jobs, "--policy", out, "--schedule", out).stderr
    )
    assert "no such file" in cli("simulate", jobs, "--policy", "absent.json").stderr
    assert "not a policy file" in cli("simulate", jobs, "--policy", jobs).stderr


def test_the_learning_curve(policies):
    history = policies["evolution"].history[:2].assign(cost=[110, 160], first_fit_cost=[100, 200])
    ax = plots.learning_curve(history)
    assert list(ax.lines[0].get_ydata()) == pytest.approx([0.1, -0.1])
    assert [text.get_text() for text in ax.texts] == ["Synthetic data"]


@pytest.mark.parametrize(
    ("objective", "first"),
    [("mean_wait", 1), ("utilisation", 30), (lambda run: run.jobs["wait"][2] - 100, 12)],
)
def test_any_cost_can_be_the_objective(objective, first):
    jobs = workload(pool(2), duration=[9, 5, 12, 1, 30], cpu=[1, 1, 0.9, 1, 1])
    policy = learning.train(jobs, objective=objective, iterations=12)
    assert first in sim.simulate(jobs, policy).schedule.query("start == 0")["end"].tolist()
    assert policy.history["cost"].iloc[-1] < policy.history["first_fit_cost"].iloc[-1]


def test_a_function_is_paid_at_the_end_and_must_give_a_number():
    jobs = workload(pool(1), duration=[2, 2])
    policy = learning.train(jobs, objective=lambda run: 7, method="deepjs", iterations=1)
    (episode,) = learning.play_episodes(jobs, policy, objective=lambda run: run.metrics.makespan)
    assert episode.reward.tolist() == [0, -4]
    with pytest.raises(InputError, match="Unknown objective '<lambda>"):
        learning.play_episodes(jobs, policy)
    with pytest.raises(InputError, match="is nan"):
        learning.train(jobs, objective=lambda run: np.nan)


def test_the_same_call_resumes_and_another_keeps_the_old_file(tmp_path, monkeypatch):
    jobs, out = workload(pool(1), duration=[3, 1]), tmp_path / "p.json"
    learning.train(jobs, iterations=2, out=out)
    first = out.read_bytes()
    with monkeypatch.context() as patch:
        patch.delattr(Evolution, "explore")
        learning.train(jobs, iterations=2, out=out)
    assert (out.read_bytes(), list(tmp_path.iterdir())) == (first, [out])
    others = [
        ({"iterations": 1}, "already has 2"),
        ({"iterations": 1, "resume": False}, "not to be resumed"),
        (
            {"iterations": 1, "objective": lambda run: max(run.jobs.wait[0], 0)},
            "objective makespan",
        ),
        ({"iterations": 1, "objective": lambda run: max(run.jobs.wait[0], -1)}, "other costs"),
    ]
    for number, (options, reason) in enumerate(others, 1):
        before = out.read_bytes()
        with pytest.warns(TraceWarning, match=f"{reason}.* kept as .*p.{number}.json"):
            learning.train(jobs, out=out, **options)
        assert (tmp_path / f"p.{number}.json").read_bytes() == before
