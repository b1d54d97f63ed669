"""Driving a started kernel with papermill, and judging whether the notebook really finished.

The imports are inside the functions because the kernel is forked first where forking is delicate.
"""

from __future__ import annotations

import ast
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trace_lib.workbench.launcher import Job
from trace_lib.workbench.notebook import INJECTED_TAG, TAG
from trace_lib.workbench.records import EXECUTED

_CHANNELS = ("shell", "iopub", "stdin", "control", "hb")


def write_connection(folder: Path) -> Path:
    """Sockets in a private folder: no port to clash on, and none for the network to reach."""
    settings = {
        "transport": "ipc",
        "ip": str(folder / "k"),
        "key": secrets.token_hex(32),
        "signature_scheme": "hmac-sha256",
        **{f"{channel}_port": i for i, channel in enumerate(_CHANNELS, start=1)},
    }
    path = folder / "kernel.json"
    path.write_text(json.dumps(settings), encoding="utf-8")
    return path


def execute(job: Job, connection_file: Path, cause_of_death: Callable[[], str]) -> str:
    """Run the cells, save the notebook and ask the kernel to stop. Returns the error, or ""."""
    import nbformat
    from papermill.clientwrap import PapermillNotebookClient
    from papermill.engines import NotebookExecutionManager

    formats: Any = nbformat
    notebook = _parameterized(job, formats)
    progress = NotebookExecutionManager(notebook, progress_bar=False, autosave_cell_every=0)
    kernel = _kernel_manager(connection_file, cause_of_death)
    client = PapermillNotebookClient(progress, km=kernel, startup_timeout=600)
    interruption = ""
    progress.notebook_start()
    try:
        client.execute()
    except Exception as error:
        interruption = cause_of_death() or f"{type(error).__name__}: {error}"
    progress.notebook_complete()
    if client.kc:
        client.kc.shutdown()
    error_text = _judge(notebook, interruption)
    if error_text:
        notebook.metadata.papermill.exception = True
        banner = "**This run failed.**\n\n" + "".join(f"    {s}\n" for s in error_text.split("\n"))
        notebook.cells.insert(0, formats.v4.new_markdown_cell(banner))
    text = formats.v4.writes(notebook) + "\n"
    (job.staging / EXECUTED).write_text(text, encoding="utf-8", errors="replace")
    return error_text


def _parameterized(job: Job, formats: Any) -> Any:
    """We write the injected cell ourselves, since papermill turns tuples into text."""
    notebook = formats.from_dict(job.document)
    notebook.nbformat_minor = max(5, notebook.get("nbformat_minor", 0))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    notebook.metadata.kernelspec.language = "python"
    notebook.metadata.papermill = {"parameters": {}, "input_path": str(job.notebook)}
    for name, source in job.assignments.items():
        notebook.metadata.papermill.parameters[name] = source
        with suppress(ValueError, TypeError):  # the source stands in for what JSON cannot hold
            plain = json.dumps(ast.literal_eval(source), allow_nan=False)
            notebook.metadata.papermill.parameters[name] = json.loads(plain)
    for number, cell in enumerate(notebook.cells, start=1):
        cell.setdefault("id", f"cell-{number}")
        cell.metadata.setdefault("tags", [])
    lines = [f"{name} = {source}" for name, source in job.assignments.items()]
    injected = formats.v4.new_code_cell("\n".join(["# Parameters", *lines]), id=INJECTED_TAG)
    injected.metadata.tags = [INJECTED_TAG]
    position = next(i for i, cell in enumerate(notebook.cells) if TAG in cell.metadata.tags)
    defaults = notebook.cells[position]
    if "\n" not in defaults.source.strip():  # alone, `store: list = []` is taken for %store
        defaults.source = f"# Defaults\n{defaults.source}"
    notebook.cells.insert(position + 1, injected)
    return notebook


def _kernel_manager(connection_file: Path, cause_of_death: Callable[[], str]) -> Any:
    from jupyter_client.manager import AsyncKernelManager

    class Started(AsyncKernelManager):
        has_kernel = True

        async def _async_is_alive(self) -> bool:
            return not cause_of_death()

        is_alive = _async_is_alive

    manager = Started(connection_file=str(connection_file))
    manager.load_connection_file()
    return manager


def _judge(notebook: Any, interruption: str) -> str:
    """The first failure, with its cell counted as in the user's file. Corrects the statuses."""
    cells = [cell for cell in notebook.cells if INJECTED_TAG not in cell.metadata.tags]
    begun = [cell for cell in cells if cell.metadata.papermill["start_time"]]
    for cell in cells[len(begun) :]:
        cell.metadata.papermill["status"] = "pending"
    for number, cell in enumerate(begun, start=1):
        errors = [output for output in cell.get("outputs", []) if output.output_type == "error"]
        if errors and "raises-exception" not in cell.metadata.tags:
            cause = f"{errors[0].ename}: {errors[0].evalue:.2000}".removesuffix(": ")
            if errors[0].ename == "SystemExit":
                cause = f"sys.exit({errors[0].evalue}) stopped the notebook early"
        elif cell.metadata.papermill["exception"]:
            printed = "".join(output.get("text", "") for output in cell.outputs)
            cause = printed.strip().rpartition("\n")[2][:2000] or "the cell failed"
        elif interruption and cell is begun[-1]:
            cause = interruption
        else:
            continue
        cell.metadata.papermill.update(status="failed", exception=True)
        count = f" (In [{cell.execution_count}])" if cell.get("execution_count") else ""
        return f"cell {number}{count}: {cause}"
    return interruption
