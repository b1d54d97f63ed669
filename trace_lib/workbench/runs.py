"""One notebook with its values and its folder: what it read, and whether that still holds."""

import os
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from trace_lib import __version__
from trace_lib.files import cache_folder, relative, without_local_paths
from trace_lib.project import RUN_VARIABLE, Project
from trace_lib.workbench import fingerprints, journal, records
from trace_lib.workbench.fingerprints import UNKNOWN, digest, mark_of
from trace_lib.workbench.kinds import source_of
from trace_lib.workbench.launcher import Job
from trace_lib.workbench.notebook import SHIPPED, Notebook
from trace_lib.workbench.parameters import STORE
from trace_lib.workbench.records import Record

CHECK = "it is checked"
GIVEN_STORE = "given:store"  # known by its content, wherever it lies
Marks = Callable[..., str]  # `mark_of`, which may remember its answers
_PACKAGES = ("duckdb", "matplotlib", "numba", "numpy", "pandas", "papermill", "scipy", "seaborn")


@dataclass(eq=False)
class Run:
    """`area` is the folder that other notebooks read it from: its own, or its sweep's."""

    label: str
    notebook: Notebook
    values: dict[str, Any]
    folder: Path
    area: Path
    cwd: Path
    settings: Project
    out: Path
    record: Record | None = None
    reason: str = ""  # why it must be made
    trees: dict[str, str] = field(default_factory=dict)  # see `look_around`

    def blank_record(self) -> Record:
        path, effective = self.notebook.path, self.notebook.parameters.defaults | self.values
        return Record(
            notebook=path.stem if path.parent == SHIPPED else relative(path, self.cwd),
            title=self.notebook.title,
            topic=self.notebook.topic,
            notebook_digest=self.notebook.digest,
            library_digest=fingerprints.library_digest(),
            parameters={name: source_of(value) for name, value in effective.items()},
            inputs={"style": digest(msgspec.to_builtins(self.settings.style))[:20]},
        )

    def why_stale(self, marks: Marks, *, any_values: bool = False) -> str:
        """Why the run must be made, or "" if its folder already holds it."""
        old, new = self.record, self.blank_record()
        if old is None:
            return "not run yet"
        changed = [n for n, text in new.parameters.items() if old.parameters.get(n, text) != text]
        if GIVEN_STORE in old.reads and STORE in changed and self.settings.store:
            changed.remove(STORE)
        damaged = [name for name in old.marks if not old.is_intact(self.folder, name)]
        reads = self.changed_reads(marks)
        reasons = {
            "notebook changed": old.notebook_digest != new.notebook_digest,
            "it runs in another folder": old.notebook != new.notebook,
            "library code changed": old.library_digest != new.library_digest,
            f"parameter changed: {', '.join(changed)}": changed and not any_values,
            "style changed": old.inputs != new.inputs,
            reads: reads and not (any_values and not self.settings.store and "store" in reads),
            "failed last time": old.status != "ok",
            "it runs a command, which may read anything": "command:" in old.reads,
            "an earlier command did not get to run it": (self.folder / records.STALE).exists(),
            f"result missing or changed: {', '.join(damaged[:3])}": damaged,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def would_lose_real_data(self) -> bool:
        if not self.record or self.settings.store or self.values.get(STORE):
            return False
        # A record of the first release says so only by its parameter.
        return self.record.real_data or (
            not self.record.reads and "'" in self.record.parameters.get(STORE, "").replace("''", "")
        )

    def changed_reads(self, marks: Marks, *, trees: bool = True) -> str:
        """The first thing that is no longer as the last run found it, or ""."""
        for key, mark in self.record.reads.items() if self.record else ():
            what, _, name = key.partition(":")
            if key == GIVEN_STORE:
                what, name, now = "store", "its content", self._store_mark(marks)
            elif what == "tree":
                what, now = "data that it may read", self._tree_mark(name, marks)
                if not trees:
                    continue
            elif what in ("package", "variable", "command"):
                now = name and marks(what, name)
            else:
                now = marks(what, os.path.normpath(self.cwd / name))
            if now != mark or now == UNKNOWN:
                return f"{what} changed: {name}"
        return ""

    def look_around(self, marks: Marks) -> None:
        """Before the run, mark all that it could read without being seen."""
        names = self._unseen_trees(self.notebook.code + repr(self.values), set())
        names |= {relative(path, self.cwd) for path in self.paths("tree")}
        self.trees = {name: self._tree_mark(name, marks) for name in names}

    def paths(self, *kinds: str) -> set[Path]:
        pairs = (key.split(":", 1) for key in (self.record.reads if self.record else ()))
        return {Path(os.path.normpath(self.cwd / name)) for what, name in pairs if what in kinds}

    def job(self, staging: Path, timeout: float | None) -> Job:
        settings = {RUN_VARIABLE: msgspec.json.encode(self.settings).decode()}
        settings |= {"TRACE_LIB_ANSWERS_MB": "0"} if self.reason == CHECK else {}  # no kept tables
        gallery = f"{'../' * (1 + (self.folder != self.area))}index.html"
        return Job(
            self.label, self.notebook, self.values, staging, self.cwd, settings, timeout, gallery
        )

    def finish(self, staging: Path, start: float, marks: Marks) -> None:
        """Make the record from the run's journal, and put its results in place."""
        entries, record = journal.entries(staging), self.blank_record()
        end = next((entry for entry in entries if entry["kind"] == "end"), None)
        record.error = end["text"] if end else "its process was killed, or did not answer"
        record.status = "failed" if record.error else "ok"
        record.seconds, record.versions = end["seconds"] if end else 0.0, _versions()
        record.started = datetime.fromtimestamp(start, UTC).isoformat("T", "seconds")
        record.reads = self._reads(entries, marks)
        record.real_data = GIVEN_STORE in record.reads and bool(self.settings.store)
        saved = {(e["kind"], e["stem"]): e for e in entries if e["kind"] in records.SAVED}
        record.entries = list(saved.values()) + [
            {"kind": e["kind"], "text": without_local_paths(e["text"], staging, self.cwd)}
            for e in entries
            if e["kind"] in ("note", "warning")
        ]
        records.publish(record, staging, self.folder)
        self.record, self.reason = record, ""

    def _reads(self, entries: list[dict[str, Any]], marks: Marks) -> dict[str, str]:
        seen = {(e["what"], e["path"]): e["mark"] for e in entries[::-1] if e["kind"] == "read"}
        given = [str(Path(path).resolve()) for path in self.settings.store]
        reads, code = {}, [self.notebook.code, repr(self.values)]
        for (what, path), mark in reversed(seen.items()):
            if what == "store" and Path(path).is_relative_to(cache_folder()) and not given:
                reads[GIVEN_STORE] = digest([])
            elif what == "store" and path in given:
                reads[GIVEN_STORE] = digest([seen.get((what, each)) for each in given])
            elif what == "variable":
                reads[f"variable:{path}"] = marks(what, path)
                code.append(repr(os.environ.get(path)))  # it may name a folder
            elif what == "command":
                reads["command:"] = ""
            elif what == "output" or (not mark and ("output", path) in seen):
                if mark := mark_of(what, path):  # as the run itself left it
                    reads[f"{what}:{os.path.relpath(path, self.cwd)}"] = mark
            elif what != "store" or Path(path).exists() or not mark:  # not one of its scratch
                reads[f"{what}:{os.path.relpath(path, self.cwd)}"] = mark
        if given and STORE in self.values:
            reads.setdefault(GIVEN_STORE, self._store_mark(marks))
        modules = [Path(p) for what, p in seen if what == "file" and p.endswith((".py", ".sql"))]
        code += [path.read_text(errors="replace") for path in modules if path.is_file()]
        text, own = "\n".join(code), {n for path in modules for n in (path.stem, path.parent.name)}
        for name in sorted(
            self._unseen_trees(text, own) | ({"."} if "command:" in reads else set())
        ):
            reads[f"tree:{name}"] = self.trees.get(name, UNKNOWN)
        imported = {n for e in entries if e["kind"] == "packages" for n in e["names"]}
        for name in sorted(imported - own - sys.stdlib_module_names - {"trace_lib"}):
            reads |= {f"package:{name}": mark} if (mark := marks("package", name)) else {}
        return reads

    def _store_mark(self, marks: Marks) -> str:
        return digest([marks("store", str(Path(path).resolve())) for path in self.settings.store])

    def _unseen_trees(self, code: str, own_modules: set[str]) -> set[str]:
        """If the code reads unseen: the working folder, and what it names outside that."""
        if not fingerprints.may_read_unseen(code, own_modules):
            return set()
        named = fingerprints.outside_paths(code, self.cwd) | (
            {self.out} if self.out.name in code else set()
        )
        return {".", *(relative(path, self.cwd) for path in named)}

    def _tree_mark(self, name: str, marks: Marks) -> str:
        top = (self.cwd / name).resolve()
        written = sorted(filter(Path.is_file, self.paths("output")))
        return marks("tree", str(top), self.area, cache_folder(), *written, *{self.out} - {top})


@cache
def _versions() -> dict[str, str]:
    found = {package: metadata.version(package) for package in _PACKAGES}
    return {"trace-lib": __version__, "python": platform.python_version(), **found}
