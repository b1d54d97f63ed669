"""Where a notebook saves, and what it tells its runner: each result, note and warning, in order."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trace_lib.display import injected_parameters, notebook_file, notebook_shell, show_notice
from trace_lib.errors import InputError, MissingDataError, warn
from trace_lib.project import project_root

OUT_VARIABLE = "TRACE_LIB_OUT"
JOURNAL = ".journal.jsonl"
_TYPES = {"floating": "float", "mixed-integer-float": "float", "integer": "int", "boolean": "bool"}
_OF_REAL_DATA = re.compile(rb'(^|,)(real|simulated)(,|$)|"real_data": true', re.MULTILINE)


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


def record_result(kind: str, table: Any, value: str, **fields: Any) -> None:
    """Tell the runner of a saved table: what its CSV forgets, and what the gallery adds."""
    from pandas.api.types import infer_dtype

    # So that the text "007" and the number 7 stay apart when a sweep reads them back.
    types = {
        name: _TYPES.get(infer_dtype(own.astype(object)), "text") for name, own in table.items()
    }
    attrs = {key: table.attrs[key] for key in ("by", "ci", "caveats") if key in table.attrs}
    for cell, counts in table.attrs.get("left_out", {}).items():
        if texts := [f"{count:,} {what}" for what, count in counts.items() if count]:
            fields.setdefault("details", []).append(f"Set aside in {cell}: {', '.join(texts)}.")
    attrs |= {"value": value} if value else {}
    is_real = "origin" in table and table["origin"].isin(["real", "simulated"]).any()
    record(kind, rows=len(table), types=types, attrs=attrs, is_real=bool(is_real), **fields)


def protect_real_data(csv: Path, origin: str) -> None:
    """Refuse to save a synthetic result by hand in place of one of real data."""
    if origin == "Synthetic data" and OUT_VARIABLE not in os.environ and csv.is_file():
        texts = [path.read_bytes() for path in (csv, csv.with_name("run.json")) if path.is_file()]
        if any(map(_OF_REAL_DATA.search, texts)):
            raise InputError(
                f"{csv} comes from your data, and this is synthetic. Give the notebook its data, "
                "or delete that folder first."
            )


@contextmanager
def skip_if_missing(name: str) -> Iterator[None]:
    """Turn a `MissingDataError` into a note, and discard the figures begun inside the block.

    Parameters
    ----------
    name
        What the note says was skipped.

    Examples
    --------
    >>> import trace_lib as tl
    >>> with tl.skip_if_missing("usage"):
    ...     usage = tl.borg.job_usage()
    """
    import matplotlib.pyplot as plt

    before = set(plt.get_fignums())
    try:
        yield
    except MissingDataError as error:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
        record("note", text=(note := f"Skipped {name}: {error}"))
        (show_notice if notebook_shell() else warn)(note)
