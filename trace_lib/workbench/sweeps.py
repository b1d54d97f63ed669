"""`sweep`: one notebook at the points of a grid, resumable, with its tables joined."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from msgspec import structs

from trace_lib.display import say
from trace_lib.errors import InputError, errors_at
from trace_lib.files import PathLike, open_text
from trace_lib.parallel import Engine
from trace_lib.project import Design, checked
from trace_lib.workbench.gallery import PAGE
from trace_lib.workbench.marks import digest
from trace_lib.workbench.notebook import Notebook, find_notebook, read_notebook
from trace_lib.workbench.parameters import STORE, Loader, Parameters, source_of
from trace_lib.workbench.results import INDEX, POINTS, RUNS, TABLES, Results, Sweep, cells, prefixed
from trace_lib.workbench.runner import Paths, Runner, report, shown
from trace_lib.workbench.runs import read_versioned

MAX_POINTS = 10_000
_MAX_CHARACTERS, _MAX_VALUES, _MAX_LEVELS = 2_000_000, 500_000, 20


def sweep(
    notebook: PathLike,
    *,
    out: PathLike,
    grid: Mapping[str, Any] | None = None,
    points: Iterable[Mapping[str, Any]] | None = None,
    parameters: Mapping[str, Any] | None = None,
    store: Paths = (),
    where: str | Iterable[str] = (),
    cwd: PathLike | None = None,
    force: bool = False,
    replace: bool = False,
    dry_run: bool = False,
    timeout: float | None = None,
    engine: Engine | str | None = None,
) -> pd.DataFrame:
    """Run a notebook at each point that `out` does not already hold, and return runs.csv's table.

    If any points fail, the others finish and then `TraceLibError` is raised. `read_sweep` gives
    the results either way.

    Parameters
    ----------
    notebook
        A path, a bare name, or a sweep file (.yaml), whose settings the other arguments override.
    out
        The output folder. Use it again to resume, or to widen the grid.
    grid, points
        Values by name, whose product is run; or else mappings of names to values, or a DataFrame.
    parameters
        Values that are the same at every point.
    store, where, cwd, force, replace, timeout, engine
        As in `figures`.
    dry_run
        Write nothing, and return each point's `action` and `reason`.

    Examples
    --------
    >>> import trace_lib as tl
    >>> list(tl.sweep("tour", grid={"top": [3, 5]}, out="sweeps/tour", dry_run=True)["action"])
    ['run', 'run']
    """
    runner = Runner(out, store, where, parameters, cwd, force, replace, timeout, engine)
    is_file = (path := Path(notebook).expanduser()).suffix.lower() in (".yaml", ".yml")
    design = read_sweep_file(path) if is_file else Design(str(find_notebook(notebook)))
    override(design, grid or {}, points, runner.given)
    plan = plan_sweep(runner, design, runner.out)
    runner.build([], [plan], dry_run=dry_run)
    if dry_run:
        actions = [{"action": "run" if r.reason else "skip", "reason": r.reason} for r in plan.runs]
        values = list(map(cells, plan.runs))
        return prefixed(pd.DataFrame(actions), list(values[0]), values)
    say(f"{RUNS}, {TABLES}/ and {PAGE} are in {shown(plan.out)}")
    report(plan.runs, "points")
    return Results(plan.out).runs()


def plan_sweep(runner: Runner, design: Design, out: Path) -> Sweep:
    """A run for each point of a design. Refuses a folder that holds anything else."""
    notebook, out = read_notebook(Path(design.notebook)), out.resolve()
    varied, points = expand(design, notebook.parameters)
    shared, runs = runner.project_values(notebook), []
    for values in ({**own, **(shared | own)} for own in points):
        label = ", ".join(f"{name}={source_of(values[name]):.60}" for name in varied)
        folder = out / POINTS / _folder_name(notebook, values, varied)
        runs.append(runner.plan(label, notebook, values, folder, out))
    index = read_versioned(out / INDEX)
    found = [name for name in (INDEX, RUNS, TABLES, PAGE) if (out / name).exists()]
    if index is None and found:
        raise InputError(f"{out}: holds {found[0]}, which no sweep wrote. Move it.")
    if index and index["notebook"] != notebook.name:
        raise InputError(f"{out}: holds a sweep of {index['notebook']}, not {notebook.name}.")
    earlier = index["points"][0]["parameters"] if index and not runner.replace else {}
    for name in earlier.keys() - runs[0].values.keys():
        if isinstance(file := earlier[name], str) and os.path.isfile(runner.cwd / file):  # noqa: PTH113
            raise InputError(f"{out}: holds results of {file}. Give {name}, or --replace.")
    return Sweep(out, runs, varied)


def _folder_name(notebook: Notebook, values: dict[str, Any], varied: list[str]) -> str:
    """Named by what differs from the defaults, so that a wider grid finds its earlier points."""
    defaults = notebook.parameters.defaults
    sources = {n: source_of(v) for n, v in sorted(values.items()) if n != STORE or n in varied}
    own = {name: text for name, text in sources.items() if text != source_of(defaults[name])}
    words = [f"{n}={re.sub(r'[^A-Za-z0-9.-]+', '_', text).strip('_')}" for n, text in own.items()]
    likeness = ",".join(words).encode("ascii", "ignore").decode()[:60] or "defaults"
    return f"{likeness}-{digest(own)[:12]}"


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
    settings = {key.lower(): own for key, own in given if own and (key, own) != ("version", "1")}
    design: Design = checked(settings, Design, str(path))
    with errors_at(path):
        found = find_notebook(design.notebook, [path.parent, path.parent / ".."])
    return structs.replace(design, notebook=str(found.resolve()))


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


def override(design: Design, grid: Any, points: Any, fixed: Mapping[str, Any]) -> None:
    """Let the caller's arguments replace what a file says of the same names."""
    design.grid = {**{n: v for n, v in design.grid.items() if n not in fixed}, **grid}
    design.parameters = {**{n: v for n, v in design.parameters.items() if n not in grid}, **fixed}
    design.points = [{n: v for n, v in p.items() if n not in fixed} for p in design.points]
    if points is not None:
        rows = points.to_dict("records") if hasattr(points, "columns") else points
        design.grid, design.points = dict(grid), _limited(map(dict, rows))


def _limited(items: Iterable[Any]) -> list[Any]:
    return list(itertools.islice(items, MAX_POINTS + 1))


def expand(design: Design, parameters: Parameters) -> tuple[list[str], list[dict[str, Any]]]:
    """The names that vary, and each distinct point's checked values, with the fixed ones."""
    if bool(design.grid) == bool(design.points):
        raise InputError("A sweep needs either a grid (--grid NAME=V1,V2) or points, and not both.")
    if both := sorted(design.grid.keys() & design.parameters.keys()):
        raise InputError(f"{', '.join(both)}: both fixed and in the grid. Remove one of the two.")
    axes = {name: _limited(parameters.axis(name, own)) for name, own in design.grid.items()}
    for name in (name for name, values in axes.items() if not values):
        raise InputError(f"The grid has no values for {name}. Give it at least one.")
    if max(len(design.points), math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"The sweep has too many points: the limit is {MAX_POINTS:,}. Split it.")
    product = (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
    rows = design.points or list(product)
    varied = list(dict.fromkeys(str(name) for row in rows for name in row))
    points, fixed = list(map(parameters.checked, rows)), parameters.checked(design.parameters)
    base = {name: parameters.defaults[name] for name in varied} | fixed
    return varied, list({source_of(base | point): base | point for point in points}.values())
