"""Cumulative distributions: of delays, durations, downtimes, running times and usage."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    grouping,
    one_cell,
    require_one_group,
    require_rows,
    telling,
)
from trace_lib.plots.outcome_shares import SHARES


@draws("borg.scheduling_delay(pool=True)")
def scheduling_delay(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 8) -> Axes:
    """The cumulative distribution of scheduling delay per group, for one cell.

    Curves are exact at the bin edges, and straight between them. The legend counts attempts.
    """
    chart = Chart(one_cell(table), ax, "delay_s_from", "delay_s_to", "cumulative_share")
    edges = _edges(chart.rows, "delay_s", least=1)
    chart = chart.colored(grouping(table, "delay_s_from"), "attempts", top)
    chart = chart.starred("attempts", "overall_largest_job").few(chart.column("overall_jobs"))
    chart = chart.counted(chart.series_total("attempts"), "attempts")
    return _through_edges(chart, "delay_s", edges, "Scheduling delay", "Started attempts below")


@draws('borg.job_outcomes(by="duration", pool=True)')
def job_durations(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The cumulative distribution of job duration for each outcome, for one cell and group.

    Curves are exact at the bin edges, and straight between them, so many bins are best. The legend
    counts jobs.
    """
    chart = Chart(one_cell(table), ax, "duration_s_from", "duration_s_to", "jobs")
    require_one_group(chart.rows, "duration_s_from")
    edges = _edges(chart.rows, "duration_s")
    chart = chart.melted("outcome", SHARES).colored(["outcome"])
    chart = chart.assign(jobs=(chart["value"] * chart["jobs"]).round().fillna(0))
    reached, jobs = chart.rows.groupby("outcome")["jobs"].cumsum(), chart.series_total("jobs")
    chart = chart.assign(cumulative_share=reached / jobs).few(jobs).counted(jobs, "jobs")
    if unknown := table.loc[table["duration_s_from"].isna(), "jobs"].sum():
        caption = f"The duration is unknown for {unknown:,} jobs, which are not drawn."
        chart.note("Jobs of unknown duration not drawn", caption)
    return _through_edges(chart, "duration_s", edges, "Duration of the job", "Share of jobs below")


@draws('borg.machine_availability(by="downtime")')
def downtime(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 6) -> Axes:
    """The share of removals after which the machine was back within each time, per cell and group.

    Curves are exact at the bin edges. One ends below 100% if some machines never returned.
    """
    edges = _edges(require_rows(table, "downtime_s_from", "downtime_s_to"), "downtime_s")
    chart = Chart(table, ax).colored(["cell", *grouping(table, "downtime_s_from")], "removals", top)
    removals = chart.series_total("removals")
    chart = chart.few(removals, of="removals").counted(removals, "removals")
    labels = "Time since the removal", "Share of removals returned"
    return _through_edges(chart, "downtime_s", edges, *labels)


@draws("borg.time_to_termination(pool=True, ci=0.95)")
def time_to_termination(table: pd.DataFrame, ax: Axes | None = None, *, log: bool = False) -> Axes:
    """The cumulative incidence of each termination by running time, for one cell and group.

    Above the plot is the number still at risk. A curve is dotted once fewer than ten jobs are, and
    a star in the corner means that one job has most of the attempts, or of the unsuccessful ones.
    `per_group` makes a panel for each group.

    Parameters
    ----------
    log
        Use a logarithmic axis for the shares, on which rare terminations can be seen.
    """
    chart = Chart(one_cell(table), ax, "running_s", "running_share")
    require_one_group(chart.rows, "running_s")
    chart = chart.at(chart["running_s"]).where(chart["running_s"] > 0)
    if len(chart.rows) < 2 or (chart["running_share"] == 1).all():
        raise MissingDataError("Too little was seen to run and to end for a curve to be drawn.")
    ax, unit = chart.ax, "attempts" if "attempts" in table else "jobs"
    if chart.starred(unit).starred("unsuccessful attempts", "most_unsuccessful_job")["_star"].any():
        ax.text(0.02, 0.96, "*", transform=ax.transAxes, va="top", size=10)
    shares = chart.few(chart["jobs_at_risk"]).melted("outcome", SHARES).colored(["outcome"])
    if log:
        shares = shares.assign(value=shares["value"].where(shares["value"] > 0))
    for one in shares:
        ax.plot([], [], **one.look(marker=""))  # The legend is solid, whatever the curve is.
        marks.curves(one.styled(label=""), "value")
    scales.duration_x(ax, "Running time", min(chart.x.min(), 1), max(chart.x.max(), 3600))
    # Panels are narrow, so only whole units keep their tick.
    units = {at: text for at in ax.get_xticks() if (text := scales.DURATIONS[at]).startswith("1 ")}
    scales.only_ticks(ax.xaxis, units)
    if log:
        scales.log_y(ax, f"Share of {unit} ended")
        ax.set_ylim(max(ax.get_ylim()[0], shares["value"].max() / 2e4), 1.2)
    else:
        scales.share_y(ax, f"Share of {unit} ended")
    marks.sizes(chart.where(chart.x.isin(units)), "at_risk", unit=f"{unit} at risk")
    return chart.finish()


@draws('borg.job_usage(by="requested")', resource="memory")
def job_usage(
    table: pd.DataFrame, ax: Axes | None = None, *, resource: str = "cpu", top: int = 6
) -> Axes:
    """The share of jobs that reach each number of resource-hours, log-log, per cell and group.

    A line is dotted where fewer than ten jobs reach it. The legend counts jobs, with a star if one
    of them holds over half of the hours.

    Parameters
    ----------
    resource
        "cpu", "memory" or "gpu".
    """
    check_choice("resource", resource, words.RESOURCE_NAMES)
    chart = Chart(table, ax, "resource", "hours", "job_share")
    drawn = (chart["resource"] == resource) & (chart["hours"] > 0) & (chart["job_share"] > 0)
    if not drawn.any():
        raise MissingDataError(f"No job reaches the lowest threshold of {resource}-hours.")
    keys = telling(table, ["cell", *grouping(table, "resource", "hours")])
    # Groups are ranked over all resources, so that each has one colour in every panel.
    first = ~chart.rows.duplicated(["resource", *keys])
    chart = chart.assign(jobs=chart.rows.get("jobs_at_least", 1) * first).colored(keys, "jobs", top)
    chart = chart.at(chart["hours"]).where(drawn)
    # The thresholds that every job reaches say nothing, but for the last of them.
    chart = chart.where(chart.column("job_share").groupby(chart["_series"]).shift(-1) != 1)
    hours = words.hours_of(table, resource)
    chart = chart.starred(hours, "overall_largest_job").few(chart.column("jobs_at_least"))
    marks.curves(chart.counted(chart.column("overall_jobs"), "jobs"), "job_share")
    measure = table["measure"].iloc[0].capitalize() if "measure" in table else "Total"
    scales.log_x(chart.ax, f"{measure} {hours} per job")
    scales.log_y(chart.ax, "Share of jobs at or above")
    chart.ax.set_ylim(chart["job_share"].min() / 2, 1.5)
    chart.note_unit()
    return chart.finish()


def _edges(bins: pd.DataFrame, name: str, least: int = 2) -> pd.Index:
    """The edges of the bins that a logarithmic axis has a place for."""
    edges = np.unique(bins[[f"{name}_from", f"{name}_to"]].to_numpy(float))
    edges = edges[(edges > 0) & np.isfinite(edges)]
    if len(edges) < least:
        needed = "two bin edges" if least == 2 else "a bin edge"
        raise MissingDataError(f"A distribution needs {needed} above 0 to be drawn.")
    return pd.Index(edges, name="_x")


def _through_edges(chart: Chart, name: str, edges: pd.Index, x_label: str, y_label: str) -> Axes:
    """Draw the cumulative share at every edge, also those of bins that hold nothing."""
    for one in chart:
        bins = one.rows.set_index(one.column(f"{name}_to")).dropna(subset=f"{name}_to")
        shares = bins.filter(like="cumulative_share").reindex(edges, method="ffill")
        line = one.with_rows(shares.fillna({"cumulative_share": 0}).reset_index())
        line = line.assign(_few=one["_few"].all())
        marks.curves(line, "cumulative_share", marker="o" if len(edges) < 3 else "")
    scales.duration_x(chart.ax, x_label, edges[0], edges[-1])
    scales.share_y(chart.ax, y_label)
    return chart.finish()
