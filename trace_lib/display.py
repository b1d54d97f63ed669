"""Messages, progress bars and warnings, in a terminal or in a notebook.

Jupyter paints standard error red and forgets widgets on reloading, so a notebook gets neither.
"""

import base64
import html
import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from trace_lib.errors import TraceWarning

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
    write = sys.modules["tqdm"].tqdm.write if "tqdm" in sys.modules else print
    write(message, file=sys.stdout if notebook_shell() else sys.stderr)


def counted(number: int, noun: str) -> str:
    """Such as "1 file" or "1,200 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def progress(label: str | None, items: Iterable[Any] | None = None, **options: Any) -> Any:
    """A tqdm bar that appears after a second, if someone is watching, and erases itself."""
    from tqdm import tqdm

    settings: dict[str, Any] = {"leave": False, "delay": 1, "disable": None if label else True}
    if notebook_shell():
        settings.update(file=sys.stdout, disable=is_unattended() or not label, ncols=90)
    return tqdm(items, label, **settings | options)


def show_notice(text: str) -> None:
    """Show a note in a notebook: under the first cell that gives it, whenever that cell runs."""
    shell = notebook_shell()
    cell = shell.kernel.get_parent().get("metadata", {}).get("cellId")
    first_cell, run = _cell_that_showed.get(text, (cell, None))
    if run is None or (cell and cell == first_cell and run != shell.execution_count):
        _cell_that_showed[text] = (cell, shell.execution_count)
        _display({"text/plain": text, "text/html": as_plain_html(html.escape(text), _NOTICE)})


def show_figure(png: bytes, width: int, caption: str) -> None:
    _display({"image/png": base64.b64encode(png).decode()}, {"image/png": {"width": width}})
    markup = as_plain_html(html.escape(caption), "font-size: 90%")
    _display({"text/plain": caption, "text/html": markup})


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


def _display(content: dict[str, str], metadata: Any = None) -> None:
    import_module("IPython.display").display(content, raw=True, metadata=metadata)
