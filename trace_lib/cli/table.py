"""`trace-lib table` and `sql`, which print what a store holds as CSV."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import trace_lib
from trace_lib.cli.engine_options import engine_options
from trace_lib.display import say
from trace_lib.errors import InputError, check_choice
from trace_lib.files import csv_text, write_text
from trace_lib.parallel import Engine
from trace_lib.project import read_project

STORE_HELP = "Repeatable. Default: the project's, else the synthetic sample."
_PATH = click.Path(path_type=Path)


def _store_options(command: Callable[..., None]) -> Callable[..., None]:
    """The flags that choose what is read, and where the result goes."""
    for option in [
        click.option("-o", "--output", type=_PATH, help="Default: standard output."),
        click.option("--compat", is_flag=True, help="The thesis's rules, faults included."),
        click.option("--partial", is_flag=True, help="Take what there is of incomplete data."),
        click.option("--where", multiple=True, help="A condition, such as \"tier = 'batch'\"."),
        click.option("--cell", "cells", multiple=True, help="Default: every cell."),
        click.option("--store", multiple=True, type=_PATH, help=STORE_HELP),
    ]:
        command = option(command)
    return command


@click.command()
@click.argument("name")
@click.argument("more_files", nargs=-1, type=_PATH, metavar="")
@_store_options
@click.option("--by", multiple=True, help="What rows are grouped by, such as tier,user.")
@click.option("--bins", help="Bin edges, such as 0,10,100, for tables that have bins.")
@click.option("--ci", type=float, help="Add intervals at this level, such as 0.95.")
@click.option("--resample", help="What intervals take as independent: job (default) or user.")
@click.option("--step", help="The length of a step of load and arrivals, such as 15min or 1D.")
@click.option("--seed", type=int, help="The seed of the intervals. Default: 0.")
@click.option("-n", type=int, help="How many jobs top_jobs lists. Default: 10.")
@click.option("--pool", is_flag=True, help="Pool the cells into one, named all.")
@click.option("--pool-by-year", is_flag=True, help="Pool the cells of each trace apart.")
@click.option("--state-changes", multiple=True, type=_PATH, help="Read these, not a store.")
@engine_options
def table(
    name: str,
    more_files: tuple[Path, ...],
    store: tuple[Path, ...],
    cells: tuple[str, ...],
    bins: str | None,
    pool: bool,
    pool_by_year: bool,
    state_changes: tuple[Path, ...],
    output: Path | None,
    engine: Engine,
    **flags: Any,
) -> None:
    """Print a table of a trace as CSV.

    NAME is one of: totals, top_jobs, slowdown, locality, machines, time_waste, resource_waste,
    task_terminations, job_terminations, success_probability, task_outcomes, job_outcomes, load,
    arrivals, scheduling_delay, job_usage, time_to_termination, machine_availability,
    eviction_causes, job_cycle, job_features, wait_causes.
    """
    from trace_lib import borg
    from trace_lib.history.caveats import caveats_of

    name = name.replace("-", "_")
    check_choice("table", name, borg.TABLES)
    if more_files and not state_changes:
        raise click.UsageError(f"Unexpected argument {more_files[0]}. Each store takes a --store.")
    given = {**flags, "bins": _edges(bins) if bins else None}
    options = {flag: value for flag, value in given.items() if value not in (None, ())}
    compat = options["compat"]
    if state_changes:
        if name != "slowdown" or store or cells or options.keys() - {"by", "compat", "partial"}:
            raise click.UsageError(
                "--state-changes gives slowdown, without --store or --cell. Its files name no "
                "jobs, so it takes only --by, --pool and --compat."
            )
        del options["partial"]
        files = [*state_changes, *more_files]
        result = borg.slowdown_from_state_changes(files, pool=pool or pool_by_year, **options)
        if compat:
            result = result.reset_index(names="")
    else:
        function = borg.TABLES[name]
        for flag in options.keys() - inspect.signature(function).parameters.keys():
            raise click.UsageError(f"Table {name} takes no {'-' if flag == 'n' else '--'}{flag}.")
        _say_if_sample(store)
        pooling = "year" if pool_by_year else pool
        result = function(store, cells=cells, pool=pooling, engine=engine, **options)
    for caveat in caveats_of(result):
        say(f"Scope{f' of cell {caveat.cell}' if caveat.cell else ''}: {caveat.text}.")
    for label, counts in result.attrs.get("left_out", {}).items():
        listed = ", ".join(f"{count:,} {what}" for what, count in counts.items())
        say(f"Left out of cell {label}: {listed}.")
    as_the_script = compat and name == "locality"
    if as_the_script:
        result = result.astype({"locality": str}).replace({"locality": {"-1.0": "-1"}})
    _write(csv_text(result, header=not as_the_script), output)


@click.command()
@click.argument("query")
@_store_options
def sql(query: str, store: tuple[Path, ...], output: Path | None, **options: Any) -> None:
    """Run DuckDB SQL on a store, and print the result as CSV.

    QUERY can read jobs, tasks, attempts, requests and usage, and the rows as ingested in
    task_events, job_events, machine_events and task_usage. DESCRIBE attempts lists the columns.
    """
    _say_if_sample(store)
    trace = trace_lib.open_store(store).where(options.pop("where"))
    _write(csv_text(trace.sql(query, **options)), output)


def _say_if_sample(store: tuple[Path, ...]) -> None:
    if not (store or read_project().store):
        say("No --store given: using the built-in synthetic sample.")


def _write(text: str, output: Path | None) -> None:
    if output:
        write_text(output, text)
    else:
        click.echo(text, nl=False)


def _edges(text: str) -> list[float]:
    try:
        return [float(edge) for edge in text.split(",")]
    except ValueError:
        raise InputError(f"--bins takes numbers with commas between them, not {text!r}.") from None
