"""Large text files as blocks of whole lines, in bounded memory."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from trace_lib.errors import InputError
from trace_lib.files import PathLike, open_bytes

MAX_LINE_BYTES = 2**24
JSON_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_BLOCK_BYTES = 2**24


class LineTooLongError(InputError):
    """A file is refused for a line past the limit, without being read to its end."""


@dataclass
class Block:
    """Whole lines from `offset` in the uncompressed file."""

    path: PathLike
    offset: int
    text: bytes

    def first_line(self) -> int:
        """Counting lines is slow, so only faults pay for it."""
        line, left = 1, self.offset
        with open_bytes(self.path) as stream:
            while chunk := stream.read(min(left, 2**20)):
                line += chunk.count(b"\n")
                left -= len(chunk)
        return line

    def place(self, lines_in: int) -> str:
        return f"{self.path}, line {self.first_line() + lines_in}"


def line_blocks(
    path: PathLike, *, size: int = _BLOCK_BYTES, quoted: bool = False
) -> Iterator[Block]:
    """With `quoted`, a block never ends inside a quoted CSV field."""
    offset = 0
    with open_bytes(path) as stream:
        while head := stream.read(size):
            tail = bytearray(stream.readline(MAX_LINE_BYTES))
            inside_quotes = quoted and (head.count(b'"') + tail.count(b'"')) % 2 == 1
            while inside_quotes and len(tail) < MAX_LINE_BYTES:
                line = stream.readline(MAX_LINE_BYTES)
                inside_quotes = bool(line) and line.count(b'"') % 2 == 0
                tail += line
            text = head + tail
            block = Block(path, offset, text if offset else text.removeprefix(codecs.BOM_UTF8))
            if len(tail) >= MAX_LINE_BYTES:
                place = block.place(head.count(b"\n"))
                raise LineTooLongError(
                    f"{place}: longer than the limit of {MAX_LINE_BYTES // 2**20} MiB. Each record "
                    f"needs a line of its own{', with its quotes closed' if quoted else ''}."
                )
            offset += len(text)
            yield block


def verify_checksum(path: PathLike) -> None:
    """Raise `InputError` if a compressed file is cut or corrupt."""
    with open_bytes(path) as stream:
        while stream.read(2**20):
            pass
