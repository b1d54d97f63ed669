"""What `figures` and `sweep` share: planning runs, making them in order, and reporting."""

import functools
import graphlib
import math
import os
import re
import shutil
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import trace_lib
from trace_lib.display import say
from trace_lib.errors import InputError, TraceLibError, errors_at, listed, warn
from trace_lib.files import PathLike, relative
from trace_lib.parallel import Engine, map_reduce
from trace_lib.project import FILE, Project, project_root, read_project
from trace_lib.workbench import records
from trace_lib.workbench.fingerprints import mark_of
from trace_lib.workbench.launcher import Job, launch, modules_to_preload, stop_servers
from trace_lib.workbench.notebook import Notebook
from trace_lib.workbench.parameters import STORE, WHERE, Repeated
from trace_lib.workbench.runs import Run

_MAX_LISTED = 10


class Runner:
    """One command's output folder and settings. Arguments override the project file."""

    def __init__(
        self,
        out: PathLike | None,
        store: PathLike | Iterable[PathLike],
        cwd: PathLike | None,
        timeout: float | None,
        engine: Engine | str | None,
    ) -> None:
        self.project, self.root = read_project(), project_root() or Path.cwd()
        self.out = Path(out or self.root / "figures").expanduser().resolve()
        self.cwd = Path(cwd or self.root / self.project.cwd).expanduser().resolve()
        self.stores = [Path(path).expanduser() for path in listed(store)]
        self.timeout, self.engine = timeout, engine
        self.marks = functools.cache(mark_of)
        if timeout is not None and not 0 < timeout < math.inf:
            raise InputError(f"The timeout must be a number of seconds above 0, not {timeout!r}.")
        if not self.cwd.is_dir():
            raise InputError(f"{self.cwd}: no such folder to run the notebooks in. Check the path.")
        if self.out.is_file():
            raise InputError(f"{out}: the output folder's name is taken by a file. Choose another.")
        if not hasattr(os, "fork"):
            raise TraceLibError("Running notebooks needs Linux or macOS. On Windows, use WSL.")

    def given_values(
        self, parameters: Mapping[str, Any] | None, where: str | Iterable[str]
    ) -> dict[str, Any]:
        """The caller's parameters, with the two that --store and --where stand for."""
        values = dict(parameters or {})
        for name, items in {STORE: self._located(self.stores), WHERE: listed(where)}.items():
            if items and name in values:
                raise InputError(f"{name} is given as --{name} and as a parameter. Keep one.")
            if items:
                values[name] = Repeated(items)
        return values

    def project_values(self, notebook: Notebook) -> dict[str, Any]:
        """The checked values that the project file gives a notebook."""
        shared = {STORE: Repeated(self._located(self.project.store))} if self.project.store else {}
        shared = {
            n: v for n, v in (shared | self.project.parameters).items() if n in notebook.parameters
        }
        with errors_at(FILE):
            return notebook.parameters.checked(
                shared | self.project.notebooks.get(notebook.name, {})
            )

    def plan(
        self, label: str, notebook: Notebook, values: dict[str, Any], folder: Path, area: Path
    ) -> Run:
        own = (notebook.parameters.defaults | values).get(STORE)
        is_ours = isinstance(own, str | Path | list | tuple) and "trace_lib" in notebook.code
        paths = [self.cwd / Path(p).expanduser() for p in listed(own) if p] if is_ours else []
        stores = [str(Path(path).resolve()) for path in paths or self.stores or self.project.store]
        settings = Project(store=stores, style=self.project.style)
        return Run(label, notebook, values, folder, area, self.cwd, settings, self.out)

    def judge(self, runs: list[Run], *, force: bool, replace: bool) -> None:
        """Find the stale runs. Refuses a bad store, or the sample in place of real data."""
        self.marks.cache_clear()
        with warnings.catch_warnings(action="ignore"):  # the notebooks will give them
            for path in {path for run in runs for path in run.settings.store}:
                trace_lib.open_store(path)
        for run in runs:
            run.record = records.read_record(run.folder)
            if run.would_lose_real_data() and not replace:
                raise InputError(
                    f"{shown(run.folder)} holds results from your data, and no store is given now. "
                    f"Add --store, or `store` to {FILE}. --replace takes the synthetic sample."
                )
            run.reason = run.why_stale(self.marks) or "forced" * force

    @contextmanager
    def holding(self, folder: Path) -> Iterator[None]:
        """Be the only command that writes to the folder."""
        from filelock import FileLock, Timeout

        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            say(f"Waiting for another command that is writing to {folder}.")
            try:
                held = lock.acquire(timeout=3600)
            except Timeout:
                raise TraceLibError(f"{folder}: still in use after an hour. Try later.") from None
        with held:
            yield

    def make(
        self, runs: list[Run], on_end: Callable[[Run], None], settle: Callable[[], None]
    ) -> None:
        """Make the stale runs, each after those that it reads, until none of their inputs change.

        A failed run is recorded, and the others go on. `settle` is called after each round.
        """
        for run in runs:
            if run.reason:
                records.mark_stale(run.folder, run.reason)
        shutil.rmtree(self.out / ".running", ignore_errors=True)  # left by a killed command
        made = dict.fromkeys(runs, 0)
        most = len({run.area for run in runs}) + 1  # more than the longest chain of readers
        try:
            while ready := _ready([r for r in runs if r.reason and made[r] < most], runs):
                self.make_together(ready, self.out / ".running", on_end)
                settle()
                made.update({run: made[run] + 1 for run in ready})
                areas = {run.area for run in ready}
                self.marks.cache_clear()
                for run in (run for run in runs if not run.reason):
                    # What a run wrote unseen is no reason to make it again at once.
                    trees = areas != {run.area} and made[run] < 3
                    run.reason = run.changed_reads(self.marks, trees=trees)
                    if run.reason:
                        records.mark_stale(run.folder, run.reason)
                if all(made[run] for run in runs if run.reason):
                    _refuse_cycle(runs)
            _refuse_cycle(runs)
        except KeyboardInterrupt:
            say("Interrupted. Finished runs are kept: run it again to resume.")
            raise

    def make_together(self, runs: list[Run], scratch: Path, on_end: Callable[[Run], None]) -> None:
        """Make runs side by side. `on_end` gets each once its results are in place."""
        if any(STORE in run.notebook.parameters and not run.settings.store for run in runs):
            trace_lib.open_store()  # builds the sample once for all
        staging, start = scratch / uuid.uuid4().hex, time.time()
        staging.mkdir(parents=True)
        for run in runs:
            run.look_around(self.marks)

        def finish(job: Job, _: None) -> None:
            run = runs[int(job.staging.name)]
            run.finish(job.staging, start, self.marks)
            on_end(run)

        try:
            map_reduce(
                launch,
                [run.job(staging / str(number), self.timeout) for number, run in enumerate(runs)],
                shared=modules_to_preload("\n".join({run.notebook.code for run in runs})),
                engine=self.engine,
                name=lambda job: job.label,
                progress="Notebooks",
                on_result=finish,
                needs=[staging, self.cwd],
                releases_gil=True,
            )
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            stop_servers()
            with suppress(OSError):
                scratch.rmdir()

    def report(self, runs: list[Run], noun: str) -> None:
        """Repeat the runs' notes and warnings, each once, and raise if any run failed."""
        ended = [(run, run.record) for run in runs if run.record]
        for kind, tell in (("note", say), ("warning", warn)):
            labels: dict[str, list[str]] = {}
            for run, record in ended:
                for text in record.texts(kind):
                    labels.setdefault(text, []).append(run.label)
            for text, (first, *others) in labels.items():
                tell(f"{first}{f' and {len(others)} more' * bool(others)}: {text}")
        failed = [(run, record) for run, record in ended if record.status != "ok"]
        lines = [f"{len(failed)} of {len(runs)} {noun} failed."]
        for run, record in failed[:_MAX_LISTED]:
            lines += [
                f"{run.label}: {record.error}",
                f"  See {shown(run.folder / records.EXECUTED)}",
            ]
            if re.search("FileNotFoundError|[Nn]o such file|No files found", record.error):
                lines.append(
                    f"It ran in the working folder {self.cwd}. To run it beside the notebook, as "
                    f"JupyterLab does, add --cwd {shown(run.notebook.path.parent)}"
                )
            if record.kept_from:
                lines.append("  Its last good results are kept, and marked as stale.")
        if failed:
            raise TraceLibError("\n".join(lines))
        for run in (run for run in runs if run.reason):
            raise TraceLibError(f"{run.label} is out of date whenever it has run: {run.reason}.")

    def _located(self, paths: Iterable[PathLike]) -> list[str]:
        return [relative(Path(path), self.cwd) for path in paths]


def shown(path: Path) -> Path:
    """A path as the user would type it here."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _sources(runs: list[Run]) -> dict[Path, set[Path]]:
    """For each run's area, the other areas whose results or written files it last read."""
    sources: dict[Path, set[Path]] = {run.area: set() for run in runs}
    writers = {path: run.area for run in runs for path in run.paths("output") if path.is_file()}
    complete = {run.area for run in runs if run.record and run.record.status == "ok"}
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
    failed = {r.area for r in runs if not r.reason and r.record and r.record.status != "ok"}

    def named(run: Run) -> set[Path]:
        """Before its first run, the folders that a notebook names stand for what it reads."""
        text = run.notebook.code + repr(run.values)
        return {
            a for a in sources if re.search(rf"{re.escape(f'{a.parent.name}/{a.name}')}\b", text)
        }

    stale = [run for run in stale if not (sources[run.area] & failed - {run.area})]
    free = [run for run in stale if not sources[run.area] & due] or stale
    return [run for run in free if not named(run) & due - {run.area}] or free


def _refuse_cycle(runs: list[Run]) -> None:
    try:
        graphlib.TopologicalSorter(_sources(runs)).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(area.name for area in error.args[1])
        raise InputError(f"These read each other's results in a cycle: {cycle}.") from None
