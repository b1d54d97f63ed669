"""One pass over a file: what it shows beside its rows, and how many bad rows it may have."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import structs
from numpy.typing import NDArray

from trace_lib.errors import InputError
from trace_lib.formats.profile import Facts, Profile

TOLERANCE = 0.01
UNKNOWN_STATE = "have an unknown state"
_NAMED = 3


@dataclass
class Reading:
    """A format completes `profile`, `origin` and `facts` as it reads, and counts what it drops.

    `unit` is what the file's rows are numbered as in messages.
    """

    path: Path
    profile: Profile
    origin: str = "real"
    advice: str = ""
    unit: str = "line"
    facts: Facts = field(default_factory=Facts)
    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    _lines: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    _examples: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))

    def learn(self, **values: Any) -> None:
        """Add to the profile."""
        self.profile = structs.replace(self.profile, **values)

    def drop(self, reason: str, lines: Sequence[int] | NDArray[Any], *examples: str) -> None:
        """Count rows that are left out. `reason` completes "rows that ..."."""
        if len(lines):
            self.dropped[reason] += len(lines)
            self._lines[reason] = [*self._lines[reason], *lines[:_NAMED]][:_NAMED]
            # A damaged row can have someone's name in any field.
            if not self.profile.anonymised and len(self._examples[reason]) < _NAMED:
                self._examples[reason] |= {repr(text[:40]): None for text in examples}

    def check(self) -> None:
        """Refuse a file with an unknown state, or with more bad rows than one or the tolerance."""
        bad = self.dropped.total()
        allowed = max(TOLERANCE * (bad + self.kept), min(self.kept, 1))
        if bad > allowed or UNKNOWN_STATE in self.dropped:
            raise self.refusal(self.faults())

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.path}: {cause}. {self.advice}".strip())

    def faults(self) -> str:
        """The rows left out by reason, with examples and their first lines."""
        reasons = []
        for reason, count in self.dropped.most_common():
            examples = ", ".join(list(self._examples[reason])[:_NAMED])
            lines = ", ".join(map(str, self._lines[reason])) + ", ..." * (count > _NAMED)
            place = f"{self.unit}{'s' * (count > 1)} {lines}"
            reasons.append(f"{count:,} {reason}{examples and ', such as '}{examples} ({place})")
        bad = self.dropped.total()
        return f"{bad:,} of {bad + self.kept:,} rows cannot be used: {'; '.join(reasons)}"
