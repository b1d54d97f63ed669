"""What the tables of both years share: the names of their files, and reading their fields."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trace_lib.errors import InputError
from trace_lib.formats.delimited import find_layout, read_fields, simplified
from trace_lib.formats.fields import Fields, amount, amounts, holds, without
from trace_lib.formats.format import UNKNOWN_STATE, Reading
from trace_lib.formats.json_text import first_keys, read_json
from trace_lib.formats.schema import AFTER_WINDOW, BORG_2019, COLUMNS

LISTING_NAME = "shards.json"
TABLE_OF_NAME = {name: pair[0] for pair in BORG_2019.source_names.items() for name in pair}
TABLE_NAME = re.compile("|".join(TABLE_OF_NAME))
PART_2011 = re.compile(r"part-(\d{5})-of-(\d{5})")
SHARD_2019 = re.compile(r".*(?:events|usage)[-_]?(\d{12})")
_FILE = re.compile(r"(?P<name>.+?)\.(?P<form>(nd)?jsonl?|parquet|[ct]sv)(\.(gz|bz2|xz))?")
ADVICE = "Use Google's original file, or write its numbers in full and with a decimal point."
UPDATES = ("UPDATE_PENDING", "UPDATE_RUNNING")
MACHINE_EVENTS = ("ADD", "REMOVE", "UPDATE")
REQUIRED = {
    "task_events": ("time", "event", "job", "task"),
    "job_events": ("time", "event", "job"),
    "machine_events": ("time", "event", "machine"),
    "task_usage": ("start_time", "end_time", "job", "task"),
}
_PARQUET_ROWS = 2**17
_LARGEST_AMOUNT = 1e6

# The names under which each of the store's columns is found. Google's is the first.
Headings = Mapping[str, Sequence[str]]


class Listing(msgspec.Struct):
    """How many shards each table has in each form, and where they came from."""

    format_version: int = 1
    origin: Literal["real", "synthetic", "simulated"] = "real"
    shards: dict[str, dict[str, int]] = {}


def read_listing(folder: Path) -> Listing:
    """The folder's listing, or an empty one if it has none."""
    path = folder / LISTING_NAME
    listing: Listing = read_json(path, type=Listing) if path.exists() else Listing()
    if listing.format_version > 1:
        raise InputError(f"{path}: written by a newer trace-lib. Upgrade trace-lib.")
    return listing


def listing_for(path: Path) -> Listing:
    return read_listing(path.parent if (path.parent / LISTING_NAME).exists() else cell_folder(path))


def name_and_form(path: Path) -> tuple[str, str]:
    """A file's name in lower case without its extensions, and "json", "csv", "parquet" or ""."""
    if not (match := _FILE.fullmatch(path.name.lower())) or path.name.endswith(".schema.json"):
        return "", ""
    form = match["form"]
    return match["name"], "json" if "json" in form else "csv" if form.endswith("sv") else form


def has_googles_name(path: Path) -> bool:
    return bool(SHARD_2019.match(path.name) or (PART_2011.match(path.name) and table_name_in(path)))


def table_name_in(path: Path) -> str | None:
    """Google's name for a table, if the file or its folder bears one. Spark's has an extension."""
    match = TABLE_NAME.search(path.name.lower()) or TABLE_NAME.fullmatch(path.parent.stem.lower())
    return match[0] if match else None


def cell_folder(path: Path) -> Path:
    """The nearest folder above a file that is not named for a table or a form."""
    passed = {*TABLE_OF_NAME, "json", "parquet", "csv"}
    return next(folder for folder in path.parents if folder.stem.lower() not in passed)


def field_names(path: Path, form: str) -> list[str]:
    """The names in a file's header, schema or first records."""
    if form == "json":
        return [".".join(keys) for keys in first_keys(path)]
    if form == "csv":
        return find_layout(path).header or []
    with _parquet_file(path) as file:
        return list(file.schema_arrow.names)


def peek(path: Path, form: str) -> list[str] | None:
    """A file's field names. None if it neither parses nor claims to be part of a trace."""
    try:
        return field_names(path, form)
    except InputError:
        claims = table_name_in(path) or PART_2011.match(path.name)
        if claims or path.suffix == ".gz" or form == "parquet":
            raise
        return None


def spellings(path: Path, headings: Headings, header: list[str]) -> dict[str, str]:
    """The file's own name for each of these columns that it has."""
    found: dict[str, str] = {}
    plain = list(map(simplified, header))
    for column, names in headings.items():
        for name in [name for name in names if simplified(name) in plain][:1]:
            if plain.count(simplified(name)) > 1:
                raise InputError(f"{path}: two columns both name `{name}`. Remove one.")
            found[column] = header[plain.index(simplified(name))]
    return found


def read_by_heading(
    reading: Reading, table: str, form: str, headings: Headings
) -> Iterator[Fields]:
    """Batches of a CSV or Parquet file, under the store's names. What it lacks is recorded."""
    path, header = reading.path, field_names(reading.path, form)
    found = spellings(path, headings, header)
    missing = [name for name in headings if name not in found and name in COLUMNS[table].names]
    reading.facts.missing_columns = missing
    for column in (column for column in REQUIRED[table] if column in missing):
        raise InputError(f"{path}: no column `{headings[column][0]}`. Export the table with it.")
    if form == "csv":
        places = {column: header.index(field) for column, field in found.items()}
        yield from read_fields(reading, find_layout(path), places, refuse_cut=True)
        return
    with _parquet_file(path) as file:
        wanted = sorted(set(found.values()))
        batches = file.iter_batches(_PARQUET_ROWS, columns=wanted, use_threads=False)
        yield from numbered(reading, (pa.table({c: b[found[c]] for c in found}) for b in batches))


def numbered(reading: Reading, batches: Iterable[pa.Table]) -> Iterator[Fields]:
    """Batches whose rows are counted from 1."""
    reading.unit, first = "row", 1
    for batch in batches:
        columns = dict(zip(batch.column_names, batch.columns, strict=True))
        yield Fields(columns, np.arange(first, first := first + len(batch)), reading)


def events(fields: Fields, names: Sequence[str], first: int = 0, absent: bool = False) -> pa.Array:
    """Events from their codes, which begin at `first`, or from their names.

    If `absent`, an event without a code is the first. A code below that says that none is known.
    """
    words = [*["event_type_unknown"] * first, *map(str.lower, names)]
    codes = fields.integers("event", 0, 127, words).cast(pa.int8())
    places = pc.subtract(codes.fill_null(0) if absent else codes, pa.scalar(first, pa.int8()))
    unknown, unstated = pc.greater_equal(places, len(names)), pc.less(places, 0).fill_null(True)
    for wrong, reason in ((unknown, UNKNOWN_STATE), (unstated, "have no event type")):
        if wrong.true_count:
            fields.reject(holds(wrong), reason, "event")
            places = without(places, wrong)
    return pa.DictionaryArray.from_arrays(places, names)


def column(fields: Fields, table: str, name: str) -> pa.Array:
    """One of the store's columns of text, amounts, ids or other whole numbers."""
    field = COLUMNS[table].field(name)
    if pa.types.is_string(field.type):
        return fields.text(name)
    if pa.types.is_floating(field.type):
        values = fields.convert(name, field.type, amount, amounts)
        if (huge := pc.greater(values, _LARGEST_AMOUNT)).true_count:
            fields.reject(holds(huge), name=name)
        return values
    if name in ("machine", "parent", "alloc_job"):  # an id of 0 is none
        ids = fields.integers(name, -AFTER_WINDOW)
        return without(ids, pc.equal(ids, 0))
    highest = 2**31 - 1 if field.type == pa.int32() else AFTER_WINDOW
    return fields.integers(name, -highest if name == "priority" else 0, highest).cast(field.type)


def usable_rows(fields: Fields, table: str, columns: Mapping[str, pa.Array]) -> pa.Table:
    for name in REQUIRED[table]:
        if columns[name].null_count:
            fields.reject(holds(columns[name].is_null()), "lack a time or an id")
    return fields.table(columns)


@contextmanager
def _parquet_file(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        message = f"{path}: cut, corrupt or not Parquet ({error}). Download it again."
        raise InputError(message) from None
