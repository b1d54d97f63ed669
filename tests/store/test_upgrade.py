"""Stores of every format version open whole."""

import json
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import history, store_of, write_2019
from tests.store.test_damage import flip
from trace_lib import borg
from trace_lib.store.opening import read_manifest

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.errors.TraceWarning")
FIXTURES = Path(__file__).parents[1] / "fixtures"


def edited(folder, change):
    """The store of version 2, with its manifest changed as a user may."""
    store = Path(shutil.copytree(FIXTURES / "store-v2", folder / "store"))
    manifest = json.loads((store / "manifest.json").read_text())
    del manifest["checksum"]
    change(manifest["cells"])
    (store / "manifest.json").write_text(json.dumps(manifest))
    return store


def test_a_format_1_store_opens_whole_and_can_grow(tmp_path):
    """The fixture is `sample --events 400 --seed 1` in two buckets. Never make it again."""
    folder = shutil.copytree(FIXTURES / "store-v1", tmp_path / "store")
    store = tl.open_store(folder)
    for name, table in {"summary": store.summary(), "slowdown": borg.slowdown(store)}.items():
        kept = pd.read_csv(FIXTURES / f"store-v1-{name}.csv")
        pd.testing.assert_frame_equal(table[kept.columns], kept, check_dtype=False)
    for table in ("task_events", "job_events", "machine_events", "task_usage"):
        assert len(store.sql(f"FROM {table}")) == store.summary()[table].sum()
    store_of(tmp_path, task_events=history("SUBMIT@0", job=1), buckets=4)
    assert store.cell_names == ["sample-a", "sample-b", "x"]


def test_a_format_2_store_opens_whole_and_can_grow(tmp_path):
    """The fixture has made-up cells of 2019, 2011 and `sacct`. Never make it again.

    Its last ingest, which replaced the 2011 shard, was cut short and is still in the journal.
    """
    store = tl.open_store(shutil.copytree(FIXTURES / "store-v2", tmp_path / "store"))

    def check():
        cells = ["2011", "log", "sample-a"]
        tables = {"summary": store.summary(), "slowdown": borg.slowdown(store, by="cell")}
        for name, table in tables.items():
            kept = pd.read_csv(FIXTURES / f"store-v2-{name}.csv")
            found = table[table.cell.isin(cells)][kept.columns].astype(kept.dtypes)
            pd.testing.assert_frame_equal(found, kept)
        assert (
            store.sql('SELECT "user" FROM task_events', cells="2011").user.tolist() == ["ann"] * 2
        )
        query = 'SELECT job, "user", partition, wait_s FROM attempts WHERE gpu = 1'
        assert store.sql(query, cells="log").to_numpy().tolist() == [["2", "bob", "gpu", 0]]
        assert tl.verify(store).empty

    check()
    store_of(tmp_path, task_events=history("SUBMIT@0", job=1))
    check()


def test_a_format_3_store_opens_whole(tmp_path):
    """The fixture has a made-up cell of 2019, and one of a Slurm folder. Never make it again."""
    store = tl.open_store(shutil.copytree(FIXTURES / "store-v3", tmp_path / "store"))
    for name, table in {
        "summary": store.summary(),
        "slowdown": borg.slowdown(store, by="cell"),
    }.items():
        kept = pd.read_csv(FIXTURES / f"store-v3-{name}.csv")
        pd.testing.assert_frame_equal(table[kept.columns].astype(kept.dtypes), kept)
    log = read_manifest(store.paths[0]).cells["log"]
    assert log.profile.nodes[0].partitions == ("main", "gpu") and "qos" in log.profile.configuration
    assert log.tables["job_records"].facts[0].window == (1704063600e6, 1704150000e6)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_read_only_store_is_read_without_being_written(tmp_path, monkeypatch, version):
    folder = shutil.copytree(FIXTURES / f"store-v{version}", tmp_path / "store")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    monkeypatch.setattr("os.access", lambda *_: False)
    assert borg.slowdown(folder, by="cell").tasks.sum() > 0 and tl.verify(folder).empty
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_a_format_1_cell_takes_further_shards_and_then_needs_nothing_old(tmp_path):
    folder = shutil.copytree(FIXTURES / "store-v1", tmp_path / "store")
    query = "FROM task_events WHERE job != 1 ORDER BY ALL"
    before = tl.open_store(folder).sql(query)
    shards = write_2019(tmp_path / "more", task_events=history("SUBMIT@0", job=1))
    next(shards.iterdir()).rename(shards / "instance_events-000000000002.json.gz")
    (shards / "shards.json").write_text('{"origin": "synthetic"}')
    store = tl.ingest(shards, folder, cell="sample-a", buckets=4)
    pd.testing.assert_frame_equal(store.sql(query), before)
    assert len(store.sql("FROM tasks WHERE job = 1")) == 1
    assert sorted(path.name for path in folder.iterdir()) == [
        "derived",
        "manifest.json",
        "segments",
    ]
    assert tl.verify(shutil.move(folder, tmp_path / "moved")).empty


def test_a_flipped_bit_in_version_1_is_refused_or_changes_no_row(tmp_path):
    store = shutil.copytree(FIXTURES / "store-v1", tmp_path / "store")
    cells = json.loads((store / "manifest.json").read_text())["cells"].values()
    files = [s["file"] for cell in cells for s in cell["tables"]["task_events"]["segments"]]
    query = "FROM task_events ORDER BY ALL"
    right, rng, refused = tl.open_store(store).sql(query), random.Random(0), 0
    for file in rng.choices(files, k=20):
        shutil.rmtree(store / "upgraded", ignore_errors=True)
        whole = (path := store / "segments" / file).read_bytes()
        flip(path, rng)
        try:
            pd.testing.assert_frame_equal(tl.open_store(store).sql(query), right)
        except tl.InputError as error:
            assert f"{path} is damaged" in str(error)
            refused += 1
        path.write_bytes(whole)
    assert refused >= 5


def test_a_damaged_journal_is_named(tmp_path):
    entry = edited(tmp_path, lambda cells: None) / "journal/20.json"
    entry.write_text(entry.read_text().replace('"depth": 0', '"depth": 1'))
    with pytest.raises(tl.InputError, match=f"damaged.*{entry}"):
        tl.open_store(tmp_path / "store")


def test_what_version_2_said_in_words_or_left_pending_is_still_known(tmp_path):
    def change(cells):
        (shard,) = cells["log"]["tables"]["job_records"]["shards"].values()
        shard["cautions"] = ["no job has two records. If sacct ran without -D, some are missing"]
        cells["g"] = cells.pop("sample-a") | {"origin": "real"}
        cells["g"]["tables"]["job_events"]["pending"] = {"next": {"path": "gone", "number": 1}}

    cells = read_manifest(edited(tmp_path, change)).cells
    assert cells["g"].profile.timezone == "Asia/Singapore"
    assert cells["g"].tables["job_events"].shards_known == 2
    (shard,) = cells["log"].tables["job_records"].shards.values()
    assert shard.facts.last_attempts_only and shard.timezone == "Europe/Zurich"


def test_a_damaged_old_table_does_not_stop_another_cell(tmp_path):
    store = shutil.copytree(FIXTURES / "store-v1", tmp_path / "store")
    cell = json.loads((store / "manifest.json").read_text())["cells"]["sample-a"]
    (lost := store / "segments" / cell["tables"]["task_events"]["segments"][0]["file"]).unlink()
    assert borg.slowdown(store, cells="sample-b").tasks.sum() > 0
    assert tl.verify(store).file.tolist() == [str(lost)]


def test_no_ingest_deletes_the_sound_files_of_a_damaged_old_table(tmp_path):
    store = shutil.copytree(FIXTURES / "store-v1", tmp_path / "store")
    files = set((store / "segments").iterdir())
    (lost := min(files)).rename(tmp_path / "kept")
    with pytest.raises(tl.InputError, match="is missing"):
        store_of(tmp_path, task_events=history("SUBMIT@0", job=1))
    (tmp_path / "kept").rename(lost)
    assert set((store / "segments").iterdir()) == files and tl.verify(store).empty
