"""`init`: a new project, with all that an artifact committee needs to rebuild it."""

from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from trace_lib import __version__
from trace_lib.errors import check_choice, listed
from trace_lib.files import PathLike, write_text
from trace_lib.project import FILE
from trace_lib.workbench.notebook import SHIPPED, TEMPLATES, notebooks_in

_THESIS = (
    *("machine_configurations", "time_waste", "task_slowdown", "resource_waste", "terminations"),
    *("success_probability", "task_outcomes", "machine_outcomes", "job_outcomes"),
    "machine_locality",
)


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
    if new := [
        f"\n[notebooks.{name}]\n" for name in added if f"[notebooks.{name}]" not in settings
    ]:
        write_text(project / FILE, settings + "".join(new))  # so that it runs with a store too
    return written


def _pinned_requirements() -> str:
    """The installed version of all that the library needs, since figures vary with them."""
    pins, due = {}, ["trace-lib"]
    while due:
        try:
            package = metadata.distribution(due.pop())
        except metadata.PackageNotFoundError:
            continue
        if (name := package.name.lower().replace("_", "-")) not in pins:
            pins[name] = package.version
            needs = map(Requirement, package.requires or ())
            due += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    pins["trace-lib"] = __version__
    return "".join(f"{name}=={version}\n" for name, version in sorted(pins.items()))
