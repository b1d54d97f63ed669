"""Messages, progress bars and warnings, in a terminal or in a notebook.

Jupyter paints standard error red and forgets widgets on reloading, so a notebook gets neither.
"""

from __future__ import annotations

import base64
import html
import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from trace_lib.errors import TraceWarning

if TYPE_CHECKING:
    from tqdm import tqdm

_NOTICE = "border-left: 3px solid #8a929c; padding: 0.1em 0.7em; white-space: pre-wrap"
_cell_that_showed: dict[str, tuple[str | None, int]] = {}


def notebook_shell() -> Any:
    """IPython's shell if this process is a notebook's kernel, else None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def is_unattended() -> bool:
    """Whether a program such as papermill is running this notebook. Those allow no input."""
    shell = notebook_shell()
    return bool(shell) and not shell.kernel.get_parent().get("content", {}).get("allow_stdin")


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
        _display({"text/plain": text, "text/html": as_plain_html(html.escape(text), _NOTICE)})


def show_figure(png: bytes, width: int, caption: str) -> None:
    _display(
        {"image/png": base64.b64encode(png).decode()}, metadata={"image/png": {"width": width}}
    )
    _display(
        {"text/plain": caption, "text/html": as_plain_html(html.escape(caption), "font-size: 90%")}
    )


def as_plain_html(markup: str, style: str = "") -> str:
    """A block in which JupyterLab takes no `$` for the start of a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{markup}</div>'


def adapt_notebook() -> None:
    """In a kernel, show `TraceWarning`s as notes, and an interrupt as one line."""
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
    if not shell.custom_exceptions:
        shell.set_custom_exc((KeyboardInterrupt,), _show_interrupt)


def _show_interrupt(shell: Any, kind: type, error: BaseException, *_: Any, **__: Any) -> None:
    shell._showtraceback(kind, error, ["Interrupted."])


def _display(content: dict[str, str], **options: Any) -> Any:
    return import_module("IPython.display").display(content, raw=True, **options)
