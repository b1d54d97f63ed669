import gzip
import os
import shutil
import warnings

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sim.cases import pool, workload
from trace_lib import InputError, MissingDataError, TraceWarning, sim
from trace_lib.history.caveats import caveats_of

CLOUDSIMPY = """\
,submit_time,duration,cpu,memory,job_id,task_id,instances_num,disk
0,1,116.38162544169612,1.0,0.005404705821447985,7,1,3,0
1,5,2,0.5,0.25,8,2,1,0
2,9,3,0.5,0.25,7,3,2,0.5
"""
SWF = """\
; MaxProcs: 8
1 10 0 20 4 -1 -1 4 60 -1 1 1 1 -1 -1 -1 -1 -1
2 11 0 0 4 -1 -1 4 60 -1 1 1 1 -1 -1 -1 -1 -1
3 12 0 30 8 -1 -1 8 -1 -1 1 1 1 -1 -1 -1 -1 -1
"""
ALIBABA = """\
J3_1_2_,2,j_1,1,Terminated,30,40,50,0.5
M1,1,j_1,1,Terminated,20,20,100,0.25
M2,1,j_1,1,Terminated,22,30,100,0.25
task_Nzk=,1,j_2,1,Terminated,5,9,100,0.25
M1_2,1,j_cycle,1,Terminated,1,2,100,1
M2_1,1,j_cycle,1,Terminated,1,2,100,1
M1,1,j_failed,1,Failed,1,2,100,1
M1,1,j_missing,1,Terminated,1,2,,
M1,1,j_backwards,1,Terminated,2,1,100,1
R2_1,1,j_orphan,1,Terminated,1,2,100,1
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("workloads") / "workload"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return sim.read_workload(path, **options)

    return read


def test_a_cloudsimpy_job_is_submitted_at_its_last_row(read):
    tasks = read(CLOUDSIMPY).tasks
    assert tasks[["job", "task", "submit"]].to_numpy().tolist() == [[8, 2, 5], [7, 1, 9], [7, 3, 9]]
    assert (tasks["duration"][1], tasks["memory"][1]) == (116.38162544169612, 0.005404705821447985)


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + CLOUDSIMPY.replace("\n", "\r\n"),
        CLOUDSIMPY.replace(",", ";"),
        CLOUDSIMPY.replace(",", "\t"),
        CLOUDSIMPY.replace(",", ", ").upper(),
        "My jobs,,\n\n" + CLOUDSIMPY.replace("\n", "\n,,,\n"),
        CLOUDSIMPY.replace(",7,", ',"7.0",'),
        gzip.compress(CLOUDSIMPY.encode(), mtime=0),
    ],
    ids=range(7),
)
def test_files_as_people_save_them(read, variant):
    pd.testing.assert_frame_equal(read(variant).tasks, read(CLOUDSIMPY).tasks)


def test_swf(read):
    with pytest.warns(TraceWarning, match="kept 2 jobs, and left out 1 without"):
        jobs = read(SWF)
    columns = ["job", "submit", "duration", "cpu", "estimate"]
    assert jobs.tasks[columns].to_numpy().tolist() == [[1, 10, 20, 4, 60], [3, 12, 30, 8, 30]]
    assert jobs.cluster.machines["cpu"].tolist() == [8]


def test_estimates_that_are_true_durations_are_a_caveat(read):
    jobs = read(SWF.replace("2 11 0 0 4", "2 11 0 5 4")).with_load(0.5)
    assert "true durations" in caveats_of(sim.simulate(jobs, "easy").metrics)[0].text
    assert caveats_of(sim.simulate(jobs.assign(estimate=60), "easy").metrics) == []


def test_a_pipe(read):
    output, into = os.pipe()
    os.write(into, gzip.compress(CLOUDSIMPY.encode()))
    os.close(into)
    assert sim.read_workload(f"/dev/fd/{output}").tasks.equals(read(CLOUDSIMPY).tasks)
    os.close(output)


def test_a_log_that_does_not_state_its_size_needs_a_cluster(read):
    jobs = read(SWF.splitlines()[1])
    with pytest.raises(MissingDataError, match="does not say how large its cluster is"):
        sim.simulate(jobs)
    assert sim.simulate(jobs, cluster=pool(8)).metrics["utilisation"].item() == 0.5


ALIBABA_HEADER = (
    "task_name,instance_num,job_name,task_type,status,start_time,end_time,plan_cpu,plan_mem\n"
)


@pytest.mark.parametrize("header", ["", ALIBABA_HEADER])
def test_alibaba_2018(read, header):
    with pytest.warns(TraceWarning, match="kept 2 jobs"):
        jobs = read(header + ALIBABA)
    assert jobs.tasks[["submit", "duration", "cpu", "memory", "parents"]].to_numpy().tolist() == [
        [5, 4, 1, 0.0025, ()],
        [20, 10, 0.5, 0.005, ("M1", "M2")],
        [20, 1, 1, 0.0025, ()],
        [20, 8, 1, 0.0025, ()],
    ]
    assert list(jobs.dropped.values()) == [1] * 5
    assert sim.simulate(jobs.window(1)).jobs["completion"].tolist() == [18]


def test_no_row_of_a_headerless_file_is_taken_for_a_title(read):
    with pytest.warns(TraceWarning, match="kept 1 jobs, and left out 1 with a task that is not"):
        read("Jobs,,\nM1,1,a,1,Paused,1,2,100,1,\nM1,1,b,1,Terminated,1,2,100,1,\n")


def test_an_alibaba_task_is_not_charged_for_its_parents_time(read):
    rows = [("M1_Stg7", 50), ("R2_1_Stg1", 80), ("R3_2", 70), ("J4_3", 95)]
    text = "".join(f"{name},1,j,1,Terminated,10,{end},100,1\n" for name, end in rows)
    with pytest.warns(TraceWarning, match="1 with a missing value"):
        jobs = read(text + "M1,1,unknown_memory,1,Terminated,1,2,100,101\n")
    assert jobs.tasks["duration"].tolist() == [40, 30, 1, 15]
    assert jobs.tasks["parents"][1] == ("M1_Stg7",)
    assert "ended before a parent" in caveats_of(sim.simulate(jobs).metrics)[0].text


def test_swf_keeps_what_the_log_says_of_a_job(read):
    with pytest.warns(TraceWarning, match="fields after the 18th"):
        jobs = read(
            "; MaxProcs: 8\n"
            + "name " * 19
            + "\n1 0 7 90 -1 -1 -1 4 60 -1 0 ada 1 -1 3 -1 -1 -1 {a,b} c\n"
            + "2 5 -1 9 2 -1 -1 1 -1 -1 5 bob 1 -1 2 -1 -1 -1\n"
        )
    columns = ["cpu", "requested", "recorded_wait", "status", "user", "queue"]
    assert jobs.tasks[columns].fillna(-1).to_numpy().tolist() == [
        [4, 60, 7, 0, "ada", 3],
        [2, -1, -1, 5, "bob", 2],
    ]


def test_the_parts_of_a_preempted_swf_job_count_once(read):
    rows = [(1, 0, 30, 2), (1, 0, 50, 1), (1, -1, 20, 3), (2, 4, 5, 2), (2, -1, 6, 4)]
    lines = ["{} {} 0 {} 4 -1 -1 4 99 -1 {} 1 1 -1 1 1 -1 -1\n".format(*row) for row in rows]
    tasks = read("; MaxProcs: 8\n" + "".join(lines)).tasks
    assert tasks[["submit", "duration", "status"]].to_numpy().tolist() == [[0, 50, 1], [4, 11, 0]]


def test_other_columns_are_kept(read):
    header, *rows = CLOUDSIMPY.splitlines()
    text = f"{header},GPU,user,estimate\n" + "".join(f"{row},2,007,1\n" for row in rows)
    assert read(text).tasks[["gpu", "user"]].to_numpy().tolist() == [[2, "007"]] * 3


@pytest.mark.parametrize("kind", ["gztar", "tar", "zip"])
def test_an_archive_is_named_as_one(tmp_path, kind):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/batch_task.csv").write_text(ALIBABA)
    with pytest.raises(InputError, match="this is an archive"):
        sim.read_workload(shutil.make_archive(tmp_path / "batch_task", kind, tmp_path / "in"))


@pytest.mark.parametrize("name", ["jobs.csv", "jobs.csv.gz"])
def test_a_csv_is_read_back(tmp_path, name):
    generated = sim.generate_workload(12, kind="dag", seed=3)
    jobs = sim.Workload(generated.tasks.assign(user='=a,"b"', gang=False), origin="synthetic")
    sim.write_workload(jobs, tmp_path / name)
    again = sim.read_workload(tmp_path / name)
    pd.testing.assert_frame_equal(again.tasks, jobs.tasks)
    assert again.origin == "synthetic"


def test_swf_is_read_back(tmp_path, read):
    with pytest.warns(TraceWarning):
        jobs = read(SWF)
    sim.write_workload(jobs, tmp_path / "log.swf")
    again = sim.read_workload(tmp_path / "log.swf")
    pd.testing.assert_frame_equal(again.tasks, jobs.tasks)
    assert again.cluster.machines.equals(jobs.cluster.machines)


def test_what_a_format_cannot_hold_is_said(tmp_path):
    with pytest.warns(TraceWarning, match="the column priority, the division"):
        sim.write_workload(workload(priority=[0, 1]), tmp_path / "log.swf")
    with pytest.raises(InputError, match="write it as CSV"):
        sim.write_workload(workload(instances=[2]), tmp_path / "log.swf")
    with pytest.raises(InputError, match=r"\.csv or \.swf"):
        sim.write_workload(workload(cpu=[1]), tmp_path / "log.txt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLOUDSIMPY.replace("cpu", "cores"), "line 1: the header has no column cpu"),
        (CLOUDSIMPY.replace("5,2,", "5,-2,"), "line 3: .* duration is -2"),
        (CLOUDSIMPY.replace("5,2,", "5,two,"), "line 3: .* duration is two"),
        (CLOUDSIMPY.replace("5,2,", "5,nan,"), "line 3: .* duration is nan"),
        (CLOUDSIMPY.replace("5,2,", "5,,"), "line 3: .* duration is empty"),
        (CLOUDSIMPY.replace(",", ";").replace(".", ","), "line 2: .* duration is 116,38"),
        (CLOUDSIMPY.replace("2,1,0", "2,1.5,0"), "line 3: .* instances is 1.5"),
        (CLOUDSIMPY.replace("2,1,0", "2,1e12,0"), "the limit is 100,000,000"),
        (CLOUDSIMPY.replace("7,3,", "7,1,"), "line 4: Task 1 of job 7 appears twice"),
        (CLOUDSIMPY[:-8], "line 4: 7 fields, where 9"),
        (CLOUDSIMPY.splitlines()[0], "no tasks"),
        (SWF.replace("3 12", "3 -1"), "line 4: .* submit is empty"),
        (SWF.replace("0 30", "0 x"), "run_time, such as 'x' .line 4"),
        (SWF[:-7], "fewer than 18 fields .line 4"),
        (ALIBABA.replace("30,40", "30,x"), "line 1: end_time is x"),
        (ALIBABA.replace("Terminated", "Running"), "every job is left out"),
        ("10,20,3,4,5,Terminated,50,0.01\n", "table of 2017. It lacks"),
        ("job,submit,duration,cpu,parents\n1,0,1,1,a b\n", "line 2: parents is a b"),
        ("hello\n", "not a known workload"),
        ("x" * 200_000, "not a known workload"),
    ],
    ids=lambda text: text[-20:],
)
def test_bad_files_are_refused_with_the_place(read, content, message):
    with pytest.raises(InputError, match=f"workload[:,] .*{message}"):
        read(content)


PIECES = [
    "",
    ",",
    ";",
    '"',
    "\n",
    " ",
    "-",
    "_",
    "0",
    "9" * 30,
    "e",
    "e-320",
    "nan",
    "\0",
    "²",
    ".",
]


@given(
    text=st.sampled_from([CLOUDSIMPY, SWF, ALIBABA]),
    edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), st.sampled_from(PIECES))),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(read, text, edits):
    for place, length, piece in edits[:3]:
        at = int(place * len(text))
        text = text[:at] + piece + text[at + length :]
    with warnings.catch_warnings(action="ignore", category=TraceWarning):
        try:
            assert read(text).jobs > 0
        except InputError as error:
            assert str(error).count("/workload") == 2  # the folder, and the file once


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"cpu": [1, -1]}, "Task 0 of job 1: cpu is -1"),
        ({"cpu": [1, "x"]}, "Task 0 of job 1: cpu is x"),
        ({"duration": [0]}, "duration is 0"),
        ({"submit": pd.to_datetime(["1970-01-01"])}, "a number of seconds"),
        ({"job": [1, None]}, "Row 1 .* has no job"),
        ({"job": 1, "task": [2, 2]}, "Task 2 of job 1 appears twice"),
        ({"parents": [[], [0]], "task": [0, 1]}, "job 1: parents is 0, but must be a list"),
        ({"job": 1, "parents": [[1], [0]]}, "cycle"),
        ({"submit": [0, 1], "machine": [0, 0]}, "job 1 has a `machine`"),
        ({"cpu": []}, "no tasks"),
    ],
)
def test_bad_tables_are_refused_with_the_task(columns, message):
    with pytest.raises(InputError, match=message):
        workload(**columns)


@pytest.mark.parametrize(
    "options",
    [{"machines": 0}, {"cpu": -1}, {"cpu": "x"}, {"machines": 3, "cpu": [1, 2]}, {"names": [1, 1]}],
)
def test_bad_clusters_are_refused(options):
    with pytest.raises(InputError):
        sim.Cluster(**options)


def test_windows_are_consecutive_and_start_at_zero():
    jobs = workload(submit=[50, 10, 20, 40, 70])
    windows = jobs.windows(2, 3)
    assert [w.tasks["job"].tolist() for w in windows] == [[1, 2, 3], [0, 4]]
    assert [w.tasks["submit"].tolist() for w in windows] == [[0, 10, 30], [0, 20]]
    assert jobs.tasks["submit"].tolist() == [10, 20, 40, 50, 70]
    with pytest.raises(InputError, match="only 5"):
        jobs.windows(3, 3)


@pytest.mark.parametrize("kind", ["independent", "dag", "batch"])
def test_generated_workloads_follow_their_seed_and_load(kind):
    first, again, other = (
        sim.generate_workload(30, kind=kind, load=0.6, seed=s) for s in (1, 1, 2)
    )
    assert first.tasks.equals(again.tasks)
    assert not first.tasks.equals(other.tasks)
    assert sim.offered_load(first) == pytest.approx(0.6)
    run = sim.simulate(first)
    sim.validate(run.schedule, first)
    assert set(run.schedule["origin"]) == {"synthetic"}
