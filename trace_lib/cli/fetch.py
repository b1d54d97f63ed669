"""`trace-lib fetch`."""

from pathlib import Path
from typing import Any

import click

import trace_lib


@click.command()
@click.option("--cell", required=True, metavar="a..h|2011", help="A cell of 2019, or 2011.")
@click.option(
    "--table",
    "tables",
    multiple=True,
    metavar="NAME",
    help="instance_events, collection_events, machine_events or instance_usage, or a 2011 name. "
    "Repeat for more. Default: the three event tables.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The cell gets a folder inside this one.",
)
@click.option(
    "--store",
    type=click.Path(file_okay=False, path_type=Path),
    help="Ingest each shard into this store as it arrives, and then delete it.",
)
@click.option("--sample", type=float, help="With --store, keep this fraction of all jobs.")
@click.option(
    "--form",
    metavar="json|parquet",
    help="Which of 2019's two forms. Default: the one already there, else json.",
)
@click.option("--endpoint", metavar="URL", help="Another server with the Cloud Storage API.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before a download of over 1 GB.")
def fetch(**options: Any) -> None:
    """Download a cell from Google's public buckets.

    Prints the folder to ingest, or the store. Run it again to resume.
    """
    click.echo(trace_lib.fetch(**options))
