import gzip

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trace_lib as tl
from tests.logs.exports import row
from tests.shards import EVENTS, at, history, store_of, write_2019
from trace_lib import borg

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")


def jobs(*texts, user="ann", program="p"):
    owner = {"user": user, "collection_logical_name": program}
    return [event for n, text in enumerate(texts, 1) for event in history(text, job=n, **owner)]


def features(table):
    return table.drop(columns=["outcome", *table.filter(like="label_")])


STORY = jobs(
    "SUBMIT@before SCHEDULE@before FAIL@10 SUBMIT@30 FINISH@50",
    "SUBMIT@5 KILL@45",
    "QUEUE@10",
    "SUBMIT@20",
    "SUBMIT@40",
    "SUBMIT@60 FAIL@after",
)


def test_only_what_had_happened_counts(tmp_path, rows):
    table = borg.job_features(store_of(tmp_path, job_events=STORY))
    names = "jobs not_ended fail_share last_outcome since_submit_s since_fail_s"
    assert rows(table, " ".join(["job", *(f"program_{name}" for name in names.split())])) == [
        (2, 1, 1, 0, None, None, None),
        (3, 2, 2, 0, None, 5, None),  # the failure of this very instant is not yet known
        (4, 3, 2, 0.333333333, "FAIL", 10, 10),
        (5, 4, 4, 0, "FAIL", 20, 30),  # job 1 has been submitted again
        (6, 5, 3, 0, "FINISH", 20, 50),
    ]
    assert rows(table, "outcome label_duration_s")[::4] == [("KILL", 40), ("FAIL", None)]
    assert table.attrs["left_out"] == {"x": {"jobs not submitted in the window": 1}}


def test_under_compat_a_termination_stands_until_the_next(tmp_path):
    table = borg.job_features(store_of(tmp_path, job_events=STORY), compat=True)
    assert list(table["user_fail_share"]) == pytest.approx([0, 0, 1 / 3, 1 / 4, 0])


def test_recent_outcomes_are_the_latest_ten(tmp_path, rows):
    ended = [f"SUBMIT@{n} {'FAIL' if n < 4 else 'FINISH'}@{n}.5" for n in range(12)]
    table = borg.job_features(
        store_of(tmp_path, job_events=jobs(*ended, "SUBMIT@99", program=None))
    )
    assert rows(table[-1:], "user_recent_fail_share user_jobs program_jobs") == [(0.2, 12, None)]


def test_neither_a_selection_nor_pooling_changes_a_feature(tmp_path):
    store_of(tmp_path, cell="a", job_events=STORY)
    store = store_of(tmp_path, cell="b", job_events=jobs("SUBMIT@0 FAIL@1"))
    whole = borg.job_features(store).query("job == 5").reset_index(drop=True)
    found = borg.job_features(store, where="job = 5", pool=True)
    pd.testing.assert_frame_equal(found, whole.assign(cell="all"), check_exact=True)


events = st.lists(
    st.fixed_dictionaries(
        {
            "time": st.integers(0, 12).map(lambda second: at(second) * bool(second)),
            "job": st.integers(1, 9),
            "event": st.sampled_from([*EVENTS, "SUBMIT", "SUBMIT", "SUBMIT", "FAIL", "FAIL"]),
            "user": st.sampled_from(["ann", "bob", None]),
            "collection_logical_name": st.sampled_from(["p", "q", None]),
            "priority": st.sampled_from([0, 200, None]),
            "scheduling_class": st.sampled_from([0, 3, None]),
        }
    ),
    min_size=25,
    max_size=50,
)


@settings(max_examples=10)
@given(events, st.integers(2, 9), st.booleans())
def test_ingesting_later_events_changes_no_earlier_feature(tmp_path_factory, rows, cut, compat):
    folder = tmp_path_factory.mktemp("grown")
    rows = [*rows, *history(f"SUBMIT@{cut}", job=10, user="ann", collection_logical_name="p")]
    early = [event for event in rows if event["time"] <= at(cut)]
    before = borg.job_features(store_of(folder, job_events=early), compat=compat)
    late = [event for event in rows if event not in early] + history("SUBMIT@20", job=11)
    tasks = [{**event, "priority": 360} for event in late]
    shards = write_2019(folder / "later", job_events=late, task_events=tasks)
    for path in list(shards.iterdir()):
        path.rename(path.with_name(path.name.replace("0.json", "1.json")))
    after = borg.job_features(tl.ingest(shards, folder / "store", cell="x"), compat=compat)
    assert len(after) > len(before) > 0
    pd.testing.assert_frame_equal(
        features(after[: len(before)]), features(before), check_exact=True
    )


@settings(max_examples=4)
@given(events)
def test_the_record_equals_the_outcomes_of_the_store_at_that_time(tmp_path_factory, rows):
    rows = [{**event, "user": "ann"} for event in rows]
    rows += history("SUBMIT@20", job=10, user="ann")
    store = store_of(tmp_path_factory.mktemp("record"), buckets=2, job_events=rows)
    last = borg.job_features(store).iloc[-1]
    outcomes = store.sql("SELECT outcome FROM jobs WHERE job < 10")["outcome"]
    assert (last["user_jobs"], last["user_not_ended"]) == (len(outcomes), outcomes.isna().sum())
    for name in ("FAIL", "KILL", "FINISH"):
        assert last[f"user_{name.lower()}_share"] == outcomes.isin([name]).mean()


def test_a_priority_that_tasks_state_later_is_only_a_label(tmp_path, rows):
    texts = {
        "job_events": f"{at(1)},,7,0,ann,2,name,p\n",
        "task_events": f"{at(1) + 2},,7,0,,0,ann,2,9,0.5,0.1,0,0\n"
        f"{at(2)},,7,0,1,1,ann,2,9,0.5,0.1,0,0\n{at(7202)},,7,0,1,4,ann,2,9,0.5,0.1,0,0\n",
    }
    for table, text in texts.items():
        (folder := tmp_path / "trace" / table).mkdir(parents=True)
        (folder / "part-00000-of-00500.csv.gz").write_bytes(gzip.compress(text.encode()))
    table = borg.job_features(tl.ingest(tmp_path / "trace", tmp_path / "store"))
    columns = "scheduling_class priority tier label_priority label_tasks label_cpu_h"
    assert rows(table, columns) == [(2, None, None, 9, 1, 1)]


def test_a_later_export_that_requeues_a_job_leaves_the_past_alone(log_of, rows):
    array = [row("1_0", "FAILED", 0, 1, 5), row("1_1", "COMPLETED", 0, 1, 15)]
    before = borg.job_features(
        log_of(*array, row(2, "PENDING", 10, None, None), row(3, "PENDING", 20, None, None))
    )
    # An array has no outcome until all its tasks have.
    assert rows(before, "job user_fail_share") == [("1", None), ("2", 0), ("3", 0.5)]
    after = borg.job_features(
        log_of(row("1_0", "COMPLETED", 30, 31, 40), row(2, "FAILED", 10, 50, 60))
    )
    assert list(after["outcome"][:2]) == ["FINISH", "FAIL"]
    pd.testing.assert_frame_equal(features(after), features(before), check_exact=True)


def test_an_end_of_unknown_time_is_never_known(tmp_path, rows):
    lines = [
        f"{n} {100 * n} {wait} 5 1 -1 -1 1 9 -1 0 1 1 1 1 1 -1 -1"
        for n, wait in enumerate([-1, 0, 0], 1)
    ]
    (tmp_path / "log.swf").write_text("; MaxProcs: 4\n" + "\n".join(lines) + "\n")
    table = borg.job_features(tl.ingest(tmp_path / "log.swf", tmp_path / "store"))
    assert rows(table, "outcome user_fail_share") == [("FAIL", None), ("FAIL", 0), ("FAIL", 0.5)]
    assert rows(table, "label_duration_s") == [(None,), (5,), (5,)]
