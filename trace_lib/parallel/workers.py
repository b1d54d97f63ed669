"""What every engine's workers offer, and this machine's: threads, and loky's processes."""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from trace_lib.errors import InputError
from trace_lib.parallel.resources import cores, most_threads
from trace_lib.parallel.unit import Work, pack, run_packed

Submit = Callable[[Any], Future[Any]]
Futures = list[Future[Any]]
# Smaller work travels with each unit, which is quicker than a round of messages to all workers.
_LARGE_BYTES = 64 * 1024
_IDLE_SECONDS = 300
_GRACE_SECONDS = 2.0
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Workers:
    """An executor's `submit`, and what `concurrent.futures` leaves open."""

    def __init__(self, workers: int | None = None) -> None:
        self.limit = workers

    def count(self) -> int:
        """How many units can run at once."""
        return self.limit or cores()

    def window(self) -> int:
        """How many units to keep submitted."""
        return 4 * self.count()

    def submit(self, work: Work, run: Callable[..., bytes], unit: bytes, fetch: Any) -> Any:
        """Have a worker call `run(unit, fetch)`, and return its future."""
        raise NotImplementedError

    def send_ahead(self, content: bytes) -> AbstractContextManager[Any]:
        """Put large work within every worker's reach. Gives what they call to fetch it."""
        raise NotImplementedError

    def stop(self, work: Work, futures: Futures) -> None:
        """Cancel these units and, where the engine can, end those that have started."""
        for future in futures:
            future.cancel()

    def close(self) -> None:
        """Stop the workers that were started here."""

    @contextmanager
    def running(self, work: Work) -> Iterator[Submit]:
        """Give the function that submits one of this work's units."""
        try:
            content = pack(work)
        except Exception as error:
            raise InputError(
                f"The function or its shared data cannot be sent to workers: {error}. "
                "Open files and connections inside the function."
            ) from error
        whole = nullcontext(partial(bytes, content))
        with self.send_ahead(content) if len(content) > _LARGE_BYTES else whole as fetch:
            run = partial(run_packed, work.key, os.getpid())
            yield lambda unit: self.submit(work, run, pack(unit), fetch)


class Threads(Workers):
    """For work that releases the GIL. Nothing is packed."""

    @contextmanager
    def running(self, work: Work) -> Iterator[Submit]:
        threads = ThreadPoolExecutor(min(self.count(), most_threads()), "trace-lib")
        try:
            yield lambda unit: threads.submit(work.run, unit)
        finally:
            threads.shutdown(wait=False)

    def stop(self, work: Work, futures: Futures) -> None:
        running = [future for future in futures if not future.cancel()]

        def keep_interrupting() -> None:  # a unit may be between two interruptible calls
            while wait(running, 0.02).not_done:
                for interrupt in list(work.interrupts):
                    with suppress(Exception):  # the unit may have just closed what this interrupts
                        interrupt()

        threading.Thread(target=keep_interrupting, daemon=True).start()
        wait(running, _GRACE_SECONDS)


class Processes(Workers):
    _pool: Any = None

    def submit(self, work: Work, run: Callable[..., bytes], unit: bytes, fetch: Any) -> Any:
        if self._pool is None:
            from loky import ProcessPoolExecutor

            share = str(max(1, cores() // self.count()))
            limits = {name: os.environ.get(name, share) for name in _THREAD_LIMITS}
            start = {"initializer": partial(_follow, os.getpid()), "env": limits}
            self._pool = ProcessPoolExecutor(self.count(), timeout=_IDLE_SECONDS, **start)
        return self._pool.submit(_call_in, Path.cwd(), partial(run, unit, fetch))

    @contextmanager
    def send_ahead(self, content: bytes) -> Iterator[Any]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "work").write_bytes(content)
            yield Path(folder, "work").read_bytes

    def stop(self, work: Work, futures: Futures) -> None:
        self.close(kill=True)

    def close(self, *, kill: bool = False) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown(kill_workers=kill)


def _call_in(folder: Path, run: Callable[[], bytes]) -> bytes:
    """Run a unit in the caller's folder, which may have changed since the worker started."""
    os.chdir(folder)
    return run()


def _follow(caller: int) -> None:
    """Leave Ctrl-C to the caller, and end this worker if the caller is killed."""

    def watch() -> None:
        while os.getppid() == caller:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
