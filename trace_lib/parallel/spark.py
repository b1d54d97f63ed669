"""Spark as a plain mapper. Each unit is a job of one task, so its result returns when it ends."""

import os
import socket
import sys
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from pyspark import SparkConf, SparkContext

from trace_lib.errors import InputError, TraceLibError
from trace_lib.parallel.adapter import Adapter, Futures, keep_interrupting
from trace_lib.parallel.packing import PackedWork, Source
from trace_lib.parallel.resources import cores

CONNECT_SECONDS = 10.0
_OWNER = "spark.trace_lib.owner"
# Executors may join during a run, so a cluster is offered more units than it has cores.
_LEAST_OFFERED = 256


class SparkAdapter(Adapter):
    def __init__(self, address: str = "", workers: int | None = None, client: Any = None) -> None:
        # A process can have only one context, so one that is running is used, and left running.
        owner = uuid.uuid4().hex
        self._context = _start(address, workers, owner) if client is None else _context_of(client)
        self._owned = self._context.getConf().get(_OWNER) == owner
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
    def send_ahead(self, key: str, content: bytes) -> Iterator[Source]:
        broadcast = self._context.broadcast(content)
        try:
            yield lambda: broadcast.value
        finally:
            broadcast.destroy()

    def stop(self, work: PackedWork, futures: Futures) -> None:
        keep_interrupting(futures, lambda: self._context.cancelJobGroup(work.key))

    def close(self) -> None:
        self._threads.shutdown()
        if self._owned:
            self._context.stop()


def _context_of(session: Any) -> Any:
    try:
        return session if isinstance(session, SparkContext) else session.sparkContext
    except Exception as error:
        raise InputError(
            f"The spark engine needs a SparkSession with a SparkContext, not {session!r}. "
            "Spark Connect has none."
        ) from error


def _start(address: str, workers: int | None, owner: str) -> Any:
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ  # by spark-submit, which names the master
    master = address or (None if submitted else f"local[{workers or cores()}]")
    settings = {
        _OWNER: owner,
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
    raise TraceLibError(
        f"Cannot reach a Spark master at {master}: {cause}. "
        "Check that it is running, and that the address is like spark://HOST:7077."
    )
