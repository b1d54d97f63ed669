"""Two writers, where one cannot see that the other lives, or that it has died."""

import os
import threading
import time

import pytest

import trace_lib as tl
from tests.shards import history, write_2019
from trace_lib.store import opening
from trace_lib.store.manifest import MANIFEST_NAME
from trace_lib.store.opening import read_manifest

ONE = tl.Engine(workers=1)


def shards_of(folder):
    events = [event for job in range(6) for event in history("SUBMIT@0 FINISH@1", job=job)]
    return write_2019(folder, task_events=events, shards=2)


def finished_tasks(store):
    return tl.borg.slowdown(store).groupby("cell").finished.sum().to_dict()


def test_a_writer_taken_for_dead_at_any_step_destroys_nothing(tmp_path, monkeypatch):
    first, second = shards_of(tmp_path / "first"), shards_of(tmp_path / "second")
    monkeypatch.setattr(opening, "SILENCE_S", -1)
    fsync, losses = os.fsync, 0
    for step in range(1, 100):
        store, steps = tmp_path / f"store{step}", iter(range(-step, 1000))

        def intrude(file, store=store, steps=steps):
            if next(steps) == 0:
                tl.ingest(second, store, buckets=2, engine=ONE)
            fsync(file)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", intrude)
            try:
                tl.ingest(first, store, buckets=2, engine=ONE)
            except tl.TraceLibError as error:
                assert "took over" in str(error)
                losses += 1
        if "second" not in read_manifest(store).cells:
            break
        assert tl.verify(store).empty
        assert finished_tasks(tl.ingest(first, store)) == {"first": 6, "second": 6}
    assert losses >= 2


def test_a_writer_on_another_host_is_waited_for_by_name_until_it_falls_silent(tmp_path, capsys):
    other = tmp_path / "store/.writer-0a-1@node17"
    other.mkdir(parents=True)
    arguments = (shards_of(tmp_path / "x"), tmp_path / "store")
    waiting = threading.Thread(target=tl.ingest, args=arguments)
    waiting.start()
    said = ""
    while str(other) not in said and waiting.is_alive():
        time.sleep(0.01)
        said += capsys.readouterr().err
    assert not (tmp_path / "store" / MANIFEST_NAME).exists()
    os.utime(other, (0, time.time() - opening.SILENCE_S - 1))
    waiting.join()
    assert str(other) in said and not other.exists()
    assert finished_tasks(tmp_path / "store") == {"x": 6}


def test_a_living_writer_keeps_its_lease_fresh(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "HEARTBEAT_S", 0.01)
    with opening.holding_lease(tmp_path):
        (folder,) = tmp_path.iterdir()
        os.utime(folder, (0, 0))
        for _ in range(1000):
            if folder.stat().st_mtime:
                break
            time.sleep(0.01)
        else:
            pytest.fail("no heartbeat")
    assert not list(tmp_path.iterdir())
