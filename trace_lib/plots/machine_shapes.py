"""The figure of the `machines` table."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from trace_lib.errors import check_choice
from trace_lib.plots import words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    one_cell,
)
from trace_lib.plots.style import MISSING_COLOR, PALETTE

_SHARES = {"machines": "machine_share", "events": "event_share"}


@draws("borg.machines(pool=True)", top=5)
def machines(
    table: pd.DataFrame, ax: Axes | None = None, *, count: str = "machines", top: int = 10
) -> Axes:
    """The most common configurations of one cell, each with its share and its number.

    Parameters
    ----------
    count
        "machines", or "events" for their ADD and UPDATE rows.
    top
        The most configurations to draw. The others share one bar.
    """
    check_choice("count", count, _SHARES)
    share = _SHARES[count]
    chart = Chart(one_cell(table), ax, share)
    rows = chart.rows[chart[share] > 0].sort_values(share, ascending=False, kind="stable")
    labels = [
        "unknown" if pd.isna(cpu) else f"{cpu:.4g}, {memory:.4g}"
        for cpu, memory in zip(rows["cpu"], rows["memory"], strict=True)
    ]
    labels[top:] = [f"{len(rows) - top} more"] * (len(rows) - top)
    totals = rows.filter([share, count]).groupby(labels, sort=False).sum(min_count=1)
    colors = [PALETTE[0] if "," in label else MISSING_COLOR for label in totals.index]
    texts = [f"{value:.1%}" if value >= 0.0005 else "<0.1%" for value in totals[share]]
    if count in totals and totals[count].notna().all():
        texts = [f"{text} ({n:,.0f})" for text, n in zip(texts, totals[count], strict=True)]
    ax, right = chart.ax, 1.5 * totals[share].max()
    ax.bar_label(ax.barh(totals.index, totals[share], 0.7, color=colors), texts, padding=2, size=6)
    units = [words.real_unit(table, resource) for resource in ("cpu", "memory")]
    named = ", ".join(units) if all(units) else "CPU, memory"
    ax.set(ylim=(max(len(totals), 4) - 0.4, -0.6), ylabel=f"Capacity ({named})")
    what = "machines" if count == "machines" else "ADD and UPDATE events"
    ax.set(xlim=(0, right), xlabel=f"Share of {what}")
    ax.set_xticks([tick for tick in ax.get_xticks() if tick <= min(1, right)])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    chart.note_unit()
    return chart.finish()
