"""`map_reduce`: the one loop that runs units on any engine, and combines their results."""

import itertools
import os
import queue
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from trace_lib import display
from trace_lib.errors import InputError, TraceLibError, TraceWarning
from trace_lib.parallel.engine import Engine, Report, resolve_engine
from trace_lib.parallel.unit import Span, Work, unpack_outcome
from trace_lib.parallel.workers import Threads, Workers

_LONGEST_NAME = 300
_Namer = Callable[[Any], str]
# Units and outcomes go with their place in the input.
_Units = list[tuple[int, Any]]
_Outcomes = Generator[tuple[int, tuple[Any, Span]], None, None]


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
    on_result: Callable[[Any, Any], object] | None = None,
    needs: Iterable[str | os.PathLike[str]] = (),
    releases_gil: bool = False,
) -> Any:
    """Call `function(unit)`, or `function(unit, shared)`, for each unit.

    Returns the results in input order. The first error stops the run: a `TraceLibError` is raised
    as it is, and any other as a `TraceLibError` that names the unit. A unit's `TraceWarning`s are
    given in the caller. The run's `Report` is added to the engine's `reports`.

    Parameters
    ----------
    function, units, shared
        What to call, and on what. `shared` is unpacked once per worker, and must not be changed.
    combine
        Folds two results into one, in input order, as they arrive.
    engine, releases_gil
        Where the units run. The local engine uses threads if `releases_gil`, else processes.
    size, name, progress
        A unit's size, to start the largest first; its name in errors; and a progress bar's label.
    on_result
        Gets each unit and its result in the caller, once, although an engine may run a unit twice.
    needs
        Paths that every worker must see.

    Examples
    --------
    >>> import operator, trace_lib as tl
    >>> tl.map_reduce(abs, [-1, 2, -3], operator.add, releases_gil=True)
    6
    """
    engine = resolve_engine(engine)
    units = list(units)
    if not units:
        if combine:
            raise InputError("There are no units, so there is nothing to combine.")
        return []
    paths = tuple(Path(path).absolute() for path in needs)
    for missing in (path for path in paths if not path.exists()):
        raise InputError(f"{missing}: no such file or folder. Check the path.")
    work = Work(function, () if shared is None else (shared,), paths)
    start, clock, numbered = time.time(), time.perf_counter(), list(enumerate(units))
    if in_caller := engine.kind == "local" and (len(units) == 1 or engine.workers == 1):
        outcomes, count = _in_turn(work, numbered, name), 1
    else:
        if size:
            numbered.sort(key=lambda pair: size(pair[1]), reverse=True)
        count = engine.workers
        workers = Threads(count) if engine.kind == "local" and releases_gil else engine._started()
        outcomes = _as_they_finish(workers, work, numbered, name)

    shown: Any = nullcontext(outcomes)
    if progress and len(units) > 1:
        shown = display.progress(progress, outcomes, total=len(units), unit="unit")
    results, spans, turn = list[Any](), [], 0
    early = {}  # only the results that come ahead of their turn are held
    with closing(outcomes), shown as arriving:
        for index, (value, span) in arriving:
            if on_result:
                on_result(units[index], value)
            spans.append((_timeline_name(name, units[index], index), span))
            early[index] = value
            while turn in early:
                results.append(early.pop(turn))
                if combine and turn:
                    results = [combine(*results)]
                turn += 1
    wall_s = time.perf_counter() - clock
    count = 1 if in_caller else max(count, engine.workers)  # some may have joined or died
    engine.reports.append(Report(progress or "", engine.kind, count, wall_s, start, spans))
    return results[0] if combine else results


def _in_turn(work: Work, units: _Units, name: _Namer) -> _Outcomes:
    for index, unit in units:
        with _blaming(name, unit):
            outcome = work.run(unit)
        yield index, outcome


def _as_they_finish(workers: Workers, work: Work, units: _Units, name: _Namer) -> _Outcomes:
    """Start units in the order given, and yield them as they end. Closing stops the rest."""
    waiting, window = iter(units), workers.window()
    pending: dict[Future[Any], tuple[int, Any]] = {}
    finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    with workers.running(work) as submit:
        try:
            while True:
                for index, unit in itertools.islice(waiting, window - len(pending)):
                    with _blaming(name, unit):
                        future = submit(unit)
                    pending[future] = index, unit
                    future.add_done_callback(finished.put)
                if not pending:
                    return
                index, unit = pending.pop(future := finished.get())
                with _blaming(name, unit):
                    result = future.result()
                    outcome = unpack_outcome(result) if isinstance(result, bytes) else result
                yield index, outcome
        except BaseException:
            workers.stop(work, list(pending))
            raise


@contextmanager
def _blaming(name: _Namer, unit: Any) -> Iterator[None]:
    """Turn an error that is not ours into one that names the unit."""
    try:
        yield
    except (TraceLibError, TraceWarning):
        raise
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        if isinstance(error, BrokenExecutor):
            cause = "a worker died while it or another ran. If memory ran out, use fewer workers."
        raise TraceLibError(f"Unit {name(unit)[:_LONGEST_NAME]} failed: {cause}") from error


def _timeline_name(name: _Namer, unit: Any, index: int) -> str:
    # Printing an array or a table can take longer than the unit did.
    if name is str and not isinstance(unit, str | int | float | os.PathLike):
        return f"#{index}"
    return name(unit)[:_LONGEST_NAME]
