"""The cycle of submissions, and how unequal users are."""

import pandas as pd
import pytest

import trace_lib as tl
from tests.logs.exports import row
from tests.shards import history, store_of
from trace_lib import borg

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")


@pytest.fixture(scope="module")
def day_and_a_bit(tmp_path_factory):
    """The 2019 trace opens at midnight on a Wednesday. This one closes 24.5 hours later."""
    texts = ["SUBMIT@before", "SUBMIT@0 FAIL@1", "SUBMIT@9", "QUEUE@7200 KILL@7300"]
    texts += ["SUBMIT@86400 FINISH@88200"]
    events = [e for job, text in enumerate(texts, 1) for e in history(text, job=job, user="ann")]
    return store_of(tmp_path_factory.mktemp("cycle"), job_events=events)


def test_a_cycle_is_a_rate_over_the_hours_observed(day_and_a_bit, rows):
    table = borg.job_cycle(day_and_a_bit)
    assert rows(table[:3], "hour_of_day observed_h jobs jobs_per_h fail_share not_ended") == [
        (0, 1.5, 3, 2, 0.5, 1),
        (1, 1, 0, 0, None, 0),
        (2, 1, 1, 1, 0, 0),
    ]
    assert len(table) == 24
    assert table.attrs["left_out"] == {"x": {"jobs not submitted in the window": 1}}
    by_day = borg.job_cycle(day_and_a_bit, by=["user", "weekday"])
    assert rows(by_day, "user weekday jobs_per_h") == [("ann", 2, 0.125), ("ann", 3, 2)]


def test_a_condition_on_the_time_narrows_the_hours_too(day_and_a_bit, rows):
    table = borg.job_cycle(day_and_a_bit.where(weekday=3), where="user != 'day'")
    assert rows(table, "hour_of_day observed_h jobs_per_h") == [(0, 0.5, 2)]
    with pytest.raises(tl.InputError, match="condition of its own"):
        borg.job_cycle(day_and_a_bit, where="day = 0 OR job = 5")


def test_the_edges_of_an_export_are_no_quiet_hours(log_of, rows):
    log = log_of(
        row(1, "COMPLETED", 0, 0, 36000),
        *(row(job, "COMPLETED", 36000, 36000, 36060) for job in range(4, 9)),
        row(3, "COMPLETED", 37800, 37800, 80000),
    )
    assert rows(borg.job_cycle(log), "hour_of_day observed_h jobs_per_h") == [(10, 0.5, 12)]


def test_concentration_on_paper(rows):
    users = pd.DataFrame(
        {"user": ["a", "b", "c", "d", None], "jobs": [1, 6, 2, 1, 5], "fail_share": [1, 0, 0, 0, 1]}
    ).assign(cell="x", origin="real")
    table = borg.concentration(users, "user", ["jobs", "fail_share"])
    assert rows(table, "measure user cumulative_share gini") == [
        *(
            ("jobs", user, share, 0.4)
            for user, share in zip("bcad", (0.6, 0.8, 0.9, 1), strict=True)
        ),
        ("fail_jobs", "a", 1, 0.75),
    ]
    assert table.attrs["left_out"] == {"x": {"jobs without a user": 5}}
    with pytest.raises(tl.MissingDataError):
        borg.concentration(users[-1:], "user")
