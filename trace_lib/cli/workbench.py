"""`trace-lib figures`, `sweep` and `init`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import trace_lib
from trace_lib.cli.engine_options import engine_options
from trace_lib.cli.table import STORE_HELP
from trace_lib.files import csv_text


def _assignments(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    from trace_lib.workbench.parameters import Untyped

    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name.strip() and equals):
            raise click.BadParameter(f"expected NAME=VALUE, not {pair!r}.")
        if name.strip() in values:
            raise click.BadParameter(f"{name} is given twice. Put commas between several values.")
        values[name.strip()] = Untyped(value)
    return values


_assigning = functools.partial(click.option, multiple=True, callback=_assignments)


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    """The flags that `figures` and `sweep` share."""

    @click.option("--store", multiple=True, metavar="DIR", help=STORE_HELP)
    @click.option("--where", multiple=True, metavar="SQL", help="Keep what meets it. Repeatable.")
    @_assigning("-p", "--parameter", "parameters", metavar="NAME=VALUE", help="Repeatable.")
    @click.option("--cwd", metavar="DIR", help="Run notebooks here. Default: the project.")
    @click.option("--force", is_flag=True, help="Run even what is up to date.")
    @click.option("--replace", is_flag=True, help="Let the sample replace real results.")
    @click.option("--partial", is_flag=True, help="Take what there is: -p partial=true.")
    @click.option("--dry-run", is_flag=True, help="Say what would run and why, and stop.")
    @click.option("--timeout", type=float, metavar="SECONDS", help="Limit for each run.")
    @engine_options
    @functools.wraps(command)
    def run(partial: bool, parameters: dict[str, Any], **options: Any) -> None:
        command(parameters=parameters | {"partial": True} if partial else parameters, **options)

    return run


@click.command()
@click.argument("notebooks", nargs=-1, metavar="[NOTEBOOK]...")
@click.option("--out", metavar="DIR", help="Output folder. Default: the project's figures/.")
@click.option("--check", is_flag=True, help="Rebuild elsewhere, and fail if any result differs.")
@_run_options
def figures(notebooks: tuple[str, ...], **options: Any) -> None:
    """Rebuild the figures and tables that are stale, and their gallery.

    NOTEBOOK is a path or a name. Default: all of the project's, else the shipped ones.
    """
    gallery = trace_lib.figures(notebooks, **options)
    if not (options["dry_run"] or options["check"]):
        click.echo(gallery)


@click.command()
@click.argument("notebook")
@_assigning("--grid", metavar="NAME=V1,V2", help="Values, or 1..5 to count. Repeat for a product.")
@click.option("--out", required=True, metavar="DIR", help="Output folder. Reuse it to resume.")
@_run_options
def sweep(notebook: str, **options: Any) -> None:
    """Run a notebook at every point of a grid, and join its tables.

    NOTEBOOK is a path, a name, or a sweep file (.yaml). Prints a row for each point.
    """
    click.echo(csv_text(trace_lib.sweep(notebook, **options)), nl=False)


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False))
@click.option("--add", multiple=True, metavar="NAME", help="Copy this shipped notebook.")
def init(folder: str, add: tuple[str, ...]) -> None:
    """Start a project in DIR: its file, notebooks and paper.tex. Overwrites nothing."""
    for path in trace_lib.init_notebooks(folder, add):
        click.echo(path)
    click.echo(f"Run `trace-lib figures` or `jupyter lab` in {Path(folder).resolve()}", err=True)
