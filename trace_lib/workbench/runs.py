"""One run of a notebook: its record, and whether what it read still holds.

Only run.json says that a run succeeded. It is written last, and atomically.
"""

import functools
import json
import os
import platform
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from trace_lib import __version__
from trace_lib.errors import InputError
from trace_lib.files import cache_folder, relative, without_local_paths, write_text
from trace_lib.project import Project
from trace_lib.workbench import dependencies
from trace_lib.workbench.dependencies import UNKNOWN, digest, mark_of, remembered_mark
from trace_lib.workbench.in_notebook import JOURNAL, read_journal
from trace_lib.workbench.notebook import SHIPPED, Notebook
from trace_lib.workbench.parameters import STORE, source_of

FORMAT = 1
RECORD, EXECUTED, RENDERED = "run.json", "notebook.ipynb", "notebook.html"
STALE = "STALE.txt"  # lies in a folder from when its run is due until one succeeds
SAVED = ("figure", "table", "number")
CHECK = "it is checked"
_GIVEN_STORE = "given:store"  # known by its content, wherever it lies
_FORGOTTEN = "synthetic results would replace those of your data. Give it again, or add --replace."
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
    files: dict[str, int] = {}  # path within the folder: bytes
    marks: dict[str, str] = {}  # the same for the results, with their content's mark

    @property
    def key(self) -> str:
        inputs = sorted(self.inputs.items())
        return digest([self.notebook_digest, self.library_digest, self.parameters, inputs])

    def texts(self, kind: str) -> list[str]:
        return list(dict.fromkeys(e["text"] for e in self.entries if e["kind"] == kind))

    def saved(self, *kinds: str) -> list[dict[str, Any]]:
        return [entry for entry in self.entries if entry["kind"] in (kinds or SAVED)]

    def is_intact(self, folder: Path, name: str) -> bool:
        if name in self.marks:
            return mark_of("file", str(folder / name)) == self.marks[name]
        return (folder / name).is_file() and (folder / name).stat().st_size == self.files[name]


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
    record: Record | None = None
    reason: str = ""  # why it must be made
    staging: Path = Path()  # where its processes write their results and journal
    trees: dict[str, str] = field(default_factory=dict)  # the marks of what it could read unseen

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
            library_digest=dependencies.library_digest(),
            parameters={name: source_of(value) for name, value in effective.items()},
            inputs={"style": digest(msgspec.to_builtins(self.settings.style))[:20]},
        )

    def why_stale(self, *, any_values: bool = False) -> str:
        """Why the run must be made, or "" if its folder already holds it."""
        if (old := self.record) is None:
            return "not run yet"
        new, reads = self.blank_record(), self.changed_reads()
        changed = [n for n, text in new.parameters.items() if old.parameters.get(n, text) != text]
        if _GIVEN_STORE in old.reads and STORE in changed and self.settings.store:
            changed.remove(STORE)
        damaged = [name for name in old.marks if not old.is_intact(self.folder, name)]
        reasons = {
            "notebook changed": old.notebook_digest != new.notebook_digest,
            "it runs in another folder": old.notebook != new.notebook,
            "library code changed": old.library_digest != new.library_digest,
            f"parameter changed: {', '.join(changed)}": changed and not any_values,
            "style changed": old.inputs != new.inputs,
            reads: reads and not (any_values and not self.settings.store and "store" in reads),
            "failed last time": old.status != "ok",
            "it runs a command, which may read anything": "command:" in old.reads,
            "an earlier command did not get to run it": (self.folder / STALE).exists(),
            f"result missing or changed: {', '.join(damaged[:3])}": damaged,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def changed_reads(self, *, trees: bool = True) -> str:
        """The first thing that is no longer as the last run found it, or ""."""
        for key, mark in self.record.reads.items() if self.record else ():
            what, _, name = key.partition(":")
            if key == _GIVEN_STORE:
                what, name, now = "store", "its content", self._store_mark()
            elif what == "tree":
                what, now = "data that it may read", self._tree_mark(name) if trees else ""
            elif what in ("package", "variable", "command"):
                now = name and remembered_mark(what, name)
            else:
                now = remembered_mark(what, os.path.normpath(self.cwd / name))
            if (now != mark or now == UNKNOWN) and (trees or not key.startswith("tree:")):
                return f"{what} changed: {name}"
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
        names = self._unseen_trees(self.notebook.code + repr(self.values), set())
        names |= {relative(path, self.cwd) for path in self.paths("tree")}
        self.staging, self.trees = staging, {name: self._tree_mark(name) for name in names}

    def finish(self, start: float, *, replace: bool) -> None:
        """Make the record from the run's journal, and put its results in place."""
        entries, record = read_journal(self.staging), self.blank_record()
        end = next((entry for entry in entries if entry["kind"] == "end"), None)
        record.error = end["text"] if end else "its process was killed, or did not answer"
        record.seconds, record.versions = end["seconds"] if end else 0.0, _versions()
        record.started = datetime.fromtimestamp(start, UTC).isoformat("T", "seconds")
        record.reads = self._reads(entries)
        record.real_data = _GIVEN_STORE in record.reads and bool(self.settings.store)
        record.entries = [*{(e["kind"], e["stem"]): e for e in entries if "stem" in e}.values()]
        if self.record and not replace and _loses_real_data(self.record, record):
            record.error = _FORGOTTEN
        record.status = "failed" if record.error else "ok"
        for entry in (entry for entry in entries if entry["kind"] in ("note", "warning")):
            text = without_local_paths(entry["text"], self.staging, self.cwd)
            record.entries.append(entry | {"text": text})
        self._publish(record)
        self.record, self.reason = record, ""

    def _publish(self, record: Record) -> None:
        """Replace the folder's last run with this one. Files that no run wrote are left alone.

        A failed run leaves the last good results in place, since a paper may include them.
        """
        old, folder, staging = self.record, self.folder, self.staging
        new = {
            path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file()
        }
        if record.error:
            new &= {EXECUTED, RENDERED}
            record.entries = [entry for entry in record.entries if entry["kind"] not in SAVED]
            if old and (old.status == "ok" or old.kept_from):
                record.kept_from, record.real_data = old.kept_from or old.started, old.real_data
                record.entries += old.saved()
                record.files, record.marks = dict(old.files), old.marks
        for name in sorted(new - {RECORD, STALE, JOURNAL}):
            record.files[name] = (staging / name).stat().st_size
            if name not in (EXECUTED, RENDERED):
                record.marks[name] = mark_of("file", str(staging / name))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)
        for name in old.files.keys() - record.files.keys() if old else ():
            if (folder / name).parent.resolve().is_relative_to(folder.resolve()):
                (folder / name).unlink(missing_ok=True)
        write_versioned(folder / RECORD, msgspec.to_builtins(record))
        if not record.kept_from:
            (folder / STALE).unlink(missing_ok=True)

    def _reads(self, entries: list[dict[str, Any]]) -> dict[str, str]:
        seen = {(e["what"], e["path"]): e["mark"] for e in entries[::-1] if e["kind"] == "read"}
        given, reads, code = self.settings.store, {}, [self.notebook.code, repr(self.values)]
        for (what, path), mark in reversed(seen.items()):
            if what == "store" and (
                path in given if given else path.startswith(str(cache_folder()))
            ):
                reads[_GIVEN_STORE] = digest([seen.get((what, each)) for each in given])
            elif what in ("variable", "command"):
                reads[f"{what}:{path}"] = path and remembered_mark(what, path)
                code.append(repr(os.environ.get(path)))  # it may name a folder
            elif what == "output" or (not mark and ("output", path) in seen):
                if mark := mark_of(what, path):  # as the run itself left it
                    reads[f"{what}:{os.path.relpath(path, self.cwd)}"] = mark
            elif what != "store" or Path(path).exists() or not mark:  # not one of its scratch
                reads[f"{what}:{os.path.relpath(path, self.cwd)}"] = mark
        if given and STORE in self.values:
            reads.setdefault(_GIVEN_STORE, self._store_mark())
        modules = [Path(p) for what, p in seen if what == "file" and p.endswith((".py", ".sql"))]
        code += [path.read_text(errors="replace") for path in modules if path.is_file()]
        own = {name for path in modules for name in (path.stem, path.parent.name)}
        trees = self._unseen_trees("\n".join(code), own) | ({"."} if "command:" in reads else set())
        reads |= {f"tree:{name}": self.trees.get(name, UNKNOWN) for name in sorted(trees)}
        imported = {n for e in entries if e["kind"] == "packages" for n in e["names"]}
        for name in sorted(imported - own - sys.stdlib_module_names - {"trace_lib"}):
            reads |= {f"package:{name}": mark} if (mark := remembered_mark("package", name)) else {}
        return reads

    def _store_mark(self) -> str:
        return digest([remembered_mark("store", path) for path in self.settings.store])

    def _unseen_trees(self, code: str, own_modules: set[str]) -> set[str]:
        """If the code reads unseen: the working folder, and what it names outside that."""
        if not dependencies.may_read_unseen(code, own_modules):
            return set()
        named = [*dependencies.outside_paths(code, self.cwd), *[self.out] * (self.out.name in code)]
        return {".", *(relative(path, self.cwd) for path in named)}

    def _tree_mark(self, name: str) -> str:
        top = (self.cwd / name).resolve()
        ignored = [self.area, cache_folder(), *sorted(filter(Path.is_file, self.paths("output")))]
        return remembered_mark("tree", str(top), *ignored, *{self.out} - {top})


def _loses_real_data(old: Record, new: Record) -> bool:
    """Whether a synthetic result would replace one that is not."""
    made_up = {entry["stem"] for entry in new.saved() if entry["synthetic"]}
    replaced = [entry for entry in old.saved() if entry["stem"] in made_up]
    # Older records say only of a simulation that its workload was real.
    return not all(e.get("synthetic", "Simulated data" not in str(e)) for e in replaced)


@functools.cache
def _versions() -> dict[str, str]:
    found = {package: metadata.version(package) for package in _PACKAGES}
    return {"trace-lib": __version__, "python": platform.python_version(), **found}
