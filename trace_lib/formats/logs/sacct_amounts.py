"""What a Slurm job held or asked for, from whichever of the old and new fields an export has."""

import math
import re
from functools import lru_cache, partial, reduce

import numpy as np
import pyarrow.compute as pc

from trace_lib.formats.fields import Fields, Numbers, amount, holds
from trace_lib.formats.logs.spellings import gibibytes, gres_gpus

_PER_CPU_FLAG_GIB = 2**31 / 1024


def amounts(fields: Fields) -> dict[str, Numbers]:
    """Totals of CPUs, nodes, GiB and GPUs: what was allocated, or else what was requested."""

    def tres(resource: str) -> list[Numbers]:
        return [
            fields.numbers(name, partial(_in_tres, resource)) for name in ("alloctres", "reqtres")
        ]

    def counts(*names: str) -> list[Numbers]:
        stated = [fields.numbers(name, _count) for name in names if name in fields]
        return [np.where(count > 0, count, math.nan) for count in stated]

    (held_cpu, asked_cpu), (held_nodes, asked_nodes) = tres("cpu"), tres("node")
    cpu = _first(held_cpu, *counts("alloccpus", "ncpus"), asked_cpu, *counts("reqcpus"))
    nodes = _first(held_nodes, *counts("allocnodes", "nnodes"), asked_nodes)

    # Old versions give ReqMem per CPU or per node, and some mark the former by adding 2**31 MiB.
    size = fields.numbers("reqmem", lambda text: gibibytes(text.rstrip("cn?")))
    per_cpu, per_node = (holds(pc.ends_with(fields.text("reqmem"), mark)) for mark in "cn")
    per_cpu |= size >= _PER_CPU_FLAG_GIB
    memory = size % _PER_CPU_FLAG_GIB * np.select([per_cpu, per_node], [cpu, nodes], 1)

    # Where GPUs are not among the TRES, old versions still give them per node in ReqGRES.
    gres = fields.numbers("reqgres", gres_gpus) * nodes
    gpu = np.fmax(_first(*tres("gres/gpu")), gres)
    gpu = np.nan_to_num(gpu) if "reqgres" in fields else gpu
    # A shard is a part of a GPU whose size the log does not give.
    gpu[_first(*tres("gres/shard")) + _first(*tres("gres/mps")) > 0] = math.nan
    return {
        "cpu": cpu,
        "nodes": nodes,
        "memory": _first(*tres("mem"), np.where(memory > 0, memory, math.nan)),
        "gpu": gpu,
    }


def _first(*choices: Numbers) -> Numbers:
    return reduce(lambda first, other: np.where(np.isnan(first), other, first), choices)


def _count(text: str) -> float:
    """Without --noconvert, 2048 nodes are written as `2K`. A pending job may give a range."""
    text = re.sub(r"-\d+K?$", "", text)
    return round(amount(text.removesuffix("K")) * (1024 if text.endswith("K") else 1))


@lru_cache(maxsize=2**16)
def _in_tres(resource: str, text: str) -> float:
    entries = dict(entry.rsplit("=", 1) for entry in text.split(",") if entry)
    if resource in entries:
        return (gibibytes if resource == "mem" else _count)(entries[resource])
    if resource.startswith("gres/"):
        return sum(_count(entries[name]) for name in entries if name.startswith(f"{resource}:"))
    return math.nan
