"""Making the stale runs of a command, on any engine, and publishing each as it ends."""

from __future__ import annotations

import math
import os
import re
import shutil
import signal
import sys
import threading
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trace_lib
from trace_lib.errors import InputError, TraceLibError, TraceWarning
from trace_lib.files import sole_writer
from trace_lib.parallel import Engine, map_reduce
from trace_lib.plots.journal import take_entries
from trace_lib.workbench import launcher, records
from trace_lib.workbench.fingerprints import Fingerprints
from trace_lib.workbench.notebook import Notebook
from trace_lib.workbench.records import Record

STORE = "store"
_STAGING = ".running"
_MAX_LISTED = 10
# Imported once for all runs, if a notebook's code has the word. All survive a fork.
_PRELOAD = {
    "numpy": ["numpy", "numpy.random"],
    "pandas": ["pandas"],
    "matplotlib": ["matplotlib.pyplot"],
    "seaborn": ["seaborn"],
    "numba|sim|moldable": ["numba"],
    "plots|save_figure|save_table|skip_if_missing": ["pandas", "matplotlib.pyplot"],
    "plots": ["seaborn"],
    "savefig|save_figure": [f"matplotlib.backends.backend_{name}" for name in ("pdf", "svg")],
}


@dataclass
class Run:
    """`reason` says why it must be made, and is empty once `record` is the one in its folder."""

    label: str
    notebook: Notebook
    values: dict[str, Any]
    folder: Path
    record: Record
    reason: str


def say(message: str) -> None:
    if "tqdm" in sys.modules:
        sys.modules["tqdm"].tqdm.write(message, file=sys.stderr)
    else:
        print(message, file=sys.stderr)


def plan(
    label: str,
    notebook: Notebook,
    values: dict[str, Any],
    folder: Path,
    prints: Fingerprints,
    *,
    force: bool,
) -> Run:
    old, new = records.read_record(folder), records.planned_record(notebook, values, prints)
    reason = records.why_stale(old, new, folder, prints) or ("forced" if force else "")
    return Run(label, notebook, values, folder, old if old and not reason else new, reason)


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not 0 < timeout < math.inf:
        raise InputError(f"The timeout must be a number of seconds above 0, not {timeout!r}.")


def _stores_of(notebook: Notebook, values: dict[str, Any]) -> list[str] | None:
    """The stores that a trace notebook will open (none: the sample). None for other notebooks."""
    value = (notebook.defaults | values).get(STORE, 0)
    if "open_store" not in notebook.code and "trace_lib" not in notebook.code:
        return None
    if isinstance(value, str):
        return [value] if value else []
    return [str(path) for path in value] if isinstance(value, list | tuple) else None


def uses_sample(run: Run) -> bool:
    """A trace notebook that was given neither a store nor a file to read in its place."""
    return _stores_of(run.notebook, run.values) == [] and not run.record.inputs


def open_stores(runs: list[Run], *, build_sample: bool) -> None:
    """Refuse a bad store before any kernel starts, and build the sample once for all of them."""
    stale = [run for run in runs if run.reason]
    needs = [_stores_of(run.notebook, run.values) for run in stale]
    with warnings.catch_warnings(action="ignore", category=TraceWarning):  # the notebooks warn
        for path in dict.fromkeys(path for paths in needs for path in paths or ()):
            trace_lib.open_store(path)
        if build_sample and any(map(uses_sample, stale)):
            trace_lib.open_store()


@contextmanager
def holding(out: Path) -> Iterator[None]:
    """Be the only command that writes to `out`, waiting for any other."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: the output folder's name is taken by a file. Choose another.")
    out.mkdir(parents=True, exist_ok=True)
    with sole_writer(out, lambda: say(f"Waiting for another command that is writing to {out}.")):
        yield


def make_stale(
    runs: list[Run],
    out: Path,
    prints: Fingerprints,
    *,
    timeout: float | None,
    engine: Engine | str | None,
    progress: str,
    on_end: Callable[[Run], None],
) -> None:
    """Make each run that has a reason. A failed run is recorded, and the others go on."""
    shutil.rmtree(out / _STAGING, ignore_errors=True)  # left by a command that was killed
    stale = [run for run in runs if run.reason]
    if not stale:
        return
    if not hasattr(os, "fork"):
        raise TraceLibError("Running notebooks needs Linux or macOS. On Windows, use WSL.")
    staging = out / _STAGING / uuid.uuid4().hex
    staging.mkdir(parents=True)
    code = "\n".join({run.notebook.code for run in stale})
    wanted = [names for word, names in _PRELOAD.items() if re.search(rf"\b({word})\b", code)]
    preload = tuple(name for names in wanted for name in names)
    batch = launcher.Batch(staging / "lease", Path.cwd(), preload, timeout)
    batch.lease.touch()
    jobs = [_job(run, staging / str(number)) for number, run in enumerate(stale)]

    def finish(job: launcher.Job, outcome: launcher.Outcome | None) -> None:
        if outcome is not None:
            run = stale[int(job.staging.name)]
            _complete(run.record, outcome, take_entries(job.staging), prints)
            records.publish(run.record, job.staging, run.folder)
            run.reason = ""
            on_end(run)

    try:
        with _cancelled_by_interrupt(batch):
            map_reduce(
                launcher.launch,
                jobs,
                shared=batch,
                engine=engine,
                name=lambda job: job.label,
                progress=progress,
                on_result=finish,
                needs=[batch.lease, batch.cwd],
                releases_gil=True,
            )
    except KeyboardInterrupt:
        say("Interrupted. Finished runs are kept: run it again to resume.")
        raise
    finally:
        batch.lease.unlink(missing_ok=True)
        launcher.release(batch)
        shutil.rmtree(out / _STAGING, ignore_errors=True)
    if lost := sum(bool(run.reason) for run in stale):
        raise TraceLibError(f"Stopped with {lost} runs to go. Run it again to resume.")


def _job(run: Run, staging: Path) -> launcher.Job:
    assignments = {name: run.record.parameters[name] for name in run.values}
    return launcher.Job(run.label, run.notebook.path, run.notebook.document, assignments, staging)


@contextmanager
def _cancelled_by_interrupt(batch: launcher.Batch) -> Iterator[None]:
    """On Ctrl-C stop the runs at once, as the engine may wait for them before it raises."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return

    def cancel(number: int, frame: Any) -> None:
        batch.lease.unlink(missing_ok=True)
        previous(number, frame)

    signal.signal(signal.SIGINT, cancel)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _complete(
    record: Record, outcome: launcher.Outcome, entries: list[dict[str, Any]], prints: Fingerprints
) -> None:
    record.entries = entries
    record.status, record.error = "failed" if outcome.error else "ok", outcome.error
    for message in record.texts("error"):  # the library's messages stand without a class name
        place, _, cause = record.error.partition(": ")
        if cause.partition(": ")[2] == message[:2000]:
            record.error = f"{place}: {message}"
    record.started, record.seconds = outcome.started, outcome.seconds
    record.versions = outcome.versions
    record.modules = {path: mark for path in record.texts("module") if (mark := prints.of(path))}
    saved = record.saved("figure", "table")
    last = {entry["stem"]: entry["digest"] for entry in saved}
    clashes = dict.fromkeys(e["name"] for e in saved if e["digest"] != last[e["stem"]])
    record.entries = [
        *{(entry["kind"], entry["stem"]): entry for entry in saved}.values(),
        *({"kind": k, "text": text} for k in ("note", "warning") for text in record.texts(k)),
        *(
            {"kind": "warning", "text": f"Two tables were saved as {name!r}; the last is kept."}
            for name in clashes
        ),
    ]


def report(runs: list[Run], noun: str) -> None:
    """Repeat the runs' notes and warnings, each once, and raise if any run failed."""
    for kind in ("note", "warning"):
        counts = Counter(text for run in runs for text in run.record.texts(kind))
        first = {text: run.label for run in reversed(runs) for text in run.record.texts(kind)}
        for text, count in counts.items():
            where = first[text] + (f" and {count - 1} more" if count > 1 else "")
            if kind == "note":
                say(f"{where}: {text}")
            else:
                warnings.warn(f"{where}: {text}", TraceWarning, stacklevel=3)
    if failed := [run for run in runs if run.record.status != "ok"]:
        lines = [f"{len(failed)} of {len(runs)} {noun} failed."]
        for run in failed[:_MAX_LISTED]:
            lines.append(f"{run.label}: {run.record.error}")
            if records.EXECUTED in run.record.files:
                lines.append(f"  See {shown(run.folder / records.EXECUTED)}")
        if len(failed) > _MAX_LISTED:
            lines.append(f"The gallery lists the other {len(failed) - _MAX_LISTED}.")
        raise TraceLibError("\n".join(lines))


def shown(path: Path) -> Path:
    """A path as the user would type it here."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
