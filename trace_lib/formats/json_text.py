"""Reading JSON with its checksum verified: as one document, as records, or as columns."""

import codecs
import glob
import itertools
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError, check_count
from trace_lib.files import PathLike, open_bytes
from trace_lib.formats.delimited import Block, line_blocks, simplified, verify_checksum
from trace_lib.formats.format import Reading

_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_DECODER = msgspec.json.Decoder()
_PEEK_BYTES = 2**16
_BLOCK_BYTES = 2**18  # this much text stays in the processor's cache
_BLOCKS_PER_PIECE = 64
_thread = threading.local()

# The keys that lead to a JSON value: one, or two where it lies in a record.
KeyPath = tuple[str, ...]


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
    records = itertools.chain.from_iterable(map(_decoded, line_blocks(path, size=_BLOCK_BYTES)))
    return iter(lambda: list(itertools.islice(records, batch_size)), [])


def _decoded(block: Block) -> list[Any]:
    """All lines in one call or, where that fails or some are blank, one at a time."""
    with suppress(*_ERRORS):
        records = _DECODER.decode_lines(block.text)
        if len(records) == block.text.count(b"\n"):
            return records
    records = []
    for lines_in, line in enumerate(block.text.split(b"\n")):
        try:
            records += [_DECODER.decode(line)] if line.strip() else []
        except _ERRORS as error:
            raise InputError(
                f"{block.place(lines_in)}: malformed JSON ({error}). "
                "Each line must hold one whole record."
            ) from None
    return records


def first_keys(path: Path) -> list[KeyPath]:
    return next((_keys_in(block) for block in line_blocks(path, size=_PEEK_BYTES)), [])


def read_json_columns(
    reading: Reading, accepted: Mapping[str, list[str]], early_keys: list[KeyPath]
) -> Iterator[pa.Table]:
    """Batches of a JSON-lines file. Each column comes from any of its accepted names.

    A dot in a name reaches into a record, whose members are numbers. Other values are read as
    text, because DuckDB would round a fraction to a whole number without a word.
    """
    # An absent key is a null, so a key may first appear on any line. All usual spellings are
    # therefore asked for. Where the first lines show another, every piece is searched for more.
    usual = {column: _usual_keys(names) for column, names in accepted.items()}
    first = _matching(early_keys, accepted)
    is_unusual = any(set(first[column]) - set(usual[column]) for column in accepted)
    # Each spelling costs time, and a column that its best one fills has no room for another.
    best = {c: keys[:1] for c, keys in usual.items() if keys[1:] and keys[0] in first[c]}
    for piece in _unpacked_pieces(reading.path):
        if is_unusual:
            best, usual = {}, _matching(_keys_in(piece.block()), accepted)
        rows = _parsed(reading, piece, usual | best)
        if any(rows[column].null_count for column in best):
            best = {column: best[column] for column in best if not rows[column].null_count}
            rows = _parsed(reading, piece, usual | best)
        yield rows


class _Piece(NamedTuple):
    """Whole lines from `offset` in a file, unpacked into the temporary `file`."""

    path: Path
    offset: int
    file: Path
    longest_block: int

    def block(self) -> Block:
        return Block(self.path, self.offset, self.file.read_bytes())


def _unpacked_pieces(path: Path) -> Iterator[_Piece]:
    """DuckDB does not verify gzip checksums, and isal is faster, so it is handed plain text."""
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


def _parsed(reading: Reading, piece: _Piece, keys: Mapping[str, list[KeyPath]]) -> pa.Table:
    if not hasattr(_thread, "parser"):  # opening one takes longer than reading a small shard
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        _thread.parser = duckdb.connect(config={"threads": 1, **offline})
        _thread.parser.execute("SET enable_progress_bar = false")

    def parse(member_type: str) -> pa.Table:
        relation = _thread.parser.read_json(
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


def _remove_bad_lines(reading: Reading, piece: _Piece) -> None:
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
    except _ERRORS:
        return None
    return record if isinstance(record, dict) else None


def _usual_keys(names: list[str]) -> list[KeyPath]:
    nested = [tuple(name.split(".")) for name in names]
    flattened = [(joint.join(keys),) for keys in nested if len(keys) > 1 for joint in "._"]
    return nested + flattened


def _keys_in(block: Block) -> list[KeyPath]:
    found: dict[KeyPath, None] = {}
    for line in block.text.split(b"\n"):
        for key, value in (_record(line) or {}).items():
            if key and isinstance(value, dict):
                found |= {(key, member): None for member in value if member}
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
        if len(set(map(str.lower, names))) < len(set(names)):  # DuckDB cannot tell those apart
            raise InputError(f"{path}: some of the keys {', '.join(names)} differ only in case.")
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
