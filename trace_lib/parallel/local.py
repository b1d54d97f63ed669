"""This machine's cores: threads for work that releases the GIL, else loky's processes."""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from trace_lib.parallel import adapter
from trace_lib.parallel.adapter import Adapter, Delivery, Futures, Outcomes, PackedWork, Units
from trace_lib.parallel.resources import cores, most_threads
from trace_lib.parallel.unit import Work, run_unit

_SUBMITTED_PER_WORKER = 4
_IDLE_SECONDS = 300
_GRACE_SECONDS = 2.0
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class LocalAdapter(Adapter):
    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or cores()
        self.window = _SUBMITTED_PER_WORKER * self.workers
        self._processes: Any = None

    def submit(self, work: PackedWork, unit: bytes) -> Any:
        return self._processes.submit(_run_in, Path.cwd(), work, unit)

    @contextmanager
    def send_ahead(self, key: str, content: bytes) -> Iterator[Delivery]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, key).write_bytes(content)
            yield Path(folder, key).read_bytes

    def stop(self, key: str, futures: Futures) -> None:
        self.close(kill=True)

    def close(self, *, kill: bool = False) -> None:
        processes, self._processes = self._processes, None
        if processes is not None:
            processes.shutdown(kill_workers=kill)

    def run(self, work: Work, units: Units) -> Outcomes:
        if work.releases_gil:
            yield from self._on_threads(work, units)
            return
        self._processes = self._processes or _start_processes(self.workers)
        with closing(super().run(work, units)) as outcomes:
            for index, outcome in outcomes:
                if isinstance(outcome.error, BrokenExecutor):
                    self.close(kill=True)
                    outcome.error = ChildProcessError(
                        "a worker died while this unit or one beside it was running. "
                        "If memory ran out, use fewer workers."
                    )
                yield index, outcome

    def _on_threads(self, work: Work, units: Units) -> Outcomes:
        def stop(futures: Futures) -> None:
            running = [future for future in futures if not future.cancel()]

            def keep_interrupting() -> None:  # a unit may be between two interruptible calls
                while wait(running, 0.02).not_done:
                    work.interrupt()

            threading.Thread(target=keep_interrupting, daemon=True).start()
            wait(running, _GRACE_SECONDS)

        threads = ThreadPoolExecutor(min(self.workers, most_threads()), "trace-lib")
        submit = partial(threads.submit, partial(run_unit, work))
        try:
            yield from adapter.as_they_finish(submit, units, self.window, stop)
        finally:
            threads.shutdown(wait=False)


def _start_processes(workers: int) -> Any:
    from loky import ProcessPoolExecutor

    share = str(max(1, cores() // workers))
    limits = {name: os.environ.get(name, share) for name in _THREAD_LIMITS}
    follow = partial(_follow, os.getpid())
    return ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS, initializer=follow, env=limits)


def _run_in(folder: Path, work: PackedWork, unit: bytes) -> bytes:
    """Run a unit in the caller's folder, which may have changed since the worker started."""
    os.chdir(folder)
    return work.run(unit)


def _follow(caller: int) -> None:
    """Leave Ctrl-C to the caller, and end this worker if the caller is killed."""

    def watch() -> None:
        while os.getppid() == caller:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
