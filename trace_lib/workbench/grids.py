"""The points of a sweep, from a sweep file, the command line or Python."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trace_lib.errors import InputError, check_choice, errors_at
from trace_lib.files import open_text
from trace_lib.workbench.kinds import COLLECTIONS, source_of, takes
from trace_lib.workbench.notebook import find_notebook
from trace_lib.workbench.parameters import WHERE, Parameters
from trace_lib.workbench.untyped import Untyped, parse_yaml, split_items

MAX_POINTS = 10_000
MAX_FILE_CHARACTERS = 2_000_000
_SHAPES = {
    "notebook": (str, "a notebook's name or path"),
    "grid": (dict, "lines of `name: [value, value]`"),
    "points": (list, "a list of `{name: value}`"),
    "parameters": (dict, "lines of `name: value`"),
    "version": (str, "1"),
}


@dataclass
class Design:
    """What to sweep, before its values are checked."""

    notebook: Path
    grid: dict[str, Any] = field(default_factory=dict)
    points: list[Any] | None = None
    parameters: dict[str, Any] = field(default_factory=dict)

    def override(self, grid: Mapping[str, Any], points: Any, fixed: Mapping[str, Any]) -> None:
        """Let the caller's arguments replace what a sweep file says of the same names."""
        self.grid = {**{n: v for n, v in self.grid.items() if n not in fixed}, **grid}
        self.parameters = {**{n: v for n, v in self.parameters.items() if n not in grid}, **fixed}
        if points is not None:
            rows = points.to_dict("records") if hasattr(points, "columns") else points
            self.points = list(itertools.islice(rows, MAX_POINTS + 1))
            self.grid = dict(grid)
        elif self.points:
            self.points = [{n: v for n, v in p.items() if n not in fixed} for p in self.points]


def read_sweep_file(path: Path) -> Design:
    with open_text(path) as stream:
        text = stream.read(MAX_FILE_CHARACTERS + 1)
    with errors_at(path):
        fields = _fields(text)
        notebook = find_notebook(fields.pop("notebook"), [path.parent, path.parent / ".."])
    return Design(notebook.resolve(), **fields)


def _fields(text: str) -> dict[str, Any]:
    if len(text) > MAX_FILE_CHARACTERS:
        raise InputError(f"a sweep file may have at most {MAX_FILE_CHARACTERS:,} characters.")
    try:
        document = parse_yaml(text)
    except InputError as error:
        raise InputError(
            f"not valid YAML: {error}. Write `key: value`, indent with spaces, and start a title "
            "or comment with #."
        ) from None
    fields: dict[str, Any] = {}
    for written, value in document.items() if isinstance(document, dict) else ():
        key = written.lower()
        check_choice("key", key, _SHAPES)
        shape, example = _SHAPES[key]
        if key in fields:
            raise InputError(f"{key!r} is given twice.")
        if value == "":
            continue
        if not isinstance(value, shape) or (
            key == "points" and not all(isinstance(point, dict) for point in value)
        ):
            raise InputError(f"`{key}:` must be followed by {example}.")
        fields[key] = value
    if fields.pop("version", "1") != "1":
        raise InputError("this release reads sweep files of version 1 only. Upgrade trace-lib.")
    if "notebook" not in fields:
        raise InputError("a sweep file needs a line `notebook: NAME`, then `grid:` or `points:`.")
    return fields


def expand(design: Design, parameters: Parameters) -> tuple[list[str], list[dict[str, Any]]]:
    """The names that vary, and each point's checked values for those and the fixed names."""
    if bool(design.grid) == bool(design.points):
        raise InputError(
            "A sweep needs either a grid (--grid NAME=V1,V2) or a list of points, "
            + ("not both." if design.grid else "and has neither.")
        )
    if both := sorted(design.grid.keys() & design.parameters.keys()):
        raise InputError(f"{', '.join(both)}: both fixed and in the grid. Remove one of the two.")
    fixed = parameters.checked(design.parameters)
    if design.points:
        _check_size(len(design.points), exact=False)
        if not all(isinstance(point, Mapping) for point in design.points):
            raise InputError("Each point must be a mapping of parameter names to values.")
        points = [parameters.checked(point) for point in design.points]
    else:
        axes = {name: _axis(parameters, name, values) for name, values in design.grid.items()}
        _check_size(math.prod(map(len, axes.values())), exact=True)
        points = [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
    varied = list(dict.fromkeys(str(name) for point in points for name in point))
    base = {name: parameters.defaults[name] for name in varied} | fixed
    distinct = {source_of(base | point): base | point for point in points}
    return varied, list(distinct.values())


def _check_size(points: int, *, exact: bool) -> None:
    if points > MAX_POINTS:
        raise InputError(
            f"The sweep has {f'{points:,}' if exact else 'too many'} points, and the limit is "
            f"{MAX_POINTS:,}. Split it, or loop over one parameter inside the notebook."
        )


def _axis(parameters: Parameters, name: str, values: Any) -> list[Any]:
    kind = parameters.kind(name)
    if isinstance(values, Untyped):
        nests = name == WHERE or takes(kind, *COLLECTIONS, Any)
        values = _split(values, nests, takes(kind, int, float)) if values else []
    elif isinstance(values, set | frozenset):
        values = sorted(values, key=repr)
    elif isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        values = [values]
    listed = list(itertools.islice(values, MAX_POINTS + 1))
    _check_size(len(listed), exact=False)
    if not listed:
        raise InputError(f"The grid has no values for {name}. Give it at least one.")
    return [parameters.checked_value(name, value) for value in listed]


def _split(text: str, nests: bool, counts: bool) -> Iterable[Any]:
    """`a,b`; `1..5` for a number; `[a,b],[c]` for a list. Quotes are part of the value."""
    for item in split_items(text) if nests else text.split(","):
        ends = re.fullmatch(r"(-?\d{1,18})\.\.(-?\d{1,18})", item.strip())
        if ends and counts and int(ends[1]) <= int(ends[2]):
            yield from range(int(ends[1]), int(ends[2]) + 1)
        else:
            yield Untyped(item.strip())
