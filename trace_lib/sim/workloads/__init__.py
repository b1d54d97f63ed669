"""Workload files: telling their layout, reading and writing them."""

import gzip
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trace_lib.errors import InputError, check_choice, errors_at, warn
from trace_lib.files import PathLike, output_file
from trace_lib.formats.delimited import top_rows
from trace_lib.formats.logs.swf import looks_like_swf, read_swf
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.tasks import REQUIRED
from trace_lib.sim.workload import Workload
from trace_lib.sim.workloads import alibaba, tables

# For each layout of CSV, the columns that tell it, and what makes a workload of its table.
_LAYOUTS = {
    "cloudsimpy": (tables.CLOUDSIMPY, tables.from_cloudsimpy),
    "alibaba2018": (alibaba.TASKS_2018, alibaba.from_2018),
    "alibaba2023": (alibaba.PODS_2023, alibaba.from_2023),
    "csv": (REQUIRED, tables.from_csv),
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
    partial: bool = False,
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
        submission that started becomes a task, on the cell's own machines. Those that had
        not ended are left out, and if they are over 1% the store is refused.
    partial
        Gives those their time so far, and captions say so.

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
    is_path = isinstance(path, str | os.PathLike)
    if not is_path or Path(path).expanduser().is_dir():
        from trace_lib.sim.traces import stored_workload

        workload = stored_workload(path, cell, where, start_h, hours, partial)
    elif cell or where or start_h or hours:
        raise InputError(
            f"{path}: cell, where and hours choose from a store, and this is no store's folder. "
            "Ingest a job log first, or filter `workload.tasks`."
        )
    else:
        convert, table = _read_file(path, format)
        with errors_at(path):
            workload = convert(table)
        if nodes or "pod_phase" in workload._tasks.table:
            workload.cluster = alibaba.read_nodes(nodes, path)
    if workload.dropped:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in workload.dropped.items())
        source = path if is_path else "The store"
        warn(f"{source}: kept {workload.jobs:,} jobs, and left out {reasons}.")
    return workload


def _read_file(path: PathLike, format: str | None) -> tuple[Callable[[Any], Workload], Any]:
    """What makes a workload of the file's content, and that content."""
    if Path(path).is_fifo():  # the top is read for the layout, and then again
        with tempfile.NamedTemporaryFile(prefix="pipe-") as copy:
            Path(copy.name).write_bytes(Path(path).read_bytes())
            return _read_file(copy.name, format)
    top = top_rows(path)
    lines = [row.delimiter.join(row.cells) for row in top]
    if "\0" in "".join(lines[:1]):
        raise InputError(f"{path}: this is an archive, or no UTF-8 text. Unpack it, or save it so.")
    layouts = [layout for name, layout in _LAYOUTS.items() if format in (name, None)]
    for row in top if layouts else ():
        required, convert = min(layouts, key=lambda x: tables.share_missing(x[0], row.cells))
        if tables.share_missing(required, row.cells) < 0.6:
            return convert, tables.read_table(path, required)
        if alibaba.is_row(row.cells, path) and format in ("alibaba2018", None):
            return alibaba.from_2018, tables.read_table(path, alibaba.FIELDS, headed=False)
    if format == "swf" or (format is None and looks_like_swf(lines)):
        return tables.from_swf, read_swf(path)
    headers = "; or ".join(", ".join(required) for required, _ in _LAYOUTS.values())
    raise InputError(f"{path}: not a known workload. Expected SWF, or a CSV with {headers}.")


def write_workload(workload: Workload, path: PathLike) -> None:
    """Write a workload as CSV or in the Standard Workload Format.

    A CSV keeps every column, but not the cluster. SWF keeps the number of processors, and holds
    only jobs of one task; names of jobs and users become numbers. A warning says what is lost.

    Parameters
    ----------
    workload
        The jobs.
    path
        A name that ends in `.csv` or `.swf`, which `.gz` may follow.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from trace_lib import sim
    >>> path = pathlib.Path(tempfile.mkdtemp(), "jobs.csv.gz")
    >>> sim.write_workload(sim.generate_workload(20, kind="dag", seed=1), path)
    >>> sim.read_workload(path).jobs
    20
    """
    name = Path(path).name.lower()
    if name.removesuffix(".gz").endswith(".swf"):
        text, columns = tables.as_swf(workload)
        lost = [f"the column {column}" for column in columns]
        if len(workload.cluster) > 1:
            lost.append("the division of the processors into machines")
    elif name.removesuffix(".gz").endswith(".csv"):
        text = tables.as_csv(workload)
        default = workload.cluster.machines.equals(Cluster().machines)
        lost = [] if default else [f"the workload's {workload.cluster!r}"]
    else:
        raise InputError(f"{path}: end the name with .csv or .swf, so that it tells the format.")
    with output_file(path) as stream:
        content = text.encode()
        stream.write(gzip.compress(content, mtime=0) if name.endswith(".gz") else content)
    if lost:
        warn(f"{path} does not hold {', '.join(lost)}.")
