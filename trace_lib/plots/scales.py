"""Axes that read well: shares, decades, durations and clocks."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from trace_lib.plots.words import short_count

_DURATIONS = {1e-3: "1 ms", 1: "1 s", 60: "1 min", 3600: "1 h", 86400: "1 d", 30 * 86400: "30 d"}
_BETWEEN = {0.1: "0.1 s", 10: "10 s", 600: "10 min", 6 * 3600: "6 h", 7 * 86400: "7 d"}
_UNITS_FROM = {5 * 86400: (86400, "d"), 3 * 3600: (3600, "h"), 600: (60, "min")}
# Steps between a clock's ticks, in hours. Months count less, since their labels are longer.
_STEPS = {f"{n}min": n / 60 for n in (1, 5, 15, 30, 60, 120, 180, 360, 720)}
_STEPS |= {
    "1D": 24,
    "2D": 48,
    "7D": 168,
    "14D": 336,
    "MS": 600,
    "QS": 1800,
    "2QS": 3600,
    "YS": 8000,
}


def apply(ax: Axes, side: str, scale: str) -> None:
    """Give the "x" or "y" axis a scale, once its data is drawn. The words of `scale` combine.

    "log", "duration" (seconds, logarithmic), "percent", "whole" (0 to 100%), "zero" (from 0),
    "count" (whole numbers) and "elapsed" (seconds, shown in a unit that suits their span).
    """
    axis, words = getattr(ax, f"{side}axis"), scale.split()
    if "log" in words or "duration" in words:
        getattr(ax, f"set_{side}scale")("log")
        low, high = getattr(ax, f"get_{side}lim")()
        steps = (1, 2, 3, 4, 6, 8) if high < 8 * low else (1, 2, 5) if high < 150 * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=7 if len(steps) == 1 else 12))
        axis.set_major_formatter(lambda value, _: _decade(value))
        axis.set_minor_locator(ticker.NullLocator())
        if "duration" in words:
            named = _DURATIONS | (_BETWEEN if np.log10(high / low) < 2.1 * _inches(ax) else {})
            if sum(low <= time <= high for time in named) < 2:
                ax.set(**{f"{side}lim": (low / 10, high * 10)})
            axis.set_major_locator(ticker.FixedLocator(sorted(named)))
            axis.set_major_formatter(lambda value, _: named.get(value, ""))
    if "whole" in words:
        ax.set(**{f"{side}lim": (0, 1.02 if ax.lines else 1)})
    if "zero" in words:
        tops = [
            getattr(each.dataLim, f"{side}max")
            for each in getattr(ax, f"get_shared_{side}_axes")().get_siblings(ax)
        ]
        ax.set(**{f"{side}lim": (0, 1.05 * max(*tops, 0) or 1)})
        axis.set_major_formatter(lambda value, _: short_count(value))
    if "percent" in words or "whole" in words:
        axis.set_major_formatter(lambda value, _: f"{100 * value:.10g}%".replace("-", "\u2212"))
    if "count" in words:
        axis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    if "elapsed" in words:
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
        return f"{seconds / self.size:,.10g} {self.unit}" if seconds else "0"


def _inches(ax: Axes) -> float:
    return float(ax.bbox.width / ax.figure.dpi)


def _decade(value: float) -> str:
    return short_count(value) if value > 9e-4 else f"$10^{{{np.log10(value):.0f}}}$"


def clock_axis(ax: Axes, clock: dict[str, Any] | None) -> None:
    """Label an x axis of hours since hour zero with dates, if the cell has them."""
    (low, high), hour = ax.get_xlim(), pd.Timedelta(hours=1)
    if not (clock and clock.get("hour_zero")):
        size, unit = (24, "Days") if high - low > 120 else (1, "Hours")
        places = ticker.MaxNLocator(6, steps=[1, 2, 3, 6, 10]).tick_values(low / size, high / size)
        ax.set_xticks(np.array(places) * size, [f"{place:.10g}" for place in places])
        ax.set(xlim=(low, high), xlabel=f"{unit} since the trace began")
        return
    zero = pd.Timestamp(clock["hour_zero"]).tz_convert(clock["zone"])
    start, end, most = zero + low * hour, zero + high * hour, min(2.4 * _inches(ax), 8)
    step = next((step for step, hours in _STEPS.items() if (high - low) / hours < most), "5YS")
    times = pd.date_range(start.normalize(), end, freq=step)
    day = "%b %Y" if step.endswith("S") else "%b %d"
    texts = [time.strftime("%H:%M" if time.hour or time.minute else day) for time in times]
    ax.set_xticks((times - zero) / hour, texts)
    label = [f"Time from {start.day} {start:%b %Y}", f"({clock['zone'].replace('_', ' ')})"]
    ax.set(xlim=(low, high), xlabel=("\n" if most < 5 else " ").join(label))
