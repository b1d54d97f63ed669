"""What ingest promises of a store: atomic, resumable, up to date, and honest about gaps."""

import errno
import gzip
import hashlib
import os
import shutil
import subprocess
import sys
import warnings

import pandas as pd
import pyarrow as pa
import pytest

import trace_lib as tl
from tests.shards import history, store_of, write_2019
from trace_lib import borg
from trace_lib.formats.format import Source
from trace_lib.formats.schema import Profile
from trace_lib.store import opening, segments, shuffle

pytestmark = pytest.mark.filterwarnings("error::trace_lib.errors.TraceWarning")
SHARD = "instance_events-00000000000{}.json.gz"


def finished(jobs, seconds=1):
    return [e for job in jobs for e in history(f"SUBMIT@0 FINISH@{seconds}", job=job, priority=0)]


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def assert_same_tables(store, other):
    for table in (borg.slowdown, borg.locality):
        pd.testing.assert_frame_equal(table(store), table(other), check_exact=True)
    pd.testing.assert_frame_equal(tl.open_store(store).summary(), tl.open_store(other).summary())


def test_running_twice_changes_nothing_and_a_touched_shard_is_hashed_once(tmp_path, monkeypatch):
    shards = write_2019(tmp_path / "x", task_events=finished(range(9)), shards=2)
    tl.ingest(shards, tmp_path / "store", buckets=2)
    before = snapshot(tmp_path / "store")
    tl.ingest(shards, tmp_path / "store")
    assert snapshot(tmp_path / "store") == before
    (shards / SHARD.format(0)).touch()
    tl.ingest(shards, tmp_path / "store")
    after = snapshot(tmp_path / "store")
    assert [path.name for path in after if after[path] != before[path]] == ["manifest.json"]
    monkeypatch.delattr("hashlib.file_digest")
    tl.ingest(shards, tmp_path / "store")
    assert snapshot(tmp_path / "store") == after


@pytest.mark.parametrize("buckets", [1, 4])
def test_adding_and_replacing_shards_updates_an_open_store(tmp_path, buckets):
    shards = write_2019(tmp_path / "x", task_events=finished(range(4), seconds=2))
    store = tl.ingest(shards, tmp_path / "store", buckets=buckets)
    derived_files = len(list((tmp_path / "store/derived").iterdir()))
    (shards / SHARD.format(0)).rename(shards / SHARD.format(1))
    write_2019(shards, task_events=finished(range(4, 10), seconds=7))
    before = snapshot(tmp_path / "store")
    with pytest.raises(tl.InputError, match=r"with other rows.*--replace"):
        tl.ingest(shards, tmp_path / "store")
    assert snapshot(tmp_path / "store") == before
    tl.ingest(shards, tmp_path / "store", replace=True)
    assert borg.slowdown(store)[["tasks", "mean_last_s"]].to_numpy().tolist() == [[10, 5]]
    assert store.sql("SELECT count(*) FROM task_events").iloc[0, 0] == 20
    assert len(list((tmp_path / "store/derived").iterdir())) == derived_files


@pytest.mark.parametrize("spread", [1, 6])
def test_buckets_grow_with_the_table_and_keep_jobs_whole(tmp_path, monkeypatch, spread):
    monkeypatch.setattr(segments, "ROWS_PER_BUCKET", 16)
    monkeypatch.setattr(shuffle, "SPREAD_DEPTH", spread)
    monkeypatch.setattr(shuffle, "_FEWEST_ROWS_PER_PIECE", 4)
    shards = sorted(write_2019(tmp_path / "x", task_events=finished(range(60)), shards=5).iterdir())
    tl.ingest(shards[0], tmp_path / "store")
    assert len(list((tmp_path / "store/segments").iterdir())) == 2
    store = tl.ingest(shards, tmp_path / "store")
    jobs = [set(pd.read_parquet(file).job) for file in (tmp_path / "store/segments").iterdir()]
    assert (len(jobs), sum(map(len, jobs))) == (8, 60)
    assert borg.slowdown(store, partial=True).measured.tolist() == [60]


def test_a_further_shard_leaves_the_stored_files_until_a_bucket_has_many(tmp_path):
    shards = write_2019(tmp_path / "x", task_events=finished(range(10)), shards=10)
    files = []
    for shard in sorted(shards.iterdir()):
        store = tl.ingest(shard, tmp_path / "store")
        files.append(set((tmp_path / "store/segments").iterdir()))
    assert list(map(len, files)) == [1, 2, 3, 4, 5, 6, 7, 8, 1, 2] and files[0] < files[7]
    assert borg.slowdown(store).measured.tolist() == [10]


def test_any_number_of_workers_and_buckets_fits_few_open_files(tmp_path):
    shards = write_2019(tmp_path / "x", task_events=finished(range(400)), shards=40)
    command = f"ulimit -n 80; exec '{sys.executable}' -m trace_lib ingest x --store S "
    options = "--buckets 32 --workers 100"
    subprocess.run(command + options, shell=True, check=True, cwd=shards.parent)
    assert len(list((tmp_path / "S/segments").iterdir())) == 32
    assert tl.open_store(tmp_path / "S").summary().task_events.tolist() == [800]


def test_tables_with_different_bucket_counts_join(sample_shards, sample_store, tmp_path):
    for first in ("instance_events", "collection_events"):
        tl.ingest(sample_shards.glob(f"*/{first}*"), tmp_path / first, buckets=4)
        tl.ingest(sample_shards, tmp_path / first)
        assert_same_tables(tmp_path / first, sample_store)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:-12], "cut short"),
        (lambda data: data[:-6] + bytes([data[-6] ^ 1]) + data[-5:], "corrupt"),
        (lambda data: b"<html>Access denied</html>", "corrupt"),
        (lambda data: data + gzip.compress(b'{"time": "7",'), "line 6: not a whole JSON object"),
        (
            lambda data: data + gzip.compress(b'{"time":"7","collection_id":"1","type":"11"}\n'),
            "unknown state, such as '11' (row 6)",
        ),
    ],
)
def test_one_bad_shard_leaves_the_store_as_it_was(cli, tmp_path, damage, cause):
    shards = write_2019(tmp_path / "a/y", task_events=finished(range(5)), shards=2)
    bad = shards / SHARD.format(0)
    good = bad.read_bytes()
    bad.write_bytes(damage(good))
    result = cli("ingest", shards, "--store", tmp_path / "store")
    assert result.exit_code == 1 and str(bad) in result.stderr and cause in result.stderr
    assert not (tmp_path / "store").exists()
    store_of(tmp_path, task_events=finished([1]))
    before = snapshot(tmp_path / "store")
    assert cli("ingest", shards, "--store", tmp_path / "store", "--replace").exit_code == 1
    assert snapshot(tmp_path / "store") == before
    bad.write_bytes(good)
    assert borg.slowdown(tl.ingest(shards, tmp_path / "store")).measured.tolist() == [1, 5]


@pytest.mark.parametrize("flipped", [False, True])
def test_a_large_ingest_that_was_refused_reads_only_the_mended_shard(
    tmp_path, monkeypatch, flipped
):
    monkeypatch.setattr(opening, "_WORTH_KEEPING_BYTES", 0)
    shards = write_2019(tmp_path / "x", task_events=finished(range(6)), shards=3)
    good = (bad := shards / SHARD.format(0)).read_bytes()
    bad.write_bytes(b"")
    with pytest.raises(tl.InputError, match="empty"):
        tl.ingest(shards, tmp_path / "store")
    with pytest.raises(tl.InputError, match="first ingest has not ended"):
        tl.open_store(tmp_path / "store")
    for staged in (tmp_path / "store").glob(".incoming/*/*") if flipped else []:
        staged.write_bytes(staged.read_bytes().replace(b"job", b"jab"))
    bad.write_bytes(good)
    read, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *file: read.append(1) or digest(*file))
    assert borg.slowdown(tl.ingest(shards, tmp_path / "store")).measured.tolist() == [6]
    assert len(read) == (3 if flipped else 1) and not list((tmp_path / "store").glob(".*"))


@pytest.mark.parametrize("dies", [False, True])
def test_a_full_disk_or_death_at_every_commit_leaves_a_store_that_resumes(
    tmp_path, monkeypatch, dies
):
    """Every file is made durable just before it counts, so failing there tries every state."""
    jobs = finished(range(6))
    shards = write_2019(tmp_path / "x", task_events=jobs, job_events=jobs, shards=2)
    engine = tl.Engine(workers=1)
    whole = tl.ingest(shards, tmp_path / "whole")
    monkeypatch.setattr(opening, "SILENCE_S", -1)
    for survived in range(0 if dies else 1, 100, 2):
        store, budget = tmp_path / f"store{survived}", iter(range(survived))

        def fsync(_, budget=budget):
            if next(budget, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            if dies:
                patch.setattr(shutil, "rmtree", lambda *_, **__: None)
            try:
                tl.ingest(shards, store, buckets=2, engine=engine)
                break
            except tl.TraceLibError as error:
                assert "No space left" in str(error)
        if (store / "manifest.json").exists():
            assert tl.open_store(store).summary().task_events.tolist() == [12]
        assert_same_tables(tl.ingest(shards, store), whole)
        assert not list(store.rglob("*.tmp"))
    assert 5 < survived < 90


def test_two_ingests_at_once_after_a_killed_one(sample_shards, sample_store, tmp_path):
    command = [sys.executable, "-m", "trace_lib", "ingest", sample_shards, "--store", tmp_path]
    with subprocess.Popen(command) as killed:
        while killed.poll() is None and not list(tmp_path.glob(".incoming/*/*")):
            pass
        killed.kill()
    with subprocess.Popen(command) as one, subprocess.Popen(command) as two:
        assert (one.wait(), two.wait()) == (0, 0)
    assert_same_tables(tmp_path, sample_store)


def test_one_bad_row_or_a_hundredth_is_left_out_and_more_are_refused(tmp_path):
    def dropped(good, bad):
        events = [*finished(range(good // 2)), *[{"job": 1, "event": "KILL"}] * bad]
        with pytest.warns(tl.TraceWarning, match=f"{bad} of {good + bad} rows.*lack a time"):
            return store_of(tmp_path / f"{good}-{bad}", task_events=events).summary().dropped[0]

    assert (dropped(2, 1), dropped(198, 2)) == (1, 2)
    with pytest.raises(tl.InputError, match="2 of 198 rows cannot be used"):
        store_of(tmp_path, task_events=[*finished(range(98)), *[{"job": 1}] * 2])


def test_a_copy_of_a_shard_is_not_counted_twice(tmp_path, capsys):
    shards = write_2019(tmp_path / "x", task_events=finished([1]))
    tl.ingest(shards, tmp_path / "store")
    shutil.copy(shards / SHARD.format(0), shards / "instance_events-000000000000 (1).json.gz")
    assert tl.ingest(shards, tmp_path / "store").summary().task_events.tolist() == [2]
    assert "is a copy" in capsys.readouterr().err


def test_a_packed_and_an_unpacked_file_of_one_name_must_agree(tmp_path):
    shards = write_2019(tmp_path / "x", task_events=finished([1]))
    text = gzip.decompress((shards / SHARD.format(0)).read_bytes())
    (shards / SHARD.format(0)).with_suffix("").write_bytes(text.replace(b'"1"', b'"2"'))
    with pytest.raises(tl.InputError, match="differ, but would be the same shard"):
        tl.ingest(shards, tmp_path / "store")


def test_files_of_two_forms_are_refused_unless_they_are_googles(tmp_path):
    rows = pd.DataFrame({"time": [1], "type": 0, "collection_id": 1, "instance_index": 0})
    rows.to_csv(tmp_path / "january.csv")
    rows.assign(time=2).to_parquet(tmp_path / "february.parquet")
    with pytest.raises(tl.InputError, match="in one form"):
        tl.ingest(tmp_path, tmp_path / "store")


def test_a_renamed_shard_is_kept_when_its_old_name_is_replaced_later(tmp_path):
    shards = write_2019(tmp_path / "x", task_events=finished([1]))
    tl.ingest(shards, tmp_path / "store")
    (shards / SHARD.format(0)).rename(shards / SHARD.format(1))
    write_2019(shards, task_events=finished([2]))
    files = [shards / SHARD.format(number) for number in (1, 0)]
    store = tl.ingest(files, tmp_path / "store", replace=True)
    assert store.sql("SELECT job FROM tasks ORDER BY job").job.tolist() == [1, 2]


def test_a_sample_keeps_whole_jobs(sample_shards, sample_store, tmp_path):
    query = "SELECT cell, job, count(*) FROM task_events GROUP BY ALL"
    with warnings.catch_warnings(action="ignore"):
        some = tl.ingest(sample_shards, tmp_path, sample=0.25).sql(query)
    every = sample_store.sql(query)
    assert len(some.merge(every)) == len(some)
    assert 0.18 < len(some) / len(every) < 0.32
    with pytest.raises(tl.InputError, match=r"--sample.* 0\.25, not 0\.5"):
        tl.ingest(sample_shards, tmp_path, sample=0.5)


def test_cells_are_never_mixed(sample_shards, tmp_path):
    with pytest.raises(tl.InputError, match="would be the same shard"):
        tl.ingest(sample_shards, tmp_path / "both", cell="one")
    store_of(tmp_path, task_events=finished([1]))
    with pytest.raises(tl.InputError, match="origin, which is real, not synthetic"):
        tl.ingest(sample_shards / "sample-a", tmp_path / "store", cell="x")


def test_a_table_stays_in_the_form_that_was_stored(tmp_path):
    store = store_of(tmp_path, task_events=finished([1, 2]), shards=2)
    files = [tmp_path / f"instance_events-00000000000{number}.parquet" for number in (0, 1)]
    for job, path in enumerate(files):
        pd.DataFrame(
            {"time": [1], "type": 0, "collection_id": job, "instance_index": 0}
        ).to_parquet(path)
    tl.ingest(files, tmp_path / "store", cell="x", replace=True)
    assert store.summary().task_events.tolist() == [4]


def test_a_folder_of_other_files_is_not_made_a_store(sample_shards, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(tl.InputError, match="not a store, and not empty"):
        tl.ingest(sample_shards, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(
    "copy", ["x/unpacked/instance_events-000000000000.json", "x/instance_events_all.json"]
)
@pytest.mark.parametrize("together", [False, True])
def test_an_unpacked_copy_is_the_same_shard(tmp_path, copy, together):
    shards = write_2019(tmp_path / "x", task_events=finished([1, 2]))
    if not together:
        tl.ingest(shards, tmp_path / "store", cell="x")
    (tmp_path / copy).parent.mkdir(exist_ok=True)
    (tmp_path / copy).write_bytes(gzip.decompress((shards / SHARD.format(0)).read_bytes()))
    store = tl.ingest(shards if together else tmp_path / copy, tmp_path / "store", cell="x")
    assert store.summary().task_events.tolist() == [4]


def test_shards_that_differ_in_one_value_are_no_copies(tmp_path):
    rows = [*history("SUBMIT@0", job=1, cpu=0.5), *history("SUBMIT@0", job=1, cpu=0.25)]
    assert store_of(tmp_path, task_events=rows, shards=2).summary().task_events.tolist() == [2]


def find_lines(path, options):
    """A format of one's own: a line is a job, and the file's name is a further column."""

    def rows(reading):
        jobs = [int(line) for line in path.read_text().split()]
        yield pa.table({"time": jobs, "job": jobs, "event": ["SUBMIT"], path.stem: ["yes"]})

    profile = Profile(name="lines", attributes=(path.stem,))
    return [Source(path, rows, profile, "job_events", "x", path.stem, "text")]


@pytest.mark.parametrize("buckets", [1, 2])
def test_a_format_is_one_function_and_may_bring_further_columns(tmp_path, buckets):
    for job, name in enumerate(["queue.txt", 'it"s.txt']):
        (tmp_path / name).write_text(str(job))
        tl.ingest(tmp_path / name, tmp_path / "store", format=find_lines, buckets=buckets)
    rows = pd.read_parquet(tmp_path / "store/segments").sort_values("job").fillna({"queue": ""})
    assert rows["queue"].tolist() == ["yes", ""] and rows['it"s'].isna().tolist() == [True, False]
