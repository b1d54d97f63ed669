"""Workers on Dask, MPI and Spark. Each is an extra, and is imported once it is chosen."""

import functools
import itertools
import logging
import os
import socket
import sys
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from trace_lib.display import say
from trace_lib.errors import InputError, TraceLibError
from trace_lib.parallel.adapter import Adapter, Delivery, Futures, Outcomes, PackedWork, Units
from trace_lib.parallel.resources import cores
from trace_lib.parallel.unit import Work

CONNECT_SECONDS = 10.0
_DASK_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.daemon": False,  # a sweep's units start processes
}
_SPARK_OWNER = "spark.trace_lib.owner"
# Spark's executors may join during a run, so a cluster is offered more units than it has cores.
_LEAST_OFFERED = 256

# On a worker: the large work that was sent ahead, by its key.
delivered: dict[str, bytes] = {}
# A delivery under MPI needs every rank, and replaces the one before.
_one_delivery = threading.RLock()


def _delivered() -> dict[str, bytes]:
    """For a function that is sent by value, which would take a copy of `delivered` with it."""
    return delivered


def _read_delivered(key: str) -> bytes:
    return delivered[key]


class DaskAdapter(Adapter):
    """A user's client, a scheduler's address, or a cluster on this machine."""

    def __init__(self, address: str = "", workers: int | None = None, client: Any = None) -> None:
        from distributed import Client

        if client is not None and not isinstance(client, Client):
            raise InputError(f"The dask engine needs a distributed.Client, not {client!r}.")
        self.window = workers if workers and (address or client is not None) else sys.maxsize
        with ExitStack() as started:
            if client is None:
                where = address or started.enter_context(_start_dask(workers or cores()))
                try:
                    client = Client(where, timeout=CONNECT_SECONDS, set_as_default=False)
                except (OSError, ValueError) as error:
                    raise _unreachable("Dask scheduler", where, error, "tcp://HOST:8786") from error
                started.callback(client.close)
            self._client, self._started = client, started.pop_all()
        self._ranks = itertools.count()
        self.workers = max(1, self._count_threads())

    def run(self, work: Work, units: Units) -> Outcomes:
        if not (threads := self._count_threads()):
            say(f"The Dask scheduler at {self._client.scheduler.address} has no workers. Waiting.")
        yield from super().run(work, units)
        self.workers = max(1, threads, self._count_threads())  # some may have joined or died

    def submit(self, work: PackedWork, unit: bytes) -> Any:
        rank = next(self._ranks)
        key = (f"trace_lib-{work.key}", rank)
        return self._client.submit(work.run, unit, key=key, priority=-rank)

    @contextmanager
    def send_ahead(self, key: str, content: bytes) -> Iterator[Delivery]:
        from distributed import WorkerPlugin

        class Plugin(WorkerPlugin):  # type: ignore[misc]
            """Unlike scattered data, it reaches late workers and outlives dead ones."""

            def setup(self, worker: Any) -> None:
                _delivered()[key] = content

            def teardown(self, worker: Any) -> None:
                _delivered().pop(key, None)

        self._client.register_plugin(Plugin(), name=key)
        try:
            yield functools.partial(_read_delivered, key)
        finally:
            if self._client.status == "running":
                with suppress(OSError):  # a worker that has just died holds nothing
                    self._client.unregister_worker_plugin(key)

    def stop(self, key: str, futures: Futures) -> None:
        if self._client.status == "running":
            self._client.cancel(futures)

    def close(self) -> None:
        self._started.close()

    def _count_threads(self) -> int:
        if self._client.status != "running":
            raise TraceLibError("The Dask client is closed or has lost its scheduler.")
        return min(self.window, int(sum(self._client.nthreads().values())))


def _start_dask(workers: int) -> Any:
    import dask
    from distributed import LocalCluster

    try:
        with dask.config.set(_DASK_SETTINGS):
            return LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                # The scheduler opens an HTTP port even with no dashboard: keep it off 8787.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                memory_limit=0,  # Dask cannot spill a unit's memory, and would pause the worker
                silence_logs=logging.CRITICAL,
            )
    except RuntimeError as error:
        raise TraceLibError(
            f"Dask did not start: {error} Its workers import your script, "
            'so put the script\'s work under `if __name__ == "__main__":`.'
        ) from error


class MpiAdapter(Adapter):
    """Rank 0 runs the program. The others run its units, for as long as mpiexec keeps them."""

    def __init__(self, workers: int | None = None) -> None:
        self._pool = _join_ranks()
        self.workers = min(workers or self._pool.num_workers, self._pool.num_workers)
        self.window = self.workers  # a unit that a rank has taken cannot be called back

    def submit(self, work: PackedWork, unit: bytes) -> Any:
        return self._pool.submit(work.run, unit)

    @contextmanager
    def send_ahead(self, key: str, content: bytes) -> Iterator[Delivery]:
        with _one_delivery:
            ranks = range(self._pool.num_workers)
            for sent in [self._pool.submit(_deliver_to_rank, key, content) for _ in ranks]:
                sent.result()
            yield functools.partial(_read_delivered, key)


@functools.cache
def _join_ranks() -> Any:
    """On rank 0, the pool of the other ranks. Those work in here, then exit."""
    try:
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor
    except (ImportError, RuntimeError) as error:
        raise TraceLibError(
            "mpi4py found no MPI library. Load your cluster's MPI module, or: pip install mpich"
        ) from error

    if MPI.COMM_WORLD.Get_size() < 2:
        raise TraceLibError(
            "The mpi engine needs two ranks or more, as rank 0 only hands out work. "
            "Start the program under mpiexec: mpiexec -n 3 trace-lib ... --engine mpi"
        )
    try:
        # mpi4py shuts the pool down at exit. Functions arrive by value, so need no __main__.
        pool = MPICommExecutor(main=False).__enter__()
    except KeyboardInterrupt:
        MPI.COMM_WORLD.Abort(130)  # a rank that just left would keep the others waiting
        raise
    if pool is None:
        raise SystemExit(0)
    return pool


def _deliver_to_rank(key: str, content: bytes) -> None:
    from mpi4py.futures import get_comm_workers

    delivered.clear()
    delivered[key] = content
    get_comm_workers().Barrier()  # so that no rank takes two copies and leaves another with none


class SparkAdapter(Adapter):
    """Spark as a plain mapper. Each unit is a job of one task, and returns as soon as it ends."""

    def __init__(self, address: str = "", workers: int | None = None, client: Any = None) -> None:
        from pyspark import SparkContext

        # A process can have only one context, so one that is running is used, and left running.
        owner = uuid.uuid4().hex
        client = _start_spark(address, workers, owner) if client is None else client
        try:
            self._context = client if isinstance(client, SparkContext) else client.sparkContext
        except Exception as error:
            raise InputError(
                f"The spark engine needs a SparkSession with a SparkContext, not {client!r}. "
                "Spark Connect has none."
            ) from error
        self._owned = self._context.getConf().get(_SPARK_OWNER) == owner
        if address and (running := self._context.master) != address:
            raise InputError(f"Spark already runs on {running}. Stop it to use {address}.")
        # A thread waits for each unit. They start on demand, so the window limits their number.
        self._threads = ThreadPoolExecutor(sys.maxsize, thread_name_prefix="trace-lib-spark")
        self._limit = workers

    @property
    def workers(self) -> int:  # type: ignore[override]
        available = int(self._context.defaultParallelism)
        return min(self._limit or available, available)

    @property
    def window(self) -> int:  # type: ignore[override]
        least = 0 if self._context.master.startswith("local") else _LEAST_OFFERED
        return self._limit or max(2 * self.workers, least)

    def submit(self, work: PackedWork, unit: bytes) -> Any:
        def collect() -> Any:
            self._context.setJobGroup(work.key, "trace-lib", interruptOnCancel=True)
            return self._context.parallelize([unit], 1).map(work.run).collect()[0]

        return self._threads.submit(collect)

    @contextmanager
    def send_ahead(self, key: str, content: bytes) -> Iterator[Delivery]:
        broadcast = self._context.broadcast(content)
        try:
            yield lambda: broadcast.value
        finally:
            broadcast.destroy()

    def stop(self, key: str, futures: Futures) -> None:
        while wait(futures, 0.02).not_done:  # a thread may not have started its job yet
            self._context.cancelJobGroup(key)

    def close(self) -> None:
        self._threads.shutdown()
        if self._owned:
            self._context.stop()


def _start_spark(address: str, workers: int | None, owner: str) -> Any:
    from pyspark import SparkConf, SparkContext

    submitted = "PYSPARK_GATEWAY_PORT" in os.environ  # by spark-submit, which names the master
    master = address or (None if submitted else f"local[{workers or cores()}]")
    settings = {
        _SPARK_OWNER: owner,
        "spark.app.name": "trace-lib",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    if master:
        settings["spark.master"] = master
    is_local = bool(master and master.startswith("local"))
    if is_local:
        settings["spark.driver.host"] = settings["spark.driver.bindAddress"] = "127.0.0.1"
        settings["spark.executorEnv.PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    elif master and master.startswith("spark://"):
        _check_reachable(master)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # Without this the JVM looks up an outside address for itself, and warns.
    pinned = is_local and "SPARK_LOCAL_IP" not in os.environ
    if pinned:
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    try:
        return SparkContext.getOrCreate(SparkConf().setAll(list(settings.items())))
    except Exception as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise TraceLibError(
            f"Spark did not start on {master or 'its master'}: {cause} "
            "Check the address, and that Java 17 or later is installed."
        ) from error
    finally:
        if pinned:
            del os.environ["SPARK_LOCAL_IP"]


def _check_reachable(master: str) -> None:
    """Spark itself retries a missing master for a minute, then fails with a Java trace."""
    for place in master.removeprefix("spark://").split(","):
        try:
            parts = urlsplit(f"//{place}")
            socket.create_connection((parts.hostname, parts.port or 0), CONNECT_SECONDS).close()
        except (OSError, ValueError) as error:
            cause = error
        else:
            return
    raise _unreachable("Spark master", master, cause, "spark://HOST:7077")


def _unreachable(what: str, address: str, cause: Exception, example: str) -> TraceLibError:
    return TraceLibError(
        f"Cannot reach a {what} at {address}: {cause}. Check that it is running, and that the "
        f"address is like {example}."
    )
