"""Reading text: as blocks of whole lines in bounded memory, and as delimited fields."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trace_lib.errors import InputError
from trace_lib.files import PathLike, open_bytes, open_text
from trace_lib.formats.fields import Fields, holds
from trace_lib.formats.format import Reading

MAX_LINE_BYTES = 2**24
TOP_LINES = 20
_MOST_CLUSTERS = 64
_LONGEST_TOP_LINE = 2**16
_DELIMITERS = ",;\t|"
_BLANK = _DELIMITERS + ' "\r\n\x1a\xa0'
_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?", re.IGNORECASE)

# The line and the text of each row that has another number of fields.
Misfits = list[tuple[int, str]]


class LineTooLongError(InputError):
    """A file is refused for a line past the limit, without being read to its end."""


class Block(NamedTuple):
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


class Row(NamedTuple):
    """A line near the top of a file, split at the delimiter that it holds most often."""

    line: int
    delimiter: str
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """Rows of `width` fields begin after `skip` lines. Unless `quoted`, a quote is plain text."""

    delimiter: str
    width: int
    skip: int
    header: list[str] | None = None
    quoted: bool = True


def line_blocks(path: PathLike, *, size: int = 2**24, quoted: bool = False) -> Iterator[Block]:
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


def simplified(field: str) -> str:
    """A field's name without case or punctuation: `Job ID` is `jobid`."""
    return re.sub(r"[^a-z0-9]", "", field.lower())


def first_lines(path: PathLike) -> list[str]:
    """The lines that begin a file, for telling its format. An unreadable file has none."""
    try:
        with open_text(path) as stream:
            return stream.read(_LONGEST_TOP_LINE).splitlines()
    except InputError:
        return []


def top_rows(path: PathLike) -> list[Row]:
    """The lines among a file's first twenty that are not blank, for telling its layout."""
    with open_text(path) as stream:
        lines = [stream.readline(_LONGEST_TOP_LINE) for _ in range(TOP_LINES)]
    rows = []
    for number, line in enumerate(lines, 1):
        if line.strip(_BLANK):
            delimiter = max(_DELIMITERS, key=line.count)
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            rows.append(Row(number, delimiter, [cell.strip() for cell in cells]))
    return rows


def find_layout(path: PathLike) -> Layout:
    """The first row of several fields is the header, unless it holds a number."""
    rows = top_rows(path)
    if rows and "\0" in "".join(rows[0].cells):
        raise InputError(f"{path}: the file is not UTF-8 text. Save it as UTF-8.")
    for line, delimiter, cells in rows:
        if sum(map(bool, cells)) < 3:
            continue
        # pandas numbers the columns of a file that had no header, after an unnamed index.
        named = cells[1:] if cells[0] == "" else cells
        if named == list(map(str, range(len(named)))) or not any(map(_NUMBER.fullmatch, cells)):
            return Layout(delimiter, len(cells), line, cells)
        if line > rows[0].line:
            raise InputError(f"{path}, line {rows[0].line}: neither a header nor a row. Remove it.")
        return Layout(delimiter, len(cells), line - 1)
    raise InputError(f"{path}: no header or row of a table in its first {TOP_LINES} lines.")


def read_fields(
    reading: Reading,
    layout: Layout,
    places: Mapping[str, int],
    misfits: Misfits | None = None,
    refuse_cut: bool = False,
) -> Iterator[Fields]:
    """The fields at these places, as text, a block at a time. Blank rows are passed over.

    Rows with another number of fields are added to `misfits`. Without that they count as bad.
    With `refuse_cut`, one that ends the file without a line break refuses it.
    """
    reading.has_semicolons, lines_before = layout.delimiter == ";", 0
    for block in line_blocks(reading.path, quoted=layout.quoted):
        skip = layout.skip if block.offset == 0 else 0
        columns, aside, starts = _parse(block, layout, set(places.values()), skip)
        lines = lines_before + starts[:-1] + 1
        lines_before += starts[-1]
        unfit = [(int(lines[row]), text) for row, text in aside.items() if text.strip(_BLANK)]
        if refuse_cut and unfit and unfit[-1][0] == lines[-1] and not block.text.endswith(b"\n"):
            raise InputError(f"{reading.path}: its last line is cut short. Download it again.")
        if misfits is not None:
            misfits += unfit
        else:
            reading.drop(f"do not have {layout.width} fields", [line for line, _ in unfit])
        named = {name: columns[str(place)] for name, place in places.items()}
        fields = Fields(named, np.delete(lines, list(aside)), reading)
        if all(column.null_count for column in columns.columns[1:]):
            filled = (pc.not_equal(pc.utf8_trim(fields[name], _BLANK), "") for name in places)
            fields = fields.only(np.any(list(map(holds, filled)), axis=0))
        yield fields


def clusters_in(path: Path, layout: Layout, place: int) -> list[str]:
    """The values of a field that names each row's cluster. Each becomes a cell."""
    names: set[str] = set()
    for fields in read_fields(Reading(path), layout, {"cluster": place}, []):
        names.update(pc.unique(fields.text("cluster")).drop_null().to_pylist())
        if len(names) > _MOST_CLUSTERS:
            raise InputError(f"{path}: over {_MOST_CLUSTERS} clusters. Split the file.")
    return sorted(names - {"Cluster"})  # a header may be repeated


def read_frame(path: PathLike, layout: Layout) -> pd.DataFrame:
    """A whole file as trimmed text, indexed by line number, with columns named by position."""
    places, misfits, parts = {str(n): n for n in range(layout.width)}, Misfits(), []
    for fields in read_fields(Reading(Path(path)), layout, places, misfits):
        for line, text in misfits:
            count = len(next(csv.reader([text], delimiter=layout.delimiter)))
            raise InputError(
                f"{path}, line {line}: {count} fields, where {layout.width} are expected: "
                f"{text[:80]!r}. Mend or remove the line."
            )
        texts = {name: pc.utf8_trim_whitespace(fields[name]).fill_null("") for name in places}
        parts.append(pa.table(texts).to_pandas().set_axis(fields.lines))
    return pd.concat(parts).astype(object).rename(columns=int)


def _parse(
    block: Block, layout: Layout, places: set[int], skip: int
) -> tuple[pa.Table, dict[int, str], np.ndarray]:
    """A block's columns, its misfits by row, and the lines before each row and before its end."""
    names = [str(place) for place in range(layout.width)]
    misfits: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        misfits[row.number - skip - 1] = row.text
        return "skip"

    # The last line break lets pyarrow skip a header that ends the file.
    content = block.text if block.text.endswith(b"\n") else block.text + b"\n"
    if not content.isascii():
        content = content.decode(errors="replace").encode()
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=skip, use_threads=False, block_size=len(content) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char='"' if layout.quoted else False,
                newlines_in_values=layout.quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[place] for place in sorted(places)],
                check_utf8=False,
                strings_can_be_null=True,
                null_values=[""],
            ),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{block.path}: {str(error).splitlines()[0][:200]}") from None
    starts = np.arange(len(columns) + len(misfits) + 1)
    if layout.quoted and b'"' in content and content.count(b"\n") - skip > starts[-1]:
        lines = io.StringIO(content.decode(), newline="").readlines()[skip:]
        csv.field_size_limit(max(csv.field_size_limit(), len(content)))
        reader = csv.reader(lines, delimiter=layout.delimiter)  # it counts the breaks in fields
        starts = np.array([0, *(reader.line_num for _ in reader)])
    return columns, misfits, skip + starts
