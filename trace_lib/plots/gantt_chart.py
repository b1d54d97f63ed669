"""Gantt charts of cluster schedules and of moldable schedules."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from numpy.typing import NDArray

from trace_lib.plots import words
from trace_lib.plots.boxes import Floats, boxes, first_free
from trace_lib.plots.core import Plot, canvas, known
from trace_lib.plots.style import Look, current
from trace_lib.plots.words import plain

_MOST_BOXES = 3000  # more are thinner than their outlines, and make a PDF slow to open
_MOST_LABELS = 40
_IMAGE_ROWS, _IMAGE_COLUMNS = 900, 1400
_BAND = 0.92  # of a machine's lane; the rest parts it from the next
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
    hatched. Past 3,000 attempts the chart is an image, sampled at 1,400 instants. A moldable
    schedule gets a lane for each of `cores` and `gpus`.
    """
    resource = resource or ("gpu" if "gpu" in schedule and schedule["gpu"].any() else "cpu")
    is_moldable = "first_unit" in schedule
    color_by = color_by or ("task" if is_moldable else "job")
    rows = known(schedule, "start", "end", color_by, "units" if is_moldable else resource)
    plot = canvas(schedule, ax)
    if not is_moldable and (unseen := (rows[resource] == 0).sum()):
        plot.note(f"Not drawn are {unseen:,} attempts that hold no {words.heading(resource)}.")
    codes, names = pd.factorize(rows[color_by], sort=True)
    is_named = color_by not in ("job", "task") and len(names) <= 12
    looks = [
        plot.drawing.look(color_by, name, str(name)) if is_named else Look(n % 10)
        for n, name in enumerate(names)
    ]
    greys = [str(0.2 + 0.65 * (look.number * 0.382 % 1)) for look in looks]
    palette = to_rgba_array(
        greys if current().monochrome else [look.line()["color"] for look in looks]
    )
    for name, color in zip(names, palette, strict=True) if is_named else ():
        plot.entry(words.name_of(color_by, name), Patch(color=color))
    if is_moldable:
        _draw_units(plot.axes[0], rows, palette[codes], cores or 0, gpus or 0)
    else:
        _draw_machines(plot, rows, codes, palette, resource, outages)
    plot.axes[0].margins(x=0)
    plot.axes[0].autoscale(axis="x")
    ax = plot.finish("Time", x="" if is_moldable else "elapsed")
    ax.grid(False)
    return ax


def _draw_boxes(
    ax: Axes, edges: tuple[Floats, ...], colors: Floats, names: pd.Series | None, top: float
) -> None:
    """Boxes from `start` to `end` and from `low` to `high`, with any `names` where they fit."""
    start, end, low, high = edges
    look: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.4 if len(start) <= 300 else 0.05}
    boxes(ax, *edges, facecolors=colors, rasterized=len(start) > 10 * _MOST_BOXES, **look)
    for i, name in enumerate(() if names is None else names):
        wide = end[i] - start[i] > 0.012 * len(str(name)) * (end.max() - start.min())
        if wide and high[i] - low[i] > top / 24:
            x, y = (start[i] + end[i]) / 2, (low[i] + high[i]) / 2
            ink = "white" if colors[i, :3] @ (0.3, 0.59, 0.11) < 0.55 else "black"
            ax.text(x, y, plain(name), color=ink, ha="center", va="center_baseline", size=6)


def _draw_units(ax: Axes, blocks: pd.DataFrame, colors: Floats, cores: int, gpus: int) -> None:
    on_gpu = (blocks["device"] == "gpu").to_numpy()
    first, units, start, end = blocks[["first_unit", "units", "start", "end"]].to_numpy(float).T
    cores = int((first + units)[~on_gpu].max(initial=cores))
    gpus = int((first + units)[on_gpu].max(initial=gpus))
    gpu_height = max(1.0, min(cores / 16, cores / 2 / max(gpus, 1)))  # visible beside many cores
    gap = max(0.4, cores / 30) if cores and gpus else 0
    low = np.where(on_gpu, cores + gap + first * gpu_height, first)
    high = low + units * np.where(on_gpu, gpu_height, 1)
    top = cores + gap + gpus * gpu_height
    if gpus:
        ax.axhspan(cores + gap, top, color="#F0F0F0", linewidth=0, zorder=0)
    names = blocks["task"] if len(blocks) <= _MOST_LABELS else None
    _draw_boxes(ax, (start, end, low, high), colors, names, top)
    ticks = {core + 0.5: f"Core {core}" for core in range(0, cores, -(-cores // 8) or 1)}
    for gpu in range(0, gpus, -(-gpus // 4) or 1):
        ticks[cores + gap + (gpu + 0.5) * gpu_height] = f"GPU {gpu}"
    ax.set_yticks(list(ticks), list(ticks.values()))
    ax.set_ylim(0, top)


def _draw_machines(
    plot: Plot,
    schedule: pd.DataFrame,
    codes: NDArray[np.intp],
    palette: Floats,
    resource: str,
    outages: pd.DataFrame | None,
) -> None:
    ax = plot.axes[0]
    start, end, cpu = schedule[["start", "end", resource]].to_numpy(float).T
    down = pd.DataFrame({"machine": schedule["machine"][:0]})
    if outages is not None:
        down = outages.astype({"up": float}).fillna({"up": np.inf})
        down = down[(down["down"] <= end.max()) & (down["up"] >= start.min())]
    lane, machines = pd.factorize(pd.concat([schedule["machine"], down["machine"]]), sort=True)
    lane = lane[: len(schedule)]
    peak = _peak_cpu(lane, start, end, cpu) or 1.0
    # One machine is a pool, whose axis counts CPUs.
    scale, top = (1.0, peak) if len(machines) == 1 else (_BAND / peak, float(len(machines)))
    bottom = 0.0 if len(machines) == 1 else -_BAND / 2
    if len(schedule) <= _MOST_BOXES:
        pieces = first_free(lane, start, end, cpu)
        rows = pieces[:, 0].astype(int)
        low, high = bottom + lane[rows] + pieces[:, 1:].T * scale
        attempts = schedule.take(rows)
        names = attempts.get("job") if len(schedule) <= _MOST_LABELS / 2 else None
        _draw_boxes(ax, (start[rows], end[rows], low, high), palette[codes[rows]], names, top)
        _mark_endings(plot, attempts, (low + high) / 2)
    else:
        pixels = _sample(lane, start, end, cpu * scale, codes, top)
        ax.imshow(
            (np.vstack([palette, (1, 1, 1, 0)]) * 255).astype(np.uint8)[pixels],
            extent=(start.min(), end.max(), bottom, bottom + top),
            origin="lower",
            aspect="auto",
        )
    ax.set_ylim(bottom, bottom + top)
    ax.set_ylabel(words.heading(f"{resource}s") if len(machines) == 1 else "Machine")
    if len(machines) > 1:
        ticks = range(0, len(machines), -(-len(machines) // 8))
        ax.set_yticks(ticks, [plain(machines[tick]) for tick in ticks])
    if len(down):
        floor = bottom + machines.get_indexer(down["machine"])
        ceiling = floor + (top if len(machines) == 1 else _BAND)
        begin, until = down[["down", "up"]].to_numpy(float).clip(start.min(), end.max()).T
        look: dict[str, Any] = {"facecolor": "white", "edgecolor": "#444444", "hatch": "//////"}
        boxes(ax, begin, until, floor, ceiling, linewidth=0.6, **look)
        plot.entry("Machine down", Patch(**look))


def _mark_endings(plot: Plot, pieces: pd.DataFrame, middle: Floats) -> None:
    for outcome, (marker, label) in _ENDINGS.items() if "outcome" in pieces else ():
        if (which := (pieces["outcome"] == outcome).to_numpy(bool, na_value=False)).any():
            look: dict[str, Any] = {"color": "white", "mec": "black", "mew": 0.6, "ms": 5}
            plot.entry(
                label, *plot.axes[0].plot(pieces["end"][which], middle[which], marker, **look)
            )


def _peak_cpu(lane: NDArray[np.intp], start: Floats, end: Floats, cpu: Floats) -> float:
    order = np.lexsort((np.concatenate([end, start]), np.tile(lane, 2)))  # stable: ends first
    return float(np.concatenate([-cpu, cpu])[order].cumsum().max())


def _sample(
    lane: NDArray[np.intp],
    start: Floats,
    end: Floats,
    height: Floats,
    codes: NDArray[np.intp],
    top: float,
) -> NDArray[np.intp]:
    """The colour code at each pixel's centre, and -1 where nothing runs."""
    instants = np.linspace(start.min(), end.max(), 2 * _IMAGE_COLUMNS + 1)[1::2]
    levels = np.linspace(0, top, 2 * _IMAGE_ROWS + 1)[1::2]
    order = np.lexsort((codes, lane))
    lane, height, codes = lane[order], height[order], codes[order]
    first, last = (np.searchsorted(instants, x[order]).astype(np.int16) for x in (start, end))
    pixels = np.full((_IMAGE_ROWS, _IMAGE_COLUMNS), -1)
    for column in range(_IMAGE_COLUMNS):
        rows = np.flatnonzero((first <= column) & (column < last))
        if len(rows):
            below = height[rows].cumsum() - height[rows]
            low = lane[rows] + below - below[np.searchsorted(lane[rows], lane[rows])]
            hit = np.searchsorted(low, levels, side="right") - 1
            inside = (hit >= 0) & (levels < low[hit] + height[rows[hit]])
            pixels[inside, column] = codes[rows[hit[inside]]]
    return pixels
