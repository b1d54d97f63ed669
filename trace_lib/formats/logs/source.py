"""What all job logs share on their way into a store."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError
from trace_lib.formats.format import Options, Reading, Source
from trace_lib.formats.logs.cluster import cluster_profile, read_pairs
from trace_lib.formats.logs.records import SLURM_STATES, records
from trace_lib.formats.logs.spellings import is_zone
from trace_lib.formats.schema import COLUMNS

UNITS = {"cpu": "CPUs", "memory": "GiB", "gpu": "GPUs"}
_EXTENSIONS = re.compile(r"(\.(txt|log|[ct]sv|swf|json|out|dat|gz|bz2|xz))+$")
_SPARK_PART = re.compile(r"part-\d{5}-")
_BYTES_NAMED = 2**16

Attempts = Callable[[Reading], Iterator[pd.DataFrame]]


def log_source(
    path: Path,
    options: Options,
    format_name: str,
    attempts: Attempts,
    states: Mapping[str, str] = SLURM_STATES,
    *,
    cell: str | None = None,
    timezone: str | None = None,
    advice: str = "",
    settings: object = None,
    whole: bool = False,
) -> Source:
    """The source for a log that a format has recognised.

    `attempts` gives the frames that `records` takes. `cell` and `timezone` are the cluster's,
    unless the user gives others. `advice` follows a refusal, and `settings` is whatever else
    decides the rows. A cell has one `whole` log of each file name, where exports add up.
    """
    for zone in filter(None, (options.timezone, timezone)):
        if not is_zone(zone):
            raise InputError(f"Unknown time zone {zone!r}. Give a name such as Europe/Zurich.")
    lowest = read_pairs(options.tiers or {}, "tiers", "low=0,high=1000")
    profile = cluster_profile(
        options.capacity,
        name=format_name,
        timezone=timezone or "UTC",
        timezone_known=bool(timezone),
        tiers={name: int(lowest[name]) for name in sorted(lowest, key=lowest.__getitem__)},
    )
    # Helios has a file of one name in each cluster's folder, and Spark writes a folder of parts.
    is_in_folder = path.name.startswith("cluster_log.") or _SPARK_PART.match(path.name)
    cell = options.cell or cell or _EXTENSIONS.sub("", (path.parent if is_in_folder else path).name)
    name = re.sub(r"\.(gz|bz2|xz)$", "", path.name)
    return Source(
        path,
        partial(_rows, attempts, states),
        profile,
        "job_records",
        cell,
        name if whole else f"{name} {_fingerprint(path)}",
        "log",
        timezone=options.timezone,
        settings=hashlib.sha256(repr([options.columns, settings]).encode()).hexdigest()[:16],
        advice=advice,
    )


def column_names(options: Options) -> list[str] | None:
    """The names that the user gave to the columns of a file without a header."""
    if options.columns is None:
        return None
    text = options.columns if isinstance(options.columns, str) else ",".join(options.columns)
    return [name.strip() for name in re.split("[,|]", text)]


def _rows(attempts: Attempts, states: Mapping[str, str], reading: Reading) -> Iterator[pa.Table]:
    stated: dict[str, None] = {}
    for frame in attempts(reading):
        rows = records(frame, states, reading)
        stated |= dict.fromkeys(_stated(rows))
        yield rows
    if not stated and not reading.dropped and not _SPARK_PART.match(reading.path.name):
        raise reading.refusal("it holds no job")
    reading.learn(
        units={name: unit for name, unit in UNITS.items() if name in stated},
        attributes=tuple(name for name in stated if name not in COLUMNS["job_records"].names),
        stated=tuple(stated),
    )


def _stated(rows: pa.Table) -> list[str]:
    """The columns that hold a value. A resource that is zero throughout is not stated."""
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns["wait_known"] = pc.if_else(rows["wait_known"], rows["start_time"], None)
    return [
        name
        for name, column in columns.items()
        if column.null_count < len(rows)
        and (name not in UNITS or column.fill_null(0).to_numpy().any())
    ]


def _fingerprint(path: Path) -> str:
    """Tells next month's export from this one, even if it is saved under the same name."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_BYTES_NAMED)
        file.seek(max(0, size - _BYTES_NAMED))
        return hashlib.sha256(b"%d%b%b" % (size, head, file.read())).hexdigest()[:12]
