import numpy as np
import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import history, store_of
from trace_lib import borg
from trace_lib.query import Count, Key, Mean, Question, Share
from trace_lib.query.measures import distribution


def cover(table, column, truth):
    return ((table[f"{column}_low"] <= truth) & (truth <= table[f"{column}_high"])).mean()


def jobs_that_fail_together(rng, groups, jobs):
    """Each priority is a sample of its own. A job's tasks all fail, with chance 0.3, or none do."""
    events = []
    for job in range(groups * jobs):
        ending = "FAIL" if rng.random() < 0.3 else "FINISH"
        for task in range(rng.integers(1, 7)):
            events += history(f"{ending}@1", job=job + 1, task=task, priority=job % groups)
    return events


def test_intervals_cover_the_truth_about_as_often_as_they_claim(tmp_path):
    events = jobs_that_fail_together(np.random.default_rng(1), groups=300, jobs=60)
    table = borg.task_outcomes(store_of(tmp_path, task_events=events), ci=0.9)
    assert 0.85 <= cover(table, "fail_share", 0.3) <= 0.96
    # Treating attempts as independent would give intervals that are far too narrow.
    naive = 1.645 * np.sqrt(0.3 * 0.7 / table["attempts"])
    assert ((table["fail_share"] - 0.3).abs() <= naive).mean() < 0.7


def log_of(jobs, folder):
    jobs = jobs.assign(id=range(len(jobs)), submit=10**9, start=10**9)
    columns = {"job": "id", "run_time": "run"} | {name: name for name in ("submit", "start")}
    layout = tl.JobLog(**columns, state="state", cpu="cpu", user="user", priority="draw")
    return tl.ingest(jobs, folder, format=layout, cell="log")


@pytest.mark.parametrize("size", [20, 100, 500])
def test_intervals_cover_a_skewed_mean_and_a_rare_failure(reference, tmp_path, size):
    [path] = (reference / "data/workloads").glob("KTH*")
    real = pd.read_csv(path, sep=r"\s+", comment=";", header=None, usecols=[3, 4])
    real = real.set_axis(["run", "cpu"], axis=1).query("run > 0 and cpu > 0")
    rng, draws = np.random.default_rng(size), 400
    jobs = real.sample(size * draws, replace=True, random_state=rng).reset_index(drop=True)
    states = np.where(rng.random(len(jobs)) < 0.01, "FAILED", "COMPLETED")
    log = log_of(jobs.assign(draw=jobs.index // size, state=states, user="ann"), tmp_path)
    measures = {"hours": Mean("cpu * running_s / 3600"), "fails": Share("outcome = 'FAIL'")}
    table = Question("attempts", **measures)(log, by="priority", ci=0.95)
    assert 0.88 <= cover(table, "hours", (real["run"] * real["cpu"]).mean() / 3600) <= 0.98
    assert cover(table, "fails", 0.01) >= 0.88


def test_whole_users_are_resampled_where_their_jobs_fare_alike(tmp_path):
    rng, (draws, users, size) = np.random.default_rng(2), (200, 30, 10)
    user = np.arange(draws * users).repeat(size)
    fails, run = rng.random(draws * users)[user] < 0.3, rng.uniform(1, 99, draws * users)[user]
    jobs = {"user": user.astype(str), "draw": user // users, "cpu": 1, "run": run}
    log = log_of(pd.DataFrame(jobs).assign(state=np.where(fails, "FAILED", "COMPLETED")), tmp_path)
    question = Question("attempts", run=Mean("running_s"), fails=Share("outcome = 'FAIL'"))
    of_jobs, of_users = (question(log, by="priority", ci=0.95, resample=u) for u in ("job", "user"))
    for column, truth in (("run", 50), ("fails", 0.3)):
        assert cover(of_jobs, column, truth) < 0.6 < 0.9 < cover(of_users, column, truth)


def test_a_share_of_a_total_has_the_interval_of_the_same_share(tmp_path):
    events = jobs_that_fail_together(np.random.default_rng(3), groups=1, jobs=40)
    store = store_of(tmp_path, task_events=events)
    parts = Question("attempts", split=[Key("outcome")], **distribution(Count()))(store, ci=0.95)
    whole = borg.task_outcomes(store, ci=0.95)
    for name in ("share_low", "share_high"):
        assert parts[name].tolist() == pytest.approx(
            [whole[f"fail_{name}"][0], whole[f"finish_{name}"][0]]
        )
        assert parts[f"cumulative_{name}"][0] == pytest.approx(parts[name][0])


def test_a_value_that_rests_on_fewer_than_ten_jobs_has_no_interval(tmp_path):
    events = [
        row
        for priority, finished in ((0, 9), (1, 10))
        for job in range(20)
        for task in range(5)
        for row in history(
            f"SUBMIT@0 FAIL@{job + 1} SUBMIT@30 SCHEDULE@30 "
            f"{'FINISH' if job < finished else 'KILL'}@40",
            job=100 * priority + job + 1,
            task=task,
            priority=priority,
        )
    ]
    store = store_of(tmp_path, task_events=events)
    table = borg.slowdown(store, ci=0.95)
    assert table["finished_share_low"].notna().tolist() == [True, True]
    assert table["mean_slowdown_low"].notna().tolist() == [False, True]
    low, mean, high = table.loc[1, ["mean_slowdown_low", "mean_slowdown", "mean_slowdown_high"]]
    assert 1.1 < low < mean < high < 2
    assert borg.slowdown(store, ci=0.95, seed=1)["mean_slowdown_low"][1] != low
    assert borg.slowdown(store, ci=0.5)["mean_slowdown_low"][1] > low


def test_the_seconds_of_time_waste_have_an_interval(tmp_path):
    events = [row for job in range(1, 101) for row in history("SCHEDULE@0 FINISH@10", job=job)]
    [running] = borg.time_waste(store_of(tmp_path, task_events=events), ci=0.95).to_dict("records")
    # A resample has a Poisson number of jobs, with mean 100, so about 80 to 120 of them.
    assert running["seconds"] == 1000
    assert (running["seconds_low"], running["seconds_high"]) == pytest.approx((800, 1200), abs=50)


@pytest.mark.parametrize("ci", [95, 1, -0.5, "0.95", True])
def test_a_level_that_is_none_is_refused(sample_store, ci):
    with pytest.raises(tl.InputError, match=r"such as 0\.95"):
        borg.slowdown(sample_store, ci=ci)
