import errno
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec

import pytest
from filelock import FileLock

from tests.download.mock_gcs import crc32c
from tests.shards import cell_of
from trace_lib import InputError, TraceLibError, fetch, ingest
from trace_lib.download import gcs

pytestmark = pytest.mark.skipif(not find_spec("gcsfs"), reason="needs the fetch extra")

A, OLD = "clusterdata_2019_a", "clusterdata-2011-2"
TABLES_2019 = {"instance_events": 3, "collection_events": 2, "machine_events": 1}
TABLES_2011 = {"task_events": 3, "job_events": 2, "machine_events": 1}
SHARD = "instance_events-000000000001.json.gz"


def names_2019(tables, form):
    return {f"{table}-{i:012}.{form}.gz" for table, count in tables.items() for i in range(count)}


def names_2011(tables):
    return {f"{t}/part-{i:05}-of-{n:05}.csv.gz" for t, n in tables.items() for i in range(n)}


def objects(names):
    return {name: name.encode() for name in names}


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {name: found[name] for name in found.keys() - {"shards.json", ".fetch.lock"}}


def recorded(folder):
    return json.loads((folder / "shards.json").read_text())


@pytest.fixture
def server(mock):
    all_2019 = TABLES_2019 | {"instance_usage": 2, "machine_attributes": 1}
    parquet = names_2019(all_2019 | {"instance_events": 5}, "parquet")
    mock.buckets[A] = objects(names_2019(all_2019, "json") | parquet)
    mock.buckets[OLD] = objects(names_2011(TABLES_2011 | {"task_usage": 2}) | {"schema.csv"})
    mock.page_size = 2
    return mock


@pytest.fixture
def run(server, cli, tmp_path):
    base = ("fetch", "--out", tmp_path, "--endpoint", server.url)
    return lambda *args, **options: cli(*base, *args, **options)


def test_mock_checksum_is_the_standard_check_value():
    assert crc32c(b"123456789") == "4waSgw=="  # 0xE3069283


def test_default_is_the_event_tables_in_one_form_without_an_account(server, run, tmp_path):
    result = run("--cell", "a")
    assert (result.exit_code, result.stdout) == (0, f"{tmp_path / A}\n")
    expected = objects(names_2019(TABLES_2019, "json"))
    assert files_in(tmp_path / A) == expected
    assert f"To download: 6 files, {sum(map(len, expected.values()))}B" in result.stderr
    assert recorded(tmp_path / A) == {
        "format_version": 1,
        "origin": "real",
        "shards": {
            "instance_events": {"json": 3, "parquet": 5},
            "collection_events": {"json": 2, "parquet": 2},
            "machine_events": {"json": 1, "parquet": 1},
        },
    }
    assert not server.credentials
    assert os.environ["GCSFS_NO_TELEMETRY"] == "1"


def test_2011_keeps_its_folders(server, tmp_path):
    folder = fetch(2011, tmp_path, endpoint=server.url + "/")
    assert folder == tmp_path / OLD
    assert files_in(folder) == objects(names_2011(TABLES_2011))
    assert recorded(folder)["shards"] == {t: {"csv": n} for t, n in TABLES_2011.items()}


def test_either_years_names_in_any_case_and_the_record_merges(server, tmp_path):
    fetch("A", tmp_path, tables=["Task_Usage", "instance_usage"], endpoint=server.url)
    folder = fetch("a", tmp_path, tables="job_events", endpoint=server.url)
    assert set(recorded(folder)["shards"]) == {"instance_usage", "collection_events"}
    assert len(server.downloads) == 4
    folder = fetch("2011", tmp_path, tables=["instance_usage"], endpoint=server.url)
    assert set(files_in(folder)) == names_2011({"task_usage": 2})


def test_resuming_keeps_to_the_form_that_was_begun(server, tmp_path):
    folder = fetch("a", tmp_path, tables="instance_events", form="parquet", endpoint=server.url)
    (folder / "instance_events-000000000004.parquet.gz").unlink()
    fetch("a", tmp_path, tables="instance_events", endpoint=server.url)
    assert set(files_in(folder)) == names_2019({"instance_events": 5}, "parquet")


def test_the_real_names_of_cell_a(server, reference, tmp_path):
    listing = gzip.decompress(
        (reference / "data/borg2019/bucket-listing-cell-a.txt.gz").read_bytes()
    )
    server.buckets[A] = {url.split("/")[-1]: b"x" for url in listing.decode().split()}
    server.page_size = 1000
    folder = fetch("a", tmp_path, endpoint=server.url)
    assert recorded(folder)["shards"] == {
        "instance_events": {"json": 57, "parquet": 1718},
        "collection_events": {"json": 10, "parquet": 25},
        "machine_events": {"json": 1, "parquet": 1},
    }
    assert len(files_in(folder)) == 68
    assert server.pages == 4


def test_ingest_reads_the_folder_and_knows_of_a_partial_set(server, tmp_path):
    for number, name in enumerate(sorted(names_2019({"instance_events": 3}, "json"))):
        row = {"time": "700000000", "collection_id": "1", "instance_index": str(number)}
        server.buckets[A][name] = gzip.compress(json.dumps(row).encode() + b"\n")
    folder = fetch("a", tmp_path, tables="instance_events", endpoint=server.url)
    (folder / SHARD).unlink()
    table = cell_of(ingest(folder, tmp_path / "store")).tables["task_events"]
    assert (len(table.shards), table.shards_known) == (2, 3)


@pytest.mark.parametrize("fault", [429, 500, 502, 503, "cut", "flipped"])
def test_a_passing_fault_is_retried(server, tmp_path, fault):
    server.faults[SHARD] = [fault, fault]
    server.faults["list"] = [429, 503]
    folder = fetch("a", tmp_path, endpoint=server.url)
    assert files_in(folder) == objects(names_2019(TABLES_2019, "json"))
    assert server.downloads.count(SHARD) == 3


@pytest.mark.parametrize(
    ("fault", "tries", "cause"),
    [
        (404, 1, "404"),
        (403, 1, "Forbidden"),
        (503, 6, "503"),
        ("cut", 6, "payload"),
        ("flipped", 3, "CRC32C"),
    ],
)
def test_a_lasting_fault_leaves_only_whole_files(server, run, tmp_path, fault, tries, cause):
    server.faults[SHARD] = [fault] * tries
    result = run("--cell", "a")
    assert result.exit_code == 1
    assert SHARD in result.stderr and cause in result.stderr
    assert server.downloads.count(SHARD) == tries
    kept = files_in(tmp_path / A)
    assert SHARD not in kept and kept == objects(kept)
    assert recorded(tmp_path / A)["shards"]["instance_events"]["json"] == 3

    server.downloads.clear()
    assert run("--cell", "a").exit_code == 0
    # A request that the first run cancelled may reach the server late, and so count twice.
    assert set(server.downloads) == names_2019(TABLES_2019, "json") - kept.keys()


@pytest.mark.parametrize("damage", [b"", SHARD.upper().encode()])
def test_only_a_damaged_file_is_downloaded_again(server, tmp_path, damage):
    folder = fetch("a", tmp_path, endpoint=server.url)
    (folder / SHARD).write_bytes(damage)
    server.downloads.clear()
    fetch("a", tmp_path, endpoint=server.url)
    assert server.downloads == [SHARD]
    assert (folder / SHARD).read_bytes() == SHARD.encode()


def test_a_gzip_encoded_object_is_kept_as_stored(server, tmp_path):
    server.buckets[A][SHARD] = stored = gzip.compress(b"{}\n")
    server.metadata[SHARD] = {"contentEncoding": "gzip"}
    assert (fetch("a", tmp_path, endpoint=server.url) / SHARD).read_bytes() == stored


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_fetch_resumes_and_leaves_nothing_behind(server, tmp_path, stop):
    server.faults[SHARD] = ["stalled"]
    flags = ["--cell", "a", "--out", tmp_path, "--endpoint", server.url]
    command = [sys.executable, "-m", "trace_lib", "fetch", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while len(list(tmp_path.glob("*/*.gz"))) < 5 or not list(tmp_path.glob("*/.*.tmp")):
                assert process.poll() is None
                time.sleep(0.02)
            process.send_signal(stop)
            assert "Traceback" not in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert not (tmp_path / A / SHARD).exists()
    server.downloads.clear()
    assert files_in(fetch("a", tmp_path, endpoint=server.url)) == objects(
        names_2019(TABLES_2019, "json")
    )
    assert server.downloads == [SHARD]


@pytest.mark.parametrize(("answer", "goes"), [("n\n", False), ("", False), ("y\n", True)])
def test_a_large_download_asks_first(server, run, tmp_path, monkeypatch, answer, goes):
    monkeypatch.setattr("trace_lib.download.download.ASK_ABOVE_BYTES", 100)
    result = run("--cell", "a", input=answer)
    assert "Download 219B? [y/N]" in result.stderr
    assert (result.exit_code == 0) == bool(server.downloads) == (tmp_path / A).exists() == goes
    assert goes or "--yes" in result.stderr


def test_yes_does_not_ask(run, monkeypatch):
    monkeypatch.setattr("trace_lib.download.download.ASK_ABOVE_BYTES", 100)
    result = run("--cell", "a", "--yes")
    assert result.exit_code == 0 and "[y/N]" not in result.stderr


@pytest.mark.parametrize("yes", [False, True])
def test_too_little_disk_is_refused_before_any_download(server, tmp_path, yes):
    server.metadata[SHARD] = {"size": str(shutil.disk_usage(tmp_path).total + 2 * 10**9)}
    with pytest.raises(TraceLibError, match=r"needs .*B and the disk has .*B free"):
        fetch("a", tmp_path / "new" / "out", endpoint=server.url, yes=yes)
    assert not server.downloads


def test_a_disk_that_fills_up_is_not_retried(server, tmp_path, monkeypatch):
    def full(self, path):
        if path.suffix == ".tmp":
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(gcs.Remote, "is_at", full)
    with pytest.raises(TraceLibError, match="the disk is full"):
        fetch("a", tmp_path, tables="machine_events", endpoint=server.url)
    assert len(server.downloads) == 1 and not files_in(tmp_path / A)


def test_only_shard_names_become_paths(server, tmp_path):
    odd = [
        "../part-00000-of-00003.csv.gz",
        "task_events/../../../part-00000-of-00003.csv.gz",
        f"{tmp_path}/part-00000-of-00003.csv.gz",
        "task_events/..\\..\\part-00000-of-00003.csv.gz",
        "task_events/part-00000-of-00003.csv.gz/../../../x",
        "task_events/part-00000-of-00003.csv.gz\n",
        "task_events/",
    ]
    for number, name in enumerate(odd):
        server.buckets[OLD][f"task_events/{number}"] = server.buckets[OLD][name] = b"x"
        server.metadata[f"task_events/{number}"] = {"name": name}
    folder = fetch("2011", tmp_path / "deep" / "out", tables="task_events", endpoint=server.url)
    assert set(server.downloads) == set(files_in(folder)) == names_2011({"task_events": 3})
    assert all(folder in path.parents for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cell", "z"], "Unknown cell 'z'"),
        (["--cell", "a", "--table", "instance_event"], "Did you mean 'instance_events'?"),
        (["--cell", "2011", "--form", "parquet"], "Choose from: csv"),
        (["--cell", "a", "--endpoint", ""], "http://HOST:PORT"),
        (["--cell", "a", "--endpoint", "127.0.0.1"], "http://HOST:PORT"),
        (["--cell", "b"], "There is no bucket gs://clusterdata_2019_b"),
    ],
)
def test_bad_arguments_name_the_cause(run, tmp_path, flags, message):
    result = run(*flags)
    assert result.exit_code == 1 and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_bad_listings_name_the_cause(server, tmp_path):
    def message(**options):
        with pytest.raises(TraceLibError) as raised:
            fetch("a", tmp_path, endpoint=server.url, **options)
        return str(raised.value)

    server.faults["list"] = [503] * 50
    assert "Cannot list gs://clusterdata_2019_a" in message()
    server.faults.clear()
    server.buckets[A] = objects([SHARD])
    assert "no shards of collection_events" in message()
    assert "only as json" in message(form="parquet", tables="instance_events")
    server.metadata[SHARD] = {"crc32c": None}
    assert "without a CRC32C" in message()


@pytest.mark.parametrize("text", ["{", '{"format_version": 2, "shards": {}}'])
def test_a_record_that_cannot_be_read_is_not_overwritten(server, tmp_path, text):
    (tmp_path / A).mkdir()
    (tmp_path / A / "shards.json").write_text(text)
    with pytest.raises(InputError, match=r"shards\.json"):
        fetch("a", tmp_path, endpoint=server.url)
    assert (tmp_path / A / "shards.json").read_text() == text


def test_a_second_fetch_into_one_folder_is_refused(server, tmp_path):
    with FileLock(tmp_path / A / ".fetch.lock"), pytest.raises(TraceLibError, match="another"):
        fetch("a", tmp_path, endpoint=server.url)


def test_a_missing_extra_gives_its_install_command(server, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs.core", None)
    with pytest.raises(TraceLibError, match=r"pip install 'trace-lib\[fetch\]'"):
        fetch("a", tmp_path, endpoint=server.url)


@pytest.mark.parametrize("status", [400, 401, 403])
@pytest.mark.parametrize("request_for", ["list", SHARD])
def test_a_refusal_is_not_blamed_on_the_network(server, tmp_path, request_for, status):
    server.faults[request_for] = [status] * 20
    with pytest.raises(TraceLibError, match="answered, and refused") as refusal:
        fetch("a", tmp_path, endpoint=server.url)
    assert "network" not in str(refusal.value) and "Wait" not in str(refusal.value)
