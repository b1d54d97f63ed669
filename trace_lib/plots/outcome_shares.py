"""The figure of the `task_outcomes` and `job_outcomes` tables."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from trace_lib.errors import InputError, MissingDataError
from trace_lib.plots.marks import cell_legend, fit_across, one_cell, require_rows, short_count
from trace_lib.plots.style import OUTCOME_COLORS, axes_for


def _duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size and seconds % size == 0:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s" if seconds else "0"


def _percent(share: float) -> str:
    return f"{100 * share:.6g}"


_number = "{:g}".format

# The column that names a group, its axis label, and how to write one of its values.
_TRAITS: dict[str, tuple[str, Callable[..., str]]] = {
    "priority": ("Priority", _number),
    "tier": ("Tier", str),
    "has_parent": ("Job", lambda has: "with a parent" if has else "without a parent"),
    "running_time_s_from": ("Running time", _duration),
    "duration_s_from": ("Duration of the job", _duration),
    "cpu_request_from": ("CPU request", _number),
    "memory_request_from": ("Memory request", _number),
    "concurrency_from": ("Other tasks on the machine", _number),
    "reserved_cpu_from": ("Reserved CPU (% of machine)", _percent),
    "reserved_memory_from": ("Reserved memory (% of machine)", _percent),
    "used_cpu_from": ("Used CPU (% of machine)", _percent),
    "used_memory_from": ("Used memory (% of machine)", _percent),
    "tasks_from": ("Tasks in the job", _number),
    "locality_from": ("Locality (machines per task)", _number),
}


def outcomes(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The share of each outcome per group, for one cell, from `task_outcomes` or `job_outcomes`.

    Bins stand between their edges. Above each bar is its size, with a star if one job holds over
    half of its attempts. The row of unknown values is not drawn.
    """
    trait = next((column for column in _TRAITS if column in table), None)
    if trait is None or "finish_share" not in table:
        raise InputError("This plot needs a table from task_outcomes or job_outcomes.")
    axis_label, write = _TRAITS[trait]
    rows = require_rows(one_cell(table), "finish_share").dropna(subset=trait)
    if rows.empty:
        raise MissingDataError(f'"{axis_label}" is unknown for everything that ended.')
    ax = axes_for(table, ax)
    if trait.endswith("_from"):
        upper = rows[trait.removesuffix("from") + "to"]
        edges = sorted({*rows[trait], *upper})
        places = np.array([edges.index(edge) + 0.5 for edge in rows[trait]])
        ticks = ["∞" if math.isinf(edge) else write(edge) for edge in edges]
        ax.set_xlim(-0.1, len(ticks) - 0.9)
    else:
        places, ticks = np.arange(len(rows)), [write(value) for value in rows[trait]]
        ax.set_xlim(-0.6, len(ticks) - 0.4)

    below = np.zeros(len(rows))
    for outcome, color in OUTCOME_COLORS.items():
        shares = rows[f"{outcome.lower()}_share"].to_numpy()
        if (drawn := shares > 0).any():
            ax.bar(places[drawn], shares[drawn], 0.85, below[drawn], color=color, label=outcome)
            below = below + shares

    unit = "attempts" if "attempts" in rows else "jobs"
    stars = rows.get("largest_job_share", rows[unit] * 0) > 0.5
    sizes = [short_count(n) + "*" * star for n, star in zip(rows[unit], stars, strict=True)]
    slots = len(ticks) - trait.endswith("_from")
    if fit_across(ax, ticks, places=slots):
        ax.set_xticks(range(len(ticks)), ticks)
    else:  # on its side, ∞ reads as 8
        ax.set_xticks(range(len(ticks)), [tick.replace("∞", "inf") for tick in ticks], rotation=90)
    upright = not fit_across(ax, sizes, points=5.5, places=slots)
    for place, size in zip(places, sizes, strict=True):
        ax.text(place, 1.015, size, ha="center", va="bottom", size=5.5, rotation=90 * upright)
    ax.set(xlabel=axis_label, ylabel=f"Share of {unit}", ylim=(0, 1.25 if upright else 1.08))
    ax.set_yticks(np.linspace(0, 1, 5))
    ax.spines["left"].set_bounds(0, 1)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    cell_legend(ax)
    return ax
