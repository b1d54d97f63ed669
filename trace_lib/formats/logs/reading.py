"""One pass over a log, and what it found out beside its rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from trace_lib.formats.profile import Shape

_LINES_NAMED = 3


@dataclass
class Reading:
    """Dropped rows and cautions, and what the file says of its cluster.

    Local times are in `timezone`, or else in UTC. If the log is `private`, no value of a damaged
    row is quoted, since it may be someone's name.
    """

    path: Path
    timezone: str
    private: bool
    shapes: tuple[Shape, ...] = ()
    remarks: list[str] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)
    _dropped: Counter[str] = field(default_factory=Counter)
    _lines: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    _examples: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))

    def drop(self, reason: str, lines: Sequence[int] | NDArray[Any], *examples: str) -> None:
        """Count rows that are left out. `reason` completes "rows that ..."."""
        if len(lines):
            self._dropped[reason] += len(lines)
            self._lines[reason] = [*self._lines[reason], *lines[:_LINES_NAMED]][:_LINES_NAMED]
            if not self.private and len(self._examples[reason]) < _LINES_NAMED:
                self._examples[reason] |= {f"{text[:40]!r}": None for text in examples}

    def count(self, caution: str, rows: int) -> None:
        """Count rows that are kept with a caution, in which `{}` stands for their number."""
        if rows:
            self._counts[caution] += int(rows)

    @property
    def dropped(self) -> dict[str, int]:
        """The dropped rows by reason, with examples and the first lines."""
        named = {}
        for reason, count in self._dropped.items():
            examples = ", ".join(list(self._examples[reason])[:_LINES_NAMED])
            lines = ", ".join(map(str, self._lines[reason])) + ", ..." * (count > _LINES_NAMED)
            place = f"{self.path.name}, line{'s' * (count > 1)} {lines}"
            named[f"{reason}{', such as ' * bool(examples)}{examples} ({place})"] = count
        return named

    @property
    def cautions(self) -> list[str]:
        counted = [text.replace("{}", f"{count:,}") for text, count in self._counts.items()]
        return [*counted, *self.remarks]
