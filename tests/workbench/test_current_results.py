"""A result that is shown as current is current, and a good one is never lost."""

import json
import os
import shutil
from pathlib import Path

import pytest

import trace_lib as tl
from tests.workbench.building import SAVE, write_notebook
from trace_lib.workbench import runs
from trace_lib.workbench.marks import mark_of


def actions(**options):
    return list(tl.sweep("n", out="out", dry_run=True, **options)["reason"])


READERS = {
    "a built path": "v = open(f'data/{name}.csv').read()",
    "a wildcard": "import glob\nv = len(glob.glob('more/*.csv'))",
    "a test for a file": "v = os.path.exists('more/b.csv')",
    "a module": "from module import v",
    "a script": "%run script.py",
    "a package": "from installed import v",
    "a variable": "v = os.environ['SCALE']",
    "DuckDB": "import duckdb\nv = duckdb.read_csv(f'data/{name}.csv').fetchall()",
    "DuckDB, outside": "import duckdb\nv = duckdb.read_csv('../far/a.csv').fetchall()",
    "plugins": "import importlib.metadata as m\nm.entry_points()\nfrom module import v",
    "a command": "v = !cat data/a.csv",
}


def test_whatever_a_run_read_makes_it_stale_and_the_paper_does_not(cli, tmp_path, monkeypatch):
    def write(value):
        for folder in ("data", "../far"):
            Path(folder, "a.csv").write_text(f"v\n{value}\n")
        for file in ("module.py", "script.py", "../site-packages/installed.py"):
            Path(file).write_text(f"v = {value}")
        monkeypatch.setenv("SCALE", f"secret{value}")

    def results():
        assert (done := cli("figures", "--workers", 2)).exit_code == 0, done.stderr
        return [Path("figures", name, "result.csv").read_text() for name in READERS]

    for folder in ("project/data", "project/more", "far", "site-packages"):
        Path(folder).mkdir(parents=True)
    monkeypatch.chdir("project")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=os.pathsep)
    for name, code in READERS.items():
        write_notebook(f"notebooks/{name}.ipynb", "name = 'a'", SAVE, code, "save(v=v)")
    write(1)
    before = results()
    assert "secret" not in Path("figures/a variable/run.json").read_text()
    for name in ("paper.tex", "paper.pdf", "paper.log", "paper.aux"):
        Path(name).write_text("edited")
    lines = cli("figures", "--dry-run").stderr.splitlines()
    assert [line for line in lines if "up to date" not in line] == [
        "a command: would run (it runs a command, which may read anything)"
    ]
    write(3)
    Path("more/b.csv").touch()
    assert [n for n, old, new in zip(READERS, before, results(), strict=True) if old == new] == []


def test_an_installed_package_is_known_by_its_files(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("some_package").mkdir()
    Path("some_package/__init__.py").write_text("version = 1")
    before = mark_of("package", "some_package")
    Path("some_package/__init__.py").write_text("version = 10")
    assert before and mark_of("package", "some_package") != before
    write_notebook("n.ipynb", "", "import yaml")
    assert "package:yaml" in (tl.figures("n").parent / "n/run.json").read_text()


def test_readers_run_after_what_they_read_and_a_cycle_is_named(cli):
    def chain(name, source):
        write_notebook(f"notebooks/{name}.ipynb", "", SAVE + f"save(v=10 * int({source}))")

    def result_of(name):
        return f"open(os.path.join('figures', '{name}', 'result.csv')).read().split()[1]"

    chain("c", "open('start').read()")
    chain("b", result_of("c"))
    chain("a", result_of("b"))
    for start, flags in ((1, []), (2, []), (3, ["--force"])):
        Path("start").write_text(str(start))
        assert (done := cli("figures", "--workers", 2, *flags)).exit_code == 0, done.stderr
        assert Path("figures/a/result.csv").read_text() == f"v\n{start}000\n"
        assert cli("figures", "--dry-run").stderr.count("up to date") == 3
    assert done.stderr.count("done in") == 3  # each ran once
    chain("c", "'broken'")
    chain("b", result_of("c") + " + '1'")
    assert cli("figures").exit_code == 1
    assert Path("figures/b/result.csv").read_text() == "v\n300\n"
    assert Path("figures/b/STALE.txt").exists()
    chain("c", result_of("a"))
    assert "in a cycle: " in cli("figures").stderr


def test_a_stopped_forced_sweep_still_owes_its_points(monkeypatch):
    write_notebook("n.ipynb", "a = 0", SAVE + "save(seen=os.access('unnoticed', os.R_OK))")
    tl.sweep("n", grid={"a": [1, 2, 3]}, out="out")
    Path("unnoticed").touch()
    finish = runs.Run.finish

    def finish_and_stop(*arguments, **options):
        finish(*arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(runs.Run, "finish", finish_and_stop)
    with pytest.raises(KeyboardInterrupt):
        tl.sweep("n", grid={"a": [1, 2]}, out="out", force=True, engine=tl.Engine(workers=1))
    with pytest.warns(tl.TraceWarning, match="1 of 2 points have not run"):
        assert list(tl.read_sweep("out")["seen"]) == [True]
    assert list(map(bool, actions(grid={"a": [1, 2, 3]}))) == [False, True, False]


def test_a_failed_rerun_keeps_the_last_good_results_marked_as_stale(cli):
    write_notebook("notebooks/n.ipynb", "a = 1", SAVE + "save(a=a)\nassert a > 0")
    assert cli("figures").exit_code == 0
    for bad in (0, -1):
        assert "last good results are kept" in cli("figures", "-p", f"a={bad}").stderr
        assert Path("figures/n/result.csv").read_text() == "a\n1\n"
        assert Path("figures/n/STALE.txt").exists()
        assert "Stale: these are the last good" in Path("figures/index.html").read_text()
    assert cli("figures", "-p", "a=2").exit_code == 0
    assert Path("figures/n/result.csv").read_text() == "a\n2\n"
    assert not Path("figures/n/STALE.txt").exists()


SWALLOWED = {
    "bang": "!exit 3",
    "captured": "lines = !cat missing",
    "system": "os.system('exit 3')",
    "run": "import subprocess\nsubprocess.run(['false'])",
    "pipeline": "!cat missing | wc -l",
    "popen": "os.popen('cat missing').read()",
    "child": "import subprocess\nsubprocess.Popen(['false']).communicate()",
    "getoutput": "import subprocess\nsubprocess.getoutput('cat missing')",
    "thread": "import threading\nt = threading.Thread(target=lambda: 1 / 0)\nt.start()\nt.join()",
    "pool": "with futures.ThreadPoolExecutor() as pool: pool.map(lambda x: 1 / x, [0])",
    "processes": "with futures.ProcessPoolExecutor(1) as pool: pool.submit(int, 'x')",
    "widget": "import ipywidgets\nwith ipywidgets.Output(): 1 / 0",
    "capture": "%%capture\n1 / 0",
    "cd": "%cd missing",
}
HANDLED = """import subprocess, trace_lib as tl
!false || true
!yes | head -1
%cd .
subprocess.Popen(['sleep', '9']).terminate()
subprocess.run(['false'], check=False)
with futures.ThreadPoolExecutor() as pool:
    pool.submit(lambda: 1 / 0).exception()
    try: pool.submit(lambda: 1 / 0).result()
    except ZeroDivisionError: pass
raise tl.MissingDataError('No usage.')"""


def test_failures_that_the_kernel_swallows_fail_the_run(cli):
    for name, code in (SWALLOWED | {"handled": HANDLED}).items():
        imports = SAVE + "from concurrent import futures"
        write_notebook(f"notebooks/{name}.ipynb", "", imports, code, "save(v=1)")
    messages = cli("figures", "--workers", 2).stderr
    assert f"{len(SWALLOWED)} of {len(SWALLOWED) + 1} runs failed" in messages
    errors = {name: runs.read_record(Path("figures", name)).error for name in SWALLOWED}
    assert [name for name, error in errors.items() if not error.startswith("cell 4")] == []
    assert "handled: Skipped from cell 4: No usage." in messages
    assert list(Path("figures").glob("*/result.csv")) == []


def test_a_project_holds_no_absolute_path_and_stays_current_when_moved(
    cli, tmp_path, monkeypatch, sample_store
):
    shutil.copytree(sample_store.paths[0], "here/data/store")
    monkeypatch.chdir("here")
    code = SAVE + "import helper\nprint(store)\nsave(found=os.path.isdir(store[0]), where=where)"
    write_notebook("notebooks/n.ipynb", "store: list[str] = []\nwhere: list[str] = []", code)
    Path("notebooks/helper.py").touch()
    condition = "user IN ('a,b', 'c') OR priority IN (1, 2)"
    store = ("--store", tmp_path / "here/data/store")
    commands = [
        ("figures", *store, "--where", condition, "--where", "true"),
        ("sweep", "n", *store, "--grid", f"where=,{condition},[a > 1, b]", "--out", "out"),
    ]
    for command in commands:
        assert (result := cli(*command)).exit_code == 0, result.stderr
    assert repr([condition, "true"]) in Path("figures/n/result.csv").read_text().replace('""', '"')
    joined = tl.read_sweep("out")
    assert list(joined["where"]) == list(map(repr, [[], [condition], ["a > 1", "b"]]))
    assert joined["found"].all() and set(joined["store"]) == {"data/store"}
    for path in [*Path("figures").rglob("*.*"), *Path("out").rglob("*.*")]:
        assert str(tmp_path) not in path.read_text(), path

    monkeypatch.chdir((tmp_path / "here").rename(tmp_path / "there"))
    for command, unchanged in zip(commands, ("n: up to date", "0 to run"), strict=True):
        moved = ["data/store" if word is store[1] else word for word in command]
        assert unchanged in cli(*moved).stderr


def test_a_path_that_works_in_jupyterlab_works_with_cwd(cli, tmp_path):
    Path("jobs.csv").write_text("1")
    write_notebook("notebooks/n.ipynb", "jobs = '../jobs.csv'", SAVE + "save(v=open(jobs).read())")
    advice = cli("figures").stderr
    assert f"working folder {tmp_path}" in advice and "--cwd notebooks" in advice
    assert cli("figures", "--cwd", "notebooks").exit_code == 0
    assert "Out of date" not in Path("figures/index.html").read_text()
    Path("jobs.csv").write_text("2")
    assert "file changed: ../jobs.csv" in cli("figures", "--cwd", "notebooks", "--dry-run").stderr


def test_an_untagged_notebook_runs_until_it_is_passed_a_value(cli):
    untagged = write_notebook("notebooks/plain.ipynb", "size = 1", tag=None, title="$x^2$ < 3")
    document = json.loads(untagged.read_text())
    document["metadata"]["trace_lib"] = {"topic": "My own"}
    untagged.write_text(json.dumps(document))
    write_notebook("notebooks/tagged.ipynb", "size = 1\nseed = 0")
    assert cli("figures", "-p", "seed=1").exit_code == 0
    assert "lacks the tag 'parameters'" in cli("figures", "-p", "size=2").stderr

    gallery = Path("figures/index.html").read_text()
    assert (
        gallery.index("<h2>My own")
        < gallery.index("plain/notebook.html")
        < gallery.index("<h2>Other")
    )
    page = Path("figures/plain/notebook.html").read_text()
    assert "<msup><mi>x</mi><mn>2</mn></msup>" in page
    assert "<script" not in page and "https:" not in page
