"""The rows of Google's traces: as it wrote them, or exported, flattened or saved again."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trace_lib.errors import InputError
from trace_lib.formats.delimited import TOP_LINES, Header, read_fields, top_rows
from trace_lib.formats.fields import Fields, amount, amounts, holds, simplified, without
from trace_lib.formats.format import UNKNOWN_STATE, Reading
from trace_lib.formats.json_text import Headings, first_keys, read_json_columns
from trace_lib.formats.schema import AFTER_WINDOW, COLUMNS, EVENTS_2011, EVENTS_2019, MACHINE_EVENTS

Places = dict[str, int]

# The key that marks each record of the synthetic sample.
SYNTHETIC = "synthetic"
REQUIRED = {
    "task_events": ("time", "event", "job", "task"),
    "job_events": ("time", "event", "job"),
    "machine_events": ("time", "event", "machine"),
    "task_usage": ("start_time", "end_time", "job", "task"),
}
_ADVICE = "Use Google's original file, or write its numbers in full and with a decimal point."
_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?", re.IGNORECASE)
_PARQUET_ROWS = 2**17
_LARGEST_AMOUNT = 1e6

# The column at each position of a part of 2011. "-" is not kept.
_POSITIONS = {
    "task_events": "time synthesised job task machine event user scheduling_class priority "
    "cpu memory - -",
    "job_events": "time synthesised job event user scheduling_class - logical_name",
    "machine_events": "time machine event platform cpu memory",
    "task_usage": "start_time end_time job task machine cpu memory - - - max_memory - - "
    "max_cpu - - - - - -",
}
# The first release of that trace lacks the last usage column.
TABLE_OF_WIDTH = {13: "task_events", 8: "job_events", 19: "task_usage", 20: "task_usage"}
# Each column's name at Google, and then those that people give it.
_NAMES_2011 = {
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
    "cpu": ("CPU request", "CPUs", "CPU rate", "mean CPU usage rate"),
    "memory": ("memory request", "memory", "canonical memory usage"),
    "max_cpu": ("maximum CPU rate",),
    "max_memory": ("maximum memory usage",),
}
_NAMES_2019 = {
    "event": ("type", "instance_events_type", "event_type"),
    "synthesised": ("missing_type",),
    "job": ("collection_id",),
    "task": ("instance_index",),
    "machine": ("machine_id",),
    "alloc_set": ("collection_type",),
    "alloc_job": ("alloc_collection_id",),
    "parent": ("parent_collection_id",),
    "logical_name": ("collection_logical_name",),
    "platform": ("platform_id",),
    "max_cpu": ("maximum_usage.cpus", "maximum_usage"),
    "max_memory": ("maximum_usage.memory", "maximum_usage"),
}
_RECORDS = {
    "task_events": "resource_request",
    "machine_events": "capacity",
    "task_usage": "average_usage",
}
# BigQuery exports an enum by name. These are in the order of their codes.
_ENUMS = {
    "alloc_set": "job alloc_set",
    "scheduling_class": "most_insensitive insensitive sensitive most_sensitive",
    "synthesised": "missing_type_none snapshot_but_no_transition no_snapshot_or_transition "
    "exists_but_no_creation transition_missing_step too_many_events",
}


def headings_of(year: int, table: str) -> Headings:
    """The names under which each of a table's columns is found. Google's is the first."""
    if year == 2011:
        columns = (name for name in _POSITIONS[table].split() if name != "-")
        return {name: _NAMES_2011.get(name, [name]) for name in columns}
    # An amount may still lie in its record, and BigQuery names one that is selected just `cpus`.
    record, members = _RECORDS.get(table, ""), {"cpu": "cpus", "memory": "memory"}
    names = _NAMES_2019 | {c: (f"{record}.{key}", record, key) for c, key in members.items()}
    absent = "user" if table == "task_events" else ""
    return {name: names.get(name, [name]) for name in COLUMNS[table].names if name != absent}


def places(path: Path, headings: Headings, header: list[str]) -> Places:
    """Where the header has each of these columns that it has."""
    found: Places = {}
    plain = list(map(simplified, header))
    for column, names in headings.items():
        if name := next((name for name in names if simplified(name) in plain), None):
            if plain.count(simplified(name)) > 1:
                raise InputError(f"{path}: two columns both name `{name}`. Remove one.")
            found[column] = plain.index(simplified(name))
    return found


def field_names(path: Path, form: str) -> list[str]:
    """The names in a file's header, schema or first records."""
    if form == "json":
        return first_keys(path)
    if form == "csv":
        return csv_header(path).cells
    with _parquet_file(path) as file:
        return list(file.schema_arrow.names)


def csv_header(path: Path) -> Header:
    """The first row of several fields, unless it holds a number. Then the fields are numbered."""
    rows = top_rows(path)
    if rows and "\0" in "".join(rows[0].cells):
        raise InputError(f"{path}: the file is not UTF-8 text. Save it as UTF-8.")
    for row in (row for row in rows if sum(map(bool, row.cells)) > 2):
        # So does pandas number the columns of a file that had no header, after an unnamed index.
        numbers = list(map(str, range(len(row.cells))))
        if row.cells in (numbers, ["", *numbers[:-1]]) or not any(
            map(_NUMBER.fullmatch, row.cells)
        ):
            return row
        if row != rows[0]:
            raise InputError(f"{path}, line {rows[0].line}: neither a header nor a row. Remove it.")
        return Header(row.line - 1, row.delimiter, numbers)
    raise InputError(f"{path}: no header or row of a table in its first {TOP_LINES} lines.")


@dataclass(frozen=True)
class BorgFile:
    """`cluster` picks one cell's rows from Kaggle's sample, which has a column of that name."""

    year: int
    table: str
    form: str
    has_googles_name: bool
    cluster: str | None = None

    def rows(self, reading: Reading) -> Iterator[pa.Table]:
        reading.advice, reading.facts.sampled_rows = _ADVICE, self.cluster is not None
        headings, stated = headings_of(self.year, self.table), set[str]()
        for fields in self._batches(reading, headings):
            if self.cluster is not None:
                if fields["cluster"].null_count > fields["job"].null_count:
                    raise InputError(f"{reading.path}: some rows have no `cluster`. Fill it in.")
                fields = fields.only(holds(pc.equal(fields.text("cluster"), self.cluster)))
            columns = {name: self._column(fields, name) for name in headings if name in fields}
            stated.update(name for name in columns if fields[name].null_count < len(fields.lines))
            for name in REQUIRED[self.table]:
                if columns[name].null_count:
                    fields.reject(holds(columns[name].is_null()), "lack a time or an id")
            yield fields.with_columns(columns).table()
        # JSON has no header. Google's own shards have every field, and a selection may lack some.
        lacks_events = "event" not in stated and reading.kept > 99
        if self.form == "json" and stated and (lacks_events or not self.has_googles_name):
            optional = {"task", "parent", "synthesised"}
            reading.facts.missing_columns = [n for n in headings if n not in stated | optional]

    def _batches(self, reading: Reading, headings: Headings) -> Iterator[Fields]:
        """The values as written, under the store's names. What a header lacks is recorded."""
        path, header = reading.path, field_names(reading.path, self.form)
        if SYNTHETIC in header:
            reading.origin = "synthetic"
        if self.form == "json":
            return _numbered(reading, read_json_columns(reading, headings, header))
        found = places(path, {**headings, "cluster": ["cluster"]}, header)
        if (self.year, self.form) == (2011, "csv"):
            found = self._in_googles_order(path, header, found)
        reading.facts.missing_columns = [name for name in headings if name not in found]
        for column in (column for column in REQUIRED[self.table] if column not in found):
            raise InputError(
                f"{path}: no column `{headings[column][0]}`. Export the table with it."
            )
        if self.form == "csv":
            return read_fields(reading, csv_header(path), found)
        return _numbered(reading, _parquet_columns(path, {c: header[found[c]] for c in found}))

    def _in_googles_order(self, path: Path, header: list[str], named: Places) -> Places:
        """The position of each column, unless the file must be read by those that it names."""
        columns = _POSITIONS[self.table].split()
        has_index = simplified(header[0]) in ("", "unnamed0", "index")
        width = len(header) - has_index
        if width == len(columns) + 1 and all(not row.cells[-1] for row in top_rows(path)):
            width -= 1  # each line ends in a separator
        positions = {name: place + has_index for place, name in enumerate(columns) if name != "-"}
        if width == len(columns) or TABLE_OF_WIDTH.get(width) == self.table:
            return positions if named.items() <= positions.items() else named
        if not named:
            raise InputError(
                f"{path}: {width} columns, where the 2011 {self.table} has {len(columns)}. "
                "Keep exactly Google's columns, or add a header with Google's names for them."
            )
        return named

    def _column(self, fields: Fields, name: str) -> pa.Array:
        """In 2019 an absent number is 0, as in the protocol buffers that it was written from."""
        kind, is_2019 = COLUMNS[self.table].field(name).type, self.year == 2019
        if name == "event":
            return self._events(fields)
        if is_2019 and name in _ENUMS:
            words = _ENUMS[name].split()
            codes = fields.integers(name, 0, 1 if name == "alloc_set" else 127, words).cast(kind)
            return codes.fill_null(False) if kind == pa.bool_() else codes
        if name == "synthesised":  # in 2011 any code, 0 too, marks a synthesised record
            return fields.integers(name).is_valid()
        if kind == pa.string():
            return fields.text(name)
        if kind == pa.float64():
            return _amounts(fields, name)
        if name in ("machine", "parent", "alloc_job"):  # an id of 0 is none
            ids = fields.integers(name, -AFTER_WINDOW)
            return without(ids, pc.equal(ids, 0))
        highest = 2**31 - 1 if kind == pa.int32() else AFTER_WINDOW
        numbers = fields.integers(name, -highest if name == "priority" else 0, highest).cast(kind)
        return numbers.fill_null(0) if is_2019 and name == "task" else numbers

    def _events(self, fields: Fields) -> pa.Array:
        """Events from their codes or names. In 2019 a machine's code 0 says that none is known."""
        names: Sequence[str] = EVENTS_2019 if self.year == 2019 else EVENTS_2011
        names = MACHINE_EVENTS if self.table == "machine_events" else names
        first = int(self.year == 2019 and names == MACHINE_EVENTS)
        words = [*["event_type_unknown"] * first, *map(str.lower, names)]
        codes = fields.integers("event", 0, 127, words).fill_null(0 if self.year == 2019 else -1)
        numbers = codes.to_numpy().astype(np.int8) - first
        is_unknown, is_unstated = numbers >= len(names), numbers < 0
        fields.reject(is_unknown, UNKNOWN_STATE, "event")
        fields.reject(is_unstated, "have no event type", "event")
        return pa.DictionaryArray.from_arrays(numbers, names, mask=is_unknown | is_unstated)


def _amounts(fields: Fields, name: str) -> pa.Array:
    values, key = fields[name], "cpus" if name.endswith("cpu") else "memory"
    if pa.types.is_struct(values.type):
        keys = [member.name for member in values.type if member.name.lower() == key]
        fields[name] = pc.struct_field(values, keys[0]) if keys else pa.nulls(len(values))
    elif "string" in str(values.type) and pc.ends_with(fields.text(name), "}").true_count:
        # A record printed by Python or as JSON: {'cpus': 0.5, 'memory': None}
        values = fields.text(name)
        fields.reject(holds(values.is_valid()) & ~fields.matches(name, r"^\{.*\}$"), name=name)
        pattern = rf"""(?i)['"]{key}['"]\s*:\s*"?(?P<value>[^,}}"]*)"""
        fields[name] = pc.struct_field(pc.extract_regex(values, pattern), "value")
    values = fields.convert(name, pa.float64(), amount, amounts)
    if (huge := pc.greater(values, _LARGEST_AMOUNT)).true_count:
        fields.reject(holds(huge), name=name)
    return values


def _numbered(reading: Reading, batches: Iterable[pa.Table]) -> Iterator[Fields]:
    reading.unit, first = "row", 1
    for batch in batches:
        columns = dict(zip(batch.column_names, batch.columns, strict=True))
        yield Fields(columns, np.arange(first, first := first + len(batch)), reading)


def _parquet_columns(path: Path, fields: dict[str, str]) -> Iterator[pa.Table]:
    with _parquet_file(path) as file:
        wanted = sorted(set(fields.values()))
        for batch in file.iter_batches(_PARQUET_ROWS, columns=wanted, use_threads=False):
            yield pa.table({column: batch[field] for column, field in fields.items()})


@contextmanager
def _parquet_file(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        message = f"{path}: cut, corrupt or not Parquet ({error}). Download it again."
        raise InputError(message) from None
