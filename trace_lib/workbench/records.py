"""run.json, the one record of a run: what went in and what came out.

Only this record says that a run succeeded. It is written last, and atomically.
"""

import json
from pathlib import Path
from typing import Any

import msgspec

from trace_lib.errors import InputError
from trace_lib.files import write_text
from trace_lib.workbench.fingerprints import digest, mark_of
from trace_lib.workbench.journal import JOURNAL

FORMAT = 1
RECORD = "run.json"
EXECUTED = "notebook.ipynb"
RENDERED = "notebook.html"
STALE = "STALE.txt"  # lies in a folder from when its run is due until one succeeds
SAVED = ("figure", "table", "number")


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
    entries: list[dict[str, Any]] = []  # see journal.py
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
    if record.status != "ok":
        new = {name: path for name, path in new.items() if name in (EXECUTED, RENDERED)}
        record.entries = [entry for entry in record.entries if entry["kind"] not in SAVED]
        if old and (old.status == "ok" or old.kept_from):
            record.kept_from, record.real_data = old.kept_from or old.started, old.real_data
            record.entries += old.saved()
            record.files, record.marks = dict(old.files), old.marks
    for name in sorted(new.keys() - {RECORD, STALE, JOURNAL}):
        record.files[name] = new[name].stat().st_size
        if name not in (EXECUTED, RENDERED):
            record.marks[name] = mark_of("file", str(new[name]))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        new[name].replace(folder / name)
    for name in old.files.keys() - record.files.keys() if old else ():
        if (folder / name).parent.resolve().is_relative_to(folder.resolve()):
            (folder / name).unlink(missing_ok=True)
    write_versioned(folder / RECORD, msgspec.to_builtins(record))
    if not record.kept_from:
        (folder / STALE).unlink(missing_ok=True)
