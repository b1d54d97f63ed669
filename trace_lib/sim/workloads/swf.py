"""An SWF log as a workload on one pool of processors, and a workload as an SWF log."""

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, warn
from trace_lib.formats.logs.swf import SwfLog, swf_text
from trace_lib.sim.cluster import Cluster, unknown_pool
from trace_lib.sim.tasks import require
from trace_lib.sim.workload import Workload

_OUR_NAMES = {
    "job": "job",
    "submit_time": "submit",
    "run_time": "duration",
    "processors": "cpu",
    "requested_time": "requested",
    "requested_processors": "requested_cpu",
    "wait_time": "recorded_wait",
    "status": "status",
    "user": "user",
    "group": "group",
    "executable": "executable",
    "queue": "queue",
    "partition": "partition",
}


def from_swf(log: SwfLog) -> Workload:
    jobs = log.jobs()[list(_OUR_NAMES)].rename(columns=_OUR_NAMES)
    jobs["cpu"] = jobs["cpu"].fillna(jobs["requested_cpu"])
    tasks = jobs[(jobs["duration"] > 0) & (jobs["cpu"] > 0)].copy()
    if tasks.empty:
        raise InputError("no SWF job has a positive run time and processor count.")
    own_number = tasks["job"].notna() & ~tasks["job"].duplicated()
    require(tasks, "job", own_number, "a number that no other job has")
    tasks["job"] = tasks["job"].to_numpy()
    tasks["requested"] = tasks["requested"].where(tasks["requested"] > 0)
    tasks["estimate"] = np.fmax(tasks["requested"], tasks["duration"])
    if told := (~(tasks["duration"] <= tasks["requested"])).sum():
        warn(f"{told:,} jobs have no request or ran beyond it, so their `estimate` is exact.")
    left_out = len(jobs) - len(tasks)
    dropped = {"without a positive run time or processor count": left_out} if left_out else None
    stated = log.header.get("origin")
    origin = stated if stated in ("synthetic", "simulated") else "real"
    pool = Cluster(1, cpu=log.processors) if log.processors else unknown_pool()
    return Workload(tasks, cluster=pool, origin=origin, dropped=dropped)


def as_swf(workload: Workload) -> tuple[str, list[str]]:
    """The workload as SWF, and the columns that the format has no place for."""
    tasks = workload.tasks
    if len(tasks) > workload.jobs or ((tasks["instances"] > 1) & (tasks.get("gang", 0) == 0)).any():
        raise InputError(
            "SWF has a line per job, all of whose processors start together. This workload has "
            "jobs of several tasks or instances, so write it as CSV."
        )
    records = pd.DataFrame({field: tasks[x] for field, x in _OUR_NAMES.items() if x in tasks})
    records["processors"] *= tasks["instances"]
    records["requested_time"] = tasks.get("requested", tasks["estimate"])
    for field in records.select_dtypes(exclude="number"):
        codes = pd.factorize(records[field])[0]
        records[field] = np.where(codes < 0, -1, codes + 1)
    if "status" in tasks and tasks["status"].dtype.kind not in "iuf":
        records = records.drop(columns="status")  # its numbers have fixed meanings
    written = {_OUR_NAMES[field] for field in records} | {"task", "instances", "gang", "parents"}
    if (tasks["estimate"] == np.fmax(records["requested_time"], tasks["duration"])).all():
        written.add("estimate")
    lost = [str(name) for name in tasks if name not in written and (tasks[name] != 0).any()]
    header: dict[str, object] = {"Origin": workload.origin, "MaxJobs": len(records)}
    if (processors := workload.cluster._total("cpu")) > 0:
        header["MaxProcs"] = int(processors)
    return swf_text(header, records), lost
