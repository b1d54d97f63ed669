"""`fetch --store`, against the loopback mock."""

import gzip
from importlib.util import find_spec

import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import history, write_2019
from trace_lib.download import gcs

pytestmark = [
    pytest.mark.skipif(not find_spec("gcsfs"), reason="needs the fetch extra"),
    pytest.mark.filterwarnings("ignore::trace_lib.errors.TraceWarning"),
]
A, OLD = "clusterdata_2019_a", "clusterdata-2011-2"
SHARD = "instance_events-000000000005.json.gz"


@pytest.fixture
def shards(mock, tmp_path):
    events = [event for job in range(40) for event in history("SUBMIT@0 FINISH@3", job=job)]
    folder = write_2019(tmp_path / "whole/a", task_events=events, shards=12)
    mock.buckets[A] = {path.name: path.read_bytes() for path in folder.iterdir()}
    return folder


def fetch(mock, store, **options):
    return tl.fetch("a", store=store, tables="instance_events", endpoint=mock.url, **options)


def events_of(store):
    return tl.open_store(store).sql("FROM task_events ORDER BY ALL")


@pytest.mark.parametrize("sample", [None, 0.5])
def test_the_store_is_that_of_a_download_and_few_shards_are_ever_on_disk(
    mock, shards, tmp_path, monkeypatch, sample
):
    store, held, copy = tmp_path / "store", [], gcs.PublicBucket.copy

    def counting(self, remote, path):
        copy(self, remote, path)
        held.append(len(list(path.parent.glob("*.gz"))))

    monkeypatch.setattr(gcs.PublicBucket, "copy", counting)
    assert fetch(mock, store, sample=sample) == store
    expected = events_of(tl.ingest(shards, tmp_path / "other", sample=sample))
    pd.testing.assert_frame_equal(events_of(store), expected)
    assert (len(expected) < 80) == bool(sample)
    assert len(held) == 12 and max(held) <= 4
    assert not list(store.glob(".*"))


def test_it_resumes_and_downloads_nothing_twice(mock, shards, tmp_path, cli):
    mock.faults[SHARD] = ["flipped"] * 3
    with pytest.raises(tl.TraceLibError, match="CRC32C"):
        fetch(mock, tmp_path / "store")
    with pytest.raises(tl.InputError, match="has not ended"):
        tl.open_store(tmp_path / "store")
    mock.downloads.clear()
    command = ("fetch", "--cell", "a", "--table", "instance_events", "--endpoint", mock.url)
    result = cli(*command, "--store", tmp_path / "store")
    assert result.stdout.strip() == str(tmp_path / "store")
    assert SHARD in mock.downloads and f"To download: {len(mock.downloads)} file" in result.stderr
    assert len(mock.downloads) < 12 and len(events_of(tmp_path / "store")) == 80
    mock.downloads.clear()
    fetch(mock, tmp_path / "store")
    assert not mock.downloads


def test_it_mends_a_damaged_store(mock, shards, tmp_path):
    fetch(mock, tmp_path / "store")
    next((tmp_path / "store/segments").iterdir()).unlink()
    assert len(events_of(fetch(mock, tmp_path / "store"))) == 80


def test_shards_that_the_user_had_downloaded_are_used_and_kept(mock, shards, tmp_path):
    folder = tl.fetch("a", tmp_path / "raw", tables="instance_events", endpoint=mock.url)
    (folder / SHARD).unlink()
    mock.downloads.clear()
    assert len(events_of(fetch(mock, tmp_path / "store", out=tmp_path / "raw"))) == 80
    assert mock.downloads == [SHARD]
    assert len(list(folder.glob("*.gz"))) == 11


def test_the_2011_trace(mock, tmp_path):
    row = b"601000000,,12,0,,0,u,1,9,0.25,0.5,0,0\n"
    mock.buckets[OLD] = {"task_events/part-00000-of-00001.csv.gz": gzip.compress(row)}
    store = tl.fetch(2011, store=tmp_path, tables="task_events", endpoint=mock.url)
    assert events_of(store)[["cell", "job", "user"]].to_numpy().tolist() == [["2011", 12, "u"]]


def test_wrong_arguments_are_refused_before_any_download(mock, shards, tmp_path):
    with pytest.raises(tl.InputError, match="--out"):
        tl.fetch("a", endpoint=mock.url)
    with pytest.raises(tl.InputError, match="for --sample a store"):
        tl.fetch("a", tmp_path, sample=0.1, endpoint=mock.url)
    tl.ingest(shards, tmp_path / "store")
    with pytest.raises(tl.InputError, match="Go on with --form json"):
        fetch(mock, tmp_path / "store", form="parquet")
    with pytest.raises(tl.InputError, match=r"not 0\.5"):
        fetch(mock, tmp_path / "store", sample=0.5)
    assert not mock.downloads
