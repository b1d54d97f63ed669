"""The parameters and the example that the plots share, written once for `help` to show."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Plot = TypeVar("Plot", bound=Callable[..., Any])

_PARAMETERS, _EXAMPLES = "Parameters\n----------\n", "Examples\n--------\n"
_SHARED = """{table}
    From {source},
    or your own table with the same columns.
ax
    The Axes to draw on. By default, a new figure in the paper style.
"""
_TOP = """top
    The most groups to draw of a grouping by name, such as `user`. The largest are chosen, and the
    figure counts the others.
"""
_EXAMPLE = """>>> from trace_lib import {package}, plots
>>> table = {call}
>>> ax = plots.{plot}(table{options})"""


def draws(source: str, **options: Any) -> Callable[[Plot], Plot]:
    """Add a plot's table, which comes from `source`, its `ax` and its `top` to its docstring.

    If the docstring has no example, `source` is a call, and the example draws it with `options`.
    """

    def documented(plot: Plot) -> Plot:
        text, _, example = inspect.cleandoc(plot.__doc__ or "").partition(_EXAMPLES)
        summary, _, own = (f"{part.strip()}\n".lstrip() for part in text.partition(_PARAMETERS))
        table, *others = inspect.signature(plot).parameters
        described = source if example else f"a call such as `{source}`"
        parameters = _SHARED.format(table=table, source=described) + own
        if "top" in others and "top" not in own.splitlines():
            parameters += _TOP
        example = example or _EXAMPLE.format(
            package=source.partition(".")[0],
            call=source,
            plot=plot.__name__,
            options="".join(f", {name}={value!r}" for name, value in options.items()),
        )
        plot.__doc__ = f"{summary}\n{_PARAMETERS}{parameters}\n{_EXAMPLES}{example}"
        return plot

    return documented
