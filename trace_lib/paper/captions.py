"""What a caption says after its author's words: the scope of the result, in at most 40 words."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from trace_lib.history.caveats import caveats_of
from trace_lib.plots.words import COMPARED, capital

_MOST_WORDS = 40
_MORE = "The gallery gives further limits."


def scope(panels: list[tuple[str, pd.DataFrame]]) -> list[str]:
    """A sentence for each set of caveats. It names the parts that have them, unless all do."""
    parts = [
        (table, {"panel": title, **row})
        for title, table in panels
        for row in table.filter(COMPARED).drop_duplicates().to_dict("records") or [{}]
    ]
    holders, sentences = defaultdict(list), defaultdict(list)
    for table, part in parts:
        for caveat in caveats_of(table):
            if all(
                getattr(caveat, key) in (None, part.get(key, getattr(caveat, key)))
                for key in COMPARED
            ):
                holders[caveat.kind != "where", caveat.text].append(part)
    for (_, text), own in sorted(holders.items(), key=lambda item: item[0][0]):
        sentences[_name(own, [part for _, part in parts if part not in own])].append(text)
    return [capital(f"{name}{', '.join(texts)}.") for name, texts in sentences.items()]


def within_limit(sentences: Iterable[str]) -> list[str]:
    """The sentences that fit a caption, and a pointer to the others."""
    kept, sentences = list[str](), list(filter(None, sentences))
    if len(" ".join(sentences).split()) <= _MOST_WORDS:
        return sentences
    for sentence in sentences:
        kept += [sentence] * (len(" ".join([*kept, sentence, _MORE]).split()) <= _MOST_WORDS)
    return [*kept, _MORE]


def left_out(table: pd.DataFrame) -> list[str]:
    counts = table.attrs.get("left_out", {}).items()
    texts = {cell: [f"{n:,} {what}" for what, n in own.items() if n] for cell, own in counts}
    return [f"Set aside in {cell}: {', '.join(own)}." for cell, own in texts.items() if own]


def _name(own: list[dict[str, str]], others: list[dict[str, str]]) -> str:
    """The fewest words that tell these parts of a result from the others."""
    for keys in (["panel"], ["selection"], ["cell"], ["panel", *COMPARED]):
        names = [" ".join(str(part[k]) for k in keys if part.get(k)) for part in [*own, *others]]
        if not set(names[: len(own)]) & set(names[len(own) :]):
            break
    return f"{', '.join(dict.fromkeys(names[: len(own)]))}: " if others else ""
