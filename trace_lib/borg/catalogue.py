"""The list of the tables, and the part of their documentation that they share."""

import inspect
from collections.abc import Callable
from typing import TypeVar

import pandas as pd

TABLES: dict[str, Callable[..., pd.DataFrame]] = {}

_Function = TypeVar("_Function", bound=Callable[..., pd.DataFrame])
_HEADING = "\n\nParameters\n----------\n"
_STORE = """\
store
    A `Store`, a path, a list of them, or None for the synthetic sample."""
_BY = """\
by
    An attribute such as "user" or "tier", or a list of them. Each adds a column."""
_OPTIONS = """\
where
    An SQL condition on the attributes, or a list of them, as for `Store.where`.
ci, seed
    A level such as 0.95 adds `<column>_low` and `<column>_high` to each mean and share, by
    resampling whole jobs with this seed. A value that rests on fewer than ten jobs gets none.
cells
    The cells to read. The default is all.
pool
    True gives one set of rows, with cell "all". "year" pools each trace apart.
compat
    Follow the thesis's rules: the outcome is the last termination whatever follows it, and
    slowdown sums all of a task's attempts.
engine
    Where the work runs: an `Engine`, or "local", "dask", "mpi" or "spark"."""


def catalogued(example: str) -> Callable[[_Function], _Function]:
    """List a function in `TABLES`, and end its docstring with the shared parameters and an example.

    `example` is the arguments of a call. A docstring that lists parameters itself begins with `by`.
    """

    def catalogue(function: _Function) -> _Function:
        definition, _, own = (inspect.getdoc(function) or "").partition(_HEADING)
        function.__doc__ = (
            f"{definition}{_HEADING}{_STORE}\n{own or _BY}\n{_OPTIONS}\n\nExamples\n--------\n"
            f">>> from trace_lib import borg\n>>> table = borg.{function.__name__}({example})\n"
        )
        TABLES[function.__name__] = function
        return function

    return catalogue
