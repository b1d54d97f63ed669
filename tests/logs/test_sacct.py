import json
from contextlib import nullcontext

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import trace_lib as tl
from tests.logs.exports import HEADER, export, row, rows_of
from tests.shards import cell_of, facts_of
from trace_lib import borg
from trace_lib.formats.logs import spellings
from trace_lib.formats.logs.records import SLURM_STATES

ATTEMPTS = (
    "SELECT job, task, state, outcome, wait_s, running_s FROM attempts ORDER BY job, task, attempt"
)
DONE = row(1, "COMPLETED", 0, 10, 3610)


def test_requeues_steps_and_arrays(ingest):
    store = ingest(
        export(
            row(7, "PREEMPTED", 0, 10, 110),
            row("7.batch", "CANCELLED", 10, 10, 115),
            row("8_2", "CANCELLED by 5001", 0, 5, 5),
            row("8_[3-7:2%2]", "CANCELLED by 5001", 0, 50, 50, nodes="None assigned"),
            row(7, "COMPLETED", 110, 130, 330),
            row("9+1", "RUNNING", 0, 20, None, elapsed=100),
            row(10, "REVOKED", 0, None, 9),
        )
    )
    assert rows_of(store, ATTEMPTS) == [
        ("7", 0, "PREEMPTED", "EVICT", 10, 100),
        ("7", 0, "COMPLETED", "FINISH", 20, 200),
        ("8", 2, "CANCELLED", "KILL", 5, 0),
        *[("8", task, "CANCELLED", "KILL", None, None) for task in (3, 5, 7)],
        ("9", 1, "RUNNING", None, 20, None),
    ]
    totals = borg.totals(store).iloc[0]
    assert totals[["jobs", "tasks", "attempts", "started", "not_ended"]].tolist() == [3, 6, 7, 4, 1]
    assert totals.cpu_h == pytest.approx(400 / 3600)
    assert borg.slowdown(store, by="cell").mean_slowdown[0] == pytest.approx(330 / 220)
    assert not facts_of(store).last_attempts_only


def test_a_resize_is_one_attempt_and_suspension_holds_nothing(ingest):
    store = ingest(
        export(
            row(1, "COMPLETED", 110, 10, 410, tres="cpu=2"),
            row(1, "RESIZING", 0, 10, 110, tres="cpu=8"),
            row(2, "COMPLETED", 0, 0, 1000, elapsed=400),
        )
    )
    assert rows_of(store, ATTEMPTS) == [
        ("1", 0, "COMPLETED", "FINISH", 10, 400),
        ("2", 0, "COMPLETED", "FINISH", 0, 400),
    ]
    assert (borg.totals(store, by="job").cpu_h * 3600).tolist() == pytest.approx([1400, 400])
    assert facts_of(store).last_attempts_only


def test_a_job_has_its_worst_tasks_outcome_and_a_requeued_one_lives_on(ingest):
    store = ingest(
        export(
            row("1_0", "TIMEOUT", 0, 0, 5),
            row("1_1", "COMPLETED", 0, 0, 9),
            row("2_0", "COMPLETED", 0, 0, 5),
            row("2_[1]", "PENDING", 0, 99, None, nodes="None assigned"),
            row(3, "REQUEUED", 0, 0, 5),
        )
    )
    outcomes = "SELECT outcome FROM jobs ORDER BY job"
    assert rows_of(store, outcomes) == [("FAIL",), (None,), (None,)]


def test_overlapping_exports_count_each_attempt_once_in_any_order(ingest):
    exports = [
        export(row(1, "PENDING", 0, None, None), row("2_[0-1]", "PENDING", 0, None, None)),
        export(row(1, "RUNNING", 0, 10, None, elapsed=40), row("2_0", "FAILED", 0, 20, 30)),
        export(
            row(1, "NODE_FAIL", 0, 10, 100),
            row(1, "COMPLETED", 100, 100, 300),
            row("2_0", "FAILED", 0, 20, 30),
            row("2_1", "COMPLETED", 0, 70, 80),
        ),
    ]
    expected = rows_of(ingest(exports[-1]), ATTEMPTS)
    for order in (exports, exports[::-1]):
        assert rows_of(ingest(*order), ATTEMPTS) == expected
    assert rows_of(ingest("".join(exports)), ATTEMPTS) == expected


def test_a_job_with_one_record_reads_the_same_when_that_is_repeated(ingest):
    rows = [
        *(row(job, state, 0, 10, 70, cpu_time=30) for job, state in enumerate(SLURM_STATES)),
        row(20, "CANCELLED", 0, None, 50),
        row(21, "PENDING", 0, None, None),
        row(22, "COMPLETED", 50, 10, 70),
        row("23_[1-2]", "CANCELLED", 0, None, 9),
    ]
    once, twice = ingest(export(*rows)), ingest(export(*rows, *rows))
    for view in ("jobs", "tasks", "requests", "attempts", "usage"):
        pd.testing.assert_frame_equal(
            once.sql(f"FROM {view} ORDER BY ALL"), twice.sql(f"FROM {view} ORDER BY ALL")
        )


def test_the_same_jobs_in_another_time_zone_are_refused(ingest, tmp_path):
    store = ingest(export(DONE), timezone="UTC")
    (local := tmp_path / "local.txt").write_text(export(row(1, "COMPLETED", 3600, 3610, 7210)))
    with pytest.raises(tl.InputError, match=r"1 h earlier.*--timezone"):
        ingest(local, store=store)
    assert "incomplete" not in ingest(local, store=store, timezone="Europe/Zurich").said
    assert borg.totals(store).attempts[0] == 1
    hourly = [export(row(2, "REQUEUED", at, at, at + 3600)) for at in (0, 3600)]
    assert borg.totals(ingest(*hourly)).attempts[0] == 2


def test_next_months_export_under_the_same_name_adds(ingest, tmp_path):
    (path := tmp_path / "jobs.txt").write_text(export(DONE))
    store = ingest(path)
    path.write_text(export(row(2, "FAILED", 10**7, 10**7, 10**7 + 60)))
    assert borg.totals(ingest(path, store=store)).jobs[0] == 2
    # The months between the exports were not seen, and so are not hours without load.
    assert len(borg.load(store, step="1h")) < 5


def test_every_table_answers_or_skips_beside_a_borg_cell(ingest, sample_store):
    log = ingest(
        export(
            DONE,
            row(2, "FAILED", 0, 5, 9, tres="cpu=2,gres/gpu=1,node=2", nodes="n[1-2]", cpu_time=3),
        )
    )
    skipped = set()
    for name in borg.TABLES.keys() - {"wait_causes"}:
        cells = set(borg.TABLES[name]([log, sample_store], cells=["c", "sample-a"]).cell)
        assert "sample-a" in cells
        skipped |= set() if "c" in cells else {name}
    assert "machines" in skipped and not skipped & {"totals", "job_outcomes", "load"}
    assert log.job(2).event.tolist() == ["SUBMIT", "SCHEDULE", "FAIL"]
    assert log.machine("n1").job.tolist() == ["2", "2", "1", "1"]


def test_an_id_given_out_again_is_another_job(ingest):
    store = ingest(export(DONE, row(1, "FAILED", 9000, 9000, 9100, user="bob")))
    jobs = "SELECT job, user, outcome FROM jobs ORDER BY job"
    assert rows_of(store, jobs) == [("1#1", "ann", "FINISH"), ("1#2", "bob", "FAIL")]


@pytest.mark.parametrize(
    ("fields", "text", "expected"),
    [
        ("AllocTRES", "cpu=8,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=9G,mem=20G", (8, 20, 4)),
        ("AllocTRES", "cpu=2K,gres/gpu:a=1,gres/gpu:b=2,mem=1.50T", (2048, 1536, 3)),
        ("AllocTRES|ReqTRES", "|cpu=2,mem=512M", (2, 0.5, 0)),
        ("NCPUS|NNodes|ReqMem", "8|2|512Mc", (8, 4, None)),
        ("NCPUS|NNodes|ReqMem|ReqGRES", "8|2|3Gn|gpu:k80:2", (8, 6, 4)),
        ("NCPUS|NNodes|ReqMem", f"8|2|{2**31 + 1024}Mn", (8, 8, None)),
        ("NCPUS|NNodes|ReqMem", "8|2|3G", (8, 3, None)),
        ("NCPUS|NNodes|ReqMem", "8|2|0n", (8, None, None)),
    ],
)
def test_old_and_new_amounts(ingest, fields, text, expected):
    store = ingest(f"JobID|State|Submit|Start|End|{fields}\n1|FAILED|{'1700000000|' * 3}{text}\n")
    assert rows_of(store, "SELECT cpu, memory, gpu FROM attempts") == [expected]


def test_cpu_time_fills_the_used_columns_only_where_it_is_stated(ingest):
    used = row(2, "FAILED", 0, 0, 3600, tres="cpu=4", cpu_time=5400)
    store = ingest(export(used, DONE))
    waste = borg.resource_waste(store).set_index("outcome")
    assert waste.used_cpu_h["FAIL"] == 1.5 and waste.used_memory_h.isna().all()
    assert borg.resource_waste(ingest(export(DONE))).used_cpu_h.isna().all()


ZURICH = """JobID|State|Submit|Start|End|Elapsed
1|COMPLETED|2024-10-27T01:00:00|2024-10-27T02:30:00|2024-10-27T02:10:00|00:40:00
2|COMPLETED|2024-10-27T01:00:00|2024-10-27T02:30:00|2024-10-27T04:00:00|01:30:00
3|COMPLETED|2024-03-31T01:00:00|2024-03-31T01:30:00|2024-03-31T03:30:00|01:00:00
"""


@pytest.mark.parametrize(
    ("times", "is_refused"),
    [
        ("2024-03-31T01:00:00|2024-03-31T01:30:00|2024-03-31T03:30:00|01:00:00", True),
        ("2024-03-31T01:30:00|2024-03-31T03:05:00|2024-03-31T03:15:00|00:10:00", True),
        ("2024-11-03T01:40:00|2024-11-03T01:10:00|2024-11-03T01:20:00|00:10:00", True),
        ("2024-03-31T00:00:00|2024-03-31T00:30:00|2024-03-31T05:30:00|05:00:00", False),
        ("2024-01-07T01:00:00|2024-01-07T01:30:00|2024-01-07T03:30:00|01:00:00", False),
    ],
)
def test_local_times_over_a_clock_change_need_their_zone(ingest, times, is_refused):
    text = f"JobID|State|Submit|Start|End|Elapsed\n1|FAILED|{times}\n"
    with pytest.raises(tl.InputError, match="--timezone") if is_refused else nullcontext():
        assert not cell_of(ingest(text)).profile.timezone_known


def test_an_export_that_was_cut_to_its_window_is_refused(ingest):
    day = 86400
    rows = [row(job, "COMPLETED", job * 600, day, 2 * day) for job in (1, 2)]
    with pytest.raises(tl.InputError, match=r"2 jobs .* first instant.*-T"):
        ingest(export(*rows))
    assert ingest(export(*rows, DONE.replace("1", "3", 1))).summary().job_records[0] == 3


@pytest.mark.parametrize(
    ("job", "other", "is_cut"),
    [
        (row(1, "COMPLETED", 0, 86400, 90000), "COMPLETED", True),
        (row(1, "COMPLETED", 0, 3600, 7200, cpu_time=7000), "COMPLETED", True),
        (row(1, "COMPLETED", 0, 3600, 7200), "RUNNING", True),
        (row(1, "COMPLETED", 0, 3600, 7200, cpu_time=3600), "COMPLETED", False),
        (row(1, "COMPLETED", 0, 86401, 90000, cpu_time=7000), "COMPLETED", False),
    ],
)
def test_a_single_cut_job_shows_in_midnight_its_cpu_time_or_a_false_end(ingest, job, other, is_cut):
    with pytest.raises(tl.InputError, match=r"1 job .* -T") if is_cut else nullcontext():
        ingest(export(job, row(2, other, 90000, 90000, 99000)))


def test_a_job_that_was_told_to_begin_at_midnight_is_not_cut(ingest):
    job = row(1, "COMPLETED", 0, 86400, 90000) + "|2024-01-02T00:00:00"
    assert borg.totals(ingest(export(job).replace("JobName", "JobName|Eligible"))).wait_h[0] == 24


def test_a_job_far_past_its_limit_has_lost_its_end(ingest):
    rows = [row(n, "RUNNING", 0, 0, None, elapsed=n * 3600) + "|02:00:00" for n in (3, 900)]
    store = ingest(export(*rows).replace("JobName", "JobName|Timelimit"))
    assert rows_of(store, "SELECT outcome, run_us / 3.6e9 FROM job_records ORDER BY job") == [
        (None, 3),
        ("LOST", 2),
    ]
    assert facts_of(store).lost_ends == 1


def test_what_an_export_does_not_say_is_empty(ingest):
    rows = [
        row(1, "CANCELLED", 0, None, 9, partition="b,a"),
        row(2, "FAILED", 0, 1, 2, tres="cpu=1,gres/shard:a100=2"),
    ]
    query = "SELECT partition, gpu FROM attempts ORDER BY job"
    assert rows_of(ingest(export(*rows)), query) == [(None, 0), ("main", None)]
    store = ingest("JobID|Submit|Elapsed|State\n1|2024-01-01T08:00:00|02:00:00|TIMEOUT\n")
    assert rows_of(store, "SELECT wait_s, running_s FROM attempts") == [(None, 7200)]


def test_a_step_that_a_spreadsheet_shortened_is_no_attempt(ingest):
    step = row(1, "COMPLETED", 10, 10, 3610, user="", partition="", tres="cpu=1")
    text = export(DONE.replace("cpu=1,mem=1G", "cpu=1"), step).replace("|", ",")
    assert ingest(text).summary().job_records[0] == 1


def test_a_byte_that_is_not_utf8_costs_one_letter(ingest, tmp_path):
    (path := tmp_path / "jobs.txt").write_text(
        export(row(1, "FAILED", 0, 1, 2, name="Prüfung")), "latin1"
    )
    assert rows_of(ingest(path), "SELECT program FROM jobs") == [("Pr\ufffdfung",)]


def test_clock_changes(ingest):
    spans = "SELECT wait_s, (end_time - start_time) / 1e6, hour_of_day FROM attempts ORDER BY job"
    store = ingest(ZURICH, timezone="Europe/Zurich")
    assert rows_of(store, spans) == [(5400, 2400, 1), (9000, 5400, 1), (1800, 3600, 1)]
    with pytest.raises(tl.InputError, match="clock change that UTC does not have"):
        ingest(ZURICH, timezone="UTC")
    with pytest.raises(tl.InputError, match="Unknown time zone"):
        ingest(ZURICH, timezone="Zurich")


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        ("2|ann|main|FAILED", "cannot be split with certainty (line 3)"),
        (row(2, "FAILED", 0, 9, 2, elapsed=0), "end before they start"),
        (row(2, "FAILED", None, 1, 2), "have no submit time"),
        (row(2, "FAILED", 0, 1, 2).replace("2024-01", "2024-13"), "have an unreadable submit"),
        (row(2, "FAILED", 0, 1, 2, tres="cpu=many"), "have an unreadable alloctres"),
        (row("2_[1-9,11,...]", "PENDING", 0, None, None), "unreadable list of array tasks"),
        (row("2_[9-1]", "PENDING", 0, None, None), "unreadable list of array tasks"),
        (row("2.5E+7", "FAILED", 0, 1, 2), "have an unreadable or cut JobID"),
    ],
)
def test_a_bad_row_is_counted_and_named(ingest, bad, complaint):
    store = ingest(export(DONE, bad))
    assert store.summary().dropped[0] == 1 and borg.totals(store).attempts[0] == 1
    assert complaint in store.said


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("JobID|User|State|Elapsed\n1|ann|FAILED|00:00:01\n", "lacks the fields Submit"),
        (DONE + "\n", "no header"),
        (json.dumps({"meta": {"Slurm": {}}, "jobs": []}, indent=1), "JSON changes"),
        (export(DONE, row(2, "EXPLODED", 0, 1, 2)), "unknown state, such as 'EXPLODED'"),
        (export(DONE.replace("2024-01-01T", "01/01/2024-")), "SLURM_TIME_FORMAT"),
        (export(row(1, "FAILED", 0, 60, 120).replace(":00|", "|", 3)), "lost their seconds"),
        (export(row(1, "FAILED", 0, 60, 120, elapsed=41)), "lost their seconds"),
        (export(row("1.0", "FAILED", 0, 1, 2)), "that of a step"),
        (export(), "it holds no job"),
    ],
)
def test_a_useless_export_is_refused_with_the_command_for_a_good_one(ingest, text, complaint):
    with pytest.raises(tl.InputError, match=f"{complaint}.*trace-lib slurm"):
        ingest(text)


def test_an_endless_array_is_refused(ingest):
    with pytest.raises(tl.InputError, match=r"line 3: .* 999,999,999 unstarted tasks"):
        ingest(export(DONE, row("2_[1-999999999]", "PENDING", 0, None, None)))


def test_other_styles_give_the_same_attempts(ingest):
    rows = [DONE, row(2, "OUT_OF_MEMORY", 0, 1, 2, name="a|b")]
    expected = rows_of(ingest(export(*rows)), ATTEMPTS)
    assert len(expected) == 2
    headless = "\r\n".join(rows)
    assert rows_of(ingest(headless, columns=HEADER.replace("|", "%20,")), ATTEMPTS) == expected
    assert rows_of(ingest(export(*rows).replace("\n", "|\n")), ATTEMPTS) == expected

    def fixed(line):
        cells = zip(line.split("|", 11), [5, 4, 9, 10, 19, 19, 19, 8, 9, 8, 8, 7], strict=True)
        return " ".join(c.rjust(n) if len(c) <= n else f"{c[: n - 1]}+" for c, n in cells)

    ruler = fixed("|".join(["-" * 30] * 12)).replace("+", "-")
    store = ingest("\n".join([fixed(HEADER), ruler, *map(fixed, rows)]))
    assert rows_of(store, ATTEMPTS) == expected
    assert borg.totals(store).cpu_h.isna().all()


def test_free_text_in_the_middle_is_split_only_where_that_is_certain(ingest):
    times = "1700000000|" * 3
    store = ingest(
        "JobID|JobName|Comment|State|Constraints|Submit|Start|End|User\n"
        f"1|plain||FAILED|a|b|{times}ann\n"
        f"2|two\nlines||FAILED||{times}bob\n"
        f"3|whose|pipe|is it|FAILED||{times}eve\n"
    )
    names = "SELECT user, program FROM jobs ORDER BY job"
    assert rows_of(store, names) == [("ann", "plain"), ("bob", "two\nlines")]
    assert "1 cannot be split with certainty (line 5)" in store.said


def test_a_stray_line_does_not_take_the_next_broken_row_with_it(ingest):
    store = ingest(export(DONE, "sacct: slow", row(2, "FAILED", 0, 1, 2, name="a|b")))
    assert rows_of(store, "SELECT program FROM jobs ORDER BY job") == [("run",), ("a|b",)]


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("a|'\";,é$<=\\-1", min_size=1), min_size=1, max_size=12))
def test_job_names_come_back_as_they_were_written(ingest, names):
    rows = [row(job, "FAILED", 0, 1, 2, name=name) for job, name in enumerate(names)]
    found = rows_of(ingest(export(*rows)), "SELECT program FROM jobs ORDER BY job::INTEGER")
    assert [name for (name,) in found] == names


def test_anonymise_keeps_names_out_of_the_store(ingest, monkeypatch):
    monkeypatch.setenv("TRACE_LIB_SECRET", "one")
    first, second = (
        export(row(job, "FAILED", 0, 1, 2, user="zebedee", name="quixotic")) for job in (1, 2)
    )
    store = ingest(first, second + row("zebedee", "FAILED", 0, 1, 2), anonymise=True)
    ((user, program, partition),) = rows_of(
        store, "SELECT DISTINCT user, program, partition FROM jobs"
    )
    assert user.startswith("user-") and program.startswith("program-") and partition == "main"
    stored = b"".join(path.read_bytes() for path in store.paths[0].rglob("*") if path.is_file())
    assert b"zebedee" not in stored and b"quixotic" not in stored
    with pytest.raises(tl.InputError, match="--anonymise, which is True"):
        ingest(export(DONE), store=store)
    monkeypatch.setenv("TRACE_LIB_SECRET", "another")
    with pytest.raises(tl.InputError, match=r"one key.*TRACE_LIB_SECRET"):
        ingest(export(DONE), store=store, anonymise=True)
    assert rows_of(ingest(first, anonymise=True), "SELECT user FROM jobs") != [(user,)]


def test_capacity_from_a_listing_or_from_totals(ingest, tmp_path):
    (jobs := tmp_path / "jobs.txt").write_text(
        export(row(1, "FAILED", 0, 0, 3600, tres="cpu=5,gres/gpu=1"))
    )
    (nodes := tmp_path / "nodes.txt").write_text(
        "NODELIST|CPUS|MEMORY|GRES\nn[1-2]|8|1024|(null)\nn2|8|1024|(null)\ng|4|2048|gpu:a:4(S:0,1)\n"
    )
    stores = ingest([jobs, nodes]), ingest(jobs, capacity=nodes), ingest(jobs, nodes)
    totals = ingest(jobs, capacity="cpu=20, gpu=4")
    for store in (*stores, totals):
        load = borg.load(store, step="1h")
        assert load[["requested_cpu_share", "requested_gpu_share"]].values.tolist() == [
            [0.25, 0.25]
        ]
    assert borg.machines(stores[0]).machines.tolist() == [2, 1]
    with pytest.raises(tl.MissingDataError, match="sinfo"):
        borg.machines(totals)
    with pytest.raises(tl.InputError, match="above 0"):
        ingest(jobs, capacity="cpu=0")
    with pytest.raises(tl.InputError, match="Did you mean 'cpu'"):
        ingest(jobs, capacity={"cpus": 3})


@pytest.mark.parametrize(
    ("listing", "gpus"),
    [
        ("HOSTNAMES;CPUS;GRES;FEATURES\nn1;4;gpu:a:2,shard:a:16;x,y\n", 2),
        ("NODELIST  CPUS  GRES        \nn1        4     gpu:a100:16 \n", 16),
        ("NODELIST  CPUS  GRES      \nn1        4     gpu:a100:1\n", None),
        ("NODELIST|CPUS|GRES\nn1|4|gpu:v100:4(S:0\n", None),
        ('Our nodes\n\nNODELIST,CPUS,GRES\nn1,4,"gpu:a:2,gpu:b:1"\n', 3),
        ("NODELIST|CPUS|GRES\nn1|4|gpu:tesla_v\n", None),
    ],
)
def test_a_listing_is_read_unless_its_gpus_are_cut(ingest, tmp_path, listing, gpus):
    (nodes := tmp_path / "nodes.txt").write_text(listing)
    with nullcontext() if gpus else pytest.raises(tl.InputError, match="GRES is cut"):
        assert cell_of(ingest(export(DONE), capacity=nodes)).profile.capacity["gpu"] == gpus


LONG_FORM = "NODELIST     NODES PARTITION CPUS TMP_DISK\n"


@pytest.mark.parametrize(
    ("listing", "cpus"),
    [
        ("NODELIST     CPUS\ncompute-0-10 4\ncompute-0-10 4\n", None),
        ("NODELIST    |PARTITION|CPUS\ncompute-0-10|a|4\ncompute-0-10|b|4\n", None),
        ("NODELIST|PARTITION|CPUS\ncompute-|a|4\ncompute-|a|4\n", None),
        ("NODELIST    CPUS  MEMORY\ncompute-0-104     1000\n", None),
        ("NODELIST     CPUS\nn[01-04,07-0 4\n", None),
        ("NODELIST     CPUS\nn[01-04],big 4\n", None),
        ("NODELIST|NODES|CPUS\nn[01-04]|6|4\n", None),
        ("NODELIST     CPUS\ncompute-0-10 4\ncompute-0-11 4\n", 8),
        ("NODELIST      PARTITION CPUS\ncompute-0-10  a         4\ncompute-0-10  b         4\n", 4),
        ("NODELIST     NODES CPUS\nn[01-04],big 5     4\n", 20),
        (f"{LONG_FORM}compute-0-10 1 a 4 0\ncompute-0-10 1 b 4 0\n", 4),
    ],
)
def test_a_listing_is_read_unless_cut_names_could_hide_nodes(ingest, tmp_path, listing, cpus):
    (nodes := tmp_path / "nodes.txt").write_text(listing)
    with nullcontext() if cpus else pytest.raises(tl.InputError, match="names of nodes are cut"):
        assert cell_of(ingest(export(DONE), capacity=nodes)).profile.capacity["cpu"] == cpus


@pytest.mark.parametrize(
    ("text", "names"),
    [("n[08-10],g1", "n08 n09 n10 g1"), ("r[1-2]c[1,3]", "r1c1 r1c3 r2c1 r2c3")],
)
def test_node_lists(text, names):
    assert spellings.node_names(text) == names.split()
