"""The figure of the `machines` table."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from trace_lib.errors import check_choice
from trace_lib.plots.marks import one_cell, require_rows
from trace_lib.plots.style import MISSING_COLOR, PALETTE, axes_for

_SHARES = {"machines": "machine_share", "events": "event_share"}


def machines(
    table: pd.DataFrame, ax: Axes | None = None, *, count: str = "machines", top: int = 10
) -> Axes:
    """The `top` configurations of one cell, by their share of its "machines" or "events"."""
    check_choice("count", count, _SHARES)
    share = _SHARES[count]
    rows = require_rows(one_cell(table), share)
    rows = rows[rows[share] > 0].sort_values(share, ascending=False, kind="stable")
    shown, rest = rows.iloc[:top], rows.iloc[top:]
    labels = [
        "unknown" if pd.isna(cpu) else f"{cpu:.4g}, {memory:.4g}"
        for cpu, memory in zip(shown["cpu"], shown["memory"], strict=True)
    ]
    colors = [MISSING_COLOR if label == "unknown" else PALETTE[0] for label in labels]
    shares = list(shown[share])
    if len(rest):
        labels.append(f"{len(rest)} more")
        colors.append(MISSING_COLOR)
        shares.append(rest[share].sum())
    ax = axes_for(table, ax)
    bars = ax.barh(range(len(shares)), shares, 0.7, color=colors)
    texts = [f"{value:.1%}" if value >= 0.0005 else "<0.1%" for value in shares]
    ax.bar_label(bars, texts, padding=2, size=6)
    ax.set_yticks(range(len(labels)), labels)
    ax.set(ylim=(max(len(labels), 4) - 0.4, -0.6), ylabel="Capacity (CPU, memory)")
    what = "machines" if count == "machines" else "ADD and UPDATE events"
    ax.set(xlim=(0, 1.25 * max(shares)), xlabel=f"Share of {what}")
    ax.set_xticks([tick for tick in ax.get_xticks() if tick <= min(1, 1.25 * max(shares))])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax
