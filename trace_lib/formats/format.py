"""What a format is: a function that recognises its files, and says how to read them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from trace_lib.files import PathLike
from trace_lib.formats.profile import Profile
from trace_lib.formats.reading import Reading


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


@dataclass(frozen=True)
class Source:
    """What one file holds for one table of one cell. The store calls it a shard.

    Attributes
    ----------
    rows
        Gives batches under the store's column names. Absent columns are null, and further ones are
        text. A file that only describes the cluster has no `rows`, and all is in its `profile`.
    name
        A table has one shard of each name.
    form
        A table takes shards of one form, such as JSON or Parquet.
    number, expected
        Its place among the table's shards, and their count, where its name tells.
    timezone
        The zone that the user gave. It comes before the cell's, and that before the profile's.
    settings
        A digest of the other options that change its rows.
    advice
        A sentence that follows a refusal of its rows.
    """

    path: Path
    rows: Callable[[Reading], Iterator[pa.Table]] | None
    profile: Profile
    table: str
    cell: str
    name: str
    form: str
    origin: str = "real"
    number: int | None = None
    expected: int | None = None
    timezone: str | None = None
    settings: str = ""
    advice: str = ""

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
