"""A notebook's source and parameters, read and checked without starting a kernel."""

from __future__ import annotations

import ast
import hashlib
import json
import re
import reprlib
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trace_lib.errors import InputError, check_choice
from trace_lib.files import open_text
from trace_lib.workbench.kinds import Kind, convert, kind_of_annotation, kind_of_default

TAG = "parameters"
INJECTED_TAG = "injected-parameters"


@dataclass(frozen=True)
class Notebook:
    """A snapshot, so that saving the file during a sweep does not change the later points."""

    path: Path
    document: dict[str, Any]
    defaults: dict[str, Any]
    kinds: dict[str, Kind]
    overwritten: dict[str, int]  # parameter: the later cell that sets it to a constant
    code: str
    digest: str
    title: str

    @property
    def name(self) -> str:
        return self.path.stem

    def checked(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values converted to their parameters' types, or an `InputError`."""
        return {str(name): self.checked_value(name, value) for name, value in values.items()}

    def checked_value(self, name: str, value: Any) -> Any:
        check_declared(name, self.defaults, self.path.name)
        if name in self.overwritten:
            raise InputError(
                f"{self.path.name}: cell {self.overwritten[name]} sets {name} to a constant, which "
                f"would replace your value. Set it in the {TAG} cell only."
            )
        kind = self.kinds[name]
        try:
            return convert(value, kind)
        except ValueError:
            shown = reprlib.repr(str(value) if isinstance(value, str) else value)
            expected = "made of numbers, text, lists and dicts" if kind.name == "any" else kind
            hint = f" For fractions, declare `{name}: float`." if kind.name == "int" else ""
            raise InputError(
                f"{self.path.name}: parameter {name} must be {expected}, not {shown}.{hint}"
            ) from None


def check_declared(name: str, declared: Iterable[str], where: str) -> None:
    names = list(declared)
    if name in names:
        return
    if not names:
        raise InputError(f"{where}: Unknown parameter {name!r}. The {TAG} cell declares none.")
    for other in names:
        if other.lower() == str(name).lower():
            raise InputError(f"{where}: Unknown parameter {name!r}. Its letter case is {other!r}.")
    try:
        check_choice("parameter", name, names)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def read_notebook(path: Path) -> Notebook:
    document = _read_document(path)
    cells = document["cells"]
    tagged = [i for i, cell in enumerate(cells) if TAG in _tags(cell)]
    if len(tagged) != 1 or cells[tagged[0]]["cell_type"] != "code":
        raise InputError(
            f"{path}: exactly one code cell must have the tag '{TAG}', and {len(tagged)} cells "
            "have it. Tag the cell of defaults (in JupyterLab: Property Inspector, Add Tag)."
        )
    defaults, kinds = _read_parameters(path, cells[tagged[0]]["source"])
    code = {i: cell["source"] for i, cell in enumerate(cells) if cell["cell_type"] == "code"}
    prose = "\n".join(cell["source"] for cell in cells if cell["cell_type"] == "markdown")
    heading = re.search(r"^#+ +(.+)", prose, re.MULTILINE)
    content = [(cell["cell_type"], cell["source"], _tags(cell)) for cell in cells]
    return Notebook(
        path=path.absolute(),
        document=document,
        defaults=defaults,
        kinds=kinds,
        overwritten={n: i + 1 for i in code if i > tagged[0] for n in _constants(code[i])},
        code="\n".join(code.values()),
        digest=hashlib.sha256(json.dumps(content).encode()).hexdigest(),
        title=heading[1].strip().replace("`", "") if heading else path.stem,
    )


def _tags(cell: dict[str, Any]) -> list[str]:
    return list(cell["metadata"].get("tags", []))


def _read_document(path: Path) -> dict[str, Any]:
    """The notebook without its outputs, or the values that an earlier run injected."""
    with open_text(path) as stream:
        text = stream.read()
    try:
        document: dict[str, Any] = json.loads(text)
        if document["nbformat"] != 4:
            raise ValueError(f"its format is {document['nbformat']}, not 4")
        language = document["metadata"].get("kernelspec", {}).get("language", "python").lower()
        for cell in document["cells"]:
            cell["source"] = "".join(cell["source"])
            cell.setdefault("metadata", {})
            if cell["cell_type"] == "code":
                cell.update(outputs=[], execution_count=None)
        document["cells"] = [c for c in document["cells"] if INJECTED_TAG not in _tags(c)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "its structure is wrong"
        raise InputError(f"{path}: not a notebook ({cause}). Save it from JupyterLab.") from None
    if not language.startswith("python"):
        raise InputError(f"{path}: the notebook is in {language}, and only Python can be run.")
    return document


def _statements(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):  # the kernel will give any warning itself
        return ast.parse(source).body


def _literal_assignment(statement: ast.stmt) -> tuple[str, Any]:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
            if re.fullmatch(r"float\('-?(inf|nan)'\)", ast.unparse(value)):
                return name, float(ast.unparse(value).split("'")[1])
            try:
                return name, ast.literal_eval(value)
            except TypeError:
                pass
    raise ValueError


def _constants(source: str) -> list[str]:
    """Names that the cell sets to a literal at its top level."""
    try:
        statements = _statements(re.sub(r"(?m)^[%!].*", "", source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    names = []
    for statement in statements:
        try:
            names.append(_literal_assignment(statement)[0])
        except ValueError:
            continue
    return names


def _read_parameters(path: Path, source: str) -> tuple[dict[str, Any], dict[str, Kind]]:
    def refusal(line: int | None) -> InputError:
        text = source.split("\n")[(line or 1) - 1 :][:1]
        return InputError(
            f"{path}: the {TAG} cell may hold only `name = literal`, and line {line or 1} is "
            f"`{''.join(text).strip():.80}`. Move it to the next cell, where it sees your values."
        )

    try:
        statements = _statements(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise refusal(getattr(error, "lineno", 1)) from None
    defaults, kinds = {}, {}
    for statement in statements:
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            continue
        try:
            name, default = _literal_assignment(statement)
            annotation = getattr(statement, "annotation", None)
            declared = kind_of_annotation(annotation) if annotation else None
        except (ValueError, SyntaxError):
            raise refusal(statement.lineno) from None
        if declared and default is None and not declared.names & {"None", "any"}:
            members = declared.parts if declared.name == "union" else (declared,)
            declared = Kind("union", (Kind("None"), *members))
        defaults[name], kinds[name] = default, declared or kind_of_default(default)
    return defaults, kinds
