"""Reading JSON with its checksum verified: as one document, as records, or as columns."""

import codecs
import glob
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError, check_count
from trace_lib.files import PathLike, open_bytes
from trace_lib.formats.delimited import line_at, line_blocks, verify_checksum
from trace_lib.formats.fields import simplified
from trace_lib.formats.format import Reading

_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_PEEK_BYTES = 2**16
_BLOCK_BYTES = 2**18  # this much text stays in the processor's cache
_BLOCKS_PER_PIECE = 63  # after the first
_thread = threading.local()

# The names under which each column is found, the best first. A dot reaches into a record.
Headings = Mapping[str, Sequence[str]]


def read_json(path: PathLike, *, type: Any = Any) -> Any:
    """One JSON document from a plain, gzip, bz2 or xz file, whole in memory.

    `type`, such as `dict[str, int]` or a `msgspec.Struct`, validates it while it loads. A cut or
    corrupt file raises `InputError`.

    Parameters
    ----------
    path
        The file.
    type
        What it must hold.

    Examples
    --------
    >>> import pathlib, trace_lib as tl
    >>> _ = pathlib.Path("counts.json").write_text('{"jobs": 3}')
    >>> tl.read_json("counts.json", type=dict[str, int])
    {'jobs': 3}
    """
    with open_bytes(path) as stream:
        document = stream.read().removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(document, type=type)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: unexpected content: {error}.") from None
    except _ERRORS as error:
        remedy = " For JSON lines, use read_json_lines." if "trailing" in str(error) else ""
        raise InputError(f"{path}: not one JSON document: {error}.{remedy}") from None


def read_json_lines(path: PathLike, *, batch_size: int = 100_000) -> Iterator[list[Any]]:
    """The records of a JSON-lines file, in lists of at most `batch_size`. Blank lines are skipped.

    The file is first read through to verify its checksum, so no batch of a cut or corrupt file is
    ever given. Values stay as written: the 2019 trace's integers are strings.

    Parameters
    ----------
    path
        A plain, gzip, bz2 or xz file.
    batch_size
        The most records in one list.

    Examples
    --------
    >>> import pathlib, trace_lib as tl
    >>> _ = pathlib.Path("events.json").write_text('{"type": "3"}')
    >>> list(tl.read_json_lines("events.json"))
    [[{'type': '3'}]]
    """
    check_count("batch_size", batch_size, 1)
    verify_checksum(path)
    records = _records(path)
    return iter(lambda: list(islice(records, batch_size)), [])


def _records(path: PathLike) -> Iterator[Any]:
    for offset, text in line_blocks(path, size=_PEEK_BYTES):
        for place, line in enumerate(text.split(b"\n")):
            try:
                if line.strip():
                    yield msgspec.json.decode(line)
            except _ERRORS as error:
                raise InputError(
                    f"{path}, line {line_at(path, offset) + place}: malformed JSON ({error}). "
                    "Each line must hold one whole record."
                ) from None


def first_keys(path: Path) -> list[str]:
    """The keys of the first records, with a dot before those within a record."""
    _, text = next(line_blocks(path, size=_PEEK_BYTES), (1, b""))
    keys: list[str] = []
    for record in filter(None, map(_record, text.split(b"\n"))):
        for key, value in record.items():
            keys += [f"{key}.{member}" for member in value] if isinstance(value, dict) else [key]
    return list(dict.fromkeys(keys))


def read_json_columns(reading: Reading, headings: Headings, keys: list[str]) -> Iterator[pa.Table]:
    """Batches of a JSON-lines file whose `first_keys` are these.

    An absent key is a null, so a key may first appear on any line. DuckDB is therefore asked for
    all usual spellings. Python reads a file that begins with another, and a piece with a fault.
    """
    usual = {column: _usual_spellings(names) for column, names in headings.items()}
    unusual = set(keys).difference(*usual.values())
    is_usual = set(map(simplified, chain(*usual.values()))).isdisjoint(map(simplified, unusual))
    # Each spelling costs time, and a column that its best one fills has no room for another.
    best = {c: names[:1] for c, names in headings.items() if names[1:] and names[0] in keys}
    with tempfile.TemporaryDirectory(prefix="trace-lib-") as scratch:
        for offset in _unpack(reading.path, piece := Path(scratch, "piece")):
            rows = _by_duckdb(piece, usual | best) if is_usual else None
            if rows and any(rows[column].null_count for column in best):
                best = {column: best[column] for column in best if not rows[column].null_count}
                rows = _by_duckdb(piece, usual | best)
            yield rows or _by_python(reading, offset, piece.read_bytes(), headings)


def _usual_spellings(names: Sequence[str]) -> list[str]:
    return [*names, *(name.replace(".", "_") for name in names if "." in name)]


def _unpack(path: Path, piece: Path) -> Iterator[int]:
    """Write each piece of the file in turn, and give its offset. DuckDB verifies no checksum."""
    blocks = line_blocks(path, size=_BLOCK_BYTES)
    piece.touch()
    for offset, first in blocks:
        with piece.open("r+b") as file:  # overwriting reuses the cached pages
            file.writelines(chain([first], (text for _, text in islice(blocks, _BLOCKS_PER_PIECE))))
            file.truncate()
        yield offset


def _by_duckdb(piece: Path, headings: Headings) -> pa.Table | None:
    """Only a record's members are read as numbers, since it would round a fraction in an id."""
    if not hasattr(_thread, "parser"):  # opening one takes longer than reading a small shard
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        _thread.parser = duckdb.connect(config={"threads": 1, **offline})
        _thread.parser.execute("SET enable_progress_bar = false")
    types = dict.fromkeys(chain(*headings.values()), "VARCHAR")
    for record, members in _members(headings).items():
        types[record] = f"STRUCT({', '.join(f'{member} DOUBLE' for member in members)})"
    try:
        values = _thread.parser.read_json(
            glob.escape(str(piece)),
            format="newline_delimited",
            columns=types,
            maximum_object_size=max(piece.stat().st_size, 2**20),
            hive_partitioning=False,
        ).to_arrow_table()
    except duckdb.InvalidInputException:
        return None
    flat, columns = values.flatten(), {}
    for name, accepted in headings.items():
        spelt = (flat[n] for key in accepted for n in flat.schema.get_all_field_indices(key))
        present = [column for column in spelt if column.null_count < len(column)]
        if len(present) > 1:
            present = [pc.coalesce(*(column.cast(pa.string()) for column in present))]
        columns[name] = present[0] if present else pa.nulls(len(values))
    return pa.table(columns)


def _by_python(reading: Reading, offset: int, text: bytes, headings: Headings) -> pa.Table:
    """All values as text, and so a record as its JSON."""
    lines = [_record(line) if line.strip() else {} for line in text.split(b"\n")]
    if bad := [place for place, record in enumerate(lines) if record is None]:
        numbers = line_at(reading.path, offset) + np.array(bad)
        if lines[-1] is None:
            raise InputError(
                f"{reading.path}, line {numbers[-1]}: not a whole JSON object. A trace has one on "
                "each line. If the file is cut short, download it again."
            )
        reading.drop("are not a JSON object", numbers)
    records = [{simplified(key): record[key] for key in record} for record in lines if record]
    for key in map(simplified, _members(headings)):
        for row in (row for row in records if not isinstance(row.get(key), dict | None)):
            row[key] = [row[key]]  # it is no record, and must not pass for a number in one
    columns = {}
    for name, accepted in headings.items():
        values = ([_text(row.get(key)) for row in records] for key in map(simplified, accepted))
        columns[name] = pc.coalesce(*(pa.array(some, pa.string()) for some in values))
    return pa.table(columns)


def _members(headings: Headings) -> dict[str, set[str]]:
    members = defaultdict(set)
    for record, member in (name.split(".") for name in chain(*headings.values()) if "." in name):
        members[record].add(member)
    return members


def _record(line: bytes) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(line.decode(errors="replace"), type=dict[str, Any])
    except _ERRORS:
        return None


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
