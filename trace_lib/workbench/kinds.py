"""Converting a parameter's value to its type, and writing it as Python source."""

import functools
import math
import operator
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
import yaml

COLLECTIONS = (dict, list, tuple, set, frozenset)
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_LOOSE_WORDS = dict.fromkeys(("yes", "on", "1"), True) | dict.fromkeys(("no", "off", "0"), False)
_NUMBER = re.compile(r"[-+]?(?!0\d)(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"\\]|\\.)*\""""


class Untyped(str):
    """Text as typed, without quotes, so that `007` and `no` wait for their parameter's type."""


class Loader(yaml.BaseLoader):
    """Reads YAML without its guesses."""

    def construct_scalar(self, node: Any) -> str:
        return str(node.value) if node.style else Untyped(node.value)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        counts = Counter(str(key.value) for key, _ in node.value)
        for key in (key for key, _ in node.value[::-1] if counts[str(key.value)] > 1):
            raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
        return super().construct_mapping(node, deep)


def kind_of(default: Any, *, inner: bool = False) -> Any:
    """The type that a default implies. Whole numbers in a collection do not rule out fractions."""

    def union(items: Any) -> Any:
        return functools.reduce(operator.or_, [kind_of(i, inner=True) for i in items] or [Any])

    own: Any = list if isinstance(default, range) else type(default)
    if own in COLLECTIONS:
        parts = (union(default), union(default.values())) if own is dict else (union(default),)
        return own[(*parts, ...) if own is tuple else parts]
    if own is int and inner:
        return int | float
    return Path if isinstance(default, Path) else Any if default is None else own


def members(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def takes(kind: Any, *bases: Any) -> bool:
    return any((get_origin(member) or member) in bases for member in members(kind))


def convert(value: Any, kind: Any) -> Any:
    """The first reading of `value` that has this type. Raises ValueError if there is none."""
    for reading in _readings(value, kind):
        for member in sorted(members(kind), key=lambda member: member is not type(reading)):
            with suppress(msgspec.ValidationError, TypeError):
                return msgspec.convert(reading, member, dec_hook=lambda own, text: own(text))
    raise ValueError


def _readings(value: Any, kind: Any) -> Iterator[Any]:
    yield (guess := _python(value, guessing=True))
    yield (text := _python(value, guessing=False))
    if isinstance(value, Untyped):
        with suppress(KeyError):
            yield _LOOSE_WORDS[value.lower()]
        with suppress(ValueError):
            yield (guess := float(value.replace(".inf", "inf")))
    if isinstance(guess, float) and guess.is_integer():
        yield int(guess)
    if isinstance(value, Untyped) and not takes(kind, str):
        yield from (_python(_parsed(value), guessing=guessing) for guessing in (True, False))
    elif text is not None and not isinstance(text, COLLECTIONS):
        yield [text]


def _python(value: Any, *, guessing: bool) -> Any:
    """Plain values only. With `guessing`, text becomes what nobody would doubt that it means."""
    own = functools.partial(_python, guessing=guessing)
    if guessing and isinstance(value, Untyped):
        if _NUMBER.fullmatch(value):
            return int(value) if value.lstrip("+-").isdigit() else float(value)
        with suppress(ValueError):
            return (
                own(_parsed(value))
                if value[:1] in ("[", "{")
                else _WORDS.get(value.lower(), str(value))
            )
    if hasattr(value, "dtype"):  # float32(0.1) means 0.1, and not 0.10000000149
        value = (
            list(value)
            if value.ndim
            else float(str(value))
            if value.dtype.kind == "f"
            else value.item()
        )
    if isinstance(value, Mapping):
        return {own(key): own(item) for key, item in value.items()}
    if isinstance(value, (*COLLECTIONS, range)):
        return (list if isinstance(value, list | range) else type(value))(map(own, value))
    if isinstance(value, str | os.PathLike):
        return "".join(os.fspath(value))
    if value is None or isinstance(value, int | float | date | timedelta):
        return value
    raise ValueError


def _parsed(text: str) -> Any:
    """`{a: b}`, or the items of `a,b`, `[a, b]` or `(a, b)`. Only brackets remove quotes."""
    try:
        if text.startswith("{"):
            return yaml.load(text, Loader)
        if not re.fullmatch(r"\[.*\]|\([^()]*\)", text, re.DOTALL):
            if text.startswith("["):
                raise ValueError
            return split_items(text) if text else []
        items = filter(None, split_items(text[1:-1]))
        return [yaml.load(item, Loader) if re.fullmatch(_QUOTED, item) else item for item in items]
    except (yaml.YAMLError, RecursionError):
        raise ValueError from None


def split_items(text: str) -> list[Untyped]:
    """Split at the commas that are outside brackets and quotes."""
    depth, cuts = 0, [-1]
    for mark in re.finditer(rf"(?<!\w)(?:{_QUOTED})|[\[\]{{}}(),]", text):
        depth = max(0, depth + (mark[0] in "[{(") - (mark[0] in "]})"))
        cuts += [mark.start()] if mark[0] == "," and not depth else []
    return [Untyped(text[start + 1 : end].strip()) for start, end in pairwise([*cuts, len(text)])]


def source_of(value: Any, *, typed: bool = False) -> str:
    """Python source for a converted value. Unless `typed`, a path or a date is written as text."""
    source = functools.partial(source_of, typed=typed)
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{source(k)}: {source(v)}" for k, v in value.items()) + "}"
    if isinstance(value, set | frozenset):
        return f"{type(value).__name__}([{', '.join(sorted(map(source, value)))}])"
    if isinstance(value, list | tuple):
        items = ", ".join(map(source, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    # An import statement could replace one of the notebook's own names.
    if typed and isinstance(value, Path):
        return f"__import__('pathlib').Path({str(value)!r})"
    if typed and isinstance(value, date | timedelta):
        return repr(value).replace("datetime.", "__import__('datetime').", 1)
    return repr(str(value) if isinstance(value, Path | date | timedelta) else value)
