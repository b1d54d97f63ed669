"""Which histories a store shows: conditions on their attributes, with values bound apart."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from trace_lib.errors import InputError
from trace_lib.history.sql_text import check_repeatable
from trace_lib.store.database import Connection, first_line, identifier

_NUMBERS = ("scheduling_class", "priority", "begin_h", "day", "hour_of_day", "weekday")
ATTRIBUTES = ("job", "user", "program", *_NUMBERS[:2], "tier", *_NUMBERS[2:])
_LONGEST_VALUE_SHOWN = 60

Parameters = Sequence[Any] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Selection:
    """`conditions` are SQL that reads `values` from variables. `texts` are for people."""

    conditions: tuple[str, ...] = ()
    values: tuple[Any, ...] = ()
    texts: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.conditions)

    def __str__(self) -> str:
        several = len(self.texts) > 1
        return " AND ".join(
            f"({text})" if several and re.search(r"\bor\b", text, re.IGNORECASE) else text
            for text in self.texts
        )

    @property
    def sql(self) -> str:
        # The line break ends a comment that a condition may close with.
        return " AND ".join(f"({condition}\n)" for condition in self.conditions) or "true"

    def bind(self, connection: Connection) -> None:
        for number, value in enumerate(self.values):
            connection.execute(f"SET VARIABLE selected_{number} = ?", [value])

    def and_condition(self, condition: str, parameters: Parameters = None) -> "Selection":
        """With one more condition, in which `parameters` fill each `?`, `$1` or `$name`."""
        if not isinstance(condition, str):
            raise InputError(f"A condition is text, such as 'job != 7', not {condition!r:.60}.")
        if not condition.strip():
            return self
        check_repeatable(condition)
        try:
            duckdb.SQLExpression(condition)
        except duckdb.Error as error:
            raise InputError(
                f"{condition!r} is not one SQL condition. {first_line(error)}"
            ) from None
        pieces, values = _around_placeholders(condition, parameters)
        variables = [self._variable(offset) for offset in range(len(values))]
        return Selection(
            (*self.conditions, _interleaved(pieces, variables)),
            (*self.values, *values),
            (*self.texts, _interleaved(pieces, map(_shown, values)).strip()),
        )

    def and_equal(self, attribute: str, value: Any) -> "Selection":
        """With an attribute held to a value, or to any of several. None stands for unknown."""
        value = _plain(value)
        choices = value if isinstance(value, list) else [value]
        known, column = [choice for choice in choices if choice is not None], identifier(attribute)
        if attribute not in _NUMBERS:
            # Ids are numbers in one trace and text in another, and either spelling finds them.
            known, column = list(map(str, known)), f"{column}::TEXT"
        condition = f"{column} IN (SELECT unnest({self._variable(0)}))" if known else "false"
        if None in choices:
            condition += f" OR {column} IS NULL"
        text = f"{attribute} {'IN' if isinstance(value, list) else '='} {_shown(value)}"
        text = f"{attribute} IS NULL" if value is None else text
        return Selection((*self.conditions, condition), (*self.values, known), (*self.texts, text))

    def _variable(self, offset: int) -> str:
        return f"getvariable('selected_{len(self.values) + offset}')"


def _around_placeholders(condition: str, parameters: Parameters) -> tuple[list[str], list[Any]]:
    """The text between the placeholders of a condition, and the value of each."""
    text = condition.encode()
    tokens = {start for start, _ in duckdb.tokenize(condition)}
    marks = [mark for mark in re.finditer(rb"\?|\$(\w+)(?![\w$])", text) if mark.start() in tokens]
    names = [(mark[1] or b"").decode() or str(place) for place, mark in enumerate(marks, 1)]
    if isinstance(parameters, Mapping):
        given = dict(parameters)
    else:
        listed = [] if parameters is None else _plain(parameters)
        listed = listed if isinstance(listed, list) else [listed]
        given = {str(place): value for place, value in enumerate(listed, 1)}
    if set(names) != set(given):
        raise InputError(
            f"{condition!r} has {len(set(names))} placeholders, and {len(given)} values do not "
            "match them. Give a list for ?, or a dict for $name."
        )
    edges = [0, *(edge for mark in marks for edge in mark.span()), len(text)]
    pieces = [text[start:end].decode() for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return pieces, [_plain(given[name]) for name in names]


def _interleaved(pieces: list[str], fillings: Iterable[str]) -> str:
    return "".join(piece + filling for piece, filling in zip(pieces, [*fillings, ""], strict=True))


def _plain(value: Any) -> Any:
    """NumPy's and pandas's values, and any collection, as plain Python."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Iterable) and not isinstance(value, str):
        members = [_plain(member) for member in value]
        return sorted(members, key=str) if isinstance(value, set | frozenset) else members
    return value


def _shown(value: Any) -> str:
    text = repr(value)
    if isinstance(value, list):
        return (
            f"({text[1:-1]})" if len(text) <= _LONGEST_VALUE_SHOWN else f"({len(value):,} values)"
        )
    return text
