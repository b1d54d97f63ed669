"""No answer comes from a damaged file, and a store can be mended."""

import random
import time

import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import history, store_of
from trace_lib.store import checksums
from trace_lib.store.manifest import encode
from trace_lib.store.opening import read_manifest

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.errors.TraceWarning")
STORY = "SUBMIT@0 SCHEDULE@0 EVICT@{} SUBMIT@30 SCHEDULE@30 FINISH@40"
EVENTS = [
    event for job in range(20) for event in history(STORY.format(job + 1), job=job, priority=job)
]


def flip(path, rng):
    content = bytearray(path.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


@pytest.fixture
def store(tmp_path):
    return store_of(tmp_path, task_events=EVENTS, shards=3, buckets=2).paths[0]


def test_any_flipped_bit_is_found_by_verify(store):
    rng, files = random.Random(0), sorted(store.glob("*/*.parquet"))
    for path in rng.choices(files, k=100):
        whole = path.read_bytes()
        flip(path, rng)
        assert tl.verify(store).file.tolist() == [str(path)]
        path.write_bytes(whole)
    assert tl.verify(store).empty


def test_a_flipped_bit_in_the_manifest_is_refused_or_changes_nothing(store):
    rng, path = random.Random(0), store / "manifest.json"
    whole, manifest = path.read_bytes(), read_manifest(store)
    for _ in range(300):
        flip(path, rng)
        try:
            assert read_manifest(store) == manifest
        except tl.InputError as error:
            assert str(path) in str(error)
        path.write_bytes(whole)


def test_damaged_derived_files_are_rebuilt(store):
    right = tl.borg.slowdown(store)
    for path in store.glob("derived/*"):
        flip(path, random.Random(0))
    pd.testing.assert_frame_equal(tl.borg.slowdown(store), right)


@pytest.mark.parametrize("fault", ["damaged", "missing"])
def test_a_bad_segment_stops_every_reader_until_its_shards_are_ingested_again(
    cli, store, tmp_path, fault
):
    right = tl.borg.slowdown(store)
    assert cli("verify", "--store", store).exit_code == 0
    bad = min(store.glob("segments/*"))
    flip(bad, random.Random(0)) if fault == "damaged" else bad.unlink()
    result = cli("verify", "--store", store)
    assert result.exit_code == 1 and f"{bad},{fault}" in result.stdout

    def refused(action):
        with pytest.raises(tl.InputError, match=f"{bad} is {fault}"):
            action()

    refused(lambda: tl.open_store(store).sql("FROM task_events"))
    first, *others = sorted((tmp_path / "shards-x").iterdir())
    refused(lambda: tl.ingest(first, store, cell="x"))
    refused(lambda: tl.borg.slowdown(store))
    pd.testing.assert_frame_equal(
        tl.borg.slowdown(tl.ingest([first, *others], store, cell="x")), right
    )
    assert tl.verify(store).empty and not bad.exists()


def test_a_copy_under_another_name_mends_and_the_shards_needed_are_named(store, tmp_path):
    flip(min(store.glob("segments/*")), random.Random(0))
    first, second, last = sorted((tmp_path / "shards-x").iterdir())
    with pytest.raises(tl.InputError, match=r"lacks 1 of them.*: instance_events-000000000002"):
        tl.ingest([first, second], store, cell="x")
    last = last.rename(tmp_path / "instance_events_kept.json.gz")
    mended = tl.ingest([first, second, last], store, cell="x")
    assert mended.summary().task_events.tolist() == [len(EVENTS)]
    assert tl.verify(store).empty


def test_a_read_that_fails_once_during_an_ingest_loses_no_row(store, tmp_path, monkeypatch):
    monkeypatch.setattr("trace_lib.store.ingestion.is_sound", lambda *_: False)
    again = tl.ingest(min((tmp_path / "shards-x").iterdir()), store, cell="x")
    assert len(again.sql("FROM task_events")) == len(EVENTS)


def test_the_same_bytes_mend_a_store_whatever_rows_its_release_found_in_them(store, tmp_path):
    manifest = read_manifest(store)
    for shard in manifest.cells["x"].tables["task_events"].shards.values():
        shard.fingerprint = f"other {shard.id}"
    (store / "manifest.json").write_bytes(encode(manifest))
    min(store.glob("segments/*")).unlink()
    assert tl.verify(tl.ingest(tmp_path / "shards-x", store, cell="x")).empty


def test_an_emptied_manifest_is_called_damaged(store):
    (store / "manifest.json").write_bytes(b"")
    with pytest.raises(tl.InputError, match=r"manifest\.json: the file is damaged"):
        tl.open_store(store)


def test_a_damaged_cell_does_not_stop_another(store, tmp_path):
    flip(min(store.glob("segments/*")), random.Random(0))
    both = store_of(tmp_path, cell="y", task_events=EVENTS)
    assert tl.borg.slowdown(both, cells="y").finished.sum() == 20


def test_a_file_is_read_once_in_a_process_unless_it_changes(store, monkeypatch):
    reads, checksum_of, later = [], checksums.checksum_of, time.time() + 60
    monkeypatch.setattr(checksums, "checksum_of", lambda p: reads.append(p) or checksum_of(p))
    monkeypatch.setattr(checksums.time, "time", lambda: later)
    segment = read_manifest(store).cells["x"].tables["task_events"].segments[0]

    def check(**options):
        return checksums.is_sound(store, segment, **options), len(reads)

    assert [check(), check(), check(again=True)] == [(True, 1), (True, 1), (True, 2)]
    flip(store / "segments" / segment.file, random.Random(0))
    assert check() == (False, 3)
