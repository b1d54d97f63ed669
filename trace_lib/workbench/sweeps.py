"""`sweep`: one notebook at many points, resumable, with its tables joined."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trace_lib.display import say
from trace_lib.errors import InputError
from trace_lib.files import PathLike
from trace_lib.parallel import Engine
from trace_lib.workbench import gallery, records, results
from trace_lib.workbench.finding import find_notebook
from trace_lib.workbench.fingerprints import digest
from trace_lib.workbench.grids import Design, expand, read_sweep_file
from trace_lib.workbench.kinds import source_of
from trace_lib.workbench.notebook import Notebook, read_notebook
from trace_lib.workbench.results import Point
from trace_lib.workbench.runner import Run, Runner, shown

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    notebook: PathLike,
    *,
    out: PathLike,
    grid: Mapping[str, Any] | None = None,
    points: Iterable[Mapping[str, Any]] | None = None,
    parameters: Mapping[str, Any] | None = None,
    store: PathLike | Iterable[PathLike] = (),
    where: str | Iterable[str] = (),
    cwd: PathLike | None = None,
    force: bool = False,
    dry_run: bool = False,
    timeout: float | None = None,
    engine: Engine | str | None = None,
) -> pd.DataFrame:
    """Run a notebook at each point that `out` does not already hold, and return runs.csv's table.

    If any points fail, the others finish and then `TraceLibError` is raised. `read_sweep` gives
    the results either way.

    Parameters
    ----------
    notebook
        A path, a bare name, or a sweep file (.yaml), whose settings the other arguments override.
    out
        The output folder. Use it again to resume, or to widen the grid.
    grid
        Values by name. Their product is run, and may have at most 10,000 points.
    points
        In place of a grid: mappings of names to values, or a DataFrame's rows.
    parameters
        Values that are the same at every point.
    store, where, cwd, force, timeout, engine
        As in `figures`.
    dry_run
        Write nothing, and return each point's `action` and `reason`.

    Examples
    --------
    >>> import trace_lib as tl
    >>> list(tl.sweep("tour", grid={"top": [3, 5]}, out="sweeps/tour", dry_run=True)["action"])
    ['run', 'run']
    """
    runner = Runner(out, cwd, force, timeout, engine)
    is_file = Path(notebook).suffix.lower() in (".yaml", ".yml")
    design = (
        read_sweep_file(Path(notebook).expanduser()) if is_file else Design(find_notebook(notebook))
    )
    source = read_notebook(design.notebook)
    design.override(grid or {}, points, runner.given_values(parameters, store, where))
    varied, values = expand(design, source.parameters)

    runs = _plan(runner, source, varied, values)
    say(f"Using the notebook {source.path}")
    runner.open_stores(runs, build_sample=not dry_run)
    if dry_run:
        _announce(runs, "would run")
        actions = [{"action": "run" if r.reason else "skip", "reason": r.reason} for r in runs]
        return results.beside_parameters(_points(runs), actions)
    with runner.holding():
        runs = _plan(runner, source, varied, values)  # another command may have written
        _announce(runs, "to run")
        table = _run(runner, runs, varied)
    runner.report(runs, "points")
    return table


def _plan(
    runner: Runner, notebook: Notebook, varied: list[str], points: list[dict[str, Any]]
) -> list[Run]:
    earlier = _earlier_points(notebook, varied, runner.out)
    runs = []
    for values in points:
        label = ", ".join(f"{name}={source_of(values[name]):.60}" for name in varied)
        folder = runner.out / results.POINTS / _folder_name(notebook, values)
        run = runner.plan(label, notebook, values, folder)
        before = earlier.get(repr([results.cell_value(values[name]) for name in varied]))
        if before and not folder.exists() and (old := records.read_record(runner.out / before)):
            changes = records.changes(old, run.record, runner.out / before, runner.prints)
            run.reason = "; ".join(changes) or run.reason
        runs.append(run)
    return runs


def _earlier_points(notebook: Notebook, varied: list[str], out: Path) -> dict[str, str]:
    """The last sweep's folders by their varied values. Refuses a folder that is not ours."""
    index = records.read_versioned(out / results.INDEX)
    if index is None:
        for name in (results.INDEX, results.RUNS, results.TABLES, gallery.PAGE):
            if (out / name).exists():
                raise InputError(f"{out}: holds {name}, which no sweep wrote. Use another folder.")
        return {}
    if index["notebook"] != notebook.name:
        raise InputError(
            f"{out}: holds a sweep of {index['notebook']}, not {notebook.name}. Use another folder."
        )
    return {
        repr([point["parameters"].get(name) for name in varied]): point["folder"]
        for point in index["points"]
    }


def _folder_name(notebook: Notebook, values: dict[str, Any]) -> str:
    """Named by what differs from the defaults, so that a wider grid finds its earlier points."""
    defaults = notebook.parameters.defaults
    sources = {name: source_of(value) for name, value in sorted(values.items())}
    own = {n: text for n, text in sources.items() if text != source_of(defaults[n])}
    words = [f"{n}={re.sub(r'[^A-Za-z0-9.-]+', '_', text).strip('_')}" for n, text in own.items()]
    likeness = ",".join(words).encode("ascii", "ignore").decode()[:60] or "defaults"
    return f"{likeness}-{digest(own)[:12]}"


def _announce(runs: list[Run], verb: str) -> None:
    reasons = Counter(run.reason for run in runs if run.reason)
    stale = reasons.total()
    say(f"{len(runs)} points: {stale} {verb}, {len(runs) - stale} up to date")
    for reason, count in reasons.most_common():
        say(f"  {reason} ({count} of them)")


def _points(runs: list[Run]) -> list[Point]:
    return [
        Point(
            f"{results.POINTS}/{run.folder.name}",
            {name: results.cell_value(value) for name, value in run.values.items()},
            run.record.key,
            None if run.reason else run.record,
        )
        for run in runs
    ]


def _run(runner: Runner, runs: list[Run], varied: list[str]) -> pd.DataFrame:
    out, name = runner.out, runs[0].notebook.name
    if runner.force:  # whatever called for it also outdates the points of earlier grids
        for folder in out.glob(f"{results.POINTS}/*"):
            records.mark_stale(folder, "forced")
    results.begin(out, name, varied, _points(runs))
    due = 0.0

    def on_end(run: Run) -> None:
        nonlocal due
        if run.record.status != "ok":
            say(f"{run.label}: FAILED")
        if (start := time.monotonic()) >= due:  # at most a twentieth of the time goes on this
            results.write_runs(out, _points(runs))
            due = start + 20 * (time.monotonic() - start)

    try:
        runner.make_stale(runs, "Points", on_end)
    finally:
        table = results.write_runs(out, _points(runs))
        ended = [run for run in runs if not run.reason]
        done = [gallery.Section(run.label, "Points", run.folder, run.record, "") for run in ended]
        gallery.write_gallery(out, f"Sweep of {name}: {len(done)} of {len(runs)} points", done)
    joined = results.write_tables(out, _points(runs))
    results.warn_of_idle_parameters(varied, _points(runs))
    succeeded = sum(run.record.status == "ok" for run in runs)
    listing = ", ".join([results.RUNS, *joined[:6], *["..."] * (len(joined) > 6), gallery.PAGE])
    say(f"{succeeded} of {len(runs)} points are in {shown(out)}: {listing}")
    if others := len(list((out / results.POINTS).iterdir())) - len(runs):
        say(f"{others} points of earlier sweeps stay in {results.POINTS}/, outside these tables.")
    return table
