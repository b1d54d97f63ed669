"""Reading columns from JSON lines, with DuckDB as the parser."""

import glob
import itertools
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError
from trace_lib.formats.blocks import JSON_ERRORS, Block, line_blocks
from trace_lib.formats.delimited import simplified
from trace_lib.formats.format import Reading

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


def read_json_columns(
    reading: Reading, accepted: Mapping[str, list[str]], early_keys: list[KeyPath]
) -> Iterator[pa.Table]:
    """Batches of a JSON-lines file. Each column comes from any of its accepted names.

    A dot in a name reaches into a record, whose members are numbers. Other values are read as
    text, because DuckDB would round a fraction to a whole number without a word.
    """
    # An absent key is a null, so a key may first appear on any line. All usual spellings are
    # therefore asked for. Where the first lines show another, every block is searched for more.
    usual = {column: _usual_keys(names) for column, names in accepted.items()}
    first = _matching(early_keys, accepted)
    is_unusual = any(set(first[column]) - set(usual[column]) for column in accepted)
    # Each spelling costs time, and a column that its best one fills has no room for another.
    filled = {column for column in usual if usual[column][1:] and usual[column][0] in first[column]}
    for piece in _unpacked_pieces(reading.path):
        if is_unusual:
            yield _parsed(reading, piece, _matching(_keys_in(piece.block()), accepted))
            continue
        while True:
            wanted = {c: keys[:1] if c in filled else keys for c, keys in usual.items()}
            rows = _parsed(reading, piece, wanted)
            if not (with_gaps := {column for column in filled if rows[column].null_count}):
                break
            filled -= with_gaps
        yield rows


def _parsed(reading: Reading, piece: "_Piece", keys: Mapping[str, list[KeyPath]]) -> pa.Table:
    def parse(member_type: str) -> pa.Table:
        relation = _parser().read_json(
            glob.escape(str(piece.file)),
            format="newline_delimited",
            columns=_json_types(piece.path, keys, member_type),
            maximum_object_size=piece.longest_block,
            hive_partitioning=False,
        )
        return relation.to_arrow_table()

    try:
        values = parse("DOUBLE")
    except duckdb.InvalidInputException:
        _remove_bad_lines(reading, piece)
        try:
            values = parse("VARCHAR")
        except duckdb.InvalidInputException as error:
            cause = str(error).partition("\n")[0].rpartition('", ')[2]
            raise InputError(f"{piece.block().place(0)} or later: {cause[:300]}") from None
    return pa.table({column: _first_present(values, keys[column]) for column in keys})


def _remove_bad_lines(reading: Reading, piece: "_Piece") -> None:
    block = piece.block()
    lines = block.text.decode(errors="replace").encode().split(b"\n")
    if bad := [place for place, line in enumerate(lines) if _record(line) is None]:
        if bad[-1] == len(lines) - 1:
            raise InputError(
                f"{block.place(bad[-1])}: not a whole JSON object. A trace has one on each line. "
                "If the file is cut short, download it again."
            )
        first = block.first_line()
        reading.drop("are not a JSON object", [first + place for place in bad])
    for place in bad:
        lines[place] = b""
    piece.file.write_bytes(b"\n".join(lines))


def _record(line: bytes) -> dict[str, object] | None:
    try:
        record = msgspec.json.decode(line) if line.strip() else {}
    except JSON_ERRORS:
        return None
    return record if isinstance(record, dict) else None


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
    for line in block.text.split(b"\n"):
        for key, value in (_record(line) or {}).items():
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


def _json_types(path: Path, keys: Mapping[str, list[KeyPath]], member_type: str) -> dict[str, str]:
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
        outer: str(duckdb.struct_type(dict.fromkeys(inner, duckdb.dtype(member_type))))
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
