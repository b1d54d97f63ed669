"""Driving a started kernel with papermill, and judging whether the notebook really finished.

The imports are inside the functions because the kernel is forked first where forking is delicate.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from trace_lib.errors import HEADLINE
from trace_lib.files import without_local_paths
from trace_lib.workbench.kinds import plain, source_of
from trace_lib.workbench.parameters import INJECTED_TAG, TAG
from trace_lib.workbench.records import EXECUTED, RENDERED
from trace_lib.workbench.runtime.launcher import Execution


def execute(run: Execution, cwd: Path, connection_file: Path, kernel: Any) -> str:
    """Run the cells, save the notebook and ask the kernel to stop. Returns the error, or ""."""
    import nbformat
    from jupyter_client.manager import AsyncKernelManager
    from jupyter_client.provisioning.local_provisioner import LocalProvisioner
    from papermill.clientwrap import PapermillNotebookClient
    from papermill.engines import NotebookExecutionManager

    from trace_lib.workbench.notebook_page import render

    formats: Any = nbformat
    notebook = _parameterized(run, formats)
    manager = AsyncKernelManager(connection_file=str(connection_file))
    manager.provisioner = provisioner = LocalProvisioner()
    provisioner.process = kernel
    progress = NotebookExecutionManager(notebook, progress_bar=False, autosave_cell_every=0)
    client = PapermillNotebookClient(progress, km=manager, startup_timeout=600)
    interruption = ""
    progress.notebook_start()
    try:
        manager.load_connection_file()
        client.execute()
    except Exception as error:
        interruption = kernel.cause_of_death() or f"{type(error).__name__}: {error}"
    progress.notebook_complete()
    if client.kc:
        client.kc.shutdown()

    def portable(text: str) -> str:
        return without_local_paths(text, run.staging, cwd)

    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        for holder in (output, output.get("data", {})):
            for key in holder.keys() & {"text", "evalue", "text/plain", "text/html"}:
                holder[key] = portable(holder[key])
        if "traceback" in output:
            output.traceback = list(map(portable, output.traceback))
    error_text = portable(_judge(notebook, interruption))
    if error_text:
        notebook.metadata.papermill.exception = True
        banner = "**This run failed.**\n\n" + "".join(f"    {s}\n" for s in error_text.split("\n"))
        notebook.cells.insert(0, formats.v4.new_markdown_cell(banner))
    text = formats.v4.writes(notebook) + "\n"
    (run.staging / EXECUTED).write_text(text, encoding="utf-8", errors="replace")
    with suppress(Exception):  # without its page, the gallery links to the notebook itself
        page = render(notebook, run.label)
        (run.staging / RENDERED).write_text(page, encoding="utf-8", errors="replace")
    return error_text


def _parameterized(run: Execution, formats: Any) -> Any:
    """We write the injected cell ourselves, since papermill turns tuples into text."""
    notebook = formats.from_dict(run.document)
    notebook.nbformat_minor = max(5, notebook.get("nbformat_minor", 0))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    notebook.metadata.kernelspec.language = "python"
    notebook.metadata.papermill = {"parameters": {}, "input_path": run.notebook.name}
    for name, value in run.values.items():
        notebook.metadata.papermill.parameters[name] = source_of(value)
        with suppress(ValueError, TypeError):  # the source stands in for what JSON cannot hold
            as_json = json.dumps(plain(value), allow_nan=False)
            notebook.metadata.papermill.parameters[name] = json.loads(as_json)
    for number, cell in enumerate(notebook.cells, start=1):
        cell.setdefault("id", f"cell-{number}")
        cell.metadata.setdefault("tags", [])
    lines = [f"{name} = {source_of(value, typed=True)}" for name, value in run.values.items()]
    heading = "# Values of this run" if lines else "# This run keeps the defaults"
    injected = formats.v4.new_code_cell("\n".join([heading, *lines]), id=INJECTED_TAG)
    injected.metadata.tags = [INJECTED_TAG]
    for position, cell in enumerate(notebook.cells):
        if TAG in cell.metadata.tags and cell.cell_type == "code":
            if "\n" not in cell.source.strip():  # alone, `store: list = []` is taken for %store
                cell.source = f"# Defaults\n{cell.source}"
            notebook.cells.insert(position + 1, injected)
            break
    return notebook


def _judge(notebook: Any, interruption: str) -> str:
    """The first failure, with its cell counted as in the user's file. Corrects the statuses."""
    cells = [cell for cell in notebook.cells if INJECTED_TAG not in cell.metadata.tags]
    begun = [cell for cell in cells if cell.metadata.papermill["start_time"]]
    for cell in cells[len(begun) :]:
        cell.metadata.papermill["status"] = "pending"
    for number, cell in enumerate(begun, start=1):
        errors = [output for output in cell.get("outputs", []) if output.output_type == "error"]
        if errors and "raises-exception" not in cell.metadata.tags:
            cause = _cause(errors[0])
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


def _cause(error: Any) -> str:
    if error.ename == "SystemExit":
        return f"sys.exit({error.evalue}) stopped the notebook early"
    if "".join(error.traceback).startswith(HEADLINE.format(error.ename)):
        return str(error.evalue)  # the library's messages stand without a class name
    return f"{error.ename}: {error.evalue:.2000}".removesuffix(": ")
