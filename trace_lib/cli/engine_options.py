"""The --engine, --address and --workers flags of every command whose work can be spread."""

import functools
from collections.abc import Callable
from typing import Any

import click

from trace_lib.display import counted
from trace_lib.parallel import ENGINES, Engine


def engine_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the three flags, and pass the command one open `engine` in their place."""

    @click.option("--engine", type=click.Choice(ENGINES, False), default="local", show_default=True)
    @click.option("--address", help="Dask scheduler or Spark master. Default: start a local one.")
    @click.option("--workers", type=int, help="Units run at once. Default: one per core.")
    @functools.wraps(command)
    def run(engine: str, address: str | None, workers: int | None, **options: Any) -> None:
        with Engine(engine, address=address, workers=workers) as opened:
            command(engine=opened, **options)
        _print_efficiency(opened)

    return run


def _print_efficiency(engine: Engine) -> None:
    spread = [run for run in engine.reports if run.workers > 1 or run.engine != "local"]
    if not spread:
        return
    units = counted(sum(run.units for run in spread), "unit")
    workers = counted(max(run.workers for run in spread), f"{engine.kind} worker")
    wall_s = sum(run.wall_s for run in spread)
    efficiency = sum(run.efficiency * run.wall_s for run in spread) / wall_s
    click.echo(f"{units} on {workers} in {wall_s:.1f} s, {efficiency:.0%} efficiency", err=True)
