"""What a format is: a function that recognises its files, and says how to read them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec import structs
from numpy.typing import NDArray

from trace_lib.errors import InputError
from trace_lib.files import PathLike
from trace_lib.formats.schema import TOLERANCE, Facts, Profile

UNKNOWN_STATE = "have an unknown state"
# The `form` of rows that come from no file.
IN_MEMORY = "memory"
_NAMED = 3


@dataclass
class Reading:
    """A format completes `profile`, `origin` and `facts` as it reads, and counts what it drops.

    `unit` is what the file's rows are numbered as in messages. Where `has_semicolons` between its
    fields, a point may separate thousands.
    """

    path: Path
    profile: Profile = field(default_factory=lambda: Profile(name=""))
    origin: str = "real"
    advice: str = ""
    unit: str = "line"
    has_semicolons: bool = False
    facts: Facts = field(default_factory=Facts)
    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    _first_faults: dict[str, str] = field(default_factory=dict)

    def learn(self, **values: Any) -> None:
        """Add to the profile."""
        self.profile = structs.replace(self.profile, **values)

    def drop(self, reason: str, lines: Sequence[int] | NDArray[Any], *examples: str) -> None:
        """Count rows that are left out. `reason` completes "rows that ..."."""
        if len(lines):
            self.dropped[reason] += len(lines)
            # A damaged row can have someone's name in any field.
            shown = {repr(text[:40]): None for text in examples if not self.profile.anonymised}
            such_as = f", such as {', '.join(shown)}" if shown else ""
            place = f"{self.unit}{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:_NAMED]))}"
            self._first_faults.setdefault(reason, f"{such_as} ({place})")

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
        reasons = (f"{n:,} {why}{self._first_faults[why]}" for why, n in self.dropped.most_common())
        bad = self.dropped.total()
        return f"{bad:,} of {bad + self.kept:,} rows cannot be used: {'; '.join(reasons)}"


@dataclass(frozen=True)
class Options:
    """What the user said about the files. `format_is_named` makes a format insist on a file."""

    cell: str | None = None
    format_is_named: bool = False
    columns: str | Sequence[str] | None = None
    timezone: str | None = None
    anonymise: bool = False
    capacity: PathLike | Mapping[str, float] | None = None
    tiers: str | Mapping[str, int] | None = None

    @property
    def column_names(self) -> list[str]:
        text = self.columns if isinstance(self.columns, str) else ",".join(self.columns or [])
        return [name.strip() for name in re.split("[,|]", text)] if text else []


@dataclass(frozen=True)
class Source:
    """What one file holds for one table of one cell. The store calls it a shard.

    `rows` gives batches under the store's column names. Absent columns are null, and further ones
    are the profile's `attributes`. A file that only describes the cluster has no `rows`.
    """

    path: Path
    rows: Callable[[Reading], Iterable[pa.Table]] | None
    profile: Profile
    table: str
    cell: str
    name: str  # a table has one shard of each name
    form: str  # and takes shards of one form, such as JSON or Parquet
    origin: str = "real"
    number: int | None = None  # its place among the table's shards, where its name tells
    expected: int | None = None  # and their count
    timezone: str | None = None  # the user's comes before the cell's, and that before the profile's
    settings: str = ""  # a digest of the other options that change its rows
    advice: str = ""  # a sentence that follows a refusal of its rows

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def stamp(self) -> str:
        """Text that changes whenever the file does, and is quicker to get than a digest."""
        if not self.path.exists():
            return "missing"
        status = self.path.stat()
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"

    def on_disk(self) -> AbstractContextManager[Path]:
        """The file is at `path` within this block. A remote source downloads it first."""
        return nullcontext(self.path)


# Gives what a file holds, or nothing if the file is of another format.
Format = Callable[[Path, Options], list[Source]]
