"""A notebook's parameters when JupyterLab or plain papermill runs it, and not our runner."""

import re
from pathlib import Path

from trace_lib.display import injected_parameters, notebook_file, notebook_shell, say
from trace_lib.errors import InputError, errors_at
from trace_lib.project import FILE, read_project
from trace_lib.workbench.kinds import Untyped, source_of
from trace_lib.workbench.notebook import read_notebook
from trace_lib.workbench.parameters import read_parameters


def check_parameters() -> None:
    """Give the parameters the values that `figures` would. Call it after the parameters cell.

    Plain papermill passes `-p pool false` as the text "false", which is true, and only warns of a
    misspelt name: this converts such values, or refuses them. In JupyterLab it sets the values
    that trace-lib.toml gives this notebook.

    Examples
    --------
    >>> import trace_lib as tl
    >>> tl.check_parameters()
    """
    if cells := injected_parameters():
        _convert_injected(*cells)
    elif file := notebook_file():
        _take_from_project(Path(file.name))  # a kernel starts in its notebook's folder


def _convert_injected(defaults: str, injected: str) -> None:
    declared, variables = read_parameters("papermill", defaults), notebook_shell().user_ns
    for name in re.findall(r"(?m)^(?!PAPERMILL_)(\w+) = ", injected) if declared.defaults else ():
        value = Untyped(variables[name]) if type(variables[name]) is str else variables[name]
        try:
            variables[name] = declared.checked_value(name, value)
        except InputError as error:
            is_guess = name in declared.defaults and isinstance(value, int | float)
            raise InputError(f"{error}{' To pass text, use -r for -p.' * is_guess}") from None


def _take_from_project(file: Path) -> None:
    project = read_project()
    if not (project.parameters or project.notebooks) or not file.is_file():
        return
    declared = read_notebook(file).parameters
    shared = {name: value for name, value in project.parameters.items() if name in declared}
    with errors_at(FILE):
        values = declared.checked(shared | project.notebooks.get(file.stem, {}))
    notebook_shell().user_ns.update(values)
    if values:
        say(f"From {FILE}: " + ", ".join(f"{n} = {source_of(v)}" for n, v in values.items()))
