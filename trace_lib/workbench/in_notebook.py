"""What a running notebook needs: its parameters, its folder, and its runner's journal."""

import csv
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from trace_lib.display import is_unattended, notebook_shell, say, show_notice
from trace_lib.errors import InputError, MissingDataError, errors_at, warn
from trace_lib.project import FILE, Project, project_root, read_project
from trace_lib.workbench.notebook import Notebook, read_notebook
from trace_lib.workbench.parameters import Untyped, read_parameters, source_of

OUT_VARIABLE = "TRACE_LIB_OUT"
JOURNAL, RECORD = ".journal.jsonl", "run.json"
_TYPES = {"floating": "float", "mixed-integer-float": "float", "integer": "int", "boolean": "bool"}


def check_parameters() -> None:
    """Give the parameters the values that `figures` would. Call it after the parameters cell.

    Plain papermill passes `-p pool false` as the text "false", which is true, and only warns of a
    misspelt name: this converts such values, or refuses them. In JupyterLab it sets the values
    that trace-lib.toml gives this notebook.

    Examples
    --------
    >>> import trace_lib as tl
    >>> tl.check_parameters()
    """
    if cells := _injected_parameters():
        declared, variables = read_parameters("papermill", cells[0]), notebook_shell().user_ns
        injected = re.findall(r"(?m)^(?!PAPERMILL_)(\w+) = ", cells[1])
        for name in injected if declared.defaults else ():
            value = Untyped(variables[name]) if type(variables[name]) is str else variables[name]
            try:
                variables[name] = declared.checked_value(name, value)
            except InputError as error:
                is_guess = name in declared.defaults and isinstance(value, int | float)
                raise InputError(f"{error}{' To pass text, use -r for -p.' * is_guess}") from None
    elif (file := _open_notebook()).is_file() and project_root():
        values = project_values(read_project(), read_notebook(file), {})
        notebook_shell().user_ns.update(values)
        for name, value in values.items():
            say(f"From {FILE}: {name} = {source_of(value)}")


def project_values(project: Project, notebook: Notebook, more: dict[str, Any]) -> dict[str, Any]:
    """The checked values that the project file gives a notebook."""
    shared = {n: v for n, v in (more | project.parameters).items() if n in notebook.parameters}
    with errors_at(FILE):
        return notebook.parameters.checked(shared | project.notebooks.get(notebook.name, {}))


def _open_notebook() -> Path:
    """The notebook that JupyterLab or VS Code has open, in whose folder the kernel started."""
    names = shell.user_ns if (shell := notebook_shell()) and not is_unattended() else {}
    name = Path(names.get("__vsc_ipynb_file__") or names.get("__session__") or "").name
    return Path(name if name.endswith(".ipynb") else "")


def _injected_parameters() -> tuple[str, str] | None:
    """Under plain papermill, the cell of defaults and the cell that papermill put after it."""
    cells = notebook_shell().history_manager.input_hist_raw if is_unattended() else []
    return next((p for p in [*pairwise(cells)][::-1] if p[1].startswith("# Parameters\n")), None)


def output_folder() -> Path:
    """The runner's folder, else that of a papermill point or a project's notebook in `figures`."""
    if given := os.environ.get(OUT_VARIABLE):
        return Path(given)
    figures = ((root := project_root()) or Path()) / "figures"
    if cells := _injected_parameters():
        values = cells[1].partition("\n")[2]
        likeness = re.sub(r"[^\w.=-]+", "_", values.replace(" = ", "="), flags=re.ASCII).strip("_")
        return figures / f"{likeness:.60}-{hashlib.sha256(values.encode()).hexdigest():.8}"
    return figures / _open_notebook().stem if root else figures


def record(kind: str, **fields: Any) -> None:
    """Add an entry to the runner's journal. Without a runner, do nothing."""
    if folder := os.environ.get(OUT_VARIABLE):
        with Path(folder, JOURNAL).open("ab", buffering=0) as journal:
            journal.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")


def read_journal(folder: Path, *kinds: str) -> list[dict[str, Any]]:
    """The entries of these kinds. A last line cut short by a kill is left out."""
    path = folder / JOURNAL
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if entry["kind"] in kinds]


def record_result(kind: str, table: Any, value: str, **fields: Any) -> None:
    """Tell the runner of a saved table: what its CSV forgets, and what the gallery adds."""
    from pandas.api.types import infer_dtype

    # So that the text "007" and the number 7 stay apart when a sweep reads them back.
    types = {n: _TYPES.get(infer_dtype(own.astype(object)), "text") for n, own in table.items()}
    attrs = {key: table.attrs[key] for key in ("by", "ci", "caveats") if key in table.attrs}
    for cell, counts in table.attrs.get("left_out", {}).items():
        if texts := [f"{count:,} {what}" for what, count in counts.items() if count]:
            fields.setdefault("details", []).append(f"Set aside in {cell}: {', '.join(texts)}.")
    attrs |= {"value": value} if value else {}
    cells = list(map(str, table["cell"].dropna().unique()[:20])) if "cell" in table else []
    record(kind, rows=len(table), types=types, attrs=attrs, cells=cells, **fields)


def holds_real_data(result: Path) -> bool:
    """Whether a result, named without its extension, is there and known not to be synthetic."""
    table, text, run, origins = Path(f"{result}.csv"), Path(f"{result}.tex"), {}, set()
    with suppress(OSError, ValueError):
        run = json.loads(result.with_name(RECORD).read_bytes())
    with suppress(OSError, csv.Error), table.open(encoding="utf-8", errors="replace") as file:
        origins = {row.get("origin") for row in csv.DictReader(file)}
    entries = run.get("entries", [])
    if any(e.get("stem") == result.name and e.get("synthetic") is False for e in entries):
        return table.is_file()
    if origins == {None} and run.get("real_data") and text.is_file():  # saved by hand, as a number
        return b"synthetic" not in text.read_bytes().lower()
    return bool(origins & {"real", "simulated"}) and "synthetic" not in origins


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
