"""A figure's caveats: in brief on its face, and in full sentences for its caption.

A figure is pasted into a paper without the warnings that came with its table, so it must say for
itself what data it rests on. Some caveats come from the table's `attrs`, and others from the marks.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import pandas as pd
from matplotlib.figure import Figure

from trace_lib.plots.words import capital, in_series, short_count, shortened

_LONGEST_SELECTION = 150
_MOST_JOBS_NAMED = 5
_MOST_PLACES_NAMED = 3


@dataclass
class Caveats:
    """What the tables and the marks of one figure have given it to say."""

    origins: set[str] = field(default_factory=set)
    cells: dict[str, list[str]] = field(default_factory=dict)
    left_out: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    selections: dict[str, None] = field(default_factory=dict)
    compat: bool = False
    # Words for what a table counts as left out, but the figure draws.
    drawn: set[str] = field(default_factory=set)
    # The words on the face, and their sentences for the caption.
    marks: dict[str, dict[str, None]] = field(default_factory=dict)
    # For each job that is most of a mark: of what, and at which places.
    jobs: dict[str, dict[str, list[str]]] = field(default_factory=dict)

    def add(self, table: pd.DataFrame) -> "Caveats":
        """Take in what the table's `origin` column and `attrs` say."""
        self.origins |= set(table["origin"].dropna()) if "origin" in table else set()
        notes, left_out = table.attrs.get("notes", {}), table.attrs.get("left_out", {})
        for cell in table["cell"].unique() if "cell" in table else notes | left_out:
            self.cells[cell] = [*dict.fromkeys([*self.cells.get(cell, []), *notes.get(cell, [])])]
            for what, count in left_out.get(cell, {}).items():
                if count:
                    self.left_out[what][cell] = count
        if table.attrs.get("where"):
            self.selections[" ".join(table.attrs["where"].split())] = None
        self.compat |= bool(table.attrs.get("compat"))
        return self

    def origin(self) -> str:
        """What a reader must be told of where the data comes from, or "" if it is all real."""
        unreal = " and ".join(sorted(self.origins - {"real"}))
        if not unreal:
            return ""
        return f"Includes {unreal} data" if "real" in self.origins else f"{capital(unreal)} data"

    def coverage(self) -> list[str]:
        """What each cell lacks. Cells that lack the same are named together."""
        alike = defaultdict(list)
        for cell, phrases in self.cells.items():
            if phrases:
                alike[", ".join(phrases)].append(str(cell))
        return [
            capital(text) if len(cells) == len(self.cells) else f"In {', '.join(cells)}: {text}"
            for text, cells in alike.items()
        ]

    def set_aside(self) -> dict[str, int]:
        shown = [what for what in self.left_out if any(words in what for words in self.drawn)]
        return {what: sum(n.values()) for what, n in self.left_out.items() if what not in shown}

    def face(self) -> list[str]:
        """Phrases for the strip at the figure's foot."""
        totals = [f"{short_count(n)} {what}" for what, n in self.set_aside().items()]
        named = f" ({', '.join(self.jobs)})" if len(self.jobs) <= 2 and all(self.jobs) else ""
        phrases = [
            self.origin(),
            *self.coverage(),
            *[f"Only {shortened(where, _LONGEST_SELECTION)}" for where in self.selections],
            "The thesis's rules (compat)" if self.compat else "",
            f"Left out: {', '.join(totals)}" if totals else "",
            *self.marks,
            f"* Mostly one job{named}" if self.jobs else "",
        ]
        return [phrase for phrase in phrases if phrase]

    def caption(self) -> list[str]:
        """Sentences for a caption. They do not repeat the `origin`."""
        sentences = [f"{phrase}." for phrase in self.coverage()]
        sentences += [f"The selection is {where}." for where in self.selections]
        if self.compat:
            sentences.append(
                "Histories follow the thesis's rules (compat), not the corrected ones."
            )
        if totals := [f"{n:,} {what}" for what, n in self.set_aside().items()]:
            sentences.append(f"Left out are {in_series(totals)}.")
        for face, captions in self.marks.items():
            sentences += [caption or f"{face}." for caption in captions]
        return [*sentences, *self._job_sentences()]

    def _job_sentences(self) -> list[str]:
        if not self.jobs:
            return []
        sentences = ["A star marks what is mostly one job."]
        named = [job for job in self.jobs if job]
        jobs = sorted(named, key=lambda job: -sum(map(len, self.jobs[job].values())))
        each = _MOST_PLACES_NAMED if len(jobs) <= 2 else 1
        for job in jobs[:_MOST_JOBS_NAMED]:
            parts = [f"the {of}{_at(places, each)}" for of, places in self.jobs[job].items()]
            sentences.append(f"Job {job} makes most of {', and of '.join(parts)}.")
        if len(jobs) > _MOST_JOBS_NAMED:
            sentences.append("The figure's table names the other jobs.")
        return sentences


_OF_FIGURE: WeakKeyDictionary[Figure, Caveats] = WeakKeyDictionary()


def caveats_of(figure: Figure) -> Caveats:
    """The caveats that all of a figure's plots share."""
    return _OF_FIGURE.setdefault(figure, Caveats())


def figure_notes(figure: Figure, table: pd.DataFrame) -> list[str]:
    """Sentences for a figure's caption: the table's caveats, what marks mean, and starred jobs."""
    return caveats_of(figure).add(table).caption()


def _at(places: list[str], most: int) -> str:
    shown = list(dict.fromkeys(places))
    if (more := len(shown) - most) > 1:
        shown[most:] = [f"{more} other marks"]
    return f" for {in_series(shown)}"
