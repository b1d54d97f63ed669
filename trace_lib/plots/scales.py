"""Axes that read well: shares, decades, durations and clocks."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from trace_lib.plots.words import short_count

_dates: Any = dates  # which has no types
DECADES = ("log", "log percent", "duration")  # the scales that are logarithmic
_DURATIONS = {1e-3: "1 ms", 1: "1 s", 60: "1 min", 3600: "1 h", 86400: "1 d", 30 * 86400: "30 d"}
_BETWEEN = {0.1: "0.1 s", 10: "10 s", 600: "10 min", 6 * 3600: "6 h", 7 * 86400: "7 d"}
_UNITS_FROM = {5 * 86400: (86400, "d"), 3 * 3600: (3600, "h"), 600: (60, "min")}
_DATES = {"formats": ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S"]}
_DATES |= {"zero_formats": ["", "%Y", "%b %d", "%b %d", "%H:%M", "%H:%M"]}


def apply(ax: Axes, side: str, scale: str) -> None:
    """Give the "x" or "y" axis a scale, once its data is drawn. The words of `scale` combine.

    "log", "duration" (seconds, logarithmic), "percent", "whole" (0 to 100%), "zero" (from 0),
    "count" (whole numbers) and "elapsed" (seconds, shown in a unit that suits their span).
    """
    axis, set_limits = getattr(ax, f"{side}axis"), getattr(ax, f"set_{side}lim")
    low, high = axis.get_view_interval()
    if "log" in scale:
        steps = (1, 2, 3, 4, 6, 8) if high < 8 * low else (1, 2, 5) if high < 150 * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=7 if len(steps) == 1 else 12))
        power = ticker.LogFormatterSciNotation(minor_thresholds=(np.inf, np.inf))
        axis.set_major_formatter(power if low < 5e-5 else lambda value, _: short_count(value))
    if "duration" in scale:
        named = _DURATIONS | (_BETWEEN if np.log10(high / low) < 2.1 * inches_of(ax) else {})
        if sum(low <= time <= high for time in named) < 2:
            below = max((time for time in named if time <= low), default=low)
            set_limits(below, min((time for time in named if time >= high), default=high))
        axis.set_major_locator(ticker.FixedLocator(sorted(named)))
        axis.set_major_formatter(lambda value, _: named.get(value, ""))
    axis.set_minor_locator(ticker.NullLocator() if scale in DECADES else axis.get_minor_locator())
    if "whole" in scale:
        set_limits(0, 1.02 if ax.lines else 1)
    if "zero" in scale:
        shared = getattr(ax, f"get_shared_{side}_axes")().get_siblings(ax)
        set_limits(0, 1.05 * max(0, *(getattr(each.dataLim, f"{side}max") for each in shared)) or 1)
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda value, _: short_count(value))
    if "percent" in scale or "whole" in scale:
        axis.set_major_formatter(lambda value, _: f"{100 * value:.10g}%".replace("-", "\u2212"))
    if "count" in scale:
        axis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    if "elapsed" in scale:
        axis.set_major_locator(times := _Times("auto", steps=[1, 2, 5, 10]))
        axis.set_major_formatter(times.name)


class _Times(ticker.MaxNLocator):
    """Ticks for seconds, at round numbers of a unit that suits the span in view."""

    size, unit = 1, "s"

    def tick_values(self, vmin: float, vmax: float) -> Any:
        suited = (unit for least, unit in _UNITS_FROM.items() if vmax - vmin >= least)
        self.size, self.unit = next(suited, (1, "s"))
        return np.asarray(super().tick_values(vmin / self.size, vmax / self.size)) * self.size

    def name(self, seconds: float, _: object) -> str:
        return f"{seconds / self.size:,.10g} {self.unit}".replace("-", "\u2212") if seconds else "0"


def inches_of(ax: Axes) -> float:
    return float(ax.bbox.width / ax.figure.dpi)


def clock_axis(ax: Axes, clock: dict[str, Any] | None) -> None:
    """Label an x axis of hours since hour zero with dates, if the cell has them."""
    (low, high), hour = ax.dataLim.intervalx, pd.Timedelta(hours=1)
    if clock and clock.get("hour_zero"):
        zero, is_narrow = pd.Timestamp(clock["hour_zero"]), inches_of(ax) < 2.2
        start, end = ((zero + hours * hour).tz_convert(clock["zone"]) for hours in (low, high))
        locator = _dates.AutoDateLocator(clock["zone"], *(2, 5) if is_narrow else (3, 8))
        places = locator.tick_values(start.to_pydatetime(warn=False), end.to_pydatetime(warn=False))
        texts = _dates.ConciseDateFormatter(locator, clock["zone"], **_DATES).format_ticks(places)
        ax.set_xticks(24 * (places - _dates.date2num(zero)), texts)
        label = f"Time from {start.day} {start:%b %Y} ({clock['zone'].replace('_', ' ')})"
        label = label.replace(" (", "\n(") if is_narrow else label
    else:
        size, unit = (24, "Days") if high - low > 120 else (1, "Hours")
        places = ticker.MaxNLocator(6, steps=[1, 2, 3, 6, 10]).tick_values(low / size, high / size)
        ax.set_xticks(np.array(places) * size, [f"{place:.10g}" for place in places])
        label = f"{unit} since the trace began"
    ax.set(xlim=ax.xaxis.get_major_locator().nonsingular(low, high), xlabel=label)
