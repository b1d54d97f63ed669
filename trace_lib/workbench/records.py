"""run.json, the record of a finished run: what went in, what came out, and whether it still holds.

Only this record says that a run succeeded. It is written last, and atomically.
"""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trace_lib.errors import InputError
from trace_lib.files import relative, without_local_paths, write_text
from trace_lib.plots.journal import take_entries
from trace_lib.workbench.finding import referenced
from trace_lib.workbench.fingerprints import UNCHECKED, Fingerprints, digest

FORMAT = 1
RECORD = "run.json"
EXECUTED = "notebook.ipynb"
RENDERED = "notebook.html"
STALE = "STALE.txt"  # lies in a folder from when its run is due until one succeeds
SAVED = ("figure", "table", "number")


@dataclass
class Record:
    notebook: str  # see `finding.reference`
    title: str
    notebook_digest: str
    library_digest: str
    parameters: dict[str, str]  # every declared parameter, as Python source
    inputs: dict[str, str]  # path, as the user gave it: fingerprint
    topic: str = ""
    cwd: str = ""  # from the notebook's folder, if one was chosen
    modules: dict[str, str] = field(default_factory=dict)  # the user's code, from the same folder
    status: str = "failed"
    error: str = ""
    started: str = ""
    kept_from: str = ""  # if it failed, the start of the run whose results are still here
    seconds: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)
    entries: list[dict[str, Any]] = field(default_factory=list)  # see plots/journal.py
    files: dict[str, int] = field(default_factory=dict)  # path within the folder: bytes

    @property
    def key(self) -> str:
        inputs = sorted(self.inputs.items())
        return digest([self.notebook_digest, self.library_digest, self.parameters, inputs])

    def texts(self, kind: str) -> list[str]:
        return list(dict.fromkeys(e["text"] for e in self.entries if e["kind"] == kind))

    def saved(self, *kinds: str) -> list[dict[str, Any]]:
        return [entry for entry in self.entries if entry["kind"] in (kinds or SAVED)]

    def take_journal(self, staging: Path, notebook_folder: Path, cwd: Path) -> None:
        """Add the code that the run read, what it saved last under each name, and what it said."""
        self.entries = take_entries(staging)
        for entry in self.entries:
            if entry["kind"] == "module" and Path(entry["text"]).exists():
                self.modules[relative(Path(entry["text"]), notebook_folder)] = entry["mark"]
            elif "text" in entry:
                entry["text"] = without_local_paths(entry["text"], staging, cwd)
        last = {entry["stem"]: entry["digest"] for entry in self.saved()}
        for entry in self.saved():
            if entry["digest"] != last[entry["stem"]]:
                clash = f"Two tables were saved as {entry['name']!r}; the last is kept."
                self.entries.append({"kind": "warning", "text": clash})
        self.entries = [
            *{(entry["kind"], entry["stem"]): entry for entry in self.saved()}.values(),
            *({"kind": k, "text": text} for k in ("note", "warning") for text in self.texts(k)),
        ]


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
        return Record(**(read_versioned(folder / RECORD) or {}))
    except TypeError:
        return None


def damaged_files(record: Record, folder: Path) -> list[str]:
    """Outputs that are gone or of another size. The executed notebook may be saved again."""
    return [
        name
        for name, size in record.files.items()
        if not (folder / name).is_file()
        or (name != EXECUTED and (folder / name).stat().st_size != size)
    ]


def edited_modules(record: Record, folder: Path, prints: Fingerprints) -> list[str]:
    """The user's code files that are no longer as the run read them."""
    if not record.modules:
        return []
    home = referenced(record.notebook, folder).parent
    return [Path(p).name for p, mark in record.modules.items() if prints.of(home / p) != mark]


def changes(old: Record, new: Record, folder: Path, prints: Fingerprints) -> list[str]:
    """How what would go into the run now differs from what went into it."""

    def differing(before: dict[str, str], after: dict[str, str]) -> list[str]:
        return [name for name in before | after if before.get(name) != after.get(name)]

    shared = old.parameters.keys() & new.parameters.keys()
    parameters = [name for name in differing(old.parameters, new.parameters) if name in shared]
    # A path that only one of the two names is explained by its parameter.
    data = [
        path
        for path in differing(old.inputs, new.inputs)
        if not parameters or (path in old.inputs and path in new.inputs)
    ]
    moved = old.notebook != new.notebook  # and so it may import other modules of the same names
    modules = [Path(p).name for p in old.modules] if moved else edited_modules(old, folder, prints)
    unchecked = [path for path, mark in new.inputs.items() if mark == UNCHECKED]
    lists = {
        "parameter changed": parameters,
        "data changed": data,
        "imported code changed": modules,
        "data too large or not readable to check": unchecked,
    }
    return [
        *(["notebook changed"] if old.notebook_digest != new.notebook_digest else []),
        *(["library code changed"] if old.library_digest != new.library_digest else []),
        *(["working folder changed"] if old.cwd != new.cwd else []),
        *(f"{what}: {', '.join(names)}" for what, names in lists.items() if names),
    ]


def why_stale(old: Record | None, new: Record, folder: Path, prints: Fingerprints) -> str:
    """Why the run must be made, or "" if the folder already holds it."""
    if old is None:
        return "not run yet"
    if found := changes(old, new, folder, prints):
        return "; ".join(found)
    if old.status != "ok":
        return "failed last time"
    if (folder / STALE).exists():
        return "an earlier command did not get to run it again"
    damaged = damaged_files(old, folder)
    return f"output missing or changed: {damaged[0]}" if damaged else ""


def mark_stale(folder: Path, reason: str) -> None:
    """Keep a folder's results from passing as current, even if this command is killed."""
    if (folder / RECORD).exists():
        text = f"These results are out of date ({reason}). Run the notebook again.\n"
        (folder / STALE).write_text(text, encoding="utf-8", errors="replace")


def publish(record: Record, staging: Path, folder: Path) -> None:
    """Replace the folder's last run with this one. Files that no run wrote are left alone.

    A failed run leaves the last good results in place, since a paper may include them.
    """
    old = read_record(folder)
    new = {p.relative_to(staging).as_posix(): p for p in sorted(staging.rglob("*")) if p.is_file()}
    if old and record.status != "ok" and (old.status == "ok" or old.kept_from):
        record.kept_from = old.kept_from or old.started
        record.entries = old.saved() + [e for e in record.entries if e["kind"] not in SAVED]
        record.files = {n: size for n, size in old.files.items() if n not in (EXECUTED, RENDERED)}
        new = {name: path for name, path in new.items() if name in (EXECUTED, RENDERED)}
    for name in sorted(new.keys() - {RECORD, STALE}):
        record.files[name] = new[name].stat().st_size
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        new[name].replace(folder / name)
    for name in old.files.keys() - record.files.keys() if old else ():
        if (folder / name).parent.resolve().is_relative_to(folder.resolve()):
            (folder / name).unlink(missing_ok=True)
    write_versioned(folder / RECORD, dataclasses.asdict(record))
    if not record.kept_from:
        (folder / STALE).unlink(missing_ok=True)
