"""Reading text: as blocks of whole lines in bounded memory, and as delimited fields."""

import codecs
import csv
import io
from collections.abc import Collection, Iterator, Mapping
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

# The line and the text of each row that has another number of fields.
Misfits = list[tuple[int, str]]


class LineTooLongError(InputError):
    """A file is refused for a line past the limit, without being read to its end."""


class Header(NamedTuple):
    """The rows after this line have as many fields. Unless `quoted`, a quote in them is text."""

    line: int
    delimiter: str
    cells: list[str]
    quoted: bool = True


def line_blocks(
    path: PathLike, *, size: int = 2**24, quoted: bool = False
) -> Iterator[tuple[int, bytes]]:
    """Whole lines, with their offset in the plain text. With `quoted`, no CSV field is cut."""
    offset = 0
    with open_bytes(path) as stream:
        while head := stream.read(size):
            tail = bytearray(stream.readline(MAX_LINE_BYTES))
            inside_quotes = quoted and (head.count(b'"') + tail.count(b'"')) % 2 == 1
            while inside_quotes and len(tail) < MAX_LINE_BYTES:
                line = stream.readline(MAX_LINE_BYTES)
                inside_quotes = bool(line) and line.count(b'"') % 2 == 0
                tail += line
            if len(tail) >= MAX_LINE_BYTES:
                raise LineTooLongError(
                    f"{path}, line {line_at(path, offset + size)}: over the limit of 16 MiB. "
                    f"Each record needs a line of its own{', with its quotes closed' * quoted}."
                )
            yield offset, (head + tail).removeprefix(codecs.BOM_UTF8)
            offset += len(head) + len(tail)


def line_at(path: PathLike, offset: int) -> int:
    """Counting lines is slow, so only faults pay for it."""
    with open_bytes(path) as stream:
        sizes = (min(2**20, offset - start) for start in range(0, offset, 2**20))
        return 1 + sum(stream.read(size).count(b"\n") for size in sizes)


def verify_checksum(path: PathLike) -> None:
    """Raise `InputError` if a compressed file is cut or corrupt."""
    with open_bytes(path) as stream:
        while stream.read(2**20):
            pass


def first_lines(path: PathLike) -> list[str]:
    """The lines that begin a file, for telling its format. An unreadable file has none."""
    try:
        with open_text(path) as stream:
            return stream.read(_LONGEST_TOP_LINE).splitlines()
    except InputError:
        return []


def top_rows(path: PathLike) -> list[Header]:
    """Each line that may be the header, split at the delimiter that it holds most often."""
    with open_text(path) as stream:
        lines = [stream.readline(_LONGEST_TOP_LINE) for _ in range(TOP_LINES)]
    rows = []
    for number, line in enumerate(lines, 1):
        if line.strip(_BLANK):
            delimiter = max(_DELIMITERS, key=line.count)
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            rows.append(Header(number, delimiter, [cell.strip() for cell in cells]))
    return rows


def find_header(path: Path, names: Collection[str], given: list[str]) -> Header:
    """The line near the top that has most of these names, in lower case. `given` ones come first.

    Its number is 0 if no line has any.
    """

    def known(row: Header) -> int:
        return len({cell.lower() for cell in row.cells}.intersection(names))

    row = max(top_rows(path), key=known, default=Header(0, ",", []))
    cells = [name.lower() for name in given or row.cells]
    return Header(row.line if known(row) else 0, row.delimiter, cells)


def read_fields(
    reading: Reading, header: Header, places: Mapping[str, int], misfits: Misfits | None = None
) -> Iterator[Fields]:
    """The fields at these places, as text, a block at a time. Blank rows are passed over.

    Rows with another number of fields are added to `misfits`. Without that they count as bad.
    """
    reading.has_semicolons, lines_before = header.delimiter == ";", 0
    for offset, text in line_blocks(reading.path, quoted=header.quoted):
        skip = 0 if offset else header.line
        columns, aside, starts = _parse(reading, text, header, set(places.values()), skip)
        lines = lines_before + starts[:-1] + 1
        lines_before += starts[-1]
        unfit = [(int(lines[row]), cells) for row, cells in aside.items() if cells.strip(_BLANK)]
        if misfits is not None:
            misfits += unfit
        elif unfit and unfit[-1][0] == lines[-1] and not text.endswith(b"\n"):
            raise InputError(f"{reading.path}: its last line is cut short. Get the whole file.")
        else:
            reading.drop(f"do not have {len(header.cells)} fields", [line for line, _ in unfit])
        named = {name: columns[str(place)] for name, place in places.items()}
        fields = Fields(named, np.delete(lines, list(aside)), reading)
        if all(column.null_count for column in columns.columns[1:]):
            filled = (pc.not_equal(pc.utf8_trim(fields[name], _BLANK), "") for name in places)
            fields = fields.only(np.any(list(map(holds, filled)), axis=0))
        yield fields


def clusters_in(path: Path, header: Header, place: int) -> list[str]:
    """The values of a field that names each row's cluster. Each becomes a cell."""
    names: set[str] = set()
    for fields in read_fields(Reading(path), header, {"cluster": place}, []):
        names.update(pc.unique(fields.text("cluster")).drop_null().to_pylist())
        if len(names) > _MOST_CLUSTERS:
            raise InputError(f"{path}: over {_MOST_CLUSTERS} clusters. Split the file.")
    return sorted(names - {"Cluster"})  # a header may be repeated


def read_frame(path: PathLike, header: Header) -> pd.DataFrame:
    """A whole file as trimmed text, indexed by line number, with columns named by position."""
    places, misfits, parts = {str(n): n for n in range(len(header.cells))}, Misfits(), []
    for fields in read_fields(Reading(Path(path)), header, places, misfits):
        for line, text in misfits:
            count = len(next(csv.reader([text], delimiter=header.delimiter)))
            raise InputError(
                f"{path}, line {line}: {count} fields, where {len(places)} are expected: "
                f"{text[:80]!r}. Mend or remove the line."
            )
        texts = {name: pc.utf8_trim_whitespace(fields[name]).fill_null("") for name in places}
        parts.append(pa.table(texts).to_pandas().set_axis(fields.lines))
    return pd.concat(parts).astype(object).rename(columns=int)


def _parse(
    reading: Reading, text: bytes, header: Header, places: set[int], skip: int
) -> tuple[pa.Table, dict[int, str], np.ndarray]:
    """A block's columns, its misfits by row, and the lines before each row and before its end."""
    names = [str(place) for place in range(len(header.cells))]
    misfits: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        misfits[row.number - skip - 1] = row.text
        return "skip"

    # The last line break lets pyarrow skip a header that ends the file.
    text = text if text.endswith(b"\n") else text + b"\n"
    if not text.isascii():
        text = text.decode(errors="replace").encode()
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=skip, use_threads=False, block_size=len(text) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                quote_char='"' if header.quoted else False,
                newlines_in_values=header.quoted,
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
        raise InputError(f"{reading.path}: {str(error).splitlines()[0][:200]}") from None
    starts = np.arange(len(columns) + len(misfits) + 1)
    if header.quoted and b'"' in text and text.count(b"\n") - skip > starts[-1]:
        lines = io.StringIO(text.decode(), newline="").readlines()[skip:]
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        reader = csv.reader(lines, delimiter=header.delimiter)  # it counts the breaks in fields
        starts = np.array([0, *(reader.line_num for _ in reader)])
    return columns, misfits, skip + starts
