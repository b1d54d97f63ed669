"""Loading JSON and JSON lines, compressed or not, with the checksum verified."""

import codecs
import itertools
from collections.abc import Iterator
from typing import Any

import msgspec

from trace_lib.errors import InputError
from trace_lib.files import PathLike, open_bytes

MAX_LINE_BYTES = 2**24
_BLOCK_BYTES = 2**24
_JSON_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def read_json(path: PathLike, *, type: Any = Any) -> Any:
    """One JSON document from a plain, gzip, bz2 or xz file, whole in memory.

    `type`, such as `dict[str, int]` or a `msgspec.Struct`, validates it while it loads. A cut or
    corrupt file raises `InputError`.
    """
    with open_bytes(path) as stream:
        document = stream.read().removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(document, type=type)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: unexpected content: {error}.") from None
    except _JSON_ERRORS as error:
        remedy = " For JSON lines, use read_json_lines." if "trailing" in str(error) else ""
        raise InputError(f"{path}: not one JSON document: {error}.{remedy}") from None


def read_json_lines(path: PathLike, *, batch_size: int = 100_000) -> Iterator[list[Any]]:
    """The records of a JSON-lines file, in lists of at most `batch_size`. Blank lines are skipped.

    The file is first read through to verify its checksum, so no batch of a cut or corrupt file is
    ever given. Values stay as written: the 2019 trace's integers are strings.
    """
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, not {batch_size}.")
    verify_checksum(path)
    records = (
        record
        for first_line, block in line_blocks(path)
        for _, record in numbered_records(path, first_line, block)
    )
    return iter(lambda: list(itertools.islice(records, batch_size)), [])


def verify_checksum(path: PathLike) -> None:
    """Raise `InputError` if a compressed file is cut or corrupt."""
    with open_bytes(path) as stream:
        while stream.read(2**20):
            pass


def line_blocks(
    path: PathLike, *, size: int = _BLOCK_BYTES, quoted: bool = False
) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines, each with its first line's number.

    With `quoted`, a block never ends inside a quoted CSV field.
    """
    number = 1
    with open_bytes(path) as stream:
        block = stream.read(size).removeprefix(codecs.BOM_UTF8)
        while block:
            rest = stream.readline(MAX_LINE_BYTES)
            inside_quotes = quoted and (block.count(b'"') + rest.count(b'"')) % 2 == 1
            extra = bytearray(rest)
            while inside_quotes and rest and len(extra) < MAX_LINE_BYTES:
                rest = stream.readline(MAX_LINE_BYTES)
                extra += rest
                inside_quotes ^= rest.count(b'"') % 2 == 1
            lines = block.count(b"\n")
            if len(extra) >= MAX_LINE_BYTES:
                raise InputError(
                    f"{path}, line {number + lines}: longer than the limit of "
                    f"{MAX_LINE_BYTES // 2**20} MiB. Each record must stand on a line of its own"
                    f"{', with its quotes closed' if quoted else ''}."
                )
            yield number, block + extra
            number += lines + extra.count(b"\n")
            block = stream.read(size)


def numbered_records(path: PathLike, first_line: int, block: bytes) -> Iterator[tuple[int, Any]]:
    """Each record of a block of JSON lines, with its line number."""
    for number, line in enumerate(block.split(b"\n"), first_line):
        if line.strip():
            try:
                yield number, msgspec.json.decode(line)
            except _JSON_ERRORS as error:
                raise InputError(
                    f"{path}, line {number}: malformed JSON ({error}). "
                    "Each line must hold one whole record."
                ) from None
