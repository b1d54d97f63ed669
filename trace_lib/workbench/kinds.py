"""A parameter's type, from its annotation or its default, and converting values to it."""

from __future__ import annotations

import ast
import contextlib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from trace_lib.workbench.untyped import MAX_DEPTH, Untyped, parse_yaml

_SEQUENCES = {"list": list, "tuple": tuple, "set": set}
# In a union, text is tried as each of these in turn.
_ORDER = ("None", "bool", "int", "float", "choice", "dict", *_SEQUENCES, "str", "any")
_ALIASES = {"sequence": "list", "iterable": "list", "mapping": "dict", "path": "str"}
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Kind:
    """`parts` are a union's members, a collection's element types, or a choice's values."""

    name: str
    parts: tuple[Any, ...] = ()

    def __str__(self) -> str:
        if self.name == "union":
            return " | ".join(map(str, self.parts))
        if self.name == "choice":
            return f"one of {', '.join(map(repr, self.parts))}"
        return f"{self.name}[{', '.join(map(str, self.parts))}]" if self.parts else self.name

    @property
    def names(self) -> set[str]:
        return {part.name for part in self.parts} if self.name == "union" else {self.name}


ANY = Kind("any")


def _union(members: list[Kind]) -> Kind:
    flat = {part for kind in members for part in (kind.parts if kind.name == "union" else [kind])}
    if not flat or ANY in flat:
        return ANY
    ordered = sorted(flat, key=lambda kind: (_ORDER.index(kind.name), str(kind)))
    return ordered[0] if len(ordered) == 1 else Kind("union", tuple(ordered))


def kind_of_default(value: object) -> Kind:
    if isinstance(value, dict):
        keys, values = (map(kind_of_default, part) for part in (value, value.values()))
        return Kind("dict", (_union(list(keys)), _union(list(values))))
    if isinstance(value, list | tuple | set):
        return Kind(type(value).__name__, (_union([kind_of_default(item) for item in value]),))
    return Kind(type(value).__name__) if isinstance(value, int | float | str) else ANY


def kind_of_annotation(node: ast.expr) -> Kind | None:
    """None for a type that says nothing we can check."""
    if isinstance(node, ast.BinOp):
        return _union([kind_of_annotation(side) or ANY for side in (node.left, node.right)])
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str):
            return kind_of_annotation(ast.parse(node.value, mode="eval").body)
        return Kind("None") if node.value is None else None
    arguments: list[ast.expr] = []
    if isinstance(node, ast.Subscript):
        arguments = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        node = node.value
    name = ast.unparse(node).rpartition(".")[2].lower()
    if name == "literal":
        return Kind("choice", tuple(ast.literal_eval(argument) for argument in arguments))
    name = _ALIASES.get(name, name)
    parts = [kind_of_annotation(a) or ANY for a in arguments if ast.unparse(a) != "..."]
    if name in ("optional", "union"):
        return _union([*parts, Kind("None")] if name == "optional" else parts)
    if name == "dict":
        return Kind(name, tuple(parts) if len(parts) == 2 else (ANY, ANY))
    if name in _SEQUENCES:
        return Kind(name, tuple(parts) if name == "tuple" and parts else (_union(parts),))
    return Kind(name) if name in ("bool", "int", "float", "str", "any") else None


def convert(value: Any, kind: Kind, depth: int = 0) -> Any:
    """`value` as plain Python of this kind. Raises ValueError if that would change its meaning."""
    if depth > MAX_DEPTH:
        raise ValueError
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif isinstance(value, Real) and getattr(value, "itemsize", 8) < 8 and value % 1:
        value = float(str(value))  # float32(0.1) means 0.1, not 0.10000000149
    elif hasattr(value, "tolist"):
        value = list(value) if getattr(value, "ndim", 0) else value.tolist()
    if kind.name == "union":
        return _to_member(value, kind, depth)
    if kind.name == "choice":
        for choice in kind.parts:
            with contextlib.suppress(ValueError):
                own = Kind("None") if choice is None else kind_of_default(choice)
                if convert(value, own, depth) == choice:
                    return choice
        raise ValueError
    if kind.name == "any":
        return _guess(value, depth)
    if kind.name == "dict" or kind.name in _SEQUENCES:
        return _to_collection(value, kind, depth)
    return _from_text(value, kind.name) if isinstance(value, str) else _to_scalar(value, kind.name)


def _to_member(value: Any, kind: Kind, depth: int) -> Any:
    is_text = isinstance(value, Untyped)
    if is_text and "str" in kind.names and re.fullmatch(r"0\d+", value):
        return str(value)
    # A value keeps its own type if the union has it, and only brackets make text a collection.
    own = "str" if is_text and not value.startswith(("[", "{", "(")) else type(value).__name__
    members = [
        part
        for part in kind.parts
        if not (own == "str" and own in kind.names and part.name in ("dict", *_SEQUENCES))
    ]
    for member in members if is_text else sorted(members, key=lambda part: part.name != own):
        with contextlib.suppress(ValueError):
            return convert(value, member, depth)
    raise ValueError


def _from_text(text: str, name: str) -> Any:
    word = text.strip().lower()
    if name == "str":
        return str(text)
    if name == "None" and word in ("none", "null", "~", ""):
        return None
    if name == "bool" and word in _TRUTH:
        return _TRUTH[word]
    if name == "int" and _NUMBER.fullmatch(word) and Decimal(word) == int(Decimal(word)):
        return int(Decimal(word))
    if name == "float":
        return float(word.replace(".inf", "inf").replace(".nan", "nan"))
    raise ValueError


def _to_scalar(value: Any, name: str) -> Any:
    if value is None or isinstance(value, bool):
        if name == ("None" if value is None else "bool"):
            return value
    elif isinstance(value, Real):
        if name == "float":
            with contextlib.suppress(OverflowError):
                return float(value)
        if name == "int" and value % 1 == 0:
            return math.trunc(value)
    raise ValueError


def _to_collection(value: Any, kind: Kind, depth: int) -> Any:
    if isinstance(value, str):
        text = value.strip()
        if text.startswith("(") and text.endswith(")"):
            text = f"[{text[1:-1]}]"
        if text.startswith(("[", "{")):
            value = parse_yaml(text)
        elif isinstance(value, Untyped) and depth == 0:
            value = [Untyped(item.strip()) for item in text.split(",")] if text else []
    if isinstance(value, Mapping) != (kind.name == "dict"):
        raise ValueError
    if kind.name == "dict":
        keys, values = kind.parts
        pairs = [(convert(k, keys, 1), convert(v, values, depth + 1)) for k, v in value.items()]
        if not all(isinstance(key, str | int | float) for key, _ in pairs):
            raise ValueError
        return dict(pairs)
    if not isinstance(value, list | tuple | set | range):
        if depth or value is None:
            raise ValueError
        value = [value]
    items = sorted(value, key=repr) if isinstance(value, set) else value
    parts = kind.parts * len(items) if len(kind.parts) == 1 else kind.parts
    converted = [convert(item, part, depth + 1) for item, part in zip(items, parts, strict=True)]
    try:
        return _SEQUENCES[kind.name](converted)
    except TypeError:
        raise ValueError from None


def _guess(value: Any, depth: int) -> Any:
    """With no type to go by, text becomes something else only where nobody would doubt it."""
    if isinstance(value, Untyped):
        if value.lower() in ("true", "false", "none", "null"):
            return _TRUTH.get(value.lower())
        if _NUMBER.fullmatch(value) and not re.match(r"[-+]?0\d|.*_", value):
            return int(value) if value.lstrip("+-").isdigit() else float(value)
        if value.startswith(("[", "{")):
            with contextlib.suppress(ValueError):
                return _guess(parse_yaml(value), depth + 1)
    if isinstance(value, str):
        return str(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Mapping):
        return _to_collection(value, Kind("dict", (ANY, ANY)), depth)
    if isinstance(value, list | tuple | set | range):
        name = type(value).__name__
        return _to_collection(value, Kind(name if name in _SEQUENCES else "list", (ANY,)), depth)
    raise ValueError


def source_of(value: Any) -> str:
    """Python source that evaluates to a converted value. Equal values give equal text."""
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{source_of(k)}: {source_of(v)}" for k, v in value.items()) + "}"
    if isinstance(value, set) and value:
        return "{" + ", ".join(sorted(map(source_of, value))) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(source_of, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(source_of, value))}{',' * (len(value) == 1)})"
    return repr(value)
