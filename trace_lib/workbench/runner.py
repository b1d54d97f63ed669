"""What `figures` and `sweep` share: planning runs, making the stale ones, and reporting."""

import math
import re
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trace_lib
from trace_lib.display import say
from trace_lib.errors import InputError, TraceLibError, TraceWarning, listed, warn
from trace_lib.files import PathLike, relative
from trace_lib.parallel import Engine, map_reduce
from trace_lib.workbench import finding, records
from trace_lib.workbench.fingerprints import Fingerprints
from trace_lib.workbench.kinds import Located, source_of
from trace_lib.workbench.notebook import Notebook
from trace_lib.workbench.parameters import STORE, WHERE, Repeated
from trace_lib.workbench.records import Record
from trace_lib.workbench.runtime.launcher import Execution, launch, open_batch

_STAGING = ".running"
_MAX_LISTED = 10


@dataclass
class Run:
    """`reason` says why it must be made, and is empty once `record` is the one in its folder."""

    label: str
    notebook: Notebook
    values: dict[str, Any]
    folder: Path
    record: Record
    reason: str

    def execution(self, staging: Path) -> Execution:
        path, document = self.notebook.path, self.notebook.document
        return Execution(self.label, path, document, self.values, self.record, staging)


class Runner:
    """One command's output folder and settings."""

    def __init__(
        self,
        out: PathLike,
        cwd: PathLike | None,
        force: bool,
        timeout: float | None,
        engine: Engine | str | None,
    ) -> None:
        self.out = Path(out).expanduser().absolute()
        self.cwd, self.has_cwd = Path(cwd or ".").expanduser().resolve(), cwd is not None
        self.force, self.timeout, self.engine = force, timeout, engine
        if timeout is not None and not 0 < timeout < math.inf:
            raise InputError(f"The timeout must be a number of seconds above 0, not {timeout!r}.")
        if not self.cwd.is_dir():
            raise InputError(f"{cwd}: no such folder to run the notebooks in. Check the path.")
        if self.out.exists() and not self.out.is_dir():
            raise InputError(f"{out}: the output folder's name is taken by a file. Choose another.")
        self.prints = Fingerprints(self.out)

    def given_values(
        self,
        parameters: Mapping[str, Any] | None,
        store: PathLike | Iterable[PathLike],
        where: str | Iterable[str],
    ) -> dict[str, Any]:
        """The parameters, with the two that --store and --where stand for."""
        values = dict(parameters or {})
        stores = [Located(relative(Path(path).expanduser(), self.cwd)) for path in listed(store)]
        for name, items in {STORE: stores, WHERE: listed(where)}.items():
            if items and name in values:
                raise InputError(
                    f"{name} is given twice: as --{name} and as a parameter. Keep one."
                )
            if items:
                values[name] = Repeated(items)
        return values

    def plan(self, label: str, notebook: Notebook, values: dict[str, Any], folder: Path) -> Run:
        effective = notebook.parameters.defaults | values
        new = Record(
            notebook=finding.reference(notebook.path, folder),
            title=notebook.title,
            topic=notebook.topic,
            notebook_digest=notebook.digest,
            library_digest=self.prints.library,
            parameters={name: source_of(value) for name, value in effective.items()},
            inputs=self.prints.inputs(effective, self.cwd),
            cwd=relative(self.cwd, notebook.path.parent) if self.has_cwd else "",
        )
        old = records.read_record(folder)
        reason = records.why_stale(old, new, folder, self.prints) or "forced" * self.force
        return Run(label, notebook, values, folder, old if old and not reason else new, reason)

    def open_stores(self, runs: list[Run], *, build_sample: bool) -> None:
        """Refuse a bad store before any kernel starts, and build the sample once for all."""
        on_sample = [run for run in runs if _stores_of(run) == [] and not run.record.inputs]
        if on_sample:
            say("No store given: using the built-in synthetic sample. For real data, add --store.")
        paths = (path for run in runs if run.reason for path in _stores_of(run) or ())
        with warnings.catch_warnings(action="ignore", category=TraceWarning):  # the notebooks warn
            for path in dict.fromkeys(paths):
                trace_lib.open_store(str((self.cwd / Path(path).expanduser()).resolve()))
            if build_sample and any(run.reason for run in on_sample):
                trace_lib.open_store()

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Be the only command that writes to the folder, waiting for any other."""
        from filelock import FileLock, Timeout

        self.out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.out / ".lock")
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            say(f"Waiting for another command that is writing to {self.out}.")
            held = lock.acquire()
        with held:
            self.prints = Fingerprints(self.out)
            yield

    def make_stale(self, runs: list[Run], progress: str, on_end: Callable[[Run], None]) -> None:
        """Make each run that has a reason. A failed run is recorded, and the others go on."""
        shutil.rmtree(self.out / _STAGING, ignore_errors=True)  # left by a command that was killed
        stale = [run for run in runs if run.reason]
        if not stale:
            return
        for run in stale:
            records.mark_stale(run.folder, run.reason)

        def finish(execution: Execution, record: Record) -> None:
            run = stale[int(execution.staging.name)]
            record.take_journal(execution.staging, run.notebook.path.parent, self.cwd)
            records.publish(record, execution.staging, run.folder)
            run.record, run.reason = record, ""
            on_end(run)

        code = "\n".join({run.notebook.code for run in stale})
        try:
            with open_batch(self.out / _STAGING, self.cwd, code, self.timeout) as batch:
                map_reduce(
                    launch,
                    [
                        run.execution(batch.staging / str(number))
                        for number, run in enumerate(stale)
                    ],
                    shared=batch,
                    engine=self.engine,
                    name=lambda execution: execution.label,
                    progress=progress,
                    on_result=finish,
                    needs=[batch.staging, self.cwd],
                    releases_gil=True,
                )
        except KeyboardInterrupt:
            say("Interrupted. Finished runs are kept: run it again to resume.")
            raise
        finally:
            self.prints = Fingerprints(self.out)

    def report(self, runs: list[Run], noun: str) -> None:
        """Repeat the runs' notes and warnings, each once, and raise if any run failed."""
        for where, text in _distinct(runs, lambda run: run.record.texts("note")):
            say(f"{where}: {text}")
        for where, text in _distinct(runs, self._warnings):
            warn(f"{where}: {text}")
        if not (failed := [run for run in runs if run.record.status != "ok"]):
            return
        lines = [f"{len(failed)} of {len(runs)} {noun} failed."]
        for run in failed[:_MAX_LISTED]:
            lines.append(f"{run.label}: {run.record.error}")
            if re.search("FileNotFoundError|[Nn]o such file|No files found", run.record.error):
                lines.append(
                    f"  It ran in the working folder {self.cwd}. To run it beside the notebook, "
                    f"as JupyterLab does, add --cwd {shown(run.notebook.path.parent)}"
                )
            if records.EXECUTED in run.record.files:
                lines.append(f"  See {shown(run.folder / records.EXECUTED)}")
            if run.record.kept_from:
                lines.append("  Its last good results are kept, and marked as stale.")
        if len(failed) > _MAX_LISTED:
            lines.append(f"The gallery lists the other {len(failed) - _MAX_LISTED}.")
        raise TraceLibError("\n".join(lines))

    def _warnings(self, run: Run) -> list[str]:
        edited = records.edited_modules(run.record, run.folder, self.prints)
        late = [f"{name} has changed since it was read. Run the command again." for name in edited]
        return run.record.texts("warning") + late


def shown(path: Path) -> Path:
    """A path as the user would type it here."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _stores_of(run: Run) -> list[str] | None:
    """The stores that a trace notebook will open (none: the sample). None for other notebooks."""
    value = (run.notebook.parameters.defaults | run.values).get(STORE, 0)
    paths = listed(value or ()) if isinstance(value, str | Path | list | tuple) else None
    is_ours = re.search("open_store|trace_lib", run.notebook.code)
    if paths is None or not (is_ours or any(isinstance(path, Located) for path in paths)):
        return None
    return list(map(str, paths))


def _distinct(runs: list[Run], texts: Callable[[Run], list[str]]) -> Iterator[tuple[str, str]]:
    """Each text that any run gives, after the runs that give it."""
    labels: dict[str, list[str]] = {}
    for run in runs:
        for text in texts(run):
            labels.setdefault(text, []).append(run.label)
    for text, (first, *others) in labels.items():
        yield (f"{first} and {len(others)} more" if others else first), text
