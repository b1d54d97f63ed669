"""`trace-lib sample` and `trace-lib ingest`."""

from pathlib import Path
from typing import Any

import click

import trace_lib
from trace_lib.cli.engine_options import engine_options
from trace_lib.files import csv_text


@click.command()
@click.option("--out", required=True, type=click.Path(path_type=Path), help="Folder for the cells.")
@click.option("--events", type=int, default=300_000, show_default=True, help="Instance events.")
@click.option("--seed", type=int, default=0, show_default=True)
def sample(out: Path, events: int, seed: int) -> None:
    """Write a synthetic trace as 2019 shards."""
    for folder in trace_lib.write_sample(out, events=events, seed=seed):
        click.echo(folder)
    click.echo(f"Wrote about {events:,} synthetic events.", err=True)


@click.command()
@click.argument("sources", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--store", required=True, type=click.Path(path_type=Path), help="New or existing.")
@click.option("--cell", help="The cell's name. Default: found from the folder or the file.")
@click.option("--sample", type=float, help="Keep this fraction of all jobs, such as 0.05.")
@click.option("--buckets", type=int, help="Least buckets per table. Default: by size.")
@click.option(
    "--format",
    metavar="NAME|FILE",
    help="Such as sacct, or a YAML file that describes a job log. Default: told from the files.",
)
@click.option("--columns", metavar="A,B,...", help="The fields of a job log that has no header.")
@click.option("--timezone", metavar="ZONE", help="Of a job log. Default: the cell's, or UTC.")
@click.option("--anonymise", is_flag=True, help="Replace users, accounts and job names by codes.")
@click.option("--capacity", metavar="FILE|TOTALS", help="An sinfo listing, or cpu=512,gpu=16.")
@click.option("--tiers", metavar="NAME=N,...", help="The lowest priority of each tier of a log.")
@click.option("--replace", is_flag=True, help="Let changed files or settings overwrite a cell's.")
@engine_options
def ingest(sources: tuple[Path, ...], store: Path, **options: Any) -> None:
    """Read shards or job logs into a store, and print what it holds.

    SOURCES are files, or folders to search. All enter, or none. Run it again to resume.
    """
    click.echo(csv_text(trace_lib.ingest(sources, store, **options).summary()), nl=False)
