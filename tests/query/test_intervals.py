import numpy as np
import pytest

import trace_lib as tl
from tests.shards import history, store_of
from trace_lib import borg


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
    covers = (table["fail_share_low"] <= 0.3) & (table["fail_share_high"] >= 0.3)
    assert 0.85 <= covers.mean() <= 0.95
    # Treating attempts as independent would give intervals that are far too narrow.
    naive = 1.645 * np.sqrt(0.3 * 0.7 / table["attempts"])
    assert ((table["fail_share"] - 0.3).abs() <= naive).mean() < 0.7


def test_a_value_that_rests_on_fewer_than_ten_jobs_has_no_interval(tmp_path):
    events = [
        row
        for priority, finished in ((0, 9), (1, 10))
        for job in range(20)
        for task in range(5)
        for row in history(
            f"SUBMIT@0 FAIL@{job + 1} SUBMIT@30 {'FINISH' if job < finished else 'KILL'}@40",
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
