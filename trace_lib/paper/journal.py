"""Where a notebook saves, and what it tells its runner: each result, note and warning, in order."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from trace_lib.display import injected_parameters, notebook_file
from trace_lib.project import project_root

OUT_VARIABLE = "TRACE_LIB_OUT"
JOURNAL = ".journal.jsonl"


def output_folder() -> Path:
    """The runner's folder, else that of a papermill point or a project's notebook in `figures`."""
    if given := os.environ.get(OUT_VARIABLE):
        return Path(given)
    root, notebook = project_root(), notebook_file()
    figures = (root or Path()) / "figures"
    if cells := injected_parameters():
        values = cells[1].partition("\n")[2]
        likeness = re.sub(r"[^\w.=-]+", "_", values.replace(" = ", "="), flags=re.ASCII).strip("_")
        return figures / f"{likeness:.60}-{hashlib.sha256(values.encode()).hexdigest():.8}"
    return figures / notebook.stem if root and notebook else figures


def record(kind: str, **fields: Any) -> None:
    """Add an entry to the runner's journal. Without a runner, do nothing."""
    if folder := os.environ.get(OUT_VARIABLE):
        with Path(folder, JOURNAL).open("ab", buffering=0) as journal:
            journal.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")


def entries(folder: Path) -> list[dict[str, Any]]:
    """A folder's journal. A last line cut short by a kill is left out."""
    path = folder / JOURNAL
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


def holds_real_data(csv: Path) -> bool:
    """Whether a result that is about to be saved by hand would replace one of real data."""
    if OUT_VARIABLE in os.environ or not csv.is_file():
        return False
    texts = [path.read_bytes() for path in (csv, csv.with_name("run.json")) if path.is_file()]
    return any(b",real\n" in text or b'"real_data": true' in text for text in texts)
