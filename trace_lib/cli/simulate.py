"""`trace-lib simulate` and `train`, which read a workload in the same way."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from trace_lib.cli.engine_options import engine_options
from trace_lib.errors import check_choice
from trace_lib.files import csv_text, output_file
from trace_lib.parallel import Engine

if TYPE_CHECKING:
    import pandas as pd

    from trace_lib.sim import Cluster, Scheduler, Workload

_RULES = ("order", "place", "backfill", "backfill_order", "preempt", "predict")
_OPTIONS = ("overcommit", "compat", "kill_at_requested", "decision_s", "horizon")
_CLUSTER = ("machines", "machine_type", "resource", "cpu", "memory", "disk", "gpu")
_ROWS_PER_WRITE = 100_000
_COUNT, _AMOUNT = click.IntRange(min=1), click.FloatRange(min=0)
_TYPE = (click.IntRange(1, 1_000_000), _AMOUNT, _AMOUNT)
_FILE = click.Path(dir_okay=False, path_type=Path)
_OBJECTIVES = "makespan (the default), completion, slowdown, or a measure such as mean_wait."
_METHODS = click.Choice(["evolution", "deepjs"], case_sensitive=False)


def _workload_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add what `simulate` and `train` share, and pass the command a `workload` on its cluster."""

    @click.argument("path", metavar="WORKLOAD", type=click.Path(path_type=Path))
    @click.option("--machines", type=_COUNT, help="Default: 5, or one pool for an SWF log.")
    @click.option("--cpu", type=_AMOUNT, help="Per machine. Default: 64, or the log's MaxProcs.")
    @click.option("--memory", type=_AMOUNT, help="Per machine. Default: 1.")
    @click.option("--disk", type=_AMOUNT, help="Per machine. Default: 1.")
    @click.option("--gpu", type=_AMOUNT, help="Per machine. Default: none.")
    @click.option(
        "--resource",
        type=(str, _AMOUNT),
        multiple=True,
        metavar="NAME AMOUNT",
        help="Any other resource, per machine.",
    )
    @click.option(
        "--machine-type",
        type=_TYPE,
        multiple=True,
        metavar="COUNT CPU MEMORY",
        help="Repeat for machines of mixed sizes.",
    )
    @click.option("--nodes", type=_FILE, help="For Alibaba's GPU trace: its list of nodes.")
    @click.option("--from-cell", metavar="NAME", help="If WORKLOAD is a store: its cell.")
    @click.option("--where", multiple=True, metavar="SQL", help="If it is a store: which jobs.")
    @click.option("--start-h", default=0.0, help="If it is a store: the hour at which to begin.")
    @click.option("--hours", type=float, help="If it is a store: how many hours to take.")
    @click.option("--partial", is_flag=True, help="If it is a store: take unfinished tasks too.")
    @click.option("--offset", type=click.IntRange(min=0), default=0, help="Jobs to skip.")
    @click.option("--overcommit", type=float, default=1.0, help="A factor on every capacity.")
    @click.option("--compat", is_flag=True, help="Give CloudSimPy's numbers, its faults included.")
    @click.option("--seed", type=click.IntRange(min=0), default=0, help="For all that draws lots.")
    @functools.wraps(command)
    def run(path: Path, from_cell: str | None, where: list[str], **options: Any) -> None:
        from trace_lib import sim

        part = {name: options.pop(name) for name in ("start_h", "hours", "partial", "nodes")}
        workload = sim.read_workload(path, cell=from_cell, where=list(where) or None, **part)
        workload.cluster = _resized(workload.cluster, **{x: options.pop(x) for x in _CLUSTER})
        command(workload=workload, **options)

    return run


def _refuse_overwriting(flag: str, target: Path | None, **inputs: Path | str | None) -> None:
    """Refuse an output that is the command's WORKLOAD, or one of these other inputs."""
    for what, path in {"workload": click.get_current_context().params["path"], **inputs}.items():
        if target and path and target.exists() and Path(path).exists() and target.samefile(path):
            raise click.UsageError(f"{flag} would overwrite the {what}. Name another file.")


def _resized(
    own: Cluster, machines: int | None, machine_type: Any, resource: Any, **amounts: Any
) -> Cluster:
    """The workload's own cluster, changed as the flags say."""
    from trace_lib import sim

    sizes = {name: amount for name, amount in amounts.items() if amount is not None}
    sizes |= dict(resource)
    if machine_type:
        if machines or sizes.keys() & {"cpu", "memory"}:
            raise click.UsageError("--machine-type replaces --machines, --cpu and --memory.")
        each = [size for count, *size in machine_type for _ in range(count)]
        (sizes["cpu"], sizes["memory"]), machines = zip(*each, strict=True), len(each)
    if not (sizes or machines):
        return own
    if sizes.keys() & {"machines", "names"}:
        raise click.UsageError("--resource cannot be named machines or names.")
    if own.machines.equals(sim.Cluster().machines):  # nobody gave those
        return sim.Cluster(machines, **sizes)
    kept = own.machines[[name for name in own.resources if name not in sizes]]
    if machines is None:
        return sim.Cluster(names=own.names, features=own._features or None, **kept, **sizes)
    for name in kept.columns[kept.nunique() > 1]:
        raise click.UsageError(f"The workload's machines differ in {name}, so give --{name} too.")
    return sim.Cluster(machines, **kept.iloc[0], **sizes)


@click.command()
@_workload_options
@click.option(
    "--policy",
    metavar="NAME|FILE",
    help="first_fit (the default), best_fit, tetris, drf, sjf, longest_first, critical_path, "
    "random, fcfs, easy, conservative, easy_sjbf, easy_predicted, srtf or las; or a file from "
    "`trace-lib train`. The six rules below change a named policy.",
)
@click.option("--order", metavar="RULE", help="submit, estimate, remaining, attained, ...")
@click.option("--place", metavar="RULE", help="first_fit, best_fit or worst_fit.")
@click.option("--backfill", metavar="RULE", help="greedy, none, easy or conservative.")
@click.option("--backfill-order", metavar="RULE", help="As --order, for what is backfilled.")
@click.option("--preempt", metavar="RULE", help="priority or order.")
@click.option("--predict", metavar="RULE", help="estimate, duration or last_two.")
@click.option(
    "--set",
    "columns",
    multiple=True,
    metavar="COLUMN=VALUE",
    help="Give every task this number, true or false, or the value of another column, as in "
    "checkpoint_every=3600, gang=true or estimate=requested. Repeat for several.",
)
@click.option("--load", type=float, help="Scale the arrivals to this offered load.")
@click.option("--outages", type=_FILE, help="A CSV of machine, down, up, each counted from 0.")
@click.option("--kill-at-requested", is_flag=True, help="End a job at its requested time.")
@click.option("--decision-s", type=float, default=0.0, help="Seconds that each start takes.")
@click.option("--horizon", type=float, help="Stop this many seconds after the first job.")
@click.option("--warmup", type=float, default=0.0, help="Leave this share of the jobs unmeasured.")
@click.option("--by", metavar="COLUMN", help="Print a row for each value, such as of user.")
@click.option("--jobs", type=_COUNT, help="Jobs in a window. Default: the rest, shared evenly.")
@click.option("--windows", type=_COUNT, default=1, help="Consecutive windows, a row for each.")
@click.option("--schedule", type=_FILE, help="Write a CSV row per attempt to this file.")
@click.option("--store", metavar="DIR", help="Write the run into this store, for `table`.")
@click.option("--cell", help="Its name there. Default: simulated.")
@click.option("--replace", is_flag=True, help="Replace an earlier run of that name.")
@engine_options
def simulate(workload: Workload, engine: Engine, **flags: Any) -> None:
    """Schedule a workload file or a trace store, and print its measures as CSV."""
    from trace_lib import sim
    from trace_lib.sim.workloads.tables import read_table

    given, options = SimpleNamespace(**flags), {name: flags[name] for name in _OPTIONS}
    _refuse_overwriting("--schedule", given.schedule, policy=given.policy, outages=given.outages)
    for flag in (x for x in ("schedule", "store", "by") if flags[x] and given.windows > 1):
        raise click.UsageError(f"--{flag} holds one window. Choose it with --offset and --jobs.")
    if given.cell is not None and not given.store:
        raise click.UsageError("--cell names the run in a store. Give --store too.")
    scheduler = _scheduler(given.policy or "first_fit", {x: flags[x] for x in _RULES if flags[x]})
    if given.columns:
        workload = workload.assign(**dict(_column(x, workload) for x in given.columns))
    parts = workload.windows(given.windows, given.jobs, offset=given.offset)
    if given.load is not None:
        parts = [part.with_load(given.load) for part in parts]
    if given.outages:
        options["outages"] = read_table(given.outages, ("machine", "down", "up"))
    if given.windows == 1:
        run = sim.simulate(parts[0], scheduler, seed=given.seed, **options).trimmed(given.warmup)
        rows = run.metrics_by(given.by).drop(columns="origin") if given.by else run.metrics
        if given.schedule:
            _write_schedule(given.schedule, run.schedule)
        if given.store:
            cell = "simulated" if given.cell is None else given.cell
            sim.write_store(run, given.store, cell=cell, replace=given.replace)
    else:
        options |= {"seeds": [given.seed], "warmup": given.warmup, "engine": engine}
        rows = sim.compare(parts, [scheduler], **options).loc[:, "policy":"makespan_bound"]
        del rows["makespan_bound"]
    for caveat in rows.attrs["caveats"]:
        click.echo(f"Scope: {caveat.text}.", err=True)
    _report_load([sim.offered_load(part, overcommit=given.overcommit) for part in parts])
    click.echo(csv_text(rows), nl=False)


@click.command()
@_workload_options
@click.option("--objective", type=str.lower, default="makespan", help=_OBJECTIVES)
@click.option("--method", type=_METHODS, default="evolution", help="Default: evolution.")
@click.option("--out", required=True, type=_FILE, help="The same command goes on from this file.")
@click.option("--resume", is_flag=True, help="Refuse if --out is from another command.")
@click.option("--iterations", type=_COUNT, help="In all. Default: 60, or 100 for deepjs.")
@click.option("--jobs", type=_COUNT, default=10, show_default=True, help="Jobs in a window.")
@click.option("--windows", type=_COUNT, help="Consecutive windows to learn from. Default: all.")
@engine_options
def train(workload: Workload, offset: int, jobs: int, windows: int | None, **options: Any) -> None:
    """Learn a policy for `simulate --policy FILE`, and print its learning curve as CSV."""
    from trace_lib.sim import learning

    options["resume"] = options["resume"] or None
    _refuse_overwriting("--out", options["out"])
    count = windows or max(1, (workload.jobs - offset) // jobs)
    parts = workload.windows(count, jobs, offset=offset)
    try:
        policy = learning.train(parts, **options)
    except KeyboardInterrupt:
        click.echo("\nStopped. Repeat the command to go on from where it was.", err=True)
        raise
    click.echo(csv_text(policy.history.drop(columns="origin")), nl=False)


def _scheduler(policy: str, rules: dict[str, Any]) -> str | Scheduler:
    from trace_lib import sim

    if not rules:
        return policy
    check_choice("policy for these rules", policy, sim.SCHEDULERS)
    return dataclasses.replace(sim.SCHEDULERS[policy], name=None, **rules)


def _column(setting: str, workload: Workload) -> tuple[str, Any]:
    from trace_lib.sim.tasks import MODEL_COLUMNS

    name, _, text = map(str.strip, setting.partition("="))
    if not (name and text):
        raise click.UsageError(f"--set {setting} needs the form COLUMN=VALUE.")
    check_choice("column for --set", name, [*MODEL_COLUMNS, *workload.cluster._named])
    try:
        return name, float(text)
    except ValueError:
        return name, {"true": True, "false": False}.get(text.lower(), text)


def _report_load(loads: list[float]) -> None:
    known = sorted(load for load in loads if load >= 0)
    ends = dict.fromkeys(f"{load:.3g}" for load in known[:1] + known[-1:])
    text = " to ".join(ends) or "undefined, as all jobs arrive at once"
    click.echo(f"Offered load: {text}", err=True)


def _write_schedule(path: Path, schedule: pd.DataFrame) -> None:
    with output_file(path) as stream:
        for first in range(0, len(schedule), _ROWS_PER_WRITE):
            rows = schedule.iloc[first : first + _ROWS_PER_WRITE].drop(columns="origin")
            stream.write(csv_text(rows, header=first == 0).encode())
