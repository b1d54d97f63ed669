"""Figures of the removals of machines, and of what coincides with evictions."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import MissingDataError
from trace_lib.plots import marks, scales
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    grouping,
    one_cell,
    telling,
)
from trace_lib.plots.style import MISSING_COLOR, PALETTE

_LOOKS = {
    "removal": {"color": PALETTE[1], "label": "Machine removed"},
    "higher_priority": {"color": PALETTE[0], "label": "Higher priority started"},
    "neither": {"color": MISSING_COLOR, "label": "Neither"},
}


@draws('borg.eviction_causes(by="tier", pool=True)')
def eviction_causes(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 8) -> Axes:
    """What coincided with each group's evictions, beside the level of chance, for one cell."""
    keys = grouping(table, "coincidence") or telling(table, ["cell"])
    groups = Chart(one_cell(table), ax, "coincidence", "share").categories(keys, "evictions", top)
    chart = groups.at(groups.x, "coincidence").split("coincidence", _LOOKS).dodged()
    marks.bars(chart.flagged("evictions", where=chart["share"] >= marks.VISIBLE), "share")
    tested = chart.where(chart["coincidence"] != "neither")
    chart.ax.plot(tested.x, tested["chance_share"], "D", color="black", mfc="white", markersize=2.5)
    caption = "A diamond is what the same test finds halfway through the evicted attempts' runs."
    chart.note("Diamonds: by chance", caption)
    scales.share_y(chart.ax, "Share of evictions")
    marks.sizes(groups.totals("evictions"), "evictions")
    return chart.finish()


@draws('borg.machine_availability(by="day")')
def removals(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 6) -> Axes:
    """The rate at which machines were removed on each day, per cell and group.

    A day of which under an hour was observed is not drawn.
    """
    rate = "removals_per_machine_day"
    chart = Chart(table, ax, "day", rate)
    chart = chart.where(chart["machine_h"] >= chart["machines"])  # A sliver has a wild rate.
    if not chart["removals"].any():
        raise MissingDataError("No machine was removed on a day of which an hour was observed.")
    chart = chart.assign(rate=1000 * chart[rate]).with_interval("rate", rate, 1000)
    chart = chart.at(chart["day"] + 0.5).few(chart["removals"], of="removals")
    ax, days = chart.ax, (chart["day"].min(), chart["day"].max() + 1)
    chart = chart.colored(["cell", *grouping(table, "day")], "removals", top)
    marks.points(chart.styled(markersize=2.5), "rate", joined=True)
    ax.set(xlim=days, xlabel="Days since the trace began")
    scales.whole_numbers(ax.xaxis, steps=[1, 2, 7, 10])
    scales.linear_y(ax, "Daily removals\nper 1,000 machines", high=1.05 * ax.get_ylim()[1])
    ax.grid(True)
    return chart.finish()
