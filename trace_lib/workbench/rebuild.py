"""`figures`: bring a folder of figures up to date with the notebooks."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import trace_lib
from trace_lib.errors import InputError
from trace_lib.files import PathLike
from trace_lib.parallel import Engine
from trace_lib.workbench import finding, gallery, records, runner
from trace_lib.workbench.fingerprints import Fingerprints
from trace_lib.workbench.notebook import Notebook, check_declared, read_notebook
from trace_lib.workbench.results import INDEX
from trace_lib.workbench.runner import STORE, Run, say, shown


def figures(
    notebooks: PathLike | Iterable[PathLike] = (),
    *,
    store: PathLike | Iterable[PathLike] = (),
    out: PathLike = "figures",
    parameters: Mapping[str, Any] | None = None,
    force: bool = False,
    dry_run: bool = False,
    timeout: float | None = None,
    engine: Engine | str | None = None,
) -> Path:
    """Run the notebooks that are stale, each into OUT/NAME/, and return the gallery's path.

    `notebooks` are paths, folders or bare names; by default all of ./notebooks, else the packaged
    ones. `store` and each of `parameters` go to the notebooks that declare that name. A notebook
    is stale when its source, parameters, input files or the library have changed. `timeout` is in
    seconds per notebook. If any fail, the others finish and then `TraceLibError` is raised.
    """
    runner.check_timeout(timeout)
    folder = Path(out).expanduser().absolute()
    chosen = _read_notebooks(_listed(notebooks))
    stores = [str(Path(path).expanduser().resolve()) for path in _listed(store)]
    values = _values(chosen, stores, dict(parameters or {}))
    if (folder / INDEX).exists():
        raise InputError(f"{out}: this folder holds a sweep. Choose another for the figures.")

    def plan() -> tuple[list[Run], Fingerprints]:
        prints = Fingerprints(folder)
        return [
            runner.plan(each.name, each, own, folder / each.name, prints, force=force)
            for each, own in zip(chosen, values, strict=True)
        ], prints

    gallery.check_replaceable(folder)
    runs, _ = plan()
    for path in stores if any(run.reason for run in runs) else ():
        trace_lib.open_store(path)
    if any(map(runner.uses_sample, runs)):
        say("No store given: using the built-in synthetic sample. For real data, add --store DIR.")
    runner.open_stores(runs, build_sample=not dry_run)
    if dry_run:
        _announce(runs, "would run")
        return folder / gallery.PAGE
    with runner.holding(folder):
        runs, prints = plan()  # another command may have held the folder until now
        _announce(runs, "runs")
        try:
            runner.make_stale(
                runs,
                folder,
                prints,
                timeout=timeout,
                engine=engine,
                progress="Notebooks",
                on_end=lambda run: say(_summary(run)),
            )
        finally:
            gallery.write_gallery(folder, "Figures", _sections(runs, folder, prints))
    saved = [run.record for run in runs if run.record.status == "ok"]
    say(f"{gallery.counted(saved)} in {shown(folder)}. Gallery: {shown(folder / gallery.PAGE)}")
    runner.report(runs, "notebooks")
    return folder / gallery.PAGE


def _listed(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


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


def _values(
    notebooks: list[Notebook], stores: list[str], parameters: dict[str, Any]
) -> list[dict[str, Any]]:
    where = notebooks[0].path.name if len(notebooks) == 1 else "In these notebooks"
    if stores and STORE in parameters:
        raise InputError("The store is given twice: as --store and as a parameter. Keep one.")
    declared = sorted({name for notebook in notebooks for name in notebook.defaults})
    for name in [*parameters, *([STORE] if stores else [])]:
        check_declared(name, declared, where)
    found = []
    for notebook in notebooks:
        own = {name: value for name, value in parameters.items() if name in notebook.defaults}
        if stores and STORE in notebook.defaults:
            takes_list = bool(notebook.kinds[STORE].names & {"list", "tuple"})
            if len(stores) > 1 and not takes_list:
                raise InputError(
                    f"{notebook.path.name} takes one store, and {len(stores)} were given. "
                    "Declare `store: list[str] = []` in it, or leave it out."
                )
            own[STORE] = stores if takes_list else stores[0]
        found.append(notebook.checked(own))
    return found


def _announce(runs: list[Run], verb: str) -> None:
    for run in runs:
        say(f"{run.label}: {verb} ({run.reason})" if run.reason else f"{run.label}: up to date")


def _summary(run: Run) -> str:
    if run.record.status != "ok":
        return f"{run.label}: FAILED"
    return f"{run.label}: {gallery.counted([run.record])} in {run.record.seconds:.1f} s"


def _sections(runs: list[Run], out: Path, prints: Fingerprints) -> list[gallery.Section]:
    """Everything in the folder. What this command did not make is marked if it is out of date."""
    reasons = {run.folder: run.reason for run in runs}
    sections = []
    for folder in sorted(path for path in out.iterdir() if path.is_dir()):
        if record := records.read_record(folder):
            reason = reasons[folder] if folder in reasons else _outdated(record, folder, prints)
            sections.append(gallery.Section(record.title, folder, record, reason))
    return sections


def _outdated(record: records.Record, folder: Path, prints: Fingerprints) -> str:
    try:
        digest = read_notebook(Path(record.notebook)).digest
    except InputError:
        return "its notebook is gone or cannot be read"
    now = dataclasses.replace(
        record,
        notebook_digest=digest,
        library_digest=prints.library,
        inputs=prints.inputs(list(record.inputs)),
    )
    return records.why_stale(record, now, folder, prints) if record.status == "ok" else ""
