"""Map-reduce over an existing engine. Knows nothing of traces."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from typing import Any

from trace_lib.errors import TraceLibError, check_choice

ENGINES = ("local", "dask", "mpi", "spark")


class Engine:
    """Where units of work run."""

    def __init__(
        self, kind: str = "local", *, address: str | None = None, workers: int | None = None
    ) -> None:
        check_choice("engine", kind, ENGINES)
        self.kind = kind
        self.address = address
        self.workers = workers or len(os.sched_getaffinity(0))

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_: object) -> None:
        pass


def resolve_engine(engine: Engine | str | None) -> Engine:
    """The engine that an `engine=` argument stands for."""
    return engine if isinstance(engine, Engine) else Engine(engine or "local")


def map_reduce(
    function: Callable[..., Any],
    units: Iterable[Any],
    combine: Callable[[Any, Any], Any] | None = None,
    *,
    shared: Any = None,
    engine: Engine | str | None = None,
    size: Callable[[Any], float] | None = None,
    name: Callable[[Any], str] = str,
    progress: str | None = None,
    on_result: Callable[[Any, Any], None] | None = None,
    needs: Iterable[str | os.PathLike[str]] = (),
    releases_gil: bool = False,
) -> Any:
    """Call `function(unit)`, or `function(unit, shared)`, for each unit.

    Returns the results as a list in input order or, with `combine`, folded in that order.
    `size` starts the largest units first. `name` names a unit in errors. `progress` labels a
    progress bar. `on_result(unit, result)` runs in the caller as each unit finishes. `needs` are
    paths that every worker must see. The local engine uses threads if `releases_gil`, else
    processes.
    """
    from tqdm.auto import tqdm

    units = list(units)
    workers = resolve_engine(engine).workers
    order = sorted(range(len(units)), key=lambda i: -size(units[i]) if size else 0)
    extra = () if shared is None else (shared,)
    results: list[Any] = [None] * len(units)
    pool: Executor
    if releases_gil or workers == 1 or len(units) < 2:
        pool = ThreadPoolExecutor(workers)
    else:
        from loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(workers)
    futures = {pool.submit(function, units[i], *extra): i for i in order}
    try:
        with tqdm(total=len(units), desc=progress, disable=None if progress else True) as bar:
            for future in as_completed(futures):
                i = futures[future]
                try:
                    results[i] = future.result()
                except TraceLibError:
                    raise
                except Exception as error:
                    raise TraceLibError(f"{name(units[i])}: {error}") from error
                if on_result:
                    on_result(units[i], results[i])
                bar.update()
    finally:
        for future in futures:
            future.cancel()
        pool.shutdown()
    return functools.reduce(combine, results) if combine else results
