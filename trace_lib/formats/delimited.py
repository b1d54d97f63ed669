"""The one way to read delimited text: CSV with any usual separator, and `sacct`'s output."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from trace_lib.errors import InputError
from trace_lib.files import PathLike, open_text
from trace_lib.formats.blocks import Block, line_blocks

if TYPE_CHECKING:
    import pandas as pd

TOP_LINES = 20
_LONGEST_TOP_LINE = 2**16
_DELIMITERS = ",;\t|"
_BLANK = _DELIMITERS + ' "\r\n\x1a\xa0'
_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?", re.IGNORECASE)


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


@dataclass
class Text:
    """Some rows of a file.

    `columns` holds text, null where a field is empty, and each is named by its position: "0", "1".
    `lines` has the line on which each row begins. `misfits` are the line and text of each row that
    has another number of fields. If `is_cut`, the file ends in one, without a line break.
    """

    columns: pa.Table
    lines: NDArray[np.int64]
    misfits: list[tuple[int, str]]
    is_cut: bool = False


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


def read_text(
    path: PathLike,
    layout: Layout,
    positions: Iterable[int] | None = None,
    *,
    keep_misfits: bool = False,
) -> Iterator[Text]:
    """The columns at `positions`, or all, a block at a time. Blank rows are passed over.

    A row with another number of fields raises `InputError`, unless `keep_misfits`.
    """
    wanted = range(layout.width) if positions is None else sorted(set(positions))
    lines_before = 0
    for block in line_blocks(path, quoted=layout.quoted):
        skip = layout.skip if block.offset == 0 else 0
        text, line_count = _parse(block, layout, wanted, skip, lines_before + skip + 1)
        if text.misfits and not keep_misfits:
            line, row = text.misfits[0]
            unquoted = re.sub(r'"[^"]*"', "", row) if layout.quoted else row
            fields = unquoted.count(layout.delimiter) + 1
            raise InputError(
                f"{path}, line {line}: {fields} fields, where {layout.width} are expected: "
                f"{row[:80]!r}. Mend or remove the line."
            )
        lines_before += skip + line_count
        yield text


def read_frame(path: PathLike, layout: Layout) -> pd.DataFrame:
    """A whole file as trimmed text, indexed by line number, with columns named by position."""
    parts = list(read_text(path, layout))
    table = pa.concat_tables(part.columns for part in parts)
    trimmed = [pc.utf8_trim_whitespace(column).fill_null("") for column in table.columns]
    frame: pd.DataFrame = pa.table(trimmed, table.column_names).to_pandas().astype(object)
    frame = frame.set_axis(range(layout.width), axis="columns")
    return frame.set_axis(np.concatenate([part.lines for part in parts]))


def _parse(
    block: Block, layout: Layout, positions: Iterable[int], skip: int, first_line: int
) -> tuple[Text, int]:
    """A block's rows, and the number of lines that they take."""
    names = [str(position) for position in range(layout.width)]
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
                include_columns=[names[position] for position in positions],
                strings_can_be_null=True,
                null_values=[""],
            ),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{block.path}: {str(error).splitlines()[0][:200]}") from None

    starts = np.arange(len(columns) + len(misfits) + 1)
    if layout.quoted and b'"' in content and content.count(b"\n") - skip > starts[-1]:
        starts = _line_starts(content, layout, skip)
    lines = starts[:-1] + first_line
    text = Text(
        columns,
        np.delete(lines, list(misfits)),
        [(int(lines[place]), row) for place, row in misfits.items() if row.strip(_BLANK)],
    )
    ends_in_misfit = bool(text.misfits) and text.misfits[-1][0] == lines[-1]
    text.is_cut = ends_in_misfit and not block.text.endswith(b"\n")
    return _without_blank_rows(text), int(starts[-1])


def _line_starts(content: bytes, layout: Layout, skip: int) -> NDArray[np.int64]:
    """The lines before each row, and before the end, where some fields hold line breaks."""
    lines = io.StringIO(content.decode(), newline="").readlines()[skip:]
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    reader = csv.reader(lines, delimiter=layout.delimiter)
    return np.array([0, *(reader.line_num for _ in reader)])


def _without_blank_rows(text: Text) -> Text:
    if any(column.null_count == 0 for column in text.columns.columns[1:]):
        return text
    filled = np.zeros(len(text.lines), bool)
    for column in text.columns.columns:
        filled |= pc.not_equal(pc.utf8_trim(column, _BLANK), "").fill_null(False).to_numpy()
    return Text(text.columns.filter(filled), text.lines[filled], text.misfits, text.is_cut)
