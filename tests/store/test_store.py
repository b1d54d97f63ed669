import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import at, history, store_of
from trace_lib import borg


@pytest.fixture
def copy(sample_store, tmp_path):
    return Path(shutil.copytree(sample_store.paths[0], tmp_path / "copy"))


def test_attempts_on_paper(tmp_path):
    events = history("SUBMIT@0 QUEUE@0 ENABLE@2", job=1, cpu=0.5, priority=100)
    events += history("UPDATE_PENDING@3 SCHEDULE@4", job=1, cpu=0.25, machine=7, priority=200)
    events += history("UPDATE_RUNNING@5 EVICT@6", job=1, cpu=0.75, machine=7)
    events += history("SUBMIT@6 KILL@8 SUBMIT@9 SCHEDULE@9", job=1)
    found = store_of(tmp_path, task_events=events).sql(
        """
        SELECT outcome, task_outcome, tier, machine, cpu,
            previous_end_time, begin_time, ready_time, start_time, end_time
        FROM attempts ORDER BY attempt""",
        compat=True,
    )
    assert found.astype(object).where(found.notna(), None).to_numpy().tolist() == [
        ["EVICT", "KILL", "batch", 7, 0.25, None, at(0), at(2), at(4), at(6)],
        ["KILL", "KILL", "batch", None, 0.75, at(6), at(6), at(6), None, at(8)],
        [None, "KILL", "batch", None, 0.75, at(8), at(9), at(9), at(9), None],
    ]


def test_derived_data_is_rebuilt_and_a_read_only_store_is_left_alone(
    copy, sample_store, monkeypatch
):
    shutil.rmtree(copy / "derived")
    with monkeypatch.context() as patch:
        patch.setattr("os.access", lambda *_: False)
        pd.testing.assert_frame_equal(borg.locality(copy), borg.locality(sample_store))
        assert not (copy / "derived").exists()
    pd.testing.assert_frame_equal(borg.slowdown(copy), borg.slowdown(sample_store))


def test_a_newer_format_a_wrong_path_and_a_lost_file_are_named(cli, copy):
    def error(store):
        result = cli("table", "slowdown", "--store", store)
        assert (result.exit_code, result.stdout) == (1, "")
        assert str(store) in result.stderr
        return result.stderr

    assert "no such folder" in error(copy / "nowhere")
    assert "not a store" in error(copy.parent)
    shutil.rmtree(copy / "segments")
    assert "is missing" in error(copy)
    newer = {"format": "trace-lib store", "format_version": 4, "cells": "changed"}
    (copy / "manifest.json").write_text(json.dumps(newer))
    assert "version 4, newer" in error(copy)


def test_names_and_paths_stay_text(cli, tmp_path):
    folder = tmp_path / "it's [a] * job=1"
    name = "=1'; DROP--/../$x"
    store_of(folder, task_events=history("SUBMIT@0", job=5))
    store = tl.ingest(folder / "shards-x", folder / "store", cell=name)
    assert store.sql("SELECT job FROM tasks WHERE cell = ?", [name]).job.tolist() == [5]
    result = cli("table", "slowdown", "--store", folder / "store", "--cell", name)
    assert result.stdout.splitlines()[1].startswith(f"'{name},")


def test_equal_cell_names_in_two_stores_are_told_apart(tmp_path):
    stores = [store_of(tmp_path / n, task_events=history("SUBMIT@0", job=1)) for n in ("p", "q")]
    assert borg.slowdown([*stores, stores[0]]).cell.tolist() == ["p/store/x", "q/store/x"]
    with pytest.raises(tl.InputError, match="Unknown cell 'x'"):
        borg.slowdown(stores, cells="x")


def test_sql_errors_say_what_is_wrong(tmp_path):
    store = store_of(tmp_path, task_events=history("SUBMIT@0", job=1))
    with pytest.raises(tl.MissingDataError, match="instance_usage"):
        store.sql("FROM task_usage")
    with pytest.raises(tl.InputError, match="colour"):
        store.sql("SELECT colour FROM tasks")
    assert store.sql("SELECT count(*) AS jobs FROM tasks").jobs.tolist() == [1]
