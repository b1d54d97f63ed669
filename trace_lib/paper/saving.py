"""Saving figures, tables and numbers for a paper. Equal inputs give equal bytes."""

import functools
import hashlib
import html
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trace_lib import display
from trace_lib.errors import InputError, MissingDataError, listed, warn
from trace_lib.files import PathLike, csv_text, write_text
from trace_lib.history.caveats import ORIGINS_OPENED
from trace_lib.paper import captions, journal, latex, tables
from trace_lib.plots import style, words
from trace_lib.plots.drawing import drawing_of, origin_of
from trace_lib.plots.rendering import write_figure

_MOST_ROWS = 40
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(s|min|h|d)\b)")


def save_figure(
    figure: Figure | Axes,
    name: str,
    table: pd.DataFrame,
    *,
    caption: str = "",
    out: PathLike | None = None,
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
        raise InputError(
            f"The figure {name!r} is empty. `plt.show()` closes a figure: save it first."
        )
    result, drawing = _Result(name, table, out), drawing_of(root)
    panels = [
        (ax.get_title() or f"panel {n}", own) for n, (ax, own) in enumerate(drawing.tables, 1)
    ]
    if len({id(own) for _, own in panels}) > 1:
        rows = pd.concat([own.assign(panel=title) for title, own in panels])
        write_text(result.path(".panels.csv"), csv_text(rows))
    elif not (panels and panels[0][1].attrs.get("caveats")):
        panels = [("", result.table)]
    result.origin = result.origin or next(filter(None, (origin_of(own) for _, own in panels)), "")
    drawing.label_origin(root, result.origin)
    write_figure(root, result.path)
    wide, sentences = (
        bool(root.get_figwidth() > 1.05 * style.inches("column")),
        captions.scope(panels),
    )
    text = result.finish("figure", caption, [*sentences, *drawing.notes], drawing.value, wide=wide)
    if display.notebook_shell():
        display.show_figure(
            result.path(".png").read_bytes(), round(130 * root.get_figwidth()), text
        )
        plt.close(root)


def save_table(
    table: pd.DataFrame,
    name: str,
    *,
    caption: str = "",
    columns: Iterable[str] | None = None,
    values: Iterable[str] = (),
    headings: Mapping[str, str] | None = None,
    formats: Mapping[str, tables.Format] | None = None,
    width: str | float = "page",
    out: PathLike | None = None,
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
    tidy, values = result.table, listed(values)
    keys = [*words.varying(tidy, words.COMPARED), *words.keys_of(tidy)]
    others = [n for n in tidy if n != "origin" or tidy[n].nunique() > 1] or list(tidy)
    names = listed(columns) if columns is not None else [*keys, *values] if values else others
    shown = tables.format_columns(tidy.head(_MOST_ROWS), names, headings or {}, formats or {})
    cut = f"First {_MOST_ROWS} of {len(tidy):,} rows" * (len(tidy) > _MOST_ROWS)
    footer = ". ".join(filter(None, [result.origin, cut]))
    write_text(result.path(".tex"), latex.tabular(shown, footer, is_narrow=not wide))
    numbers = [n for n in names if n in tidy and n not in keys and tidy[n].dtype.kind == "f"]
    sentences = captions.scope([("", tidy)])
    if tidy.attrs.get("ci") and any(f"{name}_low" in tidy for name in names):
        sentences.append(f"Brackets hold {100 * tidy.attrs['ci']:g}% intervals.")
    text = result.finish(
        "table", caption, sentences, next(iter(numbers), ""), wide=wide, preview=shown
    )
    if display.notebook_shell():  # as a cell's last line, it shows as the paper will print it
        printed = pd.DataFrame(
            zip(*(c.cells for c in shown), strict=True), columns=[c.heading for c in shown]
        )
        markup = printed.to_html(index=False, max_rows=16) + html.escape(text)
        table = table.copy(deep=False)
        vars(table)["_repr_html_"] = functools.partial(str, display.as_plain_html(markup))
    return table


def save_number(
    value: Any,
    name: str,
    *,
    format: tables.Format | None = None,
    origin: str = "",
    out: PathLike | None = None,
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
    text = tables.format_value(value, format or tables.usual_format(result.table[name]), name)
    mark = latex.escape(result.origin.lower().removesuffix(" data"))
    mark = mark and rf"\textsuperscript{{({mark})}}"
    write_text(
        result.path(".tex"), f"{latex.latex_number(text)}{mark}%\n"
    )  # % hides the line's end
    result.finish("number", "", [], name, text=text)
    return value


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
    before = set(plt.get_fignums())
    try:
        yield
    except MissingDataError as error:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
        journal.record("note", text=(note := f"Skipped {name}: {error}"))
        (display.show_notice if display.notebook_shell() else warn)(note)


class _Result:
    """What figures, tables and numbers share: their files' place, their CSV and their caption."""

    def __init__(
        self, name: str, table: pd.DataFrame, out: PathLike | None, origin: str = ""
    ) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"A result needs a name, as text, not {name!r:.60}.")
        self.name, self.table, self.stem = name, _tidy(table), re.sub(r"^\.|[^\w.,=+ -]", "_", name)
        if self.stem != name or len(name.encode()) > 150:
            self.stem = (
                f"{self.stem:.40}-{hashlib.sha256(name.encode(errors='replace')).hexdigest():.8}"
            )
        self.folder = Path(out or journal.output_folder())
        stated = pd.DataFrame({"origin": [origin] if origin else sorted(ORIGINS_OPENED)})
        self.origin = origin_of(self.table if "origin" in self.table else stated)
        if self.origin == "Synthetic data" and journal.holds_real_data(self.path(".csv")):
            raise InputError(
                f"{self.path('.csv')} comes from your data, and this is synthetic. Give the "
                "notebook its store, or delete that folder first."
            )

    def path(self, extension: str) -> Path:
        return self.folder / f"{self.stem}{extension}"

    def finish(
        self, kind: str, caption: str, sentences: list[str], value: str, **fields: Any
    ) -> str:
        """Write the CSV and the caption, tell the runner or the user, and return the caption."""
        table, sentences = self.table, [self.origin and f"{self.origin}.", *sentences]
        brief = captions.within_limit(sentences) if kind != "number" else []
        if kind != "number":
            text = " ".join(
                [latex.escape(caption), *(latex.escape(_BEFORE_UNIT.sub("\xa0", s)) for s in brief)]
            ).strip()
            write_text(
                self.path(".caption.tex" if kind == "figure" else ".tablecaption.tex"), f"{text}%\n"
            )
        aliases = {
            f"{n}_alias": table[n].map(words.alias) for n in ("user", "program") if n in table
        }
        table = table.assign(
            **{n: own for n, own in aliases.items() if not own.equals(table[n[:-6]])}
        )
        write_text(self.path(".csv"), csv_text(table))
        fields |= {"name": self.name, "stem": self.stem, "rows": len(table), "title": caption}
        fields["caption"] = " ".join([caption, *brief]).strip()
        fields["details"] = [s for s in sentences if s not in brief] + captions.left_out(table)
        fields["attrs"] = {
            key: table.attrs[key] for key in ("by", "ci", "caveats") if key in table.attrs
        }
        fields["attrs"] |= {"value": value} if value else {}
        if journal.OUT_VARIABLE not in os.environ:
            display.say(
                f"Saved {os.path.relpath(self.path('.pdf' if kind == 'figure' else '.tex'))}"
            )
        elif self.folder.resolve() == journal.output_folder().resolve():
            journal.record(kind, types={n: _column_type(own) for n, own in table.items()}, **fields)
        return str(fields["caption"])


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


def _column_type(column: pd.Series) -> str:
    """What CSV forgets, so that the text "007" and the number 7 stay apart when read back."""
    found = pd.api.types.infer_dtype(column.astype(object))
    return "float" if "float" in found else {"integer": "int", "boolean": "bool"}.get(found, "text")
