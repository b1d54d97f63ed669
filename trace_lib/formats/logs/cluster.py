"""What is known of a log's cluster: its size, its nodes and Slurm's configuration."""

import csv
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from msgspec import structs

from trace_lib.errors import InputError, check_choice
from trace_lib.files import PathLike, open_text
from trace_lib.formats.delimited import TOP_LINES, first_lines
from trace_lib.formats.fields import amount
from trace_lib.formats.format import Options, Source
from trace_lib.formats.logs.spellings import gibibytes, gres_gpus, node_names
from trace_lib.formats.schema import Node, Profile, Shape

RECORD_NAME = "export.json"
SINFO = 'sinfo -a -N -o "%N|%P|%c|%m|%G|%f"'
_LOG = Profile(name="", timezone_known=False, source_names={"job_records": "the job log"})
# The headings of sinfo, and of the listings of Philly and Alibaba.
_NAMES = ("NODELIST", "HOSTNAMES", "MACHINEID", "SN")
_SIZES = ("CPUS", "NUMBER OF GPUS", "CPU_MILLI")
_OF_JOBS = ("JOBID", "JOBIDRAW", "START", "SUBMIT")
_CONFIGURATION_BEGINS = {
    "config": r"Configuration data as of|(AccountingStorage|Priority|Sched)\w+ += ",
    "partitions": r"PartitionName=",
    "qos": r"Name\|(.*\|)?Priority\b",
    "assoc": r"Cluster\|Account\|User\|(.*\|)?Share\b",
}
_CUT_GRES = r"gpu:[^:,]*[^\d,)]$|:$"
# The other settings name hosts, people and paths.
_ON_SCHEDULING = re.compile(
    r"(Priority|FairShare|Sched|Select|Preempt|Max|Def|Enforce|OverTimeLimit|KillWait|"
    r"AccountingStorage(Enforce|TRES)|ClusterName|SLURM_VERSION)\w*\s*=(?!\s*/)",
    re.IGNORECASE,
)


def find_cluster(path: Path, options: Options) -> list[Source]:
    """A listing of nodes, or a part of Slurm's configuration. Such a file has no rows."""
    head = first_lines(path)[:TOP_LINES]
    begins = _CONFIGURATION_BEGINS
    if any(map(_is_header, head)):
        profile = cluster_profile(path)
    elif kind := next((kind for kind in begins if head and re.match(begins[kind], head[0])), None):
        with open_text(path) as stream:
            text = "".join(filter(_ON_SCHEDULING.match, stream) if kind == "config" else stream)
        profile = structs.replace(_LOG, configuration={kind: text})
    else:
        return []
    return [Source(path, None, profile, "job_records", options.cell or "", path.name, "log")]


def with_clusters_placed(sources: list[Source]) -> list[Source]:
    """A file about a cluster belongs to the logs in its folder, or else to the only log given."""
    logs = [source for source in sources if source.rows and source.table == "job_records"]

    def placed(source: Source) -> Source:
        beside = [log for log in logs if log.path.parent == source.path.parent]
        if len(cells := {log.cell for log in beside or logs}) != 1:
            raise InputError(
                f"{source.path} describes a cluster, but does not say which. Ingest it beside the "
                "exports of one cluster, or name its cell with --cell."
            )
        return replace(source, cell=cells.pop())

    return [source if source.rows or source.cell else placed(source) for source in sources]


def cluster_profile(capacity: PathLike | Mapping[str, float] | None) -> Profile:
    """A log's profile, with the size that a listing or totals give."""
    if capacity is None:
        return _LOG
    if not isinstance(capacity, Mapping):
        capacity = str(capacity)
        if "=" not in capacity or Path(capacity).exists():
            nodes = _listed(Path(capacity).expanduser())
            sizes = Counter((node.cpu, node.memory, node.gpu) for node in nodes)
            shapes = tuple(Shape(count, *size) for size, count in sizes.items())
            return structs.replace(_LOG, nodes=nodes, shapes=shapes)
    totals = read_pairs(capacity, "capacity", "cpu=512,memory=2048,gpu=16")
    for resource in totals:
        check_choice("resource", resource, ("cpu", "memory", "gpu"))
    if not any(totals.values()):
        raise InputError(f"capacity must be above 0, not {capacity!r}.")
    return structs.replace(_LOG, shapes=(Shape(None, **totals),))


def read_pairs(pairs: str | Mapping[str, float], option: str, example: str) -> dict[str, float]:
    """Names with numbers that are not negative, from a mapping or from `a=1,b=2`."""
    items = (
        pairs.items() if isinstance(pairs, Mapping) else (p.split("=") for p in pairs.split(","))
    )
    try:
        return {name.strip(): amount(str(number)) for name, number in items}
    except ValueError:
        raise InputError(f"{option} must be written like {example}, not {pairs!r}.") from None


def _is_header(line: str) -> bool:
    names = set(_cells(line.upper(), line))
    if names == {"", "NUM"}:
        return True
    return bool(names & set(_NAMES) and names & set(_SIZES)) and not names & set(_OF_JOBS)


def _cells(line: str, header: str) -> list[str]:
    """Values hold commas and colons, so only the header shows what separates them."""
    separator = next((mark for mark in "|;\t," if mark in header), None)
    cells = next(csv.reader([line], delimiter=separator)) if separator else line.split()
    return [cell.strip() for cell in cells]


def _listed(path: Path) -> tuple[Node, ...]:
    """`sinfo` lists a node once for each of its partitions, and it counts once."""
    with open_text(path) as stream:
        lines = [(n, line.rstrip("\n")) for n, line in enumerate(stream, 1) if line.strip(" ,;|\n")]
    lines = list(dropwhile(lambda numbered: not _is_header(numbered[1]), lines))
    nodes: dict[str, Node] = {}
    for number, line in (numbered for numbered in lines if numbered[1] != lines[0][1]):
        header, cause = lines[0][1].upper(), "does not give one size of node"
        row = dict(zip(_cells(header, header), _cells(line, header), strict=False))
        with suppress(KeyError, ValueError):
            listed = _nodes_in(row)
            if not (cause := _cut_in(row, header, listed, nodes)):
                for node in listed:
                    known = nodes.get(node.name, node).partitions + node.partitions
                    nodes[node.name] = structs.replace(node, partitions=(*dict.fromkeys(known),))
                continue
        raise InputError(
            f"{path}, line {number}: {line.strip()[:80]!r} {cause}. List the nodes with: {SINFO}"
        )
    if not nodes:
        raise InputError(f"{path}: not a listing of nodes. Make one with: {SINFO}")
    return tuple(nodes.values())


def _cut_in(row: dict[str, str], header: str, listed: list[Node], known: dict[str, Node]) -> str:
    """How a row shows that a fixed width has cut it, which leaves no mark, or nothing."""

    def fills(heading: str) -> bool:
        padded = re.search(rf"{heading} {{2,}}?(?= \w|[|;,]|$)", header)
        return bool(padded and len(row.get(heading, "")) >= len(padded[0]))

    gres = row.get("GRES", "")
    if fills("GRES") or gres.count("(") != gres.count(")") or re.search(_CUT_GRES, gres):
        return "shows that the column GRES is cut"
    heading = "NODELIST" if "NODELIST" in row else "HOSTNAMES"
    names = row.get(heading, "")
    has_run_together = not re.search(r"[|;\t,]", header) and len(row) < len(header.split())
    count = row.get("NODES", "")
    is_miscounted = count.isdecimal() and int(count) != len(listed)
    is_open = names.count("[") != names.count("]")
    # Only the long form, `sinfo -l`, widens the column to its longest name.
    may_be_cut = len(names) >= len(heading) and "TMP_DISK" not in header
    is_cut_list = fills(heading) and len(listed) > 1 and not count
    # Nodes whose names are cut to the same look like one, in several partitions or twice in one.
    are_merged = any(
        fills(heading) or node.cpu != old.cpu or set(node.partitions) & set(old.partitions)
        for node in listed
        if (old := known.get(node.name))
    )
    if has_run_together or is_miscounted or is_open or (may_be_cut and (is_cut_list or are_merged)):
        return "shows that the names of nodes are cut"
    return ""


def _nodes_in(row: dict[str, str]) -> list[Node]:
    if "SN" in row:
        cpu, memory = amount(row["CPU_MILLI"]) / 1000, gibibytes(row["MEMORY_MIB"])
        return [Node(row["SN"], cpu, memory, amount(row["GPU"]))]
    if "NUM" in row:  # Helios counts the nodes of each virtual cluster, and each has 8 GPUs
        names = node_names(f"{row['']}-[1-{row['NUM']}]") if row["NUM"] != "0" else []
        return [Node(name, gpu=8, partitions=(row[""],)) for name in names]
    if "MACHINEID" in row:
        return [Node(row["MACHINEID"], gpu=amount(row["NUMBER OF GPUS"]))]
    names = node_names(row.get("NODELIST") or row["HOSTNAMES"])
    if re.fullmatch(r"\d+\.\d{3}", row.get("MEMORY", "")) or "Total" in names:
        raise ValueError("a spreadsheet has written it")
    size = (
        amount(row["CPUS"]),
        gibibytes(row["MEMORY"]) if "MEMORY" in row else None,
        gres_gpus(row["GRES"]) if "GRES" in row else None,
    )
    partitions = tuple(re.findall(r"[^,*]+", row.get("PARTITION", "")))
    listed = next((row[name] for name in row if name.startswith(("AVAIL_FE", "FEATURES"))), "")
    features = tuple(re.findall(r"[^,]+", listed.replace("(null)", "")))
    return [Node(name, *size, partitions, features) for name in names]
