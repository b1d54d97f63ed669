"""The one converter of values: a batch's columns as written, read one column at a time."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trace_lib.errors import InputError
from trace_lib.formats.format import UNKNOWN_STATE, Reading
from trace_lib.formats.schema import AFTER_WINDOW

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]

LARGEST_AMOUNT = 1e15
_ABSENT = {"", "-", "\\n", "unknown", "none", "null", "nan", "-nan", "nat"}
_ABSENT |= {"na", "n/a", "#n/a", "<na>"}
_NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[+-]?\d{1,3})?", re.ASCII)


def amount(text: str) -> float:
    """A number that is not negative. Like every parser, it raises `ValueError` for other text."""
    value = float(text)
    if not 0 <= value <= LARGEST_AMOUNT:
        raise ValueError(text)
    return value


def signed(text: str) -> float:
    return -amount(text[1:]) if text.startswith("-") else amount(text)


def holds(condition: pa.Array) -> Mask:
    """An Arrow condition as a mask, in which null is false."""
    return np.asarray(condition.fill_null(False).to_numpy(zero_copy_only=False))


def first_known(*choices: Numbers) -> Numbers:
    return reduce(lambda first, other: np.where(np.isnan(first), other, first), choices)


def without(values: pa.Array, absent: pa.Array) -> pa.Array:
    return pc.if_else(absent, None, values) if absent.true_count else values


@lru_cache(maxsize=2**12)
def simplified(name: str) -> str:
    """A field's name without case or punctuation: `Job ID` is `jobid`."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


class Fields(dict[str | None, pa.Array]):
    """Named columns. A row with a value that cannot be read is counted and left out.

    A column that the file lacks reads as missing values, as does NaN. `lines` numbers the rows for
    messages.
    """

    def __init__(self, columns: Mapping[Any, Any], lines: Indices, reading: Reading) -> None:
        super().__init__({name: _as_array(column) for name, column in columns.items()})
        self.lines, self.reading = lines, reading
        self.rejected = np.zeros(len(lines), bool)

    def __missing__(self, name: str | None) -> pa.Array:
        return pa.nulls(len(self.lines), "string")

    def with_columns(self, columns: Mapping[Any, Any]) -> "Fields":
        """The same rows, with these columns in place of their own."""
        other = Fields(columns, self.lines, self.reading)
        other.rejected = self.rejected
        return other

    def only(self, wanted: Mask) -> "Fields":
        return self if wanted.all() else self.take(np.flatnonzero(wanted))

    def take(self, rows: Indices) -> "Fields":
        some = Fields(
            {name: self[name].take(rows) for name in self}, self.lines[rows], self.reading
        )
        some.rejected = self.rejected[rows]
        return some

    def text(self, name: str | None) -> pa.Array:
        """A column without spaces around its values."""
        text = pc.ascii_trim_whitespace(self._flat(name).cast(pa.string()))
        return without(text, pc.equal(text, ""))

    def floats(self, name: str) -> Numbers:
        """A column that has been read already, as an array in which NaN is missing."""
        return np.asarray(self[name].cast(pa.float64()).to_numpy(zero_copy_only=False))

    def convert(
        self,
        name: str | None,
        kind: pa.DataType,
        parse: Callable[[str], Any],
        quickly: Callable[[pa.Array], pa.Array] | None = None,
    ) -> pa.Array:
        """A column through `quickly` or, where that fails, through `parse` once for each value."""
        column = self._flat(name)
        if column.null_count == len(column):
            return pa.nulls(len(column), kind)
        if quickly:
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return quickly(column)
        encoded = column.dictionary_encode()
        values, unreadable = [], np.zeros(len(encoded.dictionary), bool)
        for place, value in enumerate(encoded.dictionary.to_pylist()):
            text = str(value).strip()
            try:
                values.append(None if text.lower() in _ABSENT else parse(text))
            except InputError as cause:
                where = self.place(holds(pc.equal(encoded.indices, place)))
                raise InputError(f"{where}: {name} {text[:60]!r} {cause}") from None
            except (ValueError, OverflowError):
                values.append(None)
                unreadable[place] = True
        if unreadable.any():
            wrong = holds(pa.array(unreadable).take(encoded.indices))
            self.reject(wrong, UNKNOWN_STATE if name == "event" else "", name)
        return pa.array(values, kind).take(encoded.indices)

    def numbers(
        self,
        name: str | None,
        parse: Callable[[str], float] = amount,
        quickly: Callable[[pa.Array], pa.Array] | None = None,
    ) -> Numbers:
        """A column through `parse`, as an array in which NaN is missing."""
        if self.reading.has_semicolons:
            self._refuse_thousands(name)
        numbers = self.convert(name, pa.float64(), parse, amounts if parse is amount else quickly)
        return np.array(numbers.to_numpy(zero_copy_only=False))

    def integers(
        self, name: str, lowest: int = 0, highest: int = AFTER_WINDOW, words: Sequence[str] = ()
    ) -> pa.Array:
        """Exact whole numbers within a range. `words` stand for 0, 1, 2 and so on."""

        def parse(text: str) -> int:
            text = text.lower()
            if text in words:
                return words.index(text)
            if not _NUMBER.fullmatch(text):
                raise ValueError(text)
            number = Decimal(text)
            if name.endswith("time") and any(abs(number - end) <= 2048 for end in (2**63, 2**64)):
                return AFTER_WINDOW
            if "e" in text and not pa.types.is_floating(self[name].type):
                raise InputError(
                    "was rounded, as spreadsheets do, and its digits cannot be recovered. "
                    "Use the original file."
                )
            if not lowest <= number <= highest or number % 1:
                raise ValueError(text)
            return int(number)

        def quickly(column: pa.Array) -> pa.Array:
            return _within(column.cast(pa.int64()), lowest, highest)

        return self.convert(name, pa.int64(), parse, quickly)

    def matches(self, name: str | None, pattern: str) -> Mask:
        return holds(pc.match_substring_regex(self.text(name), pattern))

    def _refuse_thousands(self, name: str | None) -> None:
        grouped = self.matches(name, r"^[1-9]\d{0,2}(\.\d{3})+$")
        if grouped.any() and not (self.matches(name, r"\.") & ~grouped).any():
            raise InputError(
                f"{self.place(grouped)}: {name} {self[name].filter(grouped)[0].as_py()!r} is "
                "ambiguous: its point may separate thousands or decimals. Save the file "
                "without separators of thousands, and with commas between the fields."
            )

    def place(self, rows: Mask) -> str:
        """The file and the line of the first of these rows."""
        return f"{self.reading.path}, {self.reading.unit} {self.lines[rows][0]}"

    def reject(self, wrong: Mask, reason: str = "", name: str | None = None) -> None:
        """Leave rows out for a reason, or else as unreadable, which their values of `name` show."""
        rows = np.flatnonzero(wrong & ~self.rejected)
        if len(rows):
            examples = self[name].take(rows[:3]).drop_null().to_pylist()
            reason = reason or f"have an unreadable {name}"
            self.reading.drop(reason, self.lines[rows], *map(str, examples))
            self.rejected |= wrong

    def table(self) -> pa.Table:
        """The rows that could be read."""
        rows = pa.table(self)
        return rows.filter(~self.rejected) if self.rejected.any() else rows

    def _flat(self, name: str | None) -> pa.Array:
        column = self[name]
        if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
            raise self.reading.refusal(f"{name} holds values of the type {column.type}")
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _as_array(column: Any) -> pa.Array:
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        column = pa.array(column, from_pandas=True)
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def amounts(column: pa.Array, lowest: float = 0) -> pa.Array:
    """`amount` for a whole column at once. It raises `ArrowInvalid` if any value is not plain."""
    values = column.cast(pa.float64())
    return _within(without(values, pc.is_nan(values)), lowest, LARGEST_AMOUNT)


def _within(values: pa.Array, lowest: float, highest: float) -> pa.Array:
    least, most = pc.min_max(values).as_py().values()
    if least is not None and not lowest <= least <= most <= highest:
        raise pa.ArrowInvalid("out of range")
    return values
