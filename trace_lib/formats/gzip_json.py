"""Loading JSON and JSON lines, compressed or not, with the checksum verified."""

import codecs
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from trace_lib.errors import InputError
from trace_lib.files import PathLike, open_bytes
from trace_lib.formats.blocks import JSON_ERRORS, Block, line_blocks, verify_checksum

_DECODER = msgspec.json.Decoder()
_BLOCK_BYTES = 2**18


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
    except JSON_ERRORS as error:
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
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, not {batch_size}.")
    verify_checksum(path)
    records = itertools.chain.from_iterable(map(_decoded, line_blocks(path, size=_BLOCK_BYTES)))
    return iter(lambda: list(itertools.islice(records, batch_size)), [])


def _decoded(block: Block) -> list[Any]:
    """All lines in one call or, where that fails or some are blank, one at a time."""
    with suppress(*JSON_ERRORS):
        records = _DECODER.decode_lines(block.text)
        if len(records) == block.text.count(b"\n"):
            return records
    records = []
    for lines_in, line in enumerate(block.text.split(b"\n")):
        try:
            records += [_DECODER.decode(line)] if line.strip() else []
        except JSON_ERRORS as error:
            raise InputError(
                f"{block.place(lines_in)}: malformed JSON ({error}). "
                "Each line must hold one whole record."
            ) from None
    return records
