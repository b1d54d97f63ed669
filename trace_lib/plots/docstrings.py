"""The parameters that the plots share, explained once for `help` to show with each."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Plot = TypeVar("Plot", bound=Callable[..., Any])

_HEADING = "Parameters\n----------\n"
_TABLE = "{name}\n    From {source}, or your own table with the same columns.\n"
_AX = "ax\n    The Axes to draw on. By default, a new figure in the paper style.\n"
_TOP = """top
    The most groups to draw of a grouping by name, such as `user`. The largest are chosen, and the
    figure counts the others.
"""


def draws(source: str) -> Callable[[Plot], Plot]:
    """Add a plot's table, which comes from `source`, its `ax` and its `top` to its docstring."""

    def documented(plot: Plot) -> Plot:
        text, *examples = inspect.cleandoc(plot.__doc__ or "").partition("\nExamples\n")
        summary, _, own = text.partition(f"\n{_HEADING}")
        table, *others = inspect.signature(plot).parameters
        top = _TOP if "top" in others and "top" not in own.splitlines() else ""
        parameters = _TABLE.format(name=table, source=source) + _AX + own + top
        plot.__doc__ = f"{summary}\n{_HEADING}{parameters}{''.join(examples)}"
        return plot

    return documented
