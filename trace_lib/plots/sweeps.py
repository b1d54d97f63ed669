"""How a sweep's results move with its parameters."""

import itertools
import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import InputError, MissingDataError, check_choice, warn
from trace_lib.plots import scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.estimates import estimates
from trace_lib.plots.style import PALETTE, Look
from trace_lib.tabular import heading_of

_MAX_RESULTS = 3
_MAX_PANELS = 12
_LOG_RATIO = 50


def sweep_panels(
    table: pd.DataFrame, *, x: str = "", y: list[str] | None = None, hue: str = ""
) -> Iterator[tuple[pd.DataFrame, dict[str, str]]]:
    """Split a table from `read_sweep` into panels: rows, and `sweep_response`'s options for them.

    By default `x` is a swept parameter, `hue` a column of names or another parameter, and `y` the
    first three numeric results. Each value of the remaining parameters and columns of names gets
    its own panel, so that different things are not averaged; seeds are. At most 12 are given.

    Parameters
    ----------
    table
        A table from `read_sweep`.
    x, y, hue
        The columns for the horizontal axis, the vertical axes and the colours.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"load": [0.5, 0.9], "wait_s": [1.0, 9.0]})
    >>> [options["y"] for rows, options in sweep_panels(table, x="load")]
    ['wait_s']
    """
    for name in filter(None, (x, hue, *(y or ()))):
        check_choice("column", name, table.columns)
    varied, fixed = table.attrs.get("varied", []), table.attrs.get("fixed", [])
    # A column such as `largest_job` describes its row, and is neither a key nor a result.
    free = [n for n in table if n not in (x, hue, *(y or ())) and not n.endswith("_job")]
    numeric = [name for name in free if table[name].dtype.kind in "iufb"]
    differing = [n for n in free if table[n].nunique(dropna=False) > 1 and "seed" not in n.lower()]
    swept = [name for name in varied if name in differing]
    x = x or next(iter(sorted(swept, key=lambda name: name not in numeric) or varied), "")
    if not x:
        raise InputError("Name the column for the horizontal axis with `x`.")
    keys = [name for name in differing if name not in (*numeric, *varied)] + swept
    few = [name for name in keys if name != x and table[name].nunique() <= len(PALETTE)]
    hue = hue or next(iter(few), "")
    keys = [name for name in keys if name not in (x, hue)]
    results = [name for name in numeric if name not in (x, *varied, *fixed)]
    y = y or ([name for name in results if name in differing] or results)[:_MAX_RESULTS]
    if not y or table.empty:
        raise MissingDataError("the sweep's table has no numbers to plot.")
    groups = table.groupby(keys, sort=False, dropna=False) if keys else [((), table)]
    if (count := len(y) * len(groups)) > _MAX_PANELS:
        warn(f"Drawing {_MAX_PANELS} of {count} panels. Choose `y`, or filter the table.")
    panels = ((measure, *group) for measure in y for group in groups)
    for measure, values, rows in itertools.islice(panels, _MAX_PANELS):
        title = ", ".join(f"{name} = {value}" for name, value in zip(keys, values, strict=True))
        yield rows, {"x": x, "y": measure, "hue": hue, "title": title}


@draws("`read_sweep`")
def sweep_response(
    table: pd.DataFrame, ax: Axes | None = None, *, x: str, y: str, hue: str = "", title: str = ""
) -> Axes:
    """The mean of `y` at each `x`, for each `hue`. Bars span the rows' least and greatest.

    An axis is logarithmic if its values are positive and span a factor of 50.

    Parameters
    ----------
    x, y, hue
        The columns for the two axes and the colours.
    title
        Words above the panel.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"load": [0.5, 0.9], "wait_s": [1.0, 9.0]})
    >>> sweep_response(table, x="load", y="wait_s").get_ylabel()
    'Wait (s)'
    """
    for name in filter(None, (x, y, hue)):
        check_choice("column", name, table.columns)
    if table[y].dtype.kind not in "iufb":
        raise InputError(f"Column {y!r} is not numeric, so it cannot be averaged.")
    chart = Chart(table, ax).split(hue) if hue else Chart(table, ax)
    ax = chart.ax
    if table[x].dtype.kind in "iuf" and table[x].notna().all():
        estimates(chart.at(chart[x]), y, ranges=True)
        if _is_wide(chart.column(x)):
            ax.set_xscale("log")
        elif table[x].dtype.kind != "f":
            scales.whole_numbers(ax.xaxis, "auto")
    else:
        places, values = pd.factorize(table[x], use_na_sentinel=False)
        estimates(chart.at(places).dodged(0.6).styled(linestyle=""), y, ranges=True)
        names = [words.plain(value) for value in values]
        slanted: Look = {"rotation": 35, "ha": "right"} if sum(map(len, names)) > 35 else {}
        ax.set_xticks(range(len(names)), names, **slanted)
        ax.set_xlim(-0.5, len(names) - 0.5)
    if _is_wide(chart.column(y)):
        ax.set_yscale("log")
    ax.set(xlabel=words.plain(heading_of(x)), ylabel=words.plain(heading_of(y)))
    ax.grid(True, axis="y")
    if hue:
        chart.legend_title = words.plain(textwrap.fill(f"{title}; by {hue}" if title else hue, 55))
    else:
        ax.set_title(words.plain(textwrap.fill(title, 50)), loc="left")
    return chart.finish()


def _is_wide(values: pd.Series) -> bool:
    finite = values[np.isfinite(values)]
    return bool(finite.min() > 0 and finite.max() >= _LOG_RATIO * finite.min())
