"""Reading columns from JSON lines, with DuckDB as the parser."""

import glob
import itertools
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError
from trace_lib.formats.blocks import Block, line_blocks
from trace_lib.formats.delimited import simplified

_PEEK_BYTES = 2**16
_BLOCK_BYTES = 2**18
_BLOCKS_PER_PIECE = 64
_DUCKDB_SETTINGS = {
    "threads": "1",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
}
_thread = threading.local()

# The keys that lead to a JSON value: one, or two where it lies in a record.
KeyPath = tuple[str, ...]


def read_json_columns(path: Path, accepted: Mapping[str, list[str]]) -> Iterator[pa.Table]:
    """Batches of a JSON-lines file. Each column comes from any of its accepted names.

    A dot in a name reaches into a record, whose members are numbers. Other values are read as
    text, because DuckDB would round a fraction to a whole number without a word.
    """
    # An absent key is a null, so a key may first appear on any line. All usual spellings are
    # therefore asked for. Where the first lines show another, every block is searched for more.
    usual = {column: _usual_keys(names) for column, names in accepted.items()}
    first = _matching(first_keys(path), accepted)
    is_unusual = any(set(first[column]) - set(usual[column]) for column in accepted)
    # Each spelling costs time, and a column that its best one fills has no room for another.
    filled = {column for column in usual if usual[column][1:] and usual[column][0] in first[column]}
    for piece in _unpacked_pieces(path):
        if is_unusual:
            yield _parsed(piece, _matching(_keys_in(piece.block()), accepted))
            continue
        while True:
            rows = _parsed(
                piece, {c: keys[:1] if c in filled else keys for c, keys in usual.items()}
            )
            if not (with_gaps := {column for column in filled if rows[column].null_count}):
                break
            filled -= with_gaps
        yield rows


def _parsed(piece: "_Piece", keys: Mapping[str, list[KeyPath]]) -> pa.Table:
    try:
        values = (
            _parser()
            .read_json(
                glob.escape(str(piece.file)),
                format="newline_delimited",
                columns=_json_types(piece.path, keys),
                maximum_object_size=piece.longest_block,
                hive_partitioning=False,
            )
            .to_arrow_table()
        )
    except duckdb.InvalidInputException as error:
        raise _json_error(piece.block(), error) from None
    return pa.table({column: _first_present(values, keys[column]) for column in keys})


def _parser() -> duckdb.DuckDBPyConnection:
    """This thread's connection. Opening one takes longer than reading a small shard."""
    if not hasattr(_thread, "connection"):
        _thread.connection = duckdb.connect(config=dict(_DUCKDB_SETTINGS))
        _thread.connection.execute("SET enable_progress_bar = false")
    connection: duckdb.DuckDBPyConnection = _thread.connection
    return connection


@dataclass
class _Piece:
    """Whole lines from `offset` in a file, unpacked into the temporary `file`."""

    path: Path
    offset: int
    file: Path
    longest_block: int

    def block(self) -> Block:
        return Block(self.path, self.offset, self.file.read_bytes())


def _unpacked_pieces(path: Path) -> Iterator[_Piece]:
    """DuckDB does not verify gzip checksums, and isal is faster, so it is handed plain text.

    The text passes through in small blocks, which stay in the processor's cache.
    """
    blocks = line_blocks(path, size=_BLOCK_BYTES)
    with tempfile.TemporaryDirectory(prefix="trace-lib-") as scratch:
        plain = Path(scratch, "piece.json")
        plain.touch()
        for first in blocks:
            with plain.open("r+b") as file:  # overwriting reuses the cached pages
                rest = itertools.islice(blocks, _BLOCKS_PER_PIECE - 1)
                sizes = [file.write(block.text) for block in itertools.chain([first], rest)]
                file.truncate()
            yield _Piece(path, first.offset, plain, max(*sizes, 2**20))


def _usual_keys(names: list[str]) -> list[KeyPath]:
    nested = [tuple(name.split(".")) for name in names]
    flattened = [(joint.join(keys),) for keys in nested if len(keys) > 1 for joint in "._"]
    return nested + flattened


def first_keys(path: Path) -> list[KeyPath]:
    return next((_keys_in(block) for block in line_blocks(path, size=_PEEK_BYTES)), [])


def _keys_in(block: Block) -> list[KeyPath]:
    found: dict[KeyPath, None] = {}
    for lines_in, record in block.records():
        if not isinstance(record, dict):
            raise InputError(
                f"{block.place(lines_in)}: not a JSON object. A trace has one on each line."
            )
        for key, value in record.items():
            if key and isinstance(value, dict):
                found.update(dict.fromkeys((key, member) for member in value if member))
            elif key and value is not None:
                found[key,] = None
    return list(found)


def _matching(found: list[KeyPath], accepted: Mapping[str, list[str]]) -> dict[str, list[KeyPath]]:
    plain = {keys: simplified("".join(keys)) for keys in found}
    return {
        column: [keys for name in map(simplified, names) for keys in found if plain[keys] == name]
        for column, names in accepted.items()
    }


def _json_types(path: Path, keys: Mapping[str, list[KeyPath]]) -> dict[str, str]:
    members: dict[str, list[str]] = {}
    for outer, *inner in (one for paths in keys.values() for one in paths):
        members.setdefault(outer, []).extend(inner)
    for names in (list(members), *members.values()):
        for name in names:  # DuckDB cannot tell names apart by their case alone
            if alike := [
                other for other in names if other != name and other.lower() == name.lower()
            ]:
                raise InputError(f"{path}: the keys {name} and {alike[0]} differ only in case.")
    return {
        outer: str(duckdb.struct_type(dict.fromkeys(inner, duckdb.dtype("DOUBLE"))))
        if inner
        else "VARCHAR"
        for outer, inner in (members or {"time": []}).items()
    }


def _first_present(values: pa.Table, paths: list[KeyPath]) -> pa.ChunkedArray:
    columns = [
        pc.struct_field(values[outer], inner) if inner else values[outer] for outer, *inner in paths
    ]
    present = [column for column in columns if column.null_count < len(column)]
    if len(present) > 1:
        return pc.coalesce(*(column.cast(pa.string()) for column in present))
    return present[0] if present else pa.nulls(len(values))


def _json_error(block: Block, error: Exception) -> InputError:
    lines = [lines_in for lines_in, _ in block.records()]  # DuckDB does not count blank ones
    cause = str(error).partition("\n")[0]
    found = re.search(r"in line (\d+): (.*)", cause)
    if found and 0 < int(found[1]) <= len(lines):
        return InputError(f"{block.place(lines[int(found[1]) - 1])}: {found[2][:200]}")
    return InputError(f"{block.place(0)} or later: {cause[:300]}")
