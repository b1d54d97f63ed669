import operator
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress

import duckdb
import psutil
import pytest

from tests.parallel.contract import CHECKS
from trace_lib import Engine, InputError, TraceLibError, map_reduce
from trace_lib.parallel import interruptible


@pytest.fixture(scope="module")
def engine():
    engine = Engine(workers=2)
    yield engine
    engine.close()


def where(_):
    return os.getpid(), threading.get_ident()


@pytest.mark.parametrize("check", CHECKS)
def test_contract(engine, tmp_path, check):
    check(engine, tmp_path)


@pytest.mark.parametrize(("workers", "units"), [(1, "abc"), (2, "a")])
def test_one_worker_or_one_unit_runs_in_the_caller(workers, units):
    engine = Engine(workers=workers)
    assert set(map_reduce(where, units, engine=engine)) == {where(None)}
    assert engine.reports[0].workers == 1


def test_work_that_releases_the_gil_runs_on_threads(engine):
    together = threading.Barrier(2, timeout=60)

    def meet(unit):
        together.wait()
        assert set(map_reduce(where, "ab", engine=engine, releases_gil=True)) == {where(None)}
        return where(unit)

    places = map_reduce(meet, "ab", engine=engine, releases_gil=True)
    assert {process for process, _ in places} == {os.getpid()} and len(set(places)) == 2


def test_workers_stay_between_calls_until_closed():
    with Engine(workers=2):
        processes = {pid for _ in range(20) for pid in map_reduce(lambda _: os.getpid(), "ab")}
    assert len(processes) <= 2 and os.getpid() not in processes
    assert not any(map(psutil.pid_exists, processes))


def test_workers_follow_the_callers_folder(engine, tmp_path, monkeypatch):
    map_reduce(abs, [1, 2], engine=engine)
    monkeypatch.chdir(tmp_path)
    assert map_reduce(os.path.abspath, "ab", engine=engine) == [f"{tmp_path}/a", f"{tmp_path}/b"]


def test_combined_results_are_not_held(engine):
    class Result:
        pass

    alive, counts = weakref.WeakSet(), []
    turns = [threading.Event() for _ in range(101)]
    turns[0].set()

    def make(unit):
        assert turns[unit].wait(60)
        alive.add(result := Result())
        return result

    def note(unit, _):
        counts.append(len(alive))
        turns[unit + 1].set()

    map_reduce(make, range(100), lambda a, _: a, engine=engine, on_result=note, releases_gil=True)
    assert max(counts) < 5


def test_no_units(engine):
    assert map_reduce(abs, [], engine=engine) == []
    with pytest.raises(InputError, match="nothing to combine"):
        map_reduce(abs, [], operator.add, engine=engine)


def test_what_cannot_be_sent_is_named(engine):
    lock = threading.Lock()
    with pytest.raises(InputError, match="shared data cannot be sent"):
        map_reduce(max, "ab", shared=lock, engine=engine)
    with pytest.raises(TraceLibError, match=r"Unit <unlocked .* failed: TypeError: cannot pickle"):
        map_reduce(id, [lock, lock], engine=engine)
    with pytest.raises(TraceLibError, match="Unit b failed: TypeError: cannot pickle"):
        map_reduce(lambda unit: unit == "b" and threading.Lock(), "ab", engine=engine)


def test_a_missing_path_is_refused_before_any_unit(engine, tmp_path):
    with pytest.raises(InputError, match="gone: no such file"):
        map_reduce(abs, [1, 2], engine=engine, needs=[tmp_path / "gone"])


def test_exiting_or_dying_is_an_error_and_the_engine_recovers(engine):
    with pytest.raises(TraceLibError, match="Unit 0 failed: SystemExit: 0"):
        map_reduce(sys.exit, [0, 0], engine=engine)
    with pytest.raises(TraceLibError, match="a worker died"):
        map_reduce(os._exit, [1, 1], engine=engine)
    assert map_reduce(abs, [-1, -2], engine=engine) == [1, 2]


def test_an_error_interrupts_a_query_on_another_thread(engine):
    began, ended = threading.Event(), threading.Event()

    def work(unit):
        if unit == "bad":
            began.wait(60)
            raise InputError("bad.csv: no header")
        with duckdb.connect() as connection, interruptible(connection.interrupt):
            began.set()
            with pytest.raises(duckdb.InterruptException):
                connection.execute("select sum(hash(range)) from range(100_000_000_000)")
            ended.set()

    with pytest.raises(InputError, match="no header"):
        map_reduce(work, ["endless", "bad"], engine=engine, releases_gil=True)
    assert ended.wait(60)


SLEEPERS = """
import os, pathlib, time
from trace_lib import Engine, map_reduce
def sleep(_):
    pathlib.Path(str(os.getpid())).touch()
    time.sleep(3600)
try:
    map_reduce(sleep, range(9), engine=Engine(workers=2))
except KeyboardInterrupt:
    print("stopped")
"""


@pytest.mark.parametrize("ctrl_c", [True, False])
def test_ctrl_c_or_a_kill_leaves_no_worker(tmp_path, ctrl_c):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", SLEEPERS]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as process:
        try:
            while len(list(tmp_path.iterdir())) < 2:
                assert process.poll() is None
                time.sleep(0.02)
            if ctrl_c:
                os.killpg(process.pid, signal.SIGINT)
            else:
                process.kill()
            # The workers hold these pipes, so the pipes end only when the workers do.
            output = process.communicate(timeout=60)
            assert output[0] == ("stopped\n" if ctrl_c else ""), output
            # Not empty: as it exits, loky may warn of a semaphore that is already gone.
            assert "KeyboardInterrupt" not in output[1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
