"""Saving figures and tables for a paper. Equal inputs give equal bytes."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trace_lib.errors import InputError, MissingDataError, TraceWarning
from trace_lib.files import PathLike, csv_text, replacing, write_text
from trace_lib.plots import journal, style
from trace_lib.plots.latex import latex_table

_METADATA: dict[str, dict[str, Any]] = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
    "svg": {"Date": None, "Creator": None},
}
# A tight bounding box would change the width, and LaTeX would then rescale the text.
_SETTINGS: dict[Any, Any] = {"svg.hashsalt": "trace-lib", "pdf.fonttype": 42, "savefig.bbox": None}
_DOTS_PER_INCH = 300
_SCREEN_PIXELS_PER_INCH = 130


def save_figure(
    figure: Figure | Axes,
    name: str,
    table: pd.DataFrame,
    *,
    caption: str = "",
    out: PathLike | None = None,
) -> None:
    """Write NAME.pdf, .svg and .png, and the table behind the figure as NAME.csv.

    `figure` is a Figure, an Axes or a seaborn grid. It is labelled if the table's `origin` column
    is synthetic or simulated. The folder is `out`, else the one that `figures` or `sweep` gave
    this notebook, else ./figures. In a notebook the figure is shown, once.
    """
    root = getattr(getattr(figure, "figure", None), "figure", None)  # through any subfigure
    if not isinstance(root, Figure):
        raise InputError(f"save_figure needs a Figure or an Axes, not {type(figure).__name__}.")
    tidy, folder, stem = _tidy(table), _folder(out), _file_stem(name)
    style.label_origin(root, tidy)
    with mpl.rc_context(_SETTINGS):
        for extension, metadata in _METADATA.items():
            with replacing(folder / f"{stem}.{extension}") as temporary:
                root.savefig(temporary, format=extension, metadata=metadata, dpi=_DOTS_PER_INCH)
                if extension == "svg":
                    _renumber_clip_paths(temporary)
    width = round(root.get_figwidth() * _SCREEN_PIXELS_PER_INCH)
    _save_csv("figure", tidy, folder, stem, name=name, caption=caption, width=width)
    if _in_notebook():
        from IPython import display

        shown: Any = display
        shown.display(shown.Image((folder / f"{stem}.png").read_bytes(), width=width, alt=caption))
        plt.close(root)


def save_table(
    table: pd.DataFrame, name: str, *, caption: str = "", out: PathLike | None = None
) -> pd.DataFrame:
    """Write NAME.csv, whole and at full precision, and NAME.tex. Returns the table.

    The LaTeX is a booktabs `tabular` of the first 200 rows and 25 columns, to four significant
    digits. It says when it is cut, and when the data is synthetic or simulated. An index with
    labels becomes columns. The folder is chosen as in `save_figure`.
    """
    tidy, folder, stem = _tidy(table), _folder(out), _file_stem(name)
    write_text(folder / f"{stem}.tex", latex_table(tidy, caption))
    _save_csv("table", tidy, folder, stem, name=name, caption=caption)
    return table


@contextmanager
def skip_if_missing(name: str) -> Iterator[None]:
    """Turn a `MissingDataError` into a note that the panel `name` was skipped, and why.

    Figures begun inside the block are discarded. Outside a notebook the note is a `TraceWarning`.
    """
    before = set(plt.get_fignums())
    try:
        yield
    except MissingDataError as error:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
        note = f"Skipped {name}: {error}"
        if _in_notebook():
            journal.record("note", text=note)
            print(note)
        else:
            warnings.warn(note, TraceWarning, stacklevel=3)


def _renumber_clip_paths(svg: Path) -> None:
    """matplotlib names a clip path by a hash of its corners, whose last bits vary between runs."""
    numbers: dict[bytes, int] = {}

    def renumbered(match: re.Match[bytes]) -> bytes:
        return b"%bclip%d" % (match[1], numbers.setdefault(match[2], len(numbers)))

    svg.write_bytes(
        re.sub(rb'(url\(#|<clipPath id=")(p[0-9a-f]{10})', renumbered, svg.read_bytes())
    )


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def _folder(out: PathLike | None) -> Path:
    return Path(out or os.environ.get(journal.OUT_VARIABLE) or "figures")


def _file_stem(name: str) -> str:
    """The name itself if it is a harmless file name, else a likeness of it with a hash."""
    if not isinstance(name, str) or not name:
        raise InputError(f"A figure or table needs a name, as text, not {name!r:.60}.")
    stem = re.sub(r"^\.|[^\w.,=+ -]", "_", name)
    if stem == name and len(name.encode()) <= 150:
        return stem
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return f"{stem[:40]}-{digest[:8]}"


def _tidy(table: pd.DataFrame) -> pd.DataFrame:
    """One header row of distinct names, with any meaningful index as columns."""
    if isinstance(table, pd.Series):
        table = table.to_frame("value" if table.name is None else table.name)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The table must be a pandas DataFrame, not {type(table).__name__}.")
    names = [
        " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
        for name in table.columns
    ]
    if len(set(names)) < len(names):
        raise InputError(f"The table's columns need distinct names: {', '.join(names)}.")
    tidy = table.set_axis(names, axis="columns")
    if table.index.names == [None] and table.index.dtype.kind in "iu":
        return tidy
    levels = [i for i, level in enumerate(table.index.names) if level not in names]
    return tidy.reset_index(levels) if levels else tidy


def _save_csv(kind: str, table: pd.DataFrame, folder: Path, stem: str, **fields: Any) -> None:
    text = csv_text(table)
    write_text(folder / f"{stem}.csv", text)
    if folder.resolve() == _folder(None).resolve():
        journal.record(
            kind,
            stem=stem,
            rows=len(table),
            types={name: _column_type(column) for name, column in table.items()},
            digest=hashlib.sha256(text.encode()).hexdigest(),
            origin=style.origin_note(table),
            **fields,
        )


def _column_type(column: pd.Series) -> str:
    """What CSV forgets, so that the text "007" and the number 7 stay apart when read back."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.categories
    found = pd.api.types.infer_dtype(column, skipna=True)
    types = {"integer": "int", "floating": "float", "mixed-integer-float": "float"}
    return {**types, "boolean": "bool"}.get(found, "text")
