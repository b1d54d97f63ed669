"""The errors and the warning that the library raises on purpose."""

import difflib
from collections.abc import Iterable


class TraceLibError(Exception):
    """A failure whose message names the cause. The command line prints it without a traceback."""


class InputError(TraceLibError, ValueError):
    """A file or an argument is wrong. The message gives the place, the cause and the remedy."""


class MissingDataError(TraceLibError):
    """The data is sound but lacks what the question needs. The message names what to add."""


class TraceWarning(UserWarning):
    """A result is given, with a limit that its reader must know: dropped rows, missing shards."""


def check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Raise `InputError`, suggesting the nearest name, unless `value` is one of `choices`."""
    names = list(choices)
    if value not in names:
        nearest = difflib.get_close_matches(str(value), names, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(names)}.{hint}")
