"""The files of Google's traces: telling their year, table and cell, and how many there are."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from trace_lib.errors import InputError
from trace_lib.files import write_text
from trace_lib.formats import borg_rows
from trace_lib.formats.borg_rows import REQUIRED, TABLE_OF_WIDTH, BorgFile, headings_of, places
from trace_lib.formats.delimited import clusters_in
from trace_lib.formats.fields import simplified
from trace_lib.formats.format import Options, Source
from trace_lib.formats.json_text import read_json
from trace_lib.formats.schema import BORG_2011, BORG_2019, profile_of_2019

LISTING_NAME = "shards.json"
TABLE_OF_NAME = {name: pair[0] for pair in BORG_2019.source_names.items() for name in pair}
_TABLE_NAME = re.compile("|".join(TABLE_OF_NAME))
_PART_2011 = re.compile(r"part-(\d{5})-of-(\d{5})")
_SHARD_2019 = re.compile(r".*(?:events|usage)[-_]?(\d{12})")
_FILE = re.compile(r"(?P<name>.+?)(?<!\.schema)\.(?:nd)?(jsonl?|parquet|[ct]sv)(\.(gz|bz2|xz))?")
_CELL_FOLDER = re.compile(r"(?:clusterdata[-_]2019[-_]|cell[-_ ]?)?([a-h])")
_CELL_PREFIX = re.compile(rf"([a-h])[-_](?:{_TABLE_NAME.pattern})")
# From the bucket's listing. The other cells' counts are known only from a `shards.json`.
_SHARDS_OF_CELL_A = {
    "instance_events": {"json": 57, "parquet": 1718},
    "collection_events": {"json": 10, "parquet": 25},
    "instance_usage": {"json": 1556, "parquet": 12085},
}


class Listing(msgspec.Struct):
    """How many shards each table has in each form, and where they came from."""

    format_version: Literal[1] = 1
    origin: Literal["real", "synthetic", "simulated"] = "real"
    shards: dict[str, dict[str, int]] = {}

    def write(self, folder: Path) -> None:
        write_text(folder / LISTING_NAME, msgspec.json.format(msgspec.json.encode(self)).decode())


def read_listing(folder: Path) -> Listing:
    """The folder's listing, or an empty one if it has none."""
    path = folder / LISTING_NAME
    return read_json(path, type=Listing) if path.exists() else Listing()


def has_googles_name(path: Path) -> bool:
    return bool(_SHARD_2019.match(path.name) or (_PART_2011.match(path.name) and _named(path)))


def find_borg(path: Path, options: Options, only_year: int | None = None) -> list[Source]:
    if not (match := _FILE.fullmatch(path.name.lower())):
        return []
    name, form = match[1], {"jsonl": "json", "tsv": "csv"}.get(match[2], match[2])
    year, table = _year_and_table(path, form)
    if not table or only_year not in (year, None):
        return []
    passed = {*TABLE_OF_NAME, "json", "parquet", "csv"}
    folder = next(folder for folder in path.parents if folder.stem.lower() not in passed)
    listing = read_listing(path.parent if (path.parent / LISTING_NAME).exists() else folder)
    file = BorgFile(year, table, form, has_googles_name(path))
    cell = options.cell or "2011"
    source = Source(path, file.rows, BORG_2011, table, cell, name, form, listing.origin)
    if year == 2011:
        part = _PART_2011.fullmatch(name)
        return [replace(source, number=int(part[1]), expected=int(part[2])) if part else source]

    letter = _CELL_PREFIX.match(name) or _CELL_FOLDER.fullmatch(folder.name.lower())
    cell = options.cell or (letter[1] if letter else folder.name or "2019")
    profile = profile_of_2019(letter[1] if letter else cell)
    timezone = None if profile.timezone_known else options.timezone
    source = replace(source, cell=cell, profile=profile, timezone=timezone)
    if numbered := _SHARD_2019.fullmatch(name):
        counts = listing.shards or (_SHARDS_OF_CELL_A if cell == "a" else {})
        expected = counts.get(BORG_2019.source_names[table], {}).get(form)
        source = replace(source, number=int(numbered[1]), expected=expected)
    return (_by_cluster(source, file, options.cell) if form == "csv" else []) or [source]


def _named(path: Path) -> str:
    """Google's name for a table, if the file or its folder bears one. Spark's has an extension."""
    match = _TABLE_NAME.search(path.name.lower()) or _TABLE_NAME.fullmatch(path.parent.stem.lower())
    return match[0] if match else ""


def _year_and_table(path: Path, form: str) -> tuple[int, str | None]:
    """A file with Google's own name is not opened, and need not be there yet."""
    named, part = _named(path), _PART_2011.match(path.name.lower())
    table = TABLE_OF_NAME.get(named)
    is_2019 = table not in (None, named)  # the other names are 2011's, and may be used for either
    is_shard = form == "parquet" and (is_2019 or _SHARD_2019.match(path.name))
    if table and (form == "json" or is_shard):
        return 2019, table
    if table and form == "csv" and part and not is_2019:
        return 2011, table
    try:
        header = borg_rows.field_names(path, form)
    except InputError:
        if named or part or path.suffix == ".gz" or form == "parquet":
            raise
        return 0, None
    fields = " ".join(map(simplified, header))
    is_marked = re.search(r"\bcollectionid\b|^(?=.*\bmachineid\b).*\b(capacity|switchid)", fields)
    if table:
        is_2019 = is_2019 or (form == "parquet" and "eventtype" not in fields)
        return 2019 if is_2019 or is_marked else 2011, table
    if is_marked:
        table, has = _table_with(path, 2019, header)
        return 2019, table if REQUIRED[table][0] in has else None
    table, has = _table_with(path, 2011, header)
    if form != "json" and has.issuperset(REQUIRED[table]):
        return 2011, table
    if form != "csv" or not (part or "job" in has):
        return 0, None
    table = "machine_events" if part and part[2] == "00001" else TABLE_OF_WIDTH.get(len(header))
    if part and not table:
        raise InputError(
            f"{path}: no table of 2011 has its {len(header)} columns. Remove any trailing comma, "
            "or put the file in a folder that is named for its table, such as task_events."
        )
    return 2011, table


def _table_with(path: Path, year: int, header: list[str]) -> tuple[str, set[str]]:
    """The table that is nearest to a header, and the columns that this names."""
    has = {name for table in REQUIRED for name in places(path, headings_of(year, table), header)}
    if "job" not in has:
        return "machine_events", has
    if "time" not in has:
        return "task_usage", has
    return "task_events" if has & {"task", "machine", "cpu"} else "job_events", has


def _by_cluster(source: Source, file: BorgFile, cell: str | None) -> list[Source]:
    """A CSV file with a `cluster` column is one source per cluster, which keeps its number."""
    header = borg_rows.csv_header(source.path)
    place = places(source.path, {"cluster": ["cluster"]}, header.cells).get("cluster")
    clusters = [] if place is None else clusters_in(source.path, header, place)
    return [
        replace(
            source,
            rows=replace(file, cluster=cluster).rows,
            cell=cluster if not cell else cell if len(clusters) == 1 else f"{cell}-{cluster}",
        )
        for cluster in clusters
    ]
