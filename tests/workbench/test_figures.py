"""`figures` and its gallery."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest

from tests.workbench.building import SAVE, write_notebook
from trace_lib.workbench import runs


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
        "data.txt": "file changed: data.txt",
        "notebooks/helper.py": "file changed: notebooks/helper.py",
        "figures/a/result.csv": "result missing or changed: result.csv",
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
        patch.setattr(runs.marks, "library_digest", lambda: "another")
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
        "table = pd.DataFrame({'name': [label], 'cell': 'kth', 'origin': 'synthetic'})\n"
        "tl.save_figure(tl.plots.sketch({'a': 'SCHEDULE@0 END@1'}), label, table, caption=label)",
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
        assert "b: cell 4 (In [3]): Bad.\n" in result.stderr
    page = Path("figures/index.html").read_text()
    for text in ("3 shards", "no usage table", "Bad.", "&lt;script&gt;", "Cells: kth"):
        assert text in page
    assert not re.search("<i>|https?:", page) and page.count("<script") == 1
    links = {unquote(link) for link in re.findall(r'(?:href|src)="(\./[^"]+)"', page)}
    assert {Path(link).suffix for link in links} >= {".pdf", ".svg", ".png", ".csv", ".tex"}
    assert all(Path("figures", link).is_file() for link in links)
    cells = nbformat.read("figures/a #1/notebook.ipynb", 4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 1


def test_stores_are_passed_as_each_notebook_declares_them(cli, sample_store):
    code, path = SAVE + "save(store=store)", os.path.relpath(sample_store.paths[0])
    write_notebook("notebooks/many.ipynb", "store: list[str] = []", code)
    write_notebook("notebooks/one.ipynb", "store = ''", code)
    assert "synthetic sample" in cli("figures", "--dry-run").stderr
    assert "takes one store" in cli("figures", "--store", "a", "--store", "b").stderr
    result = cli("figures", "--store", path)
    assert result.exit_code == 0 and "synthetic" not in result.stderr
    assert Path("figures/many/result.csv").read_text() == f"store\n['{path}']\n"
    assert Path("figures/one/result.csv").read_text() == f"store\n{path}\n"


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
