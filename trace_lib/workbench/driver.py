"""One run's driver: it forks the kernel, has papermill run the cells, and writes their page."""

import ctypes
import html
import json
import math
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nbformat
import psutil
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning.local_provisioner import LocalProvisioner
from latex2mathml.converter import convert
from nbconvert.exporters.html import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from papermill.engines import NBClientEngine
from pygments.formatters import HtmlFormatter  # type: ignore[import-untyped]

from trace_lib.errors import HEADLINE
from trace_lib.workbench import in_notebook
from trace_lib.workbench.kernel import run_kernel
from trace_lib.workbench.notebook import TEMPLATES
from trace_lib.workbench.parameters import INJECTED_TAG, TAG, source_of
from trace_lib.workbench.runs import EXECUTED, RENDERED, STEP_LIMIT_S, Run

_PR_SET_CHILD_SUBREAPER = 36
_FORMAT: Any = nbformat


class _Provisioner(LocalProvisioner):
    """Tells Jupyter of a kernel that was forked, and not launched."""

    async def poll(self) -> int | None:
        return _exit_status(self.process, 0)


def drive(caller: Connection) -> None:
    """Make the run that the caller sends, and answer with its error and its seconds."""
    run: Run = caller.recv()
    for stream in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    shutil.rmtree(run.staging, ignore_errors=True)  # an engine repeats the run of a lost worker
    run.staging.mkdir()
    os.environ[in_notebook.OUT_VARIABLE] = str(run.staging)
    is_short = len(tempfile.gettempdir()) < 50  # a socket's whole path may have about 100 bytes
    scratch = Path(tempfile.mkdtemp(prefix="tl-", dir=None if is_short else "/tmp"))
    # Sockets in a private folder: no port to clash on, and none for the network to reach.
    manager = AsyncKernelManager(transport="ipc", ip=f"{scratch}/kernel")
    manager.connection_file = f"{scratch}/kernel.json"
    manager.write_connection_file()
    if sys.platform == "linux":  # orphans come to us, so that they can be found
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if (pid := os.fork()) == 0:
        caller.close()
        return run_kernel(run, scratch)
    kernel, start = psutil.Process(pid), time.monotonic()

    def watch() -> None:
        if not caller.poll(run.timeout):
            with suppress(psutil.Error):
                kernel.kill()
        caller.poll(None)  # until it has gone, or says to stop
        _clean_up(kernel, scratch)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        notebook = _parameterized(run)
        interruption = _execute(notebook, manager, kernel)
        seconds = time.monotonic() - start
        _exit_status(kernel, STEP_LIMIT_S)
    finally:
        _clean_up(kernel, scratch)
    if interruption and seconds > (run.timeout or math.inf):
        interruption = f"timed out after {run.timeout:g} s"
    signal.alarm(STEP_LIMIT_S)
    error = run.without_local_paths(_judge(notebook, interruption, run.staging))
    _save(run, notebook, error)
    caller.send((error, round(seconds, 3)))


def _parameterized(run: Run) -> Any:
    """We write the injected cell ourselves, since papermill turns tuples into text."""
    notebook = _FORMAT.from_dict(run.notebook.document)
    notebook.nbformat_minor = 5
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "", "language": "python"}
    values = json.loads(json.dumps(run.values, default=str, skipkeys=True), parse_constant=str)
    notebook.metadata.papermill = {"input_path": run.notebook.path.name, "parameters": values}
    for number, cell in enumerate(notebook.cells, start=1):
        cell.setdefault("id", f"cell-{number}")
    lines = [f"{name} = {source_of(value, typed=True)}" for name, value in run.values.items()]
    injected = _FORMAT.v4.new_code_cell("\n".join(["# Values of this run", *lines]))
    injected.update(id=INJECTED_TAG, metadata={"tags": [INJECTED_TAG]})
    for position, cell in enumerate(notebook.cells):
        if TAG in cell.metadata.tags and cell.cell_type == "code":
            if "\n" not in cell.source.strip():  # alone, `store: list = []` is taken for %store
                cell.source = f"# Defaults\n{cell.source}"
            if lines:
                notebook.cells.insert(position + 1, injected)
            break
    return notebook


def _execute(notebook: Any, manager: Any, kernel: psutil.Process) -> str:
    """Run the cells, and ask the kernel to stop. Returns what interrupted papermill, or ""."""
    manager.provisioner = _Provisioner()
    manager.provisioner.process = kernel
    limits = {"start_timeout": STEP_LIMIT_S, "iopub_timeout": STEP_LIMIT_S}
    try:
        NBClientEngine.execute_notebook(notebook, "", km=manager, progress_bar=False, **limits)
    except Exception as error:
        if (status := _exit_status(kernel, 0)) is None:
            kernel.kill()
            return f"{type(error).__name__}: {error}"
        if status == -signal.SIGKILL:
            return "the kernel was killed, perhaps for lack of memory: try fewer workers"
        return f"the kernel exited early, with status {status}"
    with suppress(psutil.Error):
        kernel.terminate()
    return ""


def _judge(notebook: Any, interruption: str, folder: Path) -> str:
    """The first failure, with its cell counted as in the user's file. Corrects the statuses."""
    swallowed = in_notebook.read_journal(folder, "failure")
    cells = [cell for cell in notebook.cells if INJECTED_TAG not in cell.metadata.tags]
    begun = [cell for cell in cells if cell.metadata.papermill["start_time"]]
    for cell in cells[len(begun) :]:
        cell.metadata.papermill["status"] = "pending"
    for number, cell in enumerate(begun, start=1):
        count = cell.get("execution_count")
        errors = [output for output in cell.get("outputs", []) if output.output_type == "error"]
        causes = [failure["text"] for failure in swallowed if failure["cell"] == count]
        if "raises-exception" in cell.metadata.tags:
            causes = []
        elif not causes and errors and errors[0].ename == "MissingDataError":
            in_notebook.record("note", text=f"Skipped from cell {number}: {errors[0].evalue}")
            return ""
        elif errors:
            causes.append(_cause(errors[0]))
        elif cell.metadata.papermill["exception"] and not interruption:
            causes.append("the cell failed")
        if interruption and cell is begun[-1]:
            causes.append(interruption)
        if causes:
            cell.metadata.papermill.update(status="failed", exception=True)
            return f"cell {number} (In [{count or ' '}]): {causes[0]}"
    return interruption


def _cause(error: Any) -> str:
    if error.ename == "SystemExit":
        return f"sys.exit({error.evalue}) stopped the notebook early"
    if "".join(error.traceback).startswith(HEADLINE.format(error.ename)):
        return str(error.evalue)  # the library's messages stand without a class name
    return f"{error.ename}: {error.evalue:.2000}".removesuffix(": ")


def _save(run: Run, notebook: Any, error: str) -> None:
    """Write the executed notebook and its page, without this machine's paths."""
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        for holder in (output, output.get("data", {})):
            for key in holder.keys() & {"text", "evalue", "text/plain", "text/html"}:
                holder[key] = run.without_local_paths(holder[key])
        if "traceback" in output:
            output.traceback = list(map(run.without_local_paths, output.traceback))
    if error:
        notebook.metadata.papermill["exception"] = True
        banner = "**This run failed.**\n\n" + "".join(f"    {s}\n" for s in error.split("\n"))
        notebook.cells.insert(0, _FORMAT.v4.new_markdown_cell(banner))
    (run.staging / EXECUTED).write_text(_FORMAT.v4.writes(notebook) + "\n", "utf-8", "replace")
    with suppress(Exception):  # without its page, the gallery links to the notebook itself
        gallery = "../index.html" if run.folder == run.area else "../../index.html"
        (run.staging / RENDERED).write_text(_page(notebook, run.label, gallery), "utf-8", "replace")


def _exit_status(kernel: Any, seconds: float) -> int | None:
    with suppress(psutil.TimeoutExpired):
        return int(kernel.wait(seconds) or 0)
    return None


def _clean_up(kernel: psutil.Process, scratch: Path) -> None:
    """Kill the kernel and every process that it started."""
    with suppress(OSError):
        os.killpg(kernel.pid, signal.SIGKILL)
    give_up = time.monotonic() + 10
    while (left := psutil.Process().children(recursive=True)) and time.monotonic() < give_up:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(left, timeout=0.2)
    shutil.rmtree(scratch, ignore_errors=True)


def _page(notebook: Any, title: str, gallery: str) -> str:
    """An executed notebook as HTML that needs no network: formulas become MathML."""
    prose = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    contents = [(c.id, heading) for c in prose for heading in re.findall("(?m)^## (.+)", c.source)]
    resources = {"title": title, "gallery": gallery, "contents": contents, "code_styles": _STYLES}
    return str(_EXPORTER.from_notebook_node(notebook, resources)[0])


class _MathRenderer(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return _mathml(body, "block")

    def latex_environment(self, name: str, body: str) -> str:
        return _mathml(rf"\begin{{{name}}}{body}\end{{{name}}}", "block")


def _mathml(source: str, display: str) -> str:
    with suppress(Exception):  # what the converter cannot read is shown as it was typed
        markup = convert(source, display=display)
        ElementTree.fromstring(markup)  # it leaves `<` and `&` in \text{} unescaped
        return str(markup)
    return f"<code>{html.escape(source)}</code>"


def _markdown(source: str, attachments: Any = None) -> str:
    renderer = _MathRenderer(escape=False, exclude_anchor_links=True, attachments=attachments)
    return str(MarkdownWithMath(renderer=renderer).render(source))


_STYLES = [
    "\n".join(HtmlFormatter(style=name).get_token_style_defs(".highlight"))
    for name in ("default", "github-dark")
]
_EXPORTER = HTMLExporter(  # type: ignore[no-untyped-call]
    template_name="basic",
    template_file="notebook.html",
    extra_template_paths=[str(TEMPLATES)],
    filters={"markdown2html": _markdown},
    exclude_input_prompt=True,
    exclude_output_prompt=True,
)


def warm_up(modules: list[str]) -> None:
    """Import, and render a page and a figure, so that processes forked from this one are quick."""
    for name in ("ipykernel.debugger", "IPython.core.completerlib", *modules):
        import_module(name)
    cells = [_FORMAT.v4.new_markdown_cell("# *A*\n- $x$ `y`"), _FORMAT.v4.new_code_cell("x = 'y'")]
    _page(_FORMAT.v4.new_notebook(cells=cells), "", "")
    if drawing := sys.modules.get("trace_lib.plots.drawing"):
        drawing.render(drawing.Figure((1, 1)).add_subplot(title="A").figure)
