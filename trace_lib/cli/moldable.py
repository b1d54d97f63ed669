"""`trace-lib moldable`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

_ALGORITHMS = click.Choice(["heft", "approx2", "approx32", "pack", "best"], case_sensitive=False)
_ORDERS = click.Choice(["lpt", "spt", "ratio"], case_sensitive=False)


@click.command()
@click.option("-i", "--input", "path", required=True, help="The instance, as JSON or YAML.")
@click.option("--algorithm", type=_ALGORITHMS, default="heft", help="Default: heft. best runs all.")
@click.option("-p", "--priorization", "priority", type=_ORDERS, help="HEFT's order. Default: lpt.")
@click.option("-s", "--sequential", is_flag=True, help="HEFT gives a task one core, not all.")
@click.option("--csv", type=click.Path(dir_okay=False), help="Write the schedule as CSV.")
@click.option("-j", "--jedule", type=click.Path(dir_okay=False), help="Write it as Jedule XML.")
@click.option("--time-limit", default=60.0, show_default=True, help="Seconds for approx32.")
@click.option("--seed", default=0, show_default=True, help="Seeds the retries of pack.")
@click.option("--compat", is_flag=True, help="Order tasks as the published program does.")
def moldable(path: str, csv: str | None, jedule: str | None, **options: Any) -> None:
    """Schedule moldable tasks on cores and GPUs."""
    from trace_lib.moldable import lower_bound, read_instance, solve, write_csv, write_jedule
    from trace_lib.moldable.schedules import twelve_digits

    _check_distinct(path, csv, jedule)
    instance = read_instance(path)
    with _native_output_discarded():
        schedule = solve(instance, **options)
    click.echo(f"total_solve_time: {schedule.attrs['solve_seconds']:.6f}")
    if options["algorithm"] == "heft":
        click.echo(f"prio: {options['priority'] or (None if options['compat'] else 'lpt')}")
        click.echo(f"seq_only: {options['sequential']:d}")
    click.echo(f"makespan: {twelve_digits(schedule['end'].max())}")
    click.echo(f"lower_bound: {twelve_digits(lower_bound(instance))}")
    if csv:
        write_csv(schedule, csv)
    if jedule:
        write_jedule(schedule, instance, jedule)


def _check_distinct(*paths: str | None) -> None:
    files = [os.path.realpath(path) for path in paths if path and not path.startswith("/dev/")]
    if len(set(files)) < len(files):
        raise click.UsageError("--input, --csv and --jedule must name different files.")


@contextmanager
def _native_output_discarded() -> Iterator[None]:
    """HiGHS prints debugging lines from C++ even when told to be silent, past `sys.stdout`."""
    import ctypes

    sys.stdout.flush()
    saved, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    try:
        yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)  # or C's buffer would be written at exit
        os.dup2(saved, 1)
        os.close(saved)
        os.close(nowhere)
