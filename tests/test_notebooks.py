"""The shipped notebooks, run as `trace-lib figures` runs them."""

import json
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import trace_lib as tl
from tests.plots.typesetting import measure_tables
from tests.shards import history, store_of

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.ipynb"))}
ON_TRACES = [name for name, notebook in NOTEBOOKS.items() if "store: list" in json.dumps(notebook)]


def figures(out, *arguments, project=FOLDER.parent):
    command = [sys.executable, "-m", "trace_lib", "figures", "--out", out, *arguments]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return out


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    """The figures of a project that holds a copy of the notebooks, wherever the checkout lies."""
    project = tmp_path_factory.mktemp("project")
    shutil.copytree(FOLDER, project / "notebooks")
    return figures(project / "figures", project=project)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_committed_without_outputs(name):
    assert not any(cell.get("outputs") for cell in NOTEBOOKS[name]["cells"])


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_has_a_topic_and_checks_its_parameters_before_using_them(name):
    assert NOTEBOOKS[name]["metadata"]["trace_lib"]["topic"]
    code = [cell for cell in NOTEBOOKS[name]["cells"] if cell["cell_type"] == "code"]
    assert "parameters" in code[0]["metadata"]["tags"]
    assert "check_parameters()" in "".join(code[1]["source"])


def code_lines(notebook):
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    return [line for cell in code[1:] for line in cell["source"] if line.strip()]


def test_notebooks_and_their_captions_are_short(gallery):
    assert statistics.median(len(code_lines(each)) for each in NOTEBOOKS.values()) <= 22
    assert max(len(path.read_text().split()) for path in gallery.glob("*/*caption.tex")) <= 70


def test_every_caption_has_a_subject(gallery):
    for path in gallery.glob("*/*caption.tex"):
        assert not path.read_text().startswith(("%", "Synthetic data")), path


def test_the_waits_over_time_hold_the_retries_of_tasks_from_before_the_window(tmp_path):
    events = "SUBMIT@before SCHEDULE@before EVICT@700 SUBMIT@700 SCHEDULE@760 FINISH@900"
    store = store_of(tmp_path, task_events=history(events, job=1, cpu=0.5))
    out = figures(tmp_path / "figures", "centre_report", "--store", store.paths[0], "--partial")
    waits = pd.read_csv(out / "centre_report/waits.csv").dropna(subset="hour")
    assert list(waits["mean_wait_s"]) == [60]


def test_executed_notebooks_have_a_page_and_no_widget_red_block_or_local_path(gallery):
    for name in NOTEBOOKS:
        executed = (gallery / name / "notebook.ipynb").read_text()
        assert "jupyter.widget" not in executed and '"stderr"' not in executed, name
        page = (gallery / name / "notebook.html").read_text()
        assert "<script" not in page and not re.search(r"<code>[^<]*\\frac", page), name
        for text in (executed, (gallery / name / "run.json").read_text()):
            assert f"{FOLDER.parent}/" not in text and str(gallery) not in text, name


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_fits_a_page_and_the_paper_builds(gallery, tmp_path):
    tables = [path for path in gallery.glob("*/*.tex") if "{tabular}" in path.read_text()]
    sizes = dict(zip(tables, measure_tables(tables), strict=True))
    assert len(sizes) > 20
    assert {path: size for path, size in sizes.items() if size[0] > 7 or size[1] > 9} == {}
    tl.init_notebooks(tmp_path)
    (tmp_path / "figures").symlink_to(gallery)
    command = ["pdflatex", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout[-2000:]


def test_every_figure_is_in_every_form_and_in_the_gallery(gallery):
    page = (gallery / "index.html").read_text()
    pdfs = list(gallery.glob("*/*.pdf"))
    assert {pdf.parent.name for pdf in pdfs} >= set(ON_TRACES) - {"tour"}
    for pdf in pdfs:
        assert b"/Type3" not in pdf.read_bytes()
        for suffix in (".pdf", ".svg", ".png", ".csv"):
            assert pdf.with_suffix(suffix).exists()
            assert f"{pdf.parent.name}/{pdf.stem}{suffix}" in page


def test_figures_of_the_sample_say_that_it_is_not_real(gallery):
    for name in ON_TRACES:
        for svg in (gallery / name).glob("*.svg"):
            assert 'id="origin"' in svg.read_text(), svg


def test_two_runs_give_the_same_bytes(gallery, tmp_path):
    again = figures(tmp_path, "task_slowdown", "task_outcomes", "moldable_schedules")
    saved = [path for path in again.glob("*/*") if path.suffix not in (".ipynb", ".json")]
    assert len(saved) > 20
    for path in saved:
        assert path.read_bytes() == (gallery / path.relative_to(again)).read_bytes(), path


def test_a_store_with_next_to_nothing_skips_panels_and_fails_no_notebook(tmp_path):
    store = store_of(tmp_path, task_events=history("SUBMIT@1", job=1))
    out = figures(tmp_path / "figures", *ON_TRACES, "--store", store.paths[0])
    page = (out / "index.html").read_text()
    for needed in ("collection_events", "machine_events", "instance_usage"):
        assert needed in page
    assert not (out / "task_slowdown/slowdown_tiers.pdf").exists()
