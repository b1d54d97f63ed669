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
# Users write these fields, so they can hold pipes and line breaks.
_FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline"),
    *("workdir", "extra", "stdin", "stdout", "stderr"),
}
# The shapes of these fields show where the free text around them ends.
_SHAPES = {
    name: shape
    for names, shape in {
        "jobid jobidraw": r"\d[^|\s]*",
        "state": r"[A-Z_]+(?: by [^|\s]+)?",
        "submit eligible start end": r"\d{4}-[^|\n]*|\d{9,}|Unknown|None",
        "elapsed cputime totalcpu suspended": r"[\d:.-]+|INVALID",
        "ncpus alloccpus nnodes allocnodes reqcpus elapsedraw cputimeraw": r"[\d.]+[KM]?",
        "exitcode": r"\d+:\d+",
        "alloctres reqtres": r"(?:[^|\s]+=[^|\s]+)?",
    }.items()
    for name in names.split()
} | {"": ""}  # --parsable ends each row with a pipe


def delimited_rows(header: Header, places: dict[str, int], reading: Reading) -> Iterator[Fields]:
    """The fields at `places`. Rows that free text has broken are mended where that is sure."""
    waiting: Misfits = []
    for fields in read_fields(reading, header, places, waiting):
        yield fields
        if rows := dict(_joined(waiting, len(header.cells))):
            yield _split(rows, header, places, reading)
    reading.drop(_UNSPLIT, [line for line, _ in waiting])


def _joined(lines: Misfits, width: int) -> Iterator[tuple[int, str]]:
    """Take the rows out of these lines. The last lines stay if they may go on in the next block."""
    first = pipes = 0
    for last, (_, text) in enumerate(lines, 1):
        pipes += text.count("|")
        if pipes + 1 >= width or last - first >= _MOST_LINES_PER_ROW:
            yield lines[first][0], "\n".join(text for _, text in lines[first:last])
            first, pipes = last, 0
    del lines[:first]


def _split(
    rows: dict[int, str], header: Header, places: dict[str, int], reading: Reading
) -> Fields:
    """A field is sure if it lies in one place whether free text takes most pipes or fewest."""

    def split(free: str) -> tuple[list[pa.Array], np.ndarray]:
        """The fields, and where each begins and the last ends."""
        shapes = (free if n in _FREE_TEXT else _SHAPES.get(n, r"[^|\n]*") for n in header.cells)
        pattern = r"\|".join(f"(?P<f{place}>{shape})" for place, shape in enumerate(shapes))
        values = pc.extract_regex(pa.array(rows.values()), f"(?s)^{pattern}$").flatten()
        return values, np.cumsum([np.zeros(len(rows)), *map(pc.binary_length, values)], axis=0)

    (values, edges), (_, other_edges) = split(".*"), split(".*?")
    fields = Fields({name: values[places[name]] for name in places}, np.array([*rows]), reading)
    for name, place in places.items():
        is_unsure = (edges != other_edges)[place : place + 2].any(axis=0)
        if name == "constraints":  # no table needs it, and so it costs no row
            fields[name] = without(fields[name], pa.array(is_unsure))
        else:
            fields.reject(is_unsure, _UNSPLIT)
    return fields.only(~fields.rejected)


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
