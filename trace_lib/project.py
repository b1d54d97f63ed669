"""trace-lib.toml: a project's store, parameters, style and sweeps."""

import os
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from trace_lib.errors import InputError, check_choice, errors_at, listed
from trace_lib.files import open_text

FILE = "trace-lib.toml"
RUN_VARIABLE = "TRACE_LIB_RUN"  # the runner's store and style, which stand in for the file's


class Style(msgspec.Struct):
    """See `plots.use_style`."""

    venue: str = "acm"
    column_in: float | None = None
    page_in: float | None = None
    font: str | None = None
    monochrome: bool = False
    labels: dict[str, str] = {}
    stars: bool = True
    little_data: bool = True


class Design(msgspec.Struct):
    """What to sweep, before its values are checked."""

    notebook: str
    grid: dict[str, Any] = {}
    points: list[dict[str, Any]] = []
    parameters: dict[str, Any] = {}


class Project(msgspec.Struct):
    store: str | list[str] = []
    cwd: str = "."
    parameters: dict[str, Any] = {}
    style: Style = msgspec.field(default_factory=Style)
    notebooks: dict[str, dict[str, Any]] = {}
    sweeps: dict[str, Design] = {}


def project_root() -> Path | None:
    """The nearest folder, from the working folder upwards, that holds a project file."""
    return next((f for f in (Path.cwd(), *Path.cwd().parents) if (f / FILE).is_file()), None)


def read_project() -> Project:
    """The project's settings, with absolute stores. Outside a project, the defaults."""
    if RUN_VARIABLE in os.environ:
        return msgspec.json.decode(os.environ[RUN_VARIABLE], type=Project)
    if not (root := project_root()):
        return Project()
    with open_text(root / FILE) as stream:
        text = stream.read()
    with errors_at(root / FILE):
        try:
            document = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{error}. Write `key = value`, with text in quotes.") from None
        sweeps = document.get("sweeps")
        for name, sweep in sweeps.items() if isinstance(sweeps, dict) else ():
            checked(sweep, Design, f"[sweeps.{name}]")
        checked(document.get("style", {}), Style, "[style]")
        project: Project = checked(document, Project, "at the top")
    project.store = [str(root / Path(path).expanduser()) for path in listed(project.store) if path]
    return project


def checked(settings: Any, kind: Any, place: str) -> Any:
    """The settings as a `kind`. A wrong key or type is an `InputError`."""
    with errors_at(place):
        for key, value in settings.items() if isinstance(settings, dict) else ():
            check_choice("key", key, kind.__struct_fields__)
            if key == "venue":
                check_choice(key, value, ["acm", "ieee", "usenix"])
        try:
            return msgspec.convert(settings, kind)
        except msgspec.ValidationError as error:
            raise InputError(f"{error}.".replace("$.", "")) from None
