"""A notebook's parameters: what its cell declares, and converting values to their types."""

import ast
import builtins
import datetime
import functools
import math
import operator
import os
import pathlib
import re
import reprlib
import typing
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
import yaml

from trace_lib.errors import InputError, check_choice, errors_at

TAG = "parameters"
INJECTED_TAG = "injected-parameters"
TAG_ADVICE = "Tag the cell of defaults (in JupyterLab: Property Inspector, Add Tag)."
STORE, WHERE = "store", "where"

# Defaults and annotations may use these. The kernel alone imports anything else.
_MODULES = {"collections", "datetime", "decimal", "math", "numpy", "pathlib", "typing"}
_USUAL_NAMES = {
    **vars(builtins),
    **{name: getattr(typing, name) for name in typing.__all__},
    **{"typing": typing, "pathlib": pathlib, "Path": pathlib.Path, "date": datetime.date},
}
_UNPARSED = (SyntaxError, ValueError, RecursionError, MemoryError)
_MAGIC = re.compile(r"(?m)^[%!].*")
COLLECTIONS = (dict, list, tuple, set, frozenset)
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_LOOSE_WORDS = dict.fromkeys(("yes", "on", "1"), True) | dict.fromkeys(("no", "off", "0"), False)
_NUMBER = re.compile(r"[-+]?(?!0\d)(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"\\]|\\.)*\""""


class Untyped(str):
    """Text as typed, without quotes, so that `007` and `no` wait for their parameter's type."""


class Repeated(list[Any]):
    """The items of --store or --where, which a notebook may declare as one value or as a list."""


class Loader(yaml.BaseLoader):
    """Reads YAML without its guesses."""

    def construct_scalar(self, node: Any) -> str:
        return str(node.value) if node.style else Untyped(node.value)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        counts = Counter(str(key.value) for key, _ in node.value)
        for key in (key for key, _ in node.value[::-1] if counts[str(key.value)] > 1):
            raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
        return super().construct_mapping(node, deep)


class Parameters(msgspec.Struct):
    """`refusals` says, for each name that cannot safely be given a value, why not."""

    notebook: str
    defaults: dict[str, Any] = {}
    kinds: dict[str, Any] = {}
    refusals: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.defaults or name in self.refusals

    def kind(self, name: str) -> Any:
        if name in self.refusals:
            raise InputError(f"{self.notebook}: {self.refusals[name]}")
        check_declared(name, list(self.defaults), self.notebook)
        return self.kinds[name]

    def checked(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values converted to their parameters' types, or an `InputError`."""
        return {str(name): self.checked_value(name, value) for name, value in values.items()}

    def checked_value(self, name: str, value: Any) -> Any:
        kind = self.kind(name)
        if isinstance(value, Repeated) and not takes(kind, list, tuple):
            if len(value) > 1:
                raise InputError(
                    f"{self.notebook} takes one {name}, and {len(value)} were given. Declare "
                    f"`{name}: list[str] = []` in it, or leave it out."
                )
            value = value[0]
        try:
            return convert(value, kind)
        except ValueError:
            shown = reprlib.repr(str(value) if isinstance(value, str) else value)
            expected = re.sub(r"<class '(.*)'>|typing\.", r"\1", str(kind))
            expected = "made of numbers, text, lists and dicts" if kind is Any else expected
            hint = f" For fractions, declare `{name}: float`." if kind is int else ""
            message = f"parameter {name} must be {expected}, not {shown}.{hint}"
            raise InputError(f"{self.notebook}: {message}") from None

    def axis(self, name: str, values: Any) -> Iterator[Any]:
        """A grid's values. As text: `a,b`; `1..5` for a number; `[a,b],[c]` for a list."""
        kind = self.kind(name)
        if isinstance(values, Untyped):
            nests = name == WHERE or takes(kind, *COLLECTIONS, Any)
            items = () if not values else split_items(values) if nests else values.split(",")
            for item in map(str.strip, items):
                ends = takes(kind, int, float) and re.fullmatch(r"(-?\d+)\.\.(-?\d+)", item)
                yield from range(int(ends[1]), int(ends[2]) + 1) if ends else [Untyped(item)]
        elif isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            yield values
        else:
            yield from sorted(values, key=repr) if isinstance(values, Set) else values


def check_declared(name: str, names: list[str], place: str) -> None:
    if not names:
        raise InputError(
            f"{place}: no cell has the tag '{TAG}', so {name} is unknown. {TAG_ADVICE}"
        )
    with errors_at(place):
        check_choice("parameter", name, names)


def read_parameters(notebook: str, source: str) -> Parameters:
    """The constants that a cell assigns. Any other line that names a parameter rules it out."""
    found, scope = Parameters(notebook), dict(_USUAL_NAMES)

    def refuse(names: Iterable[str], line: int) -> None:
        text = source.split("\n")[line - 1].strip()
        message = (
            f"the {TAG} cell may hold imports and otherwise only `name = literal` or constant "
            f"arithmetic, and line {line} is `{text:.80}`. Give each parameter a constant default, "
            "and compute from it in the next cell, which sees your values."
        )
        found.refusals |= dict.fromkeys(names, message)

    for magic in _MAGIC.finditer(source):
        refuse(re.findall(r"(\w+) *=", magic[0]), source.count("\n", 0, magic.start()) + 1)
    try:
        statements = _statements(source)
    except _UNPARSED as error:
        line = min(getattr(error, "lineno", 1) or 1, source.count("\n") + 1)
        refuse(re.findall(r"(\w+) *[:=]", source), line)
        return found
    for statement in statements:
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        used = {node.id for node in names if isinstance(node.ctx, ast.Load)}
        refuse(used & found.defaults.keys(), statement.lineno)
        try:
            _declare(statement, found, scope)
        except Exception:
            refuse({node.id for node in names} - used, statement.lineno)
    return found


def constants_set(source: str) -> list[str]:
    """Names that a cell sets to a literal at its top level."""
    names = []
    with suppress(*_UNPARSED):
        for statement in _statements(source):
            with suppress(ValueError, TypeError):
                name, value = _assignment(statement)
                ast.literal_eval(value)
                names.append(name)
    return names


def _statements(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):  # the kernel will give any warning itself
        return ast.parse(_MAGIC.sub("", source)).body


def _assignment(statement: ast.stmt) -> tuple[str, ast.expr]:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
            return name, value
    raise ValueError


def _declare(statement: ast.stmt, found: Parameters, scope: dict[str, Any]) -> None:
    """Follow an import or an assignment of a constant. Anything else raises."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        for alias in statement.names:
            origin = getattr(statement, "module", None)
            if (origin or alias.name).partition(".")[0] in _MODULES:
                exec(f"from {origin} " * bool(origin) + f"import {ast.unparse(alias)}", scope)
        return
    name, expression = _assignment(statement)
    for node in reversed(list(ast.walk(expression))):  # inner calls first
        # Calling a class, as in Path("a") or float("inf"), makes a constant. A function may not.
        if isinstance(node, ast.Call) and not isinstance(eval(ast.unparse(node.func), scope), type):
            raise ValueError
    default = eval(ast.unparse(expression), scope)
    kind = _kind_of(default)
    if isinstance(statement, ast.AnnAssign):
        with suppress(Exception):  # an annotation that we cannot read says nothing
            note = statement.annotation
            text = str(note.value) if isinstance(note, ast.Constant) else ast.unparse(note)
            declared = eval(text, {}, defaultdict(lambda: Any, scope))
            if text == "Any" or declared is not Any:
                kind = declared | None if default is None else declared
    found.defaults[name], found.kinds[name], scope[name] = default, kind, default


def _kind_of(default: Any, *, inner: bool = False) -> Any:
    """The type that a default implies. Whole numbers in a collection do not rule out fractions."""

    def union(items: Any) -> Any:
        return functools.reduce(operator.or_, [_kind_of(i, inner=True) for i in items] or [Any])

    own: Any = list if isinstance(default, range) else type(default)
    if own in COLLECTIONS:
        parts = (union(default), union(default.values())) if own is dict else (union(default),)
        return own[(*parts, ...) if own is tuple else parts]
    if own is int and inner:
        return int | float
    return Path if isinstance(default, Path) else Any if default is None else own


def _members(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def takes(kind: Any, *bases: Any) -> bool:
    return any((get_origin(member) or member) in bases for member in _members(kind))


def convert(value: Any, kind: Any) -> Any:
    """The first reading of `value` that has this type. Raises ValueError if there is none."""
    for reading in _readings(value, kind):
        for member in sorted(_members(kind), key=lambda member: member is not type(reading)):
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
            word = _WORDS.get(value.lower(), str(value))
            return own(_parsed(value)) if value.startswith(("[", "{")) else word
    if hasattr(value, "dtype"):  # float32(0.1) means 0.1, and not 0.10000000149
        is_float = value.dtype.kind == "f"
        value = list(value) if value.ndim else float(str(value)) if is_float else value.item()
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
    with suppress(yaml.YAMLError, RecursionError):
        if text.startswith("{"):
            return yaml.load(text, Loader)
        if re.fullmatch(r"\[.*\]|\([^()]*\)", text, re.DOTALL):
            items = filter(None, split_items(text[1:-1]))
            return [yaml.load(i, Loader) if re.fullmatch(_QUOTED, i) else i for i in items]
        if not text.startswith("["):
            return split_items(text) if text else []
    raise ValueError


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
