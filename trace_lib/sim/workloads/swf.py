"""An SWF log as a workload on one pool of processors, and a workload as an SWF log."""

import numpy as np
import pandas as pd

from trace_lib.errors import InputError
from trace_lib.formats.logs.swf import SwfLog, swf_text
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.workload import Workload
from trace_lib.sim.workloads.columns import require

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


def workload(log: SwfLog) -> tuple[Workload, list[str]]:
    """The log's workload, and notes for the user."""
    jobs = log.jobs()[list(_OUR_NAMES)].rename(columns=_OUR_NAMES)
    jobs["cpu"] = jobs["cpu"].fillna(jobs["requested_cpu"])
    tasks = jobs[(jobs["duration"] > 0) & (jobs["cpu"] > 0)].copy()
    if tasks.empty:
        raise InputError("no SWF job has a positive run time and processor count.")
    submit = tasks["submit"].fillna(-1)
    require(submit.map("{:g}".format).rename("submit time"), submit >= 0, "0 or more")
    own_number = tasks["job"].notna() & ~tasks["job"].duplicated()
    require(tasks["job"], own_number, "a number that no other job has")
    tasks["job"] = tasks["job"].to_numpy()
    tasks["requested"] = tasks["requested"].where(tasks["requested"] > 0)
    tasks["estimate"] = np.fmax(tasks["requested"], tasks["duration"])

    notes = list(log.notes)
    for which, jobs_of_kind in [
        ("ran beyond their requested time", tasks["duration"] > tasks["requested"]),
        ("have no requested time", tasks["requested"].isna()),
    ]:
        if count := jobs_of_kind.sum():
            notes.append(f"{count:,} jobs {which}, so their `estimate` is their true run time.")
    if not (processors := log.processors):
        processors = tasks["cpu"].max()
        notes.append(
            "The log has no '; MaxProcs:' line, so its own pool is taken to be its widest job's "
            f"{processors:g} processors."
        )
    left_out = len(jobs) - len(tasks)
    dropped = {"without a positive run time or processor count": left_out} if left_out else None
    stated = log.header.get("origin")
    origin = stated if stated in ("synthetic", "simulated") else "real"
    pool = Cluster(1, cpu=processors)
    return Workload(tasks, cluster=pool, origin=origin, dropped=dropped), notes


def text(workload: Workload) -> tuple[str, list[str]]:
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
    header = {
        "Origin": workload.origin,
        "MaxJobs": len(records),
        "MaxProcs": int(workload.cluster.machines["cpu"].sum()),
    }
    return swf_text(header, records), lost
