"""`trace-lib slurm`, against stand-ins for Slurm's commands."""

import os
import subprocess
from pathlib import Path

import pytest

import trace_lib as tl
from tests.shards import cell_of, facts_of

STAND_IN = """#!/bin/sh
call="$(basename "$0") $*"
echo "$call ${SLURM_TIME_FORMAT-} ${SINFO_PARTITION-}" >> "$CALLS"
case "$call" in
"${FAILING:-none}"*) echo denied >&2; exit 1 ;;
"id -un") echo ann ;;
squeue*) echo 7; echo 8 ;;
"sacct "*"-j 7,8 "*) echo '7|lab|zebedee|quixotic|a|normal|0|PENDING|1735700000|Unknown||' ;;
"sacct "*) echo JobID Cluster User Account Partition QOS Priority State Submit Eligible Start End |
    tr ' ' '|'
    echo '1|lab|zebedee|quixotic|a|normal|1|COMPLETED|1735700000||1735700060|1735700120' ;;
sinfo*) printf 'NODELIST|PARTITION|CPUS|MEMORY|GRES|AVAIL_FEATURES\\nn1|a*|4|2048|(null)|x,y\\n' ;;
"scontrol show config") printf 'Configuration data as of now\\nPriorityType = priority/basic\\n'
    printf 'MailProg = /home/zebedee/mail\\nPrivateData = none\\n' ;;
scontrol*) echo 'PartitionName=a AllowGroups=ALL AllowAccounts=quixotic Nodes=n1' ;;
*"show config") echo "PrivateData = ${PRIVATE:-none}" ;;
*AdminLevel) echo "${LEVEL:-None}" ;;
*qos) printf 'Name|Priority\\nnormal|0\\n' ;;
*assoc*) printf 'Cluster|Account|User|Share\\nlab|root||1\\nlab|quixotic|zebedee|1\\n' ;;
esac
"""
FILES = [
    "assoc.txt",
    "config.txt",
    "export.json",
    "jobs.txt",
    "nodes.txt",
    "partitions.txt",
    "qos.txt",
]


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.fixture
def export(cli, tmp_path, monkeypatch):
    (commands := tmp_path / "bin").mkdir()
    for name in ("sacct", "sinfo", "scontrol", "sacctmgr", "squeue", "id"):
        (commands / name).write_text(STAND_IN)
        (commands / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{commands}:{os.environ['PATH']}")
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    monkeypatch.chdir(tmp_path)

    def export(*options, out="mine", **environment):
        environment |= {"TZ": "Europe/Zurich", "SINFO_PARTITION": "just-one"}
        return cli("slurm", "--since", "2025-01-01", "--out", out, *options, env=environment)

    return export


def test_the_folder_is_ingested_with_its_window_zone_and_rules(export, tmp_path):
    assert export().stdout == "mine\n" and names_in("mine") == FILES
    calls = (tmp_path / "calls").read_text()
    sacct, _ = [call for call in calls.splitlines() if call.startswith("sacct ")]
    assert "-a -D -P" in sacct and "-s BF,CA" in sacct and ",JobName %s" in sacct
    assert "sinfo -a -N" in calls and "just-one" not in calls
    store = tl.ingest("mine", "S")
    assert store.sql("SELECT job FROM job_records ORDER BY job").job.tolist() == ["1", "7"]
    profile, facts = cell_of(store).profile, facts_of(store)
    assert (profile.timezone, profile.timezone_known) == ("Europe/Zurich", True)
    assert facts.window[0] == 1735686000 * 10**6 and not facts.last_attempts_only
    assert (profile.nodes[0].partitions, profile.nodes[0].features) == (("a",), ("x", "y"))
    assert profile.configuration["config"] == "PriorityType = priority/basic\n"
    assert "is not empty" in export().stderr


def test_anonymise_gives_the_rules_the_codes_of_the_jobs(export, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACE_LIB_SECRET", "key")
    export()
    store = tl.ingest("mine", "S", anonymise=True)
    user, account = store.sql("SELECT user, account FROM jobs").iloc[0]
    texts = cell_of(store).profile.configuration
    assert texts["assoc"].splitlines()[1:] == ["lab|root||1", f"lab|{account}|{user}|1"]
    assert f"AllowGroups=ALL AllowAccounts={account} " in texts["partitions"]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "S").rglob("*.*"))
    assert not any(word.encode() in stored for word in ("zebedee", "quixotic", str(tmp_path)))


def test_it_stops_unless_all_jobs_can_be_seen(export):
    for environment, cause in (
        ({"PRIVATE": "jobs,usage"}, "PrivateData"),
        ({"FAILING": "sacct "}, "denied"),
    ):
        result = export(**environment)
        assert result.exit_code == 1 and cause in result.stderr
    assert export(PRIVATE="jobs", LEVEL="Operator").exit_code == 0


def test_what_may_not_be_read_is_left_out_by_name(export):
    result = export(PRIVATE="users", FAILING="sinfo")
    assert "Left out nodes.txt" in result.stderr and "Left out assoc.txt" in result.stderr
    assert names_in("mine") == sorted({*FILES} - {"nodes.txt", "assoc.txt"})
    assert tl.ingest("mine", "S").cell_names == ["lab"]


def test_the_printed_script_does_the_same_and_a_path_stays_text(export, cli):
    name = "-it's $(touch x) @OUT@"
    script = export("--print", out=name).stdout
    assert not Path(name).exists()
    subprocess.run(["sh"], input=script, text=True, check=True)
    assert names_in(name) == FILES
    assert "past local date" in cli("slurm", "--since", "$(date)").stderr
