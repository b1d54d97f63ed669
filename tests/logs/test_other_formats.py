import json

import pandas as pd
import pytest

import trace_lib as tl
from tests.logs.exports import rows_of
from tests.shards import cell_of, facts_of
from trace_lib import borg, plots

ATTEMPTS = "SELECT job, state, outcome, wait_s, running_s FROM attempts ORDER BY job, attempt"
SWF = """; MaxProcs: 16
; UnixStartTime: 1704067200
; TimeZoneString: Europe/Zurich
1 0 5 3600 4 1800 -1 4 7200 1048576 1 3 1 -1 2 -1 -1 -1
2 0 -1 60 -1 -1 -1 8 -1 -1 0 3 1 -1 2 -1 -1 -1
3 9 30 -1 -1 -1 -1 8 -1 -1 5 4 1 -1 1 -1 -1 -1
4 9 0 10 1 -1 -1 1 -1 -1 -1 4 1 -1 1 -1 -1 -1
"""
LAYOUT = {"job": "id", "submit": "sent", "start": "began", "end": "done", "state": "how"}
TABLE = """id,sent,began,done,how,ram,lab
007,2024-01-01 00:00:00,2024-01-01 00:00:10,2024-01-01 00:01:10,crashed,512,x
007,2024-01-01 00:00:00,2024-01-01 00:01:30,2024-01-01 00:02:00,COMPLETED,512,x
b,2024-01-01T01:00:00+01:00,,2024-01-01 00:00:20,Cancelled,2G,y
"""
DESCRIBED = [
    ("007", "crashed", "FAIL", 10, 60),
    ("007", "COMPLETED", "FINISH", 20, 30),
    ("b", "CANCELLED", "KILL", None, None),
]


def test_swf(ingest):
    store = ingest(SWF)
    assert rows_of(store, ATTEMPTS) == [
        ("1", "COMPLETED", "FINISH", 5, 3600),
        ("2", "FAILED", "FAIL", None, 60),
        ("3", "CANCELLED", "KILL", None, None),
        ("4", "UNKNOWN", "LOST", 0, 10),
    ]
    first = "SELECT cpu, memory, time_limit_s, queue, hour_of_day FROM attempts WHERE job = '1'"
    assert rows_of(store, first) == [(4, 4, 7200, "2", 1)]
    assert borg.resource_waste(store).used_cpu_h.sum() == pytest.approx(2)
    assert set(borg.load(store, partial=True).capacity_cpu) == {16}
    delays = borg.scheduling_delay(store, by="cell", partial=True)
    assert delays.attempts.sum() == 2 and delays.overall_mean_s[0] == 2.5
    assert (delays.never_started[0], delays.not_seen_ready[0]) == (1, 1)


def test_unknown_waits_are_never_zero(ingest):
    store = ingest("1 0 -1 60 2 -1 -1 2 -1 -1 1 3 1 -1 2 -1 -1 -1\n")
    assert borg.totals(store).wait_h.isna().all()
    assert borg.slowdown(store, partial=True)[
        ["finished", "censored", "measured"]
    ].values.tolist() == [[1, 1, 0]]
    assert borg.job_outcomes(store, by="duration").duration_s_from.isna().all()
    assert not cell_of(store).profile.dated
    for table in (borg.scheduling_delay, borg.time_waste):
        with pytest.raises(tl.MissingDataError, match="when 1 of its 1 attempts started"):
            table(store)


def test_acme_takes_running_times_from_the_clock(ingest):
    store = ingest(
        "job_id,user,node_num,gpu_num,cpu_num,type,state,submit_time,start_time,end_time,duration\n"
        "x,u,1,8,64,SFT,FAILED,2023-05-17 11:00:00+00:00,2023-05-17 11:00:10+00:00,"
        "2023-05-17 11:07:40+00:00,460\n"
    )
    assert rows_of(store, ATTEMPTS) == [("x", "FAILED", "FAIL", 10, 450)]
    assert borg.totals(store, by="type").gpu_h[0] == 1


def test_philly(ingest):
    def attempt(start, end):
        times = [f"2017-10-07 00:{minute:02}:00" if minute else "None" for minute in (start, end)]
        detail = [{"ip": name, "gpus": ["gpu0", "gpu1"]} for name in ("m1", "m2")]
        return {"start_time": times[0], "end_time": times[1], "detail": detail}

    job = {"submitted_time": "2017-10-07 00:00:00", "user": "u", "vc": "v"}
    attempts = [attempt(1, 2), attempt(4, None), attempt(10, 24)]
    jobs = [
        job | {"jobid": "a", "status": "Pass", "attempts": attempts},
        job | {"jobid": "b", "status": "Killed", "attempts": []},
        job | {"jobid": "c", "status": "Pass", "attempts": [attempt(24, None)]},
    ]
    store = ingest(json.dumps(jobs, indent=2))
    assert rows_of(store, ATTEMPTS) == [
        ("a", "Retried", "FAIL", 60, 60),
        ("a", "Retried", "FAIL", 120, None),
        ("a", "Pass", "FINISH", None, 840),
        ("b", "Killed", "KILL", None, None),
        ("c", "Running", None, 1440, None),
    ]
    assert facts_of(store).assumed_failures == 2


def test_a_description_reads_a_file_or_a_dataframe(ingest, tmp_path, cli):
    more = {"memory": "ram", "memory_unit": "MiB", "states": {"crashed": "FAIL"}}
    more["attributes"] = {"partition": "lab"}
    (csv := tmp_path / "jobs.csv").write_text("Our jobs\n\n" + TABLE.replace(",", ";"))
    (description := tmp_path / "layout.yaml").write_text(json.dumps(LAYOUT | more))
    assert cli("ingest", csv, "--store", tmp_path / "S", "--format", description).exit_code == 0
    frame = pd.read_csv(csv, sep=";", skiprows=2, dtype={"id": str}, parse_dates=["began"])
    of_frame = ingest(frame.set_index("id"), format=tl.JobLog(**LAYOUT, **more))
    for store in (tl.open_store(tmp_path / "S"), of_frame):
        assert rows_of(store, ATTEMPTS) == DESCRIBED
        sizes = "SELECT DISTINCT partition, memory FROM attempts ORDER BY 1"
        assert rows_of(store, sizes) == [("x", 0.5), ("y", 2)]


def test_unnumbered_tasks_of_an_array_count_once_each(ingest):
    layout = tl.JobLog(**LAYOUT)
    header = "id,sent,began,done,how\n"
    early = header + "1,0,5,20,FAILED\n1,0,5,,RUNNING\n1,0,5,,RUNNING\n1,0,,,PENDING\n"
    late = header + "1,0,5,30,FAILED\n1,0,5,30,FAILED\n1,0,5,20,FAILED\n1,0,40,41,FAILED\n"
    query = "SELECT task, attempt, running_s FROM attempts ORDER BY task"
    assert rows_of(ingest(early, format=layout), query)[-1] == (3, 0, None)
    both = rows_of(ingest(late, early, format=layout), query)
    assert both == [(0, 0, 15), (1, 0, 25), (2, 0, 25), (3, 0, 1)]
    sibling = header + "1,0,5,99,FAILED\n"
    assert len(rows_of(ingest(late, sibling, format=layout), query)) == 5


def test_each_of_helioss_folders_is_a_cell(ingest, tmp_path):
    for name in ("Earth", "Venus"):
        (folder := tmp_path / "data" / name).mkdir(parents=True)
        (folder / "cluster_log.csv").write_text(
            "job_id,user,vc,gpu_num,cpu_num,state,submit_time,duration\n"
            "1,u,v,1,1,FAILED,2020-09-01 00:00:00,5\n"
        )
    assert ingest(tmp_path / "data", cell=None).cell_names == ["Earth", "Venus"]


def test_what_spreadsheets_and_pandas_do_to_a_table(ingest):
    layout, header = tl.JobLog(**LAYOUT), "id,sent,began,done,how\n"
    store = ingest(header + "7.0,0,1,2,failed\n", format=layout)
    assert rows_of(store, ATTEMPTS) == [("7", "FAILED", "FAIL", 1, 1)]
    with pytest.raises(tl.InputError, match="day numbers"):
        ingest(header + "7,45000.5,45000.6,45000.7,FAILED\n", format=layout)


def test_a_table_that_is_cut_short_does_not_pass_for_the_whole(ingest):
    with pytest.raises(tl.InputError, match="last line is cut short"):
        ingest("id,sent,began,done,how\n1,0,1,2,FAILED\n2,0,", format=tl.JobLog(**LAYOUT))


def test_a_second_dataframe_replaces_the_first_only_when_asked(ingest):
    layout = tl.JobLog(job="id", submit="sent", run_time="took", state="how")
    jobs = pd.DataFrame({"id": ["a"], "sent": 0, "took": 90, "how": "FAILED"})
    store = ingest(jobs, jobs, format=layout)
    with pytest.raises(tl.InputError, match="replace=True"):
        ingest(jobs.assign(took=9), format=layout, store=store)
    assert rows_of(store, "SELECT running_s FROM attempts") == [(90,)]
    ingest(jobs.assign(took=9), format=layout, store=store, replace=True)
    assert rows_of(store, "SELECT running_s FROM attempts") == [(9,)]


def test_other_states_no_state_and_units(ingest):
    text = "id,sent,began,done,how,milli,n\n1,0,0,3600,0,500,2\n2,0,0,3600,-11,250,4\n3,0,9,,,1,1\n"
    more = {
        "states": {0: "FINISH"},
        "other_states": "FAIL",
        "cpu": ["milli", "n"],
        "cpu_unit": 1e-3,
    }
    query = "SELECT outcome, cpu FROM attempts ORDER BY job"
    store = ingest(text, format=tl.JobLog(**LAYOUT, **more))
    assert rows_of(store, query) == [("FINISH", 1), ("FAIL", 1)] and "have no state" in store.said
    store = ingest(text, format=tl.JobLog(**LAYOUT | {"state": None}))
    assert rows_of(store, query) == [("LOST", None), ("LOST", None), (None, None)]


def test_a_stated_end_ends_the_running_time_whatever_the_state(ingest):
    text = "id,sent,began,done,how,gpus\n1,0,0,3600,Running,2\n2,90000,90000,93600,Failed,1\n"
    assert borg.totals(ingest(text, format=tl.JobLog(**LAYOUT, gpu="gpus"))).gpu_h[0] == 3


@pytest.mark.parametrize(
    ("text", "more", "complaint"),
    [
        ("1,0,10,9010,FAILED,02:30", {"run_time": "x"}, "150 s.*9,000 s apart"),
        ("1,0,10,9010,FAILED,02:30", {"time_limit": "x"}, "MM:SS or HH:MM"),
        ("1;0;10;20;FAILED;2.048", {"cpu": "x"}, "'2.048' is ambiguous"),
        ("1,0,10,20,oom,1", {}, "unknown state, such as 'oom'"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(ingest, text, more, complaint):
    header = "id,sent,began,done,how,x\n".replace(",", text[1])
    with pytest.raises(tl.InputError, match=complaint):
        ingest(f"{header}{text}\n", format=tl.JobLog(**LAYOUT, **more))


def test_time_unit_settles_hours_and_minutes_and_a_decimal_settles_points(ingest):
    text = "id;sent;took;how;n\n1;0;02:30;FAILED;2.125\n2;0;150;FAILED;0.5\n"
    layout = tl.JobLog(
        job="id", submit="sent", run_time="took", state="how", cpu="n", time_unit="min"
    )
    query = "SELECT running_s, cpu FROM attempts ORDER BY job"
    assert rows_of(ingest(text, format=layout), query) == [(9000, 2.125), (9000, 0.5)]


def test_a_description_keeps_its_words_as_typed_and_no_key_twice(ingest, tmp_path):
    keys = "".join(f"{key}: {column}\n" for key, column in LAYOUT.items())
    (layout := tmp_path / "layout.yaml").write_text(keys + "states: {010: FAIL, no: KILL}\ncpu:\n")
    text = "id,sent,began,done,how\n1,0,1,2,010\n2,0,1,2,no\n"
    outcomes = rows_of(ingest(text, format=layout), "SELECT outcome FROM jobs ORDER BY job")
    assert outcomes == [("FAIL",), ("KILL",)]
    layout.write_text(keys + "job: how\n")
    with pytest.raises(tl.InputError, match="line 6: `job` is given twice"):
        ingest(text, format=layout)


def test_a_helios_file_without_a_column_is_told_which(ingest):
    with pytest.raises(tl.InputError, match="has no column user"):
        ingest(
            "job_id,vc,gpu_num,cpu_num,state,submit_time,duration\n1,v,1,1,FAILED,2020-09-01,5\n"
        )


def test_swf_leaves_out_one_bad_line_and_refuses_an_endless_one(ingest):
    for bad in ("5 9 0\n", "5 9 0 ten 1 -1 -1 1 -1 -1 -1 4 1 -1 1 -1 -1 -1\n"):
        assert ingest(SWF + bad).summary()[["job_records", "dropped"]].values.tolist() == [[4, 1]]
    for line in ("; " * 2**24, "1 " * 5000):
        with pytest.raises(tl.InputError, match="line 8: longer than the limit"):
            ingest(SWF + line)


def test_swf_says_that_further_fields_are_ignored(ingest):
    store = ingest(SWF.rstrip() + " 7\n")
    assert "after the 18th are ignored, first on line 7" in store.said
    assert store.summary().job_records[0] == 4


def test_pbs_by_day_or_joined(ingest):
    """The site is two hours ahead of UTC, and 1704067200 is its 02:00."""
    ran = "user=ann queue=q qtime=1704067200 etime=1704067200 start=1704067260 end=1704067380"
    days = [
        "01/01/2024 02:00:00;Q;7[1].pbs;queue=q\n01/01/2024 02:00:10;Q;8.pbs;queue=q\n"
        "01/01/2024 02:02:59;D;7[2].pbs;requestor=ann\n01/01/2024 02:03:00;D;8.pbs;requestor=ann\n"
        f"01/01/2024 02:03:00;E;7[1].pbs;{ran} Exit_status=0 Resource_List.ncpus=4 "
        "Resource_List.mem=2gb resources_used.cput=00:04:00\n"
        f"01/01/2024 02:03:00;E;7[2].pbs;{ran} Exit_status=271\n"
        f"01/01/2024 02:03:00;E;7[].pbs;{ran} Exit_status=0\n"
        "01/01/2024 23:00:00;Q;9.pbs;queue=q\n",
        "01/02/2024 01:00:00;D;9.pbs;requestor=ann\n",
    ]
    for store in (ingest(*days), ingest("".join(days))):
        assert rows_of(store, ATTEMPTS.replace("job, attempt", "job, task")) == [
            ("7", "COMPLETED", "FINISH", 60, 120),
            ("7", "CANCELLED", "KILL", 60, 120),
            ("8", "CANCELLED", "KILL", None, None),
            ("9", "CANCELLED", "KILL", None, None),
        ]
        query = "SELECT submit_time / 1e6, end_time / 1e6, queue FROM job_records WHERE job = '8'"
        assert rows_of(store, query) == [(1704067210, 1704067380, "q")]
        query = "SELECT cpu, memory, cpu_time_s FROM job_records WHERE outcome = 'FINISH'"
        assert rows_of(store, query) == [(4, 2, 240)]


def test_dates_in_another_order_need_their_format(ingest):
    text = "id,sent,began,done,how\n1,01/02/2024 10:00,01/02/2024 10:01,02/02/2024 10:01,FAILED\n"
    with pytest.raises(tl.InputError, match=r"unreadable sent.*01/02/2024.*time_format"):
        ingest(text, format=tl.JobLog(**LAYOUT))
    store = ingest(text, format=tl.JobLog(**LAYOUT, time_format="%d/%m/%Y %H:%M"))
    assert rows_of(store, ATTEMPTS) == [("1", "FAILED", "FAIL", 60, 86400)]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"sumbit": "x"}, "unknown field `sumbit`"),
        ({"cpu": "cores"}, "no column cores"),
        ({"start": None}, "needs `run_time`"),
        ({"states": {"ok": "FINISHED"}}, "Did you mean 'FINISH'"),
        ({"attributes": {"wait_s": "lab"}}, "cannot name an attribute"),
        ({"attributes": {"stretch": "lab"}}, "cannot name an attribute"),
        ({"version": 2}, "version"),
    ],
)
def test_a_wrong_description_is_refused(ingest, tmp_path, change, complaint):
    (description := tmp_path / "layout.yaml").write_text(json.dumps(LAYOUT | change))
    with pytest.raises(tl.InputError, match=complaint):
        ingest(TABLE, format=description)


@pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")
def test_an_attribute_may_have_any_name_that_the_views_leave_free(tmp_path):
    names = ["name", "owner", "copy", "timed", "response", "history", "ending"]
    jobs = pd.DataFrame({"id": ["a", "a", "b"], "at": [0, 50, 3], "took": 9, "end": "FAILED"})
    columns = {"job": "id", "submit": "at", "start": "at", "run_time": "took", "state": "end"}
    layout = tl.JobLog(**columns, attributes=dict.fromkeys(names, "id"))
    store = tl.ingest(jobs, tmp_path, format=layout, cell="mine")
    found = rows_of(store, f"SELECT total_response_us, COLUMNS({names}) FROM tasks ORDER BY job")
    assert found == [(18e6, *"aaaaaaa"), (9e6, *"bbbbbbb")]


def test_a_spread_draws_known_quantiles():
    quantiles = {"p5": [0, None], "p25": [1, None], "median": [5, None], "p75": [9, None]}
    table = pd.DataFrame({"cell": ["a", "b"], "count": [3, 0], **quantiles, "p95": [70, None]})
    ax = plots.spread(table, label="Wait", seconds=True)
    assert list(ax.lines[1].get_xdata()) == [5]
    assert ax.collections[0].get_segments()[0][:, 0].tolist() == [1, 70]


def test_what_a_replaced_log_showed_goes_with_it_and_dates_never_mix(ingest):
    layout = {"job": "id", "submit": "sent", "run_time": "took"}
    jobs = pd.DataFrame({"id": ["a"], "sent": 0, "took": 90})
    store = ingest(jobs, format=tl.JobLog(**layout, gpu="took"))
    with pytest.raises(tl.InputError, match="start of a log, not dates"):
        ingest("id,sent,took\nb,2024-01-01,5\n", store=store, format=tl.JobLog(**layout))
    ingest(jobs.assign(sent="2024-01-01"), store=store, format=tl.JobLog(**layout), replace=True)
    assert cell_of(store).profile.dated and not cell_of(store).profile.units
