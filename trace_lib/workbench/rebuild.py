"""`figures`: bring a folder of figures up to date with the notebooks."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from trace_lib.display import say
from trace_lib.errors import InputError, listed, warn
from trace_lib.files import PathLike
from trace_lib.parallel import Engine
from trace_lib.workbench import finding, gallery, records
from trace_lib.workbench.notebook import Notebook, read_notebook
from trace_lib.workbench.parameters import STORE, WHERE, check_declared
from trace_lib.workbench.results import INDEX
from trace_lib.workbench.runner import Run, Runner, shown


def figures(
    notebooks: PathLike | Iterable[PathLike] = (),
    *,
    store: PathLike | Iterable[PathLike] = (),
    where: str | Iterable[str] = (),
    out: PathLike = "figures",
    parameters: Mapping[str, Any] | None = None,
    cwd: PathLike | None = None,
    force: bool = False,
    dry_run: bool = False,
    timeout: float | None = None,
    engine: Engine | str | None = None,
) -> Path:
    """Run the notebooks that are stale, each into OUT/NAME/, and return the gallery's path.

    A notebook is stale when its source, parameters, input files or the library have changed. If
    any fail, the others finish and then `TraceLibError` is raised. A notebook that fails keeps its
    last good figures, marked as stale.

    Parameters
    ----------
    notebooks
        Paths, folders or bare names. By default all of ./notebooks, else the packaged ones.
    store, where
        Stores, and SQL conditions on jobs, for the notebooks that declare these parameters.
    out
        The output folder.
    parameters
        Values by name. Each goes to the notebooks that declare that name.
    cwd
        The folder in which the notebooks run. By default it is this process's.
    force
        Run even what is up to date.
    dry_run
        Say what would run and why, and write nothing.
    timeout
        The limit for each notebook, in seconds.
    engine
        Where the notebooks run.

    Examples
    --------
    >>> import trace_lib as tl
    >>> tl.figures("tour", parameters={"top": 3}, dry_run=True).name
    'index.html'
    """
    runner = Runner(out, cwd, force, timeout, engine)
    chosen = _read_notebooks(listed(notebooks))
    values = _values(chosen, runner.given_values(parameters, store, where))
    if (runner.out / INDEX).exists():
        raise InputError(f"{out}: this folder holds a sweep. Choose another for the figures.")
    gallery.check_replaceable(runner.out)
    page = runner.out / gallery.PAGE

    def plan() -> list[Run]:
        pairs = zip(chosen, values, strict=True)
        return [runner.plan(each.name, each, own, runner.out / each.name) for each, own in pairs]

    runs = plan()
    runner.open_stores(runs, build_sample=not dry_run)
    if dry_run:
        _announce(runs, "would run")
        return page
    with runner.holding():
        runs = plan()  # another command may have held the folder until now
        _announce(runs, "runs")
        try:
            runner.make_stale(runs, "Notebooks", lambda run: say(_summary(run)))
        finally:
            sections = sorted(_sections(runs, runner), key=lambda section: section.heading.lower())
            gallery.write_gallery(runner.out, "Figures", sections)
    saved = [run.record for run in runs if run.record.status == "ok"]
    say(f"{gallery.counted(saved)} in {shown(runner.out)}. Gallery: {shown(page)}")
    runner.report(runs, "notebooks")
    return page


def _read_notebooks(names: list[PathLike]) -> list[Notebook]:
    paths = [path for name in names or [finding.default_folder()] for path in _paths(name)]
    by_name: dict[str, Path] = {}
    for path in paths:
        other = by_name.setdefault(path.stem.lower(), path)
        if other.resolve() != path.resolve():
            raise InputError(f"{other} and {path} would share an output folder. Rename one.")
        if path.stem.startswith("."):
            raise InputError(f"{path}: a notebook's name must not start with a dot. Rename it.")
    for parent in dict.fromkeys(path.absolute().parent for path in paths):
        packaged = parent == finding.packaged_folder() and parent != Path.cwd() / "notebooks"
        say(f"Using the {'packaged ' * packaged}notebooks in {parent}")
    return [read_notebook(path) for path in by_name.values()]


def _paths(name: PathLike) -> list[Path]:
    return finding.notebooks_in(Path(name).expanduser()) or [finding.find_notebook(name)]


def _values(notebooks: list[Notebook], given: dict[str, Any]) -> list[dict[str, Any]]:
    """For each notebook, the checked values of the names that it declares."""
    place = notebooks[0].path.name if len(notebooks) == 1 else "In these notebooks"
    declared = sorted({name for notebook in notebooks for name in notebook.parameters.defaults})
    for name in given:
        if not any(name in notebook.parameters for notebook in notebooks):
            check_declared(name, declared, place)
    unselected = [n.name for n in notebooks if STORE in n.parameters and WHERE not in n.parameters]
    if WHERE in given and unselected:
        warn(f"No `{WHERE}` parameter, so all jobs count, in: {', '.join(unselected)}.")
    return [
        each.parameters.checked({name: given[name] for name in given if name in each.parameters})
        for each in notebooks
    ]


def _announce(runs: list[Run], verb: str) -> None:
    for run in runs:
        say(f"{run.label}: {verb} ({run.reason})" if run.reason else f"{run.label}: up to date")


def _summary(run: Run) -> str:
    if run.record.status != "ok":
        return f"{run.label}: FAILED"
    return f"{run.label}: {gallery.counted([run.record])} in {run.record.seconds:.1f} s"


def _sections(runs: list[Run], runner: Runner) -> Iterator[gallery.Section]:
    """Everything in the folder, whichever command made it, marked if it is out of date."""
    reasons = {run.folder: run.reason for run in runs}
    for folder in sorted(path for path in runner.out.iterdir() if path.is_dir()):
        if record := records.read_record(folder):
            try:
                notebook = read_notebook(finding.referenced(record.notebook, folder))
            except InputError:
                reason = "its notebook is gone or cannot be read"
            else:
                cwd = notebook.path.parent / record.cwd if record.cwd else Path()
                now = dataclasses.replace(
                    record,
                    notebook_digest=notebook.digest,
                    library_digest=runner.prints.library,
                    inputs=runner.prints.inputs(list(record.inputs), cwd),
                )
                reason = records.why_stale(record, now, folder, runner.prints)
                record.topic = notebook.topic
            outdated = reasons.get(folder) or (reason if record.status == "ok" else "")
            yield gallery.Section(record.title, record.topic, folder, record, outdated)
