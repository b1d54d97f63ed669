"""Workers on Dask, MPI and Spark. Each is an extra, and is imported once it is chosen."""

import functools
import itertools
import logging
import os
import socket
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from trace_lib.display import say
from trace_lib.errors import InputError, TraceLibError
from trace_lib.parallel.resources import cores
from trace_lib.parallel.unit import Work
from trace_lib.parallel.workers import Futures, Workers

CONNECT_SECONDS = 10.0
_DASK_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.daemon": False,  # a sweep's units start processes
}
_SPARK_OWNER = "spark.trace_lib.owner"
# Spark's executors may join during a run, so a cluster is offered more units than it has cores.
_LEAST_OFFERED = 256

_delivered = [b""]  # on an MPI rank: the large work that was last sent ahead
# A delivery under MPI needs every rank, and replaces the one before.
_one_delivery = threading.RLock()


class DaskWorkers(Workers):
    """A user's client, a scheduler's address, or a cluster on this machine."""

    def __init__(self, workers: int | None = None, address: str = "", client: Any = None) -> None:
        from distributed import Client

        if client is not None and not isinstance(client, Client):
            raise InputError(f"The dask engine needs a distributed.Client, not {client!r}.")
        self._window = workers if workers and (address or client is not None) else sys.maxsize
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

    def count(self) -> int:
        return max(1, min(self._window, self._threads()))

    def window(self) -> int:
        if not self._threads():
            say(f"The Dask scheduler at {self._client.scheduler.address} has no workers. Waiting.")
        return self._window

    def submit(self, work: Work, run: Callable[..., bytes], unit: bytes, fetch: Any) -> Any:
        key = (f"trace_lib-{work.key}", rank := next(self._ranks))
        return self._client.submit(run, unit, fetch, key=key, priority=-rank)

    @contextmanager
    def send_ahead(self, content: bytes) -> Iterator[Any]:
        """As a plugin which, unlike scattered data, reaches late workers and outlives dead ones."""
        from distributed import WorkerPlugin, get_worker

        plugin, name = WorkerPlugin(), f"trace_lib-{uuid.uuid4().hex}"
        plugin.content = content
        self._client.register_plugin(plugin, name=name)
        try:
            yield lambda: get_worker().plugins[name].content
        finally:
            if self._client.status == "running":
                with suppress(OSError):  # a worker that has just died holds nothing
                    self._client.unregister_worker_plugin(name)

    def stop(self, work: Work, futures: Futures) -> None:
        if self._client.status == "running":
            self._client.cancel(futures)

    def close(self) -> None:
        self._started.close()

    def _threads(self) -> int:
        if self._client.status != "running":
            raise TraceLibError("The Dask client is closed or has lost its scheduler.")
        return int(sum(self._client.nthreads().values()))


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


class MpiWorkers(Workers):
    """Rank 0 runs the program. The others run its units, for as long as mpiexec keeps them."""

    def __init__(self, workers: int | None = None) -> None:
        self._pool = _join_ranks()
        self.limit = min(workers or sys.maxsize, self._pool.num_workers)

    def window(self) -> int:
        return self.count()  # a unit that a rank has taken cannot be called back

    def submit(self, work: Work, run: Callable[..., bytes], unit: bytes, fetch: Any) -> Any:
        return self._pool.submit(run, unit, fetch)

    @contextmanager
    def send_ahead(self, content: bytes) -> Iterator[Any]:
        with _one_delivery:
            list(self._pool.map(_deliver_to_rank, [content] * self._pool.num_workers))
            yield _read_delivered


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


def _deliver_to_rank(content: bytes) -> None:
    from mpi4py.futures import get_comm_workers

    _delivered[0] = content
    get_comm_workers().Barrier()  # so that no rank takes two copies and leaves another with none


def _read_delivered() -> bytes:
    return _delivered[0]


class SparkWorkers(Workers):
    """Spark as a plain mapper. Each unit is a job of one task, and returns as soon as it ends."""

    def __init__(self, workers: int | None = None, address: str = "", client: Any = None) -> None:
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
        self.limit = workers

    def count(self) -> int:
        return min(self.limit or sys.maxsize, int(self._context.defaultParallelism))

    def window(self) -> int:
        least = 0 if self._context.master.startswith("local") else _LEAST_OFFERED
        return self.limit or max(2 * self.count(), least)

    def submit(self, work: Work, run: Callable[..., bytes], unit: bytes, fetch: Any) -> Any:
        def collect() -> Any:
            self._context.setJobGroup(work.key, "trace-lib", interruptOnCancel=True)
            return self._context.parallelize([unit], 1).map(lambda u: run(u, fetch)).collect()[0]

        return self._threads.submit(collect)

    @contextmanager
    def send_ahead(self, content: bytes) -> Iterator[Any]:
        broadcast = self._context.broadcast(content)
        try:
            yield lambda: broadcast.value
        finally:
            broadcast.destroy()

    def stop(self, work: Work, futures: Futures) -> None:
        while wait(futures, 0.02).not_done:  # a thread may not have started its job yet
            self._context.cancelJobGroup(work.key)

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
    if master and master.startswith("local"):
        # Without this the JVM looks up an outside address for itself, and warns.
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        settings["spark.driver.host"] = settings["spark.driver.bindAddress"] = "127.0.0.1"
        settings["spark.executorEnv.PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    elif master and master.startswith("spark://"):
        _check_reachable(master)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        return SparkContext.getOrCreate(SparkConf().setAll(list(settings.items())))
    except Exception as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise TraceLibError(
            f"Spark did not start on {master or 'its master'}: {cause} "
            "Check the address, and that Java 17 or later is installed."
        ) from error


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
