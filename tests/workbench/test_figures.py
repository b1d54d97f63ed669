"""`figures`, its gallery, and `init`."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest

import trace_lib as tl
from tests.workbench.building import SAVE, write_notebook
from trace_lib.workbench import finding, fingerprints
from trace_lib.workbench.fingerprints import Fingerprints
from trace_lib.workbench.grids import expand, read_sweep_file
from trace_lib.workbench.notebook import read_notebook


def test_only_what_is_stale_runs_and_says_why(cli, monkeypatch):
    def reason(*arguments):
        return re.search(r"^a: (.*)", cli("figures", "--dry-run", *arguments).stderr, re.M)[1]

    Path("data.txt").write_text("1")
    cells = ("path = 'data.txt'\nn = 1", SAVE + "import helper", "save(v=open(path).read())")
    notebook = write_notebook("notebooks/a.ipynb", *cells)
    write_notebook("notebooks/b.ipynb", "other = 1")
    Path("notebooks/helper.py").write_text("x = 1")
    assert reason() == "would run (not run yet)"
    assert not Path("figures").exists()
    assert cli("figures").exit_code == 0
    assert "a: up to date\nb: up to date" in cli("figures").stderr
    assert reason("-p", "n=1") == reason("-p", "other=2") == "up to date"
    assert reason("-p", "n=2") == "would run (parameter changed: n)"
    assert reason("--force") == "would run (forced)"

    for file, expected in {
        "data.txt": "data changed: data.txt",
        "notebooks/helper.py": "imported code changed: helper.py",
        "figures/a/result.csv": "output missing or changed: result.csv",
    }.items():
        original = Path(file).read_bytes()
        Path(file).write_text("2")
        assert reason() == f"would run ({expected})"
        Path(file).write_bytes(original)

    document = json.loads(notebook.read_text())
    document["cells"][-1]["execution_count"] = 9
    notebook.write_text(json.dumps(document))
    assert reason() == "up to date"

    with monkeypatch.context() as patch:
        patch.setattr(fingerprints, "PACKAGE", Path("library").absolute())
        shutil.copytree(finding.PACKAGE, "library", ignore=shutil.ignore_patterns("__pycache__"))
        assert reason() == "up to date"
        Path("library/errors.py").write_text("")
        assert reason() == "would run (library code changed)"

    write_notebook(notebook, cells[0])
    assert reason() == "would run (notebook changed)"
    assert cli("figures", "b").exit_code == 0
    assert "Out of date: notebook changed" in Path("figures/index.html").read_text()
    Path("figures/a/mine.txt").touch()
    assert "a: runs (notebook changed)\nb: up to date" in cli("figures").stderr
    left = {path.name for path in Path("figures/a").iterdir()}
    assert left == {"mine.txt", "notebook.ipynb", "notebook.html", "run.json"}


def test_figures_notes_warnings_and_errors_reach_the_terminal_and_the_gallery(cli):
    write_notebook(
        "notebooks/a #1.ipynb",
        "label = ''",
        "import warnings, pandas as pd, trace_lib as tl\nfrom trace_lib.plots import style",
        "table = pd.DataFrame({'name': [label], 'origin': 'synthetic'})\n"
        "tl.save_figure(style.subplots()[1], label, table, caption=label)",
        "tl.save_table(table, 'names')\nwarnings.warn('3 shards are missing', tl.TraceWarning)",
        "with tl.skip_if_missing('usage'):\n"
        "    style.subplots()\n    raise tl.MissingDataError('no usage table')",
        title="<i>Why?</i>",
    )
    write_notebook(
        "notebooks/b.ipynb", "", "import trace_lib", "raise trace_lib.InputError('Bad.')"
    )
    for _ in ("run", "up to date"):
        result = cli("figures", "-p", "label=../<script>")
        assert result.exit_code == 1
        assert "Warning: a #1: 3 shards are missing" in result.stderr
        assert "a #1: Skipped usage: no usage table" in result.stderr
        assert "b: cell 4 (In [4]): Bad.\n" in result.stderr
    page = Path("figures/index.html").read_text()
    for text in ("3 shards", "no usage table", "Bad.", "Synthetic data", "&lt;script&gt;"):
        assert text in page
    assert not re.search("<script|<i>|https?:", page)
    links = {unquote(link) for link in re.findall(r'(?:href|src)="(\./[^"]+)"', page)}
    assert {Path(link).suffix for link in links} >= {".pdf", ".svg", ".png", ".csv", ".tex"}
    assert all(Path("figures", link).is_file() for link in links)
    cells = nbformat.read("figures/a #1/notebook.ipynb", 4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 1


def test_stores_are_passed_as_each_notebook_declares_them(cli, monkeypatch, tmp_path):
    opened = []
    monkeypatch.setattr(tl, "open_store", lambda *path: opened.append(path), raising=False)
    code = SAVE + "save(store=store)  # trace_lib"
    write_notebook("notebooks/many.ipynb", "store: list[str] = []", code)
    write_notebook("notebooks/one.ipynb", "store = ''", code)
    assert "synthetic sample" in cli("figures", "--dry-run").stderr
    assert "takes one store" in cli("figures", "--store", "a", "--store", "b").stderr
    result = cli("figures", "--store", "a")
    assert result.exit_code == 0, result.stderr
    assert "synthetic" not in result.stderr
    assert set(opened) == {(str(tmp_path / "a"),)}
    assert Path("figures/many/result.csv").read_text() == f"store\n['{tmp_path}/a']\n"
    assert Path("figures/one/result.csv").read_text() == f"store\n{tmp_path}/a\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "sead=1"], "Did you mean 'seed'?"),
        (["alpah"], "Did you mean 'alpha'?"),
        (["--store", "nowhere"], "nowhere"),
        (["--out", "site"], "would replace this file"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(cli, arguments, message):
    write_notebook("notebooks/alpha.ipynb", "seed = 0\nstore = ''")
    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    result = cli("figures", *arguments)
    assert result.exit_code == 1
    assert message in result.stderr
    assert not Path("figures").exists()


def test_a_store_is_known_by_its_manifest_and_other_folders_by_their_files(monkeypatch):
    def fingerprint(path):
        return Fingerprints(Path("data/out")).of(path)

    store = Path("data/store")
    tl.ingest(tl.write_sample("shards", events=2000), store)
    before = fingerprint("data")
    for ignored in (store / "derived/new.parquet", Path("data/out/figure.png")):
        ignored.parent.mkdir(exist_ok=True)
        ignored.write_text("x")
    assert fingerprint("data") == before
    (store / "manifest.json").write_text('{"format": "another tool"}')
    foreign = fingerprint("data")
    (store / "derived/new.parquet").write_text("y")
    assert len({before, foreign, fingerprint("data")}) == 3
    assert [fingerprint(text) for text in ("", "fifo", "a\0", "x" * 999)] == [None] * 4
    monkeypatch.setattr(fingerprints, "MAX_FOLDER_ENTRIES", 2)
    assert fingerprint("data") == fingerprints.UNCHECKED


@pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")
def test_a_shard_that_a_running_ingest_commits_makes_figures_stale(cli):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "store-v2", "store")
    commit = Path("store/journal/20.json").rename("20.json")
    users = "SELECT user FROM task_events WHERE cell = '2011'"
    before = tl.open_store("store").sql(users)
    write_notebook("notebooks/n.ipynb", "data = 'store'")
    assert cli("figures").exit_code == 0
    commit.rename("store/journal/20.json")
    assert not tl.open_store("store").sql(users).equals(before)
    assert "n: would run (data changed: store)" in cli("figures", "--dry-run").stderr


def test_without_own_notebooks_the_packaged_ones_are_used(cli):
    result = cli("figures", "--dry-run")
    assert f"Using the packaged notebooks in {finding.packaged_folder()}" in result.stderr
    assert "sweep_results: would run" in result.stderr


def test_init_copies_working_examples_and_overwrites_nothing(cli):
    assert cli("init", "mine").exit_code == 0
    edited, removed, *_ = sorted(Path("mine/notebooks").glob("*.ipynb"))
    examples = sorted(Path("mine/notebooks/sweeps").glob("*.yaml"))
    assert len(examples) >= 2
    for example in examples:
        design = read_sweep_file(example)
        assert design.notebook.parent == Path("mine/notebooks").resolve()
        assert len(expand(design, read_notebook(design.notebook).parameters)[1]) > 1
    edited.write_text("my work")
    removed.unlink()
    assert tl.init_notebooks("mine") == [removed]
    assert edited.read_text() == "my work"
