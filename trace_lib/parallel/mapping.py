"""`map_reduce`: the order in which units start, in which results combine, and what errors say."""

import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from trace_lib import display
from trace_lib.errors import InputError, TraceLibError, warn
from trace_lib.parallel.engine import Engine, Report, resolve_engine
from trace_lib.parallel.unit import Span, Work, run_unit

_LONGEST_NAME = 300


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
    work = Work(function, () if shared is None else (shared,), paths, releases_gil)
    start, clock = time.time(), time.perf_counter()
    in_caller = engine.kind == "local" and (len(units) == 1 or engine.workers == 1)
    numbered = list(enumerate(units))
    if in_caller:
        outcomes = ((index, run_unit(work, unit)) for index, unit in numbered)
    else:
        if size:
            numbered.sort(key=lambda pair: size(pair[1]), reverse=True)
        outcomes = engine._adapter().run(work, numbered)

    spans: list[tuple[str, Span]] = []

    def results(bar: Any) -> Iterator[tuple[int, Any]]:
        for index, outcome in outcomes:
            unit = units[index]
            for message in outcome.warnings:
                warn(message)
            if isinstance(outcome.error, TraceLibError):
                raise outcome.error
            if outcome.span is None:
                cause = f"{type(outcome.error).__name__}: {outcome.error}".removesuffix(": ")
                message = f"Unit {name(unit)[:_LONGEST_NAME]} failed: {cause}"
                raise TraceLibError(message) from outcome.error
            if on_result:
                on_result(unit, outcome.value)
            spans.append((_timeline_name(name, unit, index), outcome.span))
            if bar is not None:
                bar.update()
            yield index, outcome.value

    has_bar = progress and len(units) > 1
    shown = display.progress(progress, total=len(units), unit="unit") if has_bar else nullcontext()
    with closing(outcomes), shown as bar:
        values = _in_order(results(bar))
        result = functools.reduce(combine, values) if combine else list(values)
    wall_s = time.perf_counter() - clock
    workers = 1 if in_caller else engine.workers
    engine.reports.append(Report(progress or "", engine.kind, workers, wall_s, start, spans))
    return result


def _in_order(results: Iterable[tuple[int, Any]]) -> Iterator[Any]:
    """Numbered results in input order. Only those that come ahead of their turn are held."""
    early, turn = {}, 0
    for index, value in results:
        early[index] = value
        while turn in early:
            yield early.pop(turn)
            turn += 1


def _timeline_name(name: Callable[[Any], str], unit: Any, index: int) -> str:
    # Printing an array or a table can take longer than the unit did.
    if name is str and not isinstance(unit, str | int | float | os.PathLike):
        return f"#{index}"
    return name(unit)[:_LONGEST_NAME]
