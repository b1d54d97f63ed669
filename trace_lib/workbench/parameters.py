"""What a notebook's parameters cell declares, read without a kernel, and checking values by it."""

import ast
import builtins
import datetime
import pathlib
import re
import reprlib
import typing
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from trace_lib.errors import InputError, check_choice, errors_at
from trace_lib.workbench.kinds import convert, kind_of, takes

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
_MAGIC = re.compile(r"(?m)^[%!].*")


class Repeated(list[Any]):
    """The items of --store or --where, which a notebook may declare as one value or as a list."""


@dataclass
class Parameters:
    """`refusals` says, for each name that cannot safely be given a value, why not."""

    notebook: str
    defaults: dict[str, Any] = field(default_factory=dict)
    kinds: dict[str, Any] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)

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
            expected = (
                "made of numbers, text, lists and dicts"
                if kind is Any
                else re.sub(r"<class '(.*)'>|typing\.", r"\1", str(kind))
            )
            hint = f" For fractions, declare `{name}: float`." if kind is int else ""
            raise InputError(
                f"{self.notebook}: parameter {name} must be {expected}, not {shown}.{hint}"
            ) from None


def check_declared(name: str, names: list[str], place: str) -> None:
    with errors_at(place):
        if not names:
            raise InputError(
                f"Unknown parameter {name!r}. No cell has the tag '{TAG}'. {TAG_ADVICE}"
            )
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
    except SyntaxError as error:
        refuse(re.findall(r"(\w+) *[:=]", source), min(error.lineno or 1, source.count("\n") + 1))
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
    with suppress(SyntaxError):
        for statement in _statements(source):
            with suppress(ValueError, TypeError):
                name, value = _assignment(statement)
                ast.literal_eval(value)
                names.append(name)
    return names


def _statements(source: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):  # the kernel will give any warning itself
            return ast.parse(_MAGIC.sub("", source)).body
    except (ValueError, RecursionError, MemoryError):
        raise SyntaxError from None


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
    kind = kind_of(default)
    if isinstance(statement, ast.AnnAssign):
        with suppress(Exception):  # an annotation that we cannot read says nothing
            note = statement.annotation
            text = str(note.value) if isinstance(note, ast.Constant) else ast.unparse(note)
            declared = eval(text, {}, defaultdict(lambda: Any, scope))
            if text == "Any" or declared is not Any:
                kind = declared | None if default is None else declared
    found.defaults[name], found.kinds[name], scope[name] = default, kind, default
