"""Figures of the `time_waste` and `resource_waste` tables."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    one_cell,
    require_rows,
)
from trace_lib.plots.questions import split_bars
from trace_lib.plots.terminations import along_outcomes


@draws("borg.time_waste(pool=True)", relative=True)
def time_waste(
    table: pd.DataFrame, ax: Axes | None = None, *, relative: bool = False, top: int = 12
) -> Axes:
    """Task-hours in each phase per task outcome and group, for one cell, on a log axis.

    Parameters
    ----------
    relative
        Draw each outcome's time as one bar, split by phase.
    """
    chart = along_outcomes(Chart(one_cell(table), ax, "phase", "seconds"), "task", "seconds", top)
    chart = chart.assign(hours=chart["seconds"] / 3600).colored(["phase"])
    if relative:
        chart = chart.assign(share=chart["hours"] / chart.place_total("hours"))
        chart = chart.with_interval("share", "share_of_outcome")
        marks.stacks(chart.flagged("time", where=chart["share"] >= marks.VISIBLE), "share")
        scales.share_y(chart.ax, "Share of the tasks' time", margin=0)
        marks.sizes(chart.totals("hours"), "hours", unit="task-hours")
    else:
        chart = chart.with_interval("hours", "seconds", 1 / 3600).flagged("time").dodged(0.6)
        marks.points(chart, "hours")
        scales.log_y(chart.ax, "Time (task-hours)")
        marks.sizes(chart, "jobs")
    return chart.finish()


@draws('borg.resource_waste(by="tier", pool=True)', resource="memory")
def resource_waste(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    resource: str = "cpu",
    measure: str = "requested",
    top: int = 12,
) -> Axes:
    """One bar per cell and group: its resource-hours, split by task outcome, and their total.

    The table's intervals are of shares of the cell, so groups that have them are drawn as such.

    Parameters
    ----------
    resource
        "cpu", "memory" or "gpu".
    measure
        "requested" or "used".
    """
    check_choice("resource", resource, words.RESOURCE_NAMES)
    check_choice("measure", measure, ("requested", "used"))
    column = f"{measure}_{resource}_h"
    if resource == "gpu" and column not in table:
        raise MissingDataError(f"The store has no {measure} GPUs.")
    if measure == "used" and column in table and table[column].isna().all():
        raise MissingDataError(
            "Used resources need the task_usage or instance_usage files, or a log's TotalCPU."
        )
    require_rows(table, "cell", column)
    job = "largest_job" if column == "requested_cpu_h" else f"largest_job_{measure}_{resource}"
    hours = f"{measure} {words.hours_of(table, resource)}"
    # Every resource ranks the groups by the same one, so that panels share an order.
    ranks = (f"{measure}_{name}_h" for name in ("cpu", "gpu", "memory"))
    size = next(name for name in ranks if name in table and table[name].notna().any())
    chart = Chart(table, ax, shows=words.NOT_ENDED)
    chart = split_bars(chart, column, "outcome", of=hours, star=(hours, job), size=size, top=top)
    chart.note_unit()
    return chart.finish()
