"""`trace-lib figures`, `sweep` and `init`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import trace_lib
from trace_lib.cli.engine_options import engine_options
from trace_lib.files import csv_text


def _assignments(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    from trace_lib.workbench.untyped import Untyped

    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name.strip() and equals):
            raise click.BadParameter(f"expected NAME=VALUE, not {pair!r}.")
        if name.strip() in values:
            raise click.BadParameter(f"{name} is given twice. Put commas between several values.")
        values[name.strip()] = Untyped(value)
    return values


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--store",
            multiple=True,
            metavar="DIR",
            help="Repeatable. Default: the synthetic sample.",
        ),
        click.option(
            "--where", multiple=True, metavar="SQL", help="Keep only what meets it. Repeatable."
        ),
        click.option(
            *("-p", "--parameter", "parameters"),
            multiple=True,
            metavar="NAME=VALUE",
            callback=_assignments,
            help="Set a notebook parameter. Repeatable.",
        ),
        click.option("--cwd", metavar="DIR", help="Run notebooks in this folder. Default: here."),
        click.option("--force", is_flag=True, help="Run even what is up to date."),
        click.option("--dry-run", is_flag=True, help="Say what would run and why, and stop."),
        click.option("--timeout", type=float, metavar="SECONDS", help="Limit for each run."),
    ]
    command = engine_options(command)
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("notebooks", nargs=-1, metavar="[NOTEBOOK]...")
@click.option("--out", default="figures", show_default=True, metavar="DIR", help="Output folder.")
@_run_options
def figures(notebooks: tuple[str, ...], **options: Any) -> None:
    """Rebuild the figures and tables that are stale, and their gallery.

    NOTEBOOK is a path or a name. Default: all of ./notebooks, else the packaged ones.
    """
    gallery = trace_lib.figures(notebooks, **options)
    if not options["dry_run"]:
        click.echo(gallery)


@click.command()
@click.argument("notebook")
@click.option(
    "--grid",
    multiple=True,
    metavar="NAME=V1,V2",
    callback=_assignments,
    help="Values to sweep; 1..5 counts. Repeat for a product.",
)
@click.option("--out", required=True, metavar="DIR", help="Output folder. Reuse it to resume.")
@_run_options
def sweep(notebook: str, **options: Any) -> None:
    """Run a notebook at every point of a grid, and join its tables.

    NOTEBOOK is a path, a name, or a sweep file (.yaml). Prints a row for each point.
    """
    click.echo(csv_text(trace_lib.sweep(notebook, **options)), nl=False)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Start a project in DIR: notebooks and paper.tex. Overwrites nothing."""
    written = trace_lib.init_notebooks(folder)
    for path in written:
        click.echo(path)
    click.echo(
        f"Copied {len(written)} files; any that were already there are unchanged. "
        f"Run `trace-lib figures` or `jupyter lab` in {folder.resolve()}",
        err=True,
    )
