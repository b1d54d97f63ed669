"""`figures`: bring a project's results up to date with its notebooks, or check that they are."""

import dataclasses
import filecmp
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trace_lib.display import say
from trace_lib.errors import InputError, TraceLibError, errors_at, listed, warn
from trace_lib.files import PathLike
from trace_lib.parallel import Engine
from trace_lib.project import FILE
from trace_lib.workbench import gallery
from trace_lib.workbench.in_notebook import RECORD
from trace_lib.workbench.marks import relative
from trace_lib.workbench.notebook import (
    SHIPPED,
    Notebook,
    find_notebook,
    notebooks_in,
    own_folder,
    read_notebook,
)
from trace_lib.workbench.parameters import STORE, WHERE, check_declared
from trace_lib.workbench.results import INDEX, Results, Sweep
from trace_lib.workbench.runner import Paths, Runner, report, shown
from trace_lib.workbench.runs import CHECK, EXECUTED, RENDERED, Run
from trace_lib.workbench.sweeps import override, plan_sweep


def figures(
    notebooks: Paths = (),
    *,
    store: Paths = (),
    where: str | Iterable[str] = (),
    out: PathLike | None = None,
    parameters: Mapping[str, Any] | None = None,
    cwd: PathLike | None = None,
    force: bool = False,
    replace: bool = False,
    check: bool = False,
    dry_run: bool = False,
    timeout: float | None = None,
    engine: Engine | str | None = None,
) -> Path:
    """Run the notebooks and sweeps that are stale, and return the gallery's path.

    Arguments override trace-lib.toml. If any run fails, the others finish and then `TraceLibError`
    is raised. A notebook that fails keeps its last good results, marked as stale.

    Parameters
    ----------
    notebooks
        Paths, folders, or names of notebooks or of the project's sweeps. By default, all.
    store, where, parameters
        Stores, SQL conditions and other values, each for the notebooks that declare it.
    out, cwd
        The output folder, and where notebooks run: by default the project's `figures` and itself.
    force, replace
        Run even what is up to date. Let the sample's results replace those of your data.
    check
        Rebuild in a scratch folder, and raise `TraceLibError` with the results that differ.
    dry_run
        Say what would run and why, and write nothing.
    timeout, engine
        The limit for each run in seconds, and where the runs are made.

    Examples
    --------
    >>> import trace_lib as tl
    >>> tl.figures("tour", parameters={"top": 3}, dry_run=True).name
    'index.html'
    """
    runner = Runner(out, store, where, parameters, cwd, force, replace, timeout, engine)
    if (runner.out / INDEX).exists():
        raise InputError(f"{out}: this folder holds a sweep. Choose another for the figures.")
    gallery.check_replaceable(runner.out)
    page, (own, sweeps) = runner.out / gallery.PAGE, _plan(runner, listed(notebooks))
    runs = [*(run for sweep in sweeps for run in sweep.runs), *own]
    if check and not dry_run:
        _check(runner, runs, sweeps)
    else:
        runner.build(own, sweeps, dry_run=dry_run)
    if not (check or dry_run):
        say(f"Gallery: {shown(page)}. {gallery.counted(own)}".strip())
        report(runs, "runs")
    return Path(page)


def _plan(runner: Runner, names: list[Any]) -> tuple[list[Run], list[Sweep]]:
    project, given, designs, swept = runner.project, runner.given, runner.project.sweeps, {}
    for name, design in designs.items():
        with errors_at(f"{FILE}: [sweeps.{name}]"):
            design.notebook = str(find_notebook(design.notebook, [runner.root, own_folder()]))
        swept[name] = read_notebook(Path(design.notebook))
    with errors_at(f"{FILE}: [notebooks]"):
        named = [read_notebook(find_notebook(name, [own_folder()])) for name in project.notebooks]
    paths = notebooks_in(own_folder()) or ([] if named or swept else notebooks_in(SHIPPED))
    usual = list(map(read_notebook, paths)) if project.parameters or not names else []
    _check_names(project.parameters, [*usual, *named, *swept.values()], f"{FILE}: [parameters]")
    for notebook in [*usual, *named, *swept.values()]:
        runner.project_values(notebook)  # a wrong value is refused, whichever notebooks run
    has_store = given.get(STORE) or project.store
    chosen = [each for each in usual if not (has_store and _is_demonstration(each))] + named
    if names:
        swept = {name: notebook for name, notebook in swept.items() if name in names}
        names = [name for name in names if name not in swept]
        found = (notebooks_in(Path(name).expanduser()) or [find_notebook(name)] for name in names)
        chosen = [read_notebook(path) for paths in found for path in paths]
    chosen = list({notebook.path.resolve(): notebook for notebook in chosen}.values())
    folders_taken = [name.lower() for name in (*swept, *(notebook.name for notebook in chosen))]
    for name in folders_taken:
        if folders_taken.count(name) > 1 or not re.fullmatch(r"[^./][^/]*", name):
            raise InputError(f"{name}: each notebook and sweep needs a folder's name of its own.")
    if not folders_taken:
        raise InputError("No notebook here reads the store. Name those that you want to run.")
    _check_names(given, [*chosen, *swept.values()], "In these notebooks")

    def values_of(notebook: Notebook) -> dict[str, Any]:
        if WHERE in given and STORE in notebook.parameters and WHERE not in notebook.parameters:
            warn(f"{notebook.name} has no `{WHERE}` parameter, so its results are of all jobs.")
        return {name: value for name, value in given.items() if name in notebook.parameters}

    def plan(name: str, notebook: Notebook, values: dict[str, Any]) -> Run:
        values = runner.project_values(notebook) | notebook.parameters.checked(values)
        return runner.plan(name, notebook, values, runner.out / name, runner.out / name)

    runs, sweeps = [plan(each.name, each, values_of(each)) for each in chosen], []
    for name, notebook in swept.items():
        override(designs[name], {}, None, values_of(notebook))
        with errors_at(f"{FILE}: [sweeps.{name}]"):
            sweeps.append(plan_sweep(runner, designs[name], runner.root / "sweeps" / name))
        plotter = read_notebook(find_notebook("sweep_results", [own_folder()]))
        plotter = dataclasses.replace(plotter, title=f"Sweep: {name}", topic=notebook.topic)
        runs.append(plan(name, plotter, {"sweep": relative(sweeps[-1].out, runner.cwd)}))
    if any(STORE in run.notebook.parameters and not run.settings.store for run in runs):
        say("No store given: using the built-in synthetic sample. For real data, add --store.")
    return runs, sweeps


def _is_demonstration(notebook: Notebook) -> bool:
    """Whether it is a shipped notebook that does not read a store, or that replays it."""
    original = SHIPPED / notebook.path.name
    if STORE in notebook.parameters and not re.search(r"\bsim\b", notebook.code):
        return False
    return original.is_file() and read_notebook(original).digest == notebook.digest


def _check_names(values: Mapping[str, Any], notebooks: list[Notebook], place: str) -> None:
    declared = sorted({name for notebook in notebooks for name in notebook.parameters.defaults})
    for name in values:
        if name != STORE and not any(name in notebook.parameters for notebook in notebooks):
            check_declared(name, declared, place)


def _check(runner: Runner, runs: list[Run], sweeps: list[Sweep]) -> None:
    """A run that reads another's result reads the project's copy, which is checked in its turn."""
    runner.judge(runs)
    with tempfile.TemporaryDirectory(prefix=".check-", dir=runner.root) as scratch:
        copies = [
            dataclasses.replace(run, folder=Path(scratch, str(number)), record=None, reason=CHECK)
            for number, run in enumerate(runs)
        ]
        runner.make_together(copies, Path(scratch, "running"))
        report(copies, "runs")
        is_equal: dict[Path, bool] = {}
        for run, copy in zip(runs, copies, strict=True):
            names = {name for each in (run, copy) if each.record for name in each.record.files}
            names -= {EXECUTED, RENDERED}
            equal = filecmp.cmpfiles(run.folder, copy.folder, names, shallow=False)[0]
            is_equal |= {run.folder / name: name in equal for name in names}
    for sweep in sweeps if all(is_equal.values()) else ():
        results = Results(sweep.out)
        joined = [sweep.out / point.folder for point in results.good]
        is_equal[sweep.out / INDEX] = joined == [run.folder for run in sweep.runs]
        for path, text in results.tables().items():
            is_equal[path] = path.is_file() and path.read_bytes() == text.encode()
    if differing := sorted(f"\n  {shown(path)}" for path in is_equal if not is_equal[path]):
        raise TraceLibError(f"{len(differing)} files differ from a rebuild:{''.join(differing)}")
    say(f"All {len(is_equal)} files equal a rebuild.")
    built = {record.parent for record in runner.out.glob(f"*/{RECORD}")}
    if others := ", ".join(sorted(folder.name for folder in built - {run.folder for run in runs})):
        say(f"Not checked: {others}. To check such a result, name it here or in {FILE}.")
