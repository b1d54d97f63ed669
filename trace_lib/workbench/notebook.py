"""Notebooks as files: finding one, reading it without a kernel, and copying them to a project."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from trace_lib import __version__
from trace_lib.errors import InputError, check_choice, listed
from trace_lib.files import PathLike, open_text, write_text
from trace_lib.project import FILE, project_root
from trace_lib.workbench import parameters
from trace_lib.workbench.parameters import INJECTED_TAG, TAG, Parameters

PACKAGE = Path(__file__).resolve().parents[1]
TEMPLATES = PACKAGE / "workbench" / "templates"
# Inside the package when it came from a wheel, beside it in a checkout.
SHIPPED = (PACKAGE if (PACKAGE / "notebooks").is_dir() else PACKAGE.parent) / "notebooks"
_THESIS = (
    *("machine_configurations", "time_waste", "task_slowdown", "resource_waste", "terminations"),
    *("success_probability", "task_outcomes", "machine_outcomes", "job_outcomes"),
    "machine_locality",
)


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
    code = {i: cell["source"] for i, cell in enumerate(cells, 1) if cell["cell_type"] == "code"}
    tagged = [i for i in code if TAG in cells[i - 1]["metadata"]["tags"]]
    declared = parameters.read_parameters(path.name, code[tagged[0]] if tagged else "")
    for i, name in ((n, name) for n in code for name in parameters.constants_set(code[n])):
        if not tagged:
            cause = f"{name} is set in cell {i}, which lacks the tag '{TAG}'."
            declared.refusals[name] = f"{cause} {parameters.TAG_ADVICE}"
        elif i > tagged[0] and (name in declared.defaults or i in tagged):
            cause = f"cell {i} sets {name} to a constant, which would replace your value."
            declared.refusals[name] = f"{cause} Set it only in the one cell with the tag '{TAG}'."
    prose = "\n".join(cell["source"] for cell in cells if cell["cell_type"] == "markdown")
    heading = re.search(r"^#+ +(.+)", prose, re.MULTILINE)
    content = [(cell["cell_type"], cell["source"], cell["metadata"]["tags"]) for cell in cells]
    settings = document["metadata"].get("trace_lib")
    topic = str(settings.get("topic", "")) if isinstance(settings, dict) else ""
    title = heading[1].strip().replace("`", "") if heading else path.stem
    digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()
    source = "\n".join(code.values())
    return Notebook(path.absolute(), document, declared, source, digest, title, topic)


def _read_document(path: Path) -> dict[str, Any]:
    """The notebook without its outputs, or the values that an earlier run injected."""
    with open_text(path) as stream:
        text = stream.read()
    try:
        document: dict[str, Any] = json.loads(text)
        if document["nbformat"] != 4:
            raise ValueError(f"its format is {document['nbformat']}, not 4")
        language = document["metadata"].get("kernelspec", {}).get("language", "python").lower()
        for cell in (cells := document["cells"]):
            cell["source"] = "".join(cell["source"])
            cell.setdefault("metadata", {}).setdefault("tags", [])
            if cell["cell_type"] == "code":
                cell.update(outputs=[], execution_count=None)
        document["metadata"].pop("widgets", None)
        document["cells"] = [c for c in cells if INJECTED_TAG not in c["metadata"]["tags"]]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "its structure is wrong"
        raise InputError(f"{path}: not a notebook ({cause}). Save it from JupyterLab.") from None
    if not language.startswith("python"):
        raise InputError(f"{path}: the notebook is in {language}, and only Python can be run.")
    return document


def init_notebooks(folder: PathLike = ".", add: str | Iterable[str] = ()) -> list[Path]:
    """Start a project: its file, paper.tex, pinned requirements, a README and the first notebooks.

    A file that is already there is left as it is. Returns the files that were written.

    Parameters
    ----------
    folder
        The project's folder, which is created if need be.
    add
        Shipped notebooks to copy, in place of the tour and the thesis's ten.

    Examples
    --------
    >>> import trace_lib as tl
    >>> copied = tl.init_notebooks("thesis")
    """
    project, added = Path(folder).expanduser(), listed(add)
    for name in added:
        check_choice("notebook", name, [path.stem for path in notebooks_in(SHIPPED)])
    originals = {name: TEMPLATES / "project" / name for name in (FILE, "paper.tex", "README.md")}
    for name in added or ("tour", *_THESIS):
        originals[f"notebooks/{name}.ipynb"] = SHIPPED / f"{name}.ipynb"
    originals |= {f"notebooks/sweeps/{path.name}": path for path in SHIPPED.glob("sweeps/*.yaml")}
    texts = {project / name: path.read_text("utf-8") for name, path in originals.items()}
    texts[project / "requirements.txt"] = _pinned_requirements()
    written = [path for path in texts if not (path.exists() or path.is_symlink())]
    for path in written:
        write_text(path, texts[path])
    settings = (project / FILE).read_text("utf-8")
    if new := "".join(f"\n[notebooks.{n}]\n" for n in added if f"[notebooks.{n}]" not in settings):
        write_text(project / FILE, settings + new)  # so that it runs with a store too
    return written


def _pinned_requirements() -> str:
    """The installed version of all that the library needs, since figures vary with them."""
    pins, due = {}, ["trace-lib"]
    while due:
        package = next(iter(metadata.distributions(name=due.pop())), None)
        if package and (name := package.name.lower().replace("_", "-")) not in pins:
            pins[name] = package.version
            needs = map(Requirement, package.requires or ())
            due += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    pins["trace-lib"] = __version__
    return "".join(f"{name}=={version}\n" for name, version in sorted(pins.items()))
