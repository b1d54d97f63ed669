"""Text for a paper: the scope that ends a caption, and LaTeX that compiles whatever it holds."""

import re
import unicodedata
from collections import defaultdict

import pandas as pd

from trace_lib.history.caveats import caveats_of
from trace_lib.plots.words import COMPARED, capital

_MOST_WORDS, _MORE = 40, "The gallery gives further limits."
_OF_ENDED = re.compile("(evict|fail|finish|kill|lost|success)_share$")
_ONE_LEFT_OUT = re.compile(r"^where (job|user) (?:!=|<>) (\S+)$")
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
    **{'"': r"\texttt{\char34}", "\N{FIGURE SPACE}": r"\phantom{0}", "\N{NO-BREAK SPACE}": "~"},
    **{"\N{EN DASH}": "--"},
}
# What pdfLaTeX's default fonts print: ASCII, most Latin letters, dashes and quotes.
_PRINTABLE = re.compile("(?![ÐÞðþ÷ĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])[ -~À-ž—\u2018\u2019“”…]")


class Latex(str):
    r"""A caption that is LaTeX, and is not escaped: `tl.Latex(r"Slowdown $s$~\cite{borg}")`."""


def escape(text: str) -> str:
    """Text that LaTeX prints as it reads. A character outside its fonts becomes `<U+4E2D>`."""
    if isinstance(text, Latex):
        return text
    text = unicodedata.normalize("NFC", re.sub(r"\s+", " ", text, flags=re.ASCII).strip(" "))
    return "".join(
        _ESCAPES.get(c) or (c if _PRINTABLE.match(c) else f"$<$U+{ord(c):04X}$>$") for c in text
    )


def scope(panels: list[tuple[str, pd.DataFrame]]) -> list[str]:
    """A sentence for each set of caveats. It names the parts that have them, unless all do."""
    parts, holders, sentences = [], defaultdict(list), defaultdict(list)
    for title, table in panels:
        for row in table.filter(COMPARED).drop_duplicates().to_dict("records") or [{}]:
            parts.append(part := {"panel": title, **row})
            for caveat in caveats_of(table):
                text = _ONE_LEFT_OUT.sub(r"all but \1 \2", caveat.text)
                if all(getattr(caveat, key) in (None, value) for key, value in row.items()):
                    holders[caveat.kind != "where", text].append(part)
    for (_, text), own in sorted(holders.items(), key=lambda item: item[0][0]):
        sentences[_name(own, [part for part in parts if part not in own])].append(text)
    return [capital(f"{name}{', '.join(texts)}.") for name, texts in sentences.items()]


def basis(table: pd.DataFrame, shown: list[str]) -> list[str]:
    """A bar of outcomes holds what has not ended, and their shares do not."""
    is_partial = "not_ended" in table and table["not_ended"].any()
    return ["Shares are of what has ended."] * bool(is_partial and any(map(_OF_ENDED.match, shown)))


def _name(own: list[dict[str, str]], others: list[dict[str, str]]) -> str:
    """The fewest words that tell these parts of a result from the others."""
    for keys in (["panel"], ["selection"], ["cell"], ["panel", *COMPARED]):
        names = [" ".join(str(part[k]) for k in keys if part.get(k)) for part in [*own, *others]]
        if not set(names[: len(own)]) & set(names[len(own) :]):
            break
    return f"{', '.join(dict.fromkeys(names[: len(own)]))}: " if others else ""


def within_limit(sentences: list[str]) -> list[str]:
    """The sentences that fit a caption's 40 words, and a pointer to any others."""
    kept: list[str] = []
    for sentence in sentences:
        kept += [sentence] * (len(" ".join([*kept, sentence, _MORE]).split()) <= _MOST_WORDS)
    return sentences if len(" ".join(sentences).split()) <= _MOST_WORDS else [*kept, _MORE]
