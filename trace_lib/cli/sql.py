"""`trace-lib sql`."""

from pathlib import Path

import click

from trace_lib.cli.table import print_csv, say_if_sample, store_options


@click.command()
@click.argument("query")
@store_options
def sql(
    query: str,
    store: tuple[Path, ...],
    cell: tuple[str, ...],
    where: tuple[str, ...],
    compat: bool,
    partial: bool,
    output: Path | None,
) -> None:
    """Run DuckDB SQL on a store, and print the result as CSV.

    QUERY can read jobs, tasks, attempts, requests and usage, and the rows as ingested in
    task_events, job_events, machine_events and task_usage. DESCRIBE attempts lists the columns.
    """
    from trace_lib.history.opening import open_store

    say_if_sample(store)
    trace = open_store(store).where(where)
    print_csv(trace.sql(query, cells=cell, compat=compat, partial=partial), output)
