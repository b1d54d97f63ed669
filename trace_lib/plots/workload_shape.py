"""Figures of who submits the jobs, and when."""

import calendar
import math

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import InputError, MissingDataError
from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    grouping,
    one_cell,
    require_one_group,
)
from trace_lib.plots.style import OUTCOME_COLORS, PALETTE, Look

_CYCLES = {"weekday": 7, "hour_of_day": 24}


@draws("`borg.concentration`")
def concentration(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The share of each measure that the largest groups hold, for one cell and group.

    The legend gives each total.

    Examples
    --------
    >>> from trace_lib import borg, plots
    >>> users = borg.job_outcomes(by="user", pool=True)
    >>> ax = plots.concentration(borg.concentration(users, "user", ["jobs", "fail_share"]))
    """
    chart = Chart(one_cell(table), ax, "measure", "rank", "cumulative_share")
    require_one_group(chart.rows, "measure", "rank")
    # The groups that hold nothing have no rows, and each curve runs on past them.
    ends = chart.rows.groupby("measure").tail(1).assign(rank=chart["groups"])
    chart = chart.with_rows(pd.concat([chart.rows, ends], ignore_index=True))
    looks = {name: _look(table, name, n) for n, name in enumerate(chart["measure"].unique())}
    chart = chart.at(chart["rank"]).split("measure", looks).styled(drawstyle="steps-post")
    chart = chart.few(chart["total"].where(chart["measure"].str.endswith("jobs")))
    caption = "Each curve has its own ranking, and the legend gives its total."
    marks.curves(chart.counted(chart["total"], "total", caption), "cumulative_share")
    ranked = table.columns[table.columns.get_loc("rank") + 1]
    scales.log_x(chart.ax, f"Number of {words.plain(ranked)}s, largest first")
    scales.share_y(chart.ax, "Share that they hold")
    return chart.finish()


@draws("borg.job_cycle()", column="kill_share")
def job_cycle(
    table: pd.DataFrame, ax: Axes | None = None, *, column: str = "jobs_per_h", top: int = 6
) -> Axes:
    """A rate or a share over the hours of the day, the days of the week, or the hours of the week.

    Times that were not observed are gaps. At least a quarter of the cycle must have been. The
    table is by "hour_of_day", "weekday" or both.

    Parameters
    ----------
    column
        "jobs_per_h", or the share of an outcome, such as "fail_share".
    """
    cycles = [name for name in _CYCLES if name in table]
    whole_week, is_share = len(cycles) == 2, column.endswith("_share")
    chart = Chart(table, ax, column, "observed_h", width="page" if whole_week else "column")
    if not cycles:
        raise InputError("This plot needs a table by hour_of_day, weekday or both.")
    if len(table[cycles].drop_duplicates()) < math.prod(_CYCLES[name] for name in cycles) / 4:
        period = "week" if "weekday" in cycles else "day"
        raise MissingDataError(f"Under a quarter of a {period} was observed, which shows no cycle.")
    start = 24 * chart["weekday"] + chart["hour_of_day"] if whole_week else chart[cycles[0]]
    ended, hours = chart["jobs"] - chart["not_ended"], words.span(chart["observed_h"], ".3g")
    chart = (chart.few(ended) if is_share else chart).at(start + 0.5)
    chart = chart.colored(["cell", *grouping(table, *_CYCLES)], "jobs", top)
    marks.points(chart.styled(markersize=1.5 if whole_week else 2.5), column, joined=True)
    ax, label = chart.ax, "Jobs per hour"
    if "weekday" in cycles:
        day = 24 if whole_week else 1
        ax.set_xticks(range(0, 8 * day, day), [""] * 8)
        ax.set_xticks([(n + 0.5) * day for n in range(7)], list(calendar.day_abbr), minor=True)
        ax.tick_params(axis="x", which="minor", length=0, pad=5)
        ax.set(xlim=(0, 7 * day), xlabel="Day of submission, local time")
    else:
        ax.set(xlim=(0, 24), xticks=range(0, 25, 6), xlabel="Hour of submission, local time")
    if is_share:
        label = f"Share of jobs ending in {column.removesuffix('_share').upper()}"
        scales.percent(ax.yaxis)
        jobs = words.span(ended, ",.0f")
        chart.note(f"{jobs} ended jobs per point", f"Each share is of {jobs} jobs that ended.")
        burst = "Jobs that end alike come in bursts, so one user can make a peak."
        chart.note("One user's burst can make a peak", burst)
    scales.linear_y(ax, label, high=1.05 * ax.get_ylim()[1])
    ax.grid(True)
    chart.note(f"{hours} h observed per point", f"Each point rests on {hours} observed hours.")
    return chart.finish()


def _look(table: pd.DataFrame, measure: str, number: int) -> Look:
    """An outcome's share has that outcome's colour. The first of the other measures is black."""
    kind = measure.split("_")[0]
    if kind.upper() in OUTCOME_COLORS:
        return {"color": OUTCOME_COLORS[kind.upper()], "label": kind.upper()}
    label = (
        words.hours_of(table, kind) if kind in words.RESOURCE_NAMES else words.heading([measure])
    )
    return {"color": PALETTE[number % len(PALETTE)] if number else "black", "label": label}
