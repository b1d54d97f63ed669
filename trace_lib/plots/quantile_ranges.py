"""One quantity's spread in several cells, as a box for each."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import InputError, MissingDataError
from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    require_columns,
)
from trace_lib.plots.style import PALETTE

_QUANTILES = ["p5", "p25", "median", "p75", "p95"]
_TIMES = {0: "0", 1: "1 s", 60: "1 min", 3600: "1 h", 86400: "1 d", 30 * 86400: "30 d"}


@draws("a `Question`")
def spread(
    table: pd.DataFrame, ax: Axes | None = None, *, label: str, seconds: bool = False
) -> Axes:
    """A box from the lower to the upper quartile for each cell, on a logarithmic axis.

    The table has a row per cell, with the quantiles `p5`, `p25`, `median`, `p75` and `p95` of
    `count` values. A cell without values is marked as unknown.

    Parameters
    ----------
    label
        The name of the quantity, with its unit.
    seconds
        Label the axis in minutes, hours and days, and give it a place for zero.

    Examples
    --------
    >>> from trace_lib import plots
    >>> from trace_lib.query import Count, Quantile, Question
    >>> levels = {"p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95}
    >>> quantiles = {name: Quantile("wait_s", level) for name, level in levels.items()}
    >>> waits = Question("attempts", count=Count("wait_s IS NOT NULL"), **quantiles)()
    >>> ax = plots.spread(waits, label="Wait", seconds=True)
    """
    require_columns(table, "cell", "count", *_QUANTILES)
    if table["median"].isna().all():
        raise MissingDataError(f"{label} is unknown in every cell.")
    if table["cell"].duplicated().any():
        raise InputError("This plot takes one row per cell. Leave out `by`.")
    chart = Chart(table, ax)
    chart = chart.flagged("values", where=chart["count"] > 0).few(chart["count"])
    ax, known = chart.ax, chart.rows.dropna(subset="median")
    ax.hlines(known.index, known["p5"], known["p95"], color=PALETTE[0], linewidth=1)
    ax.hlines(known.index, known["p25"], known["p75"], color=PALETTE[0], linewidth=7, alpha=0.5)
    for lane, row in known.iterrows():
        marker, points = ("*", 7) if row["_star"] else ("o", 4)
        face = "white" if row["_few"] else "black"
        ax.plot(row["median"], lane, marker, ms=points, color="black", mfc=face, clip_on=False)
    for lane in chart.rows.index:
        marks.label_lane(chart, lane, known["count"].get(lane), "unknown")
    chart.note(
        "Dot: median. Box: middle half. Line: 5% to 95%. Right: count",
        "The dot is the median, the box holds the middle half, and the line runs from the 5th to "
        "the 95th percentile. Beside each is the number of values.",
    )
    if known["_few"].any():
        marks.note_few(chart, "Hollow")
    if seconds:
        ax.set_xscale("symlog", linthresh=1, linscale=0.5)
        scales.only_ticks(ax.xaxis, _TIMES)
        ax.set(xlim=(0, max(3600, 2 * known["p95"].max())), xlabel=words.plain(label))
    else:
        scales.log_x(ax, words.plain(label))
    scales.lanes_y(ax, words.labels(table, ["cell"]))
    ax.grid(True, axis="x")
    return chart.finish()
