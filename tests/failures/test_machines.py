"""Availability, and what coincides with evictions."""

import pytest

import trace_lib as tl
from tests.logs.exports import row
from tests.shards import history, store_of
from trace_lib import borg

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")
DAY = 86400
MACHINES = [
    "ADD@before REMOVE@100 REMOVE@150 ADD@200 UPDATE@250 REMOVE@300 ADD@300",
    f"ADD@before REMOVE@{DAY - 100} ADD@{DAY + 300}",
    f"ADD@{DAY} REMOVE@{2 * DAY - 500} ADD@after",
    f"ADD@before UPDATE@{2 * DAY} REMOVE@after",
]


def machine_events(texts):
    return [
        event
        for machine, text in enumerate(texts, 1)
        for event in history(text, machine=machine, cpu=1.0, memory=1.0)
    ]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("fleet"), machine_events=machine_events(MACHINES))


def test_availability_on_paper(fleet, rows):
    table = borg.machine_availability(fleet)
    columns = (
        "machines removed_machines removals returned median_downtime_s p95_downtime_s machine_h"
    )
    assert rows(table, columns) == [(4, 3, 4, 3, 100, 400, 7 * 24)]
    assert table["up_share"].item() == pytest.approx(1 - (100 + 400 + 500) / (7 * DAY), rel=1e-12)
    assert table["removals_per_machine_day"].item() == pytest.approx(4 / 7)


def test_a_downtime_is_shared_among_its_days(fleet, rows):
    table = borg.machine_availability(fleet, by="day")
    assert rows(table, "day machines removals machine_h") == [(0, 3, 3, 72), (1, 4, 1, 96)]
    assert list((1 - table["up_share"]) * table["machine_h"] * 3600) == pytest.approx([200, 800])


def test_machines_that_never_return_keep_the_distribution_below_one(fleet, rows):
    table = borg.machine_availability(fleet, by="downtime", bins=[400])
    expected = [(0, 2, 0.5), (400, 1, 0.75), (None, 1, 1)]
    assert rows(table, "downtime_s_from removals cumulative_share") == expected


def test_the_availability_of_2011(real_store, rows):
    table = borg.machine_availability(real_store("first-part"))
    assert rows(table, "machines removals returned") == [(12_583, 8_957, 8_860)]
    assert table["median_downtime_s"].item() == pytest.approx(998.3, abs=0.05)


@pytest.mark.parametrize("table", [borg.machine_availability, borg.eviction_causes])
def test_a_log_does_not_pass_for_machines_that_never_fail(log_of, table):
    with pytest.raises(tl.MissingDataError):
        table(log_of(row(1, "NODE_FAIL", 0, 1, 9)))


@pytest.fixture(scope="module")
def evictions(tmp_path_factory):
    """Job n is evicted from machine n at 100 s. Its neighbour starts as listed."""
    neighbours = {
        1: ("SCHEDULE@100.5", 200),  # the removal comes first
        2: ("SCHEDULE@101", 200),
        3: ("SCHEDULE@99", 200),
        4: ("SCHEDULE@101.000001", 200),
        5: ("SCHEDULE@100", 25),  # no higher
        6: ("SCHEDULE@55", 200),  # halfway
        7: ("SCHEDULE@100", 200),  # an alloc instance
        8: ("SCHEDULE@100", 200),  # the evicted attempt's start is not in the store
        9: ("SCHEDULE@500", 200),  # the machine has been absent for a while
    }
    events = history("SUBMIT@1 EVICT@5", job=50, priority=25)
    events += history("SUBMIT@1 SCHEDULE@2 EVICT@after", job=51, priority=25, machine=2)
    events += history("SUBMIT@1 SCHEDULE@2 EVICT@100", job=52, machine=2)
    for n, (start, priority) in neighbours.items():
        own = "EVICT@100" if n == 8 else "SUBMIT@0 SCHEDULE@10 EVICT@100"
        events += history(own, job=n, machine=n, priority=25)
        events += history(start, job=100 + n, machine=n, priority=priority, alloc_set=n == 7)
    texts = ["ADD@before REMOVE@100.5 ADD@200", *["ADD@before"] * 7, "ADD@before REMOVE@70"]
    return store_of(
        tmp_path_factory.mktemp("evictions"),
        task_events=events,
        machine_events=machine_events(texts),
        buckets=2,
    )


def test_each_eviction_meets_what_happened_on_its_machine(evictions):
    table = borg.eviction_causes(evictions, by="job").query("evictions > 0")
    assert table.groupby("coincidence")["job"].agg(list).to_dict() == {
        "removal": [1, 9],
        "higher_priority": [2, 3, 7, 8],
        "neither": [4, 5, 6],
    }


def test_chance_and_what_cannot_be_tested_are_shown(evictions, rows):
    table = borg.eviction_causes(evictions)
    assert list(table["chance_share"] * 9) == pytest.approx([1, 8, 0])
    assert set(rows(table, "outside_window without_machine without_priority")) == {(1, 1, 1)}
    assert "coincidence within 1 s" in [caveat.text for caveat in table.attrs["caveats"]]


def test_a_selection_hides_no_neighbour_and_the_window_can_change(evictions, rows):
    fourth = evictions.where(job=4)
    assert rows(borg.eviction_causes(fourth), "coincidence evictions") == [("neither", 1)]
    wider = borg.eviction_causes(fourth, within_s=2)
    assert rows(wider, "coincidence evictions") == [("higher_priority", 1), ("neither", 0)]
    with pytest.raises(tl.InputError, match="within_s"):
        borg.eviction_causes(fourth, within_s=-1)


def test_without_machine_events_a_removal_could_not_be_told(tmp_path):
    store = store_of(tmp_path, task_events=history("SCHEDULE@1 EVICT@2", job=1, machine=1))
    with pytest.raises(tl.MissingDataError, match=r"machine_events-\*"):
        borg.eviction_causes(store)
