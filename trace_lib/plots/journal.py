"""What a running notebook tells its runner: each figure, table, note and warning, in order."""

import json
import os
from pathlib import Path
from typing import Any

OUT_VARIABLE = "TRACE_LIB_OUT"
JOURNAL = ".journal.jsonl"


def record(kind: str, **fields: Any) -> None:
    """Add an entry to the runner's journal. Without a runner, do nothing."""
    if folder := os.environ.get(OUT_VARIABLE):
        with Path(folder, JOURNAL).open("a", encoding="utf-8") as journal:
            journal.write(json.dumps({"kind": kind, **fields}) + "\n")


def take_entries(folder: Path) -> list[dict[str, Any]]:
    """Read and remove a folder's journal. A last line cut short by a kill is left out."""
    path = folder / JOURNAL
    if not path.exists():
        return []
    *lines, _ = path.read_text(encoding="utf-8").split("\n")
    path.unlink()
    return [json.loads(line) for line in lines]
