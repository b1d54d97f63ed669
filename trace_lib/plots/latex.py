"""A table as a booktabs `tabular` that pdfLaTeX compiles whatever text it holds."""

import math
import unicodedata
from numbers import Integral, Real
from typing import Any

import pandas as pd

from trace_lib.plots.style import origin_note

# Past these a table fits no page, and TeX runs out of memory or of dimensions.
MAX_ROWS = 200
MAX_COLUMNS = 25
MAX_CELL_CHARACTERS = 60

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho \
varsigma sigma tau upsilon phi chi psi omega"
_MATH = {
    **{chr(0x3B1 + i): rf"\{name}" for i, name in enumerate(_GREEK.split()) if name != "o"},
    **{"\N{MICRO SIGN}": r"\mu", "Δ": r"\Delta", "Σ": r"\Sigma", "Ω": r"\Omega"},
    **{"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "±": r"\pm", "∞": r"\infty"},
    **{"\N{MULTIPLICATION SIGN}": r"\times", "\N{MINUS SIGN}": "-", "·": r"\cdot", "→": r"\to"},
    **{"²": "^2", "³": "^3", "°": r"^\circ", "<": "<", ">": ">", "|": "|"},
}
_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # Braces keep these from forming a ligature, or an argument of the line break before them.
    **{character: f"{{{character}}}" for character in "[]*-`'"},
    **{character: f"${symbol}$" for character, symbol in _MATH.items()},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{'"': r"\texttt{\char34}", "\N{EN DASH}": "--", "—": "---", "…": r"\dots{}"},
    **{"\N{LEFT SINGLE QUOTATION MARK}": "`", "\N{RIGHT SINGLE QUOTATION MARK}": "'"},
    **{"“": "``", "”": "''", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}"},
    **{"Æ": r"\AE{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def latex_table(table: pd.DataFrame, caption: str = "") -> str:
    """The `tabular` alone, so that the paper chooses the float. The caption is a comment."""
    notes = [origin_note(table)]
    if "origin" in table and len(table.columns) > 1 and table["origin"].nunique() == 1:
        table = table.drop(columns="origin")
    shown = table.iloc[:MAX_ROWS, :MAX_COLUMNS]
    for what, part, whole in zip(("rows", "columns"), shown.shape, table.shape, strict=True):
        if part < whole:
            notes.append(f"First {part} of {whole:,} {what}; the CSV has them all")
    columns = [column for _, column in shown.items()]
    alignment = "".join("r" if column.dtype.kind in "iuf" else "l" for column in columns) or "l"
    rows = zip(*map(_cells, columns), strict=True)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *([f"% \\caption{{{escape(caption[:2000])}}}"] if caption else []),
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(_text(str(name).replace("_", " ")) for name in shown.columns) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        *(
            rf"\multicolumn{{{len(alignment)}}}{{l}}{{\footnotesize {escape(note)}.}} \\"
            for note in notes
            if note
        ),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def escape(text: str) -> str:
    """Text that LaTeX prints as it reads. A character outside its fonts becomes `<U+4E2D>`."""
    return "".join(map(_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if " " <= character <= "~":
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"$<$U+{ord(character):04X}$>$"


def _text(text: str) -> str:
    room = MAX_CELL_CHARACTERS
    for position, character in enumerate(text):
        room -= 8 if "U+" in _character(character) else 1
        if room < 0:
            return escape(text[:position] + "…")
    return escape(text)


def _cells(column: pd.Series) -> list[str]:
    is_id = str(column.name).lower().split("_")[-1] in ("id", "seed")
    whole = column.dtype.kind == "f" and all(
        float(value).is_integer() and abs(value) < 1e15 for value in column.dropna()
    )
    return [_cell(value, whole=whole, is_id=is_id) for value in column.astype(object)]


def _cell(value: Any, *, whole: bool, is_id: bool) -> str:
    if pd.isna(value) is True:
        return "--"
    if isinstance(value, bool) or not isinstance(value, Real):
        return _text(str(value))
    sign, size = "$-$" if value < 0 else "", abs(value)
    if whole or isinstance(value, Integral):
        count = int(size)  # type: ignore[call-overload]
        return sign + (f"{count}" if is_id or count < 10_000 else f"{count:,}")
    return sign + _four_digits(float(size))


def _four_digits(size: float) -> str:
    if math.isinf(size):
        return r"$\infty$"
    if size == 0:
        return "0"
    if not 1e-4 <= size < 1e12:
        mantissa, exponent = f"{size:.3e}".split("e")
        return rf"${mantissa} \times 10^{{{int(exponent)}}}$"
    if size >= 999.95:
        return f"{size:,.0f}" if size >= 9999.5 else f"{size:.0f}"
    return f"{size:#.4g}"
