"""A model's error, the what-if answers that it bounds, and cell compaction."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import check_choice
from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    one_cell,
    require_rows,
)
from trace_lib.plots.replays import (
    MODEL_MEASURES,
    OBSERVED_COLOR,
    along_tiers,
    note_held,
    wide_axis,
)
from trace_lib.plots.style import PALETTE

_BAND = "#DDDDDD"
_MADE_OF = dict(
    zip(MODEL_MEASURES, ["submissions", "submissions", "backlog", "evictions"], strict=True)
)


@draws('sim.calibrate(cell="sample-a", hours=2).errors')
def model_error(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    measure: str = "median_wait_s",
    part: str = "held out",
) -> Axes:
    """One measure of `Calibration.errors`: the simulated value beside the observed, by tier.

    Parameters
    ----------
    measure
        "median_wait_s", "p90_wait_s", "backlog" or "evictions_per_h".
    part
        "held out" or "fitted".
    """
    check_choice("part", part, ("held out", "fitted"))
    chart = Chart(one_cell(table), ax, "part", "measure")
    chart = _of_measure(chart.where(chart["part"] == part), measure, "observed", "simulated")
    ax, x, observed = chart.ax, chart.x, chart["observed"]
    ax.bar(x, 1.5 * observed, 0.6, observed / 2, color=_BAND, label="within 2x of it")
    ax.hlines(observed, x - 0.3, x + 0.3, OBSERVED_COLOR, label="observed")
    ax.plot(x, chart["simulated"], "o", color=PALETTE[0], label="simulated", clip_on=False)
    marks.stars(chart.starred(f"observed {_MADE_OF[measure]}").at(x + 0.3), "_x", "observed")
    chart.note(f"{part.capitalize()} part of the window")
    return _finished(chart, measure, max(observed.max(), chart["simulated"].max()))


@draws("`sim.what_if_effects`")
def what_if(table: pd.DataFrame, ax: Axes | None = None, *, measure: str = "p90_wait_s") -> Axes:
    """One measure of `sim.what_if_effects`: each scenario against the model's error, by tier.

    A band around the unchanged replay is its held-out error. A whisker is the value's range
    over seeds, starts and overcommit. A marker is hollow unless the effect exceeds that error in
    every run.

    Parameters
    ----------
    measure
        "median_wait_s", "p90_wait_s", "backlog" or "evictions_per_h".

    Examples
    --------
    >>> from trace_lib import plots, sim
    >>> model = sim.calibrate(cell="sample-a", hours=2)
    >>> runs = sim.what_if(model, {"half": {"machine_share": 0.5}}, seeds=2, starts=1)
    >>> ax = plots.what_if(sim.what_if_effects(runs))
    """
    chart = Chart(one_cell(table), ax, "scenario", "measure").split("scenario")
    chart = _of_measure(chart, measure, "unchanged", "value")
    ax, base = chart.ax, chart.with_rows(chart.rows.drop_duplicates("_x"))
    x, unchanged, error = base.x, base["unchanged"], base["model_error"]
    floor = (unchanged - error).clip(lower=0)
    ax.bar(x, unchanged + error - floor, 0.8, floor, color=_BAND, label="model's error")
    ax.hlines(unchanged, x - 0.4, x + 0.4, OBSERVED_COLOR, linewidth=0.9, label="unchanged")
    for one in chart.dodged(0.7).styled(linestyle="", clip_on=False, in_layout=False, zorder=3):
        ax.vlines(one.x, one["value_low"], one["value_high"], one.color, linewidth=0.8)
        ax.plot(one.x, one["value"], **one.look())
        doubtful = one.where(one["verdict"] != "clear")
        ax.plot(doubtful.x, doubtful["value"], **one.look(label="", mfc="white"))
        marks.stars(
            one.starred(f"{_MADE_OF[measure]} with {one['scenario'].iloc[0]}"), "_x", "value"
        )
    chart.note(
        "Whiskers: range over seeds, starts and overcommit",
        "The band is the model's error on the held-out part, on both sides of the unchanged "
        "replay. Whiskers span the value over seeds, starting times and plausible overcommit.",
    )
    if (chart["verdict"] != "clear").any():
        chart.note(
            "Hollow: effect within the model's error in some or all runs",
            "A hollow marker's effect is no larger than that error in at least one run, or the "
            "error is unknown, so it supports no conclusion.",
        )
    largest = max(chart["value_high"].max(), (unchanged + error.fillna(0)).max())
    return _finished(base, measure, largest)


@draws('sim.compaction(cell="sample-a", hours=2, seeds=2)')
def compaction(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`sim.compaction`: the share of the machines needed under each limit, a dot per seed."""
    chart = Chart(one_cell(table), ax, "limit", "machine_share")
    ax, labels = chart.ax, []
    for place, (limit, own) in enumerate(chart.rows.groupby("limit", sort=False)):
        shares, fluid = own["machine_share"], own["requested_share"].mean()
        places = place + marks.spread_out(len(own))
        ax.plot(places, shares, "o", markersize=2.5, color=PALETTE[0], label="a seed" * (not place))
        label = "without fragmentation" * (not place)
        ax.hlines(fluid, place - 0.3, place + 0.3, PALETTE[1], linewidth=0.9, label=label)
        marks.label_above(chart, place, max(shares.max(), fluid), words.span(shares, ".0%"), 4)
        factor = f"\n({own['overcommit'].iloc[0]:g}x or more)" if limit == "as observed" else ""
        labels.append(words.plain(limit) + factor)
    ax.axhline(1, color=OBSERVED_COLOR, linewidth=0.6, linestyle=":", label="the whole cell")
    ax.set_xticks(range(len(labels)), labels)
    ax.set(
        xlim=(-0.6, len(labels) - 0.4), xlabel="Requests allowed on a machine, over its capacity"
    )
    scales.linear_y(ax, "Machines needed", high=1.15 * max(1, chart["machine_share"].max()))
    scales.percent(ax.yaxis)
    chart.note("No placement constraints", "Packing ignores placement constraints and failures.")
    return chart.finish()


def _of_measure(chart: Chart, measure: str, *columns: str) -> Chart:
    """The rows of one measure that have these columns, by tier."""
    check_choice("measure", measure, MODEL_MEASURES)
    rows = require_rows(chart.rows[chart["measure"] == measure], *columns)
    return along_tiers(chart.where(chart.rows.index.isin(rows.index)), "submissions")


def _finished(tiers: Chart, measure: str, largest: float) -> Axes:
    wide_axis(tiers, MODEL_MEASURES[measure], largest)
    note_held(tiers)
    marks.sizes(tiers, "submissions")
    return tiers.finish()
