"""Runs of a real Slurm, with their whole configuration."""

import functools
import shutil

import pandas as pd
import pytest

import trace_lib as tl
from trace_lib import borg, sim
from trace_lib.query.scope import Scope
from trace_lib.replay.causes import waiting_by_cause
from trace_lib.replay.log import Log

_SQUEUE = {"Dependency": "not_eligible", "QOSMaxCpuPerUserLimit": "limit", "None": "unexplained"}


def overall(replay):
    return replay.errors.query("measure == 'mean_wait_s'").iloc[-1]


def agreement_with_squeue(store, path):
    """The share of squeue's reasons that are ours, with Resources and Priority as one."""
    scope, reasons = Scope(store), pd.read_csv(path, keep_default_na=False, dtype={"job_id": str})
    scope.require("task_events")
    log, agreed = Log(scope), 0
    for time, rows in reasons.groupby(reasons["time"] - log.zero / 1e6):
        seconds = (
            waiting_by_cause(log, time, time + 1).set_index(log.jobs["job"]).loc[rows["job_id"]]
        )
        ours = seconds.idxmax(axis=1).where(seconds.any(axis=1)).replace("behind", "no_room")
        agreed += (ours.to_numpy() == rows["reason"].map(_SQUEUE).fillna("no_room")).sum()
    return agreed / len(reasons)


@pytest.fixture(scope="module")
def truth(reference):
    return reference / "data/job-logs/slurm-truth"


@pytest.fixture(scope="module")
def store_of(truth, tmp_path_factory):
    return functools.cache(lambda name: tl.ingest(truth / name, tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize("name", ["A", "A_repeat", "A_more_nodes", "A_no_limit"])
def test_a_replay_is_as_near_to_slurm_as_slurm_is_to_itself(store_of, name):
    replay = sim.replay(store_of(name))
    replay.validate()
    assert overall(replay).job_error <= 0.18 < overall(replay).guess_error
    assert overall(replay).ratio == pytest.approx(1, abs=0.25)
    assert replay.not_modelled == []


def test_more_nodes_help_as_they_did(store_of):
    runs = sim.what_if(sim.calibrate(store_of("A")), {"more": {"machine_share": {"batch": 1.25}}})
    effects = sim.what_if_effects(runs).set_index(["partition", "measure"])
    assert -0.5 <= effects.loc[("all", "mean_wait_s"), "change"] <= -0.2


def test_a_later_window_begins_with_what_ran_then(store_of):
    replay = sim.replay(store_of("A"), start_h=0.1)
    replay.validate()
    assert replay.counts["running at the start"] > 20
    assert replay.counts["running at the start, but displaced"] == 0
    assert overall(replay).reproduced
    sim.replay(store_of("A"), start_h=0.1, machine_share=0.5).validate()


def test_the_causes_are_squeues(store_of, truth):
    assert agreement_with_squeue(store_of("A"), truth / "A/reasons.csv") >= 0.95
    waited = store_of("A").sql(
        "SELECT sum(coalesce(start_time, end_time) - begin_time) FROM attempts"
    )
    assert borg.wait_causes(store_of("A"))["seconds"].sum() == waited.iloc[0, 0] / 1e6


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ("A_more_nodes", "ran on c09, which its partition lacks"),
        ("A_no_limit", "MaxTRESPU of QOS normal"),
    ],
)
def test_another_runs_configuration_is_refused(truth, tmp_path, jobs, message):
    folder = shutil.copytree(truth / "A", tmp_path / "export", copy_function=shutil.copyfile)
    shutil.copyfile(truth / jobs / "jobs.txt", folder / "jobs.txt")
    store = tl.ingest(folder, tmp_path / "store")
    for function in (sim.replay, borg.wait_causes):
        with pytest.raises(tl.InputError, match=message):
            function(store)
    assert sim.replay(store, partial=True).counts[
        "attempts left out: at odds with the configuration"
    ]
