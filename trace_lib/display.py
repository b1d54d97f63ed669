"""Messages, progress bars and warnings, in a terminal or in a notebook.

Jupyter paints standard error red and forgets widgets on reloading, so a notebook gets neither.
"""

from __future__ import annotations

import html
import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trace_lib.errors import TraceWarning

if TYPE_CHECKING:
    import pandas as pd
    from tqdm import tqdm

_TEXT = '<div class="tex2jax_ignore mathjax_ignore" style="max-width: 60em; %s">{}</div>'
_NOTICE = _TEXT % "border-left: 3px solid #8a929c; padding: 0.1em 0.7em; white-space: pre-wrap"
_CAPTION = _TEXT % "font-size: 90%"
_FOLDED = range(9, 60)  # numbers of columns

_cell_that_showed: dict[str, tuple[str | None, int]] = {}
_saved_table: list[tuple[pd.DataFrame, str]] = []


def notebook_shell() -> Any:
    """IPython's shell if this process is a notebook's kernel, else None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def is_unattended() -> bool:
    """Whether a program such as papermill is running this notebook. Those allow no input."""
    shell = notebook_shell()
    return bool(shell) and not shell.kernel.get_parent().get("content", {}).get("allow_stdin")


def notebook_file() -> Path | None:
    """The notebook that JupyterLab or VS Code has open on this kernel."""
    names = shell.user_ns if (shell := notebook_shell()) and not is_unattended() else {}
    name = names.get("__vsc_ipynb_file__") or names.get("__session__") or ""
    return Path(name) if name.endswith(".ipynb") else None


def injected_parameters() -> tuple[str, str] | None:
    """Under plain papermill, the cell of defaults and the cell that papermill put after it."""
    cells = notebook_shell().history_manager.input_hist_raw if is_unattended() else []
    pairs = [pair for pair in pairwise(cells) if pair[1].startswith("# Parameters\n")]
    return pairs[-1] if pairs else None


def say(message: str) -> None:
    """Tell the user what is happening: on standard error, or in a notebook as plain output."""
    if notebook_shell():
        print(message)
    elif "tqdm" in sys.modules:
        sys.modules["tqdm"].tqdm.write(message, file=sys.stderr)
    else:
        print(message, file=sys.stderr)


def counted(number: int, noun: str) -> str:
    """Such as "1 file" or "1,200 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def progress(label: str | None, items: Iterable[Any] | None = None, **options: Any) -> tqdm[Any]:
    """A tqdm bar that appears after a second, if someone is watching, and leaves no trace."""
    from tqdm import tqdm

    settings: dict[str, Any] = {"leave": False, "delay": 1, "disable": None if label else True}
    if notebook_shell():
        hidden = is_unattended() or not label
        settings.update(file=_LiveLine(), disable=hidden, ncols=90, ascii=False, position=0)
    return tqdm(items, label, **settings | options)


class _LiveLine:
    """A file whose last line is shown in a notebook, in place of the one before."""

    def __init__(self) -> None:
        self._handle: Any = None

    def write(self, text: str) -> None:
        content = {"text/plain": text.strip()} if text.strip() else {}
        if self._handle:
            self._handle.update(content, raw=True)
        elif content:
            self._handle = _display(content, display_id=True)

    def flush(self) -> None:
        """Each line is sent as it is written."""


def show_notice(text: str) -> None:
    """Show a note in a notebook: under the first cell that gives it, whenever that cell runs."""
    shell = notebook_shell()
    cell = shell.kernel.get_parent().get("metadata", {}).get("cellId")
    first_cell, run = _cell_that_showed.get(text, (cell, None))
    if run is None or (cell and cell == first_cell and run != shell.execution_count):
        _cell_that_showed[text] = (cell, shell.execution_count)
        _display({"text/plain": text, "text/html": _NOTICE.format(html.escape(text))})


def show_caption(text: str) -> None:
    """Show small print under a figure in a notebook."""
    _display({"text/plain": text, "text/html": _CAPTION.format(html.escape(text))})


def show_as(table: pd.DataFrame, markup: str) -> None:
    """If `table` is the result of the running cell, have the notebook show this HTML for it."""
    _saved_table[:] = [(table, markup)]


def adapt_notebook() -> None:
    """In a kernel, show `TraceWarning`s as notes, and make the library's wide tables narrow."""
    if not (shell := notebook_shell()):
        return
    show = warnings.showwarning

    def show_calmly(message: Warning | str, category: type[Warning], *rest: Any) -> None:
        if issubclass(category, TraceWarning):
            show_notice(f"Note: {message}")
        else:
            show(message, category, *rest)

    warnings.showwarning = show_calmly  # type: ignore[assignment]
    warnings.simplefilter("always", TraceWarning, append=True)  # the user's own filters come first
    shell.events.register("pre_execute", _saved_table.clear)
    formatter = shell.display_formatter.formatters["text/html"]
    for module in ("pandas", "pandas.core.frame"):  # pandas 3 and 2
        if f"{module}.DataFrame" not in formatter:
            formatter.for_type_by_name(module, "DataFrame", _table_html)


def _table_html(table: pd.DataFrame) -> Any:
    """A wide table of ours is folded, where pandas would hide its middle or make it scroll."""
    import pandas as pd

    from trace_lib.tabular import as_html, format_columns

    for saved, markup in _saved_table:
        if saved is table:
            return markup
    names = list(table.columns)
    is_ours = {"cell", "origin"} <= set(names) and all(isinstance(name, str) for name in names)
    is_tidy = table.columns.is_unique and table.index.names == [None] and table.index.dtype == int
    if not (is_ours and is_tidy and len(names) in _FOLDED and pd.options.display.max_columns):
        return table._repr_html_()
    rows = len(table) if len(table) <= (pd.options.display.max_rows or len(table)) else 10
    columns = format_columns(table.head(rows), headings={name: name for name in names})
    return as_html(columns, rows, [f"First {rows} of {len(table):,} rows."] * (rows < len(table)))


def _display(content: dict[str, str], **options: Any) -> Any:
    return import_module("IPython.display").display(content, raw=True, **options)
