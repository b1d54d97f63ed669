"""Figures of the `load` and `arrivals` tables."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.formats.schema import START_MISSING
from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    grouping,
    one_cell,
    require_columns,
)
from trace_lib.plots.style import MISSING_COLOR, PALETTE, Look

# Each kind of arrival, and the column that names its largest job.
_ARRIVALS = {"jobs": "", "new_tasks": "largest_job", "resubmissions": "largest_job_resubmissions"}
# An hour that lacks less than a minute counts as whole.
_WHOLE_HOUR_S = 3540
_MOST_STARS = 50
# More hours than this would blur into a block.
_MOST_HOURLY_RATES = 1500


@draws('borg.load(cells=["sample-a"])', measure="used")
def load(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    resource: str = "cpu",
    measure: str = "requested",
    top: int = 7,
) -> Axes:
    """The hourly load of one cell as a share of its capacity, stacked by tier or other groups.

    An hour without data is blank, and a partly observed one is hatched and drawn only as wide as
    it was seen. A dashed line marks full capacity if the load nears it. A job log of unknown
    capacity is drawn in its own units. The groups beyond `top` are stacked together as "others".
    A stack cannot show intervals, so groups that have them are lines in bands, under their total.

    Parameters
    ----------
    resource, measure
        As in `resource_waste`.
    """
    check_choice("resource", resource, words.RESOURCE_NAMES)
    check_choice("measure", measure, ("requested", "used"))
    chart, amount = Chart(one_cell(table), ax, "hour"), f"{measure}_{resource}"
    column, unit = _load_column(chart, amount, words.real_unit(table, resource))
    keys = grouping(table, "hour")
    if "tier" in keys and len(keys) > 1 and chart["tier"].isna().all():
        keys.remove("tier")
    chart = _along_hours(chart)
    total = chart.where(~chart["hour"].duplicated()).assign(total=chart.place_total(column))
    highest, stacked = total["total"].max() or 1, not chart.has_interval(column)

    # Every resource ranks the groups by CPU, so that a group keeps its colour.
    size = "requested_cpu" if chart.column("requested_cpu").any() else column
    chart = chart.colored(keys, size, top, rest="stacked as others" if stacked else "in the total")
    chart = chart.where(chart.series_total(column) > 0)
    what = f"{measure} {words.RESOURCE_NAMES[resource]}"
    job = "largest_job" if amount == "requested_cpu" else f"largest_job_{amount}"
    chart = chart.starred(what, job, where=chart[column] >= 0.1 * highest)
    marks.steps(
        chart.styled(linewidth=0 if stacked else _line_width(chart)), column, filled=stacked
    )
    heights = chart.stacked(column)["_base"] + chart[column] / 2 if stacked else chart[column]
    _stars(chart, heights)
    has_others = total["total"].sum() > (1 + 1e-9) * chart[column].sum()
    if stacked and has_others:  # They are what shows of the total behind the stack.
        others = total.styled(color=MISSING_COLOR, label="others", linewidth=0, zorder=0.9)
        marks.steps(others, "total", filled=True)
    elif not stacked and (has_others or chart["_series"].nunique() > 1):
        marks.steps(total.styled(color="black", label="total", linewidth=0.6), "total")

    highest = max(highest, chart.column(f"{column}_high").max())
    if column != amount:
        scales.percent(chart.ax.yaxis)
        chart.ax.axhline(1, color="black", linewidth=0.6, linestyle="--")
        if highest > 0.8:
            highest = max(highest, 1)
            chart.note("Dashed: capacity", "The dashed line is the full capacity.")
    notes = table.attrs.get("notes", {}).get(table["cell"].iloc[0], []) if "cell" in table else []
    if measure == "requested" and START_MISSING in notes:
        chart.note("Too low: tasks that were already running are not seen")
    label = f"{what}s" if what.endswith(unit.removesuffix("s")) else f"{what}\n({unit})"
    scales.linear_y(chart.ax, words.capital(label), high=1.05 * highest)
    return chart.finish()


@draws('borg.arrivals(by="tier", pool=True)', kind="jobs")
def arrivals(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    min_observed_s: float = 900,
    kind: str = "new_tasks",
    top: int = 6,
) -> Axes:
    """Hourly rates of jobs, new tasks and resubmissions in one cell, on a log axis.

    Hours without arrivals are blank. A partly observed hour is hatched, and drawn only as wide as
    it was seen. A table of over 1,500 hours is drawn as daily means, which have no intervals.

    Parameters
    ----------
    min_observed_s
        Hours seen for less are blank, since their rates are noisy, unless there are no others.
    kind
        What a grouped table draws for each group: "jobs", "new_tasks" or "resubmissions".
    """
    check_choice("kind", kind, _ARRIVALS)
    chart, keys = Chart(one_cell(table), ax, "hour"), grouping(table, "hour")
    if "observed_s" in table:
        chart = chart.where(chart["observed_s"] >= min(min_observed_s, chart["observed_s"].max()))
    kinds = [own for own in ([kind] if keys else _ARRIVALS) if chart.column(f"{own}_per_h").any()]
    if not kinds:
        raise MissingDataError("Nothing was submitted inside the window.")
    chart = _along_hours(chart)
    for name in kinds:
        what, rate, job = name.replace("_", " "), f"{name}_per_h", _ARRIVALS[name]
        # In a job log each job is one task, and its line would hide that of the jobs.
        width = _line_width(chart) * (2 if name == "jobs" and len(kinds) > 1 else 1)
        lines = chart.colored(keys, rate, top).styled(linewidth=width)
        if not keys:
            lines = lines.styled(color=PALETTE[list(_ARRIVALS).index(name)], label=what)
        if _hours_in(chart) > _MOST_HOURLY_RATES:
            lines = _daily(lines, rate, job)
        lines = lines.where(lines[rate] > 0)
        marks.steps(lines, rate)
        _stars(lines.starred(what, job, where=lines[rate] > 1), lines[rate])
    scales.log_y(chart.ax, f"{what.capitalize() if keys else 'Arrivals'} per hour")
    return lines.finish()


def _daily(chart: Chart, rate: str, job: str) -> Chart:
    """Each hour with its day's mean rate, and with its largest job's share of that whole day."""
    chart.note(f"Daily means{chart.in_panel()}")
    if chart.has_interval(rate):
        chart.note("No bands", "The hours' intervals do not give that of a day, so none is drawn.")
    days, rates = [chart["_series"], chart["hour"] // 24], chart.column(rate)
    held = rates * chart.column(f"{job}_share", f"{job}_fraction")
    held = held.groupby([*days, chart.rows.get(job, days[1])]).transform("sum")
    means, totals = (rates.groupby(days).transform(statistic) for statistic in ("mean", "sum"))
    return chart.assign(**{rate: means, f"{rate}_low": None, f"{job}_share": held / totals})


def _load_column(chart: Chart, amount: str, unit: str) -> tuple[str, str]:
    """The column to draw and its unit: the share of capacity, or else an amount in real units."""
    if chart.column(f"{amount}_share").notna().any():
        return f"{amount}_share", "share of capacity"
    known, (measure, resource) = chart.column(amount).notna().any(), amount.split("_")
    if known and unit:
        return amount, unit
    if resource == "gpu":
        raise MissingDataError(f"The store has no {measure} GPUs.")
    require_columns(chart.rows, f"{amount}_share")
    needed = "requests and machine_events"
    if measure == "used" and not known:
        needed = "task_usage or instance_usage, or a log's TotalCPU"
    raise MissingDataError(f"The {measure} share of capacity needs the trace's {needed}.")


def _along_hours(chart: Chart) -> Chart:
    """The rows along time, each seen `since` and `until`. Incomplete hours are marked."""
    ax, first, last = chart.ax, chart["hour"].min(), chart["hour"].max()
    size = scales.hours_x(ax, first, last + 1)
    hour = chart.column("hour")
    seen = chart.column("observed_s").groupby(hour).transform("max")
    partial = seen < _WHOLE_HOUR_S
    # The trace begins late in its first hour, and ends early in its last.
    unseen = (1 - seen / 3600).where(partial & (first < last), 0)
    since, until = hour + unseen * (hour == first), hour + 1 - unseen * (hour == last)
    chart = chart.at(hour, "hour").assign(since=since / size, until=until / size)
    hatch: Look = {"hatch": "////", "fill": False, "edgecolor": "#999999", "hatch_linewidth": 0.5}
    for ends in chart.rows.loc[partial, ["since", "until"]].drop_duplicates().to_numpy():
        ax.axvspan(*ends, zorder=1.5, linewidth=0, **hatch)
        chart.note("Hatched: part of an hour", "A hatched hour was only partly observed.")
    cell = chart["cell"].iloc[0] if "cell" in chart else ""
    begins, ends = chart.table.attrs.get("complete_h", {}).get(cell) or (first, last + 1)
    for left, right in (first, begins), (ends, last + 1):
        if right - left > 1:
            ax.axvspan(left / size, right / size, color="#DDDDDD", alpha=0.7, lw=0, zorder=2.8)
            chart.note("Veiled: log incomplete", "Under the grey veil, the log lacks some jobs.")
    return chart


def _hours_in(chart: Chart) -> int:
    return int(chart.table["hour"].max() - chart.table["hour"].min() + 1)


def _line_width(chart: Chart) -> float:
    return 1.0 if _hours_in(chart) <= scales.HOURS_BEFORE_DAYS else 0.5


def _stars(chart: Chart, heights: pd.Series) -> None:
    """A star in the middle of each starred hour. A series' close ones on a long axis share one."""
    stretch = (chart.x - chart.table["hour"].min()) * _MOST_STARS // _hours_in(chart)
    rows = chart.assign(stretch=stretch, height=heights).where(chart["_star"]).rows
    if len(rows := rows.drop_duplicates(["_series", "stretch"])):
        middles, size = (rows["since"] + rows["until"]) / 2, 5 if _hours_in(chart) <= 24 else 4
        chart.ax.plot(middles, rows["height"], "*", color="black", mec="white", mew=0.2, ms=size)
