"""`trace-lib train`."""

import click


@click.command()
def train() -> None:
    """Learn a scheduling policy from windows of a workload."""
    raise click.ClickException("Training is not available yet.")
