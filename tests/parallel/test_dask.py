import os
import signal
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from tests.parallel.contract import CHECKS
from tests.parallel.sockets import listening_beyond_loopback, refusing_port
from tests.parallel.tables import all_tables, assert_equal_tables
from trace_lib import Engine, InputError, TraceLibError, ingest, map_reduce, write_sample
from trace_lib.parallel.unit import Work

distributed = pytest.importorskip("distributed", reason="needs the dask extra")


@pytest.fixture(scope="module")
def engine():
    engine = Engine("dask", workers=2)
    yield engine
    engine.close()


@pytest.fixture
def client(engine):
    """A user's client on the engine's cluster."""
    address = engine._started()._client.scheduler.address
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.mark.parametrize("check", CHECKS)
def test_contract(engine, client, tmp_path, check):
    check(engine, tmp_path)


def test_only_loopback_and_no_dashboard(client):
    assert not listening_beyond_loopback(psutil.Process())
    port = client.scheduler_info()["services"]["dashboard"]
    for page in ("status", "json/identity.json"):
        with pytest.raises(HTTPError, match="404"):
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{page}")


def test_a_users_client_is_used_and_left_open_and_clean(client):
    with Engine("dask", client=client):
        processes = map_reduce(lambda *_: os.getpid(), range(4), shared=bytes(10**6))
    assert set(processes) <= set(client.run(os.getpid).values())
    assert "trace_lib" not in str(client.run(lambda dask_worker: list(dask_worker.plugins)))


def test_an_address_with_workers_capped(client):
    with Engine("dask", address=client.scheduler.address, workers=1) as engine:
        assert map_reduce(abs, [-1, -2, -3]) == [1, 2, 3]
    timeline = engine.reports[0].timeline
    assert engine.reports[0].workers == 1
    assert (timeline["start_s"] >= timeline["end_s"].shift(fill_value=0)).all()


def test_a_wrong_or_closed_client(client):
    with pytest.raises(InputError, match=r"needs a distributed\.Client"):
        map_reduce(abs, [1], engine=Engine("dask", client="mine"))
    client.close()
    with pytest.raises(TraceLibError, match="client is closed"):
        map_reduce(abs, [1], engine=Engine("dask", client=client))


def test_an_unreachable_scheduler(monkeypatch):
    monkeypatch.setattr("trace_lib.parallel.clusters.CONNECT_SECONDS", 0.2)
    with refusing_port() as port, pytest.raises(TraceLibError, match=f"Cannot reach .*:{port}"):
        map_reduce(abs, [1], engine=Engine("dask", address=f"tcp://127.0.0.1:{port}"))


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs Linux's /proc")
def test_a_store_that_workers_cannot_see(engine, client, tmp_path, monkeypatch):
    # Like a node's own disk, this path means another folder to each worker.
    monkeypatch.chdir(tmp_path)
    store = "/proc/self/cwd/private-store"
    shards = write_sample(tmp_path / "shards", events=2000)[0]
    unseen = "private-store: a worker on .* cannot see this path"
    with pytest.raises(TraceLibError, match=unseen):
        ingest(shards, store, engine=engine)


def test_equal_tables_although_a_worker_is_killed_in_each_stage_of_ingest(
    client, seven_hours, local_tables, tmp_path
):
    class Killer(distributed.WorkerPlugin):
        """Kills a worker that has written a unit's files and has not yet said so."""

        def setup(self, worker):
            self.run_unit = run_unit = Work.run

            def run_and_die(job, unit):
                outcome = run_unit(job, unit)
                if job.function.__module__.startswith("trace_lib.store"):
                    try:
                        (tmp_path / f"killed-{job.function.__name__}").touch(exist_ok=False)
                    except FileExistsError:
                        return outcome
                    os.kill(os.getpid(), signal.SIGKILL)
                return outcome

            Work.run = run_and_die

        def teardown(self, worker):
            Work.run = self.run_unit

    before = set(client.run(os.getpid).values())
    client.register_plugin(Killer(), name="killer")
    try:
        tables = all_tables(seven_hours, tmp_path / "store", Engine("dask", client=client))
    finally:
        client.unregister_worker_plugin("killer")
    assert len(list(tmp_path.glob("killed-*"))) >= 2
    assert before != set(client.run(os.getpid).values())
    assert_equal_tables(tables, local_tables)
