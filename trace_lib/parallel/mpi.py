"""MPI through mpi4py.futures: rank 0 runs the program, and the other ranks run its units."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trace_lib.errors import TraceLibError
from trace_lib.parallel.adapter import Adapter, Futures
from trace_lib.parallel.packing import PackedWork, Source, delivered, read_delivered

# A delivery needs every rank, and replaces the one before.
_one_delivery = threading.RLock()


class MpiAdapter(Adapter):
    def __init__(self, workers: int | None = None) -> None:
        self._pool = join_ranks()
        self.workers = min(workers or self._pool.num_workers, self._pool.num_workers)
        self.window = self.workers  # a unit that a rank has taken cannot be called back

    def submit(self, work: PackedWork, unit: bytes) -> Any:
        return self._pool.submit(work.run, unit)

    @contextmanager
    def send_ahead(self, key: str, content: bytes) -> Iterator[Source]:
        with _one_delivery:
            ranks = range(self._pool.num_workers)
            for sent in [self._pool.submit(_deliver, key, content) for _ in ranks]:
                sent.result()
            yield functools.partial(read_delivered, key)

    def stop(self, work: PackedWork, futures: Futures) -> None:
        for future in futures:
            future.cancel()

    def close(self) -> None:
        """The ranks belong to mpiexec, and serve until the program ends."""


@functools.cache
def join_ranks() -> Any:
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


def _deliver(key: str, content: bytes) -> None:
    from mpi4py.futures import get_comm_workers

    delivered.clear()
    delivered[key] = content
    get_comm_workers().Barrier()  # so that no rank takes two copies and leaves another with none
