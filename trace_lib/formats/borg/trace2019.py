"""Google's trace of 2019: its JSON lines and Parquet, and tables exported or flattened from it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError
from trace_lib.formats.borg import tables
from trace_lib.formats.delimited import clusters_in, find_layout, simplified
from trace_lib.formats.fields import Fields, holds
from trace_lib.formats.format import Options, Reading, Source
from trace_lib.formats.json_text import first_keys, read_json_columns
from trace_lib.formats.schema import BORG_2019, TERMINATIONS, profile_of_2019

# These are in the order of their codes.
_EVENTS = ("SUBMIT", "QUEUE", "ENABLE", "SCHEDULE", *TERMINATIONS, *tables.UPDATES)
CODE_OF_EVENT = {name: code for code, name in enumerate(_EVENTS)}
_EVENT = {"time": "time", "event": "type"}
_RANK = {"priority": "priority", "scheduling_class": "scheduling_class"}
_JOB = {"job": "collection_id", "alloc_set": "collection_type", "alloc_job": "alloc_collection_id"}
_JOB_EVENT = _EVENT | _RANK | {"synthesised": "missing_type"} | _JOB
_TASK = {"task": "instance_index", "machine": "machine_id"}


def _amounts_in(record: str, prefix: str = "") -> dict[str, str]:
    return {f"{prefix}cpu": f"{record}.cpus", f"{prefix}memory": f"{record}.memory"}


# The field behind each column. A dot reaches into a record.
FIELDS = {
    "task_events": _JOB_EVENT | _TASK | _amounts_in("resource_request"),
    "job_events": _JOB_EVENT
    | {"parent": "parent_collection_id", "user": "user", "logical_name": "collection_logical_name"},
    "machine_events": _EVENT
    | {"machine": "machine_id", **_amounts_in("capacity"), "platform": "platform_id"},
    "task_usage": {"start_time": "start_time", "end_time": "end_time", **_JOB, **_TASK}
    | _amounts_in("average_usage")
    | _amounts_in("maximum_usage", "max_"),
}
# The key that marks each record of the synthetic sample.
SYNTHETIC = "synthetic"
_CELL_FOLDER = re.compile(r"(?:clusterdata[-_]2019[-_]|cell[-_ ]?)?([a-h])")
_CELL_PREFIX = re.compile(rf"([a-h])[-_](?:{tables.TABLE_NAME.pattern})")
# From the bucket's listing. The other cells' counts are known only from a `shards.json`.
_SHARDS_OF_CELL_A = {
    "instance_events": {"json": 57, "parquet": 1718},
    "collection_events": {"json": 10, "parquet": 25},
    "instance_usage": {"json": 1556, "parquet": 12085},
}
# BigQuery exports an enum by name. These are in the order of their codes.
_ENUMS = {
    "alloc_set": "job alloc_set",
    "scheduling_class": "most_insensitive insensitive sensitive most_sensitive",
    "synthesised": "missing_type_none snapshot_but_no_transition no_snapshot_or_transition "
    "exists_but_no_creation transition_missing_step too_many_events",
}


def find_2019(path: Path, options: Options) -> list[Source]:
    name, form = tables.name_and_form(path)
    if not form or not (table := _table_of(path, name, form)):
        return []
    folder, listing = tables.cell_folder(path), tables.listing_for(path)
    letter = _CELL_PREFIX.match(name) or _CELL_FOLDER.fullmatch(folder.name.lower())
    cell = options.cell or (letter[1] if letter else folder.name or "2019")
    profile = profile_of_2019(letter[1] if letter else cell)
    rows = partial(_rows, table, form, None)
    source = Source(path, rows, profile, table, cell, name, form, listing.origin)
    if shard := tables.SHARD_2019.fullmatch(name):
        counts = listing.shards or (_SHARDS_OF_CELL_A if cell == "a" else {})
        expected = counts.get(BORG_2019.source_names[table], {}).get(form)
        source = replace(source, number=int(shard[1]), expected=expected)
    if not profile.timezone_known:
        source = replace(source, timezone=options.timezone)
    return (_by_cluster(source, options.cell) if form == "csv" else []) or [source]


def _rows(table: str, form: str, cluster: str | None, reading: Reading) -> Iterator[pa.Table]:
    """`cluster` picks one cell's rows from Kaggle's sample, which has a column of that name."""
    reading.advice, reading.facts.sampled_rows = tables.ADVICE, cluster is not None
    names, stated = FIELDS[table], set[str]()
    for fields in _batches(table, form, reading):
        if cluster is not None:
            if fields["cluster"].null_count > fields["job"].null_count:
                raise InputError(f"{reading.path}: some rows have no `cluster`. Fill it in.")
            fields = fields.only(holds(pc.equal(fields.text("cluster"), cluster)))
        columns = {name: _column(fields, table, name) for name in names if name in fields}
        stated.update(name for name in columns if fields[name].null_count < len(fields.lines))
        yield tables.usable_rows(fields, table, columns)
    # JSON has no header. Google's own shards have every field, and a selection may lack some.
    is_selection = not tables.has_googles_name(reading.path)
    lacks_events = "event" not in stated and reading.kept > 99
    if form == "json" and stated and (is_selection or lacks_events):
        optional = {"task", "parent", "synthesised"}
        reading.facts.missing_columns = [name for name in names if name not in stated | optional]


def _table_of(path: Path, name: str, form: str) -> str | None:
    """The file's name tells the table, but only its fields tell the trace if 2011 has that name."""
    named = tables.table_name_in(path)
    table = tables.TABLE_OF_NAME.get(named or "")
    only_in_2019 = named not in tables.TABLE_OF_NAME.values()
    is_named_shard = form == "parquet" and (only_in_2019 or tables.SHARD_2019.fullmatch(name))
    if table and (form == "json" or is_named_shard):
        return table
    if table and form == "csv" and tables.PART_2011.match(name):
        return None
    fields = [simplified(field) for field in tables.peek(path, form) or []]
    by_fields = _table_with(fields)
    if form == "parquet" and table and "eventtype" not in fields:
        return table
    return (table or by_fields) if by_fields or only_in_2019 else None


def _table_with(fields: list[str]) -> str | None:
    def has(*prefixes: str) -> bool:
        return any(field.startswith(prefixes) for field in fields)

    if "collectionid" not in fields:
        is_machines = "machineid" in fields and "time" in fields and has("capacity", "switchid")
        return "machine_events" if is_machines else None
    if "time" not in fields:
        return "task_usage" if "starttime" in fields else None
    return "task_events" if has("instanceindex", "resourcerequest", "machineid") else "job_events"


def _by_cluster(source: Source, cell: str | None) -> list[Source]:
    """A CSV file with a `cluster` column is one source per cluster, which keeps its number."""
    layout = find_layout(source.path)
    header = list(map(simplified, layout.header or []))
    if "cluster" not in header:
        return []
    clusters = clusters_in(source.path, layout, header.index("cluster"))
    return [
        replace(
            source,
            rows=partial(_rows, source.table, "csv", cluster),
            cell=cluster if not cell else cell if len(clusters) == 1 else f"{cell}-{cluster}",
        )
        for cluster in clusters
    ]


def _accepted(field: str, form: str) -> list[str]:
    """The names under which a field is found, the best first."""
    if field == "type":
        return [field, "instance_events_type", "event_type"]
    record, _, member = field.partition(".")
    in_record = [record] if member and form != "json" else []
    # BigQuery names a selected `resource_request.cpus` just `cpus`.
    return [field, *in_record, *([member] if member and record != "maximum_usage" else [])]


def _batches(table: str, form: str, reading: Reading) -> Iterator[Fields]:
    """The values as written, under the store's names. An amount may still lie in its record."""
    keys = first_keys(reading.path) if form == "json" else []
    if SYNTHETIC in ([key for key, *_ in keys] or tables.field_names(reading.path, form)):
        reading.origin = "synthetic"
    headings = {column: _accepted(field, form) for column, field in FIELDS[table].items()}
    if form == "json":
        return tables.numbered(reading, read_json_columns(reading, headings, keys))
    return tables.read_by_heading(reading, table, form, headings | {"cluster": ["cluster"]})


def _column(fields: Fields, table: str, name: str) -> pa.Array:
    """An absent number is 0, as in the protocol buffers that the trace was written from."""
    if name == "event" and table == "machine_events":
        return tables.events(fields, tables.MACHINE_EVENTS, first=1)
    if name == "event":
        return tables.events(fields, _EVENTS, absent=True)
    if name in _ENUMS:
        codes = fields.integers(name, 0, 1 if name == "alloc_set" else 127, _ENUMS[name].split())
        is_flag = name != "scheduling_class"
        return pc.not_equal(codes, 0).fill_null(False) if is_flag else codes.cast(pa.int32())
    if member := FIELDS[table][name].partition(".")[2]:
        fields[name] = _member(fields, name, member)
    column = tables.column(fields, table, name)
    return column.fill_null(0) if name == "task" else column


def _member(fields: Fields, name: str, key: str) -> pa.Array:
    """One member of each record, if the values are records. Otherwise they are the member."""
    values = fields[name]
    if pa.types.is_struct(values.type):
        keys = [member.name for member in values.type if member.name.lower() == key]
        return pc.struct_field(values, keys[0]) if keys else pa.nulls(len(values))
    if pa.types.is_primitive(values.type) or values.null_count == len(values):
        return values
    if not pc.match_substring(values := fields.text(name), "{").true_count:
        return values
    # A record printed by Python or as JSON: {'cpus': 0.5, 'memory': None}
    is_other = pc.invert(pc.match_substring_regex(values, r"^\{.*\}$"))
    fields.reject(holds(is_other), name=name)
    pattern = rf"""(?i)['"]{key}['"]\s*:\s*"?(?P<value>[^,}}"]*)"""
    return pc.struct_field(pc.extract_regex(values, pattern), "value")
