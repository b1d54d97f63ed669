import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trace_lib as tl
from tests import plain
from tests.shards import AFTER_WINDOW, EVENTS, at, history, store_of
from trace_lib import borg

pytestmark = pytest.mark.filterwarnings("ignore:.* of (500|57) shards")
COLUMNS = ["tasks", "finished", "censored", "zero_length", "measured"]
COLUMNS += ["mean_slowdown", "median_slowdown", "p95_slowdown"]


def tasks(*texts, priority=0):
    return [
        row
        for task, text in enumerate(texts)
        for row in history(text, job=1 + abs(priority), task=task, priority=priority)
    ]


def assert_agrees_with_plain(table, *events, compat=False):
    expected = plain.slowdown(*events, compat=compat)
    levels = [None if pd.isna(level) else level for level in table.priority]
    assert sorted(levels, key=str) == sorted(expected, key=str)
    for level, row in zip(levels, table[COLUMNS].to_numpy(float), strict=True):
        np.testing.assert_allclose(row, expected[level], rtol=1e-12)


def test_on_paper(tmp_path):
    events = tasks(
        "SUBMIT@0 SCHEDULE@1 FINISH@10",  # 10 / 10
        "SUBMIT@0 SCHEDULE@1 EVICT@30 SUBMIT@30 SCHEDULE@31 FINISH@40",  # 40 / 10
        "SUBMIT@0 FAIL@5 SUBMIT@100 FINISH@105 SUBMIT@200",  # not ended, or 10 / 5 by the thesis
        "SUBMIT@7 SCHEDULE@7 FINISH@7",  # zero length
        "SUBMIT@before SCHEDULE@before FINISH@9",  # censored, as are the next two
        "SCHEDULE@2 FINISH@9",
        "SUBMIT@0 SCHEDULE@1 FINISH@after",
        "SUBMIT@0 FINISH@1 SUBMIT@2 KILL@3",  # not finished, nor the next
        "SUBMIT@0 SCHEDULE@1",
    )
    events += history("SUBMIT@0 FINISH@1", job=9, priority=0, alloc_set=True)
    store = store_of(tmp_path, task_events=events)
    (row,) = borg.slowdown(store).to_dict("records")
    assert [row[column] for column in [*COLUMNS, "not_ended"]] == [9, 6, 3, 1, 2, 2.5, 1, 4, 2]
    (row,) = borg.slowdown(store, compat=True).to_dict("records")
    assert [row[column] for column in COLUMNS] == [9, 7, 3, 1, 3, 7 / 3, 2, 4]
    assert (row["mean_last_s"], row["mean_total_s"], row["finished_share"]) == (25 / 3, 20, 7 / 9)


def test_tiers_follow_the_format_and_not_the_cells_name(tmp_path):
    levels = [-1, 9, 99, 100, 115, 116, 119, 120, 359, 360]
    events = [row for level in levels for row in tasks("SUBMIT@0", priority=level)]
    table = borg.slowdown(store_of(tmp_path, cell="2011", task_events=events), by="tier")
    assert table.tier.fillna("").tolist() == [
        "free",
        "batch",
        "mid",
        "production",
        "monitoring",
        "",
    ]
    assert table.tasks.tolist() == [2, 2, 2, 2, 1, 1]


def test_pooled_quantiles_are_of_all_tasks(tmp_path):
    store_of(tmp_path, cell="c", task_events=tasks(*["SUBMIT@0 FINISH@1"] * 3))
    store = store_of(tmp_path, cell="b", task_events=tasks("SUBMIT@0 FAIL@8 SUBMIT@8 FINISH@9"))
    pooled = borg.slowdown(store, pool=True)
    assert pooled[["cell", *COLUMNS]].to_numpy().tolist() == [["all", 4, 4, 0, 0, 4, 3, 1, 9]]
    assert borg.slowdown(store, cells="b").mean_slowdown.tolist() == [9]


def test_quantiles_are_by_nearest_rank_for_any_count(tmp_path):
    counts = [*range(1, 42), 60, 100, 140]
    texts = [f"SUBMIT@0 FAIL@{k} SUBMIT@{k} SCHEDULE@{k} FINISH@{k + 1}" for k in range(1, 141)]
    events = [row for count in counts for row in tasks(*texts[:count], priority=count)]
    table = borg.slowdown(store_of(tmp_path, task_events=events))
    assert table.median_slowdown.tolist() == [1 + -(-count // 2) for count in counts]
    assert table.p95_slowdown.tolist() == [1 + -(-count * 19 // 20) for count in counts]


def test_pooling_across_origins_is_refused_but_can_be_done_apart(tmp_path, sample_store):
    stores = [store_of(tmp_path, task_events=tasks("SUBMIT@0")), sample_store]
    with pytest.raises(tl.InputError, match="Cannot pool 2019 real with 2019 synthetic"):
        borg.slowdown(stores, pool=True)
    apart = borg.slowdown(stores, pool="year")
    assert apart.cell.unique().tolist() == ["all 2019", "all 2019 synthetic"]


def test_the_sample_agrees_with_plain_python(sample_shards, sample_store):
    events = plain.read_rows(sample_shards / "sample-a", "task_events")
    table = borg.slowdown(sample_store, cells="sample-a")
    assert_agrees_with_plain(table, events)
    assert set(table.origin) == {"synthetic"}


# Few tasks and times, so that ties, repeats and broken histories are the rule.
any_event = st.fixed_dictionaries(
    {
        "time": st.sampled_from([0, at(1), at(2), at(5), at(11), AFTER_WINDOW]),
        "event": st.sampled_from([*EVENTS, *["SUBMIT", "SCHEDULE", "FINISH"] * 3]),
        "job": st.integers(1, 4),
        "task": st.integers(0, 1),
        "priority": st.sampled_from([None, 0, 200]),
        "machine": st.sampled_from([None, -1, 0, 7, 8, 9]),
    }
)


@settings(max_examples=15)
@given(st.lists(any_event, min_size=25, max_size=70), st.randoms(), st.data())
def test_shard_order_shard_count_and_bucket_count_change_nothing(
    tmp_path_factory, events, random, data
):
    def tables(rows, **layout):
        jobs = [{**row, "task": None, "machine": None} for row in rows if row["task"] == 0]
        folder = tmp_path_factory.mktemp("any")
        store = store_of(folder, task_events=rows, job_events=jobs, **layout)
        return borg.slowdown(store, partial=True), borg.locality(store, partial=True), jobs, store

    slowdown, locality, jobs, store = tables(events)
    assert_agrees_with_plain(slowdown, events, jobs)
    assert_agrees_with_plain(
        borg.slowdown(store, compat=True, partial=True), events, jobs, compat=True
    )
    found = {
        row.job: (None if pd.isna(row.outcome) else row.outcome, row.tasks, row.machines)
        for row in locality.itertuples()
    }
    assert found == plain.locality(events, jobs)

    layout = {"shards": data.draw(st.integers(1, 4)), "buckets": 2 ** data.draw(st.integers(0, 2))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "trace_lib.history.event_order._EVENTS_PER_BATCH", data.draw(st.integers(1, 9))
        )
        patch.setattr(
            "trace_lib.history.event_order._EVENTS_IN_MEMORY", data.draw(st.integers(5, 50))
        )
        others = tables(random.sample(events, len(events)), **layout)
    pd.testing.assert_frame_equal(others[0], slowdown, check_exact=True)
    pd.testing.assert_frame_equal(others[1], locality, check_exact=True)


@pytest.mark.parametrize("excerpt", ["first-part", "seven-hours"])
@pytest.mark.parametrize(("folder", "flags"), [("corrected", []), (".", ["--compat"])])
def test_real_2011_answers(cli, reference, real_store, excerpt, folder, flags):
    result = cli("table", "slowdown", "--store", real_store(excerpt).paths[0], *flags)
    expected = pd.read_csv(reference / f"expected/borg2011-{excerpt}/{folder}/slowdown.csv")
    found = pd.read_csv(io.StringIO(result.stdout))[expected.columns]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=0)
