"""Axes and ticks that fit a narrow figure."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import (
    FuncFormatter,
    LogFormatterSciNotation,
    LogLocator,
    MaxNLocator,
    MultipleLocator,
    NullFormatter,
    PercentFormatter,
)

HOURS_BEFORE_DAYS = 96
DURATIONS = {1e-3: "1 ms", 0.1: "0.1 s", 1: "1 s", 10: "10 s", 60: "1 min", 600: "10 min"}
DURATIONS |= {3600: "1 h", 86400: "1 d", 30 * 86400: "30 d"}


def linear_y(ax: Axes, label: str, low: float | None = 0, high: float | None = None) -> None:
    """Label the y axis and set its ends. None keeps an end where the data put it."""
    ax.set(ylabel=label, ylim=(low, high))
    ax.grid(True, axis="y")


def share_y(ax: Axes, label: str, *, margin: float = 0.02) -> None:
    """Make the y axis run from 0 to 100%."""
    ax.set_yticks(np.linspace(0, 1, 5))
    linear_y(ax, label, -margin, 1 + margin)
    percent(ax.yaxis)


def log_y(ax: Axes, label: str) -> None:
    """Make the y axis logarithmic, around what is drawn and at least a factor of 4 tall."""
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    linear_y(ax, label, low / 1.2, max(high * 1.3, low * 4))
    plain_log_labels(ax.yaxis)


def log_x(ax: Axes, label: str, low: float | None = None, high: float | None = None) -> None:
    """Make the x axis logarithmic, by default around what is drawn."""
    ax.set(xscale="log", xlabel=label)
    ax.set_xlim(low, high)
    plain_log_labels(ax.xaxis)
    ax.grid(True)


def duration_x(ax: Axes, label: str, shortest_s: float, longest_s: float) -> None:
    """Make the x axis a logarithmic one of seconds, labelled with 1 min, 1 h and so on."""
    low, high = shortest_s / 1.5, longest_s * 1.5
    ticks = {at: text for at, text in DURATIONS.items() if low <= at <= high}
    if high / low > 1e6:
        ticks = {at: text for at, text in ticks.items() if at not in (0.1, 10, 600)}
    log_x(ax, label if len(ticks) > 1 else f"{label} (s)", low, high)
    if len(ticks) > 1:
        only_ticks(ax.xaxis, ticks)


def hours_x(ax: Axes, first_h: float, last_h: float, since: str = "since the trace began") -> float:
    """Make the x axis one of hours or of days. Returns the hours in one unit."""
    unit, size = ("Days", 24) if last_h - first_h > HOURS_BEFORE_DAYS else ("Hours", 1)
    ax.set(xlim=(first_h / size, last_h / size), xlabel=f"{unit} {since}")
    if size == 1 and last_h - first_h > 2:
        step = next(hours for hours in (1, 2, 3, 6, 12, 24) if last_h - first_h <= 6 * hours)
        ax.xaxis.set_major_locator(MultipleLocator(step))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.ticklabel_format(axis="x", useOffset=False)
    return size


def seconds_x(ax: Axes) -> None:
    """Label the x axis in seconds, hours or days, by its length. The data stay in seconds."""
    first, last = ax.get_xlim()
    unit, size = ("s", 1) if last - first < 3 * 3600 else ("hours", 3600)
    if last - first > HOURS_BEFORE_DAYS * 3600:
        unit, size = "days", 86_400
    ax.set_xlabel(f"Time ({unit})")
    if size > 1:
        ax.xaxis.set_major_locator(_LocatorInUnits(size))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: f"{seconds / size:,.10g}"))


def percent(axis: Axis) -> None:
    axis.set_major_formatter(PercentFormatter(1))


def whole_numbers(axis: Axis, most: Any = 6, steps: list[int] | None = None) -> None:
    axis.set_major_locator(MaxNLocator(most, integer=True, min_n_ticks=1, steps=steps))


def only_ticks(axis: Axis, labels: dict[Any, str]) -> None:
    """Give the axis a label at each of these places, and no other tick."""
    axis.set_ticks(list(labels), list(labels.values()))
    axis.set_ticks([], minor=True)


def lanes_y(ax: Axes, labels: list[str]) -> None:
    """Name the lanes 0, 1, 2 and so on, from the top."""
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)


def plain_log_labels(axis: Axis) -> None:
    """Write 1, 2, 5, 10 on a log axis, not powers of ten, unless the numbers would be long."""
    low, high = sorted(axis.get_view_interval())
    axis.set_minor_formatter(NullFormatter())
    longest = 2e4 if isinstance(axis, XAxis) else 1e6
    if (low < 1e-4 or high > longest) and high / low > 20:
        axis.set_major_locator(LogLocator())
        axis.set_major_formatter(LogFormatterSciNotation())
        return
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 200 else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))


class _LocatorInUnits(MaxNLocator):
    def __init__(self, size: float) -> None:
        super().__init__("auto", steps=[1, 2, 5, 10])
        self._size = size

    def tick_values(self, vmin: float, vmax: float) -> Any:
        return np.asarray(super().tick_values(vmin / self._size, vmax / self._size)) * self._size
