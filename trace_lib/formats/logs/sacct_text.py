"""Cutting `sacct`'s output into fields. It quotes nothing, and fixed widths cut values short."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.formats.delimited import Header, Misfits, read_fields
from trace_lib.formats.fields import Fields, holds, without
from trace_lib.formats.format import Reading
from trace_lib.formats.logs.records import SLURM_STATES

_UNSPLIT = "cannot be split with certainty"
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
    }.items()
    for name in names.split()
} | {"": re.compile("")}  # --parsable ends each row with a pipe
_ONE_LINE = re.compile(".*")


def delimited_rows(header: Header, places: dict[str, int], reading: Reading) -> Iterator[Fields]:
    """The fields at `places`. Rows that free text has broken are mended where that is sure."""
    waiting: Misfits = []
    for fields in read_fields(reading, header, places, waiting):
        yield fields
        if mended := dict(_mended(waiting, header.cells, places, reading)):
            columns = {name: [row[name] for row in mended.values()] for name in places}
            yield Fields(columns, np.array(list(mended)), reading)
    reading.drop(_UNSPLIT, [line for line, _ in waiting])


def _mended(
    lines: Misfits, header: list[str], places: dict[str, int], reading: Reading
) -> Iterator[tuple[int, dict[str, str]]]:
    """Take the rows out of these lines. The last lines stay if they may go on in the next block."""
    while lines:
        count, (line, text) = 1, lines[0]
        while text.count("|") + 1 < len(header) and count <= _MOST_LINES_PER_ROW:
            if count == len(lines):
                return
            text, count = f"{text}\n{lines[count][1]}", count + 1
        if row := _split(text.split("|"), header, places):
            yield line, row
        else:
            reading.drop(_UNSPLIT, [line])
        del lines[: count if row else 1]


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
    ruler: str, header: Header, places: dict[str, int], reading: Reading
) -> Iterator[Fields]:
    """The fields under the dashes of `ruler`. `sacct` counts widths in bytes."""
    spans = [dashes.span() for dashes in re.finditer("-+", ruler)]
    whole_lines = Header(header.line, "\x1f", ["line"], quoted=False)
    for lines in read_fields(reading, whole_lines, {"line": 0}):
        lines = lines.only(lines.matches("line", "[^- ]"))
        text = pc.ascii_rtrim_whitespace(lines["line"]).cast(pa.binary())
        gaps = (pc.binary_slice(text, end, end + 1) for _, end in spans)
        fits = np.all([holds(pc.is_in(gap, pa.array([b"", b" "]))) for gap in gaps], axis=0)
        lines.reject(~fits, _UNSPLIT)
        cells = {name: pc.binary_slice(text, *spans[place]) for name, place in places.items()}
        fields = lines.with_columns(cells).only(fits)
        for name in places:
            _settle_cut_values(fields, name)
        yield fields


def _settle_cut_values(fields: Fields, name: str) -> None:
    """A cut value ends in a plus. A state is completed, and any other value is unknown."""
    fields[name] = text = fields.text(name)
    cut = pc.ends_with(text, "+")
    if name == "state":
        for state in SLURM_STATES:
            stems = "|".join(state[:length] for length in range(5, len(state) + 1))
            text = pc.replace_substring_regex(text, rf"^({stems}|{state} .*)\+$", state)
        fields[name] = text
    elif name in ("submit", "start", "end"):
        fields.reject(holds(cut), f"have a cut {name.title()}", name)
    elif not name.startswith("jobid"):
        fields[name] = without(text, cut)
