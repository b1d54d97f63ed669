"""Sweeps against plain papermill, a rebuild with nothing stale, and 200 points on 8 workers."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import trace_lib as tl
from tests.benchmarks.harness import Row, measure_process
from tests.workbench.building import SAVE, processes_in, write_notebook

COMMAND = (sys.executable, "-m", "trace_lib")
SEABORN_CELLS = (
    "import builtins, matplotlib as mpl, numpy as np, pandas as pd, seaborn as sns\n"
    "import trace_lib as tl",
    "leaked = hasattr(builtins, 'mark') or mpl.rcParams['lines.linewidth'] == 3\n"
    "builtins.mark = mpl.rcParams['lines.linewidth'] = 3",
    "waits = np.random.default_rng(seed).exponential(size=500)\n"
    "table = pd.DataFrame({'wait_s': waits, 'leaked': leaked, 'origin': 'synthetic'})",
    "tl.save_figure(sns.ecdfplot(table, x='wait_s'), 'waits', table)",
)


def cpu_seconds(*command, **options):
    """The CPU time of a command and of every process that it waited for."""
    before = sum(os.times()[2:4])
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)
    return sum(os.times()[2:4]) - before


def against_papermill(folder):
    notebook = write_notebook(folder / "small.ipynb", "seed = 0", *SEABORN_CELLS)
    # The kernel named python3 starts whichever `python` comes first.
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    papermill = (sys.executable, "-m", "papermill", notebook, "plain.ipynb", "-p", "seed")
    plain = sum(cpu_seconds(*papermill, i, cwd=folder, env=env) for i in range(8))
    sweep = ("sweep", notebook, "--grid", "seed=0..7", "--out", "small", "--workers", 1)
    ours = cpu_seconds(*COMMAND, *sweep, cwd=folder)
    leaks = int(tl.read_sweep(folder / "small").groupby("seed")["leaked"].any().sum())
    return [
        Row(
            "8 points of a small seaborn notebook, one worker, against papermill per point",
            f"{plain / ours:.1f}x faster ({ours:.1f} against {plain:.1f} CPU s)",
            "5x",
            plain / ours >= 5,
        ),
        Row("Points that saw another's state", f"{leaks} of 8", "0", leaks == 0),
    ]


def nothing_stale(folder):
    tl.init_notebooks(folder / "project")
    store = ("--store", tl.open_store().paths[0])
    full, again = (cpu_seconds(*COMMAND, "figures", *store, cwd=folder / "project") for _ in "ab")
    return [
        Row(
            "A new project's `figures` with nothing stale, against a full run",
            f"1/{full / again:.0f} ({again:.2f} against {full:.0f} CPU s)",
            "1/20",
            again * 20 < full,
        )
    ]


def many_points(folder):
    notebook = write_notebook(folder / "tiny.ipynb", "n = 0", SAVE, "save(square=n * n)")
    sweep = ("sweep", notebook, "--grid", "n=1..200", "--out", "many", "--workers", 8)
    seconds = measure_process(*COMMAND, *sweep, cwd=folder).seconds
    stray = len(processes_in(folder))
    results = tl.read_sweep(folder / "many")
    found = set(zip(results["n"], results["square"], strict=True))
    lost = sum((n, n * n) not in found for n in range(1, 201))
    return [
        Row(
            "200 points on 8 workers",
            f"{lost} lost, {stray} stray processes ({seconds:.0f} s)",
            "0 and 0",
            lost == stray == 0,
        )
    ]


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        return [*against_papermill(folder), *nothing_stale(folder), *many_points(folder)]
