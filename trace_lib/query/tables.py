"""What every table does around its own work: options, comparing selections, and kept answers."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

import pandas as pd

from trace_lib.errors import InputError, check_choice, errors_at, warn
from trace_lib.history.caveats import concat_tables
from trace_lib.history.opening import open_store
from trace_lib.history.sql_text import reads_outside
from trace_lib.query import answers
from trace_lib.query.grouping import with_first
from trace_lib.query.scope import Scope

Answer = Callable[..., pd.DataFrame]

_OPTIONS = {field.name: field.default for field in fields(Scope) if field.kw_only}


def table(answer: Answer) -> Answer:
    """Make a table of a function that takes a `Scope`. It takes a store, and every table's options.

    Parameters
    ----------
    answer
        It returns the table's rows, with a `cell` column. Its further parameters are the table's.

    Examples
    --------
    >>> from trace_lib.query import Count, Question, table
    >>> @table
    ... def retries(scope, by=None):
    ...     return Question("attempts", retries=Count("attempt > 0")).answer(scope, by)
    >>> rows = retries(by="tier", pool=True)
    """
    # Only the library's own code is known not to have changed since an answer was kept.
    name = answer.__name__ if answer.__module__.startswith("trace_lib.") else None

    @functools.wraps(answer)
    def function(store: Any = None, **arguments: Any) -> pd.DataFrame:
        return ask(answer, name, store, arguments)

    setattr(function, "__signature__", signature_of(answer))  # noqa: B010
    return function


def signature_of(answer: Answer, leading: int = 0) -> inspect.Signature:
    """What users see of a function: `store` in place of its scope, and all the keywords."""
    own = list(inspect.signature(answer).parameters.values())
    kind = inspect.Parameter
    keywords = {parameter.name: parameter.default for parameter in own[leading + 1 :]} | _OPTIONS
    return inspect.Signature(
        [
            *own[:leading],
            kind("store", kind.POSITIONAL_OR_KEYWORD, default=None),
            *(kind(name, kind.KEYWORD_ONLY, default=value) for name, value in keywords.items()),
        ]
    )


def ask(answer: Answer, name: str | None, store: Any, arguments: dict[str, Any]) -> pd.DataFrame:
    """The finished table. With a `name` that stands for the answer's code, it is kept."""
    defaults = {p.name: p.default for p in signature_of(answer).parameters.values()}
    if unknown := arguments.keys() - defaults.keys():
        check_choice("option", min(unknown), defaults)
    arguments = {key: _plain(value) for key, value in (defaults | arguments).items()}
    del arguments["store"]
    if isinstance(store, Mapping):
        return _side_by_side(answer, name, store, arguments)
    opened = open_store(store)
    options = {key: arguments.pop(key) for key in _OPTIONS}

    def compute() -> tuple[pd.DataFrame, list[str]]:
        scope = Scope(opened, **options)
        return scope.finish(answer(scope, **arguments)), scope.notices

    if name is None or reads_outside(f"{opened.selection} {options['where']}"):
        result, notices = compute()
    else:
        question = name, arguments, options | {"engine": None}
        result, notices = answers.kept(opened, question, compute)
    for notice in dict.fromkeys(notices):
        warn(notice)
    return result


def _plain(value: Any) -> Any:
    """An array or an iterator as a list, which prints whole and can be read twice."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    return list(value) if is_several else value


def _side_by_side(
    answer: Answer, name: str | None, stores: Mapping[Any, Any], arguments: dict[str, Any]
) -> pd.DataFrame:
    if not stores:
        raise InputError('There is no selection to compare. Give some, as in {"all": trace}.')
    tables = {}
    for selection, store in stores.items():
        with errors_at(selection):
            tables[str(selection)] = ask(answer, name, store, arguments)
    if len({part.attrs.get("step_h") for part in tables.values()}) > 1:
        raise InputError("These stores span different times. Give them one step, such as '1h'.")
    for selection, part in tables.items():
        part["selection"] = selection
        part.attrs["caveats"] = [c._replace(selection=selection) for c in part.attrs["caveats"]]
        left_out = part.attrs["left_out"].items()
        part.attrs["left_out"] = {f"{cell}, {selection}": counts for cell, counts in left_out}
    return with_first(concat_tables(tables.values()), "selection")
