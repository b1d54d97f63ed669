"""The --engine, --address and --workers flags of every command whose work can be spread."""

import functools
from collections.abc import Callable
from typing import Any

import click

from trace_lib.parallel import ENGINES, Engine


def engine_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the three flags, and pass the command one open `engine` in their place."""

    @click.option(
        "--engine", type=click.Choice(ENGINES), default="local", help="Where the work runs."
    )
    @click.option("--address", help="Dask scheduler or Spark master. Default: start a local one.")
    @click.option("--workers", type=click.IntRange(min=1), help="Default: one per core.")
    @functools.wraps(command)
    def run(engine: str, address: str | None, workers: int | None, **options: Any) -> None:
        with Engine(engine, address=address, workers=workers) as opened:
            command(engine=opened, **options)

    return run
