"""Finding a notebook, and reading its source and parameters without starting a kernel."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trace_lib.errors import InputError, check_choice
from trace_lib.files import PathLike, open_text
from trace_lib.project import project_root
from trace_lib.workbench.parameters import (
    INJECTED_TAG,
    TAG,
    TAG_ADVICE,
    Parameters,
    constants_set,
    read_parameters,
)

PACKAGE = Path(__file__).resolve().parents[1]
TEMPLATES = PACKAGE / "workbench" / "templates"
# Inside the package when it came from a wheel, beside it in a checkout.
SHIPPED = (PACKAGE if (PACKAGE / "notebooks").is_dir() else PACKAGE.parent) / "notebooks"


@dataclass(frozen=True)
class Notebook:
    """A snapshot, so that saving the file during a sweep does not change the later points."""

    path: Path
    document: dict[str, Any]
    parameters: Parameters
    code: str
    digest: str
    title: str
    topic: str

    @property
    def name(self) -> str:
        return self.path.stem


def own_folder() -> Path:
    return (project_root() or Path()) / "notebooks"


def notebooks_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.ipynb") if path.is_file())


def find_notebook(name: PathLike, first: Iterable[Path] = ()) -> Path:
    """The notebook that a path or a bare name stands for. The folders `first` take precedence."""
    given = Path(name).expanduser()
    file = given if given.suffix.lower() == ".ipynb" else Path(f"{given}.ipynb")
    is_bare = str(name) == given.name
    folders = [*first, Path(), *([own_folder(), SHIPPED] if is_bare else [])]
    for folder in folders:
        if (folder / file).is_file():
            return folder / file
    if is_bare and not given.is_file():
        known = {path.stem for folder in folders for path in notebooks_in(folder)}
        check_choice("notebook", file.stem, sorted(known))
    raise InputError(f"{name}: no such notebook. Check the path, which must end in .ipynb.")


def read_notebook(path: Path) -> Notebook:
    document = _read_document(path)
    cells = document["cells"]
    code = {i: cell["source"] for i, cell in enumerate(cells) if cell["cell_type"] == "code"}
    tagged = [i for i in code if TAG in cells[i]["metadata"]["tags"]]
    parameters = read_parameters(path.name, code[tagged[0]] if tagged else "")
    for i in code:
        if not tagged:
            cause = f"is set in cell {i + 1}, which lacks the tag '{TAG}'. {TAG_ADVICE}"
            parameters.refusals |= {name: f"{name} {cause}" for name in constants_set(code[i])}
        elif i > tagged[0]:
            for name in constants_set(code[i]):
                if name in parameters.defaults or i in tagged:
                    parameters.refusals[name] = (
                        f"cell {i + 1} sets {name} to a constant, which would replace your value. "
                        f"Set it only in the one cell that has the tag '{TAG}'."
                    )
    prose = "\n".join(cell["source"] for cell in cells if cell["cell_type"] == "markdown")
    heading = re.search(r"^#+ +(.+)", prose, re.MULTILINE)
    content = [(cell["cell_type"], cell["source"], cell["metadata"]["tags"]) for cell in cells]
    settings = document["metadata"].get("trace_lib")
    topic = str(settings.get("topic", "")) if isinstance(settings, dict) else ""
    return Notebook(
        path=path.absolute(),
        document=document,
        parameters=parameters,
        code="\n".join(code.values()),
        digest=hashlib.sha256(json.dumps(content).encode()).hexdigest(),
        title=heading[1].strip().replace("`", "") if heading else path.stem,
        topic=topic,
    )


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
            cell.setdefault("metadata", {}).setdefault("tags", [])
            if cell["cell_type"] == "code":
                cell.update(outputs=[], execution_count=None)
        document["metadata"].pop("widgets", None)
        document["cells"] = [
            c for c in document["cells"] if INJECTED_TAG not in c["metadata"]["tags"]
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "its structure is wrong"
        raise InputError(f"{path}: not a notebook ({cause}). Save it from JupyterLab.") from None
    if not language.startswith("python"):
        raise InputError(f"{path}: the notebook is in {language}, and only Python can be run.")
    return document
