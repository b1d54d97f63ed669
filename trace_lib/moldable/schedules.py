"""Schedules: as the algorithms build them, and as the published program writes them."""

import math
import xml.etree.ElementTree as xml
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import pandas as pd

from trace_lib.files import PathLike, write_text
from trace_lib.moldable.instance import Instance

_DEVICE_NUMBER = {"cpu": 0, "gpu": 1}


class Block(NamedTuple):
    """Adjacent units held by one task, which is counted from 0 here."""

    task: int
    device: str
    first_unit: int
    units: int
    start: float
    end: float
    set: int = 0


@dataclass
class Plan:
    """Blocks in placement order, with what is known of how good they are."""

    blocks: list[Block]
    guess: float | None = None  # the makespan guess, lambda, that was accepted
    guarantee: float | None = None  # proven makespan / optimum, if the times are monotone
    timed_out: bool = False
    undecided: bool = False  # the solver neither accepted nor refuted some guess
    seconds: float = 0.0  # that it took to find

    @property
    def makespan(self) -> float:
        return max(block.end for block in self.blocks)


def blocks_of(
    task: int, device: str, units: Iterable[int], start: float, end: float
) -> Iterator[Block]:
    """One block for each run of adjacent units."""
    for _, run in groupby(enumerate(sorted(units)), lambda ranked: ranked[1] - ranked[0]):
        adjacent = [unit for _, unit in run]
        yield Block(task, device, adjacent[0], len(adjacent), start, end)


def write_csv(schedule: pd.DataFrame, path: PathLike) -> None:
    """Write a line for each block: task, device (CPU 0, GPU 1), set, first unit, units, start, end.

    Semicolons separate the fields. Times have six decimals, or more if a task needs them.

    Parameters
    ----------
    schedule, path
        A table from `solve`, and the file to write.

    Examples
    --------
    >>> from trace_lib import moldable
    >>> instance = moldable.Instance([[4, 3], [4, 3]], gpus=0)
    >>> moldable.write_csv(moldable.solve(instance), "schedule.csv")
    """
    shortest = (schedule["end"] - schedule["start"]).loc[lambda time: time > 0].min()
    decimals = 2 - math.floor(math.log10(shortest)) if shortest < 1e-4 else 6
    columns = {
        "name": schedule["task"],
        "type": schedule["device"].map(_DEVICE_NUMBER),
        "setid": schedule.get("set", 0),
        "sres": schedule["first_unit"],
        "nres": schedule["units"],
        "stime": schedule["start"].astype(float),
        "etime": schedule["end"].astype(float),
    }
    table, times = pd.DataFrame(columns), f"%.{decimals}f"
    write_text(path, table.to_csv(sep=";", index=False, float_format=times, lineterminator="\n"))


def write_jedule(schedule: pd.DataFrame, instance: Instance, path: PathLike) -> None:
    """Write XML for the Jedule viewer, with the cores as cluster 0 and the GPUs as cluster 1.

    Times have 12 significant digits. The task types, which Jedule colours by, follow
    `schedule.attrs`: "0" from heft, "set0" to "set6" from approx32, and otherwise "computation".

    Parameters
    ----------
    schedule, instance, path
        A table from `solve`, what it solves, and the file to write.

    Examples
    --------
    >>> from trace_lib import moldable
    >>> instance = moldable.Instance([[4, 3], [4, 3]], gpus=0)
    >>> moldable.write_jedule(moldable.solve(instance), instance, "schedule.jed")
    """
    algorithm, guess = schedule.attrs.get("algorithm"), schedule.attrs.get("lambda")
    root = xml.Element("grid_schedule")
    meta = _add(root, "meta_info")
    kind = "0" if algorithm == "heft" else "computation"
    if algorithm == "approx32" and guess is not None:
        _add(meta, "meta", name="lambda", value=twelve_digits(guess))
        kind = "set{}"
    grid = _add(root, "grid_info")
    _add(grid, "info", name="nb_clusters", value=2)
    clusters = _add(grid, "clusters")
    _add(clusters, "cluster", id=0, hosts=instance.cores, first_host=0)
    _add(clusters, "cluster", id=1, hosts=instance.gpus, first_host=0)

    nodes, blocks = _add(root, "node_infos"), list(schedule.itertuples())
    for rows in schedule.groupby("task", sort=False).indices.values():
        _add_task(nodes, [blocks[row] for row in rows], kind)
    xml.indent(root, "\t")
    write_text(path, f'<?xml version="1.0"?>\n{xml.tostring(root, encoding="unicode")}\n')


def twelve_digits(time: float) -> str:
    """A time rounded to 12 significant digits, such as 29.6766128374 or 3.0."""
    return repr(float(f"{time:.12g}"))


def _add_task(nodes: xml.Element, blocks: list[Any], kind: str) -> None:
    first, node = blocks[0], _add(nodes, "node_statistics")
    _add(node, "node_property", name="id", value=first.task)
    _add(node, "node_property", name="type", value=kind.format(getattr(first, "set", 0)))
    _add(node, "node_property", name="start_time", value=twelve_digits(first.start))
    _add(node, "node_property", name="end_time", value=twelve_digits(first.end))
    place = _add(node, "configuration")
    _add(place, "conf_property", name="cluster_id", value=_DEVICE_NUMBER[first.device])
    _add(place, "conf_property", name="host_nb", value=sum(block.units for block in blocks))
    hosts = _add(place, "host_lists")
    for block in blocks:
        _add(hosts, "hosts", start=block.first_unit, nb=block.units)


def _add(parent: xml.Element, tag: str, **attributes: object) -> xml.Element:
    return xml.SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
