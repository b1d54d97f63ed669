"""What `figures` and `sweep` share: planning runs, making them in order, and reporting."""

import graphlib
import math
import os
import re
import shutil
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import trace_lib
from trace_lib.display import say
from trace_lib.errors import InputError, TraceLibError, listed, warn
from trace_lib.files import PathLike
from trace_lib.parallel import Engine, map_reduce
from trace_lib.project import FILE, Project, project_root, read_project
from trace_lib.workbench.gallery import counted, write_gallery
from trace_lib.workbench.in_notebook import project_values
from trace_lib.workbench.launcher import launch, modules_to_preload, stop_server
from trace_lib.workbench.marks import relative, remembered_mark
from trace_lib.workbench.notebook import SHIPPED, Notebook, read_notebook
from trace_lib.workbench.parameters import STORE, WHERE, Repeated
from trace_lib.workbench.results import Sweep
from trace_lib.workbench.runs import EXECUTED, Run, read_record

Paths = PathLike | Iterable[PathLike]
_MAX_LISTED = 10


@dataclass
class Runner:
    """One command's options, which override the project file. See `figures`."""

    out: Any
    store: Paths
    where: str | Iterable[str]
    parameters: Mapping[str, Any] | None
    cwd: Any
    force: bool
    replace: bool
    timeout: float | None
    engine: Engine | str | None

    def __post_init__(self) -> None:
        self.project, self.root = read_project(), project_root() or Path.cwd()
        self.out = Path(self.out or self.root / "figures").expanduser().resolve()
        self.cwd = Path(self.cwd or self.root / self.project.cwd).expanduser().resolve()
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise InputError(f"The timeout must be seconds above 0, not {self.timeout!r}.")
        if not self.cwd.is_dir():
            raise InputError(f"{self.cwd}: no such folder to run the notebooks in. Check the path.")
        if self.out.is_file():
            raise InputError(f"{self.out}: a file has the output folder's name. Choose another.")
        if not hasattr(os, "fork"):
            raise TraceLibError("Running notebooks needs Linux or macOS. On Windows, use WSL.")
        self.given = dict(self.parameters or {})  # with the two that --store and --where stand for
        stores = [relative(Path(path).expanduser(), self.cwd) for path in listed(self.store)]
        for name, items in {STORE: stores, WHERE: listed(self.where)}.items():
            if items and name in self.given:
                raise InputError(f"{name} is given as --{name} and as a parameter. Keep one.")
            self.given |= {name: Repeated(items)} if items else {}
        own = [relative(Path(path), self.cwd) for path in self.project.store]
        self.stores, self._shared = stores or own, {STORE: Repeated(own)} if own else {}

    def project_values(self, notebook: Notebook) -> dict[str, Any]:
        return project_values(self.project, notebook, self._shared)

    def plan(self, label: str, notebook: Notebook, values: Any, folder: Path, area: Path) -> Run:
        own = (notebook.parameters.defaults | values).get(STORE)
        is_ours = isinstance(own, str | Path | list | tuple) and "trace_lib" in notebook.code
        paths = [*filter(None, listed(own) if is_ours else ())] or self.stores
        stores = [str((self.cwd / Path(path).expanduser()).resolve()) for path in paths]
        settings = Project(store=stores, style=self.project.style)
        shared = self.out, self.cwd, settings, self.timeout, self.replace
        return Run(label, notebook, values, folder, area, *shared)

    def build(self, own: list[Run], sweeps: list[Sweep], *, dry_run: bool) -> None:
        """Bring the output folder's `own` runs and the sweeps up to date, with their galleries."""
        runs = [*(run for sweep in sweeps for run in sweep.runs), *own]
        self.judge(runs)
        if dry_run:
            return _announce(own, sweeps, "would run", "would run")
        with ExitStack() as ending:
            for folder in dict.fromkeys([self.out, *(sweep.out for sweep in sweeps)]):
                ending.enter_context(_lock(folder))
            self.judge(runs)  # again, for what another command did meanwhile
            _announce(own, sweeps, "runs", "to run")
            try:
                self._make(runs, sweeps)
            except KeyboardInterrupt:
                say("Interrupted. Finished runs are kept: run it again to resume.")
                raise
            finally:
                for sweep in sweeps:
                    sweep.write()
                if own:
                    write_gallery(self.out, "Figures", self._with_others(own))

    def judge(self, runs: list[Run]) -> None:
        """Find the stale runs. Refuses a bad store, or the sample in place of real data."""
        remembered_mark.cache_clear()
        with warnings.catch_warnings(action="ignore"):  # the notebooks will give them
            for path in {path for run in runs for path in run.settings.store}:
                trace_lib.open_store(path)
        for run in runs:
            run.record = read_record(run.folder)
            if run.lacks_its_store() and not self.replace:
                raise InputError(
                    f"{shown(run.folder)} holds results from your data, and no store is given now. "
                    f"Add --store, or `store` to {FILE}. --replace takes the synthetic sample."
                )
            run.reason = run.why_stale() or "forced" * self.force

    def _make(self, runs: list[Run], sweeps: list[Sweep]) -> None:
        """Make the stale runs, each after those that it reads, until none of their inputs change.

        A failed run is recorded, and the others go on.
        """
        made, areas = dict.fromkeys(runs, 0), set[Path]()
        most = len({run.area for run in runs}) + 1  # more than the longest chain of readers
        for run in runs:
            run.mark_stale()
        while True:
            if sum(sweep.write() for sweep in sweeps) or areas:  # others may have read those
                remembered_mark.cache_clear()
            for run in (run for run in runs if not run.reason):
                # What a run wrote unseen is no reason to make it again at once.
                run.reason = run.changed_reads(trees=areas != {run.area} and made[run] < 3)
                run.mark_stale()
            ready = _ready([run for run in runs if run.reason and made[run] < most], runs)
            if not ready or all(made[run] for run in runs if run.reason):
                _refuse_cycle(runs)
            if not ready:
                return
            self.make_together(ready, self.out / ".running")
            made.update({run: made[run] + 1 for run in ready})
            areas = {run.area for run in ready}

    def make_together(self, runs: list[Run], scratch: Path) -> None:
        """Make runs side by side, and put each one's results in place as it ends."""
        if any(STORE in run.notebook.parameters and not run.settings.store for run in runs):
            trace_lib.open_store()  # builds the sample once for all
        staging, start = scratch / uuid.uuid4().hex, time.time()
        staging.mkdir(parents=True)
        for number, run in enumerate(runs):
            run.begin(staging / str(number))

        def finish(run: Run, verdict: tuple[str, float]) -> None:
            run.finish(start, *verdict)
            if run.succeeded and run.area.parent == self.out:
                say(f"{run.label}: done in {verdict[1]:.1f} s. {counted([run])}".strip())

        try:
            map_reduce(
                launch,
                runs,
                shared=modules_to_preload("\n".join({run.notebook.code for run in runs})),
                engine=self.engine,
                name=lambda run: run.label,
                progress="Notebooks",
                on_result=finish,
                needs=[staging, self.cwd],
                releases_gil=True,
            )
        finally:
            stop_server(staging)
            shutil.rmtree(scratch, ignore_errors=True)  # with what a killed command left

    def _with_others(self, runs: list[Run]) -> list[Run]:
        """These runs and all others in the folder, each with the reason if it is out of date."""
        others = []
        for folder in set(self.out.iterdir()) - {run.folder for run in runs}:
            if record := read_record(folder):
                path, shipped = self.cwd / record.notebook, SHIPPED / f"{record.notebook}.ipynb"
                try:
                    notebook, lack = read_notebook(path if path.suffix == ".ipynb" else shipped), ""
                except InputError:
                    notebook, lack = runs[0].notebook, "its notebook is gone or cannot be read"
                others.append(run := self.plan(folder.name, notebook, {}, folder, folder))
                run.record = record
                run.reason = lack or run.why_stale(any_values=True)
        return sorted([*runs, *others], key=lambda r: r.record.title.lower() if r.record else "")


def _lock(folder: Path) -> AbstractContextManager[object]:
    """Be the only command that writes to the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=3600)
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting up to an hour for another command that writes to {folder}.")
        return lock


def _announce(runs: list[Run], sweeps: list[Sweep], of_run: str, of_sweep: str) -> None:
    for sweep in sweeps:
        sweep.announce(of_sweep)
    for run in runs:
        say(f"{run.label}: {of_run} ({run.reason})" if run.reason else f"{run.label}: up to date")


def report(runs: list[Run], noun: str) -> None:
    """Repeat the runs' notes and warnings, each once, and raise if any run failed."""
    ended = [(run, run.record) for run in runs if run.record]
    for kind, tell in (("note", say), ("warning", warn)):
        labels = defaultdict(list)
        for run, record in ended:
            for text in record.texts(kind):
                labels[text].append(run.label)
        for text, (first, *others) in labels.items():
            tell(f"{first}{f' and {len(others)} more' * bool(others)}: {text}")
    failed = [(run, record) for run, record in ended if not run.succeeded]
    lines = [f"{len(failed)} of {len(runs)} {noun} failed."]
    for run, record in failed[:_MAX_LISTED]:
        lines.append(f"{run.label}: {record.error}\n  See {shown(run.folder / EXECUTED)}")
        if re.search("FileNotFoundError|[Nn]o such file|No files found", record.error):
            lines.append(
                f"It ran in the working folder {run.cwd}. To run it beside the notebook, as "
                f"JupyterLab does, add --cwd {shown(run.notebook.path.parent)}"
            )
        if record.kept_from:
            lines.append("  Its last good results are kept, and marked as stale.")
    if failed:
        raise TraceLibError("\n".join(lines))
    for run in (run for run in runs if run.reason):
        raise TraceLibError(f"{run.label} is out of date whenever it has run: {run.reason}.")


def shown(path: Path) -> Path:
    """A path as the user would type it here."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _sources(runs: list[Run]) -> dict[Path, set[Path]]:
    """For each run's area, the other areas whose results or written files it last read."""
    sources: dict[Path, set[Path]] = {run.area: set() for run in runs}
    writers = {path: run.area for run in runs for path in run.paths("output") if path.is_file()}
    complete = {run.area for run in runs if run.succeeded}
    for run in runs:
        for path in run.paths("file"):
            areas = {area for area in path.parents if area in sources}
            if path in writers or path.is_file() or not areas & complete:
                sources[run.area] |= (areas | {writers.get(path, run.area)}) - {run.area}
    return sources


def _ready(stale: list[Run], runs: list[Run]) -> list[Run]:
    """Those that wait for no other, and would not replace good results by those of a failed run."""
    sources = _sources(runs)
    due = {run.area for run in stale}
    failed = {r.area for r in runs if not r.reason and r.record and not r.succeeded}

    def named(run: Run) -> set[Path]:
        """Before its first run, the folders that a notebook names stand for what it reads."""
        text = run.notebook.code + repr(run.values)
        return {a for a in due if re.search(re.escape(f"{a.parent.name}/{a.name}") + r"\b", text)}

    stale = [run for run in stale if not (sources[run.area] & failed - {run.area})]
    free = [run for run in stale if not sources[run.area] & due] or stale
    return [run for run in free if not named(run) - {run.area}] or free


def _refuse_cycle(runs: list[Run]) -> None:
    try:
        graphlib.TopologicalSorter(_sources(runs)).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(area.name for area in error.args[1])
        raise InputError(f"These read each other's results in a cycle: {cycle}.") from None
