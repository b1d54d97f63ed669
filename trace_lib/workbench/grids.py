"""The points of a sweep, from a sweep file, the project file, the command line or Python."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from trace_lib.errors import InputError, errors_at
from trace_lib.files import open_text
from trace_lib.project import Design, checked
from trace_lib.workbench.kinds import COLLECTIONS, Loader, Untyped, source_of, split_items, takes
from trace_lib.workbench.notebook import find_notebook
from trace_lib.workbench.parameters import WHERE, Parameters

MAX_POINTS = 10_000
_MAX_CHARACTERS, _MAX_VALUES, _MAX_LEVELS = 2_000_000, 500_000, 20


def read_sweep_file(path: Path) -> Design:
    with open_text(path) as stream, errors_at(path):
        try:
            if _is_too_large(text := stream.read(_MAX_CHARACTERS + 1)):
                raise InputError(
                    f"A sweep file has at most {_MAX_CHARACTERS:,} characters, {_MAX_VALUES:,} "
                    f"values and {_MAX_LEVELS} levels. Pass large values in a file of their own."
                )
            document = yaml.load(text, Loader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(
                "not valid YAML. Write `key: value`, indent with spaces, and start a title or "
                f"comment with #.\n{error}"
            ) from None
    given = document.items() if isinstance(document, dict) else ()
    design: Design = checked(
        {key.lower(): own for key, own in given if own and (key, own) != ("version", "1")},
        Design,
        str(path),
    )
    with errors_at(path):
        design.notebook = str(
            find_notebook(design.notebook, [path.parent, path.parent / ".."]).resolve()
        )
    return design


def _is_too_large(text: str) -> bool:
    """An alias counts as all that it repeats, since a few lines of them can stand for billions."""
    values, opened, sizes = 0, list[tuple[str | None, int]](), dict[str | None, int]()
    for event in yaml.parse(text, yaml.CBaseLoader) if len(text) <= _MAX_CHARACTERS else ():
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        if isinstance(event, yaml.NodeEvent):
            values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if values > _MAX_VALUES or len(opened) > _MAX_LEVELS:
            return True
    return len(text) > _MAX_CHARACTERS


def override(
    design: Design, grid: Mapping[str, Any], points: Any, fixed: Mapping[str, Any]
) -> None:
    """Let the caller's arguments replace what a file says of the same names."""
    design.grid = {**{n: v for n, v in design.grid.items() if n not in fixed}, **grid}
    design.parameters = {**{n: v for n, v in design.parameters.items() if n not in grid}, **fixed}
    design.points = [{n: v for n, v in p.items() if n not in fixed} for p in design.points]
    if points is not None:
        rows = points.to_dict("records") if hasattr(points, "columns") else points
        design.grid, design.points = (
            dict(grid),
            list(map(dict, itertools.islice(rows, MAX_POINTS + 1))),
        )


def expand(design: Design, parameters: Parameters) -> tuple[list[str], list[dict[str, Any]]]:
    """The names that vary, and each distinct point's checked values, with the fixed ones."""
    if bool(design.grid) == bool(design.points):
        raise InputError("A sweep needs either a grid (--grid NAME=V1,V2) or points, and not both.")
    if both := sorted(design.grid.keys() & design.parameters.keys()):
        raise InputError(f"{', '.join(both)}: both fixed and in the grid. Remove one of the two.")
    axes = {
        n: list(itertools.islice(_axis(parameters, n, v), MAX_POINTS + 1))
        for n, v in design.grid.items()
    }
    for name in (name for name, values in axes.items() if not values):
        raise InputError(f"The grid has no values for {name}. Give it at least one.")
    if max(len(design.points), math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"The sweep has too many points: the limit is {MAX_POINTS:,}. Split it.")
    rows = design.points or [
        dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())
    ]
    varied = list(dict.fromkeys(str(name) for row in rows for name in row))
    points = list(map(parameters.checked, rows))
    base = {name: parameters.defaults[name] for name in varied} | parameters.checked(
        design.parameters
    )
    return varied, list({source_of(base | point): base | point for point in points}.values())


def _axis(parameters: Parameters, name: str, values: Any) -> Iterator[Any]:
    """As text: `a,b`; `1..5` for a number; `[a,b],[c]` for a list. Quotes are part of the value."""
    kind = parameters.kind(name)
    if isinstance(values, Untyped):
        nests = name == WHERE or takes(kind, *COLLECTIONS, Any)
        for item in () if not values else split_items(values) if nests else values.split(","):
            ends = takes(kind, int, float) and re.fullmatch(r"(-?\d+)\.\.(-?\d+)", item.strip())
            yield from range(int(ends[1]), int(ends[2]) + 1) if ends else [Untyped(item.strip())]
    elif isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        yield values
    else:
        yield from sorted(values, key=repr) if isinstance(values, set | frozenset) else values
