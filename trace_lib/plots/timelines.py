"""Histories drawn along time: a job's, a task's, a machine's, or a made-up one."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import InputError, MissingDataError
from trace_lib.plots import scales
from trace_lib.plots.boxes import boxes, first_free
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import one_cell, require_columns, require_rows
from trace_lib.plots.style import MISSING_COLOR, OUTCOME_COLORS, PHASE_COLORS, Look, subplots
from trace_lib.plots.words import NOT_ENDED, name_of, plain

_STARTS = ("SCHEDULE", "UPDATE_RUNNING")
_WAITS = ("SUBMIT", "QUEUE", "ENABLE", "UPDATE_PENDING")
_UNITS = (
    (4 * 86400, 86400, "Days"),
    (3 * 3600, 3600, "Hours"),
    (180, 60, "Minutes"),
    (0, 1, "Seconds"),
)
_COLORS = {**OUTCOME_COLORS, NOT_ENDED: MISSING_COLOR}
_SHORTEST_PARTED = 0.01  # of the time that is drawn


@draws("`Store.job`")
def job_timeline(
    history: pd.DataFrame, ax: Axes | None = None, *, task: int | None = None, top: int = 40
) -> Axes:
    """One job's attempts along time: a thin bar while waiting, and a thick one while running.

    An attempt has the colour of its termination, which a tick marks.

    Parameters
    ----------
    task
        Draw only this task, with a line for each attempt. By default each task has a line.
    top
        The most lines to draw. Of more, an evenly spaced choice is drawn.

    Examples
    --------
    >>> import trace_lib as tl
    >>> from trace_lib import borg, plots
    >>> trace = tl.open_store()
    >>> busiest = borg.top_jobs(trace).iloc[0]
    >>> ax = plots.job_timeline(trace.job(busiest["job"], cell=busiest["cell"]))
    """
    attempts = _attempts(history)
    if task is not None and (attempts := attempts[attempts["task"] == task]).empty:
        raise InputError(f"The job has no task {task!r}.")
    chart, lane = Chart(history, ax), "task" if task is None else "attempt"
    lanes = np.sort(attempts[lane].unique())
    spaced = np.linspace(0, len(lanes) - 1, min(top, len(lanes))).round().astype(int)
    ax, shown = chart.ax, lanes[np.unique(spaced)]
    if len(shown) < len(lanes):
        caption = f"The figure shows {len(shown)} of the {len(lanes):,} {lane}s, evenly spaced."
        chart.note(f"{len(shown)} of {len(lanes):,} {lane}s", caption)
    attempts = attempts[attempts[lane].isin(shown)]
    attempts = attempts.assign(y=np.searchsorted(shown, attempts[lane]))
    first, last = attempts["begin"].min(), attempts["end"].max()
    size, unit = next((size, unit) for least, size, unit in _UNITS if last - first >= least)
    times = ["begin", "start", "end"]
    attempts[times] = (attempts[times] - first) / size
    _draw(chart, attempts, max(len(shown), 4))
    if len(attempts) > len(shown):  # short attempts merge into what looks like one long run
        chart.note(f"{len(attempts):,} attempts drawn")
    ticks = range(0, len(shown), -(-len(shown) // 10))
    ax.set_yticks(ticks, [name_of(lane, shown[tick]) for tick in ticks])
    job = plain(name_of("job", attempts["job"].iloc[0]))
    ax.set_xlabel(f"{unit} since hour {first / 3600:,.2f} of the trace")
    ax.set_ylabel(f"Task of job {job}" if task is None else f"Attempt of task {task}\nof job {job}")
    return chart.finish()


@draws("`Store.machine`")
def machine_timeline(history: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The attempts that ran on one machine, in the colour of their termination, and its absences.

    Each attempt takes the first line that is free, so the lines in use show how many ran at once.

    Examples
    --------
    >>> import trace_lib as tl
    >>> from trace_lib import plots
    >>> trace = tl.open_store()
    >>> cell, machine = trace.sql("SELECT cell, machine FROM attempts WHERE machine > 0").iloc[0]
    >>> ax = plots.machine_timeline(trace.machine(machine, cell=cell))
    """
    runs = _attempts(history).dropna(subset="start").sort_values("start", kind="stable")
    if runs.empty:
        raise MissingDataError("Nothing was seen to run on this machine.")
    since, until = runs[["start", "end"]].to_numpy(float).T
    lanes = first_free(np.zeros(len(runs), np.intp), since, until, np.ones(len(runs)))[:, 1]
    chart, in_use = Chart(history, ax), int(lanes.max()) + 1
    ax = chart.ax
    first, last = runs["start"].min(), max(runs["end"].max(), runs["start"].min() + 1)
    last = history.attrs.get("end_s", max(last, *history["time_s"][np.isfinite(history["time_s"])]))
    seconds = 3600 * scales.hours_x(ax, first / 3600, last / 3600)
    starts, ends = runs["start"] / seconds, runs["end"] / seconds
    _draw(chart, runs.assign(y=lanes, begin=starts, start=starts, end=ends), in_use)
    own = history[history["event"].isin(["ADD", "REMOVE"])]
    absent = own.assign(until=own["time_s"].shift(-1).fillna(last))
    absent = absent.query("event == 'REMOVE' and time_s < @last and until > @first")
    for number, span in enumerate(absent[["time_s", "until"]].to_numpy(float).clip(first, last)):
        label = "" if number else "removed"
        ax.axvspan(*span / seconds, color="#DDCC77", alpha=0.5, label=label, zorder=0)
    machine = plain(name_of("machine", history["machine"].dropna().iloc[0]))
    ax.set(ylim=(-0.6, in_use - 0.4), ylabel=f"Attempts on\nmachine {machine}")
    scales.whole_numbers(ax.yaxis, 5)
    return chart.finish()


def sketch(histories: Mapping[str, str], ax: Axes | None = None, *, unit: str = "Minutes") -> Axes:
    """Made-up histories, for a worked example. Each wait and each run is labelled with its length.

    Parameters
    ----------
    histories
        For each line's name, its events as `EVENT@time`, separated by spaces. An attempt without a
        termination lasts until the latest time given, which `END@time` can state.
    unit
        The label of the time axis.
    ax
        The Axes to draw on. By default, a new figure in the paper style.

    Examples
    --------
    >>> from trace_lib import plots
    >>> ax = plots.sketch({"task": "SUBMIT@0 SCHEDULE@2 EVICT@5 SUBMIT@5 SCHEDULE@6 FINISH@10"})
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
    ax = ax or subplots(width="page", height=0.9 + 0.3 * len(histories))[1]
    chart = Chart(events, ax)
    _draw(chart, attempts, len(histories))
    box = {"facecolor": "white", "linewidth": 0, "boxstyle": "round,pad=0.15"}
    look: Look = {"ha": "center", "va": "center", "size": 7, "bbox": box}
    started = attempts["start"].fillna(attempts["end"])
    for since, until in ((attempts["begin"], started), (started, attempts["end"])):
        for y, left, right in zip(attempts["y"], since, until, strict=True):
            if right > left:
                ax.text((left + right) / 2, y, f"{right - left:g}", **look)
    ax.set_yticks(range(len(histories)), [plain(name) for name in histories])
    scales.whole_numbers(ax.xaxis, 12, steps=[1, 2, 3, 5, 10])
    ax.set_xlabel(plain(unit))
    chart.note("A made-up example")
    return chart.finish()


def _attempts(history: pd.DataFrame) -> pd.DataFrame:
    """A row for each attempt, with its `begin`, `start` and `end` cut to the time that was seen."""
    require_columns(history, "job", "task", "event", "time_s")
    if history["task"].isna().all():
        raise MissingDataError("The history has no task events.")
    events = require_rows(one_cell(history), "task", "time_s")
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


def _draw(chart: Chart, attempts: pd.DataFrame, lanes: int) -> None:
    ax, y, started = chart.ax, attempts["y"], attempts["start"].fillna(attempts["end"])
    if (started > attempts["begin"]).any():
        look: Look = {"color": PHASE_COLORS["queued"], "label": "waiting", "linewidth": 0}
        boxes(ax, attempts["begin"], started, y - 0.125, y + 0.125, **look)
    shortest = _SHORTEST_PARTED * (attempts["end"].max() - attempts["begin"].min())
    for outcome, color in _COLORS.items():
        if len(own := attempts[attempts["outcome"] == outcome]):
            edges = own["y"] - 0.3, own["y"] + 0.3
            boxes(ax, started[own.index], own["end"], *edges, color=color, label=outcome, lw=0)
            if outcome != NOT_ENDED:
                # A dark tick parts two runs of one colour. It would hide a short run, or the
                # lack of one, so there the tick has the colour.
                inks = np.where(own["end"] - own["start"] >= shortest, "#222222", color)
                widths = np.where(own["start"].notna(), 0.4, 1.2)
                ax.vlines(own["end"], *edges, colors=inks.tolist(), lw=widths)
    ax.autoscale_view()
    ax.set_ylim(lanes - 0.4, -0.6)
    chart.note("Thick: running, in the colour of how it ended")
