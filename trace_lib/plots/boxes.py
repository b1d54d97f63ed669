"""Boxes along an axis of time, which timelines and Gantt charts are made of."""

import heapq
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def boxes(ax: Axes, left: Any, right: Any, low: Any, high: Any, **look: Any) -> None:
    """Many boxes as one artist, which is far quicker to draw than a bar for each."""
    corners: Any = np.array([[left, low], [right, low], [right, high], [left, high]], float)
    ax.add_collection(PolyCollection(corners.transpose(2, 0, 1), **look))


def first_free(lane: NDArray[np.intp], start: Floats, end: Floats, height: Floats) -> Floats:
    """Where in its lane each box goes, as (row, low, high) pieces in order of their start.

    A box takes the lowest free part of the lane, and is split if that is scattered.
    """
    gaps: dict[int, list[tuple[float, float]]] = defaultdict(lambda: [(0.0, np.inf)])
    held: list[tuple[float, int, float, float]] = []
    pieces = []
    for row in np.argsort(start, kind="stable"):
        while held and held[0][0] <= start[row]:
            _, freed, low, high = heapq.heappop(held)
            heapq.heappush(gaps[freed], (low, high))
        free, need = gaps[lane[row]], height[row]
        while need > 1e-9 * height[row]:
            low, limit = heapq.heappop(free)
            while free and free[0][0] == limit:
                limit = heapq.heappop(free)[1]
            high = min(limit, low + need)
            if high < limit:
                heapq.heappush(free, (high, limit))
            heapq.heappush(held, (end[row], lane[row], low, high))
            pieces.append((row, low, high))
            need -= limit - low
    return np.array(pieces, float).reshape(-1, 3)
