import math
from fractions import Fraction

import pytest

import trace_lib as tl
from tests.query.traces import random_trace
from tests.shards import history, store_of
from trace_lib.query import Mean, Quantile, Question, quantiles

LEVELS = ["0", "0.07", "0.5", "0.95", "1"]


def by_sorting(rows, level):
    """By nearest rank. It is unknown on a lower bound, or above over 1% of them."""
    rows = rows.dropna(subset="value")
    if rows.empty:
        return None
    value = sorted(rows["value"])[max(math.ceil(Fraction(level) * len(rows)), 1) - 1]
    is_exact = not rows.loc[rows["value"] == value, "is_bound"].all()
    bounds_below = rows.loc[rows["value"] <= value, "is_bound"].sum()
    return value if is_exact and bounds_below <= 0.01 * len(rows) else None


@pytest.mark.parametrize("most_listed", [0, 10**6], ids=["in bands", "in memory"])
@pytest.mark.parametrize("seed", [0, 1])
def test_quantiles_equal_those_of_sorted_values(tmp_path, monkeypatch, most_listed, seed):
    monkeypatch.setattr(quantiles, "_MOST_EVENTS_LISTED", most_listed)
    store = store_of(tmp_path, buckets=4, **random_trace(seed, jobs=120))
    rows = """
        SELECT *, if(priority = 25, NULL, running_s - 300) AS value,
            priority = 200 AND task = 3 AND value > 0 AS is_bound
        FROM attempts"""
    measures = {level: Quantile("value", float(level), so_far="is_bound") for level in LEVELS}

    table = Question(rows, **measures)(store, by="priority").set_index("priority")[LEVELS]

    expected = {
        priority: {level: by_sorting(own, level) for level in LEVELS}
        for priority, own in store.sql(rows).fillna({"is_bound": False}).groupby("priority")
    }
    assert table.astype(object).where(table.notna(), None).to_dict("index") == expected
    assert table.loc[25].isna().all()
    assert table.loc[103].notna().all()


@pytest.mark.parametrize("most_listed", [0, 10**6], ids=["in bands", "in memory"])
def test_zero_over_zero_is_not_ranked(tmp_path, monkeypatch, most_listed):
    monkeypatch.setattr(quantiles, "_MOST_EVENTS_LISTED", most_listed)
    events = [e for job in (0, 1) for e in history("SUBMIT@0 FINISH@1", job=job)]
    store, largest = store_of(tmp_path, task_events=events), Quantile("job / job", 1)
    with pytest.raises(tl.InputError, match="nullif"):
        Question("tasks", largest=largest)(store)
    assert Question("tasks", left_out={"zero": "job = 0"}, largest=largest)(store).largest[0] == 1
    with pytest.raises(tl.InputError, match="a weight is negative"):
        Question("tasks", mean=Mean("job", weight="job - 0.5"))(store)
