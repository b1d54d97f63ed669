import gzip
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import trace_lib as tl
from tests.logs.exports import row
from tests.shards import at, history, store_of
from trace_lib import borg

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")
CLOSES = 1000
SHARES = "running_s evict_share fail_share finish_share running_share at_risk"


def runs(*pairs, **columns):
    """A job for each length and ending. One without an ending runs until the window closes."""
    events = history(f"SUBMIT@0 KILL@{CLOSES}", job=0, alloc_set=True)
    for job, (length, ending) in enumerate(pairs, 1):
        start = 1 if ending else CLOSES - length
        text = f"SUBMIT@1 SCHEDULE@{start}" + (f" {ending}@{start + length}" if ending else "")
        events += history(text, job=job, **columns)
    return events


ON_PAPER = runs((2, "FAIL"), (3, None), (4, "FINISH"), (4, None), (6, "EVICT"), (8, None))


@pytest.mark.parametrize(("table", "by"), [("task_events", None), ("job_events", "whole_jobs")])
def test_a_case_on_paper(tmp_path, rows, table, by):
    found = borg.time_to_termination(
        store_of(tmp_path, **{table: ON_PAPER}), by=by, bins=[1, 2, 5, 8, 9]
    )
    # 1/6 fails. Then 5/6 x 1/4 finishes, as the run censored at 4 s is still at risk. Then
    # 5/8 x 1/2 is evicted. Nothing is known beyond 8 s.
    assert rows(found, SHARES) == [
        (1, 0, 0, 0, 1, 6),
        (2, 0, 0.166666667, 0, 0.833333333, 5),
        (5, 0, 0.166666667, 0.208333333, 0.625, 2),
        (8, 0.3125, 0.166666667, 0.208333333, 0.3125, 0),
    ]
    assert set(rows(found, "jobs censored")) == {(6, 3)}
    assert list(found["jobs_at_risk"]) == list(found["at_risk"])


def test_what_has_no_age_is_counted_and_what_ends_after_the_window_is_censored(tmp_path, rows):
    events = runs((10, "FINISH"))
    others = ["SUBMIT@before SCHEDULE@before FAIL@5", "FAIL@7", "SUBMIT@1 KILL@2", "SUBMIT@1"]
    for job, text in enumerate([*others, "SUBMIT@1 SCHEDULE@900 FAIL@after"], 10):
        events += history(text, job=job)
    table = borg.time_to_termination(store_of(tmp_path, task_events=events), bins=[100, 101])
    columns = "running_s fail_share finish_share attempts censored never_started of_unknown_age"
    assert rows(table, columns) == [(100, 0, 0.5, 2, 1, 2, 2)]
    assert table.attrs["left_out"]["x"]["attempts of unknown age"] == 2


def plain_estimate(pairs, until):
    shares, running = dict.fromkeys(["EVICT", "FAIL", "FINISH"], 0.0), 1.0
    for time in sorted({length for length, _ in pairs if length <= until}):
        at_risk = sum(length >= time for length, _ in pairs)
        ended = [ending for length, ending in pairs if length == time and ending]
        for ending in ended:
            shares[ending] += running / at_risk
        running *= 1 - len(ended) / at_risk
    return [*shares.values(), running]


pairs = st.lists(
    st.tuples(st.integers(0, 70), st.sampled_from(["EVICT", "FAIL", "FINISH", None, None])),
    min_size=3,
    max_size=30,
)


@settings(max_examples=6)
@given(pairs, pairs)
def test_each_group_equals_the_textbook_loop_and_scipy(tmp_path_factory, low, high):
    shifted = [{**event, "job": event["job"] + 100} for event in runs(*high, priority=200)]
    events = runs(*low, priority=0) + shifted
    store = store_of(tmp_path_factory.mktemp("runs"), buckets=2, task_events=events)
    table = borg.time_to_termination(store, by="priority")
    for priority, own in ((0, low), (200, high)):
        found = table[table["priority"] == priority]
        expected = [plain_estimate(own, time) for time in found["running_s"]]
        np.testing.assert_allclose(found[SHARES.split()[1:5]], expected, atol=1e-12)
        lengths, censored = [n for n, _ in own], [ending is None for _, ending in own]
        survival = stats.ecdf(stats.CensoredData.right_censored(lengths, censored)).sf
        np.testing.assert_allclose(
            found["running_share"], survival.evaluate(found["running_s"]), atol=1e-12
        )


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
def test_intervals_have_the_width_of_greenwoods_and_do_not_depend_on_buckets(tmp_path):
    rng = random.Random(0)
    own = [(rng.randrange(1, 900), rng.choice(["FAIL", "FINISH", None])) for _ in range(600)]
    one, many = (
        borg.time_to_termination(
            store_of(tmp_path / str(n), buckets=n, task_events=runs(*own)), bins=[600], ci=0.95
        )
        for n in (1, 4)
    )
    pd.testing.assert_frame_equal(one, many, check_exact=True)
    data = stats.CensoredData.right_censored([n for n, _ in own], [not e for _, e in own])
    interval = stats.ecdf(data).sf.confidence_interval(0.95)
    assert one["running_share_low"].item() == pytest.approx(interval.low.evaluate(600), abs=0.008)
    assert one["running_share_high"].item() == pytest.approx(interval.high.evaluate(600), abs=0.008)


def test_a_run_is_not_followed_across_missing_shards(tmp_path, rows):
    folder = tmp_path / "trace/task_events"
    folder.mkdir(parents=True)
    parts = {0: [(0, 1, 0), (1, 1, 1), (101, 2, 0)], 4: [(9000, 1, 3)]}
    for part, events in parts.items():
        text = "".join(f"{at(t)},,{job},0,,{code},u,0,0,0.1,0.1,0,0\n" for t, job, code in events)
        (folder / f"part-{part:05}-of-00500.csv.gz").write_bytes(gzip.compress(text.encode()))
    table = borg.time_to_termination(tl.ingest(folder.parent, tmp_path / "store"), partial=True)
    assert rows(table[-1:], "running_s fail_share censored") == [(90, 0, 1)]


def test_a_log_leaves_suspension_out_of_the_running_time(log_of, rows):
    log = log_of(row(1, "FAILED", 0, 0, 900, elapsed=50), row(2, "RUNNING", 0, 100, None))
    table = borg.time_to_termination(log, bins=[60])
    assert rows(table, "fail_share censored largest_job") == [(0.5, 1, "1")]
