"""The errors and the warning that the library raises on purpose, and checks of arguments."""

import difflib
import inspect
import itertools
import math
import os
import re
import reprlib
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from typing import Any

# How IPython begins to show one of our errors, given its class name.
HEADLINE = "\x1b[1m{}\x1b[0m: "
_LIBRARY_FILE = re.compile(
    rf"^{re.escape(str(Path(__file__).parent))}/|/(site-packages|lib/python3[.\d]*)/"
)


class TraceLibError(Exception):
    """A failure whose message names the cause. The command line prints it without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the message, the caller's lines, then any error that caused this."""
        frames = traceback.extract_tb(self.__traceback__)
        own = [frame for frame in frames if not _LIBRARY_FILE.search(frame.filename)]
        lines = [HEADLINE.format(type(self).__name__) + str(self)]
        lines += [f"  from line {frame.lineno}: {frame.line}" for frame in own]
        if self.__cause__:
            lines += ["\nIt was caused by:", "".join(traceback.format_exception(self.__cause__))]
        return lines


class InputError(TraceLibError, ValueError):
    """A file or an argument is wrong. The message gives the place, the cause and the remedy."""


class MissingDataError(TraceLibError):
    """The data is sound but lacks what the question needs. The message names what to add."""


class TraceWarning(UserWarning):
    """A result is given, with a limit that its reader must know: dropped rows, missing shards."""


def warn(message: str) -> None:
    """Give a `TraceWarning` at the user's own line, however deep in the library it arises."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    depth = len(list(itertools.takewhile(_LIBRARY_FILE.search, files)))
    warnings.warn(message, TraceWarning, stacklevel=depth + 1)


def check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Raise `InputError`, suggesting the nearest name, unless `value` is one of `choices`."""
    names = list(choices)
    if value not in names:
        nearest = difflib.get_close_matches(str(value), names, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(names)}.{hint}")


def check_count(what: str, value: object, least: int, most: float = math.inf) -> None:
    """Raise `InputError` unless `value` is a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or int(value) < least:
        shown = reprlib.repr(value)
        raise InputError(f"{what} must be a whole number of at least {least}, not {shown}.")
    if int(value) > most:
        raise InputError(f"{what} is {reprlib.repr(value)}, and the limit is {most:,}.")


def check_number(what: str, value: object, least: float = 1e-9, most: float = 1e15) -> None:
    """Raise `InputError` unless `value` is a number in this range, by default a positive one."""
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise InputError(f"{what} is {value!r:.60}. Give a number from {least:g} to {most:g}.")


@contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Put the place, such as a file, before the message of an `InputError` from the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def listed(items: Any) -> list[Any]:
    """An argument that takes one name or path, or several, as a list."""
    return [items] if isinstance(items, str | os.PathLike) else list(items)
