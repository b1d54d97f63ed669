"""Histories drawn along time: a job's, a task's, a machine's, or a made-up one."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from trace_lib.errors import InputError
from trace_lib.plots import scales
from trace_lib.plots.core import Plot, canvas, known
from trace_lib.plots.gantt_chart import boxes, first_free
from trace_lib.plots.style import NOT_ENDED, OUTCOME_COLORS, subplots
from trace_lib.plots.words import name_of, plain

_STARTS = ("SCHEDULE", "UPDATE_RUNNING")
_WAITS = ("SUBMIT", "QUEUE", "ENABLE", "UPDATE_PENDING")


def job_timeline(
    history: pd.DataFrame, ax: Axes | None = None, *, task: int | None = None, top: int = 20
) -> Axes:
    """`Store.job`: the attempts of `top` evenly spaced tasks, or those of one `task`."""
    attempts, lane = _attempts(history), "task" if task is None else "attempt"
    if task is not None and (attempts := attempts[attempts["task"] == task]).empty:
        raise InputError(f"The job has no task {task!r}.")
    lanes = np.sort(attempts[lane].unique())
    height = min(0.8 + 0.15 * len(lanes), 2.2)
    plot = canvas(history, ax or subplots(width="page", height=height)[1])
    shown = lanes[np.unique(np.linspace(0, len(lanes) - 1, top).round().astype(int))]
    if len(shown) < len(lanes):
        plot.note(f"Of its {len(lanes):,} {lane}s, {len(shown)} are drawn.")
    attempts = attempts[attempts[lane].isin(shown)].copy()
    attempts[["begin", "start", "end"]] -= attempts["begin"].min()
    _draw(plot, attempts.assign(y=np.searchsorted(shown, attempts[lane])))
    ticks = range(0, len(shown), -(-len(shown) // 7))
    plot.axes[0].set_yticks(ticks, [name_of(lane, shown[tick]) for tick in ticks])
    return plot.finish("Time since the first event", lane.capitalize(), "elapsed")


def machine_timeline(history: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Store.machine`: the attempts that ran on it, and when it was removed."""
    runs = known(_attempts(history), "start", need="Nothing was seen to run on this machine.")
    hours = {
        "begin": runs["start"] / 3600,
        "start": runs["start"] / 3600,
        "end": runs["end"] / 3600,
    }
    runs, plot = first_free(runs.assign(**hours, height=1, floor=0)), canvas(history, ax)
    _draw(plot, runs.assign(y=runs["low"]))
    own = history[history["event"].isin(["ADD", "REMOVE"])]
    absent = own.assign(until=own["time_s"].shift(-1).fillna(np.inf)).query("event == 'REMOVE'")
    spans = absent[["time_s", "until"]].to_numpy(float) / 3600
    for start, end in spans.clip(runs["start"].min(), runs["end"].max()):
        if end > start:
            plot.entry("removed", plot.axes[0].axvspan(start, end, fc="none", ec="0.6", hatch="xx"))
    scales.clock_axis(plot.axes[0], next(iter(history.attrs.get("clocks", {}).values()), None))
    return plot.finish(ylabel="Attempts on the machine", y="count")


def sketch(histories: Mapping[str, str], ax: Axes | None = None, *, unit: str = "Minutes") -> Axes:
    """Made-up histories by name, such as `{"task": "SUBMIT@0 SCHEDULE@2 FINISH@9"}`.

    END@9 leaves a history open. Each wait and run is labelled with its length in `unit`.
    """
    rows = []
    for lane, text in enumerate(histories.values()):
        for word in text.split():
            match = re.fullmatch(r"(\w+)@(\d+\.?\d*)", word)
            if not match or match[1] not in (*_WAITS, *_STARTS, *OUTCOME_COLORS, "END"):
                raise InputError(f"{word!r} is not an event and its time, such as SUBMIT@0.")
            rows.append((0, lane, match[1], float(match[2])))
    events = pd.DataFrame(rows, columns=["job", "task", "event", "time_s"])
    events.attrs["end_s"] = events["time_s"].max()
    attempts = _attempts(events[events["event"] != "END"]).rename(columns={"task": "y"})
    plot = canvas(events, ax or subplots(width=5, height=0.7 + 0.25 * len(histories))[1])
    _draw(plot, attempts)
    look: Any = {"ha": "center", "va": "center_baseline", "size": 7}
    look["bbox"] = {"facecolor": "white", "linewidth": 0, "boxstyle": "round,pad=0.1"}
    for row in attempts.fillna({"start": attempts["end"]}).itertuples():
        for left, right in ((row.begin, row.start), (row.start, row.end)):
            if right > left:
                plot.axes[0].text((left + right) / 2, row.y, f"{right - left:g}", **look)
    plot.axes[0].set_yticks(range(len(histories)), list(map(plain, histories)))
    return plot.finish(unit, x="count")


def _attempts(history: pd.DataFrame) -> pd.DataFrame:
    """A row for each attempt, with its `begin`, `start` and `end` cut to the time that was seen."""
    events = known(history, "job", "task", "event", "time_s", need="No task has an event here.")
    times = events["time_s"].astype(float)
    seen = times[np.isfinite(times)]
    last = history.attrs.get("end_s", seen.max() if len(seen) else 0)
    times = times.clip(history.attrs.get("start_s", min([0, *seen.nsmallest(1)])), last)
    ends = events["event"].isin(OUTCOME_COLORS)
    in_window = ends & (events["time_s"] <= last)
    numbers = ends.groupby([events["job"], events["task"]]).cumsum() - ends
    parts = events[["job", "task"]].assign(
        attempt=events.get("attempt", numbers),
        begin=times,
        start=times.where(events["event"].isin(_STARTS)),
        end=times.where(in_window),
        outcome=events["event"].astype(str).where(in_window),
    )
    attempts = parts.groupby(["job", "task", "attempt"], as_index=False).first()
    return attempts.fillna({"end": last, "outcome": NOT_ENDED})


def _draw(plot: Plot, attempts: pd.DataFrame) -> None:
    """A thin bar while an attempt waits, and a thick one, by how it ends, while it runs."""
    ax, y, started = plot.axes[0], attempts["y"], attempts["start"].fillna(attempts["end"])
    if (started > attempts["begin"]).any():
        boxes(ax, attempts["begin"], started, y - 0.06, y + 0.06, color="0.55", linewidth=0)
        plot.entry("waiting", *ax.plot([], [], color="0.55"))
    is_long = attempts["end"] - started > (attempts["end"].max() - attempts["begin"].min()) / 100
    for outcome in (*OUTCOME_COLORS, NOT_ENDED):
        if (own := attempts["outcome"] == outcome).any():
            look = plot.drawing.look("outcome", outcome, outcome).fill() | {"linewidth": 0.3}
            plot.entry(outcome, Patch(**look))
            ink = look["facecolor"] if look["facecolor"] != "1" else "0.5"  # so an instant shows
            look["edgecolor"] = np.where(is_long[own], look["edgecolor"], ink).tolist()
            boxes(ax, started[own], attempts["end"][own], y[own] - 0.35, y[own] + 0.35, **look)
    ax.margins(x=0.005)
    ax.autoscale_view()
    ax.set_ylim(y.max() + 0.6, -0.6)
