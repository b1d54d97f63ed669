"""Real logs against sums that others have made of them."""

from pathlib import Path

import pandas as pd
import pytest

import trace_lib as tl
from tests.logs.exports import rows_of
from tests.shards import cell_of, facts_of
from trace_lib import borg
from trace_lib.formats.schema import Node

PHILLIPS = (
    "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,"
    "Elapsed,ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName"
)
PHILLIPS_2018 = PHILLIPS.replace("QOS,", "").replace("ReqTRES,AllocTRES", "ReqGRES,ReqTRES")
RECORDS = """
    SELECT job, task, submit_time, start_time, end_time, state, run_us, cpu, round(memory, 1), user
    FROM job_records WHERE state NOT IN ('RUNNING', 'PENDING')"""


@pytest.fixture
def logs(reference):
    return reference / "data/job-logs"


@pytest.mark.parametrize(
    ("name", "columns"), [("phillips", PHILLIPS), ("phillips_2018_reqgres", PHILLIPS_2018)]
)
def test_phillips(ingest, reference, logs, name, columns):
    store = ingest(logs / f"slurm-sites/{name}.log.gz", columns=columns)
    xdmod = pd.read_csv(reference / "expected/xdmod-phillips.csv", index_col=0).value
    totals = borg.totals(store).iloc[0]
    assert (totals.started, totals.users) == (xdmod.job_count, xdmod.active_person_count)
    assert totals[["cpu_h", "gpu_h", "wait_h"]].tolist() == pytest.approx(
        xdmod[["total_cpu_hours", "total_gpu_hours", "total_waitduration_hours"]].tolist(), abs=1e-4
    )
    expected = pd.read_csv(reference / "expected/slurm-phillips-by-state.csv")
    states = borg.totals(store, by="state")
    assert (
        states[["state", "attempts"]].values.tolist() == expected[["state", "rows"]].values.tolist()
    )
    assert (states.attempts - states.started).tolist() == expected.never_ran.tolist()
    ours = states[["cpu_h", "gpu_h", "memory_h", "wait_h"]] * [3600, 3600, 3600 * 1024, 3600]
    theirs = expected[["cpu_s", "gpu_s", "mem_mib_s", "wait_from_submit_s"]]
    assert ours.to_numpy() == pytest.approx(theirs.to_numpy(), rel=1e-9)
    assert facts_of(store).last_attempts_only


def test_the_labs_records(ingest, reference, logs):
    files = [logs / f"slurm-lab/parsable2_{name}.txt" for name in ("by_job_id", "duplicates")]
    store = ingest(*files, timezone="Europe/Zurich")
    expected = pd.read_csv(reference / "expected/slurm-lab-records.csv")
    expected = expected.loc[expected.index.repeat(expected.array_tasks)]
    assert borg.totals(store).attempts[0] == (expected.state != "RESIZING").sum()
    ran = expected[expected.ran].assign(job=expected.JobID.str.extract(r"(\d+)")[0][expected.ran])
    columns = ["job", "state", "wait", "elapsed", "cpus", "gpus", "mem_mib"]
    found = """
        SELECT job, state, (start_time - submit_time) / 1e6, max(run_us) / 1e6, cpu, gpu,
            memory * 1024
        FROM job_records WHERE start_time IS NOT NULL GROUP BY ALL"""
    assert set(rows_of(store, found)) == set(ran[columns].itertuples(index=False, name=None))


def test_the_labs_exports_agree(ingest, logs):
    def records(name, **options):
        store = ingest(logs / f"slurm-lab/{name}.txt", **{"timezone": "Europe/Zurich"} | options)
        return set(rows_of(store, RECORDS))

    whole = records("parsable2_duplicates")
    assert whole == records("parsable2_utc_noconvert", timezone="UTC")
    for name in ("parsable2_epoch_units_g", "parsable_allocations", "parsable2_all_fields"):
        assert records(name) == whole, name
    assert records("parsable2_no_duplicates") < whole < records("parsable2_by_job_id")
    # One array's id is cut, and so is every TRES, which leaves only the memory that was requested.
    assert {row[:8] for row in records("fixed_width")} == {r[:8] for r in whole if r[0] != "37"}


@pytest.mark.parametrize(
    ("name", "jobs", "dropped"),
    [
        ("aalto_2019_steps", 2, 0),
        ("ub_2021_01_all_fields", 10, 1),
        ("ub_2021_10_pipes_in_fields", 1, 0),
        ("ub_2022_multiline_submitline", 2, 0),
    ],
)
def test_other_sites(ingest, logs, name, jobs, dropped):
    store = ingest(logs / f"slurm-sites/{name}.txt")
    assert (borg.totals(store).jobs[0], store.summary().dropped[0]) == (jobs, dropped)


@pytest.mark.parametrize(
    "name", ["LLNL-Atlas-2006-2.1-cln", "HPC2N-first-jobs", "MetaCentrum-wagap-2013"]
)
def test_swf(ingest, reference, name):
    words = {1: "COMPLETED", 0: "FAILED", 5: "CANCELLED", -1: "UNKNOWN"}
    expected = pd.read_csv(reference / "expected/swf-by-status.csv").query("file == @name")
    store = ingest(reference / f"data/workloads/{name}.swf.gz")
    totals = borg.totals(store, by="state").set_index("state").loc[expected.status.map(words)]
    assert totals.jobs.tolist() == expected.jobs.tolist()
    # The reference counts -1, which is an unknown user, as one more user.
    unknown = store.sql("SELECT DISTINCT state FROM attempts WHERE user IS NULL").state
    assert (totals.users + totals.index.isin(unknown)).tolist() == expected.users.tolist()
    assert (totals.cpu_h * 3600).tolist() == pytest.approx(expected.processor_s.tolist(), rel=1e-9)
    assert totals.wait_h.isna().all() == (expected.with_wait.sum() == 0)


def test_venus(ingest, reference, logs):
    expected = pd.read_csv(reference / "expected/venus-by-state.csv")
    nodes = logs / "helios/venus_sept_vc_nodes.csv.gz"
    store = ingest(logs / "helios/venus_sept_gpu_jobs.csv.gz", capacity=nodes)
    assert cell_of(store).profile.capacity == {"gpu": 8 * pd.read_csv(nodes).num.sum()}
    totals = borg.totals(store, by="state")
    names = ["state", "jobs", "users"]
    assert totals[names].values.tolist() == expected[names].values.tolist()
    assert (totals.gpu_h * 3600).tolist() == pytest.approx(expected.gpu_s.tolist(), rel=1e-9)
    assert totals.wait_h.isna().all()


@pytest.mark.parametrize("name", ["helios/*_rows.csv", "acme/*.csv"])
def test_original_rows_of_gpu_clusters(ingest, logs, name):
    rows = pd.concat(map(pd.read_csv, logs.glob(name)))
    seconds = [
        (pd.Timestamp(end) - pd.Timestamp(start)).total_seconds()
        for start, end in zip(rows.start_time, rows.end_time, strict=True)
    ]
    totals = borg.totals(ingest(*logs.glob(name))).iloc[0]
    expected = [len(rows), (rows.gpu_num * seconds).sum(), rows.queue.sum()]
    assert [totals.jobs, totals.gpu_h * 3600, totals.wait_h * 3600] == pytest.approx(expected)


def test_philly_with_its_machines(ingest, logs):
    store = ingest(logs / "philly")
    totals = borg.totals(store).iloc[0]
    assert (totals.jobs, totals.attempts) == (3, 7)
    known = rows_of(store, "SELECT sum(gpu * running_s) FROM attempts")
    assert known == [(8 * (74 + 193182) + 43,)] and pd.isna(totals.gpu_h)
    listed = pd.read_csv(logs / "philly/cluster_machine_list")
    assert cell_of(store).profile.capacity == {"gpu": listed.iloc[:, 1].sum()}


def test_nrel_through_a_description_alone(ingest, logs):
    path = logs / "slurm-sites/nrel_eagle_first_1000.csv.gz"
    times = {name: f"{name}_time" for name in ("submit", "start", "end")}
    layout = tl.JobLog(job="job_id", state="state", user="user", cpu="processors_req", **times)
    rows = pd.read_csv(path, parse_dates=list(times.values()))
    totals = borg.totals(ingest(path, format=layout)).iloc[0]
    assert (totals.jobs, totals.tasks, totals.attempts) == (rows.job_id.nunique(), 1000, 1000)
    assert totals.cpu_h * 3600 == pytest.approx((rows.processors_req * rows.run_time).sum())
    assert totals.wait_h == pytest.approx(
        (rows.start_time - rows.submit_time).sum().total_seconds() / 3600
    )


def test_a_quarter_of_torque(ingest, logs):
    store = ingest(logs / "pbs")
    query = """
        SELECT count(*), count(DISTINCT user), count_if(outcome = 'FINISH'),
            round(sum(cpu * running_s) / 3600, 1)
        FROM attempts WHERE start_time IS NOT NULL"""
    assert rows_of(store, query) == [(16_221, 81, 12_853, 511_922.4)]
    assert store.summary().dropped[0] == 0


def test_alibabas_pods_by_the_description_in_the_manual(ingest, logs, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/job-logs.md").read_text()
    (tmp_path / "pods.yaml").write_text(manual.split("```yaml")[1].split("```")[0])
    store = ingest(logs / "alibaba-gpu", format=tmp_path / "pods.yaml")
    pods = pd.read_csv(logs / "alibaba-gpu/openb_pod_list_default.csv.gz")
    hours = (pods.deletion_time - pods.scheduled_time) / 3600
    totals = borg.totals(store).iloc[0]
    assert [totals.jobs, totals.cpu_h, totals.gpu_h] == pytest.approx(
        [
            8152,
            (pods.cpu_milli * hours).sum() / 1000,
            (pods.num_gpu * pods.gpu_milli * hours).sum() / 1000,
        ]
    )
    nodes = pd.read_csv(logs / "alibaba-gpu/openb_node_list_all_node.csv.gz")
    assert cell_of(store).profile.capacity["gpu"] == nodes.gpu.sum()


def test_a_folder_of_a_real_slurm_keeps_its_nodes_and_rules(ingest, logs):
    profile = cell_of(ingest(logs / "slurm-truth/A")).profile
    assert len(profile.nodes) == 10 and profile.capacity["cpu"] == 128 + 48
    assert profile.nodes[4] == Node(
        "c05", 16, 62.5, 0, ("batch", "short"), profile.nodes[4].features
    )
    assert sorted(profile.configuration) == ["assoc", "config", "partitions", "qos"]
    config = profile.configuration["config"]
    assert "PriorityWeightFairShare" in config and "= /" not in config
