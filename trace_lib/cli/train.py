"""`trace-lib train`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from trace_lib.cli.engine_options import engine_options
from trace_lib.cli.simulate import COUNT, FILE, refuse_overwriting, workload_options
from trace_lib.files import csv_text

if TYPE_CHECKING:
    from trace_lib.sim import Workload

_OBJECTIVES = "makespan (the default), completion, slowdown, or a measure such as mean_wait."
_METHODS = click.Choice(["evolution", "deepjs"], case_sensitive=False)


@click.command()
@workload_options
@click.option("--objective", type=str.lower, default="makespan", help=_OBJECTIVES)
@click.option("--method", type=_METHODS, default="evolution", help="Default: evolution.")
@click.option("--out", required=True, type=FILE, help="The same command goes on from this file.")
@click.option("--resume", is_flag=True, help="Refuse if --out is from another command.")
@click.option("--iterations", type=COUNT, help="In all. Default: 60, or 100 for deepjs.")
@click.option("--jobs", type=COUNT, default=10, show_default=True, help="Jobs in a window.")
@click.option("--windows", type=COUNT, help="Consecutive windows to learn from. Default: all.")
@engine_options
def train(workload: Workload, offset: int, jobs: int, windows: int | None, **options: Any) -> None:
    """Learn a policy for `simulate --policy FILE`, and print its learning curve as CSV."""
    from trace_lib.sim import learning

    options["resume"] = options["resume"] or None
    refuse_overwriting("--out", options["out"])
    count = windows or max(1, (workload.jobs - offset) // jobs)
    parts = workload.windows(count, jobs, offset=offset)
    try:
        policy = learning.train(parts, **options)
    except KeyboardInterrupt:
        click.echo("\nStopped. Repeat the command to go on from where it was.", err=True)
        raise
    click.echo(csv_text(policy.history.drop(columns="origin")), nl=False)
