"""Boxes along time: Gantt charts of schedules, and the histories of jobs and machines."""

import heapq
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from trace_lib.errors import InputError
from trace_lib.plots import layout, scales, words
from trace_lib.plots.core import Plot, known
from trace_lib.plots.style import NOT_ENDED, OUTCOME_COLORS, current, subplots
from trace_lib.plots.words import name_of, plain

_STARTS = ("SCHEDULE", "UPDATE_RUNNING")
_WAITS = ("SUBMIT", "QUEUE", "ENABLE", "UPDATE_PENDING")
_MOST_BOXES = 1000  # more are thinner than their outlines
_MOST_LABELS, _MOST_LANES, _STEPS = 40, 16, 500
_BAND = 0.88  # of a machine's lane; the rest parts it from the next
_ENDINGS = {"EVICT": ("v", "Evicted"), "FAIL": ("X", "Failed"), "KILL": ("s", "Killed")}


def gantt(
    schedule: pd.DataFrame,
    ax: Axes | None = None,
    *,
    color_by: str | None = None,
    cores: int | None = None,
    gpus: int | None = None,
    resource: str | None = None,
    outages: pd.DataFrame | None = None,
) -> Axes:
    """A simulated or moldable schedule: what ran where and when, by the column `color_by`.

    Each machine gets a lane, in which an attempt is as tall as its `resource`, and `outages` are
    hatched. Past 1,000 attempts, the six largest groups and the others are stacked at 500 instants,
    in at most 16 lanes. A moldable schedule gets a lane for each of `cores` and `gpus`.
    """
    if "first_unit" in schedule:
        plot, rows = _canvas(schedule, ax), known(schedule, "start", "end", color_by or "task")
        _draw_units(plot, rows, color_by or "task", cores or 0, gpus or 0)
    else:
        resource = resource or ("gpu" if "gpu" in schedule and schedule["gpu"].any() else "cpu")
        plot = _draw_machines(schedule, ax, color_by or "job", resource, outages)
    plot.axes[0].autoscale(axis="x", tight=True)
    return plot.finish("Time", x="" if "first_unit" in schedule else "elapsed")


def _draw_units(plot: Plot, blocks: pd.DataFrame, color_by: str, cores: int, gpus: int) -> None:
    ax, on_gpu = plot.axes[0], (blocks["device"] == "gpu").to_numpy()
    first, units = blocks[["first_unit", "units"]].to_numpy(float).T
    cores = int((first + units)[~on_gpu].max(initial=cores))
    gpus = int((first + units)[on_gpu].max(initial=gpus))
    tall = max(1.0, min(cores / 16, cores / 2 / max(gpus, 1)))  # a GPU shows beside many cores
    floor = cores + (max(0.4, cores / 30) if cores and gpus else 0)
    low = np.where(on_gpu, floor + first * tall, first)
    ax.axhspan(floor, floor + gpus * tall, color="#F0F0F0", linewidth=0, zorder=0)
    ticks = {core + 0.5: f"Core {core}" for core in range(0, cores, -(-cores // 8) or 1)}
    ticks |= {floor + (n + 0.5) * tall: f"GPU {n}" for n in range(0, gpus, -(-gpus // 4) or 1)}
    ax.set(yticks=list(ticks), yticklabels=list(ticks.values()), ylim=(0, floor + gpus * tall))
    blocks = blocks.assign(low=low, high=low + units * np.where(on_gpu, tall, 1))
    _draw_boxes(plot, blocks, color_by, "task")


def _draw_machines(
    schedule: pd.DataFrame, ax: Axes | None, key: str, resource: str, outages: pd.DataFrame | None
) -> Plot:
    rows = known(schedule, "start", "end", key, resource).reset_index(drop=True)
    first, last, is_dense = rows["start"].min(), rows["end"].max(), len(rows) > _MOST_BOXES
    down = pd.DataFrame({"machine": rows["machine"][:0], "down": 0.0, "up": 0.0})
    if outages is not None:
        down = outages.astype({"up": float}).fillna({"up": np.inf})
        down = down.query("down <= @last and up >= @first")
    machines = pd.Index(np.union1d(rows["machine"], down["machine"]))
    pooled = -(-len(machines) // _MOST_LANES) if is_dense else 1
    rows["lane"], lanes = machines.get_indexer(rows["machine"]) // pooled, machines[::pooled]
    by_time = np.lexsort((pd.concat([rows["end"], rows["start"]]), np.tile(rows["lane"], 2)))
    peak = np.concatenate([-rows[resource], rows[resource]])[by_time].cumsum().max() or 1.0
    band = peak if len(machines) == 1 else _BAND  # one machine is a pool, whose axis counts CPUs
    bottom = 0 if len(machines) == 1 else -_BAND / 2
    rows = rows.assign(height=rows[resource] * band / peak, floor=bottom + rows["lane"])
    plot = _stacked(schedule, ax, rows, key) if is_dense else _canvas(schedule, ax)
    ax = plot.axes[0]
    ax.set(ylim=(bottom, bottom + len(lanes) - 1 + band), ylabel=words.heading(f"{resource}s"))
    if len(machines) > 1:
        ticks = range(0, len(lanes), -(-len(lanes) // 8))
        ax.set(yticks=ticks, yticklabels=[plain(lanes[n]) for n in ticks], ylabel="Machine")
        lane = f"{pooled} machines" if pooled > 1 else "a machine"
        plot.note(f"A lane shows the {words.RESOURCES.get(resource, resource)} held on {lane}.")
    if unseen := (rows[resource] == 0).sum():
        plot.note(f"Not drawn are {unseen:,} attempts that hold no {words.heading(resource)}.")
    if not is_dense:
        _draw_boxes(plot, _first_free(rows), key, "job")
    if len(down):
        floor = bottom + machines.get_indexer(down["machine"]) / pooled
        begin, until = down[["down", "up"]].to_numpy(float).clip(first, last).T
        look: dict[str, Any] = {"facecolor": "white", "edgecolor": "#444444", "hatch": "//////"}
        _boxes(ax, begin, until, floor, floor + band / pooled, linewidth=0.6, **look)
        plot.entry("Machine down", Patch(**look))
    return plot


def _stacked(schedule: pd.DataFrame, ax: Axes | None, rows: pd.DataFrame, key: str) -> Plot:
    rows = layout.lumped(rows.eval("work = height * (end - start)"), [key], "work", 6)
    plot = Plot(schedule, ax, rows, x="start", hue=[key], merged=list(rows), width="page")
    edges, floors = np.linspace(rows["start"].min(), rows["end"].max(), _STEPS), dict[float, Any]()
    for panel, series, look in plot.series():
        for lane, own in series.groupby("floor"):
            times, changes = [own["start"], own["end"]], [own["height"], -own["height"]]
            floor = floors.get(lane, lane)
            floors[lane] = floor + np.histogram(times, edges, weights=changes)[0].cumsum()
            panel.stairs(floors[lane], edges, baseline=floor, fill=True, **look.fill())
        plot.entry(series, Patch(**look.fill()))
    return plot


def _draw_boxes(plot: Plot, rows: pd.DataFrame, key: str, name: str) -> None:
    """Boxes from `start` to `end` and from `low` to `high`, with their `name` where it fits."""
    ax, (codes, groups) = plot.axes[0], pd.factorize(rows[key], sort=True)
    is_named = key not in ("job", "task") and len(groups) <= 12
    looks = [plot.drawing.look(key, group, str(group)) for group in groups]
    greys = [str(0.2 + 0.65 * (look.number * 0.382 % 1)) for look in looks]
    colors = to_rgba_array(greys if current().monochrome else [k.line()["color"] for k in looks])
    for group, color in zip(groups, colors, strict=True) if is_named else ():
        plot.entry(name_of(key, group), Patch(color=color))
    start, end, low, high = rows[["start", "end", "low", "high"]].to_numpy(float).T
    edge = 0.4 if len(rows) <= 300 else 0.1
    _boxes(ax, start, end, low, high, facecolors=colors[codes], edgecolors="white", linewidths=edge)
    x, y = (start + end) / 2, (low + high) / 2
    room, is_tall = 83 * (end - start) / np.ptp([start, end]), high - low > ax.get_ylim()[1] / 24
    for i, text in enumerate(rows[name].map(plain) if len(rows) <= _MOST_LABELS else ()):
        if room[i] > len(text) and is_tall[i]:
            ink = "white" if colors[codes[i], :3] @ (0.3, 0.59, 0.11) < 0.55 else "black"
            ax.text(x[i], y[i], text, color=ink, ha="center", va="center_baseline", size=6)
    for outcome, (marker, label) in _ENDINGS.items() if "outcome" in rows else ():
        if (own := rows["outcome"].isin([outcome]).to_numpy()).any():
            plot.entry(label, *ax.plot(end[own], y[own], f"w{marker}", mec="k", mew=0.6, ms=5))


def _boxes(ax: Axes, left: Any, right: Any, low: Any, high: Any, **look: Any) -> None:
    """Many boxes as one artist, which is far quicker to draw than a bar for each."""
    corners: Any = np.array([[left, low], [right, low], [right, high], [left, high]], float)
    ax.add_collection(PolyCollection(corners.transpose(2, 0, 1), **look))


def _first_free(rows: pd.DataFrame) -> pd.DataFrame:
    """Each row's pieces from `low` to `high`: the lowest free `height` above its lane's `floor`."""
    gaps: dict[float, list[tuple[float, float]]] = defaultdict(lambda: [(0.0, np.inf)])
    held: list[tuple[float, float, float, float]] = []
    pieces = []
    for row in rows.sort_values("start", kind="stable").itertuples():
        while held and held[0][0] <= row.start:
            _, floor, low, high = heapq.heappop(held)
            heapq.heappush(gaps[floor], (low, high))
        free, need = gaps[row.floor], row.height
        while need > 1e-9 * row.height:
            low, limit = heapq.heappop(free)
            while free and free[0][0] == limit:
                limit = heapq.heappop(free)[1]
            if (high := min(limit, low + need)) < limit:
                heapq.heappush(free, (high, limit))
            heapq.heappush(held, (row.end, row.floor, low, high))
            pieces.append((row.Index, row.floor + low, row.floor + high))
            need -= limit - low
    placed = pd.DataFrame(pieces, columns=["row", "low", "high"])
    return rows.merge(placed, left_index=True, right_on="row").reset_index(drop=True)


def job_timeline(
    history: pd.DataFrame, ax: Axes | None = None, *, task: int | None = None, top: int = 20
) -> Axes:
    """`Store.job`: the attempts of its `top` most retried tasks, or those of one `task`."""
    attempts, lane = _attempts(history), "task" if task is None else "attempt"
    if task is not None and (attempts := attempts[attempts["task"] == task]).empty:
        raise InputError(f"The job has no task {task!r}.")
    counts = attempts.groupby(lane).size()
    shown = np.sort(counts.nlargest(top).index)
    plot = _canvas(history, ax or subplots(width="page", height=0.8 + 0.08 * len(shown))[1])
    if len(shown) < len(counts):
        which = f"{top} most retried" if task is None else f"first {top}"
        plot.note(f"Of its {len(counts):,} {lane}s, the {which} are drawn.")
    attempts = attempts[attempts[lane].isin(shown)].copy()
    attempts[["begin", "start", "end"]] -= attempts["begin"].min()
    _draw_attempts(plot, attempts.assign(y=np.searchsorted(shown, attempts[lane])))
    ticks = range(0, len(shown), -(-len(shown) // 7))
    plot.axes[0].set_yticks(ticks, [name_of(lane, shown[tick]) for tick in ticks])
    return plot.finish("Time since the first event", lane.capitalize(), "elapsed")


def machine_timeline(history: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Store.machine`: the attempts that ran on it, and when it was removed."""
    runs = known(_attempts(history), "start", need="Nothing was seen to run on this machine.")
    start, end = runs["start"] / 3600, runs["end"] / 3600
    runs = _first_free(runs.assign(begin=start, start=start, end=end, height=1, floor=0))
    plot = _canvas(history, ax)
    _draw_attempts(plot, runs.assign(y=runs["low"]))
    own = history[history["event"].isin(["ADD", "REMOVE"])]
    absent = own.assign(until=own["time_s"].shift(-1).fillna(np.inf)).query("event == 'REMOVE'")
    spans = absent[["time_s", "until"]].to_numpy(float) / 3600
    for start, end in spans.clip(runs["start"].min(), runs["end"].max()):
        if end > start:
            plot.entry("removed", plot.axes[0].axvspan(start, end, fc="none", ec="0.6", hatch="xx"))
    scales.clock_axis(plot.axes[0], next(iter(history.attrs.get("clocks", {}).values()), None))
    return plot.finish(ylabel="Running attempts", y="count")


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
    plot = _canvas(events, ax or subplots(width=5, height=0.7 + 0.25 * len(histories))[1])
    _draw_attempts(plot, attempts)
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
    last = history.attrs.get("end_s", max(seen, default=0))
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


def _draw_attempts(plot: Plot, attempts: pd.DataFrame) -> None:
    """A thin bar while an attempt waits, and a thick one, by how it ends, while it runs."""
    ax, y, started = plot.axes[0], attempts["y"], attempts["start"].fillna(attempts["end"])
    if (started > attempts["begin"]).any():
        _boxes(ax, attempts["begin"], started, y - 0.06, y + 0.06, color="0.55", linewidth=0)
        plot.entry("waiting", *ax.plot([], [], color="0.55"))
    is_long = attempts["end"] - started > (attempts["end"].max() - attempts["begin"].min()) / 100
    for outcome in (*OUTCOME_COLORS, NOT_ENDED):
        if (own := attempts["outcome"] == outcome).any():
            look: Any = plot.drawing.look("outcome", outcome, outcome).fill() | {"linewidth": 0.3}
            plot.entry(outcome, Patch(**look))
            ink = look["facecolor"] if look["facecolor"] != "1" else "0.5"  # so an instant shows
            parting = "1.0" if outcome == "FAIL" else "0.1"
            look["edgecolor"] = np.where(is_long[own], parting, ink).tolist()
            _boxes(ax, started[own], attempts["end"][own], y[own] - 0.35, y[own] + 0.35, **look)
    ax.set(xmargin=0.005, ylim=(y.max() + 0.6, -0.6))
    ax.autoscale_view()


def _canvas(table: pd.DataFrame, ax: Axes | None) -> Plot:
    """A plot of one wide panel, for marks that are not a row each."""
    return Plot(table, ax, pd.DataFrame({"_at": [0]}), x="_at", width="page")
