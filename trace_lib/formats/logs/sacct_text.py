"""Cutting `sacct`'s output into fields. It quotes nothing, and fixed widths cut values short."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from trace_lib.files import open_text
from trace_lib.formats.delimited import Layout, read_text
from trace_lib.formats.fields import Fields
from trace_lib.formats.format import Reading

Row = tuple[int, dict[str, str]]

_UNSPLIT = "cannot be split with certainty"
_ROWS_PER_BLOCK = 50_000
_MOST_LINES_PER_ROW = 1000
_MOST_SPARE_PIPES = 200
# Users write these fields, so they can hold pipes and line breaks.
_FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline"),
    *("workdir", "extra", "stdin", "stdout", "stderr"),
}
# The shapes of these fields show where the free text around them ends.
_SHAPES = {
    name: re.compile(shape)
    for names, shape in {
        "jobid jobidraw": r"\d\S*",
        "state": r"[A-Z_]+( by \S+)?",
        "submit eligible start end": r"\d{4}-.*|\d{9,}|Unknown|None",
        "elapsed cputime totalcpu suspended": r"[\d:.-]+|INVALID",
        "ncpus alloccpus nnodes allocnodes reqcpus elapsedraw cputimeraw": r"[\d.]+[KM]?",
        "exitcode": r"\d+:\d+",
        "alloctres reqtres": r"(\S+=\S+)?",
        "-": "",  # --parsable ends each row with a pipe
    }.items()
    for name in names.split()
}
_ONE_LINE = re.compile(".*")


def delimited_rows(layout: Layout, places: dict[str, int], reading: Reading) -> Iterator[Fields]:
    """The fields at `places`. Rows that free text has broken are mended where that is sure."""
    waiting: list[tuple[int, str]] = []
    for text in read_text(reading.path, layout, places.values(), keep_misfits=True):
        columns = {name: text.columns[str(place)] for name, place in places.items()}
        yield Fields(columns, text.lines, reading)
        mended, waiting = _mended([*waiting, *text.misfits], layout, places, reading)
        if mended:
            yield _as_fields(mended, reading)
    reading.drop(_UNSPLIT, [line for line, _ in waiting])


def _mended(
    lines: list[tuple[int, str]], layout: Layout, places: dict[str, int], reading: Reading
) -> tuple[list[Row], list[tuple[int, str]]]:
    """The rows in these misfit lines, and the last lines if they may go on in the next block."""
    rows: list[Row] = []
    first = 0
    while first < len(lines):
        last, text = first, lines[first][1]
        while text.count("|") + 1 < layout.width and last - first < _MOST_LINES_PER_ROW:
            if (last := last + 1) == len(lines):
                return rows, lines[first:]
            text += "\n" + lines[last][1]
        if row := _split(text.split("|"), layout.header or [], places):
            rows.append((lines[first][0], row))
            first = last + 1
        else:
            reading.drop(_UNSPLIT, [lines[first][0]])
            first += 1
    return rows, []


def _split(pieces: list[str], header: list[str], places: dict[str, int]) -> dict[str, str] | None:
    """The wanted fields, if every way of sharing out the spare pipes gives them the same values."""
    spare = len(pieces) - len(header)
    if not 0 <= spare <= _MOST_SPARE_PIPES:
        return None

    def ends(place: int, start: int) -> range:
        """Where the field that begins at a piece can end."""
        if header[place] in _FREE_TEXT:
            return range(start + 1, place + spare + 2)
        fits = _SHAPES.get(header[place], _ONE_LINE).fullmatch(pieces[start])
        return range(start + 1, start + 1 + bool(fits))

    starts = [{0}]
    for place in range(len(header)):
        starts.append({end for start in starts[place] for end in ends(place, start)})
    sure, possible_ends = {}, {len(pieces)}
    for place in reversed(range(len(header))):
        spans = [(a, b) for a in starts[place] for b in ends(place, a) if b in possible_ends]
        possible_ends = {start for start, _ in spans}
        if header[place] in places:
            readings = {"|".join(pieces[start:end]) for start, end in spans}
            if len(readings) > 1 and header[place] == "constraints":
                readings = {""}  # no table needs it, and so it costs no row
            if len(readings) != 1:
                return None
            sure[header[place]] = readings.pop()
    return sure if possible_ends else None


def fixed_width_rows(
    ruler: str, skip: int, places: dict[str, int], reading: Reading
) -> Iterator[Fields]:
    """The fields under the dashes of `ruler`. `sacct` counts widths in bytes."""
    spans = [dashes.span() for dashes in re.finditer("-+", ruler)]
    with open_text(reading.path) as stream:
        lines = islice(enumerate(stream, 1), skip, None)
        while block := list(islice(lines, _ROWS_PER_BLOCK)):
            rows = []
            for number, line in block:
                text = line.rstrip().encode()
                if not text.strip(b" -\x1a"):
                    continue
                if any(text[end : end + 1].strip() for _, end in spans):
                    reading.drop(_UNSPLIT, [number])
                    continue
                cells = {name: text[slice(*spans[place])] for name, place in places.items()}
                rows.append(
                    (number, {k: cell.decode(errors="ignore") for k, cell in cells.items()})
                )
            if rows:
                yield _as_fields(rows, reading)


def _as_fields(rows: list[Row], reading: Reading) -> Fields:
    columns = {name: pa.array([row[name] for _, row in rows], pa.string()) for name in rows[0][1]}
    return Fields(columns, np.array([line for line, _ in rows]), reading)
