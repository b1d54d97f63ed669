"""Google's trace of 2011: CSV parts without a header, or tables saved again with its names."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from trace_lib.errors import InputError
from trace_lib.formats.borg import tables
from trace_lib.formats.delimited import find_layout, read_fields, simplified, top_rows
from trace_lib.formats.fields import Fields
from trace_lib.formats.format import Options, Reading, Source
from trace_lib.formats.schema import BORG_2011, TERMINATIONS

# These are in the order of their codes.
_EVENTS = ("SUBMIT", "SCHEDULE", *TERMINATIONS, *tables.UPDATES)
# The column at each position of a part. "-" is not kept.
_POSITIONS = {
    "task_events": "time synthesised job task machine event user scheduling_class priority "
    "cpu memory - -",
    "job_events": "time synthesised job event user scheduling_class - logical_name",
    "machine_events": "time machine event platform cpu memory",
    "task_usage": "start_time end_time job task machine cpu memory - - - max_memory - - "
    "max_cpu - - - - - -",
}
# The first release of the trace lacks the last usage column.
_TABLE_OF_WIDTH = {13: "task_events", 8: "job_events", 19: "task_usage", 20: "task_usage"}
# Each column's name in Google's schema.csv, and then those that people give it.
_HEADINGS = {
    "time": ("time", "timestamp"),
    "start_time": ("start time", "start time of the measurement period"),
    "end_time": ("end time", "end time of the measurement period"),
    "synthesised": ("missing info",),
    "job": ("job ID",),
    "task": ("task index", "task index within the job"),
    "machine": ("machine ID",),
    "event": ("event type",),
    "user": ("user", "user name"),
    "logical_name": ("logical job name",),
    "platform": ("platform ID",),
    "priority": ("priority",),
    "scheduling_class": ("scheduling class",),
    "cpu": ("CPU request", "CPUs", "CPU rate", "mean CPU usage rate"),
    "memory": ("memory request", "memory", "canonical memory usage"),
    "max_cpu": ("maximum CPU rate",),
    "max_memory": ("maximum memory usage",),
}


def find_2011(path: Path, options: Options) -> list[Source]:
    name, form = tables.name_and_form(path)
    if form not in ("csv", "parquet") or not (table := _table_of(path, name, form)):
        return []
    part = tables.PART_2011.fullmatch(name)
    number, expected = (int(part[1]), int(part[2])) if part else (None, None)
    cell, origin = options.cell or "2011", tables.listing_for(path).origin
    rows = partial(_rows, table, form)
    return [Source(path, rows, BORG_2011, table, cell, name, form, origin, number, expected)]


def _rows(table: str, form: str, reading: Reading) -> Iterator[pa.Table]:
    path, reading.advice = reading.path, tables.ADVICE
    headings = {name: _HEADINGS[name] for name in _POSITIONS[table].split() if name != "-"}
    if form == "csv" and (places := _in_googles_order(path, table, headings)):
        batches = read_fields(reading, find_layout(path), places, refuse_cut=True)
    else:
        batches = tables.read_by_heading(reading, table, form, headings)
    for fields in batches:
        columns = {name: _column(fields, table, name) for name in headings if name in fields}
        yield tables.usable_rows(fields, table, columns)


def _column(fields: Fields, table: str, name: str) -> pa.Array:
    if name == "event":
        return tables.events(fields, tables.MACHINE_EVENTS if "machine" in table else _EVENTS)
    if name == "synthesised":  # any code, 0 too, marks a synthesised record
        return fields.integers(name).is_valid()
    return tables.column(fields, table, name)


def _table_of(path: Path, name: str, form: str) -> str | None:
    named, part = tables.table_name_in(path), tables.PART_2011.match(name)
    table = named if named in BORG_2011.source_names else None
    if table and part:
        return table
    header = tables.peek(path, form)
    if header is None or table:
        return table
    has = set(tables.spellings(path, _HEADINGS, header))
    for table in ("task_usage", "task_events", "job_events", "machine_events"):
        if has.issuperset(tables.REQUIRED[table]):
            return table
    if form != "csv" or not (part or "job" in has):
        return None
    width = find_layout(path).width
    table = "machine_events" if part and part[2] == "00001" else _TABLE_OF_WIDTH.get(width)
    if part and not table:
        comma = ", as each line ends in a trailing comma" * _has_trailing_separator(path)
        raise InputError(
            f"{path}: no table of 2011 has its {width} columns{comma}. Put the file in a folder "
            "that is named for its table, such as task_events."
        )
    return table


def _has_trailing_separator(path: Path) -> bool:
    return all(not row.cells[-1] for row in top_rows(path))


def _in_googles_order(path: Path, table: str, headings: tables.Headings) -> dict[str, int]:
    """The position of each column, or nothing if the file must be read by its headings."""
    columns, layout = _POSITIONS[table].split(), find_layout(path)
    header = layout.header or []
    fields = tables.spellings(path, headings, header)
    has_index = bool(header) and simplified(header[0]) in ("", "unnamed0", "index")
    width = layout.width - has_index
    if width == len(columns) + 1 and _has_trailing_separator(path):
        width -= 1
    positions = {name: place + has_index for place, name in enumerate(columns) if name != "-"}
    if width == len(columns) or _TABLE_OF_WIDTH.get(width) == table:
        agree = all(header.index(field) == positions[column] for column, field in fields.items())
        return positions if agree else {}
    if fields:
        return {}
    raise InputError(
        f"{path}: {width} columns, where the 2011 {table} has {len(columns)}. "
        "Keep exactly Google's columns, or add a header with Google's names for them."
    )
