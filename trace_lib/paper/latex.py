"""Text and tables that pdfLaTeX compiles whatever they hold."""

import re
import textwrap
import unicodedata

from trace_lib.paper.tables import Column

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
    **{"\N{FIGURE SPACE}": r"\phantom{0}", "\N{NO-BREAK SPACE}": "~"},
    **{"Æ": r"\AE{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_MARKS, "`'^~=u.\"rHvc", strict=True))


class Latex(str):
    r"""A caption that is LaTeX, and is not escaped: `tl.Latex(r"Slowdown $s$~\cite{borg}")`."""


def tabular(columns: list[Column], footer: str, *, is_narrow: bool) -> str:
    """A booktabs `tabular`, without a float, so that the paper chooses one. Headings wrap."""
    headings, cells = [], []
    for heading, is_number, texts in columns:
        room = max(6 if is_narrow else 11, *map(len, [*texts, *heading.split()]))
        headings.append(list(map(escape, textwrap.wrap(heading, room))))
        cells.append(list(map(latex_number if is_number else escape, texts)))
    depth = max(map(len, headings), default=0)
    stacked = [[""] * (depth - len(lines)) + lines for lines in headings]
    head, body = (
        [" & ".join(row) + r" \\" for row in zip(*part, strict=True)] for part in (stacked, cells)
    )
    gap = r"@{\hspace{6pt}}" * is_narrow
    alignment = (
        gap.join(
            "r" if is_number and "[" not in "".join(texts) else "l"
            for _, is_number, texts in columns
        )
        or "l"
    )
    notes = [
        rf"\multicolumn{{{len(columns) or 1}}}{{@{{}}l}}{{\footnotesize {escape(footer)}}}"
    ] * bool(footer)
    lines = [rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule", *head, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", *notes, r"\end{tabular}", ""])


def latex_number(text: str) -> str:
    """A formatted number, with a real minus sign and power of ten."""
    if found := re.fullmatch(r"(-?[\d.]+)e([-+]\d+)", text):
        return rf"${found[1]} \times 10^{{{int(found[2])}}}$"
    return escape(re.sub(r"(^[<>]?|[\[ ])-", "\\1\N{MINUS SIGN}", text))


def escape(text: str) -> str:
    """Text that LaTeX prints as it reads. A character outside its fonts becomes `<U+4E2D>`."""
    if isinstance(text, Latex):
        return text
    return "".join(
        map(
            _character,
            unicodedata.normalize("NFC", re.sub(r"\s+", " ", text, flags=re.ASCII).strip(" ")),
        )
    )


def _character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if " " <= character <= "~":
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"$<$U+{ord(character):04X}$>$"
