"""Longest chains in a graph of tasks."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def earliest_starts(release: Floats, duration: Floats, edges: Integers) -> Floats:
    """When each task could start on endless machines; NaN if it waits on a cycle.

    `edges` has a row (parent, child) per dependency.
    """
    if not len(edges):
        return release.copy()
    children: dict[int, list[int]] = {}
    for parent, child in edges.tolist():
        children.setdefault(parent, []).append(child)
    unmet = np.bincount(edges[:, 1], minlength=len(release)).tolist()
    start, length = release.tolist(), duration.tolist()
    ready = [task for task in children if not unmet[task]]
    for task in ready:
        for child in children.get(task, ()):
            start[child] = max(start[child], start[task] + length[task])
            unmet[child] -= 1
            if not unmet[child]:
                ready.append(child)
    return np.where(unmet, np.nan, start)


def remaining_paths(duration: Floats, edges: Integers) -> Floats:
    """For each task, the length of the longest chain that begins with it."""
    return earliest_starts(np.zeros(len(duration)), duration, edges[:, ::-1]) + duration
