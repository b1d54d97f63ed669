"""Saving figures and tables for a paper. Equal inputs give equal bytes."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from trace_lib import display, tabular
from trace_lib.errors import InputError, MissingDataError, check_choice, warn
from trace_lib.files import PathLike, csv_text, replacing, write_text
from trace_lib.paper import journal
from trace_lib.plots import latex, style
from trace_lib.plots.layout import write_caveats
from trace_lib.plots.notes import Caveats, figure_notes

_METADATA: dict[str, dict[str, Any]] = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
    "svg": {"Date": None, "Creator": None},
}
# A tight bounding box would change the width, and LaTeX would then rescale the text.
_SETTINGS: dict[Any, Any] = {"svg.hashsalt": "trace-lib", "pdf.fonttype": 42, "savefig.bbox": None}
_DOTS_PER_INCH = 300
_SLACK_INCHES = 0.03
_SCREEN_PIXELS_PER_INCH = 130
_SCREEN_ROWS = 20
_MAX_COLUMNS = 25


def save_figure(
    figure: Figure | Axes,
    name: str,
    table: pd.DataFrame,
    *,
    caption: str = "",
    out: PathLike | None = None,
) -> None:
    """Write NAME.pdf, .svg and .png, and the table behind the figure as NAME.csv.

    In a notebook the figure is also shown, once. It keeps its size, so that LaTeX need not scale
    it, unless a legend or label lies beyond its edge: then the page grows to hold that.

    Parameters
    ----------
    figure
        A Figure, an Axes or a seaborn grid.
    name
        The files' name, without an extension.
    table
        The numbers behind the figure. If its `origin` column is synthetic or simulated, the
        figure says so.
    caption
        Shown under the figure, followed by its caveats: what the data lacks, the selection, and
        the jobs behind starred marks. All this is saved as NAME.caption.tex.
    out
        The folder. By default the one that `figures` or `sweep` gave this notebook, else ./figures.

    Examples
    --------
    >>> import pandas as pd, trace_lib as tl
    >>> waits = pd.DataFrame({"load": [0.5, 0.9], "wait_s": [2.0, 31.0]})
    >>> tl.save_figure(waits.plot(x="load"), "waits", waits, caption="Wait by load.")
    """
    root = getattr(getattr(figure, "figure", None), "figure", None)  # through any subfigure
    if not isinstance(root, Figure):
        raise InputError(f"save_figure needs a Figure or an Axes, not {type(figure).__name__}.")
    tidy, folder, stem = _tidy(table), _folder(out), _file_stem(name)
    caption = " ".join(filter(None, [caption, *figure_notes(root, tidy)]))
    write_caveats(root)
    with mpl.rc_context(_SETTINGS), _laid_out(root) as page:
        for extension, metadata in _METADATA.items():
            with replacing(folder / f"{stem}.{extension}") as file:
                root.savefig(
                    file, format=extension, metadata=metadata, dpi=_DOTS_PER_INCH, bbox_inches=page
                )
                if extension == "svg":
                    _renumber_clip_paths(file)
    if caption:
        write_text(folder / f"{stem}.caption.tex", f"{latex.escape(caption)}%\n")
    width = round((page or root.bbox_inches).width * _SCREEN_PIXELS_PER_INCH)
    _save_csv("figure", tidy, folder, stem, name=name, caption=caption, width=width)
    if display.notebook_shell():
        shown = import_module("IPython.display")
        shown.display(shown.Image((folder / f"{stem}.png").read_bytes(), width=width, alt=caption))
        if caption:
            display.show_caption(caption)
        plt.close(root)


def save_table(
    table: pd.DataFrame,
    name: str,
    *,
    caption: str = "",
    columns: Iterable[str] | None = None,
    headings: Mapping[str, str] | None = None,
    formats: Mapping[str, tabular.Format] | None = None,
    width: str = "page",
    out: PathLike | None = None,
) -> pd.DataFrame:
    """Write NAME.csv, whole and at full precision, and NAME.tex for a paper. Returns the table.

    The LaTeX is a booktabs `tabular`. If it is too wide, it is folded into blocks. It has as many
    rows as fit a page, and says when it is cut, and when the data is synthetic or simulated. As a
    cell's last line, the call shows the table as the paper will.

    Parameters
    ----------
    table
        A DataFrame or Series. An index with labels becomes columns.
    name, caption, out
        As in `save_figure`.
    columns
        The columns to print, in order. A name may hold the wildcard `*`.
    headings
        Headings by column. By default `mean_wait_s` is headed "Mean wait (s)".
    formats
        Templates such as `"{:.2f}"`, or functions, by column or wildcard. By default a `*_share`
        is a percentage, an id has no commas, and a column has the decimals that give its median
        three significant digits.
    width
        The room in the paper: a "column" (3.33 in) or a "page" (7 in).

    Examples
    --------
    >>> import pandas as pd, trace_lib as tl
    >>> waits = pd.DataFrame({"load": [0.5, 0.9], "wait_s": [2.0, 31.0]})
    >>> _ = tl.save_table(waits, "waits", formats={"load": "{:.0%}"}, width="column")
    """
    tidy, folder, stem = _tidy(table), _folder(out), _file_stem(name)
    check_choice("width", width, style.WIDTH_INCHES)
    caveats = Caveats().add(tidy)
    notes = [f"{note}." for note in [caveats.origin()] if note] + caveats.caption()
    if columns is None:
        is_noted = "origin" in tidy and tidy["origin"].nunique() == 1 < len(tidy.columns)
        columns = [column for column in tidy if column != "origin" or not is_noted]
        if len(columns) > _MAX_COLUMNS:
            notes.append(f"First {_MAX_COLUMNS} of {len(columns):,} columns; the CSV has them all.")
            columns = columns[:_MAX_COLUMNS]
    shown = tabular.format_columns(tidy.head(latex.PAGE_LINES), columns, headings, formats)
    inches = style.WIDTH_INCHES[width]
    text = latex.latex_table(shown, len(tidy), inches=inches, caption=caption, notes=notes)
    write_text(folder / f"{stem}.tex", text)
    if len(tidy) > _SCREEN_ROWS:
        notes.append(f"First {_SCREEN_ROWS} of {len(tidy):,} rows.")
    display.show_as(table, tabular.as_html(shown, _SCREEN_ROWS, notes))
    preview = [[c.heading, c.is_number, c.cells[:_SCREEN_ROWS]] for c in shown]
    _save_csv("table", tidy, folder, stem, name=name, caption=caption, preview=preview, notes=notes)
    return table


def save_number(
    value: Any, name: str, *, format: tabular.Format | None = None, out: PathLike | None = None
) -> Any:
    r"""Write one value as NAME.tex, to `\input` within a sentence, and as NAME.csv. Returns it.

    Parameters
    ----------
    value
        A number, or a short text.
    name, out
        As in `save_figure`.
    format
        A template such as `"{:.1%}"`, or a function. By default as for a column of `save_table`.

    Examples
    --------
    >>> import trace_lib as tl
    >>> tl.save_number(0.1234, "failed", format="{:.1%}")
    0.1234
    """
    if not pd.api.types.is_scalar(value):
        raise InputError(f"save_number needs one value, not {type(value).__name__}.")
    folder, stem = _folder(out), _file_stem(name)
    text = tabular.format_value(value, format, name)
    write_text(folder / f"{stem}.tex", f"{latex.latex_number(text)}%\n")  # % hides the line's end
    _save_csv("number", pd.DataFrame({name: [value]}), folder, stem, name=name, text=text)
    return value


@contextmanager
def skip_if_missing(name: str) -> Iterator[None]:
    """Turn a `MissingDataError` into a note that the panel `name` was skipped, and why.

    Figures begun inside the block are discarded. Outside a notebook the note is a `TraceWarning`.

    Parameters
    ----------
    name
        What the note calls the panel.

    Examples
    --------
    >>> import trace_lib as tl
    >>> with tl.skip_if_missing("usage"):
    ...     usage = tl.borg.job_usage()
    """
    before = set(plt.get_fignums())
    try:
        yield
    except MissingDataError as error:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
        note = f"Skipped {name}: {error}"
        if display.notebook_shell():
            journal.record("note", text=note)
            display.show_notice(note)
        else:
            warn(note)


@contextmanager
def _laid_out(figure: Figure) -> Iterator[Bbox | None]:
    """Lay the figure out once for all formats. Yields a larger page if it overflows its own."""
    engine, dpi = figure.get_layout_engine(), figure.dpi
    try:
        figure.set_dpi(_DOTS_PER_INCH)
        figure.draw_without_rendering()
        content = figure.get_tightbbox()
        figure.set_dpi(dpi)
        with mpl.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
            figure.set_layout_engine(None)
            page = Bbox.union([figure.bbox_inches, content])
            growth = page.width - figure.get_figwidth(), page.height - figure.get_figheight()
            overflows = max(growth) > _SLACK_INCHES
            yield Bbox.union([page, content.padded(_SLACK_INCHES)]) if overflows else None
    finally:
        figure.set_dpi(dpi)
        if engine:
            figure.set_layout_engine(engine)


def _renumber_clip_paths(svg: Path) -> None:
    """matplotlib names a clip path by a hash of its corners, whose last bits vary between runs."""
    numbers: dict[bytes, int] = {}

    def renumbered(match: re.Match[bytes]) -> bytes:
        return b"%bclip%d" % (match[1], numbers.setdefault(match[2], len(numbers)))

    svg.write_bytes(
        re.sub(rb'(url\(#|<clipPath id=")(p[0-9a-f]{10})', renumbered, svg.read_bytes())
    )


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
            origin=Caveats().add(table).origin(),
            **fields,
        )


def _column_type(column: pd.Series) -> str:
    """What CSV forgets, so that the text "007" and the number 7 stay apart when read back."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.categories
    found = pd.api.types.infer_dtype(column, skipna=True)
    types = {"integer": "int", "floating": "float", "mixed-integer-float": "float"}
    return {**types, "boolean": "bool"}.get(found, "text")
