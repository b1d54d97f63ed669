"""Saving figures, tables and numbers for a paper. Equal inputs give equal bytes."""

import functools
import hashlib
import html
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trace_lib import display
from trace_lib.errors import InputError, check_choice, listed
from trace_lib.files import PathLike, csv_text, output_file
from trace_lib.history.caveats import ORIGINS_OPENED
from trace_lib.paper import tables, text
from trace_lib.paper.tables import Format
from trace_lib.plots import style, words
from trace_lib.plots.drawing import drawing_of, origin_of, render
from trace_lib.workbench import in_notebook

Folder = PathLike | None
_MOST_ROWS = 40
_ENDS = ["outcome", "termination"]  # these label a row, though nobody grouped by them
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(s|min|h|d)\b)")


def save_figure(
    figure: Figure | Axes, name: str, table: pd.DataFrame, *, caption: str = "", out: Folder = None
) -> None:
    """Write NAME.pdf, .svg and .png, the table as NAME.csv, and the caption as NAME.caption.tex.

    Parameters
    ----------
    figure, name, table
        A Figure, an Axes or a seaborn grid, its files' name, and the numbers behind it.
    caption
        Text, or `tl.Latex`. At most 40 words on the result's scope and marks follow it.
    out
        The folder. By default the notebook's own in `figures`.

    Examples
    --------
    >>> import pandas as pd, trace_lib as tl
    >>> waits = pd.DataFrame({"load": [0.5, 0.9], "wait_s": [2.0, 31.0]})
    >>> tl.save_figure(waits.plot(x="load"), "waits", waits, caption="Wait by load.")
    """
    root = getattr(getattr(figure, "figure", None), "figure", None)  # through any subfigure
    if not isinstance(root, Figure):
        raise InputError(f"save_figure needs a Figure or an Axes, not {type(figure).__name__}.")
    if not any(ax.has_data() or ax.texts or ax.tables for ax in root.axes):
        raise InputError(f"Figure {name!r} is empty. `plt.show()` closes a figure: save it first.")
    result, drawing = _Result(name, table, out), drawing_of(root)
    panels = [
        (ax.get_title() or f"panel {n}", own) for n, (ax, own) in enumerate(drawing.tables, 1)
    ]
    if len({id(own) for _, own in panels}) > 1:
        result.files[".panels.csv"] = csv_text(pd.concat(own.assign(panel=n) for n, own in panels))
    elif not (panels and panels[0][1].attrs.get("caveats")):
        panels = [("", result.table)]
    result.origin = result.origin or max(origin_of(own) for _, own in panels)
    drawing.label_origin(root, result.origin)
    result.files |= render(root)
    sentences = [*text.scope(panels), *text.basis(result.table, [drawing.value]), *drawing.notes]
    shown = result.add_caption(".caption.tex", caption, sentences)
    is_wide = bool(root.get_figwidth() > 1.05 * style.inches("column"))
    result.save("figure", drawing.value, wide=is_wide)
    if display.notebook_shell():
        display.show_figure(result.files[".png"], round(130 * root.get_figwidth()), shown)
        plt.close(root)


def save_table(
    table: pd.DataFrame,
    name: str,
    *,
    caption: str = "",
    columns: Iterable[str] | None = None,
    values: Iterable[str] = (),
    headings: Mapping[str, str] | None = None,
    formats: Mapping[str, Format] | None = None,
    width: str | float = "page",
    out: Folder = None,
) -> pd.DataFrame:
    """Write NAME.csv whole, 40 rows as a `tabular` in NAME.tex, and NAME.tablecaption.tex.

    Parameters
    ----------
    table, name, caption, out
        As in `save_figure`. An index with labels becomes columns.
    columns, values
        The columns to print, or those to print after the grouping. A name may hold a `*`.
    headings, formats
        Headings by column, and templates such as `"{:.2f}"` or functions.
    width
        A "column" gets narrower headings and gaps than a "page".

    Examples
    --------
    >>> import pandas as pd, trace_lib as tl
    >>> _ = tl.save_table(pd.DataFrame({"load": [0.5]}), "loads", formats={"load": "{:.0%}"})
    """
    result, wide = _Result(name, table, out), bool(style.inches(width) > style.inches("column"))
    tidy, headings, formats = result.table, headings or {}, formats or {}
    keys = [*words.varying(tidy, words.COMPARED), *words.keys_of(tidy), *tidy.filter(_ENDS)]
    others = [n for n in tidy if n != "origin" or tidy[n].nunique() > 1] or list(tidy)
    if columns is None:
        columns = [*keys, *values] if (values := listed(values)) else others
    for own in [*(columns := listed(columns)), *headings, *formats]:
        check_choice("column", own, [own] if "*" in own else tidy.columns)
    names = tables.chosen_columns(tidy, columns)
    shown = [
        tables.format_column(tidy.head(_MOST_ROWS), n, formats, headings.get(n)) for n in names
    ]
    cut = f"First {_MOST_ROWS} of {len(tidy):,} rows" * (len(tidy) > _MOST_ROWS)
    mark = "" if result.origin.lower().endswith("simulated data") else result.origin
    footer = ". ".join(filter(None, [mark, cut]))
    result.files[".tex"] = tables.tabular(shown, footer, is_narrow=not wide)
    sentences = [*text.scope([("", tidy)]), *text.basis(tidy, names)]
    if tidy.attrs.get("ci") and any(f"{name}_low" in tidy for name in names):
        sentences.append(f"Brackets hold {100 * tidy.attrs['ci']:g}% intervals.")
    caption = result.add_caption(".tablecaption.tex", caption, sentences)
    numbers = (n for n in names if n not in keys and tidy[n].dtype.kind == "f")
    result.save("table", next(numbers, ""), wide=wide, preview=shown)
    if display.notebook_shell():  # as a cell's last line, it shows as the paper will print it
        printed = pd.DataFrame([cells for *_, cells in shown], [heading for heading, *_ in shown]).T
        markup = printed.to_html(index=False, max_rows=16) + html.escape(caption)
        table = table.copy(deep=False)
        vars(table)["_repr_html_"] = functools.partial(display.as_plain_html, markup)
    return table


def save_number(
    value: Any, name: str, *, format: Format | None = None, origin: str = "", out: Folder = None
) -> Any:
    """Write one value as NAME.tex, for a sentence, and as NAME.csv. Returns it.

    Parameters
    ----------
    value, name, format, out
        A number or a short text, and the rest as for a column of `save_table`.
    origin
        "real", or a word that marks the number. That is "synthetic" once such data was used.

    Examples
    --------
    >>> import trace_lib as tl
    >>> tl.save_number(0.1234, "failed", format="{:.1%}")
    0.1234
    """
    if not pd.api.types.is_scalar(value):
        raise InputError(f"save_number needs one value, not {type(value).__name__}.")
    result = _Result(name, pd.DataFrame({name: [value]}), out, origin)
    shown = tables.format_value(value, format or tables.usual_format(result.table[name]), name)
    mark = text.escape(result.origin.lower().removesuffix(" data"))
    mark = mark and rf"\textsuperscript{{({mark})}}"
    result.files[".tex"] = f"{tables.latex_number(shown)}{mark}%\n"  # % hides the line's end
    result.save("number", name, text=shown)
    return value


class _Result:
    """What figures, tables and numbers share: their files' name, their CSV and their caption."""

    def __init__(self, name: str, table: pd.DataFrame, out: Folder, origin: str = "") -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"A result needs a name, as text, not {name!r:.60}.")
        stem = re.sub(r"^\.|[^\w.,=+ -]", "_", name)
        if stem != name or len(name.encode()) > 150:
            stem = f"{stem:.40}-{hashlib.sha256(name.encode(errors='replace')).hexdigest():.8}"
        self.table, self.path = _tidy(table), Path(out or in_notebook.output_folder(), stem)
        stated = pd.DataFrame({"origin": [origin] if origin else sorted(ORIGINS_OPENED)})
        self.origin = origin_of(self.table if "origin" in self.table else stated)
        self.entry: dict[str, Any] = {"name": name, "stem": stem}  # for the runner's journal
        self.files: dict[str, Any] = {}  # text or bytes, by extension

    def add_caption(self, extension: str, title: str, sentences: list[str]) -> str:
        sentences = [f"{self.origin}.", *sentences] if self.origin else sentences
        brief = text.within_limit(sentences)
        parts = [title, *(_BEFORE_UNIT.sub("\N{NO-BREAK SPACE}", sentence) for sentence in brief)]
        self.files[extension] = " ".join(map(text.escape, parts)).strip() + "%\n"
        details = [sentence for sentence in sentences if sentence not in brief]
        self.entry |= {
            "title": title,
            "caption": " ".join([title, *brief]).strip(),
            "details": details,
        }
        return str(self.entry["caption"])

    def save(self, kind: str, value: str, **fields: Any) -> None:
        """Write the files, and tell the runner or the user. `value` is the column to sweep."""
        is_synthetic = "synthetic" in self.origin.lower()
        by_hand = in_notebook.OUT_VARIABLE not in os.environ  # a runner makes its own check
        if is_synthetic and by_hand and in_notebook.holds_real_data(self.path):
            raise InputError(
                f"{self.path}.csv comes from your data, and this is synthetic. Give the notebook "
                "its data, or delete that folder first."
            )
        table = self.table.copy(deep=False)
        for name in table.columns.intersection(["user", "program"]):
            if not (aliases := table[name].map(words.alias)).equals(table[name]):
                table[f"{name}_alias"] = aliases
        for extension, content in (self.files | {".csv": csv_text(table)}).items():
            with output_file(f"{self.path}{extension}") as file:
                file.write(content.encode() if isinstance(content, str) else content)
        if by_hand:
            extension = ".pdf" if kind == "figure" else ".tex"
            display.say(f"Saved {os.path.relpath(self.path)}{extension}")
        elif self.path.parent.resolve() == in_notebook.output_folder().resolve():
            fields |= self.entry
            in_notebook.record_result(kind, table, value, synthetic=is_synthetic, **fields)


def _tidy(table: pd.DataFrame) -> pd.DataFrame:
    """One header row of distinct names, with any meaningful index as columns."""
    if isinstance(table, pd.Series):
        table = table.to_frame("value" if table.name is None else table.name)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The table must be a pandas DataFrame, not {type(table).__name__}.")
    names = [" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in table]
    if len(set(names)) < len(names):
        raise InputError(f"The table's columns need distinct names: {', '.join(names)}.")
    tidy = table.set_axis(names, axis="columns")
    is_count = table.index.names == [None] and table.index.dtype.kind in "iu"
    levels = [i for i, level in enumerate(table.index.names) if level not in names]
    return tidy.reset_index(levels) if levels and not is_count else tidy
