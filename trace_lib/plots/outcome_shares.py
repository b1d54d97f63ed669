"""The figure of the `task_outcomes` and `job_outcomes` tables."""

import math

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import MissingDataError
from trace_lib.plots import layout, marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    grouping,
    one_cell,
    require_columns,
)
from trace_lib.plots.style import OUTCOME_COLORS

_AXIS_LABELS = {
    "has_parent": "Job",
    "running_time_s_from": "Running time",
    "duration_s_from": "Duration of the job",
    "cpu_request_from": "CPU request",
    "memory_request_from": "Memory request",
    "gpu_request_from": "GPU request",
    "concurrency_from": "Other tasks on the machine",
    "reserved_cpu_from": "Reserved CPU (% of machine)",
    "reserved_memory_from": "Reserved memory (% of machine)",
    "used_cpu_from": "Used CPU (% of machine)",
    "used_memory_from": "Used memory (% of machine)",
    "tasks_from": "Tasks in the job",
    "locality_from": "Locality (machines per task)",
}
SHARES = {outcome: f"{outcome.lower()}_share" for outcome in OUTCOME_COLORS}


@draws('borg.task_outcomes(by="running_time", pool=True)')
def outcomes(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12) -> Axes:
    """The share of each outcome per group, for one cell.

    The table is that of `borg.task_outcomes` or `borg.job_outcomes`, with any grouping.

    Bins stand between their edges. Above each bar is its size, with a star if one job holds over
    half of its attempts or of the unsuccessful ones. Rows whose bin is unknown are counted in a
    note. Shares with intervals are drawn as points, since a stack cannot show them.
    """
    require_columns(table, "finish_share", source="borg.task_outcomes or borg.job_outcomes")
    chart, keys = Chart(one_cell(table), ax, "finish_share"), grouping(table)
    unit = "attempts" if "attempts" in table else "jobs"
    binned = [key for key in keys if key.endswith("_from")]
    chart = _of_known_bins(chart, binned, unit)
    if len(keys) == len(binned) == 1:
        chart = _between_edges(chart, binned[0])
    else:
        chart = chart.categories(keys, unit, top)
    chart.ax.set_xlabel(", ".join(_label(table, key) for key in keys))

    chart = chart.flagged(unit, where=unit != "jobs")
    visible = (chart["finish_share"] < 1 - marks.VISIBLE) & ~chart["_star"]
    chart = chart.starred("unsuccessful attempts", "most_unsuccessful_job", where=visible)
    shares = chart.melted("outcome", SHARES).colored(["outcome"])
    marks.stacks(shares.assign(_width=0.85), "value", crowded=True)
    scales.share_y(chart.ax, f"Share of {unit}", margin=0.03 * shares.has_interval("value"))
    marks.sizes(chart, unit, stars=True, alive=True)
    return chart.finish()


def _label(table: pd.DataFrame, key: str) -> str:
    label = _AXIS_LABELS.get(key, words.heading([key]))
    unit = words.unit_of(table, key.split("_")[0]) if key.endswith("_request_from") else ""
    return f"{label} ({words.plain(unit)})" if unit else label


def _of_known_bins(chart: Chart, binned: list[str], unit: str) -> Chart:
    """The rows whose bins are known. A note counts the others."""
    unknown = chart.rows[binned].isna().any(axis="columns")
    if unknown.all():
        label = _label(chart.table, binned[0])
        raise MissingDataError(f'"{label}" is unknown for everything that ended.')
    if count := chart.column(unit)[unknown].sum():
        panel = chart.in_panel()
        face = f"{'Some' if panel else words.short_count(count)} {unit} of unknown bin not drawn"
        chart.note(face, f"The bin is unknown for {count:,.0f} {unit}{panel}, which are not drawn.")
    return chart.where(~unknown)


def _between_edges(chart: Chart, key: str) -> Chart:
    """The edges of the bins along the x axis, and each row between its own two."""
    ends, shared = (key, key.removesuffix("from") + "to"), chart.table.attrs.get("edges", {})
    edges = sorted({edge for end in ends for edge in shared.get(end, chart[end])})
    scale = 100 if "%" in _AXIS_LABELS.get(key, "") else 1
    ticks = ["∞" if math.isinf(edge) else words.name_of(key, float(scale * edge)) for edge in edges]
    ax, bins = chart.ax, len(edges) - 1
    ax.set_xlim(-0.1, bins + 0.1)
    if layout.fit_across(ax, ticks, places=bins):
        ax.set_xticks(range(len(edges)), ticks, size=6.5)
    elif layout.fit_across(ax, [max(tick.split(), key=len) for tick in ticks], places=bins):
        ax.set_xticks(range(len(edges)), [tick.replace(" ", "\n") for tick in ticks], size=6.5)
    else:  # On its side, ∞ reads as 8.
        ax.set_xticks(range(len(edges)), [tick.replace("∞", "inf") for tick in ticks], rotation=90)
    return chart.at([edges.index(edge) + 0.5 for edge in chart[key]], key)
