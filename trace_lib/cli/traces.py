"""The commands that get data, and put it into a store."""

from typing import Any

import click

import trace_lib
from trace_lib.cli.engine_options import engine_options
from trace_lib.download.slurm import export_slurm, slurm_script
from trace_lib.files import csv_text


@click.command()
@click.option("--out", required=True, help="Folder for the cells.")
@click.option("--events", type=int, default=300_000, show_default=True, help="Instance events.")
@click.option("--seed", type=int, default=0, show_default=True)
def sample(out: str, events: int, seed: int) -> None:
    """Write a synthetic trace as 2019 shards."""
    for folder in trace_lib.write_sample(out, events=events, seed=seed):
        click.echo(folder)
    click.echo(f"Wrote about {events:,} synthetic events.", err=True)


@click.command()
@click.argument("sources", nargs=-1, required=True)
@click.option("--store", required=True, help="New or existing.")
@click.option("--cell", help="The cell's name. Default: found from the folder or the file.")
@click.option("--sample", type=float, help="Keep this fraction of all jobs, such as 0.05.")
@click.option("--buckets", type=int, help="Least buckets per table. Default: by size.")
@click.option("--format", metavar="NAME|FILE", help="Such as sacct, or a log's YAML description.")
@click.option("--columns", metavar="A,B,...", help="The fields of a job log that has no header.")
@click.option("--timezone", metavar="ZONE", help="Of a job log. Default: the cell's, or UTC.")
@click.option("--anonymise", is_flag=True, help="Replace users, accounts and job names by codes.")
@click.option("--capacity", metavar="FILE|TOTALS", help="An sinfo listing, or cpu=512,gpu=16.")
@click.option("--tiers", metavar="NAME=N,...", help="The lowest priority of each tier of a log.")
@click.option("--replace", is_flag=True, help="Let changed files or settings overwrite a cell's.")
@engine_options
def ingest(sources: tuple[str, ...], store: str, **options: Any) -> None:
    """Read shards or job logs into a store, and print what it holds.

    SOURCES are files, or folders to search. All enter, or none. Run it again to resume.
    """
    click.echo(csv_text(trace_lib.ingest(sources, store, **options).summary()), nl=False)


@click.command()
@click.option("--cell", required=True, metavar="a..h|2011", help="A cell of 2019, or 2011.")
@click.option(
    "--table",
    "tables",
    multiple=True,
    help="instance_events, collection_events, machine_events or instance_usage, or a 2011 name. "
    "Repeat for more. Default: the three event tables.",
)
@click.option("--out", help="The cell gets a folder inside this one.")
@click.option("--store", help="Ingest each shard into this store as it arrives, then delete it.")
@click.option("--sample", type=float, help="With --store, keep this fraction of all jobs.")
@click.option("--form", metavar="json|parquet", help="Default: the one already there, else json.")
@click.option("--endpoint", metavar="URL", help="Another server with the Cloud Storage API.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before a download of over 1 GB.")
def fetch(**options: Any) -> None:
    """Download a cell from Google's public buckets.

    Prints the folder to ingest, or the store. Run it again to resume.
    """
    click.echo(trace_lib.fetch(**options))


@click.command()
@click.option("--since", required=True, metavar="DATE", help="Such as 2025-01-01.")
@click.option("--out", default="slurm-export", show_default=True, help="A new folder.")
@click.option("--print", "as_script", is_flag=True, help="Print a shell script that does it.")
def slurm(since: str, out: str, as_script: bool) -> None:
    """Export this Slurm cluster's jobs, nodes and rules.

    Run it on a login node. It prints the folder to ingest.
    """
    click.echo(slurm_script(since, out) if as_script else export_slurm(since, out))


@click.command()
@click.option("--store", required=True, help="The store's folder.")
def verify(store: str) -> None:
    """Check every file of a store against its checksum.

    Lists the files that are lost or damaged, and exits with 1 if there are any.
    """
    faults = trace_lib.verify(store)
    if len(faults):
        click.echo(csv_text(faults), nl=False)
        raise click.ClickException(f"{store}: {len(faults):,} of its files are lost or damaged.")
    click.echo(f"{store}: every file is sound.", err=True)
