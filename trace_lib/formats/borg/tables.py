"""What the tables of both years share: reading their fields, and the rows that can be used."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trace_lib.errors import InputError
from trace_lib.formats.borg.files import PART_2011, table_name_in
from trace_lib.formats.borg.json_columns import first_keys
from trace_lib.formats.delimited import find_layout, read_text, simplified
from trace_lib.formats.fields import Fields, holds, without
from trace_lib.formats.format import UNKNOWN_STATE, Reading
from trace_lib.formats.schema import AFTER_WINDOW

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


def spelling(path: Path, accepted: Iterable[str], fields: list[str]) -> str | None:
    """The file's own spelling of the first accepted name that it has."""
    for name in accepted:
        matches = [field for field in fields if simplified(field) == simplified(name)]
        if len(matches) > 1:
            raise InputError(f"{path}: {' and '.join(matches)} both name `{name}`.")
        if matches:
            return matches[0]
    return None


def note_missing(
    reading: Reading, table: str, names: Mapping[str, str], found: Collection[str]
) -> None:
    """Record which of the store's columns a file lacks. `names` has Google's name for each."""
    reading.facts.missing_columns = [column for column in names if column not in found]
    for column in REQUIRED[table]:
        if column not in found:
            raise InputError(
                f"{reading.path}: no column `{names[column]}`. Export the table with it."
            )


def read_columns(reading: Reading, form: str, fields: Mapping[str, str]) -> Iterator[Fields]:
    """Batches of a CSV or Parquet file. `fields` gives the field to read for each column."""
    if form == "csv":
        header = find_layout(reading.path).header or []
        yield from read_positions(reading, {name: header.index(fields[name]) for name in fields})
        return
    with _parquet_file(reading.path) as file:
        wanted = sorted(set(fields.values()))
        batches = file.iter_batches(_PARQUET_ROWS, columns=wanted, use_threads=False)
        tables = (pa.table({name: batch[fields[name]] for name in fields}) for batch in batches)
        yield from numbered(reading, tables)


def read_positions(reading: Reading, positions: Mapping[str, int]) -> Iterator[Fields]:
    """Batches of a CSV file. `positions` gives the place of each column."""
    layout = find_layout(reading.path)
    for text in read_text(reading.path, layout, positions.values(), keep_misfits=True):
        if text.is_cut:
            raise InputError(f"{reading.path}: its last line is cut short. Download it again.")
        reading.drop(f"do not have {layout.width} fields", [line for line, _ in text.misfits])
        columns = {name: text.columns[str(place)] for name, place in positions.items()}
        yield Fields(columns, text.lines, reading)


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


def column(fields: Fields, field: pa.Field) -> pa.Array:
    """One of the store's columns of text, amounts, ids or other whole numbers."""
    name = field.name
    if pa.types.is_string(field.type):
        return fields.text(name)
    if pa.types.is_floating(field.type):
        amounts = fields.amounts(name)
        if (huge := pc.greater(amounts, _LARGEST_AMOUNT)).true_count:
            fields.reject(holds(huge), f"have an unreadable {name}", name)
        return amounts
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
