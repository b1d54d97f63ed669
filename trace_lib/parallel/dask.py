"""Dask: a user's client, a scheduler's address, or a cluster on this machine."""

import itertools
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import dask
from distributed import Client, LocalCluster, WorkerPlugin

from trace_lib.display import say
from trace_lib.errors import InputError, TraceLibError
from trace_lib.parallel.adapter import Adapter, Futures, Outcomes, Units
from trace_lib.parallel.packing import PackedWork, Source, delivered, read_delivered
from trace_lib.parallel.resources import cores
from trace_lib.parallel.unit import Work

CONNECT_SECONDS = 10.0

_LOCAL_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.daemon": False,  # a sweep's units start processes
}


class DaskAdapter(Adapter):
    def __init__(self, address: str = "", workers: int | None = None, client: Any = None) -> None:
        if client is not None and not isinstance(client, Client):
            raise InputError(f"The dask engine needs a distributed.Client, not {client!r}.")
        self.window = workers if workers and (address or client is not None) else sys.maxsize
        with ExitStack() as started:
            if client is None:
                where = address or started.enter_context(_local_cluster(workers or cores()))
                client = _connect(where)
                started.callback(client.close)
            self._client = client
            self._started = started.pop_all()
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
    def send_ahead(self, key: str, content: bytes) -> Iterator[Source]:
        self._client.register_plugin(_Delivery(key, content), name=key)
        try:
            yield partial(read_delivered, key)
        finally:
            if self._client.status == "running":
                with suppress(OSError):  # a worker that has just died holds nothing
                    self._client.unregister_worker_plugin(key)

    def stop(self, work: PackedWork, futures: Futures) -> None:
        if self._client.status == "running":
            self._client.cancel(futures)

    def close(self) -> None:
        self._started.close()

    def _count_threads(self) -> int:
        if self._client.status != "running":
            raise TraceLibError("The Dask client is closed or has lost its scheduler.")
        return min(self.window, int(sum(self._client.nthreads().values())))


class _Delivery(WorkerPlugin):  # type: ignore[misc]
    """Large work. Unlike scattered data, it reaches late workers and outlives dead ones."""

    def __init__(self, key: str, content: bytes) -> None:
        self.key, self.content = key, content

    def setup(self, worker: Any) -> None:
        delivered[self.key] = self.content

    def teardown(self, worker: Any) -> None:
        delivered.pop(self.key, None)


def _local_cluster(workers: int) -> Any:
    try:
        with dask.config.set(_LOCAL_SETTINGS):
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


def _connect(where: Any) -> Any:
    try:
        return Client(where, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TraceLibError(
            f"Cannot reach a Dask scheduler at {where}: {error}. "
            "Check that it is running, and that the address is like tcp://HOST:8786."
        ) from error
