"""`trace-lib table`."""

import inspect
from pathlib import Path
from typing import Any

import click

from trace_lib.cli.engine_options import engine_options
from trace_lib.errors import InputError, check_choice
from trace_lib.files import csv_text, write_text
from trace_lib.parallel import Engine

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("name")
@click.argument("more_files", nargs=-1, type=_PATH, metavar="")
@click.option("--store", multiple=True, type=_PATH, help="Default: the synthetic sample.")
@click.option("--cell", multiple=True, help="Default: every cell.")
@click.option("--by", help="What rows are grouped by, such as priority or tier.")
@click.option("--bins", help="Bin edges, such as 0,10,100, for tables that have bins.")
@click.option("--pool", is_flag=True, help="Pool the cells into one, named all.")
@click.option("--pool-by-year", is_flag=True, help="Pool the cells of each trace apart.")
@click.option("--state-changes", multiple=True, type=_PATH, help="Read these, not a store.")
@click.option("--compat", is_flag=True, help="The thesis script's output, faults included.")
@click.option("-o", "--output", type=_PATH, help="Default: standard output.")
@engine_options
def table(
    name: str,
    more_files: tuple[Path, ...],
    store: tuple[Path, ...],
    cell: tuple[str, ...],
    by: str | None,
    bins: str | None,
    pool: bool,
    pool_by_year: bool,
    state_changes: tuple[Path, ...],
    compat: bool,
    output: Path | None,
    engine: Engine,
) -> None:
    """Print a table of a trace as CSV.

    NAME is one of: slowdown, locality, machines, time_waste, resource_waste, task_terminations,
    job_terminations, success_probability, task_outcomes, job_outcomes, load, arrivals,
    scheduling_delay, job_usage.
    """
    from trace_lib import borg

    name = name.replace("-", "_")
    check_choice("table", name, borg.TABLES)
    if more_files and not state_changes:
        raise click.UsageError(f"Unexpected argument {more_files[0]}. Each store takes a --store.")
    given = {"by": by, "bins": bins and _edges(bins), "compat": compat}
    options: dict[str, Any] = {flag: value for flag, value in given.items() if value}
    if state_changes:
        if name != "slowdown" or store or cell or bins:
            raise click.UsageError("--state-changes gives slowdown, without --store or --cell.")
        files = [*state_changes, *more_files]
        result = borg.slowdown_from_state_changes(files, pool=pool or pool_by_year, **options)
        if compat:
            result = result.reset_index(names="")
    else:
        function = borg.TABLES[name]
        for flag in options.keys() - inspect.signature(function).parameters.keys():
            needs = " without --state-changes" if (name, flag) == ("slowdown", "compat") else ""
            raise click.UsageError(f"Table {name} takes no --{flag}{needs}.")
        if not store:
            click.echo("No --store given: using the built-in synthetic sample.", err=True)
        pooling = "year" if pool_by_year else pool
        result = function(store, cells=cell, pool=pooling, engine=engine, **options)
    if compat and name == "locality":
        result = result.astype({"locality": str}).replace({"locality": {"-1.0": "-1"}})
    text = csv_text(result, header=not (compat and name == "locality"))
    if output:
        write_text(output, text)
    else:
        click.echo(text, nl=False)


def _edges(text: str) -> list[float]:
    try:
        return [float(edge) for edge in text.split(",")]
    except ValueError:
        raise InputError(f"--bins takes numbers with commas between them, not {text!r}.") from None
