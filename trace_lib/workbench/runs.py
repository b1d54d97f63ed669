"""One run of a notebook: its record, and whether what it read still holds.

Only run.json says that a run succeeded. It is written last, and atomically.
"""

import functools
import json
import os
import platform
import re
import sysconfig
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from trace_lib import __version__
from trace_lib.errors import InputError
from trace_lib.files import cache_folder, write_text
from trace_lib.project import Project
from trace_lib.workbench import marks
from trace_lib.workbench.in_notebook import JOURNAL, RECORD, holds_real_data, read_journal
from trace_lib.workbench.marks import UNKNOWN, digest, mark_of, relative, remembered_mark
from trace_lib.workbench.notebook import PACKAGE, SHIPPED, Notebook
from trace_lib.workbench.parameters import STORE, source_of

FORMAT = 1
EXECUTED, RENDERED = "notebook.ipynb", "notebook.html"
STALE = "STALE.txt"  # lies in a folder from when its run is due until one succeeds
SAVED = ("figure", "table", "number")
CHECK = "it is checked"
GIVEN_STORE = "given store:"  # known by its content, wherever it lies
COMMAND = "command:"  # or the network, whose answers have no mark
STEP_LIMIT_S = 120  # for any step that is the runner's own, and not a notebook's cell
_FORGOTTEN = "synthetic results would replace those of your data. Give it again, or add --replace."
_PATH_START = r"(?:(?<=\dm)|(?<![\w./]))"  # after a colour code, or what is no part of a path
_PACKAGES = ("duckdb", "matplotlib", "numba", "numpy", "pandas", "papermill", "scipy", "seaborn")


class Record(msgspec.Struct):
    notebook: str  # from the working folder, or a bare name if it is shipped
    title: str
    notebook_digest: str
    library_digest: str
    parameters: dict[str, str]  # every declared parameter, as Python source
    inputs: dict[str, str]  # the settings that it was given
    topic: str = ""
    reads: dict[str, str] = {}  # "kind:name", with paths from the working folder: its mark
    real_data: bool = False  # whether it read a store that it was given
    status: str = "failed"
    error: str = ""
    started: str = ""
    kept_from: str = ""  # if it failed, the start of the run whose results are still here
    seconds: float = 0.0
    versions: dict[str, str] = {}
    entries: list[dict[str, Any]] = []  # the results, notes and warnings of its journal
    files: dict[str, str | int] = {}  # each result's mark, or from the first release its size

    @property
    def key(self) -> str:
        inputs = sorted(self.inputs.items())
        return digest([self.notebook_digest, self.library_digest, self.parameters, inputs])

    def texts(self, kind: str) -> list[str]:
        return list(dict.fromkeys(e["text"] for e in self.entries if e["kind"] == kind))

    def saved(self, *kinds: str) -> list[dict[str, Any]]:
        return [entry for entry in self.entries if entry["kind"] in (kinds or SAVED)]

    def is_intact(self, folder: Path, name: str) -> bool:
        path = folder / name
        return path.is_file() and self.files[name] in (path.stat().st_size, mark_of("file", path))


def read_versioned(path: Path) -> dict[str, Any] | None:
    """One of our JSON files without its version, or None if it is absent or not ours."""
    try:
        document = json.loads(path.read_bytes())
        newer = document.pop("trace_lib_format") > FORMAT
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError):
        return None
    if newer:
        raise InputError(f"{path}: written by a newer trace-lib. Upgrade, or use another folder.")
    return dict(document)


def write_versioned(path: Path, document: dict[str, Any]) -> None:
    write_text(path, json.dumps({"trace_lib_format": FORMAT, **document}, indent=1) + "\n")


def read_record(folder: Path) -> Record | None:
    try:
        return msgspec.convert(read_versioned(folder / RECORD), Record)
    except msgspec.ValidationError:
        return None


@dataclass(eq=False)
class Run:
    label: str
    notebook: Notebook
    values: dict[str, Any]
    folder: Path
    area: Path  # the folder that other notebooks read it from: its own, or its sweep's
    out: Path  # the command's output folder
    cwd: Path
    settings: Project  # its stores and style
    timeout: float | None
    replace: bool  # whether synthetic results may replace real ones
    record: Record | None = None
    reason: str = ""  # why it must be made
    staging: Path = Path()  # where its processes write their results and journal
    before: dict[str, str] = field(default_factory=dict)  # marks that its kernel cannot take

    @property
    def succeeded(self) -> bool:
        return self.record is not None and self.record.status == "ok"

    def blank_record(self) -> Record:
        path, effective = self.notebook.path, self.notebook.parameters.defaults | self.values
        return Record(
            notebook=path.stem if path.parent == SHIPPED else relative(path, self.cwd),
            title=self.notebook.title,
            topic=self.notebook.topic,
            notebook_digest=self.notebook.digest,
            library_digest=marks.library_digest(),
            parameters={name: source_of(value) for name, value in effective.items()},
            inputs={"style": digest(msgspec.to_builtins(self.settings.style))[:20]},
        )

    def why_stale(self, *, any_values: bool = False) -> str:
        """Why the run must be made, or "" if its folder already holds it."""
        if (old := self.record) is None:
            return "not run yet"
        new, reads = self.blank_record(), self.changed_reads()
        changed = [n for n, text in new.parameters.items() if old.parameters.get(n, text) != text]
        damaged = [name for name in old.files if not old.is_intact(self.folder, name)]
        reasons = {
            "notebook changed": old.notebook_digest != new.notebook_digest,
            "library code changed": old.library_digest != new.library_digest,
            "it runs in another folder": old.notebook != new.notebook,
            f"parameter changed: {', '.join(changed)}": changed and not any_values,
            "no store is given": self.lacks_its_store() and not any_values,
            "style changed": old.inputs != new.inputs,
            reads: reads,
            "failed last time": old.status != "ok",
            "it runs a command, which may read anything": COMMAND in old.reads,
            "an earlier command did not get to run it": (self.folder / STALE).exists(),
            f"result missing or changed: {', '.join(damaged[:3])}": damaged,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def changed_reads(self, *, trees: bool = True) -> str:
        """The first thing that is no longer as the last run found it, or ""."""
        for key, mark in self.record.reads.items() if self.record else ():
            what, _, name = key.partition(":")
            if (what == "tree" and not trees) or (key == GIVEN_STORE and not self.settings.store):
                continue
            if mark == UNKNOWN or mark != self._mark(key):
                what = "data that it may read" if what == "tree" else what
                return f"{what} changed: {name or 'its content'}"
        return ""

    def lacks_its_store(self) -> bool:
        """Whether its last run was given a store, and this one is not."""
        if not self.record or self.settings.store or self.values.get(STORE):
            return False
        # A record of the first release says so only by its parameter.
        named = "'" in self.record.parameters.get(STORE, "").replace("''", "")
        return self.record.real_data or (named and not self.record.reads)

    def paths(self, kind: str) -> set[Path]:
        pairs = (key.split(":", 1) for key in (self.record.reads if self.record else ()))
        return {Path(os.path.normpath(self.cwd / name)) for what, name in pairs if what == kind}

    def mark_stale(self) -> None:
        """Keep its results from passing as current, even if this command is killed."""
        if self.reason and (self.folder / RECORD).exists():
            text = f"These results are out of date ({self.reason}). Run the notebook again.\n"
            (self.folder / STALE).write_text(text, encoding="utf-8", errors="replace")

    def begin(self, staging: Path) -> None:
        trees = marks.unseen_trees(self.notebook.code + repr(self.values), [], self.cwd, self.out)
        keys = {f"tree:{relative(path, self.cwd)}" for path in trees | self.paths("tree")}
        self.staging, self.before = staging, {key: self._mark(key) for key in (GIVEN_STORE, *keys)}

    def finish(self, start: float, error: str, seconds: float) -> None:
        """Replace the folder's last run with this one. Files that no run wrote are left alone.

        A failed run leaves the last good results in place, since a paper may include them.
        """
        old, new = self.record, self.blank_record()
        saved = {(e["kind"], e["stem"]): e for e in read_journal(self.staging, *SAVED)}.values()
        made_up = [self.folder / entry["stem"] for entry in saved if entry["synthetic"]]
        if not self.replace and any(map(holds_real_data, made_up)):
            error = _FORGOTTEN
        new.status, new.error, new.seconds = "failed" if error else "ok", error, seconds
        new.started = datetime.fromtimestamp(start, UTC).isoformat("T", "seconds")
        new.reads, new.versions = self._reads(), _versions()
        made = {str(p.relative_to(self.staging)) for p in self.staging.rglob("*") if p.is_file()}
        pages = made & {EXECUTED, RENDERED}
        results = [] if error else sorted(made - pages - {RECORD, STALE, JOURNAL})
        if not error:
            new.real_data = GIVEN_STORE in new.reads and bool(self.settings.store)
            new.files = {name: mark_of("file", self.staging / name) for name in results}
            new.entries = list(saved)
        elif old and (old.status == "ok" or old.kept_from):
            new.kept_from = old.kept_from or old.started
            new.real_data, new.files, new.entries = old.real_data, old.files, old.saved()
        for entry in read_journal(self.staging, "note", "warning"):
            new.entries.append(entry | {"text": self.without_local_paths(entry["text"])})
        for name in (*results, *pages):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.staging / name).replace(self.folder / name)
        for name in old.files.keys() - new.files.keys() - pages if old else ():
            if (self.folder / name).parent.resolve().is_relative_to(self.folder.resolve()):
                (self.folder / name).unlink(missing_ok=True)
        write_versioned(self.folder / RECORD, msgspec.to_builtins(new))
        if not new.kept_from:
            (self.folder / STALE).unlink(missing_ok=True)
        self.record, self.reason = new, ""

    def without_local_paths(self, text: str) -> str:
        """Text to share: the run's paths become relative, and this machine's get short names."""
        names = {Path.home(): "~/", self.staging: "", self.cwd: "", PACKAGE: "trace_lib/"}
        names[Path(sysconfig.get_path("purelib"))] = "site-packages/"
        for folder in sorted(names.keys() - {Path("/")}, key=lambda each: -len(each.parts)):
            text = re.sub(_PATH_START + re.escape(f"{folder}/"), names[folder], text)
        return text

    def _reads(self) -> dict[str, str]:
        """What the journal names, as the run first found it, and what it may have read unseen."""
        entries = reversed(read_journal(self.staging, "read"))
        reads = dict(sorted({entry["key"]: entry["mark"] for entry in entries}.items()))
        texts, modules = [self.notebook.code, repr(self.values)], []
        for key, mark in list(reads.items()):
            what, _, name = key.partition(":")
            path = self.cwd / name
            if what in ("package", "variable"):  # as this process finds them, and not a worker
                reads[key] = self._mark(key)
            elif what == "output" or (f"output:{name}" in reads and not (mark and path.exists())):
                reads[key] = mark_of(what, path)  # as the run left what it made or removed
            if what == "variable":
                texts.append(repr(os.environ.get(name)))  # it may name a folder
            elif what == "file" and path.suffix in (".py", ".sql"):
                modules.append(path)
        trees = marks.unseen_trees("\n".join(texts), modules, self.cwd, self.out)
        for path in sorted(trees | {self.cwd} if COMMAND in reads else trees):
            key = f"tree:{relative(path, self.cwd)}"
            reads[key] = self.before.get(key, UNKNOWN)
        if GIVEN_STORE in reads or (self.settings.store and STORE in self.values):
            reads[GIVEN_STORE] = self.before[GIVEN_STORE]
        return reads

    def _mark(self, key: str) -> str:
        what, _, name = key.partition(":")
        if key == GIVEN_STORE:
            return digest([remembered_mark("store", path) for path in self.settings.store])
        if what in ("package", "variable", "command"):
            return name and remembered_mark(what, name)
        if what == "tree":
            top, outputs = (self.cwd / name).resolve(), filter(Path.is_file, self.paths("output"))
            ignored = [self.area, cache_folder(), *sorted(outputs), *{self.out} - {top}]
            return remembered_mark(what, top, *ignored)
        return remembered_mark(what, os.path.normpath(self.cwd / name))


@functools.cache
def _versions() -> dict[str, str]:
    found = {package: metadata.version(package) for package in _PACKAGES}
    return {"trace-lib": __version__, "python": platform.python_version(), **found}
