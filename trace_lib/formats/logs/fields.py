"""A block of a log's text, read one column at a time."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_lib.formats.logs.reading import Reading
from trace_lib.formats.logs.values import amount, seconds

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]

_ABSENT = {"", "unknown", "none", "nan", "nat", "na", "n/a", "#n/a", "null", "\\n", "-"}
# These texts are most of a log, and are read without a call to Python for each.
_PLAIN_NUMBER = r"^[0-9]{1,15}(\.[0-9]+)?$"
_PLAIN_CLOCK = r"^(([0-9]{1,6}-)?[0-9]{1,6}:)?[0-9]{1,6}:[0-9]{2}(\.[0-9]+)?$"
_SECONDS_FROM_THE_RIGHT = np.array([1, 60, 3600, 86400])
_UNREADABLE = -math.inf


def holds(condition: pa.Array) -> Mask:
    """An Arrow condition as a mask, in which null is false."""
    return np.asarray(condition.fill_null(False).to_numpy(zero_copy_only=False))


class Fields:
    """Named columns of text. A row with a value that cannot be read is counted and left out.

    A column that the file lacks reads as missing values.
    """

    def __init__(
        self, columns: Mapping[str, Any], lines: NDArray[np.int64], reading: Reading
    ) -> None:
        self._columns = {
            name: column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
            for name, column in columns.items()
        }
        self._lines, self.reading = lines, reading
        self._rejected = np.zeros(len(lines), bool)

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def replace(self, name: str, text: pa.Array) -> None:
        self._columns[name] = text

    def only(self, wanted: Mask) -> "Fields":
        if wanted.all():
            return self
        columns = {name: column.filter(wanted) for name, column in self._columns.items()}
        return Fields(columns, self._lines[wanted], self.reading)

    def text(self, name: str | None) -> pa.Array:
        """A column without spaces around its values."""
        if name not in self._columns:
            return pa.nulls(len(self._lines), pa.string())
        text = pc.ascii_trim_whitespace(self._columns[name].cast(pa.string()))
        return _without(text, pc.equal(text, ""))

    def numbers(self, name: str | None, parse: Callable[[str], float] = amount) -> Numbers:
        """A column through `parse`, which sees each distinct text once. Missing is NaN."""
        return self._read(name, parse, _plain_numbers if parse is amount else None)

    def seconds(self, name: str | None, unit_s: float = 1) -> Numbers:
        """Lengths of time, as `values.seconds` reads them."""
        return self._read(name, partial(seconds, unit_s=unit_s), _plain_clocks)

    def _read(
        self,
        name: str | None,
        parse: Callable[[str], float],
        shortcut: Callable[[pa.Array], Numbers] | None,
    ) -> Numbers:
        def parsed(text: str) -> float:
            try:
                return math.nan if text.strip().lower() in _ABSENT else parse(text.strip())
            except (ValueError, OverflowError):
                return _UNREADABLE

        if name not in self._columns:
            return np.full(len(self._lines), math.nan)
        # An encoded column stays so, since several amounts can come from one.
        column = self._columns[name] = self._columns[name].dictionary_encode()
        texts = column.dictionary
        values = shortcut(texts) if shortcut else np.full(len(texts), math.nan)
        others = np.isnan(values)
        values[others] = list(map(parsed, texts.filter(others).to_pylist()))
        numbers: Numbers = np.append(values, math.nan)[column.indices.fill_null(-1).to_numpy()]
        if _UNREADABLE in values:
            self.reject(numbers == _UNREADABLE, f"have an unreadable {name}", name)
            numbers[numbers == _UNREADABLE] = math.nan
        return numbers

    def times(
        self, name: str | None, unit_s: float = 1, pattern: str | None = None
    ) -> tuple[Numbers, Numbers]:
        """Unix seconds, earliest and latest: they differ in the hour that a clock change repeats.

        A time is ISO 8601, or follows `pattern`, or is a number of `unit_s`.
        """
        zone = self.reading.timezone or "UTC"
        if pattern is None:
            text = self._columns.get(name or "", pa.nulls(len(self._lines), pa.string()))
            text = _without(text, pc.is_in(text, pa.array(["Unknown", "None"])))
            with suppress(pa.ArrowInvalid):
                return _in_zone(text.cast(pa.timestamp("us")), zone)
            if holds(pc.match_substring_regex(text.drop_null(), r"^[0-9]{1,18}(\.[0-9]+)?$")).all():
                moments = text.cast(pa.float64()).to_numpy(zero_copy_only=False) * unit_s
                return moments, moments
        # There are offsets, other spellings or mistakes, and so each value is read alone.
        local: dict[str, datetime] = {}

        def parse(text: str) -> float:
            if pattern is None and text.replace(".", "", 1).isdigit():
                return amount(str(float(text) * unit_s))
            time = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
            if time.tzinfo is None:
                local[text] = time
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()

        stated = self.numbers(name, parse)
        places = pc.index_in(self.text(name), pa.array(local, pa.string()))
        earliest, latest = _in_zone(pa.array(local.values(), pa.timestamp("us")).take(places), zone)
        is_local = ~np.isnan(earliest)
        return np.where(is_local, earliest, stated), np.where(is_local, latest, stated)

    def attempt_times(
        self, *names: str | None, run: Numbers, unit_s: float = 1, pattern: str | None = None
    ) -> dict[str, Numbers]:
        """The submission, start and end in these columns, read so that they agree with `run`."""
        (submit, _), start, end = (self.times(name, unit_s, pattern) for name in names)
        began = np.where(start[0] < np.fmax(submit, end[0] - run - 60), start[1], start[0])
        ended = np.where(end[0] < np.fmax(submit, began + np.nan_to_num(run) - 60), end[1], end[0])
        return {"submit": submit, "start": began, "end": ended, "run": run}

    def place(self, rows: Mask) -> str:
        """The file and the line of the first of these rows."""
        return f"{self.reading.path.name}, line {self._lines[rows][0]}"

    def reject(self, wrong: Mask, reason: str, name: str | None) -> None:
        """Leave rows out, for a reason that their values in the column `name` show."""
        rows = np.flatnonzero(wrong & ~self._rejected)
        if len(rows):
            examples = self.text(name).take(rows[:3]).drop_null().to_pylist()
            self.reading.drop(reason, self._lines[rows], *examples)
            self._rejected |= wrong

    def frame(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        """The rows that could be read, indexed by line."""
        arrays = {
            name: pd.arrays.ArrowExtensionArray(values) if isinstance(values, pa.Array) else values
            for name, values in columns.items()
        }
        rows = pd.DataFrame(arrays, index=self._lines)
        return rows[~self._rejected] if self._rejected.any() else rows


def _without(text: pa.Array, absent: pa.Array) -> pa.Array:
    return pc.if_else(absent, None, text) if absent.true_count else text


def _plain_numbers(texts: pa.Array) -> Numbers:
    plain = _without(texts, pc.invert(pc.match_substring_regex(texts, _PLAIN_NUMBER)))
    return np.array(plain.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _plain_clocks(texts: pa.Array) -> Numbers:
    plain = holds(pc.match_substring_regex(texts, _PLAIN_CLOCK))
    parts = pc.split_pattern(pc.replace_substring(texts.filter(plain), "-", ":"), ":")
    row = pc.list_parent_indices(parts).to_numpy()
    from_the_right = parts.offsets.to_numpy()[row + 1] - 1 - np.arange(len(row))
    terms = parts.flatten().cast(pa.float64()).to_numpy() * _SECONDS_FROM_THE_RIGHT[from_the_right]
    values = np.full(len(texts), math.nan)
    values[plain] = np.bincount(row, terms)
    return values


def _in_zone(local: pa.Array, zone: str) -> tuple[Numbers, Numbers]:
    if zone == "UTC":
        moments = local.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
        return moments, moments
    earliest, latest = (
        pc.assume_timezone(local, zone, ambiguous=choice, nonexistent="latest")
        .cast(pa.int64())
        .to_numpy(zero_copy_only=False)
        / 1e6
        for choice in ("earliest", "latest")
    )
    return earliest, latest
