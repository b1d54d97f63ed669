"""What all job logs share on their way into a store."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from trace_lib.errors import InputError
from trace_lib.files import open_text
from trace_lib.formats.format import Batch, Options, Source
from trace_lib.formats.logs.anonymity import anonymised, code, secret
from trace_lib.formats.logs.capacity import read_capacity, read_pairs
from trace_lib.formats.logs.reading import Reading
from trace_lib.formats.logs.records import SLURM_STATES, records
from trace_lib.formats.logs.values import is_zone
from trace_lib.formats.profile import Profile
from trace_lib.formats.schema import COLUMNS

UNITS = {"cpu": "CPUs", "memory": "GiB", "gpu": "GPUs"}
SOURCE_NAMES = {"job_records": "the job log"}
_BYTES_NAMED = 2**16


@dataclass
class Export:
    """A file that a format has recognised.

    `rows` gives what `records` takes. `advice` follows any complaint about the file. `cell` and
    `timezone` are the cluster's, unless the user gives others. An export that is `whole` replaces
    an earlier file of its name, where others add to it. `settings` also decide its rows.
    """

    name: str
    rows: Callable[[Reading], Iterator[pd.DataFrame]]
    states: Mapping[str, str] = field(default_factory=lambda: SLURM_STATES)
    advice: str = ""
    cell: str | None = None
    timezone: str | None = None
    whole: bool = False
    settings: str = ""


class LogSource(Source):
    def has_checksum(self) -> bool:
        """An export is made on the spot, so a warning of damage in transit would be noise."""
        return True


@dataclass(frozen=True)
class LogFormat:
    """A `Format` from a function that opens its files, and gives None for any other."""

    open: Callable[[Path, Options], Export | None]
    # Each source gets a copy that holds its opened file, and the key of its codes.
    export: Export | None = None
    secret: bytes = field(default=b"", repr=False)

    def find(self, path: Path, options: Options) -> list[Source]:
        if options.format is None and not first_lines(path):
            return []
        if (export := self.open(path, options)) is None:
            return []
        if (zone := options.timezone or export.timezone) and not is_zone(zone):
            raise InputError(f"Unknown time zone {zone!r}. Give a name such as Europe/Zurich.")
        key = secret() if options.anonymise else b""
        profile = Profile(
            name=export.name,
            timezone=zone or "",
            tiers=_tiers(options.tiers),
            shapes=read_capacity(options.capacity),
            anonymised=options.anonymise,
            key_check=code("key", "", key) if key else "",
            source_names=SOURCE_NAMES,
        )
        reader = replace(self, export=export, secret=key)
        stem = re.sub(r"(\.(txt|log|[ct]sv|swf|json|out|dat|gz|bz2|xz))+$", "", path.name)
        # Each of Helios's clusters has a folder, and in it a file of the same name.
        cell = options.cell or export.cell or (path.parent.name if stem == "cluster_log" else stem)
        name = path.name if export.whole else f"{path.name} {_fingerprint(path)}"
        settings = repr([options.columns, zone, options.anonymise, export.settings])
        return [
            LogSource(path, reader, profile, "job_records", cell, name, "log", settings=settings)
        ]

    def read(self, source: Source) -> Iterator[Batch]:
        export, profile = self.export, source.profile
        assert export is not None
        reading = Reading(source.path, profile.timezone, private=profile.anonymised)
        stated: dict[str, None] = {}
        kept, unmeasured = pa.table({}), 0
        for rows in export.rows(reading):
            kept = records(rows, export.states, reading)
            unmeasured += _without_cpu_time(kept)
            stated |= dict.fromkeys(_stated(kept))
            yield Batch(anonymised(kept, self.secret) if self.secret else kept)
        if "cpu_time_s" in stated:
            reading.count("{} attempts that ran state no CPU time, and add none", unmeasured)
        dropped = reading.dropped
        if not stated:
            reasons = "; ".join(f"{count:,} rows {reason}" for reason, count in dropped.items())
            refusal = f"{source.path}: no row can be used: {reasons or 'it has none'}."
            raise InputError(f"{refusal} {export.advice}".strip())
        advice = [export.advice.rstrip(".")] if dropped and export.advice else []
        completed = structs.replace(
            profile,
            units={name: unit for name, unit in UNITS.items() if name in stated},
            attributes=tuple(name for name in stated if name not in COLUMNS["job_records"].names),
            timezone=reading.timezone,
            shapes=profile.shapes or reading.shapes,
            stated=tuple(stated),
        )
        yield Batch(kept.slice(0, 0), dropped, [*reading.cautions, *advice], completed)


def first_lines(path: Path) -> list[str]:
    """The lines that begin a file, or none if it is not text or is named as a Borg shard."""
    if re.match(r"part-\d{5}-of-|\w+-\d{12}\.(json|parquet)", path.name):
        return []
    try:
        with open_text(path) as stream:
            return stream.read(_BYTES_NAMED).splitlines()
    except InputError:
        return []


def column_names(options: Options) -> list[str] | None:
    """The names that the user gave to the columns of a file without a header."""
    if options.columns is None:
        return None
    text = options.columns if isinstance(options.columns, str) else ",".join(options.columns)
    return [name.strip() for name in re.split("[,|]", text)]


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


def _without_cpu_time(rows: pa.Table) -> int:
    if "cpu_time_s" not in rows.column_names:
        return 0
    return int(rows["cpu_time_s"].filter(pc.greater(rows["run_us"], 0)).null_count)


def _tiers(tiers: str | Mapping[str, int] | None) -> dict[str, int]:
    lowest = read_pairs(tiers or {}, "tiers", "low=0,high=1000")
    return {name: int(lowest[name]) for name in sorted(lowest, key=lowest.__getitem__)}


def _fingerprint(path: Path) -> str:
    """Tells next month's export from this one, even if it is saved under the same name."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_BYTES_NAMED)
        file.seek(max(0, size - _BYTES_NAMED))
        return hashlib.sha256(b"%d%b%b" % (size, head, file.read())).hexdigest()[:12]
