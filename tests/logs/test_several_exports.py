"""A cell that is made of several exports, or of several clusters."""

from pathlib import Path

import pytest

import trace_lib as tl
from tests.logs.exports import export, row, rows_of
from tests.shards import cell_of
from trace_lib import borg

HOUR, DAY = 3600, 86400
pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")


def test_a_long_job_does_not_fill_the_gap_between_two_exports(tmp_path):
    def hourly(day):
        times = range(day * DAY, (day + 1) * DAY, HOUR)
        return [row(time + 1, "COMPLETED", time, time, time + HOUR) for time in times]

    long = row(7, "COMPLETED", DAY, DAY, 11 * DAY)
    (tmp_path / "first.txt").write_text(export(*hourly(0)))
    (tmp_path / "later.txt").write_text(export(long, *hourly(10)))
    store = tl.ingest(sorted(tmp_path.glob("*.txt")), tmp_path / "store", cell="lab")
    # Every job has ended, so one that was submitted in the last hour of an export may be missing.
    assert borg.arrivals(store, step="1h")["hour"].tolist() == [*range(23), *range(241, 263)]
    assert borg.totals(store)["cpu_h"].tolist() == [24 + 240 + 24]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"PAR1")])
def test_ingesting_the_exports_again_mends_their_segments(tmp_path, damage):
    exports = [tmp_path / "first.txt", tmp_path / "later.txt"]
    for job, path in enumerate(exports, 1):
        path.write_text(export(row(job, "COMPLETED", 0, 0, job * HOUR)))
    tl.ingest(exports, tmp_path / "store", cell="lab")
    for segment in list((tmp_path / "store" / "segments").iterdir()):
        damage(segment)
    assert borg.totals(tl.ingest(exports, tmp_path / "store", cell="lab"))["cpu_h"].tolist() == [3]


def test_each_cluster_keeps_its_own_record_of_an_id(tmp_path):
    rows = [
        row(1, "COMPLETED", 0, 0, HOUR) + "|east",
        row(1, "FAILED", 0, 0, 2 * HOUR) + "|west",
        row(2, "REVOKED", 0, None, 5) + "|east",
        row(2, "RUNNING", 0, 5, None, elapsed=HOUR) + "|west",
    ]
    (tmp_path / "both.txt").write_text(export(*rows).replace("JobName", "JobName|Cluster"))
    apart = tl.ingest(tmp_path / "both.txt", tmp_path / "apart").summary()
    assert apart[["cell", "job_records"]].values.tolist() == [["east", 2], ["west", 2]]
    store = tl.ingest(tmp_path / "both.txt", tmp_path / "store", cell="both")
    assert rows_of(store, "SELECT job, state FROM attempts ORDER BY job") == [
        ("1#1", "COMPLETED"),
        ("1#2", "FAILED"),
        ("2", "RUNNING"),
    ]


FIRST = [row(job, "COMPLETED", 0, 0, HOUR) for job in (1, 2, 3)]


@pytest.mark.parametrize(
    ("name", "rows", "hours"),
    [
        ("other.txt", [FIRST[0], row(2, "FAILED", 0, 0, 5 * HOUR)], 6),
        ("other.txt", [FIRST[0], row(2, "COMPLETED", 7, 7, HOUR + 7)], 2),
        ("jobs.txt", FIRST[:2], 2),
        ("jobs.txt", [*FIRST[:2], row(3, "COMPLETED", 0, 0, HOUR, user="bob")], 3),
    ],
)
def test_a_corrected_export_takes_the_place_of_the_first_only_when_asked(
    ingest, tmp_path, name, rows, hours
):
    (tmp_path / "jobs.txt").write_text(export(*FIRST))
    store = ingest(tmp_path / "jobs.txt")
    (tmp_path / name).write_text(export(*rows))
    with pytest.raises(tl.InputError, match="--replace"):
        ingest(tmp_path / name, store=store)
    assert rows_of(store, "SELECT count(*), sum(run_us) / 3.6e9 FROM job_records") == [(3, 3)]
    ingest(tmp_path / name, store=store, replace=True)
    assert rows_of(store, "SELECT sum(run_us) / 3.6e9 FROM job_records") == [(hours,)]


def test_replace_never_lets_one_month_delete_another(ingest):
    store = ingest(export(*FIRST))
    later = [row(job, "FAILED", DAY, DAY, 2 * DAY) for job in (4, 5)]
    with pytest.raises(tl.InputError, match="job 3 has ended with another outcome"):
        ingest(export(row(3, "FAILED", 0, 0, DAY), *later), store=store, replace=True)
    assert store.summary().job_records[0] == 3


def test_an_array_under_raw_ids_and_under_its_own_is_refused(ingest):
    named = export(*(row(f"1_{task}", "COMPLETED", 0, 0, HOUR) for task in range(3)))
    with pytest.raises(tl.InputError, match="JobID and JobIDRaw"):
        ingest(named, export(*FIRST).replace("JobID", "JobIDRaw"))


@pytest.mark.parametrize(
    ("option", "first", "second"),
    [("capacity", "cpu=1", "cpu=4"), ("tiers", "low=0", "low=5"), ("timezone", "UTC", "CET")],
)
def test_a_cell_keeps_its_settings_unless_they_are_replaced(
    ingest, tmp_path, option, first, second
):
    (path := tmp_path / "jobs.txt").write_text(export(*FIRST))
    before = cell_of(store := ingest(path, **{option: first}))
    assert cell_of(ingest(path, store=store)) == before
    with pytest.raises(tl.InputError, match="--replace"):
        ingest(path, store=store, **{option: second})
    assert cell_of(store) == before
    assert cell_of(ingest(path, store=store, replace=True, **{option: second})) != before


def test_a_later_export_is_read_in_the_zone_of_its_cell(ingest):
    store = ingest(export(FIRST[0]), timezone="Asia/Tokyo")
    ingest(export(FIRST[1]), store=store)
    assert rows_of(store, "SELECT DISTINCT begin_time / 1e6 FROM jobs") == [
        (1704067200 - 9 * HOUR,)
    ]


def test_waiting_tasks_that_a_later_export_lacks_are_gone(ingest):
    early = export(row("1_[1-4]", "PENDING", 0, None, None))
    late = export(row("1_1", "COMPLETED", 0, 5, 9), row("1_[4]", "PENDING", 0, None, None))
    for store in (ingest(early, late), ingest(late, early)):
        tasks = "SELECT task, outcome FROM tasks ORDER BY task"
        assert rows_of(store, tasks) == [(1, "FINISH"), (4, None)]


@pytest.mark.parametrize(
    ("state", "days", "second", "jobs"),
    [
        ("FAILED", 2, "7", 2),
        ("FAILED", 0.5, "7", 1),
        ("REQUEUED", 9, "7", 1),
        ("PREEMPTED", 700, "7_1", 2),
    ],
)
def test_an_id_that_comes_again_long_after_is_another_job(ingest, state, days, second, jobs):
    later = int(days * DAY)
    store = ingest(
        export(row(7, state, 0, 0, 9), row(second, "COMPLETED", later, later, later + 9))
    )
    names = [("7#1",), ("7#2",)] if jobs == 2 else [("7",)]
    assert rows_of(store, "SELECT job FROM jobs ORDER BY begin_time") == names


def test_each_swf_log_numbers_its_own_jobs(ingest):
    line = "1 0 5 3600 4 -1 -1 4 7200 -1 0 1 1 -1 1 -1 -1 -1\n"
    store = ingest(*(f"; UnixStartTime: {1704067200 + hours * HOUR}\n{line}" for hours in (0, 2)))
    assert rows_of(store, "SELECT job, fail_count FROM jobs ORDER BY job") == [
        ("1#1", 1),
        ("1#2", 1),
    ]
    with pytest.raises(tl.InputError, match="reuse ids, and have no dates"):
        ingest(line, line.replace("3600", "60"))


def test_the_true_end_of_a_lost_job_comes_first(ingest):
    def limited(*values, **more):
        return export(row(*values, **more) + "|02:00:00").replace("JobName", "JobName|Timelimit")

    store = ingest(limited(1, "RUNNING", 0, 0, None, elapsed=DAY), limited(1, "FAILED", 0, 0, 60))
    assert rows_of(store, "SELECT outcome, running_s FROM attempts") == [("FAIL", 60)]
