"""`sweep`: one notebook at many points, resumable, with its tables joined."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from trace_lib.display import say
from trace_lib.errors import InputError
from trace_lib.files import PathLike, csv_text, write_text
from trace_lib.parallel import Engine
from trace_lib.project import Design
from trace_lib.workbench import gallery, records, results
from trace_lib.workbench.fingerprints import digest
from trace_lib.workbench.grids import expand, override, read_sweep_file
from trace_lib.workbench.kinds import source_of
from trace_lib.workbench.notebook import Notebook, find_notebook, read_notebook
from trace_lib.workbench.parameters import STORE
from trace_lib.workbench.results import INDEX, POINTS, RUNS, TABLES, Point
from trace_lib.workbench.runner import Runner, shown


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
    replace: bool = False,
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
    grid, points
        Values by name, whose product is run; or else mappings of names to values, or a DataFrame.
    parameters
        Values that are the same at every point.
    store, where, cwd, force, replace, timeout, engine
        As in `figures`.
    dry_run
        Write nothing, and return each point's `action` and `reason`.

    Examples
    --------
    >>> import trace_lib as tl
    >>> list(tl.sweep("tour", grid={"top": [3, 5]}, out="sweeps/tour", dry_run=True)["action"])
    ['run', 'run']
    """
    runner, path = Runner(out, store, cwd, timeout, engine), Path(notebook).expanduser()
    is_file = path.suffix.lower() in (".yaml", ".yml")
    design = read_sweep_file(path) if is_file else Design(str(find_notebook(notebook)))
    override(design, grid or {}, points, runner.given_values(parameters, where))
    plan = Sweep(runner, design, runner.out)
    runner.judge(plan.runs, force=force, replace=replace)
    if dry_run:
        plan.announce("would run")
        actions = [{"action": "run" if r.reason else "skip", "reason": r.reason} for r in plan.runs]
        return results.prefixed(pd.DataFrame(actions), plan.points(), [1] * len(actions))
    with runner.holding(plan.out):
        runner.judge(plan.runs, force=force, replace=replace)  # another command may have written
        plan.announce("to run")
        plan.write()
        try:
            runner.make(plan.runs, lambda _: None, lambda: None)
        finally:
            plan.write()
    say(f"{RUNS}, {TABLES}/ and {gallery.PAGE} are in {shown(plan.out)}")
    runner.report(plan.runs, "points")
    return results.runs_table(plan.points())


class Sweep:
    """A design's runs, and the index and tables in their folder."""

    def __init__(self, runner: Runner, design: Design, out: Path) -> None:
        self.notebook, self.out = read_notebook(Path(design.notebook)), out.resolve()
        self.varied, points = expand(design, self.notebook.parameters)
        self._check_folder()
        shared, self.runs = runner.project_values(self.notebook), []
        for values in ({**own, **(shared | own)} for own in points):
            label = ", ".join(f"{name}={source_of(values[name]):.60}" for name in self.varied)
            folder = self.out / POINTS / _folder_name(self.notebook, values, self.varied)
            self.runs.append(runner.plan(label, self.notebook, values, folder, self.out))

    def announce(self, verb: str) -> None:
        reasons = Counter(run.reason for run in self.runs if run.reason)
        stale, total = reasons.total(), len(self.runs)
        say(f"{self.out.name}: {total} points: {stale} {verb}, {total - stale} up to date")
        for reason, count in reasons.most_common():
            say(f"  {reason} ({count} of them)")

    def points(self) -> list[Point]:
        return [
            Point(
                f"{POINTS}/{run.folder.name}",
                {name: results.cell_value(value) for name, value in run.values.items()},
                run.blank_record().key,
                None if run.reason else run.record,
            )
            for run in self.runs
        ]

    def tables(self) -> dict[str, str]:
        """Each table that the successful points saved, joined, as CSV by its file's name."""
        points = self.points()
        stems = results.table_names(points).values()
        return {
            f"{s}.csv": csv_text(results.join(self.out, points, s))
            for s in stems
            if results.is_small(points, s)
        }

    def write(self) -> None:
        """Make these points the folder's sweep. Nothing that they outdate stays."""
        points, earlier = self.points(), records.read_versioned(self.out / INDEX) or {}
        index = {
            "notebook": self.notebook.name,
            "varied": self.varied,
            "points": [
                {"folder": p.folder, "parameters": p.parameters, "key": p.key} for p in points
            ],
            "ended": digest([p.record and [p.record.started, p.record.marks] for p in points]),
        }
        if index == earlier and (self.out / RUNS).exists():
            return
        for path in self.out.glob(f"{TABLES}/*.csv"):
            if any(
                (self.out / point["folder"] / path.name).exists() for point in earlier["points"]
            ):
                path.unlink()
        records.write_versioned(self.out / INDEX, index | {"ended": ""})
        write_text(self.out / RUNS, csv_text(results.runs_table(points)))
        ended = [run for run in self.runs if not run.reason]
        title = f"Sweep of {self.notebook.name}: {len(ended)} of {len(points)} points"
        gallery.write_gallery(self.out, title, ended)
        for name, text in self.tables().items():
            write_text(self.out / TABLES / name, text)
        records.write_versioned(self.out / INDEX, index)

    def _check_folder(self) -> None:
        index = records.read_versioned(self.out / INDEX)
        for name in (INDEX, RUNS, TABLES, gallery.PAGE) if index is None else ():
            if (self.out / name).exists():
                raise InputError(
                    f"{self.out}: holds {name}, which no sweep wrote. Use another folder."
                )
        if index and index["notebook"] != self.notebook.name:
            raise InputError(
                f"{self.out}: holds a sweep of {index['notebook']}, not {self.notebook.name}. Use "
                "another folder."
            )


def _folder_name(notebook: Notebook, values: dict[str, Any], varied: list[str]) -> str:
    """Named by what differs from the defaults, so that a wider grid finds its earlier points."""
    defaults = notebook.parameters.defaults
    sources = {n: source_of(v) for n, v in sorted(values.items()) if n != STORE or n in varied}
    own = {name: text for name, text in sources.items() if text != source_of(defaults[name])}
    words = [f"{n}={re.sub(r'[^A-Za-z0-9.-]+', '_', text).strip('_')}" for n, text in own.items()]
    likeness = ",".join(words).encode("ascii", "ignore").decode()[:60] or "defaults"
    return f"{likeness}-{digest(own)[:12]}"
