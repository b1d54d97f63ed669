"""Telling a workload file's layout, and reading it."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trace_lib.errors import InputError, check_choice, warn
from trace_lib.files import PathLike, open_bytes
from trace_lib.formats.delimited import Layout, read_frame, top_rows
from trace_lib.formats.logs.swf import looks_like_swf, read_swf
from trace_lib.sim.task_table import REQUIRED
from trace_lib.sim.workload import Workload
from trace_lib.sim.workloads import alibaba, alibaba_gpu, cloudsimpy, own_csv, swf

# For each layout of CSV, the columns that tell it, and what makes a workload of its table of text.
_LAYOUTS = {
    "cloudsimpy": (cloudsimpy.REQUIRED, cloudsimpy.workload),
    "alibaba2018": (alibaba.REQUIRED, alibaba.workload),
    "alibaba2023": (alibaba_gpu.REQUIRED, alibaba_gpu.workload),
    "csv": (REQUIRED, own_csv.workload),
}


def read_workload(
    path: PathLike | Any,
    *,
    format: str | None = None,
    nodes: PathLike | None = None,
    cell: str | None = None,
    where: str | list[str] | None = None,
    start_h: float = 0,
    hours: float | None = None,
) -> Workload:
    """Read a workload file, plain or compressed, or the jobs of a store.

    Columns that the layout does not define, such as `gpu` or `user`, are kept. What is left out
    is counted in `Workload.dropped`, and in a warning.

    Parameters
    ----------
    path
        The file; or a `Store`, or its folder.
    format
        Its layout, which by default is told from the content:

        - "csv": the columns of `Workload`, as `write_workload` writes them.
        - "cloudsimpy": a CSV row per task. A job is submitted at the time in its last row.
        - "swf": the Standard Workload Format, on one pool of `MaxProcs` processors. Jobs without
          a positive run time and processor count are left out.
        - "alibaba2018": `batch_task.csv`, whose task names give the parents. A duration runs from
          the task's start, or its parents' end if that is later, and is at least 1 s. Jobs that
          are unfinished, incomplete or cyclic are left out.
        - "alibaba2023": a list of pods from Alibaba's GPU trace. Those that never ran are left out.
    nodes
        For "alibaba2023", the list of nodes. The default is the one in the same folder.
    cell, where, start_h, hours
        For a store: one cell, a selection of its jobs, and a window, as for `replay`. Each
        submission that started becomes a task, on the cell's own machines.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "jobs.csv")
    >>> _ = path.write_text("job,submit,duration,cpu,user\\na,0,60,4,ada\\n")
    >>> read_workload(path).tasks["user"].tolist()
    ['ada']
    """
    if format is not None:
        check_choice("format", format, (*_LAYOUTS, "swf"))
    if not isinstance(path, str | os.PathLike) or Path(path).expanduser().is_dir():
        from trace_lib.sim import traces

        workload, notes = traces.workload(
            path, cell=cell, where=where, start_h=start_h, hours=hours
        )
    elif cell or where or start_h or hours:
        raise InputError(
            f"{path}: cell, where and hours choose from a store, and this is no store's folder. "
            "Ingest a job log first, or filter `workload.tasks`."
        )
    else:
        workload, notes = _read_file(path, format)
        if nodes or "pod_phase" in workload._tasks:
            workload.cluster = alibaba_gpu.cluster(nodes or alibaba_gpu.node_list_beside(path))
    if workload.dropped:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in workload.dropped.items())
        notes.insert(0, f"kept {workload.jobs:,} jobs, and left out {reasons}.")
    if notes:
        source = path if isinstance(path, str | os.PathLike) else "The store"
        warn(f"{source}: {' '.join(notes)}")
    return workload


def _read_file(path: PathLike, format: str | None) -> tuple[Workload, list[str]]:
    with _regular_file(path) as file:
        try:
            _refuse_archive(file)
            return _read(file, format)
        except InputError as error:
            cause = str(error).removeprefix(str(file)).lstrip(":, ")
            raise InputError(f"{path}: {cause}") from None


@contextmanager
def _regular_file(path: PathLike) -> Iterator[PathLike]:
    """The path, or a copy if it is a pipe, which could not be read again from its start."""
    if not Path(path).is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "workload")
        copy.write_bytes(Path(path).read_bytes())
        yield copy


def _refuse_archive(path: PathLike) -> None:
    with open_bytes(path) as stream:
        start = stream.read(262)
    if start[257:] == b"ustar":
        raise InputError("this is an archive. Unpack it with `tar -xf`, and give the file inside.")
    if start.startswith(b"PK\x03\x04"):
        raise InputError("this is an archive or a workbook. Unzip it, or save its sheet as CSV.")


def _read(path: PathLike, format: str | None) -> tuple[Workload, list[str]]:
    top = top_rows(path)
    layouts = [_LAYOUTS[format]] if format in _LAYOUTS else [] if format else [*_LAYOUTS.values()]
    for place, (line, delimiter, cells) in enumerate(top if layouts else ()):
        names = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
        alibaba.refuse_2017(names)
        required, to_workload = min(layouts, key=lambda layout: _share_missing(layout[0], names))
        if _share_missing(required, names) < 0.6:
            _check_header(names, required, line)
            skip, first_row = line, top[min(place + 1, len(top) - 1)].cells
        elif _LAYOUTS["alibaba2018"] in layouts and alibaba.is_row(names):
            to_workload, names = alibaba.workload, list(alibaba.FIELDS)
            first = next(row for row in top if sum(map(bool, row.cells)) > 4)  # below any title
            skip, first_row = first.line - 1, cells
        else:
            continue
        places = {name: names.index(name) for name in names if name and "unnamed:" not in name}
        needed = max(places.values()) + 1
        # Rows may end in delimiters that the header lacks, or the other way round.
        width = len(names) if any(first_row[len(names) :]) else max(needed, len(first_row))
        table = read_frame(path, Layout(delimiter, width, skip))
        if table.empty:
            raise InputError("there are no rows below the header.")
        for stray in table.index[(table.iloc[:, len(names) :] != "").any(axis=1)]:
            raise InputError(f"line {stray} has more fields than the header. Mend or remove it.")
        return to_workload(table[list(places.values())].set_axis(list(places), axis=1))
    lines = (row.delimiter.join(row.cells) for row in top)
    if format == "swf" or (format is None and looks_like_swf(lines)):
        return swf.workload(read_swf(path))
    headers = "; or ".join(", ".join(required) for required, _ in _LAYOUTS.values())
    raise InputError(f"not a known workload. Expected an SWF log, or a CSV with {headers}.")


def _share_missing(required: Sequence[str], names: list[str]) -> float:
    return len(set(required) - set(names)) / len(required)


def _check_header(names: list[str], required: Sequence[str], line: int) -> None:
    for name in filter(None, [*required, *names]):
        if names.count(name) != 1:
            fault = "twice the" if name in names else "no"
            raise InputError(
                f"line {line}: the header has {fault} column {name}. "
                f"It needs {', '.join(required)}, and no name twice."
            )
