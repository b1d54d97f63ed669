import shutil
import subprocess
from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import trace_lib as tl
from trace_lib.plots import style
from trace_lib.plots.latex import latex_table

TABLE = pd.DataFrame({"x": [1, 2], "wait_s": [1 / 3, np.nan], "origin": "synthetic"})


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def test_a_figure_is_labelled_keeps_its_width_and_repeats_byte_for_byte(monkeypatch):
    for folder, now in (("a", "0"), ("b", "99999999")):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", now)
        ax = style.subplots()[1]
        ax.plot(TABLE["x"], TABLE["wait_s"], "o")
        with mpl.rc_context({"savefig.bbox": "tight", "pdf.fonttype": 3}):
            tl.save_figure(ax, "wait.v2", TABLE, out=folder)
    for extension in ("pdf", "svg", "png", "csv"):
        first, second = (Path(folder, f"wait.v2.{extension}").read_bytes() for folder in "ab")
        assert first == second
    assert b"/Type3" not in Path("a/wait.v2.pdf").read_bytes()
    assert "Synthetic data" in Path("a/wait.v2.svg").read_text()
    assert plt.imread("a/wait.v2.png").shape[1] == 999


def test_a_table_goes_to_the_runners_folder_else_to_figures(monkeypatch, tmp_path):
    assert tl.save_table(TABLE, "t") is TABLE
    assert Path("figures/t.csv").read_text() == (
        "x,wait_s,origin\n1,0.3333333333333333,synthetic\n2,,synthetic\n"
    )
    monkeypatch.setenv("TRACE_LIB_OUT", str(tmp_path / "run"))
    tl.save_table(TABLE, "t")
    assert Path("run/t.tex").read_text().splitlines()[1:] == [
        r"\begin{tabular}{rr}",
        r"\toprule",
        r"x & wait s \\",
        r"\midrule",
        r"1 & 0.3333 \\",
        r"2 & -- \\",
        r"\bottomrule",
        r"\multicolumn{2}{l}{\footnotesize Synthetic data.} \\",
        r"\end{tabular}",
    ]


def test_any_name_stays_inside_the_folder_and_apart_from_the_others():
    names = ["../x", "__/x", "/x", "..", "a\0", "é" * 300, "é" * 301]
    for name in names:
        tl.save_table(TABLE, name)
    assert [path.parent.name for path in Path().rglob("*.csv")] == ["figures"] * len(names)


def test_labels_in_the_index_are_kept():
    table = pd.DataFrame({"tier": ["a", "a"], "cpu": [1, 3]}).groupby("tier").agg(["min", "max"])
    tl.save_table(table, "t")
    assert Path("figures/t.csv").read_text() == "tier,cpu min,cpu max\na,1,3\n"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("year", 2011, "2011"),
        ("tasks", -1234567, "$-$1,234,567"),
        ("job_id", 2**63 + 1, "9223372036854775809"),
        ("count", 3.0, "3"),
        ("share", 999.97, "1000"),
        ("share", 0.5, "0.5000"),
        ("share", 1.23456e-7, r"$1.235 \times 10^{-7}$"),
        ("share", np.inf, r"$\infty$"),
        ("done", True, "True"),
        ("name", "50% of é_1", r"50\% of \'{e}\_1"),
    ],
)
def test_latex_cells(name, value, expected):
    assert f"\\midrule\n{expected} \\\\\n" in latex_table(pd.DataFrame({name: [value]}))


def test_latex_of_a_million_rows_is_short_and_says_so():
    text = latex_table(pd.DataFrame({"n": range(10**6)}))
    assert len(text.splitlines()) < 210
    assert "First 200 of 1,000,000 rows" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_text():
    every = "".join(map(chr, [*range(0x400), *range(0x2000, 0x2270), 0x4E2D, 0x1F600]))
    texts = ["[1]", "*", r"\input{x}", "^^M", *(every[i : i + 7] for i in range(0, len(every), 7))]
    tables = [
        pd.DataFrame({"[a]_&": texts[:150]}),
        pd.DataFrame({"#": texts[150:]}),
        pd.DataFrame({f"{i}": ["W" * 500, "中" * 500] for i in range(40)}),
        pd.DataFrame({"empty": []}),
        pd.DataFrame(),
    ]
    for number, table in enumerate(tables):
        tl.save_table(table, f"t{number}", caption="}\n\\bad")
    body = "".join(rf"\input{{figures/t{number}}}\newpage" for number in range(len(tables)))
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:]


def test_missing_data_leaves_a_note_and_no_half_drawn_figure():
    kept = plt.figure().number
    with pytest.warns(tl.TraceWarning, match="Skipped use: no usage"), tl.skip_if_missing("use"):
        plt.figure()
        raise tl.MissingDataError("no usage")
    assert plt.get_fignums() == [kept]
    with pytest.raises(tl.InputError), tl.skip_if_missing("use"):
        raise tl.InputError("other errors are not hidden")
