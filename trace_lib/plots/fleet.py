"""A cell's machines, and what coincides with evictions on them."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from trace_lib.errors import check_choice
from trace_lib.plots import words
from trace_lib.plots.core import Plot, known
from trace_lib.plots.words import COMPARED, keys_of

_COINCIDENCES = {"higher_priority": "Higher priority", "removal": "Removal", "neither": "Neither"}


def machines(
    table: pd.DataFrame, ax: Axes | None = None, *, count: str = "machines", top: int = 10
) -> Axes:
    """`borg.machines`: the share of the "machines" or "events" of the `top` configurations."""
    check_choice("count", count, ("machines", "events"))
    share = f"{count[:-1]}_share"
    rows = known(table, share).query(f"{share} > 0")
    pairs = zip(rows["cpu"], rows["memory"], strict=True)
    rows = rows.assign(
        shape=["unknown" if pd.isna(cpu) else f"{cpu:.4g}, {memory:.4g}" for cpu, memory in pairs]
    )
    plot = Plot(
        table, ax, rows, x=["shape"], hue=COMPARED, size=share, top=top, horizontal=True
    ).bars(share, stacked=False)
    for panel, own, _ in plot.series(0.8):
        for place, value in zip(own["_x"], own[share], strict=True):
            panel.text(value, place, f" {value:.1%}".replace(" 0.0", " <0.1"), size=7, va="center")
    units = ", ".join(dict.fromkeys(words.unit_of(table, name) for name in ("cpu", "memory")))
    ylabel = f"CPU, memory ({units})"
    return plot.finish(f"Share of {count}", ylabel, "percent", xlim=(0, 1.17 * rows[share].max()))


def eviction_causes(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 8) -> Axes:
    """`borg.eviction_causes`: what coincided with each group's evictions, and would by chance."""
    rows = known(table, "coincidence", "share")
    order = rows["coincidence"].map(list(_COINCIDENCES).index)
    rows = rows.assign(
        _support=rows["evictions"], series=rows["coincidence"].map(_COINCIDENCES)
    ).iloc[order.argsort(kind="stable")]
    x = [key for key in keys_of(table) if key != "coincidence"][-1:] or COMPARED
    plot = Plot(table, ax, rows, x=x, hue=["series"], merged=["coincidence"], top=top)
    plot.bars("share", stacked=False)
    chance: dict[str, Any] = {"ls": "", "marker": "D", "color": "black", "mfc": "white", "ms": 2.5}
    for panel, own, _ in plot.series(0.8):
        tested = own[own["coincidence"] != "neither"]
        panel.plot(tested["_x"], tested["chance_share"], clip_on=False, in_layout=False, **chance)
    plot.entry("By chance", Line2D([], [], **chance))
    return plot.finish(ylabel="Share of evictions", y="whole")
