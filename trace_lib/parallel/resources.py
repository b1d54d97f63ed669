"""The cores and memory that this process may use: the least that any limit on it allows."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
_FILES_KEPT_FREE, _FILES_PER_THREAD = 64, 8


def cores() -> int:
    """The fewest of the affinity mask, the Slurm allocation and the cgroups' CPU quotas."""
    machine = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *_cgroup_limits("", "cpu.max"),
        *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    slurm = _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")
    limits = [machine, slurm, *(math.ceil(quota / period) for quota, period in quotas)]
    return min(filter(None, limits), default=1)


def memory_bytes() -> int:
    """The least of the machine's memory, the Slurm allocation and the cgroups' limits."""
    import psutil

    cgroups = [
        *_cgroup_limits("", "memory.max"),
        *_cgroup_limits("memory", "memory.limit_in_bytes"),
    ]
    slurm_mib = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * cores()
    limits = [psutil.virtual_memory().total, slurm_mib << 20, *(limit for (limit,) in cgroups)]
    return min(filter(None, limits))


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for our cgroup and each above it. Version 2 has no controller."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for level in (own, *own.parents):
                with suppress(OSError):
                    folder = CGROUPS / controller / level
                    words = [word for file in files for word in (folder / file).read_text().split()]
                    if all(map(str.isdecimal, words)):  # "max" and -1 mean no limit
                        yield list(map(int, words))


def most_threads() -> int:
    """How many threads the limit on open files has room for, at a few files each."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return max((limit - _FILES_KEPT_FREE) // _FILES_PER_THREAD, 1) if limit > 0 else 2**10
