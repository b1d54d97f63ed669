"""Writing a workload to a file that `read_workload` reads back."""

import gzip
from pathlib import Path

from trace_lib.errors import InputError, warn
from trace_lib.files import PathLike, output_file
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.workload import Workload
from trace_lib.sim.workloads import own_csv, swf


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
        text, columns = swf.text(workload)
        lost = [f"the column {column}" for column in columns]
        if len(workload.cluster) > 1:
            lost.append("the division of the processors into machines")
    elif name.removesuffix(".gz").endswith(".csv"):
        text = own_csv.text(workload)
        default = workload.cluster.machines.equals(Cluster().machines)
        lost = [] if default else [f"the workload's {workload.cluster!r}"]
    else:
        raise InputError(f"{path}: end the name with .csv or .swf, so that it tells the format.")
    with output_file(path) as stream:
        content = text.encode()
        stream.write(gzip.compress(content, mtime=0) if name.endswith(".gz") else content)
    if lost:
        warn(f"{path} does not hold {', '.join(lost)}.")
