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
from trace_lib.plots.boxes import boxes, first_free
from trace_lib.plots.core import Plot, canvas, known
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
    plot = canvas(
        history, ax or subplots(width="page", height=min(0.8 + 0.15 * len(lanes), 2.2))[1]
    )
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
    since, until = runs[["start", "end"]].to_numpy(float).T / 3600
    rows, lanes, _ = first_free(np.zeros(len(runs), np.intp), since, until, np.ones(len(runs))).T
    plot = canvas(history, ax)
    _draw(plot, runs.assign(begin=since, start=since, end=until, y=lanes[rows.argsort()]))
    own = history[history["event"].isin(["ADD", "REMOVE"])]
    absent = own.assign(until=own["time_s"].shift(-1).fillna(np.inf)).query("event == 'REMOVE'")
    for start, end in (absent[["time_s", "until"]].to_numpy(float) / 3600).clip(
        since.min(), until.max()
    ):
        if end > start:
            plot.entry(
                "removed", plot.axes[0].axvspan(start, end, fc="none", ec="0.6", hatch="xx", lw=0)
            )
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
    box = {"facecolor": "white", "linewidth": 0, "boxstyle": "round,pad=0.1"}
    started = attempts["start"].fillna(attempts["end"])
    for since, until in ((attempts["begin"], started), (started, attempts["end"])):
        for y, left, right in zip(attempts["y"], since, until, strict=True):
            if right > left:
                plot.axes[0].text(
                    (left + right) / 2,
                    y,
                    f"{right - left:g}",
                    ha="center",
                    va="center_baseline",
                    size=7,
                    bbox=box,
                )
    plot.axes[0].set_yticks(range(len(histories)), list(map(plain, histories)))
    return plot.finish(unit, x="count")


def _attempts(history: pd.DataFrame) -> pd.DataFrame:
    """A row for each attempt, with its `begin`, `start` and `end` cut to the time that was seen."""
    events = known(
        history, "job", "task", "event", "time_s", need="The history has no task events."
    )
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
    for outcome in (*OUTCOME_COLORS, NOT_ENDED):
        if len(own := attempts[attempts["outcome"] == outcome]):
            look: dict[str, Any] = plot.drawing.look("outcome", outcome, outcome).fill()
            look |= {"edgecolor": "0.1", "linewidth": 0.3}  # so that an instant shows too
            plot.entry(outcome, Patch(**look))
            ink = look["facecolor"] if look["facecolor"] != "1" else "0.5"
            is_long = (
                own["end"] - started[own.index]
                > np.ptp(attempts[["begin", "end"]].to_numpy()) / 100
            )
            look["edgecolor"] = np.where(
                is_long, "1.0" if outcome == "FAIL" else "0.1", ink
            ).tolist()
            boxes(ax, started[own.index], own["end"], own["y"] - 0.35, own["y"] + 0.35, **look)
    ax.margins(x=0.005)
    ax.autoscale_view()
    ax.set_ylim(y.max() + 0.6, -0.6)
